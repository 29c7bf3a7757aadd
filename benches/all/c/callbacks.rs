//! Launches, and the calls that call back. Their kernels are empty, so no length matters.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::Result;
use multigpu::algorithm::{Pairing, all_pairs};
use multigpu::{Device, Grid};

use super::header::*;
use super::pair::{Array, Pair, check, output};
use crate::table::row;

const CALLS: usize = 1000;

struct Shared<'a> {
    pair: &'a Pair,
    array: Array,
    calls: AtomicUsize,
}

impl Shared<'_> {
    /// Counts a call back.
    ///
    /// # Safety
    /// `user` must point to one.
    unsafe fn enter<'a>(user: *const c_void) -> &'a Shared<'a> {
        // SAFETY: passed on to the caller.
        let shared = unsafe { &*user.cast::<Shared<'_>>() };
        shared.calls.fetch_add(1, Relaxed);
        shared
    }
}

unsafe extern "C" fn enqueue(user: *const c_void, _: *mut c_void, _: *const *mut c_void) -> c_int {
    // SAFETY: `run` gives it one.
    unsafe { Shared::enter(user) };
    0
}

unsafe extern "C" fn job(user: *const c_void, device: usize, _: usize) -> c_int {
    // SAFETY: as above.
    let shared = unsafe { Shared::enter(user) };
    shared.pair.launch_from_c(device, shared.array.shards[device])
}

unsafe extern "C" fn meet(user: *const c_void, meeting: &Meeting) -> c_int {
    // SAFETY: as above.
    unsafe { Shared::enter(user) }.pair.launch_from_c(meeting.device, meeting.home)
}

unsafe extern "C" fn notify(user: *const c_void, status: c_int) {
    // SAFETY: `run` gives it a sender to own.
    let sender = unsafe { Box::from_raw(user.cast::<oneshot::Sender<c_int>>().cast_mut()) };
    _ = sender.send(status);
}

pub fn run(pair: &Pair, place: &str) -> Result<()> {
    let shared = Shared { pair, array: pair.zeros(30_011)?, calls: AtomicUsize::new(0) };
    let (user, c, rt, array) = ((&raw const shared).cast(), pair.c.0, &pair.rust, &shared.array);
    // SAFETY: the kernel is empty.
    let launch = |device: &Device, view: multigpu::View<'_, u32>| unsafe {
        device.launch(&pair.kernel, Grid::new(1, 1), (view,))
    };
    let own = |device: &Device| array.rust.shards()[device.index()].write();
    let report = |what, calls: usize, (ours, theirs): (f64, f64)| {
        let each = |seconds| seconds / calls as f64;
        row(format!("{what} from C, on {place}"), each(ours), ("Rust", each(theirs)), None);
    };
    let calls_back = || shared.calls.swap(0, Relaxed);
    let first = &rt.devices()[0];

    let in_c = || (0..CALLS).try_for_each(|_| check(pair.launch_from_c(0, array.shards[0])));
    let in_rust = || (0..CALLS).try_for_each(|_| launch(first, own(first)));
    report("a launch in a chain", CALLS, pair.time(in_c, in_rust)?);

    // SAFETY: `shared` outlives the wait.
    let in_c = || unsafe {
        let pending = output(|it| multigpu_run(c, 0, &array.shards[0], 1, enqueue, user, it))?;
        check(multigpu_wait(pending, -1.0)).map(|()| calls_back())
    };
    let in_rust = || first.run(own(first), |_, _| Ok(1))?.wait();
    report("a closure and its wait", 1, pair.time(in_c, in_rust)?);

    let in_c = || {
        let (sender, told) = oneshot::channel::<c_int>();
        check(pair.launch_from_c(0, array.shards[0]))?;
        // SAFETY: `notify` takes the sender over.
        check(unsafe {
            let pending = output(|it| multigpu_finished(c, it))?;
            multigpu_notify(pending, notify, Box::into_raw(Box::new(sender)).cast())
        })?;
        check(told.recv()?)
    };
    let in_rust = || {
        let (sender, told) = oneshot::channel();
        launch(first, own(first))?;
        rt.finished().then(move |outcome| _ = sender.send(outcome));
        told.recv().unwrap_or(Err(multigpu::Error::Closed))
    };
    report("a launch and its notice", 1, pair.time(in_c, in_rust)?);

    // SAFETY: it returns when the jobs have ended.
    let in_c = || check(unsafe { multigpu_map(c, CALLS, job, None, user) }).map(|()| calls_back());
    let in_rust = || {
        let jobs = rt.jobs(0..CALLS).map(|device, _| Ok(launch(device, own(device))?));
        Ok(jobs.reduce(0, |count, ()| count + 1)?)
    };
    report("a job", CALLS, pair.time(in_c, in_rust)?);

    // SAFETY: it returns when the meetings have been called.
    let in_c = || check(unsafe { multigpu_all_pairs(c, array.c.0, true, meet, user) });
    let in_rust = || {
        let mut meetings = 0;
        all_pairs(rt, &array.rust, Pairing::EachPairOnce, |meeting| {
            meetings += 1;
            launch(meeting.device, meeting.home.items)
        })?;
        Ok(meetings)
    };
    report("all pairs", 1, pair.time(|| in_c().map(|()| calls_back()), in_rust)?);
    Ok(())
}
