//! The C interface beside the Rust one.

use std::ffi::{CString, c_char, c_int, c_void};
use std::ptr::null;

use anyhow::{Result, ensure};
use multigpu::{Grid, Runtime};

use crate::table::row;
use crate::timing::median;

const EMPTY: &str = include_str!("../../ptx/benches/empty.ptx");
const CHAIN: usize = 10_000;
const LEN: usize = 300_007;

#[repr(C)]
#[derive(Clone, Copy)]
struct View(u64, usize, usize, c_int);

#[repr(C)]
struct Argument(*const c_void, usize, View);

unsafe extern "C" {
    fn multigpu_open(
        spec: *const c_char,
        options: *const c_void,
        count: usize,
        out: &mut u64,
    ) -> c_int;
    fn multigpu_load_ptx(runtime: u64, ptx: *const c_char, out: &mut u64) -> c_int;
    fn multigpu_find_kernel(module: u64, name: *const c_char, out: &mut u64) -> c_int;
    fn multigpu_create_buffer(
        runtime: u64,
        home: c_int,
        kind: c_int,
        len: usize,
        out: &mut u64,
    ) -> c_int;
    fn multigpu_launch(
        runtime: u64,
        device: usize,
        kernel: u64,
        grid: &[usize; 7],
        arguments: &Argument,
        count: usize,
        may_wait: bool,
    ) -> c_int;
    fn multigpu_upload(to: &View, elements: *const u32) -> c_int;
    fn multigpu_fold(op: c_int, view: &View, result: &mut u32) -> c_int;
    fn multigpu_synchronize(runtime: u64) -> c_int;
    fn multigpu_release(handle: u64) -> c_int;
}

fn check(status: c_int) -> Result<()> {
    ensure!(status == 0, "the status is {status}");
    Ok(())
}

pub fn run() -> Result<()> {
    let (rt, ones) = (Runtime::open("0")?, vec![1u32; LEN]);
    let (device, kernel) = (&rt.devices()[0], rt.load_ptx(EMPTY)?.kernel("one_view")?);
    let buffer = device.zeros::<u32>(LEN)?;
    // SAFETY: the kernel is empty.
    let launch = || unsafe { device.launch(&kernel, Grid::new(1, 1), (buffer.write(),)) };
    let chain =
        median(5, || Ok((0..CHAIN).try_for_each(|_| launch()).and_then(|()| rt.synchronize())?))?;
    let sum = median(51, || {
        Ok(buffer.write().upload(&ones).and_then(|()| buffer.sum().wait()).map(drop)?)
    })?;

    let ([mut runtime, mut module, mut kernel, mut array], mut total) = ([0; 4], 0);
    // SAFETY: the declarations are those of the header, and each array is as long as it is said to be.
    unsafe {
        check(multigpu_open(c"0".as_ptr(), null(), 0, &mut runtime))?;
        check(multigpu_load_ptx(runtime, CString::new(EMPTY)?.as_ptr(), &mut module))?;
        check(multigpu_find_kernel(module, c"one_view".as_ptr(), &mut kernel))?;
        check(multigpu_create_buffer(runtime, 0, 2, LEN, &mut array))?;
        let (view, grid) = (View(array, 0, LEN, 1), [1, 1, 1, 1, 1, 1, 0]);
        let launch = || {
            check(multigpu_launch(runtime, 0, kernel, &grid, &Argument(null(), 0, view), 1, true))
        };
        let ours = median(5, || {
            (0..CHAIN)
                .try_for_each(|_| launch())
                .and_then(|()| check(multigpu_synchronize(runtime)))
        })?;
        row(
            "a launch in a chain, from C",
            ours / CHAIN as f64,
            ("Rust", chain / CHAIN as f64),
            None,
        );
        let ours = median(51, || {
            check(multigpu_upload(&view, ones.as_ptr()))
                .and_then(|()| check(multigpu_fold(0, &view, &mut total)))
        })?;
        ensure!(total as usize == LEN, "a wrong sum");
        row("upload and sum 300,007 words, from C", ours, ("Rust", sum), None);
        [array, kernel, module, runtime]
            .into_iter()
            .try_for_each(|handle| check(multigpu_release(handle)))
    }
}
