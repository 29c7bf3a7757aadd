//! Turns the timestamps of a lane's events into spans on the host's clock.

use std::time::Duration;

use super::lane::Events;
use super::{Crew, Operation};
use crate::driver::{Context, Event, Stream};
use crate::error::Result;
use crate::plan::{Role, Space, Work};
use crate::trace::Span;

/// The driver gives differences as `f32`, which is too coarse for long ones.
const LONGEST_DIFFERENCE: Duration = Duration::from_secs(1);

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
            && let Some((label, bytes)) = describe(operation)
            && let Ok(since_anchor) = context.elapsed(*anchor, start)
            && let Ok(duration) = context.elapsed(start, end)
        {
            let lane = operation.fence.lane();
            let stream = match lane.role() {
                Role::Compute(index) => format!("compute {index}").into(),
                Role::Inbound | Role::Fill => "inbound".into(),
                Role::Outbound | Role::Drain => "outbound".into(),
            };
            let (device, began) = (lane.device(), *anchor_time + since_anchor);
            trace.lock().push(Span { device, stream, label, bytes, start: began, duration });
            if since_anchor > LONGEST_DIFFERENCE {
                std::mem::swap(anchor, &mut start);
                *anchor_time = began;
            }
        }
        events.give_back(start);
    }
}

fn describe(operation: &Operation) -> Option<(String, u64)> {
    let name = |space| match space {
        Space::Device(device) => device.to_string(),
        Space::Host => "host".into(),
    };
    Some(match &operation.work {
        Work::Nothing | Work::Report(_) => return None,
        Work::Zero => ("zero".into(), operation.accesses[0].bytes),
        Work::Copy(copy) => {
            (format!("copy {} to {}", name(copy.from.space), name(copy.to.space)), copy.bytes())
        }
        Work::Task(task) => (task.name().into(), 0),
    })
}
