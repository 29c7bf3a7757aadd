//! Random programs that share one runtime, whose settings are random too.

use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};
use std::thread;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use multigpu::sim::Simulator;
use multigpu::topology::Topology;
use multigpu::{Buffer, Kernel, Options, Runtime};

use super::program::Program;

const KERNELS: &str = include_str!("../../../ptx/tests/kernels.ptx");
/// About what one program's arrays take on a device, so that caches are evicted all the time.
const TIGHT_BYTES: u64 = 8 << 10;

/// What the programs of a batch share.
pub struct Stage<'a> {
    pub rt: &'a Runtime,
    pub is_tight: bool,
    pub mix: Kernel,
    pub add: Kernel,
    pub add_at_once: Kernel,
    /// All threads add to each element of this, and to `total`.
    pub tally: Buffer<u32>,
    pub total: AtomicU32,
    pub accepted: AtomicUsize,
    /// The calls that ran out of memory.
    pub refused: AtomicUsize,
}

/// Runs the batch with this seed on the GPUs of `spec`, or on 1 to 8 simulated devices.
pub fn check(
    seed: u64,
    programs: u64,
    spec: Option<&str>,
    prepare: impl FnOnce(&Runtime),
) -> Result<()> {
    let mut random = Rng::with_seed(seed);
    let (threads, is_tight) = (random.choice([1, 1, 3]).unwrap(), random.u8(..3) == 0);
    let options = Options::new()
        .staged(random.u8(..4) == 0)
        .staging_bytes(random.choice([256, 1024, 1 << 16]).unwrap())
        .memory_limit(if is_tight { TIGHT_BYTES * threads } else { u64::MAX });
    let topologies =
        [Topology::switch, Topology::bridged_pairs, Topology::two_islands, Topology::pcie];
    let topology = random.choice(topologies).unwrap()(1 + seed as usize % 8);
    let simulator = Simulator::with_topology(topology).seed(seed);
    let rt = match spec {
        Some(spec) => options.open(spec)?,
        None => options.simulate(&simulator)?,
    };
    prepare(&rt);
    run_programs(&rt, is_tight, threads, seed << 32..(seed << 32) + programs)?;
    drop(rt);
    let report = simulator.report();
    ensure!(report.violations.is_empty(), "the simulator saw: {}", report.violations[0]);
    ensure!(report.live_handles == 0, "handles were left");
    Ok(())
}

fn run_programs(
    rt: &Runtime,
    is_tight: bool,
    threads: u64,
    seeds: std::ops::Range<u64>,
) -> Result<()> {
    let module = rt.load_ptx(KERNELS)?;
    let stage = &Stage {
        rt,
        is_tight,
        mix: module.kernel("mix")?,
        add: module.kernel("add")?,
        add_at_once: module.kernel("add_at_once")?,
        tally: rt.devices()[0].zeros(3)?,
        total: AtomicU32::new(0),
        accepted: AtomicUsize::new(0),
        refused: AtomicUsize::new(0),
    };
    thread::scope(|scope| {
        let spawn = |thread| {
            let mut share = seeds.clone().filter(move |seed| seed % threads == thread);
            scope.spawn(move || {
                share.try_for_each(|seed| {
                    Program::check(stage, seed).with_context(|| format!("program {}", seed as u32))
                })
            })
        };
        let all: Vec<_> = (0..threads).map(spawn).collect();
        all.into_iter().try_for_each(|thread| thread.join().expect("a program panicked"))
    })?;
    let total = stage.total.load(Ordering::Relaxed);
    ensure!(stage.tally.download().wait()? == [total; 3], "an addition was lost");
    let [accepted, refused] =
        [&stage.accepted, &stage.refused].map(|it| it.load(Ordering::Relaxed));
    ensure!(refused * 4 <= accepted, "{refused} calls ran out of memory, and {accepted} did not");
    Ok(())
}
