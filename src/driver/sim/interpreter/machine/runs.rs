//! A short cut, with AVX2, for the loads and stores that kernels spend their time in: each eight
//! lanes use one address, or neighbouring ones, so that only the ends of four runs need checking.
//!
//! Whatever is not plainly right is left untouched for `access`, which explains it.

use std::arch::asm;
use std::arch::x86_64::*;
use std::array::from_fn;

use bytemuck::{cast, cast_slice, cast_slice_mut};

use super::lanes::Group;
use super::races::{RUN, SharedRuns, Touch};
use super::regions::{Owner, Region};
use super::warp::Turn;
use super::word::Word;
use crate::driver::sim::interpreter::code::{Action, Op, Space, Transfer};
use crate::driver::sim::interpreter::registers::{Class, LANES, Mask, Row, members};
use crate::plan::Mode;

/// The addresses of all lanes, also of those that are not running.
#[derive(Clone, Copy)]
struct Runs {
    starts: [u64; LANES / RUN],
    /// From one lane to the next: zero, or the size of the access.
    step: u64,
}

impl Turn<'_> {
    /// Runs a load or a store, if it can. Such a one that is not in shared memory is in global.
    #[inline(always)]
    pub fn take_short_cut(&mut self, op: &Op, group: Group) -> Option<()> {
        let (Action::Load(transfer) | Action::Store(transfer)) = &op.action else { return None };
        transfer.has_short_cut.then_some(())?;
        // SAFETY: it has a short cut only with AVX2.
        unsafe {
            match (&op.action, transfer.space) {
                (Action::Load(_), Space::Shared) => self.load_runs::<true>(op, transfer, group),
                (Action::Load(_), _) => self.load_runs::<false>(op, transfer, group),
                (_, Space::Shared) => self.store_runs::<true>(op, transfer, group),
                _ => self.store_runs::<false>(op, transfer, group),
            }
        }
    }

    #[target_feature(enable = "avx2")]
    fn load_runs<const IS_SHARED: bool>(
        &mut self,
        op: &Op,
        transfer: &Transfer,
        group: Group,
    ) -> Option<()> {
        let (runs, region) = self.runs::<IS_SHARED>(op, transfer)?;
        let mut base = 0;
        if IS_SHARED {
            base = self.common.shared.address();
            if !transfer.is_speculative {
                let read = || (Touch::new(self.index, group, transfer), runs.in_shared_memory());
                self.common.races.read_runs(read).ok()?;
            }
        } else if let Owner::View(view) = region.owner {
            (self.launch.views.mode(view) != Mode::Overwrite).then_some(())?;
            runs.prefetch_beyond();
        }
        for &output in op.outputs() {
            let registers = &mut self.warp.registers;
            // SAFETY: the runs have been checked.
            base += unsafe {
                match output.class() {
                    Class::Narrow => runs.load(base, registers.narrow_mut(output), group.mask),
                    _ => runs.load(base, registers.wide_mut(output), group.mask),
                }
            };
        }
        Some(())
    }

    #[target_feature(enable = "avx2")]
    fn store_runs<const IS_SHARED: bool>(
        &mut self,
        op: &Op,
        transfer: &Transfer,
        group: Group,
    ) -> Option<()> {
        let ((runs, region), views) = (self.runs::<IS_SHARED>(op, transfer)?, &self.launch.views);
        let mut base = 0;
        match region.owner {
            Owner::View(view) if views.mode(view) != Mode::Read => {
                if let Some(written) = views.written(view) {
                    (group.mask == Mask::MAX && runs.step != 0).then_some(())?;
                    for start in runs.starts {
                        let start = start - region.start;
                        written.insert(start..start + RUN as u64 * runs.step);
                    }
                }
                self.note_store(group);
                runs.prefetch_beyond();
            }
            Owner::SharedVariable(_) | Owner::DynamicShared => {
                let touch = Touch::new(self.index, group, transfer);
                self.common.races.write_runs(touch, runs.in_shared_memory()).ok()?;
                base = self.common.shared.address();
            }
            _ => return None,
        }
        for &input in &op.inputs()[1..] {
            let registers = &self.warp.registers;
            // SAFETY: the runs have been checked.
            base += unsafe {
                match input.class() {
                    Class::Narrow => runs.store(base, registers.narrow(input), group.mask),
                    _ => runs.store(base, registers.wide(input), group.mask),
                }
            };
        }
        Some(())
    }

    /// Runs that are aligned, and the region in which they all lie.
    #[inline(always)]
    fn runs<const IS_SHARED: bool>(&self, op: &Op, transfer: &Transfer) -> Option<(Runs, Region)> {
        let (address, registers) = (op.inputs()[0], &self.warp.registers);
        let bytes = transfer.bytes() as u64;
        // SAFETY: this is only part of functions that have AVX2.
        let runs = unsafe {
            match address.class() {
                Class::Wide => Runs::of_wide(registers.wide(address), transfer.offset, bytes),
                _ => Runs::of_narrow(registers.narrow(address), transfer.offset, bytes),
            }
        }?;
        let span = bytes + (RUN as u64 - 1) * runs.step;
        let space = if IS_SHARED { Space::Shared } else { Space::Global };
        let region = self.find_region(space, |it| it.holds(runs.starts[0], span))?;
        let is_sound = |&start: &u64| {
            start.wrapping_sub(region.start) <= region.bytes - span && start & (bytes - 1) == 0
        };
        runs.starts.iter().all(is_sound).then_some((runs, region))
    }
}

