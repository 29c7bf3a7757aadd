//! Lanes, and points in them that an operation can wait for.

use smallvec::SmallVec;

use crate::topology::MAX_DEVICES;

/// Independent kernels of one device overlap on up to this many streams.
pub(crate) const COMPUTE_LANES: usize = 4;
pub(crate) const LANES_PER_DEVICE: usize = COMPUTE_LANES + 4;

const _: () = assert!(MAX_DEVICES * LANES_PER_DEVICE <= 1 << u8::BITS);

/// What a lane carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// A stream for kernels and for copies within the device.
    Compute(usize),
    /// A stream for copies from pinned memory into the device.
    Inbound,
    /// A stream for copies out of the device, to a peer or to pinned memory.
    Outbound,
    /// Host work that fills pinned chunks, or that involves no device.
    Fill,
    /// Host work that empties pinned chunks.
    Drain,
}

/// A queue of one worker, whose operations start and finish in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Lane(u8);

impl Lane {
    pub fn new(device: usize, role: Role) -> Lane {
        let slot = match role {
            Role::Inbound => 0,
            Role::Outbound => 1,
            Role::Fill => 2,
            Role::Drain => 3,
            Role::Compute(index) => 4 + index,
        };
        Lane((device * LANES_PER_DEVICE + slot) as u8)
    }

    pub fn all_of(device: usize) -> impl Iterator<Item = Lane> {
        (0..LANES_PER_DEVICE).map(move |slot| Lane((device * LANES_PER_DEVICE + slot) as u8))
    }

    pub fn role(self) -> Role {
        match self.slot() {
            0 => Role::Inbound,
            1 => Role::Outbound,
            2 => Role::Fill,
            3 => Role::Drain,
            slot => Role::Compute(slot - 4),
        }
    }

    /// A stream runs one operation at a time. A host lane may run several.
    pub fn is_stream(self) -> bool {
        !matches!(self.role(), Role::Fill | Role::Drain)
    }

    pub fn device(self) -> usize {
        self.index() / LANES_PER_DEVICE
    }

    /// Its position among the lanes of all devices.
    pub fn index(self) -> usize {
        self.0.into()
    }

    /// Its position among the lanes of its device.
    pub fn slot(self) -> usize {
        self.index() % LANES_PER_DEVICE
    }
}

/// The end of one operation, and so of all before it in its lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Fence(u64);

impl Fence {
    /// Numbers start at 1 and are shared by all lanes.
    pub fn new(lane: Lane, number: u64) -> Fence {
        Fence(number << u8::BITS | u64::from(lane.0))
    }

    pub fn lane(self) -> Lane {
        Lane(self.0 as u8)
    }

    pub fn number(self) -> u64 {
        self.0 >> u8::BITS
    }
}

/// A set of fences that keeps only the latest of each lane.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Fences(SmallVec<Fence, 2>);

impl Fences {
    /// Returns whether the set did not imply `fence` already.
    pub fn insert(&mut self, fence: Fence) -> bool {
        match self.0.iter_mut().find(|known| known.lane() == fence.lane()) {
            Some(known) if known.number() >= fence.number() => return false,
            Some(known) => *known = fence,
            None => self.0.push(fence),
        }
        true
    }

    pub fn merge(&mut self, other: &Fences) {
        for fence in other.iter() {
            self.insert(fence);
        }
    }

    pub fn retain(&mut self, mut keep: impl FnMut(Fence) -> bool) {
        self.0.retain(|fence| keep(*fence));
    }

    pub fn iter(&self) -> impl Iterator<Item = Fence> {
        self.0.iter().copied()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl From<Fence> for Fences {
    fn from(fence: Fence) -> Fences {
        let mut fences = Fences::default();
        fences.0.push(fence);
        fences
    }
}
