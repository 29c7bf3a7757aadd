//! Loading code and setting a variable on every device, beside the driver's calls on each in turn.
//! Both get every kernel ready, and the driver's cache has the compiled code.

use anyhow::{Result, ensure};
use multigpu::Runtime;
use multigpu::cust::error::CudaResult;
use multigpu::cust::memory::CopyDestination;
use multigpu::cust::prelude::Module;

use super::RAW;
use crate::table::{figure, row, time};
use crate::timing::median;

pub const SOURCE: &str = include_str!("../../../ptx/examples/saxpy.cu");
pub const SMALL: &str = include_str!("../../../ptx/tests/variables.ptx");
const LARGE: &str = include_str!("../../../ptx/algorithm/sort.ptx");
pub const WEIGHTS: [u32; 3] = [4, 5, 6];
const RUNS: usize = 15;

pub fn run() -> Result<()> {
    for spec in ["0", "0/4"] {
        let rt = Runtime::open(spec)?;
        let report = |what: &str, (ours, theirs)| {
            row(format!("{what} on `{spec}`"), ours, (RAW, theirs), None)
        };
        for ptx in [SMALL, LARGE] {
            let times = load(&rt, || rt.load_ptx(ptx), move || Module::from_ptx(ptx, &[]))?;
            report(&format!("load and drop {} KiB of PTX", ptx.len() >> 10), times);
        }
        let binary = cubin(&rt, "ptx", LARGE)?;
        let twin = binary.clone();
        let times = load(&rt, || rt.load_binary(&binary), move || Module::from_cubin(&twin, &[]))?;
        report("the last as a cubin", times);

        let compiling =
            median(RUNS, || Ok(rt.load_source(SOURCE, &[])?.kernel("saxpy").map(drop)?))?;
        figure(format!("load saxpy from source on `{spec}`"), time(compiling), None);
        report("set a variable", set_variable(&rt)?);
    }
    Ok(())
}

pub fn cubin(rt: &Runtime, kind: &str, text: &str) -> Result<Vec<u8>> {
    Ok(super::nvcc::compile(text, kind, "cubin", rt.devices()[0].info().compute_capability)?)
}

/// Our seconds and the driver's. The driver must find each kernel that we did.
fn load(
    rt: &Runtime,
    ours: impl Fn() -> multigpu::Result<multigpu::Module>,
    raw: impl Fn() -> CudaResult<Module> + Clone + Send + 'static,
) -> Result<(f64, f64)> {
    let names = Vec::from_iter(ours()?.kernel_names().map(String::from));
    ensure!(!names.is_empty(), "no kernel was loaded");
    let ours = median(RUNS, || Ok(ours().map(drop).and_then(|()| rt.synchronize())?))?;
    let raw = in_turn(rt, move || {
        median(RUNS, || {
            let module = raw()?;
            Ok(names.iter().try_for_each(|name| module.get_function(name).map(drop))?)
        })
    })?;
    Ok((ours, raw))
}

fn set_variable(rt: &Runtime) -> Result<(f64, f64)> {
    let weights = rt.load_ptx(SMALL)?.variable::<u32>("weights")?;
    let ours = median(RUNS, || Ok(weights.set(&WEIGHTS).and_then(|()| rt.synchronize())?))?;
    for device in rt.devices() {
        ensure!(weights.get(device).wait()? == WEIGHTS, "it was not set");
    }
    let raw = in_turn(rt, || {
        let module = Module::from_ptx(SMALL, &[])?;
        let mut symbol = module.get_global::<[u32; 3]>(c"weights")?;
        median(RUNS, || Ok(symbol.copy_from(&WEIGHTS)?))
    })?;
    Ok((ours, raw))
}

/// Adds up the seconds that `time` gives in each device's context.
fn in_turn(rt: &Runtime, time: impl Fn() -> Result<f64> + Clone + Send + 'static) -> Result<f64> {
    let times = rt.devices().iter().map(|device| {
        let time = time.clone();
        Ok(device.run((), move |_, ()| time())?.wait()?)
    });
    times.sum()
}
