//! Turns the timestamps of a lane's events into spans on the host's clock.

use std::time::Duration;

use super::stream::Events;
use super::{Crew, Operation};
use crate::driver::{Context, Event, Stream};
use crate::error::Result;
use crate::plan::{COMPUTE_LANES, Role, Work};
use crate::trace::{Kind, Span};

/// The driver gives differences as `f32`, which is too coarse for long ones.
const LONGEST_DIFFERENCE: Duration = Duration::from_secs(1);

const COMPUTE_STREAMS: [&str; COMPUTE_LANES] = ["compute 0", "compute 1", "compute 2", "compute 3"];

/// An event of the lane whose time on the host's clock is known.
#[derive(Default)]
pub(super) struct Clock(Option<(Event, Duration)>);

impl Clock {
    /// Takes the first reading, while the stream is still empty.
    pub fn set(
        &mut self,
        crew: &Crew,
        context: &mut dyn Context,
        events: &mut Events,
        stream: Stream,
    ) -> Result<()> {
        if self.0.is_none() {
            let event = events.take(context)?;
            context.record(event, stream)?;
            context.synchronize(stream)?;
            self.0 = Some((event, crew.opened.elapsed()));
        }
        Ok(())
    }

    /// Adds the span of a finished operation, and gives `start` back. After a fault there is none.
    pub fn add_span(
        &mut self,
        crew: &Crew,
        context: &mut dyn Context,
        events: &mut Events,
        operation: &Operation,
        mut start: Event,
        end: Event,
    ) {
        if let (Some(trace), Some((anchor, anchor_time))) = (&crew.trace, &mut self.0)
            && let Some((kind, label, bytes)) = describe(operation)
            && let Ok(since_anchor) = context.elapsed(*anchor, start)
            && let Ok(duration) = context.elapsed(start, end)
        {
            let lane = operation.fence.lane();
            let stream = match lane.role() {
                Role::Compute(index) => COMPUTE_STREAMS[index],
                Role::Inbound | Role::Fill => "inbound",
                Role::Outbound | Role::Drain => "outbound",
            };
            let (device, began) = (lane.device(), *anchor_time + since_anchor);
            let (number, waits) = (operation.fence.number(), operation.waits.iter());
            let waits = waits.map(|fence| fence.number()).collect();
            let span =
                Span { device, stream, kind, label, bytes, start: began, duration, number, waits };
            trace.lock().push(span);
            if since_anchor > LONGEST_DIFFERENCE {
                std::mem::swap(anchor, &mut start);
                *anchor_time = began;
            }
        }
        events.give_back(start);
    }
}

fn describe(operation: &Operation) -> Option<(Kind, &'static str, u64)> {
    let mut labels = operation.accesses.iter().map(|access| access.label);
    let buffer = labels.find(|label| !label.is_empty()).unwrap_or_default();
    Some(match &operation.work {
        Work::Nothing | Work::Report(_) => return None,
        Work::Zero => (Kind::Zero, buffer, operation.accesses[0].bytes),
        Work::Copy(copy) => {
            let (from, to) = (copy.from.space.device(), copy.to.space.device());
            (Kind::Copy { from, to }, buffer, copy.bytes())
        }
        Work::Task(task) => (Kind::Kernel, task.name(), 0),
    })
}
