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
    Ok(middle(&mut times.collect::<Result<Vec<_>>>()?))
}

/// The medians of two ways that take turns, so that a slow spell meets both. Each gives its seconds.
#[cfg(feature = "cuda")]
pub fn in_turns(
    turns: usize,
    mut ours: impl FnMut() -> Result<f64>,
    mut theirs: impl FnMut() -> Result<f64>,
) -> Result<(f64, f64)> {
    let pairs = (0..turns).map(|_| Ok((ours()?, theirs()?)));
    let (mut ours, mut theirs): (Vec<f64>, Vec<f64>) = pairs.collect::<Result<_>>()?;
    Ok((middle(&mut ours), middle(&mut theirs)))
}

/// Sorts the values, and gives their median.
pub fn middle(values: &mut [f64]) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
