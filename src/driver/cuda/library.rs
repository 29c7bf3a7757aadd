//! Finds the driver's library when it is first needed, and stands between it and `cust`.
//!
//! `cust` links to the driver's symbols, so a program would not start without a driver. It also
//! takes every result for an enum from CUDA 11.4, so a newer code would be undefined behaviour.
//! Therefore each symbol that `cust` or this crate uses is defined here, hidden from other
//! libraries, as a jump to a function that looks up the real one and passes on only known codes.
//! The lookup is lazy because a statically linked application's own calls arrive here too.

use std::cell::Cell;
use std::error::Error;
use std::ffi::{CStr, c_char, c_uint, c_void};
use std::mem::MaybeUninit;
use std::sync::LazyLock;

use cust::sys::{self, CUcontext, CUdevice, CUfunction, CUmodule, CUresult};
use libloading::Library;

use super::slices::Resource;

const NAME: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };

/// What a call gives if there is no driver, or if the driver is too old to have it.
pub(super) const NOT_SUPPORTED: i32 = 801;
const UNKNOWN: i32 = 999;

/// It is never unloaded, as the driver has threads of its own.
static LIBRARY: LazyLock<Result<Library, libloading::Error>> =
    // SAFETY: the driver's initialisers have no preconditions.
    LazyLock::new(|| unsafe { Library::new(NAME) });

thread_local! {
    static LAST_FAILURE: Cell<i32> = const { Cell::new(UNKNOWN) };
}

/// Says why, if the library cannot be loaded.
pub(super) fn load() -> Result<(), String> {
    LIBRARY.as_ref().map(drop).map_err(|error| {
        let cause = error.source().unwrap_or(error);
        format!("the NVIDIA driver cannot be loaded ({cause})")
    })
}

/// The real code of this thread's latest call that failed.
pub(super) fn last_failure() -> i32 {
    LAST_FAILURE.get()
}

/// The driver's words for a code.
pub(super) fn describe(code: i32) -> String {
    let mut text = std::ptr::null();
    // SAFETY: the driver gives a static string, or fails.
    unsafe {
        match cuGetErrorString(code, &mut text) {
            CUresult::CUDA_SUCCESS => CStr::from_ptr(text).to_string_lossy().into_owned(),
            _ => "unknown error".into(),
        }
    }
}

fn to_known(code: i32) -> CUresult {
    if code != 0 {
        LAST_FAILURE.set(code);
    }
    let is_known = matches!(code, 0..=8 | 34 | 100..=102 | 200..=202 | 205..=224 | 300..=304 | 400 | 401
        | 500 | 600 | 700..=705 | 708..=720 | 800..=809 | 900..=911);
    // SAFETY: these are variants of the enum in `cust_raw` 0.11.
    unsafe { std::mem::transmute::<i32, CUresult>(if is_known { code } else { UNKNOWN }) }
}

/// Defines Rust functions that call the driver's functions of the same names.
macro_rules! by_name {
    ($(fn $name:ident($($argument:ident: $type:ty),*);)*) => {$(
        #[allow(non_snake_case)]
        pub(super) unsafe extern "C" fn $name($($argument: $type),*) -> CUresult {
            type Real = unsafe extern "C" fn($($type),*) -> i32;
            static REAL: LazyLock<Option<Real>> = LazyLock::new(|| {
                let name = concat!(stringify!($name), "\0").as_bytes();
                // SAFETY: the arguments are those of `cuda.h`.
                unsafe { LIBRARY.as_ref().ok()?.get::<Real>(name).ok().map(|real| *real) }
            });
            // SAFETY: passed on to the caller.
            to_known(REAL.map_or(NOT_SUPPORTED, |real| unsafe { real($($argument),*) }))
        }
    )*};
}

// What `cust` is too old to know, or declares with its enum of codes.
by_name! {
    fn cuGetErrorString(code: i32, text: *mut *const c_char);
    fn cuDeviceGetDevResource(device: CUdevice, resource: *mut Resource, kind: c_uint);
    fn cuDevSmResourceSplitByCount(groups: *mut Resource, count: *mut c_uint, whole: *const Resource,
        rest: *mut Resource, flags: c_uint, size: c_uint);
    fn cuDevResourceGenerateDesc(description: *mut *mut c_void, groups: *mut Resource, count: c_uint);
    fn cuGreenCtxCreate(green: *mut *mut c_void, description: *mut c_void, device: CUdevice, flags: c_uint);
    fn cuCtxFromGreenCtx(context: *mut CUcontext, green: *mut c_void);
    fn cuGreenCtxDestroy(green: *mut c_void);
    fn cuModuleGetFunctionCount(count: *mut c_uint, module: CUmodule);
    fn cuModuleEnumerateFunctions(functions: *mut CUfunction, count: c_uint, module: CUmodule);
    fn cuFuncGetName(name: *mut *const c_char, function: CUfunction);
    fn cuFuncGetParamInfo(function: CUfunction, index: usize, offset: *mut usize, bytes: *mut usize);
}

/// Every argument below is an integer or a pointer, so it travels in one register or stack slot,
/// of which it may fill only a part.
type Word = MaybeUninit<usize>;

#[cfg(target_arch = "x86_64")]
macro_rules! jump {
    () => {
        "jmp {}"
    };
}
#[cfg(target_arch = "aarch64")]
macro_rules! jump {
    () => {
        "b {}"
    };
}

macro_rules! inferred {
    ($argument:ident) => {
        _
    };
}

