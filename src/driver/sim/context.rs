//! What a simulated context owns, and the checks that its calls share.

use std::collections::{HashMap, HashSet};
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread::{self, ThreadId};

use parking_lot::MutexGuard;

use super::Call;
use super::crew::Crew;
use super::graph::{Capture, Replay};
use super::lanes::Status;
use super::machine::{Machine, State};
use super::memory::Block;
use super::module::{Console, Kernel, LoadedModule};
use super::order::Point;
use super::work::{Shape, Span, Work};
use crate::driver::{Function, Graph, Module, Stream, code};
use crate::error::{Error, Result};
use crate::plan::{Mode, Space};

pub(super) struct SimContext {
    pub seat: Seat,
    pub console: Arc<Console>,
    /// Device and pinned memory, by address.
    pub blocks: HashMap<u64, Arc<Block>>,
    /// The lane of each stream.
    pub streams: HashMap<Stream, usize>,
    pub modules: HashMap<Module, LoadedModule>,
    pub kernels: HashMap<Function, Kernel>,
    pub graphs: HashMap<Graph, Replay>,
    /// The devices that it has enabled peer access to.
    pub peers: HashSet<usize>,
}

/// Where a context stands in the machine.
pub(super) struct Seat {
    pub machine: Arc<Machine>,
    pub id: u64,
    pub device: usize,
    thread: ThreadId,
}

/// A call in progress. It holds the machine's lock.
pub(super) struct Visit<'a> {
    pub state: MutexGuard<'a, State>,
    seat: &'a Seat,
    call: Call,
}

impl SimContext {
    pub fn open(machine: Arc<Machine>, device: usize) -> Result<SimContext> {
        let id = machine.lock().new_id();
        let seat = Seat { machine, id, device, thread: thread::current().id() };
        let console = Arc::<Console>::default();
        let mut state = seat.enter(Call::Open)?.state;
        state.crew.start(&seat.machine)?;
        state.contexts.insert(id, (device, console.clone()));
        state.report.live_handles += 1;
        drop(state);
        let (blocks, streams, modules, kernels, graphs, peers) = Default::default();
        Ok(SimContext { seat, console, blocks, streams, modules, kernels, graphs, peers })
    }

    pub fn print_output(&self) {
        let text = std::mem::take(&mut *self.console.output.lock());
        if !text.is_empty() {
            // As with a GPU's driver, nobody is told if standard output is closed.
            let _ = std::io::stdout().write_all(&text);
        }
    }
}

impl Seat {
    /// The one point that every call passes, where it is counted and may be made to fail.
    pub fn enter(&self, call: Call) -> Result<Visit<'_>> {
        self.enter_for(call, 0)
    }

    /// The same for a call that allocates this many bytes.
    pub fn enter_for(&self, call: Call, bytes: u64) -> Result<Visit<'_>> {
        let mut visit = Visit { state: self.machine.lock(), seat: self, call };
        visit.state.report.count_call(call);
        if thread::current().id() != self.thread {
            return Err(
                visit.refuse(code::INVALID_CONTEXT, "the context belongs to another thread")
            );
        }
        visit.check_card(self.device)?;
        match (visit.state.faults.count(call), call) {
            (None, _) | (Some(code::PEER_ACCESS_ALREADY_ENABLED), Call::EnablePeer) => Ok(visit),
            (Some(code::OUT_OF_MEMORY), Call::Allocate | Call::AllocatePinned) => {
                Err(Error::OutOfMemory {
                    device: (call == Call::Allocate).then_some(self.device),
                    bytes,
                })
            }
            (Some(code), _) => Err(visit.inject(code)),
        }
    }
}

