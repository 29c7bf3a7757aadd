//! Moves bytes between two places: in one copy, or chunk by chunk through a staging ring.
//!
//! A ring is a block like any other. So a chunk's second copy waits for its first, and a chunk is
//! refilled only after it has been emptied, by the same rule that orders everything else.

use std::sync::Arc;

use smallvec::SmallVec;

use super::pool::ALIGNMENT;
use super::sequence::{Claim, Sequence, Target};
use super::{BlockId, Executor, Lane, Mode, Need, Observer, Place, Role, Space, Transfer, Work};

/// Below this, a chunk's own cost outweighs the overlap that it buys.
const SMALLEST_CHUNK: u64 = 256 << 10;
const LARGEST_CHUNK: u64 = 2 << 20;
/// A pipeline is full for all but one of its chunks.
const CHUNKS_PER_COPY: u64 = 8;

/// Picoseconds a byte on a typical host link. Costs only rank the sources of a copy.
const HOST_LINK_COST: u32 = 40;

/// How copies travel between two devices.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Path {
    Direct { gigabytes_per_second: f64 },
    Staged,
}

/// Each device has a ring for what leaves it and one for what the host sends it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RingId {
    pub device: usize,
    pub outbound: bool,
}

impl RingId {
    fn index(self) -> usize {
        2 * self.device + usize::from(self.outbound)
    }
}

#[derive(Clone, Copy)]
struct Ring {
    block: BlockId,
    bytes: u64,
    cursor: u64,
}

impl Ring {
    fn take(&mut self, bytes: u64) -> Spot {
        let offset = if self.cursor + bytes > self.bytes { 0 } else { self.cursor };
        self.cursor = (offset + bytes).next_multiple_of(ALIGNMENT);
        Spot::Block(self.block, offset)
    }
}

/// Where a copy starts or ends.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Spot {
    Block(BlockId, u64),
    /// An address in host memory that the caller has lent, and that is not tracked.
    Caller(u64),
}

impl Spot {
    pub fn offset(self, bytes: u64) -> Spot {
        match self {
            Spot::Block(block, offset) => Spot::Block(block, offset + bytes),
            Spot::Caller(address) => Spot::Caller(address + bytes),
        }
    }

    fn position(self) -> u64 {
        let (Spot::Block(_, position) | Spot::Caller(position)) = self;
        position
    }
}

/// The rows of a copy, and how far apart they start at either end.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Shape {
    pub row_bytes: u64,
    pub rows: u64,
    pub from_pitch: u64,
    pub to_pitch: u64,
}

impl Shape {
    fn extent(&self, pitch: u64) -> u64 {
        (self.rows - 1) * pitch + self.row_bytes
    }
}

/// One copy, before its route is known.
#[derive(Clone, Copy)]
pub(super) struct Leg {
    pub from: Spot,
    pub to: Spot,
    pub shape: Shape,
}

impl Leg {
    pub fn new(from: Spot, to: Spot, bytes: u64) -> Leg {
        Leg { from, to, shape: Shape { row_bytes: bytes, rows: 1, from_pitch: 0, to_pitch: 0 } }
    }

    fn bytes(&self) -> u64 {
        self.shape.row_bytes * self.shape.rows
    }

    fn chunk_bytes(&self) -> u64 {
        let share = (self.bytes() / CHUNKS_PER_COPY).next_multiple_of(ALIGNMENT);
        share.clamp(SMALLEST_CHUNK, LARGEST_CHUNK)
    }

    /// Cuts it into whole rows, or into parts of rows where one is larger than `most` bytes.
    fn chunks(self, most: u64) -> impl Iterator<Item = Leg> {
        let Shape { row_bytes, rows, from_pitch, to_pitch } = self.shape;
        let (width, height) = (row_bytes.min(most), (most / row_bytes).max(1));
        (0..rows).step_by(height as usize).flat_map(move |row| {
            (0..row_bytes).step_by(width as usize).map(move |column| Leg {
                from: self.from.offset(row * from_pitch + column),
                to: self.to.offset(row * to_pitch + column),
                shape: Shape {
                    row_bytes: width.min(row_bytes - column),
                    rows: height.min(rows - row),
                    ..self.shape
                },
            })
        })
    }
}

