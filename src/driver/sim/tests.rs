//! Each of the simulator's checks catches a planted bug, and each fault does what it says.

use std::assert_matches;
use std::time::Duration;

use super::context::SimContext;
use super::{Call, Fault, Simulator, Usage};
use crate::driver::conformance::{ADD, add_launch, finish, host};
use crate::driver::{Context, Event, Function, Image, Stream};
use crate::error::{Error, Result};
use crate::plan::{Place, Space, Transfer};
use crate::topology::Topology;

const BYTES: u64 = 64;

/// A device with two streams and a block of memory.
struct Gpu {
    context: Box<dyn Context>,
    streams: [Stream; 2],
    memory: Place,
}

fn open<const N: usize>(simulator: &Simulator) -> [Gpu; N] {
    std::array::from_fn(|device| {
        let mut context = simulator.driver().open(device).unwrap();
        let streams = [(); 2].map(|()| context.create_stream().unwrap());
        let memory =
            Place { space: Space::Device(device), address: context.allocate(BYTES).unwrap() };
        Gpu { context, streams, memory }
    })
}

impl Gpu {
    fn zero(&mut self, stream: usize) -> Result<()> {
        let start = self.memory.address;
        // SAFETY: the simulator keeps its memory alive, and tests hold back work that conflicts.
        unsafe { self.context.zero(self.streams[stream], start..start + BYTES) }
    }

    fn transfer(&mut self, stream: usize, transfer: Transfer) -> Result<()> {
        // SAFETY: as in `zero`.
        unsafe { self.context.copy(self.streams[stream], &transfer) }
    }

    fn copy(&mut self, stream: usize, from: Place, to: Place, bytes: u64) -> Result<()> {
        self.transfer(stream, Transfer::contiguous(from, to, bytes))
    }

    fn kernel(&mut self) -> Function {
        self.context.load(&Image::ptx(ADD)).unwrap().1[0].function
    }

    /// Adds one to `len` words at `place`, of which `BYTES` are declared.
    fn add(&mut self, kernel: Function, place: Place, len: usize) -> Result<()> {
        // SAFETY: the simulator checks each access.
        add_launch(kernel, place, BYTES, len, |launch| unsafe {
            self.context.launch(self.streams[0], launch)
        })
    }

    fn mark(&mut self, stream: usize) -> Event {
        let event = self.context.create_event(false).unwrap();
        self.context.record(event, self.streams[stream]).unwrap();
        event
    }

    fn finish(&mut self, stream: usize) -> Result<()> {
        finish(&mut *self.context, self.streams[stream])
    }

    fn read(&mut self) -> [u8; BYTES as usize] {
        let mut bytes = [0; BYTES as usize];
        self.copy(0, self.memory, host(&mut bytes), BYTES).unwrap();
        bytes
    }

    fn pinned(&mut self) -> Place {
        Place { space: Space::Host, address: self.context.allocate_pinned(BYTES).unwrap() }
    }
}

#[track_caller]
fn assert_violations(simulator: &Simulator, expected: &[&str]) {
    let found = simulator.report().violations;
    let matches = found.iter().zip(expected).all(|(found, expected)| found.contains(expected));
    assert!(matches && found.len() == expected.len(), "{found:#?}");
}

#[track_caller]
fn assert_refused<T>(simulator: &Simulator, result: Result<T>, expected: &str) {
    let error = result.err().expect("the call passed").to_string();
    assert!(error.contains(expected), "{error}");
    assert_eq!(simulator.report().violations.last(), Some(&error));
}

#[test]
fn misused_handles_are_refused() {
    let simulator = Simulator::new(2);
    let [mut a, mut b] = open(&simulator);
    let event = a.context.create_event(false).unwrap();
    assert_refused(&simulator, b.context.wait(b.streams[0], event), "has not been recorded");
    assert_refused(&simulator, b.context.record(event, b.streams[0]), "another context's");
    assert_refused(&simulator, a.context.record(event, b.streams[0]), "another context's");
    assert_refused(&simulator, b.context.free(a.memory.address), "another context's");
    a.context.destroy_event(event).unwrap();
    assert_refused(&simulator, a.context.is_complete(event), "the event is gone");
}

#[test]
fn a_call_from_another_thread_is_refused() {
    let simulator = Simulator::new(1);
    let mut context = SimContext::open(simulator.machine.clone(), 0).unwrap();
    let result = std::thread::spawn(move || context.create_stream()).join().unwrap();
    assert_refused(&simulator, result, "another thread");
}

