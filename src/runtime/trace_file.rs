//! The file that `MULTIGPU_TRACE` asks for.

use std::fs::File;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::error::{Error, Result};
use crate::trace::Trace;

pub(super) struct TraceFile {
    path: PathBuf,
    file: File,
}

impl TraceFile {
    /// Makes the file now, as an error could not be reported when the runtime is dropped. Further
    /// runtimes of the process turn `trace.json` into `trace.2.json` and so on.
    pub fn from_env() -> Result<Option<TraceFile>> {
        static OPENED: AtomicUsize = AtomicUsize::new(0);
        let Some(name) = std::env::var_os("MULTIGPU_TRACE").filter(|name| !name.is_empty()) else {
            return Ok(None);
        };
        let mut path = PathBuf::from(name);
        if let earlier @ 1.. = OPENED.fetch_add(1, Ordering::Relaxed) {
            let extension = path.extension().unwrap_or_default().to_owned();
            path.set_extension((earlier + 1).to_string());
            path.add_extension(extension);
        }
        let file = File::create(&path).map_err(Error::system("make the file of MULTIGPU_TRACE"))?;
        Ok(Some(TraceFile { path, file }))
    }

    pub fn write(self, trace: &Trace) {
        if let Err(error) = trace.write_as(&self.path, self.file) {
            tracing::error!("cannot write {}: {error}", self.path.display());
        }
    }
}
