//! Finds keys in sorted arrays.

use std::ops::Range;

use super::merge::PTX;
use crate::algorithm::key::{Key, RawKey};
use crate::algorithm::records::{Array, Part, WORD_BYTES};
use crate::{Element, Grid, Number, Result, Sharded};

/// The indices of the records that have each of `values` as their key, in an array that
/// [`sort`](super::sort) has sorted by `key`. An empty range says where such records would be.
/// It waits for the answer.
pub fn locate<T: Element, K: Number>(
    array: &Sharded<T>,
    key: Key<K>,
    values: &[K],
) -> Result<Vec<Range<usize>>> {
    let mut whole = vec![0..0; values.len()];
    for shard in locate_in_shards(array, key, values)? {
        for (sum, range) in whole.iter_mut().zip(shard) {
            *sum = sum.start + range.start..sum.end + range.end;
        }
    }
    Ok(whole)
}

/// As [`locate`] for each shard by itself, after [`sort_shards`](super::sort_shards).
pub fn locate_in_shards<T: Element, K: Number>(
    array: &Sharded<T>,
    key: Key<K>,
    values: &[K],
) -> Result<Vec<Vec<Range<usize>>>> {
    let raw = key.lower()?;
    let parts = array.parts(raw.record_words() * WORD_BYTES)?;
    let ordinals = values.iter().map(|&value| key.ordinal(value));
    let probes: Vec<u64> = ordinals.flat_map(|it| [it.saturating_sub(1), it]).collect();
    let ranks = rank(&parts, raw, &probes)?;
    let ranges = |ranks: Vec<usize>| {
        let pairs = probes.chunks(2).zip(ranks.chunks(2));
        pairs.map(|(probes, ranks)| if probes[1] > 0 { ranks[0] } else { 0 }..ranks[1]).collect()
    };
    Ok(ranks.into_iter().map(ranges).collect())
}

/// For each part and each probe, how many of its ordinals are at most the probe.
fn rank(parts: &[Part], key: RawKey, probes: &[u64]) -> Result<Vec<Vec<usize>>> {
    let (kernel, count) = (key.kernel(&parts[0].device.load_once(PTX)?, "rank")?, probes.len());
    let asked = parts.iter().map(|part| {
        let buffer = part.device.upload_vec(probes.to_vec())?;
        let arguments = (part.keys(), part.len, key, buffer.write(), count);
        // SAFETY: the key lies within each record, and there are `count` probes.
        unsafe { part.device.launch(&kernel, Grid::cover(count), arguments)? };
        Ok(buffer.download())
    });
    let answers = asked.collect::<Result<Vec<_>>>()?.into_iter();
    answers.map(|ranks| Ok(ranks.wait()?.into_iter().map(|it| it as usize).collect())).collect()
}
