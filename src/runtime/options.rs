//! Choices that are made when a runtime opens.

use std::sync::Arc;
use std::time::Duration;

use super::{Device, Engine, Runtime};
use crate::driver::sim::Simulator;
use crate::driver::{self, Driver};
use crate::error::Result;
use crate::worker::{Crew, Settings};

/// Opens a [`Runtime`] with other than the default settings.
///
/// ```
/// let rt = multigpu::Options::new().staged(true).open("sim:2")?;
/// assert_eq!(rt.route(0, 1)?, multigpu::topology::Reason::Forced);
/// # Ok::<(), multigpu::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    pub(super) staged: bool,
    pub(super) memory_limit: u64,
    pub(super) staging_bytes: u64,
    pub(super) probe_deadline: Duration,
    workers: Settings,
}

impl Default for Options {
    fn default() -> Options {
        Options {
            staged: false,
            memory_limit: u64::MAX,
            staging_bytes: 24 << 20,
            probe_deadline: Duration::from_secs(5),
            workers: Settings::default(),
        }
    }
}

impl Options {
    /// The defaults.
    pub fn new() -> Options {
        Options::default()
    }

    /// Sends every copy between devices through the host.
    pub fn staged(self, staged: bool) -> Options {
        Options { staged, ..self }
    }

    /// Keeps a timeline for [`Runtime::trace`].
    pub fn trace(self, trace: bool) -> Options {
        Options { workers: Settings { trace, ..self.workers }, ..self }
    }

    /// Runs one operation at a time in the whole runtime, so that a fault on a GPU names the very
    /// launch that caused it. This is slow.
    pub fn synchronous(self, synchronous: bool) -> Options {
        Options { workers: Settings { synchronous, ..self.workers }, ..self }
    }

    /// The most memory that buffers and caches may take on each device. The default is all of it.
    pub fn memory_limit(self, bytes: u64) -> Options {
        Options { memory_limit: bytes, ..self }
    }

    /// The size of each of a device's two pinned rings, at least 256 bytes. The default is 24 MiB.
    pub fn staging_bytes(self, bytes: u64) -> Options {
        Options { staging_bytes: bytes.max(crate::plan::ALIGNMENT), ..self }
    }

    /// How long a probe's copy may take before its pair is staged. The default is 5 seconds.
    pub fn probe_deadline(self, probe_deadline: Duration) -> Options {
        Options { probe_deadline, ..self }
    }

    /// Opens the devices that `spec` names: see [`Runtime::open`].
    pub fn open(self, spec: &str) -> Result<Runtime> {
        let selection = driver::select(spec)?;
        self.start(selection.driver, selection.fallback)
    }

    /// Opens the devices of a simulator.
    pub fn simulate(self, simulator: &Simulator) -> Result<Runtime> {
        self.start(simulator.driver(), None)
    }

    fn start(self, driver: Arc<dyn Driver>, fallback: Option<String>) -> Result<Runtime> {
        driver.topology().check()?;
        let (crew, threads) = Crew::start(driver, self.workers)?;
        let engine = Arc::new(Engine::new(crew, self));
        let devices = Device::all_of(&engine);
        Ok(Runtime { engine, devices, threads: Some(threads), fallback })
    }
}
