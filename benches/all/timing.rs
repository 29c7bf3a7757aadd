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
