//! The result of a run, as text or JSON.

use std::fmt;

use multigpu::topology::DeviceInfo;
use serde::Serialize;

use super::arguments::Arithmetic;

#[derive(Serialize)]
pub struct Report<'a> {
    pub bodies: usize,
    /// Those that finished: fewer than were asked for if `interrupted`.
    pub steps: u64,
    pub interrupted: bool,
    pub dt: f64,
    pub softening: f64,
    pub gravity: f64,
    pub precision: Arithmetic,
    /// How the file was read, if there was one.
    pub columns: Option<String>,
    pub devices: &'a [DeviceInfo],
    /// How many of those each rank has.
    pub ranks: Vec<usize>,
    pub energy_start: f64,
    pub energy_end: f64,
    pub seconds: f64,
    pub interactions_per_second: f64,
}

/// Counted as bodies² a step, as is customary, although each pair is visited once.
pub fn interactions_per_second(bodies: usize, steps: u64, seconds: f64) -> f64 {
    if steps == 0 { 0.0 } else { (bodies as f64).powi(2) * steps as f64 / seconds }
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { bodies, steps, dt, softening, gravity, energy_start, energy_end, .. } = self;
        writeln!(f, "bodies        {bodies}")?;
        writeln!(f, "gravity       {gravity:?}, with softening {softening:?}")?;
        if *steps == 0 {
            return writeln!(f, "energy        {energy_start:?}");
        }
        let precision = format!("{:?}", self.precision).to_lowercase();
        writeln!(f, "steps         {steps} of length {dt:?}, with forces in {precision}")?;
        writeln!(f, "energy start  {energy_start:?}")?;
        write!(f, "energy end    {energy_end:?}")?;
        if *energy_start != 0.0 {
            write!(
                f,
                " (relative change {:+.1e})",
                (energy_end - energy_start) / energy_start.abs()
            )?;
        }
        let Self { seconds, interactions_per_second: rate, .. } = self;
        writeln!(f, "\nstepping      {seconds:.3} s, {rate:.3e} interactions a second")
    }
}
