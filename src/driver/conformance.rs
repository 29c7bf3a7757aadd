//! One test of every call for both drivers, on the devices that `MULTIGPU_DEVICES` names.

use std::assert_matches;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use super::{Context, Driver, Event, Function, Image, Launch, Stream, select};
use crate::error::{Error, Result};
use crate::plan::{Access, Grid, Mode, Place, Space, Transfer};
use crate::ptx::Parameter;

/// `add(len, words)` adds `step` to each of `len` words, with one thread for each.
pub(super) const ADD: &str = "
.version 7.0
.target sm_70
.address_size 64
.visible .global .align 4 .u32 step = 1;
.visible .entry add(.param .u32 len, .param .u64 words)
{
    .reg .pred %p;
    .reg .b32 %r<4>;
    .reg .b64 %rd<2>;
    mov.u32 %r0, %tid.x;
    ld.param.u32 %r1, [len];
    setp.ge.u32 %p, %r0, %r1;
    @%p bra DONE;
    ld.param.u64 %rd0, [words];
    mul.wide.u32 %rd1, %r0, 4;
    add.s64 %rd0, %rd0, %rd1;
    ld.global.u32 %r2, [%rd0];
    ld.global.u32 %r3, [step];
    add.s32 %r2, %r2, %r3;
    st.global.u32 [%rd0], %r2;
DONE:
    ret;
}
";

const WORDS: usize = 256;
const BYTES: u64 = 4 * WORDS as u64;

/// Hands `go` a launch of `add` on `len` words at `place`, which declares `bytes` of them.
pub(super) fn add_launch<T>(
    function: Function,
    place: Place,
    bytes: u64,
    len: usize,
    go: impl FnOnce(&Launch<'_>) -> T,
) -> T {
    let access = Access { place, bytes, mode: Mode::Write, element_bytes: 4, label: "words" };
    let arguments = [len as u64, place.address];
    let arguments = bytemuck::bytes_of(&arguments);
    go(&Launch { function, grid: Grid::new(1, WORDS), arguments, accesses: &[access] })
}

pub(super) fn host<T>(memory: &mut [T]) -> Place {
    Place { space: Space::Host, address: memory.as_mut_ptr().expose_provenance() as u64 }
}

pub(super) fn finish(context: &mut dyn Context, stream: Stream) -> Result<()> {
    let event = context.create_event(false)?;
    context.record(event, stream)?;
    while !context.is_complete(event)? {
        thread::yield_now();
    }
    context.destroy_event(event)
}

/// A device with a stream, and `WORDS` zeroed words.
struct Gpu {
    context: Box<dyn Context>,
    stream: Stream,
    words: Place,
}

impl Gpu {
    fn open(driver: &dyn Driver, device: usize) -> Result<Gpu> {
        let mut context = driver.open(device)?;
        let (stream, address) = (context.create_stream()?, context.allocate(BYTES)?);
        // SAFETY: the memory is new, and lives as long as the context.
        unsafe { context.zero(stream, address..address + BYTES)? };
        finish(&mut *context, stream)?;
        Ok(Gpu { context, stream, words: Place { space: Space::Device(device), address } })
    }

    fn transfer(&mut self, transfer: Transfer) -> Result<()> {
        // SAFETY: each test orders its work, and waits for it before memory goes.
        unsafe { self.context.copy(self.stream, &transfer) }
    }

    fn copy(&mut self, from: Place, to: Place, bytes: u64) -> Result<()> {
        self.transfer(Transfer::contiguous(from, to, bytes))
    }

    fn add(&mut self, kernel: Function) -> Result<()> {
        // SAFETY: as in `transfer`, and the kernel keeps to the words.
        add_launch(kernel, self.words, BYTES, WORDS, |launch| unsafe {
            self.context.launch(self.stream, launch)
        })
    }

    fn kernel(&mut self) -> Result<Function> {
        Ok(self.context.load(&Image::ptx(ADD))?.1[0].function)
    }

    fn mark(&mut self) -> Result<Event> {
        let event = self.context.create_event(false)?;
        self.context.record(event, self.stream).map(|()| event)
    }

    fn finish(&mut self) -> Result<()> {
        finish(&mut *self.context, self.stream)
    }

    fn write(&mut self, to: Place, mut words: Vec<u32>) -> Result<()> {
        self.copy(host(&mut words), to, 4 * words.len() as u64)?;
        self.finish()
    }

    fn read(&mut self, from: Place, len: usize) -> Result<Vec<u32>> {
        let mut words = vec![0; len];
        self.copy(from, host(&mut words), 4 * len as u64)?;
        self.finish().map(|()| words)
    }
}

type Job = Box<dyn FnOnce(&mut Gpu) + Send>;

/// A device on a thread of its own, as under a worker.
struct Remote(Option<(mpsc::Sender<Job>, JoinHandle<()>)>);

impl Remote {
    fn open(driver: &Arc<dyn Driver>, device: usize) -> Remote {
        let (driver, (jobs, inbox)) = (driver.clone(), mpsc::channel::<Job>());
        let thread = thread::spawn(move || {
            let mut gpu = Gpu::open(&*driver, device).unwrap();
            inbox.into_iter().for_each(|job| job(&mut gpu));
        });
        Remote(Some((jobs, thread)))
    }

    #[track_caller]
    fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Gpu) -> Result<T> + Send + 'static,
    ) -> T {
        let (reply, result) = mpsc::channel();
        let (jobs, _) = self.0.as_ref().unwrap();
        jobs.send(Box::new(move |gpu| reply.send(job(gpu)).unwrap())).unwrap();
        result.recv().unwrap().unwrap()
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        let (jobs, thread) = self.0.take().unwrap();
        drop(jobs);
        assert!(thread.join().is_ok() || thread::panicking());
    }
}

