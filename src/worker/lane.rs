//! The life of operations in one lane: waiting, started, retired.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::poison::Unreported;
use super::progress::InFlight;
use super::timing::Clock;
use super::{Crew, Operation, Task, Workspace, drop_safely, host, task};
use crate::driver::{Context, Event, Stream};
use crate::error::{Error, Result};
use crate::plan::{Fence, Lane, Work};

/// The driver blocks when about a thousand commands are queued in a stream, and that would hold up
/// the worker's other lanes.
const MAX_STARTED: usize = 192;
/// A lane starts at most this many operations before the others have a turn. It also asks the
/// device for progress only this often while it has more to start, as asking is not free.
const BATCH: usize = 48;

/// What the lanes of a worker share.
pub(super) struct Tools {
    pub workspace: Workspace,
    pub events: Events,
    pub crew: Arc<Crew>,
}

/// Events that no operation uses.
pub(super) struct Events {
    spare: Vec<Event>,
    timed: bool,
}

impl Events {
    pub fn new(timed: bool) -> Events {
        Events { spare: Vec::new(), timed }
    }

    pub fn take(&mut self, context: &mut dyn Context) -> Result<Event> {
        self.spare.pop().map_or_else(|| context.create_event(self.timed), Ok)
    }

    pub fn give_back(&mut self, event: Event) {
        self.spare.push(event);
    }
}

enum State {
    Waiting,
    /// In the stream, followed by an event, and in a trace preceded by one.
    Enqueued {
        start: Option<Event>,
    },
    /// On a thread of the host pool, which sets the flag.
    Delegated(Arc<AtomicBool>),
    Over,
}

struct Entry {
    operation: Operation,
    state: State,
    failure: Option<Error>,
}

pub(super) struct LaneQueue {
    lane: Lane,
    entries: VecDeque<Entry>,
    /// How many entries, from the front, are no longer waiting.
    started: usize,
    started_since_poll: usize,
    /// Whether the last turn started any.
    is_busy: bool,
    /// Whether the last started entry failed or carries poison: see the note on this module's parent.
    is_held: bool,
    stream: Option<Stream>,
    /// The numbers of the last operation put in the stream, and of the last seen to have left it.
    enqueued: u64,
    completed: u64,
    /// The number of the last kernel that may print.
    last_printer: u64,
    /// For a graph at the front that has run, the flags of other devices that have yet to print.
    guests_printing: Option<Vec<Arc<AtomicBool>>>,
    unreported: Unreported,
    clock: Clock,
}

impl LaneQueue {
    pub fn new(lane: Lane) -> LaneQueue {
        LaneQueue {
            lane,
            entries: VecDeque::new(),
            started: 0,
            started_since_poll: 0,
            is_busy: false,
            is_held: false,
            stream: None,
            enqueued: 0,
            completed: 0,
            last_printer: 0,
            guests_printing: None,
            unreported: Unreported::default(),
            clock: Clock::default(),
        }
    }

