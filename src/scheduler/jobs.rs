//! Describes a run, and starts it.

use std::fmt;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::thread::{self, Builder, Scope};
use std::time::Instant;

use crossbeam::channel::{self, Sender};

use super::threads::{self, SharedSink, Sink, Source};
use super::{Control, Results, Unfinished};
use crate::error::{Error, Result};
use crate::runtime::{Device, Runtime, refuse_to_wait};

/// Each job in flight takes a thread.
const MOST_IN_FLIGHT: usize = 64;

/// The jobs of an iterator, before it is said what to do with each. See [`Runtime::jobs`].
#[must_use = "nothing runs until it is mapped and its results are asked for"]
pub struct Jobs<'a, T> {
    control: Control,
    source: Source<'a, T>,
}

impl Runtime {
    /// Jobs for all devices whose weight is not zero, from an iterator that may be endless or may block.
    pub fn jobs<'a, I>(&self, jobs: I) -> Jobs<'a, I::Item>
    where
        I: IntoIterator<Item: Send + 'a, IntoIter: Send + 'a>,
    {
        Jobs::new(&self.willing_devices(), jobs)
    }

    pub(super) fn willing_devices(&self) -> Vec<Device> {
        self.devices().iter().filter(|device| device.weight() > 0.0).cloned().collect()
    }
}

impl<'a, T: Send + 'a> Jobs<'a, T> {
    /// As [`Runtime::jobs`], for some of the devices of one runtime.
    pub fn new(devices: &[Device], jobs: impl IntoIterator<Item = T, IntoIter: Send + 'a>) -> Self {
        let (control, jobs) = (Control::new(devices), jobs.into_iter());
        let (least, most) = jobs.size_hint();
        control.update(|state| state.total = most.filter(|&most| most == least));
        let is_foreign = |device: &Device| !std::ptr::eq(device.topology(), devices[0].topology());
        if devices.is_empty() || devices.iter().any(is_foreign) {
            control.halt(Error::invalid("jobs need at least one device, and all of one runtime"));
        } else if (1..devices.len()).any(|at| devices[..at].contains(&devices[at])) {
            control.halt(Error::invalid("a device is listed twice: use `in_flight` for more jobs"));
        }
        if let Some(Err(error)) = devices.first().map(Device::check_process) {
            control.halt(error);
        }
        Jobs { control, source: Source { jobs: Box::new(jobs), prefer: Box::new(|_| None) } }
    }

    /// Gives the [index](Device::index) of the device that holds a job's data. Another takes the
    /// job only if that one is far behind, or is not part of the run.
    pub fn prefer(mut self, device: impl FnMut(&T) -> Option<usize> + Send + 'a) -> Self {
        self.source.prefer = Box::new(device);
        self
    }

    /// How many jobs a device has at once, from 1 to 64. The default is 3, which overlaps upload,
    /// kernel and download.
    pub fn in_flight(self, jobs: usize) -> Self {
        match jobs {
            1..=MOST_IN_FLIGHT => self.control.update(|state| state.board.in_flight = jobs),
            _ => self.control.halt(Error::invalid(format!(
                "a device can have 1 to {MOST_IN_FLIGHT} jobs in flight, not {jobs}"
            ))),
        }
        self
    }

    /// A handle to watch or cancel the run, which the jobs themselves can use.
    pub fn control(&self) -> Control {
        self.control.clone()
    }

    /// Says what a job does. `work` runs on a thread of the run, and may borrow and wait. The job
    /// has ended when the work that it submitted from that thread has, and fails if any of it does.
    ///
    /// A job that runs out of device memory or loses its card is called again, unless it has
    /// written a buffer that it did not make. What it does on the host must bear repeating.
    pub fn map<R: 'a>(
        self,
        work: impl Fn(&Device, &T) -> anyhow::Result<R> + Send + Sync + 'a,
    ) -> Map<'a, R> {
        self.map_init(|_| Ok(()), move |device, (), job| work(device, job))
    }

    /// As [`Jobs::map`], with state that is made once a device and shared by its jobs in flight.
    /// A device whose state does not fit in its memory is left out.
    pub fn map_init<S: Sync, R: 'a>(
        self,
        init: impl Fn(&Device) -> anyhow::Result<S> + Send + Sync + 'a,
        work: impl Fn(&Device, &S, &T) -> anyhow::Result<R> + Send + Sync + 'a,
    ) -> Map<'a, R> {
        self.map_mut(init, move |device, state, job| work(device, state, job))
    }

    /// Not public, since another try would see what a failed one had changed.
    pub(super) fn map_mut<S: Sync, R: 'a>(
        self,
        init: impl Fn(&Device) -> anyhow::Result<S> + Send + Sync + 'a,
        work: impl Fn(&Device, &S, &mut T) -> anyhow::Result<R> + Send + Sync + 'a,
    ) -> Map<'a, R> {
        let (control, source) = (self.control.clone(), self.source);
        let lead = Box::new(move |sink| threads::lead(&control, source, init, work, sink));
        Map { control: self.control, lead, is_ordered: true }
    }
}

