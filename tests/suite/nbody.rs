//! Forces and energies agree with plain sums on the host, and have the same bits on any devices.

use std::array::from_fn;
use std::assert_matches;

use anyhow::Result;
use multigpu::nbody::{Body, Error, Precision, Settings, System, plummer};
use multigpu::sim::{Call, Simulator};
use multigpu::topology::Topology;
use multigpu::{Options, Runtime};

use crate::support::{message, open, open_with, require_plain_gpu, simulate, spec_of};

tests![
    forces_and_energy_match_plain_sums,
    any_count_of_bodies_is_valid,
    a_large_system_is_right_and_the_same_on_slices,
    a_watchdog_shortens_the_launches_and_changes_no_bit,
    units_and_origin_do_not_matter,
    each_body_is_right_over_a_wide_range,
    a_close_pair_keeps_its_force_in_f32,
    massless_bodies_are_pulled_and_do_not_pull,
    the_bits_do_not_depend_on_devices_or_route,
    a_step_is_a_kick_a_drift_and_a_kick,
    an_orbit_closes,
    the_frame_follows_a_moving_cluster,
    a_steady_step_makes_no_allocation,
    a_collision_is_an_error,
    a_force_beyond_the_sums_is_an_error,
    bad_systems_are_refused,
    a_plummer_sphere_is_in_equilibrium,
];

const PRECISIONS: [Precision; 2] = [Precision::F64, Precision::F32];

fn settings(precision: Precision, softening: f64) -> Settings {
    Settings { precision, softening, ..Settings::default() }
}

fn at_rest(mass: f64, position: [f64; 3]) -> Body {
    Body { mass, position, velocity: [0.0; 3] }
}

fn square(vector: [f64; 3]) -> f64 {
    vector.iter().map(|x| x * x).sum()
}

fn minus(a: [f64; 3], b: [f64; 3]) -> [f64; 3] {
    from_fn(|axis| a[axis] - b[axis])
}

/// The acceleration of one body, and the potential there.
fn field(bodies: &[Body], index: usize, settings: Settings) -> ([f64; 3], f64) {
    let (mut pull, mut potential) = ([0.0; 3], 0.0);
    for (_, other) in bodies.iter().enumerate().filter(|&(other, _)| other != index) {
        let d = minus(other.position, bodies[index].position);
        let square = square(d) + settings.softening.powi(2);
        let depth = settings.gravity * other.mass / square.sqrt();
        pull = from_fn(|axis| pull[axis] + depth / square * d[axis]);
        potential -= depth;
    }
    (pull, potential)
}

fn plain_energy(bodies: &[Body], settings: Settings) -> f64 {
    let energy = |(index, body): (usize, &Body)| {
        body.mass / 2.0 * (square(body.velocity) + field(bodies, index, settings).1)
    };
    bodies.iter().enumerate().map(energy).sum()
}

/// Checks the relative L2 error over every `stride`th body.
#[track_caller]
fn assert_forces(system: &System, settings: Settings, stride: usize) -> Result<()> {
    let (bodies, got) = (system.bodies()?, system.accelerations()?);
    let (mut error, mut size) = (0.0, 0.0);
    for index in (0..bodies.len()).rev().step_by(stride) {
        let expected = field(&bodies, index, settings).0;
        error += square(minus(got[index], expected));
        size += square(expected);
    }
    let bound = match settings.precision {
        Precision::F64 => 1e-13,
        Precision::F32 if settings.softening > 0.0 => 2e-6,
        Precision::F32 => 1e-5,
    };
    let (count, relative) = (bodies.len(), (error / size).sqrt());
    assert!(error.sqrt() <= bound * size.sqrt(), "{relative:e} for {count} bodies, {settings:?}");
    Ok(())
}

#[track_caller]
fn assert_right(rt: &Runtime, bodies: &[Body], settings: Settings) -> Result<System> {
    let mut system = System::new(rt, bodies, settings)?;
    assert_forces(&system, settings, 1)?;
    let (got, expected) = (system.energy()?, plain_energy(bodies, settings));
    assert!(
        (got - expected).abs() <= 1e-12 * expected.abs(),
        "{got:e}, not {expected:e}: {settings:?}"
    );
    assert_eq!(system.bodies()?, bodies);
    Ok(system)
}

fn forces_and_energy_match_plain_sums() -> Result<()> {
    let (rt, bodies) = (open()?, plummer(1500, 1));
    for (precision, softening) in PRECISIONS.into_iter().flat_map(|p| [(p, 0.01), (p, 0.0)]) {
        assert_right(&rt, &bodies, settings(precision, softening))?;
    }
    Ok(())
}

