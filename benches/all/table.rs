//! The rows of the table. A ratio is the baseline's time over ours, so more is better.

use std::env;
use std::fmt::Display;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};

/// Set in a process that runs a section for another.
const CHILD: &str = "MULTIGPU_BENCH_CHILD";

pub fn chosen() -> Vec<String> {
    env::args().skip(1).filter(|it| !it.starts_with('-')).collect()
}

pub fn is_child() -> bool {
    env::var_os(CHILD).is_some()
}

/// Runs a section of this executable under another program, such as `mpirun`.
pub fn under(launcher: &str, section: &str) -> Result<()> {
    let mut words = launcher.split_whitespace();
    let mut command = Command::new(words.next().expect("it names a program"));
    let status =
        command.args(words).arg(env::current_exe()?).arg(section).env(CHILD, "1").status()?;
    ensure!(status.success(), "`{launcher}` ended with {status}");
    Ok(())
}

pub fn start() {
    if !is_child() {
        println!(
            "| What | Ours | Baseline | Its time | Ratio | Target |\n|---|--:|---|--:|--:|---|"
        );
    }
}

pub fn heading(section: &str) {
    if !is_child() {
        println!("| **{section}** | | | | | |");
    }
}

/// Times are in seconds, and the target is the least ratio.
pub fn row(what: impl Display, ours: f64, (baseline, theirs): (&str, f64), target: Option<f64>) {
    let ratio = theirs / ours;
    let target =
        target.map_or(String::new(), |least| verdict(format!("{least:.2}"), ratio >= least));
    println!("| {what} | {} | {baseline} | {} | {ratio:.2} | {target} |", time(ours), time(theirs));
}

/// A figure that has no baseline, with its target and whether it meets it.
pub fn figure(what: impl Display, value: impl Display, target: Option<(&str, bool)>) {
    let target = target.map_or(String::new(), |(target, is_met)| verdict(target.into(), is_met));
    println!("| {what} | {value} | | | | {target} |");
}

/// For each size, the ratio and our time. `times` has ours and the baseline's.
#[cfg(feature = "cuda")]
pub fn ratios(what: impl Display, times: &[(f64, f64)], least: Option<f64>) {
    let cells =
        times.iter().map(|&(ours, theirs)| format!("{:.2} ({})", theirs / ours, time(ours)));
    let is_met = |least| times.iter().all(|(ours, theirs)| theirs / ours >= least);
    let target = least.map(|least| (least.to_string(), is_met(least)));
    let target = target.as_ref().map(|(least, is_met)| (&**least, *is_met));
    figure(what, Vec::from_iter(cells).join("; "), target);
}

pub fn time(seconds: f64) -> String {
    let digits = (2 - (seconds.log10().floor() as i32).rem_euclid(3)) as usize;
    format!("{:.digits$?}", Duration::from_secs_f64(seconds))
}

/// Such as `1,234,567`.
pub fn count(count: usize) -> String {
    indicatif::HumanCount(count as u64).to_string()
}

fn verdict(target: String, is_met: bool) -> String {
    if is_met { target } else { format!("{target}, **missed**") }
}
