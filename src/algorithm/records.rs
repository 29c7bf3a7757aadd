//! Arrays whose records move together, with their types hidden.

use std::fmt;
use std::ops::Range;

use super::key::RawKey;
use crate::collective::Piece;
use crate::{Buffer, Device, Element, Error, Result, Sharded, View};

pub(super) const WORD_BYTES: usize = size_of::<u32>();
/// Kernels count the words of a tile in 32 bits.
const MAX_RECORD_BYTES: usize = 1 << 20;

/// An array of records, and companions that have an entry for each record and follow it.
///
/// Whatever takes this also takes a plain `&mut Sharded<T>`. The size of a record must be a
/// multiple of 4 bytes, up to 1 MiB.
#[must_use]
pub struct Records<'a> {
    /// Each with the size of its records in bytes.
    arrays: Vec<(&'a mut dyn Array, usize)>,
}

impl<'a> Records<'a> {
    /// Each element is a record.
    pub fn new<T: Element>(array: &'a mut Sharded<T>) -> Self {
        Records::in_rows(array, 1)
    }

    /// Every `row_len` elements are a record, whose size may so be chosen at run time. Shards must
    /// hold whole records: see [`Split::in_rows`](crate::Split::in_rows).
    pub fn in_rows<T: Element>(array: &'a mut Sharded<T>, row_len: usize) -> Self {
        Records { arrays: vec![(array, row_len.saturating_mul(size_of::<T>()))] }
    }

    /// Adds a companion. Each of its shards must be on the same device as the first array's, and
    /// have as many records.
    pub fn with(mut self, companion: impl Into<Records<'a>>) -> Self {
        self.arrays.extend(companion.into().arrays);
        self
    }

    /// Checks the arrays, and gives their shards.
    pub(super) fn parts(&self) -> Result<Vec<Part>> {
        let mut parts = self.arrays[0].0.parts(self.arrays[0].1)?;
        for (companion, record_bytes) in &self.arrays[1..] {
            let others = companion.parts(*record_bytes)?;
            let shape = |parts: &[Part]| -> Vec<_> { parts.iter().map(Part::len).collect() };
            if !on_same_devices(&parts, &others) || shape(&parts) != shape(&others) {
                return Err(Error::invalid(format!(
                    "a companion's shards must match the array's, on the same devices: \
                     they have {:?} records, and the array's have {:?}",
                    shape(&others),
                    shape(&parts)
                )));
            }
            parts.iter_mut().zip(others).for_each(|(part, it)| part.columns.extend(it.columns));
        }
        Ok(parts)
    }

    /// As [`Records::parts`], if `key` is one of the first array's records.
    pub(super) fn parts_with(&self, key: &RawKey) -> Result<Vec<Part>> {
        let (parts, bytes) = (self.parts()?, self.arrays[0].1);
        match key.record_words() * WORD_BYTES {
            expected if expected == bytes => Ok(parts),
            expected => Err(Error::invalid(format!(
                "the key is for records of {expected} bytes, and these have {bytes}"
            ))),
        }
    }

    /// Makes these the arrays' shards.
    pub(super) fn replace(self, parts: &[Part]) -> Result<()> {
        let mut arrays = self.arrays.into_iter().enumerate();
        arrays.try_for_each(|(column, (array, _))| array.replace(parts, column))
    }
}

impl<'a, T: Element> From<&'a mut Sharded<T>> for Records<'a> {
    fn from(array: &'a mut Sharded<T>) -> Self {
        Records::new(array)
    }
}

impl fmt::Debug for Records<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let record_bytes: Vec<_> = self.arrays.iter().map(|(_, bytes)| bytes).collect();
        f.debug_struct("Records").field("record_bytes", &record_bytes).finish_non_exhaustive()
    }
}

/// A [`Sharded`] of any type.
pub(super) trait Array {
    /// Its shards, as records of this size.
    fn parts(&self, record_bytes: usize) -> Result<Vec<Part>>;

    fn replace(&mut self, parts: &[Part], column: usize) -> Result<()>;
}

