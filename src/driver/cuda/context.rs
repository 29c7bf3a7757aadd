//! The driver's calls, one for one, and the list of what they made.

use std::collections::HashSet;
use std::ffi::{CString, c_uint, c_void};
use std::ops::Range;
use std::ptr::{null_mut, without_provenance_mut};
use std::sync::Arc;
use std::time::Duration;

use cust::sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
use cust::sys::{self, CUcontext, CUevent_flags, CUgraph, CUstream_flags};
use rustc_hash::FxHashMap;

use super::copy;
use super::failure::{Failure, call, query};
use super::machine::Machine;
use super::module::{self, Refusal};
use crate::driver::{
    Context, Event, Function, Graph, Image, Launch, LoadedKernel, Module, Stream, code,
};
use crate::error::{Error, Result};
use crate::plan::Transfer;

const OPERATING_SYSTEM: i32 = 304;
const NOT_FOUND: i32 = 500;
const LAUNCH_PARAM_BUFFER_POINTER: usize = 1;
const LAUNCH_PARAM_BUFFER_SIZE: usize = 2;

pub(super) struct CudaContext {
    machine: Arc<Machine>,
    device: usize,
    /// Null until it has been made.
    raw: CUcontext,
    /// What was current on this thread before, and will be again.
    previous: CUcontext,
    priority: i32,
    made: Made,
}

/// A primary context outlives us, so each thing in it must be released by itself.
#[derive(Default)]
struct Made {
    memory: HashSet<u64>,
    pinned: Vec<*mut c_void>,
    streams: HashSet<Stream>,
    captures: HashSet<Stream>,
    events: HashSet<Event>,
    modules: HashSet<Module>,
    /// Each kernel's module, and where its last parameter ends.
    kernels: FxHashMap<Function, (Module, usize)>,
    graphs: HashSet<Graph>,
}

impl CudaContext {
    pub fn open(machine: Arc<Machine>, device: usize) -> Result<CudaContext> {
        // SAFETY: a plain query.
        let previous =
            unsafe { query!(sys::cuCtxGetCurrent()) }.map_err(|failure| failure.on(device))?;
        machine.enter();
        let mut context = CudaContext {
            machine,
            device,
            raw: null_mut(),
            previous,
            priority: 0,
            made: Made::default(),
        };
        context.raw =
            context.machine.seats[device].context().map_err(|failure| context.error(failure))?;
        // Otherwise a capture by the application could forbid this thread to allocate or to poll.
        let mut mode = CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: it sets a flag of this thread.
        context.run(|| unsafe { call!(sys::cuThreadExchangeStreamCaptureMode(&mut mode)) })?;
        Ok(context)
    }

    /// Makes calls with this context current, as a user's closure may have left another.
    fn run<T>(&self, calls: impl FnOnce() -> Result<T, Failure>) -> Result<T> {
        if let Some(fault) = self.machine.seats[self.device].fault.get() {
            return Err(fault.clone());
        }
        self.make_current().and_then(|()| calls()).map_err(|failure| self.error(failure))
    }

    fn make_current(&self) -> Result<(), Failure> {
        // SAFETY: the machine keeps the context until its last user has left.
        unsafe {
            if query!(sys::cuCtxGetCurrent())? == self.raw {
                Ok(())
            } else {
                call!(sys::cuCtxSetCurrent(self.raw))
            }
        }
    }

    fn error(&self, failure: Failure) -> Error {
        // An event or a copy may pass on another card's fault, so ask this one.
        let is_dead =
            || self.raw.is_null() || free_memory().is_err_and(|own| code::is_sticky(own.code));
        if code::is_sticky(failure.code) && is_dead() {
            self.machine.latch(self.device, failure)
        } else {
            failure.on(self.device)
        }
    }
}

fn free_memory() -> Result<u64, Failure> {
    // SAFETY: a plain query.
    unsafe { query!(sys::cuMemGetInfo_v2(&mut 0)) }.map(|bytes: usize| bytes as u64)
}

/// Turns a failure with one of these codes into `None`.
fn unless<T>(codes: &[i32], result: Result<T, Failure>) -> Result<Option<T>, Failure> {
    match result {
        Err(failure) if codes.contains(&failure.code) => Ok(None),
        result => result.map(Some),
    }
}

