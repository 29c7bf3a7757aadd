//! A driver call that failed, before it is known what that means for the device.

use std::fmt;

use super::library;
use crate::error::Error;

#[derive(Clone, Copy, Debug)]
pub(super) struct Failure {
    pub call: &'static str,
    pub code: i32,
}

impl Failure {
    /// That of this thread's latest failed call.
    pub fn last(call: &'static str) -> Failure {
        Failure { call: call.trim_end_matches("_v2"), code: library::last_failure() }
    }

    pub fn on(self, device: usize) -> Error {
        let Failure { call, code } = self;
        Error::Driver { device, call, code, message: library::describe(code) }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` failed: {} (code {})", self.call, library::describe(self.code), self.code)
    }
}

/// Calls a function of `cust::sys` or of `library`, and gives a `Result<(), Failure>`.
macro_rules! call {
    ($module:ident::$name:ident($($argument:expr),* $(,)?)) => {
        match $module::$name($($argument),*) {
            cust::sys::CUresult::CUDA_SUCCESS => Ok(()),
            _ => Err($crate::driver::cuda::failure::Failure::last(stringify!($name))),
        }
    };
}

/// The same for a function that answers through its first argument, which is left out. Zero must be
/// a value of the answer's type.
macro_rules! query {
    ($module:ident::$name:ident($($argument:expr),* $(,)?)) => {{
        let mut answer = std::mem::zeroed();
        $crate::driver::cuda::failure::call!($module::$name(&mut answer, $($argument),*)).map(|()| answer)
    }};
}

pub(super) use {call, query};
