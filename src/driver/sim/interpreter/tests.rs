//! Malformed PTX is refused or runs, and never panics or hangs.
//!
//! `MULTIGPU_FUZZ_SECONDS` sets a time to run for, in place of a few thousand cases.
//! `MULTIGPU_FUZZ_SEED` is the number of the first case. One that panics is saved as a file.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{env, fs, panic, thread};

use fastrand::Rng;
use parking_lot::Mutex;

use super::{Program, Run};
use crate::plan::{Access, Grid, Mode, Place, Space};
use crate::ptx;

const QUICK_CASES: u64 = 3000;
/// A kernel that has not ended by then is told to stop.
const PATIENCE: Duration = Duration::from_millis(20);
const VIEW_WORDS: usize = 1 << 15;

const AWKWARD: &str = "0 1 -1 2 3 31 32 33 64 255 65536 2147483647 4294967295 9223372036854775807 \
    -9223372036854775808 18446744073709551615 0f7FC00000 0d7FF0000000000000 1e999 (1<<63) 1/0 _ \
    pred b8 s8 b16 u16x2 f16x2 bf16 f32x2 b64 b128 v2 v4 v8 shared local param const global reg \
    %clock64 %tid.z %laneid { } ( ) [ ] , ; : @ ! | - < \" /* \0 é";

macro_rules! modules {
    ($($name:literal),*) => { [$(include_str!(concat!("../../../../ptx/tests/", $name, ".ptx"))),*] };
}
const MODULES: [&str; 15] = modules!(
    "corpus/integers",
    "corpus/floats",
    "corpus/halves",
    "corpus/maths",
    "corpus/memory",
    "corpus/control",
    "corpus/warps",
    "corpus/programs",
    "corpus/groups",
    "corpus/cub",
    "corpus/newer",
    "bugs",
    "features",
    "greet",
    "variables"
);

/// Each kernel as a module of its own.
fn originals() -> Vec<Vec<&'static str>> {
    let mut originals = Vec::new();
    for module in MODULES {
        let (mut lines, mut kernels, mut kernel) = (Vec::new(), 0, None);
        for line in module.lines().take_while(|line| !line.contains(".section")) {
            if line.contains(".entry") {
                kernel = Some(kernels);
                kernels += 1;
            }
            // Most places in the source would only draw mutations away from the instructions.
            let is_filler = line.contains(".loc\t") && lines.len() % 16 != 0;
            if !(line.is_empty() || line.trim().starts_with("//") || is_filler) {
                lines.push((kernel, line));
            }
            kernel = kernel.filter(|_| line != "}");
        }
        originals.extend((0..kernels).map(|own| {
            let kept = lines.iter().filter(|(kernel, _)| kernel.is_none_or(|it| it == own));
            kept.map(|&(_, line)| line).collect::<Vec<_>>()
        }));
    }
    originals
}

fn words(line: &str) -> Vec<&str> {
    let words = line.split(|it: char| !(it.is_alphanumeric() || "_%$".contains(it)));
    words.filter(|word| !word.is_empty()).collect()
}

