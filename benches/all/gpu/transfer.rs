//! Copies between two slices by each route, and from and to ordinary memory.

use std::thread;
use std::time::Instant;

use anyhow::{Result, ensure};
use multigpu::{Buffer, Grid, Options, Runtime};

use super::{pytorch, rate, raw_copies as raw, runs_for, size};
use crate::table::{figure, row, time};
use crate::timing::{median, middle};

const SAXPY: &str = include_str!("../../../ptx/examples/saxpy.ptx");
const GIB: usize = 1 << 30;

pub fn run() -> Result<()> {
    staged(&Options::new().staged(true).open("0/2")?)?;
    let rt = Runtime::open("0/2")?;
    direct(&rt)?;
    pageable(&rt)?;
    delay(&rt)
}

/// A source whose last bytes are marked, and a target on another device.
fn ends(rt: &Runtime, bytes: usize) -> Result<[Buffer<u8>; 2]> {
    let from = rt.devices()[0].zeros(bytes)?;
    from.write().slice(bytes - 4..).upload(b"mark")?;
    Ok([from, rt.devices()[1].zeros(bytes)?])
}

/// Seconds for `count` copies in a row, and one wait.
fn time_copies(rt: &Runtime, [from, to]: &[Buffer<u8>; 2], count: usize) -> Result<f64> {
    let seconds = median(runs_for(count * from.len()).max(5), || {
        (0..count).try_for_each(|_| rt.copy(from.read(), to.overwrite()))?;
        Ok(to.read().ready().wait()?)
    })?;
    ensure!(to.read().slice(to.len() - 4..).download().wait()? == b"mark", "wrong data arrived");
    Ok(seconds)
}

fn staged(rt: &Runtime) -> Result<()> {
    let sizes = [12, 16, 20, 24, 28, 32].map(|power| 1 << power).into();
    for raw::RoundTrip { bytes, in_turn, at_once } in raw::round_trips(&rt.devices()[0], sizes)? {
        let ours = time_copies(rt, &ends(rt, bytes)?, 1)?;
        let what = format!("staged copy, {}: {}", size(bytes), rate(bytes, ours));
        row(what, ours, ("two pinned copies in turn", in_turn), Some(in_turn / (in_turn + 10e-6)));
        if bytes == 256 << 20 {
            row("the same", ours, ("a pinned copy each way at once", at_once), Some(0.92));
            let pageable = raw::pageable(&rt.devices()[0], bytes)?.iter().sum();
            row("the same", ours, ("through pageable memory", pageable), None);
        }
    }
    Ok(())
}

fn direct(rt: &Runtime) -> Result<()> {
    for bytes in [16 << 20, 256 << 20, 4 * GIB] {
        let ends = ends(rt, bytes)?;
        for count in [1, (16 * GIB / bytes).min(200)] {
            let times = [time_copies(rt, &ends, count)?, raw::peer(&ends[0], &ends[1], count)?];
            let [ours, raw] = times.map(|seconds| seconds / count as f64);
            let what = format!("direct copy, {}, {count} before a wait", size(bytes));
            row(what, ours, ("`cuMemcpyPeerAsync`", raw), Some(0.95));
        }
    }
    Ok(())
}

fn pageable(rt: &Runtime) -> Result<()> {
    let (sent, mut arrived) = (Vec::from_iter(0..GIB as u64 / 8), vec![0; GIB / 8]);
    let buffer = rt.devices()[0].zeros(sent.len())?;
    let up = median(5, || Ok(buffer.overwrite().upload(&sent).and_then(|()| rt.synchronize())?))?;
    let down = median(5, || Ok(buffer.read().download_into(&mut arrived)?))?;
    let anew = median(5, || Ok(buffer.download().wait().map(drop)?))?;
    ensure!(sent == arrived && sent == buffer.download().wait()?, "wrong data arrived");
    for (what, ours, target) in
        [("1 GiB up", up, 3.0), ("1 GiB down", down, 2.0), ("1 GiB to a new vector", anew, 1.0)]
    {
        let theirs = ("PyTorch", pytorch()?.get(what)?);
        row(format!("{what}, pageable: {}", rate(GIB, ours)), ours, theirs, Some(target));
    }
    Ok(())
}

fn delay(rt: &Runtime) -> Result<()> {
    let (device, saxpy) = (&rt.devices()[0], rt.load_ptx(SAXPY)?.kernel("saxpy")?);
    let (x, y, large) = (device.zeros::<f32>(1)?, device.zeros::<f32>(1)?, device.zeros(GIB)?);
    let launch_and_wait = || -> Result<()> {
        // SAFETY: it touches one element of each.
        unsafe { device.launch(&saxpy, Grid::cover(1), (1f32, x.read(), y.write(), 1usize))? };
        Ok(y.read().ready().wait()?)
    };
    large.overwrite().slice(..64 << 20).upload_vec(vec![1u8; 64 << 20])?;
    rt.synchronize()?;
    let mut times = Vec::new();
    for _ in 0..3 {
        let vector = vec![1u8; GIB];
        thread::scope(|scope| {
            let upload = scope.spawn(|| {
                large.overwrite().upload_vec(vector)?;
                large.read().ready().wait()
            });
            while !upload.is_finished() {
                let start = Instant::now();
                launch_and_wait()?;
                times.push(start.elapsed().as_secs_f64());
            }
            anyhow::Ok(upload.join().expect("it does not panic")?)
        })?;
    }
    let [usual, worst] = [middle(&mut times), times[times.len() - 1]];
    let what = "a launch and its wait during a 1 GiB upload: median; worst";
    figure(what, format!("{}; {}", time(usual), time(worst)), Some(("1 ms", worst < 1e-3)));
    Ok(())
}
