//! The loop that runs a warp's operations.

use std::sync::LazyLock;
use std::sync::atomic::{Ordering, fence};
use std::time::Instant;

use super::block::Common;
use super::calls::Stacks;
use super::lanes::{Group, Lanes};
use super::{Halt, Launch, Step};
use crate::driver::sim::interpreter::code::{Action, Kernel, Op};
use crate::driver::sim::interpreter::math::Formula;
use crate::driver::sim::interpreter::registers::{LANES, Mask, Registers, first, members};

/// The calls and jumps back that lanes make before they rest and let others run.
const PATIENCE: u32 = 1 << 14;
/// What it costs of that to read something that another thread may change.
pub(super) const POLL: u32 = PATIENCE / 64;

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

pub(super) struct Warp {
    pub registers: Registers,
    pub lanes: Lanes,
    pub stacks: Stacks,
    pub patience: u32,
    /// The last store of each group of lanes since they passed a barrier.
    pub stores: Vec<Group>,
}

impl Warp {
    pub fn new(kernel: &Kernel) -> Warp {
        let (lanes, stacks, stores) = Default::default();
        Warp { registers: Registers::new(kernel.registers), lanes, stacks, patience: 0, stores }
    }

    pub fn start(&mut self, kernel: &Kernel, mask: Mask) {
        self.lanes.start(Group { op: kernel.functions[0].entry, mask });
        self.stacks.start(kernel);
        self.stores.clear();
        self.patience = PATIENCE;
    }
}

/// A warp while it runs.
pub(super) struct Turn<'a> {
    pub launch: &'a Launch<'a>,
    pub common: &'a mut Common,
    pub warp: &'a mut Warp,
    /// Its place in its block.
    pub index: usize,
}

