//! Runs plain `cust` code on each GPU, in order with the runtime's own launches and copies.
//!
//! It needs real streams: `cargo run --features cuda --example interop`.

use multigpu::cust::prelude::{Module, launch};
use multigpu::{Grid, Runtime};

const SAXPY: &str = include_str!("../ptx/examples/saxpy.ptx");

fn main() -> anyhow::Result<()> {
    let rt = Runtime::from_env()?;
    eprintln!("Running on {}", rt.description());
    let x = rt.scatter(&(0..1_000_000).map(|i| i as f32).collect::<Vec<_>>())?;
    let y = rt.scatter(&vec![1f32; x.len()])?;

    for (x, y) in x.iter().zip(y.iter()) {
        // A `cust` module belongs to one context, so it is made and dropped on that worker.
        let module = y.device().local(|_| Ok(Module::from_ptx(SAXPY, &[])?))?;
        y.device().run((&module, x.read(), y.write()), |scope, (module, x, y)| {
            let (saxpy, stream) = (module.get_function("saxpy")?, scope.stream()?);
            let (blocks, len) = (y.len().div_ceil(256) as u32, y.len());
            let (x, y) = (x.as_device_ptr(), y.as_device_ptr());
            // SAFETY: saxpy touches the first `len` elements of x and y only.
            unsafe { launch!(saxpy<<<blocks, 256, 0, stream>>>(2f32, x, y, len))? };
            // No synchronize: the runtime knows what this wrote.
            Ok(())
        })?;
    }

    // One device takes the whole array, and sees what `cust` wrote on each of the others.
    let saxpy = rt.load_ptx(SAXPY)?.kernel("saxpy")?;
    let arguments = (1f32, x.read(), y.write(), y.len());
    // SAFETY: as above.
    unsafe { rt.devices()[0].launch(&saxpy, Grid::cover(y.len()), arguments)? };
    println!("y[999999] = {}", y.gather().wait()?[999_999]);
    Ok(())
}
