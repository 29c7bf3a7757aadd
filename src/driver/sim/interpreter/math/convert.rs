//! `cvt`, for one lane.

use super::float::{self, Style};
use super::integer;
use super::rounding::Format;
use crate::ptx::Type;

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
