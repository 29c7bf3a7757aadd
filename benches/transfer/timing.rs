//! Medians of wall-clock times.

use std::time::Instant;

use anyhow::Result;

/// The median seconds of `runs` calls, after one that warms up.
pub fn median(runs: usize, mut work: impl FnMut() -> Result<()>) -> Result<f64> {
    work()?;
    let times = (0..runs).map(|_| {
        let start = Instant::now();
        work().map(|()| start.elapsed().as_secs_f64())
    });
    let mut times = times.collect::<Result<Vec<_>>>()?;
    times.sort_by(f64::total_cmp);
    Ok(times[runs / 2])
}

/// Many runs of what is short, and few of what is long.
pub fn runs_for(bytes: usize) -> usize {
    ((1 << 30) / bytes).clamp(3, 101)
}

pub fn size(bytes: usize) -> String {
    match bytes.ilog2() {
        ..20 => format!("{} KiB", bytes >> 10),
        20..30 => format!("{} MiB", bytes >> 20),
        30.. => format!("{} GiB", bytes >> 30),
    }
}

pub fn gigabytes_per_second(bytes: usize, seconds: f64) -> f64 {
    bytes as f64 / seconds / 1e9
}
