//! Sends many blocks at once, in an order that keeps all links busy.
//!
//! A device's copies leave in the order of submission, and staged ones also arrive in it. So they
//! are submitted in rounds, in each of which every device sends to another one.

use super::parts::{bytes, nth_part};
use crate::topology::Topology;
use crate::{Device, Element, Mode, Result, View};

/// What it costs a device to pass on a copy that it has waited for, beyond the bytes.
const HOP_SECONDS: f64 = 10e-6;
const MAX_SLICES: usize = 32;
/// Less than this crosses even a slow link sooner than it goes round a ring.
const SMALLEST_RELAY: usize = 2 << 20;

/// A block, and the places that it goes to.
pub(super) struct Delivery<'a, T> {
    pub from: View<'a, T>,
    pub to: Vec<View<'a, T>>,
}

impl<'a, T: Element> Delivery<'a, T> {
    pub fn new(from: View<'a, T>, to: impl IntoIterator<Item = View<'a, T>>) -> Self {
        Delivery { from, to: to.into_iter().collect() }
    }

    /// The copies that it takes. With a ring, each target passes the block on to the next.
    fn hops(&self, ring: Option<&[usize]>) -> Result<Vec<Delivery<'a, T>>> {
        let Some(source) = self.from.home() else {
            return Ok(vec![Delivery::new(self.from, self.to.iter().copied())]);
        };
        let (mut direct, mut others) = (Vec::new(), Vec::new());
        for &target in &self.to {
            match target.home().filter(|&home| home != source) {
                Some(home) if !source.is_staged_to(home)? => {
                    direct.push((distance(ring, source, home), target));
                }
                _ => others.push(target),
            }
        }
        direct.sort_by_key(|(distance, _)| *distance);

        // One copy for all that are staged, so that the block leaves for the host once.
        let mut hops =
            Vec::from_iter((!others.is_empty()).then(|| Delivery::new(self.from, others)));
        let mut holder = self.from;
        for (_, target) in direct {
            hops.push(Delivery::new(holder, [target]));
            if ring.is_some() {
                holder = target.with_mode(Mode::Read);
            }
        }
        Ok(hops)
    }

    fn copy_slice(&self, index: usize, slices: usize) -> Result<()> {
        let range = nth_part(self.from.len(), self.from.len().div_ceil(slices), index);
        let targets = self.to.iter().map(|to| to.slice(range.clone()));
        self.from.nearest_device().copy_to_all(self.from.slice(range.clone()), targets)
    }
}

/// Makes the deliveries. No target may overlap another, or a source.
pub(super) fn deliver<T: Element>(mut deliveries: Vec<Delivery<'_, T>>) -> Result<()> {
    deliveries.retain(|delivery| !delivery.from.is_empty() && !delivery.to.is_empty());
    deliveries.sort_by_cached_key(|Delivery { from, to }| {
        distance(None, &from.nearest_device(), &to[0].nearest_device())
    });
    let (ring, slices) = relay(&deliveries).unzip();
    let hops = deliveries.iter().map(|delivery| delivery.hops(ring.as_deref()));
    let hops = hops.collect::<Result<Vec<_>>>()?;

    let (slices, rounds) = (slices.unwrap_or(1), hops.iter().map(Vec::len).max().unwrap_or(0));
    for slice in 0..slices {
        for round in 0..rounds {
            let mut copies = hops.iter().filter_map(|hops| hops.get(round));
            copies.try_for_each(|hop| hop.copy_slice(slice, slices))?;
        }
    }
    Ok(())
}

/// The ring to pass the blocks round and the slices to cut them into, if that beats sending each
/// from its source to every target.
fn relay<T: Element>(deliveries: &[Delivery<'_, T>]) -> Option<(Vec<usize>, usize)> {
    let fanned_out = deliveries.iter().filter(|delivery| delivery.to.len() > 1);
    let size: usize = fanned_out.map(|delivery| bytes(&delivery.from)).sum();
    if size < SMALLEST_RELAY {
        return None;
    }
    let views = deliveries.iter().flat_map(|delivery| delivery.to.iter().chain([&delivery.from]));
    let mut homes: Vec<usize> = views.filter_map(View::home).map(Device::index).collect();
    homes.sort_unstable();
    homes.dedup();
    let device = deliveries[0].from.nearest_device();
    let topology = device.topology();
    let ring = topology.ring(&homes);
    let slices = match deliveries {
        [_] => slices_of_lone_block(topology, &ring, size),
        _ => topology.prefers_ring(&ring).then_some(1),
    };
    slices.map(|slices| (ring, slices))
}

/// A lone source would send the block once for each target, while all other links idle. In a relay
/// all work at once, but for the first and last slices.
fn slices_of_lone_block(topology: &Topology, ring: &[usize], bytes: usize) -> Option<usize> {
    let links = ring.array_windows().map(|&[from, to]| topology.link(from, to));
    let slowest = links.map(|link| link.bandwidth).reduce(f64::min)?;
    let (whole, hops) = (bytes as f64 / (slowest * 1e9), (ring.len() - 1) as f64);
    let best = ((hops - 1.0) * whole / HOP_SECONDS).sqrt().round().clamp(1.0, MAX_SLICES as f64);
    let relayed = (best + hops - 1.0) * (whole / best + HOP_SECONDS);
    (relayed < hops * whole).then_some(best as usize)
}

/// Ranks targets by how far round they lie from a source: on a ring, or else by their indices.
fn distance(ring: Option<&[usize]>, from: &Device, to: &Device) -> usize {
    let position = |device: &Device| {
        let on_ring = ring.and_then(|ring| ring.iter().position(|&it| it == device.index()));
        on_ring.unwrap_or(device.index())
    };
    let count = from.topology().devices.len();
    (count + position(to) - position(from)) % count
}
