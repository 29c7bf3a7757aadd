//! Local memory and calls. Each lane has a stack of its own.

use std::ops::Range;

use super::Step;
use super::lanes::Group;
use super::warp::Turn;
use super::word::Bytes;
use crate::driver::sim::interpreter::code::{Action, Call, Callee, FUNCTION_POINTERS, Kernel, Op};
use crate::driver::sim::interpreter::registers::{LANES, Mask, members};
use crate::ptx::limits;

/// Frames start at multiples of this, which suits any access.
const FRAME_ALIGN: usize = 64;

#[derive(Default)]
pub(super) struct Stacks {
    /// The local memory of all lanes, a stride apart.
    pub memory: Bytes,
    pub stride: usize,
    /// The end of the highest frame so far.
    pub used: usize,
    /// Empty if the kernel has no stack.
    lanes: Vec<Stack>,
}

#[derive(Default)]
struct Stack {
    calls: Vec<Activation>,
    /// The registers of functions that have been entered again.
    saved: Vec<u64>,
    /// How often each function has been entered and not left.
    depths: Vec<u32>,
    /// The first local address that is not in use.
    top: usize,
}

#[derive(Clone, Copy)]
struct Activation {
    function: usize,
    frame: usize,
    old_top: usize,
    /// The operation that called it.
    call: usize,
}

impl Stacks {
    pub fn start(&mut self, kernel: &Kernel) {
        self.used = 0;
        self.grow(kernel.functions[0].frame_bytes);
        if kernel.has_stack {
            self.lanes.resize_with(LANES, Stack::default);
        }
        for Stack { calls, saved, depths, top } in &mut self.lanes {
            *top = kernel.functions[0].frame_bytes;
            calls.clear();
            saved.clear();
            depths.clear();
            depths.resize(kernel.functions.len(), 0);
        }
    }

    /// The local address of the frame of a lane's current function.
    pub fn frame(&self, lane: usize) -> usize {
        self.current(lane).map_or(0, |activation| activation.frame)
    }

    pub fn top(&self, lane: usize) -> usize {
        self.lanes[lane].top
    }

    /// Bytes of a lane's current frame.
    pub fn in_frame(&mut self, lane: usize, place: &Range<usize>) -> &mut [u8] {
        let start = lane * self.stride + self.frame(lane);
        &mut self.memory[start + place.start..start + place.end]
    }

    fn current(&self, lane: usize) -> Option<Activation> {
        self.lanes.get(lane)?.calls.last().copied()
    }

    fn grow(&mut self, used: usize) {
        self.used = self.used.max(used);
        if used > self.stride {
            let (old, new) = (self.stride, used.next_power_of_two().max(FRAME_ALIGN));
            self.memory.resize(LANES * new);
            for lane in (1..LANES).rev() {
                self.memory.copy_within(lane * old..(lane + 1) * old, lane * new);
            }
            self.stride = new;
        }
    }

    /// Copies values from one of a lane's frames to another.
    fn pass(&mut self, lane: usize, from: (usize, &[Range<usize>]), to: (usize, &[Range<usize>])) {
        let memory = &mut self.memory[lane * self.stride..];
        for (source, target) in from.1.iter().zip(to.1) {
            let start = from.0 + source.start;
            memory.copy_within(start..start + source.len().min(target.len()), to.0 + target.start);
        }
    }
}

impl Turn<'_> {
    pub fn call(&mut self, op: &Op, call: &Call, group: Group) -> Step {
        let functions = &self.launch.kernel.functions;
        if let Callee::Function(function) = call.callee {
            members(group.mask).try_for_each(|lane| self.enter(lane, function, call, group.op))?;
            return self.repeat(group, functions[function].entry);
        }
        for lane in members(group.mask) {
            let lone = Group { mask: 1 << lane, ..group };
            match call.callee {
                Callee::Print => self.print(lane, call, group.op)?,
                Callee::Allocate => self.allocate(lane, call),
                Callee::Free => self.free(lane, call, group.op)?,
                Callee::FailAssertion => return Err(self.fail_assertion(lane, call, group.op)?),
                _ => {
                    let pointer = self.warp.registers.get(op.operands[0], lane);
                    let found =
                        functions.iter().position(|it| FUNCTION_POINTERS + it.id as u64 == pointer);
                    let Some(function @ 1..) = found else {
                        let deed =
                            format!("called address {pointer:#x}, where there is no function");
                        return Err(self.fault(lane, group.op, deed));
                    };
                    self.enter(lane, function, call, group.op)?;
                    self.repeat(lone, functions[function].entry)?;
                    continue;
                }
            }
            self.warp.lanes.make_ready(lone.next());
        }
        Ok(())
    }

    pub fn leave(&mut self, mask: Mask) {
        let (kernel, warp) = (self.launch.kernel, &mut *self.warp);
        for lane in members(mask) {
            let stack = &mut warp.stacks.lanes[lane];
            let Activation { function, frame, old_top, call: at } =
                stack.calls.pop().expect("it was called");
            let callee = &kernel.functions[function];
            stack.top = old_top;
            stack.depths[function] -= 1;
            if stack.depths[function] > 0 {
                let saved = stack.saved.drain(stack.saved.len() - callee.registers.len()..);
                for (&register, value) in callee.registers.iter().zip(saved) {
                    warp.registers.set(register, lane, value);
                }
            }
            if let Action::Call(call) = &kernel.ops[at].action {
                let caller = warp.stacks.frame(lane);
                warp.stacks.pass(lane, (frame, &callee.results), (caller, &call.results));
            }
            warp.lanes.make_ready(Group { op: at + 1, mask: 1 << lane });
        }
    }

    pub fn set_stack_top(&mut self, op: &Op, group: Group) -> Step {
        for lane in members(group.mask) {
            let (top, stacks) =
                (self.warp.registers.get(op.operands[0], lane), &mut self.warp.stacks);
            // Each call takes some stack, which bounds their depth.
            if !(stacks.frame(lane) as u64..=limits::LOCAL_BYTES as u64).contains(&top) {
                return Err(self.fault(lane, group.op, "ran out of stack in `alloca`"));
            }
            stacks.lanes[lane].top = top as usize;
            stacks.grow(top as usize);
        }
        Ok(())
    }

    fn enter(&mut self, lane: usize, function: usize, call: &Call, at: usize) -> Step {
        let (functions, stacks) = (&self.launch.kernel.functions, &mut self.warp.stacks);
        let (old_frame, old_top) = (stacks.frame(lane), stacks.top(lane));
        let frame = (old_top + 1).next_multiple_of(FRAME_ALIGN);
        let (callee, stack) = (&functions[function], &mut stacks.lanes[lane]);
        if frame + callee.frame_bytes + size_of_val(&stack.saved[..]) > limits::LOCAL_BYTES {
            let deed = format!("ran out of stack in a call of `{}`", callee.name);
            return Err(self.fault(lane, at, deed));
        }
        if stack.depths[function] > 0 {
            stack
                .saved
                .extend(callee.registers.iter().map(|&it| self.warp.registers.get(it, lane)));
        }
        stack.depths[function] += 1;
        stack.calls.push(Activation { function, frame, old_top, call: at });
        stack.top = frame + callee.frame_bytes;
        stacks.grow(frame + callee.frame_bytes);
        stacks.pass(lane, (old_frame, &call.arguments), (frame, &callee.parameters));
        Ok(())
    }
}
