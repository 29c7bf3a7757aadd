//! The threads that run ready work.
//!
//! A thread is added whenever work is ready and all are busy, so no stream holds up another, and
//! there are never more threads than lanes. They all end when the last context is dropped.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::MutexGuard;

use super::lanes::{Pace, Status};
use super::machine::{Machine, State};
use super::work::{Action, Work};
use crate::error::{Error, Result};
use crate::threads::ThreadPool;

/// Under a seed, one piece of work in this many is paused, for at most `MAX_PAUSE_MICROS`.
const PAUSE_ONE_IN: u32 = 4;
const MAX_PAUSE_MICROS: u64 = 200;

#[derive(Default)]
pub(super) struct Crew {
    /// Changes to tell the threads to end.
    shift: u64,
    /// Threads that are looking for work, or soon will be.
    free: usize,
    threads: Vec<JoinHandle<()>>,
    /// For the blocks of kernels.
    pool: Option<Arc<ThreadPool>>,
}

impl Crew {
    /// Makes sure that there is a thread, so that no later failure to add one can stop the work.
    pub fn start(&mut self, machine: &Arc<Machine>) -> Result<()> {
        if self.threads.is_empty() { self.hire(machine) } else { Ok(()) }
    }

    pub fn start_pool(&mut self) -> Result<()> {
        if self.pool.is_none() {
            self.pool = Some(Arc::new(ThreadPool::new("multigpu-sm", usize::MAX)?));
        }
        Ok(())
    }

    /// Has one more thread look for work.
    pub fn wake(&mut self, machine: &Arc<Machine>) {
        if self.free > 0 {
            machine.work_is_ready.notify_one();
        } else if !self.threads.is_empty() {
            // Without a new thread, the work waits for a busy one.
            let _ = self.hire(machine);
        }
    }

    /// Tells every thread to end. Join them once the lock has been released.
    pub fn dismiss(&mut self, machine: &Machine) -> Crew {
        machine.work_is_ready.notify_all();
        std::mem::replace(self, Crew { shift: self.shift + 1, ..Crew::default() })
    }

    pub fn join(self) {
        // Work that panics has been turned into a fault of its card already.
        self.threads.into_iter().for_each(|thread| _ = thread.join());
    }

    fn hire(&mut self, machine: &Arc<Machine>) -> Result<()> {
        let (machine, shift) = (machine.clone(), self.shift);
        let thread = thread::Builder::new().name("multigpu-sim".into());
        let thread = thread.spawn(move || serve(&machine, shift));
        self.threads.push(thread.map_err(Error::system("start a thread of the simulator"))?);
        self.free += 1;
        Ok(())
    }
}

fn serve(machine: &Arc<Machine>, shift: u64) {
    let mut state = machine.lock();
    while state.crew.shift == shift {
        let ready = state.lanes.ready.len().max(1);
        let position = state.random.as_mut().map_or(0, |random| random.usize(..ready));
        let Some((lane, work)) = state.lanes.take(position) else {
            machine.work_is_ready.wait(&mut state);
            continue;
        };
        state.crew.free -= 1;
        if !state.lanes.ready.is_empty() {
            state.crew.wake(machine);
        }
        run(machine, &mut state, lane, &work);
        if state.crew.shift == shift {
            state.crew.free += 1;
        }
        state.advance();
        machine.progress.notify_all();
    }
    // A new crew may have started while this thread was busy.
    machine.dispatch(&mut state);
}

/// Runs the work at the front of `lane`, or leaves it there with a status that says why not.
fn run(machine: &Arc<Machine>, state: &mut MutexGuard<'_, State>, lane: usize, work: &Work) {
    let mishap = state.faults.mishap(work);
    let jitter = state.random.as_mut().map_or(0, |random| match random.u32(..PAUSE_ONE_IN) {
        0 => random.u64(..MAX_PAUSE_MICROS),
        _ => 0,
    });
    pause(machine, state, lane, mishap.delay.saturating_add(Duration::from_micros(jitter)));
    let is_launch = matches!(work.action, Action::Launch(_));
    state.lanes.all[lane].status = match state.pace(lane) {
        Pace::Hold | Pace::Drain => Status::Idle,
        Pace::Run if mishap.hangs => Status::Hung,
        Pace::Run if is_launch => Status::Taken,
        Pace::Run => Status::Copying,
    };
    if matches!(state.lanes.all[lane].status, Status::Idle | Status::Hung) {
        return;
    }

    let (pool, start) = (state.crew.pool.clone(), Instant::now());
    let outcome = MutexGuard::unlocked(state, || {
        catch_unwind(AssertUnwindSafe(|| work.perform(pool.as_deref(), mishap.corrupts)))
    });
    let target = |address| state.memory.describe(address, work.device);
    let outcome = match outcome {
        Ok(outcome) => outcome.map_err(|trap| trap.trace(target).to_string()),
        Err(_) => Err(format!("the simulator panicked in {}", work.name)),
    };
    // A kernel that was told to stop has done nothing wrong.
    if let (Err(cause), false) = (outcome, state.pace(lane) == Pace::Drain) {
        machine.latch(state, work.device, cause, is_launch);
    }
    if let Action::Copy(transfer) = &work.action {
        state.report.count_copy(transfer.from.space, transfer.to.space, transfer.bytes());
    }
    if is_launch {
        let extra = start.elapsed().mul_f64(state.devices[work.device].slowdown - 1.0);
        pause(machine, state, lane, extra);
    }
    state.lanes.finish(lane);
}

/// Sleeps, unless the lane's card or context ends first.
fn pause(machine: &Machine, state: &mut MutexGuard<'_, State>, lane: usize, time: Duration) {
    if !time.is_zero() {
        machine.lane_is_dead.wait_while_for(state, |state| state.pace(lane) != Pace::Drain, time);
    }
}
