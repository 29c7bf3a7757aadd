//! Jobs that fail: which are tried again, and what is left of a run.

use std::assert_matches;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use anyhow::{Result, bail, ensure};
use multigpu::scheduler::Jobs;
use multigpu::sim::{Call, Fault, Simulator};
use multigpu::topology::Topology;
use multigpu::{Device, Error, Grid, Options};
use parking_lot::Mutex;

use crate::scheduler::{add, echo, term, until};
use crate::support::{message, open, open_with, simulate, spec};

tests![
    an_error_comes_back_with_its_index_and_all_earlier_results,
    a_panic_comes_back_with_its_index,
    results_beyond_a_failure_stay_available,
    a_failure_of_work_that_nobody_waited_for_fails_its_job,
    a_failure_to_make_state_ends_the_run,
    a_job_too_large_for_one_card_goes_to_another,
    jobs_that_fit_only_alone_take_turns,
    a_job_that_fits_nowhere_is_tried_a_bounded_number_of_times,
    a_job_that_has_written_a_shared_buffer_is_not_tried_again,
    a_kernel_fault_is_not_tried_again,
    a_merge_has_the_same_bits_with_lost_cards_and_failed_launches,
    a_run_ends_when_its_last_card_is_lost,
    a_fold_adds_a_retried_job_once_and_reports_a_lost_accumulator,
    a_closed_runtime_ends_a_run,
];

const MIB: usize = 1 << 20;

/// Cards with this many MiB each.
fn cards(sizes: &[usize]) -> Simulator {
    let mut topology = Topology::switch(sizes.len());
    for (device, size) in topology.devices.iter_mut().zip(sizes) {
        device.memory_bytes = (size * MIB) as u64;
    }
    Simulator::with_topology(topology).seed(1)
}

fn an_error_comes_back_with_its_index_and_all_earlier_results() -> Result<()> {
    let rig = open()?;
    let mix = rig.kernel("mix")?;
    let run = rig.jobs(0..).map(|device, &job| match job {
        ..40 => echo(device, &mix, job),
        _ => Err(std::io::Error::other(format!("no file for {job}")).into()),
    });
    let stopped = run.collect().unwrap_err();
    assert_eq!(stopped.merged, Vec::from_iter(0..40));
    let Error::Job { index: 40, device: Some(device), error } = &stopped.error else {
        bail!("{stopped}")
    };
    assert!(error.is::<std::io::Error>());
    assert_eq!(stopped.to_string(), format!("job 40 failed on device {device}: no file for 40"));

    assert_eq!(rig.jobs(0..3).map(|device, &job| echo(device, &mix, job)).collect()?, [0, 1, 2]);
    Ok(rig.synchronize()?)
}

fn a_panic_comes_back_with_its_index() -> Result<()> {
    let rig = open()?;
    // Unlike `panic!`, this prints nothing.
    let check = |job: i32| if job == 5 { std::panic::resume_unwind(Box::new("five")) } else { job };
    let in_job = rig.jobs(0..9).map(|_, &job| Ok(check(job))).collect().unwrap_err();
    let in_iterator = rig.jobs((0..9).map(check)).map(|_, &job| Ok(job)).collect().unwrap_err();
    for stopped in [in_job, in_iterator] {
        assert_matches!(stopped.error, Error::Job { index: 5, .. });
        assert!(stopped.to_string().ends_with("it panicked: five"), "{stopped}");
        assert_eq!(stopped.merged, [0, 1, 2, 3, 4]);
    }
    let in_merge = || rig.jobs(0..).map(|_, &job| Ok(job)).reduce(0, |_, job| check(job));
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(in_merge)).is_err());
    Ok(())
}

fn results_beyond_a_failure_stay_available() -> Result<()> {
    let rig = open()?;
    let jobs = Jobs::new(&rig.devices()[..1], 0..5);
    let control = jobs.control();
    let run = jobs.map(|_, &job| {
        until(|| job != 2 || control.progress().finished == 4)?;
        ensure!(job != 2, "not this one");
        Ok(10 * job)
    });
    let stopped = run.collect().unwrap_err();
    assert_eq!((stopped.merged, stopped.count), (vec![0, 10], 2));
    assert_eq!(stopped.rest, [(3, 30), (4, 40)]);
    Ok(())
}

fn a_failure_of_work_that_nobody_waited_for_fails_its_job() -> Result<()> {
    let rig = open()?;
    let run = rig.jobs(0..30).map(|device, &job| {
        device.run((), move |_, ()| if job == 17 { bail!("unseen") } else { Ok(()) })?;
        Ok(job)
    });
    let stopped = run.collect().unwrap_err();
    assert!(matches!(stopped.error, Error::Job { index: 17, .. }), "{stopped}");
    assert!(stopped.to_string().ends_with("unseen"));
    Ok(())
}

