//! The driver's calls, as the simulator answers them.

use std::ops::Range;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::Call;
use super::context::{SimContext, Visit};
use super::graph::Capture;
use super::interpreter::Program;
use super::lanes::Step;
use super::machine::{EventState, Record, State};
use super::memory::Block;
use super::module::{Invocation, LoadedModule};
use super::order::Point;
use super::work::{self, Action, Shape, Span, Work};
use crate::driver::{
    Context, Event, Function, Graph, Image, Launch, LoadedKernel, Module, Stream, code,
};
use crate::error::{Error, Result};
use crate::plan::{Mode, Place, Space, Transfer};

static A_FILL: LazyLock<Arc<str>> = LazyLock::new(|| "a fill".into());
static A_COPY: LazyLock<Arc<str>> = LazyLock::new(|| "a copy".into());

impl Context for SimContext {
    fn allocate(&mut self, bytes: u64) -> Result<u64> {
        self.allocate_in(Space::Device(self.seat.device), bytes)
    }

    fn free(&mut self, address: u64) -> Result<()> {
        let mut visit = self.seat.enter(Call::Free)?;
        let block = self.blocks.get(&address).filter(|block| block.space != Space::Host);
        let block = visit.known(block, "allocation")?;
        visit.state.release(block, host_knows);
        visit.state.report.usage(block.space).live -= block.bytes();
        block.poison();
        self.blocks.remove(&address);
        Ok(())
    }

    fn available_memory(&mut self) -> Result<u64> {
        Ok(self.seat.enter(Call::AvailableMemory)?.state.available_memory(self.seat.device))
    }

    fn allocate_pinned(&mut self, bytes: u64) -> Result<u64> {
        self.allocate_in(Space::Host, bytes)
    }

    /// A GPU takes it as a hint, so no schedule is ruled out.
    fn set_priority(&mut self, _: i32) {}

    fn create_stream(&mut self) -> Result<Stream> {
        let mut state = self.seat.enter(Call::CreateStream)?.state;
        let stream = Stream(state.new_id());
        self.streams.insert(stream, state.lanes.create(self.seat.device, self.seat.id));
        state.report.live_handles += 1;
        Ok(stream)
    }

    fn destroy_stream(&mut self, stream: Stream) -> Result<()> {
        let mut visit = self.seat.enter(Call::DestroyStream)?;
        let lane = visit.lane(&self.streams, stream)?;
        visit.forbid_capture(lane, "it cannot be destroyed")?;
        self.streams.remove(&stream);
        visit.state.lanes.all[lane].is_released = true;
        visit.state.report.live_handles -= 1;
        Ok(())
    }

    fn abandon(&mut self, stream: Stream) {
        if let Some(&lane) = self.streams.get(&stream) {
            self.seat.machine.lock().lanes.all[lane].is_abandoned = true;
        }
    }

    fn create_event(&mut self, timed: bool) -> Result<Event> {
        let mut state = self.seat.enter(Call::CreateEvent)?.state;
        let (event, context, device) = (Event(state.new_id()), self.seat.id, self.seat.device);
        state.events.insert(event, EventState { context, device, is_timed: timed, record: None });
        state.report.live_handles += 1;
        Ok(event)
    }

    fn destroy_event(&mut self, event: Event) -> Result<()> {
        let mut visit = self.seat.enter(Call::DestroyEvent)?;
        self.own_event(&mut visit, event)?;
        visit.state.events.remove(&event);
        visit.state.report.live_handles -= 1;
        Ok(())
    }

    fn record(&mut self, event: Event, stream: Stream) -> Result<()> {
        let mut visit = self.seat.enter(Call::Record)?;
        let is_timed = self.own_event(&mut visit, event)?;
        let lane = visit.lane(&self.streams, stream)?;
        let record = match visit.capture(lane) {
            Some((capture, branch)) => {
                Record::Captured { capture: capture.id, clock: capture.clock(branch) }
            }
            None => {
                let time = is_timed.then(Arc::default);
                let point = visit.state.lanes.push(lane, Step::Mark(time.clone()));
                Record::Live { point, clock: visit.state.lanes.all[lane].clock.clone(), time }
            }
        };
        visit.state.events.entry(event).and_modify(|event| event.record = Some(record));
        visit.dispatch();
        Ok(())
    }