pub(super) fn driver() -> Arc<dyn Driver> {
    select(std::env::var("MULTIGPU_DEVICES").as_deref().unwrap_or("sim:2")).unwrap().driver
}

fn first() -> (Gpu, Arc<dyn Driver>) {
    let driver = driver();
    (Gpu::open(&*driver, 0).unwrap(), driver)
}

/// The first and the last device, which can reach each other. A lone device has two streams.
fn pair() -> (Remote, Remote, Arc<dyn Driver>) {
    let driver = driver();
    let last = driver.topology().devices.len() - 1;
    let (a, b) = (Remote::open(&driver, 0), Remote::open(&driver, last));
    // Each must be open before the other can enable it.
    a.run(Gpu::finish);
    b.run(Gpu::finish);
    if !driver.topology().same_card(0, last) {
        for _ in 0..2 {
            a.run(move |gpu| gpu.context.enable_peer(last));
            b.run(|gpu| gpu.context.enable_peer(0));
        }
    }
    (a, b, driver)
}

fn counting() -> Vec<u32> {
    (0..WORDS as u32).collect()
}

#[test]
fn every_device_runs_a_kernel() {
    let driver = driver();
    let devices = &driver.topology().devices;
    let remotes: Vec<_> = (0..devices.len()).map(|device| Remote::open(&driver, device)).collect();
    for (remote, info) in remotes.iter().zip(devices) {
        println!("{info:?}");
        let words = remote.run(|gpu| {
            let kernel = gpu.kernel()?;
            gpu.add(kernel)?;
            gpu.read(gpu.words, WORDS)
        });
        assert_eq!(words, [1; WORDS]);
    }
}

#[test]
fn memory_is_allocated_and_runs_out() -> Result<()> {
    let (mut gpu, driver) = first();
    let total = driver.topology().devices[0].memory_bytes;
    assert!((1..total).contains(&gpu.context.available_memory()?));
    let too_much = gpu.context.allocate(2 * total);
    assert!(matches!(too_much, Err(Error::OutOfMemory { device: Some(0), .. })), "{too_much:?}");
    let address = gpu.context.allocate(3)?;
    assert_eq!(address % 256, 0);
    gpu.context.free(address)
}

