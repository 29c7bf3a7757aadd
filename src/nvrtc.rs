//! Compiles CUDA C++ to PTX with NVRTC, which is looked for when it is first needed.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::path::PathBuf;
use std::ptr::{null, null_mut};
use std::sync::LazyLock;

use libloading::Library;

use crate::error::{Error, Result};

const NAMES: &[&str] = if cfg!(windows) {
    &["nvrtc64_130_0.dll", "nvrtc64_120_0.dll"]
} else {
    &["libnvrtc.so", "libnvrtc.so.13", "libnvrtc.so.12"]
};

type Program = *mut c_void;
type Strings = *const *const c_char;

/// Defines the table of NVRTC's functions. Each returns 0 for success.
macro_rules! functions {
    ($($name:ident($($argument:ty),*);)*) => {
        #[allow(non_snake_case)]
        struct Nvrtc {
            $($name: unsafe extern "C" fn($($argument),*) -> c_int,)*
            _library: Library,
        }

        impl Nvrtc {
            fn open(path: PathBuf) -> Result<Nvrtc, libloading::Error> {
                // SAFETY: NVRTC's initialisers have no preconditions, and the types are `nvrtc.h`'s.
                unsafe {
                    let library = Library::new(path)?;
                    Ok(Nvrtc { $($name: *library.get(stringify!($name).as_bytes())?,)* _library: library })
                }
            }
        }
    };
}

functions! {
    nvrtcGetNumSupportedArchs(*mut c_int);
    nvrtcGetSupportedArchs(*mut c_int);
    nvrtcCreateProgram(*mut Program, *const c_char, *const c_char, c_int, Strings, Strings);
    nvrtcDestroyProgram(*mut Program);
    nvrtcCompileProgram(Program, c_int, Strings);
    nvrtcGetProgramLogSize(Program, *mut usize);
    nvrtcGetProgramLog(Program, *mut c_char);
    nvrtcGetPTXSize(Program, *mut usize);
    nvrtcGetPTX(Program, *mut c_char);
}

/// In the toolkit that `CUDA_PATH` names, on the system's path, or in the usual toolkit.
static NVRTC: LazyLock<Option<Nvrtc>> = LazyLock::new(|| {
    let toolkit = std::env::var_os("CUDA_PATH").map(PathBuf::from);
    let named = toolkit.iter().flat_map(|root| ["lib64", "lib", "bin"].map(|it| root.join(it)));
    let folders = named.chain([PathBuf::new(), "/usr/local/cuda/lib64".into()]);
    let mut paths = folders.flat_map(|folder| NAMES.iter().map(move |name| folder.join(name)));
    paths.find_map(|path| Nvrtc::open(path).ok())
});

/// Gives PTX, with source lines, for devices of this compute capability and later.
pub(crate) fn compile(source: &str, options: &[&str], capability: (u32, u32)) -> Result<String> {
    let nvrtc = NVRTC.as_ref().ok_or(Error::NoCompiler)?;
    let names_target =
        |option: &&str| option.starts_with("-arch") || option.starts_with("--gpu-arch");
    let target = format!("-arch=compute_{}", nvrtc.target(10 * capability.0 + capability.1));
    let target = (!options.iter().any(names_target)).then_some(&*target);
    let options = options.iter().copied().chain(target).chain(["-lineinfo"]);

    let text = |text: &str| {
        CString::new(text).map_err(|_| refuse("the source or an option has a zero byte".into()))
    };
    let (source, options) = (text(source)?, options.map(text).collect::<Result<Vec<_>>>()?);
    let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
    let (name, mut program) = (c"source.cu".as_ptr(), null_mut());
    // SAFETY: the strings outlive the calls, and the program is used only if it was made.
    unsafe {
        let code =
            (nvrtc.nvrtcCreateProgram)(&mut program, source.as_ptr(), name, 0, null(), null());
        if code != 0 {
            return Err(refuse(format!("NVRTC cannot start (code {code})")));
        }
        let ptx =
            match (nvrtc.nvrtcCompileProgram)(program, options.len() as c_int, options.as_ptr()) {
                0 => Ok(read(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)),
                code => {
                    let log = read(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog);
                    Err(refuse(format!("it does not compile (code {code})\n{}", log.trim_end())))
                }
            };
        (nvrtc.nvrtcDestroyProgram)(&mut program);
        ptx
    }
}

impl Nvrtc {
    /// The newest architecture that it knows and the devices can run, or else its oldest.
    fn target(&self, wanted: u32) -> u32 {
        let mut count = 0;
        // SAFETY: the list has the room that the first call asks for.
        let known = unsafe {
            (self.nvrtcGetNumSupportedArchs)(&mut count);
            let mut known = vec![0u32; count as usize];
            (self.nvrtcGetSupportedArchs)(known.as_mut_ptr().cast());
            known
        };
        let usable = known.iter().filter(|&&it| it <= wanted).max();
        usable.or(known.iter().min()).copied().unwrap_or(wanted)
    }
}

/// # Safety
/// `program` must exist, and `copy` must write as many bytes as `size` says.
unsafe fn read(
    program: Program,
    size: unsafe extern "C" fn(Program, *mut usize) -> c_int,
    copy: unsafe extern "C" fn(Program, *mut c_char) -> c_int,
) -> String {
    let mut len = 0;
    // SAFETY: by the caller's promise.
    let bytes = unsafe {
        size(program, &mut len);
        let mut bytes = vec![0u8; len + 1];
        copy(program, bytes.as_mut_ptr().cast());
        bytes
    };
    CStr::from_bytes_until_nul(&bytes).unwrap_or_default().to_string_lossy().into_owned()
}

fn refuse(reason: String) -> Error {
    Error::Module { reason }
}
