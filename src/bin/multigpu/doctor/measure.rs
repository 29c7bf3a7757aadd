//! Runs the library's real paths, checks what arrives, and times them.

use std::time::Instant;

use anyhow::Result;
use multigpu::collective::{Op, all_reduce};
use multigpu::{Buffer, Device, Grid, Kernel, Runtime, Split};

use super::report::{HostLink, Overlap, Pair, Phase};

const PTX: &str = include_str!("../../../../ptx/doctor.ptx");
/// Long enough to hide a launch, and short enough for a display's watchdog.
const BURN_SECONDS: f64 = 0.02;

pub struct Doctor<'a> {
    runtime: &'a Runtime,
    burn: Kernel,
    /// The words of a copy that is long enough to show a link's rate.
    len: usize,
    patterns: fastrand::Rng,
    wrong: Vec<String>,
}

impl<'a> Doctor<'a> {
    /// Does all that happens on first use, and adds its phases.
    pub fn start(runtime: &'a Runtime, phases: &mut Vec<Phase>) -> Result<Doctor<'a>> {
        let (devices, start) = (runtime.devices(), Instant::now());
        let burn = runtime.load_ptx(PTX)?.kernel("burn")?;
        phases.push(Phase::since("load a module", start));

        let start = Instant::now();
        let words = runtime.sharded_zeros::<u32>(&Split::even(), devices.len())?;
        phases.push(Phase::since("allocate", start));

        let start = Instant::now();
        words.overwrite().upload(&words.gather().wait()?)?;
        phases.push(Phase::since("pin memory", start));

        let start = Instant::now();
        pairs(devices).try_for_each(|(a, b)| a.route_to(b).map(drop))?;
        phases.push(Phase::since("probe the routes", start));

        let len = if runtime.topology().is_simulated() { 1 << 17 } else { 1 << 24 };
        Ok(Doctor { runtime, burn, len, patterns: fastrand::Rng::with_seed(1), wrong: Vec::new() })
    }

    pub fn host_links(&mut self) -> Result<Vec<HostLink>> {
        let devices = self.runtime.devices();
        let (sent, mut arrived) = (self.pattern(), vec![0; self.len]);
        let measure = |device: &Device| {
            let buffer = device.zeros(sent.len())?;
            let upload =
                || buffer.overwrite().upload(&sent).and_then(|()| buffer.read().ready().wait());
            let up = median(3, upload)?;
            arrived.fill(0);
            let down = median(3, || buffer.read().download_into(&mut arrived))?;
            self.expect(
                arrived == sent,
                format!("copies between the host and device {}", device.index()),
            );
            Ok(HostLink { gigabytes_per_second: [up, down].map(|seconds| self.rate(seconds)) })
        };
        devices.iter().map(measure).collect()
    }

    pub fn routes(&mut self) -> Result<Vec<Pair>> {
        let devices = self.runtime.devices();
        let sources = devices.iter().map(|device| device.upload_vec(self.pattern()));
        let sources = sources.collect::<Result<Vec<_>, _>>()?;
        let measure = |(a, b): (&Device, &Device)| {
            let between = [a.index(), b.index()];
            let (there, back) =
                (self.copy(&sources[between[0]], b)?, self.copy(&sources[between[1]], a)?);
            let reason = a.route_to(b)?;
            Ok(Pair {
                between,
                link: a.topology().link(between[0], between[1]).kind,
                route: reason.route(),
                reason,
                gigabytes_per_second: [there.0, back.0],
                microseconds: [there.1, back.1],
            })
        };
        pairs(devices).map(measure).collect()
    }

    /// The rate of a long copy, and the microseconds of a short one with its wait.
    fn copy(&mut self, source: &Buffer<u32>, target: &Device) -> Result<(f64, f64)> {
        let (copy, home) = (target.zeros(self.len)?, source.device().expect("it is on one"));
        let time = |len: usize, runs, count: u32| {
            let (from, to) = (source.read().slice(..len), copy.write().slice(..len));
            let copies = || (0..count).try_for_each(|_| target.copy(from, to));
            median(runs, || copies().and_then(|()| to.ready().wait()))
                .map(|it| it / f64::from(count))
        };
        let short = time(1, 21, 1)?;
        let mut is_intact = copy.read().slice(..1).download().wait()?
            == source.read().slice(..1).download().wait()?;
        let long = time(self.len, 3, 2)?;
        let (sent, arrived) = (source.download(), copy.download());
        is_intact &= sent.wait()? == arrived.wait()?;
        self.expect(
            is_intact,
            format!("a copy from device {} to device {}", home.index(), target.index()),
        );
        Ok((self.rate(long), short * 1e6))
    }

    /// Times a kernel that fills each device, one at a time and then all at once.
    pub fn overlap(&self) -> Result<Overlap> {
        let outputs =
            self.runtime.sharded_zeros::<u32>(&Split::even(), self.runtime.devices().len())?;
        let run = |outputs: &[Buffer<u32>], rounds: u32| {
            median(3, || {
                for (out, device) in outputs.iter().filter_map(|out| Some((out, out.device()?))) {
                    let grid = Grid::new(8 * device.info().multiprocessors, 256);
                    // SAFETY: it touches one word.
                    unsafe { device.launch(&self.burn, grid, (out.write(), rounds))? };
                }
                self.runtime.synchronize()
            })
        };
        let mut rounds = 16;
        while run(&outputs.shards()[..1], rounds)? < BURN_SECONDS / 2.0 {
            rounds *= 2;
        }
        let in_turn =
            outputs.shards().chunks(1).map(|one| run(one, rounds)).sum::<Result<f64>>()?;
        let at_once = run(outputs.shards(), rounds)?;
        Ok(Overlap {
            seconds_in_turn: in_turn,
            seconds_at_once: at_once,
            speed_up: in_turn / at_once,
        })
    }

    /// A short all-reduce reaches into other devices' memory where it can, a long one copies, and a
    /// replay is a graph that spans them. Gives all that has gone wrong so far.
    pub fn check_collectives(mut self) -> Result<Vec<String>> {
        let devices = self.runtime.devices().len();
        for (name, len) in [("a short all-reduce", 1000), ("a long all-reduce", 100_000)] {
            let values: Vec<u32> = (0..len * devices).map(|_| self.patterns.u32(..)).collect();
            let sum = |at: usize| {
                values[at..].iter().step_by(len).fold(0, |a: u32, &b| a.wrapping_add(b))
            };
            let expected = Vec::from_iter((0..len).map(sum)).repeat(devices);
            let from = self.runtime.scatter(&values)?;
            let to = self.runtime.sharded_zeros(&Split::even(), values.len())?;
            all_reduce(Op::Sum, &from, &to)?;
            self.expect(to.gather().wait()? == expected, name.into());
            to.clear()?;
            self.runtime.record(|| all_reduce(Op::Sum, &from, &to))?.run()?;
            self.expect(to.gather().wait()? == expected, format!("{name}, replayed"));
        }
        Ok(self.wrong)
    }

    fn pattern(&mut self) -> Vec<u32> {
        (0..self.len).map(|_| self.patterns.u32(..)).collect()
    }

    fn rate(&self, seconds: f64) -> f64 {
        (self.len * size_of::<u32>()) as f64 / seconds / 1e9
    }

    fn expect(&mut self, is_right: bool, what: String) {
        self.wrong.extend((!is_right).then_some(what));
    }
}

fn pairs(devices: &[Device]) -> impl Iterator<Item = (&Device, &Device)> {
    devices.iter().flat_map(|a| devices[a.index() + 1..].iter().map(move |b| (a, b)))
}

/// In seconds.
fn median(runs: usize, mut work: impl FnMut() -> multigpu::Result<()>) -> Result<f64> {
    let times = (0..runs).map(|_| {
        let start = Instant::now();
        work().map(|()| start.elapsed().as_secs_f64())
    });
    let mut times = times.collect::<Result<Vec<_>, _>>()?;
    times.sort_by(f64::total_cmp);
    Ok(times[runs / 2])
}
