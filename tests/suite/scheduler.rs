//! Jobs, their results, and the ways to watch and stop a run.

use std::assert_matches;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier, mpsc};
use std::task::Poll;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use multigpu::scheduler::{Jobs, Results};
use multigpu::sim::{Fault, Simulator};
use multigpu::{Buffer, Device, Error, Grid, Kernel, Options};
use parking_lot::Mutex;

use crate::support::{
    executable, is_simulated, message, open, open_several, open_with, simulate, spec_of,
};

tests![
    results_come_in_input_order,
    a_merge_of_floats_has_the_same_bits_on_any_devices,
    unordered_results_do_not_wait_for_an_earlier_job,
    no_jobs_and_fewer_jobs_than_devices,
    an_endless_iterator_is_read_only_as_far_as_the_window,
    an_iterator_that_blocks_holds_up_neither_results_nor_a_drop,
    a_device_has_as_many_jobs_in_flight_as_asked,
    state_is_made_once_a_device_and_dropped,
    a_job_ends_when_its_own_work_has,
    jobs_run_where_their_data_is,
    a_slow_device_gets_a_small_share,
    many_jobs_take_no_more_device_memory_than_few,
    a_run_starts_and_is_polled_without_blocking,
    cancelling_keeps_what_was_in_flight,
    a_job_can_cancel_its_run,
    a_deadline_gives_what_has_been_merged,
    a_job_may_drop_its_own_run,
    waiting_on_a_worker_is_an_error,
    a_fold_counts_each_job_once,
    a_snapshot_holds_whole_jobs,
    bad_settings_are_refused,
    the_monte_carlo_example_agrees_with_itself,
];

/// What `mix` makes of this salt for one element, by way of a device.
pub fn echo(device: &Device, mix: &Kernel, salt: u32) -> Result<u32> {
    let out = device.zeros::<u32>(1)?;
    let arguments = (out.overwrite(), 1usize, 0usize, 0usize, 0usize, 0usize, salt, 0u32);
    // SAFETY: the kernel writes one element, and has no inputs.
    unsafe { device.launch(mix, Grid::new(1, 1), arguments)? };
    Ok(out.download().wait()?[0])
}

pub fn add(device: &Device, add: &Kernel, values: &Buffer<u32>, amount: u32) -> Result<()> {
    let arguments = (values.write(), values.len(), amount);
    // SAFETY: the kernel is told the buffer's length.
    Ok(unsafe { device.launch(add, Grid::cover(values.len()), arguments) }?)
}

/// Terms of such different sizes that their sum depends on their order.
pub fn term(job: u32) -> f32 {
    let bits = job.wrapping_mul(0x9e37_79b1);
    (bits as i32) as f32 / (1 << ((bits >> 7) % 24)) as f32
}

/// Waits for something that another thread is bound to bring about.
pub fn until(mut condition: impl FnMut() -> bool) -> Result<()> {
    let start = Instant::now();
    while !condition() {
        ensure!(start.elapsed() < Duration::from_secs(30), "it never happened");
        thread::sleep(Duration::from_micros(200));
    }
    Ok(())
}

fn results_come_in_input_order() -> Result<()> {
    let rig = open()?;
    let (mix, salts) = (rig.kernel("mix")?, crate::support::pattern(200, 1));
    let run = rig.jobs(&salts).map(|device, &&salt| echo(device, &mix, salt));
    let control = run.control();
    assert_eq!(run.collect()?, salts);

    let progress = control.progress();
    assert_eq!((progress.finished, progress.running, progress.total), (200, 0, Some(200)));
    assert_eq!(progress.shares.iter().map(|share| share.finished).sum::<usize>(), 200);
    assert!(progress.is_over);
    assert_eq!(control.progress().elapsed, progress.elapsed);
    Ok(())
}

