//! Particles walk from x = 0 until they pass x = 1. After each step, one call drops the dead and
//! orders the rest by descending class, over all devices.
//!
//! Argument: how many particles (50,000). It prints how many took each number of steps.

use std::time::Instant;

use anyhow::{Context, Result};
use bytemuck::{Pod, Zeroable};
use multigpu::algorithm::{Key, sort};
use multigpu::collective::{Op, reduce};
use multigpu::{Grid, Runtime, Split};

const BINS: usize = 128;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Particle {
    x: f32,
    rng: u32,
    class: i32,
    steps: i32,
}

fn main() -> Result<()> {
    let count = std::env::args().nth(1).map_or(Ok(50_000), |it| it.parse::<u32>());
    let count = count.context("the count must be a whole number below 2^32")? as usize;
    let rt = Runtime::from_env()?;
    eprintln!("Running on {}", rt.description());
    let module = rt.load_ptx(include_str!("../ptx/examples/particles.ptx"))?;
    let (start, propagate) = (module.kernel("start")?, module.kernel("propagate")?);

    let mut particles = rt.sharded_zeros::<Particle>(&Split::even(), count)?.named("particles");
    let deaths = rt.sharded_zeros::<u64>(&Split::even(), BINS * rt.devices().len())?;
    // SAFETY: `start` writes as many particles as it is told.
    unsafe {
        particles.launch_each(&start, |shard| {
            (Grid::cover(shard.len()), (shard.overwrite(), shard.len(), shard.offset()))
        })?;
    }

    let living = Key::of(|particle: &Particle| &particle.class).descending().dropping(..=0);
    let (began, mut steps) = (Instant::now(), 0);
    while !particles.is_empty() {
        // SAFETY: `propagate` is told the lengths of both views.
        unsafe {
            particles.launch_each(&propagate, |shard| {
                let deaths = deaths.shards()[shard.device().index()].write();
                (Grid::cover(shard.len()), (shard.write(), shard.len(), deaths, BINS as i32))
            })?;
        }
        sort(&mut particles, living)?;
        steps += 1;
    }
    eprintln!("{steps} steps in {:.1?}", began.elapsed());

    let total = &deaths.shards()[0];
    reduce(Op::Sum, &deaths, total)?;
    for (steps, count) in total.download().wait()?.into_iter().enumerate() {
        if count > 0 {
            println!("{steps} {count}");
        }
    }
    Ok(())
}
