//! One number from a whole array: its sum, minimum, maximum or dot product.

use super::arithmetic::{Op, fold};
use super::parts::{Call, Parts};
use super::reduction::reduce_to_each;
use crate::{Buffer, Number, Pending, Result, Sharded, View};

/// Constants, and not the device's own sizes, so that every device adds in the same order.
const ELEMENTS_PER_BLOCK: usize = 4096;
const MAX_BLOCKS: usize = 2048;
/// A buffer on the host may be larger than any device, so it is fetched in pieces of this size.
const HOST_PIECE_BYTES: usize = 64 << 20;

impl<T: Number> View<'_, T> {
    /// Combines all its elements into one number, for the host.
    ///
    /// Each shard is folded on its own device, in an order that depends only on its length.
    #[must_use]
    pub fn fold(self, op: Op) -> Pending<T> {
        self.to_host(|result| self.fold_into(op, result))
    }

    /// As [`View::fold`], into one view of one element or into each of several. The number never
    /// meets the caller, so nothing waits and the call can be recorded.
    pub fn fold_into<'b>(self, op: Op, to: impl Parts<'b, T>) -> Result<()> {
        total(op, Call::new("fold", vec![self], to.into_views())?)
    }

    /// The sum of the products of its elements with those of `other`, for the host. Where the two
    /// are sharded differently, `other` is fetched.
    #[must_use]
    pub fn dot(self, other: View<'_, T>) -> Pending<T> {
        self.to_host(|result| self.dot_into(other, result))
    }

    /// As [`View::dot`], into views: see [`View::fold_into`].
    pub fn dot_into<'b>(self, other: View<'_, T>, to: impl Parts<'b, T>) -> Result<()> {
        total(Op::Sum, Call::new("dot", vec![self, other], to.into_views())?)
    }

    fn to_host(self, write: impl FnOnce(View<'_, T>) -> Result<()>) -> Pending<T> {
        let pending = self.nearest_device().zeros(1).and_then(|result| {
            write(result.overwrite())?;
            Ok(result.read().download_one())
        });
        pending.unwrap_or_else(Pending::failed)
    }
}

/// Gives a type the usual names for [`View::fold`] and [`View::fold_into`].
macro_rules! named_folds {
    ($array:ty, |$this:ident| $view:expr) => {
        impl<T: Number> $array {
            named_folds!($this, $view, sum, sum_into, Sum, "The sum of its elements");
            named_folds!($this, $view, min, min_into, Min, "Its smallest element");
            named_folds!($this, $view, max, max_into, Max, "Its largest element");
        }
    };
    ($this:ident, $view:expr, $name:ident, $into:ident, $op:ident, $what:literal) => {
        #[doc = concat!($what, ", for the host. See [`View::fold`] and [`Op`].")]
        #[must_use]
        pub fn $name(&$this) -> Pending<T> {
            $view.fold(Op::$op)
        }

        #[doc = concat!($what, ", into views. See [`View::fold_into`] and [`Op`].")]
        pub fn $into<'b>(&$this, to: impl Parts<'b, T>) -> Result<()> {
            $view.fold_into(Op::$op, to)
        }
    };
}
named_folds!(View<'_, T>, |self| self);
named_folds!(Buffer<T>, |self| self.read());
named_folds!(Sharded<T>, |self| self.read());

impl<T: Number> Sharded<T> {
    /// Its dot product with `other`, for the host. See [`View::dot`].
    #[must_use]
    pub fn dot(&self, other: &Sharded<T>) -> Pending<T> {
        self.read().dot(other.read())
    }

    /// Its dot product with `other`, into views. See [`View::dot_into`].
    pub fn dot_into<'b>(&self, other: &Sharded<T>, to: impl Parts<'b, T>) -> Result<()> {
        self.read().dot_into(other.read(), to)
    }
}

/// Folds the call's one source, or the products of its two.
fn total<T: Number>(op: Op, call: Call<'_, T>) -> Result<()> {
    let (values, factors) = (call.sources[0], call.sources.get(1));
    call.expect_lengths("source", &call.sources, |_| values.len())?;
    call.expect_lengths("target", &call.targets, |_| 1)?;

    let mut pieces = Vec::new();
    for range in values.shard_ranges() {
        let is_on_host = values.slice(range.clone()).home().is_none();
        let step = if is_on_host { HOST_PIECE_BYTES / size_of::<T>() } else { range.len() };
        pieces.extend(range.clone().step_by(step).map(|start| start..range.end.min(start + step)));
    }
    if pieces.is_empty() {
        pieces.push(0..0);
    }
    let partials = pieces.into_iter().map(|range| {
        fold_piece(op, values.slice(range.clone()), factors.map(|factors| factors.slice(range)))
    });
    let partials = partials.collect::<Result<Vec<_>>>()?;
    let mut call = call;
    call.sources = partials.iter().map(Buffer::read).collect();
    reduce_to_each(op, call)
}

/// Leaves one element on the device that is nearest to `values`.
fn fold_piece<T: Number>(
    op: Op,
    values: View<'_, T>,
    factors: Option<View<'_, T>>,
) -> Result<Buffer<T>> {
    let device = values.nearest_device();
    let blocks = values.len().div_ceil(ELEMENTS_PER_BLOCK).clamp(1, MAX_BLOCKS);
    let results = device.zeros(blocks)?.named("a collective's scratch");
    fold(&device, op, values, factors, results.overwrite())?;
    if blocks == 1 { Ok(results) } else { fold_piece(op, results.read(), None) }
}
