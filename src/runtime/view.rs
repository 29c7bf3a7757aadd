//! Ranges of arrays, with what work may do to them.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;

use smallvec::SmallVec;

use super::buffer::Storage;
use super::{Buffer, Device, Element, Engine};
use crate::error::{Error, Result};
use crate::plan::{Action, Mode, Piece, Step, Use};
use crate::ranges::end_to_end;

/// A range of a [`Buffer`] or a [`Sharded`](super::Sharded), and what work may do with it.
///
/// A kernel gets it as a pointer to its first element. On a device that is not its home, it is
/// fetched into a cache, and what is written goes back.
#[derive(Clone, Copy)]
#[must_use]
pub struct View<'a, T> {
    pub(super) raw: RawView<'a>,
    element: PhantomData<T>,
}

/// A view without its type.
#[derive(Clone, Copy)]
pub(super) struct RawView<'a> {
    /// The buffers that make up the array, end to end. There is at least one.
    storages: &'a [Arc<Storage>],
    start: usize,
    end: usize,
    /// The length of the view that `start..end` did not fit into, if it did not.
    outside: Option<usize>,
    pub mode: Mode,
    in_place: bool,
}

impl<'a, T: Element> View<'a, T> {
    pub(super) fn new(buffers: &'a [Buffer<T>], mode: Mode) -> Self {
        View { raw: RawView::whole(Buffer::storages(buffers), mode), element: PhantomData }
    }

    /// A part of this view. A range that does not fit is an error where the view is used.
    pub fn slice(mut self, range: impl RangeBounds<usize>) -> Self {
        let (raw, len) = (self.raw, self.len());
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&start) => start.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&end) => end.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => len,
        };
        self.raw = match raw.outside {
            Some(_) => raw,
            None if start > end || end > len => RawView { start, end, outside: Some(len), ..raw },
            None => RawView { start: raw.start + start, end: raw.start + end, ..raw },
        };
        self
    }

    /// How many elements it has.
    pub fn len(&self) -> usize {
        self.raw.end.saturating_sub(self.raw.start)
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// What work may do with it.
    pub fn mode(&self) -> Mode {
        self.raw.mode
    }

    /// The same elements, for work that uses them in another way.
    pub fn with_mode(mut self, mode: Mode) -> Self {
        self.raw.mode = mode;
        self
    }

    /// Has a kernel on another device reach across the link to the home memory, with no copy before
    /// or after it. That suits a few elements that are used once.
    ///
    /// It is ordered like any view of its mode. The link must be as for [`Buffer::shared`].
    pub fn in_place(mut self) -> Self {
        self.raw.in_place = true;
        self
    }

    /// Whether kernels on `device` can use it in place.
    pub(crate) fn is_reachable_from(&self, device: &Device) -> Result<bool> {
        let is_staged = self.home().map_or(Ok(false), |home| home.is_staged_to(device))?;
        Ok(!is_staged && self.raw.obstacle_to_sharing(device)?.is_none())
    }

    /// The device that is home to all its elements, if it has elements and there is one.
    pub fn home(&self) -> Option<&'a Device> {
        let mut homes = self.raw.parts().map(|(storage, _)| storage.device.as_ref());
        homes.next().filter(|_| homes.next().is_none())?
    }

    /// The ranges of this view that each lie in one shard. None is empty.
    pub fn shard_ranges(&self) -> impl Iterator<Item = Range<usize>> + use<'a, T> {
        end_to_end(self.raw.parts(), |(_, elements)| elements.len()).map(|(_, range)| range)
    }

    /// Whether the two have an element in common.
    pub fn overlaps(&self, other: &View<'_, T>) -> bool {
        self.raw.parts().any(|(storage, ours)| {
            other.raw.parts().any(|(other, theirs)| {
                Arc::ptr_eq(storage, other) && ours.start < theirs.end && theirs.start < ours.end
            })
        })
    }

    /// Whether the two have the same elements, in whatever modes.
    pub(crate) fn coincides(&self, other: &View<'_, T>) -> bool {
        let identify = |(storage, elements): (&Arc<Storage>, _)| (Arc::as_ptr(storage), elements);
        self.raw.parts().map(identify).eq(other.raw.parts().map(identify))
    }

    /// The home of its first element or else of its array. The first device stands for the host.
    pub(crate) fn nearest_device(&self) -> Device {
        let storage = self.raw.parts().next().map_or(&self.raw.storages[0], |(first, _)| first);
        storage.device.clone().unwrap_or(Device { engine: storage.engine.clone(), index: 0 })
    }

    /// Gives the error that any use in this device's runtime would give.
    pub(crate) fn check(&self, device: &Device) -> Result<()> {
        self.raw.lower(&device.engine).map(drop)
    }
}

