//! The units and the origin in which forces are computed, so that a system's mass and size are
//! near 1. Units are powers of two, which round nothing.

use super::kernels::Placement;
use super::{Body, Precision, Settings};

#[derive(Debug)]
pub(super) struct Frame {
    /// The origin at time zero, and its velocity.
    origin: [f64; 3],
    drift: [f64; 3],
    /// The units, as exponents of two.
    length: i32,
    mass: i32,
    /// Of the lighter body of the heaviest pair. The potential may be all that pair's.
    lesser_mass: i32,
}

impl Frame {
    pub fn of(bodies: &[Body], settings: &Settings) -> Frame {
        let [heaviest, second] = bodies.iter().fold([0.0f64; 2], |[first, second], body| {
            [first.max(body.mass), second.max(first.min(body.mass))]
        });
        // Relative to the heaviest, so that no sum overflows.
        let weight = |body: &Body| if heaviest > 0.0 { body.mass / heaviest } else { 1.0 };
        let total: f64 = bodies.iter().map(weight).sum();
        let mean = |of: fn(&Body) -> [f64; 3]| {
            [0, 1, 2]
                .map(|axis| bodies.iter().map(|body| weight(body) / total * of(body)[axis]).sum())
        };
        let centre: [f64; 3] = mean(|body| body.position);

        // A median, as a few bodies may be very far away.
        let reach = |body: &Body| {
            (0..3).map(|axis| (body.position[axis] - centre[axis]).abs()).fold(0.0, f64::max)
        };
        let mut reaches: Vec<f64> = bodies.iter().map(reach).collect();
        let median = *reaches.select_nth_unstable_by(bodies.len() / 2, f64::total_cmp).1;

        // In f64, centring would add a rounding and gain nothing.
        let (origin, drift) = match settings.precision {
            Precision::F64 => Default::default(),
            Precision::F32 => (centre, mean(|body| body.velocity)),
        };
        Frame {
            origin,
            drift,
            length: exponent(median.max(settings.softening)),
            mass: exponent(heaviest * total),
            lesser_mass: exponent(second),
        }
    }

    /// How bodies become points at this time.
    pub fn placement(&self, time: f64) -> Placement {
        Placement {
            origin: [0, 1, 2].map(|axis| self.origin[axis] + self.drift[axis] * time),
            length_scale: self.scaled_length(1.0),
            mass_scale: times_two_to(1.0, -self.mass),
        }
    }

    pub fn scaled_length(&self, length: f64) -> f64 {
        times_two_to(length, -self.length)
    }

    /// The acceleration that a sum of 1 stands for.
    pub fn acceleration_unit(&self, gravity: f64) -> f64 {
        times_two_to(gravity, self.mass - 2 * self.length)
    }

    /// What a pair's potential is multiplied by before it is added to a sum.
    pub fn potential_scale(&self) -> f64 {
        times_two_to(1.0, (self.mass - self.lesser_mass).clamp(0, MAX_EXPONENT))
    }

    /// The energy that a sum of 1 then stands for.
    pub fn potential_unit(&self, gravity: f64) -> f64 {
        times_two_to(gravity, 2 * self.mass - self.length - exponent(self.potential_scale()))
    }
}

/// Two to this power and its inverse are both normal numbers.
const MAX_EXPONENT: i32 = 1022;

/// Of the least power of two that is not below `size`, or 0 if that is zero.
fn exponent(size: f64) -> i32 {
    let biased = (size.next_down().to_bits() >> 52) as i32;
    if size > 0.0 { (biased - 1022).min(MAX_EXPONENT) } else { 0 }
}

/// In steps, as the product may be in range where the power is not.
fn times_two_to(value: f64, power: i32) -> f64 {
    let step = power.clamp(-MAX_EXPONENT, MAX_EXPONENT);
    let product = value * f64::from_bits(((step + 1023) as u64) << 52);
    if step == power { product } else { times_two_to(product, power - step) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn powers_of_two_are_exact_at_the_ends_of_the_range() {
        let sizes = [0.0, 0.75, 1.0, 1.5, 4.0, 5e-324, f64::INFINITY];
        assert_eq!(sizes.map(exponent), [0, 0, 0, 1, 2, -1022, 1022]);
        assert_eq!(times_two_to(3.0, -2), 0.75);
        assert_eq!(times_two_to(5e-324, 1075), 2.0);
    }
}
