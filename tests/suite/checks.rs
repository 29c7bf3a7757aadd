//! The simulator names a kernel's bugs, is silent without them, and refuses what it cannot run.

use std::time::Duration;

use anyhow::Result;
use multigpu::sim::Simulator;
use multigpu::{Arguments, Buffer, Error, Grid, Options};

use crate::support::{self, Rig, message, require, simulate};

tests![
    an_access_outside_a_view,
    an_access_outside_shared_memory,
    a_misaligned_access,
    a_write_through_read,
    a_read_of_what_overwrite_did_not_fetch,
    a_pointer_into_another_device,
    a_device_scope_atomic_on_a_shared_view,
    a_read_that_races_with_a_write,
    a_write_that_races_with_a_read,
    a_barrier_that_threads_go_round,
    threads_at_different_barriers,
    a_failed_assertion,
    a_second_free,
    an_endless_kernel_is_stopped,
    kernels_that_check_themselves_pass,
    products_that_are_added_keep_their_values,
    what_is_not_simulated_is_refused_by_name,
    modules_beyond_the_limits_are_refused,
];

const SOURCE: &str = include_str!("../../ptx/tests/bugs.cu");

/// Two simulated devices, of which the second runs the kernels of `bugs.cu`.
struct Bugs {
    rt: Rig,
    simulator: Simulator,
}

impl Bugs {
    fn new() -> Result<Bugs> {
        let simulator = Simulator::new(2).seed(1);
        Ok(Bugs { rt: simulate(Options::new(), &simulator)?, simulator })
    }

    fn zeros(&self, name: &'static str, len: usize) -> Result<Buffer<u32>> {
        Ok(self.rt.devices()[1].zeros(len)?.named(name))
    }

    fn launch(
        &self,
        device: usize,
        name: &str,
        grid: Grid,
        arguments: impl Arguments,
    ) -> Result<()> {
        let kernel = self.rt.load_ptx(include_str!("../../ptx/tests/bugs.ptx"))?.kernel(name)?;
        // SAFETY: the simulator refuses every access outside the views.
        unsafe { self.rt.devices()[device].launch(&kernel, grid, arguments)? };
        Ok(())
    }

    fn run(&self, name: &str, grid: Grid, arguments: impl Arguments) -> Result<()> {
        self.launch(1, name, grid, arguments)?;
        Ok(self.rt.synchronize()?)
    }
}

fn block() -> Grid {
    Grid::new(1, 64)
}

/// The place of the line that ends with this comment.
fn line(comment: &str) -> String {
    let index = SOURCE.lines().position(|line| line.ends_with(&format!("// {comment}")));
    format!("bugs.cu:{}", index.expect("a line has the comment") + 1)
}

/// `deed` goes on from the kernel and its device.
#[track_caller]
fn assert_fault(result: Result<()>, kernel: &str, deed: &str, thread: (u32, u32), comment: &str) {
    let error = result.expect_err("the bug must be found");
    let Some(Error::Fault { cause, by_kernel: true, .. }) = error.downcast_ref() else {
        panic!("{error} is not a kernel's fault");
    };
    let place = format!("block {}, thread {}, {}", thread.0, thread.1, line(comment));
    assert_eq!(*cause, format!("kernel `{kernel}` on device 1 {deed} ({place})"));
}

fn an_access_outside_a_view() -> Result<()> {
    for (shifts, deed, thread, comment) in [
        ((0, 1), "wrote 4 bytes at element 128 of `to`", (1, 63), "store"),
        ((-2, 0), "read 4 bytes at element -2 of `from`", (0, 0), "load"),
    ] {
        let (bugs, grid) = (Bugs::new()?, Grid::new(2, 64));
        let (from, to) = (bugs.zeros("from", 128)?, bugs.zeros("to", 200)?);
        // The buffer has the element, and the view does not.
        let copy = |(a, b): (i32, i32)| {
            bugs.run("copy", grid, (from.read(), to.write().slice(..128), a, b))
        };
        copy((0, 0))?;
        assert_fault(
            copy(shifts),
            "copy",
            &format!("{deed}, which has 128 elements"),
            thread,
            comment,
        );
    }
    Ok(())
}