fn a_merge_of_floats_has_the_same_bits_on_any_devices() -> Result<()> {
    let expected = (0..120).map(term).fold(0.0, |sum, term| sum + term);
    assert_ne!(expected, (0..120).rev().map(term).sum::<f32>());
    let rig = open_with(Options::new(), &spec_of(8))?;
    let mix = rig.kernel("mix")?;
    for count in 1..=8 {
        let jobs = Jobs::new(&rig.devices()[8 - count..], 0..120).in_flight(1 + count % 4);
        let sum = jobs.map(|device, &job| Ok(term(echo(device, &mix, job)?)));
        assert_eq!(sum.reduce(0.0, |sum, term| sum + term)?.to_bits(), expected.to_bits());
    }
    Ok(())
}

fn unordered_results_do_not_wait_for_an_earlier_job() -> Result<()> {
    let rig = open_several(Options::new())?;
    let taken = AtomicUsize::new(0);
    let run = rig.jobs(0..30).map(|_, &job| {
        until(|| job != 0 || taken.load(SeqCst) == 29)?;
        Ok(job * job)
    });
    let mut results = run.window(4).unordered().reduce(Vec::new(), |mut all, result| {
        taken.fetch_add(1, SeqCst);
        all.push(result);
        all
    })?;
    assert_eq!(results[29], (0, 0));
    results.sort();
    assert_eq!(results, (0..30).map(|job| (job, job * job)).collect::<Vec<_>>());
    Ok(())
}

fn no_jobs_and_fewer_jobs_than_devices() -> Result<()> {
    let rig = open()?;
    for count in 0..3 {
        let results = rig.jobs(0..count).map(|_, &job| Ok(job)).window(1).collect()?;
        assert_eq!(results, Vec::from_iter(0..count));
    }
    Ok(())
}

fn an_endless_iterator_is_read_only_as_far_as_the_window() -> Result<()> {
    let rig = open()?;
    let read = AtomicUsize::new(0);
    let jobs = (0..).inspect(|_| _ = read.fetch_add(1, SeqCst));
    thread::scope(|scope| {
        let mut results = rig.jobs(jobs).map(|_, &job| Ok(job)).window(7).spawn_scoped(scope);
        for taken in 0..40 {
            until(|| results.progress().finished >= taken + 7)?;
            assert_eq!(read.load(SeqCst), taken + 7);
            assert_eq!(results.next().transpose()?, Some(taken));
        }
        assert_eq!(results.progress().total, None);
        Ok(())
    })
}

fn an_iterator_that_blocks_holds_up_neither_results_nor_a_drop() -> Result<()> {
    let rig = open()?;
    let (requests, queue) = mpsc::channel();
    let mut answers = rig.jobs(queue).map(|_, &request| Ok(request + 1)).spawn();
    for request in 0..5 {
        requests.send(request)?;
        assert_eq!(answers.next().transpose()?, Some(request + 1));
    }
    answers.cancel();
    assert_matches!(answers.next(), Some(Err(Error::Cancelled)));
    drop(answers);
    // The iterator is dropped once it has returned.
    until(|| requests.send(0).is_err())
}

fn a_device_has_as_many_jobs_in_flight_as_asked() -> Result<()> {
    let rig = open()?;
    let (all_in, now, most) = (Barrier::new(5), AtomicUsize::new(0), AtomicUsize::new(0));
    let run = Jobs::new(&rig.devices()[..1], 0..20).in_flight(5).map(|_, _| {
        most.fetch_max(now.fetch_add(1, SeqCst) + 1, SeqCst);
        all_in.wait();
        now.fetch_sub(1, SeqCst);
        Ok(())
    });
    run.run()?;
    assert_eq!(most.into_inner(), 5);
    Ok(())
}

