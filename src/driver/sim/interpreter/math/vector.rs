//! Vectorised loops for the formulas that kernels spend their time in.

use super::float::{extreme, upper_half};
use super::lanes::{Lane, fits, lanes};
use super::{Float, Formula, Integer, Part, Rounding, Style, Test};
use crate::driver::sim::interpreter::registers::{Class, Register};
use crate::driver::sim::interpreter::simd::{Routine, routine};
use crate::ptx::{Kind, Type};

/// A loop for `formula`, if there is one. `on` has one output and then the inputs.
pub fn find(formula: Formula, on: &[Register]) -> Option<Routine> {
    match formula {
        Formula::Integer(_, ty) | Formula::Float(_, ty, _) if ty.pair => None,
        Formula::Integer(operation, Type::PRED) => logic(operation, on),
        Formula::Integer(operation, ty) if ty.bits <= 32 => narrow(operation, ty, on),
        Formula::Integer(operation, ty) => wide(operation, ty.is_signed(), on),
        Formula::Float(_, _, style) if (Style { flush: false, ..style }) != Style::default() => {
            None
        }
        Formula::Float(operation, Type::F32, style) if style.flush => flushed(operation, on),
        Formula::Float(operation, Type::F32, _) => single(operation, on),
        Formula::Float(operation, Type::F64, style) => double(operation, style.flush, on),
        Formula::Compare { test, ty, flush: false } => compare(test, ty, on),
        Formula::Convert { to, from, style } => convert(to, from, style, on),
        _ => None,
    }
}

fn logic(operation: Integer, on: &[Register]) -> Option<Routine> {
    // The results where both inputs hold, where one does, and where neither does.
    let [both, one, neither] = match operation {
        Integer::And | Integer::Move => [!0, 0, 0],
        Integer::Or => [!0, !0, 0],
        Integer::Xor => [0, !0, 0],
        Integer::Not => [0, 0, !0],
        _ => return None,
    };
    let last = on.len() - 1;
    fits(on, [Class::Predicate; 3].get(..on.len())?)?;
    Some(Box::new(move |registers, operands, mask| {
        let (a, b) = (registers.predicate(operands[1]), registers.predicate(operands[last]));
        let result = a & b & both | (a ^ b) & one | !(a | b) & neither;
        registers.set_predicate(operands[0], &result, mask);
    }))
}

/// The operations whose low bits depend on no higher ones, and then `$rest`.
macro_rules! modular {
    ($operation:expr, $on:expr, $ty:ty, $rest:expr) => {
        match $operation {
            Integer::Move => lanes!($on, |a: $ty| -> $ty { a }),
            Integer::Select => {
                lanes!($on, |a: $ty, b: $ty, c: bool| -> $ty { if c { a } else { b } })
            }
            Integer::Add => lanes!($on, |a: $ty, b: $ty| -> $ty { a.wrapping_add(b) }),
            Integer::Subtract => lanes!($on, |a: $ty, b: $ty| -> $ty { a.wrapping_sub(b) }),
            Integer::Negate => lanes!($on, |a: $ty| -> $ty { a.wrapping_neg() }),
            Integer::Multiply(Part::Low) => {
                lanes!($on, |a: $ty, b: $ty| -> $ty { a.wrapping_mul(b) })
            }
            Integer::MultiplyAdd(Part::Low) => {
                lanes!($on, |a: $ty, b: $ty, c: $ty| -> $ty { a.wrapping_mul(b).wrapping_add(c) })
            }
            Integer::And => lanes!($on, |a: $ty, b: $ty| -> $ty { a & b }),
            Integer::Or => lanes!($on, |a: $ty, b: $ty| -> $ty { a | b }),
            Integer::Xor => lanes!($on, |a: $ty, b: $ty| -> $ty { a ^ b }),
            Integer::Not => lanes!($on, |a: $ty| -> $ty { !a }),
            Integer::ShiftLeft => lanes!($on, |a: $ty, b: u32| -> $ty { a.unbounded_shl(b) }),
            _ => $rest,
        }
    };
}

fn narrow(operation: Integer, ty: Type, on: &[Register]) -> Option<Routine> {
    modular!(operation, on, u32, if ty.bits == 32 { word(operation, ty, on) } else { None })
}

