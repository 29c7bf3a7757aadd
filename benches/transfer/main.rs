//! Copies by each route, beside the raw driver in the same process. `peers/transfer.py` has PyTorch.
//!
//! It uses the first two devices of `MULTIGPU_DEVICES`, or two slices of GPU 0. Arguments choose
//! among `staged`, `direct`, `pageable` and `delay`.

mod raw;
mod timing;

use std::time::Instant;
use std::{env, thread};

use anyhow::{Result, ensure};
use multigpu::{Buffer, Grid, Options, Runtime};
use timing::{gigabytes_per_second, median, runs_for, size};

const SAXPY: &str = include_str!("../../ptx/examples/saxpy.ptx");
const GIB: usize = 1 << 30;

type Section = fn() -> Result<()>;

fn main() -> Result<()> {
    let sections: [(&str, Section); 4] =
        [("staged", staged), ("direct", direct), ("pageable", pageable), ("delay", delay)];
    let chosen: Vec<String> = env::args().skip(1).filter(|it| !it.starts_with('-')).collect();
    let is_chosen = |name: &str| chosen.is_empty() || chosen.iter().any(|it| it == name);
    println!("On {}", open(Options::new())?.description());
    sections.iter().filter(|(name, _)| is_chosen(name)).try_for_each(|(_, section)| section())
}

fn open(options: Options) -> Result<Runtime> {
    let rt = options.open(env::var("MULTIGPU_DEVICES").as_deref().unwrap_or("0/2"))?;
    ensure!(rt.devices().len() > 1, "this needs two devices");
    Ok(rt)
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

fn staged() -> Result<()> {
    let rt = open(Options::new().staged(true))?;
    println!("\nOne staged copy and a wait, in µs. Targets: at most `in turn` + 10 µs at every");
    println!("size, and 92% of the rate of `at once` at 256 MiB.");
    println!(
        "{:>8} {:>10} {:>10} {:>10} {:>7} {:>7}",
        "", "ours", "in turn", "at once", "GB/s", "share"
    );
    let sizes = (12..=32).step_by(2).map(|power| 1 << power).collect();
    for raw::RoundTrip { bytes, in_turn, at_once } in raw::round_trips(&rt.devices()[0], sizes)? {
        let ours = time_copies(&rt, &ends(&rt, bytes)?, 1)?;
        let (rate, share) = (gigabytes_per_second(bytes, ours), 100.0 * at_once / ours);
        let [ours, in_turn, at_once] = [ours, in_turn, at_once].map(|seconds| seconds * 1e6);
        let size = size(bytes);
        println!(
            "{size:>8} {ours:>10.1} {in_turn:>10.1} {at_once:>10.1} {rate:>7.1} {share:>6.0}%"
        );
    }
    let bytes = 256 << 20;
    let rate = gigabytes_per_second(bytes, raw::pageable(&rt.devices()[0], bytes)?.iter().sum());
    println!("256 MiB down and up again through pageable memory: {rate:.1} GB/s");
    Ok(())
}

fn direct() -> Result<()> {
    let rt = open(Options::new())?;
    println!("\nDirect copies ({}), in µs each. Target: 95% of raw.", rt.route(0, 1)?);
    println!("{:>8} {:>9} {:>9} {:>9} {:>7}", "", "in a row", "ours", "raw", "share");
    for bytes in [16 << 20, 256 << 20, 4 * GIB] {
        let ends = ends(&rt, bytes)?;
        for count in [1, (16 * GIB / bytes).min(200)] {
            let times = [time_copies(&rt, &ends, count)?, raw::peer(&ends[0], &ends[1], count)?];
            let [ours, raw] = times.map(|seconds| seconds * 1e6 / count as f64);
            let (size, share) = (size(bytes), 100.0 * raw / ours);
            println!("{size:>8} {count:>9} {ours:>9.1} {raw:>9.1} {share:>6.0}%");
        }
    }
    Ok(())
}

fn pageable() -> Result<()> {
    let rt = open(Options::new())?;
    let device = &rt.devices()[0];
    let (sent, mut arrived) = (Vec::from_iter(0..GIB as u64 / 8), vec![0; GIB / 8]);
    let buffer = device.zeros(sent.len())?;
    let up = median(5, || Ok(buffer.overwrite().upload(&sent)?))?;
    let down = median(5, || Ok(buffer.read().download_into(&mut arrived)?))?;
    ensure!(sent == arrived, "wrong data arrived");
    let mut kept = Vec::new();
    let fresh = median(1, || Ok(buffer.download().wait().map(|vector| kept.push(vector))?))?;
    let [raw_down, raw_up] = raw::pageable(device, GIB)?;

    println!("\n1 GiB of ordinary memory, in GB/s. Targets: 3 times PyTorch up, 2 times down.");
    let [up, down, fresh, raw_up, raw_down] =
        [up, down, fresh, raw_up, raw_down].map(|seconds| gigabytes_per_second(GIB, seconds));
    println!("up    {up:>5.1}, the driver {raw_up:>5.1}");
    println!("down  {down:>5.1}, the driver {raw_down:>5.1}; into a new vector {fresh:.1}");
    Ok(())
}

fn delay() -> Result<()> {
    let rt = open(Options::new())?;
    let (device, saxpy) = (&rt.devices()[0], rt.load_ptx(SAXPY)?.kernel("saxpy")?);
    let (x, y, large) = (device.zeros::<f32>(1)?, device.zeros::<f32>(1)?, device.zeros(GIB)?);
    let launch_and_wait = || -> Result<()> {
        // SAFETY: it touches one element of each.
        unsafe { device.launch(&saxpy, Grid::cover(1), (1f32, x.read(), y.write(), 1usize))? };
        Ok(y.read().ready().wait()?)
    };
    large.overwrite().slice(..64 << 20).upload_vec(vec![1u8; 64 << 20])?;
    rt.synchronize()?;
    println!("\nA small kernel and a wait, in µs. Target: an upload adds less than 1,000.");
    println!("alone: median {:.0}", median(1001, launch_and_wait)? * 1e6);

    for _ in 0..3 {
        let (vector, mut times) = (vec![1u8; GIB], Vec::new());
        thread::scope(|scope| {
            let upload = scope.spawn(|| {
                large.overwrite().upload_vec(vector)?;
                large.read().ready().wait()
            });
            while !upload.is_finished() {
                let start = Instant::now();
                launch_and_wait()?;
                times.push(start.elapsed().as_secs_f64() * 1e6);
            }
            anyhow::Ok(upload.join().expect("it does not panic")?)
        })?;
        times.sort_by(f64::total_cmp);
        let [median, most, worst] = [50, 99, 100].map(|rank| times[(times.len() - 1) * rank / 100]);
        println!("during 1 GiB: median {median:.0}, 99th percentile {most:.0}, worst {worst:.0}");
    }
    Ok(())
}
