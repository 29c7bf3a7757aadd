//! Sorts of 16-byte records on GPU 0, whole and in eight slices. `peers/sort.cu` has Thrust and CUB.
//!
//! Arguments are the counts of records.

use std::time::Instant;

use anyhow::{Result, ensure};
use multigpu::algorithm::{Key, sort};
use multigpu::{Grid, Number, Runtime, Split};

const PTX: &str = include_str!("../ptx/benches/sort.ptx");
const RUNS: usize = 15;

fn main() -> Result<()> {
    let mut counts: Vec<usize> = std::env::args().filter_map(|it| it.parse().ok()).collect();
    if counts.is_empty() {
        counts = vec![2_500_000, 1 << 27];
    }
    for spec in ["0", "0/8"] {
        let rt = Runtime::open(spec)?;
        for &count in &counts {
            let classes =
                time(&rt, count, Key::<i32>::at(8, 16).descending().dropping(..=0), true)?;
            let random = time(&rt, count, Key::<u32>::at(4, 16).descending(), false)?;
            println!("{count} {spec}: classes {classes:.4} ms, random keys {random:.4} ms");
        }
    }
    Ok(())
}

/// The median milliseconds of a sort and a wait.
fn time<K: Number>(rt: &Runtime, count: usize, key: Key<K>, by_class: bool) -> Result<f64> {
    let module = rt.devices()[0].load_once(PTX)?;
    let (fill, check, device) = (module.kernel("fill")?, module.kernel("check")?, &rt.devices()[0]);
    let mut times = Vec::new();
    for run in 1..=RUNS {
        let mut records = rt.sharded_zeros::<[u32; 4]>(&Split::even(), count)?;
        // SAFETY: it is told the length.
        unsafe {
            records.launch_each(&fill, |it| {
                (Grid::cover(it.len()), (it.overwrite(), it.len(), it.offset()))
            })?;
        }
        rt.synchronize()?;
        let start = Instant::now();
        let dropped = sort(&mut records, key)?.dropped;
        rt.synchronize()?;
        times.push(start.elapsed().as_secs_f64() * 1e3);
        if run == RUNS {
            let wrong = device.zeros::<u32>(1)?;
            let arguments = (records.read(), records.len(), i32::from(by_class), wrong.write());
            // SAFETY: it is told the length.
            unsafe { device.launch(&check, Grid::cover(records.len()), arguments)? };
            ensure!(
                wrong.download().wait()? == [0] && records.len() + dropped == count,
                "a wrong order"
            );
        }
    }
    times.sort_by(f64::total_cmp);
    Ok(times[RUNS / 2])
}
