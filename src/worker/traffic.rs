//! Counts the bytes on each link.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::plan::{Space, Transfer};

/// The bytes that copies have put on each link since the runtime opened, without those of probes.
///
/// A staged copy shows as bytes to the host and as many from it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Traffic {
    devices: usize,
    /// A square with a row for each source, the host last.
    bytes: Vec<u64>,
}

impl Traffic {
    /// Bytes copied straight from one device to another, or within one.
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

pub(super) struct Meter {
    devices: usize,
    bytes: Vec<AtomicU64>,
}

impl Meter {
    pub fn new(devices: usize) -> Meter {
        Meter { devices, bytes: (0..(devices + 1).pow(2)).map(|_| AtomicU64::new(0)).collect() }
    }

    pub fn count(&self, transfer: &Transfer) {
        let link = index(self.devices, transfer.from.space, transfer.to.space);
        self.bytes[link].fetch_add(transfer.bytes(), Ordering::Relaxed);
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
