//! The steady temperature of a square plate with one hot side, by Jacobi iteration.
//!
//! The plate is sharded by rows. Each step exchanges one row with each neighbour, hidden behind the
//! work on the interior. The result is the same on any number of devices.
//!
//! Arguments: the length of a side (32), and the largest change at which to stop (1e-4).

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use multigpu::collective::Halo;
use multigpu::{Grid, Runtime, Split};

/// Between checks the host waits for nothing.
const STEPS_PER_CHECK: usize = 50;
/// As in `heat.cu`.
const ROWS_PER_THREAD: usize = 8;

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let size: u16 = arguments.next().map_or(Ok(32), |it| it.parse()).context("a bad size")?;
    let tolerance: f32 =
        arguments.next().map_or(Ok(1e-4), |it| it.parse()).context("a bad tolerance")?;
    ensure!(size > 0 && tolerance > 0.0, "the size and the tolerance must be positive");
    let size = usize::from(size);

    let rt = Runtime::from_env()?;
    eprintln!("Running on {}", rt.description());
    let module = rt.load_ptx(include_str!("../ptx/examples/heat.ptx"))?;
    let (relax, change) = (module.kernel("relax")?, module.kernel("change")?);

    let by_rows = Split::even().in_rows(size);
    let mut now = rt.sharded_zeros::<f32>(&by_rows, size * size)?.named("now");
    let mut next = rt.sharded_zeros::<f32>(&by_rows, size * size)?.named("next");
    let halo = Halo::open(size, 1);

    let (start, mut steps) = (Instant::now(), 0);
    let largest_change = loop {
        for _ in 0..STEPS_PER_CHECK {
            for band in halo.exchange(&now)? {
                let (first_row, rows) = (band.rows().start, band.rows().len());
                let grid = Grid::cover_3d([size, rows.div_ceil(ROWS_PER_THREAD), 1], [128, 1, 1]);
                let target = next.overwrite().slice(band.range());
                let arguments = (band.window(), target, size as u32, first_row as u32, rows as u32);
                // SAFETY: `relax` reads the band's rows and one on either side, and writes its rows.
                unsafe { band.device().launch(&relax, grid, arguments)? };
            }
            std::mem::swap(&mut now, &mut next);
        }
        steps += STEPS_PER_CHECK;

        // `next` holds the step before, which is needed no more.
        // SAFETY: `change` touches the given number of elements of each view.
        unsafe {
            next.launch_each(&change, |old| {
                (Grid::cover(old.len()), (now.read().slice(old.range()), old.write(), old.len()))
            })?;
        }
        let largest = next.max().wait()?;
        if largest < tolerance {
            break largest;
        }
    };
    eprintln!("{:.1?} a step", start.elapsed().div_f64(steps as f64));

    let centre = size / 2 * size + size / 2;
    let temperature = now.read().slice(centre..=centre).download_one().wait()?;
    println!("After {steps} steps the largest change is {largest_change:e}.");
    println!("The temperature at the centre is {temperature}.");
    Ok(())
}