fn state_is_made_once_a_device_and_dropped() -> Result<()> {
    let rig = open()?;
    let (made, alive) = (Mutex::new(Vec::new()), Arc::new(()));
    let init = |device: &Device| {
        made.lock().push(device.index());
        Ok((device.upload(&[device.index()])?, alive.clone()))
    };
    let run = rig
        .jobs(0..50)
        .map_init(init, |device, (table, _), _| Ok(table.download().wait()? == [device.index()]));
    assert_eq!(run.collect()?, [true; 50]);
    made.lock().sort();
    assert_eq!(*made.lock(), Vec::from_iter(0..rig.devices().len()));
    assert_eq!(Arc::strong_count(&alive), 1);
    Ok(())
}

fn a_job_ends_when_its_own_work_has() -> Result<()> {
    let simulator = Simulator::new(2);
    let rig = simulate(Options::new(), &simulator)?;
    let (kernel, [first, second]) = (rig.kernel("add")?, rig.devices()) else { unreachable!() };
    let unrelated = second.zeros(1)?;
    let (hold, hold_unrelated) = (simulator.hold(0), simulator.hold(1));
    add(second, &kernel, &unrelated, 1)?;
    let submits = move |device: &Device, _: &i32| add(device, &kernel, &device.zeros(1)?, 1);
    let mut results = Jobs::new(std::slice::from_ref(first), 0..1).map(submits).spawn();
    assert!(results.next_timeout(Duration::from_millis(30)).is_pending());
    drop(hold);
    assert_matches!(results.next(), Some(Ok(())));
    drop(hold_unrelated);
    Ok(())
}

fn jobs_run_where_their_data_is() -> Result<()> {
    let rig = open_several(Options::new())?;
    let homes = rig.devices().iter().rev().cycle().take(10 * rig.devices().len());
    let blocks = homes.map(|home| home.zeros::<u32>(1)).collect::<Result<Vec<_>, _>>()?;
    let run = rig.jobs(&blocks).prefer(|block| block.device().map(Device::index));
    let at_home = run.map(|device, block| {
        thread::sleep(Duration::from_millis(5));
        Ok(block.device() == Some(device))
    });
    // A device that falls behind loses some. Without the preference, half or fewer are at home.
    let at_home = at_home.reduce(0, |count, is_at_home| count + usize::from(is_at_home))?;
    assert!(4 * at_home >= 3 * blocks.len(), "{at_home} of {}", blocks.len());

    let elsewhere = Jobs::new(&rig.devices()[..1], 0..9).prefer(|&job| Some(job));
    assert_eq!(elsewhere.map(|device, _| Ok(device.index())).collect()?, [0; 9]);
    Ok(())
}

fn a_slow_device_gets_a_small_share() -> Result<()> {
    let by = Duration::from_millis(100);
    let simulator = Simulator::new(2).inject(Fault::DelayKernels { device: 0, by });
    let rig = simulate(Options::new(), &simulator)?;
    let mix = rig.kernel("mix")?;
    let run = rig.jobs(0..100).map(|device, &job| echo(device, &mix, job).map(|_| device.index()));
    let devices = run.collect()?;
    assert!(devices.iter().filter(|&&device| device == 0).count() < 20, "{devices:?}");
    assert_eq!(devices[99], 1);
    Ok(())
}

fn many_jobs_take_no_more_device_memory_than_few() -> Result<()> {
    let simulator = Simulator::new(2);
    let rig = simulate(Options::new(), &simulator)?;
    let run = rig
        .jobs(0..3000u64)
        .map(|device, _| Ok(device.zeros::<u64>(1024)?.read().ready().wait()?));
    run.run()?;
    // The smallest that a pool can be.
    assert!(simulator.report().device_bytes.iter().all(|usage| usage.peak <= 2 << 20));
    Ok(())
}

fn a_run_starts_and_is_polled_without_blocking() -> Result<()> {
    let simulator = Simulator::new(2);
    let rig = simulate(Options::new(), &simulator)?;
    let mix = rig.kernel("mix")?;
    let holds = [simulator.hold(0), simulator.hold(1)];
    let mut results = rig.jobs(0..10).map(move |device, &job| echo(device, &mix, job)).spawn();
    until(|| results.progress().running == 2)?;
    assert!(results.try_next().is_pending());
    let progress = results.progress();
    assert_eq!((progress.finished, progress.total, progress.is_over), (0, Some(10), false));

    drop(holds);
    let mut seen = Vec::new();
    until(|| match results.try_next() {
        Poll::Ready(Some(result)) => {
            seen.push(result.unwrap());
            false
        }
        polled => polled.is_ready(),
    })?;
    assert_eq!(seen, Vec::from_iter(0..10));
    Ok(())
}

