//! Finds the loads that a compiler may have lifted out of an `if`.
//!
//! It turns `if (tid == 0) x = sums[0];` into a load by every thread and a select. The other threads
//! may then race with a write, and throw the value away. That is no bug of the kernel.

use rustc_hash::{FxHashMap, FxHashSet};

use super::function::Body;
use crate::driver::sim::interpreter::code::{Action, Op, Preset};
use crate::driver::sim::interpreter::math::{Formula, Integer};
use crate::driver::sim::interpreter::registers::Register;
use crate::ptx::Type;

/// Marks each load from a fixed address, which is all that a compiler dares to lift, whose value
/// may go unused.
pub(super) fn mark(bodies: &mut [Body], presets: &[(Register, Preset)]) {
    let is_constant = |(_, preset): &&(Register, Preset)| matches!(preset, Preset::Constant(_));
    let constants: FxHashSet<_> = presets.iter().filter(is_constant).map(|it| it.0).collect();
    let needed = needed(bodies.iter().flat_map(|body| &body.blocks).flatten().map(|(op, _)| op));
    for (op, _) in bodies.iter_mut().flat_map(|body| &mut body.blocks).flatten() {
        let is_lifted = op.inputs().iter().all(|input| constants.contains(input))
            && !op.outputs().iter().any(|output| needed.contains(output));
        if let Action::Load(transfer) = &mut op.action {
            transfer.is_speculative = is_lifted;
        }
    }
}

/// The registers whose values have an effect, whatever some condition says.
fn needed<'a>(ops: impl Iterator<Item = &'a Op>) -> FxHashSet<Register> {
    let (mut sources, mut unvisited) = (FxHashMap::<_, Vec<Register>>::default(), Vec::new());
    for op in ops {
        let inputs = match op.action {
            Action::Scalar(Formula::Integer(Integer::And | Integer::Or, Type::PRED)) => &[],
            Action::Scalar(Formula::Integer(Integer::Select, _)) => &op.inputs()[2..],
            Action::Scalar(_) => op.inputs(),
            _ => {
                unvisited.extend(op.reads());
                continue;
            }
        };
        unvisited.extend(op.guard.map(|guard| guard.predicate));
        op.outputs().iter().for_each(|&output| sources.entry(output).or_default().extend(inputs));
    }
    let mut needed = FxHashSet::default();
    while let Some(register) = unvisited.pop() {
        needed.insert(register);
        unvisited.extend(sources.remove(&register).unwrap_or_default());
    }
    needed
}
