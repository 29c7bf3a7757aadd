//! Counts the bytes on each link.

use std::sync::atomic::{AtomicU64, Ordering};

use super::{Operation, Task};
use crate::plan::{Mode, Space, Work};

/// The bytes that have been put on each link since the runtime opened, without those of probes.
///
/// A staged copy shows as bytes to the host and as many from it. An
/// [in-place](crate::View::in_place) view counts whole, in each direction that its mode allows. A
/// [shared](crate::Buffer::shared) one does not count, nor does a copy into or out of a
/// [`Variable`](crate::Variable) itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Traffic {
    devices: usize,
    /// A square with a row for each source, the host last.
    bytes: Vec<u64>,
}

impl Traffic {
    /// Bytes that went straight from one device to another, or within one.
    pub fn direct(&self, from: usize, to: usize) -> u64 {
        self.bytes[index(self.devices, Space::Device(from), Space::Device(to))]
    }

    /// Bytes that left a device for the host.
    pub fn to_host(&self, device: usize) -> u64 {
        self.bytes[index(self.devices, Space::Device(device), Space::Host)]
    }

    /// Bytes that reached a device from the host.
    pub fn from_host(&self, device: usize) -> u64 {
        self.bytes[index(self.devices, Space::Host, Space::Device(device))]
    }

    /// Bytes that left a device, by either route.
    pub fn sent(&self, device: usize) -> u64 {
        self.to_host(device) + self.others(device).map(|to| self.direct(device, to)).sum::<u64>()
    }

    /// Bytes that reached a device, by either route.
    pub fn received(&self, device: usize) -> u64 {
        self.from_host(device)
            + self.others(device).map(|from| self.direct(from, device)).sum::<u64>()
    }

    /// What has been added since an earlier reading.
    pub fn since(&self, earlier: &Traffic) -> Traffic {
        let bytes =
            self.bytes.iter().zip(&earlier.bytes).map(|(now, then)| now.saturating_sub(*then));
        Traffic { devices: self.devices, bytes: bytes.collect() }
    }

    fn others(&self, device: usize) -> impl Iterator<Item = usize> {
        (0..self.devices).filter(move |&other| other != device)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Crossing {
    from: Space,
    to: Space,
    bytes: u64,
}

pub(super) fn for_each_crossing(operation: &Operation, mut visit: impl FnMut(Crossing)) {
    match &operation.work {
        Work::Copy(copy) => {
            visit(Crossing { from: copy.from.space, to: copy.to.space, bytes: copy.bytes() });
        }
        Work::Task(Task::Graph(graph)) => graph.crossings.iter().copied().for_each(visit),
        Work::Task(Task::Launch(launch)) if launch.routine.copies_pairs => {
            for [from, to] in operation.accesses.as_chunks().0 {
                visit(Crossing { from: from.place.space, to: to.place.space, bytes: from.bytes });
            }
        }
        Work::Task(Task::Launch(_)) => {
            let here = Space::Device(operation.fence.lane().device());
            let remote = operation.accesses.iter().filter(|access| access.place.space != here);
            for access in remote.filter(|access| access.mode != Mode::Shared) {
                let (home, bytes) = (access.place.space, access.bytes);
                if access.mode.reads() {
                    visit(Crossing { from: home, to: here, bytes });
                }
                if access.mode.writes() {
                    visit(Crossing { from: here, to: home, bytes });
                }
            }
        }
        _ => {}
    }
}

pub(super) struct Meter {
    devices: usize,
    bytes: Vec<AtomicU64>,
}

impl Meter {
    pub fn new(devices: usize) -> Meter {
        Meter { devices, bytes: (0..(devices + 1).pow(2)).map(|_| AtomicU64::new(0)).collect() }
    }

    pub fn count(&self, operation: &Operation) {
        for_each_crossing(operation, |Crossing { from, to, bytes }| {
            self.bytes[index(self.devices, from, to)].fetch_add(bytes, Ordering::Relaxed);
        });
    }

    pub fn read(&self) -> Traffic {
        let bytes = self.bytes.iter().map(|bytes| bytes.load(Ordering::Relaxed));
        Traffic { devices: self.devices, bytes: bytes.collect() }
    }
}

fn index(devices: usize, from: Space, to: Space) -> usize {
    let position = |space| match space {
        Space::Device(device) => {
            assert!(device < devices, "there is no device {device}");
            device
        }
        Space::Host => devices,
    };
    position(from) * (devices + 1) + position(to)
}