fn cancelling_keeps_what_was_in_flight() -> Result<()> {
    let rig = open()?;
    let (kernel, count) = (rig.kernel("add")?, rig.devices()[0].zeros::<u32>(1)?);
    let started = AtomicUsize::new(0);
    let run = rig.jobs(0..).map(|device, &job| {
        started.fetch_add(1, SeqCst);
        add(device, &kernel, &count, 1).map(|()| job)
    });
    let (control, mut at_most) = (run.control(), 0);
    let cancel_at_20 = |(), job| {
        if job == 20 {
            control.cancel();
            let progress = control.progress();
            at_most = progress.finished + progress.running;
        }
    };
    let stopped = run.reduce((), cancel_at_20).unwrap_err();
    assert_matches!(stopped.error, Error::Cancelled);
    assert_eq!(started.into_inner(), at_most);
    assert_eq!(stopped.count + stopped.rest.len(), at_most);
    assert_eq!(count.download().wait()?, [at_most as u32]);
    Ok(rig.synchronize()?)
}

fn a_job_can_cancel_its_run() -> Result<()> {
    let rig = open()?;
    let jobs = rig.jobs(0u32..);
    let control = jobs.control();
    let search = jobs.map(|_, &job| Ok((job == 77).then(|| control.cancel()).map(|()| job)));
    let stopped = search.unordered().reduce(None, |found, (_, job)| found.or(job)).unwrap_err();
    assert_eq!(stopped.merged, Some(77));
    assert!(control.is_stopping());

    let never = rig.jobs(0..5).map(|_, _| -> Result<()> { panic!("it was cancelled") });
    never.control().cancel();
    assert_matches!(never.run(), Err(Error::Cancelled));
    Ok(())
}

fn a_deadline_gives_what_has_been_merged() -> Result<()> {
    let rig = open()?;
    let deadline = Instant::now() + Duration::from_millis(50);
    let run = rig.jobs(0usize..).map(|_, &job| Ok(job)).deadline(deadline);
    let stopped = run.reduce(0, |sum, job| sum + job).unwrap_err();
    assert!(matches!(stopped.error, Error::Deadline) && Instant::now() >= deadline);
    assert_eq!(stopped.merged, (0..stopped.count).sum::<usize>());

    let far = Instant::now() + Duration::from_secs(3600);
    assert_eq!(rig.jobs(0..3).map(|_, &job| Ok(job)).deadline(far).collect()?, [0, 1, 2]);
    Ok(())
}

fn a_job_may_drop_its_own_run() -> Result<()> {
    let rig = open()?;
    let place = Arc::new(Mutex::new(None::<Results<()>>));
    let seen_by_jobs = place.clone();
    let mut guard = place.lock();
    *guard = Some(
        rig.jobs(0..)
            .map(move |_, _| {
                seen_by_jobs.lock().take();
                Ok(())
            })
            .spawn(),
    );
    drop(guard);
    until(|| Arc::strong_count(&place) == 1)
}

fn waiting_on_a_worker_is_an_error() -> Result<()> {
    let rig = open()?;
    let devices = rig.devices().to_vec();
    let inside = rig.devices()[0].run((), move |_, ()| {
        let jobs = || Jobs::new(&devices, 0..9).map(|device, _| Ok(device.synchronize()?));
        Ok([message(jobs().run()), message(jobs().spawn().next().unwrap())])
    })?;
    assert!(inside.wait()?.iter().all(|text| text.contains("cannot submit work or wait")));
    Ok(())
}