#[test]
fn fills_and_pitched_copies_move_the_right_bytes() -> Result<()> {
    let (mut gpu, _driver) = first();
    let pinned = Place { space: Space::Host, address: gpu.context.allocate_pinned(BYTES)? };
    let words = gpu.words;
    gpu.write(words, counting())?;
    // SAFETY: the words are idle.
    unsafe { gpu.context.zero(gpu.stream, words.address + 16..words.address + 20)? };
    let rows = |from, to, from_pitch, to_pitch| Transfer {
        from,
        to,
        row_bytes: 8,
        rows: 3,
        from_pitch,
        to_pitch,
    };
    gpu.transfer(rows(words, pinned, 16, 8))?;
    gpu.transfer(rows(pinned, words.offset(400), 8, 12))?;
    gpu.transfer(rows(words.offset(400), words.offset(800), 12, 8))?;
    assert_eq!(gpu.read(words.offset(400), 9)?, [0, 1, 102, 0, 5, 105, 8, 9, 108]);
    assert_eq!(gpu.read(words.offset(800), 7)?, [0, 1, 0, 5, 8, 9, 206]);

    let mut pageable = [7u32; 9];
    gpu.transfer(rows(words.offset(40), host(&mut pageable), 8, 12))?;
    gpu.finish()?;
    gpu.transfer(rows(host(&mut pageable), words, 12, 8))?;
    assert_eq!(gpu.read(words, 7)?, [10, 11, 12, 13, 14, 15, 6]);
    assert_eq!(pageable, [10, 11, 7, 12, 13, 7, 14, 15, 7]);
    Ok(())
}

#[test]
fn pitches_and_counts_of_rows_have_no_limit() -> Result<()> {
    let (mut gpu, _driver) = first();
    let (words, pitch) = (gpu.words, (1 << 31) + 4);
    let wide = Place { address: gpu.context.allocate(pitch + 8)?, ..words };
    gpu.write(words, counting())?;
    gpu.transfer(Transfer {
        from: words,
        to: wide,
        row_bytes: 8,
        rows: 2,
        from_pitch: 8,
        to_pitch: pitch,
    })?;
    assert_eq!(gpu.read(wide.offset(pitch), 2)?, [2, 3]);

    let (rows, to) = (70_000, wide.offset(1 << 20));
    gpu.write(wide, (0..2 * rows).collect())?;
    gpu.transfer(Transfer {
        from: wide,
        to,
        row_bytes: 4,
        rows: rows.into(),
        from_pitch: 8,
        to_pitch: 4,
    })?;
    assert!(gpu.read(to, rows as usize)?.into_iter().eq((0..2 * rows).step_by(2)));
    Ok(())
}

#[test]
#[ignore = "needs 9 GiB on a device"]
fn fills_and_copies_reach_past_4_gib() {
    let (a, b, _driver) = pair();
    let last = 1 << 32;
    let allocate =
        move |gpu: &mut Gpu| Ok(Place { address: gpu.context.allocate(last + 8)?, ..gpu.words });
    let (from, to) = (a.run(allocate), b.run(allocate));
    a.run(move |gpu| {
        gpu.write(from.offset(last), vec![5, 6])?;
        // SAFETY: the memory is idle.
        unsafe { gpu.context.zero(gpu.stream, from.address..from.address + last + 4)? };
        gpu.copy(from, to, last + 8)?;
        gpu.finish()
    });
    assert_eq!(b.run(move |gpu| gpu.read(to.offset(last), 2)), [0, 6]);
}

