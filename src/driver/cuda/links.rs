//! What joins the cards: the driver knows what is allowed, and NVML what the hardware is.

use std::collections::BTreeMap;
use std::path::Path;

use cust::sys::{self, CUdevice_P2PAttribute::CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED};
use nvml_wrapper::Nvml;
use nvml_wrapper::struct_wrappers::device::PciInfo;

use super::card::Card;
use super::failure::query;
use crate::topology::{DeviceInfo, Iommu, Link, Topology};

const MAX_NVLINKS: u32 = 18;

/// Domain, bus and device.
type Slot = (u32, u32, u32);

/// A card's ways out. Bandwidths are in GB/s.
#[derive(Clone)]
struct Ports {
    slot: Option<Slot>,
    pcie: f64,
    each_nvlink: f64,
    /// The GPU at the end of each NVLink, or `None` for a switch.
    nvlinks: Vec<Option<Slot>>,
}

/// `cards` has the card of each device.
pub(super) fn topology(devices: Vec<DeviceInfo>, cards: &[Card]) -> Topology {
    let distinct: BTreeMap<_, _> = cards.iter().map(|card| (card.info.card, card)).collect();
    // NVML is slow to start, and one card has no links.
    let nvml = (distinct.len() > 1).then(Nvml::init).and_then(Result::ok);
    let read =
        |card| nvml.as_ref().and_then(|nvml| Ports::read(nvml, card)).unwrap_or(Ports::UNKNOWN);
    let ports: BTreeMap<_, _> =
        distinct.iter().map(|(&ordinal, card)| (ordinal, read(card))).collect();

    let mut topology = Topology::new(devices, |from, to| {
        let (from, to) = (&cards[from], &cards[to]);
        let atomics = CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED;
        // SAFETY: plain queries. One that fails is a no.
        let [peer_access, native_atomics] = unsafe {
            [
                query!(sys::cuDeviceCanAccessPeer(from.raw, to.raw)),
                query!(sys::cuDeviceGetP2PAttribute(atomics, from.raw, to.raw)),
            ]
        }
        .map(|answer| matches!(answer, Ok(1)));
        ports[&from.info.card].link(&ports[&to.info.card], peer_access, native_atomics)
    });
    if cfg!(target_os = "linux") {
        let addresses: Vec<_> = distinct.values().map(|card| &card.pci_address).collect();
        topology.iommu = Iommu::read(Path::new("/sys"), &addresses);
    }
    topology
}

impl Ports {
    /// PCIe is the safe guess: it is the kind of link that an IOMMU rules out.
    const UNKNOWN: Ports = Ports { slot: None, pcie: 12.0, each_nvlink: 0.0, nvlinks: Vec::new() };

    fn read(nvml: &Nvml, card: &Card) -> Option<Ports> {
        let slot = |pci: PciInfo| (pci.domain, pci.bus, pci.device);
        let device = nvml.device_by_pci_bus_id(card.pci_address.as_str()).ok()?;
        let links = (0..MAX_NVLINKS).map(|index| device.link_wrapper_for(index));
        let nvlinks = links.filter(|link| link.is_active().unwrap_or(false)).map(|link| {
            let end = link.remote_pci_info().ok()?;
            nvml.device_by_pci_bus_id(end.bus_id.as_str()).is_ok().then(|| slot(end))
        });
        let sixteen_lanes = match device.max_pcie_link_gen().unwrap_or(3) {
            ..=3 => 12.0,
            4 => 26.0,
            5.. => 55.0,
        };
        let lanes = device.max_pcie_link_width().unwrap_or(16).max(1);
        Some(Ports {
            slot: device.pci_info().ok().map(slot),
            pcie: sixteen_lanes * f64::from(lanes) / 16.0,
            // A link's rate hardly changed from Pascal to Hopper, and doubled with Blackwell.
            each_nvlink: if card.info.compute_capability.0 < 10 { 21.0 } else { 42.0 },
            nvlinks: nvlinks.collect(),
        })
    }

    fn link(&self, to: &Ports, peer_access: bool, native_atomics: bool) -> Link {
        let count =
            |ports: &Ports, end| ports.nvlinks.iter().filter(|&&other| other == end).count();
        let bridged = to.slot.map_or(0, |slot| count(self, Some(slot)));
        // A GPU that is hidden from this process looks like a switch, but PCIe has no atomics.
        let switched = if native_atomics { count(self, None).min(count(to, None)) } else { 0 };
        let link = match bridged + switched {
            links @ 1.. if peer_access => Link::nvlink(links as f64 * self.each_nvlink),
            _ => Link::pcie(self.pcie.min(to.pcie), peer_access),
        };
        Link { native_atomics, ..link }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nvlink_needs_a_bridge_or_a_switch_at_both_ends() {
        let card = |bus, nvlinks| Ports {
            slot: Some((0, bus, 0)),
            pcie: 26.0,
            each_nvlink: 20.0,
            nvlinks,
        };
        let (bridged, partner) =
            (card(1, vec![Some((0, 2, 0)); 4]), card(2, vec![Some((0, 1, 0)); 4]));
        let (switched, narrow) = (card(3, vec![None; 12]), card(4, vec![None; 6]));
        assert_eq!(bridged.link(&partner, true, true), Link::nvlink(80.0));
        assert_eq!(switched.link(&narrow, true, true), Link::nvlink(120.0));
        assert_eq!(switched.link(&narrow, true, false), Link::pcie(26.0, true));
        assert_eq!(switched.link(&bridged, true, false), Link::pcie(26.0, true));
        assert_eq!(bridged.link(&partner, false, false), Link::pcie(26.0, false));
        assert_eq!(switched.link(&Ports::UNKNOWN, true, false), Link::pcie(12.0, true));
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn nvml_finds_the_drivers_card() {
        let uuids = crate::driver::cuda::card::uuids().unwrap();
        let (nvml, card) = (Nvml::init().unwrap(), Card::describe(0, &uuids[0]).unwrap());
        let found = nvml.device_by_pci_bus_id(card.pci_address.as_str()).unwrap();
        assert_eq!(found.uuid().unwrap(), uuids[0]);
        let ports = Ports::read(&nvml, &card).unwrap();
        println!("PCIe at {} GB/s, NVLinks to {:?}", ports.pcie, ports.nvlinks);
        assert!(ports.slot.is_some());
    }
}
