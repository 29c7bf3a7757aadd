//! Where the records of each key lie, when one pass has counted them all.

use std::ops::Range;

use super::local::LocalSort;
use super::radix::DIGITS;
use crate::algorithm::exchange::Run;
use crate::ranges::end_to_end;

pub(super) struct Classes {
    /// The run of each ordinal in each sorted part, in their final order.
    pub runs: Vec<(u64, Run)>,
}

impl Classes {
    /// `None` if the keys are too far apart to be told by their lowest digit.
    pub fn of(sorts: &[LocalSort]) -> Option<Classes> {
        let (least, greatest) = LocalSort::extent(sorts).unwrap_or_default();
        if greatest - least >= DIGITS as u64 {
            return None;
        }
        let mut runs = Vec::new();
        for (source, sort) in sorts.iter().enumerate() {
            let size = |&ordinal: &u64| sort.count_of(ordinal);
            let ranges = end_to_end(least..=greatest, size).filter(|(_, range)| !range.is_empty());
            runs.extend(ranges.map(|(ordinal, records)| (ordinal, Run { source, records })));
        }
        runs.sort_by_key(|&(ordinal, _)| ordinal);
        Some(Classes { runs })
    }

    /// Each ordinal, with its records in the sorted array.
    pub fn ranges(&self) -> impl Iterator<Item = (u64, Range<usize>)> {
        let size = |runs: &&[(u64, Run)]| runs.iter().map(|(_, run)| run.records.len()).sum();
        let classes = end_to_end(self.runs.chunk_by(|a, b| a.0 == b.0), size);
        classes.map(|(runs, range)| (runs[0].0, range))
    }
}
