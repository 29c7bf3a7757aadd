//! The life of operations in one lane: waiting, started, retired.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::poison::Unreported;
use super::stream::{Enqueued, LaneStream, Tools};
use super::{Crew, Operation, Task, host};
use crate::driver::Event;
use crate::error::{Error, Result};
use crate::panics::drop_safely;
use crate::plan::{Fence, Lane, Work};

/// The driver blocks when about a thousand commands are queued in a stream, and that would hold up
/// the worker's other lanes.
const MAX_STARTED: usize = 192;
/// A lane starts at most this many operations before the others have a turn. It also asks the
/// device for progress only this often while it has more to start, as asking is not free.
const BATCH: usize = 48;
/// This many operations may share an event, if recording one each would show in their time.
const MOST_UNMARKED: usize = 8;

enum State {
    Waiting,
    /// In the stream, and in a trace preceded by an event.
    Enqueued {
        start: Option<Event>,
    },
    /// On another thread.
    Delegated(host::Outcome),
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
    stream: LaneStream,
    /// How many entries, from the front, are no longer waiting.
    started: usize,
    started_since_poll: usize,
    /// Whether the last turn started any.
    is_busy: bool,
    /// Whether the last started entry failed or carries poison: see the note on this module's parent.
    is_held: bool,
    /// For a graph at the front that has run, the flags of other devices that have yet to answer.
    unanswered: Option<Vec<Arc<AtomicBool>>>,
    unreported: Unreported,
}

impl LaneQueue {
    pub fn new(lane: Lane) -> LaneQueue {
        LaneQueue {
            lane,
            entries: VecDeque::new(),
            stream: LaneStream::new(lane),
            started: 0,
            started_since_poll: 0,
            is_busy: false,
            is_held: false,
            unanswered: None,
            unreported: Unreported::default(),
        }
    }

