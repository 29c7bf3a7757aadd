//! Where the records of each key lie, when one pass has counted them all.

use std::ops::Range;

use super::radix::{DIGITS, Radix};
use crate::algorithm::exchange::Run;

pub(super) struct Classes {
    /// The run of each ordinal in each sorted part, in their final order.
    pub runs: Vec<(u64, Run)>,
}

impl Classes {
    /// `None` if the keys are too far apart to be told by their lowest digit.
    pub fn of(sorts: &[Radix]) -> Option<Classes> {
        let (least, greatest) = Radix::extent(sorts).unwrap_or_default();
        if greatest - least >= DIGITS as u64 {
            return None;
        }
        let mut runs = Vec::new();
        for (source, sort) in sorts.iter().enumerate() {
            let sizes = (least..=greatest).map(|ordinal| (ordinal, sort.count_of(ordinal as u8)));
            let ranges = end_to_end(sizes.filter(|&(_, size)| size > 0));
            runs.extend(ranges.map(|(ordinal, records)| (ordinal, Run { source, records })));
        }
        runs.sort_by_key(|&(ordinal, _)| ordinal);
        Some(Classes { runs })
    }

    /// Each ordinal, with its records in the sorted array.
    pub fn ranges(&self) -> impl Iterator<Item = (u64, Range<usize>)> {
        let size = |runs: &[(u64, Run)]| runs.iter().map(|(_, run)| run.records.len()).sum();
        end_to_end(self.runs.chunk_by(|a, b| a.0 == b.0).map(move |runs| (runs[0].0, size(runs))))
    }
}

fn end_to_end(
    sizes: impl Iterator<Item = (u64, usize)>,
) -> impl Iterator<Item = (u64, Range<usize>)> {
    sizes.scan(0, |end, (ordinal, size)| {
        *end += size;
        Some((ordinal, *end - size..*end))
    })
}
