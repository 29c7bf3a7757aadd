//! The part of `include/multigpu.h` that is timed.

use std::ffi::{c_char, c_int, c_void};

pub const U32: c_int = 2;
pub const WRITE: c_int = 1;
pub const SUM: c_int = 0;

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct View {
    pub array: u64,
    pub start: usize,
    pub len: usize,
    pub mode: c_int,
}

#[repr(C)]
pub struct Argument {
    pub value: *const c_void,
    pub bytes: usize,
    pub view: View,
}

#[repr(C)]
pub struct Parts {
    pub from: *const View,
    pub from_count: usize,
    pub to: *const View,
    pub to_count: usize,
}

#[repr(C)]
pub struct Key {
    pub kind: c_int,
    pub offset: usize,
    pub descending: bool,
    pub dropped: *const c_void,
}

#[repr(C)]
pub struct Meeting {
    pub device: usize,
    pub home: View,
    pub visitor: View,
    pub home_offset: usize,
    pub visitor_offset: usize,
}

type User = *const c_void;

unsafe extern "C" {
    pub fn multigpu_open(spec: *const c_char, options: User, count: usize, out: &mut u64) -> c_int;
    pub fn multigpu_count_devices(runtime: u64, out: &mut usize) -> c_int;
    pub fn multigpu_release(handle: u64) -> c_int;
    pub fn multigpu_synchronize(runtime: u64) -> c_int;
    pub fn multigpu_load_ptx(runtime: u64, ptx: *const c_char, out: &mut u64) -> c_int;
    pub fn multigpu_load_binary(
        runtime: u64,
        image: *const u8,
        bytes: usize,
        out: &mut u64,
    ) -> c_int;
    pub fn multigpu_load_source(
        runtime: u64,
        source: *const c_char,
        options: *const *const c_char,
        count: usize,
        out: &mut u64,
    ) -> c_int;
    pub fn multigpu_set_variable(
        module: u64,
        name: *const c_char,
        value: *const u32,
        bytes: usize,
    ) -> c_int;
    pub fn multigpu_create_buffer(
        runtime: u64,
        home: c_int,
        kind: c_int,
        len: usize,
        out: &mut u64,
    ) -> c_int;
    pub fn multigpu_find_kernel(module: u64, name: *const c_char, out: &mut u64) -> c_int;
    pub fn multigpu_create_sharded(
        runtime: u64,
        kind: c_int,
        rows: usize,
        row_len: usize,
        out: &mut u64,
    ) -> c_int;
    pub fn multigpu_whole(array: u64, mode: c_int, out: &mut View) -> c_int;
    pub fn multigpu_shard(array: u64, device: usize, mode: c_int, out: &mut View) -> c_int;
    pub fn multigpu_launch(
        runtime: u64,
        device: usize,
        kernel: u64,
        grid: &[usize; 7],
        arguments: &Argument,
        count: usize,
        may_wait: bool,
    ) -> c_int;
    pub fn multigpu_run(
        runtime: u64,
        device: usize,
        views: &View,
        count: usize,
        enqueue: unsafe extern "C" fn(User, *mut c_void, *const *mut c_void) -> c_int,
        user: User,
        pending: &mut u64,
    ) -> c_int;
    pub fn multigpu_ready(view: &View, pending: &mut u64) -> c_int;
    pub fn multigpu_finished(runtime: u64, pending: &mut u64) -> c_int;
    pub fn multigpu_notify(
        pending: u64,
        completion: unsafe extern "C" fn(User, c_int),
        user: User,
    ) -> c_int;
    pub fn multigpu_wait(pending: u64, seconds: f64) -> c_int;
    pub fn multigpu_upload(to: &View, elements: *const u32) -> c_int;
    pub fn multigpu_download(from: &View, elements: *mut u32) -> c_int;
    pub fn multigpu_copy(from: &View, to: &View) -> c_int;
    pub fn multigpu_fold(op: c_int, view: &View, result: &mut u32) -> c_int;
    pub fn multigpu_dot(a: &View, b: &View, result: &mut u32) -> c_int;
    pub fn multigpu_shift(parts: &Parts, by: isize) -> c_int;
    pub fn multigpu_all_gather(parts: &Parts) -> c_int;
    pub fn multigpu_all_to_all(parts: &Parts, counts: *const usize) -> c_int;
    pub fn multigpu_all_reduce(op: c_int, parts: &Parts) -> c_int;
    pub fn multigpu_reduce_scatter(op: c_int, parts: &Parts) -> c_int;
    pub fn multigpu_sort(array: u64, key: &Key, dropped: &mut usize) -> c_int;
    pub fn multigpu_all_pairs(
        runtime: u64,
        array: u64,
        each_pair_once: bool,
        meet: unsafe extern "C" fn(User, &Meeting) -> c_int,
        user: User,
    ) -> c_int;
    pub fn multigpu_map(
        runtime: u64,
        count: usize,
        job: unsafe extern "C" fn(User, usize, usize) -> c_int,
        merge: Option<unsafe extern "C" fn(User, usize) -> c_int>,
        user: User,
    ) -> c_int;
}
