//! What all handles of a runtime share: the planner, and the workers behind it.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use rustc_hash::FxHashMap;

use super::pending::observe;
use super::supply::Supplier;
use super::{DeviceOptions, Module, Options, Pending, attempt, replay};
use crate::error::{Error, Result};
use crate::plan::{self, Need, Observer, Step, Work};
use crate::topology::Reason;
use crate::worker::{self, Crew, Dispatcher, Task, Threads};

pub(super) type Planner = plan::Planner<Dispatcher>;

pub(super) struct Engine {
    pub crew: Arc<Crew>,
    /// For each device.
    pub options: Vec<DeviceOptions>,
    /// `None` once closed. Nobody waits for anything while holding this, so a drop may take it on
    /// any thread.
    planner: Mutex<Option<Planner>>,
    /// Held, before the planner's lock, by the one submitter that is waiting for a need to be met.
    supplier: Mutex<Supplier>,
    /// What `load_once` has loaded, by the text's address and length. They refer back to this, so
    /// closing empties it.
    pub modules: Mutex<FxHashMap<(usize, usize), Module>>,
}

impl Engine {
    pub fn new(crew: Arc<Crew>, options: &Options) -> Engine {
        let planner = Planner::new(crew.topology.devices.len(), Dispatcher(crew.clone()));
        let supplier = Supplier::new(crew.clone(), options);
        let options = (0..crew.topology.devices.len()).map(|it| options.of(it)).collect();
        let (planner, supplier) = (Mutex::new(Some(planner)), Mutex::new(supplier));
        Engine { crew, options, planner, supplier, modules: Mutex::default() }
    }

    pub fn memory_limit(&self, device: usize) -> u64 {
        self.options[device].memory_limit.min(self.crew.topology.devices[device].memory_bytes)
    }

    pub fn with_planner<R>(&self, action: impl FnOnce(&mut Planner) -> R) -> Result<R> {
        self.crew.birth.check()?;
        self.planner.lock().as_mut().map(action).ok_or(Error::Closed)
    }

    /// Submits a step, or records it. `task` and `observer` are for a step that runs work.
    pub fn perform(
        &self,
        devices: impl IntoIterator<Item = usize>,
        step: Step,
        mut task: Option<Task>,
        observer: Option<&Arc<dyn Observer>>,
    ) -> Result<()> {
        if self.is_recorded() {
            self.record(step, task, observer);
            return Ok(());
        }
        self.plan(devices, |planner| {
            planner.perform(&step, || task.take().map_or(Work::Nothing, Work::Task), observer)
        })
    }

    /// As [`Engine::plan`], for work that cannot be recorded.
    pub fn submit<R>(
        &self,
        devices: impl IntoIterator<Item = usize>,
        plan: impl FnMut(&mut Planner) -> Result<R, Need>,
    ) -> Result<R> {
        self.refuse_to_record()?;
        self.plan(devices, plan)
    }

    pub fn refuse_to_record(&self) -> Result<()> {
        if self.is_recorded() {
            return Err(Error::invalid(
                "this cannot be done while a step is being recorded: \
                 only launches, copies between views, clears and closures can be replayed",
            ));
        }
        Ok(())
    }

    /// Waits for room in the queues of `devices`, and then runs `plan` until it needs nothing.
    pub fn plan<R>(
        &self,
        devices: impl IntoIterator<Item = usize>,
        mut plan: impl FnMut(&mut Planner) -> Result<R, Need>,
    ) -> Result<R> {
        refuse_on_worker()?;
        self.crew.birth.check()?;
        for device in devices {
            if !self.crew.has_room(device) && attempt::is_trying() {
                return Err(Error::Full { device });
            }
            self.crew.wait_for_room(device);
            self.crew.loss(device).cloned().map_or(Ok(()), Err)?;
        }
        let mut plan = |planner: &mut Planner| self.witnessed(planner, &mut plan);
        match self.with_planner(&mut plan)? {
            Ok(planned) => Ok(planned),
            Err(_) => self.supplier.lock().serve(self, plan),
        }
    }

    pub fn route(&self, a: usize, b: usize) -> Result<Reason> {
        self.supplier()?.route(self, a, b)
    }

    pub fn supplier(&self) -> Result<MutexGuard<'_, Supplier>> {
        refuse_on_worker()?;
        self.crew.birth.check().map(|()| self.supplier.lock())
    }

    pub fn finished(&self, devices: Range<usize>) -> Pending<()> {
        observe(
            || (),
            |observer| {
                self.submit([], |planner| {
                    devices.clone().for_each(|device| planner.report(device, observer));
                    Ok(())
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
        self.modules.lock().clear();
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

pub(crate) fn refuse_to_wait() -> Result<()> {
    if replay::is_recording() {
        return Err(Error::invalid(
            "cannot wait or record while a step is being recorded: its work has not been submitted",
        ));
    }
    refuse_on_worker()
}
