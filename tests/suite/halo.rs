//! Each band sees the rows around it, and its interior waits for no other device.

use std::assert_matches;

use anyhow::Result;
use multigpu::collective::Halo;
use multigpu::sim::Simulator;
use multigpu::topology::Topology;
use multigpu::{Error, Grid, Options, Split};

use crate::collectives::run_example;
use crate::support::{self, message, open, open_with, pattern, simulate};

tests![
    bands_hold_each_row_once_with_its_halo_at_any_width,
    windows_are_right_at_any_alignment_and_size,
    only_short_pieces_load_the_kernel_and_share_a_launch,
    only_the_halo_travels_and_interiors_do_not_wait_for_it,
    poison_reaches_only_the_windows_that_hold_it,
    a_recorded_exchange_brings_new_rows_each_time,
    a_halo_that_makes_no_sense_is_refused,
    heat_gives_the_hosts_result_on_any_number_of_devices,
];

const ROW_LEN: usize = 3;

/// The rows from `first` to before `end`, which may lie beyond the array.
fn rows_of(values: &[u32], first: isize, end: isize, is_periodic: bool) -> Vec<u32> {
    let rows: Vec<&[u32]> = values.chunks(ROW_LEN).collect();
    let row = |index: isize| {
        let index = if is_periodic { index.rem_euclid(rows.len() as isize) } else { index };
        rows.get(index as usize).copied().unwrap_or(&[0; ROW_LEN])
    };
    (first..end).flat_map(row).copied().collect()
}

fn bands_hold_each_row_once_with_its_halo_at_any_width() -> Result<()> {
    for is_periodic in [false, true] {
        let rt = open_with(Options::new().staged(is_periodic), &support::spec())?;
        let weights = (0..rt.devices().len()).map(|index| [3.0, 0.0, 1.0][index % 3]);
        for split in [Split::even(), Split::by_weight(weights)].map(|it| it.in_rows(ROW_LEN)) {
            for (rows, width) in
                [0, 1, 3, 29].into_iter().flat_map(|rows| [0, 1, 2, 9].map(|it| (rows, it)))
            {
                let values = pattern(rows * ROW_LEN, 1);
                let array = rt.scatter_split(&split, &values)?;
                let halo = if is_periodic { Halo::periodic } else { Halo::open }(ROW_LEN, width);
                let mut covered = Vec::new();
                for band in halo.exchange(&array)? {
                    let first = band.rows().start as isize - width as isize;
                    let expected =
                        rows_of(&values, first, (band.rows().end + width) as isize, is_periodic);
                    assert_eq!(band.window().download().wait()?, expected, "{halo:?}, {band:?}");
                    let homes =
                        [band.window(), array.read().slice(band.range())].map(|it| it.home());
                    assert_eq!(homes, [Some(band.device()); 2]);
                    covered.extend(band.rows());
                }
                covered.sort_unstable();
                assert_eq!(covered, Vec::from_iter(0..rows));
            }
        }
    }
    Ok(())
}

fn windows_are_right_at_any_alignment_and_size() -> Result<()> {
    let rt = open()?;
    for row_len in [1, 7, 12, 48, 4099, 131_071, 131_072, 131_073, 200_001, 300_000] {
        let rows = 3 * rt.devices().len();
        let bytes = Vec::from_iter(pattern(rows * row_len, 1).iter().map(|it| (it >> 11) as u8));
        let array = rt.scatter_split(&Split::even().in_rows(row_len), &bytes)?;
        let padded = [&bytes[bytes.len() - row_len..], &bytes, &bytes[..row_len]].concat();
        for band in Halo::periodic(row_len, 1).exchange(&array)? {
            let expected = &padded[band.range().start..band.range().end + 2 * row_len];
            assert!(band.window().download().wait()? == expected, "{band:?}");
        }
    }
    Ok(())
}

fn only_short_pieces_load_the_kernel_and_share_a_launch() -> Result<()> {
    for (row_len, launches) in [(1000, 1), (300_000, 0)] {
        let rt = open_with(Options::new().trace(true), &support::spec_of(1))?;
        let array = rt.scatter(&vec![1u8; 5 * row_len])?;
        Halo::periodic(row_len, 1).exchange(&array)?;
        rt.synchronize()?;
        let trace = rt.trace();
        let count = |label| trace.spans().iter().filter(|span| span.label == label).count();
        assert_eq!(["load a module", "copy_pieces"].map(count), [launches; 2]);
        assert_eq!(rt.traffic().direct(0, 0), 6 * row_len as u64);
    }
    Ok(())
}

fn only_the_halo_travels_and_interiors_do_not_wait_for_it() -> Result<()> {
    [Topology::pcie(3), Topology::switch(3)].into_iter().try_for_each(with_neighbours_held)
}

