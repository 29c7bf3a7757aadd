//! `cvt`, for one lane.

use super::float::{self, Style};
use super::integer;
use super::rounding::{Format, Rounding};
use crate::ptx::Type;

/// The 8-bit floats, by the bits of their exponents and fractions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Quarter {
    E4M3,
    E5M2,
}

impl Quarter {
    const NAN: u64 = 0x7f;

    /// A format that holds each value, divided by the number given, in the same lowest 7 bits.
    fn scaled(self) -> (Format, f64) {
        match self {
            Quarter::E4M3 => (Format::short(3), 256.0),
            Quarter::E5M2 => (Format::short(2), 1.0),
        }
    }

    pub(super) fn narrow(self, from: Type, relu: bool, bits: u64) -> u64 {
        let ((format, scale), value) = (self.scaled(), float::read(from, false, bits));
        let greatest = if self == Quarter::E4M3 { 0x7e } else { 0x7b };
        let magnitude = format.encode(value.abs() / scale, Rounding::Nearest).min(greatest);
        match value.is_sign_negative() {
            _ if value.is_nan() => Quarter::NAN,
            true if relu => 0,
            is_negative => u64::from(is_negative) << 7 | magnitude,
        }
    }

    pub(super) fn widen(self, relu: bool, bits: u64) -> u64 {
        let ((format, scale), magnitude) = (self.scaled(), bits & 0x7f);
        let value =
            if magnitude == Quarter::NAN { f64::NAN } else { format.decode(magnitude) * scale };
        let value = if bits & 0x80 == 0 { value } else { -value };
        float::write(Type::F16, Style { relu, ..Style::default() }, value)
    }
}

/// An integer result is extended to 64 bits, since its register may be wider than its type.
pub(super) fn convert(to: Type, from: Type, style: Style, bits: u64) -> u64 {
    // Here `.ftz` concerns only the side that is an `f32`.
    let result_style = Style { flush: style.flush && to == Type::F32, ..style };
    if !from.is_float() {
        let value = integer::read(from, bits);
        return if to.is_float() {
            float::write(to, result_style, Format::of(to).approximate(value, style.rounding))
        } else if style.saturate {
            integer::clamp(to, value) as u64
        } else {
            integer::read(to, value as u64) as u64
        };
    }
    let value = float::read(from, style.flush && from == Type::F32, bits);
    let value = if style.whole { style.rounding.to_whole(value) } else { value };
    if to.is_float() {
        float::write(to, result_style, value)
    } else if value.is_nan() && (from.bits == 64 || to.bits == 64) {
        integer::read(to, 1 << (to.bits - 1)) as u64
    } else {
        integer::clamp(to, value as i128) as u64
    }
}
