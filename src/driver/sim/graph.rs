//! Captured work. Each stream of a capture becomes a branch, which replays in a lane of its own.

use std::sync::Arc;

use super::machine::State;
use super::order::{Clock, Point};
use super::work::Work;

pub(super) struct Capture {
    pub id: u64,
    /// A call has broken the rules, so that no graph can come of it.
    pub is_invalid: bool,
    /// The first is the stream that began the capture.
    branches: Vec<Branch>,
    nodes: Vec<Node>,
}

struct Branch {
    stream_lane: usize,
    /// The nodes that its next one follows. In these clocks a lane is a branch, and the steps of a
    /// node are its index in `nodes` plus one.
    clock: Clock,
}

struct Node {
    branch: usize,
    work: Arc<Work>,
    /// The last node of each other branch that it follows.
    after: Vec<usize>,
}

pub(super) struct Replay {
    /// For each branch.
    pub lanes: Vec<usize>,
    nodes: Vec<Node>,
}

impl Capture {
    pub fn begin(id: u64, lane: usize) -> Capture {
        let origin = Branch { stream_lane: lane, clock: Clock::default() };
        Capture { id, is_invalid: false, branches: vec![origin], nodes: Vec::new() }
    }

    /// The branch of the stream with this lane, if it takes part.
    pub fn branch(&self, lane: usize) -> Option<usize> {
        self.branches.iter().position(|branch| branch.stream_lane == lane)
    }

    pub fn clock(&self, branch: usize) -> Clock {
        self.branches[branch].clock.clone()
    }

    /// Makes the stream with this lane take part, and follow the nodes of `clock`.
    pub fn wait(&mut self, lane: usize, clock: &Clock) {
        match self.branch(lane) {
            Some(branch) => self.branches[branch].clock.join(clock),
            None => self.branches.push(Branch { stream_lane: lane, clock: clock.clone() }),
        }
    }

    pub fn add(&mut self, branch: usize, work: Arc<Work>) {
        let clock = &mut self.branches[branch].clock;
        let others = clock.points().filter(|point| point.lane != branch);
        let after = others.map(|point| point.steps as usize - 1).collect();
        self.nodes.push(Node { branch, work, after });
        clock.include(Point { lane: branch, steps: self.nodes.len() as u64 });
    }

    /// Whether the first stream has waited for all work of the others.
    pub fn is_joined(&self) -> bool {
        let origin = &self.branches[0].clock;
        self.branches
            .iter()
            .flat_map(|branch| branch.clock.points())
            .all(|point| origin.covers(point))
    }

    pub fn instantiate(self, state: &mut State) -> Replay {
        let lanes = self.branches.iter().map(|branch| {
            let stream = &state.lanes.all[branch.stream_lane];
            state.lanes.create(stream.device, stream.context)
        });
        Replay { lanes: lanes.collect(), nodes: self.nodes }
    }
}

impl Replay {
    /// Work whose memory or module has gone since it was captured.
    pub fn stale_work(&self) -> Option<&Work> {
        let mut all = self.nodes.iter().map(|node| &*node.work);
        all.find(|work| work.spans.iter().any(|span| span.block.is_freed()))
    }

    /// Runs after all that is in the lane `stream`, and after the previous launch.
    pub fn launch(&self, state: &mut State, stream: usize) {
        self.join(state, stream);
        for &lane in &self.lanes {
            state.lanes.follow(lane, stream);
        }
        let mut ends: Vec<(Point, Clock)> = Vec::with_capacity(self.nodes.len());
        for node in &self.nodes {
            let lane = self.lanes[node.branch];
            for (point, clock) in node.after.iter().map(|&earlier| &ends[earlier]) {
                state.lanes.wait(lane, *point, clock);
            }
            state.enqueue(lane, &node.work);
            ends.push((state.lanes.end(lane), state.lanes.all[lane].clock.clone()));
        }
        self.join(state, stream);
    }

    fn join(&self, state: &mut State, stream: usize) {
        for &lane in &self.lanes {
            state.lanes.follow(stream, lane);
        }
    }
}
