//! An accumulator on each device, and merged snapshots of them.

use std::convert::Infallible;
use std::fmt;
use std::sync::Arc;
use std::task::Poll;
use std::thread::{self, Scope};
use std::time::Duration;

use parking_lot::Mutex;

use super::threads::{SharedSink, Sink, settle};
use super::{Control, Map, Progress, Results};
use crate::error::{Error, Result};
use crate::runtime::{Buffer, Device, Element, Pending};

/// By seat, once made. A step is submitted under the lock, so a snapshot has all of it or none.
type Accumulators<E> = Arc<[Mutex<Option<Accumulator<E>>>]>;

struct Accumulator<E> {
    buffer: Buffer<E>,
    jobs: usize,
}

/// Jobs whose results are folded into an accumulator on each device. See [`Map::fold`].
#[must_use = "nothing runs until it is merged or spawned"]
pub struct Fold<'a, E> {
    /// Its results are used up on the devices.
    map: Map<'a, Infallible>,
    accumulators: Accumulators<E>,
}

impl<'a, R: Send + 'a> Map<'a, R> {
    /// Folds each result into an accumulator on the device that made it, as a progressive renderer
    /// adds samples to its image. `init` makes a device's accumulator. `step` submits the work that
    /// adds one result, and is called once for each job, after that job has succeeded.
    ///
    /// Which jobs meet in which accumulator depends on the schedule, and so do the last bits of a
    /// sum of floats. For the same bits every time, use [`Map::reduce`].
    ///
    /// ```
    /// let rt = multigpu::Runtime::open("sim:2")?;
    /// let seen = rt
    ///     .jobs(0..8)
    ///     .map(|device, &job| Ok((job, device.upload(&[1u32])?)))
    ///     .fold(
    ///         |device| Ok(device.zeros::<u32>(8)?),
    ///         |device, seen, (job, one)| Ok(device.copy(one.read(), seen.write().slice(job..=job))?),
    ///     )
    ///     .merge(|a, b| a + b)?;
    /// assert_eq!(seen, [1; 8]);
    /// # Ok::<(), multigpu::Error>(())
    /// ```
    pub fn fold<E: Element>(
        self,
        init: impl Fn(&Device) -> anyhow::Result<Buffer<E>> + Send + Sync + 'a,
        step: impl Fn(&Device, &Buffer<E>, R) -> anyhow::Result<()> + Send + Sync + 'a,
    ) -> Fold<'a, E> {
        let accumulators: Accumulators<E> =
            self.control.devices().iter().map(|_| Mutex::new(None)).collect();
        let (control, shared) = (self.control.clone(), accumulators.clone());
        let lead = Box::new(move |_end| {
            (self.lead)(Arc::new(Folder { control, accumulators: shared, init, step, _end }));
        });
        Fold { map: Map { control: self.control, lead, is_ordered: false }, accumulators }
    }
}

struct Folder<'a, E, I, S> {
    control: Control,
    accumulators: Accumulators<E>,
    init: I,
    step: S,
    /// Its drop tells whoever waits that the run is over.
    _end: SharedSink<'a, Infallible>,
}

impl<R, E: Element, I, S> Sink<R> for Folder<'_, E, I, S>
where
    I: Fn(&Device) -> anyhow::Result<Buffer<E>> + Send + Sync,
    S: Fn(&Device, &Buffer<E>, R) -> anyhow::Result<()> + Send + Sync,
{
    fn prepare(&self, seat: usize, device: &Device) -> anyhow::Result<()> {
        let buffer = settle(device, || (self.init)(device)).0?;
        *self.accumulators[seat].lock() = Some(Accumulator { buffer, jobs: 0 });
        Ok(())
    }

    fn accept(&self, seat: usize, device: &Device, _: usize, result: R) -> anyhow::Result<()> {
        let add = || {
            let mut accumulator = self.accumulators[seat].lock();
            let accumulator = accumulator.as_mut().expect("it was prepared");
            (self.step)(device, &accumulator.buffer, result)?;
            accumulator.jobs += 1;
            Ok(())
        };
        settle(device, add).0?;
        self.control.update(|state| state.board.release());
        Ok(())
    }
}

impl<'a, E: Element> Fold<'a, E> {
    /// Runs all jobs, and then gives [`Snapshot::merge`] of the accumulators.
    pub fn merge(self, merge: impl FnMut(E, E) -> E) -> Result<Vec<E>> {
        thread::scope(|scope| {
            let mut folding = self.spawn_scoped(scope);
            folding.wait()?;
            folding.snapshot().merge(merge)
        })
    }

    /// Starts the run and returns at once. For jobs that borrow, see [`Fold::spawn_scoped`].
    pub fn spawn(self) -> Folding<'static, E>
    where
        'a: 'static,
    {
        Folding { run: self.map.spawn(), accumulators: self.accumulators, outcome: None }
    }

