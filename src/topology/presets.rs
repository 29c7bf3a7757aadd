//! Common machines, for the simulator.

use super::{DeviceInfo, DeviceKind, Link, MAX_DEVICES, Topology};

const NVLINK_3: f64 = 276.0;
const PCIE_4: f64 = 26.0;

impl Topology {
    /// Simulated cards that all reach each other through an NVLink switch.
    pub fn switch(devices: usize) -> Topology {
        Topology::simulated(devices, |_, _| Link::nvlink(NVLINK_3))
    }

    /// Simulated cards with an NVLink bridge from 0 to 1, from 2 to 3 and so on. The pairs reach
    /// each other over PCIe.
    pub fn bridged_pairs(devices: usize) -> Topology {
        Topology::simulated(devices, |from, to| {
            if from / 2 == to / 2 { Link::nvlink(NVLINK_3) } else { Link::pcie(PCIE_4, true) }
        })
    }

    /// Simulated cards in two halves, with NVLink inside each and no peer access between them.
    pub fn two_islands(devices: usize) -> Topology {
        let island = |device: usize| device < devices.div_ceil(2);
        Topology::simulated(devices, |from, to| {
            if island(from) == island(to) {
                Link::nvlink(NVLINK_3)
            } else {
                Link::pcie(PCIE_4, false)
            }
        })
    }

    /// Simulated cards at the corners of a cube, with NVLink along its edges and PCIe across it,
    /// much as in servers that have NVLink and no switch.
    pub fn cube(devices: usize) -> Topology {
        Topology::simulated(devices, |from, to| match (from ^ to).count_ones() {
            1 => Link::nvlink(NVLINK_3 / 3.0),
            _ => Link::pcie(PCIE_4, true),
        })
    }

    /// Simulated cards on PCIe without peer access, as in most desktop machines.
    pub fn pcie(devices: usize) -> Topology {
        Topology::simulated(devices, |_, _| Link::pcie(PCIE_4, false))
    }

    /// Simulated cards of 4 GiB, joined by `between(from, to)`. No runtime opens on more than
    /// [`MAX_DEVICES`].
    pub fn simulated(devices: usize, between: impl FnMut(usize, usize) -> Link) -> Topology {
        let card = |card| DeviceInfo {
            name: "Simulated GPU".into(),
            uuid: format!("SIM-{card}"),
            card,
            kind: DeviceKind::Simulated,
            multiprocessors: 4,
            memory_bytes: 4 << 30,
            compute_capability: (7, 0),
            watchdog: false,
        };
        // One too many is refused like any larger count, and costs no memory.
        Topology::new((0..devices.min(MAX_DEVICES + 1)).map(card).collect(), between)
    }
}
