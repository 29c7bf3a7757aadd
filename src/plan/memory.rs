//! Words for memory, and for what an operation does to it.

use std::ops::Range;

/// What work may do with a view.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// It only reads.
    Read,
    /// It may read and write. The old contents are there.
    Write,
    /// It writes every element before it reads it, so the old contents are not fetched.
    Overwrite,
    /// Kernels on several devices use the home memory in place and at once, with system-scope
    /// atomics. To all other work it counts as a write.
    Shared,
}

impl Mode {
    pub(crate) fn reads(self) -> bool {
        self != Mode::Overwrite
    }

    pub(crate) fn writes(self) -> bool {
        self != Mode::Read
    }

    /// Whether two uses in this mode must take turns.
    pub(crate) fn is_exclusive(self) -> bool {
        matches!(self, Mode::Write | Mode::Overwrite)
    }

    /// Whether a use in this mode and one in `other` must take turns.
    pub(crate) fn conflicts_with(self, other: Mode) -> bool {
        self != other || self.is_exclusive()
    }
}

/// An address space.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Space {
    Device(usize),
    /// Pinned or not. An address is a pointer whose provenance has been exposed.
    Host,
}

impl Space {
    pub fn device(self) -> Option<usize> {
        match self {
            Space::Device(device) => Some(device),
            Space::Host => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    pub space: Space,
    pub address: u64,
}

impl Place {
    pub fn offset(self, bytes: u64) -> Place {
        Place { address: self.address.wrapping_add(bytes), ..self }
    }
}

/// A view whose address is known.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Access {
    pub place: Place,
    pub bytes: u64,
    pub mode: Mode,
    /// The size of an element and the buffer's name (empty if it has none), for messages.
    pub element_bytes: u32,
    pub label: &'static str,
}

impl Access {
    pub fn addresses(&self) -> Range<u64> {
        self.place.address..self.place.address + self.bytes
    }
}

/// A copy of `rows` runs of `row_bytes`, whose starts lie a pitch apart. The pitches of a single
/// row mean nothing.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Transfer {
    pub from: Place,
    pub to: Place,
    pub row_bytes: u64,
    pub rows: u64,
    pub from_pitch: u64,
    pub to_pitch: u64,
}

impl Transfer {
    pub fn contiguous(from: Place, to: Place, bytes: u64) -> Transfer {
        Transfer { from, to, row_bytes: bytes, rows: 1, from_pitch: bytes, to_pitch: bytes }
    }

    pub fn bytes(&self) -> u64 {
        self.row_bytes * self.rows
    }

    /// Where each row starts, at the source and at the target.
    pub fn row_starts(&self) -> impl Iterator<Item = (Place, Place)> {
        (0..self.rows).map(|row| {
            (self.from.offset(row * self.from_pitch), self.to.offset(row * self.to_pitch))
        })
    }
}
