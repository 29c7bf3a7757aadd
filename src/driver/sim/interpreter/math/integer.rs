//! Integer, logic and bit instructions, for one lane.

use super::{mbarrier, ones};
use crate::ptx::{Kind, Type};

/// Which bits of a product are kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Part {
    Low,
    High,
    Whole,
    /// Of `mul24`, whose product has 48 bits.
    Low24,
    High24,
}

/// The modes of `prmt`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Permute {
    Nibbles,
    Forward,
    Backward,
    Replicate8,
    ClampLeft,
    ClampRight,
    Replicate16,
}

/// The inputs are `a`, `b`, `c` and `d`, in the order in which PTX writes them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Integer {
    Move,
    /// `a` if `c`, else `b`.
    Select,
    /// Two or four values side by side, from the lowest.
    Pack,
    /// The second half of `a`.
    Upper,
    Add,
    Subtract,
    AddSaturating,
    SubtractSaturating,
    /// With the carry in `c`. As on a GPU, a subtraction carries where it does not borrow.
    Carrying {
        subtract: bool,
    },
    Multiply(Part),
    MultiplyAdd(Part),
    /// `dp4a` and `dp2a`: the type is that of `a`'s pieces, and `b` holds bytes.
    Dot {
        signed_bytes: bool,
        first_byte: u8,
    },
    /// `c + |a - b|`
    AddDistance,
    Divide,
    Remainder,
    Absolute,
    Negate,
    Minimum,
    Maximum,
    And,
    Or,
    Xor,
    Not,
    IsZero,
    /// `lop3`, with its table in `d`.
    Logic,
    ShiftLeft,
    ShiftRight,
    Funnel {
        left: bool,
        clamp: bool,
    },
    CountOnes,
    LeadingZeros,
    Reverse,
    /// `bfind`
    HighestBit {
        as_shift: bool,
    },
    /// `fns`
    NthBit,
    ExtractField,
    InsertField,
    /// `bmsk`
    FieldMask {
        clamp: bool,
    },
    /// `szext`
    Extend {
        clamp: bool,
    },
    Permute(Permute),
    // The rest are atomic updates of `a`.
    Replace,
    ReplaceIfEqual,
    Increment,
    Decrement,
    /// `b` threads come to an `mbarrier`, which expects `c` more bytes.
    Arrive {
        drops: bool,
    },
}

pub(super) fn read(ty: Type, bits: u64) -> i128 {
    let spare = 64 - ty.bits;
    match ty.kind {
        Kind::Signed => ((bits << spare).cast_signed() >> spare).into(),
        _ => (bits << spare >> spare).into(),
    }
}

pub(super) fn clamp(ty: Type, value: i128) -> i128 {
    let greatest = i128::from(ones(u32::from(ty.bits) - u32::from(ty.is_signed())));
    value.clamp(if ty.is_signed() { !greatest } else { 0 }, greatest)
}

pub(super) fn carrying(subtract: bool, ty: Type, [a, b, carry, _]: [u64; 4]) -> (u64, bool) {
    let terms = [a, if subtract { !b } else { b }, carry & 1];
    let result: u128 = terms.iter().map(|bits| u128::from(bits & ones(ty.bits.into()))).sum();
    (result as u64, result >> ty.bits != 0)
}

