//! What a timeline comes to: how busy the devices were, and why not more.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::intervals::{Times, deepest, length, overlap, union};
use super::{Kind, Span, Trace, extent};

/// The figures of a [`Trace`]. It prints as a short report.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Summary {
    /// From the first kernel's or copy's start to the last one's end.
    pub duration: Duration,
    /// The time during which any step of start-up was under way, before that or within it.
    pub start_up: Duration,
    /// Each device's figures.
    pub devices: Vec<DeviceSummary>,
    /// The most devices that ran kernels at once.
    pub most_at_once: usize,
    /// How many did on average, while any did.
    pub mean_at_once: f64,
    /// Whether some devices are separate contexts on one card. Their spans overlap, and yet the
    /// card runs one at a time, so they count as one above.
    pub take_turns: bool,
    /// As [`Trace::dropped`].
    pub dropped: u64,
}

/// One device's part of a [`Summary`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct DeviceSummary {
    /// For how long it had a kernel under way.
    pub busy: Duration,
    /// For how long a copy to or from it was under way.
    pub copying: Duration,
    /// The part of that during which it was also busy.
    pub hidden: Duration,
    /// Why it was not busy, and for how long, the longest first.
    pub idle: Vec<(Idle, Duration)>,
}

/// Why a device ran no kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Idle {
    /// Its next kernel waited for a copy.
    Copies,
    /// Its next kernel waited for one on another device.
    OtherKernels,
    /// The runtime was loading, allocating, pinning or probing.
    StartUp,
    /// The application had not submitted its next kernel.
    Host,
    /// It had no more kernels.
    Finished,
}

impl Trace {
    /// Sums it up.
    pub fn summary(&self) -> Summary {
        let whole = extent(self.spans.iter().filter(|span| span.kind != Kind::StartUp));
        let start_up = union(self.spans.iter().filter(|span| span.kind == Kind::StartUp));
        let mut kernels = vec![Vec::new(); self.turns.len()];
        for span in self.spans.iter().filter(|span| span.kind == Kind::Kernel) {
            kernels[span.device].push(span);
        }
        let blockers = self.blockers();
        let devices = kernels.iter().enumerate().map(|(device, kernels)| {
            let busy = union(kernels.iter().copied());
            let copying = union(self.spans.iter().filter(|span| match span.kind {
                Kind::Copy { from, to } => [from, to].contains(&Some(device)),
                _ => false,
            }));
            DeviceSummary {
                hidden: copying.iter().map(|time| overlap(&busy, time)).sum(),
                idle: explain(busy.gaps(&whole), kernels, &blockers, &start_up),
                busy: length(&busy),
                copying: length(&copying),
            }
        });

        let mut cards = BTreeMap::<usize, Vec<&Span>>::new();
        for (turn, kernels) in self.turns.iter().zip(&kernels) {
            cards.entry(*turn).or_default().extend(kernels);
        }
        let running: Vec<Times> = cards.values().map(|it| union(it.iter().copied())).collect();
        let any = length(&union(kernels.iter().flatten().copied()));
        Summary {
            duration: whole.end - whole.start,
            start_up: length(&start_up),
            devices: devices.collect(),
            most_at_once: deepest(&running),
            mean_at_once: share(running.iter().map(length).sum(), any),
            take_turns: cards.len() < self.turns.len(),
            dropped: self.dropped,
        }
    }

    /// By number, the span that ended last among an operation's waits and its stream's earlier ones.
    fn blockers(&self) -> FxHashMap<u64, &Span> {
        let (by_number, mut last_in_stream) = (self.by_number(), FxHashMap::default());
        let blockers =
            self.spans.iter().filter(|span| span.kind != Kind::StartUp).filter_map(|span| {
                let before = last_in_stream.insert((span.device, span.stream), span);
                let awaited = span.waits.iter().filter_map(|number| by_number.get(number).copied());
                Some((span.number, awaited.chain(before).max_by_key(|it| it.end())?))
            });
        blockers.collect()
    }
}

/// Blames each gap on what the kernel after it waited for last, and the rest of it on the host.
fn explain(
    gaps: impl Iterator<Item = Range<Duration>>,
    kernels: &[&Span],
    blockers: &FxHashMap<u64, &Span>,
    start_up: &Times,
) -> Vec<(Idle, Duration)> {
    let by_start: BTreeMap<Duration, &Span> = kernels.iter().map(|&it| (it.start, it)).collect();
    let mut reasons = BTreeMap::<Idle, Duration>::new();
    let mut blame = |reason, time: Range<Duration>| {
        let starting = overlap(start_up, &time);
        *reasons.entry(Idle::StartUp).or_default() += starting;
        *reasons.entry(reason).or_default() += time.end - time.start - starting;
    };
    for gap in gaps {
        let Some(mut waiter) = by_start.get(&gap.end).copied() else {
            blame(Idle::Finished, gap);
            continue;
        };
        // Back along the chain of waits: the time between its links is the host's.
        let mut end = gap.end;
        while let Some(&awaited) = blockers.get(&waiter.number).filter(|it| it.end() > gap.start) {
            let [start, until] = [awaited.start, awaited.end()].map(|it| it.clamp(gap.start, end));
            blame(Idle::Host, until..end);
            let reason =
                if awaited.kind == Kind::Kernel { Idle::OtherKernels } else { Idle::Copies };
            blame(reason, start..until);
            (waiter, end) = (awaited, start);
        }
        blame(Idle::Host, gap.start..end);
    }
    let mut reasons: Vec<_> = reasons.into_iter().filter(|(_, time)| !time.is_zero()).collect();
    reasons.sort_by_key(|&(_, time)| std::cmp::Reverse(time));
    reasons
}

fn share(part: Duration, whole: Duration) -> f64 {
    if whole.is_zero() { 0.0 } else { part.div_duration_f64(whole) }
}

impl fmt::Display for Idle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Idle::Copies => "waiting for copies",
            Idle::OtherKernels => "waiting for other devices' kernels",
            Idle::StartUp => "start-up",
            Idle::Host => "waiting for the host",
            Idle::Finished => "having no more work",
        })
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Summary { duration, start_up, most_at_once, mean_at_once, dropped, .. } = *self;
        let percent = |part, whole| format!("{:.0}%", 100.0 * share(part, whole));
        writeln!(
            f,
            "{duration:.1?} from the first work to the last; start-up took {start_up:.1?}"
        )?;
        writeln!(f, "device  busy   copying  hidden  mostly idle from")?;
        for (index, DeviceSummary { busy, copying, hidden, idle }) in
            self.devices.iter().enumerate()
        {
            let (busy, hidden) = (percent(*busy, duration), percent(*hidden, *copying));
            let reason = |&(why, time): &(Idle, _)| format!("{why} ({})", percent(time, duration));
            let reason = idle.first().map_or("nothing".into(), reason);
            writeln!(f, "{index:<6} {busy:>5} {copying:>9.1?} {hidden:>7}  {reason}")?;
        }
        writeln!(
            f,
            "Devices running at once: {mean_at_once:.1} on average, {most_at_once} at most"
        )?;
        if self.take_turns {
            writeln!(
                f,
                "Contexts on one card take turns: they count as one, and busy includes waiting"
            )?;
        }
        if dropped > 0 {
            writeln!(f, "The trace was full, and {dropped} later spans are left out")?;
        }
        Ok(())
    }
}