impl<T: Element> Array for Sharded<T> {
    fn parts(&self, record_bytes: usize) -> Result<Vec<Part>> {
        let words = record_words(record_bytes)?;
        let parts = self.iter().enumerate().map(|(index, shard)| {
            let bytes = shard.len() * size_of::<T>();
            if !record_bytes.is_multiple_of(size_of::<T>()) || !bytes.is_multiple_of(record_bytes) {
                return Err(Error::invalid(format!(
                    "shard {index} does not hold whole records of {record_bytes} bytes: \
                     it has {} elements of {}",
                    shard.len(),
                    size_of::<T>()
                )));
            }
            let columns = vec![Column { words, buffer: shard.alias(bytes / WORD_BYTES) }];
            Ok(Part { device: shard.device().clone(), len: bytes / record_bytes, columns })
        });
        parts.collect()
    }

    fn replace(&mut self, parts: &[Part], column: usize) -> Result<()> {
        let shards = parts.iter().map(|part| {
            let Column { words, buffer } = &part.columns[column];
            buffer.alias(part.len * words * WORD_BYTES / size_of::<T>())
        });
        self.replace_shards(shards.collect())
    }
}

pub(super) fn record_words(bytes: usize) -> Result<usize> {
    if !bytes.is_multiple_of(WORD_BYTES) || !(1..=MAX_RECORD_BYTES).contains(&bytes) {
        return Err(Error::invalid(format!(
            "the size of a record must be a multiple of 4 bytes, from 4 bytes to 1 MiB, not {bytes}"
        )));
    }
    Ok(bytes / WORD_BYTES)
}

pub(super) fn on_same_devices(a: &[Part], b: &[Part]) -> bool {
    a.iter().map(|part| &part.device).eq(b.iter().map(|part| &part.device))
}

/// One shard of an array and of each of its companions. It may have room for more records.
pub(super) struct Part {
    pub device: Device,
    pub len: usize,
    /// The first has the keys.
    pub columns: Vec<Column>,
}

pub(super) struct Column {
    /// The size of a record.
    pub words: usize,
    buffer: Buffer<u32>,
}

impl Part {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn capacity(&self) -> usize {
        self.columns[0].buffer.len() / self.columns[0].words
    }

    /// The records that have the keys.
    pub fn keys(&self) -> View<'_, u32> {
        self.columns[0].read(0..self.len)
    }

    /// An empty part of the same kind, with room for `len` records.
    pub fn empty_twin(&self, len: usize) -> Result<Part> {
        // A few percent more, so that an array whose length drifts fits the pool's old blocks.
        let capacity = len.next_multiple_of(len.next_power_of_two().div_ceil(64));
        let columns = self.columns.iter().map(|&Column { words, .. }| {
            Ok(Column { words, buffer: self.device.zeros(capacity.saturating_mul(words))? })
        });
        Ok(Part { device: self.device.clone(), len: 0, columns: columns.collect::<Result<_>>()? })
    }

    /// The copies that bring records from a part on any device, to start at the record `at`.
    pub fn pieces_from<'a>(
        &'a self,
        at: usize,
        source: &'a Part,
        records: Range<usize>,
    ) -> impl Iterator<Item = Piece<'a, u32>> {
        let target = at..at + records.len();
        let columns = source.columns.iter().zip(&self.columns);
        columns.map(move |(from, to)| (from.read(records.clone()), to.overwrite(target.clone())))
    }

    /// For each column, what a kernel takes to move these records to the same range of `to`: the
    /// source, the target, and the words of a record.
    pub fn moves_to<'a>(
        &'a self,
        to: &'a Part,
        records: Range<usize>,
    ) -> impl Iterator<Item = (View<'a, u32>, View<'a, u32>, u32)> {
        let pieces = to.pieces_from(records.start, self, records).zip(&self.columns);
        pieces.map(|((source, target), column)| (source, target, column.words as u32))
    }
}

impl Column {
    pub fn read(&self, records: Range<usize>) -> View<'_, u32> {
        self.buffer.read().slice(records.start * self.words..records.end * self.words)
    }

    pub fn overwrite(&self, records: Range<usize>) -> View<'_, u32> {
        self.buffer.overwrite().slice(records.start * self.words..records.end * self.words)
    }
}