    fn wait(&mut self, stream: Stream, event: Event) -> Result<()> {
        let mut visit = self.seat.enter(Call::Wait)?;
        let lane = visit.lane(&self.streams, stream)?;
        match latest_record(&mut visit, event)? {
            Record::Live { point, clock, .. } => {
                visit.forbid_capture(lane, "work from outside cannot be waited for")?;
                visit.state.lanes.wait(lane, point, &clock);
                visit.dispatch();
            }
            Record::Captured { capture: id, clock } => {
                if visit.capture(lane).is_some_and(|(capture, _)| capture.id != id) {
                    visit.forbid_capture(lane, "another capture cannot be waited for")?;
                }
                match visit.state.captures.iter_mut().find(|capture| capture.id == id) {
                    Some(capture) => capture.wait(lane, &clock),
                    None => {
                        return Err(
                            visit.refuse(code::INVALID_VALUE, "the event's capture has ended")
                        );
                    }
                }
            }
        }
        Ok(())
    }

    fn is_complete(&mut self, event: Event) -> Result<bool> {
        let mut visit = self.seat.enter(Call::IsComplete)?;
        let Record::Live { point, clock, .. } = latest_record(&mut visit, event)? else {
            return Err(
                visit.refuse(code::CAPTURE_UNSUPPORTED, "the event was recorded in a capture")
            );
        };
        let device = visit.state.events[&event].device;
        visit.check_card(device)?;
        let is_complete = visit.state.lanes.has_reached(point);
        if is_complete {
            visit.state.host.join(&clock);
        }
        Ok(is_complete)
    }

    fn elapsed(&mut self, start: Event, end: Event) -> Result<Duration> {
        let mut visit = self.seat.enter(Call::Elapsed)?;
        let mut time_of = |event| -> Result<Instant> {
            self.own_event(&mut visit, event)?;
            let Record::Live { time: Some(time), .. } = latest_record(&mut visit, event)? else {
                return Err(visit.refuse(code::INVALID_HANDLE, "the event is not timed"));
            };
            time.get()
                .copied()
                .ok_or_else(|| visit.refuse(code::NOT_READY, "the event is not complete"))
        };
        Ok(time_of(end)?.saturating_duration_since(time_of(start)?))
    }

    fn synchronize(&mut self, stream: Stream) -> Result<()> {
        let mut visit = self.seat.enter(Call::Synchronize)?;
        let lane = visit.lane(&self.streams, stream)?;
        visit.forbid_capture(lane, "it cannot be waited for")?;
        visit.synchronize(lane)?;
        drop(visit);
        self.print_output();
        Ok(())
    }

    fn synchronize_all(&mut self) -> Result<()> {
        let mut visit = self.seat.enter(Call::Synchronize)?;
        for index in 0..visit.state.lanes.all.len() {
            let lane = &visit.state.lanes.all[index];
            if lane.context == self.seat.id && !lane.is_abandoned {
                visit.synchronize(index)?;
            }
        }
        Ok(())
    }

    fn enable_peer(&mut self, peer: usize) -> Result<()> {
        let (mut visit, device) = (self.seat.enter(Call::EnablePeer)?, self.seat.device);
        match visit.state.faults.enable_peer(device, peer) {
            None | Some(code::PEER_ACCESS_ALREADY_ENABLED) => {}
            Some(code) => return Err(visit.inject(code)),
        }
        if !visit.state.topology.link(device, peer).peer_access {
            return Err(
                visit.fail(code::PEER_ACCESS_UNSUPPORTED, "these cards have no peer access")
            );
        }
        self.peers.insert(peer);
        Ok(())
    }

    unsafe fn zero(&mut self, stream: Stream, addresses: Range<u64>) -> Result<()> {
        let (mut visit, device) = (self.seat.enter(Call::Zero)?, self.seat.device);
        let lane = visit.lane(&self.streams, stream)?;
        if !addresses.is_empty() {
            let shape = Shape::flat(addresses.start, addresses.end - addresses.start);
            let spans =
                [visit.span(&self.peers, Space::Device(device), shape, Mode::Write)?].into();
            visit.submit(
                lane,
                Work { device, name: A_FILL.clone(), action: Action::Zero(addresses), spans },
            );
        }
        Ok(())
    }

