//! Random programs give what they would give if each call ran to its end before the next.
//!
//! `MULTIGPU_TEST_PROGRAMS` sets how many run, and `MULTIGPU_TEST_SEED` the first batch's seed.

mod batch;
mod program;
mod step;

use std::env;

use anyhow::{Context, Result};

use crate::support;

tests![random_programs_equal_the_sequential_model];

fn random_programs_equal_the_sequential_model() -> Result<()> {
    let setting = |name, default| env::var(name).map_or(Ok(default), |text| text.parse::<u64>());
    let (programs, first) =
        (setting("MULTIGPU_TEST_PROGRAMS", 960)?, setting("MULTIGPU_TEST_SEED", 0)?);
    let spec = (!support::is_simulated()).then(support::spec);
    // Opening a runtime and probing its routes takes as long as many programs.
    let batches = (programs / 250).max(if spec.is_some() { 6 } else { 24 });
    (first..first + batches).try_for_each(|seed| {
        batch::check(seed, programs.div_ceil(batches), spec.as_deref(), |_| ())
            .with_context(|| format!("the batch with seed {seed}"))
    })
}
