//! One thread a device. Each takes the operations of its lanes in order, hands them to the driver
//! when their waits allow, and settles them when they have run.
//!
//! An operation is *issued* once an event has been recorded after it, and from then on another stream may
//! wait for it with no help from the host. It is *done* once it has run and all that it waited for
//! is done, so that it is known whether it met poison.
//!
//! An operation that fails or meets poison is never announced as issued, only as done, and its lane
//! starts nothing else until then. So its poison is on record before any dependant starts.

#[cfg(feature = "mpi")]
mod arrival;
mod crew;
mod event_loop;
mod graph;
mod host;
mod lane;
mod loan;
mod poison;
mod probe;
mod progress;
mod rows;
mod station;
mod stream;
mod suspects;
mod synchronous;
mod task;
mod timing;
mod traffic;
mod uncached;
mod waiting;

#[cfg(feature = "mpi")]
pub(crate) use arrival::{Arrival, Vacancy};
pub(crate) use crew::{Crew, Dispatcher, Settings, Threads};
pub(crate) use event_loop::{as_worker, away_from_workers, dispose, is_worker_thread};
pub(crate) use graph::Graph;
pub(crate) use loan::Loan;
pub(crate) use probe::Prober;
pub(crate) use task::{Launch, Locals, Routine, Task, Workspace};
pub use traffic::Traffic;
#[cfg(feature = "mpi")]
pub(crate) use waiting::spin_until;
pub(crate) use waiting::{never_hurry, receive};

pub(crate) type Operation = crate::plan::Operation<Task>;
