//! Stable sorts that can drop records on the way.
//!
//! Every device first sorts its own shard. For the whole array, the sorted shards are then cut at
//! the new boundaries and each run is copied to its device, where the runs are merged. A few classes
//! need no merge, as each can be copied straight to its place.
//!
//! The first pass leaves the array alone and tells how much memory the rest needs. All of that is
//! allocated before the array's own memory is written.

mod classes;
mod cuts;
mod few;
mod local;
mod locate;
mod merge;
mod radix;
mod spread;

use std::ops::Range;

use super::exchange::Exchange;
use super::key::Key;
use super::records::Records;
use crate::collective::Copier;
use crate::{Error, Number, Result, Split};
use classes::Classes;
use local::LocalSort;
pub use locate::{locate, locate_in_shards};
use radix::DIGITS;
use spread::Spread;

/// What a sort found.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Sorted<K> {
    /// How many records were dropped.
    pub dropped: usize,
    /// Each key that occurs, in order, with the indices of its records. `None` unless the keys lie
    /// among 256 consecutive values: [`locate`] finds any others.
    pub classes: Option<Vec<(K, Range<usize>)>>,
}

/// Sorts the whole array, and leaves it in even shards. Records with equal keys keep their order.
/// No record crosses a link twice, and dropped ones cross none.
///
/// It waits until the keys have been counted, and returns with the rest of the work queued. On
/// several devices, unless the keys form a few classes, it also waits until each shard is sorted
/// and the cuts between the new ones are found. If memory runs out, the arrays are left as they were.
///
/// ```
/// # use multigpu::algorithm::{Key, sort};
/// # let rt = multigpu::Runtime::open("sim:2")?;
/// let mut array = rt.scatter(&[[1, 10], [0, 11], [3, 12], [1, 13], [3, 14]])?;
/// let class = Key::of(|record: &[i32; 2]| &record[0]);
/// let sorted = sort(&mut array, class.descending().dropping(..=0))?;
///
/// assert_eq!(array.gather().wait()?, [[3, 12], [3, 14], [1, 10], [1, 13]]);
/// assert_eq!(sorted.classes, Some(vec![(3, 0..2), (1, 2..4)]));
/// # Ok::<(), multigpu::Error>(())
/// ```
pub fn sort<'a, K: Number>(records: impl Into<Records<'a>>, key: Key<K>) -> Result<Sorted<K>> {
    sort_split(records, key, &Split::even())
}

/// As [`sort`], with the records cut into shards as `split` says.
pub fn sort_split<'a, K: Number>(
    records: impl Into<Records<'a>>,
    key: Key<K>,
    split: &Split,
) -> Result<Sorted<K>> {
    let (records, raw) = (records.into(), key.lower()?);
    let mut parts = records.parts_with(&raw)?;
    let mut sorts = LocalSort::start_all(&parts, raw)?;
    let lengths = split.lengths(sorts.iter().map(|sort| sort.kept).sum(), parts.len())?;
    let sorted = report(&key, &sorts);
    let outcome = if parts.len() == 1 {
        LocalSort::finish_all(&mut sorts, &mut parts)
    } else {
        Spread::new(&parts, &sorts, raw, lengths)?.run(&mut parts, sorts)
    };
    // Even after a failure, as the old shards may have been written.
    records.replace(&parts)?;
    outcome.map(|()| sorted)
}

/// Sorts each shard by itself, and reports on each, with indices that count from its start. No
/// record leaves its device. Otherwise as [`sort`].
pub fn sort_shards<'a, K: Number>(
    records: impl Into<Records<'a>>,
    key: Key<K>,
) -> Result<Vec<Sorted<K>>> {
    let (records, raw) = (records.into(), key.lower()?);
    let mut parts = records.parts_with(&raw)?;
    let mut sorts = LocalSort::start_all(&parts, raw)?;
    let outcome = LocalSort::finish_all(&mut sorts, &mut parts);
    records.replace(&parts)?;
    outcome?;
    Ok(sorts.chunks(1).map(|sort| report(&key, sort)).collect())
}

/// Sends each record to the shard whose index is its key, and returns how many were dropped.
///
/// Records keep their order, and only those that change shards cross a link. If a key that is not
/// dropped names no shard, or memory runs out, the arrays are left as they were.
pub fn migrate<'a, K>(records: impl Into<Records<'a>>, key: Key<K>) -> Result<usize>
where
    K: Number + TryInto<usize>,
{
    let (records, raw) = (records.into(), key.lower()?);
    let mut parts = records.parts_with(&raw)?;
    let mut sorts = LocalSort::start_all(&parts, raw)?;
    let shards = parts.len().min(DIGITS);
    let target = |ordinal| {
        let named = key.number(ordinal);
        named.try_into().ok().filter(|&shard| shard < shards).ok_or_else(|| {
            Error::invalid(format!(
                "a record's key is {named:?}, and the last shard is {}",
                shards - 1
            ))
        })
    };
    if let Some((least, greatest)) = LocalSort::extent(&sorts) {
        _ = (target(least)?, target(greatest)?);
    }
    let mut runs = vec![Vec::new(); parts.len()];
    for (ordinal, run) in Classes::of(&sorts).expect("the keys name at most 256 shards").runs {
        runs[target(ordinal)?].push(run);
    }

    // Such keys take one pass, so the old shards have not been written.
    LocalSort::finish_all(&mut sorts, &mut parts)?;
    let copier = Copier::across_links(&parts[0].device)?;
    records.replace(&Exchange(runs).into_new(&parts, copier)?)?;
    Ok(sorts.iter().map(|sort| sort.dropped).sum())
}

fn report<K: Number>(key: &Key<K>, sorts: &[LocalSort]) -> Sorted<K> {
    let classes = Classes::of(sorts).map(|classes| {
        classes.ranges().map(|(ordinal, range)| (key.number(ordinal), range)).collect()
    });
    Sorted { dropped: sorts.iter().map(|sort| sort.dropped).sum(), classes }
}