fn word(operation: Integer, ty: Type, on: &[Register]) -> Option<Routine> {
    match (operation, ty.is_signed()) {
        (Integer::ShiftRight, false) => lanes!(on, |a: u32, b: u32| -> u32 { a.unbounded_shr(b) }),
        (Integer::ShiftRight, true) => lanes!(on, |a: i32, b: u32| -> i32 { a >> b.min(31) }),
        (Integer::Minimum, false) => lanes!(on, |a: u32, b: u32| -> u32 { a.min(b) }),
        (Integer::Minimum, true) => lanes!(on, |a: i32, b: i32| -> i32 { a.min(b) }),
        (Integer::Maximum, false) => lanes!(on, |a: u32, b: u32| -> u32 { a.max(b) }),
        (Integer::Maximum, true) => lanes!(on, |a: i32, b: i32| -> i32 { a.max(b) }),
        (Integer::Multiply(Part::Whole), false) => {
            lanes!(on, |a: u32, b: u32| -> u64 { u64::from(a) * u64::from(b) })
        }
        (Integer::Multiply(Part::Whole), true) => {
            lanes!(on, |a: i32, b: i32| -> i64 { i64::from(a) * i64::from(b) })
        }
        (Integer::MultiplyAdd(Part::Whole), false) => {
            lanes!(on, |a: u32, b: u32, c: u64| -> u64 {
                c.wrapping_add(u64::from(a) * u64::from(b))
            })
        }
        (Integer::MultiplyAdd(Part::Whole), true) => {
            lanes!(on, |a: i32, b: i32, c: i64| -> i64 {
                c.wrapping_add(i64::from(a) * i64::from(b))
            })
        }
        (Integer::Multiply(Part::High), false) => {
            lanes!(on, |a: u32, b: u32| -> u32 { ((u64::from(a) * u64::from(b)) >> 32) as u32 })
        }
        (Integer::Divide, false) => {
            lanes!(on, |a: u32, b: u32| -> u32 { a.checked_div(b).unwrap_or(!0) })
        }
        (Integer::Remainder, false) => {
            lanes!(on, |a: u32, b: u32| -> u32 { a.checked_rem(b).unwrap_or(!0) })
        }
        (Integer::Funnel { left: true, clamp: false }, _) => {
            lanes!(on, |a: u32, b: u32, c: u32| -> u32 { b << (c % 32) | a >> 1 >> (31 - c % 32) })
        }
        (Integer::Pack, _) => {
            lanes!(on, |a: u32, b: u32| -> u64 { u64::from(a) | u64::from(b) << 32 })
        }
        _ => None,
    }
}

fn wide(operation: Integer, signed: bool, on: &[Register]) -> Option<Routine> {
    match (operation, signed) {
        (Integer::ShiftRight, false) => lanes!(on, |a: u64, b: u32| -> u64 { a.unbounded_shr(b) }),
        (Integer::ShiftRight, true) => lanes!(on, |a: i64, b: u32| -> i64 { a >> b.min(63) }),
        (Integer::Upper, _) => lanes!(on, |a: u64| -> u32 { (a >> 32) as u32 }),
        _ => modular!(operation, on, u64, None),
    }
}

/// What `f32` and `f64` have in common, and then `$rest`.
macro_rules! real {
    ($operation:expr, $on:expr, $ty:ty, $bits:ty, $rest:expr) => {
        match $operation {
            Float::Add => lanes!($on, |a: $ty, b: $ty| -> $ty { a + b }),
            Float::Subtract => lanes!($on, |a: $ty, b: $ty| -> $ty { a - b }),
            Float::Multiply => lanes!($on, |a: $ty, b: $ty| -> $ty { a * b }),
            Float::MultiplyAdd => lanes!($on, |a: $ty, b: $ty, c: $ty| -> $ty { a.mul_add(b, c) }),
            Float::Divide => lanes!($on, |a: $ty, b: $ty| -> $ty { a / b }),
            Float::Reciprocal => lanes!($on, |a: $ty| -> $ty { 1.0 / a }),
            Float::Root => lanes!($on, |a: $ty| -> $ty { a.sqrt() }),
            Float::ReciprocalRoot => lanes!($on, |a: $ty| -> $ty { 1.0 / a.sqrt() }),
            Float::Absolute => lanes!($on, |a: $bits| -> $bits { a << 1 >> 1 }),
            Float::Negate => lanes!($on, |a: $bits| -> $bits { a ^ !(<$bits>::MAX >> 1) }),
            Float::Extreme { greatest, keep_nan: false, xor_sign: false } => {
                lanes!($on, |a: $ty, b: $ty| -> $ty {
                    extreme(greatest, a.into(), b.into()) as $ty
                })
            }
            _ => $rest,
        }
    };
}

fn single(operation: Float, on: &[Register]) -> Option<Routine> {
    real!(operation, on, f32, u32, None)
}

fn flushed(operation: Float, on: &[Register]) -> Option<Routine> {
    #[inline(always)]
    fn flush(value: f32) -> f32 {
        if value.abs() < f32::MIN_POSITIVE { 0f32.copysign(value) } else { value }
    }
    match operation {
        Float::Add => lanes!(on, |a: f32, b: f32| -> f32 { flush(flush(a) + flush(b)) }),
        Float::Subtract => lanes!(on, |a: f32, b: f32| -> f32 { flush(flush(a) - flush(b)) }),
        Float::Multiply => lanes!(on, |a: f32, b: f32| -> f32 { flush(flush(a) * flush(b)) }),
        Float::MultiplyAdd => lanes!(on, |a: f32, b: f32, c: f32| -> f32 {
            flush(flush(a).mul_add(flush(b), flush(c)))
        }),
        Float::ReciprocalRoot => lanes!(on, |a: f32| -> f32 { 1.0 / flush(a).sqrt() }),
        _ => None,
    }
}

