//! What can be wrong with a file, and where.

use std::path::{Path, PathBuf};
use std::{fmt, io};

/// A file that could not be read or written.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}{}: {reason}", path.display(), place.map(|place| format!(", {place}")).unwrap_or_default())]
#[non_exhaustive]
pub struct Error {
    /// The file, as it was named.
    pub path: PathBuf,
    /// The line or row at fault, if one is.
    pub place: Option<Place>,
    /// Which remedy may help.
    pub kind: ErrorKind,
    /// The cause, in words.
    pub reason: String,
}

/// The kinds of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The operating system refused, or compressed data is damaged.
    Io(io::ErrorKind),
    /// The table is damaged, ambiguous or past a limit.
    Content,
    /// The columns are not known, or seem to be other than assumed. [`Columns`](super::Columns)
    /// names them.
    Layout,
}

/// Where a body stands in its file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// A line of text, counted from 1.
    Line(u64),
    /// A row of an array, counted from 0.
    Row(u64),
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Line(number) => write!(f, "line {number}"),
            Self::Row(index) => write!(f, "row index {index}"),
        }
    }
}

/// An [`Error`] that does not know its file yet.
#[derive(Debug)]
pub(super) struct Flaw {
    place: Option<Place>,
    kind: ErrorKind,
    reason: String,
}

impl Flaw {
    pub fn content(reason: impl Into<String>) -> Self {
        Self { place: None, kind: ErrorKind::Content, reason: reason.into() }
    }

    pub fn layout(reason: impl Into<String>) -> Self {
        Self { kind: ErrorKind::Layout, ..Self::content(reason) }
    }

    pub fn io(action: &str, error: &io::Error) -> Self {
        let reason = format!("cannot {action} it: {error}");
        Self { kind: ErrorKind::Io(error.kind()), ..Self::content(reason) }
    }

    pub fn at(self, place: Place) -> Self {
        Self { place: Some(place), ..self }
    }

    pub fn in_file(self, path: &Path) -> Error {
        Error { path: path.into(), place: self.place, kind: self.kind, reason: self.reason }
    }
}

impl From<io::Error> for Flaw {
    fn from(error: io::Error) -> Self {
        Self::io("read", &error)
    }
}

/// A piece of a file, short and safe enough for a message on a terminal.
pub(super) fn quote(text: &str) -> String {
    const MOST: usize = 40;
    let mut characters = text.chars().map(|c| if c.is_control() { ' ' } else { c });
    let start: String = characters.by_ref().take(MOST).collect();
    format!("`{start}{}`", if characters.next().is_some() { "…" } else { "" })
}