fn a_failure_to_make_state_ends_the_run() -> Result<()> {
    let rig = open()?;
    let init = |device: &Device| if device.index() == 0 { bail!("no table") } else { Ok(()) };
    let failure = message(rig.jobs(0..).map_init(init, |_, (), _| Ok(())).run());
    assert_eq!(failure, "a closure on device 0 failed: no table");

    // Unless it is for want of memory, and another device has enough.
    let rig = simulate(Options::new(), &cards(&[2, 8]))?;
    let on = |bytes| {
        let init = move |device: &Device| Ok(device.zeros::<u8>(bytes)?);
        rig.jobs(0..4).map_init(init, |device, _, _| Ok(device.index())).collect()
    };
    assert_eq!(on(4 * MIB)?, [1; 4]);
    assert!(message(on(16 * MIB)).contains("out of memory"));
    Ok(())
}

fn a_job_too_large_for_one_card_goes_to_another() -> Result<()> {
    let rig = simulate(Options::new(), &cards(&[2, 2, 2, 32]))?;
    let mix = rig.kernel("mix")?;
    let run = rig.jobs(0..40).prefer(|_| Some(0)).map(|device, &job| {
        let _large = device.zeros::<u8>(if job % 4 == 0 { 4 * MIB } else { 1 })?;
        echo(device, &mix, job)
    });
    let control = run.control();
    assert_eq!(run.window(6).collect()?, Vec::from_iter(0..40));
    assert!(control.progress().retries > 0);
    Ok(())
}

fn jobs_that_fit_only_alone_take_turns() -> Result<()> {
    let rig = open_with(Options::new().memory_limit(8 * MIB as u64), &spec())?;
    let (mix, entered) = (rig.kernel("mix")?, AtomicUsize::new(0));
    let run = Jobs::new(&rig.devices()[..1], 0..50).map(|device, &job| {
        let large = device.zeros::<u8>(5 * MIB);
        entered.fetch_add(1, SeqCst);
        let _large = large?;
        until(|| entered.load(SeqCst) > 1)?;
        echo(device, &mix, job)
    });
    let control = run.control();
    assert_eq!(run.collect()?, Vec::from_iter(0..50));
    // The device soon learns to take one at a time.
    assert!((1..10).contains(&control.progress().retries), "{:?}", control.progress());
    Ok(())
}

fn a_job_that_fits_nowhere_is_tried_a_bounded_number_of_times() -> Result<()> {
    let rig = open()?;
    let all = rig.devices().len();
    for (retries, tries) in [(usize::MAX, all), (1, all.min(2)), (0, 1)] {
        let devices = Mutex::new(Vec::new());
        let run = rig.jobs(0..1).map(|device, _| {
            devices.lock().push(device.index());
            Ok(device.zeros::<u8>(1 << 50)?)
        });
        let Err(Error::Job { index: 0, error, .. }) = run.retries(retries).run() else {
            bail!("it must fail")
        };
        assert_matches!(error.downcast_ref(), Some(Error::OutOfMemory { .. }));
        let mut devices = devices.into_inner();
        devices.sort();
        assert!(devices.len() == tries && devices.is_sorted_by(|a, b| a < b), "{devices:?}");
    }
    Ok(())
}

fn a_job_that_has_written_a_shared_buffer_is_not_tried_again() -> Result<()> {
    let rig = simulate(Options::new(), &Simulator::new(2).seed(1))?;
    let kernel = rig.kernel("add")?;
    let (total, on_host) = (rig.devices()[0].zeros::<u32>(1)?, rig.host_buffer(vec![0u32])?);
    let replay = rig.record(|| add(&rig.devices()[0], &kernel, &total, 1))?;
    let tries_after = |submit: &(dyn Fn(&Device) -> Result<()> + Sync)| {
        let tries = AtomicUsize::new(0);
        let run = rig.jobs(0..1).map(|device, _| {
            tries.fetch_add(1, SeqCst);
            submit(device)?;
            Ok(device.zeros::<u8>(1 << 50)?)
        });
        let says_why = message(run.run()).contains("has written a buffer that it did not make");
        (tries.into_inner(), says_why)
    };
    assert_eq!(tries_after(&|device| add(device, &kernel, &total, 1)), (1, true));
    assert_eq!(tries_after(&|_| Ok(replay.run()?)), (1, true));
    assert_eq!(total.download().wait()?, [2]);
    assert_eq!(tries_after(&|device| add(device, &kernel, &on_host, 1)), (1, true));
    assert_eq!(tries_after(&|_| Ok(total.overwrite().upload(&[7])?)), (1, true));
    assert_eq!(tries_after(&|device| Ok(device.copy(total.read(), on_host.write())?)), (1, true));
    assert_eq!(tries_after(&|_| Ok(total.clear()?)), (1, true));

    let reads_and_writes_its_own = |device: &Device| {
        let own = device.zeros(1)?;
        device.copy(total.read(), own.overwrite())?;
        add(device, &kernel, &own, 1)
    };
    assert_eq!(tries_after(&reads_and_writes_its_own), (2, false));
    Ok(())
}

