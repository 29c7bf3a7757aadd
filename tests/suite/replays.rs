//! A recorded step does what submitting it again would. The random programs also cover this.

use std::assert_matches;
use std::time::Duration;

use anyhow::Result;
use multigpu::sim::{Call, Fault, Simulator};
use multigpu::{Error, Grid, Options, Runtime, Sharded, Split};

use crate::support::{self, message, open, open_with, pattern, simulate};

tests![
    a_step_over_all_devices_gives_the_same_replayed_by_either_route,
    a_run_is_one_driver_call_and_recording_runs_nothing,
    a_buffer_that_the_step_makes_starts_as_zeros_each_time,
    waiting_while_recording_is_an_error,
    a_replay_is_refused_once_its_buffer_is_resized_or_moved,
    other_threads_go_on_while_one_records,
    each_device_counts_a_run_as_its_own_work,
    a_recording_that_fails_leaves_nothing,
    a_run_whose_first_card_breaks_ends_only_when_the_others_have_stopped,
];

/// Each shard of `to` is mixed from a range of `from` that reaches into its neighbours.
fn smear(rt: &support::Rig, from: &Sharded<u32>, to: &Sharded<u32>) -> Result<()> {
    // SAFETY: it is given the length of each view.
    unsafe {
        to.launch_each(&rt.kernel("mix")?, |shard| {
            let (n, own) = (shard.len(), shard.range());
            let near = from.read().slice(own.start.saturating_sub(3)..from.len().min(own.end + 3));
            let end = near.slice(near.len() - 3..);
            (Grid::cover(n), (shard.write(), n, near, near.len(), end, 3usize, 1u32, 1u32))
        })?
    };
    Ok(())
}

fn a_step_over_all_devices_gives_the_same_replayed_by_either_route() -> Result<()> {
    let mut results = Vec::new();
    for (staged, replayed) in [(false, false), (false, true), (true, true)] {
        let rt = open_with(Options::new().staged(staged), &support::spec())?;
        let (a, b) = (rt.scatter(&pattern(2001, 1))?, rt.scatter(&pattern(2001, 2))?);
        let step = || smear(&rt, &a, &b).and_then(|()| smear(&rt, &b, &a));
        let replay = rt.record(step)?;
        for round in 0..6 {
            if replayed {
                replay.run()?
            } else {
                step()?
            }
            a.overwrite().slice(498..503).upload_vec(pattern(5, round))?;
        }
        results.push(b.gather().wait()?);
    }
    assert!(results[0] != pattern(2001, 2) && results.iter().all(|it| *it == results[0]));
    Ok(())
}

fn add_one(rt: &Runtime, array: &Sharded<u32>) -> multigpu::Result<()> {
    let add = rt.devices()[0].load_once(support::KERNELS)?.kernel("add")?;
    // SAFETY: it is given the length.
    unsafe { array.launch_each(&add, |it| (Grid::cover(it.len()), (it.write(), it.len(), 1u32))) }
}

fn a_run_is_one_driver_call_and_recording_runs_nothing() -> Result<()> {
    let simulator = Simulator::new(3);
    let rt = simulate(Options::new(), &simulator)?;
    let array = rt.scatter(&[0u32; 6])?;
    let replay = rt.record(|| (0..5).try_for_each(|_| add_one(&rt, &array)))?;
    assert_eq!(array.gather().wait()?, [0; 6]);
    (0..4).try_for_each(|_| replay.run())?;
    drop(replay);
    assert_eq!(array.gather().wait()?, [20; 6]);
    assert_eq!([Call::Launch, Call::LaunchGraph].map(|it| simulator.report().calls(it)), [15, 4]);
    Ok(())
}

fn a_buffer_that_the_step_makes_starts_as_zeros_each_time() -> Result<()> {
    let rt = open()?;
    let out = rt.host_buffer(vec![9u32; 5])?;
    let replay = rt.record(|| {
        let scratch = rt.sharded_zeros(&Split::even(), 5)?;
        add_one(&rt, &scratch)?;
        rt.copy(scratch.read(), out.overwrite())
    })?;
    (0..3).try_for_each(|_| replay.run())?;
    assert_eq!(out.download().wait()?, [1; 5]);
    Ok(())
}

