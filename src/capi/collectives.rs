//! Collectives on lists of views, and totals.

use std::ffi::{c_int, c_void};

use super::arrays::{Held, MULTIGPU_BYTE, multigpu_type, multigpu_view, with_number, with_type};
use super::pointers::{list, list_mut, required};
use super::status::{guard, multigpu_status};
use crate::collective::{self, Op};
use crate::{Element, Error, Result, View};

pub type multigpu_op = c_int;
pub const MULTIGPU_SUM: multigpu_op = 0;
pub const MULTIGPU_MIN: multigpu_op = 1;
pub const MULTIGPU_MAX: multigpu_op = 2;

/// The sources and the targets of a collective, all of one type.
#[repr(C)]
pub struct multigpu_parts {
    pub from: *const multigpu_view,
    pub from_count: usize,
    pub to: *const multigpu_view,
    pub to_count: usize,
}

struct Parts([Vec<Held>; 2]);

impl Parts {
    /// # Safety
    /// The lists must be as long as they say.
    unsafe fn hold(parts: Option<&multigpu_parts>) -> Result<Parts> {
        let &multigpu_parts { from, from_count, to, to_count } = required(parts)?;
        let hold = |views, count| {
            // SAFETY: passed on to the caller.
            unsafe { list(views, count) }?.iter().map(Held::new).collect::<Result<_>>()
        };
        Ok(Parts([hold(from, from_count)?, hold(to, to_count)?]))
    }

    fn kind(&self) -> multigpu_type {
        self.0.iter().flatten().next().map_or(MULTIGPU_BYTE, |held| held.0.kind)
    }

    fn side<T: Element>(&self, side: usize) -> Result<Vec<View<'_, T>>> {
        self.0[side].iter().map(Held::view).collect()
    }
}

fn operation(op: multigpu_op) -> Result<Op> {
    match op {
        MULTIGPU_SUM => Ok(Op::Sum),
        MULTIGPU_MIN => Ok(Op::Min),
        MULTIGPU_MAX => Ok(Op::Max),
        _ => Err(Error::invalid(format!("there is no operation {op}"))),
    }
}

/// Joins the sources end to end in each target. With one source that is a broadcast, and with one
/// target a gather.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn multigpu_all_gather(parts: Option<&multigpu_parts>) -> multigpu_status {
    guard(|| {
        // SAFETY: the caller vouches for its pointers.
        let parts = unsafe { Parts::hold(parts) }?;
        with_type!(parts.kind(), T => collective::all_gather(parts.side::<T>(0)?, parts.side(1)?))
    })
}

/// Sends `counts[i * to_count + j]` elements from source `i` to target `j`. With one source that is
/// a scatter.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn multigpu_all_to_all(
    parts: Option<&multigpu_parts>,
    counts: *const usize,
) -> multigpu_status {
    guard(|| {
        // SAFETY: the caller vouches for its pointers.
        let parts = unsafe { Parts::hold(parts) }?;
        let [sources, targets] = parts.0.each_ref().map(Vec::len);
        // SAFETY: as above.
        let counts =
            Vec::from_iter(unsafe { list(counts, sources * targets) }?.chunks(targets.max(1)));
        with_type!(parts.kind(), T => collective::all_to_all(parts.side::<T>(0)?, parts.side(1)?, &counts))
    })
}

/// Copies each source to the target that lies `by` places further round the list.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn multigpu_shift(
    parts: Option<&multigpu_parts>,
    by: isize,
) -> multigpu_status {
    guard(|| {
        // SAFETY: the caller vouches for its pointers.
        let parts = unsafe { Parts::hold(parts) }?;
        with_type!(parts.kind(), T => collective::shift(parts.side::<T>(0)?, parts.side(1)?, by))
    })
}

/// Combines the sources, element by element, into each target. With one target that is a reduce.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn multigpu_all_reduce(
    op: multigpu_op,
    parts: Option<&multigpu_parts>,
) -> multigpu_status {
    guard(|| {
        // SAFETY: the caller vouches for its pointers.
        let parts = unsafe { Parts::hold(parts) }?;
        with_number!(parts.kind(), T => collective::all_reduce(operation(op)?, parts.side::<T>(0)?, parts.side(1)?))
    })
}

/// Combines the sources, element by element, and cuts the result into the targets.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn multigpu_reduce_scatter(
    op: multigpu_op,
    parts: Option<&multigpu_parts>,
) -> multigpu_status {
    guard(|| {
        // SAFETY: the caller vouches for its pointers.
        let parts = unsafe { Parts::hold(parts) }?;
        with_number!(parts.kind(), T => collective::reduce_scatter(operation(op)?, parts.side::<T>(0)?, parts.side(1)?))
    })
}

/// Combines all elements of a view into one of its type, and waits for that.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn multigpu_fold(
    op: multigpu_op,
    view: Option<&multigpu_view>,
    result: *mut c_void,
) -> multigpu_status {
    guard(|| {
        let held = Held::new(required(view)?)?;
        with_number!(held.0.kind, T => {
            // SAFETY: the caller vouches for its pointers.
            let result = unsafe { list_mut(result.cast::<T>(), 1) }?;
            held.view::<T>()?.fold(operation(op)?).wait().map(|total| result[0] = total)
        })
    })
}

/// The dot product of two views, of their type. It waits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn multigpu_dot(
    a: Option<&multigpu_view>,
    b: Option<&multigpu_view>,
    result: *mut c_void,
) -> multigpu_status {
    guard(|| {
        let (a, b) = (Held::new(required(a)?)?, Held::new(required(b)?)?);
        with_number!(a.0.kind, T => {
            // SAFETY: the caller vouches for its pointers.
            let result = unsafe { list_mut(result.cast::<T>(), 1) }?;
            a.view::<T>()?.dot(b.view()?).wait().map(|total| result[0] = total)
        })
    })
}
