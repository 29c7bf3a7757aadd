//! What the runtime costs its host on eight slices of GPU 0: CPU time, and the time to open.
//! Also what tracing costs. With a folder as its argument, it draws a step of the N-body ring there.

mod raw;
#[path = "../transfer/timing.rs"]
#[allow(dead_code)]
mod timing;

use std::fs::{self, File};
use std::path::Path;
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Result, ensure};
use multigpu::nbody::{Precision, Settings, System, plummer};
use multigpu::{Grid, Options, Runtime, Split};
use timing::median;

const SETTINGS: Settings =
    Settings { softening: 0.01, precision: Precision::F32, dt: 0.001, gravity: 1.0 };

fn main() -> Result<()> {
    let argument = env::args().skip(1).find(|it| !it.starts_with('-'));
    cpu_time()?;
    opening()?;
    tracing()?;
    argument.map_or(Ok(()), |folder| draw_ring(Path::new(&folder)))
}

/// The part of one core that the whole process uses during `work`.
fn cpu_share(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let nanoseconds = || -> Result<u64> {
        let of_thread = |task: fs::DirEntry| fs::read_to_string(task.path().join("schedstat")).ok();
        let lines = fs::read_dir("/proc/self/task")?.flatten().filter_map(of_thread);
        Ok(lines.filter_map(|line| line.split(' ').next()?.parse::<u64>().ok()).sum())
    };
    let (before, start) = (nanoseconds()?, Instant::now());
    ensure!(before > 0, "the system does not count CPU time");
    work()?;
    Ok((nanoseconds()? - before) as f64 / start.elapsed().as_nanos() as f64)
}

fn cpu_time() -> Result<()> {
    let rt = Runtime::open("0/8")?;
    let churn = rt.load_ptx(include_str!("../../ptx/tests/kernels.ptx"))?.kernel("churn")?;
    let words = rt.sharded_zeros::<u32>(&Split::even(), 8)?;
    let run = |rounds: u32| {
        // SAFETY: it uses one word.
        unsafe { words.launch_each(&churn, |it| (Grid::new(1, 1), (it.write(), rounds)))? };
        Ok(rt.synchronize()?)
    };
    let rounds_a_second = 1e6 / median(1, || run(1_000_000))?;
    let idle = cpu_share(|| {
        thread::sleep(Duration::from_secs(1));
        Ok(())
    })?;
    println!("{}: idle {:.2}% of a core (target 0.5%)", rt.description(), 100.0 * idle);
    for seconds in [0.1, 2.0] {
        let busy = cpu_share(|| run((seconds * rounds_a_second) as u32))?;
        println!("  during kernels of {seconds} s: {:.2}% (target 5% for long ones)", 100.0 * busy);
    }
    Ok(())
}

fn opening() -> Result<()> {
    for (spec, slices) in [("0", 0), ("0/8", 8)] {
        let mut times = [Vec::new(), Vec::new()];
        for _ in 0..3 {
            let start = Instant::now();
            times[0].push(Runtime::open(spec).map(|_open| start.elapsed())?);
            times[1].push(raw::open(slices)?);
        }
        let [ours, raw] = times.map(|mut times| *times.select_nth_unstable(1).1);
        let ratio = ours.div_duration_f64(raw);
        println!(
            "opening `{spec}`: {ours:.0?}, the raw driver {raw:.0?}: {ratio:.2}x (target 1.25x)"
        );
    }
    Ok(())
}

fn tracing() -> Result<()> {
    let bodies = plummer(81_920, 1);
    for spec in ["0", "0/4"] {
        let time = |trace| {
            let rt = Options::new().trace(trace).open(spec)?;
            let mut system = System::new(&rt, &bodies, SETTINGS)?;
            median(3, || {
                Ok((0..40).try_for_each(|_| system.step()).and_then(|()| system.wait())?)
            })
        };
        let cost = 100.0 * (time(true)? / time(false)? - 1.0);
        println!("tracing N-body at 81,920 bodies on `{spec}` costs {cost:.2}% (target 2%)");
    }
    Ok(())
}

fn draw_ring(folder: &Path) -> Result<()> {
    let rt = Options::new().trace(true).staged(true).open("0/4")?;
    let mut system = System::new(&rt, &plummer(262_144, 1), SETTINGS)?;
    (0..8).try_for_each(|_| system.step()).and_then(|()| system.wait())?;
    let trace = rt.trace();
    let drifts =
        trace.spans().iter().filter(|span| span.label == "kick_and_drift" && span.device == 0);
    let mut starts: Vec<_> = drifts.map(|span| span.start).collect();
    starts.sort();
    let steps = trace.during(starts[5]..starts[7]);
    print!("two steps of 262,144 bodies on `0/4`, staged: {}", steps.summary());
    Ok(steps.write_svg(File::create(folder.join("ring.svg"))?)?)
}
