//! Modules and their kernels, loaded on every device.

use std::collections::hash_map::Entry;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use super::engine::refuse_on_worker;
use super::variable::Tokens;
use super::{Device, Engine, Runtime};
use crate::driver::{self, Image, LoadedKernel};
use crate::error::{Error, Result};
use crate::plan::{Grid, Owner};
use crate::ptx::Parameter;
use crate::worker::{Crew, Routine};
use crate::{names, nvrtc};

/// The limits of every GPU since Kepler, along x, y and z.
const MAX_BLOCKS: [usize; 3] = [i32::MAX as usize, 65_535, 65_535];
const MAX_THREADS: [usize; 3] = [1024, 1024, 64];

/// Code that is loaded on every device. It is unloaded when it and its kernels have been dropped
/// and their launches have ended.
#[derive(Clone)]
pub struct Module(Arc<Loaded>);

struct Loaded {
    engine: Arc<Engine>,
    handles: Arc<Handles>,
    /// For each device.
    kernels: Vec<Vec<LoadedKernel>>,
    tokens: Tokens,
    prints: bool,
}

/// A module's handle on each device that has it.
struct Handles {
    crew: Arc<Crew>,
    modules: Vec<(usize, driver::Module)>,
}

impl Drop for Handles {
    fn drop(&mut self) {
        for &(device, module) in &self.modules {
            self.crew.call(device, move |worker| worker.context.unload(module));
        }
    }
}

impl Runtime {
    /// Compiles PTX for every device, in parallel, and waits for that.
    pub fn load_ptx(&self, ptx: &str) -> Result<Module> {
        Module::load(&self.engine, Image::ptx(ptx))
    }

    /// Loads a cubin or a fatbin on every device. Simulated devices run only PTX.
    pub fn load_binary(&self, image: &[u8]) -> Result<Module> {
        Module::load(&self.engine, Image::binary(image))
    }

    /// Compiles CUDA C++ with NVRTC, and loads the result on every device, simulated ones too.
    /// `options` are NVRTC's, such as `-DWIDTH=4` or `-I/usr/local/cuda/include`.
    ///
    /// NVRTC is looked for under `CUDA_PATH`, on the library path and in `/usr/local/cuda`.
    pub fn load_source(&self, source: &str, options: &[&str]) -> Result<Module> {
        let oldest = self.topology().devices.iter().map(|device| device.compute_capability).min();
        self.load_ptx(&nvrtc::compile(source, options, oldest.unwrap_or_default())?)
    }
}

impl Device {
    /// As [`Runtime::load_ptx`], for a library's own kernels: the first call with this text loads
    /// it on every device, and the module stays until the runtime closes.
    pub fn load_once(&self, ptx: &'static str) -> Result<Module> {
        refuse_on_worker()?;
        self.engine.crew.birth.check()?;
        let mut modules = self.engine.modules.lock();
        Ok(match modules.entry((ptx.as_ptr().addr(), ptx.len())) {
            Entry::Occupied(loaded) => loaded.get().clone(),
            Entry::Vacant(slot) => {
                slot.insert(Module::load(&self.engine, Image::ptx(ptx))?).clone()
            }
        })
    }
}

