//! Turns declared accesses into operations. Pure logic: nothing here calls a driver.
//!
//! From the bottom up: [`sequence`] orders operations by the blocks that they claim, [`transport`]
//! cuts a copy into operations, [`storage`] finds memory for blocks, and [`coherence`] decides
//! which copies a view needs. [`script`] plans a list of steps once, for a replay.

mod cache;
mod coherence;
mod fence;
mod grid;
mod history;
mod memory;
#[cfg(test)]
pub(crate) mod mutation;
mod operation;
mod pool;
mod script;
mod sequence;
mod storage;
mod transport;
mod witness;

use std::ops::Range;
use std::sync::Arc;

use rangemap::RangeSet;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

pub(crate) use fence::{COMPUTE_LANES, Fence, Fences, LANES_PER_DEVICE, Lane, Role};
pub use grid::Grid;
pub use memory::Mode;
pub(crate) use memory::{Access, Place, Space, Transfer};
pub(crate) use operation::{Executor, Observer, Operation, Owner, Work};
pub(crate) use pool::ALIGNMENT;
pub(crate) use script::Script;
pub(crate) use sequence::{Backing, Block, BlockId, Claim, Contents};
pub(crate) use transport::{Path, RingId, Shape};
pub(crate) use witness::Witness;

/// A range of bytes of a buffer, which is named by its home block. Never empty.
#[derive(Clone, Debug)]
pub(crate) struct Piece {
    pub buffer: BlockId,
    pub range: Range<u64>,
}

impl Piece {
    pub fn bytes(&self) -> u64 {
        self.range.end - self.range.start
    }
}

/// A view as the planner sees it: one piece or more, of different buffers, end to end.
#[derive(Clone, Debug)]
pub(crate) struct Use {
    pub pieces: SmallVec<Piece, 1>,
    pub mode: Mode,
    /// Whether work on any device uses the home memory, and not a cache.
    pub in_place: bool,
}

impl Use {
    pub fn of(piece: Piece, mode: Mode) -> Use {
        Use { pieces: [piece].into(), mode, in_place: false }
    }

    /// Whether one piece of work cannot have both.
    pub fn conflicts_with(&self, other: &Use) -> bool {
        let overlap = |a: &Piece, b: &Piece| {
            a.buffer == b.buffer && cache::intersection(&a.range, &b.range).is_some()
        };
        self.mode.conflicts_with(other.mode)
            && self.pieces.iter().any(|a| other.pieces.iter().any(|b| overlap(a, b)))
    }
}

/// One call that can be recorded, and its views. Those that are empty are left out.
#[derive(Debug)]
pub(crate) struct Step {
    pub action: Action,
    pub uses: SmallVec<Use, 4>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Action {
    /// Runs work on this device.
    Run(usize),
    /// Copies the first view to each of the others.
    Copy,
    /// Copies rows from one piece to another.
    CopyRows(Shape),
    /// Makes a whole buffer count as zeros.
    Clear,
}

/// What the planner lacks. The call that says so has had no visible effect, and is to be made
/// again once the need is met.
#[derive(Debug)]
pub(crate) enum Need {
    /// Room in a pool, without dropping the caches in `keep`, which the same call uses.
    Memory {
        device: usize,
        bytes: u64,
        keep: Vec<BlockId>,
    },
    Path {
        from: usize,
        to: usize,
    },
    Ring(RingId),
}

pub(crate) struct Planner<E> {
    sequence: sequence::Sequence<E>,
    transport: transport::Transport,
    pools: Vec<pool::Pool>,
    caches: cache::Caches,
    /// The ranges of each buffer that count as zeros and have not been zeroed. Most never are, as
    /// they are overwritten first.
    blank: FxHashMap<BlockId, RangeSet<u64>>,
}

impl<E: Executor> Planner<E> {
    pub fn new(devices: usize, executor: E) -> Self {
        Planner {
            sequence: sequence::Sequence::new(devices, executor),
            transport: transport::Transport::new(devices),
            pools: (0..devices).map(|_| pool::Pool::default()).collect(),
            caches: cache::Caches::default(),
            blank: FxHashMap::default(),
        }
    }

    /// Plans a step. `work` is called, and `observer` is used, only by [`Action::Run`].
    pub fn perform(
        &mut self,
        step: &Step,
        work: impl FnOnce() -> Work<E::Task>,
        observer: Option<&Arc<dyn Observer>>,
    ) -> Result<(), Need> {
        match (step.action, &step.uses[..]) {
            (Action::Run(device), uses) => self.run(device, uses, work, observer)?,
            (Action::Copy, [from, targets @ ..]) => self.copy(&from.pieces, targets)?,
            (Action::CopyRows(shape), [from, to]) => {
                self.copy_rows(&from.pieces[0], &to.pieces[0], shape)?
            }
            (Action::Clear, [all]) => self.clear(all.pieces[0].buffer),
            _ => {}
        }
        Ok(())
    }

    /// Shows `witness` all that `plan` plans, and gives it back.
    pub fn before_witness<R>(
        &mut self,
        witness: Box<Witness>,
        plan: impl FnOnce(&mut Self) -> R,
    ) -> (R, Box<Witness>) {
        self.sequence.witness = Some(witness);
        (plan(self), self.sequence.witness.take().expect("nothing else takes it"))
    }

    pub fn is_staged(&self, from: usize, to: usize) -> Result<bool, Need> {
        Ok(matches!(self.transport.path(from, to)?, Path::Staged))
    }

    pub fn set_path(&mut self, from: usize, to: usize, path: Path) {
        self.transport.set_path(from, to, path);
    }

    pub fn set_ring(&mut self, ring: RingId, address: u64, bytes: u64, owner: Option<Owner>) {
        let block = Block {
            place: Place { space: Space::Host, address },
            bytes,
            backing: Backing::Ring(owner),
            contents: Contents { label: "", element_bytes: 1 },
        };
        let block = self.sequence.add_block(block, Fences::default());
        self.transport.set_ring(ring, block, bytes);
    }

    /// See [`sequence::Sequence::report`].
    pub fn report(&mut self, device: usize, observer: &Arc<dyn Observer>) {
        self.sequence.report(device, observer);
    }
}
