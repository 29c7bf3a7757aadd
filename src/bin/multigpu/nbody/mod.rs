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
pub use arguments::Arguments;
use files::Files;
use interrupt::Interrupt;
use report::{Report, interactions_per_second};
use start::Start;
use stepper::Stepper;

pub fn run(common: &Common, arguments: &Arguments) -> Result<ExitCode> {
    let files = Files::check(common, arguments)?;
    let start = Start::read(arguments)?;
    let runtime = common.open()?;
    let settings = arguments.settings();
    let mut system = start.load(&runtime, settings)?;
    let (bodies, columns) = (start.count(), start.columns());
    start.announce();
    drop(start);
    notice(format_args!("Running on {}", runtime.description()));

    let energy_start = system.energy()?;
    let mut stepper = Stepper::new(arguments.steps);
    let interrupt = Interrupt::watch(stepper.progress.clone())?;
    take_steps(&mut system, &mut stepper, arguments, &files, &interrupt)?;
    let (steps, seconds) = (stepper.done, stepper.time.as_secs_f64());
    drop(stepper);

    let interrupted = steps < arguments.steps;
    if interrupted {
        notice(format_args!("Stopped after step {steps} of {}", arguments.steps));
    }
    // The state is saved first: the energy takes as long as a step, and a signal may be followed
    // by a kill.
    if files.out.is_some() || files.picture.is_some() {
        let state = system.bodies()?;
        interrupt.shield(|| files.save(&state, steps).and_then(|()| files.draw(&state)))?;
    }
    let energy_end = if steps == 0 { energy_start } else { system.energy()? };
    interrupt.shield(|| write_trace(&runtime, files.trace.as_ref()))?;

    common.print(&Report {
        bodies,
        steps,
        interrupted,
        dt: settings.dt,
        softening: settings.softening,
        gravity: settings.gravity,
        precision: arguments.precision,
        columns,
        devices: &runtime.topology().devices,
        energy_start,
        energy_end,
        seconds,
        interactions_per_second: interactions_per_second(bodies, steps, seconds),
    })?;
    Ok(interrupt.status().filter(|_| interrupted).map_or(ExitCode::SUCCESS, ExitCode::from))
}

/// Takes the steps, and saves on the way. A failure says which step the output was left at.
fn take_steps(
    system: &mut System,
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
        if stepper.done == arguments.steps || interrupt.status().is_some() {
            return anyhow::Ok(());
        }
        if let Some(out) = &files.out {
            let state = system.bodies()?;
            interrupt.shield(|| out.write(&state))?;
            saved = Some((out.destination().path().display(), goal));
        }
    };
    take_all().map_err(|error| match saved {
        Some((path, step)) => anyhow!("{error:#}; {path} holds step {step}"),
        None => error,
    })
}
