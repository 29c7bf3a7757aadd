//! Reading and writing tables of bodies, beside NumPy.

use anyhow::{Result, ensure};
use multigpu::nbody::file::{self, Output};
use multigpu::nbody::plummer;

use crate::peers::Times;
use crate::table::{count, row};
use crate::timing::median;

const TABLES: [(usize, &str); 5] =
    [(1237, "csv"), (1237, "npy"), (500_009, "csv"), (500_009, "npy"), (5_000_011, "npy")];

pub fn run() -> Result<()> {
    let (folder, mut ours) = (tempfile::tempdir()?, Vec::new());
    let paths = TABLES.map(|(len, format)| folder.path().join(format!("{len}.{format}")));
    for ((len, format), path) in TABLES.into_iter().zip(&paths) {
        let bodies = plummer(len, 1);
        let write = median(9, || Ok(Output::new(path)?.write(&bodies)?))?;
        let read = median(9, || Ok(file::read(path, None).map(drop)?))?;
        ensure!(file::read(path, None)?.bodies == bodies, "the file does not read back");
        ours.extend([("read", read), ("write", write)].map(|it| (it, len, format)));
    }
    let arguments = paths.iter().map(|path| path.display());
    let numpy = Times::of_python(include_str!("../peers/files.py"), arguments)?;
    for ((verb, seconds), bodies, format) in ours {
        let theirs = ("NumPy", numpy.get(&format!("{verb} {bodies}.{format}"))?);
        row(format!("{verb} {} bodies, `.{format}`", count(bodies)), seconds, theirs, Some(1.0));
    }
    Ok(())
}
