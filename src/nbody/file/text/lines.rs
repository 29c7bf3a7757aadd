//! Cuts a stream into numbered lines, a few megabytes at a time.

use std::io::Read;

use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};

use super::number::count_numbers;
use crate::nbody::file::error::{Flaw, Place};
use crate::nbody::file::{MAX_LINE_BYTES, check_size};

/// The table must start within the first block.
pub(super) const BLOCK_BYTES: usize = 4 << 20;

#[derive(Clone, Copy)]
pub(super) struct Line<'a> {
    pub number: u64,
    /// Without its line end, or a comment that follows a row.
    pub text: &'a str,
}

impl Line<'_> {
    pub fn place(&self) -> Place {
        Place::Line(self.number)
    }

    /// Spreadsheets save an empty row as bare separators, and a pasted table may keep its fence.
    pub fn is_empty(&self) -> bool {
        self.text.chars().all(|c| c.is_whitespace() || matches!(c, ',' | ';' | '"' | '`'))
    }

    /// A row whose first cell is a spreadsheet's error is damaged, and no comment.
    pub fn is_comment(&self) -> bool {
        const ERRORS: [&str; 7] = ["N/A", "DIV/0!", "VALUE!", "REF!", "NUM!", "NAME?", "NULL!"];
        let rest = self.text.trim_start().strip_prefix('#');
        rest.is_some_and(|rest| !ERRORS.iter().any(|error| rest.starts_with(error)))
    }

    /// Whether there are numbers enough for a body, however they are separated.
    pub fn could_be_row(&self) -> bool {
        count_numbers(self.text.trim_start_matches([' ', '#'])) >= 7
    }
}

pub(super) struct Blocks<R> {
    input: DecodeReaderBytes<R, Vec<u8>>,
    /// Read, and not yet handed out.
    pending: Vec<u8>,
    text: String,
    bytes: u64,
    lines: u64,
}

impl<R: Read> Blocks<R> {
    pub fn new(input: R) -> Self {
        let input =
            DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
        Self { input, pending: Vec::new(), text: String::new(), bytes: 0, lines: 0 }
    }

    /// The next lines that are not empty, or `None` at the end. LF, CRLF and CR each end a line.
    pub fn next(&mut self) -> Result<Option<Vec<Line<'_>>>, Flaw> {
        self.pending.reserve(BLOCK_BYTES);
        let read = self.input.by_ref().take(BLOCK_BYTES as u64).read_to_end(&mut self.pending)?;
        self.bytes += read as u64;
        check_size(self.bytes)?;
        if self.pending.is_empty() {
            return Ok(None);
        }
        let end = if read < BLOCK_BYTES { None } else { after_last_line(&self.pending) };
        let rest = self.pending.split_off(end.unwrap_or(self.pending.len()));
        let block = std::mem::replace(&mut self.pending, rest);
        // The strict check is many times faster than the lossy conversion.
        self.text = String::from_utf8(block)
            .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned());

        let mut lines = Vec::new();
        for text in split_lines(&self.text) {
            self.lines += 1;
            let line = Line { number: self.lines, text };
            if text.len() > MAX_LINE_BYTES {
                let reason = format!("longer than the limit of {} KiB", MAX_LINE_BYTES >> 10);
                return Err(Flaw::content(reason).at(line.place()));
            }
            if !line.is_empty() {
                lines.push(without_comment(line));
            }
        }
        Ok(Some(lines))
    }
}

fn split_lines(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let end = memchr::memchr2(b'\n', b'\r', text.as_bytes()).unwrap_or(text.len());
        let (line, rest) = text.split_at(end);
        let is_line = !text.is_empty();
        text = rest.strip_prefix("\r\n").or(rest.get(1..)).unwrap_or_default();
        is_line.then_some(line)
    })
}

/// A CR at the very end is left for the next block, which may start with its LF.
fn after_last_line(bytes: &[u8]) -> Option<usize> {
    let bytes = bytes.strip_suffix(b"\r").unwrap_or(bytes);
    bytes.iter().rposition(|byte| matches!(byte, b'\n' | b'\r')).map(|at| at + 1)
}

/// A `#` earlier in a row is part of a name, as in `Comet #2`.
fn without_comment(line: Line) -> Line {
    let starts = memchr::memchr_iter(b'#', line.text.as_bytes()).map(|at| &line.text[..at]);
    let before = starts.filter(|text| text.ends_with([' ', '\t'])).take(2);
    before.map(|text| Line { text, ..line }).find(Line::could_be_row).unwrap_or(line)
}
