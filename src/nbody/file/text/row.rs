//! Reads the rows of a table whose format is known.

use super::fields::{Separator, drop_empty_tail};
use super::lines::Line;
use super::number::{self, Marks};
use crate::nbody::file::error::{Flaw, Place, quote};
use crate::nbody::file::table::{Basis, Rows, Selection};

pub(super) struct Format {
    pub separator: Separator,
    pub selection: Selection,
    /// The first row that looks whole.
    pub sample: Place,
}

impl Format {
    pub fn parse(&self, lines: &[Line]) -> Result<(Rows, Marks), Flaw> {
        let (mut rows, mut marks) = (Rows::default(), Marks::default());
        rows.reserve(lines.len())?;
        let mut fields = Vec::new();
        for line in lines {
            if line.is_comment() {
                rows.skipped.extend(line.could_be_row().then_some(line.number));
                continue;
            }
            let read = self.split(line.text, &mut fields).and_then(|()| {
                rows.push(&self.selection, |column| {
                    let value = self.number(fields[column], column)?;
                    marks.note(fields[column], line.place());
                    Ok(value)
                })?;
                self.check_ignored(&fields)
            });
            read.map_err(|flaw| flaw.at(line.place()))?;
            rows.lines.push(line.number);
        }
        Ok((rows, marks))
    }

    /// Fills `fields` with one for each column.
    fn split<'a>(&self, line: &'a str, fields: &mut Vec<&'a str>) -> Result<(), Flaw> {
        let layout = &self.selection.layout;
        let width = layout.columns.width;
        let mut split_at = |separator: Separator| {
            fields.clear();
            fields.extend(separator.split(line));
            drop_empty_tail(fields, width);
            if separator == Separator::Space && !self.reads(0) {
                join_name(fields, width);
            }
            fields.len()
        };
        let found = split_at(self.separator);
        // Tables that are lined up by eye mix tabs and spaces freely.
        if found == width
            || (self.separator == Separator::Tab && split_at(Separator::Space) == width)
        {
            return Ok(());
        }
        let fields = if found == 1 { "field" } else { "fields" };
        let has = format!("{} has {found} {fields}", quote(line.trim()));
        Err(match layout.basis {
            Basis::Header { line } => {
                Flaw::content(format!("{has}, but the header on line {line} has {width}"))
            }
            Basis::Given => Flaw::content(format!("{has}, but {width} columns are given")),
            _ => Flaw::content(format!("{has}, but {} has {width}", self.sample)),
        })
    }

    fn number(&self, field: &str, column: usize) -> Result<f64, Flaw> {
        let value = number::parse(field);
        value.filter(|value| value.is_finite()).ok_or_else(|| {
            let name = self
                .selection
                .layout
                .columns
                .name(column)
                .filter(|_| self.selection.eighth.is_none());
            let column = format!(
                "column {}{}",
                column + 1,
                name.map(|name| format!(" ({name})")).unwrap_or_default()
            );
            Flaw::content(match value {
                None if field.is_empty() => format!("{column} is empty"),
                None => format!("{} in {column} is not a number", quote(field)),
                Some(_) => format!("{} in {column} is not a finite number", quote(field)),
            })
        })
    }

    fn reads(&self, column: usize) -> bool {
        self.selection.layout.columns.indices.contains(&column)
            || self.selection.eighth == Some(column)
    }

    /// The columns that are not read can still show that a row is not what it seems.
    fn check_ignored(&self, fields: &[&str]) -> Result<(), Flaw> {
        for (column, field) in fields.iter().enumerate().filter(|&(column, _)| !self.reads(column))
        {
            if ["total", "totals", "sum"]
                .iter()
                .any(|word| field.trim_end_matches(':').eq_ignore_ascii_case(word))
            {
                return Err(Flaw::content(format!(
                    "{} marks a row of totals, not a body; remove the row, or rename the body",
                    quote(field)
                )));
            }
            if self.selection.layout.basis == Basis::Assumed && number::parse(field).is_some() {
                return Err(Flaw::layout(format!(
                    "column {} holds a number here and none on {}, so one of the two is damaged, or the column holds names",
                    column + 1,
                    self.sample
                )));
            }
        }
        Ok(())
    }
}

/// Where spaces separate fields, a row may still start with a name of several words. They count as
/// one field, as long as more than `width` are left.
pub(super) fn join_name(fields: &mut Vec<&str>, width: usize) {
    let is_word = |field: &&&str| number::count_numbers(field) == 0;
    let words = fields.iter().take_while(is_word).count();
    let surplus = words.saturating_sub(1).min(fields.len().saturating_sub(width));
    fields.drain(..surplus);
}