fn waiting_while_recording_is_an_error() -> Result<()> {
    let rt = open()?;
    let (mut array, mut buffer) = (rt.scatter(&[1u32, 2])?, rt.devices()[0].upload(&[3u32])?);
    let (earlier, other) = (array.gather(), rt.record(|| add_one(&rt, &array))?);
    rt.record(|| {
        for result in [
            earlier.wait().map(drop),
            rt.synchronize(),
            array.gather().try_wait().expect("it fails at once").map(drop),
            array.overwrite().upload(&[0, 0]),
            array.overwrite().upload_vec(vec![0, 0]),
            array.resize(&Split::even(), 3),
            buffer.move_to(None),
            other.run(),
            rt.record(|| Ok::<_, Error>(())).map(drop),
        ] {
            assert!(message(result).contains("while a step is being recorded"));
        }
        add_one(&rt, &array)
    })?
    .run()?;
    assert_eq!((array.gather().wait()?, buffer.download().wait()?), (vec![2, 3], vec![3]));
    Ok(())
}

fn a_replay_is_refused_once_its_buffer_is_resized_or_moved() -> Result<()> {
    let rt = open()?;
    let (mut array, mut buffer) =
        (rt.scatter(&[1u32, 2])?.named("array"), rt.host_buffer(vec![0u32; 2])?);
    let [adding, clearing] = [rt.record(|| add_one(&rt, &array))?, rt.record(|| buffer.clear())?];
    array.resize(&Split::even(), 3)?;
    assert!(message(adding.run()).contains("`array` has been resized"));
    clearing.run()?;
    buffer.move_to(rt.devices().last())?;
    assert!(message(clearing.run()).contains("must be recorded again"));
    assert_eq!(array.gather().wait()?, [1, 2, 0]);
    Ok(())
}

fn other_threads_go_on_while_one_records() -> Result<()> {
    let rt = open()?;
    let array = rt.scatter(&[0u32; 4])?;
    let replay = rt.record(|| {
        add_one(&rt, &array)?;
        let other = || add_one(&rt, &array).and_then(|()| array.gather().wait());
        assert_eq!(std::thread::scope(|scope| scope.spawn(other).join().unwrap())?, [1; 4]);
        Ok::<_, Error>(())
    })?;
    replay.run()?;
    assert_eq!(array.gather().wait()?, [2; 4]);
    Ok(())
}

fn each_device_counts_a_run_as_its_own_work() -> Result<()> {
    let simulator = Simulator::new(2);
    let rt = simulate(Options::new(), &simulator)?;
    let array = rt.scatter(&[0u32; 2])?;
    let replay = rt.record(|| add_one(&rt, &array))?;
    rt.synchronize()?;
    let hold = simulator.hold(0);
    replay.run()?;
    let mut finished = rt.devices()[1].finished();
    assert!(matches!(
        finished.wait_timeout(std::time::Duration::from_millis(20)),
        Err(Error::Timeout)
    ));
    drop(hold);
    Ok(finished.wait()?)
}

fn a_recording_that_fails_leaves_nothing() -> Result<()> {
    for nth in 1.. {
        let simulator = Simulator::new(2);
        let rt = Options::new().staged(true).staging_bytes(256).simulate(&simulator)?;
        let (array, copy) = (rt.scatter(&[1u32, 2])?, rt.devices()[0].zeros(2)?);
        let step = || add_one(&rt, &array).and_then(|()| rt.copy(array.read(), copy.overwrite()));
        step()?;
        rt.synchronize()?;
        simulator.inject(Fault::FailCall { call: None, nth, code: 999 });
        let Err(error) = rt.record(step) else {
            assert!(nth > 20);
            break;
        };
        assert!(matches!(error, Error::Driver { code: 999, .. }), "{error}");
        rt.record(step)?.run()?;
        assert_eq!(copy.download().wait()?, [3, 4]);
        drop(rt);
        assert_eq!(simulator.report().live_handles, 0);
    }
    Ok(())
}

/// The simulator objects if memory is reused or freed while a kernel may still touch it.
fn a_run_whose_first_card_breaks_ends_only_when_the_others_have_stopped() -> Result<()> {
    let simulator = Simulator::new(2);
    let rt = simulate(Options::new(), &simulator)?;
    let (array, add) = (rt.scatter(&[0u32; 2])?, rt.kernel("add")?);
    let replay = rt.record(|| {
        array.iter().try_for_each(|shard| {
            // SAFETY: it is given the length.
            unsafe { shard.device().launch(&add, Grid::cover(1), (shard.write(), 1usize, 1u32)) }
        })
    })?;
    simulator.inject(Fault::DelayKernels { device: 1, by: Duration::from_millis(100) });
    replay.run()?;
    while simulator.report().calls(Call::LaunchGraph) == 0 {
        std::thread::yield_now();
    }
    simulator.inject(Fault::LoseCard { device: 0 });
    assert_matches!(rt.devices()[0].synchronize(), Err(Error::Fault { .. }));
    drop((replay, array));
    _ = rt.devices()[1].synchronize();
    assert_eq!(rt.devices()[1].upload(&[7u32])?.download().wait()?, [7]);
    Ok(())
}