/// Jobs and what each does, before it is said what to do with the results.
///
/// The first job in input order that fails for good ends the run. All before it still finish.
#[must_use = "nothing runs until its results are asked for"]
pub struct Map<'a, R> {
    pub(super) control: Control,
    pub(super) lead: Box<dyn FnOnce(SharedSink<'a, R>) + Send + 'a>,
    pub(super) is_ordered: bool,
}

impl<'a, R: Send + 'a> Map<'a, R> {
    /// The most jobs that have been taken from the iterator and whose results have not been handed
    /// on. The default is 8 times the jobs in flight on all devices.
    pub fn window(self, jobs: usize) -> Self {
        match jobs {
            0 => self.control.halt(Error::invalid("the window must hold at least one job")),
            _ => self.control.update(|state| state.board.window = Some(jobs)),
        }
        self
    }

    /// The most times that one job is tried again. Whatever this says, it is tried at most twice on
    /// each device: beside other jobs, and alone.
    pub fn retries(self, times: usize) -> Self {
        self.control.update(|state| state.board.most_retries = times);
        self
    }

    /// Starts no job after this time. If any are left, the run ends with [`Error::Deadline`].
    pub fn deadline(self, deadline: Instant) -> Self {
        self.control.update(|state| state.deadline = Some(deadline));
        self
    }

    /// A handle to watch or cancel the run.
    pub fn control(&self) -> Control {
        self.control.clone()
    }

    /// Hands on results as their jobs finish, each with its job's index.
    pub fn unordered(self) -> Map<'a, (usize, R)> {
        let lead = Box::new(move |sink| (self.lead)(Arc::new(WithIndex(sink))));
        Map { control: self.control, lead, is_ordered: false }
    }

    /// Runs all jobs, and merges their results on this thread. That happens in input order, so the
    /// bits do not depend on the devices or the schedule.
    pub fn reduce<A>(self, start: A, merge: impl FnMut(A, R) -> A) -> Result<A, Unfinished<A, R>> {
        thread::scope(|scope| self.spawn_scoped(scope).merge(start, merge))
    }

    /// Runs all jobs, and gives their results.
    pub fn collect(self) -> Result<Vec<R>, Unfinished<Vec<R>, R>> {
        self.reduce(Vec::new(), |mut all, result| {
            all.push(result);
            all
        })
    }

    /// Runs all jobs, and drops their results.
    pub fn run(self) -> Result<()> {
        Ok(self.unordered().reduce((), |(), _| ())?)
    }

    /// Starts the run and returns at once. For jobs that borrow, see [`Map::spawn_scoped`].
    pub fn spawn(self) -> Results<'static, R>
    where
        'a: 'static,
    {
        self.start(|builder, lead| builder.spawn(lead).map(Some))
    }

    /// As [`Map::spawn`], inside [`std::thread::scope`].
    pub fn spawn_scoped<'scope>(self, scope: &'scope Scope<'scope, '_>) -> Results<'scope, R>
    where
        'a: 'scope,
    {
        // The end of the scope is a wait.
        if let Err(error) = refuse_to_wait() {
            self.control.halt(error);
        }
        self.start(|builder, lead| builder.spawn_scoped(scope, lead).map(|_| None))
    }

    fn start<'scope>(
        self,
        spawn: impl FnOnce(Builder, Box<dyn FnOnce() + Send + 'a>) -> std::io::Result<Leader>,
    ) -> Results<'scope, R> {
        let (Map { control, lead, is_ordered }, (sender, arrivals)) = (self, channel::unbounded());
        let mut leader = None;
        control.begin();
        if !control.is_stopping() {
            // The closures and the jobs that never ran are dropped at its end, which may panic.
            let lead = move || _ = panic::catch_unwind(AssertUnwindSafe(|| lead(Arc::new(sender))));
            match spawn(Builder::new().name("multigpu-jobs".into()), Box::new(lead)) {
                Ok(spawned) => leader = spawned,
                Err(error) => control.halt(Error::system("start a thread for jobs")(error)),
            }
        }
        Results::new(control, arrivals, is_ordered, leader)
    }
}

/// The first thread of a run, unless a scope joins it.
pub(super) type Leader = Option<thread::JoinHandle<()>>;

impl<R: Send> Sink<R> for Sender<(usize, R)> {
    fn accept(&self, _: usize, _: &Device, index: usize, result: R) -> anyhow::Result<()> {
        _ = self.send((index, result));
        Ok(())
    }
}

struct WithIndex<'a, R>(SharedSink<'a, (usize, R)>);

impl<R> Sink<R> for WithIndex<'_, R> {
    fn prepare(&self, seat: usize, device: &Device) -> anyhow::Result<()> {
        self.0.prepare(seat, device)
    }

    fn accept(&self, seat: usize, device: &Device, index: usize, result: R) -> anyhow::Result<()> {
        self.0.accept(seat, device, index, (index, result))
    }
}

impl<T> fmt::Debug for Jobs<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Jobs").field("devices", &self.control.devices()).finish_non_exhaustive()
    }
}

impl<R> fmt::Debug for Map<'_, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Map").field("devices", &self.control.devices()).finish_non_exhaustive()
    }
}
