//! What all handles of a runtime share: the planner, and the workers behind it.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use super::pending::observe;
use super::supply::Supplier;
use super::{Options, Pending};
use crate::error::{Error, Result};
use crate::plan::{self, Need};
use crate::topology::Reason;
use crate::worker::{self, Crew, Dispatcher, Threads};

pub(super) type Planner = plan::Planner<Dispatcher>;

pub(super) struct Engine {
    pub crew: Arc<Crew>,
    /// `None` once closed. Nobody waits for anything while holding this, so a drop may take it on
    /// any thread.
    planner: Mutex<Option<Planner>>,
    /// Held, before the planner's lock, by the one submitter that is waiting for a need to be met.
    supplier: Mutex<Supplier>,
}

impl Engine {
    pub fn new(crew: Arc<Crew>, options: Options) -> Engine {
        let planner = Planner::new(crew.topology.devices.len(), Dispatcher(crew.clone()));
        let supplier = Supplier::new(crew.clone(), options);
        Engine { crew, planner: Mutex::new(Some(planner)), supplier: Mutex::new(supplier) }
    }

    pub fn with_planner<R>(&self, action: impl FnOnce(&mut Planner) -> R) -> Result<R> {
        self.planner.lock().as_mut().map(action).ok_or(Error::Closed)
    }

    /// Waits for room in the queues of `devices`, and then runs `plan` until it needs nothing.
    pub fn submit<R>(
        &self,
        devices: impl IntoIterator<Item = usize>,
        mut plan: impl FnMut(&mut Planner) -> Result<R, Need>,
    ) -> Result<R> {
        refuse_on_worker()?;
        for device in devices {
            self.crew.wait_for_room(device);
            self.crew.loss(device).cloned().map_or(Ok(()), Err)?;
        }
        match self.with_planner(&mut plan)? {
            Ok(planned) => Ok(planned),
            Err(_) => self.supplier.lock().serve(self, plan),
        }
    }

    pub fn route(&self, a: usize, b: usize) -> Result<Reason> {
        refuse_on_worker()?;
        self.supplier.lock().route(self, a, b)
    }

    pub fn finished(&self, devices: Range<usize>) -> Pending<()> {
        observe(
            || (),
            |observer| {
                refuse_on_worker()?;
                self.with_planner(|planner| {
                    devices.clone().for_each(|d| planner.report(d, observer))
                })?;
                devices.filter_map(|device| self.crew.loss(device)).for_each(|e| observer.fail(e));
                Ok(())
            },
        )
    }

    pub fn close(&self, threads: Option<Threads>) {
        let planner = {
            let _no_probe_in_flight = self.supplier.lock();
            self.planner.lock().take()
        };
        drop(threads);
        drop(planner);
    }
}

/// A worker that waited, even for room in a queue, could be waiting for itself.
pub(super) fn refuse_on_worker() -> Result<()> {
    if worker::is_worker_thread() {
        return Err(Error::invalid(
            "a closure that runs on a worker may only enqueue in its stream: \
             it cannot submit work or wait",
        ));
    }
    Ok(())
}
