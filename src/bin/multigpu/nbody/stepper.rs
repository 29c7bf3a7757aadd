//! Takes steps in batches: long enough that the devices never wait for the host, and short enough
//! for a live progress bar and a prompt stop.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use multigpu::algorithm::Peers;
use multigpu::nbody::{Error, System};

use super::interrupt::Interrupt;
use crate::job::Ranks;

const BATCH_TIME: Duration = Duration::from_millis(100);
/// The first batches are too short to time well, so a batch grows by no more than this factor.
const MOST_GROWTH: u64 = 8;

pub struct Stepper {
    /// The steps that have finished.
    pub done: u64,
    /// The time that they took, and nothing else.
    pub time: Duration,
    /// Hidden unless standard error is a terminal, and cleared when dropped.
    pub progress: ProgressBar,
    /// The status to exit with, if a signal to any rank has ended the run.
    pub stopped: Option<u8>,
    ranks: Ranks,
    batch: u64,
}

impl Stepper {
    pub fn new(steps: u64, ranks: Ranks) -> Self {
        let style =
            ProgressStyle::with_template("{wide_bar} step {human_pos} of {human_len}, {eta} left");
        let progress = ProgressBar::new(steps).with_style(style.expect("the template is valid"));
        Self { done: 0, time: Duration::ZERO, progress, stopped: None, ranks, batch: 1 }
    }

    /// Steps until `goal` steps are done in all, or a signal comes.
    pub fn advance(
        &mut self,
        system: &mut System<Ranks>,
        goal: u64,
        interrupt: &Interrupt,
    ) -> Result<(), Error> {
        while self.done < goal {
            // All ranks must take the same steps.
            let wishes = self
                .ranks
                .exchange(&[[self.batch, interrupt.status().unwrap_or(0).into()]])?
                .concat();
            self.stopped =
                wishes.iter().map(|&[_, status]| status as u8).find(|&status| status != 0);
            if self.stopped.is_some() {
                break;
            }
            let steps = wishes[0][0].min(goal - self.done);
            let start = Instant::now();
            (0..steps).try_for_each(|_| system.step())?;
            system.wait()?;
            let took = start.elapsed();
            self.done += steps;
            self.time += took;
            self.batch = next_batch(steps, took);
            self.progress.set_position(self.done);
        }
        Ok(())
    }
}

impl Drop for Stepper {
    fn drop(&mut self) {
        self.progress.finish_and_clear();
    }
}

fn next_batch(steps: u64, took: Duration) -> u64 {
    let fitting = steps as f64 * BATCH_TIME.div_duration_f64(took);
    (fitting as u64).clamp(1, steps.saturating_mul(MOST_GROWTH))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn batches_settle_at_a_tenth_of_a_second() {
        let settled =
            |step: Duration| (0..9).fold(1, |batch, _| next_batch(batch, step * batch as u32));
        assert_eq!(settled(Duration::from_micros(150)), 666);
        assert_eq!(settled(Duration::from_secs(3)), 1);
        assert_eq!(next_batch(1, Duration::ZERO), MOST_GROWTH);
    }
}
