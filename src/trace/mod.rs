//! A timeline of what the devices did, from their own timestamps.
//!
//! ```
//! let rt = multigpu::Options::new().trace(true).open("sim:2")?;
//! let array = rt.scatter(&[1.0f32; 1000])?;
//! array.sum().wait()?;
//! let trace = rt.trace();
//! assert!(trace.spans().iter().any(|span| span.label == "fold_f32"));
//! println!("{}", trace.summary());
//! # Ok::<(), multigpu::Error>(())
//! ```

mod chrome;
mod intervals;
mod summary;
mod svg;

use std::fmt;
use std::io::{self, Write};
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use smallvec::SmallVec;
pub use summary::{DeviceSummary, Idle, Summary};

/// A trace keeps its first spans up to this count, some 150 MB.
const MAX_SPANS: usize = 1 << 20;

/// One operation on one stream, or one step of start-up.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Span {
    /// The device that ran it.
    pub device: usize,
    /// The stream that it ran in, such as `compute 0` or `outbound`, or else `start-up`.
    pub stream: &'static str,
    /// What kind of work it is.
    pub kind: Kind,
    /// The name of the kernel or the step, or that of the buffer, if it has one.
    pub label: &'static str,
    /// The bytes that it copied or zeroed.
    pub bytes: u64,
    /// When it began, counted from the call that opened the runtime.
    pub start: Duration,
    /// How long it took.
    pub duration: Duration,
    /// Its place in the order of submission, from 1. Start-up has 0.
    pub number: u64,
    pub(crate) waits: SmallVec<u64, 2>,
}

/// What a span did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    /// A launch, a closure's work or a replay.
    Kernel,
    /// A copy. An end that is `None` is the pinned ring: a staged copy is two spans a chunk.
    Copy {
        /// The source device.
        from: Option<usize>,
        /// The target device.
        to: Option<usize>,
    },
    /// A fill with zeros.
    Zero,
    /// A call that a steady state does not make, such as opening a context or pinning memory.
    StartUp,
}

impl Span {
    /// When it ended.
    pub fn end(&self) -> Duration {
        self.start + self.duration
    }

    /// The [numbers](Span::number) of the unfinished operations of other streams that it waited for.
    pub fn waits(&self) -> &[u64] {
        &self.waits
    }

    pub(crate) fn start_up(device: usize, label: &'static str, time: Range<Duration>) -> Span {
        let (start, duration, waits) = (time.start, time.end - time.start, SmallVec::new());
        let (stream, kind) = ("start-up", Kind::StartUp);
        Span { device, stream, kind, label, bytes: 0, start, duration, number: 0, waits }
    }
}

/// What it did, in words, with the route of a copy.
impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            Kind::Kernel | Kind::StartUp => return f.write_str(self.label),
            Kind::Zero => write!(f, "zero")?,
            Kind::Copy { from: None, .. } => write!(f, "staged copy from the host")?,
            Kind::Copy { to: None, .. } => write!(f, "staged copy to the host")?,
            Kind::Copy { from, to } if from == to => write!(f, "copy within the device")?,
            Kind::Copy { to: Some(to), .. } => write!(f, "direct copy to device {to}")?,
        }
        if self.label.is_empty() { Ok(()) } else { write!(f, ": {}", self.label) }
    }
}

/// The spans of the operations that have finished.
#[derive(Clone, Debug, Default)]
pub struct Trace {
    spans: Vec<Span>,
    dropped: u64,
    /// For each device, a number that those share which take turns on one card.
    turns: Vec<usize>,
}

impl Trace {
    pub(crate) fn new(turns: Vec<usize>) -> Trace {
        Trace { turns, ..Trace::default() }
    }

    /// The spans, each stream's in order.
    pub fn spans(&self) -> &[Span] {
        &self.spans
    }

    /// How many spans came after the trace was full.
    pub fn dropped(&self) -> u64 {
        self.dropped
    }

    /// The spans that start in this time.
    #[must_use]
    pub fn during(&self, time: Range<Duration>) -> Trace {
        let spans = self.spans.iter().filter(|span| time.contains(&span.start)).cloned().collect();
        Trace { spans, dropped: self.dropped, turns: self.turns.clone() }
    }

    /// Writes what a file of this name is expected to hold: [a picture](Trace::write_svg) for
    /// `.svg`, [the summary](Trace::summary) for `.txt`, and otherwise [JSON](Trace::write_chrome).
    pub fn write_as(&self, name: &Path, mut out: impl Write) -> io::Result<()> {
        match name.extension().map(|it| it.to_ascii_lowercase()) {
            Some(extension) if extension == "svg" => self.write_svg(out),
            Some(extension) if extension == "txt" => write!(out, "{}", self.summary()),
            _ => self.write_chrome(out),
        }
    }

    pub(crate) fn push(&mut self, span: Span) {
        if self.spans.len() < MAX_SPANS {
            self.spans.push(span);
        } else {
            self.dropped += 1;
        }
    }

    fn by_number(&self) -> rustc_hash::FxHashMap<u64, &Span> {
        self.spans.iter().map(|span| (span.number, span)).collect()
    }
}

/// From the first start to the last end.
fn extent<'a>(spans: impl Iterator<Item = &'a Span>) -> Range<Duration> {
    let times = spans.map(|span| span.start..span.end());
    times.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default()
}

#[cfg(test)]
mod tests;
