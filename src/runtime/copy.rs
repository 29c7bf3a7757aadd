//! Copies between views, and between views and the caller's memory.

use std::sync::Arc;

use smallvec::SmallVec;

use super::engine::refuse_to_wait;
use super::host_memory::HostMemory;
use super::pending::{Completion, observe};
use super::view::Uses;
use super::{Device, Element, Engine, Pending, Runtime, View};
use crate::error::{Error, Result};
use crate::plan::{Action, Mode, Observer, Shape};

/// The rows of a pitched copy, in elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rows {
    /// How many rows there are.
    pub count: usize,
    /// The length of each.
    pub len: usize,
    /// The distance from the start of one row to that of the next, in the source.
    pub from_pitch: usize,
    /// The same in the target.
    pub to_pitch: usize,
}

impl Runtime {
    /// Copies a view to another of the same length, by the best route between their homes.
    pub fn copy<T: Element>(&self, from: View<'_, T>, to: View<'_, T>) -> Result<()> {
        self.engine.copy(from, [to])
    }

    /// Copies a view to several others. Bytes that are staged leave their source once, however
    /// many targets they have.
    pub fn copy_to_all<'a, T: Element>(
        &self,
        from: View<'_, T>,
        targets: impl IntoIterator<Item = View<'a, T>>,
    ) -> Result<()> {
        self.engine.copy(from, targets)
    }

    /// Copies rows that start at the first element of either view, such as a slice through a
    /// volume. What lies between the rows of `to` is kept. Neither may cross a shard boundary.
    pub fn copy_rows<T: Element>(
        &self,
        from: View<'_, T>,
        to: View<'_, T>,
        rows: Rows,
    ) -> Result<()> {
        let Rows { count, len, from_pitch, to_pitch } = rows;
        if count > 1 && len > from_pitch.min(to_pitch) {
            return Err(Error::invalid(format!(
                "rows of {len} elements need pitches at least as large"
            )));
        }
        let extent = |pitch: usize| match count.min(len) {
            0 => 0,
            _ => (count - 1).saturating_mul(pitch).saturating_add(len),
        };
        let (from, to) = (from.slice(..extent(from_pitch)), to.slice(..extent(to_pitch)));
        let bytes = |elements: usize| (elements as u64).saturating_mul(size_of::<T>() as u64);
        let shape = Shape {
            row_bytes: bytes(len),
            rows: count as u64,
            from_pitch: bytes(if count > 1 { from_pitch } else { 0 }),
            to_pitch: bytes(if count > 1 { to_pitch } else { 0 }),
        };
        let ends = self.engine.ends(from, &[to])?;
        if ends.0.iter().any(|end| end.pieces.len() > 1) {
            return Err(Error::invalid("the rows of a copy must lie in one shard at either end"));
        }
        let devices = from.raw.devices().chain(to.raw.devices());
        self.engine.perform(devices, ends.into_step(Action::CopyRows(shape)), None, None)
    }
}

impl Device {
    pub(crate) fn copy_to_all<'a, T: Element>(
        &self,
        from: View<'_, T>,
        targets: impl IntoIterator<Item = View<'a, T>>,
    ) -> Result<()> {
        self.engine.copy(from, targets)
    }

    /// The same as [`Runtime::copy`]: neither view need be on this device.
    pub fn copy<T: Element>(&self, from: View<'_, T>, to: View<'_, T>) -> Result<()> {
        self.engine.copy(from, [to])
    }
}

impl Engine {
    pub fn copy<'a, T: Element>(
        &self,
        from: View<'_, T>,
        targets: impl IntoIterator<Item = View<'a, T>>,
    ) -> Result<()> {
        let targets: SmallVec<_, 1> = targets.into_iter().collect();
        let ends = self.ends(from, &targets)?;
        targets.iter().try_for_each(|to| same_length(from.len(), to.len()))?;
        let devices = from.raw.devices().chain(targets.iter().flat_map(|to| to.raw.devices()));
        self.perform(devices, ends.into_step(Action::Copy), None, None)
    }

    /// The source and the targets of a copy, or nothing if they are empty.
    fn ends<T: Element>(&self, from: View<'_, T>, targets: &[View<'_, T>]) -> Result<Uses> {
        let mut ends = Uses::default();
        ends.add_anywhere(self, from.as_source()?.raw)?;
        for to in targets {
            ends.add_anywhere(self, to.as_target()?.raw)?;
        }
        Ok(ends)
    }
}

