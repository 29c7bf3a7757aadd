//! What a launch costs, beside the raw driver in the same process, and that it stays so.

use std::ptr::null_mut;
use std::thread;
use std::time::Instant;

use anyhow::Result;
use multigpu::cust::prelude::{Module, Stream, StreamFlags};
use multigpu::cust::sys::{self, CUcontext, CUfunction, CUstream};
use multigpu::nbody::{System, plummer};
use multigpu::{Arguments, Buffer, Device, Grid, Kernel, Runtime};

use super::guest::SETTINGS;
use super::{check, resident_mib};
use crate::table::{figure, row};
use crate::timing::in_turns;

const EMPTY: &str = include_str!("../../../ptx/benches/empty.ptx");
const CHAIN: usize = 20_000;
/// Fewer than a worker's queue holds.
const BURST: usize = 2000;
const GRAPH: usize = 100;
const REPEATS: usize = 7;

pub fn run() -> Result<()> {
    one_device()?;
    eight_slices("one thread loops over 8 slices")?;
    use_a_ring()?;
    eight_slices("that loop, after N-body has run on slices")
}

/// From then on the driver launches more slowly on slices, for as long as the primary context lives.
fn use_a_ring() -> Result<()> {
    let rt = Runtime::open("0/4")?;
    let mut system = System::new(&rt, &plummer(81_920, 1), SETTINGS)?;
    repeat(120, || Ok(system.step()?))?;
    Ok(system.wait()?)
}

fn one_device() -> Result<()> {
    let rt = Runtime::open("0")?;
    let (device, module) = (&rt.devices()[0], rt.load_ptx(EMPTY)?);
    let (one_view, chain) = (module.kernel("one_view")?, Chain::new(device)?);
    let raw = Raw::new(device)?;
    raw.make_current()?;
    let raw_chain = || time(CHAIN, || raw.chain(CHAIN));
    let until_done = |count, submit: &dyn Fn() -> Result<()>| {
        time(CHAIN, || repeat(count, submit).and_then(|()| Ok(rt.synchronize()?)))
    };

    let submitting = |submit: &dyn Fn() -> Result<()>| {
        let seconds = time(BURST, || repeat(BURST, submit));
        rt.synchronize()?;
        seconds
    };
    compare("submit, three views", 0.35, raw_chain, || submitting(&|| chain.launch()))?;
    compare("the same by `try_launch`", 0.35, raw_chain, || submitting(&|| chain.try_launch()))?;
    compare("chain, one view", 1.15, raw_chain, || {
        until_done(CHAIN, &|| {
            // SAFETY: the kernel is empty.
            Ok(unsafe { device.launch(&one_view, Grid::new(1, 1), (chain.views[2].write(),)) }?)
        })
    })?;
    compare("chain, three views", 1.15, raw_chain, || until_done(CHAIN, &|| chain.launch()))?;
    let replay = rt.record(|| repeat(GRAPH, || chain.launch()))?;
    compare("chain, replayed 100 at a time", 0.45, raw_chain, || {
        until_done(CHAIN / GRAPH, &|| Ok(replay.run()?))
    })?;
    compare(
        "launch and wait",
        1.4,
        || time(BURST, || repeat(BURST, || raw.launch().and_then(|()| raw.wait()))),
        || {
            time(BURST, || {
                repeat(BURST, || chain.launch().and_then(|()| Ok(device.synchronize()?)))
            })
        },
    )?;

    let lent = || {
        // SAFETY: the stream is of this context, and the kernel is empty.
        unsafe { device.lend(chain.views[2].write(), raw.stream as _, |_| raw.launch())? }
    };
    let lending = || time(BURST, || repeat(BURST, lent).and_then(|()| Ok(rt.synchronize()?)));
    let (ours, alone) = in_turns(REPEATS, lending, raw_chain)?;
    row("a raw launch with a view on loan", ours, ("a raw launch", alone), None);
    let (ours, joined) = in_turns(REPEATS, lending, || raw.between_events(BURST))?;
    row("the same", ours, ("with an event each way", joined), None);
    Ok(())
}

