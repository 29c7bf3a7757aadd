//! The order in which to pass blocks round: a small travelling salesman's problem.

use super::Topology;

/// The search tries the fastest links first, so when it stops here it has a good ring already.
const MAX_STEPS: usize = 20_000;

impl Topology {
    /// These devices in the order whose ring takes the least time to go round, as far as a bounded
    /// search can tell. The first stays first, and the given order stands unless another is faster.
    ///
    /// # Panics
    /// As [`Topology::link`].
    pub fn ring(&self, devices: &[usize]) -> Vec<usize> {
        let count = devices.len();
        if count < 3 {
            return devices.to_vec();
        }
        let cost = |from: usize, to: usize| self.cost(devices[from], devices[to]);
        let exits = (0..count).map(|from| {
            let others = (0..count).filter(|&to| to != from);
            let mut exits: Vec<_> = others.map(|to| (cost(from, to), to)).collect();
            exits.sort_unstable();
            exits
        });
        let mut search = Search {
            exits: exits.collect(),
            path: vec![0],
            best: (0..count).collect(),
            best_cost: (0..count).map(|from| cost(from, (from + 1) % count)).sum(),
            steps_left: MAX_STEPS,
        };
        search.extend(0, search.exits.iter().map(|exits| exits[0].0).sum());
        search.best.into_iter().map(|position| devices[position]).collect()
    }

    /// Whether these devices, in the order of their [ring](Topology::ring), exchange blocks sooner
    /// by passing them round it than by each sending to each. The bytes are the same either way,
    /// so the ring wins only where it avoids slow links altogether.
    pub(crate) fn prefers_ring(&self, ring: &[usize]) -> bool {
        let hops = ring.iter().zip(ring.iter().cycle().skip(1));
        let slowest_hop = hops.map(|(&from, &to)| self.cost(from, to)).max().unwrap_or(0);
        ring.iter().any(|&from| {
            let others = ring.iter().filter(|&&to| to != from);
            let to_each: u64 = others.map(|&to| self.cost(from, to)).sum();
            slowest_hop * (ring.len() as u64 - 1) < to_each
        })
    }

    /// Microseconds for a gigabyte: a whole number, so that ties are exact.
    fn cost(&self, from: usize, to: usize) -> u64 {
        let crossings = if self.obstacle(from, to).is_some() { 2 } else { 1 };
        crossings * u64::from((1e6 / self.link(from, to).bandwidth) as u32)
    }
}

/// Branch and bound over positions in the given list.
struct Search {
    /// For each position, the cost of going to each other one, cheapest first.
    exits: Vec<Vec<(u64, usize)>>,
    path: Vec<usize>,
    best: Vec<usize>,
    best_cost: u64,
    steps_left: usize,
}

impl Search {
    /// `bound` is the cost of the path to `last`, plus the cheapest exit of all not yet left.
    fn extend(&mut self, last: usize, bound: u64) {
        let is_full = self.path.len() == self.exits.len();
        for exit in 0..self.exits[last].len() {
            let (cost, next) = self.exits[last][exit];
            let bound = bound + cost - self.exits[last][0].0;
            if bound >= self.best_cost || self.steps_left == 0 {
                return;
            }
            if is_full && next == 0 {
                self.best.clone_from(&self.path);
                self.best_cost = bound;
            } else if !self.path.contains(&next) {
                self.steps_left -= 1;
                self.path.push(next);
                self.extend(next, bound);
                self.path.pop();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::topology::LinkKind;

    fn pcie_hops(topology: &Topology, ring: &[usize]) -> usize {
        let hops = ring.iter().zip(ring.iter().cycle().skip(1));
        hops.filter(|&(&from, &to)| topology.link(from, to).kind == LinkKind::Pcie).count()
    }

    #[test]
    fn ties_keep_the_given_order() {
        for order in [&[][..], &[2], &[3, 1], &[4, 0, 3, 1, 2]] {
            assert_eq!(Topology::switch(5).ring(order), order);
        }
        assert_eq!(Topology::two_islands(4).ring(&[1, 3, 2, 0]), [1, 3, 2, 0]);
    }

    #[test]
    fn a_ring_is_preferred_only_where_it_avoids_all_slow_links() {
        let presets = [Topology::switch, Topology::pcie, Topology::bridged_pairs, Topology::cube];
        let all: Vec<usize> = (0..8).collect();
        let preferred = presets.map(|preset| preset(8).prefers_ring(&preset(8).ring(&all)));
        assert_eq!(preferred, [false, false, false, true]);
    }

    #[test]
    fn a_ring_takes_as_few_slow_links_as_it_can() {
        let cases = [
            (Topology::cube(8), 0),
            (Topology::two_islands(32), 2),
            (Topology::bridged_pairs(32), 16),
        ];
        for (seed, (topology, fewest)) in (0..).zip(cases) {
            let sorted: Vec<usize> = (0..topology.devices.len()).collect();
            let mut given = sorted.clone();
            fastrand::Rng::with_seed(seed).shuffle(&mut given);
            let mut ring = topology.ring(&given);
            assert_eq!((ring[0], pcie_hops(&topology, &ring)), (given[0], fewest));
            ring.sort_unstable();
            assert_eq!(ring, sorted);
        }
    }
}
