//! Makes do with few registers, so that a warp stays in the processor's cache.
//!
//! Compilers give nearly every value a register of its own. Here, values that live within one
//! block of operations take turns, and copies of presets disappear.

use rustc_hash::{FxHashMap, FxHashSet};

use super::function::Body;
use crate::driver::sim::interpreter::code::{Action, Op, Preset};
use crate::driver::sim::interpreter::math::{Formula, Integer};
use crate::driver::sim::interpreter::registers::{Counts, Register};

/// The operations between which a register is in use, numbered through a whole kernel.
struct Life {
    last: usize,
    /// The block that holds all of it, if it starts with a write by every lane.
    block: Option<usize>,
}

/// Renames all registers, drops the presets that are not used, and counts what is left.
pub(super) fn allocate(bodies: &mut [Body], presets: &mut Vec<(Register, Preset)>) -> Counts {
    let lives = lives(bodies);
    let (mut counts, mut free) = (Counts::default(), <[Vec<Register>; 3]>::default());
    let (mut names, mut at) = (FxHashMap::default(), 0);
    for body in bodies {
        for (op, _) in body.blocks.iter_mut().flatten() {
            let mut ended = smallvec::SmallVec::<Register, 4>::new();
            op.rename(|old| {
                let (life, class) = (&lives[&old], old.class());
                let new = *names.entry(old).or_insert_with(|| {
                    let spare = life.block.and_then(|_| free[class as usize].pop());
                    spare.unwrap_or_else(|| counts.add(class))
                });
                if life.block.is_some() && life.last == at && !ended.contains(&new) {
                    ended.push(new);
                }
                new
            });
            ended.into_iter().for_each(|register| free[register.class() as usize].push(register));
            body.function.registers.extend(op.outputs());
            at += 1;
        }
        body.function.registers.sort_unstable();
        body.function.registers.dedup();
    }
    presets.retain_mut(|(register, _)| names.get(register).map(|&new| *register = new).is_some());
    counts
}

fn lives(bodies: &[Body]) -> FxHashMap<Register, Life> {
    let (mut lives, mut at, mut block) = (FxHashMap::<Register, Life>::default(), 0, 0);
    for ops in bodies.iter().flat_map(|body| &body.blocks) {
        block += 1;
        for (op, _) in ops {
            let reads = op.reads().map(|register| (register, false));
            let writes = op.outputs().iter().map(|&register| (register, op.guard.is_none()));
            for (register, starts) in reads.chain(writes) {
                let first = Life { last: at, block: starts.then_some(block) };
                let life = lives.entry(register).or_insert(first);
                *life = Life { last: at, block: life.block.filter(|&own| own == block) };
            }
            // The callee uses the same spare registers.
            block += usize::from(matches!(op.action, Action::Call(_)));
            at += 1;
        }
    }
    lives
}

/// Reads a preset in place of each register that only ever gets a copy of it.
pub(super) fn forward_presets(bodies: &mut [Body], presets: &[(Register, Preset)]) {
    let (mut written, mut rewritten) = (FxHashSet::default(), FxHashSet::<Register>::default());
    for (op, _) in bodies.iter().flat_map(|body| &body.blocks).flatten() {
        rewritten.extend(op.outputs().iter().filter(|&&output| !written.insert(output)));
    }
    let mut sources: FxHashMap<_, _> = presets.iter().map(|&(it, _)| (it, it)).collect();
    for block in bodies.iter_mut().flat_map(|body| &mut body.blocks) {
        block.retain(|(op, _)| {
            let Some((to, from)) = as_copy(op).filter(|(to, _)| !rewritten.contains(to)) else {
                return true;
            };
            sources.get(&from).copied().map(|preset| sources.insert(to, preset)).is_none()
        });
    }
    for (op, _) in bodies.iter_mut().flat_map(|body| &mut body.blocks).flatten() {
        op.rename(|register| sources.get(&register).copied().unwrap_or(register));
    }
}

fn as_copy(op: &Op) -> Option<(Register, Register)> {
    let [to, from, ..] = op.operands;
    let is_move = matches!(op.action, Action::Scalar(Formula::Integer(Integer::Move, _)));
    (is_move && to.class() == from.class()).then_some((to, from))
}