enum Way {
    Single(Target),
    OnHost,
    Staged { ring: RingId, fill: Lane, drain: Lane },
}

#[derive(Clone)]
pub(super) struct Transport {
    devices: usize,
    paths: Vec<Option<Path>>,
    rings: Vec<Option<Ring>>,
}

impl Transport {
    pub fn new(devices: usize) -> Transport {
        Transport { devices, paths: vec![None; devices * devices], rings: vec![None; 2 * devices] }
    }

    pub fn set_path(&mut self, from: usize, to: usize, path: Path) {
        self.paths[from * self.devices + to] = Some(path);
    }

    pub fn set_ring(&mut self, ring: RingId, block: BlockId, bytes: u64) {
        self.rings[ring.index()] = Some(Ring { block, bytes, cursor: 0 });
    }

    pub fn ring_blocks(&self) -> impl Iterator<Item = BlockId> {
        self.rings.iter().flatten().map(|ring| ring.block)
    }

    pub fn cost(&self, from: Space, to: Space) -> Result<u32, Need> {
        Ok(match (from, to) {
            _ if from == to => 0,
            (Space::Device(from), Space::Device(to)) => match self.path(from, to)? {
                Path::Direct { gigabytes_per_second } => (1e3 / gigabytes_per_second).ceil() as u32,
                Path::Staged => 2 * HOST_LINK_COST,
            },
            _ => HOST_LINK_COST,
        })
    }

    /// Asks for whatever [`Transport::send`] will need between these spaces.
    pub fn prepare(&self, from: Space, to: Space) -> Result<(), Need> {
        match self.way(from, to)? {
            Way::Staged { ring, .. } if self.rings[ring.index()].is_none() => Err(Need::Ring(ring)),
            _ => Ok(()),
        }
    }

    /// Emits a prepared copy. `observer` sees the operations that touch the caller's memory.
    pub fn send<E: Executor>(
        &mut self,
        sequence: &mut Sequence<E>,
        leg: Leg,
        observer: Option<&Arc<dyn Observer>>,
    ) {
        match self.way_of(sequence, leg) {
            Way::Single(target) => emit(sequence, target, leg, observer),
            Way::OnHost => {
                for chunk in leg.chunks(leg.chunk_bytes()) {
                    emit(sequence, Target::Lane(Lane::new(0, Role::Fill)), chunk, observer);
                }
            }
            Way::Staged { ring, fill, drain } => {
                self.stage(sequence, ring, fill, &[(leg, drain)], observer)
            }
        }
    }

    /// Emits prepared copies. The same bytes enter a ring once, however many targets they have.
    pub fn send_together<E: Executor>(&mut self, sequence: &mut Sequence<E>, legs: &[Leg]) {
        let mut groups = Vec::<(RingId, Lane, Vec<(Leg, Lane)>)>::new();
        for &leg in legs {
            let Way::Staged { ring, fill, drain } = self.way_of(sequence, leg) else {
                self.send(sequence, leg, None);
                continue;
            };
            let is_twin = |other: Leg| (other.from, other.shape) == (leg.from, leg.shape);
            match groups.iter_mut().find(|(other, _, all)| *other == ring && is_twin(all[0].0)) {
                Some((.., twins)) => twins.push((leg, drain)),
                None => groups.push((ring, fill, vec![(leg, drain)])),
            }
        }
        for (ring, fill, twins) in groups {
            self.stage(sequence, ring, fill, &twins, None);
        }
    }

