//! A timeline of what the devices did, from their own timestamps.

mod chrome;

use std::borrow::Cow;
use std::time::Duration;

/// A trace keeps its first spans up to this count, some 100 MB.
const MAX_SPANS: usize = 1 << 20;

/// One operation on one stream.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Span {
    /// The device that ran it.
    pub device: usize,
    /// The stream that it ran in, such as `compute 0` or `outbound`.
    pub stream: Cow<'static, str>,
    /// The kernel's name, or the two ends of the copy.
    pub label: String,
    /// The bytes that it copied or zeroed.
    pub bytes: u64,
    /// When it began, counted from the opening of the runtime.
    pub start: Duration,
    /// How long it took.
    pub duration: Duration,
}

/// The spans of the operations that have finished.
#[derive(Clone, Debug, Default)]
pub struct Trace {
    spans: Vec<Span>,
    dropped: u64,
}

impl Trace {
    /// The spans, each stream's in order.
    pub fn spans(&self) -> &[Span] {
        &self.spans
    }

    /// How many spans came after the trace was full.
    pub fn dropped(&self) -> u64 {
        self.dropped
    }

    pub(crate) fn push(&mut self, span: Span) {
        if self.spans.len() < MAX_SPANS {
            self.spans.push(span);
        } else {
            self.dropped += 1;
        }
    }
}
