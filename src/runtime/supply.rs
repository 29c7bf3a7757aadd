//! Meets the planner's needs, which takes driver calls: memory, pinned rings and proved routes.
//! A steady state has none.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Options;
use super::engine::{Engine, Planner};
use super::host_memory::HostMemory;
use super::pending::observe;
use crate::error::{Error, Result};
use crate::plan::{ALIGNMENT, BlockId, Need, Owner, Path, RingId};
use crate::topology::{Reason, Route};
use crate::worker::{Crew, Prober, Workspace};

/// A ring that cannot be pinned even at this size is made of pageable memory.
const SMALLEST_PINNED_RING: u64 = 256 << 10;

pub(super) struct Supplier {
    staged: bool,
    staging_bytes: u64,
    prober: Prober,
    /// By pair, the lower device first.
    reasons: FxHashMap<(usize, usize), Reason>,
}

impl Supplier {
    pub fn new(crew: Arc<Crew>, options: &Options) -> Supplier {
        let prober = Prober::new(crew, options.probe_deadline);
        let Options { staged, staging_bytes, .. } = *options;
        Supplier { staged, staging_bytes, prober, reasons: FxHashMap::default() }
    }

    pub fn serve<R>(
        &mut self,
        engine: &Engine,
        mut plan: impl FnMut(&mut Planner) -> Result<R, Need>,
    ) -> Result<R> {
        let mut may_start_over = true;
        loop {
            match engine.with_planner(&mut plan)? {
                Ok(planned) => return Ok(planned),
                Err(Need::Path { from, to }) => _ = self.route(engine, from, to)?,
                Err(Need::Ring(ring)) => self.make_ring(engine, ring)?,
                Err(Need::Memory { device, bytes, keep }) => {
                    if self.make_room(engine, device, bytes, &keep)? {
                        continue;
                    }
                    if keep.is_empty() || !std::mem::take(&mut may_start_over) {
                        return Err(Error::OutOfMemory { device: Some(device), bytes });
                    }
                    // The call's own caches may be larger than it needs, or badly placed.
                    self.release_memory(engine, device)?;
                }
            }
        }
    }

    pub fn route(&mut self, engine: &Engine, a: usize, b: usize) -> Result<Reason> {
        let pair = (a.min(b), a.max(b));
        let reason = match self.reasons.get(&pair) {
            _ if a == b => Reason::SameCard,
            _ if self.staged => Reason::Forced,
            Some(known) => known.clone(),
            None => {
                let reason = self.prober.judge(a, b);
                self.reasons.extend((!self.prober.lacked_memory).then(|| (pair, reason.clone())));
                reason
            }
        };
        engine.with_planner(|planner| {
            for (from, to) in [(a, b), (b, a)] {
                let gigabytes_per_second = engine.crew.topology.link(from, to).bandwidth;
                let path = match reason.route() {
                    Route::Direct => Path::Direct { gigabytes_per_second },
                    Route::Staged => Path::Staged,
                };
                planner.set_path(from, to, path);
            }
        })?;
        Ok(reason)
    }

    /// Drops a device's caches, and gives the driver all that its buffers do not need.
    pub fn release_memory(&self, engine: &Engine, device: usize) -> Result<()> {
        engine.with_planner(|planner| planner.evict(device, u64::MAX, &[]))?;
        release_idle_memory(engine, device)
    }

    /// Pins what the system allows. Without any, copies are slower and still right.
    fn make_ring(&self, engine: &Engine, ring: RingId) -> Result<()> {
        let mut bytes = self.staging_bytes;
        let (address, owner) = loop {
            let pinned = engine
                .crew
                .prepare(ring.device, "pin memory", move |w| w.context.allocate_pinned(bytes));
            match pinned.wait() {
                Ok(address) => break (address, None),
                Err(error @ (Error::Fault { .. } | Error::Closed)) => return Err(error),
                Err(_) if bytes / 2 >= SMALLEST_PINNED_RING => bytes /= 2,
                Err(error) => {
                    tracing::warn!(
                        ring.device,
                        "copies will be slow, as nothing can be pinned: {error}"
                    );
                    let memory = HostMemory::<u8>::zeroed(bytes as usize)?;
                    break (memory.address(), Some(Arc::new(memory) as Owner));
                }
            }
        };
        engine.with_planner(|planner| planner.set_ring(ring, address, bytes, owner))
    }

    /// Tries ever dearer ways to fit a block into a device's pool. Returns whether one worked.
    fn make_room(
        &self,
        engine: &Engine,
        device: usize,
        bytes: u64,
        keep: &[BlockId],
    ) -> Result<bool> {
        let topology = &engine.crew.topology;
        if bytes > engine.memory_limit(device) {
            return Ok(false);
        }
        let has_room = || engine.with_planner(|planner| planner.has_room(device, bytes));
        let fits = || Ok::<_, Error>(has_room()? || self.grow(engine, device, bytes)?);
        if fits()? {
            return Ok(true);
        }
        // The device's own pool first, and then those that share its card.
        let others = (0..topology.devices.len()).filter(|&other| other != device);
        for pool in [device].into_iter().chain(others.filter(|&d| topology.same_card(d, device))) {
            loop {
                let evicted = engine.with_planner(|planner| planner.evict(pool, bytes, keep))?;
                if has_room()? {
                    return Ok(true);
                }
                wait_for_released_memory(engine, pool)?;
                if has_room()? {
                    return Ok(true);
                }
                release_idle_memory(engine, pool)?;
                if fits()? {
                    return Ok(true);
                }
                if !evicted {
                    break;
                }
            }
        }
        Ok(false)
    }

    /// Asks the driver for a roomy segment, or else for just enough.
    fn grow(&self, engine: &Engine, device: usize, bytes: u64) -> Result<bool> {
        let (roomy, reserved) = engine.with_planner(|planner| {
            (planner.next_segment_bytes(device, bytes), planner.reserved_bytes(device))
        })?;
        let mut sizes = vec![roomy, bytes.next_multiple_of(ALIGNMENT)];
        sizes.dedup();
        sizes.retain(|size| reserved + size <= engine.memory_limit(device));
        let headroom = engine.options[device].headroom_on(&engine.crew.topology.devices[device]);
        for size in sizes {
            let allocate = move |worker: &mut Workspace| match worker.context.available_memory()? {
                available if available.saturating_sub(headroom) >= size => {
                    worker.context.allocate(size)
                }
                _ => Err(Error::OutOfMemory { device: Some(device), bytes: size }),
            };
            match engine.crew.prepare(device, "allocate", allocate).wait() {
                Ok(address) => {
                    let segment = address..address + size;
                    return engine.with_planner(|p| p.add_segment(device, segment)).map(|()| true);
                }
                Err(Error::OutOfMemory { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(false)
    }
}

fn wait_for_released_memory(engine: &Engine, device: usize) -> Result<()> {
    let idle = observe(
        || (),
        |observer| engine.with_planner(|planner| planner.watch_released(device, observer)),
    );
    // Memory is as idle after a failure as after a success.
    match idle.block() {
        Err(Error::Closed) => Err(Error::Closed),
        _ => Ok(()),
    }
}

/// Gives the driver back the segments of a pool that hold nothing.
fn release_idle_memory(engine: &Engine, device: usize) -> Result<()> {
    wait_for_released_memory(engine, device)?;
    let idle = engine.with_planner(|planner| planner.remove_idle_segments(device))?;
    let free = move |worker: &mut Workspace| {
        idle.into_iter().try_for_each(|address| worker.context.free(address))
    };
    engine.crew.call(device, free).wait()
}
