//! The public handles. Calls are checked here, once, and then given to the planner.

mod arguments;
#[cfg(feature = "mpi")]
mod arrival;
mod attempt;
mod buffer;
mod closure;
mod copy;
mod device;
mod engine;
mod host_memory;
mod interop;
mod kernel;
mod local;
#[cfg(test)]
mod mutation_test;
mod options;
mod pending;
mod replay;
mod sharded;
mod split;
mod supply;
mod trace_file;
mod variable;
mod view;
mod witness;

use std::fmt;
use std::sync::Arc;

pub use arguments::{Argument, Arguments, AsArgument};
pub use buffer::{Buffer, Element};
pub(crate) use closure::Declared;
#[cfg(feature = "capi")]
pub(crate) use closure::Resolver;
pub use closure::{DeviceSlice, Scope, Views};
pub use copy::Rows;
pub use device::{Device, Memory};
use engine::Engine;
pub(crate) use engine::refuse_to_wait;
pub use kernel::{Kernel, Module};
pub use local::{Local, LocalMut};
pub use options::{DeviceOptions, Options};
pub use pending::{Pending, PendingFuture};
pub use replay::Replay;
pub use sharded::{Shard, Sharded};
pub use split::Split;
use trace_file::TraceFile;
pub use variable::Variable;
pub use view::View;

use crate::error::{Error, Result};
use crate::topology::{DeviceKind, Reason, Topology};
use crate::trace::Trace;
use crate::worker::{self, Threads, Traffic};

/// The workers of some devices, a thread each.
///
/// Dropping it waits for the work that has been submitted and then releases the devices. Handles
/// that survive it give [`Error::Closed`].
pub struct Runtime {
    engine: Arc<Engine>,
    devices: Vec<Device>,
    threads: Option<Threads>,
    /// Why `auto` chose simulated devices.
    fallback: Option<String>,
    trace_file: Option<TraceFile>,
}

impl Runtime {
    /// Opens devices with the default [`Options`].
    ///
    /// | `spec` | Devices |
    /// |---|---|
    /// | `all` | every GPU |
    /// | `0,2` or `GPU-1a2b…` | these GPUs, by ordinal or UUID |
    /// | `0/4`, `0/16+32+80` | GPU 0 in equal slices, or in slices of these many multiprocessors |
    /// | `0,0` | two separate contexts on GPU 0 |
    /// | `sim:4` | four simulated devices |
    /// | `sim:FILE.json` | simulated devices and links like those that `multigpu devices --json` found |
    /// | `auto` | `all`, or `sim:4` where there is no GPU |
    pub fn open(spec: &str) -> Result<Runtime> {
        Options::new().open(spec)
    }

    /// Opens the devices that `MULTIGPU_DEVICES` names, or `auto` if it is not set.
    pub fn from_env() -> Result<Runtime> {
        Options::new().open_from_env()
    }

    /// The devices, in the order of the spec. There is at least one.
    pub fn devices(&self) -> &[Device] {
        &self.devices
    }

    /// What the devices are and what joins them.
    pub fn topology(&self) -> &Topology {
        &self.engine.crew.topology
    }

    /// One line that says what this runs on, and for `auto`, why.
    pub fn description(&self) -> String {
        let devices = &self.topology().devices;
        let groups = devices.chunk_by(|a, b| (a.kind, &a.name) == (b.kind, &b.name)).map(|group| {
            let (count, name) = (group.len(), &group[0].name);
            let plural = if count == 1 { "" } else { "s" };
            match group[0].kind {
                DeviceKind::Whole => format!("{count} {name}"),
                DeviceKind::Slice => format!("{count} slice{plural} of {name}"),
                DeviceKind::Context => format!("{count} context{plural} on {name}"),
                DeviceKind::Simulated => format!("{count} simulated device{plural}"),
            }
        });
        let what = groups.collect::<Vec<_>>().join(", ");
        match &self.fallback {
            Some(why) => format!("{what} ({why})"),
            None => what,
        }
    }

    /// How copies between two devices travel, and why. The pair is probed on first use.
    pub fn route(&self, a: usize, b: usize) -> Result<Reason> {
        match [a, b].into_iter().find(|&index| index >= self.devices.len()) {
            Some(index) => Err(Error::invalid(format!(
                "there is no device {index}: the last is {}",
                self.devices.len() - 1
            ))),
            None => self.engine.route(a, b),
        }
    }

    /// Resolves when all work submitted so far has ended. Gives a failure of that work, unless an
    /// earlier call has given it.
    pub fn finished(&self) -> Pending<()> {
        self.engine.finished(0..self.devices.len())
    }

    /// Waits for [`Runtime::finished`].
    pub fn synchronize(&self) -> Result<()> {
        self.finished().wait()
    }

    /// The bytes that each link has been given so far.
    pub fn traffic(&self) -> Traffic {
        self.engine.crew.traffic()
    }

    /// The operations that have finished. Empty unless [`Options::trace`] or `MULTIGPU_TRACE` is set.
    pub fn trace(&self) -> Trace {
        self.engine.crew.trace()
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Runtime").field(&self.description()).finish()
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        let (engine, threads) = (self.engine.clone(), self.threads.take());
        if engine.crew.birth.check().is_err() {
            // The threads exist only in the parent, and any lock may have been held at the fork.
            return std::mem::forget((engine, threads));
        }
        let trace_file = self.trace_file.take();
        worker::away_from_workers(move || {
            engine.close(threads);
            trace_file.into_iter().for_each(|file| file.write(&engine.crew.trace()));
            tracing::debug!("closed");
        });
    }
}
