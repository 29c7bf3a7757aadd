//! All that a simulator's contexts and threads share, behind one lock.

use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::crew::Crew;
use super::fault::Faults;
use super::graph::Capture;
use super::lanes::{Lane, Lanes, Pace, Step};
use super::memory::{Block, Memory};
use super::module::Console;
use super::order::{Clock, History, Point, Use};
use super::report::Report;
use super::work::Work;
use crate::driver::Event;
use crate::error::Error;
use crate::topology::Topology;

pub(super) struct Machine {
    state: Mutex<State>,
    /// Wakes a thread of the crew.
    pub work_is_ready: Condvar,
    /// Wakes calls that block.
    pub progress: Condvar,
    /// Cuts delays short.
    pub lane_is_dead: Condvar,
}

pub(super) struct State {
    pub topology: Topology,
    pub devices: Vec<Device>,
    /// The open contexts by id, with their devices.
    pub contexts: HashMap<u64, (usize, Arc<Console>)>,
    pub events: HashMap<Event, EventState>,
    pub captures: Vec<Capture>,
    pub lanes: Lanes,
    pub memory: Memory,
    pub crew: Crew,
    pub faults: Faults,
    pub random: Option<fastrand::Rng>,
    pub report: Report,
    /// What any thread of the host has learnt to have ended. All later work follows it.
    pub host: Clock,
    history: History,
    last_id: u64,
}

#[derive(Clone)]
pub(super) struct Device {
    pub holds: usize,
    /// How many times as long its kernels take.
    pub slowdown: f64,
    /// What ended its card.
    pub fault: Option<Error>,
}

pub(super) struct EventState {
    pub context: u64,
    pub device: usize,
    pub is_timed: bool,
    pub record: Option<Record>,
}

/// The latest record of an event.
#[derive(Clone)]
pub(super) enum Record {
    Live {
        point: Point,
        clock: Clock,
        time: Option<Arc<OnceLock<Instant>>>,
    },
    /// In the capture of this id, whose branches stand in for lanes.
    Captured {
        capture: u64,
        clock: Clock,
    },
}

impl Machine {
    pub fn new(topology: Topology) -> Machine {
        let devices = topology.devices.len();
        let state = State {
            topology,
            devices: vec![Device { holds: 0, slowdown: 1.0, fault: None }; devices],
            contexts: HashMap::new(),
            events: HashMap::new(),
            captures: Vec::new(),
            lanes: Lanes::default(),
            memory: Memory::new(),
            crew: Crew::default(),
            faults: Faults::default(),
            random: None,
            report: Report::new(devices),
            host: Clock::default(),
            history: History::default(),
            last_id: 0,
        };
        let (work_is_ready, progress, lane_is_dead) = Default::default();
        Machine { state: Mutex::new(state), work_is_ready, progress, lane_is_dead }
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Follows every change that may let a lane go on.
    pub fn dispatch(self: &Arc<Self>, state: &mut State) {
        state.advance();
        if !state.lanes.ready.is_empty() {
            state.crew.wake(self);
        }
        self.progress.notify_all();
    }

    /// Ends the card of `device`. The first cause is kept.
    pub fn latch(
        self: &Arc<Self>,
        state: &mut State,
        device: usize,
        cause: String,
        by_kernel: bool,
    ) {
        let fault = Error::Fault { device, cause, by_kernel };
        for (other, slot) in state.devices.iter_mut().enumerate() {
            if state.topology.same_card(device, other) {
                slot.fault.get_or_insert_with(|| fault.clone());
            }
        }
        for (other, console) in state.contexts.values() {
            if state.topology.same_card(device, *other) {
                console.stop.store(true, Ordering::Relaxed);
            }
        }
        self.lane_is_dead.notify_all();
        self.dispatch(state);
    }
}

impl State {
    /// A number for a handle. None is used twice, so a stale handle is always noticed.
    pub fn new_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    pub fn pace(&self, lane: usize) -> Pace {
        pace(&self.devices, &self.lanes.all[lane])
    }

    pub fn advance(&mut self) {
        self.lanes.advance(|lane| pace(&self.devices, lane));
    }

    /// Bytes that could still be allocated on the card of `device`.
    pub fn available_memory(&self, device: usize) -> u64 {
        let on_card =
            (0..self.devices.len()).filter(|&other| self.topology.same_card(device, other));
        let used = on_card.map(|other| self.report.device_bytes[other].live).sum();
        self.topology.devices[device].memory_bytes.saturating_sub(used)
    }

    /// Enqueues work, and reports it if earlier work conflicts with it and may not have ended.
    pub fn enqueue(&mut self, lane: usize, work: &Arc<Work>) {
        let mut before = self.lanes.all[lane].clock.clone();
        before.join(&self.host);
        let end = self.lanes.push(lane, Step::Work(work.clone()));
        // A kernel's views may overlap, and the two ends of a copy may not.
        let may_overlap_itself = work.ends().is_none();
        let is_ordered = |old: &Use| {
            before.covers(old.end)
                || self.devices[old.device].fault.is_some()
                || (old.end == end && may_overlap_itself)
        };
        for span in &work.spans {
            let new = Use { end, mode: span.mode, device: work.device, work: work.name.clone() };
            let mut conflict = None;
            for row in span.shape.rows() {
                conflict = conflict.or(self.history.add(row, &new, is_ordered));
            }
            if let Some(old) = conflict {
                let offset = span.shape.start - span.block.addresses.start;
                self.report.violation(format!(
                    "no fence orders {new} after {old}; it starts at byte {offset} of {}",
                    span.block
                ));
            }
        }
        self.history.tidy(&self.host);
    }

    /// Frees a block, and reports it if work uses it that `has_ended` does not vouch for.
    pub fn release(&mut self, block: &Block, has_ended: impl Fn(&State, Point) -> bool) {
        let is_pending =
            |old: &Use| !has_ended(self, old.end) && self.devices[old.device].fault.is_none();
        if let Some(user) = self.history.find(&block.addresses, is_pending) {
            self.report.violation(format!("{block} was freed before the end of {user}"));
        }
        self.history.forget(block.addresses.clone());
        self.memory.remove(block);
    }
}

fn pace(devices: &[Device], lane: &Lane) -> Pace {
    let device = &devices[lane.device];
    if lane.is_closed || device.fault.is_some() {
        Pace::Drain
    } else if device.holds > 0 {
        Pace::Hold
    } else {
        Pace::Run
    }
}