fn any_count_of_bodies_is_valid() -> Result<()> {
    let rt = open()?;
    for (count, precision) in
        [1, 2, 31, 33, 256, 257, 545].into_iter().flat_map(|n| PRECISIONS.map(|p| (n, p)))
    {
        assert_right(&rt, &plummer(count, 2), settings(precision, 0.0))?;
    }
    Ok(())
}

/// Its spans are longer than its tiles.
fn a_large_system_is_right_and_the_same_on_slices() -> Result<()> {
    require_plain_gpu()?;
    let (whole, slices) = (Runtime::open(&spec_of(1))?, Runtime::open(&spec_of(3))?);
    let bodies = plummer(70_001, 3);
    for settings in PRECISIONS.map(|precision| settings(precision, 0.0)) {
        let system = System::new(&whole, &bodies, settings)?;
        assert_forces(&system, settings, 499)?;
        assert!(
            System::new(&slices, &bodies, settings)?.accelerations()? == system.accelerations()?
        );
    }
    Ok(())
}

fn a_watchdog_shortens_the_launches_and_changes_no_bit() -> Result<()> {
    let bodies = plummer(8300, 3);
    let run = |watchdog| -> Result<_> {
        let mut topology = Topology::switch(1);
        topology.devices[0].multiprocessors = 1;
        topology.devices[0].watchdog = watchdog;
        let simulator = Simulator::with_topology(topology);
        let rt = simulate(Options::new(), &simulator)?;
        let system = System::new(&rt, &bodies, settings(Precision::F64, 0.01))?;
        Ok((simulator.report().calls(Call::Launch), system.accelerations()?))
    };
    let ((few, expected), (more, got)) = (run(false)?, run(true)?);
    assert!(few < more && got == expected, "{few} launches, and {more}");
    Ok(())
}

fn units_and_origin_do_not_matter() -> Result<()> {
    let rt = open()?;
    // A cluster in SI units, 8 kpc from the origin; then sizes that f32 cannot even hold.
    let units =
        [(2e34, 3e16, 2.5e20, 6.674e-11), (1e-70, 1e-50, 0.0, 1.0), (1e90, 1e60, -1e65, 1e-30)];
    for (mass, length, offset, gravity) in units {
        let speed = f64::sqrt(gravity * mass / length);
        let convert = |body: Body| Body {
            mass: body.mass * mass,
            position: body.position.map(|x| x * length + offset),
            velocity: body.velocity.map(|v| v * speed),
        };
        let bodies: Vec<_> = plummer(300, 4).into_iter().map(convert).collect();
        for precision in PRECISIONS {
            assert_right(&rt, &bodies, Settings { gravity, ..settings(precision, 0.01 * length) })?;
        }
    }
    Ok(())
}

fn each_body_is_right_over_a_wide_range() -> Result<()> {
    let rt = open()?;
    let (sun, earth) = (at_rest(2e30, [0.0; 3]), at_rest(6e24, [1.5e11, 0.0, 0.0]));
    let satellite = at_rest(1e3, [1.5e11, 7e6, 0.0]);
    let (comet, galaxy) = (at_rest(1e13, [0.0, 1e15, 1e15]), at_rest(1e30, [1e22, 0.0, 2e21]));
    let bodies = [sun, earth, satellite, comet, galaxy];
    for (precision, bound) in [(Precision::F64, 1e-13), (Precision::F32, 1e-5)] {
        let settings = Settings { gravity: 6.674e-11, ..settings(precision, 0.0) };
        let count = if precision == Precision::F64 { 5 } else { 4 };
        let got = assert_right(&rt, &bodies[..count], settings)?.accelerations()?;
        for (index, got) in got.into_iter().enumerate() {
            let expected = field(&bodies[..count], index, settings).0;
            let error = (square(minus(got, expected)) / square(expected)).sqrt();
            assert!(error <= bound, "{error:e} for body {index} in {precision:?}");
        }
        // All of the energy is that of a grain of dust.
        assert_right(&rt, &[sun, at_rest(1e-9, [1e11, 1e10, 0.0])], settings)?;
    }
    Ok(())
}

fn a_close_pair_keeps_its_force_in_f32() -> Result<()> {
    let rt = open()?;
    // Partners in one tile and in two, at distances that f32 rounds badly and rounds to zero.
    for (partner, distance) in [(1, 1e-6), (599, 1e-6), (1, 1e-10), (599, 1e-10)] {
        let mut bodies = plummer(600, 5);
        bodies[partner].position = bodies[0].position.map(|x| x + distance);
        let settings = settings(Precision::F32, 0.0);
        assert_forces(&System::new(&rt, &bodies, settings)?, settings, 1)?;
    }
    Ok(())
}

