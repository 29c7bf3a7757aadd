//! Which memory holds the output of a failure.
//!
//! Poison is kept by address, so it follows data through caches and rings. Operations that conflict
//! are settled in their order, so the record is exact for one whose waits are done.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use rangemap::RangeMap;

use super::{Operation, Task};
use crate::error::Error;
use crate::plan::{Mode, Place, Space, Transfer, Work};

#[derive(Clone)]
struct Cause(Arc<Error>);

impl PartialEq for Cause {
    fn eq(&self, other: &Cause) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Cause {}

type Ranges = RangeMap<(Space, u64), Cause>;

#[derive(Default)]
pub(super) struct Poison {
    ranges: Mutex<Ranges>,
    /// Spares the lock while all is well. Written before the writer's fence is announced.
    exists: AtomicBool,
}

impl Poison {
    /// The cause of any poison in what an operation reads.
    pub fn met_by(&self, operation: &Operation) -> Option<Error> {
        if !self.exists.load(Ordering::Relaxed) {
            return None;
        }
        met(&self.ranges.lock(), operation).map(|cause| Error::clone(&cause.0))
    }

    /// Records what an operation has left behind. Returns its own failure or the one that it met.
    pub fn settle(&self, operation: &Operation, failure: Option<Error>) -> Option<Error> {
        if failure.is_none() && !self.exists.load(Ordering::Relaxed) {
            return None;
        }
        let mut ranges = self.ranges.lock();
        let mut cause = failure.map(|error| Cause(Arc::new(error)));
        match &operation.work {
            Work::Copy(transfer) if cause.is_none() && carries(operation) => {
                carry(&mut ranges, transfer)
            }
            Work::Task(_) if cause.is_none() && carries(operation) => {
                for [from, to] in operation.accesses.as_chunks().0 {
                    carry(&mut ranges, &Transfer::contiguous(from.place, to.place, from.bytes));
                }
            }
            _ => {
                cause = cause.or_else(|| met(&ranges, operation));
                for access in operation.accesses.iter().filter(|access| access.mode.writes()) {
                    match (&cause, keys(access.place, access.bytes)) {
                        (Some(cause), keys) => ranges.insert(keys, cause.clone()),
                        (None, keys) if access.mode == Mode::Overwrite => ranges.remove(keys),
                        (None, _) => {}
                    }
                }
            }
        }
        self.exists.store(!ranges.is_empty(), Ordering::Relaxed);
        cause.map(|cause| Error::clone(&cause.0))
    }
}

/// The failures of one lane that no wait for a device has given yet, each with the devices that it
/// involves, a bit each. Only the first is kept for each set of devices.
#[derive(Default)]
pub(super) struct Unreported(Vec<(u32, Error)>);

impl Unreported {
    pub fn add(&mut self, operation: &Operation, error: &Error) {
        let touched = operation.accesses.iter().filter_map(|access| access.place.space.device());
        let devices = touched.fold(1 << operation.fence.lane().device(), |all, it| all | 1 << it);
        if self.0.iter().all(|(known, _)| *known != devices) {
            self.0.push((devices, error.clone()));
        }
    }

    pub fn take(&mut self, device: usize) -> Option<Error> {
        let involved = self.0.extract_if(.., |(devices, _)| *devices & 1 << device != 0);
        involved.map(|(_, error)| error).reduce(|first, _| first)
    }
}

/// Whether the operation moves poison byte for byte with the data, and so runs in spite of it.
/// Otherwise what a copy poisons would depend on how its route cuts it into chunks.
pub(super) fn carries(operation: &Operation) -> bool {
    match &operation.work {
        Work::Copy(_) => operation.accesses.len() == 2,
        Work::Task(Task::Launch(launch)) => launch.routine.copies_pairs,
        _ => false,
    }
}

fn met(ranges: &Ranges, operation: &Operation) -> Option<Cause> {
    let mut reads = operation.accesses.iter().filter(|access| access.mode.reads());
    reads.find_map(|read| Some(ranges.overlapping(keys(read.place, read.bytes)).next()?.1.clone()))
}

fn carry(ranges: &mut Ranges, transfer: &Transfer) {
    for (from, to) in transfer.row_starts() {
        let source = keys(from, transfer.row_bytes);
        let moved: Vec<_> = (ranges.overlapping(&source))
            .map(|(range, cause)| {
                let (start, end) = (range.start.max(source.start).1, range.end.min(source.end).1);
                (keys(to.offset(start - from.address), end - start), cause.clone())
            })
            .collect();
        ranges.remove(keys(to, transfer.row_bytes));
        ranges.extend(moved);
    }
}

fn keys(place: Place, bytes: u64) -> Range<(Space, u64)> {
    (place.space, place.address)..(place.space, place.address + bytes)
}
