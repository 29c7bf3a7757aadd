//! Who last used each range of a block, and so whom the next user must wait for.

use std::mem;
use std::ops::Range;

use smallvec::SmallVec;

use super::{Fence, Fences, Mode};

/// Why one operation waits for another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Hazard {
    ReadAfterWrite,
    WriteAfterRead,
    WriteAfterWrite,
    /// The memory belonged to another block.
    Reuse,
}

/// Uses of a range fall into generations: one write, or any number of reads or of shared uses. Each
/// waits for the one before, so the last two are all that need be known.
#[derive(Clone, Default, PartialEq)]
struct Span {
    end: u64,
    /// The mode of the current generation, or `None` for the users of the memory's last block.
    mode: Option<Mode>,
    current: Fences,
    previous: Fences,
}

impl Span {
    fn admits(&self, mode: Mode) -> bool {
        self.mode.is_some_and(|current| !current.conflicts_with(mode))
    }

    fn blockers(&self, mode: Mode) -> (Hazard, &Fences) {
        if self.admits(mode) {
            return (Hazard::ReadAfterWrite, &self.previous);
        }
        let hazard = match (self.mode, mode) {
            (None, _) => Hazard::Reuse,
            (Some(Mode::Read), _) => Hazard::WriteAfterRead,
            (_, Mode::Read) => Hazard::ReadAfterWrite,
            _ => Hazard::WriteAfterWrite,
        };
        (hazard, &self.current)
    }

    fn record(&mut self, mode: Mode, fence: Fence) {
        if self.admits(mode) {
            self.current.insert(fence);
        } else {
            self.previous = mem::replace(&mut self.current, fence.into());
            self.mode = Some(mode);
        }
    }
}

/// Spans that cover a block from 0 to its end.
pub(super) struct History {
    spans: SmallVec<Span, 1>,
    /// Finished work is forgotten whenever the spans have doubled, which bounds their count by
    /// the work in flight.
    compact_at: usize,
}

const FEW_SPANS: usize = 16;

impl History {
    /// The history of a block whose memory `earlier` operations may still be using.
    pub fn new(bytes: u64, earlier: Fences) -> History {
        let whole = Span { end: bytes, current: earlier, ..Span::default() };
        History { spans: [whole].into(), compact_at: FEW_SPANS }
    }

    pub fn blockers(
        &self,
        range: &Range<u64>,
        mode: Mode,
    ) -> impl Iterator<Item = (Hazard, &Fences)> {
        let first = self.spans.partition_point(|span| span.end <= range.start);
        let last = self.spans.partition_point(|span| span.end < range.end);
        self.spans[first..=last].iter().map(move |span| span.blockers(mode))
    }

    pub fn record(&mut self, range: &Range<u64>, mode: Mode, fence: Fence) {
        let (first, end) = (self.split(range.start), self.split(range.end));
        if mode.is_exclusive() && end - first > 1 {
            self.spans.drain(first..end - 1);
            self.spans[first].record(mode, fence);
        } else {
            self.spans[first..end].iter_mut().for_each(|span| span.record(mode, fence));
        }
    }

    pub fn compact(&mut self, is_done: impl Fn(Fence) -> bool) {
        if self.spans.len() < self.compact_at {
            return;
        }
        for span in &mut self.spans {
            span.current.retain(|fence| !is_done(fence));
            span.previous.retain(|fence| !is_done(fence));
            if span.current.is_empty() {
                *span = Span { end: span.end, ..Span::default() };
            }
        }
        self.spans.dedup_by(|next, kept| {
            let same = (next.mode, &next.current, &next.previous)
                == (kept.mode, &kept.current, &kept.previous);
            if same {
                kept.end = next.end;
            }
            same
        });
        self.compact_at = FEW_SPANS.max(2 * self.spans.len());
    }

    /// What must finish before the memory can serve another block.
    pub fn last_users(&self) -> Fences {
        let mut users = Fences::default();
        self.spans.iter().for_each(|span| users.merge(&span.current));
        users
    }

    /// Makes `offset` a boundary, and returns the index of the span that starts there.
    fn split(&mut self, offset: u64) -> usize {
        let index = self.spans.partition_point(|span| span.end <= offset);
        let start = index.checked_sub(1).map_or(0, |before| self.spans[before].end);
        if start == offset {
            return index;
        }
        self.spans.insert(index, Span { end: offset, ..self.spans[index].clone() });
        index + 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::{Lane, Role};

    fn fence(device: usize, number: u64) -> Fence {
        Fence::new(Lane::new(device, Role::Compute(0)), number)
    }

    fn waits(history: &History, range: Range<u64>, mode: Mode) -> Vec<u64> {
        let mut all = Fences::default();
        history.blockers(&range, mode).for_each(|(_, fences)| all.merge(fences));
        let mut numbers: Vec<u64> = all.iter().map(Fence::number).collect();
        numbers.sort_unstable();
        numbers
    }

    #[test]
    fn only_conflicting_uses_of_overlapping_ranges_wait() {
        let mut history = History::new(100, Fences::default());
        history.record(&(0..50), Mode::Overwrite, fence(0, 1));
        history.record(&(50..100), Mode::Overwrite, fence(1, 2));
        history.record(&(10..20), Mode::Read, fence(2, 3));
        history.record(&(15..30), Mode::Read, fence(3, 4));

        assert_eq!(waits(&history, 0..50, Mode::Read), [1]);
        assert_eq!(waits(&history, 49..51, Mode::Read), [1, 2]);
        assert_eq!(waits(&history, 10..15, Mode::Write), [3]);
        assert_eq!(waits(&history, 10..31, Mode::Write), [1, 3, 4]);
    }

    #[test]
    fn finished_work_is_forgotten() {
        let mut history = History::new(100_000, Fences::default());
        for number in 1..100_000 {
            history.record(&(number..number + 1), Mode::Write, fence(0, number));
            history.compact(|earlier| earlier.number() + 10 < number);
            assert!(history.spans.len() < 40);
        }
        assert_eq!(waits(&history, 99_995..99_996, Mode::Read), [99_995]);
    }
}