impl Integer {
    pub(super) fn evaluate(self, ty: Type, inputs: [u64; 4]) -> u64 {
        let [x, y, z, w] = inputs;
        let (a, b) = (read(ty, x), read(ty, y));
        let width = u32::from(ty.bits);
        let unsigned = x & ones(width);
        let amount =
            |bits: u64, clamp| if clamp { (bits as u32).min(32) } else { bits as u32 % 32 };
        let result: i128 = match self {
            Integer::Move => a,
            Integer::Select if z & 1 != 0 => a,
            Integer::Select | Integer::Replace => b,
            Integer::Pack => {
                let parts = inputs.iter().rev();
                parts.fold(0, |all, part| all << width | i128::from(part & ones(width)))
            }
            Integer::Upper => a >> (width / 2),
            Integer::Add => a + b,
            Integer::Subtract => a - b,
            Integer::AddSaturating => clamp(ty, a + b),
            Integer::SubtractSaturating => clamp(ty, a - b),
            Integer::Carrying { subtract } => carrying(subtract, ty, inputs).0.into(),
            Integer::Multiply(part) => product(part, ty, x, y),
            Integer::MultiplyAdd(part) => product(part, ty, x, y).wrapping_add(z.into()),
            Integer::Dot { signed_bytes, first_byte } => {
                let byte = Type::new(if signed_bytes { Kind::Signed } else { Kind::Unsigned }, 8);
                let term = |at| {
                    read(ty, x >> (at * width))
                        * read(byte, y >> (8 * (at + u32::from(first_byte))))
                };
                (0..32 / width).map(term).sum::<i128>() + i128::from(z)
            }
            Integer::AddDistance => (a - b).abs() + i128::from(z),
            Integer::Divide => a.checked_div(b).unwrap_or(-1),
            Integer::Remainder => a.checked_rem(b).unwrap_or(-1),
            Integer::Absolute => a.abs(),
            Integer::Negate => -a,
            Integer::Minimum => a.min(b),
            Integer::Maximum => a.max(b),
            Integer::And => a & b,
            Integer::Or => a | b,
            Integer::Xor => a ^ b,
            Integer::Not => !a,
            Integer::IsZero => (a == 0).into(),
            Integer::Logic => {
                let pick = |bits: u64, wanted: usize| if wanted == 0 { !bits } else { bits };
                let rows = (0..8).filter(|row| w >> row & 1 != 0);
                rows.fold(0, |all, row| {
                    all | pick(x, row & 4) & pick(y, row & 2) & pick(z, row & 1)
                })
                .into()
            }
            Integer::ShiftLeft => a << (y as u32).min(width),
            Integer::ShiftRight => a >> (y as u32).min(width),
            Integer::Funnel { left, clamp } => {
                let (both, amount) = (y << 32 | unsigned, amount(z, clamp));
                (if left { both << amount >> 32 } else { both >> amount }).into()
            }
            Integer::CountOnes => unsigned.count_ones().into(),
            Integer::LeadingZeros => (unsigned.leading_zeros() - (64 - width)).into(),
            Integer::Reverse => (unsigned.reverse_bits() >> (64 - width)).into(),
            Integer::HighestBit { as_shift } => {
                match (if a < 0 { !a } else { a }).checked_ilog2() {
                    Some(bit) => (if as_shift { width - 1 - bit } else { bit }).into(),
                    None => -1,
                }
            }
            Integer::NthBit => nth_bit(x as u32, y as u32, z as i32).map_or(-1, i128::from),
            Integer::ExtractField => {
                let (start, len) = (y as u32 & 0xff, (z as u32 & 0xff).min(64));
                match len {
                    0 => 0,
                    _ => read(Type::new(ty.kind, len as u8), (a >> start.min(width)) as u64),
                }
            }
            Integer::InsertField => {
                let (start, len) = (z as u32 & 0xff, w as u32 & 0xff);
                let field = ones(len).unbounded_shl(start);
                (y & !field | x.unbounded_shl(start) & field).into()
            }
            Integer::FieldMask { clamp } => (ones(amount(y, clamp)) << amount(x, clamp)).into(),
            Integer::Extend { clamp } => match amount(y, clamp) {
                0 => 0,
                bits => read(Type::new(ty.kind, bits as u8), x),
            },
            Integer::Permute(mode) => permute(mode, y << 32 | unsigned, z as u32).into(),
            Integer::ReplaceIfEqual if a == b => z.into(),
            Integer::ReplaceIfEqual => a,
            Integer::Increment if a >= b => 0,
            Integer::Increment => a + 1,
            Integer::Decrement if a == 0 || a > b => b,
            Integer::Decrement => a - 1,
            Integer::Arrive { drops } => mbarrier::arrive(x, y, z, drops).into(),
        };
        result as u64
    }
}

fn product(part: Part, ty: Type, a: u64, b: u64) -> i128 {
    let (ty, shift) = match part {
        Part::Low | Part::Whole => (ty, 0),
        Part::High => (ty, ty.bits),
        Part::Low24 => (Type::new(ty.kind, 24), 0),
        Part::High24 => (Type::new(ty.kind, 24), 16),
    };
    read(ty, a).wrapping_mul(read(ty, b)) >> shift
}

/// The place of the `offset`-th set bit, counted up or down from `base`.
fn nth_bit(bits: u32, base: u32, offset: i32) -> Option<u32> {
    let is_set = |at: &u32| bits.unbounded_shr(*at) & 1 != 0;
    let skipped = (offset.unsigned_abs() as usize).saturating_sub(1);
    match offset {
        0 => Some(base).filter(is_set),
        1.. => (base..32).filter(is_set).nth(skipped),
        _ => (0..=base.min(31)).rev().filter(is_set).nth(skipped),
    }
}

#[inline(always)]
pub(super) fn permute(mode: Permute, bytes: u64, control: u32) -> u32 {
    let mut result = 0;
    for at in 0..4 {
        let selector = match mode {
            Permute::Nibbles => control >> (4 * at),
            Permute::Forward => control % 4 + at,
            Permute::Backward => (control % 4 + 8 - at) % 8,
            Permute::Replicate8 => control % 4,
            Permute::ClampLeft => at.max(control % 4),
            Permute::ClampRight => at.min(control % 4),
            Permute::Replicate16 => control % 2 * 2 + at % 2,
        };
        let byte = (bytes >> (selector % 8 * 8)) as u8;
        let byte = if selector & 8 == 0 { byte } else { (byte.cast_signed() >> 7).cast_unsigned() };
        result |= u32::from(byte) << (8 * at);
    }
    result
}
