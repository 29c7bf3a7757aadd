//! Floating-point instructions, for one lane.

use std::num::FpCategory;

use super::rounding::{Format, Rounding, power_of_two};
use crate::ptx::Type;

/// The modifiers of a floating-point instruction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Style {
    pub rounding: Rounding,
    /// `.rni` and its kin: round to a whole number.
    pub whole: bool,
    /// `.ftz`
    pub flush: bool,
    /// `.sat`: clamp a float to [0, 1], or an integer to its type.
    pub saturate: bool,
    pub relu: bool,
    /// `.satfinite`
    pub finite: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Float {
    Add,
    Subtract,
    Multiply,
    MultiplyAdd,
    Divide,
    /// `div.approx`, which gives up on huge divisors.
    DivideQuickly,
    Reciprocal,
    Root,
    ReciprocalRoot,
    /// The `.approx.ftz.f64` forms, which see and give only the upper 32 bits.
    CoarseReciprocal,
    CoarseReciprocalRoot,
    Absolute,
    Negate,
    /// The sign of the first input on the second.
    CopySign,
    /// `min` and `max`, with `.NaN` and `.xorsign.abs`.
    Extreme {
        greatest: bool,
        keep_nan: bool,
        xor_sign: bool,
    },
    Sine,
    Cosine,
    Log2,
    Exp2,
    Tanh,
    /// `testp`: whether the input is of a class marked true.
    Is {
        nan: bool,
        infinite: bool,
        subnormal: bool,
        normal: bool,
    },
}

pub(super) fn read(ty: Type, flush: bool, bits: u64) -> f64 {
    let format = Format::of(ty);
    format.decode(if flush { format.flush(bits) } else { bits })
}

pub(super) fn write(ty: Type, style: Style, mut value: f64) -> u64 {
    if style.saturate {
        value = if value > 0.0 { value.min(1.0) } else { 0.0 };
    }
    if style.relu && value <= 0.0 {
        value = 0.0;
    }
    let format = Format::of(ty);
    let bits = format.encode(value, style.rounding);
    let bits = bits - u64::from(style.finite && bits & !format.sign() == format.infinity());
    if style.flush { format.flush(bits) } else { bits }
}

#[inline(always)]
pub(super) fn upper_half(value: f64) -> f64 {
    f64::from_bits(value.to_bits() & 0xffff_ffff_0000_0000)
}

/// NaN loses to a number, and -0 is less than +0.
#[inline(always)]
pub(super) fn extreme(greatest: bool, a: f64, b: f64) -> f64 {
    let a_is_less = (a < b) | (a == b) & a.is_sign_negative();
    if b.is_nan() | !a.is_nan() & (a_is_less != greatest) { a } else { b }
}

impl Float {
    pub(super) fn evaluate(self, ty: Type, style: Style, inputs: [u64; 4]) -> u64 {
        let (format, rounding) = (Format::of(ty), style.rounding);
        let [a, b, c] = [0, 1, 2].map(|at| read(ty, style.flush, inputs[at]));
        let bits = if style.flush { format.flush(inputs[0]) } else { inputs[0] };
        let value = match self {
            Float::Add => format.multiply_add([a, 1.0, b], rounding),
            Float::Subtract => format.multiply_add([a, 1.0, -b], rounding),
            Float::Multiply => format.multiply(a, b, rounding),
            Float::MultiplyAdd => format.multiply_add([a, b, c], rounding),
            Float::DivideQuickly if b.abs() > power_of_two(126) => a * 0f64.copysign(b),
            Float::Divide | Float::DivideQuickly => format.divide(a, b, rounding),
            Float::Reciprocal => format.divide(1.0, a, rounding),
            Float::Root => format.root(a, rounding),
            Float::ReciprocalRoot => 1.0 / format.decode(format.encode(a.sqrt(), rounding)),
            Float::CoarseReciprocal => upper_half(1.0 / upper_half(a)),
            Float::CoarseReciprocalRoot => upper_half(1.0 / upper_half(a).sqrt()),
            Float::Absolute => return bits & !format.sign(),
            Float::Negate => return bits ^ format.sign(),
            Float::CopySign => return bits & format.sign() | inputs[1] & !format.sign(),
            Float::Extreme { keep_nan: true, .. } if a.is_nan() || b.is_nan() => f64::NAN,
            Float::Extreme { greatest, xor_sign: true, .. } => {
                let magnitude = extreme(greatest, a.abs(), b.abs());
                if (bits ^ inputs[1]) & format.sign() == 0 { magnitude } else { -magnitude }
            }
            Float::Extreme { greatest, .. } => extreme(greatest, a, b),
            // `libm` gives the same bits on every host, which the system's library does not.
            Float::Sine => libm::sin(a),
            Float::Cosine => libm::cos(a),
            Float::Log2 => libm::log2(a),
            Float::Exp2 => libm::exp2(a),
            Float::Tanh => libm::tanh(a),
            Float::Is { nan, infinite, subnormal, normal } => {
                return u64::from(match a.classify() {
                    FpCategory::Nan => nan,
                    FpCategory::Infinite => infinite,
                    _ if read(ty, true, bits) != a => subnormal,
                    _ => normal,
                });
            }
        };
        write(ty, style, value)
    }
}
