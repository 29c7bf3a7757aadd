//! The queue behind each stream, and behind each branch of a graph.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use super::order::{Clock, Point};
use super::work::Work;

pub(super) enum Step {
    Wait(Point),
    /// An event's record, with a place for the time if it is timed.
    Mark(Option<Arc<OnceLock<Instant>>>),
    Work(Arc<Work>),
}

/// What is happening to the work at the front of a lane.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Status {
    /// There is none, or it may not start.
    #[default]
    Idle,
    Ready,
    /// A thread has taken it.
    Taken,
    /// That thread is moving its bytes.
    Copying,
    Hung,
}

/// What a lane may do with its steps.
#[derive(PartialEq, Eq)]
pub(super) enum Pace {
    Run,
    Hold,
    /// Skip the work and keep the waits, so that whoever waits for this lane is released in order.
    Drain,
}

#[derive(Default)]
pub(super) struct Lane {
    pub device: usize,
    /// The id of the context whose work it runs.
    pub context: u64,
    pub status: Status,
    /// What its next step follows.
    pub clock: Clock,
    /// No handle names it any more. Its steps go on.
    pub is_released: bool,
    pub is_abandoned: bool,
    /// Its context is gone.
    pub is_closed: bool,
    queue: VecDeque<Step>,
    ended: u64,
}

#[derive(Default)]
pub(super) struct Lanes {
    pub all: Vec<Lane>,
    /// The lanes whose status is `Ready`, oldest first.
    pub ready: VecDeque<usize>,
}

impl Lanes {
    /// Takes over a spent lane if there is one, to keep clocks short. Its count of steps goes on,
    /// so old points stay true.
    pub fn create(&mut self, device: usize, context: u64) -> usize {
        let spent = self.all.iter().position(|lane| lane.is_released && lane.queue.is_empty());
        let index = spent.unwrap_or_else(|| {
            self.all.push(Lane::default());
            self.all.len() - 1
        });
        self.all[index] = Lane { device, context, ended: self.all[index].ended, ..Lane::default() };
        index
    }

    pub fn push(&mut self, index: usize, step: Step) -> Point {
        self.all[index].queue.push_back(step);
        let end = self.end(index);
        self.all[index].clock.include(end);
        end
    }

    /// Makes a lane wait for `point`, which follows all that `clock` covers.
    pub fn wait(&mut self, index: usize, point: Point, clock: &Clock) {
        self.push(index, Step::Wait(point));
        self.all[index].clock.join(clock);
    }

    /// Makes a lane wait for all that has been enqueued in `other`.
    pub fn follow(&mut self, index: usize, other: usize) {
        self.wait(index, self.end(other), &self.all[other].clock.clone());
    }

    /// The end of all that has been enqueued in a lane.
    pub fn end(&self, index: usize) -> Point {
        let lane = &self.all[index];
        Point { lane: index, steps: lane.ended + lane.queue.len() as u64 }
    }

    pub fn has_reached(&self, point: Point) -> bool {
        self.all[point.lane].ended >= point.steps
    }

    /// Hands out the work of the lane at this position among the ready ones.
    pub fn take(&mut self, position: usize) -> Option<(usize, Arc<Work>)> {
        let index = self.ready.remove(position)?;
        let lane = &mut self.all[index];
        let Step::Work(work) = lane.queue.front()? else { return None };
        lane.status = Status::Taken;
        Some((index, work.clone()))
    }

    /// Ends the step at the front of a lane.
    pub fn finish(&mut self, index: usize) {
        let lane = &mut self.all[index];
        lane.queue.pop_front();
        lane.ended += 1;
        lane.status = Status::Idle;
    }

    /// Takes every step that needs no thread, and finds the work that is ready for one.
    pub fn advance(&mut self, pace: impl Fn(&Lane) -> Pace) {
        let mut has_moved = true;
        while std::mem::take(&mut has_moved) {
            for index in 0..self.all.len() {
                while !self.all[index].queue.is_empty() && self.step(index, pace(&self.all[index]))
                {
                    self.finish(index);
                    has_moved = true;
                }
            }
        }
    }

    /// Whether the step at the front of a lane is over.
    fn step(&mut self, index: usize, pace: Pace) -> bool {
        let lane = &self.all[index];
        match (&lane.queue[0], lane.status, pace) {
            (_, _, Pace::Hold) => false,
            (Step::Wait(point), ..) => self.has_reached(*point),
            (Step::Mark(time), ..) => {
                if let Some(time) = time {
                    time.get_or_init(Instant::now);
                }
                true
            }
            (Step::Work(_), Status::Idle | Status::Ready | Status::Hung, Pace::Drain) => {
                self.ready.retain(|&ready| ready != index);
                true
            }
            (Step::Work(_), Status::Idle, Pace::Run) => {
                self.all[index].status = Status::Ready;
                self.ready.push_back(index);
                false
            }
            (Step::Work(_), ..) => false,
        }
    }
}
