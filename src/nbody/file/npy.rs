//! NumPy's `.npy`: a two-dimensional array with a row a body, or an array of named records.

use std::io::{self, Read, Write};

use npyz::{
    AutoSerialize, DType, Endianness, NpyHeader, Order, TypeChar, WriteOptions, WriterBuilder,
};

use super::error::Flaw;
use super::table::{Basis, Cells, Rows, Selection, Table};
use super::{Columns, check_size};
use crate::nbody::Body;

/// No table of bodies is wider, and a transposed one is refused before it is read.
const MAX_COLUMNS: u64 = 4096;
/// This much is read at a time, to be decoded while it is in the cache.
const BLOCK_BYTES: usize = 1 << 17;
/// Their bodies stay in the first cache while each column is decoded.
const ROWS_AT_ONCE: usize = 256;

/// Where a column's cells lie among the array's bytes.
struct Column {
    name: String,
    dtype: DType,
    offset: usize,
    stride: usize,
}

pub(super) fn read(mut input: impl Read, given: Option<&Columns>) -> Result<Table, Flaw> {
    let header = NpyHeader::from_reader(&mut input)?;
    let Some(item_bytes) = header.dtype().num_bytes() else {
        return Err(Flaw::content("the array holds Python objects, not numbers"));
    };
    let bytes = header.shape().iter().fold(item_bytes as u64, |bytes, &n| bytes.saturating_mul(n));
    check_size(bytes)?;
    let columns = columns(&header, item_bytes)?;
    let selection = select(&columns, given)?;
    let count = header.shape()[0] as usize;
    let mut rows = Rows::default();
    rows.reserve(count)?;

    // An array that is stored column by column is one block.
    let row_bytes = (bytes as usize).checked_div(count).unwrap_or(0);
    let by_rows = header.order() == Order::C;
    let block_rows = if by_rows { BLOCK_BYTES / row_bytes.max(1) } else { count }.max(1);
    let mismatch =
        |fault| Flaw::content(format!("{fault} the {count} rows that its header promises"));
    let holds_bodies = by_rows
        && header.dtype() == f64::default_dtype()
        && selection.layout.columns.indices.into_iter().eq(0..columns.len());
    let mut block = Vec::new();
    for first in (0..count).step_by(block_rows) {
        let len = block_rows.min(count - first);
        block.clear();
        if input.by_ref().take((len * row_bytes) as u64).read_to_end(&mut block)? < len * row_bytes
        {
            return Err(mismatch("ends before"));
        }
        match bytemuck::try_cast_slice(&block) {
            Ok(bodies) if holds_bodies => rows.extend(bodies),
            _ => (0..len).step_by(ROWS_AT_ONCE).try_for_each(|row| {
                rows.push_columns(&selection, ROWS_AT_ONCE.min(len - row), |column, cells| {
                    columns[column].decode(&block, row, cells)
                })
            })?,
        }
    }
    if input.read(&mut [0])? > 0 {
        return Err(mismatch("goes on after"));
    }
    rows.into_table(selection)
}

pub(super) fn write(output: &mut dyn Write, bodies: &[Body]) -> io::Result<()> {
    let native = f64::default_dtype();
    let options = WriteOptions::new_header_only().dtype(native).shape(&[bodies.len() as u64, 7]);
    options.writer(output).write_header_only()?.write_all(bytemuck::cast_slice(bodies))
}

fn columns(header: &NpyHeader, item_bytes: usize) -> Result<Vec<Column>, Flaw> {
    match (header.dtype(), header.shape()) {
        (dtype @ DType::Plain(_), &[rows, width]) if width <= MAX_COLUMNS => {
            let (across, stride) = match header.order() {
                Order::C => (item_bytes, item_bytes * width as usize),
                Order::Fortran => (item_bytes.saturating_mul(rows as usize), item_bytes),
            };
            let column = |index| Column {
                name: String::new(),
                dtype: dtype.clone(),
                offset: index * across,
                stride,
            };
            Ok((0..width as usize).map(column).collect())
        }
        (DType::Record(fields), [_]) => {
            let mut parts = Vec::new();
            for field in fields {
                match field.dtype {
                    DType::Array(3, part) => parts.extend(
                        ["x", "y", "z"]
                            .map(|axis| (format!("{}_{axis}", field.name), (*part).clone())),
                    ),
                    whole => parts.push((field.name, whole)),
                }
            }
            let mut end = 0;
            let column = |(name, dtype): (String, DType)| {
                let offset = end;
                end += dtype.num_bytes().unwrap_or_default();
                Column { name, dtype, offset, stride: item_bytes }
            };
            Ok(parts.into_iter().map(column).collect())
        }
        (_, shape) => Err(Flaw::content(format!(
            "the array's shape is {shape:?}, where a row for each body is needed, as in [N, 7]"
        ))),
    }
}

fn select(columns: &[Column], given: Option<&Columns>) -> Result<Selection, Flaw> {
    let width = columns.len();
    let names: Vec<_> = columns.iter().map(|column| column.name.as_str()).collect();
    match given {
        Some(given) if given.width == width => Ok(Selection::named(given.clone(), Basis::Given)),
        Some(given) => {
            Err(Flaw::layout(format!("has {width} columns, but {} are given", given.width)))
        }
        None if names.iter().all(|name| name.is_empty()) => Selection::assumed(width, 0..width),
        None => {
            Ok(Selection::named(Columns::from_names(&names).map_err(Flaw::layout)?, Basis::Fields))
        }
    }
}

impl Column {
    /// Fills `cells` from this row on.
    fn decode(&self, data: &[u8], row: usize, cells: Cells<'_>) -> Result<(), Flaw> {
        let unusable = || Flaw::content(format!("cannot take {} as numbers", self.dtype.descr()));
        let DType::Plain(plain) = &self.dtype else { return Err(unusable()) };
        let source = Source {
            bytes: &data[self.offset + row * self.stride..],
            stride: self.stride,
            is_big_endian: plain.endianness() == Endianness::Big,
        };
        match (plain.type_char(), plain.size_field()) {
            (TypeChar::Float, 8) => source.fill(cells, f64::from_le_bytes),
            (TypeChar::Float, 4) => source.fill(cells, |it| f32::from_le_bytes(it).into()),
            (TypeChar::Int, 8) => source.fill(cells, |it| i64::from_le_bytes(it) as f64),
            (TypeChar::Int, 4) => source.fill(cells, |it| i32::from_le_bytes(it).into()),
            _ => return Err(unusable()),
        }
        Ok(())
    }
}

/// A column's cells, of which the first starts `bytes`.
struct Source<'a> {
    bytes: &'a [u8],
    stride: usize,
    is_big_endian: bool,
}

impl Source<'_> {
    fn fill<const N: usize>(self, cells: Cells<'_>, from_le_bytes: impl Fn([u8; N]) -> f64) {
        for (cell, bytes) in cells.zip(self.bytes.chunks(self.stride)) {
            let mut bytes = *bytes.first_chunk().expect("a block has whole rows");
            if self.is_big_endian {
                bytes.reverse();
            }
            cell[0] = from_le_bytes(bytes);
        }
    }
}
