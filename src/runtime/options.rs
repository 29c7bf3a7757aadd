//! Choices that are made when a runtime opens.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Device, Engine, Runtime, TraceFile};
use crate::driver::sim::Simulator;
use crate::driver::{self, Driver};
use crate::error::{Error, Result};
use crate::topology::DeviceInfo;
use crate::worker::{Crew, Settings};

/// Opens a [`Runtime`] with other than the default settings.
///
/// ```
/// use multigpu::{DeviceOptions, Options};
///
/// let display = DeviceOptions::new().memory_limit(1 << 30).weight(0.5);
/// let rt = Options::new().device(0, display).open("sim:2")?;
/// assert_eq!(rt.scatter(&[0u8; 30])?.shards()[0].len(), 10);
/// # Ok::<(), multigpu::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    pub(super) staged: bool,
    pub(super) staging_bytes: u64,
    pub(super) probe_deadline: Duration,
    trace: bool,
    synchronous: bool,
    every_device: DeviceOptions,
    by_device: BTreeMap<usize, DeviceOptions>,
}

/// How much of one device a runtime takes. See [`Options::device`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct DeviceOptions {
    pub(super) memory_limit: u64,
    pub(super) weight: f64,
    headroom: Option<u64>,
    priority: i32,
}

impl Default for Options {
    fn default() -> Options {
        Options {
            staged: false,
            staging_bytes: 24 << 20,
            probe_deadline: Duration::from_secs(5),
            trace: false,
            synchronous: false,
            every_device: DeviceOptions::default(),
            by_device: BTreeMap::new(),
        }
    }
}

impl Options {
    /// The defaults.
    pub fn new() -> Options {
        Options::default()
    }

    /// Sends every copy between devices through the host. `MULTIGPU_STAGED=1` sets it for any program.
    pub fn staged(self, staged: bool) -> Options {
        Options { staged, ..self }
    }

    /// Keeps a timeline for [`Runtime::trace`].
    pub fn trace(self, trace: bool) -> Options {
        Options { trace, ..self }
    }

    /// Runs one operation at a time in the whole runtime, so that a fault on a GPU names the very
    /// launch that caused it. This is slow. `MULTIGPU_SYNCHRONOUS=1` sets it for any program.
    pub fn synchronous(self, synchronous: bool) -> Options {
        Options { synchronous, ..self }
    }

    /// The options of the device with this index, in place of those of [`Options::devices`].
    pub fn device(mut self, index: usize, options: DeviceOptions) -> Options {
        self.by_device.insert(index, options);
        self
    }

    /// The options of each device that has none of its own.
    pub fn devices(self, options: DeviceOptions) -> Options {
        Options { every_device: options, ..self }
    }

    /// Short for [`Options::devices`] with a [`DeviceOptions::memory_limit`].
    pub fn memory_limit(self, bytes: u64) -> Options {
        Options { every_device: self.every_device.memory_limit(bytes), ..self }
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
        let (began, selection) = (Instant::now(), driver::select(spec)?);
        self.start(began, selection.driver, selection.fallback)
    }

    /// As [`Runtime::from_env`].
    pub fn open_from_env(self) -> Result<Runtime> {
        self.open(std::env::var("MULTIGPU_DEVICES").as_deref().unwrap_or("auto"))
    }

    /// Opens the devices of a simulator.
    pub fn simulate(self, simulator: &Simulator) -> Result<Runtime> {
        self.start(Instant::now(), simulator.driver(), None)
    }

    pub(super) fn of(&self, device: usize) -> DeviceOptions {
        *self.by_device.get(&device).unwrap_or(&self.every_device)
    }

    fn start(
        mut self,
        began: Instant,
        driver: Arc<dyn Driver>,
        fallback: Option<String>,
    ) -> Result<Runtime> {
        driver.topology().check()?;
        let count = driver.topology().devices.len();
        self.check(count)?;
        let trace_file = TraceFile::from_env()?;
        let is_asked = |name| std::env::var_os(name).is_some_and(|value| value == "1");
        self.staged |= is_asked("MULTIGPU_STAGED");
        let settings = Settings {
            began,
            trace: self.trace || trace_file.is_some(),
            synchronous: self.synchronous || is_asked("MULTIGPU_SYNCHRONOUS"),
            priorities: (0..count).map(|device| self.of(device).priority).collect(),
        };
        let (crew, threads) = Crew::start(driver, settings)?;
        let engine = Arc::new(Engine::new(crew, &self));
        let devices = Device::all_of(&engine);
        let runtime = Runtime { engine, devices, threads: Some(threads), fallback, trace_file };
        tracing::info!("opened {}", runtime.description());
        Ok(runtime)
    }

    fn check(&self, devices: usize) -> Result<()> {
        if let Some((index, _)) = self.by_device.range(devices..).next() {
            let last = devices - 1;
            return Err(Error::invalid(format!(
                "device {index} has options, and the last is {last}"
            )));
        }
        super::Split::by_weight((0..devices).map(|it| self.of(it).weight))
            .lengths(0, devices)
            .map(drop)
    }
}

impl Default for DeviceOptions {
    fn default() -> DeviceOptions {
        DeviceOptions { memory_limit: u64::MAX, weight: 1.0, headroom: None, priority: 0 }
    }
}

impl DeviceOptions {
    /// The defaults.
    pub fn new() -> DeviceOptions {
        DeviceOptions::default()
    }

    /// The most memory that buffers and caches may take. By default only the headroom limits them.
    pub fn memory_limit(self, bytes: u64) -> DeviceOptions {
        DeviceOptions { memory_limit: bytes, ..self }
    }

    /// The memory of its card that is left free for others. The default is a tenth of a card that
    /// [drives a display](DeviceInfo::watchdog), and a fiftieth of any other.
    pub fn headroom(self, bytes: u64) -> DeviceOptions {
        DeviceOptions { headroom: Some(bytes), ..self }
    }

    /// Scales its share of what [`Runtime::scatter`] and N-body cut up. The default is 1. With 0 it
    /// gets none of that, and no jobs from [`Runtime::jobs`].
    pub fn weight(self, weight: f64) -> DeviceOptions {
        DeviceOptions { weight, ..self }
    }

    /// Of its streams, among those of the process. The default, 0, is CUDA's own and its lowest, and
    /// numbers beyond the card's highest (about 5) mean that.
    pub fn priority(self, priority: u8) -> DeviceOptions {
        DeviceOptions { priority: priority.into(), ..self }
    }

    pub(super) fn headroom_on(&self, device: &DeviceInfo) -> u64 {
        self.headroom.unwrap_or(device.memory_bytes / if device.watchdog { 10 } else { 50 })
    }
}
