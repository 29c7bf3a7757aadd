//! Host arrays that are streamed through the devices.

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, ensure};
use multigpu::scheduler::{Block, Blocks};
use multigpu::sim::{Fault, Simulator};
use multigpu::{Device, Grid, Options};

use crate::support::{executable, message, open, open_with, pattern, simulate, spec};

tests![
    every_element_passes_through_a_kernel,
    blocks_hold_their_halos_and_their_cores_make_up_the_array,
    an_output_has_its_own_type_and_length_and_starts_as_zeros,
    the_budget_bounds_the_memory_of_each_device,
    the_default_budget_fits_the_memory_limit,
    blocks_do_not_depend_on_the_number_of_devices,
    the_block_of_a_lost_card_is_done_on_another,
    bad_shapes_and_budgets_are_refused,
    the_out_of_core_example_restores_its_images,
];

fn copy(device: &Device, from: &Block<u32>, to: &Block<u32>) -> Result<()> {
    Ok(device.copy(from.read(), to.overwrite())?)
}

fn every_element_passes_through_a_kernel() -> Result<()> {
    let rig = open()?;
    let add = rig.kernel("add")?;
    for len in [0, 1, 3, 1023, 1024, 1025, 20_001] {
        let (input, mut output) = (pattern(len, 1), vec![0; len]);
        let run = rig.blocks(&input).budget(32 << 10).map_into(&mut output, |device, from, to| {
            // SAFETY: the kernel is told the block's length.
            unsafe {
                device.launch(&add, Grid::cover(from.len()), (from.write(), from.len(), 5u32))?
            };
            copy(device, from, to)
        });
        assert_eq!(run.collect()?.len(), len.div_ceil(1024));
        assert!(input.iter().map(|x| x.wrapping_add(5)).eq(output), "{len} elements");
    }
    Ok(())
}

fn blocks_hold_their_halos_and_their_cores_make_up_the_array() -> Result<()> {
    let rig = open()?;
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..25 {
        let (unit, units, halo) = (random.usize(1..9), random.usize(1..30), random.usize(..5));
        let (input, most) = (pattern(unit * units, 2), random.usize(1..12));
        let blocks = rig.blocks(&input).unit(unit).halo(halo).block_units(most);
        let seen = blocks.map(|_, it| Ok((it.core(), it.range(), it.read().download().wait()?)));
        let end = seen.reduce(0, |end, (core, range, elements)| {
            assert_eq!(core, end..input.len().min(end + most * unit));
            let reach = halo * unit;
            assert_eq!(range, core.start.saturating_sub(reach)..input.len().min(core.end + reach));
            assert_eq!(elements, input[range]);
            core.end
        })?;
        assert_eq!(end, input.len());
    }
    let all = rig.blocks(&[1u8, 2, 3]).halo(usize::MAX).block_units(1).map(|_, it| Ok(it.range()));
    assert_eq!(all.collect()?, [0..3, 0..3, 0..3]);
    Ok(())
}

fn an_output_has_its_own_type_and_length_and_starts_as_zeros() -> Result<()> {
    let rig = open()?;
    let (input, mut output) = (pattern(60 * 5, 3), vec![9u16; 60 * 2]);
    let rows = rig.blocks(&input).unit(5).block_units(1).in_flight(1);
    let run = rows.map_into(&mut output, |_, from, to| {
        let row = from.core().start / 5;
        assert_eq!(to.range(), 2 * row..2 * row + 2);
        Ok(to.overwrite().slice(row % 2..=row % 2).upload(&[row as u16])?)
    });
    run.run()?;
    let expected = (0..60).flat_map(|row| if row % 2 == 0 { [row, 0] } else { [0, row] });
    assert!(expected.eq(output));
    Ok(())
}