fn with_neighbours_held(topology: Topology) -> Result<()> {
    let simulator = Simulator::with_topology(topology);
    let rt = simulate(Options::new(), &simulator)?;
    let (mix, values) = (rt.kernel("mix")?, pattern(30 * ROW_LEN, 1));
    let (array, next) = (rt.scatter(&values)?, rt.scatter(&values)?);
    // A probe would wait for the devices that are held.
    [0, 2].into_iter().try_for_each(|neighbour| rt.route(1, neighbour).map(drop))?;
    rt.synchronize()?;

    let (before, neighbours) = (rt.traffic(), [simulator.hold(0), simulator.hold(2)]);
    // As for a stencil with several fields, which must not take up every stream.
    const FIELDS: u64 = 6;
    let others = (1..FIELDS).map(|_| Halo::open(ROW_LEN, 2).exchange(&array));
    let _others = others.collect::<Result<Vec<_>, _>>()?;
    for band in Halo::open(ROW_LEN, 2).exchange(&array)? {
        let (window, out) = (band.window(), next.overwrite().slice(band.range()));
        let arguments = (out, out.len(), window, window.len(), window, 0usize, 0u32, 0u32);
        // SAFETY: `mix` keeps to the lengths that it is given.
        unsafe { band.device().launch(&mix, Grid::cover(out.len()), arguments)? };
    }
    let mut edge = next.read().slice(10 * ROW_LEN..12 * ROW_LEN).ready();
    let interior = next.read().slice(12 * ROW_LEN..18 * ROW_LEN);
    interior.download().wait_timeout(std::time::Duration::from_secs(20))?;
    assert!(edge.try_wait().is_none());
    drop(neighbours);

    rt.synchronize()?;
    let (traffic, halo_bytes) = (rt.traffic().since(&before), FIELDS * 2 * ROW_LEN as u64 * 4);
    assert_eq!([0, 1, 2].map(|device| traffic.received(device) / halo_bytes), [1, 2, 1]);
    Ok(())
}

fn poison_reaches_only_the_windows_that_hold_it() -> Result<()> {
    let rt = open()?;
    let len = 10 * rt.devices().len();
    for poisoned in [0, 1, 5, 9] {
        let array = rt.scatter(&pattern(len, 1))?;
        let element = array.overwrite().slice(poisoned..=poisoned);
        rt.devices()[0].run::<_, ()>(element, |_, _| anyhow::bail!("no input"))?;
        for band in Halo::periodic(1, 1).exchange(&array)? {
            let mut window = band.rows().start + len - 1..=band.rows().end + len;
            let holds_it = window.any(|index| index % len == poisoned);
            assert_eq!(band.window().download().wait().is_err(), holds_it, "{poisoned}, {band:?}");
        }
    }
    Ok(())
}

fn a_recorded_exchange_brings_new_rows_each_time() -> Result<()> {
    for is_periodic in [false, true] {
        let rt = open_with(Options::new().staged(is_periodic), &support::spec())?;
        let halo = if is_periodic { Halo::periodic } else { Halo::open }(ROW_LEN, 1);
        let values = pattern(40 * ROW_LEN, 1);
        let by_rows = Split::even().in_rows(ROW_LEN);
        let (a, b) =
            (rt.scatter_split(&by_rows, &values)?, rt.sharded_zeros(&by_rows, values.len())?);
        // Each row takes the values of the one before it.
        let down_twice = rt.record(|| {
            for (from, to) in [(&a, &b), (&b, &a)] {
                for band in halo.exchange(from)? {
                    let target = to.overwrite().slice(band.range());
                    rt.copy(band.window().slice(..target.len()), target)?;
                }
            }
            anyhow::Ok(())
        })?;
        (0..6).try_for_each(|_| down_twice.run())?;
        assert_eq!(a.gather().wait()?, rows_of(&values, -12, 28, is_periodic));
    }
    Ok(())
}

fn a_halo_that_makes_no_sense_is_refused() -> Result<()> {
    let rt = open()?;
    let array = rt.scatter_split(&Split::even().in_rows(7), &[1u32; 7])?;
    for row_len in [0, 2] {
        let message = message(Halo::open(row_len, 1).exchange(&array));
        assert!(
            message.contains(&format!("7 elements is not whole rows of {row_len}")),
            "{message}"
        );
    }
    let too_wide = Halo::periodic(7, usize::MAX).exchange(&array);
    assert_matches!(too_wide, Err(Error::OutOfMemory { .. }));
    Ok(())
}

/// What `examples/heat.rs` must print.
fn heat_on_the_host(size: usize, tolerance: f32) -> String {
    let mut plate = vec![vec![0f32; size + 2]; size + 2];
    plate[0].fill(1.0);
    let (mut steps, mut largest) = (0, f32::MAX);
    while steps % 50 != 0 || largest >= tolerance {
        let old = plate.clone();
        (steps, largest) = (steps + 1, 0.0);
        for (y, x) in (1..=size).flat_map(|y| (1..=size).map(move |x| (y, x))) {
            plate[y][x] =
                0.25 * ((old[y][x - 1] + old[y][x + 1]) + (old[y - 1][x] + old[y + 1][x]));
            largest = largest.max((plate[y][x] - old[y][x]).abs());
        }
    }
    let centre = plate[1 + size / 2][1 + size / 2];
    format!(
        "After {steps} steps the largest change is {largest:e}.\n\
         The temperature at the centre is {centre}.\n"
    )
}

fn heat_gives_the_hosts_result_on_any_number_of_devices() -> Result<()> {
    let expected = heat_on_the_host(19, 1e-3);
    for devices in [1, 3, 8] {
        let [result, _] = run_example("heat", &support::spec_of(devices), &["19", "1e-3"])?;
        assert_eq!(result, expected, "on {devices} devices");
    }
    Ok(())
}
