//! A step that is recorded once and run many times.

use std::cell::RefCell;
use std::fmt;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::buffer::Storage;
use super::engine::refuse_to_wait;
use super::{Engine, Runtime};
use crate::error::{Error, Result};
use crate::plan::{Observer, Operation, Script, Step, Work};
use crate::worker::{Graph, Task};

/// Launches and copies, on any of the devices, that run as one CUDA graph.
/// See [`Runtime::record`].
///
/// It keeps its buffers alive, and the caches of their views in place.
pub struct Replay {
    engine: Arc<Engine>,
    script: Script,
    /// `None` if there is nothing to do.
    graph: Option<Arc<Graph>>,
    buffers: Vec<Arc<Storage>>,
}

/// What a thread has recorded so far.
struct Tape {
    engine: Arc<Engine>,
    steps: Vec<Step>,
    /// For each step.
    tasks: Vec<Option<Task>>,
    observers: Vec<Arc<dyn Observer>>,
    buffers: FxHashMap<*const Storage, Arc<Storage>>,
}

thread_local! {
    static TAPE: RefCell<Option<Box<Tape>>> = const { RefCell::new(None) };
}

/// Whether this thread is inside [`Runtime::record`], of any runtime.
pub(super) fn is_recording() -> bool {
    // Handles are also used by the destructors of other thread-local values.
    TAPE.try_with(|tape| tape.borrow().is_some()).unwrap_or(false)
}

impl Engine {
    pub(super) fn is_recorded(&self) -> bool {
        self.with_tape(|_| ()).is_some()
    }

    /// Adds a step to this thread's recording.
    pub(super) fn record(
        &self,
        step: Step,
        task: Option<Task>,
        observer: Option<&Arc<dyn Observer>>,
    ) {
        self.with_tape(|tape| {
            tape.steps.push(step);
            tape.tasks.push(task);
            tape.observers.extend(observer.cloned());
        });
    }

    /// Keeps buffers alive for this thread's recording, if it has one.
    pub(super) fn keep_for_replay<'a>(&self, buffers: impl Iterator<Item = &'a Arc<Storage>>) {
        self.with_tape(|tape| tape.buffers.extend(buffers.map(|it| (Arc::as_ptr(it), it.clone()))));
    }

    fn with_tape<R>(&self, action: impl FnOnce(&mut Tape) -> R) -> Option<R> {
        let on_ours = |tape: &RefCell<Option<Box<Tape>>>| {
            tape.borrow_mut()
                .as_deref_mut()
                .filter(|it| std::ptr::eq(&*it.engine, self))
                .map(action)
        };
        TAPE.try_with(on_ours).ok().flatten()
    }
}

/// Ends this thread's recording, also if the closure panics.
struct Recording;

impl Drop for Recording {
    fn drop(&mut self) {
        TAPE.take();
    }
}

impl Runtime {
    /// Records what `step` submits to this runtime from this thread. None of it runs until
    /// [`Replay::run`], and then as if it were submitted again.
    ///
    /// Launches, copies between views, clears and [closures](super::Device::run) can be recorded.
    /// A closure is called once, and the work that it enqueues is repeated. Arguments keep their
    /// values, so scalars that change must live in buffers. A buffer that `step` makes starts as
    /// zeros in every run. Waiting, uploading, downloading and resizing are errors.
    ///
    /// ```
    /// let rt = multigpu::Runtime::open("sim:2")?;
    /// let a = rt.devices()[0].upload(&[1, 2, 3])?;
    /// let b = rt.devices()[1].zeros::<i32>(3)?;
    /// let rotate = rt.record(|| {
    ///     rt.copy(a.read().slice(1..), b.overwrite().slice(..2))?;
    ///     rt.copy(a.read().slice(..1), b.overwrite().slice(2..))?;
    ///     rt.copy(b.read(), a.overwrite())
    /// })?;
    /// rotate.run()?;
    /// rotate.run()?;
    /// assert_eq!(a.download().wait()?, [3, 1, 2]);
    /// # Ok::<(), multigpu::Error>(())
    /// ```
    pub fn record<E: From<Error>>(
        &self,
        step: impl FnOnce() -> Result<(), E>,
    ) -> Result<Replay, E> {
        refuse_to_wait()?;
        let (steps, tasks, observers, buffers) = Default::default();
        let engine = self.engine.clone();
        TAPE.set(Some(Box::new(Tape { engine, steps, tasks, observers, buffers })));
        let _recording = Recording;
        step()?;
        let mut tape = TAPE.take().expect("recordings do not nest");
        let observers = std::mem::take(&mut tape.observers);
        Ok(tape.compile().inspect_err(|error| observers.iter().for_each(|it| it.fail(error)))?)
    }
}

impl Tape {
    fn compile(self) -> Result<Replay> {
        let Tape { engine, steps, mut tasks, buffers, .. } = self;
        let (script, operations) = engine.plan([], |planner| planner.compile(&steps))?;
        let buffers = buffers.into_values().collect();
        let mut replay = Replay { engine, script, graph: None, buffers };
        if !operations.is_empty() {
            let with_task = |operation: Operation<usize>| {
                operation.map_task(|step| tasks[step].take().expect("a task is planned once"))
            };
            let operations = operations.into_iter().map(with_task).collect();
            replay.graph = Some(Arc::new(Graph::capture(&replay.engine.crew, operations)?));
        }
        Ok(replay)
    }
}

impl Replay {
    /// Queues one run. It is ordered with other work as one operation that has all the step's
    /// views, so if any input is poisoned, all outputs are.
    ///
    /// It is an error once one of the step's buffers has been resized or moved.
    pub fn run(&self) -> Result<()> {
        if let Some(buffer) = self.buffers.iter().find(|buffer| buffer.is_superseded()) {
            return Err(Error::invalid(format!(
                "the step must be recorded again: {} has been resized, moved or dropped",
                buffer.name()
            )));
        }
        self.engine.submit(self.script.devices.iter().copied(), |planner| match &self.graph {
            Some(graph) => planner.replay(&self.script, || Work::Task(Task::Graph(graph.clone()))),
            None => Ok(()),
        })
    }
}

impl Drop for Replay {
    fn drop(&mut self) {
        _ = self.engine.with_planner(|planner| planner.forget(&self.script));
    }
}

impl fmt::Debug for Replay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Replay").field("devices", &self.script.devices).finish_non_exhaustive()
    }
}
