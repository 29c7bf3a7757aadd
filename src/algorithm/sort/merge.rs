//! Merges the sorted runs that a device has received: short ones at once, and long ones two at a time.

use std::mem::swap;
use std::ops::Range;

use crate::algorithm::exchange::Run;
use crate::algorithm::key::RawKey;
use crate::algorithm::records::Part;
use crate::ranges::end_to_end;
use crate::{Buffer, Grid, Kernel, Result};

pub(super) const PTX: &str = include_str!("../../../ptx/algorithm/merge.ptx");

// As in the kernels.
const THREADS: usize = 256;
const TILE: usize = 1792;
pub(super) const PLACES: usize = 8;

/// Merging at once searches each run for each record. Up to this many searches for each
/// multiprocessor, that costs less than the launches that it saves.
const MOST_SEARCHES: usize = 1 << 14;

/// The twin of `Places` in the kernels. The last place is repeated.
pub(super) fn padded(places: &[usize]) -> [u64; PLACES] {
    std::array::from_fn(|nth| places[nth.min(places.len() - 1)] as u64)
}

pub(super) struct Merger {
    key: RawKey,
    merge_short: Kernel,
    cut_tiles: Kernel,
    merge_tiles: Kernel,
    cuts: Buffer<u64>,
}

impl Merger {
    /// For `len` records in all, on the device of `part`.
    pub fn new(part: &Part, key: RawKey, len: usize) -> Result<Merger> {
        let module = part.device.load_once(PTX)?;
        Ok(Merger {
            key,
            merge_short: key.kernel(&module, "merge_short")?,
            cut_tiles: key.kernel(&module, "cut_tiles")?,
            merge_tiles: key.kernel(&module, "merge_tiles")?,
            cuts: part.device.zeros(len.div_ceil(TILE) + 1)?,
        })
    }

    /// Merges `runs`, which lie end to end in `part`, and leaves the result there.
    pub fn merge(&self, part: &mut Part, spare: &mut Part, runs: &[Run]) -> Result<()> {
        let mut lengths: Vec<usize> = runs.iter().map(|run| run.records.len()).collect();
        let most_searches = MOST_SEARCHES * part.device.info().multiprocessors;
        if (2..=PLACES).contains(&runs.len()) && part.len * runs.len() <= most_searches {
            self.merge_at_once(part, spare, &lengths)?;
            spare.len = part.len;
            swap(part, spare);
            return Ok(());
        }
        while lengths.len() > 1 {
            spare.len = 0;
            for pair in lengths.chunks(2) {
                let both = spare.len..spare.len + pair.iter().sum::<usize>();
                spare.len = both.end;
                match *pair {
                    [first_len, _] => self.merge_pair(part, spare, both, first_len)?,
                    _ => part
                        .moves_to(spare, both)
                        .try_for_each(|(from, to, _)| part.device.copy(from, to))?,
                }
            }
            lengths = lengths.chunks(2).map(|pair| pair.iter().sum()).collect();
            swap(part, spare);
        }
        Ok(())
    }

    fn merge_at_once(&self, from: &Part, to: &Part, lengths: &[usize]) -> Result<()> {
        let ends = Vec::from_iter(end_to_end(lengths, |len| **len).map(|(_, run)| run.end));
        let grid = Grid::new(from.len.div_ceil(THREADS), THREADS);
        for (source, target, words) in from.moves_to(to, 0..from.len) {
            let arguments = (from.keys(), padded(&ends), self.key, source, target, words);
            // SAFETY: the runs are sorted, so each record gets a place of its own.
            unsafe { from.device.launch(&self.merge_short, grid, arguments)? };
        }
        Ok(())
    }

    fn merge_pair(
        &self,
        from: &Part,
        to: &Part,
        both: Range<usize>,
        first_len: usize,
    ) -> Result<()> {
        let (keys, len) = (from.columns[0].read(both.clone()), both.len());
        let tiles = len.div_ceil(TILE);
        let arguments = (keys, first_len, len, self.key, self.cuts.overwrite().slice(..=tiles));
        // SAFETY: the key lies within each record, and there is a cut at both ends of each tile.
        unsafe { from.device.launch(&self.cut_tiles, Grid::cover(tiles + 1), arguments)? };

        let (grid, cuts) = (Grid::new(tiles, THREADS), self.cuts.read().slice(..=tiles));
        for (source, target, words) in from.moves_to(to, both) {
            let arguments = (keys, first_len, len, self.key, cuts, source, target, words);
            // SAFETY: both runs are sorted, so the cuts share their `len` records among the tiles.
            unsafe { from.device.launch(&self.merge_tiles, grid, arguments)? };
        }
        Ok(())
    }
}
