//! Memory, events and code outlive their last use, whatever is dropped when and where.

use std::any::Any;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use multigpu::sim::{Call, Fault, Simulator};
use multigpu::{Error, Grid, Options, Runtime};

use crate::support::{self, KERNELS, open, open_several, pattern, simulate};

tests![
    handles_are_dropped_in_any_order_on_other_threads,
    handles_that_survive_their_runtime_say_so,
    events_are_awaited_only_while_they_mean_the_right_work,
    memory_is_not_reused_or_freed_while_another_device_reads_it,
    a_steady_step_makes_no_allocation_free_or_load_call,
    a_stream_that_is_held_up_does_not_hold_up_the_others,
    submission_waits_while_the_queue_is_full,
];

/// One of every kind of handle, with work in flight.
fn handles(rt: Runtime) -> Result<Vec<Box<dyn Any + Send>>> {
    let (first, last) = (rt.devices()[0].clone(), rt.devices().last().unwrap().clone());
    let module = rt.load_ptx(include_str!("../../ptx/tests/variables.ptx"))?;
    let (weigh, weights) = (module.kernel("weigh")?, module.variable::<u32>("weights")?);
    let (array, out) = (rt.scatter(&[1u32, 2, 3])?, first.zeros::<u32>(1)?);
    let (on_host, local) =
        (rt.host_buffer(vec![0u32; 1])?, last.local(|_| Ok(std::rc::Rc::new(1)))?);
    // SAFETY: it reads three words and writes one.
    let replay =
        rt.record(|| unsafe { last.launch(&weigh, Grid::new(1, 1), (array.read(), out.write())) })?;
    weights.set(&[1, 1, 1])?;
    replay.run()?;
    last.run((&local, out.read()), |_, _| Ok(()))?;
    rt.copy(out.read(), on_host.overwrite())?;
    let pending = on_host.download();
    Ok(vec![
        Box::new(rt),
        Box::new(first),
        Box::new(module),
        Box::new(weigh),
        Box::new(weights),
        Box::new(array),
        Box::new(out),
        Box::new(on_host),
        Box::new(local),
        Box::new(replay),
        Box::new(pending),
    ])
}

fn handles_are_dropped_in_any_order_on_other_threads() -> Result<()> {
    let mut random = fastrand::Rng::with_seed(4);
    for round in 0..if support::is_simulated() { 110 } else { 11 } {
        let simulator = Simulator::new(2).seed(round as u64);
        let options = Options::new().staged(round % 5 != 0).staging_bytes(1 << 10);
        let mut all = handles(match support::is_simulated() {
            true => options.simulate(&simulator)?,
            false => options.open(&support::spec())?,
        })?;
        // Each kind has its turn at going first.
        all.rotate_left(round % 11);
        random.shuffle(&mut all[1..]);
        for handle in all {
            assert!(thread::spawn(|| drop(handle)).join().is_ok());
        }
        let report = simulator.report();
        let live = report.device_bytes.iter().chain([&report.pinned_bytes]).map(|it| it.live);
        assert_eq!((report.live_handles, live.sum::<u64>()), (0, 0));
        assert_eq!(report.violations, [""; 0]);
    }
    Ok(())
}

fn handles_that_survive_their_runtime_say_so() -> Result<()> {
    let rt = Runtime::open(&support::spec())?;
    let (device, add) = (rt.devices()[0].clone(), rt.load_ptx(KERNELS)?.kernel("add")?);
    let buffer = device.upload(&[1u32, 2])?;
    let (replay, submitted) = (rt.record(|| buffer.clear())?, buffer.download());
    drop(rt);
    assert_eq!(submitted.wait()?, [1, 2]);
    for result in [
        // SAFETY: it is given the length.
        unsafe { device.launch(&add, Grid::cover(2), (buffer.write(), 2usize, 1u32)) },
        device.zeros::<u8>(1).map(drop),
        device.load_once(KERNELS).map(drop),
        device.run((), |_, ()| Ok(())).map(drop),
        device.synchronize(),
        buffer.download().wait().map(drop),
        replay.run(),
    ] {
        assert!(matches!(result, Err(Error::Closed)), "{result:?}");
    }
    Ok(())
}

/// The simulator refuses a wait for an event that was never recorded. One that was recorded again
/// too early makes a device wait for its own future, or shows as a wrong sum.
fn events_are_awaited_only_while_they_mean_the_right_work() -> Result<()> {
    let rt = open_several(Options::new())?;
    let (add, value) = (rt.kernel("add")?, rt.devices()[0].zeros::<u32>(1)?);
    for (device, amount) in rt.devices().iter().cycle().zip(1..=1000u32) {
        // SAFETY: it is given the length.
        unsafe { device.launch(&add, Grid::new(1, 1), (value.write(), 1usize, amount))? };
    }
    assert_eq!(value.download().wait()?, [500_500]);
    Ok(())
}

