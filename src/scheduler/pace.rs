//! How long a device takes for a job, from those that it has run.

use std::collections::VecDeque;

/// The estimate is the median of this many jobs, so that a slow start or an odd job is forgotten.
const SAMPLES: usize = 7;
/// An idle device is measured again after at most this many times its pace.
const LONGEST_TRUST: usize = 16;

/// Jobs in flight share their device, so each is charged an equal part of the time that passes.
/// All times are in seconds since the run began.
#[derive(Default)]
pub(super) struct Pace {
    /// What a job would have been charged, had it been in flight all along.
    meter: f64,
    updated: f64,
    /// When a job last ended, or one started on the idle device.
    front_since: f64,
    /// The jobs in flight, oldest first, each with the meter's reading at its start.
    running: Vec<(usize, f64)>,
    recent: VecDeque<f64>,
    median: Option<f64>,
    pub finished: usize,
    /// For how long it has had a job in flight.
    pub busy: f64,
}

impl Pace {
    pub fn start(&mut self, job: usize, now: f64) {
        self.advance(now);
        if self.running.is_empty() {
            self.front_since = now;
        }
        self.running.push((job, self.meter));
    }

    pub fn end(&mut self, job: usize, has_succeeded: bool, now: f64) {
        self.advance(now);
        let at = self.running.iter().position(|&(other, _)| other == job).expect("it was started");
        let (_, start) = self.running.remove(at);
        // A device that takes its jobs in turn spent all that time on this one, not an equal part.
        let charge = (self.meter - start).max(now - self.front_since);
        self.front_since = now;
        if has_succeeded {
            self.finished += 1;
            self.recent.truncate(SAMPLES - 1);
            self.recent.push_front(charge);
            let mut sorted = [0.0; SAMPLES];
            let sorted = &mut sorted[..self.recent.len()];
            sorted.copy_from_slice(self.recent.make_contiguous());
            sorted.sort_unstable_by(f64::total_cmp);
            self.median = Some(sorted[(sorted.len() - 1) / 2]);
        }
    }

    pub fn running(&self) -> usize {
        self.running.len()
    }

    pub fn is_measured(&self) -> bool {
        self.median.is_some()
    }

    /// Seconds a job. A device that is stuck on one looks slower the longer that lasts.
    pub fn estimate(&self, guess: f64, now: f64) -> f64 {
        let oldest = self.running.first().map_or(0.0, |(_, start)| self.meter_at(now) - start);
        self.median.unwrap_or(guess).max(oldest)
    }

    /// How long the jobs in flight will yet take, at `pace` seconds each.
    pub fn backlog(&self, pace: f64, now: f64) -> f64 {
        (self.running.len() as f64 * pace - (now - self.front_since).min(pace)).max(0.0)
    }

    /// Whether it has been idle for so long that its pace is in doubt. Fewer samples last less.
    pub fn is_stale(&self, now: f64) -> bool {
        let trust = self.finished.saturating_sub(1).min(LONGEST_TRUST) as f64;
        self.running.is_empty() && now - self.updated >= trust * self.median.unwrap_or(0.0)
    }

    fn meter_at(&self, now: f64) -> f64 {
        match self.running.len() {
            0 => self.meter,
            jobs => self.meter + (now - self.updated) / jobs as f64,
        }
    }

    fn advance(&mut self, now: f64) {
        if !self.running.is_empty() {
            self.busy += now - self.updated;
        }
        (self.meter, self.updated) = (self.meter_at(now), now);
    }
}