    unsafe fn copy(&mut self, stream: Stream, transfer: &Transfer) -> Result<()> {
        let (mut visit, device) = (self.seat.enter(Call::Copy)?, self.seat.device);
        let lane = visit.lane(&self.streams, stream)?;
        let (mut transfer, Transfer { from, to, .. }) = (*transfer, *transfer);
        if ![from.space, to.space].contains(&Space::Device(device)) {
            return Err(
                visit.refuse(code::INVALID_VALUE, "neither end of the copy is on this device")
            );
        }
        if transfer.rows == 0 || transfer.row_bytes == 0 {
            return Ok(());
        }
        let [source, target] = Shape::ends(&transfer);
        let mut spans = SmallVec::new();
        for (place, shape, mode) in [(from, source, Mode::Read), (to, target, Mode::Write)] {
            if !visit.is_pageable(place.space, place.address) {
                spans.push(visit.span(&self.peers, place.space, shape, mode)?);
            }
        }
        // As under CUDA, pageable memory is read during the call, and written before it returns.
        // A graph uses it when it runs.
        let is_live = visit.capture(lane).is_none();
        if is_live && visit.is_pageable(from.space, from.address) {
            // SAFETY: the caller vouches for the source.
            spans.push(unsafe { take_snapshot(&mut transfer)? });
        }
        visit.submit(
            lane,
            Work { device, name: A_COPY.clone(), action: Action::Copy(transfer), spans },
        );
        if is_live && visit.is_pageable(to.space, to.address) {
            visit.synchronize(lane)
        } else {
            Ok(())
        }
    }

    fn load(&mut self, image: &Image) -> Result<(Module, Vec<LoadedKernel>)> {
        drop(self.seat.enter(Call::Load)?);
        let Some(text) = image.text() else {
            let reason = "the simulator runs PTX, and cannot run a cubin or a fatbin".into();
            return Err(Error::Module { reason });
        };
        let code = host_block(Space::Device(self.seat.device), 1)?;
        let loaded = LoadedModule::new(Program::compile(text)?, code);
        let mut state = self.seat.machine.lock();
        let kernels = loaded.kernels(|kernel| {
            let function = Function(state.new_id());
            self.kernels.insert(function, kernel);
            function
        });
        let module = Module(state.new_id());
        self.modules.insert(module, loaded);
        state.report.live_handles += 1;
        Ok((module, kernels))
    }

    fn unload(&mut self, module: Module) -> Result<()> {
        let mut visit = self.seat.enter(Call::Unload)?;
        for block in visit.known(self.modules.remove(&module), "module")?.blocks {
            visit.state.release(&block, host_knows);
        }
        self.kernels.retain(|_, kernel| !kernel.code.is_freed());
        visit.state.report.live_handles -= 1;
        Ok(())
    }

    fn variable(&mut self, module: Module, name: &str) -> Result<Option<Range<u64>>> {
        let mut visit = self.seat.enter(Call::Variable)?;
        let loaded = visit.known(self.modules.get_mut(&module), "module")?;
        Ok(loaded.variable(name, Space::Device(self.seat.device), &mut visit.state.memory))
    }

    unsafe fn launch(&mut self, stream: Stream, launch: &Launch<'_>) -> Result<()> {
        let (mut visit, device) = (self.seat.enter(Call::Launch)?, self.seat.device);
        let lane = visit.lane(&self.streams, stream)?;
        let kernel = visit.known(self.kernels.get(&launch.function), "kernel")?;
        let shape = Shape::flat(kernel.code.addresses.start, 1);
        let mut spans: SmallVec<_, _> =
            [Span { block: kernel.code.clone(), shape, mode: Mode::Read }].into();
        for access in launch.accesses.iter().filter(|access| access.bytes > 0) {
            let shape = Shape::flat(access.place.address, access.bytes);
            spans.push(visit.span(&self.peers, access.place.space, shape, access.mode)?);
            visit.state.memory.note_view(access);
        }
        visit.state.crew.start_pool()?;
        let action = Action::Launch(Invocation::new(kernel.clone(), launch, self.console.clone()));
        visit.submit(lane, Work { device, name: kernel.name.clone(), action, spans });
        Ok(())
    }

    fn begin_capture(&mut self, stream: Stream) -> Result<()> {
        let mut visit = self.seat.enter(Call::BeginCapture)?;
        let lane = visit.lane(&self.streams, stream)?;
        visit.forbid_capture(lane, "a capture cannot begin")?;
        let capture = Capture::begin(visit.state.new_id(), lane);
        visit.state.captures.push(capture);
        Ok(())
    }

