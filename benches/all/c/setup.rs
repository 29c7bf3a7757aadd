//! Opening, modules, variables and buffers.

use std::ffi::{CString, c_int};
use std::ptr::null;

use anyhow::Result;
use multigpu::{Module, Runtime};

use super::header::*;
use super::pair::{Handle, Pair, check, output};
use crate::gpu::modules::{SMALL, SOURCE, WEIGHTS, cubin};
use crate::table::row;

const BUFFER_LEN: usize = 300_007;

pub fn run(pair: &Pair, spec: &str) -> Result<()> {
    let (c, rt) = (pair.c.0, &pair.rust);
    let report = |what, (ours, theirs)| {
        row(format!("{what} from C, on {spec}"), ours, ("Rust", theirs), None)
    };
    let (c_spec, ptx, source) = (CString::new(spec)?, CString::new(SMALL)?, CString::new(SOURCE)?);

    // SAFETY: the text ends with a zero.
    let in_c = || unsafe {
        let opened = Handle(output(|it| multigpu_open(c_spec.as_ptr(), null(), 0, it))?);
        output(|it| multigpu_count_devices(opened.0, it))
    };
    report("open and close", pair.time(in_c, || Ok(Runtime::open(spec)?.devices().len()))?);

    // SAFETY: these take handles and numbers only.
    let in_c = || unsafe {
        let buffer = Handle(output(|it| multigpu_create_buffer(c, 0, U32, BUFFER_LEN, it))?);
        let view = output(|it| multigpu_whole(buffer.0, WRITE, it))?;
        check(multigpu_wait(output(|it| multigpu_ready(&view, it))?, -1.0)).map(|()| view.len)
    };
    let in_rust = || {
        let buffer = rt.devices()[0].zeros::<u32>(BUFFER_LEN)?;
        buffer.read().ready().wait().map(|()| buffer.len())
    };
    report("a buffer", pair.time(in_c, in_rust)?);

    type InRust<'a> = &'a dyn Fn() -> multigpu::Result<Module>;
    let load = |what, name: &str, in_c: &dyn Fn(&mut u64) -> c_int, in_rust: InRust<'_>| {
        let c_name = CString::new(name)?;
        let in_c = || {
            let module = Handle(output(in_c)?);
            // SAFETY: the name ends with a zero.
            let kernel =
                output(|it| unsafe { multigpu_find_kernel(module.0, c_name.as_ptr(), it) });
            kernel.map(Handle).map(drop)
        };
        pair.time(in_c, || in_rust()?.kernel(name).map(drop)).map(|times| report(what, times))
    };
    let binary = cubin(rt, "cu", SOURCE)?;
    // SAFETY: each text ends with a zero, and the binary is as long as is said.
    unsafe {
        let in_c = |it: &mut _| multigpu_load_ptx(c, ptx.as_ptr(), it);
        load("load PTX", "weigh", &in_c, &|| rt.load_ptx(SMALL))?;
        let in_c = |it: &mut _| multigpu_load_source(c, source.as_ptr(), null(), 0, it);
        load("load source", "saxpy", &in_c, &|| rt.load_source(SOURCE, &[]))?;
        let in_c = |it: &mut _| multigpu_load_binary(c, binary.as_ptr(), binary.len(), it);
        load("load a cubin", "saxpy", &in_c, &|| rt.load_binary(&binary))?;
    }

    // SAFETY: as above.
    let module = Handle(output(|it| unsafe { multigpu_load_ptx(c, ptx.as_ptr(), it) })?);
    let (name, bytes) = (c"weights".as_ptr(), size_of_val(&WEIGHTS));
    // SAFETY: as above.
    let in_c = || check(unsafe { multigpu_set_variable(module.0, name, WEIGHTS.as_ptr(), bytes) });
    let weights = rt.load_ptx(SMALL)?.variable::<u32>("weights")?;
    report("set a variable", pair.time(in_c, || weights.set(&WEIGHTS))?);
    Ok(())
}
