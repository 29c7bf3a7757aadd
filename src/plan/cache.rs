//! Which devices hold copies of which ranges of a buffer, and which of those are still valid.

use std::collections::BTreeMap;
use std::ops::Range;

use rangemap::RangeSet;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::pool::ALIGNMENT;
use super::{BlockId, Piece};

/// A block that mirrors ranges of buffers, end to end. A view across shards needs several.
#[derive(Clone)]
pub(super) struct Cache {
    pub device: usize,
    /// Each range, with its offset in the block.
    pub parts: SmallVec<(Piece, u64), 1>,
    /// Offsets in the block.
    pub valid: RangeSet<u64>,
    /// How many replays have its address built in.
    pub holds: usize,
    last_used: u64,
}

impl Cache {
    /// The first part keeps the alignment that it has at home, for kernels that load vectors.
    pub fn new(device: usize, pieces: &[Piece]) -> Cache {
        let mut end = pieces[0].range.start % ALIGNMENT;
        let parts = pieces.iter().map(|piece| {
            end += piece.bytes();
            (piece.clone(), end - piece.bytes())
        });
        Cache { device, parts: parts.collect(), valid: RangeSet::new(), holds: 0, last_used: 0 }
    }

    pub fn bytes(&self) -> u64 {
        self.parts.last().map_or(0, |(piece, offset)| offset + piece.bytes())
    }

    /// The ranges of buffers that these offsets mirror, each with its offset.
    pub fn pieces_at(&self, offsets: Range<u64>) -> impl Iterator<Item = (Piece, u64)> {
        self.parts.iter().filter_map(move |(part, offset)| {
            let shared = intersection(&offsets, &(*offset..offset + part.bytes()))?;
            let start = part.range.start + (shared.start - offset);
            let range = start..start + (shared.end - shared.start);
            Some((Piece { buffer: part.buffer, range }, shared.start))
        })
    }

    /// The part of `piece` that it mirrors, and that part's offsets.
    pub fn overlap(&self, piece: &Piece) -> Option<(Range<u64>, Range<u64>)> {
        let (part, offset) = self.parts.iter().find(|(part, _)| part.buffer == piece.buffer)?;
        let shared = intersection(&piece.range, &part.range)?;
        let start = offset + (shared.start - part.range.start);
        Some((shared.clone(), start..start + (shared.end - shared.start)))
    }

    /// The offsets of `pieces`, if it holds them all, end to end and aligned as at home.
    fn locate(&self, pieces: &[Piece]) -> Option<Range<u64>> {
        let start = self.overlap(&pieces[0])?.1.start;
        let mut end = start;
        for piece in pieces {
            let (shared, offsets) = self.overlap(piece)?;
            if shared != piece.range || offsets.start != end {
                return None;
            }
            end = offsets.end;
        }
        (start % ALIGNMENT == pieces[0].range.start % ALIGNMENT).then_some(start..end)
    }
}

/// A range of a buffer that is valid in a cache.
pub(super) struct ValidCopy {
    pub cache: BlockId,
    pub device: usize,
    pub range: Range<u64>,
    pub offset: u64,
}

/// The caches of one buffer.
#[derive(Default)]
struct Index {
    /// The end and the device of each, by its start.
    ranges: BTreeMap<(u64, BlockId), (u64, usize)>,
    /// Bounds how far before a range the caches that overlap it can start.
    widest: u64,
    bytes_by_device: FxHashMap<usize, u64>,
}

#[derive(Default)]
pub(super) struct Caches {
    all: FxHashMap<BlockId, Cache>,
    by_buffer: FxHashMap<BlockId, Index>,
    clock: u64,
}

impl Caches {
    pub fn insert(&mut self, id: BlockId, cache: Cache) {
        for (part, _) in &cache.parts {
            let index = self.by_buffer.entry(part.buffer).or_default();
            index.ranges.insert((part.range.start, id), (part.range.end, cache.device));
            index.widest = index.widest.max(part.bytes());
            *index.bytes_by_device.entry(cache.device).or_default() += part.bytes();
        }
        self.all.insert(id, cache);
    }

