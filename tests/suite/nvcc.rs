//! Makes binaries for the tests and benchmarks that load them.

use std::fs;
use std::io::{Error, Result};
use std::process::Command;

/// Has `nvcc` make a `cubin` or a `fatbin` of a text, whose kind is `ptx` or `cu`, for a card of this
/// compute capability.
pub fn compile(text: &str, kind: &str, to: &str, (major, minor): (u32, u32)) -> Result<Vec<u8>> {
    let (folder, input) = (tempfile::tempdir()?, format!("in.{kind}"));
    fs::write(folder.path().join(&input), text)?;
    let arguments = [&format!("-{to}"), &format!("-arch=sm_{major}{minor}"), &input, "-o", "out"];
    if !Command::new("nvcc").args(arguments).current_dir(&folder).status()?.success() {
        return Err(Error::other("nvcc failed"));
    }
    fs::read(folder.path().join("out"))
}
