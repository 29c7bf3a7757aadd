//! Which bodies each device holds.

use std::ops::Range;

use super::kernels::{GROUP, Points, Sums, Tiling};
use super::{Body, Error, MAX_BODIES};
use crate::algorithm::Peers;
use crate::{Element, Runtime, Sharded, Split};

/// One rank's part.
pub(super) struct Share {
    pub bodies: Range<usize>,
    /// For each device.
    lengths: Vec<usize>,
}

impl Share {
    /// A device's share of the pairs is about its share of the bodies.
    pub fn agree(peers: &impl Peers, runtime: &Runtime, bodies: usize) -> Result<Share, Error> {
        if !(1..=MAX_BODIES).contains(&bodies) {
            return Err(Error::Count(bodies));
        }
        let own = runtime.devices().iter().map(|it| it.weight() * it.info().multiprocessors as f64);
        let by_rank = peers.exchange(&Vec::from_iter(own))?;
        let (weights, first) = (by_rank.concat(), by_rank[..peers.rank()].concat().len());
        let split =
            Split::by_weight(weights.iter().copied()).in_rows(Tiling::new(bodies).granule());
        let all = split.lengths(bodies, weights.len())?;

        let lengths = all[first..][..runtime.devices().len()].to_vec();
        let start: usize = all[..first].iter().sum();
        let share = Share { bodies: start..start + lengths.iter().sum::<usize>(), lengths };
        let largest_visitor = all.into_iter().filter(|&len| len < bodies).max().unwrap_or(0);
        share.check_fits(runtime, bodies, largest_visitor).map(|()| share)
    }

    /// An array with an element for every `bodies` of the bodies.
    pub fn zeros<T: Element>(&self, runtime: &Runtime, bodies: usize) -> crate::Result<Sharded<T>> {
        let shards = runtime.devices().iter().zip(&self.lengths);
        let shards = shards.map(|(device, len)| device.zeros(len.div_ceil(bodies)));
        Sharded::from_shards(shards.collect::<crate::Result<_>>()?)
    }

    fn check_fits(&self, runtime: &Runtime, bodies: usize, visitor: usize) -> Result<(), Error> {
        let (point, sums) = (size_of::<Points>() / GROUP, size_of::<Sums>() / GROUP);
        let resident = size_of::<Body>() + size_of::<[f64; 3]>() + point + sums;
        // The ring holds up to three half shards of points, and five of sums.
        let visiting = (visitor / 2) as u64 * (3 * point + 5 * sums) as u64;
        let devices = &runtime.topology().devices;
        for (device, info) in devices.iter().enumerate() {
            let on_card = devices.iter().zip(&self.lengths).filter(|(it, _)| it.card == info.card);
            let needed = on_card.map(|(_, &len)| len as u64 * resident as u64 + visiting).sum();
            if needed > info.memory_bytes {
                return Err(Error::TooLarge {
                    bodies,
                    device,
                    needed,
                    available: info.memory_bytes,
                });
            }
        }
        Ok(())
    }
}
