//! The barriers of a block, and the ways in which threads fail to meet at one.

use super::lanes::Group;
use super::races::Races;
use super::warp::{Turn, Warp};
use super::{Halt, Launch, Step};
use crate::driver::sim::interpreter::code::{Action, Barrier, Kernel, Op};
use crate::driver::sim::interpreter::registers::{LANES, Mask, first, members};

const BARRIERS: usize = 16;

#[derive(Default)]
pub(super) struct Barriers {
    /// Threads that have not ended. Only they are waited for.
    pub live_threads: u32,
    threads: u32,
    /// The barriers that some thread has arrived at.
    in_use: Mask,
    all: [Meeting; BARRIERS],
}

#[derive(Clone, Copy, Default)]
struct Meeting {
    /// The threads that it is for, or zero for the whole block.
    expected: u32,
    arrived: u32,
    /// Those whose predicate holds.
    trues: u32,
    lanes: [Mask; 32],
    /// The first thread that came to it as a `__syncthreads`, and its operation.
    syncthreads: Option<(usize, usize)>,
}

impl Turn<'_> {
    pub fn arrive(&mut self, op: &Op, barrier: Barrier, group: Group) -> Step {
        let (lane, registers) = (first(group.mask), &self.warp.registers);
        let [number, expected] = [0, 1].map(|at| registers.get(op.inputs()[at], lane) as u32);
        if number as usize >= BARRIERS || !expected.is_multiple_of(LANES as u32) {
            let deed = format!(
                "used barrier {number} for {expected} threads: there are {BARRIERS} barriers, for whole warps"
            );
            return Err(self.fault(lane, group.op, deed));
        }
        let (thread, barriers) = (self.thread(lane), &mut self.common.barriers);
        let meeting = &mut barriers.all[number as usize];
        if barriers.in_use & 1 << number == 0 {
            barriers.in_use |= 1 << number;
            *meeting = Meeting { expected, ..Meeting::default() };
        }
        meeting.arrived += group.mask.count_ones();
        meeting.trues += (registers.predicate(op.inputs()[2]) & group.mask).count_ones();
        meeting.lanes[self.index] |= group.mask;
        if barrier.is_syncthreads {
            let (other, other_op) = *meeting.syncthreads.get_or_insert((thread, group.op));
            if other_op != group.op {
                let (other, source) =
                    (self.launch.thread_name(other), self.launch.source(other_op));
                let deed = format!(
                    "has a barrier that not all threads reach: thread {other} waits at {source}, and this one at another"
                );
                return Err(self.fault(lane, group.op, deed));
            }
        }
        match barrier.waits {
            true => self.warp.lanes.barred.push((group, number as usize)),
            false => self.warp.lanes.resting.push(group.next()),
        }
        Ok(())
    }

    /// Remembers a store to a view, in case these lanes end without coming to a barrier.
    #[inline]
    pub fn note_store(&mut self, store: Group) {
        if !self.launch.kernel.has_syncthreads {
            return;
        }
        self.warp.stores.retain_mut(|earlier| {
            earlier.mask &= !store.mask;
            earlier.mask != 0
        });
        self.warp.stores.push(store);
    }
}

impl Barriers {
    pub fn start(&mut self, threads: usize) {
        (self.threads, self.live_threads, self.in_use) = (threads as u32, threads as u32, 0);
    }

