//! Solves a sparse system by conjugate gradients, with the matrix sharded by rows.
//!
//! The dot products stay on the devices, where the next kernel reads them. So an iteration waits for
//! nothing, and is recorded once and replayed.
//!
//! Argument: the side of the grid whose Poisson problem is solved (24).

use std::ops::Range;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use multigpu::{Buffer, Device, Grid, Runtime, Sharded, Split};

const ITERATIONS_PER_CHECK: usize = 10;
/// Of the residual's norm, relative to that of the right-hand side.
const TOLERANCE: f64 = 1e-10;

fn main() -> Result<()> {
    let side: usize =
        std::env::args().nth(1).map_or(Ok(24), |it| it.parse()).context("a bad side")?;
    ensure!((1..=20_000).contains(&side), "the side must be 1 to 20,000");
    let n = side * side;

    let rt = Runtime::from_env()?;
    eprintln!("Running on {}", rt.description());
    let module = rt.load_ptx(include_str!("../ptx/examples/conjugate_gradients.ptx"))?;
    let multiply = module.kernel("multiply")?;
    let (advance, turn) = (module.kernel("advance")?, module.kernel("turn")?);

    // A right-hand side whose solution is known.
    let solution = |row: usize| (row % 7) as f64;
    let b = (0..n).map(|row| poisson(side, row).map(|(column, a)| a * solution(column)).sum());
    let b: Vec<f64> = b.collect();
    let zeros = |len| rt.sharded_zeros::<f64>(&Split::even(), len);
    let (x, r, p, q) = (zeros(n)?, rt.scatter(&b)?, rt.scatter(&b)?, zeros(n)?);
    let matrix = x.iter().map(|shard| Rows::upload(shard.device(), side, shard.range()));
    let matrix = matrix.collect::<Result<Vec<_>>>()?;

    // Each device has its own copy of each scalar.
    let devices = rt.devices().len();
    let (rr, old_rr, pq) = (zeros(devices)?, zeros(devices)?, zeros(devices)?);
    r.dot_into(&r, &rr)?;

    let iteration = rt.record(|| {
        // SAFETY, for each launch: the kernel reads one element of each scalar, and `len` of each
        // vector but for `multiply`, whose columns lie within the span of `p` that it is given.
        let parts = || rt.devices().iter().zip(x.iter().map(|shard| shard.len())).enumerate();
        for (i, (device, len)) in parts() {
            let Rows { starts, columns, values, span } = &matrix[i];
            // This view reaches into other shards, which are fetched.
            let p = p.read().slice(span.clone());
            let q = shard(&q, i).overwrite();
            let arguments = (starts.read(), columns.read(), values.read(), p, q, len);
            // SAFETY: as above.
            unsafe { device.launch(&multiply, Grid::cover(len), arguments)? };
        }
        p.dot_into(&q, &pq)?;
        for (i, (device, len)) in parts() {
            let [rr, pq, p, q] = [&rr, &pq, &p, &q].map(|array| shard(array, i).read());
            let arguments = (rr, pq, p, q, shard(&x, i).write(), shard(&r, i).write(), len);
            // SAFETY: as above.
            unsafe { device.launch(&advance, Grid::cover(len), arguments)? };
        }
        rt.copy(rr.read(), old_rr.overwrite())?;
        r.dot_into(&r, &rr)?;
        for (i, (device, len)) in parts() {
            let [rr, old_rr, r] = [&rr, &old_rr, &r].map(|array| shard(array, i).read());
            let arguments = (rr, old_rr, r, shard(&p, i).write(), len);
            // SAFETY: as above.
            unsafe { device.launch(&turn, Grid::cover(len), arguments)? };
        }
        anyhow::Ok(())
    })?;

    let residual = || shard(&rr, 0).read().download_one().wait().map(f64::sqrt);
    let (goal, start, mut iterations) = (TOLERANCE * residual()?, Instant::now(), 0);
    while residual()? > goal {
        ensure!(iterations <= 10 * n, "it does not converge");
        (0..ITERATIONS_PER_CHECK).try_for_each(|_| iteration.run())?;
        iterations += ITERATIONS_PER_CHECK;
    }
    eprintln!("{:.1?} an iteration", start.elapsed().div_f64(iterations.max(1) as f64));

    let errors =
        x.gather().wait()?.into_iter().enumerate().map(|(row, x)| (x - solution(row)).abs());
    let error = errors.max_by(f64::total_cmp).unwrap_or(0.0);
    println!("{n} unknowns in {iterations} iterations; the largest error is {error:.1e}");
    Ok(())
}

fn shard(array: &Sharded<f64>, index: usize) -> &Buffer<f64> {
    &array.shards()[index]
}

/// The columns and values of one row of the five-point Laplacian.
fn poisson(side: usize, row: usize) -> impl Iterator<Item = (usize, f64)> {
    let (x, y) = (row % side, row / side);
    let neighbours = [
        (y > 0).then(|| row - side),
        (x > 0).then(|| row - 1),
        (x + 1 < side).then(|| row + 1),
        (y + 1 < side).then(|| row + side),
    ];
    neighbours.into_iter().flatten().map(|column| (column, -1.0)).chain([(row, 4.0)])
}

/// One device's rows of the matrix, compressed.
struct Rows {
    starts: Buffer<u32>,
    /// Counted from the start of `span`.
    columns: Buffer<u32>,
    values: Buffer<f64>,
    /// The columns that these rows use.
    span: Range<usize>,
}

impl Rows {
    fn upload(device: &Device, side: usize, rows: Range<usize>) -> Result<Rows> {
        let (mut starts, mut entries) = (vec![0], Vec::new());
        for row in rows {
            entries.extend(poisson(side, row));
            starts.push(entries.len() as u32);
        }
        let (columns, values): (Vec<usize>, Vec<f64>) = entries.into_iter().unzip();
        let first = columns.iter().min().copied().unwrap_or(0);
        let span = first..columns.iter().max().map_or(0, |last| last + 1);
        let columns = columns.into_iter().map(|column| (column - first) as u32).collect();
        Ok(Rows {
            starts: device.upload_vec(starts)?,
            columns: device.upload_vec(columns)?,
            values: device.upload_vec(values)?,
            span,
        })
    }
}
