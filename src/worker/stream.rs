//! The stream of one lane, and the events that tell how far it has come.

use super::progress::InFlight;
use super::timing::Clock;
use super::{Crew, Operation, Workspace, task};
use crate::driver::{Context, Event, Stream};
use crate::error::{Error, Result};
use crate::plan::Lane;

/// A device that has no more operations than this left, when it is asked, is waiting for the host.
const KEEPING_UP: usize = 24;

/// What the lanes of a worker share.
pub(super) struct Tools {
    pub workspace: Workspace,
    pub events: Events,
    pub crew: std::sync::Arc<Crew>,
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

/// What became of an operation that was put in the stream.
pub(super) struct Enqueued {
    /// The event before it, in a trace.
    pub start: Option<Event>,
    /// A closure may have enqueued work before it failed.
    pub failure: Option<Error>,
}

pub(super) struct LaneStream {
    lane: Lane,
    handle: Option<Stream>,
    /// The numbers of the last operation put in the stream, and of the last seen to have left it.
    enqueued: u64,
    pub completed: u64,
    /// How many operations, at the end, no event follows yet.
    pub unmarked: usize,
    /// Whether the device had nearly run out of work when it was last asked.
    pub keeps_up: bool,
    /// The number of the last kernel that may print.
    last_printer: u64,
    loan_event: Option<Event>,
    clock: Clock,
}

impl LaneStream {
    pub fn new(lane: Lane) -> LaneStream {
        LaneStream {
            lane,
            handle: None,
            enqueued: 0,
            completed: 0,
            unmarked: 0,
            keeps_up: false,
            last_printer: 0,
            loan_event: None,
            clock: Clock::default(),
        }
    }

    pub fn is_running(&self) -> bool {
        self.completed < self.enqueued
    }

    /// Makes the stream wait for an operation's waits, which have been issued, and gives it.
    pub fn follow_waits(&mut self, tools: &mut Tools, operation: &Operation) -> Result<Stream> {
        let Tools { workspace, events, crew } = tools;
        let context = &mut *workspace.context;
        let stream = match self.handle {
            Some(stream) => stream,
            None => *self.handle.insert(context.create_stream()?),
        };
        if crew.trace.is_some() {
            self.clock.set(crew, context, events, stream)?;
        }
        for fence in operation.waits.iter() {
            let in_flight = crew.progress(fence.lane()).in_flight.read();
            // An operation that has left the list is done.
            if let Ok(index) = in_flight.binary_search_by_key(&fence.number(), |it| it.number)
                && let Some(event) = in_flight.range(index..).find_map(|it| it.event)
            {
                context.wait(stream, event)?;
            }
        }
        Ok(stream)
    }

    /// One serves all loans, as a lane has one out at a time.
    pub fn loan_event(&mut self, tools: &mut Tools) -> Result<Event> {
        let create = || tools.workspace.context.create_event(false);
        Ok(*self.loan_event.insert(self.loan_event.map_or_else(create, Ok)?))
    }

    /// Puts an operation's waits and work in the stream. [`LaneStream::mark`] must follow, now or
    /// after further operations.
    pub fn enqueue(&mut self, tools: &mut Tools, operation: &mut Operation) -> Result<Enqueued> {
        let stream = self.follow_waits(tools, operation)?;
        let Tools { workspace, events, crew } = tools;
        let start =
            crew.trace.as_ref().map(|_| events.take(&mut *workspace.context)).transpose()?;
        start.map(|start| workspace.context.record(start, stream)).transpose()?;

        // Listed first, so that whoever sees its fault can name it.
        let (number, suspect) = (operation.fence.number(), task::suspect(operation));
        let listed = InFlight { number, event: None, suspect };
        crew.progress(self.lane).in_flight.write().push_back(listed);
        (self.enqueued, self.unmarked) = (number, self.unmarked + 1);
        let outcome = match &crew.synchronous {
            None => task::enqueue(workspace, stream, operation),
            Some(synchronous) => synchronous.run(workspace.device, suspect, || {
                let outcome = task::enqueue(workspace, stream, operation);
                drain(crew, workspace, stream);
                outcome
            }),
        };
        if outcome.is_ok() {
            crew.meter.count(operation);
        }
        if task::prints(operation) {
            self.last_printer = number;
        }
        Ok(Enqueued { start, failure: outcome.err() })
    }

    /// Records an event after all that has been enqueued, and gives the last operation's number.
    /// After an error, [`LaneStream::give_up`] must follow.
    pub fn mark(&mut self, tools: &mut Tools) -> Result<u64> {
        let (context, stream) = (&mut *tools.workspace.context, self.handle.expect("it has work"));
        self.unmarked = 0;
        let event = tools.events.take(context)?;
        context.record(event, stream).inspect_err(|_| tools.events.give_back(event))?;
        let mut in_flight = tools.crew.progress(self.lane).in_flight.write();
        in_flight.back_mut().expect("it has work").event = Some(event);
        Ok(self.enqueued)
    }

    /// Learns how far the stream has come, in few questions: the oldest event, and then back from
    /// the newest in growing steps. After an error, [`LaneStream::give_up`] must follow.
    pub fn poll(&mut self, Tools { workspace, crew, .. }: &mut Tools) -> Result<()> {
        crew.loss(workspace.device).cloned().map_or(Ok(()), Err)?;
        let in_flight = crew.progress(self.lane).in_flight.read();
        let unconfirmed = |completed| in_flight.partition_point(|it| it.number <= completed)..;
        let marks = in_flight.range(unconfirmed(self.completed));
        let mut marks = marks.filter_map(|it| Some((it.number, it.event?)));
        let (before, mut next, mut skip) = (self.completed, marks.next(), 0);
        while let Some((number, event)) = next {
            let is_oldest = self.completed == before;
            let is_complete = workspace.context.is_complete(event)?;
            if is_complete {
                self.completed = number;
            }
            next = (is_complete == is_oldest).then(|| marks.nth_back(skip / 2)).flatten();
            skip = 2 * skip + 1;
        }
        self.keeps_up = in_flight.range(unconfirmed(self.completed)).len() <= KEEPING_UP;
        drop(in_flight);
        if self.completed > before && self.last_printer > before {
            // The kernels have succeeded, and what is not printed now is printed at the next wait.
            _ = workspace.flush_output();
        }
        Ok(())
    }

    /// Waits on the host, as events cannot say when the stream has ended. Gives the number of the
    /// last operation that is known to have run before that.
    pub fn give_up(&mut self, Tools { workspace, crew, .. }: &mut Tools) -> u64 {
        drain(crew, workspace, self.handle.expect("it has work"));
        std::mem::replace(&mut self.completed, self.enqueued)
    }

    /// Forgets the oldest operation, which is done.
    pub fn retire(&mut self, tools: &mut Tools, operation: &Operation, start: Option<Event>) {
        let Tools { workspace, events, crew } = tools;
        let listed = crew.progress(self.lane).in_flight.write().pop_front();
        let end = listed.expect("it was enqueued").event;
        if let (Some(start), Some(end)) = (start, end) {
            self.clock.add_span(crew, &mut *workspace.context, events, operation, start, end);
        }
        end.into_iter().for_each(|end| events.give_back(end));
    }
}

/// Makes sure that a stream touches no more memory.
fn drain(crew: &Crew, workspace: &mut Workspace, stream: Stream) {
    if crew.loss(workspace.device).is_none()
        && let Err(error) = workspace.context.synchronize(stream)
    {
        crew.lose(workspace.device, error);
    }
}
