//! Finds keys, and the boundaries between new shards, in sorted parts.

use std::ops::Range;

use super::merge::PTX;
use crate::algorithm::exchange::{Exchange, Run};
use crate::algorithm::key::{Key, RawKey};
use crate::algorithm::records::{Array, Part, WORD_BYTES};
use crate::{Buffer, Element, Grid, Kernel, Number, Result, Sharded};

/// Each round of a search narrows the keys that a boundary may have by this factor.
const PROBES: usize = 256;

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
    let ranks = Ranker::new(&parts, raw, probes.len())?.rank(&parts, &probes)?;
    let ranges = |ranks: Vec<usize>| {
        let pairs = probes.chunks(2).zip(ranks.chunks(2));
        pairs.map(|(probes, ranks)| if probes[1] > 0 { ranks[0] } else { 0 }..ranks[1]).collect()
    };
    Ok(ranks.into_iter().map(ranges).collect())
}

struct Ranker {
    key: RawKey,
    kernel: Kernel,
    /// For each part. They hold the probes, and then the answers.
    buffers: Vec<Buffer<u64>>,
}

impl Ranker {
    fn new(parts: &[Part], key: RawKey, most_probes: usize) -> Result<Ranker> {
        let kernel = key.kernel(&parts[0].device.load_once(PTX)?, "rank")?;
        let buffers = parts.iter().map(|part| part.device.zeros(most_probes));
        Ok(Ranker { key, kernel, buffers: buffers.collect::<Result<_>>()? })
    }

    /// For each part and each probe, how many of its ordinals are at most the probe.
    fn rank(&self, parts: &[Part], probes: &[u64]) -> Result<Vec<Vec<usize>>> {
        let asked = parts.iter().zip(&self.buffers).map(|(part, buffer)| {
            let (view, count) = (buffer.write().slice(..probes.len()), probes.len());
            buffer.overwrite().slice(..count).upload_vec(probes.to_vec())?;
            let arguments = (part.keys(), part.len, self.key, view, count);
            // SAFETY: the key lies within each record, and there are `count` probes.
            unsafe { part.device.launch(&self.kernel, Grid::cover(count), arguments)? };
            Ok(view.download())
        });
        let answers = asked.collect::<Result<Vec<_>>>()?.into_iter();
        answers.map(|ranks| Ok(ranks.wait()?.into_iter().map(|it| it as usize).collect())).collect()
    }
}

/// Finds where to cut sorted parts so that the pieces make shards of exactly the wanted lengths.
pub(super) struct Searcher {
    ranker: Ranker,
    /// The least and the greatest ordinal.
    extent: (u64, u64),
}

impl Searcher {
    pub fn for_cuts(parts: &[Part], key: RawKey, extent: (u64, u64)) -> Result<Searcher> {
        Ok(Searcher { ranker: Ranker::new(parts, key, (parts.len() - 1) * PROBES)?, extent })
    }

    pub fn cut(&self, parts: &[Part], lengths: &[usize]) -> Result<Exchange> {
        let boundary = |shard| Boundary {
            index: lengths[..shard].iter().sum(),
            ordinals: self.extent,
            below: vec![0; parts.len()],
            through: parts.iter().map(Part::len).collect(),
        };
        let mut boundaries: Vec<Boundary> = (0..=lengths.len()).map(boundary).collect();
        loop {
            let open: Vec<_> = boundaries.iter_mut().filter(|it| !it.is_found()).collect();
            if open.is_empty() {
                break;
            }
            let probes: Vec<u64> = open.iter().flat_map(|boundary| boundary.probes()).collect();
            let ranks = self.ranker.rank(parts, &probes)?;
            for (nth, boundary) in open.into_iter().enumerate() {
                for at in nth * PROBES..(nth + 1) * PROBES {
                    boundary.narrow(probes[at], ranks.iter().map(|ranks| ranks[at]));
                }
            }
        }
        let cuts: Vec<Vec<usize>> = boundaries.iter().map(Boundary::cuts).collect();
        let runs = |ends: &[Vec<usize>]| {
            let run = |source| Run { source, records: ends[0][source]..ends[1][source] };
            (0..parts.len()).map(run).filter(|run| !run.records.is_empty()).collect()
        };
        Ok(Exchange(cuts.windows(2).map(runs).collect()))
    }
}

/// What is known of the place where a new shard starts.
struct Boundary {
    /// How many records come before it.
    index: usize,
    /// The least and the greatest that the record before it may have.
    ordinals: (u64, u64),
    /// How many records of each part are below those, and how many are not above them.
    below: Vec<usize>,
    through: Vec<usize>,
}

impl Boundary {
    fn is_found(&self) -> bool {
        let (least, greatest) = self.ordinals;
        least == greatest || self.index == 0 || self.index == self.through.iter().sum::<usize>()
    }

    fn probes(&self) -> impl Iterator<Item = u64> {
        let (least, greatest) = self.ordinals;
        let span = u128::from(greatest - least);
        (0..PROBES as u128).map(move |nth| least + (span * nth / PROBES as u128) as u64)
    }

    fn narrow(&mut self, probe: u64, ranks: impl Iterator<Item = usize> + Clone) {
        if !(self.ordinals.0..self.ordinals.1).contains(&probe) {
            return;
        }
        let known = if ranks.clone().sum::<usize>() < self.index {
            self.ordinals.0 = probe + 1;
            &mut self.below
        } else {
            self.ordinals.1 = probe;
            &mut self.through
        };
        known.clear();
        known.extend(ranks);
    }

    /// Where it lies in each part. Of equal keys, those of earlier parts come first.
    fn cuts(&self) -> Vec<usize> {
        let mut missing = self.index - self.below.iter().sum::<usize>();
        let cuts = self.below.iter().zip(&self.through).map(|(below, through)| {
            let taken = missing.min(through - below);
            missing -= taken;
            below + taken
        });
        cuts.collect()
    }
}
