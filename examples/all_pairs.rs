//! Every block of points must meet every other block: a histogram of the distances between all
//! pairs of random points in a unit cube.
//!
//!     cargo run --release --example all_pairs [POINTS]

use anyhow::{Context, Result};
use multigpu::algorithm::{Pairing, all_pairs};
use multigpu::{Grid, Runtime};

const PTX: &str = include_str!("../ptx/examples/pair_distances.ptx");
/// As in the kernel. Together the bins reach past the cube's diagonal.
const BINS: usize = 16;
const BIN_WIDTH: f32 = 0.11;

fn main() -> Result<()> {
    let count = std::env::args().nth(1).map_or(Ok(2000), |text| text.parse());
    let count: usize = count.context("the count of points must be a whole number")?;
    let rt = Runtime::from_env()?;
    eprintln!("Running on {}", rt.description());

    let kernel = rt.load_ptx(PTX)?.kernel("pair_distances")?;
    let mut random = fastrand::Rng::with_seed(1);
    let points: Vec<[f32; 3]> = (0..count).map(|_| [(); 3].map(|()| random.f32())).collect();
    let points = rt.scatter(&points)?;
    let histograms = rt.devices().iter().map(|device| device.zeros::<u64>(BINS));
    let histograms = histograms.collect::<Result<Vec<_>, _>>()?;

    // The closure only queues a kernel, so the next block travels while that kernel runs.
    all_pairs(&rt, &points, Pairing::EachPairOnce, |meeting| {
        let homes = meeting.home.items;
        let visitors = meeting.visitor.map_or(homes.slice(..0), |block| block.items);
        let histogram = histograms[meeting.device.index()].write();
        let arguments = (homes, homes.len(), visitors, visitors.len(), BIN_WIDTH, histogram);
        // SAFETY: the kernel reads that many points of each view, and adds to `BINS` counts.
        unsafe { meeting.device.launch(&kernel, Grid::cover(homes.len()), arguments) }
    })?;

    let mut totals = [0; BINS];
    for histogram in &histograms {
        let counts = histogram.download().wait()?;
        totals.iter_mut().zip(counts).for_each(|(total, count)| *total += count);
    }
    let most = totals.into_iter().fold(1, u64::max);
    for (bin, total) in totals.into_iter().enumerate() {
        let bar = "#".repeat((total * 50).div_ceil(most) as usize);
        println!("{:.2} {total:>12} {bar}", bin as f32 * BIN_WIDTH);
    }
    println!("{} pairs", totals.iter().sum::<u64>());
    Ok(())
}