fn an_access_outside_shared_memory() -> Result<()> {
    let bugs = Bugs::new()?;
    let words = bugs.zeros("words", 64)?;
    let reverse = |last: u32| bugs.run("reverse", block(), (words.write(), last, 1u32));
    reverse(63)?;
    let deed = "read 4 bytes at byte 256 of the shared variable `tile`, which has 256 bytes";
    assert_fault(reverse(64), "reverse", deed, (0, 0), "mirror");

    let bugs = Bugs::new()?;
    let words = bugs.zeros("words", 64)?;
    let spill = |bytes| bugs.run("spill", block().with_shared_bytes(bytes), (words.write(),));
    spill(256)?;
    let deed = "wrote 4 bytes at byte 64 of its dynamic shared memory, which has 64 bytes";
    assert_fault(spill(64), "spill", deed, (0, 16), "spill");
    Ok(())
}

fn a_misaligned_access() -> Result<()> {
    let bugs = Bugs::new()?;
    let (from, to) = (bugs.zeros("from", 4)?, bugs.zeros("to", 1)?);
    let copy = |byte: u32| bugs.run("copy_from_byte", block(), (from.read(), to.write(), byte));
    copy(8)?;
    let deed = "read 4 bytes at element 1 of `from`, which is not aligned to 4 bytes";
    assert_fault(copy(6), "copy_from_byte", deed, (0, 0), "cast");
    Ok(())
}

fn a_write_through_read() -> Result<()> {
    let bugs = Bugs::new()?;
    let (from, to) = (bugs.zeros("from", 64)?, bugs.zeros("to", 70)?);
    let copy = |to| bugs.run("copy", block(), (from.read(), to, 0, 5));
    copy(to.write())?;
    let deed = "wrote 4 bytes at element 5 of `to`, which was passed as `read`";
    assert_fault(copy(to.read()), "copy", deed, (0, 0), "store");
    Ok(())
}

fn a_read_of_what_overwrite_did_not_fetch() -> Result<()> {
    let bugs = Bugs::new()?;
    let sums = bugs.zeros("sums", 64)?;
    let accumulate = |cleared: u32| bugs.run("accumulate", block(), (sums.overwrite(), cleared));
    accumulate(64)?;
    let deed = "read 4 bytes at element 40 of `sums`, which was passed as `overwrite`, \
        before anything was written there";
    assert_fault(accumulate(40), "accumulate", deed, (0, 40), "accumulate");
    Ok(())
}

fn a_pointer_into_another_device() -> Result<()> {
    let bugs = Bugs::new()?;
    let (far, place) =
        (bugs.rt.devices()[0].zeros::<u32>(8)?.named("far"), bugs.zeros("place", 2)?);
    bugs.launch(0, "leak", block(), (far.write(), place.write()))?;
    let deed = "wrote 4 bytes through a pointer into the memory of device 0, \
        at element 3 of what was last passed as `far`, outside its views";
    assert_fault(bugs.run("follow", block(), (place.read(),)), "follow", deed, (0, 0), "follow");
    Ok(())
}

fn a_device_scope_atomic_on_a_shared_view() -> Result<()> {
    let bugs = Bugs::new()?;
    let counters = bugs.zeros("counters", 3)?;
    let count = |view, is_system_wide: u32| bugs.run("count", block(), (view, is_system_wide));
    count(counters.write(), 0)?;
    count(counters.shared(), 1)?;
    let deed = "atomically updated 4 bytes at element 2 of `counters`, which is `shared` between \
        devices and needs system-scope atomics such as `atomicAdd_system`";
    assert_fault(count(counters.shared(), 0), "count", deed, (0, 0), "count");
    Ok(())
}

fn a_read_that_races_with_a_write() -> Result<()> {
    let bugs = Bugs::new()?;
    let words = bugs.zeros("words", 64)?;
    // Within one warp, where a GPU mostly hides it.
    let reverse = |waits: u32| bugs.run("reverse", Grid::new(1, 32), (words.write(), 31u32, waits));
    reverse(1)?;
    let deed = format!(
        "read 4 bytes at byte 124 of the shared variable `tile`, which thread 31 wrote at {} \
         with no barrier in between",
        line("fill")
    );
    assert_fault(reverse(0), "reverse", &deed, (0, 0), "mirror");
    Ok(())
}

fn a_write_that_races_with_a_read() -> Result<()> {
    let bugs = Bugs::new()?;
    let words = bugs.rt.devices()[1].upload_vec((0..64u32).collect())?;
    let rotate = |waits: u32| bugs.run("rotate", block(), (words.write(), 2u32, waits));
    rotate(1)?;
    let deed = format!(
        "wrote 4 bytes at byte 4 of the shared variable `ring`, which thread 0 read at {} \
         with no barrier in between",
        line("neighbour")
    );
    assert_fault(rotate(0), "rotate", &deed, (0, 1), "refill");
    Ok(())
}