    /// Passes copies that differ only in their targets through a ring, each with its second lane.
    fn stage<E: Executor>(
        &mut self,
        sequence: &mut Sequence<E>,
        ring: RingId,
        fill: Lane,
        twins: &[(Leg, Lane)],
        observer: Option<&Arc<dyn Observer>>,
    ) {
        let ring = self.rings[ring.index()].as_mut().expect("the copy was prepared");
        let first = twins[0].0;
        for chunk in first.chunks(first.chunk_bytes().min(ring.bytes)) {
            let (slot, packed) = (ring.take(chunk.bytes()), chunk.shape.row_bytes);
            let into = Leg { to: slot, shape: Shape { to_pitch: packed, ..chunk.shape }, ..chunk };
            emit(sequence, Target::Lane(fill), into, observer);
            for &(twin, drain) in twins {
                let to = twin.to.offset(chunk.to.position() - first.to.position());
                let out_of =
                    Leg { from: slot, to, shape: Shape { from_pitch: packed, ..chunk.shape } };
                emit(sequence, Target::Lane(drain), out_of, observer);
            }
        }
    }

    fn way_of<E: Executor>(&self, sequence: &Sequence<E>, leg: Leg) -> Way {
        let (from, to) = (place(sequence, leg.from).space, place(sequence, leg.to).space);
        self.way(from, to).expect("the copy was prepared")
    }

    pub fn path(&self, from: usize, to: usize) -> Result<Path, Need> {
        self.paths[from * self.devices + to].ok_or(Need::Path { from, to })
    }

    fn way(&self, from: Space, to: Space) -> Result<Way, Need> {
        let leaving = |device, drain| Way::Staged {
            ring: RingId { device, outbound: true },
            fill: Lane::new(device, Role::Outbound),
            drain,
        };
        Ok(match (from, to) {
            (Space::Host, Space::Host) => Way::OnHost,
            (Space::Host, Space::Device(device)) => Way::Staged {
                ring: RingId { device, outbound: false },
                fill: Lane::new(device, Role::Fill),
                drain: Lane::new(device, Role::Inbound),
            },
            (Space::Device(from), Space::Host) => leaving(from, Lane::new(from, Role::Drain)),
            (Space::Device(from), Space::Device(to)) if from == to => {
                Way::Single(Target::Compute(from))
            }
            (Space::Device(from), Space::Device(to)) => match self.path(from, to)? {
                // The source pushes: across a link, writes are posted and reads are round trips.
                Path::Direct { .. } => Way::Single(Target::Lane(Lane::new(from, Role::Outbound))),
                Path::Staged => leaving(from, Lane::new(to, Role::Inbound)),
            },
        })
    }
}

pub(super) fn place<E: Executor>(sequence: &Sequence<E>, spot: Spot) -> Place {
    match spot {
        Spot::Block(block, offset) => sequence.block(block).place.offset(offset),
        Spot::Caller(address) => Place { space: Space::Host, address },
    }
}

fn emit<E: Executor>(
    sequence: &mut Sequence<E>,
    target: Target,
    leg: Leg,
    observer: Option<&Arc<dyn Observer>>,
) {
    let Shape { row_bytes, rows, from_pitch, to_pitch } = leg.shape;
    let (from, to) = (place(sequence, leg.from), place(sequence, leg.to));
    let transfer = match rows {
        1 => Transfer::contiguous(from, to, row_bytes),
        _ => Transfer { from, to, row_bytes, rows, from_pitch, to_pitch },
    };
    let leaves_gaps = leg.shape.extent(to_pitch) > leg.bytes();
    let to_mode = if leaves_gaps { Mode::Write } else { Mode::Overwrite };
    let mut claims = SmallVec::<Claim, 2>::new();
    for (spot, pitch, mode) in [(leg.from, from_pitch, Mode::Read), (leg.to, to_pitch, to_mode)] {
        if let Spot::Block(block, start) = spot {
            claims.push(Claim { block, range: start..start + leg.shape.extent(pitch), mode });
        }
    }
    let observer = observer.filter(|_| claims.len() < 2).cloned();
    sequence.emit(target, &claims, Work::Copy(transfer), observer);
}