fn mutant(originals: &[Vec<&'static str>], random: &mut Rng) -> String {
    let original = &originals[random.usize(..originals.len())];
    let mut lines: Vec<String> = original.iter().map(|&line| line.into()).collect();
    for _ in 0..random.choice([1, 1, 1, 2, 3, 8]).unwrap() {
        let source = if random.bool() { original } else { random.choice(originals).unwrap() };
        let (other, at) = (*random.choice(source).unwrap(), random.usize(..lines.len()));
        let awkward = random.choice(AWKWARD.split(' ').collect::<Vec<_>>()).unwrap();
        let (line, donated) = (lines[at].clone(), words(other));
        let own = words(&line);
        let index = random.usize(..own.len().max(1));
        let word = own.get(index).copied().unwrap_or("");
        let place = line.floor_char_boundary(random.usize(..=line.len()));
        let alike = source.iter().cycle().skip(at).take(50).flat_map(|line| words(line));
        let alike: Vec<_> = alike.filter(|it| it.get(..1) == word.get(..1)).collect();
        match random.u8(..16) {
            0 => lines[at].clear(),
            1 => lines.insert(at, other.into()),
            2 => lines.insert(at, original[random.usize(..original.len())].into()),
            3 => lines[at].insert_str(place, awkward),
            4 => lines[at].truncate(place),
            5 if random.u8(..8) == 0 => lines.truncate(at + 1),
            5 => lines[at] = format!("@%p1 {line}"),
            6 => lines[at] = line.replacen(&format!(".{word}"), "", 1),
            7 => {
                lines[at] =
                    line.replacen('.', &format!(".{}.", donated.get(index).unwrap_or(&awkward)), 1)
            }
            8 | 9 => lines[at] = line.replacen(word, donated.get(index).unwrap_or(&""), 1),
            10..=12 => lines[at] = line.replacen(word, awkward, 1),
            _ => lines[at] = line.replacen(word, random.choice(alike).unwrap_or(""), 1),
        }
    }
    lines.join("\n")
}

/// Returns whether it loads.
fn exercise(text: &str, random: &mut Rng) -> bool {
    _ = ptx::outline(text);
    let Ok(program) = Program::compile(text) else { return false };
    let mut memory = vec![0u64; 3 * VIEW_WORDS];
    memory[..VIEW_WORDS / 4].fill_with(|| random.u64(..));
    let start = memory.as_mut_ptr().expose_provenance().next_multiple_of(32) as u64;
    let modes = [Mode::Read, *random.choice(&[Mode::Write, Mode::Overwrite]).unwrap(), Mode::Write];
    let accesses = [0, 1, 2].map(|index| Access {
        place: Place { space: Space::Device(0), address: start + (8 * VIEW_WORDS * index) as u64 },
        bytes: 8 * VIEW_WORDS as u64 - 32,
        mode: modes[index],
        element_bytes: 8,
        label: "",
    });
    for (kernel, info) in program.kernels().iter().enumerate() {
        let mut arguments = Vec::new();
        for (parameter, access) in info.signature.parameters.iter().zip(accesses.iter().cycle()) {
            arguments.resize(parameter.offset, 0);
            arguments
                .extend(if parameter.bytes == 8 { access.place.address } else { 5 }.to_le_bytes());
            arguments.resize(parameter.offset + parameter.bytes, 0);
        }
        let grid = Grid::new(1, random.choice([128, 128, 45]).unwrap());
        let (stop, output) = (&AtomicBool::new(false), &Mutex::default());
        let grid = grid.with_shared_bytes(random.choice([0, 1024, 1024]).unwrap());
        let run = Run { device: 0, grid, arguments: &arguments, accesses: &accesses, stop, output };
        thread::scope(|scope| {
            let (_running, ended) = mpsc::channel::<()>();
            scope.spawn(move || {
                _ = ended.recv_timeout(PATIENCE);
                stop.store(true, Ordering::Relaxed);
            });
            // SAFETY: the views lie in `memory`, which nothing else uses.
            _ = unsafe { program.run(kernel, &run) }.map_err(|trap| trap.to_string());
        });
    }
    true
}

#[test]
fn mutated_modules_never_panic_or_hang() {
    let number = |name| env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    let (first, seconds) =
        (number("MULTIGPU_FUZZ_SEED").unwrap_or(0), number("MULTIGPU_FUZZ_SECONDS"));
    let (originals, start) = (originals(), Instant::now());
    let (mut cases, mut loaded, mut slowest, mut failures) =
        (0, 0, (Duration::ZERO, 0), Vec::new());
    while seconds.map_or(cases < QUICK_CASES, |it| start.elapsed().as_secs() < it)
        && failures.len() < 20
    {
        let (seed, begun) = (first + cases, Instant::now());
        let mut random = Rng::with_seed(seed);
        let text = mutant(&originals, &mut random);
        match panic::catch_unwind(|| exercise(&text, &mut random.clone())) {
            Ok(loads) => loaded += u64::from(loads),
            Err(_) => {
                let path = env::temp_dir().join(format!("multigpu-fuzz-{seed}.ptx"));
                fs::write(&path, text).unwrap();
                failures.push(path);
            }
        }
        (cases, slowest) = (cases + 1, slowest.max((begun.elapsed(), seed)));
    }
    println!(
        "{cases} cases, of which {loaded} ran; the slowest took {:?} (seed {})",
        slowest.0, slowest.1
    );
    assert!(failures.is_empty(), "{failures:?}");
    assert!(loaded > cases / 10, "too few mutants load for the machine to be tested");
}
