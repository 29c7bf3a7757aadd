//! Sets of times.

use std::ops::Range;
use std::time::Duration;

use rangemap::RangeSet;

use super::Span;

pub(super) type Times = RangeSet<Duration>;

pub(super) fn union<'a>(spans: impl Iterator<Item = &'a Span>) -> Times {
    spans.filter(|span| !span.duration.is_zero()).map(|span| span.start..span.end()).collect()
}

pub(super) fn length(times: &Times) -> Duration {
    times.iter().map(|time| time.end - time.start).sum()
}

/// How much of `time` lies in `times`.
pub(super) fn overlap(times: &Times, time: &Range<Duration>) -> Duration {
    let within =
        |it: &Range<Duration>| it.end.min(time.end).saturating_sub(it.start.max(time.start));
    times.overlapping(time).map(within).sum()
}

/// The most sets that hold one moment.
pub(super) fn deepest(sets: &[Times]) -> usize {
    let all = sets.iter().flat_map(Times::iter);
    let mut edges: Vec<(Duration, isize)> =
        all.flat_map(|it| [(it.start, 1), (it.end, -1)]).collect();
    edges.sort_unstable();
    let depths = edges.into_iter().scan(0, |depth, (_, step)| {
        *depth += step;
        Some(*depth as usize)
    });
    depths.max().unwrap_or(0)
}
