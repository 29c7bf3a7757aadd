//! The ways in which the simulator can be told to misbehave.

use std::time::Duration;

use super::work::{Action, Work};
use crate::plan::Space;

/// Something that real machines do wrong. See [`Simulator::inject`](super::Simulator::inject).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// Direct copies one way succeed, and deliver one byte wrong.
    CorruptLink {
        /// The source device.
        from: usize,
        /// The target device.
        to: usize,
        /// Smaller copies arrive intact.
        min_bytes: u64,
    },
    /// Direct copies between two devices, either way, never end.
    HangLink {
        /// One device.
        a: usize,
        /// The other.
        b: usize,
    },
    /// Enabling peer access gives an error. Code 704 says that it is enabled already, and it is.
    FailEnablePeer {
        /// The device that asks.
        from: usize,
        /// The device that it wants to reach.
        to: usize,
        /// The `CUresult`.
        code: i32,
    },
    /// Each copy in a device's streams starts late.
    DelayCopies {
        /// The device.
        device: usize,
        /// How late.
        by: Duration,
    },
    /// Each kernel of a device starts late.
    DelayKernels {
        /// The device.
        device: usize,
        /// How late.
        by: Duration,
    },
    /// One driver call fails. Code 2 is a lack of memory, and a code such as 700 ends the card.
    FailCall {
        /// The kind of call that is counted, or `None` for every kind.
        call: Option<Call>,
        /// Which one fails, counted over all devices: 1 is the next.
        nth: u64,
        /// The `CUresult`.
        code: i32,
    },
    /// A card stops working at once, as after a kernel's fault.
    LoseCard {
        /// Any device on that card.
        device: usize,
    },
}

/// A kind of driver call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Call {
    /// Makes a device's context.
    Open,
    /// Allocates device memory.
    Allocate,
    /// Frees device memory.
    Free,
    /// Asks how much device memory is left.
    AvailableMemory,
    /// Allocates pinned host memory.
    AllocatePinned,
    /// Makes a stream.
    CreateStream,
    /// Destroys a stream.
    DestroyStream,
    /// Makes an event.
    CreateEvent,
    /// Destroys an event.
    DestroyEvent,
    /// Records an event in a stream.
    Record,
    /// Makes a stream wait for an event.
    Wait,
    /// Asks whether an event is complete.
    IsComplete,
    /// Asks for the time between two events.
    Elapsed,
    /// Waits for a stream, and prints what kernels gave to `printf`.
    Synchronize,
    /// Enables peer access.
    EnablePeer,
    /// Fills memory with zeros.
    Zero,
    /// Copies memory.
    Copy,
    /// Loads a module.
    Load,
    /// Unloads a module.
    Unload,
    /// Looks up a module's variable.
    Variable,
    /// Launches a kernel.
    Launch,
    /// Starts to capture a graph.
    BeginCapture,
    /// Ends a capture.
    EndCapture,
    /// Launches a graph.
    LaunchGraph,
    /// Destroys a graph.
    DestroyGraph,
}

impl Call {
    /// The CUDA function that it stands for.
    pub(super) fn name(self) -> &'static str {
        match self {
            Call::Open => "cuDevicePrimaryCtxRetain",
            Call::Allocate => "cuMemAlloc",
            Call::Free => "cuMemFree",
            Call::AvailableMemory => "cuMemGetInfo",
            Call::AllocatePinned => "cuMemHostAlloc",
            Call::CreateStream => "cuStreamCreate",
            Call::DestroyStream => "cuStreamDestroy",
            Call::CreateEvent => "cuEventCreate",
            Call::DestroyEvent => "cuEventDestroy",
            Call::Record => "cuEventRecord",
            Call::Wait => "cuStreamWaitEvent",
            Call::IsComplete => "cuEventQuery",
            Call::Elapsed => "cuEventElapsedTime",
            Call::Synchronize => "cuStreamSynchronize",
            Call::EnablePeer => "cuCtxEnablePeerAccess",
            Call::Zero => "cuMemsetD8Async",
            Call::Copy => "cuMemcpyAsync",
            Call::Load => "cuModuleLoadDataEx",
            Call::Unload => "cuModuleUnload",
            Call::Variable => "cuModuleGetGlobal",
            Call::Launch => "cuLaunchKernel",
            Call::BeginCapture => "cuStreamBeginCapture",
            Call::EndCapture => "cuStreamEndCapture",
            Call::LaunchGraph => "cuGraphLaunch",
            Call::DestroyGraph => "cuGraphExecDestroy",
        }
    }
}

/// The faults in force.
#[derive(Default)]
pub(super) struct Faults(pub Vec<Fault>);

/// What the faults do to one piece of work.
#[derive(Default)]
pub(super) struct Mishap {
    pub delay: Duration,
    pub corrupts: bool,
    pub hangs: bool,
}

impl Faults {
    /// Counts a call, and gives its code if it is to fail.
    pub fn count(&mut self, made: Call) -> Option<i32> {
        let mut failure = None;
        self.0.retain_mut(|fault| match fault {
            Fault::FailCall { call, nth, code } if call.is_none_or(|call| call == made) => {
                if *nth == 1 {
                    failure = Some(*code);
                }
                *nth = nth.saturating_sub(1);
                *nth > 0
            }
            _ => true,
        });
        failure
    }

    pub fn enable_peer(&self, device: usize, peer: usize) -> Option<i32> {
        self.0.iter().find_map(|fault| match *fault {
            Fault::FailEnablePeer { from, to, code } if (from, to) == (device, peer) => Some(code),
            _ => None,
        })
    }

    pub fn mishap(&self, work: &Work) -> Mishap {
        let crosses = |from, to| work.ends() == Some((Space::Device(from), Space::Device(to)));
        let mut mishap = Mishap::default();
        for fault in &self.0 {
            match (fault, &work.action) {
                (&Fault::CorruptLink { from, to, min_bytes }, Action::Copy(transfer)) => {
                    mishap.corrupts |= crosses(from, to) && transfer.bytes() >= min_bytes;
                }
                (&Fault::HangLink { a, b }, _) => mishap.hangs |= crosses(a, b) || crosses(b, a),
                (&Fault::DelayCopies { device, by }, Action::Copy(_))
                | (&Fault::DelayKernels { device, by }, Action::Launch(_))
                    if device == work.device =>
                {
                    mishap.delay = mishap.delay.saturating_add(by);
                }
                _ => {}
            }
        }
        mishap
    }
}