    /// Opens each barrier at which all have arrived.
    #[inline]
    pub fn release(&mut self, launch: &Launch<'_>, warps: &mut [Warp], races: &mut Races) -> Step {
        for number in members(self.in_use) {
            let meeting = &self.all[number];
            let is_whole_block = meeting.arrived >= self.live_threads;
            let is_complete = match meeting.expected {
                0 => is_whole_block,
                // A warp counts as 32 threads, however many it has.
                expected => {
                    let arrivals = warps.iter().zip(meeting.lanes);
                    let whole = arrivals
                        .filter(|(warp, lanes)| *lanes != 0 && warp.lanes.alive & !lanes == 0);
                    whole.count() * LANES >= expected as usize
                }
            };
            if !is_complete {
                continue;
            }
            if let Some((_, op)) = meeting.syncthreads
                && self.live_threads < self.threads
            {
                check_absentees(launch, warps, op)?;
            }
            self.in_use &= !(1 << number);
            if is_whole_block {
                races.order_all();
            }
            for (index, warp) in warps.iter_mut().enumerate() {
                warp.stores.clear();
                if meeting.lanes[index] != 0 {
                    races.fence(index);
                    meeting.dismiss(launch.kernel, warp, number);
                }
            }
        }
        Ok(())
    }

    /// Says why no thread can go on.
    pub fn explain_deadlock(&self, launch: &Launch<'_>, warps: &[Warp]) -> Halt {
        let waiting = warps.iter().enumerate().flat_map(|(index, warp)| {
            let groups =
                warp.lanes.gathering.iter().chain(warp.lanes.barred.iter().map(|(it, _)| it));
            groups.map(move |group| (index * LANES + first(group.mask), group.op))
        });
        let mut waiting = waiting.peekable();
        let (thread, op) = waiting.peek().copied().unwrap_or_default();
        let what = match launch.kernel.ops[op].action {
            Action::Collective(_) => "a warp-wide operation that not all lanes of its mask reach",
            _ => "a barrier that not all threads reach",
        };
        let others = match waiting.find(|&(_, other_op)| other_op != op) {
            Some((other, at)) => {
                format!("thread {} waits at {}", launch.thread_name(other), launch.source(at))
            }
            None => "the others have ended".into(),
        };
        Halt::fault(thread, op, format!("has {what}: {others}"))
    }
}

impl Meeting {
    fn dismiss(&self, kernel: &Kernel, warp: &mut Warp, number: usize) {
        while let Some(at) = warp.lanes.barred.iter().position(|&(_, it)| it == number) {
            let (group, _) = warp.lanes.barred.swap_remove(at);
            let op = &kernel.ops[group.op];
            if let Action::Barrier(Barrier { reduction: Some(tally), .. }) = op.action {
                let result = tally.of(self.trues, self.arrived);
                warp.registers.fill(op.operands[0], group.mask, |_| result);
            }
            warp.lanes.make_ready(group.next());
        }
    }
}

/// A thread may return before a `__syncthreads`. It may not go round it, and on with what follows.
#[cold]
fn check_absentees(launch: &Launch<'_>, warps: &[Warp], barrier: usize) -> Step {
    let ops = &launch.kernel.ops;
    for (index, warp) in warps.iter().enumerate() {
        for store in &warp.stores {
            let ended = store.mask & !warp.lanes.alive;
            if ended != 0 && follows(ops, barrier, store.op) {
                let other = launch.thread_name(index * LANES + first(ended));
                let deed = format!(
                    "has a barrier that not all threads reach: thread {other} went round it, to {}",
                    launch.source(store.op)
                );
                let waiter = warps.iter().position(|warp| warp.lanes.alive != 0).unwrap_or(0);
                return Err(Halt::fault(
                    waiter * LANES + first(warps[waiter].lanes.alive),
                    barrier,
                    deed,
                ));
            }
        }
    }
    Ok(())
}

/// Whether `store` follows `barrier`, and does not also lead to it as in a loop.
fn follows(ops: &[Op], barrier: usize, store: usize) -> bool {
    store > barrier && leads_to(ops, barrier, store) && !leads_to(ops, store, barrier)
}

fn leads_to(ops: &[Op], from: usize, to: usize) -> bool {
    let (mut is_seen, mut unvisited) = (vec![false; ops.len()], vec![from]);
    while let Some(at) = unvisited.pop() {
        if !std::mem::replace(&mut is_seen[at], true) {
            unvisited.extend(ops[at].action.targets());
            unvisited.extend(ops[at].falls_through().then_some(at + 1));
        }
    }
    is_seen[to]
}
