//! A file that is replaced whole or not at all.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::error::{Error, Flaw};

/// A path that was found writable, so that a long run does not end with nowhere to go.
///
/// A file keeps its permissions, and a symbolic link is followed. A device or a pipe is written
/// in place.
#[derive(Clone, Debug)]
pub struct Destination {
    path: PathBuf,
    /// The file to replace, past any links. `None` for a device or a pipe.
    file: Option<PathBuf>,
}

impl Destination {
    /// Checks that `path` can be written, and changes nothing.
    pub fn new(path: impl Into<PathBuf>) -> Result<Self, Error> {
        let path = path.into();
        let file = writable_file(&path).map_err(|error| cannot_write(&path, &error))?;
        Ok(Self { path, file })
    }

    /// The path as it was given.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether writing here would replace the file at `other`, by whatever name.
    pub fn replaces(&self, other: &Path) -> bool {
        self.file.is_some() && self.file == follow_links(other).ok()
    }

    /// Replaces the contents with what `write` writes. If anything fails, the old contents stay.
    pub fn replace(
        &self,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<(), Error> {
        let fill = |file: &File| {
            let mut output = BufWriter::new(file);
            write(&mut output)?;
            output.flush()
        };
        let result = match &self.file {
            None => File::options().write(true).open(&self.path).and_then(|device| fill(&device)),
            Some(file) => draft_of(file).and_then(|draft| {
                fill(draft.as_file())?;
                // Without this, a power cut could keep the new name and lose the new bytes.
                draft.as_file().sync_all()?;
                draft.persist(file)?;
                Ok(())
            }),
        };
        result.map_err(|error| cannot_write(&self.path, &error))
    }
}

fn cannot_write(path: &Path, error: &io::Error) -> Error {
    Flaw::io("write", error).in_file(path)
}

fn writable_file(path: &Path) -> io::Result<Option<PathBuf>> {
    match fs::metadata(path) {
        Ok(found) if !found.is_file() && !found.is_dir() => return Ok(None),
        // Renaming would replace even a file that its owner has protected. Opening asks.
        Ok(_) => drop(File::options().write(true).open(path)?),
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
        Err(_) if path.to_string_lossy().ends_with(std::path::is_separator) => {
            return Err(io::ErrorKind::IsADirectory.into());
        }
        Err(_) => {}
    }
    let file = follow_links(path)?;
    draft_of(&file)?;
    Ok(Some(file))
}

/// Like `canonicalize`, for a file that need not exist yet.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    const MAX_LINKS: usize = 40;
    let mut path = std::path::absolute(path)?;
    for _ in 0..MAX_LINKS {
        let Ok(target) = fs::read_link(&path) else { break };
        path = folder_of(&path)?.join(target);
    }
    let name = path.file_name().ok_or(io::ErrorKind::IsADirectory)?;
    Ok(folder_of(&path)?.canonicalize()?.join(name))
}

fn folder_of(file: &Path) -> io::Result<&Path> {
    Ok(file.parent().ok_or(io::ErrorKind::IsADirectory)?)
}

/// An empty file beside `file`, with its permissions, that is removed when dropped.
fn draft_of(file: &Path) -> io::Result<NamedTempFile> {
    let draft = tempfile::Builder::new()
        .prefix(".multigpu-")
        .make_in(folder_of(file)?, |path| File::create_new(path))?;
    if let Ok(old) = fs::metadata(file) {
        draft.as_file().set_permissions(old.permissions())?;
    }
    Ok(draft)
}
