//! What the runtime costs its host: the time to open, CPU time, and tracing.
//!
//! If `MULTIGPU_RING_PICTURE` names a file, two steps of the N-body ring are drawn there.

use std::fs::{self, File};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Result, ensure};
use multigpu::nbody::{Precision, Settings, System, plummer};
use multigpu::{Grid, Options, Runtime, Split};

use super::raw_contexts as raw;
use crate::table::{figure, row};
use crate::timing::{in_turns, median};

pub const SETTINGS: Settings =
    Settings { softening: 0.01, precision: Precision::F32, dt: 0.001, gravity: 1.0 };

pub fn run() -> Result<()> {
    cpu_time()?;
    tracing()?;
    env::var_os("MULTIGPU_RING_PICTURE").map_or(Ok(()), |path| draw_ring(File::create(path)?))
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
    let churn = rt.load_ptx(include_str!("../../../ptx/tests/kernels.ptx"))?.kernel("churn")?;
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
    let percent = |share: f64| format!("{:.2}% of a core", 100.0 * share);
    figure("8 slices, idle", percent(idle), Some(("0.5%", idle < 0.005)));
    for seconds in [0.1, 2.0] {
        let busy = cpu_share(|| run((seconds * rounds_a_second) as u32))?;
        let target = (seconds > 1.0).then_some(("5%", busy < 0.05));
        figure(format!("8 slices, during kernels of {seconds} s"), percent(busy), target);
    }
    Ok(())
}

/// It must run before anything keeps a context.
pub fn opening() -> Result<()> {
    for (spec, slices) in [("0", 0), ("0/8", 8)] {
        let ours = || {
            let start = Instant::now();
            Ok(Runtime::open(spec).map(|_open| start.elapsed().as_secs_f64())?)
        };
        let (ours, raw) = in_turns(3, ours, || Ok(raw::open(slices)?.as_secs_f64()))?;
        row(format!("open `{spec}`"), ours, (super::RAW, raw), Some(0.8));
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
        let what = format!("40 traced steps of 81,920 bodies on `{spec}`");
        row(what, time(true)?, ("not traced", time(false)?), (spec == "0").then_some(1.0 / 1.02));
    }
    Ok(())
}

fn draw_ring(file: File) -> Result<()> {
    let rt = Options::new().trace(true).staged(true).open("0/4")?;
    let mut system = System::new(&rt, &plummer(262_144, 1), SETTINGS)?;
    (0..8).try_for_each(|_| system.step()).and_then(|()| system.wait())?;
    let trace = rt.trace();
    let drifts =
        trace.spans().iter().filter(|span| span.label == "kick_and_drift" && span.device == 0);
    let mut starts: Vec<_> = drifts.map(|span| span.start).collect();
    starts.sort();
    let steps = trace.during(starts[5]..starts[7]);
    eprint!("two steps of 262,144 bodies on `0/4`, staged: {}", steps.summary());
    Ok(steps.write_svg(file)?)
}
