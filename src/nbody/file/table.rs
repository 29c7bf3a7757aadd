//! Rows of numbers become checked bodies. Both formats end here.

use std::fmt;
use std::slice::ChunksMut;

use super::Place;
use super::columns::{Columns, QUANTITIES};
use super::error::Flaw;
use crate::nbody::MAX_BODIES;
use crate::nbody::body::{Body, first_unsound};
use crate::pages;

/// The bodies of a file, and how it was understood.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Table {
    /// At least one, in the file's order. Every number is finite, and no mass is negative.
    pub bodies: Vec<Body>,
    /// Which columns were read, and why those.
    pub layout: Layout,
    /// Lines that were passed over and are not plain comments: titles, counts, units, and rows
    /// that are commented out.
    pub skipped: Vec<u64>,
    /// Each body's line. Empty for an array.
    lines: Vec<u64>,
}

impl Table {
    /// Where the body with this index stands in the file.
    pub fn place(&self, index: usize) -> Place {
        self.lines.get(index).map_or(Place::Row(index as u64), |&line| Place::Line(line))
    }

    fn flaw_of(&self, index: usize) -> Flaw {
        let body = &self.bodies[index];
        let flaw = if body.mass < 0.0 && self.layout.basis == Basis::Assumed {
            Flaw::layout(format!("{}, if the columns are {}", fault(body), self.layout.columns))
        } else {
            Flaw::content(fault(body))
        };
        flaw.at(self.place(index))
    }
}

/// What keeps an unsound body out of a file.
pub(super) fn fault(body: &Body) -> String {
    let values: &[f64; 7] = bytemuck::cast_ref(body);
    match values.iter().position(|value| !value.is_finite()) {
        Some(at) => format!("{} is {}, not a finite number", QUANTITIES[at], values[at]),
        None => format!("the mass is negative ({:?})", body.mass),
    }
}

/// The columns that a table was read by. Its `Display` also says where they came from.
#[derive(Clone, Debug)]
pub struct Layout {
    /// What each column was taken to hold.
    pub columns: Columns,
    pub(super) basis: Basis,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Basis {
    Given,
    Header { line: u64 },
    Fields,
    Assumed,
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ", self.columns)?;
        match self.basis {
            Basis::Given => write!(f, "(as given)"),
            Basis::Header { line } => write!(f, "(from the header on line {line})"),
            Basis::Fields => write!(f, "(from the array's field names)"),
            Basis::Assumed => write!(f, "(assumed, as there is no header)"),
        }
    }
}

/// The columns to read. Of eight unnamed ones all are read, since only the whole table can tell
/// which is the id.
pub(super) struct Selection {
    pub layout: Layout,
    pub eighth: Option<usize>,
}

impl Selection {
    pub fn named(columns: Columns, basis: Basis) -> Self {
        Self { layout: Layout { columns, basis }, eighth: None }
    }

    /// For a table without names, given which of its columns hold numbers.
    pub fn assumed(width: usize, numeric: impl Iterator<Item = usize>) -> Result<Self, Flaw> {
        let numeric: Vec<_> = numeric.collect();
        match numeric.split_first_chunk() {
            Some((&indices, rest @ ([] | [_]))) => Ok(Self {
                eighth: rest.first().copied(),
                ..Self::named(Columns { width, indices }, Basis::Assumed)
            }),
            _ => Err(Flaw::layout(format!(
                "{} columns of numbers fit no known layout: a body needs m, x, y, z, vx, vy and \
                 vz, and may have an id first or last",
                numeric.len()
            ))),
        }
    }
}

/// One column of some rows: each chunk starts with its cell.
pub(super) type Cells<'a> = ChunksMut<'a, f64>;

/// Rows as they were read.
#[derive(Default)]
pub(super) struct Rows {
    bodies: Vec<Body>,
    /// How many of the first are known to be sound.
    checked: usize,
    eighth: Vec<f64>,
    pub lines: Vec<u64>,
    pub skipped: Vec<u64>,
}

