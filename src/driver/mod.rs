//! What a worker needs from a GPU, and nothing more. Policy and validation live above.

pub(crate) mod code;
#[cfg(test)]
mod conformance;
#[cfg(feature = "cuda")]
mod cuda;
mod image;
mod select;
pub(crate) mod sim;
mod spec;

use std::ops::Range;
use std::time::Duration;

use crate::error::Result;
use crate::plan::{Access, Grid, Transfer};
use crate::ptx::Signature;
use crate::topology::Topology;
pub(crate) use image::Image;
pub(crate) use select::select;

/// CUDA puts up to 64 KiB of pageable memory in the stream itself. This is only as much as the
/// arguments of a launch, so that the stream fills no sooner.
pub(crate) const INLINE_BYTES: usize = 4 << 10;

/// The selected devices of one machine. It outlives its contexts.
pub(crate) trait Driver: Send + Sync {
    fn topology(&self) -> &Topology;

    /// Makes the context of a device, on the thread that will use it. Workers call this at once.
    fn open(&self, device: usize) -> Result<Box<dyn Context>>;
}

// Handles are plain numbers (under CUDA, the driver's own), so that any thread may hold them.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Stream(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Event(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Module(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Function(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Graph(pub u64);

/// A kernel that is ready to launch: launching it loads nothing.
#[derive(Clone)]
pub(crate) struct LoadedKernel {
    pub function: Function,
    pub signature: Signature,
    /// The most threads that a block of it can have on this device.
    pub max_threads: usize,
    /// The most dynamic shared memory that it can have. The driver has been asked to allow it.
    pub max_shared_bytes: usize,
}

/// A launch that has been checked against its kernel, and is not empty.
pub(crate) struct Launch<'a> {
    pub function: Function,
    pub grid: Grid,
    /// The arguments, at the offsets of the kernel's signature.
    pub arguments: &'a [u8],
    /// All the memory that the kernel may touch, besides its module's variables.
    pub accesses: &'a [Access],
}

/// One device, as its worker's thread sees it.
///
/// Calls that take a stream only enqueue. After a kernel fault, every call on that card gives
/// `Error::Fault`. Dropping a context releases all that it made; by then no work of any device
/// uses it, but for abandoned streams.
pub(crate) trait Context {
    /// Device memory with any contents, aligned to 256 bytes, or `Error::OutOfMemory`.
    fn allocate(&mut self, bytes: u64) -> Result<u64>;
    /// Stalls the whole card.
    fn free(&mut self, address: u64) -> Result<()>;
    /// Bytes that could still be allocated.
    fn available_memory(&mut self) -> Result<u64>;
    /// Pinned host memory that every context can use, kept until this one is dropped.
    fn allocate_pinned(&mut self, bytes: u64) -> Result<u64>;

    /// Of the streams that are made from now on. The default, 0, is the lowest.
    fn set_priority(&mut self, priority: i32);
    /// A stream that does not synchronise with the application's default stream.
    fn create_stream(&mut self) -> Result<Stream>;
    fn destroy_stream(&mut self, stream: Stream) -> Result<()>;
    /// Gives up on a stream that may never end. Nothing may wait for it, not even a drop.
    fn abandon(&mut self, stream: Stream);

    fn create_event(&mut self, timed: bool) -> Result<Event>;
    fn destroy_event(&mut self, event: Event) -> Result<()>;
    /// Both must belong to this context.
    fn record(&mut self, event: Event, stream: Stream) -> Result<()>;
    /// Makes `stream` wait for the latest record of `event`, which may be another context's.
    fn wait(&mut self, stream: Stream, event: Event) -> Result<()>;
    fn is_complete(&mut self, event: Event) -> Result<bool>;
    /// The time between two timed, complete events, or zero if `end` came first.
    fn elapsed(&mut self, start: Event, end: Event) -> Result<Duration>;
    /// Blocks until `stream` is idle, and prints what finished kernels gave to `printf`.
    fn synchronize(&mut self, stream: Stream) -> Result<()>;
    /// Blocks until all work of this context has ended, its parts of other contexts' graphs too.
    /// It may return at once while an abandoned stream is busy.
    fn synchronize_all(&mut self) -> Result<()>;

    /// Lets this device reach the memory of another card. Success if it already can.
    fn enable_peer(&mut self, peer: usize) -> Result<()>;

    /// # Safety
    /// The memory must stay allocated, and free of conflicting work, until this has run.
    unsafe fn zero(&mut self, stream: Stream, addresses: Range<u64>) -> Result<()>;
    /// Copies with this device at one end at least. With pageable host memory at the other, the
    /// call may block, unless that is a source of at most [`INLINE_BYTES`].
    ///
    /// # Safety
    /// As for [`Context::zero`], at both ends.
    unsafe fn copy(&mut self, stream: Stream, transfer: &Transfer) -> Result<()>;

    /// Loads a module and all its kernels.
    fn load(&mut self, image: &Image) -> Result<(Module, Vec<LoadedKernel>)>;
    fn unload(&mut self, module: Module) -> Result<()>;
    /// Where a `__device__` or `__constant__` variable lies, if the module has it.
    fn variable(&mut self, module: Module, name: &str) -> Result<Option<Range<u64>>>;
    /// # Safety
    /// As for [`Context::zero`], for each access, and the kernel must keep to them.
    unsafe fn launch(&mut self, stream: Stream, launch: &Launch<'_>) -> Result<()>;

    /// From now on work for `stream` is captured and not run. A stream of any context joins the
    /// capture by waiting for an event recorded in it, and must be waited for before the end.
    fn begin_capture(&mut self, stream: Stream) -> Result<()>;
    /// Ends the capture, even if it gives an error.
    fn end_capture(&mut self, stream: Stream) -> Result<Graph>;
    /// # Safety
    /// As for each captured call.
    unsafe fn launch_graph(&mut self, stream: Stream, graph: Graph) -> Result<()>;
    fn destroy_graph(&mut self, graph: Graph) -> Result<()>;
}
