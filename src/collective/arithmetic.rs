//! The numbers and operations of reductions, and the launches of `ptx/collective.cu`.

use crate::{Argument, AsArgument, Device, Grid, Kernel, Mode, Number, Result, View};

const PTX: &str = include_str!("../../ptx/collective.ptx");

/// The most sources, and the most targets, of one launch.
pub(super) const WAYS: usize = 8;
const FOLD_THREADS: usize = 256;

/// How a reduction combines two numbers.
///
/// Sums of integers wrap. If any number is NaN, so is the result, also for `Min` and `Max`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Op {
    /// Adds them.
    Sum,
    /// Takes the smaller.
    Min,
    /// Takes the larger.
    Max,
}

impl Op {
    /// What it gives for no numbers: zero, or the largest or smallest value, infinities included.
    pub fn identity<T: Number>(self) -> T {
        match self {
            Op::Sum => T::zeroed(),
            Op::Min => T::LARGEST,
            Op::Max => T::SMALLEST,
        }
    }
}

fn kernel<T: Number>(device: &Device, family: &str) -> Result<Kernel> {
    device.load_once(PTX)?.kernel(&format!("{family}_{}", T::NAME))
}

/// Sets each target to the sources, combined from left to right. There are 1 to [`WAYS`] of either,
/// all of one length. A target may coincide with a source.
pub(super) fn combine<T: Number>(
    device: &Device,
    op: Op,
    sources: &[View<'_, T>],
    targets: &[View<'_, T>],
) -> Result<()> {
    let (len, op) = (sources[0].len(), op as u32);
    let mut views = [sources[0].slice(..0); 2 * WAYS];
    views[..sources.len()].copy_from_slice(sources);
    // One launch cannot name the same elements twice if it writes them.
    let mut written = 0u32;
    for (way, target) in targets.iter().enumerate() {
        match sources.iter().position(|source| source.coincides(target)) {
            Some(source) => {
                views[source] = views[source].with_mode(Mode::Write);
                written |= 1 << source;
            }
            None => views[WAYS + way] = *target,
        }
    }
    let scalars = [written.as_argument(), op.as_argument(), len.as_argument()];
    let arguments: Vec<Argument> = views.iter().map(View::as_argument).chain(scalars).collect();
    // SAFETY: it uses `len` elements of each view that is not empty, and writes those marked so.
    unsafe { device.launch(&kernel::<T>(device, "combine")?, Grid::cover(len), &arguments[..]) }
}

/// Folds `values`, or their products with as many `factors`, into the elements of `results`, each of
/// which gets a share.
pub(super) fn fold<T: Number>(
    device: &Device,
    op: Op,
    values: View<'_, T>,
    factors: Option<View<'_, T>>,
    results: View<'_, T>,
) -> Result<()> {
    let grid = Grid::new(results.len(), FOLD_THREADS);
    let factors = factors.unwrap_or(values.slice(..0));
    let arguments = (values, factors, values.len(), op as u32, op.identity::<T>(), results);
    // SAFETY: it reads as many elements as it is told, and each block writes one result.
    unsafe { device.launch(&kernel::<T>(device, "fold")?, grid, arguments) }
}
