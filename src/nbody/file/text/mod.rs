//! Text tables. The head of the file decides how it is read; then every line must be a row, a
//! comment or empty.

mod fields;
mod head;
mod lines;
mod number;
mod row;

use std::io::Read;

use rayon::prelude::*;

use super::error::Flaw;
use super::table::{Rows, Table};
use super::{Columns, threads};
use head::Head;
use lines::{Blocks, Line};
use number::Marks;

const LINES_A_TASK: usize = 512;

pub(super) fn read(input: impl Read, given: Option<&Columns>) -> Result<Table, Flaw> {
    let threads = threads()?;
    let mut blocks = Blocks::new(input);
    let first = blocks.next()?.unwrap_or_default();
    let head = Head::read(&first, given)?;

    let mut rows = Rows::default();
    rows.skipped.clone_from(&head.skipped);
    let mut marks = Marks::default();
    let mut parse = |lines: &[Line]| {
        let parts = lines.par_chunks(LINES_A_TASK).map(|lines| head.format.parse(lines));
        // In order, so that the first fault of the file is the one reported.
        threads.install(|| parts.collect::<Vec<_>>()).into_iter().try_for_each(|part| {
            let (part_rows, part_marks) = part?;
            marks.append(part_marks);
            rows.append(part_rows)
        })
    };
    parse(&first[head.length..])?;
    while let Some(lines) = blocks.next()? {
        parse(&lines)?;
    }
    marks.check()?;
    head.check_count(rows.lines.len())?;
    rows.into_table(head.format.selection)
}
