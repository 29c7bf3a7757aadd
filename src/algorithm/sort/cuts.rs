//! Finds where to cut sorted parts so that the pieces make shards of exactly the wanted lengths.
//!
//! Each round fetches evenly spaced keys from beyond the cuts, and the host moves the cuts forward
//! by them. On up to eight parts the spacing then shrinks at least 256 times, whatever the keys are.
//! At a spacing of 1 the cuts are exact.

use super::local::LocalSort;
use super::merge::{PLACES, PTX, padded};
use crate::algorithm::exchange::{Exchange, Run};
use crate::algorithm::key::RawKey;
use crate::algorithm::records::Part;
use crate::ranges::end_to_end;
use crate::{Buffer, Grid, Kernel, Pending, Result};

/// The most keys that a round fetches for one boundary: from one part, and from all.
const PART_SAMPLES: usize = 2048;
const ALL_SAMPLES: usize = 8 * PART_SAMPLES;
const THREADS: usize = 256;

pub(super) struct Cutter {
    key: RawKey,
    sample: Kernel,
    /// Well above the count of parts, or the spacing would not shrink.
    most_samples: usize,
    /// For each part.
    buffers: Vec<Buffer<u64>>,
}

impl Cutter {
    pub fn new(parts: &[Part], sorts: &[LocalSort], key: RawKey) -> Result<Cutter> {
        let sample = key.kernel(&parts[0].device.load_once(PTX)?, "sample")?;
        let most_samples = (ALL_SAMPLES / parts.len()).min(PART_SAMPLES).max(4 * parts.len());
        let rows = if known_ordinals(sorts).is_some() { 0 } else { parts.len() - 1 };
        let buffer = |part: &Part| part.device.zeros(rows * most_samples.min(part.len));
        let buffers = parts.iter().map(buffer).collect::<Result<_>>()?;
        Ok(Cutter { key, sample, most_samples, buffers })
    }

    pub fn cut(&self, parts: &[Part], sorts: &[LocalSort], lengths: &[usize]) -> Result<Exchange> {
        let starts = end_to_end(lengths, |len| **len).map(|(_, shard)| shard.start);
        let boundary = |missing| Boundary { missing, cuts: vec![0; parts.len()] };
        let mut boundaries: Vec<Boundary> = starts.map(boundary).collect();
        boundaries.push(Boundary { missing: 0, cuts: parts.iter().map(Part::len).collect() });

        if let Some(ordinals) = known_ordinals(sorts) {
            boundaries.iter_mut().for_each(|boundary| boundary.advance(1, &ordinals));
        }
        while boundaries.iter().any(|boundary| boundary.missing > 0) {
            self.round(parts, boundaries.iter_mut().filter(|it| it.missing > 0).collect())?;
        }
        let runs = |ends: &[Boundary]| {
            let run = |source| Run { source, records: ends[0].cuts[source]..ends[1].cuts[source] };
            (0..parts.len()).map(run).filter(|run| !run.records.is_empty()).collect()
        };
        Ok(Exchange(boundaries.windows(2).map(runs).collect()))
    }

    fn round(&self, parts: &[Part], open: Vec<&mut Boundary>) -> Result<()> {
        let most_missing = open.iter().map(|boundary| boundary.missing).max().unwrap_or(0);
        let reach = |part: &Part| part.len.min(most_missing);
        let stride = parts.iter().map(reach).max().unwrap_or(0).div_ceil(self.most_samples);

        // Boundaries that cut a part at one place, as all do at first, share its samples.
        let asked = parts.iter().zip(&self.buffers).enumerate().map(|(index, (part, buffer))| {
            let mut starts = Vec::from_iter(open.iter().map(|boundary| boundary.cuts[index]));
            starts.dedup();
            let count = reach(part) / stride;
            Ok((self.sample(part, buffer, &starts, stride, count)?, starts, count))
        });
        let answers = asked.collect::<Result<Vec<_>>>()?.into_iter();
        let answers =
            answers.map(|(ordinals, starts, count)| Ok((ordinals.wait()?, starts, count)));
        let answers = answers.collect::<Result<Vec<_>>>()?;

        for boundary in open {
            let places = parts.iter().zip(&boundary.cuts);
            let samples = places.zip(&answers).map(|((part, cut), (ordinals, starts, count))| {
                let row = starts.iter().position(|start| start == cut).expect("it was asked for");
                &ordinals[row * count..][..((part.len - cut) / stride).min(*count)]
            });
            boundary.advance(stride, &Vec::from_iter(samples));
        }
        Ok(())
    }

    /// For each start, the last ordinals of the `count` strides that follow it.
    fn sample(
        &self,
        part: &Part,
        buffer: &Buffer<u64>,
        starts: &[usize],
        stride: usize,
        count: usize,
    ) -> Result<Pending<Vec<u64>>> {
        for (nth, starts) in starts.chunks(PLACES).enumerate() {
            let rows =
                buffer.overwrite().slice(nth * PLACES * count..).slice(..starts.len() * count);
            let grid = Grid::new_3d([count.div_ceil(THREADS), starts.len(), 1], [THREADS, 1, 1]);
            let arguments = (part.keys(), part.len, self.key, padded(starts), stride, count, rows);
            // SAFETY: it reads no further than the last key, and writes a row for each start.
            unsafe { part.device.launch(&self.sample, grid, arguments)? };
        }
        Ok(buffer.read().slice(..starts.len() * count).download())
    }
}

/// With these the host needs no round.
fn known_ordinals(sorts: &[LocalSort]) -> Option<Vec<&[u64]>> {
    sorts.iter().map(LocalSort::ordinals).collect()
}

/// What is known of the place where a new shard starts. Of equal keys, those of earlier parts come first.
struct Boundary {
    /// How many records of each part are known to lie before it.
    cuts: Vec<usize>,
    /// How many more do.
    missing: usize,
}

impl Boundary {
    /// Leaves less than a stride for each part missing. `samples` has, for each part, the last
    /// ordinal of each whole stride after its cut.
    ///
    /// Look one step ahead in each part, and take the least key that is seen. Each other part has
    /// less than a step of records before that key. So while a step is at most a part's share of
    /// what is missing, the key lies before the boundary.
    fn advance(&mut self, stride: usize, samples: &[&[u64]]) {
        let mut samples = samples.to_vec();
        while let strides @ 1.. = self.missing.div_ceil(samples.len()) / stride {
            let ahead = samples.iter().enumerate();
            let ahead = ahead.filter_map(|(part, left)| Some((left.get(strides - 1)?, part)));
            let (_, part) = ahead.min().expect("some part has its share left");
            samples[part] = &samples[part][strides..];
            self.cuts[part] += strides * stride;
            self.missing -= strides * stride;
        }
    }
}
