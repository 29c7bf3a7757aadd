//! Runs PTX a warp at a time.
//!
//! `compile` turns a module into the operations of `code`, `machine` runs them and checks what they
//! do, and `math` says what each computes.

// What only `machine::runs` uses.
#![cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]

mod code;
mod compile;
mod heap;
mod machine;
mod math;
mod registers;
mod simd;
#[cfg(test)]
mod tests;
mod variables;

use std::fmt;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;

use crate::error::Result;
use crate::plan::{Access, Grid};
use crate::ptx::Signature;
use compile::Code;
use variables::Variables;

/// The modules that some device has loaded, so that the others need not compile them again.
static LOADED: Mutex<Vec<Weak<Source>>> = Mutex::new(Vec::new());

/// A module that is ready to run on one device. It owns the module's variables.
pub(crate) struct Program {
    compiled: Arc<Compiled>,
    variables: Variables,
    _source: Arc<Source>,
}

struct Source {
    text: String,
    compiled: OnceLock<Result<Arc<Compiled>>>,
}

struct Compiled {
    code: Code,
    /// For each kernel, what its earlier launches have left, so that a small one allocates nothing.
    spare_blocks: Vec<Mutex<Vec<machine::Block>>>,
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
#[derive(Clone, Debug)]
pub(crate) struct Trap {
    subject: String,
    deed: String,
    place: String,
    /// An access to memory that the launch knows nothing about: "read 4 bytes", and its address.
    stray: Option<(String, u64)>,
}

impl Trap {
    /// Says what a stray access hit. `target` describes an address, if anything is known of it.
    pub fn trace(mut self, target: impl FnOnce(u64) -> Option<String>) -> Trap {
        if let Some((deed, address)) = self.stray.take()
            && let Some(target) = target(address)
        {
            self.deed = format!("{deed} through a pointer into {target}, outside its views");
        }
        self
    }
}

impl fmt::Display for Trap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} ({})", self.subject, self.deed, self.place)
    }
}

impl Program {
    /// Refuses an instruction that the simulator does not know, by name and line.
    pub fn compile(text: &str) -> Result<Program> {
        let source = Source::find(text);
        let compiled = source.compiled.get_or_init(|| {
            let code = compile::compile(text)?;
            let spare_blocks = code.kernels.iter().map(|_| Mutex::default()).collect();
            Ok(Arc::new(Compiled { code, spare_blocks }))
        });
        let compiled = compiled.clone()?;
        let variables = Variables::new(&compiled.code.variables, compiled.code.heap)?;
        Ok(Program { compiled, variables, _source: source })
    }

    pub fn kernels(&self) -> &[KernelInfo] {
        &self.compiled.code.infos
    }

    /// The host addresses of a `.global` or `.const` variable.
    pub fn variable(&self, name: &str) -> Option<Range<u64>> {
        let index = self.compiled.code.variables.iter().position(|it| it.name == name)?;
        Some(self.variables.addresses[index].clone())
    }

    /// Runs one of [`Program::kernels`] to its end, on the current `rayon` pool.
    ///
    /// # Safety
    /// Each access must be host memory whose provenance is exposed, valid for its mode. Until this
    /// returns, nothing but other kernels may write it, or read what this one may write.
    pub unsafe fn run(&self, kernel: usize, run: &Run<'_>) -> Result<(), Trap> {
        let Compiled { code, spare_blocks } = &*self.compiled;
        // SAFETY: passed on to the caller.
        unsafe { machine::run(code, kernel, &spare_blocks[kernel], &self.variables, run) }
    }
}

impl Source {
    fn find(text: &str) -> Arc<Source> {
        let mut loaded = LOADED.lock();
        loaded.retain(|source| source.strong_count() > 0);
        let found = loaded.iter().filter_map(Weak::upgrade).find(|source| source.text == text);
        found.unwrap_or_else(|| {
            let source = Arc::new(Source { text: text.into(), compiled: OnceLock::new() });
            loaded.push(Arc::downgrade(&source));
            source
        })
    }
}