fn a_barrier_that_threads_go_round() -> Result<()> {
    let bugs = Bugs::new()?;
    let words = bugs.zeros("words", 64)?;
    let skip = |waiting: u32| bugs.run("skip_barrier", block(), (words.write(), waiting));
    skip(64)?;
    skip(0)?;
    let deed = "has a barrier that not all threads reach: thread 40 went round it";
    let deed = format!("{deed}, to {}", line("after"));
    assert_fault(skip(40), "skip_barrier", &deed, (0, 0), "skipped");
    Ok(())
}

fn threads_at_different_barriers() -> Result<()> {
    let bugs = Bugs::new()?;
    let words = bugs.zeros("words", 128)?;
    let run = |len: u32| bugs.run("uneven_loop", block(), (words.write(), len));
    run(128)?;
    let deed = "has a barrier that not all threads reach: thread 0 waits";
    let deed = format!("{deed} at {}, and this one at another", line("inside"));
    assert_fault(run(100), "uneven_loop", &deed, (0, 36), "outside");
    Ok(())
}

fn a_failed_assertion() -> Result<()> {
    let bugs = Bugs::new()?;
    let insist = |limit: u32| bugs.run("insist", block(), (limit,));
    insist(64)?;
    assert_fault(
        insist(50),
        "insist",
        "failed the assertion `threadIdx.x < limit`",
        (0, 50),
        "insist",
    );
    Ok(())
}

fn a_second_free() -> Result<()> {
    let bugs = Bugs::new()?;
    let place = bugs.zeros("place", 2)?;
    let release = |times: u32| bugs.run("release", Grid::new(1, 1), (place.write(), times));
    release(1)?;
    let told = message(release(2));
    assert!(told.contains("not from `malloc`") && told.contains(&line("release")), "{told}");
    Ok(())
}

fn an_endless_kernel_is_stopped() -> Result<()> {
    let bugs = Bugs::new()?;
    let flag = bugs.zeros("flag", 1)?;
    for _ in 0..2 {
        bugs.launch(1, "spin", Grid::new(100, 64), (flag.write(),))?;
    }
    let mut finished = bugs.rt.finished();
    assert!(finished.wait_timeout(Duration::from_millis(50)).is_err());
    bugs.simulator.stop();
    let told = message(finished.wait());
    assert!(told.starts_with("kernel `spin` on device 1 was stopped (block "), "{told}");
    drop(bugs);
    Ok(())
}

fn kernels_that_check_themselves_pass() -> Result<()> {
    // A failed `assert` ends the card for the process.
    support::in_child("checks::kernels_that_check_themselves_pass", run_the_features).map(drop)
}

fn run_the_features() -> Result<()> {
    let rt = support::open()?;
    let device = &rt.devices()[0];
    let is_able = support::is_simulated() || device.info().compute_capability >= (9, 0);
    require(is_able, "needs a Hopper GPU")?;
    let module = rt.load_ptx(include_str!("../../ptx/tests/features.ptx"))?;
    let words = device.upload_vec((0..256u32).collect())?;
    for name in module.kernel_names() {
        // SAFETY: the kernels read these words and no others.
        unsafe { device.launch(&module.kernel(name)?, Grid::new(2, 128), (words.read(),))? };
    }
    Ok(device.synchronize()?)
}

/// The simulator joins a `mul.wide` with the `add` behind it, which must never show.
fn products_that_are_added_keep_their_values() -> Result<()> {
    let rt = support::open()?;
    let (device, multiply) = (&rt.devices()[0], "mul.wide.s32 product, -3, 4;");
    for (body, wanted) in [
        (format!("{multiply} add.s64 sum, sum, product;"), 88),
        (format!("{multiply} add.s64 sum, product, 1;"), -11),
        (format!("{multiply} add.s64 sum, product, product;"), -24),
        (format!("{multiply} add.s64 sum, sum, product; add.s64 sum, sum, product;"), 76),
        (format!("{multiply} add.s64 sum, sum, product; bra L; L: add.s64 sum, sum, product;"), 76),
        ("mad.wide.s32 sum, -3, 4, sum;".into(), 88),
        (format!("{multiply} @never add.s64 sum, sum, product;"), 100),
        (format!("{multiply} add.s64 sum, sum, 1; sub.s64 sum, sum, product;"), 113),
        (format!("@never {multiply} add.s64 sum, sum, product;"), 107),
        ("mul.wide.u32 product, -1, 2; add.u64 sum, sum, product;".into(), (1 << 33) + 98),
    ] {
        let module = rt.load_ptx(&format!(
            ".version 7.0\n.target sm_70\n.address_size 64
            .visible .entry k(.param .u64 to) {{
                .reg .pred never; .reg .b64 product, sum, address;
                ld.param.u64 address, [to];
                setp.eq.u64 never, address, 0;
                mov.u64 product, 7; mov.u64 sum, 100;
                {body}
                st.u64 [address], sum;
                ret;
            }}"
        ))?;
        let sum = device.zeros::<i64>(1)?;
        // SAFETY: the kernel writes one word.
        unsafe { device.launch(&module.kernel("k")?, Grid::new(1, 1), (sum.write(),))? };
        assert_eq!(sum.download().wait()?, [wanted], "{body}");
    }
    Ok(())
}