impl Turn<'_> {
    /// Runs until each lane has ended, waits or rests.
    pub fn run(mut self) -> Step {
        while let Some((group, limit)) = self.warp.lanes.take() {
            self.advance(group, limit)?;
        }
        self.warp.lanes.end_turn();
        Ok(())
    }

    pub fn thread(&self, lane: usize) -> usize {
        self.index * LANES + lane
    }

    #[cold]
    pub fn fault(&self, lane: usize, op: usize, deed: impl Into<String>) -> Halt {
        Halt::fault(self.thread(lane), op, deed)
    }

    /// Runs a group for as long as it stays together, and is behind `limit`.
    #[inline(always)]
    fn advance(&mut self, Group { op: mut at, mask: active }: Group, limit: usize) -> Step {
        let ops = &self.launch.kernel.ops[..];
        while at < limit {
            let op = &ops[at];
            let mask = match op.guard {
                Some(guard) => {
                    active & (self.warp.registers.predicate(guard.predicate) ^ guard.flip)
                }
                None => active,
            };
            let group = Group { op: at, mask };
            at += 1;
            if mask == 0 {
                continue;
            }
            // By far the most common, and a test is quicker than a jump through a table.
            if let Action::Vector(routine) = &op.action {
                routine(&mut self.warp.registers, &op.operands, mask);
                continue;
            }
            #[cfg(target_arch = "x86_64")]
            if self.take_short_cut(op, group).is_some() {
                continue;
            }
            match &op.action {
                Action::Load(transfer) => self.load(op, transfer, group)?,
                Action::Store(transfer) => self.store(op, transfer, group)?,
                &Action::Branch(target) if mask == active && target >= at => at = target,
                &Action::Branch(target) if mask == active && self.warp.patience > 0 => {
                    self.warp.patience -= 1;
                    at = target;
                }
                Action::Scalar(formula) => self.compute(op, *formula, mask),
                Action::Atomic(transfer, formula) => self.update(op, transfer, *formula, group)?,
                Action::Collective(collective) if self.is_complete(op, group) => {
                    self.exchange(op, *collective, mask);
                }
                _ => {
                    self.warp.lanes.make_ready(Group { op: at, mask: active & !mask });
                    return self.control(op, group);
                }
            }
        }
        self.warp.lanes.make_ready(Group { op: at, mask: active });
        Ok(())
    }

    #[inline(never)]
    fn compute(&mut self, op: &Op, formula: Formula, mask: Mask) {
        let registers = &mut self.warp.registers;
        for lane in members(mask) {
            let mut inputs = [0; 4];
            for (value, &register) in inputs.iter_mut().zip(op.inputs()) {
                *value = registers.get(register, lane);
            }
            let (value, carry) = formula.evaluate(inputs);
            for (&register, value) in op.outputs().iter().zip([value, carry.into()]) {
                registers.set(register, lane, value);
            }
        }
    }

    /// Runs any other operation, and puts the group's lanes wherever they go next.
    #[inline(never)]
    fn control(&mut self, op: &Op, group: Group) -> Step {
        let (registers, mask) = (&mut self.warp.registers, group.mask);
        match &op.action {
            &Action::Branch(target) => return self.jump(group, target),
            Action::Switch(targets) => {
                for lane in members(mask) {
                    let index = self.warp.registers.get(op.operands[0], lane) as u32;
                    let Some(&target) = targets.get(index as usize) else {
                        let deed = format!("chose branch {index} of {}", targets.len());
                        return Err(self.fault(lane, group.op, deed));
                    };
                    self.jump(Group { mask: 1 << lane, ..group }, target)?;
                }
                return Ok(());
            }
            Action::Call(call) => return self.call(op, call, group),
            Action::Return => {
                self.leave(mask);
                return Ok(());
            }
            Action::Exit => {
                self.warp.lanes.alive &= !mask;
                self.common.barriers.live_threads -= mask.count_ones();
                self.gather();
                return Ok(());
            }
            Action::Trap => return Err(self.fault(first(mask), group.op, "ran into a trap")),
            Action::Barrier(barrier) => return self.arrive(op, *barrier, group),
            Action::Collective(_) => return self.join(op, group),
            Action::Sleep => {
                self.warp.patience = self.warp.patience.saturating_sub(POLL);
                self.warp.lanes.resting.push(group.next());
                return Ok(());
            }
            Action::Fence => {
                fence(Ordering::SeqCst);
                self.common.races.fence(self.index);
            }
            Action::Frame => {
                registers.fill(op.operands[0], mask, |lane| self.warp.stacks.frame(lane) as u64);
            }
            Action::StackTop => {
                registers.fill(op.operands[0], mask, |lane| self.warp.stacks.top(lane) as u64);
            }
            Action::SetStackTop => self.set_stack_top(op, group)?,
            Action::ActiveMask => registers.fill(op.operands[0], mask, |_| mask.into()),
            Action::Clock => {
                let time = EPOCH.elapsed().as_nanos() as u64;
                registers.fill(op.operands[0], mask, |_| time);
            }
            Action::Vector(_)
            | Action::Scalar(_)
            | Action::Load(_)
            | Action::Store(_)
            | Action::Atomic(..) => unreachable!("`advance` runs these"),
        }
        self.warp.lanes.make_ready(group.next());
        Ok(())
    }

    fn jump(&mut self, from: Group, target: usize) -> Step {
        if target <= from.op {
            return self.repeat(from, target);
        }
        self.warp.lanes.make_ready(Group { op: target, ..from });
        Ok(())
    }

    /// A call or a jump back. A kernel that never ends comes here again and again.
    pub fn repeat(&mut self, from: Group, target: usize) -> Step {
        let group = Group { op: target, ..from };
        if self.warp.patience > 0 {
            self.warp.patience -= 1;
            self.warp.lanes.make_ready(group);
            return Ok(());
        }
        self.heed_stop(first(from.mask), from.op)?;
        self.warp.patience = PATIENCE;
        self.warp.lanes.resting.push(group);
        Ok(())
    }

    pub fn heed_stop(&self, lane: usize, op: usize) -> Step {
        if self.launch.run.stop.load(Ordering::Relaxed) {
            Err(self.fault(lane, op, "was stopped"))
        } else if self.launch.has_failed.load(Ordering::Relaxed) {
            Err(Halt::Abandoned)
        } else {
            Ok(())
        }
    }
}
