//! The simulator, with its checks: N-body on two cores, and four kernels on one core beside the same
//! loops in plain Rust. The best time of several counts.

use std::hint::black_box;
use std::time::Instant;

use anyhow::{Result, ensure};
use multigpu::nbody::{Settings, System, plummer};
use multigpu::{Arguments, Buffer, Device, Grid, Module, Runtime};

use crate::table::{self, figure, row};
use crate::timing::median;

const LEN: usize = 1 << 22;
const STENCIL_SIDE: usize = 2048;
const MATRIX_SIDE: usize = 256;
const TILE: usize = 16;
const RUNS: usize = 15;

struct Bench<'a> {
    device: &'a Device,
    module: Module,
}

pub fn run() -> Result<()> {
    // The simulator uses every core that it is given.
    match std::thread::available_parallelism()?.get() {
        1 if table::is_child() => kernels(),
        _ if table::is_child() => nbody(),
        _ => ["0,1", "0"]
            .iter()
            .try_for_each(|cores| table::under(&format!("taskset -c {cores}"), "simulator")),
    }
}

fn nbody() -> Result<()> {
    let (rt, bodies) = (Runtime::open("sim:4")?, plummer(4096, 1));
    let mut system =
        System::new(&rt, &bodies, Settings { softening: 0.01, ..Settings::default() })?;
    let start = system.energy()?;
    let rate = 4096f64.powi(2) / median(5, || Ok(system.step().and_then(|()| system.wait())?))?;
    ensure!((system.energy()? / start - 1.0).abs() < 1e-6, "energy was lost");
    figure(
        "N-body, f64, two cores",
        format!("{rate:.1e} interactions/s"),
        Some(("1e8", rate >= 1e8)),
    );
    Ok(())
}

fn kernels() -> Result<()> {
    let rt = Runtime::open("sim:1")?;
    let module = rt.load_ptx(include_str!("../../ptx/benches/simulator.ptx"))?;
    let bench = Bench { device: &rt.devices()[0], module };
    // Small whole numbers, whose sums are exact in any order.
    let x: Vec<f32> = (0..LEN).map(|i| (i * 7 % 5) as f32 - 2.0).collect();
    let (input, x) = (bench.device.upload(&x)?, &x[..]);

    let (out, grid) = (bench.device.zeros(LEN)?, Grid::cover(LEN));
    let arguments = || (2f32, input.read(), out.write(), LEN as u32);
    bench.compare("saxpy", grid, arguments, &out, |y| saxpy(2.0, x, y))?;

    let square = |side| Grid::cover_3d([side, side, 1], [TILE, TILE, 1]);
    let (out, side) = (bench.device.zeros(LEN)?, STENCIL_SIDE);
    let arguments = || (input.read(), out.write(), side as u32);
    bench.compare("stencil", square(side), arguments, &out, |to| stencil(x, to, side))?;

    let (out, side) = (bench.device.zeros(MATRIX_SIDE.pow(2))?, MATRIX_SIDE);
    let arguments = || (input.read(), input.read(), out.write(), side as u32);
    bench.compare("product", square(side), arguments, &out, |c| product(x, x, c, side))?;

    let out = bench.device.zeros(1)?;
    let arguments = || (input.read(), out.write(), LEN as u32);
    bench.compare("reduce", Grid::new(256, 256), arguments, &out, |total| {
        total[0] += x.iter().sum::<f32>();
    })
}

impl Bench<'_> {
    fn compare<A: Arguments>(
        &self,
        name: &str,
        grid: Grid,
        arguments: impl Fn() -> A,
        out: &Buffer<f32>,
        plain: impl Fn(&mut [f32]),
    ) -> Result<()> {
        let (kernel, mut wanted) = (self.module.kernel(name)?, vec![0.0; out.len()]);
        let (mut theirs, mut ours) = (f64::MAX, f64::MAX);
        for _ in 0..RUNS {
            let start = Instant::now();
            plain(black_box(&mut wanted));
            theirs = theirs.min(start.elapsed().as_secs_f64());

            let start = Instant::now();
            // SAFETY: the simulator refuses every access outside the views.
            unsafe { self.device.launch(&kernel, grid, arguments())? };
            self.device.synchronize()?;
            ours = ours.min(start.elapsed().as_secs_f64());
        }
        ensure!(out.download().wait()? == wanted, "the results of `{name}` differ");
        row(name, ours, ("plain Rust", theirs), Some(0.05));
        Ok(())
    }
}

fn saxpy(a: f32, x: &[f32], y: &mut [f32]) {
    y.iter_mut().zip(x).for_each(|(y, x)| *y += a * x);
}

fn stencil(from: &[f32], to: &mut [f32], side: usize) {
    for y in 1..side - 1 {
        for i in y * side + 1..(y + 1) * side - 1 {
            to[i] = 0.25 * (from[i - 1] + from[i + 1] + from[i - side] + from[i + side]);
        }
    }
}

fn product(a: &[f32], b: &[f32], c: &mut [f32], side: usize) {
    let corners = || (0..side).step_by(TILE);
    let tile = |of: &[f32], row: usize, column: usize| -> [[f32; TILE]; TILE] {
        std::array::from_fn(|y| of[(row + y) * side + column..][..TILE].try_into().unwrap())
    };
    for (row, column) in corners().flat_map(|row| corners().map(move |column| (row, column))) {
        let mut sums = [[0.0; TILE]; TILE];
        for start in corners() {
            let (left, right) = (tile(a, row, start), tile(b, start, column));
            for y in 0..TILE {
                for x in 0..TILE {
                    (0..TILE).for_each(|k| sums[y][x] += left[y][k] * right[k][x]);
                }
            }
        }
        for (y, sums) in sums.iter().enumerate() {
            c[(row + y) * side + column..][..TILE].copy_from_slice(sums);
        }
    }
}
