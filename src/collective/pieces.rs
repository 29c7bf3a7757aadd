//! Makes many copies at once. Short ones to one device share a launch of `ptx/pieces.cu`, as
//! starting each would take longer than moving its bytes.

use std::collections::BTreeMap;

use super::parts::bytes;
use crate::{Device, Element, Grid, Kernel, Result, View};

const PTX: &str = include_str!("../../ptx/pieces.ptx");

// As in the kernel.
const WAYS: usize = 4;

const SHORT_BYTES: usize = 256 << 10;
/// What a thread moves at once, if the pieces are aligned.
const UNIT_BYTES: usize = 16;

/// A source, and a target of the same length.
pub(crate) type Piece<'a, T> = (View<'a, T>, View<'a, T>);

#[derive(Clone, Copy)]
pub(crate) struct Copier {
    crosses_links: bool,
}

impl Copier {
    /// Only pieces that stay on their device share a launch, so none waits for another device.
    pub const LOCAL: Copier = Copier { crosses_links: false };

    /// For work in which each device waits for all others anyway. A launch then also reads the
    /// pieces of other devices, where the links allow that. The kernel is loaded now, so that a
    /// failure to load it comes before the caller has changed anything.
    pub fn across_links(device: &Device) -> Result<Copier> {
        kernel(device).map(|_| Copier { crosses_links: true })
    }

    /// No target may overlap another, or a source. Those that share no launch leave in this order.
    pub fn copy<'a, T: Element>(
        self,
        pieces: impl IntoIterator<Item = Piece<'a, T>>,
    ) -> Result<()> {
        let mut short = BTreeMap::<usize, (&Device, Vec<_>)>::new();
        for (from, to) in pieces {
            for range in from.shard_ranges() {
                let (from, to) = (from.slice(range.clone()), to.slice(range));
                match to.home() {
                    Some(home) if self.may_share_launch(from, home)? => {
                        short.entry(home.index()).or_insert((home, Vec::new())).1.push((from, to));
                    }
                    _ => to.nearest_device().copy(from, to)?,
                }
            }
        }
        let mut found = None;
        for (device, pieces) in short.values() {
            pieces.chunks(WAYS).try_for_each(|pieces| match (pieces, &mut found) {
                (&[(from, to)], _) => device.copy(from, to),
                (_, Some(kernel)) => launch(device, kernel, pieces),
                (_, unfound) => launch(device, unfound.insert(kernel(device)?), pieces),
            })?;
        }
        Ok(())
    }

    fn may_share_launch<T: Element>(self, from: View<'_, T>, on: &Device) -> Result<bool> {
        Ok(bytes(&from) <= SHORT_BYTES
            && (from.home() == Some(on) || self.crosses_links && from.is_reachable_from(on)?))
    }
}

fn kernel(device: &Device) -> Result<Kernel> {
    Ok(device.load_once(PTX)?.kernel("copy_pieces")?.copying_pairs())
}

fn launch<T: Element>(device: &Device, kernel: &Kernel, pieces: &[Piece<'_, T>]) -> Result<()> {
    let mut ways = [(pieces[0].0.slice(..0), pieces[0].1.slice(..0)); WAYS];
    ways[..pieces.len()].copy_from_slice(pieces);
    let sizes = ways.map(|(from, _)| bytes(&from) as u32);
    let longest = sizes.into_iter().fold(0, u32::max) as usize;
    let mut grid = Grid::cover(longest.div_ceil(UNIT_BYTES));
    grid.blocks[1] = pieces.len();
    let [a, b, c, d] = ways.map(|(from, to)| (from.in_place(), to));
    let arguments = (a.0, a.1, b.0, b.1, c.0, c.1, d.0, d.1, sizes);
    // SAFETY: it copies as many bytes as each pair of views has.
    unsafe { device.launch(kernel, grid, arguments) }
}