impl<T> fmt::Debug for View<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let RawView { start, end, mode, .. } = self.raw;
        write!(f, "View({mode:?} {start}..{end} of {})", self.raw.name())
    }
}

impl<'a> RawView<'a> {
    pub fn whole(storages: &'a [Arc<Storage>], mode: Mode) -> Self {
        let end = storages.iter().map(|storage| storage.len).sum();
        RawView { storages, start: 0, end, outside: None, mode, in_place: false }
    }

    pub fn engine(&self) -> &'a Arc<Engine> {
        &self.storages[0].engine
    }

    pub fn name(&self) -> String {
        self.storages[0].name()
    }

    /// The devices that are home to some of it.
    pub fn devices(&self) -> impl Iterator<Item = usize> + use<'a> {
        self.parts().map(|(storage, _)| storage.device.as_ref().map_or(0, |device| device.index))
    }

    /// Checks it, and cuts it at the boundaries of its buffers. An empty view has no pieces.
    pub fn lower(&self, engine: &Engine) -> Result<Use> {
        if !std::ptr::eq(&**self.engine(), engine) {
            return Err(Error::invalid(format!("{} belongs to another runtime", self.name())));
        }
        if let Some(len) = self.outside {
            let (start, end, name) = (self.start, self.end, self.name());
            return Err(Error::invalid(format!(
                "the range {start}..{end} does not fit in a view of {name} whose length is {len}"
            )));
        }
        let mut pieces = SmallVec::new();
        for (storage, elements) in self.parts() {
            let bytes = |index: usize| index as u64 * storage.element_bytes as u64;
            let range = bytes(elements.start)..bytes(elements.end);
            pieces.extend(storage.block.map(|buffer| Piece { buffer, range }));
        }
        Ok(Use { pieces, mode: self.mode, in_place: self.is_in_place() })
    }

    fn is_in_place(&self) -> bool {
        self.in_place || self.mode == Mode::Shared
    }

    /// Why kernels on `device` cannot use it in place, if they cannot.
    fn obstacle_to_sharing(&self, device: &Device) -> Result<Option<String>> {
        let mut storages = self.parts().map(|(storage, _)| storage);
        let Some(storage) = storages.next() else { return Ok(None) };
        let obstacle = match &storage.device {
            _ if storages.next().is_some() => "it lies in several shards",
            None => "its home is the host",
            Some(home) if home == device => return Ok(None),
            // Peer access does not extend to the driver's pools, or to memory that was mapped.
            Some(home) if storage.is_adopted && home.info().card != device.info().card => {
                "it is adopted memory on another card"
            }
            Some(home) => return device.obstacle_to_sharing(home),
        };
        Ok(Some(obstacle.into()))
    }

    /// The elements that it has in each buffer.
    fn parts(&self) -> impl Iterator<Item = (&'a Arc<Storage>, Range<usize>)> + use<'a> {
        let (start, end) = (self.start, self.end);
        let parts =
            end_to_end(self.storages, |storage| storage.len).map(move |(storage, range)| {
                let within = |index: usize| index.clamp(range.start, range.end) - range.start;
                (storage, within(start)..within(end))
            });
        parts.filter(|(_, elements)| !elements.is_empty())
    }
}

/// The views of one piece of work. Empty ones are left out.
#[derive(Default)]
pub(super) struct Uses(pub SmallVec<Use, 4>);

impl Uses {
    /// Adds a view for work on `device`. Returns whether it has any bytes.
    pub fn add(&mut self, device: &Device, view: RawView<'_>) -> Result<bool> {
        let has_bytes = self.add_anywhere(&device.engine, view)?;
        if view.is_in_place()
            && let Some(obstacle) = view.obstacle_to_sharing(device)?
        {
            return Err(Error::Unshareable { device: device.index, name: view.name(), obstacle });
        }
        Ok(has_bytes)
    }

    /// The same for a step that runs no kernel.
    pub fn add_anywhere(&mut self, engine: &Engine, view: RawView<'_>) -> Result<bool> {
        let new = view.lower(engine)?;
        if self.0.iter().any(|earlier| earlier.conflicts_with(&new)) {
            return Err(Error::invalid(format!(
                "two views of {} overlap, and one of them is written",
                view.name()
            )));
        }
        let has_bytes = !new.pieces.is_empty();
        if has_bytes {
            engine.keep_for_replay(view.parts().map(|(storage, _)| storage));
            self.0.push(new);
        }
        Ok(has_bytes)
    }

    pub fn into_step(self, action: Action) -> Step {
        Step { action, uses: self.0 }
    }
}
