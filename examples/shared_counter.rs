//! All devices count primes into one counter.
//!
//! Where the links have native atomics, they add to it in place and at once. Elsewhere each counts
//! into its own, and a reduction adds those up.

use multigpu::collective::{Op, reduce};
use multigpu::{Device, Grid, Runtime, View};

const NUMBERS: u32 = 20_000;

fn main() -> anyhow::Result<()> {
    let rt = Runtime::from_env()?;
    eprintln!("Running on {}", rt.description());
    let module = rt.load_ptx(include_str!("../ptx/examples/shared_counter.ptx"))?;
    let kernel = module.kernel("count_primes")?;

    let (devices, home) = (rt.devices(), &rt.devices()[0]);
    let share = NUMBERS.div_ceil(devices.len() as u32);
    let count = |device: &Device, counter: View<u32>| {
        let first = share * device.index() as u32;
        let len = share.min(NUMBERS.saturating_sub(first));
        // SAFETY: the kernel only adds to the counter, with a system-scope atomic.
        unsafe { device.launch(&kernel, Grid::cover(len as usize), (first, len, counter)) }
    };

    let total = home.zeros::<u32>(1)?.named("total");
    let able = devices.iter().map(|device| device.can_share(home));
    if able.collect::<Result<Vec<_>, _>>()?.into_iter().all(|can| can) {
        eprintln!("The devices share one counter");
        devices.iter().try_for_each(|device| count(device, total.shared()))?;
    } else {
        eprintln!("These links cannot share memory, so each device has its own counter");
        let counters =
            devices.iter().map(|device| device.zeros(1)).collect::<Result<Vec<_>, _>>()?;
        devices.iter().zip(&counters).try_for_each(|(device, own)| count(device, own.write()))?;
        reduce(Op::Sum, &counters, &total)?;
    }
    println!("There are {} primes below {NUMBERS}", total.read().download_one().wait()?);
    Ok(())
}