    fn end_capture(&mut self, stream: Stream) -> Result<Graph> {
        // First, as the capture must end even if the call is made to fail.
        let capture = self.streams.get(&stream).and_then(|&lane| {
            let captures = &mut self.seat.machine.lock().captures;
            captures.extract_if(.., |capture| capture.branch(lane) == Some(0)).next()
        });
        let mut visit = self.seat.enter(Call::EndCapture)?;
        let capture = visit.known(capture, "capture")?;
        if capture.is_invalid {
            return Err(visit.fail(code::CAPTURE_INVALIDATED, "an earlier call spoilt the capture"));
        }
        if !capture.is_joined() {
            return Err(
                visit.fail(code::CAPTURE_UNJOINED, "a stream of the capture was not waited for")
            );
        }
        let graph = Graph(visit.state.new_id());
        self.graphs.insert(graph, capture.instantiate(&mut visit.state));
        visit.state.report.live_handles += 1;
        Ok(graph)
    }

    unsafe fn launch_graph(&mut self, stream: Stream, graph: Graph) -> Result<()> {
        let mut visit = self.seat.enter(Call::LaunchGraph)?;
        let lane = visit.lane(&self.streams, stream)?;
        visit.forbid_capture(lane, "a graph cannot be launched")?;
        let replay = visit.known(self.graphs.get(&graph), "graph")?;
        if let Some(work) = replay.stale_work() {
            let message = format!("the memory or the module of {} in the graph is gone", work.name);
            return Err(visit.refuse(code::INVALID_VALUE, &message));
        }
        replay.launch(&mut visit.state, lane);
        visit.dispatch();
        Ok(())
    }

    fn destroy_graph(&mut self, graph: Graph) -> Result<()> {
        let mut visit = self.seat.enter(Call::DestroyGraph)?;
        for lane in visit.known(self.graphs.remove(&graph), "graph")?.lanes {
            visit.state.lanes.all[lane].is_released = true;
        }
        visit.state.report.live_handles -= 1;
        Ok(())
    }
}

impl SimContext {
    fn allocate_in(&mut self, space: Space, bytes: u64) -> Result<u64> {
        let device = (space != Space::Host).then_some(self.seat.device);
        let call = if device.is_some() { Call::Allocate } else { Call::AllocatePinned };
        let mut visit = self.seat.enter_for(call, bytes)?;
        if bytes == 0 {
            return Err(visit.refuse(code::INVALID_VALUE, "an allocation cannot be empty"));
        }
        let state = &mut *visit.state;
        let pinnable = state.memory.pinned_limit.saturating_sub(state.report.pinned_bytes.live);
        let fits = bytes <= device.map_or(pinnable, |device| state.available_memory(device));
        let block = fits.then(|| Block::allocate(space, bytes)).flatten();
        let block = state.memory.insert(block.ok_or(Error::OutOfMemory { device, bytes })?);
        state.report.usage(space).grow(bytes);
        let address = block.addresses.start;
        self.blocks.insert(address, block);
        Ok(address)
    }

    /// Refuses an event of another context, and tells whether it is timed.
    fn own_event(&self, visit: &mut Visit<'_>, event: Event) -> Result<bool> {
        let own = visit.state.events.get(&event).filter(|event| event.context == self.seat.id);
        let is_timed = own.map(|event| event.is_timed);
        visit.known(is_timed, "event")
    }
}

fn host_knows(state: &State, point: Point) -> bool {
    state.host.covers(point)
}

/// A GPU takes an event that was never recorded for complete, which hides a missing record.
fn latest_record(visit: &mut Visit<'_>, event: Event) -> Result<Record> {
    let record = visit.state.events.get(&event).map(|event| event.record.clone());
    let record = visit.known(record, "event")?;
    record.ok_or_else(|| visit.refuse(code::INVALID_VALUE, "the event has not been recorded"))
}

/// A block for the simulator's own use, which counts towards no limit.
fn host_block(space: Space, bytes: u64) -> Result<Block> {
    Block::allocate(space, bytes).ok_or(Error::OutOfMemory { device: None, bytes })
}

/// Makes `transfer` read from a copy of its source, which the span keeps alive.
///
/// # Safety
/// The source must be host memory that can be read now.
unsafe fn take_snapshot(transfer: &mut Transfer) -> Result<Span> {
    let block = Arc::new(host_block(Space::Host, transfer.bytes())?);
    let snapshot = Place { space: Space::Host, address: block.addresses.start };
    // SAFETY: the block is new and large enough. The source is passed on to the caller.
    unsafe { work::copy(&Transfer { to: snapshot, to_pitch: transfer.row_bytes, ..*transfer }) };
    (transfer.from, transfer.from_pitch) = (snapshot, transfer.row_bytes);
    // Nothing else knows the block, so none of its bytes need be watched for conflicts.
    Ok(Span { block, shape: Shape::NOTHING, mode: Mode::Read })
}