fn massless_bodies_are_pulled_and_do_not_pull() -> Result<()> {
    let rt = open()?;
    for precision in PRECISIONS {
        let mut bodies = plummer(400, 6);
        bodies.iter_mut().step_by(2).for_each(|body| body.mass = 0.0);
        assert_right(&rt, &bodies, settings(precision, 0.0))?;
        bodies.iter_mut().for_each(|body| body.mass = 0.0);
        assert_right(&rt, &bodies[..40], settings(precision, 0.0))?;
    }
    Ok(())
}

fn the_bits_do_not_depend_on_devices_or_route() -> Result<()> {
    // On two devices the shards are cut in halves, and on eight no shard is empty.
    let bodies = plummer(2100, 7);
    let run = |devices, staged| -> Result<Vec<Vec<u64>>> {
        let rt = open_with(Options::new().staged(staged), &spec_of(devices))?;
        let bits = |precision| {
            let mut system = System::new(&rt, &bodies, settings(precision, 0.0))?;
            system.step()?;
            let mut numbers = bytemuck::cast_slice(&system.bodies()?).to_vec();
            numbers.extend(system.accelerations()?.as_flattened());
            numbers.push(system.energy()?);
            Ok(bytemuck::cast_vec::<f64, u64>(numbers))
        };
        PRECISIONS.into_iter().map(bits).collect()
    };
    let expected = run(1, false)?;
    for (devices, staged) in [(2, false), (3, true), (5, false), (8, false), (8, true)] {
        assert!(run(devices, staged)? == expected, "{devices} devices, staged: {staged}");
    }
    Ok(())
}

fn a_step_is_a_kick_a_drift_and_a_kick() -> Result<()> {
    let (rt, mut bodies) = (open()?, plummer(300, 8));
    let settings = Settings { dt: -0.02, gravity: 1.5, ..settings(Precision::F64, 0.1) };
    let mut system = System::new(&rt, &bodies, settings)?;
    let kick = |bodies: &mut [Body]| {
        for index in 0..bodies.len() {
            let (pull, velocity) = (field(bodies, index, settings).0, bodies[index].velocity);
            bodies[index].velocity =
                from_fn(|axis| velocity[axis] + settings.dt / 2.0 * pull[axis]);
        }
    };
    for _ in 0..3 {
        system.step()?;
        kick(&mut bodies);
        for body in &mut bodies {
            body.position = from_fn(|axis| body.position[axis] + settings.dt * body.velocity[axis]);
        }
        kick(&mut bodies);
        // An energy in between must disturb nothing.
        assert!((system.energy()? / plain_energy(&bodies, settings) - 1.0).abs() < 1e-12);
    }
    assert!(largest_difference(&system.bodies()?, &bodies) < 1e-13);
    Ok(())
}

fn largest_difference(a: &[Body], b: &[Body]) -> f64 {
    let [a, b] = [a, b].map(bytemuck::cast_slice::<_, f64>);
    a.iter().zip(b).map(|(a, b)| (a - b).abs()).fold(0.0, f64::max)
}

fn an_orbit_closes() -> Result<()> {
    let rt = open()?;
    let circling =
        |side: f64| Body { velocity: [0.0, side / 2.0, 0.0], ..at_rest(1.0, [side, 0.0, 0.0]) };
    let bodies = [circling(1.0), circling(-1.0)];
    for precision in PRECISIONS {
        let settings =
            Settings { dt: 4.0 * std::f64::consts::PI / 200.0, ..settings(precision, 0.0) };
        let mut system = System::new(&rt, &bodies, settings)?;
        (0..100).try_for_each(|_| system.step())?;
        assert!(largest_difference(&system.bodies()?, &[bodies[1], bodies[0]]) < 3e-3);
        (0..100).try_for_each(|_| system.step())?;
        assert!(largest_difference(&system.bodies()?, &bodies) < 3e-3);
    }
    Ok(())
}

fn the_frame_follows_a_moving_cluster() -> Result<()> {
    let (rt, mut bodies) = (open()?, plummer(600, 9));
    bodies.iter_mut().for_each(|body| body.velocity[0] += 1e7);
    let settings = settings(Precision::F32, 0.01);
    let mut system = System::new(&rt, &bodies, settings)?;
    (0..2).try_for_each(|_| system.step())?;
    assert_forces(&system, settings, 1)
}

