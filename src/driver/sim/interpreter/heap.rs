//! The memory that kernels get from `malloc`.

use std::collections::BTreeMap;
use std::ops::Range;

use range_alloc::RangeAllocator;

/// As on a GPU, unless it is told otherwise.
pub(super) const HEAP_BYTES: usize = 8 << 20;
const ALIGN: u64 = 16;

pub(super) struct Heap {
    free: RangeAllocator<u64>,
    /// The end of each allocation, by its start.
    taken: BTreeMap<u64, u64>,
}

impl Heap {
    pub fn new(addresses: Range<u64>) -> Heap {
        Heap { free: RangeAllocator::new(addresses), taken: BTreeMap::new() }
    }

    pub fn allocate(&mut self, bytes: u64) -> Option<u64> {
        let bytes = (bytes <= HEAP_BYTES as u64).then(|| bytes.max(1).next_multiple_of(ALIGN))?;
        let range = self.free.allocate_range(bytes).ok()?;
        self.taken.insert(range.start, range.end);
        Some(range.start)
    }

    /// `None` if no allocation starts there.
    pub fn free(&mut self, start: u64) -> Option<()> {
        self.free.free_range(start..self.taken.remove(&start)?);
        Some(())
    }
}
