//! A kernel that works on one GPU and fails on two, and what the simulator says about it.
//!
//! Each device has a counter of one element, and the kernel indexes it by device number. A GPU
//! overwrites whatever lies behind the counter, or gives "error 700" some time later.

use multigpu::{Grid, Runtime};

fn main() -> anyhow::Result<()> {
    // Always simulated, since the bug would do harm on a GPU.
    for spec in ["sim:1", "sim:2"] {
        match step(&Runtime::open(spec)?) {
            Ok(()) => println!("{spec}: no fault"),
            Err(error) => println!("{spec}: {error}"),
        }
    }
    Ok(())
}

fn step(rt: &Runtime) -> multigpu::Result<()> {
    let ptx = include_str!("../ptx/examples/find_the_bug.ptx");
    let propagate = rt.load_ptx(ptx)?.kernel("propagate")?;
    for device in rt.devices() {
        // Messages call a buffer by its name.
        let position = device.zeros::<f32>(1000)?.named("position");
        let life = device.upload(&[100i32])?.named("life");
        let arguments = (position.write(), position.len(), life.write(), device.index() as u32);
        // SAFETY: the simulator refuses every access outside the views.
        unsafe { device.launch(&propagate, Grid::cover(position.len()), arguments)? };
    }
    rt.synchronize()
}