fn double(operation: Float, flush: bool, on: &[Register]) -> Option<Routine> {
    match (operation, flush) {
        (Float::CoarseReciprocalRoot, true) => lanes!(on, |a: f64| -> f64 {
            let a = if a.abs() < f64::MIN_POSITIVE { 0f64.copysign(a) } else { a };
            upper_half(1.0 / upper_half(a).sqrt())
        }),
        (_, true) => None,
        (_, false) => real!(operation, on, f64, u64, None),
    }
}

fn compare(test: Test, ty: Type, on: &[Register]) -> Option<Routine> {
    // What holds when nothing is ordered is tested as the opposite of its opposite.
    let flip = test.unordered;
    let [less, equal, greater] = [test.less, test.equal, test.greater].map(|holds| holds != flip);
    macro_rules! compare {
        ($ty:ty) => {
            match (less, equal, greater, flip) {
                (true, false, false, false) => lanes!(on, |a: $ty, b: $ty| -> bool { a < b }),
                (true, true, false, false) => lanes!(on, |a: $ty, b: $ty| -> bool { a <= b }),
                (false, true, false, false) => lanes!(on, |a: $ty, b: $ty| -> bool { a == b }),
                (false, true, true, false) => lanes!(on, |a: $ty, b: $ty| -> bool { a >= b }),
                (false, false, true, false) => lanes!(on, |a: $ty, b: $ty| -> bool { a > b }),
                _ => lanes!(on, |a: $ty, b: $ty| -> bool {
                    ((a < b) & less | (a == b) & equal | (a > b) & greater) != flip
                }),
            }
        };
    }
    match (ty.kind, ty.bits) {
        (Kind::Float, 32) => compare!(f32),
        (Kind::Float, 64) => compare!(f64),
        (Kind::Signed, 32) => compare!(i32),
        (Kind::Signed, 64) => compare!(i64),
        (Kind::Bits | Kind::Unsigned, 32) => compare!(u32),
        (Kind::Bits | Kind::Unsigned, 64) => compare!(u64),
        _ => None,
    }
}

fn convert(to: Type, from: Type, style: Style, on: &[Register]) -> Option<Routine> {
    const NEAREST: (Rounding, bool) = (Rounding::Nearest, false);
    if style.flush || style.saturate || style.relu || style.finite {
        return None;
    }
    match (to, from, (style.rounding, style.whole)) {
        (Type::U64 | Type::S64, Type::U32, _) => lanes!(on, |a: u32| -> u64 { a.into() }),
        (Type::U64 | Type::S64, Type::S32, _) => lanes!(on, |a: i32| -> i64 { a.into() }),
        (Type::U32 | Type::S32, Type::U64 | Type::S64, _) => {
            lanes!(on, |a: u64| -> u32 { a as u32 })
        }
        (Type::F64, Type::F32, NEAREST) => lanes!(on, |a: f32| -> f64 { a.into() }),
        (Type::F32, Type::F64, NEAREST) => lanes!(on, |a: f64| -> f32 { a as f32 }),
        (Type::F32, Type::S32, NEAREST) => lanes!(on, |a: i32| -> f32 { a as f32 }),
        (Type::F32, Type::U32, NEAREST) => lanes!(on, |a: u32| -> f32 { a as f32 }),
        (Type::F64, Type::S32, NEAREST) => lanes!(on, |a: i32| -> f64 { a.into() }),
        (Type::F64, Type::S64, NEAREST) => lanes!(on, |a: i64| -> f64 { a as f64 }),
        (Type::S32, Type::F32, (Rounding::Zero, true)) => lanes!(on, |a: f32| -> i32 { a as i32 }),
        (Type::S64, Type::F32, (Rounding::Zero, true)) => {
            lanes!(on, |a: f32| -> i64 { if a.is_nan() { i64::MIN } else { a as i64 } })
        }
        (Type::S64, Type::F64, (Rounding::Zero, true)) => {
            lanes!(on, |a: f64| -> i64 { if a.is_nan() { i64::MIN } else { a as i64 } })
        }
        (Type::F32, Type::F32, (Rounding::Nearest, true)) => {
            lanes!(on, |a: f32| -> f32 { a.round_ties_even() })
        }
        (Type::F64, Type::F64, (Rounding::Nearest, true)) => {
            lanes!(on, |a: f64| -> f64 { a.round_ties_even() })
        }
        _ => None,
    }
}
