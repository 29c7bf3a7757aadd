//! A failure reaches everyone who depends on it, and nobody else.

use std::assert_matches;
use std::time::Instant;

use anyhow::Result;
use multigpu::collective::{Op, all_reduce};
use multigpu::sim::{Call, Fault, Simulator};
use multigpu::topology::Route;
use multigpu::{Error, Grid, Options, Runtime};

use crate::support::{self, KERNELS, in_child, message, pattern, simulate};

tests![
    a_kernel_fault_reaches_every_waiter_with_its_first_cause,
    a_process_ends_cleanly_in_mid_job,
    a_fault_names_the_kernels_in_flight,
    the_synchronous_mode_names_one_launch,
    other_cards_go_on_after_a_fault,
    a_download_fails_if_its_worker_panics,
    a_fault_on_any_card_fails_a_replay,
    a_replay_outlasts_its_work_on_other_cards_even_during_a_capture,
    a_fault_that_spreads_to_another_card_names_the_first,
    modules_load_on_the_cards_that_are_left,
    a_probe_that_lacked_memory_is_made_again,
    a_launch_that_the_driver_refuses_poisons_only_its_output,
    a_large_pitched_copy_moves_poison_row_by_row,
    each_allocation_can_fail_and_the_runtime_goes_on,
];

fn a_kernel_fault_reaches_every_waiter_with_its_first_cause() -> Result<()> {
    // A GPU cannot be used again by the process that faulted on it.
    in_child("faults::a_kernel_fault_reaches_every_waiter_with_its_first_cause", || {
        let rt = support::open()?;
        let (device, last) = (&rt.devices()[0], rt.devices().last().unwrap());
        let (buffer, copy, poke) = (device.upload(&[0u32])?, last.zeros(1)?, rt.kernel("poke")?);
        rt.copy(buffer.read(), copy.overwrite())?;
        // SAFETY: it is not safe, and that is the point. No memory lies so far away.
        unsafe { device.launch(&poke, Grid::new(1, 1), (buffer.write(), 1i64 << 55))? };
        let first = message(buffer.download().wait());
        assert!(
            first.contains("`poke`") && first.ends_with("until the process restarts"),
            "{first}"
        );
        for result in [
            device.synchronize(),
            rt.synchronize(),
            rt.copy(buffer.read(), copy.overwrite()),
            device.run((), |_, ()| Ok(())).and_then(|it| it.wait()),
            device.memory().map(drop),
        ] {
            assert_eq!(message(result), first);
        }
        Ok(())
    })
    .map(|output| assert_eq!(output.stderr, b""))
}

fn a_process_ends_cleanly_in_mid_job() -> Result<()> {
    in_child("faults::a_process_ends_cleanly_in_mid_job", || {
        let rt = Runtime::open(&support::spec())?;
        let (churn, array) =
            (rt.load_ptx(KERNELS)?.kernel("churn")?, rt.scatter(&pattern(1 << 20, 1))?);
        for _ in 0..500 {
            // SAFETY: it uses one word.
            unsafe { array.launch_each(&churn, |it| (Grid::new(1, 1), (it.write(), 100_000u32)))? };
        }
        let mut unfinished = array.gather();
        assert!(unfinished.try_wait().is_none());
        // As if it were in a static.
        std::mem::forget((rt, array, unfinished));
        Ok(())
    })
    .map(|output| assert_eq!(output.stderr, b""))
}

fn a_fault_names_the_kernels_in_flight() -> Result<()> {
    let simulator = Simulator::new(1);
    let rt = simulate(Options::new(), &simulator)?;
    let (churn, add, device) = (rt.kernel("churn")?, rt.kernel("add")?, &rt.devices()[0]);
    let word = device.upload(&[0u32])?;
    rt.synchronize()?;
    let _hold = simulator.hold(0);
    // As on a GPU, the driver's error says nothing of a kernel.
    simulator.inject(Fault::FailCall { call: Some(Call::Launch), nth: 2, code: 700 });
    // SAFETY: both use one word.
    unsafe {
        device.launch(&churn, Grid::new(1, 1), (word.write(), 1u32))?;
        device.launch(&add, Grid::new(1, 1), (word.write(), 1usize, 1u32))?;
    }
    let told = message(rt.synchronize());
    assert!(told.contains("`churn` on device 0, `add` on device 0 were in flight"), "{told}");
    Ok(())
}

fn a_fault_that_spreads_to_another_card_names_the_first() -> Result<()> {
    let simulator = Simulator::new(2);
    let rt = simulate(Options::new(), &simulator)?;
    let (churn, [first, second]) = (rt.kernel("churn")?, [&rt.devices()[0], &rt.devices()[1]]);
    let (here, there) = (first.upload(&[0u32])?, second.upload(&[0u32])?);
    rt.synchronize()?;
    simulator.inject(Fault::FailCall { call: Some(Call::Launch), nth: 1, code: 700 });
    // SAFETY: it uses one word.
    unsafe { first.launch(&churn, Grid::new(1, 1), (here.write(), 1u32))? };
    assert!(first.synchronize().is_err());
    simulator.inject(Fault::FailCall { call: Some(Call::Copy), nth: 1, code: 700 });
    let told = message(there.download().wait());
    assert!(told.contains("may have spread") && told.contains("`churn` on device 0"), "{told}");
    Ok(())
}

