//! Makes new shards from runs of the old ones. Each record is copied once.

use std::ops::Range;

use super::records::Part;
use crate::Result;
use crate::collective::Copier;

/// Consecutive records of one part.
#[derive(Clone)]
pub(super) struct Run {
    pub source: usize,
    pub records: Range<usize>,
}

/// The runs that make up each new part, in order.
pub(super) struct Exchange(pub Vec<Vec<Run>>);

impl Exchange {
    /// Lays the runs end to end, and cuts them into parts of these lengths.
    pub fn cut(runs: impl IntoIterator<Item = Run>, lengths: &[usize]) -> Exchange {
        let mut parts = vec![Vec::new(); lengths.len()];
        let (mut target, mut room) = (0, lengths[0]);
        for Run { source, mut records } in runs {
            while !records.is_empty() {
                while room == 0 {
                    target += 1;
                    room = lengths[target];
                }
                let taken = records.start..records.end.min(records.start + room);
                (records.start, room) = (taken.end, room - taken.len());
                parts[target].push(Run { source, records: taken });
            }
        }
        Exchange(parts)
    }

    /// Fills new parts, on the devices of the first `sources`.
    pub fn into_new(self, sources: &[Part], copier: Copier) -> Result<Vec<Part>> {
        let twins = sources.iter().zip(&self.0).map(|(part, runs)| part.empty_twin(len(runs)));
        let mut targets = twins.collect::<Result<Vec<_>>>()?;
        self.fill(&mut targets, sources, copier)?;
        Ok(targets)
    }

    /// Fills parts that have room.
    pub fn fill(&self, targets: &mut [Part], sources: &[Part], copier: Copier) -> Result<()> {
        let mut copies = Vec::new();
        for (target, runs) in self.0.iter().enumerate() {
            targets[target].len = 0;
            for run in runs {
                copies.push((target, targets[target].len, run));
                targets[target].len += run.records.len();
            }
        }
        // Each source starts at another target, so that no link into a device is crowded.
        let count = sources.len();
        copies.sort_by_key(|(target, _, run)| (target + count - run.source) % count);
        copier.copy(copies.into_iter().flat_map(|(target, at, run)| {
            targets[target].pieces_from(at, &sources[run.source], run.records.clone())
        }))
    }
}

fn len(runs: &[Run]) -> usize {
    runs.iter().map(|run| run.records.len()).sum()
}