fn eight_slices(name: &str) -> Result<()> {
    let rt = Runtime::open("0/8")?;
    let chains = rt.devices().iter().map(Chain::new).collect::<Result<Vec<_>>>()?;
    let raws = rt.devices().iter().map(Raw::new).collect::<Result<Vec<_>>>()?;
    let on_each = |call: fn(&Raw) -> Result<()>| {
        raws.iter().try_for_each(|raw| raw.make_current().and_then(|()| call(raw)))
    };
    let rounds = CHAIN / 4;
    let in_a_loop = || {
        time(8 * rounds, || {
            repeat(rounds, || on_each(Raw::launch)).and_then(|()| on_each(Raw::wait))
        })
    };
    let in_threads = || {
        time(8 * rounds, || {
            thread::scope(|scope| {
                let spawn = |raw| scope.spawn(move || Raw::chain(raw, rounds));
                let threads = Vec::from_iter(raws.iter().map(spawn));
                threads.into_iter().try_for_each(|it| it.join().expect("it does not panic"))
            })
        })
    };
    let ours = || {
        time(8 * rounds, || {
            repeat(rounds, || chains.iter().try_for_each(Chain::launch))?;
            Ok(rt.synchronize()?)
        })
    };
    compare(name, 0.5, in_a_loop, ours)?;
    let (ours, limit) = in_turns(REPEATS, ours, in_threads)?;
    row("the same", ours, ("a raw thread for each slice", limit), None);
    // SAFETY: it takes the last slice's context from this thread, before that is destroyed.
    check(unsafe { sys::cuCtxSetCurrent(null_mut()) })
}

pub fn stays_flat() -> Result<()> {
    let rt = Runtime::open("0/8")?;
    let chains = rt.devices().iter().map(Chain::new).collect::<Result<Vec<_>>>()?;
    let mut readings = Vec::new();
    for _ in 0..10 {
        let each =
            time(1_000_000, || repeat(125_000, || chains.iter().try_for_each(Chain::launch)))?;
        readings.push(reading(each)?);
    }
    figure(
        "a launch over 8 slices, in the 2nd and the 10th million",
        [&*readings[1], &readings[9]].join("; "),
        None,
    );
    drop(chains);
    drop(rt);

    let rt = Runtime::open("0")?;
    let (device, mut random) = (&rt.devices()[0], fastrand::Rng::with_seed(1));
    let kernel = rt.load_ptx(EMPTY)?.kernel("three_views")?;
    let (out, mut live) = (device.zeros::<i32>(1)?, Vec::new());
    for count in [10, 1000, 100_000] {
        while live.len() < count {
            live.push(device.upload_vec(vec![0i32; 1 + live.len() % 200])?);
        }
        let mut launch = || {
            let [a, b] = [(); 2].map(|()| live[random.usize(..count)].read());
            // SAFETY: the kernel is empty.
            Ok(unsafe { device.launch(&kernel, Grid::new(1, 1), (a, b, out.write())) }?)
        };
        rt.synchronize()?;
        let each =
            time(200_000, || repeat(200_000, &mut launch).and_then(|()| Ok(rt.synchronize()?)))?;
        figure(format!("a launch among {count} live buffers"), reading(each)?, None);
    }
    Ok(())
}

fn reading(seconds: f64) -> Result<String> {
    Ok(format!("{}, {} MiB", crate::table::time(seconds), resident_mib()?))
}

/// Launches that each wait for the one before.
struct Chain<'a> {
    device: &'a Device,
    kernel: Kernel,
    views: [Buffer<i32>; 3],
}

impl<'a> Chain<'a> {
    fn new(device: &'a Device) -> Result<Self> {
        let kernel = device.load_once(EMPTY)?.kernel("three_views")?;
        Ok(Chain { device, kernel, views: [device.zeros(1)?, device.zeros(1)?, device.zeros(1)?] })
    }

