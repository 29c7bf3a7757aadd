//! What every command shares: its devices, its trace, and how it speaks.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::ValueEnum;
use multigpu::nbody::file::Destination;
use multigpu::{Options, Runtime};
use serde::Serialize;

#[derive(clap::Args)]
#[command(next_help_heading = "Options of every command")]
pub struct Common {
    /// `all`, GPUs such as `0,2`, slices such as `0/4`, `sim:4`, or `auto`: all GPUs, or else `sim:4`
    #[arg(
        long,
        global = true,
        value_name = "SPEC",
        env = "MULTIGPU_DEVICES",
        default_value = "auto"
    )]
    pub devices: String,
    /// How copies between devices travel
    #[arg(long, global = true, value_enum, default_value_t = RouteChoice::Auto)]
    route: RouteChoice,
    /// Write a timeline of the devices' work: JSON for Perfetto, or a picture if FILE ends in .svg
    #[arg(long, global = true, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Print the result as one JSON object
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum RouteChoice {
    /// Directly, where a test copy arrives intact
    Auto,
    /// Always through the host
    Staged,
}

impl Common {
    /// All slices of a card share the driver's eight hardware queues, where a stream that waits
    /// holds up others. Asks for more, unless the user has chosen.
    ///
    /// # Safety
    /// No other thread may exist.
    pub unsafe fn widen_queues_for_slices(&self) {
        const QUEUES: &str = "CUDA_DEVICE_MAX_CONNECTIONS";
        if self.devices.contains('/') && std::env::var_os(QUEUES).is_none() {
            // SAFETY: by the caller's promise, nothing else reads the environment.
            unsafe { std::env::set_var(QUEUES, "32") };
        }
    }

    pub fn options(&self) -> Options {
        Options::new().staged(self.route == RouteChoice::Staged).trace(self.trace.is_some())
    }

    pub fn open(&self) -> Result<Runtime> {
        Ok(self.options().open(&self.devices)?)
    }

    /// Where the trace goes. Ask before the work starts, to hear early that it cannot.
    pub fn trace_file(&self) -> Result<Option<Destination>> {
        Ok(self.trace.as_ref().map(Destination::new).transpose()?)
    }

    /// Prints a command's result. A reader that has left, as `head` does, is no failure.
    pub fn print(&self, report: &(impl Serialize + Display)) -> Result<()> {
        let text =
            if self.json { serde_json::to_string_pretty(report)? } else { report.to_string() };
        match writeln!(io::stdout(), "{}", text.trim_end()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            result => result.context("cannot write to standard output"),
        }
    }
}

pub fn write_trace(runtime: &Runtime, file: Option<&Destination>) -> Result<()> {
    let Some(file) = file else { return Ok(()) };
    let trace = runtime.trace();
    file.replace(|output| trace.write_as(file.path(), output))?;
    notice(format_args!("{}Wrote the timeline to {}", trace.summary(), file.path().display()));
    Ok(())
}

/// A line on standard error. `eprintln!` would panic once the terminal is gone, and lose the run.
pub fn notice(text: impl Display) {
    let _ = writeln!(io::stderr(), "{text}");
}

/// `1 body`, `2 bodies`.
pub fn counted(count: u64, one: &str, many: &str) -> String {
    format!("{} {}", indicatif::HumanCount(count), if count == 1 { one } else { many })
}
