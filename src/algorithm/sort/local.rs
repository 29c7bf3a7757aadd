//! Sorts each part on its own device, in two halves.

use std::mem::swap;

use super::few;
use super::radix::{Kernels, Passes, Radix, Summary};
use crate::algorithm::key::RawKey;
use crate::algorithm::records::Part;
use crate::{Pending, Result};

/// A sort whose keys have been counted, and which has not yet written its part.
pub(super) struct LocalSort {
    pub kept: usize,
    pub dropped: usize,
    spare: Part,
    way: Way,
}

enum Way {
    /// The spare has them in order, and these are their ordinals.
    Few(Vec<u64>),
    Radix(Box<Radix>),
}

enum Started {
    Few(Pending<Vec<u64>>),
    Radix(Box<Passes>, Pending<Vec<Summary>>),
}

impl LocalSort {
    /// Does not write the parts, and makes the last allocation of their sorts.
    pub fn start_all(parts: &[Part], key: RawKey) -> Result<Vec<LocalSort>> {
        let kernels = Kernels::load(&parts[0].device, &key)?;
        let started = parts.iter().map(|part| {
            if part.len <= few::MOST {
                let spare = part.empty_twin(part.len)?;
                return Ok((Started::Few(few::sort(part, &spare, key)?), spare));
            }
            let passes = Box::new(Passes::new(part, key, kernels.clone())?);
            let (spare, summary) = passes.first(part)?;
            Ok((Started::Radix(passes, summary), spare))
        });
        let started = started.collect::<Result<Vec<_>>>()?;
        let counted = parts.iter().zip(started).map(|(part, (started, spare))| {
            let (kept, way) = match started {
                Started::Few(ordinals) => {
                    let mut ordinals = ordinals.wait()?;
                    ordinals.retain(|&ordinal| key.keeps(ordinal));
                    (ordinals.len(), Way::Few(ordinals))
                }
                Started::Radix(passes, summary) => {
                    let radix = Box::new(Radix { passes: *passes, summary: summary.wait()?[0] });
                    (radix.summary.totals.iter().sum::<u64>() as usize, Way::Radix(radix))
                }
            };
            Ok(LocalSort { kept, dropped: part.len - kept, spare, way })
        });
        counted.collect()
    }

    /// The least and the greatest ordinal that any of these sorts keeps.
    pub fn extent(sorts: &[LocalSort]) -> Option<(u64, u64)> {
        let extents = sorts.iter().filter(|sort| sort.kept > 0).map(|sort| match &sort.way {
            Way::Few(ordinals) => (ordinals[0], ordinals[sort.kept - 1]),
            Way::Radix(radix) => (radix.summary.least, radix.summary.greatest),
        });
        extents.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
    }

    /// How many records have this ordinal, if the lowest digit tells all ordinals apart.
    pub fn count_of(&self, ordinal: u64) -> usize {
        match &self.way {
            Way::Few(all) => {
                all.partition_point(|&it| it <= ordinal) - all.partition_point(|&it| it < ordinal)
            }
            Way::Radix(radix) => radix.summary.totals[usize::from(ordinal as u8)] as usize,
        }
    }

    /// All ordinals in order, if the host has them.
    pub fn ordinals(&self) -> Option<&[u64]> {
        match &self.way {
            Way::Few(ordinals) => Some(ordinals),
            Way::Radix(_) => None,
        }
    }

    /// Queues the rest, and leaves the sorted records in the parts.
    pub fn finish_all(sorts: &mut [LocalSort], parts: &mut [Part]) -> Result<()> {
        for (sort, part) in sorts.iter_mut().zip(parts) {
            sort.spare.len = sort.kept;
            match &sort.way {
                Way::Few(_) => swap(part, &mut sort.spare),
                Way::Radix(radix) => radix.finish(part, &mut sort.spare)?,
            }
        }
        Ok(())
    }

    /// The memory that the sorted records are not in. It has room for the part as it first was.
    pub fn into_spare(self) -> Part {
        self.spare
    }
}
