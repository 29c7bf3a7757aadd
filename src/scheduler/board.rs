//! The state of one run: which jobs wait, run and have failed. A job is only its index here.
//!
//! A job is *posted* when it has been taken from the iterator, and *released* when its result has
//! been handed on. The window bounds how many are between the two, whatever happens to them there.

use std::collections::VecDeque;

use super::choice::Pick;
use super::pace::Pace;
use crate::error::Error;

/// Enough for one job each to upload, compute and download.
pub(super) const IN_FLIGHT: usize = 3;
/// The default window, as a multiple of the jobs that can be in flight. The slack is what lets fast
/// devices run ahead of a slow one.
const WINDOW_FACTOR: usize = 8;

/// A device's part in a run. Seats are numbered from 0, whichever devices they stand for.
#[derive(Default)]
pub(super) struct Seat {
    pub multiprocessors: usize,
    /// When its state had been made.
    pub ready_at: Option<f64>,
    pub is_retired: bool,
    /// The jobs that prefer it, oldest first.
    pub queue: VecDeque<usize>,
    pub pace: Pace,
    /// How many fewer jobs it has in flight than others, for want of memory.
    pub cut: usize,
    /// Whether the job in flight must stay alone.
    pub is_reserved: bool,
    /// How many jobs it has started.
    starts: usize,
}

/// A job's history.
#[derive(Default)]
pub(super) struct Ticket {
    pub index: usize,
    retries: usize,
    /// The seats, a bit each, where it ran out of memory beside other jobs, and where it did alone.
    crowded: u64,
    barred: u64,
    /// Its seat's count of starts, if it started alone.
    alone_since: Option<usize>,
}

impl Ticket {
    pub fn may_run_on(&self, seat: usize) -> bool {
        self.barred & 1 << seat == 0
    }

    pub fn must_be_alone_on(&self, seat: usize) -> bool {
        self.crowded & 1 << seat != 0
    }
}

/// Why a job failed, as far as that decides on another try.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cause {
    Memory,
    LostCard,
    /// It would fail again, or must not run twice.
    Final,
}

pub(super) struct Board {
    pub seats: Vec<Seat>,
    pub in_flight: usize,
    pub window: Option<usize>,
    pub most_retries: usize,
    /// The jobs that prefer no seat, oldest first.
    pub homeless: VecDeque<usize>,
    /// The jobs that wait for another try, oldest first, each with its last error.
    pub failed: Vec<(Ticket, Error)>,
    pub posted: usize,
    pub retries: usize,
    released: usize,
    /// The most jobs that the iterator may still give.
    pub unread: usize,
    pub is_exhausted: bool,
    /// The first job, in input order, that has failed for good. Earlier ones still run.
    failure: Option<(usize, Error)>,
    /// Why no job may start any more.
    halt: Option<Error>,
}

impl Board {
    pub fn new(multiprocessors: impl Iterator<Item = usize>) -> Board {
        let seat = |multiprocessors| Seat { multiprocessors, ..Seat::default() };
        Board {
            seats: multiprocessors.map(seat).collect(),
            in_flight: IN_FLIGHT,
            window: None,
            most_retries: usize::MAX,
            homeless: VecDeque::new(),
            failed: Vec::new(),
            posted: 0,
            retries: 0,
            released: 0,
            unread: usize::MAX,
            is_exhausted: false,
            failure: None,
            halt: None,
        }
    }

    /// Adds the iterator's next job.
    pub fn post(&mut self, home: Option<usize>) {
        if self.is_open() {
            match home.filter(|&seat| !self.seats[seat].is_retired) {
                Some(seat) => self.seats[seat].queue.push_back(self.posted),
                None => self.homeless.push_back(self.posted),
            }
        }
        self.posted += 1;
    }

    pub fn exhaust(&mut self) {
        (self.is_exhausted, self.unread) = (true, 0);
    }

    pub fn release(&mut self) {
        self.released += 1;
    }

    /// Starts the job that this seat should run now, if there is one.
    pub fn take(&mut self, seat: usize, now: f64) -> Option<Ticket> {
        let first = |queue: &mut VecDeque<usize>| Ticket {
            index: queue.pop_front().expect("it was picked"),
            ..Ticket::default()
        };
        let mut ticket = match self.choose(seat, now)? {
            Pick::Homeless => first(&mut self.homeless),
            Pick::QueueOf(home) => first(&mut self.seats[home].queue),
            Pick::Failed(at) => {
                self.retries += 1;
                self.failed.remove(at).0
            }
        };
        let state = &mut self.seats[seat];
        state.starts += 1;
        state.is_reserved = ticket.must_be_alone_on(seat);
        ticket.alone_since = (state.pace.running() == 0).then_some(state.starts);
        state.pace.start(ticket.index, now);
        Some(ticket)
    }

