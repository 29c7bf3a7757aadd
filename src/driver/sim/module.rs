//! Loaded modules, and launches of their kernels.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;

use super::interpreter::{Program, Run, Trap};
use super::memory::{Block, Memory};
use crate::driver::{Function, Launch, LoadedKernel};
use crate::plan::{Access, Grid, Space};

/// The shared memory that a block can have: that of a V100.
const SHARED_BYTES: usize = 96 << 10;

/// What a context shares with its running kernels.
#[derive(Default)]
pub(super) struct Console {
    pub stop: AtomicBool,
    pub output: Mutex<Vec<u8>>,
}

pub(super) struct LoadedModule {
    program: Arc<Program>,
    /// First one that stands for the code, then the variables that have been looked up. Launches
    /// read the first, so unloading too early is found like freeing too early.
    pub blocks: Vec<Arc<Block>>,
}

#[derive(Clone)]
pub(super) struct Kernel {
    pub name: Arc<str>,
    pub code: Arc<Block>,
    program: Arc<Program>,
    index: usize,
}

/// A launch that owns its arguments.
pub(super) struct Invocation {
    kernel: Kernel,
    grid: Grid,
    arguments: Vec<u8>,
    accesses: Vec<Access>,
    console: Arc<Console>,
}

impl LoadedModule {
    /// `code` is any block of the device that is used for nothing else.
    pub fn new(program: Program, code: Block) -> LoadedModule {
        LoadedModule { program: Arc::new(program), blocks: vec![Arc::new(code)] }
    }

    /// Describes each kernel, under the handle that `register` gives it.
    pub fn kernels(&self, mut register: impl FnMut(Kernel) -> Function) -> Vec<LoadedKernel> {
        let kernels = self.program.kernels().iter().enumerate();
        let describe = kernels.map(|(index, info)| LoadedKernel {
            function: register(Kernel {
                name: format!("kernel `{}`", info.signature.name).into(),
                code: self.blocks[0].clone(),
                program: self.program.clone(),
                index,
            }),
            signature: info.signature.clone(),
            max_threads: info.max_threads,
            max_shared_bytes: SHARED_BYTES.saturating_sub(info.static_shared_bytes),
        });
        describe.collect()
    }

    /// Finds a variable, and lets copies reach it.
    pub fn variable(
        &mut self,
        name: &str,
        space: Space,
        memory: &mut Memory,
    ) -> Option<Range<u64>> {
        let addresses = self.program.variable(name)?;
        if !addresses.is_empty() && memory.containing(addresses.start).is_none() {
            self.blocks.push(memory.insert(Block::within(
                self.program.clone(),
                space,
                addresses.clone(),
            )));
        }
        Some(addresses)
    }
}

impl Invocation {
    pub fn new(kernel: Kernel, launch: &Launch<'_>, console: Arc<Console>) -> Invocation {
        let (arguments, accesses) = (launch.arguments.to_vec(), launch.accesses.to_vec());
        Invocation { kernel, grid: launch.grid, arguments, accesses, console }
    }

    /// Runs on the current `rayon` pool, and gives the cause if the kernel traps.
    ///
    /// # Safety
    /// As [`Program::run`].
    pub unsafe fn run(&self, device: usize) -> Result<(), Trap> {
        let Invocation { kernel, grid, arguments, accesses, console } = self;
        let Console { stop, output } = &**console;
        let run = Run { device, grid: *grid, arguments, accesses, stop, output };
        // SAFETY: passed on to the caller.
        unsafe { kernel.program.run(kernel.index, &run) }
    }
}
