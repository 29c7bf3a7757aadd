//! Modules, launches and callbacks on a worker.

use std::ffi::{c_char, c_int, c_void};

use super::arrays::{Held, multigpu_view, with_type};
use super::devices::device;
use super::handles::{self, create, multigpu_handle};
use super::pointers::{User, list, required, text};
use super::status::{guard, multigpu_status, returned};
use crate::runtime::{Declared, Resolver};
use crate::{Argument, Grid, Kernel, Module, Result, Runtime, Views};

/// A size that is 0 in y or z counts as 1.
#[repr(C)]
pub struct multigpu_grid {
    pub blocks: [usize; 3],
    pub threads: [usize; 3],
    pub shared_bytes: usize,
}

/// The `bytes` at `value`, or if that is NULL, a view.
#[repr(C)]
pub struct multigpu_argument {
    pub value: *const c_void,
    pub bytes: usize,
    pub view: multigpu_view,
}

/// Enqueues work in `stream`, a `cudaStream_t` that is NULL on a simulated device, on the device
/// pointers of the views. It must not call this library. Anything but 0 is a failure.
pub type multigpu_enqueue = Option<
    unsafe extern "C" fn(
        user: *mut c_void,
        stream: *mut c_void,
        pointers: *const *mut c_void,
    ) -> c_int,
>;

#[unsafe(no_mangle)]
pub unsafe extern "C" fn multigpu_load_ptx(
    runtime: multigpu_handle,
    ptx: *const c_char,
    module: Option<&mut multigpu_handle>,
) -> multigpu_status {
    // SAFETY: the caller vouches for its pointers.
    create(module, || handles::get::<Runtime>(runtime)?.load_ptx(unsafe { text(ptx) }?))
}

/// Loads a cubin or a fatbin.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn multigpu_load_binary(
    runtime: multigpu_handle,
    image: *const c_void,
    bytes: usize,
    module: Option<&mut multigpu_handle>,
) -> multigpu_status {
    create(module, || {
        // SAFETY: the caller vouches for its pointers.
        handles::get::<Runtime>(runtime)?.load_binary(unsafe { list(image.cast(), bytes) }?)
    })
}

/// Compiles CUDA C++ with NVRTC.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn multigpu_load_source(
    runtime: multigpu_handle,
    source: *const c_char,
    options: *const *const c_char,
    count: usize,
    module: Option<&mut multigpu_handle>,
) -> multigpu_status {
    // SAFETY: the caller vouches for its pointers.
    create(module, || unsafe {
        let options =
            list(options, count)?.iter().map(|&it| text(it)).collect::<Result<Vec<_>>>()?;
        handles::get::<Runtime>(runtime)?.load_source(text(source)?, &options)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn multigpu_find_kernel(
    module: multigpu_handle,
    name: *const c_char,
    kernel: Option<&mut multigpu_handle>,
) -> multigpu_status {
    // SAFETY: the caller vouches for its pointers.
    create(kernel, || handles::get::<Module>(module)?.kernel(unsafe { text(name) }?))
}

/// Sets a `__constant__` or `__device__` variable on every device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn multigpu_set_variable(
    module: multigpu_handle,
    name: *const c_char,
    value: *const c_void,
    bytes: usize,
) -> multigpu_status {
    // SAFETY: the caller vouches for its pointers.
    guard(|| unsafe {
        handles::get::<Module>(module)?.variable::<u8>(text(name)?)?.set(list(value.cast(), bytes)?)
    })
}

/// Queues a kernel, which must keep to its views. Unless `may_wait`, a full queue is MULTIGPU_FULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn multigpu_launch(
    runtime: multigpu_handle,
    index: usize,
    kernel: multigpu_handle,
    grid: Option<&multigpu_grid>,
    arguments: *const multigpu_argument,
    count: usize,
    may_wait: bool,
) -> multigpu_status {
    guard(|| {
        let (device, kernel, grid) =
            (device(runtime, index)?, handles::get::<Kernel>(kernel)?, required(grid)?);
        let filled = |[x, y, z]: [usize; 3]| [x, y.max(1), z.max(1)];
        let grid = Grid::new_3d(filled(grid.blocks), filled(grid.threads))
            .with_shared_bytes(grid.shared_bytes);
        // SAFETY: the caller vouches for its pointers and for the kernel.
        unsafe {
            let given = list(arguments, count)?;
            let held =
                given.iter().map(|it| it.value.is_null().then(|| Held::new(&it.view)).transpose());
            let held = held.collect::<Result<Vec<_>>>()?;
            let arguments = given.iter().zip(&held).map(|(given, held)| match held {
                Some(held) => with_type!(held.0.kind, T => held.view::<T>().map(Argument::from)),
                None => list(given.value.cast(), given.bytes).map(Argument::from_bytes),
            });
            let arguments = &arguments.collect::<Result<Vec<_>>>()?[..];
            if may_wait {
                device.launch(&kernel, grid, arguments)
            } else {
                device.try_launch(&kernel, grid, arguments)
            }
        }
    })
}

impl Views for Held {
    type Resolved = *mut c_void;

    fn declare(&self, declared: &mut Declared<'_>) -> Result<Resolver<*mut c_void>> {
        with_type!(self.0.kind, T => {
            let resolve = self.view::<T>()?.declare(declared)?;
            Ok(Box::new(|from| Ok(resolve(from)?.as_ptr().cast())))
        })
    }
}

/// Queues a callback for a device's own thread, where its context is current: the door to `<<<>>>`
/// and cuFFT. `pending`, unless NULL, gets a handle to wait for what it enqueues.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn multigpu_run(
    runtime: multigpu_handle,
    index: usize,
    views: *const multigpu_view,
    count: usize,
    enqueue: multigpu_enqueue,
    user: *mut c_void,
    pending: Option<&mut multigpu_handle>,
) -> multigpu_status {
    guard(|| {
        let (enqueue, user) = (required(enqueue)?, User::new(user));
        // SAFETY: the caller vouches for its pointers.
        let held =
            unsafe { list(views, count) }?.iter().map(Held::new).collect::<Result<Vec<_>>>()?;
        let result = device(runtime, index)?.run(held, move |scope, pointers| {
            let stream = scope.raw_stream().unwrap_or_default();
            // SAFETY: the caller vouches for its callback.
            returned(unsafe { enqueue(user.pointer(), stream, pointers.as_ptr()) }, scope.device())
        })?;
        if let Some(pending) = pending {
            *pending = handles::insert(super::waiting::Awaited::new(result));
        }
        Ok(())
    })
}