fn the_synchronous_mode_names_one_launch() -> Result<()> {
    in_child("faults::the_synchronous_mode_names_one_launch", || {
        let rt = support::open_with(Options::new().synchronous(true), &support::spec())?;
        let (churn, poke, device) = (rt.kernel("churn")?, rt.kernel("poke")?, &rt.devices()[0]);
        let (word, other) = (device.zeros::<u32>(1)?, device.zeros::<u32>(1)?);
        // SAFETY: the first uses one word. No memory lies where the second writes.
        unsafe {
            device.launch(&churn, Grid::new(1, 1), (word.write(), 100_000u32))?;
            device.launch(&poke, Grid::new(1, 1), (other.write(), 1i64 << 55))?;
        }
        let told = message(rt.synchronize());
        assert!(told.contains("`poke` on device 0") && !told.contains("churn"), "{told}");
        Ok(())
    })
    .map(drop)
}

fn other_cards_go_on_after_a_fault() -> Result<()> {
    let simulator = Simulator::new(3);
    let rt = simulate(Options::new(), &simulator)?;
    let (add, devices) = (rt.kernel("add")?, rt.devices());
    let (lost, kept) = (devices[1].upload(&[1u32])?, devices[0].upload(&[2u32, 3])?);
    rt.route(0, 1)?;
    rt.synchronize()?;
    let hold = simulator.hold(1);
    rt.copy(lost.read(), kept.overwrite().slice(..1))?;
    simulator.inject(Fault::LoseCard { device: 1 });
    drop(hold);
    // SAFETY: it is given the length.
    unsafe { devices[2].launch(&add, Grid::new(1, 1), (kept.write().slice(1..), 1usize, 1u32))? };
    assert_matches!(kept.download().wait(), Err(Error::Fault { device: 1, .. }));
    assert_eq!(kept.read().slice(1..).download().wait()?, [4]);
    Ok(devices[2].synchronize()?)
}

fn a_download_fails_if_its_worker_panics() -> Result<()> {
    in_child("faults::a_download_fails_if_its_worker_panics", || {
        // A worker logs the loss of its card.
        let broken = || -> std::io::Sink { panic!("the log is broken") };
        tracing_subscriber::fmt().with_max_level(tracing::Level::ERROR).with_writer(broken).init();
        let simulator = Simulator::new(1);
        let rt = Options::new().simulate(&simulator)?;
        let buffer = rt.devices()[0].upload(&[1u32])?;
        buffer.download().wait()?;

        let hold = simulator.hold(0);
        let download = buffer.download();
        simulator.inject(Fault::LoseCard { device: 0 });
        drop((hold, buffer, rt));
        assert_matches!(download.wait(), Err(Error::Closed));
        Ok(())
    })
    .map(drop)
}

fn a_replay_outlasts_its_work_on_other_cards_even_during_a_capture() -> Result<()> {
    let simulator = Simulator::new(2);
    let rt = simulate(Options::new(), &simulator)?;
    let (churn, words) = (rt.kernel("churn")?, rt.scatter(&[0u32; 2])?);
    // SAFETY: it uses one word.
    let step = || unsafe { words.launch_each(&churn, |it| (Grid::new(1, 1), (it.write(), 1u32))) };
    let replay = rt.record(step)?;
    rt.synchronize()?;
    let await_calls = |call, count| {
        let start = Instant::now();
        while simulator.report().calls(call) < count {
            assert!(start.elapsed().as_secs() < 60, "{call:?} was not called {count} times");
            std::thread::yield_now();
        }
    };

    let (hold, waits) = (simulator.hold(1), simulator.report().calls(Call::Synchronize));
    replay.run()?;
    let mut ended = rt.finished();
    await_calls(Call::LaunchGraph, 1);
    // So the driver refuses to wait for a context in which a stream is being captured.
    simulator.inject(Fault::FailCall { call: Some(Call::Synchronize), nth: 1, code: 900 });
    simulator.inject(Fault::LoseCard { device: 0 });
    await_calls(Call::Synchronize, waits + 2);
    assert!(ended.try_wait().is_none());
    drop(hold);
    assert_matches!(ended.wait(), Err(Error::Fault { device: 0, .. }));
    Ok(())
}

fn a_fault_on_any_card_fails_a_replay() -> Result<()> {
    let rt = simulate(Options::new(), &Simulator::new(2))?;
    let (poke, [first, second]) = (rt.kernel("poke")?, [&rt.devices()[0], &rt.devices()[1]]);
    let (here, there) = (first.zeros::<u32>(1)?, second.zeros::<u32>(1)?);
    let replay = rt.record(|| {
        // SAFETY: the simulator stops the second, which writes beyond its view.
        unsafe {
            first.launch(&poke, Grid::new(1, 1), (here.write(), 0i64))?;
            second.launch(&poke, Grid::new(1, 1), (there.write(), 5i64))?;
        }
        rt.copy(there.read(), here.overwrite())
    })?;
    replay.run()?;
    assert!(message(here.download().wait()).starts_with("kernel `poke` on device 1"));
    assert!(first.failure().is_none());
    Ok(())
}

