//! A 60 Hz loop, as in an application with a window. It steps a simulation, polls for pictures of
//! it, takes the results of a long search as they come, and cancels that. No call blocks.
//!
//! Argument: how many frames (180).

use std::task::Poll;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use multigpu::{Error, Grid, Runtime};

const FRAME: Duration = Duration::from_micros(16_667);
const SPRINGS: usize = 20_000;

fn main() -> Result<()> {
    let frames = std::env::args().nth(1).map_or(Ok(180), |it| it.parse::<usize>());
    let frames =
        frames.ok().filter(|&it| it > 0).context("the frames must be a positive number")?;

    // All that takes time on first use comes first: an application does it behind a splash screen.
    let rt = Runtime::from_env()?;
    eprintln!("Running on {}", rt.description());
    let swing = rt.load_ptx(include_str!("../ptx/examples/frame_loop.ptx"))?.kernel("swing")?;
    let springs = rt.scatter(&vec![[1f32, 0.0]; SPRINGS])?;
    springs.gather().wait()?;
    let step = rt.record(|| {
        // SAFETY: `swing` is told the length of its view.
        unsafe {
            springs
                .launch_each(&swing, |it| (Grid::cover(it.len()), (it.write(), it.len(), 0.02f32)))
        }
    })?;
    let jobs = rt
        .jobs(0u64..)
        .in_flight(1)
        .map(|device, &job| Ok(device.upload(&[job; 64])?.sum().wait()?));
    let mut search = jobs.window(8).spawn();

    let (mut picture, mut position) = (springs.read().slice(..256).try_download(), 1.0);
    let (mut steps, mut pictures, mut found) = (0, 0, 0);
    let (start, mut inside) = (Instant::now(), Vec::new());
    for frame in 1..=frames {
        let began = Instant::now();
        match step.try_run() {
            Ok(()) => steps += 1,
            Err(Error::Full { .. }) => {}
            Err(error) => return Err(error.into()),
        }
        if let Some(arrived) = picture.try_wait() {
            match arrived {
                Ok(springs) => (position, pictures) = (springs[0][0], pictures + 1),
                Err(Error::Full { .. }) => {}
                Err(error) => return Err(error.into()),
            }
            picture = springs.read().slice(..256).try_download();
        }
        match search.try_next() {
            Poll::Ready(Some(Ok(_))) => found += 1,
            Poll::Ready(Some(Err(Error::Cancelled)) | None) | Poll::Pending => {}
            Poll::Ready(Some(Err(error))) => return Err(error.into()),
        }
        if frame == frames.div_ceil(2) {
            search.cancel();
        }
        inside.push(began.elapsed());
        thread::sleep((FRAME * frame as u32).saturating_sub(start.elapsed()));
    }

    inside.sort();
    let [median, most] = [50, 99].map(|rank| inside[(frames - 1) * rank / 100]);
    eprintln!("Inside the library, a frame: median {median:.0?}, 99th percentile {most:.0?}");
    ensure!(position.abs() < 1.1, "the springs have run away");
    println!("{frames} frames, {steps} steps, {pictures} pictures, {found} results of the search");
    Ok(())
}
