//! The kernels of `ptx/tests/corpus` must give what they gave on a GPU.
//!
//! `MULTIGPU_CORPUS=FOLDER` takes them from there: as PTX that another compiler made, or as source
//! for NVRTC, with its options in the file `options`, one a line.
//! `MULTIGPU_RECORD=FOLDER` writes new `.expected` files there, and every result in full.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use multigpu::{Grid, Kernel, Module, Runtime};

use crate::support::{is_simulated, open, require};

const THREADS: usize = 512;
/// The most results of one thread.
const ROWS: usize = 48;
const SCRATCH: usize = 4096;
/// Approximate results are stored for one thread in this many, which meets each awkward value.
const SAMPLE: usize = 17;

macro_rules! families {
    ($($family:ident),*) => {
        tests!($($family),*);
        $(fn $family() -> Result<()> {
            check(
                stringify!($family),
                include_str!(concat!("../../ptx/tests/corpus/", stringify!($family), ".ptx")),
                include_str!(concat!("../../ptx/tests/corpus/", stringify!($family), ".expected")),
            )
        })*
    };
}
families!(integers, floats, halves, maths, memory, control, warps, programs, groups, cub, newer);

fn check(family: &str, committed: &str, expected: &str) -> Result<()> {
    let folder = |variable| env::var_os(variable).map(PathBuf::from);
    let rt = open()?;
    let module = match folder("MULTIGPU_CORPUS") {
        Some(folder) => load_from(&rt, &folder, family)?,
        None => rt.load_ptx(committed),
    };
    require(module.is_ok() || is_simulated() || family != "newer", "needs a Hopper GPU")?;
    let module = module?;

    let (mut record, mut failures) = (String::new(), String::new());
    for name in module.kernel_names().filter(|name| !name.starts_with("_Z")) {
        let words = run(&rt, &module.kernel(name)?)?;
        let results =
            if name.starts_with("approximate") { samples(&words) } else { digests(&words) };
        let written: Vec<_> = results.iter().map(Outcome::to_text).collect();
        writeln!(record, "{name} {}", written.join(" "))?;
        if let Some(folder) = folder("MULTIGPU_RECORD") {
            fs::write(folder.join(name).with_extension("bin"), bytemuck::cast_slice(&words))?;
        } else if let Err(error) = compare(name, &results, expected) {
            writeln!(failures, "`{name}`: {error}")?;
        }
    }
    if let Some(folder) = folder("MULTIGPU_RECORD") {
        fs::write(folder.join(family).with_extension("expected"), &record)?;
        return require(false, "recorded, and not checked");
    }
    ensure!(failures.is_empty(), "{failures}");
    assert_eq!(record.lines().count(), expected.lines().count(), "kernels are missing");
    Ok(())
}

fn load_from(rt: &Runtime, folder: &Path, family: &str) -> Result<multigpu::Result<Module>> {
    let [ptx, source] = ["ptx", "cu"].map(|kind| folder.join(family).with_extension(kind));
    if ptx.exists() {
        return Ok(rt.load_ptx(&fs::read_to_string(ptx)?));
    }
    require(source.exists(), "this compiler did not make it")?;
    let options = fs::read_to_string(folder.join("options"))?;
    Ok(rt.load_source(&fs::read_to_string(source)?, &options.lines().collect::<Vec<_>>()))
}

/// The scratch memory, and then each row of results up to the last that is used.
fn run(rt: &Runtime, kernel: &Kernel) -> Result<Vec<u64>> {
    let device = &rt.devices()[0];
    let operands = device.upload(&operands())?.named("operands");
    let out = device.zeros::<u64>(ROWS * THREADS)?.named("out");
    let scratch = device.zeros::<u64>(SCRATCH)?.named("scratch");
    let grid = Grid::new(4, THREADS / 4).with_shared_bytes(1024);
    // SAFETY: the kernels keep to the sizes above.
    unsafe { device.launch(kernel, grid, (operands.read(), out.write(), scratch.write()))? };
    let mut out = out.download().wait()?;
    let used = out.iter().rposition(|&word| word != 0).map_or(0, |last| last / THREADS + 1);
    out.truncate(used * THREADS);
    Ok([scratch.download().wait()?, out].concat())
}

enum Outcome {
    /// Of a row of exact results.
    Digest(u32),
    Sample {
        value: f64,
        tolerance: f64,
    },
}

