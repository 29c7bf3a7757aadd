//! What instructions compute.
//!
//! [`Formula::evaluate`] defines every result, for one lane and any type. `vector` holds fast loops
//! for the common formulas, and a test keeps them equal to it.

mod convert;
mod float;
mod integer;
mod lanes;
pub(super) mod mbarrier;
mod rounding;
#[cfg(test)]
mod tests;
pub(super) mod vector;
mod video;

use std::cmp::Ordering;

pub(super) use convert::Quarter;
pub(super) use float::{Float, Style};
pub(super) use integer::{Integer, Part, Permute};
pub(super) use rounding::Rounding;
pub(super) use video::{Finish, Pairwise, Video};

use crate::ptx::Type;
use crate::ptx::syntax::Number;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Formula {
    /// Also logic, and whatever only moves bits.
    Integer(Integer, Type),
    Float(Float, Type, Style),
    Compare {
        test: Test,
        ty: Type,
        flush: bool,
    },
    Convert {
        to: Type,
        from: Type,
        style: Style,
    },
    /// To an 8-bit float.
    Narrow {
        to: Quarter,
        from: Type,
        relu: bool,
    },
    /// From one, to `f16`.
    Widen {
        from: Quarter,
        relu: bool,
    },
    Video(Video),
}

/// The outcomes of a comparison for which it holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Test {
    pub less: bool,
    pub equal: bool,
    pub greater: bool,
    pub unordered: bool,
}

impl Test {
    pub const LESS: Test = Test { less: true, equal: false, greater: false, unordered: false };

    fn holds(self, outcome: Option<Ordering>) -> bool {
        match outcome {
            Some(Ordering::Less) => self.less,
            Some(Ordering::Equal) => self.equal,
            Some(Ordering::Greater) => self.greater,
            None => self.unordered,
        }
    }
}

impl Formula {
    pub const fn copy(ty: Type) -> Formula {
        Formula::Integer(Integer::Move, ty)
    }

    /// The result's bits, and the carry. Bits of an input above its type's width are ignored.
    pub fn evaluate(self, inputs: [u64; 4]) -> (u64, bool) {
        let value = match self {
            Formula::Integer(Integer::Carrying { subtract }, ty) => {
                return integer::carrying(subtract, ty, inputs);
            }
            Formula::Integer(operation, ty) => {
                each_half(ty, inputs, |ty, inputs| operation.evaluate(ty, inputs))
            }
            Formula::Float(operation, ty, style) => {
                each_half(ty, inputs, |ty, inputs| operation.evaluate(ty, style, inputs))
            }
            Formula::Compare { test, ty, flush } => {
                let [a, b, ..] = inputs;
                let outcome = if ty.is_float() {
                    float::read(ty, flush, a).partial_cmp(&float::read(ty, flush, b))
                } else {
                    Some(integer::read(ty, a).cmp(&integer::read(ty, b)))
                };
                test.holds(outcome).into()
            }
            Formula::Convert { to, from, style } => convert::convert(to, from, style, inputs[0]),
            Formula::Narrow { to, from, relu } => to.narrow(from, relu, inputs[0]),
            Formula::Widen { from, relu } => from.widen(relu, inputs[0]),
            Formula::Video(video) => video.evaluate(inputs),
        };
        (value, false)
    }
}

fn each_half(ty: Type, inputs: [u64; 4], evaluate: impl Fn(Type, [u64; 4]) -> u64) -> u64 {
    if !ty.pair {
        return evaluate(ty, inputs);
    }
    let half = Type { pair: false, ..ty };
    let (low, high) = (evaluate(half, inputs), evaluate(half, inputs.map(|it| it >> ty.bits)));
    low & ones(ty.bits.into()) | high << ty.bits
}

/// The lowest `count` bits.
fn ones(count: u32) -> u64 {
    !u64::MAX.unbounded_shl(count)
}

/// Widens the low `bytes` of `value` to 64 bits.
#[inline(always)]
pub(super) fn extend(value: u64, bytes: usize, signed: bool) -> u64 {
    let spare = 64 - 8 * bytes;
    if signed { ((value << spare) as i64 >> spare) as u64 } else { value << spare >> spare }
}

/// The bits of a number that is written where a `ty` is wanted.
pub(super) fn literal(number: Number, ty: Type) -> u64 {
    let (from, bits) = match number {
        Number::Integer(value) if ty == Type::PRED => return (value != 0).into(),
        Number::Integer(value) => return value.cast_unsigned(),
        Number::Single(bits) => (Type::F32, bits.into()),
        Number::Double(bits) => (Type::F64, bits),
    };
    if ty.is_float() && ty != from {
        convert::convert(Type { pair: false, ..ty }, from, Style::default(), bits)
    } else {
        bits
    }
}
