//! The two ways from one device to another, and why a pair has the one that it has.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Iommu, LinkKind, Topology};

/// How a copy gets from one device to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Route {
    /// From one memory into the other.
    Direct,
    /// In chunks, through pinned host memory.
    Staged,
}

/// Why a pair of devices has its route.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Reason {
    /// Direct: both are on one card.
    SameCard,
    /// Direct: a pattern arrived intact each way.
    Probed,
    /// Staged: the user asked for it.
    Forced,
    /// Staged: the driver offers no peer access, in one direction at least.
    NoPeerAccess,
    /// Staged: the link is PCIe behind an IOMMU that translates.
    Iommu,
    /// Staged: enabling peer access gave this error.
    EnableFailed(String),
    /// Staged: the probe gave this error.
    ProbeFailed(String),
    /// Staged: the probe's pattern arrived damaged.
    Corrupted,
    /// Staged: the probe did not end in time.
    TimedOut,
}

impl Reason {
    /// The route that follows from this reason.
    pub fn route(&self) -> Route {
        match self {
            Reason::SameCard | Reason::Probed => Route::Direct,
            _ => Route::Staged,
        }
    }
}

impl Topology {
    /// What rules out direct copies between two devices, either way. `None` means that they are
    /// worth a probe.
    ///
    /// # Panics
    /// As [`Topology::link`].
    pub fn obstacle(&self, a: usize, b: usize) -> Option<Reason> {
        let links = [self.link(a, b), self.link(b, a)];
        let over_pcie = links.iter().any(|link| link.kind == LinkKind::Pcie);
        if links.iter().any(|link| !link.peer_access) {
            Some(Reason::NoPeerAccess)
        } else if over_pcie && self.iommu == Iommu::Translating {
            Some(Reason::Iommu)
        } else {
            None
        }
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Route::Direct => "direct",
            Route::Staged => "staged",
        })
    }
}

impl fmt::Display for LinkKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            LinkKind::SameCard => "same card",
            LinkKind::NvLink => "NVLink",
            LinkKind::Pcie => "PCIe",
        })
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const CHECK: &str = "check the IOMMU and PCIe ACS settings in the firmware";
        match self {
            Reason::SameCard => write!(f, "both devices are on one card"),
            Reason::Probed => write!(f, "a test pattern arrived intact each way"),
            Reason::Forced => write!(f, "staging was asked for"),
            Reason::NoPeerAccess => {
                write!(f, "the driver offers no peer access between these cards")
            }
            Reason::Iommu => write!(
                f,
                "the IOMMU translates addresses, which can corrupt peer copies over PCIe; \
                 turn it off, or boot with `iommu=pt`"
            ),
            Reason::EnableFailed(error) => write!(f, "peer access could not be enabled: {error}"),
            Reason::ProbeFailed(error) => write!(f, "a test copy failed: {error}"),
            Reason::Corrupted => write!(f, "a test pattern arrived damaged; {CHECK}"),
            Reason::TimedOut => write!(f, "a test copy did not end in time; {CHECK}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::topology::Link;

    #[test]
    fn peer_access_is_needed_both_ways() {
        let topology = Topology::simulated(3, |from, to| Link::pcie(26.0, (from, to) != (1, 0)));
        assert_eq!(topology.obstacle(0, 1), Some(Reason::NoPeerAccess));
        assert_eq!(topology.obstacle(1, 0), Some(Reason::NoPeerAccess));
        assert_eq!(topology.obstacle(0, 2), None);
    }

    #[test]
    fn only_a_translating_iommu_matters_and_only_to_pcie() {
        let mut topology = Topology::bridged_pairs(4);
        topology.iommu = Iommu::Passthrough;
        assert_eq!(topology.obstacle(1, 2), None);
        topology.iommu = Iommu::Translating;
        assert_eq!(topology.obstacle(1, 2), Some(Reason::Iommu));
        assert_eq!(topology.obstacle(0, 1), None);
        assert_eq!(topology.obstacle(0, 0), None);
    }
}
