//! Whole N-body steps on all devices, beside the textbook kernel on the first, in 10⁹ interactions
//! a second. The devices come from `MULTIGPU_DEVICES`.
//!
//!     cargo bench --features cuda --bench nbody

use std::time::{Duration, Instant};

use anyhow::Result;
use multigpu::nbody::{Body, Precision, Settings, System, plummer};
use multigpu::{Element, Grid, Runtime};

const BASELINE: &str = include_str!("../ptx/benches/nbody_baseline.ptx");
const LEAST_TIME: Duration = Duration::from_millis(250);

/// The precision, the count of bodies, and the target on one H100.
type Case = (Precision, usize, Option<u32>);

const ON_A_GPU: &[Case] = &[
    (Precision::F64, 16_384, None),
    (Precision::F64, 100_003, None),
    (Precision::F64, 262_144, Some(1400)),
    (Precision::F32, 16_384, Some(1600)),
    (Precision::F32, 30_011, None),
    (Precision::F32, 81_920, Some(2650)),
    (Precision::F32, 100_003, None),
    (Precision::F32, 300_007, None),
    (Precision::F32, 786_432, Some(3170)),
];
const ON_THE_SIMULATOR: &[Case] = &[(Precision::F64, 4096, None), (Precision::F32, 4096, None)];

fn main() -> Result<()> {
    let rt = Runtime::from_env()?;
    println!("N-body on {}", rt.description());
    println!("forces   bodies  textbook  multigpu  ratio  target");
    let cases = if rt.topology().is_simulated() { ON_THE_SIMULATOR } else { ON_A_GPU };
    for &(precision, count, target) in cases {
        let bodies = plummer(count, 1);
        let settings = Settings { softening: 0.01, precision, ..Settings::default() };
        let theirs = match precision {
            Precision::F64 => textbook(&rt, "step_f64", &bodies, settings, |x| x)?,
            Precision::F32 => textbook(&rt, "step_f32", &bodies, settings, |x| x as f32)?,
        };
        let mut system = System::new(&rt, &bodies, settings)?;
        let ours = rate(count, |steps| {
            (0..steps).try_for_each(|_| system.step())?;
            Ok(system.wait()?)
        })?;
        let target = target.map_or(String::new(), |rate| rate.to_string());
        let ratio = ours / theirs;
        println!("{precision:?}    {count:>8} {theirs:>9.2} {ours:>9.2} {ratio:>6.2} {target:>7}");
    }
    Ok(())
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
    rate(bodies.len(), |steps| {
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
fn rate(bodies: usize, mut run: impl FnMut(u32) -> Result<()>) -> Result<f64> {
    let mut steps = 1;
    loop {
        let start = Instant::now();
        run(steps)?;
        let took = start.elapsed();
        if took >= LEAST_TIME {
            return Ok((bodies as f64).powi(2) * f64::from(steps) / took.as_secs_f64() / 1e9);
        }
        steps *= 2;
    }
}