#[test]
fn a_module_has_kernels_and_variables() -> Result<()> {
    let (mut gpu, _driver) = first();
    let (module, kernels) = gpu.context.load(&Image::ptx(ADD))?;
    let [kernel] = &kernels[..] else { panic!("{} kernels", kernels.len()) };
    let parameters = [Parameter { offset: 0, bytes: 4 }, Parameter { offset: 8, bytes: 8 }];
    assert_eq!((&*kernel.signature.name, &*kernel.signature.parameters), ("add", &parameters[..]));
    assert_eq!(kernel.max_threads, 1024);
    assert!(kernel.max_shared_bytes > 48 << 10);

    assert_eq!(gpu.context.variable(module, "missing")?, None);
    assert_eq!(gpu.context.variable(module, "st\0ep")?, None);
    let step = gpu.context.variable(module, "step")?.unwrap();
    assert_eq!(step.end - step.start, 4);
    gpu.add(kernel.function)?;
    gpu.write(Place { address: step.start, ..gpu.words }, vec![40])?;
    add_launch(kernel.function, gpu.words, BYTES, 2, |launch| {
        let grid = launch.grid.with_shared_bytes(kernel.max_shared_bytes);
        // SAFETY: the kernel keeps to the words, which are idle.
        unsafe { gpu.context.launch(gpu.stream, &Launch { grid, ..*launch }) }
    })?;
    assert_eq!(gpu.read(gpu.words, 3)?, [41, 41, 1]);
    gpu.context.synchronize(gpu.stream)?;
    gpu.context.unload(module)
}

#[test]
fn a_bad_module_is_refused_with_its_cause() {
    let (mut gpu, _driver) = first();
    let mut refusal = |image| match gpu.context.load(&image) {
        Err(Error::Module { reason }) => reason,
        other => panic!("{:?}", other.err()),
    };
    let misspelt = ADD.replace("mul.wide", "mull.wide");
    let reason = refusal(Image::ptx(&misspelt));
    assert!(reason.contains("mull") && reason.contains("line 16"), "{reason}");
    assert!(refusal(Image::binary(&[1; 100])).contains("cubin"));
}

#[test]
fn events_measure_time() -> Result<()> {
    let (mut gpu, _driver) = first();
    let [start, end] = [gpu.context.create_event(true)?, gpu.context.create_event(true)?];
    let stream = gpu.context.create_stream()?;
    for event in [start, end] {
        gpu.context.record(event, stream)?;
        finish(&mut *gpu.context, stream)?;
        gpu.read(gpu.words, 1)?;
    }
    assert!(!gpu.context.elapsed(start, end)?.is_zero());
    assert!(gpu.context.elapsed(end, start)?.is_zero());
    gpu.context.abandon(gpu.stream);
    gpu.context.destroy_stream(stream)
}

#[test]
fn devices_copy_and_wait_for_each_other() {
    let (a, b, _driver) = pair();
    let (here, there) = (a.run(|gpu| Ok(gpu.words)), b.run(|gpu| Ok(gpu.words)));
    let (pinned, sent) = a.run(move |gpu| {
        let pinned = Place { space: Space::Host, address: gpu.context.allocate_pinned(BYTES)? };
        gpu.write(here, counting())?;
        gpu.copy(here.offset(4), there, 8)?;
        gpu.copy(here, pinned, BYTES)?;
        Ok((pinned, gpu.mark()?))
    });
    let words = b.run(move |gpu| {
        gpu.context.wait(gpu.stream, sent)?;
        let (from, to) = (here.offset(40), there.offset(8));
        gpu.transfer(Transfer { from, to, row_bytes: 4, rows: 2, from_pitch: 40, to_pitch: 8 })?;
        gpu.copy(pinned.offset(120), there.offset(20), 4)?;
        gpu.read(there, 7)
    });
    assert_eq!(words, [1, 2, 10, 0, 20, 30, 0]);
}

