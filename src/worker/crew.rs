//! All the workers of one runtime, and what they share.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use crossbeam::channel;
use crossbeam::sync::Parker;
use parking_lot::Mutex;

use super::event_loop::Worker;
use super::host::HostPool;
use super::poison::Poison;
use super::progress::Progress;
use super::station::Station;
use super::synchronous::Synchronous;
use super::traffic::{Meter, Traffic};
use super::waiting::answer;
use super::{Operation, Task, Workspace};
use crate::driver::Driver;
use crate::error::{Error, Result};
use crate::fork::Birth;
use crate::plan::{Claim, Executor, Fence, Lane};
use crate::topology::Topology;
use crate::trace::{Span, Trace};

/// How the workers are to work.
pub(crate) struct Settings {
    /// When the application asked for the runtime.
    pub began: Instant,
    pub trace: bool,
    pub synchronous: bool,
    /// Of each device's streams.
    pub priorities: Vec<i32>,
}

pub(crate) struct Crew {
    pub topology: Topology,
    pub birth: Birth,
    pub(super) stations: Vec<Station>,
    pub(super) poison: Poison,
    pub(super) host_pool: HostPool,
    pub(super) meter: Meter,
    pub(super) opened: Instant,
    pub(super) trace: Option<Mutex<Trace>>,
    pub(super) synchronous: Option<Synchronous>,
    closing: AtomicBool,
}

impl Crew {
    /// Starts a worker for each of the driver's devices, and waits until all have a context.
    pub fn start(driver: Arc<dyn Driver>, settings: Settings) -> Result<(Arc<Crew>, Threads)> {
        let topology = driver.topology().clone();
        let (stations, ends): (Vec<_>, Vec<_>) = (topology.devices.iter())
            .map(|_| {
                let (parker, (sender, requests)) = (Parker::new(), channel::unbounded());
                (Station::new(sender, parker.unparker().clone()), (parker, requests))
            })
            .unzip();
        let crew = Arc::new(Crew {
            meter: Meter::new(stations.len()),
            trace: settings.trace.then(|| Mutex::new(Trace::new(topology.turns()))),
            birth: Birth::now(),
            topology,
            stations,
            poison: Poison::default(),
            host_pool: HostPool::default(),
            opened: settings.began,
            synchronous: settings.synchronous.then(Synchronous::default),
            closing: AtomicBool::new(false),
        });

        crew.add_start_up(0, "start the driver", settings.began);
        let mut threads = Threads { crew: crew.clone(), handles: Vec::new() };
        let mut replies = Vec::new();
        for (device, (parker, requests)) in ends.into_iter().enumerate() {
            let (crew, driver) = (crew.clone(), driver.clone());
            let (opened, reply) = oneshot::channel();
            let (priority, began) = (settings.priorities[device], Instant::now());
            let work = move || match driver.open(device) {
                Ok(mut context) => {
                    context.set_priority(priority);
                    crew.add_start_up(device, "open a context", began);
                    _ = opened.send(Ok(()));
                    Worker::new(crew, device, context).run(&parker, requests);
                }
                Err(error) => _ = opened.send(Err(error)),
            };
            let handle = thread::Builder::new().name(format!("multigpu-{device}")).spawn(work);
            threads.handles.push(handle.map_err(Error::system("start a worker thread"))?);
            replies.push(Reply(reply));
        }
        replies.into_iter().try_for_each(Reply::wait)?;
        Ok((crew, threads))
    }

