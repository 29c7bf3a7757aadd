//! A star cluster to start from.

use std::f64::consts::PI;

use fastrand::Rng;

use super::Body;

/// The scale radius at which gravity 1 and mass 1 give the energy -1/4.
const SCALE: f64 = 3.0 * PI / 16.0;
/// The outermost thousandth of the mass, which reaches to infinity, is left out.
const MASS_KEPT: f64 = 0.999;

/// A Plummer sphere in equilibrium, at rest at the origin, for gravity 1: its mass is 1 and its
/// energy near -1/4. The masses are spread evenly over a factor of three.
///
/// A seed gives the same bits on every machine.
pub fn plummer(count: usize, seed: u64) -> Vec<Body> {
    let mut random = Rng::with_seed(seed);
    let mut bodies: Vec<Body> = (0..count).map(|_| draw(&mut random)).collect();
    let total: f64 = bodies.iter().map(|body| body.mass).sum();
    let mut centre = Body::default();
    for body in &mut bodies {
        body.mass /= total;
        shift(&mut centre, body.mass, body);
    }
    bodies.iter_mut().for_each(|body| shift(body, -1.0, &centre));
    bodies
}

fn shift(body: &mut Body, factor: f64, by: &Body) {
    for axis in 0..3 {
        body.position[axis] += factor * by.position[axis];
        body.velocity[axis] += factor * by.velocity[axis];
    }
}

/// Uses only arithmetic and square roots, which every machine rounds alike.
fn draw(random: &mut Rng) -> Body {
    // The mass within r is the cube of r / sqrt(1 + r²), as a unit ball's is of its radius.
    let (point, square) = in_ball(random, |square| square * square.sqrt() < MASS_KEPT);
    let stretch = 1.0 / (1.0 - square).sqrt();
    let escape = (2.0 / (SCALE * stretch)).sqrt();
    // In units of the escape speed, velocities have the density (1 - v²)^(7/2).
    let velocity = loop {
        let (velocity, square) = in_ball(random, |square| square < 1.0);
        let room = 1.0 - square;
        if random.f64() < room * room * room * room.sqrt() {
            break velocity;
        }
    };
    Body {
        mass: 0.5 + random.f64(),
        position: point.map(|x| x * stretch * SCALE),
        velocity: velocity.map(|v| v * escape),
    }
}

/// A point that is uniform among those whose squared length is `inside`, and that square.
fn in_ball(random: &mut Rng, inside: impl Fn(f64) -> bool) -> ([f64; 3], f64) {
    loop {
        let point = [(); 3].map(|()| 2.0 * random.f64() - 1.0);
        let square = point.iter().map(|x| x * x).sum();
        if inside(square) {
            return (point, square);
        }
    }
}
