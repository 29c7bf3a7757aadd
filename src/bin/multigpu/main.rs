//! The `multigpu` program.

mod common;
mod devices;
mod doctor;
mod job;
mod nbody;
mod table;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use common::{Common, notice};

/// Use all the GPUs of one machine.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    common: Common,
}

#[derive(Subcommand)]
enum Command {
    /// List the devices, and each pair's route with its reason
    Devices,
    /// Test and time every route, show whether devices overlap, and say what to fix
    Doctor,
    /// Simulate gravity between all pairs of bodies
    Nbody(Box<nbody::Arguments>),
}

fn main() -> ExitCode {
    let Arguments { command, common } = Arguments::parse();
    // SAFETY: no thread has been started.
    unsafe { common.widen_queues_for_slices() };
    let outcome = match command {
        Command::Devices => devices::run(&common),
        Command::Doctor => doctor::run(&common),
        Command::Nbody(arguments) => nbody::run(&common, &arguments),
    };
    outcome.unwrap_or_else(|error| {
        notice(format_args!("error: {error:#}"));
        ExitCode::FAILURE
    })
}
