//! The runtime inside somebody else's application.

use std::assert_matches;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Result, ensure};
use multigpu::sim::Simulator;
use multigpu::topology::Topology;
use multigpu::{DeviceOptions, Error, Grid, Options, Runtime};

use crate::support::{self, executable, in_child, message, open, pattern, simulate, threads};

tests![
    two_runtimes_work_side_by_side,
    opens_and_drops_leave_no_thread_memory_or_signal_handler,
    a_forked_child_gets_errors_and_the_parent_goes_on,
    try_calls_give_up_on_a_full_queue_and_submit_nothing,
    headroom_is_left_and_more_beside_a_display,
    a_device_has_its_own_limit_and_weight,
    pooled_memory_is_counted_and_given_back,
    the_log_says_why_a_pair_is_staged,
    without_a_gpu_the_error_says_so,
    the_frame_loop_example_runs_and_cancels,
];

const MIB: usize = 1 << 20;

fn two_runtimes_work_side_by_side() -> Result<()> {
    let (first, second) = (open()?, open()?);
    let (a, b) = (first.scatter(&[1u32; 5000])?, second.scatter(&[2u32; 5000])?);
    let sums = [a.sum(), b.sum()];
    drop(first);
    assert_eq!(sums.map(|sum| sum.wait().ok()), [Some(5000), Some(10_000)]);
    assert_eq!(b.max().wait()?, 2);
    Ok(())
}

fn opens_and_drops_leave_no_thread_memory_or_signal_handler() -> Result<()> {
    support::require(cfg!(target_os = "linux"), "reads /proc")?;
    in_child("guest::opens_and_drops_leave_no_thread_memory_or_signal_handler", || {
        let (simulator, values) = (Simulator::new(3), pattern(120_000, 1));
        let cycle = || -> Result<()> {
            let rt = simulate(Options::new().staging_bytes(1 << 18), &simulator)?;
            let _kernel = rt.kernel("add")?;
            ensure!(rt.scatter(&values)?.gather().wait()? == values);
            ensure!(threads()?.iter().filter(|name| name.starts_with("multigpu-")).count() > 3);
            Ok(())
        };
        let before = threads()?.len();
        // glibc installs a handler of its own when a process starts its first thread.
        let handlers = std::thread::spawn(|| support::status("SigCgt")).join().unwrap()?;
        (0..100).try_for_each(|_| cycle())?;
        let resident = support::resident_kib()?;
        (0..900).try_for_each(|_| cycle())?;

        let grown = support::resident_kib()?.saturating_sub(resident);
        assert!(grown < 8 << 10, "{grown} KiB more are resident");
        support::expect_nothing_left(&simulator, before)?;
        assert_eq!(support::status("SigCgt")?, handlers);
        // This fails if anything has used the global pool.
        Ok(rayon::ThreadPoolBuilder::new().build_global()?)
    })
    .map(drop)
}

#[cfg(not(unix))]
fn a_forked_child_gets_errors_and_the_parent_goes_on() -> Result<()> {
    support::require(false, "needs fork")
}

#[cfg(unix)]
fn a_forked_child_gets_errors_and_the_parent_goes_on() -> Result<()> {
    in_child("guest::a_forked_child_gets_errors_and_the_parent_goes_on", || {
        let rt = Runtime::open(&support::spec())?;
        let (device, (release, released)) = (rt.devices()[0].clone(), mpsc::channel::<()>());
        let buffer = device.upload(&[1u32, 2])?;
        // The first download needs the worker, which the closure will block.
        buffer.download().wait()?;
        device.run(buffer.write(), move |_, _| Ok(released.recv()?))?;
        let unfinished = buffer.download();
        // SAFETY: the child makes only the calls under test, and leaves without unwinding.
        let child = unsafe { libc::fork() };
        if child == 0 {
            let outcomes = [
                unfinished.wait().map(drop),
                device.zeros::<u32>(1).map(drop),
                device.memory().map(drop),
                rt.load_ptx(support::KERNELS).map(drop),
                buffer.sum().wait().map(drop),
                rt.jobs(0..2).map(|_, _| Ok(())).run(),
                rt.synchronize(),
            ];
            drop((buffer, device, rt));
            let wrong = outcomes.iter().position(|it| !matches!(it, Err(Error::Forked)));
            // SAFETY: as above.
            unsafe { libc::_exit(wrong.map_or(0, |index| 1 + index as i32)) };
        }
        let mut status = -1;
        // SAFETY: it writes one integer.
        unsafe { libc::waitpid(child, &mut status, 0) };
        release.send(())?;
        assert_eq!((status, unfinished.wait()?), (0, vec![1, 2]));
        Ok(())
    })
    .map(drop)
}

