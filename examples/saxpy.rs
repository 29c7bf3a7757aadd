//! `y += a * x` on every device, with a kernel of your own.

use multigpu::{Grid, Runtime};

fn main() -> anyhow::Result<()> {
    let rt = Runtime::from_env()?; // or Runtime::open("all"), "0,2", "0/4", "sim:4"
    eprintln!("Running on {}", rt.description());
    let saxpy = rt.load_ptx(include_str!("../ptx/examples/saxpy.ptx"))?.kernel("saxpy")?;

    let x = rt.scatter(&(0..1_000_000).map(|i| i as f32).collect::<Vec<_>>())?;
    let y = rt.scatter(&vec![1f32; x.len()])?;
    for (x, y) in x.iter().zip(y.iter()) {
        let arguments = (2f32, x.read(), y.write(), y.len());
        // SAFETY: saxpy touches the first `y.len()` elements of x and y only.
        unsafe { y.device().launch(&saxpy, Grid::cover(y.len()), arguments)? };
    }
    println!("y[999999] = {}", y.gather().wait()?[999_999]);
    Ok(())
}
