//! Runs the blocks of one launch.

mod access;
mod barrier;
mod block;
mod builtins;
mod calls;
mod collective;
mod lanes;
mod races;
mod regions;
#[cfg(target_arch = "x86_64")]
mod runs;
mod warp;
mod word;

use std::fmt::Write;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::Mutex;

pub(super) use block::Block;

use super::code::Kernel;
use super::compile::Code;
use super::variables::Variables;
use super::{Run, Trap};
use regions::Views;

/// Waking another thread takes about as long as this many operations of a warp.
const WORTH_A_THREAD: u64 = 4096;

/// What all blocks of a launch see.
struct Launch<'a> {
    code: &'a Code,
    kernel: &'a Kernel,
    variables: &'a Variables,
    run: &'a Run<'a>,
    views: Views<'a>,
    blocks: u64,
    next_block: AtomicU64,
    has_failed: AtomicBool,
    /// The fault of the lowest block that has one, so that a bug reads the same from run to run.
    fault: Mutex<Option<(u64, Box<Fault>)>>,
}

/// What a thread did wrong.
struct Fault {
    /// Goes on from "kernel `k` on device 0".
    deed: String,
    thread: usize,
    op: usize,
    /// An access to memory that the launch knows nothing about: "read 4 bytes", and its address.
    stray: Option<(String, u64)>,
}

/// Why a block ends early.
enum Halt {
    Fault(Box<Fault>),
    /// Another block has failed.
    Abandoned,
}

type Step<T = ()> = Result<T, Halt>;

/// Runs a kernel of `code`. `spare` has the state of earlier blocks of it, to be used again.
///
/// # Safety
/// As [`Program::run`](super::Program::run).
pub(super) unsafe fn run(
    code: &Code,
    index: usize,
    spare: &Mutex<Vec<Block>>,
    variables: &Variables,
    run: &Run<'_>,
) -> Result<(), Trap> {
    let launch = Launch {
        code,
        kernel: &code.kernels[index],
        variables,
        run,
        // SAFETY: passed on to the caller.
        views: unsafe { Views::new(run.accesses) },
        blocks: run.grid.blocks.iter().map(|&count| count as u64).product(),
        next_block: AtomicU64::new(0),
        has_failed: AtomicBool::new(false),
        fault: Mutex::new(None),
    };
    let block_ops = (launch.threads().div_ceil(32) * launch.kernel.ops.len()) as u64;
    let batch = if launch.kernel.repeats { 1 } else { WORTH_A_THREAD.div_ceil(block_ops.max(1)) };
    let work = || {
        let mut block = spare.lock().pop().unwrap_or_default();
        launch.work(&mut block, batch);
        spare.lock().push(block);
    };
    match launch.blocks.div_ceil(batch).min(rayon::current_num_threads() as u64) {
        0 | 1 => work(),
        threads => rayon::in_place_scope(|scope| {
            (1..threads).for_each(|_| scope.spawn(|_| work()));
            work();
        }),
    }
    let Some((block, fault)) = launch.fault.lock().take() else { return Ok(()) };
    let Fault { deed, thread, op, stray } = *fault;
    Err(Trap {
        subject: format!("kernel `{}` on device {}", code.infos[index].signature.name, run.device),
        deed,
        place: format!(
            "block {}, thread {}, {}",
            coordinates(block, run.grid.blocks),
            launch.thread_name(thread),
            launch.source(op)
        ),
        stray,
    })
}

impl Launch<'_> {
    /// Blocks are taken in order, so one that waits for an earlier one never waits in vain.
    fn work(&self, block: &mut Block, batch: u64) {
        let mut is_prepared = false;
        loop {
            let first = self.next_block.fetch_add(batch, Ordering::Relaxed);
            if first >= self.blocks || self.has_failed.load(Ordering::Relaxed) {
                return;
            }
            if !std::mem::replace(&mut is_prepared, true) {
                block.prepare(self);
            }
            for index in first..self.blocks.min(first + batch) {
                let Err(halt) = block.run(self, index) else { continue };
                self.has_failed.store(true, Ordering::Relaxed);
                let mut lowest = self.fault.lock();
                if let Halt::Fault(fault) = halt
                    && lowest.as_ref().is_none_or(|&(other, _)| index < other)
                {
                    *lowest = Some((index, fault));
                }
                return;
            }
        }
    }

    /// The threads of a block.
    fn threads(&self) -> usize {
        self.run.grid.threads.iter().product()
    }

    fn thread_name(&self, thread: usize) -> String {
        coordinates(thread as u64, self.run.grid.threads)
    }

    fn source(&self, op: usize) -> String {
        let origin = self.kernel.origins[op];
        match origin.source.and_then(|at| Some((self.code.files.get(&at.file)?, at.line))) {
            Some((file, line)) => format!("{file}:{line}"),
            None => format!("line {} of the PTX", origin.ptx_line),
        }
    }
}

impl Halt {
    #[cold]
    fn fault(thread: usize, op: usize, deed: impl Into<String>) -> Halt {
        Halt::Fault(Box::new(Fault { deed: deed.into(), thread, op, stray: None }))
    }
}

/// The place along an axis of the `index`-th point of a box.
fn coordinate(index: u64, extent: [usize; 3], axis: usize) -> u64 {
    let stride: u64 = extent[..axis].iter().map(|&len| len as u64).product();
    index / stride % extent[axis] as u64
}

/// `5`, or `(5, 2)` if the box has two dimensions.
fn coordinates(index: u64, extent: [usize; 3]) -> String {
    let axes = extent.iter().rposition(|&len| len > 1).unwrap_or(0) + 1;
    let mut text = coordinate(index, extent, 0).to_string();
    for axis in 1..axes {
        _ = write!(text, ", {}", coordinate(index, extent, axis));
    }
    if axes == 1 { text } else { format!("({text})") }
}

/// "1 byte", "2 bytes".
fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
