//! Where the program and the examples are. The benchmarks use this too.

use std::env;
use std::path::{Path, PathBuf};

/// The program (`multigpu`) or an example (`examples/NAME`), if it has been built. A bundle has
/// them in the folder above this executable.
pub fn find(name: &str) -> Option<PathBuf> {
    let own = env::current_exe().ok()?;
    let folders = [own.ancestors().nth(2), Path::new(env!("CARGO_BIN_EXE_multigpu")).parent()];
    let paths = folders.into_iter().flatten().map(|folder| folder.join(name));
    paths.map(|path| path.with_extension(env::consts::EXE_EXTENSION)).find(|path| path.is_file())
}
