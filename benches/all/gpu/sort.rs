//! Sorts of 16-byte records, beside Thrust and CUB. `MULTIGPU_SORT_PEER` may name `peers/sort.cu`
//! as already built.

use std::env;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use multigpu::algorithm::{Key, sort};
use multigpu::{Grid, Number, Runtime, Split};

use crate::peers::Times;
use crate::table::{self, row};
use crate::timing::middle;

const PTX: &str = include_str!("../../../ptx/benches/sort.ptx");
const RUNS: usize = 15;

const COUNTS: [usize; 2] = [2_500_000, 1 << 27];

pub fn run() -> Result<()> {
    let (peer, whole, sliced) = (peer()?, Runtime::open("0")?, Runtime::open("0/8")?);
    for count in COUNTS {
        let classes = |rt| time(rt, count, Key::<i32>::at(8, 16).descending().dropping(..=0), true);
        let random = |rt| time(rt, count, Key::<u32>::at(4, 16).descending(), false);
        let theirs = |case| peer.get(&format!("{count} {case}"));
        let (records, target) = (table::count(count), (count == COUNTS[1]).then_some(0.45));

        let ours = classes(&whole)?;
        row(
            format!("drop the dead and order 3 classes, {records}"),
            ours,
            ("CUB, told the bits", theirs("cub-classes")?),
            Some(1.15),
        );
        row("the same", ours, ("Thrust", theirs("thrust-classes")?), Some(15.0));
        row("the same over `0/8`", classes(&sliced)?, ("one device", ours), target);
        let ours = random(&whole)?;
        row(
            format!("random 32-bit keys, {records}"),
            ours,
            ("CUB", theirs("cub-random")?),
            Some(1.0),
        );
        row("the same over `0/8`", random(&sliced)?, ("one device", ours), target);
    }
    Ok(())
}

fn peer() -> Result<Times> {
    let folder = tempfile::tempdir()?;
    let built = env::var_os("MULTIGPU_SORT_PEER").map_or(folder.path().join("sort"), Into::into);
    if !built.exists() {
        let options = ["-O3", "-std=c++17", "-arch=native", "benches/peers/sort.cu", "-o"];
        ensure!(Command::new("nvcc").args(options).arg(&built).status()?.success(), "nvcc failed");
    }
    Times::of(Command::new(built).args(COUNTS.map(|count| count.to_string())))
}

/// The median seconds of a sort and a wait.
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
        times.push(start.elapsed().as_secs_f64());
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
    Ok(middle(&mut times))
}
