//! Each command of the program, from its start to its exit.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use multigpu::nbody::file::{self, Output};
use multigpu::nbody::{Body, plummer};
use serde_json::Value;

use super::{built, raw_contexts};
use crate::peers::Times;
use crate::table::{self, count, figure, ratios, row};
use crate::timing::median;

/// Each with its count of slices.
const PLACES: [(&str, usize); 3] = [("0", 0), ("0/4", 4), ("0/4 --route staged", 4)];
const FILES: [(usize, &str); 3] = [(1237, "csv"), (150_001, "csv"), (150_001, "npy")];
/// As in `nbody.py`.
const STEP: &str = "--steps 1 --dt 0.001 --softening 0.01";
const RUNS: usize = 3;
/// Tells a child how many slices to make.
const SLICES: &str = "MULTIGPU_BENCH_SLICES";

/// The report of a run.
pub fn report(line: &str, folder: &Path) -> Result<Value> {
    let mut command = Command::new(built::find("multigpu").context("the program is not built")?);
    let output = command.args(line.split(' ')).arg("--json").current_dir(folder).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(serde_json::from_slice(&output.stdout)?)
}

pub fn run() -> Result<()> {
    if table::is_child() {
        multigpu::cust::init(multigpu::cust::CudaFlags::empty())?;
        return raw_contexts::open(std::env::var(SLICES)?.parse()?).map(drop);
    }
    super::warm(|| start_up().and_then(|()| from_file_to_file()))
}

fn start_up() -> Result<()> {
    for (place, slices) in PLACES {
        let time = |command: &str, runs, key: &str, len| {
            median(runs, || {
                let report = report(&format!("{command} --devices {place}"), Path::new("."))?;
                ensure!(report[key].as_array().map(Vec::len) == Some(len), "`{key}` is wrong");
                Ok(())
            })
        };
        let ours = time("devices", RUNS, "devices", slices.max(1))?;
        let raw = median(RUNS, || table::under(&format!("env {SLICES}={slices}"), "program"))?;
        row(
            format!("`devices` on `{place}`"),
            ours,
            ("a process that makes the contexts", raw),
            None,
        );
        figure(format!("`doctor` on `{place}`"), table::time(time("doctor", 1, "wrong", 0)?), None);
    }
    Ok(())
}

fn from_file_to_file() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (folder, names) = (folder.path(), FILES.map(|(len, format)| format!("{len}.{format}")));
    for ((len, _), name) in FILES.iter().zip(&names) {
        Output::new(folder.join(name))?.write(&plummer(*len, 1))?;
    }
    let paths = names.iter().map(|name| folder.join(name).display().to_string());
    let pytorch = Times::of_python(include_str!("../../peers/nbody.py"), paths)?;

    let files = FILES.map(|(len, format)| format!("{} `.{format}`", count(len)));
    figure("ratios to PyTorch, with these bodies", files.join("; "), None);
    for (place, _) in PLACES {
        let time = |name: &String| {
            let line = format!("nbody {name} {STEP} --out ours-{name} --devices {place}");
            let ours = median(RUNS, || report(&line, folder).map(drop))?;
            let read = |whose| file::read(folder.join(format!("{whose}-{name}")), None);
            ensure!(are_close(&read("ours")?.bodies, &read("theirs")?.bodies), "the steps differ");
            Ok((ours, pytorch.get("start")? + pytorch.get(name)?))
        };
        let times = names.iter().map(time).collect::<Result<Vec<_>>>()?;
        ratios(format!("`nbody` from file to file on `{place}`"), &times, Some(1.0));
    }

    let line = format!("nbody {} {STEP} --devices 0", names[2]);
    let time = |more| median(RUNS, || report(&format!("{line}{more}"), folder).map(drop));
    let both = time(" --picture picture.png --trace trace.json")?;
    row("`nbody` with a picture and a timeline", both, ("neither", time("")?), None);
    Ok(())
}

fn are_close(ours: &[Body], theirs: &[Body]) -> bool {
    let numbers = |body: &Body| body.position.into_iter().chain(body.velocity);
    let mut pairs = ours.iter().flat_map(numbers).zip(theirs.iter().flat_map(numbers));
    ours.len() == theirs.len() && pairs.all(|(a, b)| (a - b).abs() < 1e-10)
}
