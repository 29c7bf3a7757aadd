//! Puts operations in the order in which lanes that have parted meet again soonest.
//!
//! The machine always runs the lanes that are furthest behind. So each block must lie before all
//! that follow it, and a loop before its exits, wherever the compiler has put them.

use super::function::{Block, Body};
use crate::driver::sim::interpreter::code::{Action, Function, Op, Origin};

pub(super) fn join(mut bodies: Vec<Body>) -> (Vec<Op>, Vec<Origin>, Vec<Function>) {
    let (mut ops, mut origins) = (Vec::<Op>::new(), Vec::new());
    // Callees were found after their callers.
    for body in bodies.iter_mut().rev() {
        body.function.entry = ops.len();
        let mut starts = vec![0; body.blocks.len()];
        for block in order(&body.blocks) {
            if let Some(Op { action: Action::Branch(target), guard: None, .. }) =
                ops[body.function.entry..].last()
                && *target == block
            {
                ops.pop();
                origins.pop();
            }
            starts[block] = ops.len();
            for (op, origin) in body.blocks[block].drain(..) {
                ops.push(op);
                origins.push(origin);
            }
        }
        for op in &mut ops[body.function.entry..] {
            op.action.targets_mut().iter_mut().for_each(|target| *target = starts[*target]);
        }
    }
    (ops, origins, bodies.into_iter().map(|body| body.function).collect())
}

/// The blocks that can be reached from the first, in reverse postorder.
fn order(blocks: &[Block]) -> Vec<usize> {
    let successors = |block: usize| {
        let targets = blocks[block].iter().flat_map(|(op, _)| op.action.targets());
        let mut targets: Vec<usize> = targets.copied().collect();
        // The one that is visited first comes last. In the text, exits follow their loops.
        targets.sort_by_key(|&target| blocks[target].first().map(|(_, origin)| origin.ptx_line));
        targets
    };
    let (mut order, mut is_seen) = (Vec::new(), vec![false; blocks.len()]);
    let mut path = vec![(0, successors(0))];
    is_seen[0] = true;
    while let Some((block, unvisited)) = path.last_mut() {
        match unvisited.pop() {
            Some(next) if std::mem::replace(&mut is_seen[next], true) => {}
            Some(next) => path.push((next, successors(next))),
            None => {
                order.push(*block);
                path.pop();
            }
        }
    }
    order.reverse();
    order
}
