//! What C's pointers lead to. Null is an error, unless there is nothing to read.

use std::ffi::{CStr, c_char, c_void};

use crate::{Error, Result};

pub(super) fn required<T>(value: Option<T>) -> Result<T> {
    value.ok_or_else(|| Error::invalid("a pointer is null"))
}

/// # Safety
/// Unless null, it must lead to a string that lasts for the call.
pub(super) unsafe fn text<'a>(pointer: *const c_char) -> Result<&'a str> {
    // SAFETY: passed on to the caller.
    let text = required((!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) }))?;
    text.to_str().map_err(|_| Error::invalid("a string is not UTF-8"))
}

/// # Safety
/// Unless null, it must lead to `len` elements that last for the call.
pub(super) unsafe fn list<'a, T>(pointer: *const T, len: usize) -> Result<&'a [T]> {
    if len == 0 {
        Ok(&[])
    } else {
        // SAFETY: passed on to the caller.
        check(pointer, len).map(|()| unsafe { std::slice::from_raw_parts(pointer, len) })
    }
}

/// # Safety
/// As for [`list`], and nothing else may use the elements.
pub(super) unsafe fn list_mut<'a, T>(pointer: *mut T, len: usize) -> Result<&'a mut [T]> {
    if len == 0 {
        Ok(&mut [])
    } else {
        // SAFETY: passed on to the caller.
        check(pointer, len).map(|()| unsafe { std::slice::from_raw_parts_mut(pointer, len) })
    }
}

fn check<T>(pointer: *const T, len: usize) -> Result<()> {
    required((!pointer.is_null()).then_some(()))?;
    let is_possible = pointer.is_aligned() && std::alloc::Layout::array::<T>(len).is_ok();
    is_possible.then_some(()).ok_or_else(|| Error::invalid("an array is misaligned or too long"))
}

/// The application's pointer for its callbacks, which it vouches for on any thread.
#[derive(Clone, Copy)]
pub(super) struct User(usize);

impl User {
    pub fn new(pointer: *mut c_void) -> User {
        User(pointer.expose_provenance())
    }

    pub fn pointer(self) -> *mut c_void {
        std::ptr::with_exposed_provenance_mut(self.0)
    }
}