fn a_steady_step_makes_no_allocation() -> Result<()> {
    for staged in [false, true] {
        let simulator = Simulator::new(3).seed(1);
        let rt = simulate(Options::new().staged(staged), &simulator)?;
        let mut system = System::new(&rt, &plummer(800, 1), settings(Precision::F32, 0.01))?;
        let before = simulator.report();
        (0..3).try_for_each(|_| system.step())?;
        system.wait()?;
        let made = |call| simulator.report().calls(call) - before.calls(call);
        let calls = [Call::Allocate, Call::AllocatePinned, Call::Free, Call::Load, Call::Unload];
        assert_eq!(calls.map(made), [0; 5]);
        assert!(made(Call::Launch) > 0 && made(Call::Copy) > 0);
    }
    Ok(())
}

fn a_collision_is_an_error() -> Result<()> {
    let rt = open()?;
    let flying =
        |side: f64| Body { velocity: [-side, 0.0, 0.0], ..at_rest(0.0, [3.0 * side, 0.0, 0.0]) };
    for precision in PRECISIONS {
        let settings = Settings { dt: 1.0, ..settings(precision, 0.0) };
        let mut system = System::new(&rt, &[flying(1.0), flying(-1.0)], settings)?;
        (0..5).try_for_each(|_| system.step())?;
        assert_matches!(system.wait(), Err(Error::NotFinite { step: 3 }));
        assert!(message(system.bodies()).contains("not finite after step 3"));
        assert!(message(system.energy()).contains("not finite after step 3"));
    }
    Ok(())
}

fn a_force_beyond_the_sums_is_an_error() -> Result<()> {
    let rt = open()?;
    let bodies = |gap: f64| [-2.0, -1.0, 0.0, gap, 1.0, 2.0].map(|x| at_rest(1.0, [x, 0.0, 0.0]));
    for precision in PRECISIONS {
        let settings = settings(precision, 0.0);
        assert_right(&rt, &bodies(1e-13), settings)?;
        let refused = System::new(&rt, &bodies(1e-17), settings);
        assert!(matches!(refused, Err(Error::NotFinite { step: 0 })), "{refused:?}");
    }
    Ok(())
}

fn bad_systems_are_refused() -> Result<()> {
    let rt = simulate(Options::new(), &Simulator::new(2).memory(64 << 20))?;
    let refusal = |bodies: &[Body], settings| message(System::new(&rt, bodies, settings));
    let (plain, one) = (Settings::default(), at_rest(1.0, [0.0; 3]));
    assert!(refusal(&[], plain).contains("1 to 100000000 bodies, not 0"));
    assert!(refusal(&[one, at_rest(-1.0, [1.0; 3])], plain).starts_with("body 1 "));
    assert!(refusal(&[at_rest(1.0, [f64::NAN; 3])], plain).starts_with("body 0 "));
    assert!(refusal(&[one], Settings { dt: f64::NAN, ..plain }).contains("step"));
    assert!(refusal(&[one], Settings { softening: -1.0, ..plain }).contains("softening"));
    assert!(refusal(&[one], Settings { gravity: f64::INFINITY, ..plain }).contains("gravity"));

    let twins = [at_rest(1.0, [1.0; 3]), one, at_rest(1.0, [2.0; 3]), at_rest(0.0, [-0.0; 3])];
    assert!(refusal(&twins, plain).starts_with("bodies 1 and 3 are at the same place"));
    assert_right(&rt, &twins, Settings { softening: 0.1, ..plain })?;

    System::check_fits(&multigpu::algorithm::Alone, &rt, 200_000)?;
    assert!(
        message(System::check_fits(&multigpu::algorithm::Alone, &rt, 300_000))
            .contains("which has 64 MiB")
    );
    Ok(())
}

fn a_plummer_sphere_is_in_equilibrium() -> Result<()> {
    let bodies = plummer(4000, 1);
    assert!(bodies == plummer(4000, 1) && bodies != plummer(4000, 2));
    let mean =
        |of: &dyn Fn(&Body) -> f64| bodies.iter().map(|body| body.mass * of(body)).sum::<f64>();
    assert!((mean(&|_| 1.0) - 1.0).abs() < 1e-12);
    assert!(mean(&|body| body.position[0]).abs() + mean(&|body| body.velocity[2]).abs() < 1e-12);
    assert!((mean(&|body| square(body.velocity) / 2.0) - 0.25).abs() < 0.01);
    assert!((plain_energy(&bodies, Settings::default()) + 0.25).abs() < 0.015);
    Ok(())
}
