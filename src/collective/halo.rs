//! Stencils on arrays that are sharded by rows.

use std::iter;
use std::ops::Range;

use super::pieces::{Copier, Piece};
use crate::{Buffer, Device, Element, Error, Mode, Result, Sharded, View};

/// The rows that a stencil needs on either side of those that it computes.
///
/// [`Halo::exchange`] cuts an ordinary [`Sharded`] into [`Band`]s. The interior of a shard needs no
/// other device, so its kernel runs while the rows for the two edges travel.
///
/// ```
/// use multigpu::collective::Halo;
///
/// let rt = multigpu::Runtime::open("sim:2")?;
/// let array = rt.scatter(&[1, 2, 3, 4, 5, 6])?;
/// let bands = Halo::periodic(1, 1).exchange(&array)?;
/// let top = bands.iter().find(|band| band.rows() == (0..1)).unwrap();
/// assert_eq!(top.window().download().wait()?, [6, 1, 2]);
/// # Ok::<(), multigpu::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Halo {
    row_len: usize,
    width: usize,
    is_periodic: bool,
}

/// Rows of one shard, with the halo's rows before and after them.
#[derive(Debug)]
pub struct Band<'a, T> {
    device: &'a Device,
    rows: Range<usize>,
    row_len: usize,
    window: Window<'a, T>,
}

#[derive(Debug)]
enum Window<'a, T> {
    /// The shard itself.
    Interior(View<'a, T>),
    Assembled(Buffer<T>),
}

impl Halo {
    /// `width` rows of `row_len` elements. Rows beyond the ends of the array are zeros.
    pub fn open(row_len: usize, width: usize) -> Halo {
        Halo { row_len, width, is_periodic: false }
    }

    /// `width` rows of `row_len` elements. The first row follows the last.
    pub fn periodic(row_len: usize, width: usize) -> Halo {
        Halo { row_len, width, is_periodic: true }
    }

    /// Sends the rows that other shards need, and gives bands that hold each row of the array once.
    /// Interiors come first. The halo may be wider than a shard, or than the array.
    ///
    /// Shards must hold whole rows: see [`Split::in_rows`](crate::Split::in_rows). After the array
    /// has been written, exchange again.
    pub fn exchange<'a, T: Element>(&self, array: &'a Sharded<T>) -> Result<Vec<Band<'a, T>>> {
        let Halo { row_len, width, .. } = *self;
        if let Some(shard) = array.iter().find(|it| it.len().checked_rem(row_len) != Some(0)) {
            return Err(Error::invalid(format!(
                "cannot exchange a halo: a shard of {} elements is not whole rows of {row_len}",
                shard.len()
            )));
        }
        let (mut interiors, mut edges) = (Vec::new(), Vec::new());
        for shard in array.iter() {
            let (start, end) = (shard.range().start / row_len, shard.range().end / row_len);
            let band = |rows, window| Band { device: shard.device(), rows, row_len, window };
            let mut outer = [start..end, end..end];
            if end - start > width.saturating_mul(2) {
                interiors.push(band(start + width..end - width, Window::Interior(shard.read())));
                outer = [start..start + width, end - width..end];
            }
            for rows in outer.into_iter().filter(|rows| !rows.is_empty()) {
                let len = self.margin().saturating_mul(2).saturating_add(rows.len() * row_len);
                let window = shard.device().zeros(len)?.named("a halo");
                edges.push(band(rows, Window::Assembled(window)));
            }
        }
        Copier::LOCAL.copy(edges.iter().flat_map(|edge| self.pieces(array, edge)))?;
        interiors.append(&mut edges);
        Ok(interiors)
    }

    /// The elements on either side.
    fn margin(&self) -> usize {
        self.width.saturating_mul(self.row_len)
    }

    /// The parts of the array that fill the window of an edge, each with its place there.
    fn pieces<'a, T: Element>(
        &self,
        array: &'a Sharded<T>,
        edge: &'a Band<'_, T>,
    ) -> impl Iterator<Item = Piece<'a, T>> {
        let (source, window) = (array.read(), edge.window().with_mode(Mode::Overwrite));
        let (start, margin, is_periodic) = (edge.range().start, self.margin(), self.is_periodic);
        let first = match is_periodic {
            true => ((start + source.len() - margin % source.len()) % source.len(), 0),
            false => (start.saturating_sub(margin), margin.saturating_sub(start)),
        };
        let starts = iter::successors(Some(first), move |&(from, to)| {
            Some((0, to + source.len() - from)).filter(|&(_, to)| is_periodic && to < window.len())
        });
        starts.map(move |(from, to)| {
            let len = (source.len() - from).min(window.len() - to);
            (source.slice(from..from + len), window.slice(to..to + len))
        })
    }
}

impl<'a, T: Element> Band<'a, T> {
    /// The home of its shard and of its window, where its kernel belongs.
    pub fn device(&self) -> &'a Device {
        self.device
    }

    /// Its rows, counted in the whole array and without the halo.
    pub fn rows(&self) -> Range<usize> {
        self.rows.clone()
    }

    /// The elements of [`Band::rows`], which select the same part of another array.
    pub fn range(&self) -> Range<usize> {
        self.rows.start * self.row_len..self.rows.end * self.row_len
    }

    /// A `read` view of the halo's rows before it, its own rows, and the halo's rows after it.
    pub fn window(&self) -> View<'_, T> {
        match &self.window {
            Window::Interior(shard) => *shard,
            Window::Assembled(buffer) => buffer.read(),
        }
    }
}