fn memory_is_not_reused_or_freed_while_another_device_reads_it() -> Result<()> {
    // A block of the same size is reused. A larger one needs the old one to be freed.
    for (next_len, frees) in [(1000, 0), (2000, 1)] {
        let slow = Fault::DelayKernels { device: 1, by: Duration::from_millis(30) };
        let simulator = Simulator::new(2).inject(slow);
        let rt = simulate(Options::new().memory_limit(4 * next_len as u64 + 300), &simulator)?;
        let (mix, devices) = (rt.kernel("mix")?, rt.devices());
        let (source, out) = (devices[0].upload(&pattern(1000, 1))?, devices[1].zeros::<u32>(1)?);
        let none = out.read().slice(..0);
        let arguments =
            (out.overwrite(), 1usize, source.shared(), 1000usize, none, 0usize, 0u32, 0u32);
        // SAFETY: it is given the length of each view.
        unsafe { devices[1].launch(&mix, Grid::new(1, 1), arguments)? };
        drop(source);
        let next = devices[0].upload(&pattern(next_len, 2))?;
        assert_eq!(
            (out.download().wait()?, next.download().wait()?),
            (pattern(1, 1), pattern(next_len, 2))
        );
        assert_eq!(simulator.report().calls(Call::Free), frees);
    }
    Ok(())
}

fn a_steady_step_makes_no_allocation_free_or_load_call() -> Result<()> {
    for staged in [false, true] {
        let simulator = Simulator::new(3).seed(8);
        let rt = simulate(Options::new().staged(staged), &simulator)?;
        let (add, array) = (rt.kernel("add")?, rt.scatter(&[0u32; 300])?);
        let step = || {
            for device in rt.devices() {
                let scratch = device.zeros(300)?;
                rt.copy(array.read(), scratch.overwrite())?;
                // SAFETY: it is given the length.
                unsafe { device.launch(&add, Grid::cover(300), (array.write(), 300usize, 1u32))? };
            }
            array.gather().wait()
        };
        let stalls = [Call::Allocate, Call::AllocatePinned, Call::Free, Call::Load, Call::Unload];
        step()?;
        let before = stalls.map(|call| simulator.report().calls(call));
        (2..30).try_for_each(|steps| step().map(|values| assert_eq!(values, [3 * steps; 300])))?;
        assert_eq!(stalls.map(|call| simulator.report().calls(call)), before);
    }
    Ok(())
}

fn a_stream_that_is_held_up_does_not_hold_up_the_others() -> Result<()> {
    let simulator = Simulator::new(2);
    let rt = simulate(Options::new().staged(true), &simulator)?;
    let (add, device) = (rt.kernel("add")?, &rt.devices()[0]);
    let (late, early) = (rt.devices()[1].upload(&[1u32])?, device.upload(&[2u32])?);
    rt.synchronize()?;
    let hold = simulator.hold(1);
    for buffer in [&late, &early] {
        // SAFETY: it is given the length.
        unsafe { device.launch(&add, Grid::new(1, 1), (buffer.write(), 1usize, 10u32))? };
    }
    early.read().ready().wait()?;
    drop(hold);
    assert_eq!([late.download().wait()?, early.download().wait()?], [[11], [12]]);
    Ok(())
}

fn submission_waits_while_the_queue_is_full() -> Result<()> {
    let simulator = Simulator::new(1);
    let (rt, other) = (simulate(Options::new(), &simulator)?, open()?);
    let (add, value) = (rt.kernel("add")?, rt.devices()[0].upload(&[0u32])?);
    let hold = simulator.hold(0);
    thread::scope(|scope| {
        // SAFETY: it is given the length.
        let launch = |_| unsafe {
            rt.devices()[0].launch(&add, Grid::new(1, 1), (value.write(), 1usize, 1u32))
        };
        let submitter = scope.spawn(move || (0..5000).try_for_each(launch));
        thread::sleep(Duration::from_millis(100));
        assert!(!submitter.is_finished());
        // Neither a drop nor another runtime waits with it.
        drop(rt.devices()[0].zeros::<u8>(1)?);
        other.synchronize()?;
        drop(hold);
        submitter.join().unwrap()
    })?;
    assert_eq!(value.download().wait()?, [5000]);
    Ok(())
}