unsafe fn end_capture(stream: Stream) -> Result<CUgraph, Failure> {
    let mut graph = null_mut();
    // SAFETY: the caller has a stream.
    unsafe { call!(sys::cuStreamEndCapture(stream.0 as _, &mut graph)) }.map(|()| graph)
}

// A handle that the trait is given is one that a context made and that has not been destroyed, or
// a stream that the application vouches for. That is what "a live handle" means below.
impl Context for CudaContext {
    fn allocate(&mut self, bytes: u64) -> Result<u64> {
        // SAFETY: it touches no existing memory.
        let allocate = || unsafe { query!(sys::cuMemAlloc_v2(bytes as usize)) };
        let address = self.run(|| unless(&[code::OUT_OF_MEMORY], allocate()))?;
        let address = address.ok_or(Error::OutOfMemory { device: Some(self.device), bytes })?;
        self.made.memory.insert(address);
        Ok(address)
    }

    fn free(&mut self, address: u64) -> Result<()> {
        // Otherwise it stays listed, and the drop tries again.
        if !self.machine.is_stuck() {
            // SAFETY: a live handle.
            self.run(|| unsafe { call!(sys::cuMemFree_v2(address)) })?;
            self.made.memory.remove(&address);
        }
        Ok(())
    }

    fn available_memory(&mut self) -> Result<u64> {
        self.run(free_memory)
    }

    fn allocate_pinned(&mut self, bytes: u64) -> Result<u64> {
        let flags = sys::CU_MEMHOSTALLOC_PORTABLE | sys::CU_MEMHOSTALLOC_DEVICEMAP;
        // SAFETY: it touches no existing memory.
        let allocate = || unsafe { query!(sys::cuMemHostAlloc(bytes as usize, flags)) };
        let pointer = self.run(|| unless(&[code::OUT_OF_MEMORY, OPERATING_SYSTEM], allocate()))?;
        let pointer: *mut c_void = pointer.ok_or(Error::OutOfMemory { device: None, bytes })?;
        self.made.pinned.push(pointer);
        Ok(pointer.expose_provenance() as u64)
    }

    fn set_priority(&mut self, priority: i32) {
        // The driver's numbers fall as the priority rises, and it clamps them to the card's range.
        self.priority = priority.saturating_neg();
    }

    fn create_stream(&mut self) -> Result<Stream> {
        let flags = CUstream_flags::CU_STREAM_NON_BLOCKING as c_uint;
        // SAFETY: it touches no existing memory.
        let create = || unsafe { query!(sys::cuStreamCreateWithPriority(flags, self.priority)) };
        let stream = Stream(self.run(create)? as u64);
        self.made.streams.insert(stream);
        Ok(stream)
    }

    fn destroy_stream(&mut self, stream: Stream) -> Result<()> {
        // SAFETY: a live handle.
        self.run(|| unsafe { self.machine.destroy_stream(stream) })?;
        self.made.streams.remove(&stream);
        Ok(())
    }

    fn abandon(&mut self, stream: Stream) {
        self.machine.abandon(stream);
    }

    fn create_event(&mut self, timed: bool) -> Result<Event> {
        let flags = if timed {
            CUevent_flags::CU_EVENT_DEFAULT
        } else {
            CUevent_flags::CU_EVENT_DISABLE_TIMING
        };
        // SAFETY: it touches no existing memory.
        let event =
            Event(self.run(|| unsafe { query!(sys::cuEventCreate(flags as c_uint)) })? as u64);
        self.made.events.insert(event);
        Ok(event)
    }

    fn destroy_event(&mut self, event: Event) -> Result<()> {
        // SAFETY: a live handle.
        self.run(|| unsafe { call!(sys::cuEventDestroy_v2(event.0 as _)) })?;
        self.made.events.remove(&event);
        Ok(())
    }

    fn record(&mut self, event: Event, stream: Stream) -> Result<()> {
        // SAFETY: live handles.
        self.run(|| unsafe { call!(sys::cuEventRecord(event.0 as _, stream.0 as _)) })
    }

    fn wait(&mut self, stream: Stream, event: Event) -> Result<()> {
        // SAFETY: live handles.
        self.run(|| unsafe { call!(sys::cuStreamWaitEvent(stream.0 as _, event.0 as _, 0)) })
    }