impl Rows {
    /// Adds a row, asking `cell` for each selected column.
    #[inline(always)]
    pub fn push(
        &mut self,
        selection: &Selection,
        mut cell: impl FnMut(usize) -> Result<f64, Flaw>,
    ) -> Result<(), Flaw> {
        let mut values = [0.0; 7];
        for (value, &column) in values.iter_mut().zip(&selection.layout.columns.indices) {
            *value = cell(column)?;
        }
        self.bodies.push(bytemuck::cast(values));
        self.eighth.extend(selection.eighth.map(cell).transpose()?);
        Ok(())
    }

    /// Adds `count` rows, asking `decode` to fill the cells of each selected column.
    pub fn push_columns(
        &mut self,
        selection: &Selection,
        count: usize,
        decode: impl Fn(usize, Cells<'_>) -> Result<(), Flaw>,
    ) -> Result<(), Flaw> {
        let first = self.bodies.len();
        self.bodies.resize(first + count, Body::default());
        let numbers: &mut [f64] = bytemuck::cast_slice_mut(&mut self.bodies[first..]);
        for (at, &column) in selection.layout.columns.indices.iter().enumerate() {
            decode(column, numbers[at..].chunks_mut(QUANTITIES.len()))?;
        }
        selection.eighth.map_or(Ok(()), |column| {
            self.eighth.resize(first + count, 0.0);
            decode(column, self.eighth[first..].chunks_mut(1))
        })
    }

    /// Adds rows that are bodies as they stand, and checks them while they are in the cache.
    pub fn extend(&mut self, bodies: &[Body]) {
        if self.checked == self.bodies.len() {
            self.checked += first_unsound(bodies).unwrap_or(bodies.len());
        }
        self.bodies.extend_from_slice(bodies);
    }

    /// Makes room for more rows, within the limit and without aborting.
    pub fn reserve(&mut self, more: usize) -> Result<(), Flaw> {
        if self.bodies.len().saturating_add(more) > MAX_BODIES {
            return Err(Flaw::content(format!("more than the limit of {MAX_BODIES} bodies")));
        }
        self.bodies.try_reserve(more).map_err(|_| Flaw::content("too large for the memory"))?;
        pages::prefer_huge(&mut self.bodies.spare_capacity_mut()[..more]);
        Ok(())
    }

    pub fn append(&mut self, later: Self) -> Result<(), Flaw> {
        self.reserve(later.bodies.len())?;
        self.bodies.extend(later.bodies);
        self.eighth.extend(later.eighth);
        self.lines.extend(later.lines);
        self.skipped.extend(later.skipped);
        Ok(())
    }

    pub fn into_table(mut self, selection: Selection) -> Result<Table, Flaw> {
        if self.bodies.is_empty() {
            return Err(Flaw::content("holds no bodies"));
        }
        let Selection { mut layout, eighth } = selection;
        if let Some(eighth) = eighth
            && self.id_is_first()?
        {
            shift(&mut layout.columns.indices, eighth);
            for (body, &last) in self.bodies.iter_mut().zip(&self.eighth) {
                shift(bytemuck::cast_mut(body), last);
            }
        }
        let table = Table { bodies: self.bodies, layout, skipped: self.skipped, lines: self.lines };
        match first_unsound(&table.bodies[self.checked..]) {
            Some(index) => Err(table.flaw_of(self.checked + index)),
            None => Ok(table),
        }
    }

    fn id_is_first(&self) -> Result<bool, Flaw> {
        // Every large float is whole, a star's mass in kilograms too. A value that is not finite
        // has no say here: it is refused later, with its line.
        let could_be_id = |value: f64| !value.is_finite() || (value as i64) as f64 == value;
        let first = || self.bodies.iter().map(|body| body.mass);
        let unclear =
            |which| Flaw::layout(format!("of eight columns, {which}, so the id is not known"));
        match (first().all(could_be_id), self.eighth.iter().copied().all(could_be_id)) {
            (false, false) => Err(unclear("neither the first nor the last holds whole numbers")),
            // -1 is the customary "no id", and no mass.
            (true, true) if first().any(|value| value != -1.0) => {
                Err(unclear("both the first and the last hold whole numbers"))
            }
            (first_is_id, _) => Ok(first_is_id),
        }
    }
}

/// Drops the first of seven items, and adds one at the end.
fn shift<T>(items: &mut [T; 7], last: T) {
    items[0] = last;
    items.rotate_left(1);
}
