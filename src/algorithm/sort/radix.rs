//! The passes of a radix sort on one device. ptx/algorithm/sort.cu says how.

use std::mem::swap;

use bytemuck::{Pod, Zeroable};

use crate::algorithm::key::RawKey;
use crate::algorithm::records::{Part, WORD_BYTES};
use crate::{Buffer, Device, Grid, Kernel, Pending, Result};

const PTX: &str = include_str!("../../../ptx/algorithm/sort.ptx");

// As in the kernels.
pub(super) const DIGITS: usize = 256;
const THREADS: usize = 256;
const TILE: usize = 3072;
const MAX_STAGED_WORDS: usize = 4;
const SURVEY_BYTES: usize = 40;

const GROUPS_PER_MULTIPROCESSOR: usize = 4;
/// Each block that sums counts then still reads whole sectors.
const MAX_SUM_BLOCKS: usize = 64;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Pass {
    shift: u32,
    origin: u32,
    digits: u32,
    next_shift: u32,
}

/// The twin of `Summary` in the kernels, which explain it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Summary {
    pub least: u64,
    pub greatest: u64,
    passes: [Pass; 8],
    pub totals: [u64; DIGITS],
}

/// A sort whose first pass has been queued.
pub(super) struct Radix {
    pub passes: Passes,
    /// As the first pass left it.
    pub summary: Summary,
}

impl Radix {
    /// Queues the other passes, and leaves the sorted records in `part`. `spare` is the target of
    /// the first pass, and its length is the count of the records that are kept.
    pub fn finish(&self, part: &mut Part, spare: &mut Part) -> Result<()> {
        let mut has_digits = false;
        for (index, pass) in self.summary.passes.into_iter().enumerate() {
            if index > 0 {
                if has_digits {
                    self.passes.count_digits(part.len)?;
                } else {
                    self.passes.count_keys(part, pass.shift)?;
                }
                self.passes.sum_counts(part.len, false)?;
                self.passes.move_records(part, spare, index as u32)?;
            }
            has_digits = pass.digits > 0;
            if has_digits {
                swap(part, spare);
                spare.len = part.len;
            }
            if pass.next_shift == 0 {
                break;
            }
        }
        Ok(())
    }
}

#[derive(Clone)]
pub(super) struct Kernels {
    count_keys: Kernel,
    count_digits: Kernel,
    sum_counts: Kernel,
    move_records: Kernel,
}

impl Kernels {
    pub fn load(device: &Device, key: &RawKey) -> Result<Kernels> {
        let module = device.load_once(PTX)?;
        Ok(Kernels {
            count_keys: key.kernel(&module, "count_keys")?,
            count_digits: module.kernel("count_digits")?,
            sum_counts: module.kernel("sum_counts")?,
            move_records: key.kernel(&module, "move_records")?,
        })
    }
}

/// The launches of a pass, and what they hand to each other.
pub(super) struct Passes {
    device: Device,
    key: RawKey,
    kernels: Kernels,
    tile_starts: Buffer<u32>,
    group_counts: Buffer<u64>,
    surveys: Buffer<[u8; SURVEY_BYTES]>,
    summary: Buffer<Summary>,
    next_digits: Buffer<u8>,
}

impl Passes {
    pub fn new(part: &Part, key: RawKey, kernels: Kernels) -> Result<Passes> {
        let (device, tiles) = (part.device.clone(), part.len.div_ceil(TILE));
        let groups = tiles.min(max_groups(&device));
        Ok(Passes {
            tile_starts: device.zeros(tiles * DIGITS)?,
            group_counts: device.zeros(groups * DIGITS)?,
            surveys: device.zeros(groups)?,
            summary: device.zeros(1)?,
            next_digits: device.zeros(tiles * TILE)?,
            device,
            key,
            kernels,
        })
    }

    /// Queues the pass that also surveys the keys, and gives the part that it fills.
    pub fn first(&self, from: &Part) -> Result<(Part, Pending<Vec<Summary>>)> {
        self.count_keys(from, 0)?;
        self.sum_counts(from.len, true)?;
        let to = from.empty_twin(from.len)?;
        self.move_records(from, &to, 0)?;
        Ok((to, self.summary.download()))
    }

    /// How many groups of tiles `len` records make, and how many tiles each has.
    fn groups(&self, len: usize) -> (usize, u32) {
        let tiles = len.div_ceil(TILE);
        let group_tiles = tiles.div_ceil(max_groups(&self.device));
        (tiles.div_ceil(group_tiles), group_tiles as u32)
    }

    fn count_keys(&self, part: &Part, shift: u32) -> Result<()> {
        let (groups, group_tiles) = self.groups(part.len);
        let (tile_starts, counts) = (self.tile_starts.overwrite(), self.group_counts.overwrite());
        let surveys = self.surveys.overwrite();
        let arguments =
            (part.keys(), part.len, self.key, shift, group_tiles, tile_starts, counts, surveys);
        // SAFETY: the key lies within each record, and the tables have a row a tile or a group.
        unsafe {
            self.device.launch(&self.kernels.count_keys, Grid::new(groups, THREADS), arguments)
        }
    }

    fn count_digits(&self, len: usize) -> Result<()> {
        let (groups, group_tiles) = self.groups(len);
        let (tile_starts, counts) = (self.tile_starts.overwrite(), self.group_counts.overwrite());
        let (grid, digits) = (Grid::new(groups, THREADS), self.next_digits.read());
        let arguments = (digits, len, group_tiles, tile_starts, counts);
        // SAFETY: the digits fill whole tiles, and the tables have a row a tile or a group.
        unsafe { self.device.launch(&self.kernels.count_digits, grid, arguments) }
    }

    /// The first pass also plans the others.
    fn sum_counts(&self, len: usize, plans: bool) -> Result<()> {
        let (groups, _) = self.groups(len);
        let parts = groups.div_ceil(4).next_power_of_two().min(MAX_SUM_BLOCKS);
        let grid = Grid::new(parts + usize::from(plans), THREADS);
        let summary = if plans { self.summary.overwrite() } else { self.summary.write() };
        let arguments =
            (self.group_counts.write(), groups as u32, parts as u32, self.surveys.read(), summary);
        // SAFETY: there are counts and a survey for each group.
        unsafe { self.device.launch(&self.kernels.sum_counts, grid, arguments) }
    }

    fn move_records(&self, from: &Part, to: &Part, pass: u32) -> Result<()> {
        let (len, (_, group_tiles)) = (from.len, self.groups(from.len));
        for (index, (source, target, words)) in from.moves_to(to, 0..len).enumerate() {
            let has_keys = index == 0;
            let is_staged = has_keys && words as usize <= MAX_STAGED_WORDS;
            let stage_bytes = if is_staged { TILE * words as usize * WORD_BYTES } else { 0 };
            let grid = Grid::new(len.div_ceil(TILE), THREADS).with_shared_bytes(stage_bytes);
            let arguments = (
                from.keys(),
                len,
                self.key,
                self.summary.read(),
                pass,
                group_tiles,
                self.tile_starts.read(),
                self.group_counts.read(),
                source,
                target,
                words,
                self.next_digits.overwrite().slice(..if has_keys { len } else { 0 }),
            );
            // SAFETY: the tables were counted from these keys, so every target is below `len`.
            unsafe { self.device.launch(&self.kernels.move_records, grid, arguments)? };
        }
        Ok(())
    }
}

fn max_groups(device: &Device) -> usize {
    device.info().multiprocessors.max(1) * GROUPS_PER_MULTIPROCESSOR
}