fn a_kernel_fault_is_not_tried_again() -> Result<()> {
    let simulator = Simulator::new(3);
    let rt = Options::new().simulate(&simulator)?;
    let module = rt.load_ptx(crate::support::KERNELS)?;
    let (poke, mix, tries) = (module.kernel("poke")?, module.kernel("mix")?, AtomicUsize::new(0));
    let run = rt.jobs(0..20).in_flight(1).map(|device, &job| {
        tries.fetch_add(usize::from(job == 9), SeqCst);
        let (values, index) = (device.zeros::<u32>(1)?, i64::from(job == 9));
        // SAFETY: the simulator stops the write that is out of bounds.
        Ok(unsafe { device.launch(&poke, Grid::new(1, 1), (values.write(), index)) }?)
    });
    let Err(Error::Job { index: 9, error, .. }) = run.run() else { bail!("job 9 must fail") };
    assert_matches!(error.downcast_ref(), Some(Error::Fault { by_kernel: true, .. }));
    assert_eq!(tries.into_inner(), 1);

    let after = rt.jobs(0..20).map(|device, &job| echo(device, &mix, job));
    let control = after.control();
    assert_eq!(after.collect()?, Vec::from_iter(0..20));
    assert_eq!(control.progress().shares.iter().filter(|share| share.is_retired).count(), 1);
    Ok(())
}

fn a_merge_has_the_same_bits_with_lost_cards_and_failed_launches() -> Result<()> {
    let expected = (0..80).map(term).fold(0.0, |sum, term| sum + term);
    for seed in 0..14 {
        let (mut random, devices) = (fastrand::Rng::with_seed(seed), 2 + seed as usize % 7);
        let speeds: Vec<f64> = (0..devices).map(|_| 1.0 + 9.0 * random.f64()).collect();
        let simulator = Simulator::new(devices).seed(seed).speeds(speeds);
        let rig = simulate(Options::new(), &simulator)?;
        let mix = rig.kernel("mix")?;
        // With two cards, one that is lost would leave no other for the failed launch.
        let nth = random.u64(1..30);
        if devices > 2 {
            simulator.inject(Fault::FailCall { call: Some(Call::Launch), nth, code: 2 });
        }
        let fatal: Vec<_> =
            (0..devices / 2).map(|_| (random.u32(..80), AtomicBool::new(true))).collect();
        let run = rig.jobs(0..80).map(|device, &job| {
            if fatal.iter().any(|(at, is_due)| *at == job && is_due.swap(false, SeqCst)) {
                simulator.inject(Fault::LoseCard { device: device.index() });
            }
            Ok(term(echo(device, &mix, job)?))
        });
        let control = run.control();
        let sum = run.window(random.usize(1..40)).reduce(0.0, |sum, term| sum + term)?;
        assert_eq!(sum.to_bits(), expected.to_bits(), "seed {seed}");
        assert!(control.progress().retries > 0, "seed {seed}");
    }
    Ok(())
}

fn a_run_ends_when_its_last_card_is_lost() -> Result<()> {
    let simulator = Simulator::new(3).seed(1);
    let rig = simulate(Options::new(), &simulator)?;
    let mix = rig.kernel("mix")?;
    let run = || {
        rig.jobs(0..).map(|device, &job| {
            if job == 10 {
                simulator.inject(Fault::LoseCard { device: device.index() });
            }
            echo(device, &mix, job)
        })
    };
    let stopped = run().window(1).collect().unwrap_err();
    assert!(matches!(stopped.error, Error::Job { index: 10, .. }), "{stopped}");
    assert_eq!(stopped.merged, Vec::from_iter(0..10));
    assert_matches!(run().run(), Err(Error::Fault { by_kernel: false, .. }));
    Ok(())
}

fn a_fold_adds_a_retried_job_once_and_reports_a_lost_accumulator() -> Result<()> {
    let simulator = cards(&[2, 32]);
    let rig = simulate(Options::new(), &simulator)?;
    let kernel = rig.kernel("add")?;
    let run = rig.jobs(1..=30).prefer(|_| Some(0)).map(|device, &job| {
        device.zeros::<u8>(if job % 3 == 0 { 4 * MIB } else { 1 })?;
        Ok(job)
    });
    let step = move |device: &Device, sum: &_, job| add(device, &kernel, sum, job);
    let mut folding = run.window(1).fold(|device| Ok(device.zeros(1)?), step).spawn();
    folding.wait()?;
    assert!(folding.progress().retries > 0);
    assert_eq!(folding.snapshot().merge(|a, b| a + b)?, [465]);

    simulator.inject(Fault::LoseCard { device: 1 });
    assert_matches!(folding.snapshot().merge(|a, b| a + b), Err(Error::Fault { .. }));
    Ok(())
}

fn a_closed_runtime_ends_a_run() -> Result<()> {
    let rig = open()?;
    let mix = rig.kernel("mix")?;
    let mut results = rig.jobs(0..).map(move |device, &job| echo(device, &mix, job)).spawn();
    assert_eq!(results.next().transpose()?, Some(0));
    drop(rig);
    assert!(message(results.last().unwrap()).ends_with("the runtime is closed"));
    Ok(())
}
