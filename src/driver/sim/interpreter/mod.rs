//! Runs PTX a warp at a time.

use std::ops::Range;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;

use crate::error::Result;
use crate::plan::{Access, Grid};
use crate::ptx::{self, Signature};

/// A module that is ready to run on one device. It owns the module's variables.
pub(crate) struct Program {
    kernels: Vec<KernelInfo>,
}

#[derive(Clone, Debug)]
pub(crate) struct KernelInfo {
    pub signature: Signature,
    pub max_threads: usize,
    pub static_shared_bytes: usize,
}

/// One launch.
pub(crate) struct Run<'a> {
    pub device: usize,
    pub grid: Grid,
    /// The arguments, at the offsets of the kernel's signature.
    pub arguments: &'a [u8],
    /// All the memory that the kernel may touch, besides its module's variables.
    pub accesses: &'a [Access],
    /// Ends the kernel, with a trap, soon after it is set.
    pub stop: &'a AtomicBool,
    /// What the kernel gives to `printf` is appended here.
    pub output: &'a Mutex<Vec<u8>>,
}

/// Why a kernel did not run to its end, as a whole sentence.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Trap(String);

impl Program {
    /// Refuses an instruction that the simulator does not know, by name and line.
    pub fn compile(text: &str) -> Result<Program> {
        let module = ptx::parse(text)?;
        let kernels = module.functions.iter().filter(|it| it.is_kernel && it.body.is_some());
        let kernels = kernels.map(|kernel| KernelInfo {
            signature: Signature::of(kernel),
            max_threads: kernel.max_threads.unwrap_or(1024),
            static_shared_bytes: 0,
        });
        Ok(Program { kernels: kernels.collect() })
    }

    pub fn kernels(&self) -> &[KernelInfo] {
        &self.kernels
    }

    /// The host addresses of a `.global` or `.const` variable.
    pub fn variable(&self, _name: &str) -> Option<Range<u64>> {
        None
    }

    /// Runs one of [`Program::kernels`] to its end, on the current `rayon` pool.
    ///
    /// # Safety
    /// Each access must be host memory whose provenance is exposed, valid for its mode. Until this
    /// returns, nothing but other kernels may write it, or read what this one may write.
    pub unsafe fn run(&self, kernel: usize, _run: &Run<'_>) -> Result<(), Trap> {
        let name = &self.kernels[kernel].signature.name;
        Err(Trap(format!("kernel `{name}` cannot run: the interpreter is not written yet")))
    }
}
