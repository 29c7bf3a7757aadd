//! Collectives over all devices of all ranks, in two levels: between the ranks' first parts, and
//! within each rank. So a block enters a rank once.

use super::Cluster;
use crate::algorithm::Peers;
use crate::collective::{self, Op, Parts};
use crate::ranges::end_to_end;
use crate::{Element, Error, Mode, Number, Result, Split, View};

impl Cluster {
    /// Copies the first of the root rank's `parts` to all other parts of all ranks.
    pub fn broadcast<'a, T: Element>(&self, root: usize, parts: impl Parts<'a, T>) -> Result<()> {
        let (parts, ranks) = (parts.into_views(), self.ranks());
        let first = first(&parts)?;
        self.check_rank(root)?;
        // A binomial tree: those who have it double in each round.
        let place = (self.rank() + ranks - root) % ranks;
        for have in (0..usize::BITS).map(|round| 1 << round).take_while(|&have| have < ranks) {
            if place < have && place + have < ranks {
                self.send(first.with_mode(Mode::Read), (self.rank() + have) % ranks)?;
            } else if (have..2 * have).contains(&place) {
                self.receive(first, (self.rank() + ranks - have) % ranks)?;
            }
        }
        collective::broadcast(first.with_mode(Mode::Read), &parts[1..])
    }

    /// Combines the parts of `from` of all ranks, element by element, into each of `to` of each
    /// rank. Each rank combines its own first, and the ranks are then combined in their order.
    pub fn all_reduce<'a, T: Number>(
        &self,
        op: Op,
        from: impl Parts<'a, T>,
        to: impl Parts<'a, T>,
    ) -> Result<()> {
        let (from, to, rank) = (from.into_views(), to.into_views(), self.rank());
        let (device, len) = (first(&to)?.nearest_device(), to[0].len());
        let total = device.zeros::<T>(len)?.named("a collective's scratch");
        collective::reduce(op, &from, total.overwrite())?;

        // Each rank combines one share, and sends it to the others. Two ranks move no more bytes if
        // each takes the whole for its share, and then need no second round.
        let ranks = self.ranks();
        let is_whole = ranks <= 2;
        let shares = match is_whole {
            true => vec![0..len; ranks],
            false => {
                let lengths = Split::even().lengths(len, ranks)?;
                end_to_end(&lengths, |&&len| len).map(|(_, range)| range).collect()
            }
        };
        let (share, own_len) =
            (|owner: usize| total.write().slice(shares[owner].clone()), shares[rank].len());
        let arrived = device.zeros::<T>(own_len * (ranks - 1))?.named("a collective's scratch");
        let term = |other: usize| match (other + ranks - rank) % ranks {
            0 => share(rank),
            step => arrived.write().slice((step - 1) * own_len..step * own_len),
        };
        let others = || (1..ranks).map(|step| (rank + step) % ranks);
        others().try_for_each(|other| self.send(share(other), other))?;
        others().rev().try_for_each(|other| self.receive(term(other), other))?;
        if is_whole && let [only] = to[..] {
            return collective::reduce(op, (0..ranks).map(term), only);
        }
        collective::reduce(op, (0..ranks).map(term), share(rank))?;
        if !is_whole {
            others().try_for_each(|other| self.send(share(rank), other))?;
            others().rev().try_for_each(|other| self.receive(share(other), other))?;
        }
        collective::broadcast(total.read(), &to)
    }
}

fn first<'a, T: Element>(parts: &[View<'a, T>]) -> Result<View<'a, T>> {
    parts.first().copied().ok_or_else(|| Error::invalid("each rank needs at least one part"))
}
