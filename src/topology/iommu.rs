//! On bare-metal Linux, an IOMMU that translates addresses silently corrupts PCIe peer copies.

use std::fs::read_to_string;
use std::path::Path;

use serde::{Deserialize, Serialize};

/// What the IOMMU does to the addresses that cards use, from harmless to harmful.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Iommu {
    /// There is none, or this is not bare-metal Linux, where alone it matters.
    Off,
    /// It lets addresses through unchanged.
    Passthrough,
    /// It translates them.
    Translating,
}

impl Iommu {
    /// The worst mode among the cards at these PCI addresses (such as `0000:3b:00.0`), as told by
    /// the tree at `sysfs`, which on Linux is `/sys`.
    pub fn read(sysfs: &Path, cards: &[impl AsRef<str>]) -> Iommu {
        if is_virtual_machine(sysfs) {
            return Iommu::Off;
        }
        cards.iter().map(|card| mode(sysfs, card.as_ref())).max().unwrap_or(Iommu::Off)
    }
}

fn mode(sysfs: &Path, card: &str) -> Iommu {
    let group = sysfs.join("bus/pci/devices").join(card.to_lowercase()).join("iommu_group");
    match read_to_string(group.join("type")) {
        Ok(kind) if kind.trim() == "identity" => Iommu::Passthrough,
        // Old kernels do not give the type, and the worse guess is the safe one.
        _ if group.exists() => Iommu::Translating,
        _ => Iommu::Off,
    }
}

fn is_virtual_machine(sysfs: &Path) -> bool {
    /// The number that Linux gives to x86's `hypervisor` flag.
    const HYPERVISOR: &str = ",009F";
    read_to_string(sysfs.join("devices/system/cpu/modalias"))
        .is_ok_and(|cpu| cpu.contains("type:x86") && cpu.contains(HYPERVISOR))
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn the_mode_is_read_from_sysfs() {
        let sysfs = tempfile::tempdir().unwrap();
        let write = |path: &str, text: &str| {
            let path = sysfs.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        };
        let read = |cards: &[&str]| Iommu::read(sysfs.path(), cards);
        write("devices/system/cpu/modalias", "cpu:type:x86,ven0000:feature:,0000,009E\n");
        write("bus/pci/devices/0000:1a:00.0/vendor", "0x10de\n");
        write("bus/pci/devices/0000:2a:00.0/iommu_group/type", "identity\n");
        write("bus/pci/devices/0000:3a:00.0/iommu_group/type", "DMA-FQ\n");
        write("bus/pci/devices/0000:4a:00.0/iommu_group/reserved_regions", "");

        assert_eq!(read(&["0000:1A:00.0"]), Iommu::Off);
        assert_eq!(read(&["0000:1A:00.0", "0000:2A:00.0"]), Iommu::Passthrough);
        assert_eq!(read(&["0000:3A:00.0", "0000:2A:00.0"]), Iommu::Translating);
        assert_eq!(read(&["0000:4A:00.0"]), Iommu::Translating);

        write("devices/system/cpu/modalias", "cpu:type:x86,ven0000:feature:,0000,009E,009F\n");
        assert_eq!(read(&["0000:3A:00.0"]), Iommu::Off);
    }
}
