//! Makes and releases buffers and caches, and makes room when a pool is full.

use std::ops::Range;
use std::sync::Arc;

use rangemap::RangeSet;

use super::cache::Cache;
use super::sequence::{Claim, Target};
use super::{
    Backing, Block, BlockId, Contents, Executor, Fences, Lane, Mode, Need, Observer, Piece, Place,
    Planner, Role, Space, Work,
};

impl<E: Executor> Planner<E> {
    /// A buffer of zeros from a device's pool.
    pub fn create(
        &mut self,
        device: usize,
        bytes: u64,
        contents: Contents,
    ) -> Result<BlockId, Need> {
        let buffer = self.take_block(device, bytes, contents)?;
        self.clear(buffer);
        Ok(buffer)
    }

    /// A buffer in memory that comes with its contents.
    pub fn adopt(&mut self, block: Block) -> BlockId {
        let (target, range) = (near(block.place.space), 0..block.bytes);
        let buffer = self.sequence.add_block(block, Fences::default());
        // Lifts any poison that an earlier buffer left at these addresses.
        let claim = Claim { block: buffer, range, mode: Mode::Overwrite };
        self.sequence.emit(target, &[claim], Work::Nothing, None);
        buffer
    }

    /// Forgets a buffer. Its memory outlives the operations that use it. Dropping the result may
    /// run the application's code.
    pub fn release(&mut self, buffer: BlockId) -> Backing {
        for cache in self.caches.forget_buffer(buffer) {
            self.drop_cache(cache);
        }
        self.blank.remove(&buffer);
        self.release_block(buffer)
    }

    pub fn describe(&mut self, buffer: BlockId, contents: Contents) {
        self.sequence.block_mut(buffer).contents = contents;
    }

    /// Makes a buffer count as zeros.
    pub(super) fn clear(&mut self, buffer: BlockId) {
        let range = 0..self.sequence.block(buffer).bytes;
        self.blank.insert(buffer, RangeSet::from_iter([range.clone()]));
        self.invalidate(&Piece { buffer, range }, buffer);
    }

    pub fn add_segment(&mut self, device: usize, addresses: Range<u64>) {
        self.pools[device].add_segment(addresses);
    }

    pub fn next_segment_bytes(&self, device: usize, bytes: u64) -> u64 {
        self.pools[device].next_segment_bytes(bytes)
    }

    pub fn reserved_bytes(&self, device: usize) -> u64 {
        self.pools[device].reserved_bytes()
    }

    pub fn used_bytes(&self, device: usize) -> u64 {
        self.pools[device].used_bytes()
    }

    pub fn has_room(&mut self, device: usize, bytes: u64) -> bool {
        let pool = &mut self.pools[device];
        let block = pool.take(bytes, |fence| self.sequence.executor.is_done(fence));
        block.map(|(address, users)| pool.give_back(address, bytes, users)).is_some()
    }

    /// Drops caches that hold at least `bytes`, or all that may go. Returns whether any went.
    pub fn evict(&mut self, device: usize, bytes: u64, keep: &[BlockId]) -> bool {
        let mut dropped = 0;
        for cache in self.caches.evictable(device) {
            if dropped < bytes && !keep.contains(&cache) {
                dropped += self.sequence.block(cache).bytes;
                self.drop_cache(cache);
            }
        }
        dropped > 0
    }

    /// Lets `observer` go when the memory that a device's pool has been given back is idle.
    pub fn watch_released(&mut self, device: usize, observer: &Arc<dyn Observer>) {
        for fence in self.pools[device].cooling_users().iter() {
            self.sequence.watch(fence, observer);
        }
    }

    /// Takes the segments that hold nothing out of a pool, for the caller to free.
    pub fn remove_idle_segments(&mut self, device: usize) -> Vec<u64> {
        self.pools[device].remove_idle_segments(|fence| self.sequence.executor.is_done(fence))
    }

    /// Makes an empty cache that has room for `pieces`.
    pub(super) fn add_cache(&mut self, device: usize, pieces: &[Piece]) -> Result<(), Need> {
        let whole = |piece: &Piece| Piece {
            buffer: piece.buffer,
            range: 0..self.sequence.block(piece.buffer).bytes,
        };
        // Overlapping views could fill a device with copies of one buffer. Once they take more
        // room than the buffer, one cache for all of it serves every later view.
        let crowded =
            |piece| self.caches.bytes_cached(whole(piece).buffer, device) > whole(piece).bytes();
        let mut cache = Cache::new(device, pieces);
        if pieces.iter().all(crowded) {
            let mut widened = pieces.to_vec();
            widened[0].range.start = 0;
            widened[pieces.len() - 1].range.end = whole(&pieces[pieces.len() - 1]).range.end;
            cache = Cache::new(device, &widened);
        }
        let contents = self.sequence.block(pieces[0].buffer).contents;
        let id = self.take_block(device, cache.bytes(), contents)?;
        self.caches.insert(id, cache);
        Ok(())
    }

    /// Marks `piece` stale in every cache but `writer`.
    pub(super) fn invalidate(&mut self, piece: &Piece, writer: BlockId) {
        if let Some(witness) = &mut self.sequence.witness {
            witness.see_write(piece.buffer);
        }
        for cache in self.caches.invalidate(piece, writer) {
            self.drop_cache(cache);
        }
    }

    pub(super) fn drop_cache(&mut self, cache: BlockId) {
        self.caches.remove(cache);
        self.release_block(cache);
    }

    fn take_block(
        &mut self,
        device: usize,
        bytes: u64,
        contents: Contents,
    ) -> Result<BlockId, Need> {
        let (address, earlier) = self.pools[device]
            .take(bytes, |fence| self.sequence.executor.is_done(fence))
            .ok_or(Need::Memory { device, bytes, keep: Vec::new() })?;
        let place = Place { space: Space::Device(device), address };
        Ok(self
            .sequence
            .add_block(Block { place, bytes, backing: Backing::Pool, contents }, earlier))
    }

    fn release_block(&mut self, id: BlockId) -> Backing {
        let (block, users) = self.sequence.remove_block(id);
        if let (Backing::Pool, Space::Device(device)) = (&block.backing, block.place.space) {
            self.pools[device].give_back(block.place.address, block.bytes, users);
        }
        block.backing
    }
}

/// Where to run work that touches only this space.
pub(super) fn near(space: Space) -> Target {
    match space {
        Space::Device(device) => Target::Compute(device),
        Space::Host => Target::Lane(Lane::new(0, Role::Fill)),
    }
}
