//! The field of a record that an algorithm goes by.

use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};

use bytemuck::{Pod, Zeroable};

use super::records::{WORD_BYTES, record_words};
use crate::{Element, Error, Kernel, Module, Number, Result};

/// A field of a record, the direction in which to order it, and the values of it to drop.
/// Floats are ordered as by [`f64::total_cmp`].
///
/// ```
/// # use multigpu::algorithm::Key;
/// #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
/// #[repr(C)]
/// struct Particle { x: f32, class: i32 }
///
/// let living = Key::of(|particle: &Particle| &particle.class).descending().dropping(..=0);
/// assert_eq!(living, Key::at(4, 8).descending().dropping(..1));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Key<K> {
    /// `None` if the field is not part of the record.
    offset: Option<usize>,
    record_bytes: usize,
    is_descending: bool,
    /// The first and the last, as ascending ordinals.
    dropped: Option<(u64, u64)>,
    number: PhantomData<K>,
}

impl<K: Number> Key<K> {
    const LAST_ORDINAL: u64 = u64::MAX >> (64 - 8 * size_of::<K>());

    /// The field that `field` picks from a record.
    pub fn of<T: Element>(field: impl FnOnce(&T) -> &K) -> Self {
        let record = bytemuck::zeroed_box::<T>();
        let (start, field): (*const T, *const K) = (&*record, field(&record));
        let offset = field.addr().checked_sub(start.addr()).filter(|&at| at < size_of::<T>());
        Key { offset, ..Key::at(0, size_of::<T>()) }
    }

    /// The whole element, in an array of numbers.
    pub fn whole() -> Self {
        Key::at(0, size_of::<K>())
    }

    /// The field at this byte of a record of `record_bytes`. Both must be multiples of 4.
    pub fn at(offset: usize, record_bytes: usize) -> Self {
        let offset = Some(offset);
        Key { offset, record_bytes, is_descending: false, dropped: None, number: PhantomData }
    }

    /// Puts the greatest key first. Records with equal keys still keep their order.
    pub fn descending(self) -> Self {
        Key { is_descending: true, ..self }
    }

    /// Leaves out the records whose key is in this range, and not those of an earlier call.
    ///
    /// Among floats `-0.0` is less than `0.0`, and NaNs lie beyond the infinity of their sign.
    pub fn dropping(self, keys: impl RangeBounds<K>) -> Self {
        let ordinal = |&key| self.ascending().ordinal(key);
        let first = match keys.start_bound().map(ordinal) {
            Bound::Included(first) => Some(first),
            Bound::Excluded(before) => before.checked_add(1),
            Bound::Unbounded => Some(0),
        };
        let last = match keys.end_bound().map(ordinal) {
            Bound::Included(last) => Some(last),
            Bound::Excluded(after) => after.checked_sub(1),
            Bound::Unbounded => Some(Self::LAST_ORDINAL),
        };
        Key { dropped: first.zip(last).filter(|(first, last)| first <= last), ..self }
    }

    pub(super) fn ascending(self) -> Self {
        Key { is_descending: false, ..self }
    }

    /// The place of `key` among all numbers of its type, in this key's direction.
    pub(super) fn ordinal(&self, key: K) -> u64 {
        let mut bytes = [0; 8];
        bytes[..size_of::<K>()].copy_from_slice(bytemuck::bytes_of(&key));
        Self::flip_if_negative(u64::from_le_bytes(bytes)) ^ self.flip()
    }

    /// Undoes [`Key::ordinal`].
    pub(super) fn number(&self, ordinal: u64) -> K {
        let bytes = Self::flip_if_negative(ordinal ^ self.flip()).to_le_bytes();
        bytemuck::pod_read_unaligned(&bytes[..size_of::<K>()])
    }

    /// Checks it, and puts it as kernels take it.
    pub(super) fn lower(&self) -> Result<RawKey> {
        let (bytes, record_bytes) = (size_of::<K>(), self.record_bytes);
        let record_words = record_words(record_bytes)? as u32;
        let offset = self.offset.ok_or(Error::invalid("a key must be a field of its record"))?;
        if !offset.is_multiple_of(WORD_BYTES) || offset.saturating_add(bytes) > record_bytes {
            return Err(Error::invalid(format!(
                "a key of {bytes} bytes cannot start at byte {offset} of a record of \
                 {record_bytes}: it must start at a multiple of 4 and end inside the record"
            )));
        }
        let (first_dropped, last_dropped) = match self.dropped {
            None => (1, 0),
            Some(range) if !self.is_descending => range,
            Some((first, last)) => (Self::LAST_ORDINAL - last, Self::LAST_ORDINAL - first),
        };
        Ok(RawKey {
            flip: self.flip(),
            flip_if_negative: K::FLIPS.1,
            first_dropped,
            last_dropped,
            record_words,
            offset_words: (offset / WORD_BYTES) as u32,
            bits: 8 * bytes as u64,
        })
    }

    fn flip(&self) -> u64 {
        K::FLIPS.0 ^ if self.is_descending { Self::LAST_ORDINAL } else { 0 }
    }

    fn flip_if_negative(bits: u64) -> u64 {
        if bits > Self::LAST_ORDINAL / 2 { bits ^ K::FLIPS.1 } else { bits }
    }
}

/// The twin of `Key` in ptx/algorithm/records.cuh.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct RawKey {
    flip: u64,
    flip_if_negative: u64,
    first_dropped: u64,
    last_dropped: u64,
    record_words: u32,
    offset_words: u32,
    bits: u64,
}

impl RawKey {
    pub fn record_words(&self) -> usize {
        self.record_words as usize
    }

    pub fn keeps(&self, ordinal: u64) -> bool {
        !(self.first_dropped..=self.last_dropped).contains(&ordinal)
    }

    /// The version of a kernel for keys of this size.
    pub fn kernel(&self, module: &Module, name: &str) -> Result<Kernel> {
        module.kernel(&format!("{name}_{}", self.bits))
    }
}