fn try_calls_give_up_on_a_full_queue_and_submit_nothing() -> Result<()> {
    let simulator = Simulator::new(2);
    let rt = simulate(Options::new(), &simulator)?;
    let (device, add) = (&rt.devices()[1], rt.kernel("add")?);
    let (count, other) = (device.upload(&[0u32])?, device.upload(&[7u32])?);
    let replay = rt.record(|| rt.copy(other.read(), count.overwrite()))?;
    let hold = simulator.hold(1);
    // SAFETY: it is given the length.
    let launch =
        || unsafe { device.try_launch(&add, Grid::new(1, 1), (count.write(), 1usize, 1u32)) };
    let accepted = (0..).take_while(|_| launch().is_ok()).count();
    for refused in [
        launch(),
        rt.try_copy(other.read(), count.overwrite()),
        replay.try_run(),
        device
            .try_run(count.write(), |_, _| anyhow::bail!("it ran"))
            .map(drop::<multigpu::Pending<()>>),
        count.overwrite().try_upload_vec(vec![9]),
        count.read().try_download().wait().map(drop),
    ] {
        assert!(matches!(refused, Err(Error::Full { device: 1 })), "{refused:?}");
    }
    let limit = Duration::from_millis(5);
    assert_matches!(rt.finished().wait_timeout(limit), Err(Error::Timeout));
    drop(hold);
    assert!(accepted > 1000 && count.download().wait()? == [accepted as u32]);
    Ok(())
}

fn headroom_is_left_and_more_beside_a_display() -> Result<()> {
    let mut topology = Topology::pcie(3);
    topology.devices[1].watchdog = true;
    let simulator = Simulator::with_topology(topology).memory(100 * MIB as u64);
    let rt = simulate(Options::new().device(2, DeviceOptions::new().headroom(0)), &simulator)?;
    let most = |device: &multigpu::Device| {
        (1..=100).rev().find(|mib| device.zeros::<u8>(mib * MIB).is_ok())
    };
    assert!(rt.devices().iter().map(most).eq([98, 90, 100].map(Some)));
    Ok(())
}

fn a_device_has_its_own_limit_and_weight() -> Result<()> {
    let spared = DeviceOptions::new().memory_limit(MIB as u64).weight(0.0).priority(1);
    let rt = support::open_several(Options::new().device(0, spared.weight(0.5)))?;
    assert_matches!(rt.devices()[0].zeros::<u8>(MIB + 1), Err(Error::OutOfMemory { .. }));
    rt.devices()[1].zeros::<u8>(MIB + 1)?;
    let array = rt.scatter(&vec![0u32; 200 * rt.devices().len() - 100])?;
    assert_eq!([0, 1].map(|shard| array.shards()[shard].len()), [100, 200]);

    let rt = support::open_several(Options::new().device(0, spared))?;
    assert!(!rt.jobs(0..50).map(|device, _| Ok(device.index())).collect()?.contains(&0));
    assert!(message(Options::new().device(2, spared).open("sim:2")).contains("the last is 1"));
    assert!(message(Options::new().devices(spared).open("sim:2")).contains("not all zero"));
    Ok(())
}

fn pooled_memory_is_counted_and_given_back() -> Result<()> {
    let rt = open()?;
    let (device, table) = (&rt.devices()[0], rt.host_buffer(vec![1u32; MIB])?);
    let kept = device.upload(&vec![2u8; 2 * MIB])?;
    drop(device.upload(&vec![3u8; 8 * MIB])?);
    device.run(table.read(), |_, _| Ok(()))?.wait()?;
    let mib = || device.memory().map(|it| [it.used, it.reserved].map(|bytes| bytes >> 20));
    assert_matches!(mib()?, [6, 10..=20]);
    device.release_memory()?;
    assert_eq!(mib()?, [2, 2]);
    assert!(kept.download().wait()? == [2; 2 * MIB]);
    Ok(())
}

fn the_log_says_why_a_pair_is_staged() -> Result<()> {
    let output = in_child("guest::the_log_says_why_a_pair_is_staged", || {
        tracing_subscriber::fmt().init();
        simulate(Options::new(), &Simulator::with_topology(Topology::pcie(2)))?.route(0, 1)?;
        Ok(())
    })?;
    let log = String::from_utf8(output.stdout)?;
    assert!(log.contains("opened 2 simulated devices") && log.contains("no peer access"), "{log}");
    Ok(())
}

fn without_a_gpu_the_error_says_so() -> Result<()> {
    let mut command = executable("multigpu")?;
    let output =
        command.args(["devices", "--devices", "all"]).env("CUDA_VISIBLE_DEVICES", "").output()?;
    assert!(output.status.code() == Some(1) && output.stderr.starts_with(b"error: no GPU: "));
    let message = String::from_utf8(output.stderr)?;
    assert!(!message.contains("dlopen failed"), "it hides the loader's reason: {message}");
    Ok(())
}

fn the_frame_loop_example_runs_and_cancels() -> Result<()> {
    let output = executable("examples/frame_loop")?.arg("40").output()?;
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert!(String::from_utf8(output.stdout)?.starts_with("40 frames"));
    Ok(())
}
