//! Device and pinned memory. Both are host memory, and an address is a real pointer.

use std::any::Any;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fmt, ptr};

use parking_lot::Mutex;
use rangemap::{RangeMap, RangeSet};

use crate::plan::{Access, Space};

const ALIGNMENT: u64 = 256;
const JUNK: u8 = 0xcd;
/// Junk is written in pieces of this size when they are first used, so a large block costs little.
const JUNK_PIECE: u64 = 16 << 10;

/// One allocation. Work keeps it alive, so that a wrong free is reported and does no harm.
pub(super) struct Block {
    pub space: Space,
    pub addresses: Range<u64>,
    is_freed: AtomicBool,
    /// The addresses that are still to be filled with junk.
    stale: Mutex<RangeSet<u64>>,
    _owner: Box<dyn Any + Send + Sync>,
}

impl Block {
    /// `None` if the host has no such memory. `bytes` is not zero.
    pub fn allocate(space: Space, bytes: u64) -> Option<Block> {
        let padded = usize::try_from(bytes.checked_add(ALIGNMENT)?).ok()?;
        let mut storage = bytemuck::allocation::try_zeroed_vec::<u8>(padded).ok()?;
        let start = (storage.as_mut_ptr().expose_provenance() as u64).next_multiple_of(ALIGNMENT);
        let block = Block::within(storage, space, start..start + bytes);
        match space {
            Space::Device(_) => block.stale.lock().insert(block.addresses.clone()),
            // The host uses pinned memory unseen, so this is the only chance.
            Space::Host => block.fill(start..start + bytes.min(JUNK_PIECE)),
        }
        Some(block)
    }

    /// Memory that lives as long as `owner`.
    pub fn within(owner: impl Any + Send + Sync, space: Space, addresses: Range<u64>) -> Block {
        let (is_freed, stale) = Default::default();
        Block { space, addresses, is_freed, stale, _owner: Box::new(owner) }
    }

    pub fn bytes(&self) -> u64 {
        self.addresses.end - self.addresses.start
    }

    pub fn is_freed(&self) -> bool {
        self.is_freed.load(Ordering::Relaxed)
    }

    /// Work that still uses this allocated block finds junk in it.
    pub fn poison(&self) {
        self.stale.lock().insert(self.addresses.clone());
    }

    /// Comes before every use of these addresses.
    pub fn touch(&self, addresses: &Range<u64>) {
        let pieces =
            addresses.start / JUNK_PIECE * JUNK_PIECE..addresses.end.next_multiple_of(JUNK_PIECE);
        let mut stale = self.stale.lock();
        for range in stale.overlapping(&pieces) {
            self.fill(range.start.max(pieces.start)..range.end.min(pieces.end));
        }
        stale.remove(pieces);
    }

    fn fill(&self, addresses: Range<u64>) {
        // SAFETY: they lie in storage that this block allocated, and no work has used them yet.
        unsafe {
            pointer(addresses.start).write_bytes(JUNK, (addresses.end - addresses.start) as usize)
        };
    }
}

impl fmt::Display for Block {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.space {
            Space::Device(device) => {
                write!(f, "a block of {} bytes on device {device}", self.bytes())
            }
            Space::Host => write!(f, "a block of {} pinned bytes", self.bytes()),
        }
    }
}

pub(super) fn pointer(address: u64) -> *mut u8 {
    ptr::with_exposed_provenance_mut(address as usize)
}

/// Every block that has not been freed.
pub(super) struct Memory {
    pub pinned_limit: u64,
    blocks: BTreeMap<u64, Arc<Block>>,
    /// The view as which each address was last passed to a kernel.
    views: RangeMap<u64, View>,
}

#[derive(Clone, PartialEq, Eq)]
struct View {
    start: u64,
    element_bytes: u32,
    label: &'static str,
}

impl Memory {
    pub fn new() -> Memory {
        Memory { pinned_limit: u64::MAX, blocks: BTreeMap::new(), views: RangeMap::new() }
    }

    pub fn insert(&mut self, block: Block) -> Arc<Block> {
        let block = Arc::new(block);
        self.blocks.insert(block.addresses.start, block.clone());
        block
    }

    pub fn remove(&mut self, block: &Block) {
        block.is_freed.store(true, Ordering::Relaxed);
        self.blocks.remove(&block.addresses.start);
        self.views.remove(block.addresses.clone());
    }

    /// The view is not empty.
    pub fn note_view(&mut self, access: &Access) {
        let &Access { place, element_bytes, label, .. } = access;
        self.views.insert(access.addresses(), View { start: place.address, element_bytes, label });
    }

    /// What a kernel on `device` has hit, at an address outside its views.
    pub fn describe(&self, address: u64, device: usize) -> Option<String> {
        let space = self.containing(address)?.space;
        let memory = match space {
            Space::Device(device) => format!("the memory of device {device}"),
            Space::Host => "the host's memory".into(),
        };
        match self.views.get(&address).filter(|view| !view.label.is_empty()) {
            Some(View { start, element_bytes, label }) => {
                let element = (address - start) / u64::from(*element_bytes).max(1);
                Some(format!("{memory}, at element {element} of what was last passed as `{label}`"))
            }
            None => (space != Space::Device(device)).then_some(memory),
        }
    }

    pub fn containing(&self, address: u64) -> Option<&Arc<Block>> {
        let (_, block) = self.blocks.range(..=address).next_back()?;
        block.addresses.contains(&address).then_some(block)
    }
}