impl Module {
    /// The kernel of this name. A C++ kernel has a mangled name unless it is `extern "C"`.
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        let copies = self
            .0
            .kernels
            .iter()
            .map(|kernels| kernels.iter().position(|kernel| kernel.signature.name == name));
        let positions: Vec<usize> =
            copies.collect::<Option<_>>().ok_or_else(|| Error::UnknownName {
                kind: "kernel",
                name: name.into(),
                available: self.kernel_names().map(String::from).collect(),
            })?;
        let functions = self.0.kernels.iter().zip(&positions).map(|(all, &at)| all[at].function);
        let routine = Routine {
            name: names::intern(name),
            functions: functions.collect(),
            prints: self.0.prints,
            copies_pairs: false,
            module: self.owner(),
        };
        Ok(Kernel { module: self.clone(), routine: Arc::new(routine), positions: positions.into() })
    }

    /// The names of its kernels.
    pub fn kernel_names(&self) -> impl Iterator<Item = &str> {
        self.0.kernels[0].iter().map(|kernel| &*kernel.signature.name)
    }

    pub(super) fn owner(&self) -> Owner {
        self.0.handles.clone()
    }

    pub(super) fn tokens(&self) -> &Tokens {
        &self.0.tokens
    }

    /// Where a variable lies on each device.
    pub(super) fn find_variable(&self, name: &str) -> Result<Option<Vec<Range<u64>>>> {
        refuse_on_worker()?;
        let Handles { crew, modules } = &*self.0.handles;
        (0..self.0.kernels.len())
            .find_map(|device| crew.loss(device))
            .cloned()
            .map_or(Ok(()), Err)?;
        let find = |&(device, module): &(usize, driver::Module)| {
            let name = name.to_owned();
            crew.call(device, move |worker| worker.context.variable(module, &name)).wait()
        };
        modules.iter().map(find).collect()
    }

    fn load(engine: &Arc<Engine>, image: Image) -> Result<Module> {
        engine.plan([], |_| Ok(()))?;
        let (image, crew) = (Arc::new(image), &engine.crew);
        let replies: Vec<_> = (0..crew.topology.devices.len())
            .map(|device| {
                let image = image.clone();
                crew.prepare(device, "load a module", move |worker| worker.context.load(&image))
            })
            .collect();
        // While the workers compile. What they say of a bad text comes first.
        let outline = image.outline();
        // A fatbin may be compressed, so there is no telling what it calls.
        let prints = image.text().is_none_or(|text| text.contains("vprintf"));
        // All replies are taken, so that a failure on one device leaves nothing on the others.
        let mut handles = Handles { crew: crew.clone(), modules: Vec::new() };
        let kernels: Vec<Result<_>> = (replies.into_iter().enumerate())
            .map(|(device, reply)| {
                let (module, kernels) = reply.wait()?;
                handles.modules.push((device, module));
                Ok(kernels)
            })
            .collect();
        // A lost card refuses every launch, and must not keep the module from the others.
        let loaded = kernels.iter().find_map(|it| it.as_ref().ok()).cloned();
        let or_lost = |(device, own): (usize, Result<_>)| {
            own.or_else(|error| crew.loss(device).and(loaded.clone()).ok_or(error))
        };
        let kernels = kernels.into_iter().enumerate().map(or_lost).collect::<Result<_>>()?;
        let tokens = Tokens::new(&Device::all_of(engine), outline?)?;
        let handles = Arc::new(handles);
        Ok(Module(Arc::new(Loaded { engine: engine.clone(), handles, kernels, tokens, prints })))
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Module").field(&self.kernel_names().collect::<Vec<_>>()).finish()
    }
}

/// A kernel that any device of its runtime can [launch](Device::launch). Cheap to clone.
#[derive(Clone)]
pub struct Kernel {
    module: Module,
    routine: Arc<Routine>,
    /// Among the module's kernels on each device.
    positions: Arc<[usize]>,
}

impl Kernel {
    /// Its name in its module.
    pub fn name(&self) -> &str {
        self.routine.name
    }

    /// Sets [`Routine::copies_pairs`], so that poison moves with the bytes, as in any copy.
    pub(crate) fn copying_pairs(mut self) -> Kernel {
        Arc::make_mut(&mut self.routine).copies_pairs = true;
        self
    }

    pub(super) fn routine(&self) -> Arc<Routine> {
        self.routine.clone()
    }

    pub(super) fn tokens(&self) -> &Tokens {
        self.module.tokens()
    }

    pub(super) fn parameters(&self) -> &[Parameter] {
        &self.on(0).signature.parameters
    }

    /// Says why this device cannot run it with this grid.
    pub(super) fn check(&self, device: &Device, grid: Grid) -> Result<()> {
        if !Arc::ptr_eq(&self.module.0.engine, &device.engine) {
            return Err(Error::invalid("the kernel belongs to another runtime"));
        }
        let LoadedKernel { max_threads, max_shared_bytes, .. } = *self.on(device.index);
        let Grid { blocks, threads, shared_bytes } = grid;
        let exceeds = |sizes: [usize; 3], limits: [usize; 3]| (0..3).any(|i| sizes[i] > limits[i]);
        let reason = if exceeds(blocks, MAX_BLOCKS) {
            format!("a grid can have at most {MAX_BLOCKS:?} blocks, not {blocks:?}")
        } else if exceeds(threads, MAX_THREADS) {
            format!("a block can have at most {MAX_THREADS:?} threads, not {threads:?}")
        } else if !(1..=max_threads).contains(&threads.iter().product()) {
            format!("its blocks can have 1 to {max_threads} threads in all, not {threads:?}")
        } else if shared_bytes > max_shared_bytes {
            format!(
                "it can have {max_shared_bytes} bytes of dynamic shared memory, not {shared_bytes}"
            )
        } else {
            return Ok(());
        };
        Err(Error::invalid(reason))
    }

    fn on(&self, device: usize) -> &LoadedKernel {
        &self.module.0.kernels[device][self.positions[device]]
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Kernel").field(&self.name()).finish()
    }
}