impl<T: Element> View<'_, T> {
    /// Copies `elements` into this view, and returns when they have left the slice.
    pub fn upload(self, elements: &[T]) -> Result<()> {
        let address = elements.as_ptr().expose_provenance() as u64;
        borrow_until_copied(|observer| self.upload_from(address, elements.len(), observer))
    }

    /// As [`View::upload`], without waiting.
    pub fn upload_vec(self, elements: Vec<T>) -> Result<()> {
        let (len, memory) = (elements.len(), HostMemory::new(elements));
        let address = memory.address();
        let (observer, _) = Completion::of(move || Ok(memory));
        self.upload_from(address, len, &observer)
    }

    /// Copies this view to the host.
    #[must_use]
    pub fn download(self) -> Pending<Vec<T>> {
        self.download_as(|elements| elements)
    }

    /// Copies a view of one element to the host.
    #[must_use]
    pub fn download_one(self) -> Pending<T> {
        match same_length(self.len(), 1) {
            Ok(()) => self.download_as(|elements| elements[0]),
            Err(error) => Pending::failed(error),
        }
    }

    fn download_as<R: Send + 'static>(self, finish: fn(Vec<T>) -> R) -> Pending<R> {
        // Checked first, as a range that does not fit may be of any length.
        let checked = self.raw.lower(self.raw.engine());
        // SAFETY: it becomes a vector only if no part of the download fails.
        match checked.and_then(|_| unsafe { HostMemory::to_fill(self.len(), self.len()) }) {
            Ok(memory) => {
                let address = memory.address();
                observe(
                    move || finish(memory.into_vec()),
                    |observer| self.download_to(address, self.len(), observer),
                )
            }
            Err(error) => Pending::failed(error),
        }
    }

    /// Copies this view into `elements`, and returns when they are there.
    pub fn download_into(self, elements: &mut [T]) -> Result<()> {
        let address = elements.as_mut_ptr().expose_provenance() as u64;
        borrow_until_copied(|observer| self.download_to(address, elements.len(), observer))
    }

    /// Resolves when the work submitted so far has written this view, with the failure that
    /// poisoned it if there is one. Nothing is copied.
    #[must_use]
    pub fn ready(self) -> Pending<()> {
        let engine = self.raw.engine();
        observe(
            || (),
            |observer| {
                let pieces = self.raw.lower(engine)?.pieces;
                engine.submit(self.raw.devices(), |planner| {
                    planner.inspect(&pieces, observer);
                    Ok(())
                })
            },
        )
    }

    fn upload_from(self, address: u64, len: usize, observer: &Arc<dyn Observer>) -> Result<()> {
        let engine = self.raw.engine();
        let pieces = self.as_target()?.raw.lower(engine)?.pieces;
        same_length(len, self.len())?;
        engine.submit(self.raw.devices(), |planner| planner.upload(address, &pieces, observer))
    }

    pub(super) fn download_to(
        self,
        address: u64,
        len: usize,
        observer: &Arc<dyn Observer>,
    ) -> Result<()> {
        let engine = self.raw.engine();
        let pieces = self.as_source()?.raw.lower(engine)?.pieces;
        same_length(self.len(), len)?;
        engine.submit(self.raw.devices(), |planner| planner.download(&pieces, address, observer))
    }

    pub(crate) fn as_source(mut self) -> Result<Self> {
        match std::mem::replace(&mut self.raw.mode, Mode::Read) {
            Mode::Read | Mode::Write => Ok(self),
            _ => Err(Error::invalid("the source of a copy must be a `read` or `write` view")),
        }
    }

    pub(crate) fn as_target(self) -> Result<Self> {
        let reason = "the target of a copy must be a `write` or `overwrite` view";
        self.mode().is_exclusive().then_some(self).ok_or_else(|| Error::invalid(reason))
    }
}

/// Returns only when no operation that `submit` planned can touch the caller's memory.
fn borrow_until_copied(submit: impl FnOnce(&Arc<dyn Observer>) -> Result<()>) -> Result<()> {
    // The wait must not be refused once something has been planned.
    refuse_to_wait()?;
    observe(|| (), submit).wait()
}

fn same_length(from: usize, to: usize) -> Result<()> {
    if from != to {
        return Err(Error::invalid(format!("cannot copy {from} elements to a place for {to}")));
    }
    Ok(())
}
