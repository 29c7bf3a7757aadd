//! One body, and what a list of them must satisfy.

use super::Error;

/// A point mass, in any consistent units.
#[derive(Clone, Copy, Debug, Default, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Body {
    /// Zero or more. A massless body is pulled and does not pull.
    pub mass: f64,
    /// x, y and z.
    pub position: [f64; 3],
    /// Along x, y and z.
    pub velocity: [f64; 3],
}

pub(super) fn check_numbers(bodies: &[Body]) -> Result<(), Error> {
    let is_bad = |body: &Body| {
        body.mass < 0.0 || bytemuck::cast::<_, [f64; 7]>(*body).iter().any(|x| !x.is_finite())
    };
    bodies.iter().position(is_bad).map_or(Ok(()), |index| Err(Error::Body(index)))
}

pub(super) fn check_apart(bodies: &[Body]) -> Result<(), Error> {
    // Adding zero turns -0 into 0.
    let place = |body: &Body| body.position.map(|x| (x + 0.0).to_bits());
    let mut places: Vec<_> = bodies.iter().map(place).zip(0..).collect();
    places.sort_unstable();
    let pairs = places.array_windows().filter(|[a, b]| a.0 == b.0).map(|[a, b]| (a.1, b.1));
    pairs.min().map_or(Ok(()), |(first, second)| Err(Error::Coincident { first, second }))
}
