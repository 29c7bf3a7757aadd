//! One block: its warps take turns until all have ended.

use super::barrier::Barriers;
use super::races::Races;
use super::warp::{Turn, Warp};
use super::word::Bytes;
use super::{Halt, Launch, Step, coordinate};
use crate::driver::sim::interpreter::code::Preset;
use crate::driver::sim::interpreter::math::extend;
use crate::driver::sim::interpreter::registers::{LANES, Mask, Register, Registers};

/// What shared memory starts as, since a GPU does not clear it either.
const JUNK: u8 = 0xcd;

/// The state of a block. It serves many, of one kernel.
#[derive(Default)]
pub(in super::super) struct Block {
    warps: Vec<Warp>,
    common: Common,
    /// The registers that hold the block's place along an axis.
    places: Vec<(Register, usize)>,
    /// The shape of block that the warps were last prepared for.
    threads: [usize; 3],
}

/// What the warps of a block share.
#[derive(Default)]
pub(super) struct Common {
    pub shared: Bytes,
    /// An aligned copy of the kernel's arguments.
    pub arguments: Bytes,
    pub races: Races,
    pub barriers: Barriers,
}

impl Block {
    /// Sets what is the same for all blocks of a launch.
    pub(super) fn prepare(&mut self, launch: &Launch<'_>) {
        let (kernel, run) = (launch.kernel, launch.run);
        let warps = launch.threads().div_ceil(LANES);
        if std::mem::replace(&mut self.threads, run.grid.threads) != run.grid.threads {
            self.warps.truncate(warps);
            self.warps.resize_with(warps, || Warp::new(kernel));
            for (index, warp) in self.warps.iter_mut().enumerate() {
                preset_threads(&mut warp.registers, index, launch);
            }
        }
        let shared_bytes = kernel.shared.static_bytes + run.grid.shared_bytes;
        self.places.clear();
        for &(register, preset) in &kernel.presets {
            let value = match preset {
                Preset::Argument { offset, bytes, signed } => {
                    let mut value = [0; 8];
                    value[..bytes].copy_from_slice(&run.arguments[offset..][..bytes]);
                    extend(u64::from_le_bytes(value), bytes, signed)
                }
                Preset::Variable(index) => launch.variables.addresses[index].start,
                Preset::DynamicSharedBytes => run.grid.shared_bytes as u64,
                Preset::SharedBytes => shared_bytes as u64,
                Preset::Blocks(axis) => run.grid.blocks[axis] as u64,
                Preset::Block(axis) => {
                    self.places.push((register, axis));
                    continue;
                }
                _ => continue,
            };
            self.warps.iter_mut().for_each(|warp| warp.registers.splat(register, value));
        }

        let has_shared = shared_bytes + kernel.shared.reserved.len() > 0;
        let bytes =
            if has_shared { kernel.shared.dynamic_start + run.grid.shared_bytes } else { 0 };
        self.common.shared.resize(bytes);
        self.common.races.prepare(bytes, kernel.shared.grain, warps);
        self.common.arguments.resize(run.arguments.len());
        self.common.arguments.copy_from_slice(run.arguments);
    }

    pub(super) fn run(&mut self, launch: &Launch<'_>, index: u64) -> Step {
        let Block { warps, common, places, .. } = self;
        let (threads, entry) = (launch.threads(), launch.kernel.functions[0].entry);
        if launch.run.stop.load(std::sync::atomic::Ordering::Relaxed) {
            return Err(Halt::fault(0, entry, "was stopped"));
        }
        for &(register, axis) in &*places {
            let value = coordinate(index, launch.run.grid.blocks, axis);
            warps.iter_mut().for_each(|warp| warp.registers.splat(register, value));
        }
        for (index, warp) in warps.iter_mut().enumerate() {
            let absent = ((index + 1) * LANES).saturating_sub(threads);
            warp.start(launch.kernel, Mask::MAX >> absent);
        }
        for (range, byte) in
            [(0..common.shared.len(), JUNK), (launch.kernel.shared.reserved.clone(), 0)]
        {
            // `memset` is very slow on no bytes at a dangling address.
            if !range.is_empty() {
                common.shared[range].fill(byte);
            }
        }
        common.races.order_all();
        common.barriers.start(threads);

        while common.barriers.live_threads > 0 {
            let mut is_stuck = true;
            for index in 0..warps.len() {
                if warps[index].lanes.can_run() {
                    is_stuck = false;
                    Turn { launch, common, warp: &mut warps[index], index }.run()?;
                    common.barriers.release(launch, warps, &mut common.races)?;
                }
            }
            if is_stuck {
                return Err(common.barriers.explain_deadlock(launch, warps));
            }
        }
        Ok(())
    }
}

/// Sets the presets that depend on nothing but the shape of the block.
fn preset_threads(registers: &mut Registers, warp: usize, launch: &Launch<'_>) {
    let threads = launch.run.grid.threads;
    for &(register, preset) in &launch.kernel.presets {
        match preset {
            Preset::Constant(value) => registers.splat(register, value),
            Preset::DynamicSharedStart => {
                registers.splat(register, launch.kernel.shared.dynamic_start as u64);
            }
            Preset::Threads(axis) => registers.splat(register, threads[axis] as u64),
            Preset::Warp => registers.splat(register, warp as u64),
            Preset::Thread(_) | Preset::Lane | Preset::LaneMask { .. } => {
                for lane in 0..LANES {
                    let value = match preset {
                        Preset::Thread(axis) => {
                            coordinate((warp * LANES + lane) as u64, threads, axis)
                        }
                        Preset::LaneMask { below, equal, above } => {
                            let own: Mask = 1 << lane;
                            let parts = [(below, own - 1), (equal, own), (above, !(own - 1) ^ own)];
                            parts
                                .iter()
                                .map(|&(is_in, lanes)| u64::from(is_in) * u64::from(lanes))
                                .sum()
                        }
                        _ => lane as u64,
                    };
                    registers.set(register, lane, value);
                }
            }
            _ => {}
        }
    }
}
