//! Changes the lengths of an array's shards and keeps the order of its records.

use super::exchange::{Exchange, Run};
use super::records::{Part, Records, on_same_devices};
use crate::collective::Copier;
use crate::{Element, Error, Result, Sharded, Split};

/// Cuts the records anew, evenly or by weight. Only those that change shards cross a link.
///
/// If memory runs out, the arrays are left as they were.
pub fn rebalance<'a>(records: impl Into<Records<'a>>, split: &Split) -> Result<()> {
    let records = records.into();
    let parts = records.parts()?;
    let lengths = split.lengths(parts.iter().map(Part::len).sum(), parts.len())?;
    if parts.iter().map(Part::len).eq(lengths.iter().copied()) {
        return records.replace(&parts);
    }
    let runs = parts.iter().enumerate().map(|(source, part)| Run { source, records: 0..part.len });
    records.replace(&Exchange::cut(runs, &lengths).into_new(&parts, Copier::LOCAL)?)
}

/// Adds elements from the host at the end of the array, and cuts it as `split` says. Returns when
/// they have left the slice.
///
/// If memory runs out, the array is left as it was.
pub fn append<T: Element>(array: &mut Sharded<T>, elements: &[T], split: &Split) -> Result<()> {
    let old_len = array.len();
    let longer = array.resized(split, old_len.saturating_add(elements.len()))?;
    longer.overwrite().slice(old_len..).upload(elements)?;
    array.replace_shards(longer.into_shards())
}

/// Adds what kernels have produced at the end of each shard, and returns how many records that was.
/// No record leaves its device.
///
/// `counts` has an element for each shard of `output`, which says how many of that shard's records
/// are to be added, as a kernel that takes slots with `atomicAdd` leaves it. This waits for the
/// counts, and sets them to zero. If memory runs out, or a count exceeds its shard, nothing changes.
pub fn append_output<'a, 'b>(
    records: impl Into<Records<'a>>,
    output: impl Into<Records<'b>>,
    counts: &Sharded<u64>,
) -> Result<usize> {
    let records = records.into();
    let (mut parts, outputs) = (records.parts()?, output.into().parts()?);
    let words = |part: &Part| -> Vec<_> { part.columns.iter().map(|it| it.words).collect() };
    if !on_same_devices(&parts, &outputs) || words(&parts[0]) != words(&outputs[0]) {
        return Err(Error::invalid(
            "the output must have the same devices, companions and sizes of records as the array",
        ));
    }
    let shards = parts.len();
    if counts.len() != shards {
        return Err(Error::invalid(format!("{} counts do not fit {shards} shards", counts.len())));
    }

    let (mut runs, mut added) = (Vec::new(), 0);
    for (shard, count) in counts.gather().wait()?.into_iter().enumerate() {
        let (count, room) = (count as usize, outputs[shard].len);
        if count > room {
            return Err(Error::invalid(format!(
                "shard {shard} of the output has room for {room} records, and its count is {count}"
            )));
        }
        runs.push(vec![
            Run { source: shard, records: 0..parts[shard].len },
            Run { source: shards + shard, records: 0..count },
        ]);
        added += count;
    }
    if added > 0 {
        parts.extend(outputs);
        parts = Exchange(runs).into_new(&parts, Copier::LOCAL)?;
    }
    counts.clear()?;
    records.replace(&parts).map(|()| added)
}
