//! The video instructions, for one lane. The pieces of `a` and `b` have been selected already.

use super::integer::{clamp, read};
use super::{Test, ones};
use crate::ptx::{Kind, Type};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Video {
    pub operation: Pairwise,
    /// The width of the pieces that `a` and `b` are cut into.
    pub bits: u8,
    /// For the result, `a` and `b`.
    pub signed: [bool; 3],
    pub saturate: bool,
    pub finish: Finish,
}

/// What is made of a piece of `a` and one of `b`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pairwise {
    Add,
    Subtract,
    Average,
    Distance,
    Minimum,
    Maximum,
    Shift { left: bool, clamp: bool },
    Compare(Test),
    MultiplyAdd { negate_product: bool, negate_c: bool, plus_one: bool, shift: u8 },
}

/// How those results are joined with `c`. A mask has a bit for each piece.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Finish {
    Merge {
        mask: u8,
    },
    Sum {
        mask: u8,
    },
    Minimum,
    Maximum,
    /// The only result replaces a byte or a half of `c`.
    Insert {
        bits: u8,
        place: u8,
    },
}

impl Video {
    pub(super) fn evaluate(self, [a, b, c, _]: [u64; 4]) -> u64 {
        let ty = |operand: usize, bits| {
            Type::new(if self.signed[operand] { Kind::Signed } else { Kind::Unsigned }, bits)
        };
        let c = read(ty(0, 32), c);
        let result = |piece: u8, bits: u8| {
            let start = piece * self.bits;
            let (a, b) = (read(ty(1, self.bits), a >> start), read(ty(2, self.bits), b >> start));
            let value = self.operation.evaluate(a, b, c);
            if self.saturate { clamp(ty(0, bits), value) } else { value }
        };
        let insert = |all: i128, value: i128, bits: u8, place: u8| {
            let field = i128::from(ones(bits.into())) << (bits * place);
            all & !field | value << (bits * place) & field
        };
        let pieces = |mask: u8| (0..32 / self.bits).filter(move |piece| mask >> piece & 1 != 0);
        let joined = match self.finish {
            Finish::Merge { mask } => {
                pieces(mask).fold(c, |all, at| insert(all, result(at, self.bits), self.bits, at))
            }
            Finish::Sum { mask } => c + pieces(mask).map(|at| result(at, self.bits)).sum::<i128>(),
            Finish::Minimum => c.min(result(0, 32)),
            Finish::Maximum => c.max(result(0, 32)),
            Finish::Insert { bits, place } => insert(c, result(0, bits), bits, place),
        };
        joined as u64
    }
}

impl Pairwise {
    fn evaluate(self, a: i128, b: i128, c: i128) -> i128 {
        match self {
            Pairwise::Add => a + b,
            Pairwise::Subtract => a - b,
            Pairwise::Average => (a + b + i128::from(a + b >= 0)) >> 1,
            Pairwise::Distance => (a - b).abs(),
            Pairwise::Minimum => a.min(b),
            Pairwise::Maximum => a.max(b),
            Pairwise::Shift { left, clamp } => {
                let by = if clamp { (b as u32).min(32) } else { b as u32 % 32 };
                if left { a << by } else { a >> by }
            }
            Pairwise::Compare(test) => test.holds(Some(a.cmp(&b))).into(),
            Pairwise::MultiplyAdd { negate_product, negate_c, plus_one, shift } => {
                let signed = |value: i128, negate: bool| if negate { -value } else { value };
                (signed(a * b, negate_product) + signed(c, negate_c) + i128::from(plus_one))
                    >> shift
            }
        }
    }
}
