//! Cuts one device's memory into blocks. The driver is asked for large segments, and seldom.

use std::ops::Range;

use range_alloc::RangeAllocator;

use super::{Fence, Fences};

/// The alignment of every block, as of the driver's own allocations.
pub(crate) const ALIGNMENT: u64 = 256;

/// The driver maps memory in pages of this size.
const PAGE: u64 = 2 << 20;
/// Small blocks share segments, which double with the pool up to this size.
const LARGEST_SHARED_SEGMENT: u64 = 64 << 20;

#[derive(Default)]
pub(super) struct Pool {
    /// Smallest first, so that small blocks do not tie down large segments.
    segments: Vec<RangeAllocator<u64>>,
    /// Blocks that were given back while operations still used them.
    cooling: Vec<(Range<u64>, Fences)>,
}

impl Pool {
    /// The address of a block, and the operations that its first user must wait for.
    pub fn take(&mut self, bytes: u64, is_done: impl Fn(Fence) -> bool) -> Option<(u64, Fences)> {
        let bytes = bytes.checked_next_multiple_of(ALIGNMENT)?;
        let idle = self.take_idle(bytes).or_else(|| {
            self.sweep(is_done);
            self.take_idle(bytes)
        });
        if let Some(address) = idle {
            return Some((address, Fences::default()));
        }
        // Reusing busy memory keeps a loop that runs ahead of the devices from growing the pool.
        let index = self.cooling.iter().position(|(block, _)| block.end - block.start == bytes)?;
        let (block, users) = self.cooling.remove(index);
        Some((block.start, users))
    }

    pub fn give_back(&mut self, address: u64, bytes: u64, users: Fences) {
        let block = address..address + bytes.next_multiple_of(ALIGNMENT);
        if users.is_empty() {
            free(&mut self.segments, block);
        } else {
            self.cooling.push((block, users));
        }
    }

    pub fn add_segment(&mut self, addresses: Range<u64>) {
        self.segments.push(RangeAllocator::new(addresses));
        self.segments.sort_by_key(size);
    }

    /// Removes the segments that hold no block, and returns their addresses.
    pub fn remove_idle_segments(&mut self, is_done: impl Fn(Fence) -> bool) -> Vec<u64> {
        self.sweep(is_done);
        let idle = self.segments.extract_if(.., |segment| segment.is_empty());
        idle.map(|segment| segment.initial_range().start).collect()
    }

    /// What must finish before all blocks that were given back are idle.
    pub fn cooling_users(&self) -> Fences {
        let mut all = Fences::default();
        self.cooling.iter().for_each(|(_, users)| all.merge(users));
        all
    }

    pub fn reserved_bytes(&self) -> u64 {
        self.segments.iter().map(size).sum()
    }

    /// The bytes of the blocks that have not been given back.
    pub fn used_bytes(&self) -> u64 {
        let idle: u64 = self.segments.iter().map(RangeAllocator::total_available).sum();
        let cooling: u64 = self.cooling.iter().map(|(block, _)| block.end - block.start).sum();
        self.reserved_bytes() - idle - cooling
    }

    /// The segment to ask for when a block of `bytes` does not fit.
    pub fn next_segment_bytes(&self, bytes: u64) -> u64 {
        bytes.max(self.reserved_bytes().min(LARGEST_SHARED_SEGMENT)).next_multiple_of(PAGE)
    }

    fn take_idle(&mut self, bytes: u64) -> Option<u64> {
        let block = self.segments.iter_mut().find_map(|s| s.allocate_range(bytes).ok())?;
        Some(block.start)
    }

    fn sweep(&mut self, is_done: impl Fn(Fence) -> bool) {
        for (block, _) in self.cooling.extract_if(.., |(_, users)| users.iter().all(&is_done)) {
            free(&mut self.segments, block);
        }
    }
}

fn size(segment: &RangeAllocator<u64>) -> u64 {
    segment.initial_range().end - segment.initial_range().start
}

fn free(segments: &mut [RangeAllocator<u64>], block: Range<u64>) {
    let segment = segments.iter_mut().find(|s| s.initial_range().contains(&block.start));
    segment.expect("a block lies in a segment of its pool").free_range(block);
}