fn the_budget_bounds_the_memory_of_each_device() -> Result<()> {
    let (input, mut output) = (pattern(6 << 20, 4), vec![0u32; 3 << 20]);
    for budget in [2 << 20, 5_000_000, 12 << 20] {
        let simulator = Simulator::new(2);
        let rig = simulate(Options::new(), &simulator)?;
        let blocks = rig.blocks(&input).unit(2048).halo(1).scratch(4096).budget(budget);
        let run = blocks.map_into(&mut output, |device, from, to| {
            let scratch = device.zeros::<u32>(to.len())?;
            let core = from.read().slice(from.core().start - from.range().start..);
            device.copy(core.slice(..to.len()), scratch.overwrite())?;
            device.copy(scratch.read(), to.overwrite())?;
            Ok((from.core().start, to.range()))
        });
        for (start, range) in run.collect()? {
            assert!(output[range.clone()] == input[start..start + range.len()]);
        }
        let report = simulator.report();
        assert!(
            report.device_bytes.iter().all(|it| it.peak <= budget),
            "{:?}",
            report.device_bytes
        );
    }
    Ok(())
}

fn the_default_budget_fits_the_memory_limit() -> Result<()> {
    let rig = open_with(Options::new().memory_limit(1 << 20), &spec())?;
    let (input, mut output) = (pattern(1 << 20, 5), vec![0; 1 << 20]);
    rig.blocks(&input).map_into(&mut output, copy).run()?;
    assert!(output == input);

    // With room for just one block, they take turns.
    let units = rig.blocks(&input).unit(1 << 16).budget(512 << 10);
    assert_eq!(units.map_into(&mut output, copy).collect()?.len(), 16);
    Ok(())
}

fn blocks_do_not_depend_on_the_number_of_devices() -> Result<()> {
    let (rig, input) = (open()?, pattern(10_000, 6));
    let cores = |devices| Blocks::new(devices, &input).budget(9000).map(|_, it| Ok(it.core()));
    assert_eq!(cores(&rig.devices()[..1]).collect()?, cores(rig.devices()).collect()?);
    Ok(())
}

fn the_block_of_a_lost_card_is_done_on_another() -> Result<()> {
    let simulator = Simulator::new(3).seed(1);
    let rig = simulate(Options::new(), &simulator)?;
    let (input, mut output, is_due) = (pattern(50_000, 7), vec![0; 50_000], AtomicBool::new(true));
    let run = rig.blocks(&input).block_units(1000).map_into(&mut output, |device, from, to| {
        copy(device, from, to)?;
        if from.core().start == 20_000 && is_due.swap(false, Ordering::Relaxed) {
            simulator.inject(Fault::LoseCard { device: device.index() });
        }
        Ok(())
    });
    let control = run.control();
    run.run()?;
    assert!(output == input && control.progress().retries > 0);
    Ok(())
}

fn bad_shapes_and_budgets_are_refused() -> Result<()> {
    let (rig, input) = (open()?, pattern(1000, 8));
    let refusal =
        |blocks: Blocks<u32>, len| message(blocks.map_into(&mut vec![0; len], copy).run());
    let blocks = || rig.blocks(&input);
    assert_eq!(refusal(blocks().unit(7), 1000), "1000 elements are not whole units of 7");
    assert!(refusal(blocks().unit(0), 1000).contains("cannot be empty"));
    assert!(refusal(blocks().block_units(0), 1000).contains("cannot be empty"));
    assert!(refusal(blocks().in_flight(0), 1000).contains("not 0"));
    assert!(refusal(blocks(), 999).contains("999 elements cannot be shared among 1000 units"));
    assert!(refusal(blocks(), 0).contains("the output is empty"));
    assert!(refusal(rig.blocks(&[]), 5).contains("among 0 units"));
    assert!(refusal(blocks().scratch(usize::MAX), 1000).contains("too small"));
    assert_eq!(
        refusal(blocks().unit(500).budget(4000), 1000),
        "a budget of 4000 bytes is too small: a block of one unit needs 4096"
    );
    Ok(())
}

fn the_out_of_core_example_restores_its_images() -> Result<()> {
    let output = executable("examples/out_of_core")?.arg("50").output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let said = String::from_utf8(output.stdout)?;
    assert!(said.ends_with("specks before, 0 after\n") && !said.contains(" 0 specks"), "{said}");
    Ok(())
}
