//! Makes one operation of the two with which a compiler finds `&array[index]`.

use rustc_hash::FxHashMap;

use super::function::Body;
use crate::driver::sim::interpreter::code::{Action, Op};
use crate::driver::sim::interpreter::math::{Formula, Integer, Part};
use crate::driver::sim::interpreter::registers::Register;
use crate::ptx::Type;

/// Joins each `mul.wide` with an `add` that follows it, if nothing else reads the product.
pub(super) fn fuse(bodies: &mut [Body]) {
    let mut reads = FxHashMap::<Register, usize>::default();
    for (op, _) in bodies.iter().flat_map(|body| &body.blocks).flatten() {
        op.reads().for_each(|register| *reads.entry(register).or_default() += 1);
    }
    for block in bodies.iter_mut().flat_map(|body| &mut body.blocks) {
        // It is given the later of two neighbours first, and drops that one.
        block.dedup_by(|(second, _), (first, _)| {
            let fused = fused(first, second).filter(|_| reads[&first.operands[0]] == 1);
            fused.map(|fused| *first = fused).is_some()
        });
    }
}

fn fused(multiply: &Op, add: &Op) -> Option<Op> {
    let (
        Action::Scalar(Formula::Integer(Integer::Multiply(Part::Whole), ty)),
        Action::Scalar(Formula::Integer(Integer::Add, Type::S64 | Type::U64)),
    ) = (&multiply.action, &add.action)
    else {
        return None;
    };
    let ([product, a, b, ..], [sum, left, right, ..]) = (multiply.operands, add.operands);
    (ty.bits == 32 && multiply.guard.is_none() && [left, right].contains(&product)).then(|| {
        let mut operands = add.operands;
        operands[..4].copy_from_slice(&[sum, a, b, if left == product { right } else { left }]);
        let action = Action::Scalar(Formula::Integer(Integer::MultiplyAdd(Part::Whole), *ty));
        Op { action, operands, outputs: 1, inputs: 3, guard: add.guard }
    })
}