fn a_fold_counts_each_job_once() -> Result<()> {
    let rig = open()?;
    let (mix, kernel) = (rig.kernel("mix")?, rig.kernel("add")?);
    let sums = (rig.jobs(1..=100).map(|device, &job| echo(device, &mix, job)).window(5))
        .fold(|device| Ok(device.zeros(3)?), |device, sums, job| add(device, &kernel, sums, job))
        .merge(|a, b| a + b)?;
    assert_eq!(sums, [5050; 3]);
    Ok(())
}

fn a_snapshot_holds_whole_jobs() -> Result<()> {
    let rig = open()?;
    let kernel = rig.kernel("add")?;
    let step = move |device: &Device, image: &Buffer<u32>, ()| {
        add(device, &kernel, image, 1)?;
        add(device, &kernel, image, 9)
    };
    let run = rig.jobs(0..).map(|_, _| Ok(()));
    let mut folding = run.fold(|device| Ok(device.zeros(2)?), step).spawn();
    let mut jobs = 0;
    while jobs < 100 {
        until(|| folding.progress().finished > jobs)?;
        let mut snapshot = folding.snapshot();
        until(|| snapshot.is_ready())?;
        jobs = snapshot.jobs();
        assert_eq!(snapshot.merge(|a, b| a + b)?, [10 * jobs as u32; 2]);
    }
    assert!(folding.try_wait().is_none());
    assert_matches!(folding.wait_timeout(Duration::ZERO), Err(Error::Timeout));

    folding.cancel();
    assert_matches!(folding.wait(), Err(Error::Cancelled));
    assert_matches!(folding.try_wait(), Some(Err(Error::Cancelled)));
    let finished = folding.progress().finished as u32;
    assert_eq!(folding.snapshot().merge(|a, b| a + b)?, [10 * finished; 2]);
    Ok(())
}

fn bad_settings_are_refused() -> Result<()> {
    let (rig, other) = (open()?, multigpu::Runtime::open("sim:2")?);
    let refusal = |jobs: Jobs<i32>| message(jobs.map(|_, _| Ok(())).run());
    let (ours, theirs) = (rig.devices()[0].clone(), other.devices()[1].clone());
    assert!(refusal(rig.jobs(0..1).in_flight(0)).contains("1 to 64 jobs in flight, not 0"));
    assert!(refusal(rig.jobs(0..1).in_flight(65)).contains("not 65"));
    assert!(refusal(Jobs::new(&[], 0..1)).contains("at least one device"));
    assert!(refusal(Jobs::new(&[ours.clone(), theirs], 0..1)).contains("one runtime"));
    assert!(refusal(Jobs::new(&[ours.clone(), ours], 0..1)).contains("listed twice"));
    assert!(message(rig.jobs(0..1).map(|_, _| Ok(())).window(0).run()).contains("window"));
    assert_eq!(rig.jobs(0..2).map(|_, &job| Ok(job)).window(usize::MAX).collect()?, [0, 1]);

    let uneven = other.jobs(0..1).map(|_, _| Ok(()));
    let uneven =
        uneven.fold(|device| Ok(device.zeros::<u8>(1 + device.index())?), |_, _, ()| Ok(()));
    assert!(message(uneven.merge(u8::max)).contains("accumulators of 1 and 2 elements"));
    Ok(())
}

/// The example itself fails if a price is far from the formula's.
fn the_monte_carlo_example_agrees_with_itself() -> Result<()> {
    let prices = |devices| {
        let mut example = executable("examples/monte_carlo")?;
        let jobs = if is_simulated() { "6" } else { "50" };
        let output = example.env("MULTIGPU_DEVICES", spec_of(devices)).arg(jobs).output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?)
    };
    let on_one = prices(1)?;
    assert_eq!(on_one, prices(4)?);
    // The textbook value for a share and a strike of 100, at 3% and a volatility of 25%.
    assert!(on_one.contains("11.348"), "{on_one}");
    Ok(())
}
