//! Numbers that stand for the library's values. None is used twice, so a stale one is noticed.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::RwLock;

use super::pointers::required;
use super::status::{guard, multigpu_status};
use crate::{Error, Result, Runtime};

/// A runtime, array, module, kernel or pending result. 0 is none.
pub type multigpu_handle = u64;

static VALUES: RwLock<BTreeMap<u64, Arc<dyn Any + Send + Sync>>> = RwLock::new(BTreeMap::new());

pub(super) fn insert(value: impl Any + Send + Sync) -> multigpu_handle {
    static LAST: AtomicU64 = AtomicU64::new(0);
    let handle = LAST.fetch_add(1, Ordering::Relaxed) + 1;
    VALUES.write().insert(handle, Arc::new(value));
    handle
}

/// Makes a value and gives out its handle, or 0 if that fails.
pub(super) fn create<T: Any + Send + Sync>(
    out: Option<&mut multigpu_handle>,
    make: impl FnOnce() -> Result<T>,
) -> multigpu_status {
    guard(|| {
        let out = required(out)?;
        *out = 0;
        make().map(|value| *out = insert(value))
    })
}

pub(super) fn get<T: Any + Send + Sync>(handle: multigpu_handle) -> Result<Arc<T>> {
    let value = VALUES.read().get(&handle).cloned().ok_or_else(|| stale(handle))?;
    downcast(handle, value)
}

/// Changes a value that no other call is using.
pub(super) fn change<T: Any + Send + Sync, R>(
    handle: multigpu_handle,
    change: impl FnOnce(&mut T) -> Result<R>,
) -> Result<R> {
    let mut value = {
        let mut values = VALUES.write();
        let place = values.get_mut(&handle).ok_or_else(|| stale(handle))?;
        let value = downcast::<T>(handle, place.clone())?;
        *place = Arc::new(Changing);
        value
    };
    let outcome = Arc::get_mut(&mut value).ok_or_else(|| in_use(handle)).and_then(change);
    // Unless it has been released meanwhile.
    VALUES.write().entry(handle).and_modify(|place| *place = value.clone());
    outcome
}

/// Stands for a value that is being changed.
struct Changing;

fn downcast<T: Any + Send + Sync>(
    handle: multigpu_handle,
    value: Arc<dyn Any + Send + Sync>,
) -> Result<Arc<T>> {
    value.downcast().map_err(|value| match value.is::<Changing>() {
        true => in_use(handle),
        false => Error::invalid(format!("the handle {handle} is of another kind")),
    })
}

fn in_use(handle: multigpu_handle) -> Error {
    Error::invalid(format!("the handle {handle} is in use by another call"))
}

pub(super) fn remove(handle: multigpu_handle) -> Result<Arc<dyn Any + Send + Sync>> {
    VALUES.write().remove(&handle).ok_or_else(|| stale(handle))
}

fn stale(handle: multigpu_handle) -> Error {
    Error::invalid(format!("the handle {handle} is null, or has been released"))
}

/// Releases any handle, at any time and in any order. A runtime first finishes its queued work.
#[unsafe(no_mangle)]
pub extern "C" fn multigpu_release(handle: multigpu_handle) -> multigpu_status {
    guard(|| {
        // Another thread's call may keep it open for a while yet.
        _ = remove(handle)?.downcast_ref::<Runtime>().map(Runtime::synchronize);
        Ok(())
    })
}
