//! Kernels get their arguments, and a launch that makes no sense is refused before it runs.

use std::assert_matches;

use anyhow::Result;
use bytemuck::{Pod, Zeroable};
use multigpu::sim::{Call, Simulator};
use multigpu::{AsArgument, Error, Grid, Options, Split};

use crate::support::{self, in_child, message, open, pattern, simulate};

tests![
    a_struct_goes_by_value_to_a_grid_in_three_dimensions,
    dynamic_shared_memory_can_exceed_48_kib,
    arguments_can_be_listed_at_run_time,
    one_call_launches_on_every_shard_with_its_offset,
    a_view_keeps_its_alignment_away_from_home,
    a_launch_that_makes_no_sense_is_refused_before_anything_runs,
    empty_work_makes_no_driver_call,
    two_small_independent_kernels_overlap,
    printf_has_appeared_when_the_wait_returns,
    a_shared_view_is_refused_where_the_links_do_not_allow_it,
];

fn a_struct_goes_by_value_to_a_grid_in_three_dimensions() -> Result<()> {
    #[derive(Clone, Copy, Pod, Zeroable)]
    #[repr(C)]
    struct Volume {
        extent: [u32; 3],
        flags: [u8; 4],
        scale: f64,
    }
    let rt = open()?;
    let (device, fill) = (rt.devices().last().unwrap(), rt.kernel("fill_volume")?);
    let out = device.zeros::<f64>(9 * 5 * 3)?;
    let volume = Volume { extent: [9, 5, 3], flags: [0, 0, 0, 4], scale: 0.5 };
    // SAFETY: it writes each point of the volume.
    unsafe {
        device.launch(
            &fill,
            Grid::cover_3d([9, 5, 3], [4, 2, 2]),
            (3u8, volume, out.overwrite()),
        )?
    };
    let expected =
        (0..135).map(|at| 0.5 * f64::from(at % 9 + at / 9 % 5 * 100 + at / 45 * 10_000) + 7.0);
    assert_eq!(out.download().wait()?, expected.collect::<Vec<_>>());
    Ok(())
}

fn dynamic_shared_memory_can_exceed_48_kib() -> Result<()> {
    let rt = open()?;
    let (device, mut values) = (&rt.devices()[0], pattern(15_000, 1));
    let (buffer, grid) = (device.upload(&values)?, Grid::new(1, 256).with_shared_bytes(60_000));
    // SAFETY: it is given the length.
    unsafe { device.launch(&rt.kernel("reverse")?, grid, (buffer.write(), 15_000u32))? };
    values.reverse();
    assert!(buffer.download().wait()? == values);
    Ok(())
}

fn arguments_can_be_listed_at_run_time() -> Result<()> {
    let rt = open()?;
    let buffer = rt.devices()[0].upload(&[1u32, 2])?;
    let view = buffer.write();
    let arguments = [view.as_argument(), 2usize.as_argument(), 5u32.as_argument()];
    // SAFETY: it is given the length.
    unsafe { rt.devices()[0].launch(&rt.kernel("add")?, Grid::cover(2), &arguments[..])? };
    assert_eq!(buffer.download().wait()?, [6, 7]);
    Ok(())
}

fn one_call_launches_on_every_shard_with_its_offset() -> Result<()> {
    let rt = open()?;
    let (mix, weights) =
        (rt.kernel("mix")?, (0..rt.devices().len()).map(|at| ((at + 1) % 3) as f64));
    let split = Split::by_weight(weights).in_rows(7);
    for len in [0, 1, 1000] {
        let (array, none) =
            (rt.sharded_zeros::<u32>(&split, len)?, rt.devices()[0].zeros::<u32>(0)?);
        // SAFETY: it is given the length of each view.
        unsafe {
            array.launch_each(&mix, |shard| {
                let (n, salt, none) = (shard.len(), shard.offset() as u32, none.read());
                (Grid::cover(n), (shard.overwrite(), n, none, 0usize, none, 0usize, salt, 0u32))
            })?
        };
        assert_eq!(array.gather().wait()?, (0..len as u32).collect::<Vec<_>>());
    }
    Ok(())
}

fn a_view_keeps_its_alignment_away_from_home() -> Result<()> {
    let rt = open()?;
    let (table, address_of) = (rt.host_buffer(pattern(1000, 1))?, rt.kernel("address_of")?);
    for (device, start) in rt.devices().iter().cycle().zip([64, 0, 3, 130]) {
        let (out, view) = (device.zeros::<u64>(1)?, table.read().slice(start..start + 9));
        // SAFETY: it writes one word.
        unsafe { device.launch(&address_of, Grid::new(1, 1), (view, out.overwrite()))? };
        assert_eq!(out.download().wait()?[0] % 256, start as u64 * 4 % 256);
    }
    Ok(())
}

