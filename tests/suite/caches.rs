//! A view away from home moves no more bytes than it must.

use std::assert_matches;

use anyhow::Result;
use multigpu::sim::Simulator;
use multigpu::topology::Topology;
use multigpu::{Buffer, Device, Error, Grid, Kernel, Options, Runtime, Traffic, View};

use crate::support::{self, open_several, open_with, pattern, simulate};

tests![
    a_table_crosses_each_link_once_and_a_change_moves_only_itself,
    a_view_is_fetched_from_the_cheapest_valid_copy,
    what_is_overwritten_is_not_fetched,
    a_host_buffer_larger_than_the_device_passes_through_it,
    a_view_that_cannot_fit_is_an_error_and_the_runtime_goes_on,
];

const LEN: usize = 100_000;
const BYTES: u64 = 4 * LEN as u64;

/// Makes `out[0]` the first element of `table`, with the whole view declared.
fn peek(
    mix: &Kernel,
    device: &Device,
    table: View<'_, u32>,
    out: &Buffer<u32>,
) -> multigpu::Result<()> {
    let arguments =
        (out.overwrite(), 1usize, table, table.len(), table.slice(..0), 0usize, 0u32, 0u32);
    // SAFETY: it is given the length of each view.
    unsafe { device.launch(mix, Grid::new(1, 1), arguments) }
}

fn traffic_of(rt: &Runtime, work: impl FnOnce() -> multigpu::Result<()>) -> Result<Traffic> {
    rt.synchronize()?;
    let before = rt.traffic();
    work()?;
    rt.synchronize()?;
    Ok(rt.traffic().since(&before))
}

fn a_table_crosses_each_link_once_and_a_change_moves_only_itself() -> Result<()> {
    for (staged, replayed) in [(false, false), (true, false), (false, true), (true, true)] {
        let rt = open_several(Options::new().staged(staged))?;
        let (mix, devices) = (rt.kernel("mix")?, rt.devices());
        let (table, outs) =
            (devices[0].upload(&pattern(LEN, 1))?, rt.scatter(&vec![0; devices.len()])?);
        let step = || outs.iter().try_for_each(|out| peek(&mix, out.device(), table.read(), &out));
        let replay = rt.record(step)?;
        for (changed, bytes) in [(0, BYTES), (LEN / 100, BYTES / 100)] {
            table.overwrite().slice(..changed).upload(&vec![42; changed])?;
            let steps = || (0..100).try_for_each(|_| if replayed { replay.run() } else { step() });
            let traffic = traffic_of(&rt, steps)?;
            let received: Vec<u64> = (0..devices.len()).map(|at| traffic.received(at)).collect();
            assert_eq!(received, [vec![0], vec![bytes; devices.len() - 1]].concat());
        }
        assert_eq!(outs.gather().wait()?, vec![42; devices.len()]);
    }
    Ok(())
}

fn a_view_is_fetched_from_the_cheapest_valid_copy() -> Result<()> {
    let rt = simulate(Options::new(), &Simulator::with_topology(Topology::two_islands(4)))?;
    let (mix, devices) = (rt.kernel("mix")?, rt.devices());
    let (table, out) = (devices[0].upload(&pattern(LEN, 1))?, devices[3].zeros(1)?);
    peek(&mix, &devices[2], table.read().slice(..LEN / 4), &devices[2].zeros(1)?)?;
    let traffic = traffic_of(&rt, || peek(&mix, &devices[3], table.read(), &out))?;
    assert_eq!([traffic.direct(2, 3), traffic.from_host(3)], [BYTES / 4, BYTES / 4 * 3]);
    assert_eq!(out.download().wait()?, pattern(1, 1));
    Ok(())
}

fn what_is_overwritten_is_not_fetched() -> Result<()> {
    let rt = open_several(Options::new())?;
    let (mix, away) = (rt.kernel("mix")?, &rt.devices()[1]);
    let buffer = rt.devices()[0].upload(&pattern(1000, 1))?;
    for (view, reads, fetched) in [(buffer.overwrite(), 0u32, 0), (buffer.write(), 1, 0)] {
        let none = buffer.read().slice(..0);
        let arguments = (view, 1000usize, none, 0usize, none, 0usize, 0u32, reads);
        // SAFETY: it is given the length of each view.
        let traffic =
            traffic_of(&rt, || unsafe { away.launch(&mix, Grid::cover(1000), arguments) })?;
        // The second launch finds what the first wrote still in its cache.
        assert_eq!([traffic.received(1), traffic.sent(1)], [fetched, 4000]);
    }
    assert_eq!(buffer.download().wait()?, (0..1000).map(|at| at * 32).collect::<Vec<_>>());
    Ok(())
}

fn a_host_buffer_larger_than_the_device_passes_through_it() -> Result<()> {
    let (simulator, limit) = (Simulator::new(1), BYTES / 8);
    let options = Options::new().memory_limit(limit);
    for rt in [simulate(options.clone(), &simulator)?, open_with(options, &support::spec())?] {
        let (add, large, block) = (rt.kernel("add")?, rt.host_buffer(pattern(LEN, 1))?, LEN / 20);
        for start in (0..LEN).step_by(block).cycle().take(40) {
            let arguments = (large.write().slice(start..start + block), block, 1u32);
            // SAFETY: it is given the length.
            unsafe { rt.devices()[0].launch(&add, Grid::cover(block), arguments)? };
        }
        let expected: Vec<u32> = pattern(LEN, 1).iter().map(|it| it.wrapping_add(2)).collect();
        assert!(large.download().wait()? == expected);
    }
    assert!((1..=limit).contains(&simulator.report().device_bytes[0].peak));
    Ok(())
}

fn a_view_that_cannot_fit_is_an_error_and_the_runtime_goes_on() -> Result<()> {
    let rt = open_with(Options::new().memory_limit(BYTES / 2), &support::spec())?;
    let (mix, device, table) =
        (rt.kernel("mix")?, &rt.devices()[0], rt.host_buffer(pattern(LEN, 1))?);
    let out = device.zeros(1)?;
    let refusal = peek(&mix, device, table.read(), &out);
    assert_matches!(refusal, Err(Error::OutOfMemory { device: Some(0), bytes: BYTES }));
    // The second fits only once the cache of the first has gone.
    peek(&mix, device, table.read().slice(..LEN / 3), &out)?;
    peek(&mix, device, table.read().slice(LEN / 3..2 * LEN / 3), &out)?;
    assert_eq!(out.download().wait()?, [pattern(LEN, 1)[LEN / 3]]);
    Ok(())
}
