//! Makes contexts by the driver's own calls. `cust` is too old to know green ones.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

/// A `CUdevResource`.
type Resource = [u64; 18];

/// The time to make this many slices of GPU 0 in turn, or for 0 its primary context.
pub fn open(slices: usize) -> Result<Duration> {
    // SAFETY: the driver's initialisers have no preconditions.
    let driver = unsafe { libloading::Library::new("libcuda.so.1")? };
    macro_rules! call {
        ($name:ident($($argument:expr => $type:ty),*)) => {{
            // SAFETY: the types are those of `cuda.h`, and each handle has just been made.
            let code = unsafe {
                driver.get::<unsafe extern "C" fn($($type),*) -> i32>(stringify!($name).as_bytes())?($($argument),*)
            };
            ensure!(code == 0, "`{}` gave {code}", stringify!($name));
        }};
    }
    type Handle = *mut c_void;
    let (start, mut context) = (Instant::now(), null_mut());
    if slices == 0 {
        call!(cuDevicePrimaryCtxRetain(&mut context => *mut Handle, 0 => i32));
        let took = start.elapsed();
        call!(cuDevicePrimaryCtxRelease_v2(0 => i32));
        return Ok(took);
    }
    let (mut whole, mut groups, mut count) = ([0; 18], vec![[0; 18]; slices], slices as u32);
    call!(cuDeviceGetDevResource(0 => i32, &mut whole => *mut Resource, 1 => u32));
    call!(cuDevSmResourceSplitByCount(
        groups.as_mut_ptr() => *mut Resource, &mut count => *mut u32, &whole => *const Resource,
        null_mut() => *mut Resource, 1 => u32, 16 => u32
    ));
    let mut greens = vec![null_mut(); slices];
    for (group, green) in groups.iter_mut().zip(&mut greens) {
        let mut description = null_mut();
        call!(cuDevResourceGenerateDesc(&mut description => *mut Handle, group => *mut Resource, 1 => u32));
        call!(cuGreenCtxCreate(green => *mut Handle, description => Handle, 0 => i32, 1 => u32));
        call!(cuCtxFromGreenCtx(&mut context => *mut Handle, *green => Handle));
    }
    let took = start.elapsed();
    for green in greens {
        call!(cuGreenCtxDestroy(green => Handle));
    }
    Ok(took)
}
