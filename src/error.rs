//! The one error type of the runtime.

use std::sync::Arc;

/// A `Result` whose error is, unless another is named, an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Everything that can go wrong. One failure may reach many waiters, so it can be cloned.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A device spec does not parse, or names devices that this machine cannot give.
    #[error("cannot use the devices `{spec}`: {reason}")]
    Spec {
        /// The spec as it was given.
        spec: String,
        /// What is wrong with it.
        reason: String,
    },

    /// A GPU was asked for and none can be used.
    #[error("no GPU: {reason}")]
    NoGpu {
        /// The missing feature, driver or card.
        reason: String,
    },

    /// Memory ran out, even after caches were dropped. The runtime can still be used.
    #[error("{} is out of memory: {bytes} more bytes are needed", describe(*device))]
    OutOfMemory {
        /// The device, or `None` for the host.
        device: Option<usize>,
        /// The size of the request that failed.
        bytes: u64,
    },

    /// A driver call failed. Work that does not depend on it goes on.
    #[error("`{call}` failed on device {device}: {message} (code {code})")]
    Driver {
        /// The device whose worker made the call.
        device: usize,
        /// The driver's function.
        call: &'static str,
        /// The raw `CUresult`.
        code: i32,
        /// What the code means.
        message: String,
    },

    /// A kernel faulted, or a card stopped working. Every device on its card gives this error from then on.
    #[error("{cause}; device {device} cannot be used again until the process restarts")]
    Fault {
        /// The device on which the fault was first seen.
        device: usize,
        /// What is known about the fault.
        cause: String,
        /// Whether a kernel is to blame, and not the card, so that it would fault on another too.
        by_kernel: bool,
    },

    /// A module could not be parsed, compiled or loaded.
    #[error("cannot load the module: {reason}")]
    Module {
        /// The cause, with its line or the compiler's log.
        reason: String,
    },

    /// CUDA C++ source was given, and NVRTC cannot be found.
    #[error("NVRTC cannot be found: set CUDA_PATH to a CUDA 12 or 13 toolkit, or load PTX")]
    NoCompiler,

    /// A module has no kernel or variable of this name.
    #[error("the module has no {kind} `{name}`{}", list(available))]
    UnknownName {
        /// `kernel` or `variable`.
        kind: &'static str,
        /// The name that was asked for.
        name: String,
        /// The names that exist.
        available: Vec<String>,
    },

    /// A call was refused before anything ran.
    #[error("{reason}")]
    Invalid {
        /// What is wrong with the call.
        reason: String,
    },

    /// Kernels on a device cannot use a [shared](crate::Buffer::shared) view in place.
    #[error(
        "device {device} cannot share {name}: {obstacle}; give each device its own copy, and `reduce` them"
    )]
    Unshareable {
        /// The device of the launch.
        device: usize,
        /// The buffer.
        name: String,
        /// What stands in the way.
        obstacle: String,
    },

    /// A closure given to the runtime returned an error or panicked.
    #[error("a closure on device {device} failed: {error:#}")]
    Closure {
        /// The device that it ran for.
        device: usize,
        /// Its error, or the message of its panic.
        error: Arc<anyhow::Error>,
    },

    /// A job of the [scheduler](crate::scheduler) failed for good.
    #[error("job {index} failed{}: {error:#}", on(*device))]
    Job {
        /// Its position in the input.
        index: usize,
        /// The device of its last try, or `None` if the iterator failed to give it.
        device: Option<usize>,
        /// Its error, the message of its panic, or the failure of work that it submitted.
        error: Arc<anyhow::Error>,
    },

    /// Jobs were cancelled before all had run.
    #[error("the jobs were cancelled")]
    Cancelled,

    /// The deadline of some jobs passed before all had started.
    #[error("the deadline passed before all jobs had run")]
    Deadline,

    /// The operating system refused something, such as a thread.
    #[error("cannot {action}: {error}")]
    System {
        /// What was tried.
        action: &'static str,
        /// The system's answer.
        error: Arc<std::io::Error>,
    },

    /// MPI gave an error, or a message between ranks failed.
    #[error("MPI: {reason}")]
    Mpi {
        /// The call and MPI's words, or what went wrong with the message.
        reason: String,
    },

    /// A time limit passed. The work goes on.
    #[error("the time limit passed before the result came")]
    Timeout,

    /// A `try_` call found a device's queue full, and submitted nothing.
    #[error("the queue of device {device} is full")]
    Full {
        /// The device.
        device: usize,
    },

    /// The runtime was opened before a `fork`, and this is the child, which has no workers.
    #[error("the runtime belongs to the parent process: it cannot be used after a fork")]
    Forked,

    /// The runtime has been dropped.
    #[error("the runtime is closed")]
    Closed,
}

impl Error {
    /// An [`Error::Invalid`] with this reason.
    pub fn invalid(reason: impl Into<String>) -> Self {
        Self::Invalid { reason: reason.into() }
    }

    /// For `map_err` on a call to the operating system.
    pub(crate) fn system(action: &'static str) -> impl FnOnce(std::io::Error) -> Self {
        move |error| Self::System { action, error: Arc::new(error) }
    }
}

fn describe(device: Option<usize>) -> String {
    device.map_or_else(|| "the host".into(), |index| format!("device {index}"))
}

fn on(device: Option<usize>) -> String {
    device.map_or_else(String::new, |index| format!(" on device {index}"))
}

fn list(names: &[String]) -> String {
    if names.is_empty() { String::new() } else { format!("; it has: {}", names.join(", ")) }
}
