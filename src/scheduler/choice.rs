//! Which job a device with a free slot takes, if any.
//!
//! One rule keeps a slow device from holding up the rest: it takes no job while the others would
//! finish all that are queued before it finished that one. What is queued is bounded by the window
//! and by the end of the input, so the rule serves for both.
//!
//! Nothing is ever left lying. No other seat finishes a job ahead of the one that would finish
//! soonest, so that seat takes any job without a home. A seat turns down its own job only for one
//! that is faster by `MOVING_COST`, which is also when that one steals it.

use super::board::{Board, Seat};

/// The pace in seconds that the largest device is taken to have until it has finished a job.
const FIRST_GUESS: f64 = 0.01;
/// Others count as sooner only within this part of a job, so that noise idles no device.
const MARGIN: f64 = 0.9;
/// A job is taken to last this many times as long away from its data.
const MOVING_COST: f64 = 2.0;

/// Where a job waits.
pub(super) enum Pick {
    Homeless,
    QueueOf(usize),
    /// At this position among those that wait for another try.
    Failed(usize),
}

impl Board {
    pub(super) fn choose(&self, me: usize, now: f64) -> Option<Pick> {
        let (seat, running) = (&self.seats[me], self.seats[me].pace.running());
        let is_full = seat.is_reserved || running + seat.cut >= self.in_flight;
        if self.is_halted() || seat.is_retired || seat.ready_at.is_none() || is_full {
            return None;
        }
        if let Some(at) = self.failed.iter().position(|(ticket, _)| ticket.may_run_on(me)) {
            // Taking nothing else meanwhile is what empties the device for it.
            let must_wait = running > 0 && self.failed[at].0.must_be_alone_on(me);
            return (!must_wait).then_some(Pick::Failed(at));
        }
        // One job is all that is risked on a device that may turn out to be slow.
        if running > 0 && !seat.pace.is_measured() && self.others(me).next().is_some() {
            return None;
        }
        let own = seat.queue.front().filter(|_| self.is_in_time(me, MOVING_COST, now));
        let homeless = self.homeless.front().filter(|_| self.is_in_time(me, 1.0, now));
        match (own, homeless) {
            (Some(own), Some(homeless)) if homeless < own => Some(Pick::Homeless),
            (Some(_), _) => Some(Pick::QueueOf(me)),
            (None, Some(_)) => Some(Pick::Homeless),
            (None, None) => self.victim(me, now).map(Pick::QueueOf),
        }
    }

    /// Whether the others would still have work when this seat finished one more job, if each job
    /// took them `cost` times as long as usual.
    fn is_in_time(&self, me: usize, cost: f64, now: f64) -> bool {
        let horizon =
            self.time_for(&self.seats[me], 0, now) + MARGIN * self.pace_of(&self.seats[me], now);
        let capacity = |(_, other): (usize, &Seat)| {
            // No device idles for the sake of one that has yet to finish a job.
            let is_trusted = other.pace.is_measured() || self.seats[me].pace.running() > 0;
            let most =
                if is_trusted { u32::MAX as usize } else { usize::from(other.pace.running() == 0) };
            let spare = horizon - self.time_for(other, 0, now);
            most.min((spare / (cost * self.pace_of(other, now))) as usize)
        };
        let ahead: usize = self.others(me).map(capacity).sum();
        // While the end is far, a device that seemed slow gets a job now and then to show otherwise.
        let unread = if self.seats[me].pace.is_stale(now) { self.unread } else { 0 };
        ahead < self.queued().saturating_add(unread)
    }

    /// The seat that is furthest behind, if moving a job from there is worth its cost.
    fn victim(&self, me: usize, now: f64) -> Option<usize> {
        // This seat's own jobs may be the next to be posted.
        if now < FIRST_GUESS && self.is_open() && self.room() > 0 {
            return None;
        }
        let (victim, backlog) = (self.others(me).filter(|(_, other)| !other.queue.is_empty()))
            .map(|(index, other)| (index, self.time_for(other, other.queue.len(), now)))
            .max_by(|a, b| a.1.total_cmp(&b.1))?;
        let is_worthwhile = backlog > MOVING_COST * self.time_for(&self.seats[me], 1, now);
        (is_worthwhile && self.is_in_time(me, 1.0, now)).then_some(victim)
    }

    /// How long a seat needs for what it has in flight and `more` jobs.
    fn time_for(&self, seat: &Seat, more: usize, now: f64) -> f64 {
        let pace = self.pace_of(seat, now);
        seat.pace.backlog(pace, now) + more as f64 * pace
    }

    fn pace_of(&self, seat: &Seat, now: f64) -> f64 {
        let largest = self.seats.iter().map(|seat| seat.multiprocessors).max().unwrap_or(0);
        let guess = FIRST_GUESS * largest.max(1) as f64 / seat.multiprocessors.max(1) as f64;
        let starting_for = if seat.ready_at.is_none() { now } else { 0.0 };
        // Never zero, which a coarse clock could measure.
        seat.pace.estimate(guess, now).max(starting_for).max(1e-9)
    }

    fn others(&self, me: usize) -> impl Iterator<Item = (usize, &Seat)> {
        self.live_seats().filter(move |&(index, _)| index != me)
    }
}