    fn arguments(&self) -> impl Arguments {
        let [a, b, c] = &self.views;
        (a.read(), b.read(), c.write())
    }

    fn launch(&self) -> Result<()> {
        // SAFETY: the kernel is empty.
        Ok(unsafe { self.device.launch(&self.kernel, Grid::new(1, 1), self.arguments()) }?)
    }

    fn try_launch(&self) -> Result<()> {
        // SAFETY: as above.
        Ok(unsafe { self.device.try_launch(&self.kernel, Grid::new(1, 1), self.arguments()) }?)
    }
}

/// A stream and a kernel in a device's context, used only while its worker is idle. The context
/// frees them.
struct Raw {
    context: usize,
    stream: usize,
    function: usize,
}

impl Raw {
    fn new(device: &Device) -> Result<Raw> {
        let make = |_: &_, ()| {
            let module = Box::leak(Box::new(Module::from_ptx(EMPTY, &[])?));
            let stream = Box::leak(Box::new(Stream::new(StreamFlags::NON_BLOCKING, None)?));
            let (function, mut context) = (module.get_function("one_view")?.to_raw(), null_mut());
            // SAFETY: a plain query.
            check(unsafe { sys::cuCtxGetCurrent(&mut context) })?;
            Ok(Raw {
                context: context as _,
                stream: stream.as_inner() as _,
                function: function as _,
            })
        };
        Ok(device.run((), make)?.wait()?)
    }

    fn make_current(&self) -> Result<()> {
        // SAFETY: the runtime is open.
        check(unsafe { sys::cuCtxSetCurrent(self.context as CUcontext) })
    }

    fn launch(&self) -> Result<()> {
        let (function, stream, mut pointer) =
            (self.function as CUfunction, self.stream as CUstream, 0u64);
        let mut arguments = [(&raw mut pointer).cast()];
        // SAFETY: the kernel is empty, and takes one pointer.
        check(unsafe {
            sys::cuLaunchKernel(
                function,
                1,
                1,
                1,
                1,
                1,
                1,
                0,
                stream,
                arguments.as_mut_ptr(),
                null_mut(),
            )
        })
    }

    fn chain(&self, launches: usize) -> Result<()> {
        self.make_current()?;
        repeat(launches, || self.launch())?;
        self.wait()
    }

    /// The seconds of a launch that follows another stream, and that this stream then follows.
    fn between_events(&self, launches: usize) -> Result<f64> {
        let other = Stream::new(StreamFlags::NON_BLOCKING, None)?;
        let (own, mut event) = (self.stream as CUstream, null_mut());
        let untimed = sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
        // SAFETY: it touches no existing memory, and the context frees the event.
        check(unsafe { sys::cuEventCreate(&mut event, untimed) })?;
        // SAFETY: the streams and the event exist.
        let join = |first, then| unsafe {
            check(sys::cuEventRecord(event, first))?;
            check(sys::cuStreamWaitEvent(then, event, 0))
        };
        time(launches, || {
            repeat(launches, || {
                join(other.as_inner(), own)?;
                self.launch()?;
                join(own, other.as_inner())
            })?;
            Ok(other.synchronize()?)
        })
    }

    fn wait(&self) -> Result<()> {
        // SAFETY: the stream exists.
        check(unsafe { sys::cuStreamSynchronize(self.stream as CUstream) })
    }
}

fn repeat(count: usize, mut work: impl FnMut() -> Result<()>) -> Result<()> {
    (0..count).try_for_each(|_| work())
}

/// Seconds for each of the `launches` that `work` makes.
fn time(launches: usize, work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    work()?;
    Ok(start.elapsed().as_secs_f64() / launches as f64)
}

fn compare(
    name: &str,
    most_time: f64,
    raw: impl Fn() -> Result<f64>,
    ours: impl Fn() -> Result<f64>,
) -> Result<()> {
    let (ours, raw) = in_turns(REPEATS, ours, raw)?;
    row(name, ours, ("a raw launch", raw), Some(1.0 / most_time));
    Ok(())
}