/// Why a module with these declarations and this kernel is refused. The body is on line 5.
fn refusal(rt: &Rig, declarations: &str, body: &str) -> String {
    let head = ".version 8.1\n.target sm_90\n.address_size 64";
    let registers = ".reg .b32 %r<999999>; .reg .b64 %rd;";
    message(rt.load_ptx(&format!("{head}\n{declarations} .entry k() {{ {registers}\n{body}\n}}")))
}

fn what_is_not_simulated_is_refused_by_name() -> Result<()> {
    let rt = simulate(Options::new(), &Simulator::new(1))?;
    for (instruction, family) in [
        ("tex.1d.v4.f32.s32 {%r1, %r2, %r3, %r4}, [%rd, {%r5}];", "textures"),
        ("suld.b.1d.b32.trap {%r1}, [%rd, {%r2}];", "surfaces"),
        (
            "mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%r1, %r2}, {%r3}, {%r4}, {%r5, %r6};",
            "tensor cores",
        ),
        ("wmma.load.a.sync.aligned.row.m8n8k32.s4 {%r1}, [%rd], 32;", "tensor cores"),
        ("call.uni cudaLaunchDeviceV2;", "dynamic parallelism"),
        ("call.uni __cudaCDP2LaunchDeviceV2;", "dynamic parallelism"),
        ("mov.u32 %r1, %cluster_ctarank;", "clusters"),
        ("cp.async.bulk.commit_group;", "bulk copies"),
    ] {
        let declarations =
            ".extern .func cudaLaunchDeviceV2(); .extern .func __cudaCDP2LaunchDeviceV2();";
        let name = instruction.split([' ', ';']).next().unwrap();
        let wanted =
            format!("line 5 of the PTX: cannot run `{name}`: the simulator has no {family}");
        let told = refusal(&rt, declarations, instruction);
        assert!(told.contains(&wanted), "{told}");
    }
    Ok(())
}

fn modules_beyond_the_limits_are_refused() -> Result<()> {
    let rt = simulate(Options::new(), &Simulator::new(1))?;
    let targets = format!("a: list: .branchtargets a{};", ",a".repeat(9999));
    let registers: String = (1..300_000)
        .step_by(3)
        .map(|n| format!("st.v2.b32 [%r{n}], {{%r{}, %r{}}};", n + 1, n + 2))
        .collect();
    for (declarations, body, wanted) in [
        (&*" ".repeat(64 << 20), "", "at most 64 MiB of PTX"),
        (".global .b8 a[2][9999999] = {{1}};", "", "more than 8388608 statements, names"),
        ("", &(targets + &"brx.idx 0, list;".repeat(900)), "8388608 statements and operations"),
        ("", &registers, "at most 262144 registers"),
        ("", &format!("mov.u32 %r1, {};", "(".repeat(99)), "nested too deeply"),
        ("", &("{".repeat(99) + &"}".repeat(99)), "nested too deeply"),
        (".global .b8 a[5000000000];", "", "at most 4 GiB of variables"),
        (".const .b8 a[65537];", "", "64 KiB of constants"),
        (".shared .b8 a[49153];", "mov.u32 %r1, a;", "at most 48 KiB of static shared memory"),
        ("", ".local .b8 a[524289];", "at most 512 KiB of local memory"),
        (".entry wide(.param .b8 a[32769]) {}", "", "at most 32 KiB"),
    ] {
        let told = refusal(&rt, declarations, body);
        assert!(told.contains(wanted), "{told}");
    }
    Ok(())
}