impl Runs {
    #[inline]
    #[target_feature(enable = "avx2")]
    fn of_narrow(row: &Row<u32>, offset: i64, bytes: u64) -> Option<Runs> {
        let step = if row[0] == row[1] { 0 } else { bytes };
        let steps =
            _mm256_mullo_epi32(cast([0, 1, 2, 3, 4, 5, 6, 7]), _mm256_set1_epi32(step as i32));
        let mut flaws = _mm256_setzero_si256();
        for &run in cast_slice::<_, __m256i>(&row.0) {
            let first = _mm256_broadcastd_epi32(_mm256_castsi256_si128(run));
            flaws = _mm256_or_si256(flaws, _mm256_xor_si256(_mm256_sub_epi32(run, first), steps));
        }
        let starts = from_fn(|run| row[run * RUN].wrapping_add(offset as u32).into());
        (_mm256_testz_si256(flaws, flaws) != 0).then_some(Runs { starts, step })
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    fn of_wide(row: &Row<u64>, offset: i64, bytes: u64) -> Option<Runs> {
        let step = if row[0] == row[1] { 0 } else { bytes };
        let lanes: [__m256i; 2] = cast([0u64, 1, 2, 3, 4, 5, 6, 7]);
        let mut flaws = _mm256_setzero_si256();
        for run in cast_slice::<_, [__m256i; 2]>(&row.0) {
            let first = _mm256_broadcastq_epi64(_mm256_castsi256_si128(run[0]));
            for (&half, lanes) in run.iter().zip(lanes) {
                let steps = _mm256_mul_epu32(lanes, _mm256_set1_epi64x(step.cast_signed()));
                let flaw = _mm256_xor_si256(_mm256_sub_epi64(half, first), steps);
                flaws = _mm256_or_si256(flaws, flaw);
            }
        }
        let starts = from_fn(|run| row[run * RUN].wrapping_add_signed(offset));
        (_mm256_testz_si256(flaws, flaws) != 0).then_some(Runs { starts, step })
    }

    /// The next blocks of a grid in two dimensions use what follows in each of many rows, which is
    /// more than the processor foresees.
    #[inline]
    #[target_feature(enable = "avx2")]
    fn prefetch_beyond(self) {
        const AHEAD: u64 = 128;
        for start in [self.starts[0], self.starts[2]] {
            _mm_prefetch::<_MM_HINT_T1>(std::ptr::without_provenance((start + AHEAD) as usize));
        }
    }

    #[inline(always)]
    fn in_shared_memory(self) -> SharedRuns {
        let [a, b, c, d] = self.starts;
        SharedRuns { starts: [a as u32, b as u32, c as u32, d as u32], step: self.step as u32 }
    }

    #[inline(always)]
    fn address(self, base: u64, lane: usize) -> u64 {
        base + self.starts[lane / RUN] + (lane % RUN) as u64 * self.step
    }

    /// Gives the bytes of a value.
    ///
    /// # Safety
    /// The runs, moved by `base`, must be valid.
    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn load<W: Word>(self, base: u64, row: &mut Row<W>, mask: Mask) -> u64 {
        let size = size_of::<W>();
        if mask != Mask::MAX || self.step > size as u64 {
            for lane in members(mask) {
                // SAFETY: passed on to the caller.
                row[lane] = W::cut(unsafe { W::load(self.address(base, lane)) });
            }
            return size as u64;
        }
        for (index, vector) in cast_slice_mut::<W, __m256i>(&mut row.0).iter_mut().enumerate() {
            let address = self.address(base, index * 32 / size);
            // SAFETY: passed on to the caller. The instruction acts as a relaxed load of each word,
            // which an intrinsic does not promise.
            unsafe {
                match (self.step, size) {
                    (0, 4) => *vector = _mm256_set1_epi32(W::load(address) as i32),
                    (0, _) => *vector = _mm256_set1_epi64x(W::load(address).cast_signed()),
                    _ => {
                        asm!("vmovdqu {}, [{}]", out(ymm_reg) *vector, in(reg) address, options(nostack, readonly, preserves_flags))
                    }
                }
            }
        }
        size as u64
    }

    /// Gives the bytes of a value.
    ///
    /// # Safety
    /// The runs, moved by `base`, must be valid for writing.
    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn store<W: Word>(self, base: u64, row: &Row<W>, mask: Mask) -> u64 {
        let size = size_of::<W>();
        if mask != Mask::MAX || self.step != size as u64 {
            for lane in members(mask) {
                // SAFETY: passed on to the caller.
                unsafe { W::store(self.address(base, lane), row[lane].into()) };
            }
            return size as u64;
        }
        for (index, &vector) in cast_slice::<W, __m256i>(&row.0).iter().enumerate() {
            let address = self.address(base, index * 32 / size);
            // SAFETY: as in `load`.
            unsafe {
                asm!("vmovdqu [{}], {}", in(reg) address, in(ymm_reg) vector, options(nostack, preserves_flags))
            };
        }
        size as u64
    }
}
