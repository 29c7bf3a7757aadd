//! The handle to one worker.

use std::fmt;
use std::sync::Arc;

use super::engine::refuse_on_worker;
use super::{Engine, Pending};
use crate::error::{Error, Result};
use crate::topology::{DeviceInfo, Reason, Route, Topology};

/// A cheap handle to one device's worker.
#[derive(Clone)]
pub struct Device {
    pub(super) engine: Arc<Engine>,
    pub(super) index: usize,
}

/// The memory of one device, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Memory {
    /// What its buffers and caches take.
    pub used: u64,
    /// What its pool has from the driver, which includes that.
    pub reserved: u64,
    /// What the driver could still hand out on its card, to any process.
    pub available: u64,
}

impl Device {
    pub(super) fn all_of(engine: &Arc<Engine>) -> Vec<Device> {
        let indices = 0..engine.crew.topology.devices.len();
        indices.map(|index| Device { engine: engine.clone(), index }).collect()
    }

    /// Its position in [`Runtime::devices`](super::Runtime::devices).
    pub fn index(&self) -> usize {
        self.index
    }

    /// Its name, size and identity.
    pub fn info(&self) -> &DeviceInfo {
        &self.engine.crew.topology.devices[self.index]
    }

    /// The failure that has ended it for good, if one has.
    pub fn failure(&self) -> Option<&Error> {
        self.engine.crew.loss(self.index)
    }

    /// The most memory that its buffers and caches may take, in bytes.
    pub fn memory_limit(&self) -> u64 {
        self.engine.memory_limit(self.index)
    }

    /// How much memory it uses, and how much is left.
    pub fn memory(&self) -> Result<Memory> {
        let (engine, index) = (&self.engine, self.index);
        refuse_on_worker()?;
        let available =
            engine.crew.call(index, |worker| worker.context.available_memory()).wait()?;
        engine.with_planner(|planner| Memory {
            used: planner.used_bytes(index),
            reserved: planner.reserved_bytes(index),
            available,
        })
    }

    /// Drops its caches, and gives the driver back the pooled memory that no buffer lies in. This
    /// waits for the work that uses that memory, and the driver stalls the card meanwhile.
    pub fn release_memory(&self) -> Result<()> {
        self.engine.supplier()?.release_memory(&self.engine, self.index)
    }

    /// Its [weight](super::DeviceOptions::weight).
    pub fn weight(&self) -> f64 {
        self.engine.options[self.index].weight
    }

    pub(crate) fn check_process(&self) -> Result<()> {
        self.engine.crew.birth.check()
    }

    /// What joins the devices of its runtime.
    pub fn topology(&self) -> &Topology {
        &self.engine.crew.topology
    }

    /// As [`Runtime::route`](super::Runtime::route), from this device to another of its runtime.
    pub fn route_to(&self, other: &Device) -> Result<Reason> {
        self.check_same_runtime(other)?;
        self.engine.route(self.index, other.index)
    }

    /// Asks the planner, as a copy does, so a probe that lacked memory is not made at every call.
    pub(crate) fn is_staged_to(&self, other: &Device) -> Result<bool> {
        self.check_same_runtime(other)?;
        Ok(self != other && self.engine.plan([], |it| it.is_staged(self.index, other.index))?)
    }

    fn check_same_runtime(&self, other: &Device) -> Result<()> {
        if !Arc::ptr_eq(&self.engine, &other.engine) {
            return Err(Error::invalid("the devices belong to different runtimes"));
        }
        Ok(())
    }

    /// Whether its kernels can use [shared](super::Buffer::shared) and
    /// [in-place](super::View::in_place) views of buffers on `home`.
    pub fn can_share(&self, home: &Device) -> Result<bool> {
        Ok(self.obstacle_to_sharing(home)?.is_none())
    }

    pub(super) fn obstacle_to_sharing(&self, home: &Device) -> Result<Option<String>> {
        Ok(match self.route_to(home)? {
            reason if reason.route() == Route::Staged => Some(reason.to_string()),
            _ if self.topology().link(self.index, home.index).native_atomics => None,
            _ => Some("the link has no native atomics".into()),
        })
    }

    /// Resolves when this device has ended all that it has been given so far. Gives a failure of
    /// that work, unless an earlier call has given it.
    pub fn finished(&self) -> Pending<()> {
        self.engine.finished(self.index..self.index + 1)
    }

    /// Waits for [`Device::finished`].
    pub fn synchronize(&self) -> Result<()> {
        self.finished().wait()
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Device) -> bool {
        self.index == other.index && Arc::ptr_eq(&self.engine, &other.engine)
    }
}

impl Eq for Device {}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Device").field(&self.index).field(&self.info().name).finish()
    }
}