    fn is_complete(&mut self, event: Event) -> Result<bool> {
        // SAFETY: a live handle.
        let query = || unsafe { call!(sys::cuEventQuery(event.0 as _)) };
        Ok(self.run(|| unless(&[code::NOT_READY], query()))?.is_some())
    }

    fn elapsed(&mut self, start: Event, end: Event) -> Result<Duration> {
        // SAFETY: live handles.
        let millis: f32 =
            self.run(|| unsafe { query!(sys::cuEventElapsedTime(start.0 as _, end.0 as _)) })?;
        Ok(Duration::try_from_secs_f64(f64::from(millis) / 1e3).unwrap_or_default())
    }

    fn synchronize(&mut self, stream: Stream) -> Result<()> {
        // SAFETY: a live handle.
        self.run(|| unsafe { call!(sys::cuStreamSynchronize(stream.0 as _)) })
    }

    fn synchronize_all(&mut self) -> Result<()> {
        if self.machine.is_stuck() {
            return Ok(());
        }
        // SAFETY: it takes no argument.
        self.run(|| unsafe { call!(sys::cuCtxSynchronize()) })
    }

    fn enable_peer(&mut self, peer: usize) -> Result<()> {
        // It is never disabled again: the application, or another runtime, may have come to rely on it.
        self.run(|| {
            if !self.machine.topology.same_card(self.device, peer) {
                let peer = self.machine.seats[peer].context()?;
                // SAFETY: the machine keeps the peer's context.
                unless(&[code::PEER_ACCESS_ALREADY_ENABLED], unsafe {
                    call!(sys::cuCtxEnablePeerAccess(peer, 0))
                })?;
            }
            Ok(())
        })
    }

    unsafe fn zero(&mut self, stream: Stream, addresses: Range<u64>) -> Result<()> {
        self.run(|| match addresses.end.saturating_sub(addresses.start) as usize {
            0 => Ok(()),
            // SAFETY: passed on to the caller.
            bytes => unsafe {
                call!(sys::cuMemsetD8Async(addresses.start, 0, bytes, stream.0 as _))
            },
        })
    }

    unsafe fn copy(&mut self, stream: Stream, transfer: &Transfer) -> Result<()> {
        // SAFETY: passed on to the caller.
        self.run(|| unsafe { copy::enqueue(&self.machine, stream.0 as _, transfer) })
    }

    fn load(&mut self, image: &Image) -> Result<(Module, Vec<LoadedKernel>)> {
        let (module, kernels) =
            self.run(|| match module::load(&self.machine.seats[self.device].card, image) {
                Ok(loaded) => Ok(Ok(loaded)),
                Err(Refusal::Module(error)) => Ok(Err(error)),
                Err(Refusal::Driver(failure)) => Err(failure),
            })??;
        let module = Module(module as u64);
        self.made.modules.insert(module);
        for LoadedKernel { function, signature, .. } in &kernels {
            let end = signature.parameters.last().map_or(0, |last| last.offset + last.bytes);
            self.made.kernels.insert(*function, (module, end));
        }
        Ok((module, kernels))
    }

    fn unload(&mut self, module: Module) -> Result<()> {
        self.made.kernels.retain(|_, (owner, _)| *owner != module);
        // As in `free`.
        if !self.machine.is_stuck() {
            // SAFETY: a live handle.
            self.run(|| unsafe { call!(sys::cuModuleUnload(module.0 as _)) })?;
            self.made.modules.remove(&module);
        }
        Ok(())
    }

    fn variable(&mut self, module: Module, name: &str) -> Result<Option<Range<u64>>> {
        let (Ok(name), mut bytes) = (CString::new(name), 0) else { return Ok(None) };
        // SAFETY: a live handle.
        let mut find = || unsafe {
            query!(sys::cuModuleGetGlobal_v2(&mut bytes, module.0 as _, name.as_ptr()))
        };
        let start: Option<u64> = self.run(|| unless(&[NOT_FOUND, code::INVALID_VALUE], find()))?;
        Ok(start.map(|start| start..start + bytes as u64))
    }

