//! Who meets whom, where, and in what order. Pure logic over a list of participants.
//!
//! Each shard travels as two halves, one behind the other. While a participant computes on one
//! half, the one before leaves with its finished sums and the one after arrives: hence three slots.
//! The steps are right when run one after another, and are listed so that they can overlap.

use std::ops::Range;

/// Which pairs of blocks meet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pairing {
    /// Every block visits every other shard, so a kernel computes for the home side only.
    OneSided,
    /// Two items meet on one device only, so a kernel computes for both. Half the work and hops.
    EachPairOnce,
}

/// How many half shards a participant holds besides its own shard.
pub(crate) const VISITOR_SLOTS: usize = 3;

/// Sums have a slot for each visitor, and one for each of the two halves that come home.
pub(crate) const SUM_SLOTS: usize = VISITOR_SLOTS + 2;

/// The owner of a shard.
#[derive(Clone, Debug)]
pub(crate) struct Participant {
    /// What the steps call it.
    pub id: usize,
    /// Its shard, in indices of the whole array.
    pub items: Range<usize>,
}

/// Some items, or their sums, at one participant.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    pub at: usize,
    /// The slot at whose start they lie, or `None` within their own shard.
    pub slot: Option<usize>,
    pub items: Range<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    /// Computes on a home block and a visitor, or on the pairs within the home block.
    Meet { home: Place, visitor: Option<Place> },
    /// Copies items.
    Pass { from: Place, to: Place },
    /// Starts a visitor's sums at zero.
    Clear(Place),
    /// Copies sums.
    Carry { from: Place, to: Place },
    /// Adds sums that have come home to those that stayed.
    Merge { from: Place, into: Place },
}

/// The steps by which all items of `ring` meet. Blocks pass from each participant to the next, and
/// shards are only cut at a multiple of `granule` from their start.
pub(crate) fn schedule(ring: &[Participant], pairing: Pairing, granule: usize) -> Vec<Step> {
    let members: Vec<_> = ring.iter().filter(|member| !member.items.is_empty()).collect();
    let ring = Ring { members, pairing, granule };
    let everyone = 0..ring.members.len();
    let journeys: Vec<_> = (0..2)
        .flat_map(|half| everyone.clone().map(move |owner| (owner, half)))
        .map(|(owner, half)| ring.journey(owner, half))
        .filter(|journey| !journey.stops.is_empty())
        .collect();

    let mut steps = Vec::new();
    let carries = pairing == Pairing::EachPairOnce;
    for Journey { home, stops, .. } in &journeys {
        steps.push(Step::Pass { from: home.clone(), to: stops[0].visitor.clone() });
        steps.extend(carries.then(|| Step::Clear(stops[0].visitor.clone())));
    }

    // Work within a shard needs no copy: some of it hides the first hop, and the rest the last.
    let (early, late): (Vec<_>, Vec<_>) = everyone.map(|owner| ring.own_work(owner)).unzip();
    steps.extend(early);
    for tick in 0..2 * ring.rounds() {
        let (round, half) = (tick / 2, tick % 2);
        let moving = journeys.iter().filter(|j| j.half == half && round < j.stops.len());
        steps.extend(moving.clone().map(|journey| {
            let Stop { host, visitor } = journey.stops[round].clone();
            Step::Meet { home: host, visitor: Some(visitor) }
        }));
        for journey in moving {
            let from = journey.stops[round].visitor.clone();
            let next = journey.stops.get(round + 1).map(|stop| stop.visitor.clone());
            steps.extend(next.clone().map(|to| Step::Pass { from: from.clone(), to }));
            let to = next.unwrap_or_else(|| journey.homecoming());
            steps.extend(carries.then_some(Step::Carry { from, to }));
        }
    }
    steps.extend(late.into_iter().flatten());
    if carries {
        let merge = |j: &Journey| Step::Merge { from: j.homecoming(), into: j.home.clone() };
        steps.extend(journeys.iter().map(merge));
    }
    steps
}

/// The participants that have items, known here by their position.
struct Ring<'a> {
    members: Vec<&'a Participant>,
    pairing: Pairing,
    granule: usize,
}

/// The way of one half shard.
struct Journey {
    home: Place,
    half: usize,
    stops: Vec<Stop>,
}

#[derive(Clone)]
struct Stop {
    host: Place,
    visitor: Place,
}

impl Journey {
    fn homecoming(&self) -> Place {
        Place { slot: Some(VISITOR_SLOTS + self.half), ..self.home.clone() }
    }
}

impl Ring<'_> {
    fn rounds(&self) -> usize {
        match self.pairing {
            Pairing::OneSided => self.members.len().saturating_sub(1),
            Pairing::EachPairOnce => self.members.len() / 2,
        }
    }

    fn whole(&self, owner: usize) -> Place {
        Place { at: self.members[owner].id, slot: None, items: self.members[owner].items.clone() }
    }

    /// The second half is empty if the shard is one granule or less.
    fn halves(&self, owner: usize) -> [Place; 2] {
        let whole = self.whole(owner);
        let Range { start, end } = whole.items;
        let middle =
            start + (end - start).div_ceil(2).next_multiple_of(self.granule).min(end - start);
        [start..middle, middle..end].map(|items| Place { items, ..whole })
    }

    fn journey(&self, owner: usize, half: usize) -> Journey {
        let count = self.members.len();
        let home = self.halves(owner)[half].clone();
        let stop = |round: usize| {
            let position = (owner + round + 1) % count;
            // Opposite participants visit each other at once. The earlier takes the later's first
            // half, and the later meets its own second half with all of the earlier.
            let opposite = self.pairing == Pairing::EachPairOnce && 2 * (round + 1) == count;
            let host = match (opposite, position < owner) {
                (true, true) if half == 1 => return None,
                (true, false) => self.halves(position)[1].clone(),
                _ => self.whole(position),
            };
            let slot = Some((2 * round + half) % VISITOR_SLOTS);
            let visitor = Place { at: host.at, slot, items: home.items.clone() };
            (!host.items.is_empty() && !home.items.is_empty()).then_some(Stop { host, visitor })
        };
        let stops = (0..self.rounds()).map_while(stop).collect();
        Journey { home, half, stops }
    }

    /// The meetings within a shard: one before the visitors come, and any that wait until they left.
    fn own_work(&self, owner: usize) -> (Step, Vec<Step>) {
        let within = |home| Step::Meet { home, visitor: None };
        let [first, second] = self.halves(owner);
        if self.pairing == Pairing::OneSided || self.rounds() == 0 || second.items.is_empty() {
            return (within(self.whole(owner)), Vec::new());
        }
        let across = Step::Meet { home: first.clone(), visitor: Some(second.clone()) };
        (within(first), vec![across, within(second)])
    }
}

#[cfg(test)]
mod tests;