#[test]
fn memory_out_of_reach_is_refused() {
    let simulator = Simulator::new(2);
    let [mut a, mut b] = open(&simulator);
    let (here, there, pinned, kernel) = (a.memory, b.memory, a.pinned(), a.kernel());
    assert_refused(&simulator, a.copy(0, here, there, BYTES), "peer access is not enabled");
    assert_refused(&simulator, a.add(kernel, there, 1), "peer access is not enabled");
    assert_refused(
        &simulator,
        a.copy(0, here.offset(1), pinned, BYTES),
        "not inside one allocation",
    );
    assert_refused(
        &simulator,
        a.copy(0, here, pinned.offset(1), BYTES),
        "not inside one allocation",
    );
    assert_refused(
        &simulator,
        a.copy(0, Place { space: here.space, ..there }, pinned, 1),
        "not inside",
    );
    assert_refused(&simulator, b.copy(0, here, pinned, BYTES), "neither end");
    assert_refused(
        &simulator,
        a.add(kernel, host(&mut [0u32; 16]), 1),
        "not inside one allocation",
    );

    a.context.enable_peer(1).unwrap();
    a.copy(0, here, there, BYTES).unwrap();
    a.finish(0).unwrap();
    assert_refused(&simulator, b.copy(0, here, there, BYTES), "peer access is not enabled");
    a.context.free(here.address).unwrap();
    assert_refused(&simulator, a.zero(0), "not inside one allocation");
}

#[test]
fn each_kind_of_conflict_is_reported_unless_an_event_orders_it() {
    let kinds = [(true, true), (true, false), (false, true), (false, false)];
    for ((first_writes, second_writes), waits) in
        kinds.into_iter().flat_map(|k| [(k, false), (k, true)])
    {
        let simulator = Simulator::new(2);
        let [mut a, mut b] = open(&simulator);
        let (chunk, hold) = (a.pinned(), simulator.hold(1));
        let use_chunk = |gpu: &mut Gpu, writes| match writes {
            true => gpu.copy(0, gpu.memory, chunk, BYTES).unwrap(),
            false => gpu.copy(0, chunk, gpu.memory, BYTES).unwrap(),
        };
        use_chunk(&mut a, first_writes);
        let done = a.mark(0);
        if waits {
            b.context.wait(b.streams[0], done).unwrap();
        }
        use_chunk(&mut b, second_writes);
        let conflicts = !waits && (first_writes || second_writes);
        a.finish(0).unwrap();
        drop(hold);
        b.finish(0).unwrap();
        assert_violations(&simulator, if conflicts { &["64 pinned bytes"] } else { &[] });
    }
}

#[test]
fn what_the_host_has_learnt_orders_later_work() {
    let simulator = Simulator::new(1);
    let [mut gpu] = open(&simulator);
    gpu.zero(0).unwrap();
    gpu.finish(0).unwrap();
    let _hold = simulator.hold(0);
    gpu.zero(1).unwrap();
    assert_violations(&simulator, &[]);
    let pending = gpu.mark(1);
    assert!(!gpu.context.is_complete(pending).unwrap());
    gpu.zero(0).unwrap();
    assert_violations(&simulator, &["no fence orders a write by a fill (device 0, stream 0"]);
    drop(gpu);
}

#[test]
fn interleaved_rows_do_not_conflict_and_overlapping_ends_do() {
    let simulator = Simulator::new(1);
    let _hold = simulator.hold(0);
    let [mut gpu] = open(&simulator);
    let (from, to) = (gpu.pinned(), gpu.memory);
    let columns = |at| Transfer {
        from,
        to: to.offset(at),
        row_bytes: 4,
        rows: 8,
        from_pitch: 4,
        to_pitch: 8,
    };
    gpu.transfer(0, columns(0)).unwrap();
    gpu.transfer(1, columns(4)).unwrap();
    assert_violations(&simulator, &[]);
    gpu.copy(0, to, to.offset(1), 2).unwrap();
    assert_violations(&simulator, &["a write by a copy (device 0, stream 0, step 2) after a read"]);
}

#[test]
fn freeing_under_a_reader_is_reported_and_the_reader_gets_junk() {
    let simulator = Simulator::new(2);
    let [mut a, mut b] = open(&simulator);
    a.zero(0).unwrap();
    a.finish(0).unwrap();
    let hold = simulator.hold(1);
    b.context.enable_peer(0).unwrap();
    b.copy(0, a.memory, b.memory, BYTES).unwrap();
    a.context.free(a.memory.address).unwrap();
    drop(hold);
    assert_eq!(b.read(), [0xcd; 64]);
    assert_violations(
        &simulator,
        &["on device 0 was freed before the end of a read by a copy (device 1"],
    );
}