    /// As [`Fold::spawn`], inside [`std::thread::scope`].
    pub fn spawn_scoped<'scope>(self, scope: &'scope Scope<'scope, '_>) -> Folding<'scope, E>
    where
        'a: 'scope,
    {
        Folding {
            run: self.map.spawn_scoped(scope),
            accumulators: self.accumulators,
            outcome: None,
        }
    }
}

/// A fold that has started. Dropping it cancels the run and waits for the jobs in flight.
#[must_use = "dropping it cancels the run"]
pub struct Folding<'scope, E> {
    run: Results<'scope, Infallible>,
    accumulators: Accumulators<E>,
    outcome: Option<Result<()>>,
}

impl<E: Element> Folding<'_, E> {
    /// Starts to download the accumulators, each between two steps. The run goes on. It can also be
    /// called when the run has ended, for whatever reason.
    pub fn snapshot(&self) -> Snapshot<E> {
        let mut snapshot = Snapshot { jobs: 0, parts: Vec::new() };
        for accumulator in &*self.accumulators {
            if let Some(Accumulator { buffer, jobs }) = &*accumulator.lock() {
                // What a device held when it was lost is missed only if there was anything.
                if *jobs > 0 || buffer.device().and_then(Device::failure).is_none() {
                    snapshot.jobs += jobs;
                    snapshot.parts.push(Part::Coming(buffer.download()));
                }
            }
        }
        snapshot
    }

    /// Blocks until the run has ended, and says why if that was early.
    pub fn wait(&mut self) -> Result<()> {
        self.wait_timeout(Duration::MAX)
    }

    /// Blocks for at most `limit`. After [`Error::Timeout`] it can be called again.
    pub fn wait_timeout(&mut self, limit: Duration) -> Result<()> {
        let polled = self.run.next_timeout(limit);
        self.outcome(polled).unwrap_or(Err(Error::Timeout))
    }

    /// How the run has ended if it has, without blocking.
    pub fn try_wait(&mut self) -> Option<Result<()>> {
        let polled = self.run.try_next();
        self.outcome(polled)
    }

    /// The same as [`Control::progress`].
    pub fn progress(&self) -> Progress {
        self.run.progress()
    }

    /// The same as [`Control::cancel`].
    pub fn cancel(&self) {
        self.run.cancel();
    }

    /// A handle to watch or cancel the run from elsewhere.
    pub fn control(&self) -> Control {
        self.run.control()
    }

    fn outcome(&mut self, polled: Poll<Option<Result<Infallible>>>) -> Option<Result<()>> {
        if let Poll::Ready(last) = polled {
            self.outcome.get_or_insert(last.transpose().map(drop));
        }
        self.outcome.clone()
    }
}

/// The accumulators of a fold at one time, on their way to the host.
#[must_use]
pub struct Snapshot<E> {
    jobs: usize,
    parts: Vec<Part<E>>,
}

enum Part<E> {
    Coming(Pending<Vec<E>>),
    Here(Result<Vec<E>>),
}

impl<E: Element> Snapshot<E> {
    /// How many jobs' results it holds, exactly.
    pub fn jobs(&self) -> usize {
        self.jobs
    }

    /// Whether [`Snapshot::merge`] would not have to wait.
    pub fn is_ready(&mut self) -> bool {
        self.parts.iter_mut().all(|part| match part {
            Part::Coming(pending) => pending.try_wait().map(|it| *part = Part::Here(it)).is_some(),
            Part::Here(_) => true,
        })
    }

    /// Waits for the accumulators, and merges them element by element in the order of their devices.
    /// It is empty if none has been made yet, and an error if one has been lost with its card.
    pub fn merge(self, mut merge: impl FnMut(E, E) -> E) -> Result<Vec<E>> {
        let mut parts = self.parts.into_iter().map(|part| match part {
            Part::Coming(pending) => pending.wait(),
            Part::Here(elements) => elements,
        });
        let first = parts.next().transpose()?.unwrap_or_default();
        parts.try_fold(first, |mut merged, part| {
            let part = part?;
            if part.len() != merged.len() {
                let (a, b) = (merged.len(), part.len());
                return Err(Error::invalid(format!(
                    "cannot merge accumulators of {a} and {b} elements"
                )));
            }
            merged.iter_mut().zip(part).for_each(|(all, one)| *all = merge(*all, one));
            Ok(merged)
        })
    }
}

impl<E> fmt::Debug for Fold<'_, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Fold").field(&self.map).finish()
    }
}

impl<E> fmt::Debug for Folding<'_, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Folding").field(&self.run.progress()).finish()
    }
}

impl<E> fmt::Debug for Snapshot<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Snapshot").field("jobs", &self.jobs).finish_non_exhaustive()
    }
}
