//! The same runtime and arrays, once through each interface.

use std::ffi::{CString, c_int};
use std::ptr::null;

use anyhow::{Result, ensure};
use multigpu::{Kernel, Runtime, Sharded, Split};

use super::header::*;
use crate::timing::{in_turns, median};

const EMPTY: &str = include_str!("../../../ptx/benches/empty.ptx");
/// The two take turns, so that a drift in the host's speed falls on both.
const TURNS: usize = 7;
const RUNS: usize = 5;

pub fn check(status: c_int) -> Result<()> {
    ensure!(status == 0, "the status is {status}");
    Ok(())
}

/// Gives what a call leaves in its last argument.
pub fn output<T: Default>(call: impl FnOnce(&mut T) -> c_int) -> Result<T> {
    let mut value = T::default();
    check(call(&mut value)).map(|()| value)
}

pub struct Handle(pub u64);

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: any handle may be released.
        unsafe { multigpu_release(self.0) };
    }
}

/// Two runtimes, each with an empty kernel that takes one view.
pub struct Pair {
    pub rust: Runtime,
    pub kernel: Kernel,
    pub c: Handle,
    c_kernel: Handle,
}

impl Pair {
    pub fn open(spec: &str) -> Result<Pair> {
        let rust = Runtime::open(spec)?;
        let kernel = rust.load_ptx(EMPTY)?.kernel("one_view")?;
        let (spec, ptx, name) = (CString::new(spec)?, CString::new(EMPTY)?, c"one_view".as_ptr());
        // SAFETY: each text ends with a zero.
        unsafe {
            let c = Handle(output(|it| multigpu_open(spec.as_ptr(), null(), 0, it))?);
            let module = Handle(output(|it| multigpu_load_ptx(c.0, ptx.as_ptr(), it))?);
            let c_kernel = Handle(output(|it| multigpu_find_kernel(module.0, name, it))?);
            Ok(Pair { rust, kernel, c, c_kernel })
        }
    }

    pub fn zeros(&self, len: usize) -> Result<Array> {
        // SAFETY: these take handles and numbers only.
        unsafe {
            let c = Handle(output(|it| multigpu_create_sharded(self.c.0, U32, len, 1, it))?);
            let whole = output(|it| multigpu_whole(c.0, WRITE, it))?;
            let shard = |device| output(|it| multigpu_shard(c.0, device, WRITE, it));
            let shards = (0..self.rust.devices().len()).map(shard).collect::<Result<_>>()?;
            Ok(Array { rust: self.rust.sharded_zeros(&Split::even(), len)?, c, whole, shards })
        }
    }

    pub fn launch_from_c(&self, device: usize, view: View) -> c_int {
        let (grid, argument) = ([1, 1, 1, 1, 1, 1, 0], Argument { value: null(), bytes: 0, view });
        // SAFETY: the kernel is empty.
        unsafe { multigpu_launch(self.c.0, device, self.c_kernel.0, &grid, &argument, 1, true) }
    }

    /// The seconds through C and through Rust, each with its wait. Both must give the same value.
    pub fn time<T: PartialEq + Default>(
        &self,
        mut c: impl FnMut() -> Result<T>,
        mut rust: impl FnMut() -> multigpu::Result<T>,
    ) -> Result<(f64, f64)> {
        let (mut from_c, mut from_rust) = Default::default();
        let in_c = || {
            median(RUNS, || {
                from_c = c()?;
                // SAFETY: it takes a handle only.
                check(unsafe { multigpu_synchronize(self.c.0) })
            })
        };
        let in_rust = || {
            median(RUNS, || {
                from_rust = rust()?;
                Ok(self.rust.synchronize()?)
            })
        };
        let times = in_turns(TURNS, in_c, in_rust)?;
        ensure!(from_c == from_rust, "the results differ");
        Ok(times)
    }
}

pub struct Array {
    pub rust: Sharded<u32>,
    pub c: Handle,
    pub whole: View,
    pub shards: Vec<View>,
}

impl Array {
    /// So that an operation which writes nothing is noticed.
    pub fn clear(&self) -> Result<()> {
        // SAFETY: there is a zero for each element.
        check(unsafe { multigpu_upload(&self.whole, vec![0; self.whole.len].as_ptr()) })?;
        Ok(self.rust.clear()?)
    }

    pub fn check_equal(&self) -> Result<()> {
        let mut from_c = vec![0; self.whole.len];
        // SAFETY: there is room for the view.
        check(unsafe { multigpu_download(&self.whole, from_c.as_mut_ptr()) })?;
        ensure!(from_c == self.rust.gather().wait()?, "the arrays differ");
        Ok(())
    }
}