#[test]
fn unloading_or_closing_under_a_kernel_is_reported() {
    let simulator = Simulator::new(1);
    let _hold = simulator.hold(0);
    let [mut gpu] = open(&simulator);
    let (module, kernels) = gpu.context.load(&Image::ptx(ADD)).unwrap();
    gpu.add(kernels[0].function, gpu.memory, 1).unwrap();
    gpu.context.unload(module).unwrap();
    drop(gpu);
    assert_violations(
        &simulator,
        &["the end of a read by kernel `add`", "the end of a write by kernel `add`"],
    );
}

#[test]
fn a_graph_keeps_its_streams_apart_and_its_checks() {
    let simulator = Simulator::new(1);
    let _hold = simulator.hold(0);
    let [mut gpu] = open(&simulator);
    let [main, side] = gpu.streams;
    let mut capture = |joins: bool| {
        gpu.context.begin_capture(main).unwrap();
        let fork = gpu.mark(0);
        gpu.context.wait(side, fork).unwrap();
        gpu.zero(0).unwrap();
        gpu.zero(1).unwrap();
        if joins {
            let join = gpu.mark(1);
            gpu.context.wait(main, join).unwrap();
        }
        gpu.context.end_capture(main)
    };
    assert_matches!(capture(false), Err(Error::Driver { code: 904, .. }));
    let graph = capture(true).unwrap();
    assert_violations(&simulator, &[]);
    // SAFETY: the device is held, so nothing runs.
    unsafe { gpu.context.launch_graph(main, graph).unwrap() };
    assert_violations(&simulator, &["no fence orders"]);

    gpu.context.free(gpu.memory.address).unwrap();
    // SAFETY: as above.
    assert_refused(&simulator, unsafe { gpu.context.launch_graph(main, graph) }, "is gone");

    let outside = gpu.mark(1);
    gpu.context.begin_capture(main).unwrap();
    assert_refused(&simulator, gpu.context.wait(main, outside), "work from outside");
    assert_matches!(gpu.context.end_capture(main), Err(Error::Driver { code: 901, .. }));
}

#[test]
fn a_trap_ends_its_card_and_releases_the_others() {
    let simulator = Simulator::new(2);
    let [mut a, mut b] = open(&simulator);
    let (kernel, hold) = (a.kernel(), simulator.hold(0));
    a.add(kernel, a.memory, 17).unwrap();
    let done = a.mark(0);
    b.context.wait(b.streams[0], done).unwrap();
    b.zero(0).unwrap();
    drop(hold);
    assert_eq!(b.read(), [0; 64]);
    for error in [a.context.create_stream().unwrap_err(), b.context.is_complete(done).unwrap_err()]
    {
        assert!(
            matches!(&error, Error::Fault { device: 0, cause, by_kernel: true } if cause.contains("`add`")),
            "{error}"
        );
    }
    drop((a, b));
    assert!(matches!(simulator.driver().open(0), Err(Error::Fault { .. })));
    assert_violations(&simulator, &[]);
}

#[test]
fn a_lost_card_cuts_its_delays_short() {
    let simulator = Simulator::new(2).inject(Fault::DelayCopies { device: 0, by: Duration::MAX });
    let [mut a, mut b] = open(&simulator);
    let pinned = a.pinned();
    a.copy(0, a.memory, pinned, BYTES).unwrap();
    b.context.wait(b.streams[0], a.mark(0)).unwrap();
    a.finish(1).unwrap();
    simulator.inject(Fault::LoseCard { device: 0 });
    b.finish(0).unwrap();
    assert_matches!(a.zero(0), Err(Error::Fault { device: 0, .. }));
    assert_eq!(simulator.report().to_host, [0, 0]);
}

#[test]
fn a_link_corrupts_large_copies_one_way() {
    let simulator =
        Simulator::new(2).inject(Fault::CorruptLink { from: 0, to: 1, min_bytes: BYTES });
    let [mut a, mut b] = open(&simulator);
    a.context.enable_peer(1).unwrap();
    let (here, there) = (a.memory, b.memory);
    for (from, to, bytes, is_intact) in
        [(there, here, 64, true), (here, there, 63, true), (here, there, 64, false)]
    {
        a.copy(0, from, to, bytes).unwrap();
        a.finish(0).unwrap();
        assert_eq!(a.read() == b.read(), is_intact);
    }
    let report = simulator.report();
    assert_eq!((report.direct, report.to_host), (vec![vec![0, 127], vec![64, 0]], vec![192, 192]));
}