    /// Runs `request` on a worker's thread, ahead of any operation that is waiting there.
    pub fn call<R: Send + 'static>(
        self: &Arc<Self>,
        device: usize,
        request: impl FnOnce(&mut Workspace) -> Result<R> + Send + 'static,
    ) -> Reply<R> {
        let (sender, reply) = oneshot::channel();
        let crew = self.clone();
        match self.birth.check() {
            Ok(()) => self.stations[device].request(Box::new(move |workspace| {
                _ = sender.send(request(workspace).map_err(|error| crew.notice(device, error)));
            })),
            Err(error) => _ = sender.send(Err(error)),
        }
        Reply(reply)
    }

    /// As [`Crew::call`], for a step of start-up that is to show in a trace.
    pub fn prepare<R: Send + 'static>(
        self: &Arc<Self>,
        device: usize,
        label: &'static str,
        request: impl FnOnce(&mut Workspace) -> Result<R> + Send + 'static,
    ) -> Reply<R> {
        let crew = self.clone();
        self.call(device, move |workspace| {
            let (began, result) = (Instant::now(), request(workspace));
            crew.add_start_up(device, label, began);
            result
        })
    }

    /// Notes a step that has just ended.
    pub(super) fn add_start_up(&self, device: usize, label: &'static str, began: Instant) {
        let time = began - self.opened..self.opened.elapsed();
        tracing::debug!(device, took = ?(time.end - time.start), "{label}");
        if let Some(trace) = &self.trace {
            trace.lock().push(Span::start_up(device, label, time));
        }
    }

    pub fn has_room(&self, device: usize) -> bool {
        self.stations[device].has_room()
    }

    pub fn wait_for_room(&self, device: usize) {
        self.stations[device].wait_for_room();
    }

    /// The fault that ended this device, if one has.
    pub fn loss(&self, device: usize) -> Option<&Error> {
        self.stations[device].lost.get()
    }

    pub fn traffic(&self) -> Traffic {
        self.meter.read()
    }

    pub fn trace(&self) -> Trace {
        let trace = self.trace.as_ref().filter(|_| self.birth.check().is_ok());
        trace.map(|trace| trace.lock().clone()).unwrap_or_default()
    }

    /// Latches an error if it is a fault of this device's card, and not one that poison has brought
    /// from another. Returns what to report.
    pub(super) fn notice(&self, device: usize, error: Error) -> Error {
        match error {
            Error::Fault { device: first, .. } if self.topology.same_card(first, device) => {
                self.lose(device, error)
            }
            _ => error,
        }
    }

    /// Ends every device of a card. Returns the first cause that was given for it.
    pub(super) fn lose(&self, device: usize, error: Error) -> Error {
        if let Some(first) = self.loss(device) {
            return first.clone();
        }
        let mut first = self.name_suspects(device, error);
        tracing::error!(device, "{first}");
        // Always in the same order, so that threads agree on which was first.
        for (other, station) in self.stations.iter().enumerate() {
            if self.topology.same_card(device, other) {
                first = station.lost.get_or_init(|| first).clone();
                station.wake();
            }
        }
        first
    }

    pub(super) fn progress(&self, lane: Lane) -> &Progress {
        &self.stations[lane.device()].progress[lane.slot()]
    }

    /// Wakes the workers whose bits are set.
    pub(super) fn wake(&self, mut workers: u32) {
        while workers != 0 {
            self.stations[workers.trailing_zeros() as usize].wake();
            workers &= workers - 1;
        }
    }

    /// No worker may end before all are idle, as others use its events and its memory.
    pub(super) fn has_finished(&self) -> bool {
        self.closing.load(Ordering::SeqCst) && self.stations.iter().all(|s| s.backlog() == 0)
    }

    pub(super) fn wake_all(&self) {
        self.stations.iter().for_each(Station::wake);
    }
}

/// The answer to [`Crew::call`].
pub(crate) struct Reply<R>(oneshot::Receiver<Result<R>>);

impl<R> Reply<R> {
    pub fn wait(self) -> Result<R> {
        answer(self.0).unwrap_or(Err(Error::Closed))
    }
}

/// Dropping this lets the workers finish what they were given, and joins them. Nothing may be
/// submitted from then on.
pub(crate) struct Threads {
    crew: Arc<Crew>,
    handles: Vec<JoinHandle<()>>,
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.crew.closing.store(true, Ordering::SeqCst);
        self.crew.wake_all();
        self.handles.drain(..).for_each(|handle| _ = handle.join());
        self.crew.host_pool.close();
    }
}

/// Takes operations from the planner to their workers.
pub(crate) struct Dispatcher(pub Arc<Crew>);

impl Executor for Dispatcher {
    type Task = Task;

    fn push(&mut self, operation: Operation, _: &[Claim]) {
        self.0.stations[operation.fence.lane().device()].submit(operation);
    }

    fn is_done(&self, fence: Fence) -> bool {
        self.0.progress(fence.lane()).done.has_reached(fence.number())
    }

    fn is_lost(&self, device: usize) -> bool {
        self.0.loss(device).is_some()
    }
}
