//! The scheduler, beside what one would write without it.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use multigpu::scheduler::Jobs;
use multigpu::{Buffer, Device, Error, Grid, Kernel, Runtime};

use super::resident_mib;
use crate::table::{figure, row, time};
use crate::timing::{median, middle};

pub const PTX: &str = include_str!("../../../ptx/benches/scheduler.ptx");
const TEST_KERNELS: &str = include_str!("../../../ptx/tests/kernels.ptx");
const MILLISECOND: Duration = Duration::from_millis(1);

pub fn run() -> Result<()> {
    uneven()?;
    scaling()?;
    fold()?;
    million()?;
    cancel()
}

/// A job that makes a buffer, launches one kernel and waits for its result.
struct Burn {
    kernel: Kernel,
    grid: Grid,
    rounds: u32,
}

impl Burn {
    /// With a kernel of `blocks` blocks that takes this long on the first device.
    fn lasting(rt: &Runtime, time: Duration, blocks: usize) -> Result<Burn> {
        let kernel = rt.load_ptx(PTX)?.kernel("burn")?;
        let mut burn = Burn { kernel, grid: Grid::new(blocks, 256), rounds: 500 };
        for _ in 0..3 {
            let rate = burn.queued_rate(&rt.devices()[0], 30)?;
            burn.rounds = (f64::from(burn.rounds) * rate * time.as_secs_f64()).round() as u32;
        }
        // Pins each device's memory and makes its streams.
        burn.rate(rt.devices(), 30 * rt.devices().len())?;
        Ok(burn)
    }

    fn job(&self, device: &Device) -> Result<f32> {
        let out = device.zeros::<f32>(1)?;
        // SAFETY: the kernel writes one element.
        unsafe { device.launch(&self.kernel, self.grid, (out.overwrite(), self.rounds))? };
        Ok(out.download().wait()?[0])
    }

    /// Jobs a second, merged in order.
    fn rate(&self, devices: &[Device], jobs: usize) -> Result<f64> {
        let start = Instant::now();
        let results = Jobs::new(devices, 0..jobs).map(|device, _| self.job(device));
        let good = results.reduce(0, |good, result| good + usize::from(result > 0.0))?;
        ensure!(good == jobs, "only {good} of {jobs} kernels ran");
        Ok(jobs as f64 / start.elapsed().as_secs_f64())
    }

    /// Kernels a second, back to back in one stream with nothing downloaded.
    fn queued_rate(&self, device: &Device, kernels: usize) -> Result<f64> {
        let out = device.zeros::<f32>(1)?;
        let start = Instant::now();
        for _ in 0..kernels {
            // SAFETY: the kernel writes one element.
            unsafe { device.launch(&self.kernel, self.grid, (out.overwrite(), self.rounds))? };
        }
        device.synchronize()?;
        Ok(kernels as f64 / start.elapsed().as_secs_f64())
    }

    /// The best that one device does by itself, with the scheduler or without.
    fn rate_alone(&self, device: &Device, jobs: usize) -> Result<f64> {
        let scheduled = self.rate(std::slice::from_ref(device), jobs)?;
        Ok(scheduled.max(self.queued_rate(device, jobs)?))
    }

    /// Jobs a second when each device is given an equal share beforehand.
    fn static_rate(&self, devices: &[Device], jobs: usize) -> Result<f64> {
        let (start, share) = (Instant::now(), jobs / devices.len());
        thread::scope(|scope| {
            let spawn = |device| scope.spawn(move || self.rate(device, share));
            let threads: Vec<_> = devices.chunks(1).map(spawn).collect();
            threads.into_iter().try_for_each(|it| it.join().expect("it does not panic").map(drop))
        })?;
        Ok((share * devices.len()) as f64 / start.elapsed().as_secs_f64())
    }
}

pub fn median_of_3(mut measure: impl FnMut() -> Result<f64>) -> Result<f64> {
    Ok(middle(&mut [measure()?, measure()?, measure()?]))
}

