//! Whole N-body steps through the program, beside the textbook kernel, which is tiled as in NVIDIA's
//! `nbody` sample.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use multigpu::nbody::{Body, Settings, plummer};
use multigpu::{Element, Grid, Runtime};

use super::program::report;
use crate::table::{count, row};

const BASELINE: &str = include_str!("../../../ptx/benches/nbody_baseline.ptx");
const LEAST_TIME: Duration = Duration::from_millis(150);
/// So that the one wait at the end does not weigh on the rate.
const LEAST_STEPS: u64 = 10;

const CASES: [(&str, usize); 7] = [
    ("f64", 100_003),
    ("f64", 262_144),
    ("f32", 2003),
    ("f32", 16_384),
    ("f32", 81_920),
    ("f32", 300_007),
    ("f32", 786_432),
];

pub fn run() -> Result<()> {
    let (rt, mut last) = (Runtime::open("0")?, 0.0);
    for (precision, len) in CASES {
        let (bodies, settings) =
            (plummer(len, 1), Settings { softening: 0.01, ..Settings::default() });
        let theirs = match precision {
            "f64" => textbook(&rt, "step_f64", &bodies, settings, |x| x)?,
            _ => textbook(&rt, "step_f32", &bodies, settings, |x| x as f32)?,
        };
        last = program(
            len,
            ((0.8 / theirs) as u64).max(LEAST_STEPS),
            &format!("--precision {precision} --devices 0"),
        )?;
        let rate = count(((len as f64).powi(2) / last / 1e9) as usize);
        let what =
            format!("a step, {precision}, {} bodies: {rate} × 10⁹ interactions/s", count(len));
        row(what, last, ("textbook kernel", theirs), Some(2.0));
    }
    let sliced = program(786_432, 4, "--precision f32 --devices 0/8 --route staged")?;
    row("the last on `0/8`, staged", sliced, ("the whole card", last), Some(0.92));
    Ok(())
}

/// Seconds a step.
fn program(bodies: usize, steps: u64, options: &str) -> Result<f64> {
    let line = format!("nbody --bodies {bodies} --steps {steps} --dt 1e-5 {options}");
    let report = report(&line, Path::new("."))?;
    let number = |key: &str| report[key].as_f64().context("a figure is missing");
    ensure!(
        (number("energy_end")? / number("energy_start")? - 1.0).abs() < 1e-5,
        "energy was lost"
    );
    Ok(number("seconds")? / steps as f64)
}

fn textbook<Real: Element>(
    rt: &Runtime,
    kernel: &str,
    bodies: &[Body],
    settings: Settings,
    round: fn(f64) -> Real,
) -> Result<f64> {
    let (device, kernel) = (&rt.devices()[0], rt.load_ptx(BASELINE)?.kernel(kernel)?);
    let upload = |of: fn(&Body) -> [f64; 3]| {
        let quad = |body| [of(body)[0], of(body)[1], of(body)[2], body.mass].map(round);
        device.upload_vec(bodies.iter().map(quad).collect())
    };
    let (mut positions, mut moved) = (upload(|body| body.position)?, device.zeros(bodies.len())?);
    let velocities = upload(|body| body.velocity)?;
    let (count, dt, softening2) = (bodies.len() as u32, settings.dt, settings.softening.powi(2));
    seconds_a_step(|steps| {
        for _ in 0..steps {
            let arguments =
                (positions.read(), moved.overwrite(), velocities.write(), count, dt, softening2);
            // SAFETY: the kernel touches `count` elements of each view.
            unsafe { device.launch(&kernel, Grid::cover(bodies.len()), arguments)? };
            std::mem::swap(&mut positions, &mut moved);
        }
        Ok(device.synchronize()?)
    })
}

/// Doubles the count of steps until they take long enough to time. The shorter runs warm up.
fn seconds_a_step(mut run: impl FnMut(u32) -> Result<()>) -> Result<f64> {
    let mut steps = 1;
    loop {
        let start = Instant::now();
        run(steps)?;
        let took = start.elapsed();
        if took >= LEAST_TIME {
            return Ok(took.as_secs_f64() / f64::from(steps));
        }
        steps *= 2;
    }
}