    pub fn remove(&mut self, id: BlockId) {
        let cache = self.all.remove(&id).expect("a cache is removed once");
        for (part, _) in &cache.parts {
            let index = self.by_buffer.get_mut(&part.buffer).expect("each part is indexed");
            index.ranges.remove(&(part.range.start, id));
            *index.bytes_by_device.entry(cache.device).or_default() -= part.bytes();
            if index.ranges.is_empty() {
                self.by_buffer.remove(&part.buffer);
            }
        }
    }

    /// Forgets a buffer, and returns those of its caches that no replay holds.
    pub fn forget_buffer(&mut self, buffer: BlockId) -> Vec<BlockId> {
        let ranges = self.by_buffer.remove(&buffer).unwrap_or_default().ranges;
        let mut ids: Vec<BlockId> = ranges.into_keys().map(|(_, id)| id).collect();
        for &id in &ids {
            self.get_mut(id).parts.retain(|(part, _)| part.buffer != buffer);
        }
        ids.retain(|id| self.all[id].holds == 0);
        ids
    }

    pub fn get(&self, id: BlockId) -> Option<&Cache> {
        self.all.get(&id)
    }

    pub fn get_mut(&mut self, id: BlockId) -> &mut Cache {
        self.all.get_mut(&id).expect("the cache exists")
    }

    /// A cache on `device` that has room for `pieces`, and their offsets in it.
    pub fn find(&mut self, device: usize, pieces: &[Piece]) -> Option<(BlockId, Range<u64>)> {
        let (id, offsets) = self
            .overlapping(&pieces[0])
            .filter(|&(_, holder)| holder == device)
            .find_map(|(id, _)| Some((id, self.all[&id].locate(pieces)?)))?;
        self.clock += 1;
        self.get_mut(id).last_used = self.clock;
        Some((id, offsets))
    }

    pub fn valid_copies(&self, piece: &Piece) -> impl Iterator<Item = ValidCopy> {
        self.overlapping(piece).flat_map(|(id, device)| {
            let cache = &self.all[&id];
            let (shared, offsets) = cache.overlap(piece).expect("the index is right");
            cache.valid.overlapping(offsets.clone()).filter_map(move |valid| {
                let valid = intersection(valid, &offsets)?;
                let start = shared.start + (valid.start - offsets.start);
                let range = start..start + (valid.end - valid.start);
                Some(ValidCopy { cache: id, device, range, offset: valid.start })
            })
        })
    }

    /// Marks `piece` stale in all caches but `writer`. Returns those left with no use.
    pub fn invalidate(&mut self, piece: &Piece, writer: BlockId) -> SmallVec<BlockId, 8> {
        let mut stale: SmallVec<BlockId, 8> =
            self.overlapping(piece).map(|(id, _)| id).filter(|&id| id != writer).collect();
        stale.retain(|id| {
            let cache = self.get_mut(*id);
            let (_, offsets) = cache.overlap(piece).expect("the index is right");
            cache.valid.remove(offsets);
            cache.valid.is_empty() && cache.holds == 0
        });
        stale
    }

    pub fn bytes_cached(&self, buffer: BlockId, device: usize) -> u64 {
        let index = self.by_buffer.get(&buffer);
        index.and_then(|index| index.bytes_by_device.get(&device)).copied().unwrap_or(0)
    }

    /// The caches of a device that may be dropped, least recently used first.
    pub fn evictable(&self, device: usize) -> Vec<BlockId> {
        let loose = self.all.iter().filter(|(_, c)| c.device == device && c.holds == 0);
        let mut ids: Vec<BlockId> = loose.map(|(&id, _)| id).collect();
        ids.sort_unstable_by_key(|id| self.all[id].last_used);
        ids
    }

    fn overlapping(&self, piece: &Piece) -> impl Iterator<Item = (BlockId, usize)> {
        let Range { start, end } = piece.range;
        self.by_buffer.get(&piece.buffer).into_iter().flat_map(move |index| {
            let near = (start.saturating_sub(index.widest), BlockId::FIRST)..(end, BlockId::FIRST);
            let overlapping = index.ranges.range(near).filter(move |(_, (end, _))| *end > start);
            overlapping.map(|(&(_, id), &(_, device))| (id, device))
        })
    }
}

pub(super) fn intersection(a: &Range<u64>, b: &Range<u64>) -> Option<Range<u64>> {
    Some(a.start.max(b.start)..a.end.min(b.end)).filter(|shared| !shared.is_empty())
}
