//! All pairs, the sort and the scheduler.

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use super::arrays::{
    Array, MULTIGPU_READ, Store, multigpu_type, multigpu_view, with_number, with_type,
};
use super::handles::{self, multigpu_handle};
use super::pointers::{User, list, required};
use super::status::{guard, multigpu_status, returned};
use crate::algorithm::{AllPairs, Block, Cuts, Key, Meeting, Pairing, Records, sort};
use crate::{Element, Error, Number, Result, Runtime, View};

/// One launch's worth of pairs. Both views lie on `device`, and last until the callback returns.
#[repr(C)]
pub struct multigpu_meeting {
    pub device: usize,
    pub home: multigpu_view,
    /// Empty if the home records meet each other.
    pub visitor: multigpu_view,
    /// Where they start in the whole array, in elements.
    pub home_offset: usize,
    pub visitor_offset: usize,
}

/// Launches a kernel for a meeting, and does not wait. Anything but 0 is a failure.
pub type multigpu_meet =
    Option<unsafe extern "C" fn(user: *mut c_void, meeting: *const multigpu_meeting) -> c_int>;

/// The number at byte `offset` of each record.
#[repr(C)]
pub struct multigpu_key {
    pub kind: multigpu_type,
    pub offset: usize,
    pub descending: bool,
    /// NULL, or two numbers of the key's type: the first and the last key to drop.
    pub dropped: *const c_void,
}

/// Does a job on a device. Several run at once, on threads of the library, and may wait. Return the
/// status of a call that failed: a job that lacks memory is tried again.
pub type multigpu_job =
    Option<unsafe extern "C" fn(user: *mut c_void, device: usize, job: usize) -> c_int>;

/// Is called on the caller's thread for each finished job, in order. Anything but 0 cancels the rest.
pub type multigpu_merge = Option<unsafe extern "C" fn(user: *mut c_void, job: usize) -> c_int>;

/// Gives a block a handle, until this is dropped.
struct Loan<'a>(multigpu_view, std::marker::PhantomData<&'a ()>);

impl<'a> Loan<'a> {
    fn new<T: Element>(kind: multigpu_type, view: View<'a, T>) -> Loan<'a> {
        // SAFETY: the drop below waits until nothing has the view.
        let lent = unsafe { std::mem::transmute::<View<'a, T>, View<'static, T>>(view) };
        let array = handles::insert(Array::new(kind, 1, Store::Lent(lent)));
        Loan(
            multigpu_view { array, start: 0, len: view.len(), mode: MULTIGPU_READ },
            std::marker::PhantomData,
        )
    }
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        if let Ok(array) = handles::remove(self.0.array) {
            while Arc::strong_count(&array) > 1 {
                std::thread::yield_now();
            }
        }
    }
}

/// Lets all records of a sharded array meet: once each pair, or else on the devices of both.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn multigpu_all_pairs(
    runtime: multigpu_handle,
    array: multigpu_handle,
    each_pair_once: bool,
    meet: multigpu_meet,
    user: *mut c_void,
) -> multigpu_status {
    guard(|| {
        let (runtime, array, meet) =
            (handles::get::<Runtime>(runtime)?, handles::get::<Array>(array)?, required(meet)?);
        let pairing = if each_pair_once { Pairing::EachPairOnce } else { Pairing::OneSided };
        let (Cuts { granule, pairs }, row_len) = (Cuts::default(), array.row_len);
        let pairs = pairs.saturating_mul((row_len as u64).saturating_pow(2));
        let cuts = Cuts { granule: granule.saturating_mul(row_len), pairs };
        with_type!(array.kind, T => {
            let call = |Meeting { device, home, visitor }: Meeting<'_, T>| {
                let visitor = visitor.unwrap_or(Block { items: home.items.slice(..0), ..home });
                let [homes, visitors] = [home, visitor].map(|it| Loan::new(array.kind, it.items));
                let meeting = multigpu_meeting {
                    device: device.index(),
                    home: homes.0,
                    visitor: visitors.0,
                    home_offset: home.offset,
                    visitor_offset: visitor.offset,
                };
                // SAFETY: the caller vouches for its callback.
                let outcome = returned(unsafe { meet(user, &meeting) }, meeting.device);
                outcome.map_err(|error| Error::Closure { device: meeting.device, error: Arc::new(error) })
            };
            let items = array.sharded::<T>()?;
            AllPairs::new(&runtime, items, pairing, cuts)?.run(items, call, |_, _, _| Ok(()))
        })
    })
}

/// # Safety
/// As `key` says of its pointer.
unsafe fn sort_by<K: Number>(
    records: Records<'_>,
    record_bytes: usize,
    key: &multigpu_key,
) -> Result<usize> {
    let mut by = Key::<K>::at(key.offset, record_bytes);
    if key.descending {
        by = by.descending();
    }
    if !key.dropped.is_null() {
        // SAFETY: passed on to the caller.
        let ends = unsafe { list(key.dropped.cast::<K>(), 2) }?;
        by = by.dropping(ends[0]..=ends[1]);
    }
    Ok(sort(records, by)?.dropped)
}

/// Sorts the records of a sharded array, stably, into even shards. Ask for its views again after.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn multigpu_sort(
    array: multigpu_handle,
    key: Option<&multigpu_key>,
    dropped: Option<&mut usize>,
) -> multigpu_status {
    guard(|| {
        let count = handles::change(array, |array: &mut Array| {
            let (key, row_len) = (required(key)?, array.row_len);
            let (records, bytes) = with_type!(array.kind, T => {
                Ok((Records::in_rows(array.sharded_mut::<T>()?, row_len), row_len.saturating_mul(size_of::<T>())))
            })?;
            // SAFETY: the caller vouches for its pointers.
            with_number!(key.kind, K => unsafe { sort_by::<K>(records, bytes, key) })
        })?;
        dropped.into_iter().for_each(|dropped| *dropped = count);
        Ok(())
    })
}

/// Runs jobs 0 to `count` - 1 on whichever devices are free, and returns when they have ended.
/// `merge` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn multigpu_map(
    runtime: multigpu_handle,
    count: usize,
    job: multigpu_job,
    merge: multigpu_merge,
    user: *mut c_void,
) -> multigpu_status {
    guard(|| {
        let (job, user) = (required(job)?, User::new(user));
        let jobs = handles::get::<Runtime>(runtime)?.jobs(0..count).map(move |device, &index| {
            // SAFETY: the caller vouches for its callback.
            returned(unsafe { job(user.pointer(), device.index(), index) }, device.index())
                .map(|()| index)
        });
        crate::runtime::refuse_to_wait()?;
        jobs.spawn().try_for_each(|finished| {
            let index = finished?;
            // SAFETY: as above.
            let code = merge.map_or(0, |merge| unsafe { merge(user.pointer(), index) });
            returned(code, 0).map_err(|error| Error::Job {
                index,
                device: None,
                error: Arc::new(error),
            })
        })
    })
}
