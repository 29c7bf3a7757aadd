//! Sorts a few records in one launch, where passes would cost more to start than to run.

use crate::algorithm::key::RawKey;
use crate::algorithm::records::Part;
use crate::{Grid, Pending, Result};

const PTX: &str = include_str!("../../../ptx/algorithm/few.ptx");

// As in the kernel.
const THREADS: usize = 256;
const BLOCK_RECORDS: usize = 32;
pub(super) const MOST: usize = 1024;

/// Writes the records that are kept to `to` in order, and the others after them. Gives their ordinals.
pub(super) fn sort(from: &Part, to: &Part, key: RawKey) -> Result<Pending<Vec<u64>>> {
    let (len, grid) = (from.len, Grid::new(from.len.div_ceil(BLOCK_RECORDS), THREADS));
    assert!(len <= MOST, "these are more than a few");
    let kernel = key.kernel(&from.device.load_once(PTX)?, "sort_few")?;
    let ordinals = from.device.zeros(len)?;
    for (source, target, words) in from.moves_to(to, 0..len) {
        let arguments = (from.keys(), len as u32, key, ordinals.overwrite(), source, target, words);
        // SAFETY: the keys fit in its shared memory, and each record gets a place below `len`.
        unsafe { from.device.launch(&kernel, grid, arguments)? };
    }
    Ok(ordinals.download())
}
