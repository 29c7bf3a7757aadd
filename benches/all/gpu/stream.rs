//! Pageable data up, through a light kernel and down. It needs 32 GiB of host memory.

use std::time::Instant;

use anyhow::{Result, ensure};
use multigpu::cust::memory::{CopyDestination, DeviceBuffer};
use multigpu::cust::{self, launch};
use multigpu::{Grid, Runtime};
use rayon::prelude::*;

use super::scheduler::{PTX, median_of_3};
use super::{pytorch, rate};
use crate::table::row;

pub const GIB: usize = 16;

pub fn run() -> Result<()> {
    const BUDGET: u64 = 1 << 30;
    let theirs = pytorch()?.get("stream")?;
    let len = (GIB << 30) / size_of::<f32>();
    let input: Vec<f32> = (0..len).into_par_iter().map(|i| (i % 1_000_003) as f32).collect();
    let mut output = vec![0.0f32; len];
    let mut measure = |pass: &dyn Fn(&mut [f32]) -> Result<()>| {
        // Also maps the pages, so that no pass pays for that.
        output.par_chunks_mut(1 << 20).for_each(|chunk| chunk.fill(-1.0));
        let start = Instant::now();
        pass(&mut output)?;
        let seconds = start.elapsed().as_secs_f64();
        ensure!(input.par_iter().zip(&output).all(|(x, y)| *y == 2.0 * x + 1.0), "wrong output");
        Ok(seconds)
    };

    let rt = Runtime::open("0")?;
    let affine = rt.load_ptx(PTX)?.kernel("affine")?;
    let streamed = median_of_3(|| {
        measure(&|output| {
            let blocks = rt.blocks(&input).budget(BUDGET).map_into(output, |device, from, to| {
                let arguments = (from.read(), to.overwrite(), to.len());
                // SAFETY: the kernel reads and writes as many elements as either block has.
                Ok(unsafe { device.launch(&affine, Grid::cover(to.len()), arguments) }?)
            });
            Ok(blocks.run()?)
        })
    })?;
    let plain = measure(&|output| plain_loop(&input, output))?;
    let what = format!("{GIB} GiB under a budget of 1 GiB: {} each way", rate(GIB << 30, streamed));
    row(what, streamed, ("upload, launch, download", plain), Some(3.5));
    row("the same", streamed, ("PyTorch", theirs), Some(3.0));
    Ok(())
}

/// Uploads, launches and downloads one block after the other.
fn plain_loop(input: &[f32], output: &mut [f32]) -> Result<()> {
    const BLOCK: usize = (64 << 20) / size_of::<f32>();
    let _context = cust::quick_init()?;
    let module = cust::module::Module::from_ptx(PTX, &[])?;
    let affine = module.get_function("affine")?;
    let stream = cust::stream::Stream::new(cust::stream::StreamFlags::DEFAULT, None)?;
    let (mut from, to) = (DeviceBuffer::<f32>::zeroed(BLOCK)?, DeviceBuffer::<f32>::zeroed(BLOCK)?);
    for (input, output) in input.chunks(BLOCK).zip(output.chunks_mut(BLOCK)) {
        from.copy_from(input)?;
        let (blocks, from, to_address) =
            (BLOCK as u32 / 256, from.as_device_ptr(), to.as_device_ptr());
        // SAFETY: the kernel reads and writes `BLOCK` elements.
        unsafe { launch!(affine<<<blocks, 256, 0, stream>>>(from, to_address, BLOCK))? };
        stream.synchronize()?;
        to.copy_to(output)?;
    }
    Ok(())
}