    pub fn push(&mut self, operation: Operation) {
        self.entries.push_back(Entry { operation, state: State::Waiting, failure: None });
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn awaits_device(&self) -> bool {
        self.completed < self.enqueued
    }

    /// Returns whether it started any.
    pub fn start_ready(&mut self, tools: &mut Tools) -> bool {
        let before = self.started;
        let most = self.entries.len().min(MAX_STARTED).min(before + BATCH);
        while self.started < most && !self.is_held && self.start_next(tools) {
            self.started += 1;
        }
        self.started_since_poll += self.started - before;
        self.is_busy = self.started > before;
        self.is_busy
    }

    /// Returns how many it retired.
    pub fn retire_finished(&mut self, tools: &mut Tools) -> u64 {
        if self.awaits_device() && (!self.is_busy || self.started_since_poll >= BATCH) {
            self.started_since_poll = 0;
            let before = self.completed;
            self.poll(tools);
            if self.completed > before && self.last_printer > before {
                tools.workspace.flush_output();
            }
        }
        let mut retired = 0;
        while self.started > 0 && self.front_has_finished(&tools.crew) {
            self.retire_front(tools);
            retired += 1;
        }
        retired
    }

    fn start_next(&mut self, tools: &mut Tools) -> bool {
        let Some(started) = self.try_start(tools) else { return false };
        let entry = &mut self.entries[self.started];
        entry.state = started.unwrap_or_else(|error| {
            entry.failure = Some(error);
            State::Over
        });
        if let Some(error) = entry.failure.take() {
            entry.failure = Some(tools.crew.notice(self.lane.device(), error));
            self.is_held = true;
        }
        if matches!(entry.state, State::Enqueued { .. }) && !self.is_held {
            tools.crew.wake(tools.crew.progress(self.lane).issued.advance(self.enqueued));
        }
        true
    }

    /// `None` if the next entry must wait.
    fn try_start(&mut self, tools: &mut Tools) -> Option<Result<State>> {
        let (crew, operation) = (&*tools.crew, &self.entries[self.started].operation);
        if let Work::Task(Task::Loan(loan)) = &operation.work
            && loan.has_been_lent()
        {
            return loan.is_back().then(|| self.enqueue(tools));
        }
        if !operation.waits.iter().all(|fence| self.may_follow(crew, fence)) {
            return None;
        }
        let mut poison = crew.poison.met_by(operation);
        if poison.is_some() {
            // Work in flight may be about to overwrite it.
            if self.started > 0 || !self.waits_are_done(crew, operation) {
                return None;
            }
            poison = crew.poison.met_by(operation);
        }
        self.is_held = poison.is_some();
        let poison = poison.filter(|_| !super::poison::carries(operation));
        if let Some(error) = self.loss(crew, operation).or(poison) {
            return Some(Err(error));
        }
        Some(match operation.work {
            Work::Nothing | Work::Report(_) if operation.accesses.is_empty() => Ok(State::Over),
            Work::Task(Task::Loan(_)) => Err(self.lend(tools).err()?),
            _ if self.lane.is_stream() => self.enqueue(tools),
            _ => host::start(&tools.crew, self.lane.device(), operation)
                .map(|flag| flag.map_or(State::Over, State::Delegated)),
        })
    }

    /// A stream can wait for an event that has been recorded. All other waiting is on the host.
    fn may_follow(&self, crew: &Crew, fence: Fence) -> bool {
        let progress = crew.progress(fence.lane());
        let in_stream = self.lane.is_stream() && crew.loss(fence.lane().device()).is_none();
        let counter = if in_stream { &progress.issued } else { &progress.done };
        counter.watch(fence.number(), self.lane.device())
    }

    fn waits_are_done(&self, crew: &Crew, operation: &Operation) -> bool {
        let is_done = |fence: Fence| {
            crew.progress(fence.lane()).done.watch(fence.number(), self.lane.device())
        };
        operation.waits.iter().all(is_done)
    }

    /// The fault that has ended a device that this operation needs.
    fn loss(&self, crew: &Crew, operation: &Operation) -> Option<Error> {
        let touched = operation.accesses.iter().filter_map(|access| access.place.space.device());
        let own = self.lane.is_stream().then(|| self.lane.device());
        own.into_iter().chain(touched).find_map(|device| crew.loss(device)).cloned()
    }

    /// Gives the stream, which has been made to wait for the next entry's waits.
    fn enqueue_waits(&mut self, tools: &mut Tools) -> Result<Stream> {
        let Tools { workspace, events, crew } = tools;
        let entry = &self.entries[self.started];
        let context = &mut *workspace.context;
        let stream = match self.stream {
            Some(stream) => stream,
            None => *self.stream.insert(context.create_stream()?),
        };
        if crew.trace.is_some() {
            self.clock.set(crew, context, events, stream)?;
        }
        for fence in entry.operation.waits.iter() {
            let recorded = crew.progress(fence.lane()).events.read();
            // An event that has left the list belongs to work that is done.
            if let Ok(index) = recorded.binary_search_by_key(&fence.number(), |it| it.number) {
                context.wait(stream, recorded[index].event)?;
            }
        }
        Ok(stream)
    }

    fn lend(&mut self, tools: &mut Tools) -> Result<()> {
        let stream = self.enqueue_waits(tools)?;
        let Operation { work, accesses, .. } = &mut self.entries[self.started].operation;
        let Work::Task(Task::Loan(loan)) = work else { unreachable!("only a loan is lent") };
        loan.lend(&mut tools.workspace, stream, accesses)
    }

    /// Puts the next entry's waits, work and event in the stream.
    fn enqueue(&mut self, tools: &mut Tools) -> Result<State> {
        let stream = self.enqueue_waits(tools)?;
        let Tools { workspace, events, crew } = tools;
        let (entry, context) = (&mut self.entries[self.started], &mut *workspace.context);
        let end = events.take(context)?;
        let start = crew.trace.as_ref().map(|_| events.take(context)).transpose()?;
        start.map(|start| context.record(start, stream)).transpose()?;

        // Listed first, so that whoever sees its fault can name it.
        let (number, suspect) = (entry.operation.fence.number(), task::suspect(&entry.operation));
        let in_flight = &crew.progress(self.lane).events;
        in_flight.write().push_back(InFlight { number, event: end, suspect });
        let device = workspace.device;
        let enqueued = match &crew.alone {
            None => task::enqueue(workspace, stream, &mut entry.operation),
            Some(alone) => alone.run(device, suspect, || {
                let enqueued = task::enqueue(workspace, stream, &mut entry.operation);
                drain(crew, workspace, stream);
                enqueued
            }),
        };
        entry.failure = enqueued.err();
        if entry.failure.is_none() {
            task::transfers(&entry.operation).iter().for_each(|it| crew.meter.count(it));
        }
        // A closure may have enqueued work before it failed, so the event follows in any case.
        if let Err(error) = workspace.context.record(end, stream) {
            drain(crew, workspace, stream);
            in_flight.write().pop_back();
            return Err(error);
        }
        self.enqueued = number;
        if task::prints(&entry.operation) {
            self.last_printer = self.enqueued;
        }
        Ok(State::Enqueued { start })
    }

    /// Learns how far the stream has come, in few questions: the oldest event, and then back from
    /// the newest in growing steps.
    fn poll(&mut self, tools: &mut Tools) {
        let Tools { workspace, crew, .. } = tools;
        let recorded = crew.progress(self.lane).events.read();
        let oldest = recorded.partition_point(|it| it.number <= self.completed);
        let mut ask = || -> Result<()> {
            if workspace.context.is_complete(recorded[oldest].event)? {
                self.completed = recorded[oldest].number;
                let mut back = 1;
                while oldest + back < recorded.len() {
                    let InFlight { number, event, .. } = recorded[recorded.len() - back];
                    if workspace.context.is_complete(event)? {
                        self.completed = number;
                        break;
                    }
                    back *= 4;
                }
            }
            Ok(())
        };
        if crew.loss(workspace.device).is_none() && ask().is_ok() {
            return;
        }
        drop(recorded);
        drain(crew, workspace, self.stream.expect("work was enqueued"));
        let unconfirmed = self.entries.range_mut(..self.started);
        for entry in unconfirmed.filter(|entry| entry.operation.fence.number() > self.completed) {
            entry.failure = entry.failure.take().or_else(|| crew.loss(workspace.device).cloned());
        }
        self.completed = self.enqueued;
    }

    fn front_has_finished(&mut self, crew: &Crew) -> bool {
        let Entry { operation, state, .. } = &self.entries[0];
        let has_run = match state {
            State::Waiting => false,
            State::Enqueued { .. } => operation.fence.number() <= self.completed,
            State::Delegated(flag) => flag.load(Ordering::Acquire),
            State::Over => true,
        };
        if !has_run || !self.waits_are_done(crew, operation) {
            return false;
        }
        let Work::Task(Task::Graph(graph)) = &operation.work else { return true };
        let printing = self.guests_printing.get_or_insert_with(|| graph.flush_guests());
        printing.retain(|flag| !flag.load(Ordering::Acquire));
        self.guests_printing.take_if(|printing| printing.is_empty()).is_some()
    }

    fn retire_front(&mut self, tools: &mut Tools) {
        let Entry { operation, state, failure } = self.entries.pop_front().expect("it was seen");
        self.started -= 1;
        self.is_held &= self.started > 0;

        let Tools { workspace, events, crew } = tools;
        let progress = crew.progress(self.lane);
        if let State::Enqueued { start } = state {
            let end = progress.events.write().pop_front().expect("it was enqueued").event;
            if let Some(start) = start {
                self.clock.add_span(crew, &mut *workspace.context, events, &operation, start, end);
            }
            events.give_back(end);
        }

        let mut failure = crew.poison.settle(&operation, failure);
        match (&operation.work, &failure) {
            (&Work::Report(device), _) => failure = self.unreported.take(device).or(failure),
            (_, Some(error)) => self.unreported.add(&operation, error),
            _ => {}
        }
        if let (Some(observer), Some(error)) = (&operation.observer, &failure) {
            observer.fail(error);
        }

        let number = operation.fence.number();
        if !progress.issued.has_reached(number) {
            crew.wake(progress.issued.advance(number));
        }
        crew.wake(progress.done.advance(number));
        // This may drop the application's values, and wake its tasks.
        drop_safely(operation);
    }
}

/// Makes sure that a stream touches no more memory, when its events cannot say so.
fn drain(crew: &Crew, workspace: &mut Workspace, stream: Stream) {
    if crew.loss(workspace.device).is_none()
        && let Err(error) = workspace.context.synchronize(stream)
    {
        crew.lose(workspace.device, error);
    }
}