    pub fn push(&mut self, operation: Operation) {
        self.stream.keeps_up &= !self.is_empty();
        self.entries.push_back(Entry { operation, state: State::Waiting, failure: None });
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn awaits_device(&self) -> bool {
        self.stream.is_running()
    }

    /// Returns whether it started any.
    pub fn start_ready(&mut self, tools: &mut Tools) -> bool {
        let before = self.started;
        let most = self.entries.len().min(MAX_STARTED).min(before + BATCH);
        while self.started < most && !self.is_held && self.start_next(tools) {
            if !self.may_share_next_event(&tools.crew) {
                self.issue(tools);
            }
        }
        self.issue(tools);
        self.started_since_poll += self.started - before;
        self.is_busy = self.started > before;
        self.is_busy
    }

    /// Returns how many it retired.
    pub fn retire_finished(&mut self, tools: &mut Tools) -> u64 {
        if self.awaits_device() && (!self.is_busy || self.started_since_poll >= BATCH) {
            self.started_since_poll = 0;
            if self.stream.poll(tools).is_err() {
                self.give_up(tools);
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
        self.started += 1;
        true
    }

    /// Whoever waits for the operation just started then waits for the next one too. That costs
    /// nothing if it only observes a view. For a launch it costs little while the device outruns
    /// us, and if nothing was submitted between the two.
    fn may_share_next_event(&self, crew: &Crew) -> bool {
        let Some(Entry { operation: next, .. }) = self.entries.get(self.started) else {
            return false;
        };
        let last = &self.entries[self.started - 1].operation;
        let costs_little = match next.work {
            Work::Nothing => next.observer.is_some() && !next.accesses.is_empty(),
            Work::Task(Task::Launch(_)) => {
                self.stream.keeps_up
                    && last.observer.is_none()
                    && next.fence.number() == last.fence.number() + 1
            }
            _ => false,
        };
        costs_little
            && self.stream.unmarked < MOST_UNMARKED
            && crew.trace.is_none()
            && next.waits.is_empty()
    }

    /// Lets other streams wait for all that has been enqueued.
    fn issue(&mut self, tools: &mut Tools) {
        if self.stream.unmarked == 0 {
            return;
        }
        match self.stream.mark(tools) {
            Ok(_) if self.is_held => {}
            Ok(number) => tools.crew.wake(tools.crew.progress(self.lane).issued.advance(number)),
            Err(error) => {
                self.give_up(tools);
                let error = tools.crew.notice(self.lane.device(), error);
                self.entries[self.started - 1].failure.get_or_insert(error);
                self.is_held = true;
            }
        }
    }

    /// After a fault, fails all that is not known to have run before it.
    fn give_up(&mut self, tools: &mut Tools) {
        let (confirmed, loss) = (self.stream.give_up(tools), tools.crew.loss(self.lane.device()));
        let started = self.entries.range_mut(..self.started);
        for entry in started.filter(|entry| entry.operation.fence.number() > confirmed) {
            entry.failure = entry.failure.take().or_else(|| loss.cloned());
        }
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
            _ => host::start(
                &tools.crew,
                self.lane.device(),
                &mut self.entries[self.started].operation,
            )
            .map(|outcome| outcome.map_or(State::Over, State::Delegated)),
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

    fn lend(&mut self, tools: &mut Tools) -> Result<()> {
        let operation = &mut self.entries[self.started].operation;
        let stream = self.stream.follow_waits(tools, operation)?;
        let event = self.stream.loan_event(tools)?;
        let Work::Task(Task::Loan(loan)) = &mut operation.work else {
            unreachable!("only a loan is lent")
        };
        loan.lend(&mut tools.workspace, stream, event, &operation.accesses)
    }

    fn enqueue(&mut self, tools: &mut Tools) -> Result<State> {
        let entry = &mut self.entries[self.started];
        let Enqueued { start, failure } = self.stream.enqueue(tools, &mut entry.operation)?;
        entry.failure = failure;
        Ok(State::Enqueued { start })
    }

    fn front_has_finished(&mut self, crew: &Crew) -> bool {
        let Entry { operation, state, .. } = &self.entries[0];
        let has_run = match state {
            State::Waiting => false,
            State::Enqueued { .. } => operation.fence.number() <= self.stream.completed,
            State::Delegated(outcome) => outcome.get().is_some(),
            State::Over => true,
        };
        if !has_run || !self.waits_are_done(crew, operation) {
            return false;
        }
        let Work::Task(Task::Graph(graph)) = &operation.work else { return true };
        let flags = self.unanswered.get_or_insert_with(|| graph.ask_guests());
        flags.retain(|flag| !flag.load(Ordering::Acquire));
        self.unanswered.take_if(|flags| flags.is_empty()).is_some()
    }

    fn retire_front(&mut self, tools: &mut Tools) {
        let Entry { operation, state, mut failure } =
            self.entries.pop_front().expect("it was seen");
        self.started -= 1;
        self.is_held &= self.started > 0;
        match state {
            State::Enqueued { start } => self.stream.retire(tools, &operation, start),
            State::Delegated(outcome) => failure = outcome.get().cloned().and_then(Result::err),
            State::Waiting | State::Over => {}
        }

        if let Work::Task(Task::Graph(graph)) = &operation.work {
            failure = graph.loss().or(failure);
        }

        let (crew, number) = (&*tools.crew, operation.fence.number());
        let mut failure = crew.poison.settle(&operation, failure);
        match (&operation.work, &failure) {
            (&Work::Report(device), _) => failure = self.unreported.take(device).or(failure),
            (_, Some(error)) => self.unreported.add(&operation, error),
            _ => {}
        }
        if let (Some(observer), Some(error)) = (&operation.observer, &failure) {
            observer.fail(error);
        }
        let progress = crew.progress(self.lane);
        if !progress.issued.has_reached(number) {
            crew.wake(progress.issued.advance(number));
        }
        crew.wake(progress.done.advance(number));
        // This may drop the application's values, and wake its tasks.
        drop_safely(operation);
    }
}

impl Drop for LaneQueue {
    fn drop(&mut self) {
        self.entries.iter().for_each(|entry| entry.operation.abandon());
    }
}
