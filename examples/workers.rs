//! Gives each GPU its own thread and context, runs a closure on each, and merges the results.
//!
//! `MULTIGPU_DEVICES=sim:8 cargo run --example workers` tries it without owning eight GPUs.

use std::thread;

use multigpu::{Grid, Runtime, Split};

const LIMIT: usize = 100_000;

fn main() -> anyhow::Result<()> {
    let rt = Runtime::from_env()?;
    eprintln!("Running on {}", rt.description());
    let module = rt.load_ptx(include_str!("../ptx/examples/primes.ptx"))?;
    let count_primes = module.kernel("count_primes")?;

    // Nothing in this loop waits, so all devices work at once.
    let shares = Split::even().lengths(LIMIT, rt.devices().len())?;
    let (mut first, mut results) = (0, Vec::new());
    for (device, len) in rt.devices().iter().zip(shares) {
        let count = device.zeros::<u32>(1)?;
        let arguments = (first as u32, len as u32, count.write());
        // SAFETY: the kernel touches one word, its count.
        unsafe { device.launch(&count_primes, Grid::cover(len), arguments)? };

        // This runs on the device's own thread, with its context current. On a GPU, what it puts
        // in `scope.raw_stream()` runs after the kernel, because it declares the kernel's output.
        let whereabouts = device.run(count.read(), |scope, count| {
            let thread = thread::current().name().unwrap_or_default().to_owned();
            Ok(format!(
                "device {} (thread {thread}, count at {:#x})",
                scope.device(),
                count.address()
            ))
        })?;
        results.push((whereabouts, count.download()));
        first += len;
    }

    // Merging in the devices' order, and not as results arrive, gives the same answer every time.
    let mut total = 0;
    for (whereabouts, count) in results {
        let count = count.wait()?[0];
        eprintln!("{} found {count}", whereabouts.wait()?);
        total += count;
    }
    println!("{total} primes below {LIMIT}");
    Ok(())
}