/// Defines the symbols, which are listed by their number of arguments.
macro_rules! shims {
    ($($arguments:tt { $($name:ident)* })*) => {$($(shims!($name $arguments);)*)*};
    ($name:ident ($($argument:ident),*)) => {
        by_name!(fn $name($($argument: Word),*););
        const _: () = {
            // This does not compile if the number of arguments is not the one that `cust` has.
            let _ = sys::$name as unsafe extern "C" fn($(inferred!($argument)),*) -> CUresult;
        };
        #[cfg(unix)]
        std::arch::global_asm!(concat!(".hidden ", stringify!($name)));
        std::arch::global_asm!(
            ".p2align 2",
            concat!(".globl ", stringify!($name)),
            concat!(stringify!($name), ":"),
            jump!(),
            sym $name,
        );
    };
}

mod symbols {
    use super::*;

    shims! {
        () {
            cuCtxSynchronize
        }
        (a) {
            cuArrayDestroy cuCtxDestroy_v2 cuCtxGetCacheConfig cuCtxGetCurrent cuCtxGetDevice
            cuCtxGetFlags cuCtxGetSharedMemConfig cuCtxPopCurrent_v2 cuCtxPushCurrent_v2
            cuCtxSetCacheConfig cuCtxSetCurrent cuCtxSetSharedMemConfig cuDestroyExternalMemory
            cuDeviceGetCount cuDevicePrimaryCtxRelease_v2 cuDevicePrimaryCtxReset_v2 cuDriverGetVersion
            cuEventDestroy_v2 cuEventQuery cuEventSynchronize cuGraphDestroy cuGraphExecDestroy cuInit
            cuLinkDestroy cuMemFreeHost cuMemFree_v2 cuMemcpy2D_v2 cuModuleUnload cuStreamDestroy_v2
            cuStreamQuery cuStreamSynchronize cuSurfObjectDestroy cuTexObjectDestroy
            cuThreadExchangeStreamCaptureMode
        }
        (a, b) {
            cuArray3DCreate_v2 cuArray3DGetDescriptor_v2 cuCtxEnablePeerAccess cuCtxGetApiVersion
            cuCtxGetLimit cuCtxGetStreamPriorityRange cuCtxSetLimit cuDeviceGet cuDeviceGetUuid
            cuDeviceGetUuid_v2 cuDevicePrimaryCtxRetain cuDevicePrimaryCtxSetFlags_v2
            cuDeviceTotalMem_v2 cuEventCreate cuEventRecord cuFuncSetCacheConfig
            cuFuncSetSharedMemConfig cuGetErrorString cuGraphCreate cuGraphKernelNodeGetParams
            cuGraphLaunch cuGraphNodeGetType cuImportExternalMemory cuMemAllocHost_v2 cuMemAlloc_v2
            cuMemFreeAsync cuMemGetInfo_v2 cuMemcpy2DAsync_v2 cuModuleLoad cuModuleLoadData
            cuStreamBeginCapture_v2 cuStreamCreate cuStreamEndCapture cuStreamGetFlags
            cuStreamGetPriority cuStreamIsCapturing cuSurfObjectCreate cuSurfObjectGetResourceDesc
            cuTexObjectGetResourceDesc cuTexObjectGetResourceViewDesc
        }
        (a, b, c) {
            cuCtxCreate_v2 cuDeviceCanAccessPeer cuDeviceGetAttribute cuDeviceGetName
            cuDeviceGetPCIBusId cuDevicePrimaryCtxGetState
            cuEventElapsedTime cuExternalMemoryGetMappedBuffer cuFuncGetAttribute
            cuFuncSetAttribute cuGraphDebugDotPrint cuGraphGetNodes cuGraphInstantiateWithFlags
            cuLaunchHostFunc cuLinkComplete cuMemAllocAsync cuMemAllocManaged cuMemHostAlloc
            cuMemcpyDtoD_v2 cuMemcpyDtoH_v2 cuMemcpyHtoD_v2 cuMemsetD16_v2 cuMemsetD32_v2 cuMemsetD8_v2
            cuModuleGetFunction cuStreamCreateWithPriority cuStreamWaitEvent
        }
        (a, b, c, d) {
            cuDeviceGetP2PAttribute cuGraphGetEdges cuLinkCreate_v2 cuMemAdvise cuMemPrefetchAsync
            cuMemcpyAsync cuMemcpyAtoH_v2 cuMemcpyDtoDAsync_v2 cuMemcpyDtoHAsync_v2 cuMemcpyHtoA_v2
            cuMemcpyHtoDAsync_v2 cuMemsetD16Async cuMemsetD32Async cuMemsetD8Async cuModuleGetGlobal_v2
            cuOccupancyAvailableDynamicSMemPerBlock cuOccupancyMaxActiveBlocksPerMultiprocessor
            cuTexObjectCreate
        }
        (a, b, c, d, e) {
            cuGraphAddKernelNode cuModuleLoadDataEx
        }
        (a, b, c, d, e, f) {
            cuMemcpyPeerAsync cuOccupancyMaxPotentialBlockSize
        }
        (a, b, c, d, e, f, g, h) {
            cuLinkAddData_v2
        }
        (a, b, c, d, e, f, g, h, i, j, k) {
            cuLaunchKernel
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_code_that_cust_does_not_know_is_kept_from_it() {
        assert_eq!(to_known(222), CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION);
        for code in [46, 914, -1] {
            assert_eq!((to_known(code), last_failure()), (CUresult::CUDA_ERROR_UNKNOWN, code));
        }
    }

    #[test]
    fn cust_gives_an_error_exactly_if_the_library_is_missing() {
        assert_eq!(cust::CudaApiVersion::get().is_ok(), load().is_ok());
    }
}
