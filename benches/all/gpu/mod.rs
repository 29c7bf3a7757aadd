//! The sections that need a GPU.

#[path = "../../../tests/suite/built.rs"]
mod built;
mod collectives;
mod guest;
mod launch;
mod memory;
pub mod modules;
mod nbody;
#[path = "../../../tests/suite/nvcc.rs"]
mod nvcc;
mod operations;
mod program;
mod raw_contexts;
mod raw_copies;
mod scheduler;
mod sort;
mod stream;
mod transfer;

use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};
use multigpu::Runtime;
use multigpu::cust::sys::CUresult;

use crate::Section;
use crate::peers::Times;

const RAW: &str = "the raw driver";

pub const SECTIONS: &[Section] = &[
    ("opening", guest::opening),
    // Before any other use of slices, as it times the driver both before and after that.
    ("launch", || warm(launch::run)),
    ("flat", || warm(launch::stays_flat)),
    ("guest", || warm(guest::run)),
    ("modules", || warm(modules::run)),
    ("memory", || warm(memory::run)),
    ("program", program::run),
    ("nbody", || warm(nbody::run)),
    ("transfer", || warm(transfer::run)),
    ("collectives", || warm(collectives::run)),
    ("scheduler", || warm(scheduler::run)),
    ("stream", || warm(stream::run)),
    ("sort", || warm(sort::run)),
    ("operations", || warm(operations::run)),
];

/// Keeps the primary context, which takes long to make, for all that follows.
fn warm(section: fn() -> Result<()>) -> Result<()> {
    static KEPT: OnceLock<multigpu::Result<Runtime>> = OnceLock::new();
    KEPT.get_or_init(|| Runtime::open("0")).as_ref().map_err(Clone::clone)?;
    section()
}

/// It takes long to start, so it times everything at once.
fn pytorch() -> Result<&'static Times> {
    static TIMES: OnceLock<Times> = OnceLock::new();
    if let Some(times) = TIMES.get() {
        return Ok(times);
    }
    let arguments = [stream::GIB].into_iter().chain(operations::LENGTHS);
    let times = Times::of_python(include_str!("../../peers/pytorch.py"), arguments)?;
    Ok(TIMES.get_or_init(|| times))
}

fn check(result: CUresult) -> Result<()> {
    ensure!(result == CUresult::CUDA_SUCCESS, "the driver said {result:?}");
    Ok(())
}

fn resident_mib() -> Result<u64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).context("no VmRSS")?;
    Ok(line.trim_end_matches("kB").trim().parse::<u64>()? >> 10)
}

fn size(bytes: usize) -> String {
    match bytes.ilog2() {
        ..20 => format!("{} KiB", bytes >> 10),
        20..30 => format!("{} MiB", bytes >> 20),
        30.. => format!("{} GiB", bytes >> 30),
    }
}

fn rate(bytes: usize, seconds: f64) -> String {
    format!("{:.1} GB/s", bytes as f64 / seconds / 1e9)
}

/// Many runs of what is short, and few of what is long.
fn runs_for(bytes: usize) -> usize {
    ((1 << 30) / bytes).clamp(3, 101)
}
