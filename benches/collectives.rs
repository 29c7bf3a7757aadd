//! Reductions, and what a halo exchange costs a stencil.
//!
//! It uses `MULTIGPU_DEVICES`, or eight slices of GPU 0. Slices share one memory and one host link,
//! so their rates show the runtime's overhead, and say nothing of the links between real cards.

#[path = "transfer/timing.rs"]
mod timing;

use anyhow::{Result, ensure};
use multigpu::collective::{Halo, Op, all_gather, all_reduce, broadcast};
use multigpu::{Device, Grid, Options, Runtime, Sharded, Split, View};
use timing::{gigabytes_per_second, median, runs_for, size};

const HEAT: &str = include_str!("../ptx/examples/heat.ptx");
const PLATE: usize = 16_384;

type Step<'a> = &'a dyn Fn(&Sharded<f32>, &Sharded<f32>) -> multigpu::Result<()>;

fn main() -> Result<()> {
    let spec = std::env::var("MULTIGPU_DEVICES").unwrap_or_else(|_| "0/8".into());
    for (route, staged) in [("the best", false), ("the staged", true)] {
        let rt = Options::new().staged(staged).open(&spec)?;
        println!("\nOn {}, by {route} route", rt.description());
        small(&rt)?;
        large(&rt)?;
        heat(&rt)?;
    }
    Ok(())
}

/// An array of ones with this many bytes in each shard.
fn ones(rt: &Runtime, bytes: usize) -> Result<Sharded<f32>> {
    let array = rt.sharded_zeros(&Split::even(), bytes / 4 * rt.devices().len())?;
    broadcast(&rt.host_buffer(vec![1.0; bytes / 4])?, &array)?;
    Ok(array)
}

/// Seconds for each of `count` calls in a row, with one wait after the last.
fn time(
    rt: &Runtime,
    runs: usize,
    count: usize,
    call: impl Fn() -> multigpu::Result<()>,
) -> Result<f64> {
    let all = || (0..count).try_for_each(|_| call()).and_then(|()| rt.synchronize());
    Ok(median(runs, || Ok(all()?))? / count as f64)
}

fn small(rt: &Runtime) -> Result<()> {
    let (from, to, totals) = (ones(rt, 4 << 10)?, ones(rt, 4 << 10)?, ones(rt, 4)?);
    println!("{:<28} {:>10} {:>10} {:>18}", "µs each", "submitted", "replayed", "replayed, waited");
    let row = |name: &str, call: &dyn Fn() -> multigpu::Result<()>| {
        let replay = rt.record(call)?;
        let replayed = |runs, count| time(rt, runs, count, || replay.run());
        let times = [time(rt, 5, 200, call)?, replayed(5, 200)?, replayed(201, 1)?];
        let [submitted, replayed, waited] = times.map(|seconds| seconds * 1e6);
        println!("{name:<28} {submitted:>10.1} {replayed:>10.1} {waited:>18.1}");
        anyhow::Ok(())
    };
    row("all-reduce, 4 KiB (≤ 30)", &|| all_reduce(Op::Sum, &from, &to))?;
    row("dot product to each device", &|| from.dot_into(&to, &totals))?;
    let expected = (from.len() * rt.devices().len()) as f32;
    ensure!(totals.gather().wait()?.iter().all(|&total| total == expected), "a wrong total");
    Ok(())
}

fn large(rt: &Runtime) -> Result<()> {
    let devices = rt.devices().len();
    println!(
        "{:<10} {:>11} {:>11} {:>11} {:>11}",
        "GB/s", "broadcast", "all-gather", "all-reduce", "sum of all"
    );
    for bytes in [1 << 20, 16 << 20, 256 << 20] {
        let (from, to, parts) = (ones(rt, bytes)?, ones(rt, bytes)?, ones(rt, bytes)?);
        let share = bytes / 4 / devices;
        let shares = || parts.iter().map(|part| part.read().slice(..share));
        let wholes = || to.iter().map(|whole| whole.overwrite().slice(..share * devices));
        let rate = |call: &dyn Fn() -> multigpu::Result<()>| {
            let seconds = time(rt, runs_for(8 * bytes).min(21), 1, call)?;
            anyhow::Ok(gigabytes_per_second(bytes, seconds))
        };
        let rates = [
            rate(&|| broadcast(&from.shards()[0], &to))?,
            rate(&|| all_gather(shares(), wholes()))?,
            rate(&|| all_reduce(Op::Sum, &from, &to))?,
            rate(&|| from.sum().wait().map(drop))? * devices as f64,
        ];
        ensure!([to.min().wait()?, to.max().wait()?] == [devices as f32; 2], "a wrong sum");
        println!("{:<10} {}", size(bytes), rates.map(|rate| format!("{rate:>11.1}")).join(" "));
    }
    Ok(())
}

/// Steps of `examples/heat.rs`, against one launch a device with no exchange at all.
fn heat(rt: &Runtime) -> Result<()> {
    let kernel = rt.load_ptx(HEAT)?.kernel("relax")?;
    let relax = |device: &Device, window: View<f32>, next: View<f32>, first_row: usize| {
        let rows = next.len() / PLATE;
        let grid = Grid::cover_3d([PLATE, rows.div_ceil(8), 1], [128, 1, 1]);
        let arguments = (window, next, PLATE as u32, first_row as u32, rows as u32);
        // SAFETY: the window has one row more than `next` on either side.
        unsafe { device.launch(&kernel, grid, arguments) }
    };
    let plate = |rows| rt.sharded_zeros::<f32>(&Split::even().in_rows(PLATE), rows * PLATE);
    let time_steps = |rows, step: Step| {
        let (a, b) = (plate(rows)?, plate(rows)?);
        anyhow::Ok(time(rt, 3, 50, || step(&a, &b).and_then(|()| step(&b, &a)))? / 2.0)
    };
    let exchanged = time_steps(PLATE, &|now, next| {
        Halo::open(PLATE, 1).exchange(now)?.iter().try_for_each(|band| {
            let next = next.overwrite().slice(band.range());
            relax(band.device(), band.window(), next, band.rows().start)
        })
    })?;
    let alone = time_steps(PLATE + 2 * rt.devices().len(), &|now, next| {
        now.iter().zip(next.iter()).try_for_each(|(now, next)| {
            relax(now.device(), now.read(), next.overwrite().slice(PLATE..next.len() - PLATE), 0)
        })
    })?;
    let (share, [exchanged, alone]) = (100.0 * alone / exchanged, [exchanged * 1e6, alone * 1e6]);
    println!(
        "heat, {PLATE}²: {exchanged:.0} µs a step, {alone:.0} with no exchange: {share:.1}% (≥ 95)"
    );
    Ok(())
}