#[test]
fn a_graph_spans_two_devices() {
    let (a, b, _driver) = pair();
    let (here, there) = (a.run(|gpu| Ok(gpu.words)), b.run(|gpu| Ok(gpu.words)));
    let (add_here, add_there) = (a.run(Gpu::kernel), b.run(Gpu::kernel));
    let sent = a.run(move |gpu| {
        gpu.context.begin_capture(gpu.stream)?;
        gpu.add(add_here)?;
        gpu.copy(here, there, BYTES)?;
        gpu.mark()
    });
    let returned = b.run(move |gpu| {
        gpu.context.wait(gpu.stream, sent)?;
        gpu.add(add_there)?;
        // Only the even words go back.
        gpu.transfer(Transfer {
            from: there,
            to: here,
            row_bytes: 4,
            rows: 128,
            from_pitch: 8,
            to_pitch: 8,
        })?;
        gpu.mark()
    });
    let (before, after) = a.run(move |gpu| {
        gpu.context.wait(gpu.stream, returned)?;
        let graph = gpu.context.end_capture(gpu.stream)?;
        let before = gpu.read(here, 2)?;
        for _ in 0..3 {
            // SAFETY: both devices' words are idle, and launches follow each other.
            unsafe { gpu.context.launch_graph(gpu.stream, graph)? };
        }
        let after = gpu.read(here, WORDS)?;
        gpu.context.destroy_graph(graph).map(|()| (before, after))
    });
    assert_eq!((before, after), (vec![0, 0], [6, 3].repeat(WORDS / 2)));
    assert_eq!(b.run(move |gpu| gpu.read(there, 2)), [6, 4]);
}

#[test]
fn a_graph_passes_through_pageable_memory_each_time_that_it_runs() -> Result<()> {
    let (mut gpu, _driver) = first();
    let (add, words, mut pageable) = (gpu.kernel()?, gpu.words, vec![0u32; WORDS / 2]);
    gpu.context.begin_capture(gpu.stream)?;
    gpu.add(add)?;
    gpu.copy(words, host(&mut pageable), BYTES / 2)?;
    gpu.add(add)?;
    gpu.copy(host(&mut pageable), words.offset(BYTES / 2), BYTES / 2)?;
    let graph = gpu.context.end_capture(gpu.stream)?;
    for _ in 0..3 {
        // SAFETY: the memory outlives the wait below, and launches follow each other.
        unsafe { gpu.context.launch_graph(gpu.stream, graph)? };
    }
    assert_eq!(gpu.read(words, WORDS)?, [[6; WORDS / 2], [5; WORDS / 2]].concat());
    Ok(())
}

#[test]
fn a_failed_capture_is_over() -> Result<()> {
    let (mut gpu, _driver) = first();
    let (kernel, side) = (gpu.kernel()?, gpu.context.create_stream()?);
    gpu.context.begin_capture(gpu.stream)?;
    let fork = gpu.mark()?;
    gpu.context.wait(side, fork)?;
    // SAFETY: it never runs.
    unsafe { gpu.context.zero(side, gpu.words.address..gpu.words.address + 4)? };
    let unjoined = gpu.context.end_capture(gpu.stream);
    assert!(matches!(unjoined, Err(Error::Driver { code: 904, .. })), "{unjoined:?}");
    finish(&mut *gpu.context, side)?;
    gpu.add(kernel)?;
    assert_eq!(gpu.read(gpu.words, 1)?, [1]);
    Ok(())
}

#[test]
#[ignore = "would spoil the captures of other tests in the context"]
fn a_context_waits_for_all_its_streams() -> Result<()> {
    let (mut gpu, _driver) = first();
    let add = gpu.kernel()?;
    (0..500).try_for_each(|_| gpu.add(add))?;
    let end = gpu.mark()?;
    gpu.context.synchronize_all()?;
    assert!(gpu.context.is_complete(end)?);
    assert_eq!(gpu.read(gpu.words, 1)?, [500]);
    Ok(())
}

#[test]
#[ignore = "ends the card for the whole process"]
fn a_fault_is_latched() -> Result<()> {
    let (mut gpu, _driver) = first();
    let (kernel, nowhere) = (gpu.kernel()?, Place { address: 8, ..gpu.words });
    // SAFETY: it is not, but nothing lies at that address.
    add_launch(kernel, nowhere, 0, 1, |launch| unsafe { gpu.context.launch(gpu.stream, launch) })?;
    let first = gpu.finish().unwrap_err();
    println!("{first}");
    assert_matches!(first, Error::Fault { device: 0, .. });
    assert_eq!(gpu.context.allocate(8).unwrap_err().to_string(), first.to_string());
    Ok(())
}
