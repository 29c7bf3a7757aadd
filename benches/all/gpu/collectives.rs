//! Small reductions, and what a halo exchange costs a stencil, on eight slices.

use anyhow::{Result, ensure};
use multigpu::collective::{Halo, Op, all_reduce, broadcast};
use multigpu::{Device, Grid, Options, Runtime, Sharded, Split, View};

use crate::table::{self, figure, row};
use crate::timing::median;

const HEAT: &str = include_str!("../../../ptx/examples/heat.ptx");
const PLATE: usize = 16_384;

type Step<'a> = &'a dyn Fn(&Sharded<f32>, &Sharded<f32>) -> multigpu::Result<()>;

pub fn run() -> Result<()> {
    for (route, staged) in [("direct", false), ("staged", true)] {
        let rt = Options::new().staged(staged).open("0/8")?;
        small(&rt, route)?;
        heat(&rt, route)?;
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

fn small(rt: &Runtime, route: &str) -> Result<()> {
    let (from, to) = (ones(rt, 4 << 10)?, ones(rt, 4 << 10)?);
    let replay = rt.record(|| all_reduce(Op::Sum, &from, &to))?;
    let waited = time(rt, 201, 1, || replay.run())?;
    ensure!([to.min().wait()?, to.max().wait()?] == [8.0; 2], "a wrong sum");
    let what = format!("all-reduce of 4 KiB, replayed, and its wait, {route}");
    figure(what, table::time(waited), (route == "direct").then_some(("30 µs", waited <= 30e-6)));
    Ok(())
}

/// Steps of `examples/heat.rs`, against one launch a device with no exchange at all.
fn heat(rt: &Runtime, route: &str) -> Result<()> {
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
    let what = format!("a step of `heat`, 16,384², {route}");
    row(what, exchanged, ("no exchange", alone), (route == "staged").then_some(0.95));
    Ok(())
}
