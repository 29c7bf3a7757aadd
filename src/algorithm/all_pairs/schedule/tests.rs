//! Runs schedules on a model in which a sum is the list of the items that were met.

use std::collections::HashMap;

use super::*;

const PAIRINGS: [Pairing; 2] = [Pairing::OneSided, Pairing::EachPairOnce];

fn participants(lens: &[usize]) -> Vec<Participant> {
    let mut end = 0;
    let shard = |(id, len): (usize, &usize)| {
        end += len;
        Participant { id, items: end - len..end }
    };
    lens.iter().enumerate().map(shard).collect()
}

#[derive(Default)]
struct Model {
    /// What each slot holds.
    items: HashMap<(usize, Option<usize>), Range<usize>>,
    /// By participant, slot and item.
    sums: HashMap<(usize, Option<usize>, usize), Vec<usize>>,
}

impl Model {
    fn sum(&mut self, place: &Place, item: usize) -> &mut Vec<usize> {
        self.sums.get_mut(&(place.at, place.slot, item)).expect("the sums are there")
    }

    fn set_sums(&mut self, place: &Place, sums: Vec<Vec<usize>>) {
        self.sums.retain(|key, _| (key.0, key.1) != (place.at, place.slot));
        self.sums.extend(place.items.clone().map(|item| (place.at, place.slot, item)).zip(sums));
    }

    fn sums_of(&mut self, place: &Place) -> Vec<Vec<usize>> {
        place.items.clone().map(|item| self.sum(place, item).clone()).collect()
    }

    fn assert_holds(&self, place: &Place) {
        let held = &self.items[&(place.at, place.slot)];
        assert!(
            !place.items.is_empty()
                && held.start <= place.items.start
                && place.items.end <= held.end
        );
    }

    fn meet(&mut self, place: &Place, other: &Place) {
        self.assert_holds(place);
        self.assert_holds(other);
        assert_eq!(place.at, other.at);
        place.items.clone().for_each(|item| self.sum(place, item).extend(other.items.clone()));
    }

    fn run(&mut self, step: &Step, pairing: Pairing) {
        match step {
            Step::Meet { home, visitor } => {
                self.meet(home, visitor.as_ref().unwrap_or(home));
                if let (Some(visitor), Pairing::EachPairOnce) = (visitor, pairing) {
                    self.meet(visitor, home);
                }
            }
            Step::Pass { from, to } => {
                self.assert_holds(from);
                assert!(to.slot.unwrap() < VISITOR_SLOTS);
                self.items.insert((to.at, to.slot), from.items.clone());
            }
            Step::Clear(place) => self.set_sums(place, vec![Vec::new(); place.items.len()]),
            Step::Carry { from, to } => {
                assert!(to.slot.unwrap() < SUM_SLOTS);
                let sums = self.sums_of(from);
                self.set_sums(to, sums);
            }
            Step::Merge { from, into } => {
                assert_eq!(from.at, into.at);
                for (item, sum) in into.items.clone().zip(self.sums_of(from)) {
                    self.sum(into, item).extend(sum);
                }
            }
        }
    }
}

#[test]
fn every_item_meets_every_item_once() {
    let mut random = fastrand::Rng::with_seed(1);
    for case in 0..400 {
        let lens: Vec<_> = (0..case % 10).map(|_| random.usize(..9)).collect();
        let mut ring = participants(&lens);
        random.shuffle(&mut ring);
        let (pairing, granule) = (PAIRINGS[case / 10 % 2], random.usize(1..5));
        let home =
            |member: &Participant| Place { at: member.id, slot: None, items: member.items.clone() };

        let mut model = Model::default();
        for member in &ring {
            model.items.insert((member.id, None), member.items.clone());
            model.run(&Step::Clear(home(member)), pairing);
        }
        schedule(&ring, pairing, granule).iter().for_each(|step| model.run(step, pairing));

        let all: Vec<_> = (0..lens.iter().sum()).collect();
        for mut sum in ring.iter().flat_map(|member| model.sums_of(&home(member))) {
            sum.sort_unstable();
            assert_eq!(sum, all, "{ring:?}, {pairing:?}, granule {granule}");
        }
    }
}

#[test]
fn equal_shards_get_equal_work() {
    for count in 1..=9 {
        let mut pairs = vec![0; count];
        for step in schedule(&participants(&vec![8; count]), Pairing::EachPairOnce, 1) {
            if let Step::Meet { home, visitor } = step {
                let len = home.items.len();
                pairs[home.at] +=
                    visitor.map_or(len * len / 2, |visitor| len * visitor.items.len());
            }
        }
        assert_eq!(pairs, vec![8 * 8 * count / 2; count]);
    }
}

#[test]
fn blocks_are_cut_at_granules_and_go_to_the_next_neighbour() {
    for pairing in PAIRINGS {
        for step in schedule(&participants(&[12, 20, 4, 8, 16, 7]), pairing, 4) {
            match step {
                Step::Meet { home, visitor } => {
                    assert!(
                        visitor.into_iter().chain([home]).all(|place| place.items.start % 4 == 0)
                    );
                }
                Step::Pass { from, to } => assert_eq!(to.at, (from.at + 1) % 6),
                _ => {}
            }
        }
    }
}

/// A copy is hidden if its target has another meeting to compute between the copy and its use.
#[test]
fn every_copy_has_a_meeting_to_hide_behind() {
    for (count, pairing) in (2..=8).flat_map(|count| PAIRINGS.map(|pairing| (count, pairing))) {
        let steps = schedule(&participants(&vec![8; count]), pairing, 1);
        for (index, step) in steps.iter().enumerate() {
            let (Step::Pass { to, .. } | Step::Carry { to, .. }) = step else { continue };
            let next = steps[index..].iter().find_map(|later| match later {
                Step::Meet { home, visitor } if home.at == to.at => Some(visitor.as_ref()),
                _ => None,
            });
            assert_ne!(
                next.expect("a meeting follows"),
                Some(to),
                "{count} participants, {step:?}"
            );
        }
    }
}

#[test]
fn a_lone_shard_is_one_meeting() {
    let home = Place { at: 1, slot: None, items: 0..9 };
    let steps = schedule(&participants(&[0, 9, 0]), Pairing::EachPairOnce, 1);
    assert_eq!(steps, [Step::Meet { home, visitor: None }]);
}
