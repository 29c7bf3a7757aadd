//! Counts the keys between edges.

use super::key::Key;
use super::records::{Array, WORD_BYTES};
use crate::{Element, Error, Grid, Number, Result, Sharded};

const PTX: &str = include_str!("../../ptx/algorithm/histogram.ptx");

// As in the kernel.
const THREADS: usize = 256;
const TILE: usize = 1024;

const BLOCKS_PER_MULTIPROCESSOR: usize = 8;

/// Counts the records below the first edge, from each edge up to the next, and from the last edge
/// on: one count more than there are edges. Keys that `key` drops are not counted.
///
/// The edges must not descend, whatever the key's direction. This waits for the counts.
///
/// ```
/// # use multigpu::algorithm::{Key, histogram};
/// # let rt = multigpu::Runtime::open("sim:2")?;
/// let energies = rt.scatter(&[0.5f32, 1.0, 7.0, 2.5, 300.0])?;
/// assert_eq!(histogram(&energies, Key::whole(), &[1.0f32, 10.0, 100.0])?, [1, 3, 0, 1]);
/// # Ok::<(), multigpu::Error>(())
/// ```
pub fn histogram<T: Element, K: Number>(
    array: &Sharded<T>,
    key: Key<K>,
    edges: &[K],
) -> Result<Vec<u64>> {
    let key = key.ascending();
    let ordinals: Vec<u64> = edges.iter().map(|&edge| key.ordinal(edge)).collect();
    if let Some(at) = ordinals.windows(2).position(|pair| pair[0] > pair[1]) {
        let (edge, next) = (edges[at], edges[at + 1]);
        return Err(Error::invalid(format!(
            "edges must not descend, and {next:?} follows {edge:?}"
        )));
    }
    let edge_count = u32::try_from(edges.len())
        .map_err(|_| Error::invalid("a histogram must have fewer than 2^32 edges"))?;
    let raw = key.lower()?;
    let parts = array.parts(raw.record_words() * WORD_BYTES)?;
    let kernel = raw.kernel(&parts[0].device.load_once(PTX)?, "histogram")?;

    let counted = parts.iter().filter(|part| part.len > 0).map(|part| {
        let device = &part.device;
        let (edges, counts) =
            (device.upload_vec(ordinals.clone())?, device.zeros::<u64>(edges.len() + 1)?);
        // A block counts in 32 bits.
        let most = (device.info().multiprocessors * BLOCKS_PER_MULTIPROCESSOR).max(part.len >> 30);
        let grid = Grid::new(part.len.div_ceil(TILE).min(most.max(1)), THREADS);
        let arguments = (part.keys(), part.len, raw, edges.read(), edge_count, counts.write());
        // SAFETY: the key lies within each record, and there is one count more than edges.
        unsafe { device.launch(&kernel, grid, arguments)? };
        Ok(counts.download())
    });
    let mut sums = vec![0u64; edges.len() + 1];
    for counts in counted.collect::<Result<Vec<_>>>()? {
        sums.iter_mut().zip(counts.wait()?).for_each(|(sum, count)| *sum += count);
    }
    Ok(sums)
}