fn modules_load_on_the_cards_that_are_left() -> Result<()> {
    let simulator = Simulator::new(2);
    let rt = simulate(Options::new(), &simulator)?;
    simulator.inject(Fault::LoseCard { device: 0 });
    assert_eq!(rt.devices()[1].upload(&[1u32, 2])?.sum().wait()?, 3);
    let module = rt.load_ptx(include_str!("../../ptx/tests/variables.ptx"))?;
    assert!(module.kernel_names().count() > 0);
    assert_matches!(rt.devices()[0].synchronize(), Err(Error::Fault { device: 0, .. }));
    Ok(())
}

fn a_probe_that_lacked_memory_is_made_again() -> Result<()> {
    let simulator =
        Simulator::new(2).inject(Fault::FailCall { call: Some(Call::Allocate), nth: 1, code: 2 });
    let rt = simulate(Options::new(), &simulator)?;
    assert_eq!(rt.route(0, 1)?.route(), Route::Staged);
    // Only on request, and not by work that has another way.
    let array = rt.scatter(&[1u32, 2])?;
    all_reduce(Op::Sum, &array, &array)?;
    assert_eq!((array.gather().wait()?, rt.traffic().direct(1, 0)), (vec![3, 3], 0));
    assert_eq!(rt.route(0, 1)?.route(), Route::Direct);
    Ok(())
}

fn a_launch_that_the_driver_refuses_poisons_only_its_output() -> Result<()> {
    let simulator = Simulator::new(2).seed(3);
    let rt = simulate(Options::new(), &simulator)?;
    let (add, values) = (rt.kernel("add")?, rt.devices()[0].zeros::<u32>(3)?);
    simulator.inject(Fault::FailCall { call: Some(Call::Launch), nth: 1, code: 701 });
    let add_to = |device: usize, range: std::ops::Range<usize>| {
        let arguments = (values.write().slice(range.clone()), range.len(), 1u32);
        // SAFETY: it is given the length.
        unsafe { rt.devices()[device].launch(&add, Grid::cover(3), arguments) }
    };
    add_to(1, 0..1)?;
    add_to(0, 0..2)?;
    assert_matches!(rt.synchronize(), Err(Error::Driver { code: 701, device: 1, .. }));
    add_to(1, 2..3)?;
    assert!(message(values.read().slice(1..2).ready().wait()).contains("cuLaunchKernel"));
    assert_eq!(values.read().slice(2..).download().wait()?, [1]);
    Ok(())
}

fn a_large_pitched_copy_moves_poison_row_by_row() -> Result<()> {
    let simulator = Simulator::new(1);
    let rt = simulate(Options::new(), &simulator)?;
    let (add, device) = (rt.kernel("add")?, &rt.devices()[0]);
    let (from, to) = (device.upload(&vec![1u32; 200_000])?, device.upload(&vec![2u32; 200_000])?);
    // One between the rows of the source, and one in a row of the target.
    for view in [from.write().slice(15..16), to.write().slice(5..6)] {
        simulator.inject(Fault::FailCall { call: Some(Call::Launch), nth: 1, code: 701 });
        // SAFETY: it is given the length.
        unsafe { device.launch(&add, Grid::new(1, 1), (view, 1usize, 1u32))? };
        assert!(rt.synchronize().is_err());
    }
    let rows = multigpu::Rows { count: 10_000, len: 10, from_pitch: 20, to_pitch: 20 };
    rt.copy_rows(from.read(), to.write(), rows)?;
    assert!(to.download().wait()? == [[1; 10], [2; 10]].concat().repeat(10_000));
    assert_eq!(simulator.report().calls(Call::Launch), 3, "a kernel made the copy");
    Ok(())
}

fn each_allocation_can_fail_and_the_runtime_goes_on() -> Result<()> {
    const LEN: usize = 3 << 18;
    for call in [Call::Allocate, Call::AllocatePinned] {
        for nth in 1.. {
            let simulator =
                Simulator::new(2).inject(Fault::FailCall { call: Some(call), nth, code: 2 });
            let rt = simulate(Options::new().staging_bytes(1 << 20), &simulator)?;
            let (add, source) = (rt.kernel("add")?, rt.devices()[0].upload(&vec![5u32; LEN])?);
            // SAFETY: it is given a length that fits.
            unsafe {
                rt.devices()[1].launch(&add, Grid::cover(1), (source.write(), 1usize, 1u32))?
            };
            assert_eq!(source.read().slice(..2).download().wait()?, [6, 5]);
            assert!(matches!(
                rt.devices()[1].zeros::<u64>(1 << 40),
                Err(Error::OutOfMemory { .. })
            ));
            if simulator.report().calls(call) < nth {
                assert!(nth > 2);
                break;
            }
        }
    }
    Ok(())
}
