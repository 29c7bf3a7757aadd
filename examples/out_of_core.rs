//! Data larger than the devices may hold: removes specks from a stack of images in a file, by the
//! median of each pixel over three images, and writes the result to another file.
//!
//! `cargo run --release --example out_of_core [IMAGES]`

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use memmap2::MmapMut;
use multigpu::{Grid, Runtime};
use rayon::prelude::*;

const PTX: &str = include_str!("../ptx/examples/out_of_core.ptx");
const SPECK: u16 = u16::MAX;

fn main() -> Result<()> {
    let rt = Runtime::from_env()?;
    let median = rt.load_ptx(PTX)?.kernel("median_in_time")?;
    eprintln!("on {}", rt.description());

    // Simulated devices interpret the kernel, so they get smaller images.
    let side = if rt.topology().is_simulated() { 64 } else { 1024 };
    let (pixels, image_bytes) = (side * side, side * side * size_of::<u16>());
    let images = std::env::args().nth(1).map_or(Ok(256), |text| text.parse::<u16>());
    let images = usize::from(images.ok().filter(|&n| n > 1).context("IMAGES must be 2 to 65535")?);
    let budget = 48 * image_bytes;

    let (mut from, mut to) =
        (mapped_file(images * image_bytes)?, mapped_file(images * image_bytes)?);
    let input: &mut [u16] = bytemuck::cast_slice_mut(&mut from);
    let output: &mut [u16] = bytemuck::cast_slice_mut(&mut to);
    input.par_chunks_mut(pixels).enumerate().for_each(|(index, image)| expose(index, image));

    let start = Instant::now();
    let blocks = rt.blocks(input).unit(pixels).halo(1).budget(budget as u64);
    let run = blocks.map_into(output, |device, from, to| {
        let skip = from.core().start - from.range().start;
        let arguments = (from.read(), from.len(), skip, to.overwrite(), to.len(), pixels);
        // SAFETY: the kernel is told the lengths of both blocks.
        Ok(unsafe { device.launch(&median, Grid::cover(to.len()), arguments) }?)
    });
    let control = run.control();
    run.run()?;
    let shares: Vec<usize> = control.progress().shares.iter().map(|it| it.finished).collect();
    eprintln!(
        "{} KiB through a budget of {} KiB a device in {:.1?}; blocks by device: {shares:?}",
        size_of_val(input) >> 10,
        budget >> 10,
        start.elapsed(),
    );

    let specks = input.par_iter().filter(|&&value| value == SPECK).count();
    let wrong = output.par_iter().enumerate().filter(|&(at, &value)| value != scene(at % pixels));
    let wrong = wrong.count();
    println!("{images} images of {side} x {side}: {specks} specks before, {wrong} after");
    ensure!(wrong == 0, "the filter should have restored the scene");
    Ok(())
}

/// A temporary file of this size, in memory only as far as the system finds room.
fn mapped_file(bytes: usize) -> Result<MmapMut> {
    let file = tempfile::tempfile()?;
    file.set_len(bytes as u64)?;
    // SAFETY: the file has no name, so nobody else can change it.
    Ok(unsafe { MmapMut::map_mut(&file)? })
}

fn scene(pixel: usize) -> u16 {
    (pixel * 7 % 4096) as u16
}

/// The scene with specks. A pixel has at most one in any three images in a row.
fn expose(index: usize, image: &mut [u16]) {
    for (pixel, value) in image.iter_mut().enumerate() {
        let is_speck = (pixel + 31 * index).is_multiple_of(101);
        *value = if is_speck { SPECK } else { scene(pixel) };
    }
}