    pub fn succeed(&mut self, seat: usize, ticket: &Ticket, now: f64) {
        let state = &mut self.seats[seat];
        state.pace.end(ticket.index, true, now);
        // It fits alone and did not in company, so the device had too many in flight.
        if std::mem::take(&mut state.is_reserved) {
            state.cut = (state.cut + 1).min(self.in_flight - 1);
        }
    }

    pub fn fail(&mut self, seat: usize, mut ticket: Ticket, cause: Cause, error: Error, now: f64) {
        let state = &mut self.seats[seat];
        state.pace.end(ticket.index, false, now);
        state.is_reserved = false;
        match cause {
            Cause::Memory if ticket.alone_since != Some(state.starts) => {
                ticket.crowded |= 1 << seat
            }
            _ => ticket.barred |= 1 << seat,
        }
        let is_wanted = self.failure.as_ref().is_none_or(|(first, _)| ticket.index < *first);
        let may_retry = cause != Cause::Final && ticket.retries < self.most_retries;
        if is_wanted && may_retry && self.has_seat_for(&ticket) {
            ticket.retries += 1;
            let at = self.failed.partition_point(|(other, _)| other.index < ticket.index);
            self.failed.insert(at, (ticket, error));
        } else {
            self.give_up(ticket.index, error);
        }
    }

    /// Ends the run at this job, unless it ends at an earlier one.
    pub fn give_up(&mut self, index: usize, error: Error) {
        if self.failure.as_ref().is_none_or(|(first, _)| index < *first) {
            self.failure = Some((index, error));
            let queues = self.seats.iter_mut().map(|seat| &mut seat.queue);
            for queue in queues.chain([&mut self.homeless]) {
                queue.retain(|&other| other < index);
            }
            self.failed.retain(|(other, _)| other.index < index);
        }
    }

    /// Goes on without a seat. `error` ends the run if that was the last.
    pub fn retire(&mut self, seat: usize, error: Error) {
        self.seats[seat].is_retired = true;
        self.homeless.append(&mut self.seats[seat].queue);
        self.homeless.make_contiguous().sort_unstable();
        if let Some((ticket, last)) = self.failed.iter().find(|(it, _)| !self.has_seat_for(it)) {
            self.give_up(ticket.index, last.clone());
        }
        if self.live_seats().next().is_none() {
            self.halt(error);
        }
    }

    pub fn halt(&mut self, reason: Error) {
        self.halt.get_or_insert(reason);
    }

    pub fn is_halted(&self) -> bool {
        self.halt.is_some()
    }

    /// Whether more jobs may be posted.
    pub fn is_open(&self) -> bool {
        !self.is_exhausted && self.failure.is_none() && !self.is_halted()
    }

    /// How many more jobs the window has room for.
    pub fn room(&self) -> usize {
        self.window() - (self.posted - self.released)
    }

    /// Whether it is worth waking the thread that posts jobs, which then fills the window.
    pub fn is_hungry(&self) -> bool {
        let is_low = || self.queued() < self.in_flight * self.seats.len();
        self.room() > 0 && (self.room() >= self.window() / 4 || is_low())
    }

    /// The jobs that wait for their first try.
    pub fn queued(&self) -> usize {
        self.homeless.len() + self.seats.iter().map(|seat| seat.queue.len()).sum::<usize>()
    }

    pub fn running(&self) -> usize {
        self.seats.iter().map(|seat| seat.pace.running()).sum()
    }

    pub fn finished(&self) -> usize {
        self.seats.iter().map(|seat| seat.pace.finished).sum()
    }

    /// Whether no job will ever start again. One that is running may yet need another try.
    pub fn is_spent(&self) -> bool {
        let is_empty = || self.queued() + self.failed.len() + self.running() == 0;
        self.is_halted() || !self.is_open() && is_empty()
    }

    /// Why a run that is over has not done all its jobs.
    pub fn error(&self) -> Option<Error> {
        let is_complete = self.is_exhausted && self.finished() == self.posted;
        let failure = self.failure.as_ref().map(|(_, error)| error);
        failure.or(self.halt.as_ref().filter(|_| !is_complete)).cloned()
    }

    pub fn live_seats(&self) -> impl Iterator<Item = (usize, &Seat)> {
        self.seats.iter().enumerate().filter(|(_, seat)| !seat.is_retired)
    }

    fn window(&self) -> usize {
        self.window.unwrap_or(WINDOW_FACTOR * self.in_flight * self.seats.len())
    }

    fn has_seat_for(&self, ticket: &Ticket) -> bool {
        self.live_seats().any(|(seat, _)| ticket.may_run_on(seat))
    }
}
