//! Shuffles, votes and the other things that lanes of a warp do together.

use std::mem::discriminant;

use super::Step;
use super::lanes::Group;
use super::warp::Turn;
use crate::driver::sim::interpreter::code::{Action, Collective, Op, Shuffle};
use crate::driver::sim::interpreter::registers::{LANES, Mask, Row, first, mask_where, members};

impl Turn<'_> {
    /// Whether each lane of the group is among its own members, and they are all in the group.
    #[inline]
    pub fn is_complete(&self, op: &Op, group: Group) -> bool {
        let wanted = self.warp.registers.narrow(op.inputs()[0]);
        let absent = self.warp.lanes.alive & !group.mask;
        if wanted.iter().fold(Mask::MAX, |all, lanes| all & lanes) == Mask::MAX {
            return absent == 0;
        }
        mask_where(|lane| wanted[lane] & (absent | 1 << lane) != 1 << lane) & group.mask == 0
    }

    /// Runs an operation whose members are all here.
    #[inline(never)]
    pub fn exchange(&mut self, op: &Op, collective: Collective, mask: Mask) {
        let values = self.warp.registers.row(op.inputs()[1]);
        self.deliver(op, collective, mask, &values);
        self.common.races.order_lanes(self.index, mask, self.warp.lanes.alive);
    }

    /// Has a group wait for the rest of its members.
    pub fn join(&mut self, op: &Op, group: Group) -> Step {
        let wanted = self.warp.registers.narrow(op.inputs()[0]);
        if let Some(lane) = members(group.mask).find(|&lane| wanted[lane] & 1 << lane == 0) {
            let deed = format!(
                "ran a warp-wide operation in lane {lane}, which is not in its mask {:#010x}",
                wanted[lane]
            );
            return Err(self.fault(lane, group.op, deed));
        }
        self.warp.lanes.gathering.push(group);
        self.gather();
        Ok(())
    }

    /// Runs each waiting operation whose members have all come. They may be at different
    /// instructions of one kind.
    pub fn gather(&mut self) {
        if self.warp.lanes.gathering.is_empty() {
            return;
        }
        let ops = &self.launch.kernel.ops;
        let collective = |group: &Group| match ops[group.op].action {
            Action::Collective(collective) => collective,
            _ => unreachable!("only these gather"),
        };
        let (mut waits, mut values, mut waiting) = ([None; LANES], Row::default(), 0);
        for group in &self.warp.lanes.gathering {
            let (inputs, registers) = (ops[group.op].inputs(), &self.warp.registers);
            for lane in members(group.mask) {
                let wanted = registers.narrow(inputs[0])[lane] & self.warp.lanes.alive;
                waits[lane] = Some((wanted, discriminant(&collective(group))));
                values[lane] = registers.get(inputs[1], lane);
            }
            waiting |= group.mask;
        }
        let mut complete = 0;
        while waiting != 0 {
            let wait = waits[first(waiting)];
            let alike = mask_where(|lane| waits[lane] == wait);
            if wait.is_some_and(|(wanted, _)| wanted == alike) {
                complete |= alike;
            }
            waiting &= !alike;
        }
        if complete == 0 {
            return;
        }
        for mut group in std::mem::take(&mut self.warp.lanes.gathering) {
            let done = Group { mask: group.mask & complete, ..group };
            self.deliver(&ops[group.op], collective(&group), done.mask, &values);
            self.warp.lanes.make_ready(done.next());
            group.mask &= !complete;
            self.warp.lanes.gathering.extend((group.mask != 0).then_some(group));
        }
        self.common.races.order_lanes(self.index, complete, self.warp.lanes.alive);
    }

    /// Gives the lanes of `mask` their results, from the values that all members have brought.
    fn deliver(&mut self, op: &Op, collective: Collective, mask: Mask, values: &Row<u64>) {
        let (registers, alive) = (&mut self.warp.registers, self.warp.lanes.alive);
        let (inputs, outputs) = (op.inputs(), op.outputs());
        if let Collective::Shuffle(shuffle) = collective {
            let sources =
                sources(shuffle, registers.narrow(inputs[2]), registers.narrow(inputs[3]));
            registers.fill(outputs[0], mask, |lane| values[sources[lane] as usize % LANES]);
            if let Some(&is_in_range) = outputs.get(1) {
                registers.fill(is_in_range, mask, |lane| (sources[lane] < 32).into());
            }
            return;
        }
        if outputs.is_empty() {
            return;
        }
        let (wanted, trues) = (*registers.narrow(inputs[0]), mask_where(|lane| values[lane] != 0));
        for lane in members(mask) {
            let lanes = wanted[lane] & alive;
            let equal = || mask_where(|other| values[other] == values[lane]) & lanes;
            let result = match collective {
                Collective::Ballot => (trues & lanes).into(),
                Collective::Vote(tally) => {
                    tally.of((trues & lanes).count_ones(), lanes.count_ones())
                }
                Collective::MatchAny => equal().into(),
                Collective::MatchAll if equal() == lanes => lanes.into(),
                Collective::Reduce(formula) => {
                    let values = members(lanes).map(|lane| values[lane]);
                    values.reduce(|a, b| formula.evaluate([a, b, 0, 0]).0).unwrap_or(0)
                }
                Collective::Elect => first(lanes) as u64,
                _ => 0,
            };
            let holds = match collective {
                Collective::Elect => result == lane as u64,
                _ => result != 0,
            };
            for (&output, value) in outputs.iter().zip([result, holds.into()]) {
                registers.set(output, lane, value);
            }
        }
    }
}

/// The lane that each lane reads. Where that is out of range, it is the lane's own plus 32.
#[inline(always)]
fn sources(shuffle: Shuffle, operand: &Row<u32>, control: &Row<u32>) -> Row<u32> {
    #[inline(always)]
    fn each(
        operand: &Row<u32>,
        control: &Row<u32>,
        up: bool,
        source: impl Fn(i32, i32, i32) -> i32,
    ) -> Row<u32> {
        Row::from_fn(|index| {
            let (lane, segment) = (index as i32, (control[index] >> 8 & 31) as i32);
            let bound = lane & segment | control[index] as i32 & 31 & !segment;
            let source = source(lane, operand[index] as i32 & 31, segment);
            let is_in_range = if up { source >= bound } else { source <= bound };
            (if is_in_range { source } else { lane + 32 }) as u32
        })
    }
    match shuffle {
        Shuffle::Up => each(operand, control, true, |lane, b, _| lane - b),
        Shuffle::Down => each(operand, control, false, |lane, b, _| lane + b),
        Shuffle::Butterfly => each(operand, control, false, |lane, b, _| lane ^ b),
        Shuffle::Index => {
            each(operand, control, false, |lane, b, segment| lane & segment | b & !segment)
        }
    }
}
