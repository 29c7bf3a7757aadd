//! Results to come.

use std::ffi::c_void;
use std::time::Duration;

use parking_lot::Mutex;

use super::arrays::{Held, multigpu_view, with_type};
use super::handles::{self, create, multigpu_handle};
use super::pointers::{User, required};
use super::status::{guard, multigpu_status};
use crate::{Error, Pending, Runtime};

pub(super) struct Awaited(Mutex<Pending<()>>);

impl Awaited {
    pub fn new(pending: Pending<()>) -> Awaited {
        Awaited(Mutex::new(pending))
    }
}

/// Is told how work has ended. `multigpu_message` has the text of a failure.
pub type multigpu_completion =
    Option<unsafe extern "C" fn(user: *mut c_void, status: multigpu_status)>;

/// Gives a pending result for all work that has been submitted.
#[unsafe(no_mangle)]
pub extern "C" fn multigpu_finished(
    runtime: multigpu_handle,
    pending: Option<&mut multigpu_handle>,
) -> multigpu_status {
    create(pending, || Ok(Awaited::new(handles::get::<Runtime>(runtime)?.finished())))
}

/// Waits for all work that has been submitted.
#[unsafe(no_mangle)]
pub extern "C" fn multigpu_synchronize(runtime: multigpu_handle) -> multigpu_status {
    guard(|| handles::get::<Runtime>(runtime)?.synchronize())
}

/// Gives a pending result for the work that writes a view.
#[unsafe(no_mangle)]
pub extern "C" fn multigpu_ready(
    view: Option<&multigpu_view>,
    pending: Option<&mut multigpu_handle>,
) -> multigpu_status {
    create(pending, || {
        let held = Held::new(required(view)?)?;
        with_type!(held.0.kind, T => Ok(Awaited::new(held.view::<T>()?.ready())))
    })
}

/// Waits for at most `seconds`, or without a limit if that is negative. Any outcome but
/// MULTIGPU_TIMEOUT releases the handle.
#[unsafe(no_mangle)]
pub extern "C" fn multigpu_wait(pending: multigpu_handle, seconds: f64) -> multigpu_status {
    guard(|| {
        let limit = Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX);
        let (awaited, taken) =
            (handles::get::<Awaited>(pending)?, "another thread is waiting for this result");
        let outcome =
            awaited.0.try_lock().ok_or_else(|| Error::invalid(taken))?.wait_timeout(limit);
        if !matches!(outcome, Err(Error::Timeout)) {
            handles::remove(pending)?;
        }
        outcome
    })
}

/// Releases the handle, and has `completion` called once the result is there: at once, or on a
/// worker's thread, where it must neither block nor submit work.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn multigpu_notify(
    pending: multigpu_handle,
    completion: multigpu_completion,
    user: *mut c_void,
) -> multigpu_status {
    guard(|| {
        let (completion, user) = (required(completion)?, User::new(user));
        let take = |it: &mut Awaited| {
            Ok(std::mem::replace(it.0.get_mut(), Pending::failed(Error::Closed)))
        };
        // SAFETY: the caller vouches for its callback.
        handles::change(pending, take)?
            .then(move |outcome| unsafe { completion(user.pointer(), guard(|| outcome)) });
        handles::remove(pending).map(drop)
    })
}
