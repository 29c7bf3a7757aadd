//! Loads a module, and gets each of its kernels ready to launch.

use std::ffi::{CStr, CString, c_void};
use std::ptr::{null_mut, without_provenance_mut};

use cust::sys::CUfunction_attribute::*;
use cust::sys::{self, CUfunction, CUjit_option, CUmodule};

use super::card::Card;
use super::failure::{Failure, call, query};
use super::library::{self, NOT_SUPPORTED};
use crate::driver::{Function, Image, LoadedKernel, code};
use crate::error::Error;
use crate::ptx::{Parameter, Signature};

const LOG_BYTES: usize = 16 << 10;
const NO_BINARY_FOR_GPU: i32 = 209;
const UNSUPPORTED_PTX_VERSION: i32 = 222;

pub(super) enum Refusal {
    /// The module is at fault.
    Module(Error),
    Driver(Failure),
}

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Refusal {
        Refusal::Driver(failure)
    }
}

fn refuse(reason: impl Into<String>) -> Refusal {
    Refusal::Module(Error::Module { reason: reason.into() })
}

/// Loads into the current context, which is on `card`.
pub(super) fn load(card: &Card, image: &Image) -> Result<(CUmodule, Vec<LoadedKernel>), Refusal> {
    let module = compile(card, image)?;
    let kernels = match image.outline() {
        Ok(Some(outline)) => Ok(outline.kernels.clone()),
        Ok(None) => signatures(module).map_err(|failure| match failure.code {
            NOT_SUPPORTED => {
                refuse("a cubin or a fatbin needs a driver for CUDA 12.4 or later; load PTX")
            }
            _ => failure.into(),
        }),
        Err(error) => Err(Refusal::Module(error)),
    }
    .and_then(|kernels| {
        kernels.into_iter().map(|kernel| Ok(prepare(card, module, kernel)?)).collect()
    });
    if kernels.is_err() {
        // SAFETY: nobody else has seen the module.
        unsafe { sys::cuModuleUnload(module) };
    }
    Ok((module, kernels?))
}

fn compile(card: &Card, image: &Image) -> Result<CUmodule, Refusal> {
    let bytes = image.bytes();
    if !image.is_ptx() && stated_len(bytes).is_none_or(|len| len > bytes.len() as u64) {
        return Err(refuse("this is not a whole cubin or fatbin"));
    }
    let mut log = vec![0u8; LOG_BYTES + 1];
    let mut options =
        [CUjit_option::CU_JIT_ERROR_LOG_BUFFER, CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
    let mut values: [*mut c_void; 2] = [log.as_mut_ptr().cast(), without_provenance_mut(LOG_BYTES)];
    // SAFETY: the image says where it ends, and the log has the room that the options state.
    let loaded = unsafe {
        query!(sys::cuModuleLoadDataEx(
            image.as_ptr().cast(),
            2,
            options.as_mut_ptr(),
            values.as_mut_ptr()
        ))
    };
    loaded.map_err(|failure| {
        let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
        explain(card, image, failure, log.trim())
    })
}

fn explain(card: &Card, image: &Image, failure: Failure, log: &str) -> Refusal {
    let cause = match failure.code {
        UNSUPPORTED_PTX_VERSION => {
            let outline = image.outline().ok().flatten();
            let version = outline.map(|it| format!(", version {}.{},", it.version.0, it.version.1));
            let driver = cust::CudaApiVersion::get()
                .map(|it| format!(" for CUDA {}.{}", it.major(), it.minor()));
            format!(
                "the PTX{} is too new for this driver{}; update the driver, or compile with a toolkit that is no newer than it",
                version.unwrap_or_default(),
                driver.unwrap_or_default(),
            )
        }
        NO_BINARY_FOR_GPU => {
            let (name, (major, minor)) = (&card.info.name, card.info.compute_capability);
            format!(
                "it has no code for the {name}; compile it for sm_{major}{minor}, or to PTX for that or less"
            )
        }
        // An invalid image, PTX or source, no compiler, or a symbol that is not defined.
        200 | 218 | 221 | 223 | 300..=303 | 500 => library::describe(failure.code),
        _ => return failure.into(),
    };
    refuse(format!("{cause} (code {})\n{log}", failure.code).trim_end())
}

/// How long a cubin or a fatbin says that it is. The driver takes its word for that.
fn stated_len(bytes: &[u8]) -> Option<u64> {
    let short = |at| Some(u64::from(u16::from_le_bytes(*bytes.get(at..)?.first_chunk()?)));
    let long = |at| Some(u64::from_le_bytes(*bytes.get(at..)?.first_chunk()?));
    match bytes.first_chunk()? {
        // The header's size, and that of the rest.
        [0x50, 0xed, 0x55, 0xba] => long(8)?.checked_add(short(6)?),
        // The tables of segments and of sections come last.
        b"\x7fELF" => {
            let end = |start, size, count| long(start)?.checked_add(short(size)? * short(count)?);
            Some(end(32, 54, 56)?.max(end(40, 58, 60)?))
        }
        _ => None,
    }
}

fn signatures(module: CUmodule) -> Result<Vec<Signature>, Failure> {
    // SAFETY: the module is loaded, the list has room, and a name lives as long as its module.
    let names = unsafe {
        let count = query!(library::cuModuleGetFunctionCount(module))?;
        let mut functions = vec![null_mut(); count as usize];
        if count > 0 {
            call!(library::cuModuleEnumerateFunctions(functions.as_mut_ptr(), count, module))?;
        }
        let name = |function| {
            Ok(CStr::from_ptr(query!(library::cuFuncGetName(function))?).to_string_lossy())
        };
        functions.into_iter().map(name).collect::<Result<Vec<_>, Failure>>()?
    };
    let signature =
        |name: String| Ok(Signature { parameters: parameters(function(module, &name)?)?, name });
    names.into_iter().map(String::from).map(signature).collect()
}

fn parameters(function: CUfunction) -> Result<Vec<Parameter>, Failure> {
    let mut parameters = Vec::new();
    loop {
        let (mut offset, mut bytes) = (0, 0);
        // SAFETY: a plain query. The driver has no count, and refuses the index after the last.
        match unsafe {
            call!(library::cuFuncGetParamInfo(function, parameters.len(), &mut offset, &mut bytes))
        } {
            Ok(()) => parameters.push(Parameter { offset, bytes }),
            Err(Failure { code: code::INVALID_VALUE, .. }) => return Ok(parameters),
            Err(failure) => return Err(failure),
        }
    }
}

/// Asking by name loads the function, even if the driver is set to load lazily.
fn function(module: CUmodule, name: &str) -> Result<CUfunction, Failure> {
    let name = CString::new(name).unwrap_or_default();
    // SAFETY: the module is loaded.
    unsafe { query!(sys::cuModuleGetFunction(module, name.as_ptr())) }
}

fn prepare(card: &Card, module: CUmodule, signature: Signature) -> Result<LoadedKernel, Failure> {
    let function = function(module, &signature.name)?;
    // SAFETY: the function is loaded, and nobody else has seen it.
    unsafe {
        let attribute = |which| {
            query!(sys::cuFuncGetAttribute(which, function)).map(|value: i32| value as usize)
        };
        let max_threads = attribute(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?;
        let max_shared_bytes =
            card.max_shared_bytes.saturating_sub(attribute(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)?);
        let limit = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        call!(sys::cuFuncSetAttribute(function, limit, max_shared_bytes as i32))?;
        Ok(LoadedKernel {
            function: Function(function as u64),
            signature,
            max_threads,
            max_shared_bytes,
        })
    }
}