impl Visit<'_> {
    /// The error of a call that is not to blame for it.
    pub fn fail(&self, code: i32, message: &str) -> Error {
        Error::Driver {
            device: self.seat.device,
            call: self.call.name(),
            code,
            message: message.into(),
        }
    }

    /// The error of a call that breaks the contract. It is reported too, in case it is swallowed.
    pub fn refuse(&mut self, code: i32, message: &str) -> Error {
        let error = self.fail(code, message);
        self.state.report.violation(error.to_string());
        error
    }

    pub fn inject(&mut self, code: i32) -> Error {
        let error = self.fail(code, "an injected fault");
        if code::is_sticky(code) {
            let (cause, by_kernel) = (error.to_string(), code::is_kernel_fault(code));
            self.seat.machine.latch(&mut self.state, self.seat.device, cause, by_kernel);
        }
        self.check_card(self.seat.device).err().unwrap_or(error)
    }

    /// Gives the card's fault, if it has one, once no copy of that card can write any more.
    pub fn check_card(&mut self, device: usize) -> Result<()> {
        let Some(fault) = self.state.devices[device].fault.clone() else { return Ok(()) };
        self.seat.machine.progress.wait_while(&mut self.state, |state| {
            let mut copying = state.lanes.all.iter().filter(|lane| lane.status == Status::Copying);
            copying.any(|lane| state.topology.same_card(lane.device, device))
        });
        Err(fault)
    }

    /// Checks the result of looking up a handle of this kind.
    pub fn known<T>(&mut self, found: Option<T>, kind: &str) -> Result<T> {
        found.ok_or_else(|| {
            self.refuse(
                code::INVALID_HANDLE,
                &format!("the {kind} is gone, or is another context's"),
            )
        })
    }

    pub fn lane(&mut self, streams: &HashMap<Stream, usize>, stream: Stream) -> Result<usize> {
        self.known(streams.get(&stream).copied(), "stream")
    }

    /// The capture that the stream with this lane takes part in, and its branch there.
    pub fn capture(&mut self, lane: usize) -> Option<(&mut Capture, usize)> {
        let mut captures = self.state.captures.iter_mut();
        captures.find_map(|capture| capture.branch(lane).map(|branch| (capture, branch)))
    }

    /// Refuses what cannot be captured, which also spoils the capture.
    pub fn forbid_capture(&mut self, lane: usize, what: &str) -> Result<()> {
        let Some((capture, _)) = self.capture(lane) else { return Ok(()) };
        capture.is_invalid = true;
        Err(self.refuse(code::CAPTURE_UNSUPPORTED, &format!("{what} while the stream is captured")))
    }

    pub fn is_pageable(&self, space: Space, address: u64) -> bool {
        space == Space::Host && self.state.memory.containing(address).is_none()
    }

    /// Finds device or pinned memory, which a device with these peers must be able to reach.
    pub fn span(
        &mut self,
        peers: &HashSet<usize>,
        space: Space,
        shape: Shape,
        mode: Mode,
    ) -> Result<Span> {
        let holds_all = |block: &&Arc<Block>| {
            block.space == space && shape.end().is_some_and(|end| end <= block.addresses.end)
        };
        let Some(block) = self.state.memory.containing(shape.start).filter(holds_all).cloned()
        else {
            let message = format!(
                "the memory at {:#x} is not inside one allocation of {space:?}",
                shape.start
            );
            return Err(self.refuse(code::INVALID_VALUE, &message));
        };
        if let Space::Device(home) = space
            && !self.state.topology.same_card(home, self.seat.device)
            && !peers.contains(&home)
        {
            let message = format!("the memory is on device {home}, and peer access is not enabled");
            return Err(self.refuse(code::PEER_ACCESS_NOT_ENABLED, &message));
        }
        Ok(Span { block, shape, mode })
    }

    /// Captures the work, or enqueues it.
    pub fn submit(&mut self, lane: usize, work: Work) {
        let work = Arc::new(work);
        match self.capture(lane) {
            Some((capture, branch)) => capture.add(branch, work),
            None => {
                self.state.enqueue(lane, &work);
                self.dispatch();
            }
        }
    }

    pub fn dispatch(&mut self) {
        self.seat.machine.dispatch(&mut self.state);
    }

    /// Blocks until all that is in a lane has ended.
    pub fn synchronize(&mut self, lane: usize) -> Result<()> {
        let (end, clock) = (self.state.lanes.end(lane), self.state.lanes.all[lane].clock.clone());
        self.seat
            .machine
            .progress
            .wait_while(&mut self.state, |state| !state.lanes.has_reached(end));
        self.state.host.join(&clock);
        self.check_card(self.seat.device)
    }
}

impl Drop for SimContext {
    fn drop(&mut self) {
        let Seat { machine, id, .. } = &self.seat;
        let mut guard = machine.lock();
        let state = &mut *guard;
        self.console.stop.store(true, Ordering::Relaxed);

        // Nobody need have watched the work end, so here only what is really pending is a breach.
        let has_ended = |state: &State, point: Point| {
            state.lanes.has_reached(point) || state.lanes.all[point.lane].is_abandoned
        };
        for block in self.blocks.values() {
            state.release(block, has_ended);
            state.report.usage(block.space).live -= block.bytes();
        }
        for block in self.modules.values().flat_map(|module| &module.blocks) {
            state.release(block, has_ended);
        }

        state
            .captures
            .retain(|capture| !self.streams.values().any(|&lane| capture.branch(lane).is_some()));
        for &lane in
            self.streams.values().chain(self.graphs.values().flat_map(|graph| &graph.lanes))
        {
            state.lanes.all[lane].is_released = true;
        }
        for lane in 0..state.lanes.all.len() {
            if state.lanes.all[lane].context == *id {
                state.lanes.all[lane].is_closed = true;
                state.host.include(state.lanes.end(lane));
            }
        }
        let events = state.events.extract_if(|_, event| event.context == *id).count();
        state.report.live_handles -=
            1 + events + self.streams.len() + self.modules.len() + self.graphs.len();
        state.contexts.remove(id);
        machine.lane_is_dead.notify_all();
        machine.dispatch(state);

        let dismissed = state.contexts.is_empty().then(|| state.crew.dismiss(machine));
        drop(guard);
        dismissed.into_iter().for_each(Crew::join);
        self.print_output();
    }
}
