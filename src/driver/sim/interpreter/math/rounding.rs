//! The float formats, and rounding in every direction without touching the processor's mode.
//!
//! A format narrower than `f64` is computed in `f64` and rounded once more. That is exact if the
//! first step rounds *to odd*: an inexact result keeps its lowest bit set, so that it can never be
//! taken for a tie or for a value of the narrow format.

use rustc_apfloat::ieee::Double;
use rustc_apfloat::{Float, Round, StatusAnd};

use super::ones;
use crate::ptx::{Kind, Type};

/// The NaNs that results are given, since hosts differ in which one they make.
pub(super) const NAN_32: u32 = 0x7fff_ffff;
pub(super) const NAN_64: u64 = 0xfff8_0000_0000_0000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Rounding {
    #[default]
    Nearest,
    Zero,
    Down,
    Up,
}

impl Rounding {
    pub(super) fn to_whole(self, value: f64) -> f64 {
        match self {
            Rounding::Nearest => value.round_ties_even(),
            Rounding::Zero => value.trunc(),
            Rounding::Down => value.floor(),
            Rounding::Up => value.ceil(),
        }
    }

    fn software(self) -> Round {
        match self {
            Rounding::Nearest => Round::NearestTiesToEven,
            Rounding::Zero => Round::TowardZero,
            Rounding::Down => Round::TowardNegative,
            Rounding::Up => Round::TowardPositive,
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Format {
    bits: u32,
    fraction_bits: u32,
}

impl Format {
    pub fn of(ty: Type) -> Format {
        let fraction_bits = match (ty.kind, ty.bits) {
            (Kind::Brain, _) => 7,
            (_, 16) => 10,
            (_, 32) => 23,
            _ => 52,
        };
        Format { bits: ty.bits.into(), fraction_bits }
    }

    /// One with the exponents of `f16`.
    pub fn short(fraction_bits: u32) -> Format {
        Format { bits: 6 + fraction_bits, fraction_bits }
    }

    pub fn sign(self) -> u64 {
        1 << (self.bits - 1)
    }

    pub fn infinity(self) -> u64 {
        self.sign() - (1 << self.fraction_bits)
    }

    pub fn is_double(self) -> bool {
        self.bits == 64
    }

    /// The exponent of the smallest normal value.
    fn least_exponent(self) -> i32 {
        2 - (1 << (self.bits - self.fraction_bits - 2))
    }

    /// Turns a subnormal value into a zero of its sign.
    pub fn flush(self, bits: u64) -> u64 {
        if bits & self.infinity() == 0 { bits & self.sign() } else { bits }
    }

    pub fn decode(self, bits: u64) -> f64 {
        match self.bits {
            64 => return f64::from_bits(bits),
            32 => return f32::from_bits(bits as u32).into(),
            _ => {}
        }
        let magnitude = bits & (self.sign() - 1);
        let value = if magnitude < self.infinity() {
            let binade = (magnitude >> self.fraction_bits).saturating_sub(1);
            let exponent = self.least_exponent() + binade as i32 - self.fraction_bits as i32;
            (magnitude - (binade << self.fraction_bits)) as f64 * power_of_two(exponent)
        } else if magnitude == self.infinity() {
            f64::INFINITY
        } else {
            f64::NAN
        };
        if bits & self.sign() == 0 { value } else { -value }
    }

    pub fn encode(self, value: f64, rounding: Rounding) -> u64 {
        match self.bits {
            64 => return if value.is_nan() { NAN_64 } else { value.to_bits() },
            _ if value.is_nan() => return ones(self.bits - 1),
            32 if rounding == Rounding::Nearest => return (value as f32).to_bits().into(),
            _ => {}
        }
        let sign = if value.is_sign_negative() { self.sign() } else { 0 };
        if value.is_infinite() {
            return sign | self.infinity();
        }
        let exponent = ((value.abs().to_bits() >> 52) as i32 - 1023).max(self.least_exponent());
        let steps = rounding.to_whole(value * power_of_two(self.fraction_bits as i32 - exponent));
        // A carry out of the fraction raises the exponent, as it should.
        let binade = (exponent - self.least_exponent()) as u64;
        let magnitude = (binade << self.fraction_bits) + steps.abs() as u64;
        let overflows = match rounding {
            Rounding::Nearest => true,
            Rounding::Zero => false,
            Rounding::Down => sign != 0,
            Rounding::Up => sign == 0,
        };
        sign | magnitude.min(self.infinity() - u64::from(!overflows))
    }

    // The results below are ready for `encode` with the same rounding.

    pub fn multiply_add(self, [a, b, c]: [f64; 3], rounding: Rounding) -> f64 {
        if self.is_double() {
            return match rounding {
                Rounding::Nearest => a.mul_add(b, c),
                _ => hard(soft(a).mul_add_r(soft(b), soft(c), rounding.software())),
            };
        }
        let product = a * b;
        let sum = product + c;
        if sum == 0.0 && rounding == Rounding::Down {
            // Values that cancel give a negative zero in this direction only.
            return -(-product - c);
        }
        let from_c = sum - product;
        to_odd(sum, (product - (sum - from_c)) + (c - from_c))
    }

    pub fn multiply(self, a: f64, b: f64, rounding: Rounding) -> f64 {
        if self.needs_software(rounding) {
            hard(soft(a).mul_r(soft(b), rounding.software()))
        } else {
            a * b
        }
    }

    /// An inexact quotient or root of narrow values is too far from all of them for the rounding
    /// to `f64` to matter.
    pub fn divide(self, a: f64, b: f64, rounding: Rounding) -> f64 {
        if self.needs_software(rounding) {
            hard(soft(a).div_r(soft(b), rounding.software()))
        } else {
            a / b
        }
    }

    pub fn root(self, a: f64, rounding: Rounding) -> f64 {
        let root = a.sqrt();
        if !self.needs_software(rounding) {
            return root;
        }
        // Scaled, so that the remainder cannot underflow.
        let scale = if a < 1.0 { power_of_two(200) } else { 1.0 };
        let excess = (root * scale).mul_add(root * scale, -a * scale * scale);
        match rounding {
            Rounding::Up if excess < 0.0 => root.next_up(),
            Rounding::Down | Rounding::Zero if excess > 0.0 => root.next_down(),
            _ => root,
        }
    }

    pub fn approximate(self, whole: i128, rounding: Rounding) -> f64 {
        if self.needs_software(rounding) {
            return hard(Double::from_i128_r(whole, rounding.software()));
        }
        let nearest = whole as f64;
        if self.is_double() { nearest } else { to_odd(nearest, (whole - nearest as i128) as f64) }
    }

    fn needs_software(self, rounding: Rounding) -> bool {
        self.is_double() && rounding != Rounding::Nearest
    }
}

/// Rounds `nearest + error` to odd.
fn to_odd(nearest: f64, error: f64) -> f64 {
    match nearest.to_bits() & 1 {
        0 if error > 0.0 => nearest.next_up(),
        0 if error < 0.0 => nearest.next_down(),
        _ => nearest,
    }
}

pub(super) fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

fn soft(value: f64) -> Double {
    Double::from_bits(value.to_bits().into())
}

fn hard(result: StatusAnd<Double>) -> f64 {
    f64::from_bits(result.value.to_bits() as u64)
}
