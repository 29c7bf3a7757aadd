//! Loading PTX and setting a variable on every device, beside the driver's calls on each in turn.
//! Both get every kernel ready, and the driver's cache has the compiled code.

use anyhow::{Result, ensure};
use multigpu::Runtime;
use multigpu::cust::memory::CopyDestination;
use multigpu::cust::prelude::Module;

use crate::table::row;
use crate::timing::median;

const SMALL: &str = include_str!("../../../ptx/tests/variables.ptx");
const LARGE: &str = include_str!("../../../ptx/algorithm/sort.ptx");
const WEIGHTS: [u32; 3] = [4, 5, 6];
const RUNS: usize = 15;

pub fn run() -> Result<()> {
    for spec in ["0", "0/4"] {
        let rt = Runtime::open(spec)?;
        for ptx in [SMALL, LARGE] {
            let ours =
                median(RUNS, || Ok(rt.load_ptx(ptx).map(drop).and_then(|()| rt.synchronize())?))?;
            let names = Vec::from_iter(rt.load_ptx(ptx)?.kernel_names().map(String::from));
            let raw = in_turn(&rt, move || {
                median(RUNS, || {
                    let module = Module::from_ptx(ptx, &[])?;
                    Ok(names.iter().try_for_each(|name| module.get_function(name).map(drop))?)
                })
            })?;
            let what = format!("load and drop {} KiB of PTX on `{spec}`", ptx.len() >> 10);
            row(what, ours, ("the raw driver", raw), None);
        }

        let weights = rt.load_ptx(SMALL)?.variable::<u32>("weights")?;
        let ours = median(RUNS, || Ok(weights.set(&WEIGHTS).and_then(|()| rt.synchronize())?))?;
        for device in rt.devices() {
            ensure!(weights.get(device).wait()? == WEIGHTS, "it was not set");
        }
        let raw = in_turn(&rt, || {
            let module = Module::from_ptx(SMALL, &[])?;
            let mut symbol = module.get_global::<[u32; 3]>(c"weights")?;
            median(RUNS, || Ok(symbol.copy_from(&WEIGHTS)?))
        })?;
        row(format!("set a variable on `{spec}`"), ours, ("the raw driver", raw), None);
    }
    Ok(())
}

/// Adds up the seconds that `time` gives in each device's context.
fn in_turn(rt: &Runtime, time: impl Fn() -> Result<f64> + Clone + Send + 'static) -> Result<f64> {
    let times = rt.devices().iter().map(|device| {
        let time = time.clone();
        Ok(device.run((), move |_, ()| time())?.wait()?)
    });
    times.sum()
}