fn a_launch_that_makes_no_sense_is_refused_before_anything_runs() -> Result<()> {
    let (rt, other) = (open()?, support::open_with(Options::new(), "sim:1")?);
    let (device, add, mix) = (&rt.devices()[0], rt.kernel("add")?, rt.kernel("mix")?);
    let (a, foreign) =
        (device.upload(&[7u32; 10])?.named("a"), other.devices()[0].zeros::<u32>(10)?);
    let (grid, n, one) = (Grid::cover(10), 10usize, 1u32);
    let overlapping =
        (a.write().slice(..5), n, a.read().slice(4..), n, a.read().slice(..0), n, one, one);
    // SAFETY: none of these runs.
    let refusals = unsafe {
        [
            (device.launch(&add, grid, (a.write(), n)), "it takes 3 arguments, not 2"),
            (device.launch(&add, grid, (a.write(), one, one)), "argument 2 must have 8 bytes"),
            (device.launch(&add, grid, (a.write(), n, a.read().slice(..0))), "is a view"),
            (device.launch(&add, grid, (a.write().slice(3..11), n, one)), "3..11 does not fit"),
            (device.launch(&mix, grid, overlapping), "two views of `a` overlap"),
            (device.launch(&add, grid, (foreign.write(), n, one)), "a buffer belongs to another"),
            (device.launch(&other.kernel("add")?, grid, (a.write(), n, one)), "kernel belongs to"),
            (device.launch(&add, Grid::new(1, 0), (a.write(), n, one)), "threads in all"),
            (device.launch(&add, Grid::new(1, 1025), (a.write(), n, one)), "at most [1024"),
            (device.launch(&add, Grid::new(1 << 31, 1), (a.write(), n, one)), "blocks, not"),
            (
                device.launch(&add, grid.with_shared_bytes(1 << 30), (a.write(), n, one)),
                "shared memory",
            ),
        ]
    };
    for (result, expected) in refusals {
        let message = message(result);
        assert!(message.starts_with("cannot launch `") && message.contains(expected), "{message}");
    }
    rt.synchronize()?;
    assert_eq!(a.download().wait()?, [7; 10]);
    Ok(())
}

fn empty_work_makes_no_driver_call() -> Result<()> {
    let simulator = Simulator::new(3);
    let rt = simulate(Options::new(), &simulator)?;
    let (add, loads) = (rt.kernel("add")?, simulator.report().total_calls());
    let (array, buffer) = (rt.scatter::<u32>(&[])?, rt.devices()[1].zeros::<u32>(0)?);
    // SAFETY: there is no thread.
    unsafe { rt.devices()[2].launch(&add, Grid::cover(0), (array.write(), 0usize, 1u32))? };
    rt.copy(array.read(), buffer.overwrite())?;
    rt.record(|| buffer.clear())?.run()?;
    assert_eq!((array.gather().wait()?, buffer.download().wait()?), (vec![], vec![]));
    rt.synchronize()?;
    assert_eq!(
        (simulator.report().total_calls(), simulator.report().calls(Call::Load)),
        (loads, 3)
    );
    Ok(())
}

fn two_small_independent_kernels_overlap() -> Result<()> {
    support::require_plain_gpu()?;
    // Any other test's free or load would hold up the second launch.
    in_child("launches::two_small_independent_kernels_overlap", let_two_kernels_meet).map(drop)
}

fn let_two_kernels_meet() -> Result<()> {
    let rt = open()?;
    let (device, meet) = (&rt.devices()[0], rt.kernel("meet")?);
    let (arrived, seen) = (device.upload(&[0u32])?, device.zeros::<u32>(2)?);
    rt.synchronize()?;
    for at in 0..2 {
        let arguments = (arrived.shared(), seen.overwrite().slice(at..=at), 5_000_000u32);
        // SAFETY: it uses one word of each.
        unsafe { device.launch(&meet, Grid::new(1, 1), arguments)? };
    }
    assert_eq!(seen.download().wait()?, [2, 2]);
    Ok(())
}

fn printf_has_appeared_when_the_wait_returns() -> Result<()> {
    let output = in_child("launches::printf_has_appeared_when_the_wait_returns", || {
        let rt = open()?;
        let greet = rt.load_ptx(include_str!("../../ptx/tests/greet.ptx"))?.kernel("greet")?;
        let (device, greetings) = (rt.devices().last().unwrap(), rt.devices()[0].zeros::<i32>(1)?);
        // SAFETY: it uses one word.
        let launch = || unsafe { device.launch(&greet, Grid::new(1, 1), (greetings.write(), 7)) };
        launch()?;
        device.synchronize()?;
        println!("synchronized");
        launch()?;
        println!("downloaded {:?}", greetings.download().wait()?);
        rt.record(launch)?.run()?;
        greetings.read().ready().wait()?;
        println!("replayed");
        Ok(())
    })?;
    let greeting = |count| format!("greeting {count} from device 7\n");
    let expected =
        [greeting(1), "synchronized\n".into(), greeting(2), "downloaded [2]\n".into(), greeting(3)];
    let printed = String::from_utf8(output.stdout)?;
    assert!(printed.ends_with(&(expected.concat() + "replayed\n")), "{printed}");
    Ok(())
}

fn a_shared_view_is_refused_where_the_links_do_not_allow_it() -> Result<()> {
    let simulator = Simulator::with_topology(multigpu::topology::Topology::bridged_pairs(3));
    let rt = simulate(Options::new(), &simulator)?;
    let (add, counter) = (rt.kernel("add_at_once")?, rt.devices()[0].zeros::<u32>(1)?);
    let on_host = rt.host_buffer(vec![0u32])?;
    let count = |device: usize, view| {
        // SAFETY: it is given the length.
        unsafe { rt.devices()[device].launch(&add, Grid::cover(1), (view, 1usize, 1u32)) }
    };
    count(0, counter.shared())?;
    count(1, counter.shared())?;
    assert_matches!(count(2, counter.shared()), Err(Error::Unshareable { device: 2, .. }));
    assert!(message(count(2, counter.shared())).contains("no native atomics; give each"));
    assert!(message(count(0, on_host.shared())).contains("its home is the host"));
    assert_eq!(counter.download().wait()?, [2]);
    Ok(())
}