impl Outcome {
    fn to_text(&self) -> String {
        match *self {
            Outcome::Digest(digest) => format!("{digest:08x}"),
            Outcome::Sample { value, .. } if f64::from(value as f32) == value => {
                format!("{:e}f", value as f32)
            }
            Outcome::Sample { value, .. } => format!("{value:e}"),
        }
    }

    fn agrees_with(&self, text: &str) -> Result<bool> {
        let Outcome::Sample { value, tolerance } = *self else { return Ok(self.to_text() == text) };
        let stored = match text.strip_suffix('f') {
            Some(single) => single.parse::<f32>()?.into(),
            None => text.parse::<f64>()?,
        };
        Ok(self.to_text() == text || tolerance.is_finite() && (value - stored).abs() <= tolerance)
    }
}

fn digests(words: &[u64]) -> Vec<Outcome> {
    let mix = |digest: u64, word: &u64| {
        let mixed = (digest ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        mixed ^ mixed >> 32
    };
    let rows = [&words[..SCRATCH]].into_iter().chain(words[SCRATCH..].chunks(THREADS));
    rows.map(|row| Outcome::Digest(row.iter().fold(1, mix) as u32)).collect()
}

/// Rows of values and rows of their tolerances take turns.
fn samples(words: &[u64]) -> Vec<Outcome> {
    let pairs = words[SCRATCH..].chunks(2 * THREADS).flat_map(|rows| {
        (0..THREADS)
            .step_by(SAMPLE)
            .map(|thread| [rows[thread], rows[THREADS + thread]].map(f64::from_bits))
    });
    pairs.map(|[value, tolerance]| Outcome::Sample { value, tolerance }).collect()
}

fn compare(name: &str, results: &[Outcome], expected: &str) -> Result<()> {
    let line = expected.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
    let stored: Vec<_> = line.context("nothing is stored")?.split(' ').collect();
    ensure!(
        results.len() == stored.len(),
        "it has {} results, not {}",
        results.len(),
        stored.len()
    );
    for (index, (result, stored)) in results.iter().zip(stored).enumerate() {
        ensure!(
            result.agrees_with(stored)?,
            "result {index} is {}, not {stored}",
            result.to_text()
        );
    }
    Ok(())
}

/// The `Operands` of `corpus.cuh`.
fn operands() -> Vec<u64> {
    let integers = |bits: u32| {
        let top = 1u64 << (bits - 1);
        let small = [0, 1, 2, 7, 31, 32, 0x80, 0xff, 0x7fff, 0x8000, 0xff80_0001];
        [&small[..], &[top - 1, top, top + 1, !1, !0]].concat()
    };
    let floats = |bits: u32, fraction: u32| {
        let (sign, least_normal) = (1u64 << (bits - 1), 1u64 << fraction);
        let (infinity, half) = (sign - least_normal, (sign >> 1) - 2 * least_normal);
        let one = half + least_normal;
        let two_and_a_half = one + least_normal + least_normal / 4;
        let positive =
            [0, 1, least_normal, half, one, one + 1, two_and_a_half, infinity - 1, infinity];
        let negative = [0, least_normal - 1, one, one + least_normal / 2, infinity - 1, infinity];
        [&positive[..], &negative.map(|it| it | sign), &[sign - 1]].concat()
    };
    // Not from a crate, since the stored results depend on every bit.
    let mut state = 1u64;
    let mut random = move || {
        state =
            state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        state ^ state >> 29
    };
    let mut words = Vec::new();
    for (bits, fraction) in [(32, None), (64, None), (32, Some(23)), (64, Some(52)), (16, Some(10))]
    {
        let awkward = fraction.map_or(integers(bits), |fraction| floats(bits, fraction));
        for operand in 0..3 {
            words.extend((0..THREADS).map(|thread| match fraction {
                _ if thread < 256 => {
                    awkward[[thread, thread / 16, thread / 16 * 5 + thread * 3][operand] % 16]
                }
                // Most floats are near 1, where their sums and functions are interesting.
                Some(fraction) if thread % 4 != 0 => {
                    let exponent = (1 << (bits - fraction - 2)) - 5 + random() % 11;
                    exponent << fraction | random() & (1 << (bits - 1) | ((1 << fraction) - 1))
                }
                _ => random(),
            }));
        }
    }
    words
}