#[test]
fn a_hung_stream_holds_up_neither_other_streams_nor_closing() {
    let simulator = Simulator::new(2).inject(Fault::HangLink { a: 1, b: 0 });
    let [mut a, b] = open(&simulator);
    a.context.enable_peer(1).unwrap();
    a.copy(1, a.memory, b.memory, BYTES).unwrap();
    let hung = a.mark(1);
    assert_eq!(a.read(), [0xcd; 64]);
    assert!(!a.context.is_complete(hung).unwrap());
    a.context.abandon(a.streams[1]);
    drop((b, a));
    let report = simulator.report();
    assert_eq!((report.direct[0][1], report.live_handles), (0, 0));
    assert_violations(&simulator, &[]);
}

#[test]
fn enabling_a_peer_fails_as_told() {
    let enable = |simulator: Simulator| match simulator.driver().open(0).unwrap().enable_peer(1) {
        Err(Error::Driver { code, .. }) => Some(code),
        other => other.map(|()| None).unwrap(),
    };
    let failing = |code| Simulator::new(2).inject(Fault::FailEnablePeer { from: 0, to: 1, code });
    assert_eq!([enable(failing(711)), enable(failing(704))], [Some(711), None]);
    assert_eq!(enable(Simulator::with_topology(Topology::pcie(2))), Some(217));
}

#[test]
fn the_nth_call_fails_once() {
    let simulator = Simulator::new(1);
    let [mut gpu] = open(&simulator);
    simulator.inject(Fault::FailCall { call: Some(Call::Allocate), nth: 2, code: 2 });
    gpu.zero(0).unwrap();
    let [first, second, third] = [(); 3].map(|()| gpu.context.allocate(8));
    assert!(matches!(
        (first, second, third),
        (Ok(_), Err(Error::OutOfMemory { device: Some(0), bytes: 8 }), Ok(_))
    ));
    assert_eq!(simulator.report().calls(Call::Allocate), 4);

    simulator.inject(Fault::FailCall { call: None, nth: 1, code: 999 });
    simulator.inject(Fault::FailCall { call: None, nth: 2, code: 700 });
    assert_matches!(gpu.zero(0), Err(Error::Driver { code: 999, .. }));
    assert_matches!(gpu.zero(0), Err(Error::Fault { .. }));
    assert_matches!(gpu.context.allocate(8), Err(Error::Fault { .. }));
}

#[test]
fn memory_is_limited_and_counted() {
    let simulator = Simulator::new(1).memory(100).pinned_limit(10);
    let [mut gpu] = open(&simulator);
    assert_matches!(gpu.context.allocate(37), Err(Error::OutOfMemory { device: Some(0), .. }));
    assert!(matches!(
        gpu.context.allocate_pinned(11),
        Err(Error::OutOfMemory { device: None, .. })
    ));
    gpu.context.allocate(36).unwrap();
    gpu.context.allocate_pinned(10).unwrap();
    assert_eq!(gpu.context.available_memory().unwrap(), 0);
    assert_eq!(simulator.report().live_handles, 3);
    drop(gpu);
    let report = simulator.report();
    assert_eq!(report.device_bytes, [Usage { live: 0, peak: 100 }]);
    assert_eq!((report.pinned_bytes, report.live_handles), (Usage { live: 0, peak: 10 }, 0));

    let [mut gpu] = open(&Simulator::new(1).memory(u64::MAX));
    assert_matches!(gpu.context.allocate(1 << 62), Err(Error::OutOfMemory { .. }));
}

#[test]
fn work_passed_round_under_random_schedules_arrives() {
    for seed in 0..20 {
        let simulator = Simulator::new(3).seed(seed).speeds([1.0, 0.5, f64::NAN]);
        let mut gpus: [Gpu; 3] = open(&simulator);
        let kernels = gpus.each_mut().map(Gpu::kernel);
        gpus[0].zero(0).unwrap();
        for hop in 0..9 {
            let (from, to) = (hop % 3, (hop + 1) % 3);
            let (source, target) = (gpus[from].memory, gpus[to].memory);
            gpus[from].context.enable_peer(to).unwrap();
            gpus[from].add(kernels[from], source, 16).unwrap();
            gpus[from].copy(0, source, target, BYTES).unwrap();
            let sent = gpus[from].mark(0);
            gpus[to].context.wait(gpus[to].streams[0], sent).unwrap();
        }
        assert_eq!(gpus[0].read(), bytemuck::cast::<_, [u8; 64]>([9u32; 16]), "seed {seed}");
        drop(gpus);
        assert_violations(&simulator, &[]);
    }
}
