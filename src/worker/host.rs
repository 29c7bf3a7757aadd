//! Operations on host memory. Large ones go to a pool of threads, as one core cannot keep up with
//! a host link.

use std::sync::{Arc, OnceLock};
use std::{ptr, slice};

use parking_lot::Mutex;

use super::uncached::copy_past_caches;
use super::{Crew, Operation};
use crate::error::Result;
use crate::plan::{Role, Transfer, Work};
use crate::threads::ThreadPool;

/// Below this size a copy takes no longer than waking a thread for it.
const DELEGATED_BYTES: u64 = 256 << 10;
/// More than saturate the memory bus.
const MAX_THREADS: usize = 14;

/// Starts its threads on first use.
#[derive(Default)]
pub(super) struct HostPool(Mutex<Option<ThreadPool>>);

impl HostPool {
    pub fn spawn(&self, job: impl FnOnce() + Send + 'static) -> Result<()> {
        let mut pool = self.0.lock();
        let pool = match &mut *pool {
            Some(pool) => pool,
            unmade => unmade.insert(ThreadPool::new("multigpu-copy", MAX_THREADS)?),
        };
        pool.spawn_fifo(job);
        Ok(())
    }

    pub fn close(&self) {
        self.0.lock().take();
    }
}

#[derive(Clone, Copy)]
enum Job {
    Zero {
        address: u64,
        bytes: u64,
    },
    Copy(Transfer),
    /// A copy whose target no core is about to read.
    Fill(Transfer),
}

/// Set when another thread has carried out an operation.
pub(super) type Outcome = Arc<OnceLock<Result<()>>>;

/// Runs an operation whose waits are done, or hands it to another thread.
pub(super) fn start(
    crew: &Arc<Crew>,
    worker: usize,
    operation: &mut Operation,
) -> Result<Option<Outcome>> {
    #[cfg(feature = "mpi")]
    if let Work::Task(super::Task::Arrival(arrival)) = &mut operation.work {
        return Ok(Some(arrival.start(crew, worker, operation.accesses[0])));
    }
    let (job, bytes) = match (&operation.work, operation.accesses.first()) {
        (Work::Copy(transfer), _) if operation.fence.lane().role() == Role::Fill => {
            (Job::Fill(*transfer), transfer.bytes())
        }
        (Work::Copy(transfer), _) => (Job::Copy(*transfer), transfer.bytes()),
        (Work::Zero, Some(access)) => {
            (Job::Zero { address: access.place.address, bytes: access.bytes }, access.bytes)
        }
        _ => return Ok(None),
    };
    // SAFETY: the operation keeps the memory alive and conflicting work away until it is retired,
    // which is after this has run.
    let run = move || unsafe { job.run() };
    if bytes < DELEGATED_BYTES {
        run();
        return Ok(None);
    }
    let outcome = Outcome::default();
    let (shared_outcome, shared_crew) = (outcome.clone(), crew.clone());
    crew.host_pool.spawn(move || {
        run();
        _ = shared_outcome.set(Ok(()));
        shared_crew.stations[worker].wake();
    })?;
    Ok(Some(outcome))
}

impl Job {
    /// # Safety
    /// The memory must be allocated, and no other thread may use it in conflict.
    unsafe fn run(self) {
        let pointer = |address: u64| ptr::with_exposed_provenance_mut::<u8>(address as usize);
        match self {
            // SAFETY: by the caller's promise.
            Job::Zero { address, bytes } => unsafe {
                pointer(address).write_bytes(0, bytes as usize)
            },
            Job::Copy(transfer) | Job::Fill(transfer) => {
                let bytes = transfer.row_bytes as usize;
                for (from, to) in transfer.row_starts() {
                    // SAFETY: by the caller's promise. The ends of a copy never overlap.
                    let (from, to) = unsafe {
                        (
                            slice::from_raw_parts(pointer(from.address), bytes),
                            slice::from_raw_parts_mut(pointer(to.address).cast(), bytes),
                        )
                    };
                    match self {
                        Job::Fill(_) => copy_past_caches(from, to),
                        _ => _ = to.write_copy_of_slice(from),
                    }
                }
            }
        }
    }
}