    unsafe fn launch(&mut self, stream: Stream, launch: &Launch<'_>) -> Result<()> {
        let Launch { function, grid, arguments, .. } = launch;
        // The driver wants the size without any padding at the end.
        let end = self
            .made
            .kernels
            .get(function)
            .map(|&(_, end)| end)
            .filter(|&end| end <= arguments.len());
        let mut bytes =
            end.ok_or_else(|| Error::invalid("the arguments are not those of a loaded kernel"))?;
        let mut packed = [
            without_provenance_mut(LAUNCH_PARAM_BUFFER_POINTER),
            arguments.as_ptr().cast_mut().cast(),
            without_provenance_mut(LAUNCH_PARAM_BUFFER_SIZE),
            (&raw mut bytes).cast(),
            null_mut::<c_void>(),
        ];
        let packed = if bytes == 0 { null_mut() } else { packed.as_mut_ptr() };
        // What does not fit becomes a number that the driver refuses.
        let narrow = |count: usize| c_uint::try_from(count).unwrap_or(c_uint::MAX);
        let ([gx, gy, gz], [tx, ty, tz]) = (grid.blocks.map(narrow), grid.threads.map(narrow));
        let (function, shared, stream) =
            (function.0 as _, narrow(grid.shared_bytes), stream.0 as _);
        // SAFETY: the driver only reads the arguments. The rest is passed on to the caller.
        self.run(|| unsafe {
            call!(sys::cuLaunchKernel(
                function,
                gx,
                gy,
                gz,
                tx,
                ty,
                tz,
                shared,
                stream,
                null_mut(),
                packed
            ))
        })
    }

    fn begin_capture(&mut self, stream: Stream) -> Result<()> {
        // SAFETY: a live handle.
        self.run(|| unsafe {
            call!(sys::cuStreamBeginCapture_v2(stream.0 as _, CU_STREAM_CAPTURE_MODE_RELAXED))
        })?;
        self.made.captures.insert(stream);
        Ok(())
    }

    fn end_capture(&mut self, stream: Stream) -> Result<Graph> {
        self.made.captures.remove(&stream);
        // Not in `run`, as a stream of another card may be part of it and must be let go.
        // SAFETY: a live handle.
        let template = self.make_current().and_then(|()| unsafe { end_capture(stream) });
        // SAFETY: the template is ours, and an instance does not need it.
        let graph = self.run(|| unsafe { query!(sys::cuGraphInstantiateWithFlags(template?, 0)) });
        if let Ok(template) = template {
            // SAFETY: as above.
            unsafe { sys::cuGraphDestroy(template) };
        }
        let graph = Graph(graph? as u64);
        self.made.graphs.insert(graph);
        Ok(graph)
    }

    unsafe fn launch_graph(&mut self, stream: Stream, graph: Graph) -> Result<()> {
        // SAFETY: passed on to the caller.
        self.run(|| unsafe { call!(sys::cuGraphLaunch(graph.0 as _, stream.0 as _)) })
    }

    fn destroy_graph(&mut self, graph: Graph) -> Result<()> {
        // SAFETY: a live handle. The driver lets launches in flight end first.
        self.run(|| unsafe { call!(sys::cuGraphExecDestroy(graph.0 as _)) })?;
        self.made.graphs.remove(&graph);
        Ok(())
    }
}

impl Drop for CudaContext {
    fn drop(&mut self) {
        let Made { memory, pinned, streams, captures, events, modules, graphs, .. } = &self.made;
        let _ = self.make_current();
        // SAFETY: live handles, which no work uses any more. Nobody is left to be told of a failure.
        unsafe {
            for template in captures.iter().filter_map(|&stream| end_capture(stream).ok()) {
                sys::cuGraphDestroy(template);
            }
            graphs.iter().for_each(|graph| _ = sys::cuGraphExecDestroy(graph.0 as _));
            events.iter().for_each(|event| _ = sys::cuEventDestroy_v2(event.0 as _));
            streams.iter().for_each(|&stream| _ = self.machine.destroy_stream(stream));
            // A leak is better than a hang.
            if !self.machine.is_stuck() {
                modules.iter().for_each(|module| _ = sys::cuModuleUnload(module.0 as _));
                memory.iter().for_each(|&address| _ = sys::cuMemFree_v2(address));
                pinned.iter().for_each(|&pointer| _ = sys::cuMemFreeHost(pointer));
            }
            sys::cuCtxSetCurrent(self.previous);
        }
        self.machine.leave();
    }
}
