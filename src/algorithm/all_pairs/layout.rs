//! The shards of all ranks, as participants of one ring.

use super::schedule::Participant;
use crate::algorithm::Peers;
use crate::{Element, Error, Result, Runtime, Sharded};

/// Shards and items are numbered through all ranks.
#[derive(Debug, Default)]
pub(super) struct Layout {
    pub ring: Vec<Participant>,
    /// For each shard.
    pub ranks: Vec<usize>,
    /// Of this rank.
    pub first_shard: usize,
    pub first_item: usize,
}

impl Layout {
    pub fn agree<T: Element>(
        peers: &impl Peers,
        runtime: &Runtime,
        items: &Sharded<T>,
    ) -> Result<Layout> {
        let (mut layout, mut items_before) = (Layout::default(), 0);
        for (rank, shards) in peers.exchange(&own_ring(runtime, items)?)?.into_iter().enumerate() {
            let shards_before = layout.ranks.len();
            if rank == peers.rank() {
                (layout.first_shard, layout.first_item) = (shards_before, items_before);
            }
            layout.ranks.resize(shards_before + shards.len(), rank);
            layout.ring.extend(shards.iter().map(|&[shard, start, end]| Participant {
                id: shards_before + shard,
                items: items_before + start..items_before + end,
            }));
            items_before += shards.iter().map(|[_, start, end]| end - start).sum::<usize>();
        }
        Ok(layout)
    }

    /// The index of a participant among this rank's shards, if it is one.
    pub fn own_shard(&self, id: usize) -> Option<usize> {
        (self.ranks[id] == self.ranks[self.first_shard]).then(|| id - self.first_shard)
    }
}

/// The index, start and end of each shard, in the order of the best ring through their devices.
fn own_ring<T: Element>(runtime: &Runtime, items: &Sharded<T>) -> Result<Vec<[usize; 3]>> {
    if items.iter().any(|shard| !runtime.devices().contains(shard.device())) {
        return Err(Error::invalid("the array belongs to another runtime"));
    }
    let mut devices: Vec<_> = items
        .iter()
        .filter(|shard| !shard.is_empty())
        .map(|shard| shard.device().index())
        .collect();
    devices.sort_unstable();
    devices.dedup();
    let order = runtime.topology().ring(&devices);
    let mut shards: Vec<_> = items.iter().enumerate().collect();
    shards.sort_by_key(|(_, shard)| order.iter().position(|&it| it == shard.device().index()));
    Ok(shards
        .iter()
        .map(|(index, shard)| [*index, shard.range().start, shard.range().end])
        .collect())
}