fn uneven() -> Result<()> {
    const JOBS: usize = 600;
    let rt = Runtime::open("0/16+32+80")?;
    let burn = Burn::lasting(&rt, 4 * MILLISECOND, 6400)?;
    let alone = rt.devices().iter().map(|it| burn.rate_alone(it, 2 * it.info().multiprocessors));
    let alone = alone.collect::<Result<Vec<_>>>()?;
    let scheduled = median_of_3(|| burn.rate(rt.devices(), JOBS))?;
    let split = burn.static_rate(rt.devices(), JOBS)?;
    let combined = ("the three rates added", 1.0 / alone.iter().sum::<f64>());
    row("a job on `0/16+32+80`", 1.0 / scheduled, combined, Some(0.95));
    row("the same", 1.0 / scheduled, ("an equal split", 1.0 / split), Some(2.4));
    Ok(())
}

fn scaling() -> Result<()> {
    let rt = Runtime::open("0/8")?;
    for (time, each, target) in [(MILLISECOND, 400, 7.6), (MILLISECOND / 10, 3000, 6.5)] {
        let burn = Burn::lasting(&rt, time, 512)?;
        let one = burn.rate_alone(&rt.devices()[0], each / 2)?;
        let all = median_of_3(|| burn.rate(rt.devices(), 8 * each))?;
        row(
            format!("a job of {time:?} on `0/8`"),
            1.0 / all,
            ("one slice", 1.0 / one),
            Some(target),
        );
    }
    Ok(())
}

/// Each job adds 1 to its device's counter.
fn fold() -> Result<()> {
    const JOBS: u32 = 10_000;
    let rt = Runtime::open("0/4")?;
    let kernel = rt.load_ptx(TEST_KERNELS)?.kernel("add")?;
    let add_one = |device: &Device, counter: &Buffer<u32>| {
        // SAFETY: it is told the length.
        unsafe { device.launch(&kernel, Grid::new(1, 1), (counter.write(), 1usize, 1u32)) }
    };
    let each = |count: &dyn Fn() -> Result<u32>| {
        let all = median(3, || {
            ensure!(count()? == JOBS, "a job was lost");
            Ok(())
        });
        all.map(|seconds| seconds / f64::from(JOBS))
    };
    let folded = each(&|| {
        let jobs = rt.jobs(0..JOBS).map(|_, _| Ok(()));
        let fold = jobs.fold(|it| Ok(it.zeros(1)?), |it, counter, ()| Ok(add_one(it, counter)?));
        Ok(fold.merge(|a, b| a + b)?[0])
    })?;
    let downloaded = each(&|| {
        let jobs = rt.jobs(0..JOBS).map(|device, _| {
            let counter = device.zeros(1)?;
            add_one(device, &counter)?;
            Ok(counter.read().download_one().wait()?)
        });
        Ok(jobs.reduce(0, |a, b| a + b)?)
    })?;
    row("a job folded on its device, on `0/4`", folded, ("each downloaded", downloaded), None);
    Ok(())
}

fn million() -> Result<()> {
    const JOBS: usize = 1_000_000;
    let rt = Runtime::open("0/4")?;
    let burn =
        Burn { kernel: rt.load_ptx(PTX)?.kernel("burn")?, grid: Grid::new(1, 32), rounds: 1 };
    let start = Instant::now();
    let mut resident = Vec::new();
    rt.jobs(1..=JOBS).map(|device, &job| burn.job(device).map(|_| job)).reduce((), |(), job| {
        if job % (JOBS / 5) == 0 {
            resident.push(resident_mib().unwrap_or(0));
        }
    })?;
    let each = time(start.elapsed().as_secs_f64() / JOBS as f64);
    let what = "a million jobs on `0/4`: each; memory after the first fifth and the last";
    figure(what, format!("{each}; {} and {} MiB", resident[0], resident[4]), None);
    Ok(())
}

fn cancel() -> Result<()> {
    let rt = Runtime::open("0/8")?;
    let burn = Burn::lasting(&rt, MILLISECOND, 512)?;
    let mut times = Vec::new();
    for round in 0..20 {
        let start = thread::scope(|scope| {
            let mut results = rt.jobs(0u64..).map(|device, _| burn.job(device)).spawn_scoped(scope);
            results.by_ref().take(100 + round).try_for_each(|result| result.map(drop))?;
            let start = Instant::now();
            results.cancel();
            ensure!(matches!(results.last(), Some(Err(Error::Cancelled))));
            Ok(start)
        })?;
        times.push(start.elapsed());
    }
    rt.synchronize()?;
    times.sort();
    let worst = times[times.len() - 1].as_secs_f64();
    figure(
        "cancel, with 3 ms of jobs in flight: worst",
        time(worst),
        Some(("13 ms", worst <= 13e-3)),
    );
    Ok(())
}
