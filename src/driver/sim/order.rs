//! Finds conflicting accesses that nothing orders, with vector clocks.
//!
//! Work is checked when it is enqueued, so a conflict is found whichever way the race then goes.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use rangemap::RangeMap;
use smallvec::SmallVec;

use crate::plan::Mode;

/// A history this short is not worth tidying.
const MIN_TIDY_LEN: usize = 256;

/// The end of the first `steps` steps of a lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Point {
    pub lane: usize,
    pub steps: u64,
}

/// For each lane, how many of its steps are sure to have ended.
#[derive(Clone, Default)]
pub(super) struct Clock(Vec<u64>);

impl Clock {
    pub fn covers(&self, point: Point) -> bool {
        self.0.get(point.lane).copied().unwrap_or(0) >= point.steps
    }

    pub fn points(&self) -> impl Iterator<Item = Point> {
        let points = self.0.iter().enumerate().map(|(lane, &steps)| Point { lane, steps });
        points.filter(|point| point.steps > 0)
    }

    pub fn include(&mut self, point: Point) {
        self.grow(point.lane + 1);
        self.0[point.lane] = self.0[point.lane].max(point.steps);
    }

    pub fn join(&mut self, other: &Clock) {
        self.grow(other.0.len());
        for (mine, &theirs) in self.0.iter_mut().zip(&other.0) {
            *mine = theirs.max(*mine);
        }
    }

    fn grow(&mut self, lanes: usize) {
        self.0.resize(lanes.max(self.0.len()), 0);
    }
}

/// One access by one piece of work.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Use {
    pub end: Point,
    pub mode: Mode,
    pub device: usize,
    /// What the work is, such as "a copy".
    pub work: Arc<str>,
}

impl fmt::Display for Use {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Use { end, device, work, .. } = self;
        let verb = if self.mode.writes() { "write" } else { "read" };
        write!(f, "a {verb} by {work} (device {device}, stream {}, step {})", end.lane, end.steps)
    }
}

/// For each address, the last exclusive use and each lane's last other use since.
#[derive(Default)]
pub(super) struct History {
    uses: RangeMap<u64, SmallVec<Use, 2>>,
    len_when_tidied: usize,
}

impl History {
    /// Notes `new`, and gives an earlier use that conflicts with it and is not `ordered` before it.
    pub fn add(
        &mut self,
        addresses: Range<u64>,
        new: &Use,
        ordered: impl Fn(&Use) -> bool,
    ) -> Option<Use> {
        let conflicts = |old: &Use| old.mode.conflicts_with(new.mode);
        let conflict = self.find(&addresses, |old| conflicts(old) && !ordered(old));
        let mut kept: SmallVec<_, 2> = SmallVec::new();
        if !new.mode.is_exclusive() {
            for (range, uses) in self.uses.overlapping(&addresses) {
                let others =
                    uses.iter().filter(|old| conflicts(old) || old.end.lane != new.end.lane);
                let shared = range.start.max(addresses.start)..range.end.min(addresses.end);
                kept.push((shared, others.chain([new]).cloned().collect()));
            }
        }
        self.uses.insert(addresses, [new].into_iter().cloned().collect());
        self.uses.extend(kept);
        conflict
    }

    pub fn find(&self, addresses: &Range<u64>, wanted: impl Fn(&Use) -> bool) -> Option<Use> {
        self.uses.overlapping(addresses).flat_map(|(_, uses)| uses).find(|old| wanted(old)).cloned()
    }

    pub fn forget(&mut self, addresses: Range<u64>) {
        self.uses.remove(addresses);
    }

    /// Forgets what the host knows to have ended, as all later work follows it. Waiting until the
    /// history has doubled keeps the cost for each access constant.
    pub fn tidy(&mut self, host: &Clock) {
        if self.uses.len() >= MIN_TIDY_LEN.max(2 * self.len_when_tidied) {
            let all = std::mem::take(&mut self.uses).into_iter();
            self.uses =
                all.filter(|(_, uses)| !uses.iter().all(|old| host.covers(old.end))).collect();
            self.len_when_tidied = self.uses.len();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn access(lane: usize, steps: u64, writes: bool) -> Use {
        let mode = if writes { Mode::Write } else { Mode::Read };
        Use { end: Point { lane, steps }, mode, device: 0, work: "a copy".into() }
    }

    #[test]
    fn the_history_stays_short_while_the_host_keeps_up() {
        let (mut history, mut host) = (History::default(), Clock::default());
        for step in 1..20_000 {
            let new = access(0, step, step % 3 == 0);
            history.add(step * 16..step * 16 + 8, &new, |_| true);
            host.include(Point { lane: 0, steps: step.saturating_sub(50) });
            history.tidy(&host);
            assert!(history.uses.len() <= MIN_TIDY_LEN);
            let pending = step.saturating_sub(49).max(1) * 16;
            assert!(history.find(&(pending..pending + 1), |_| true).is_some());
        }
    }

    #[test]
    fn a_read_hides_neither_the_write_nor_other_lanes_reads() {
        for (unordered, at) in [(0, 0..1), (0, 7..8), (1, 4..5), (2, 11..12)] {
            let mut history = History::default();
            history.add(0..8, &access(0, 1, true), |_| true);
            history.add(2..6, &access(1, 1, false), |_| true);
            history.add(4..12, &access(2, 1, false), |_| true);
            let conflict = history.add(at, &access(3, 1, true), |old| old.end.lane != unordered);
            assert_eq!(conflict.map(|old| old.end.lane), Some(unordered));
        }
    }
}
