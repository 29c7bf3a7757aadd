//! `multigpu nbody`: gravity between all pairs of bodies.

mod arguments;
mod files;
mod interrupt;
mod picture;
mod report;
mod start;
mod stepper;

use std::process::ExitCode;

use anyhow::{Result, anyhow};
use multigpu::nbody::System;

use crate::common::{Common, notice, write_trace};
use crate::job::{Job, Ranks, is_first};
pub use arguments::Arguments;
use files::Files;
use interrupt::Interrupt;
use report::{Report, interactions_per_second};
use start::Start;
use stepper::Stepper;

pub fn run(common: &Common, arguments: &Arguments) -> Result<ExitCode> {
    let files = if is_first() { Files::check(common, arguments)? } else { Files::default() };
    let start = Start::read(arguments)?;
    let job = Job::open(common)?;
    let settings = arguments.settings();
    let mut system = start.load(&job, settings)?;
    let (bodies, columns) = (start.count(), start.columns());
    let (descriptions, devices): (Vec<_>, Vec<_>) = job.roll_call()?.into_iter().unzip();
    if is_first() {
        start.announce();
        notice(format_args!("Running on {}", descriptions.join(" + ")));
    }
    drop(start);

    let energy_start = system.energy()?;
    let mut stepper = Stepper::new(arguments.steps, job.ranks());
    let interrupt = Interrupt::watch(stepper.progress.clone())?;
    take_steps(&mut system, &mut stepper, arguments, &files, &interrupt)?;
    let (steps, seconds, stopped) = (stepper.done, stepper.time.as_secs_f64(), stepper.stopped);
    drop(stepper);

    let interrupted = steps < arguments.steps;
    if interrupted && is_first() {
        notice(format_args!("Stopped after step {steps} of {}", arguments.steps));
    }
    // The state is saved first: the energy takes as long as a step, and a signal may be followed
    // by a kill.
    if arguments.out.is_some() || arguments.picture.is_some() {
        let state = system.bodies()?;
        interrupt.shield(|| files.save(&state, steps).and_then(|()| files.draw(&state)))?;
    }
    let energy_end = if steps == 0 { energy_start } else { system.energy()? };
    interrupt.shield(|| write_trace(job.runtime(), files.trace.as_ref()))?;

    let report = Report {
        bodies,
        steps,
        interrupted,
        dt: settings.dt,
        softening: settings.softening,
        gravity: settings.gravity,
        precision: arguments.precision,
        columns,
        ranks: devices.iter().map(Vec::len).collect(),
        devices: &devices.concat(),
        energy_start,
        energy_end,
        seconds,
        interactions_per_second: interactions_per_second(bodies, steps, seconds),
    };
    if is_first() {
        common.print(&report)?;
    }
    job.finish()?;
    Ok(stopped.map_or(ExitCode::SUCCESS, ExitCode::from))
}

/// Takes the steps, and saves on the way. A failure says which step the output was left at.
fn take_steps(
    system: &mut System<Ranks>,
    stepper: &mut Stepper,
    arguments: &Arguments,
    files: &Files,
    interrupt: &Interrupt,
) -> Result<()> {
    let leg = arguments.save_every.unwrap_or(u64::MAX);
    let mut saved = None;
    let mut take_all = || loop {
        let goal = stepper.done.saturating_add(leg).min(arguments.steps);
        stepper.advance(system, goal, interrupt)?;
        if stepper.done == arguments.steps || stepper.stopped.is_some() {
            return anyhow::Ok(());
        }
        let state = system.bodies()?;
        if let Some(out) = &files.out {
            interrupt.shield(|| out.write(&state))?;
            saved = Some((out.destination().path().display(), goal));
        }
    };
    take_all().map_err(|error| match saved {
        Some((path, step)) => anyhow!("{error:#}; {path} holds step {step}"),
        None => error,
    })
}
