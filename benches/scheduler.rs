//! The scheduler on GPU 0, beside what one would write without it.
//!
//! `cargo bench --features cuda --bench scheduler [uneven] [scaling] [million] [cancel] [stream]`
//!
//! `stream` needs twice `STREAM_GIB` (default 16) of host memory. `peers/stream.py` does the
//! same with PyTorch.

use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};
use multigpu::cust::memory::{CopyDestination, DeviceBuffer};
use multigpu::cust::{self, launch};
use multigpu::scheduler::Jobs;
use multigpu::{Device, Error, Grid, Kernel, Runtime};
use rayon::prelude::*;

const PTX: &str = include_str!("../ptx/benches/scheduler.ptx");
const MILLISECOND: Duration = Duration::from_millis(1);

fn main() -> Result<()> {
    let chosen: Vec<String> = env::args().skip(1).filter(|it| !it.starts_with('-')).collect();
    let sections = [
        ("uneven", uneven as fn() -> Result<()>),
        ("scaling", scaling),
        ("million", million),
        ("cancel", cancel),
        ("stream", stream),
    ];
    for (name, section) in sections {
        if chosen.is_empty() || chosen.iter().any(|it| it == name) {
            section().context(name)?;
        }
    }
    Ok(())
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

fn median_of_3(mut measure: impl FnMut() -> Result<f64>) -> Result<f64> {
    let mut values = [measure()?, measure()?, measure()?];
    values.sort_by(f64::total_cmp);
    Ok(values[1])
}

fn uneven() -> Result<()> {
    const JOBS: usize = 600;
    let rt = Runtime::open("0/16+32+80")?;
    let burn = Burn::lasting(&rt, 4 * MILLISECOND, 6400)?;
    let alone = rt.devices().iter().map(|it| burn.rate_alone(it, 2 * it.info().multiprocessors));
    let alone = alone.collect::<Result<Vec<_>>>()?;
    let scheduled = median_of_3(|| burn.rate(rt.devices(), JOBS))?;
    let split = burn.static_rate(rt.devices(), JOBS)?;
    println!("{}: alone {alone:.0?} jobs/s", rt.description());
    println!(
        "  {JOBS} jobs: {scheduled:.0}/s, {:.1}% of the sum (target 95%), \
         {:.2}x an equal split (target 2.4x)",
        100.0 * scheduled / alone.iter().sum::<f64>(),
        scheduled / split
    );
    Ok(())
}

fn scaling() -> Result<()> {
    let rt = Runtime::open("0/8")?;
    println!("{}", rt.description());
    for (time, each, target) in [(MILLISECOND, 400, 7.6), (MILLISECOND / 10, 3000, 6.5)] {
        let burn = Burn::lasting(&rt, time, 512)?;
        let one = burn.rate_alone(&rt.devices()[0], each / 2)?;
        let all = median_of_3(|| burn.rate(rt.devices(), 8 * each))?;
        let ratio = all / one;
        println!(
            "  jobs of {time:?}: {one:.0}/s on one, {all:.0}/s on all, {ratio:.2}x (target {target}x)"
        );
    }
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
            resident.push(resident_kib().unwrap_or(0));
        }
    })?;
    println!(
        "a million jobs on {}: {:.1?}; resident after each fifth: {resident:?} KiB",
        rt.description(),
        start.elapsed()
    );
    Ok(())
}

fn resident_kib() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
    line.split_whitespace().next()?.parse().ok()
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
    println!(
        "cancel, with 3 jobs of 1 ms in flight a device: all threads have ended after {:.1?}, \
         at worst {:.1?} (target 13 ms)",
        times[times.len() / 2],
        times[times.len() - 1]
    );
    Ok(())
}

fn stream() -> Result<()> {
    const BUDGET: u64 = 1 << 30;
    let gib: usize = env::var("STREAM_GIB").map_or(Ok(16), |text| text.parse())?;
    let len = (gib << 30) / size_of::<f32>();
    let input: Vec<f32> = (0..len).into_par_iter().map(|i| (i % 1_000_003) as f32).collect();
    let mut output = vec![0.0f32; len];
    let mut measure = |pass: &dyn Fn(&mut [f32]) -> Result<()>| {
        // Also maps the pages, so that no pass pays for that.
        output.par_chunks_mut(1 << 20).for_each(|chunk| chunk.fill(-1.0));
        let start = Instant::now();
        pass(&mut output)?;
        let seconds = start.elapsed().as_secs_f64();
        ensure!(input.par_iter().zip(&output).all(|(x, y)| *y == 2.0 * x + 1.0), "wrong output");
        Ok(size_of_val(&input[..]) as f64 / 1e9 / seconds)
    };

    let rt = Runtime::open("0")?;
    let affine = rt.load_ptx(PTX)?.kernel("affine")?;
    let streamed = median_of_3(|| {
        measure(&|output| {
            let blocks = rt.blocks(&input).budget(BUDGET).map_into(output, |device, from, to| {
                let arguments = (from.read(), to.overwrite(), to.len());
                // SAFETY: the kernel reads and writes as many elements as either block has.
                Ok(unsafe { device.launch(&affine, Grid::cover(to.len()), arguments) }?)
            });
            Ok(blocks.run()?)
        })
    })?;
    let plain = measure(&|output| plain_loop(&input, output))?;
    println!(
        "{gib} GiB up, through a kernel and down on {}: {streamed:.1} GB/s each way, \
         the plain loop {plain:.1}, {:.2}x (target 3.5x)",
        rt.description(),
        streamed / plain
    );
    Ok(())
}

/// Uploads, launches and downloads one block after the other.
fn plain_loop(input: &[f32], output: &mut [f32]) -> Result<()> {
    const BLOCK: usize = (64 << 20) / size_of::<f32>();
    let _context = cust::quick_init()?;
    let module = cust::module::Module::from_ptx(PTX, &[])?;
    let affine = module.get_function("affine")?;
    let stream = cust::stream::Stream::new(cust::stream::StreamFlags::DEFAULT, None)?;
    let (mut from, to) = (DeviceBuffer::<f32>::zeroed(BLOCK)?, DeviceBuffer::<f32>::zeroed(BLOCK)?);
    for (input, output) in input.chunks(BLOCK).zip(output.chunks_mut(BLOCK)) {
        from.copy_from(input)?;
        let (blocks, from, to_address) =
            (BLOCK as u32 / 256, from.as_device_ptr(), to.as_device_ptr());
        // SAFETY: the kernel reads and writes `BLOCK` elements.
        unsafe { launch!(affine<<<blocks, 256, 0, stream>>>(from, to_address, BLOCK))? };
        stream.synchronize()?;
        to.copy_to(output)?;
    }
    Ok(())
}
