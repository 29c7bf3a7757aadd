//! Finds out whether copies between two devices really arrive. Drivers have been seen to accept
//! peer copies and deliver zeros, garbage or nothing at all.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use super::Crew;
use crate::driver::{Event, Stream};
use crate::error::Error;
use crate::plan::{Place, Space, Transfer};
use crate::topology::Reason;

/// The driver moves small and large copies by different means.
const SIZES: [u64; 2] = [4 << 10, 4 << 20];
const POLL_INTERVAL: Duration = Duration::from_micros(50);

/// A stream and memory that only probes use. They are kept, since freeing stalls the card.
#[derive(Clone, Copy)]
struct Kit {
    stream: Stream,
    event: Event,
    memory: Place,
}

pub(crate) struct Prober {
    crew: Arc<Crew>,
    deadline: Duration,
    kits: Vec<Option<Kit>>,
    /// No two trials send the same pattern, so what an earlier one left cannot pass.
    patterns: fastrand::Rng,
    /// Whether the last verdict came from a lack of memory, which may pass.
    pub lacked_memory: bool,
}

impl Prober {
    pub fn new(crew: Arc<Crew>, deadline: Duration) -> Prober {
        let kits = vec![None; crew.stations.len()];
        Prober { crew, deadline, kits, patterns: fastrand::Rng::with_seed(1), lacked_memory: false }
    }

    /// Why a pair is direct or staged, both ways.
    pub fn judge(&mut self, a: usize, b: usize) -> Reason {
        let same_card = self.crew.topology.same_card(a, b);
        self.lacked_memory = false;
        let (began, fault) = (Instant::now(), self.find_fault(a, b, same_card));
        self.crew.add_start_up(a, "probe a route", began);
        match fault {
            Ok(()) if same_card => Reason::SameCard,
            Ok(()) => Reason::Probed,
            Err(reason) => {
                tracing::warn!(a, b, "copies between these devices are staged: {reason}");
                reason
            }
        }
    }

    fn find_fault(&mut self, a: usize, b: usize, same_card: bool) -> Result<(), Reason> {
        self.crew.topology.obstacle(a, b).map_or(Ok(()), Err)?;
        for (device, peer) in [(a, b), (b, a)].into_iter().filter(|_| !same_card) {
            let enabled = self.crew.call(device, move |worker| worker.context.enable_peer(peer));
            enabled.wait().map_err(|error| Reason::EnableFailed(error.to_string()))?;
        }
        for bytes in SIZES {
            self.trial(a, b, bytes)?;
            self.trial(b, a, bytes)?;
        }
        Ok(())
    }

    fn trial(&mut self, from: usize, to: usize, bytes: u64) -> Result<(), Reason> {
        let (source, target) = (self.kit(from)?.memory, self.kit(to)?.memory);
        let mut sent: Vec<u64> = (0..bytes / 8).map(|_| self.patterns.u64(..)).collect();
        let mut arrived = vec![0; sent.len()];
        let host = |words: &mut [u64]| Place {
            space: Space::Host,
            address: words.as_mut_ptr().expose_provenance() as u64,
        };
        let hops = [
            (from, host(&mut sent), source),
            (from, source, target),
            (to, target, host(&mut arrived)),
        ];
        for (device, start, end) in hops {
            if let Err(reason) = self.copy(device, Transfer::contiguous(start, end, bytes)) {
                // The copy may yet happen, so nothing that it touches is used or freed again.
                self.abandon(device, [from, to]);
                if start.space == Space::Host || end.space == Space::Host {
                    std::mem::forget((sent, arrived));
                }
                return Err(reason);
            }
        }
        if sent == arrived { Ok(()) } else { Err(Reason::Corrupted) }
    }

    /// Runs a copy to its end, without holding up the worker.
    fn copy(&mut self, device: usize, transfer: Transfer) -> Result<(), Reason> {
        let Kit { stream, event, .. } = self.kit(device)?;
        let enqueued = self.crew.call(device, move |worker| {
            // SAFETY: `trial` owns both ends, and keeps them until the copy has ended or for ever.
            unsafe { worker.context.copy(stream, &transfer)? };
            worker.context.record(event, stream)
        });
        enqueued.wait().map_err(failed)?;
        let start = Instant::now();
        loop {
            // Read first: a worker that was slow to answer is not a link that hangs.
            let is_late = start.elapsed() > self.deadline;
            let ended = self.crew.call(device, move |worker| worker.context.is_complete(event));
            match ended.wait().map_err(failed)? {
                true => return Ok(()),
                false if is_late => return Err(Reason::TimedOut),
                false => thread::sleep(POLL_INTERVAL.max(start.elapsed() / 8)),
            }
        }
    }

    fn kit(&mut self, device: usize) -> Result<Kit, Reason> {
        if let Some(kit) = self.kits[device] {
            return Ok(kit);
        }
        let made = self.crew.call(device, move |worker| {
            let context = &mut worker.context;
            let memory =
                Place { space: Space::Device(device), address: context.allocate(SIZES[1])? };
            Ok(Kit {
                memory,
                stream: context.create_stream()?,
                event: context.create_event(false)?,
            })
        });
        let made = made.wait();
        self.lacked_memory |= matches!(made, Err(Error::OutOfMemory { .. }));
        Ok(*self.kits[device].insert(made.map_err(failed)?))
    }

    /// Gives up the kits of a pair, after a copy in the stream of `stuck` did not end.
    fn abandon(&mut self, stuck: usize, pair: [usize; 2]) {
        if let Some(Kit { stream, .. }) = self.kits[stuck] {
            _ = self
                .crew
                .call(stuck, move |worker| {
                    worker.context.abandon(stream);
                    Ok(())
                })
                .wait();
        }
        pair.into_iter().for_each(|device| self.kits[device] = None);
    }
}

fn failed(error: Error) -> Reason {
    Reason::ProbeFailed(error.to_string())
}
