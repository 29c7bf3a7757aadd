//! The numbers that the built-in kernels can compute with.

use std::fmt::Debug;

use bytemuck::Pod;

/// What can be reduced, summed or sorted by: `i32`, `u32`, `i64`, `u64`, `f32` and `f64`.
pub trait Number: Pod + Send + Sync + Debug + PartialEq + sealed::Known {}

mod sealed {
    pub trait Known {
        /// The end of the names of its kernels.
        const NAME: &str;
        /// The same for kernels that only add, to which the sign of an integer is nothing.
        const ADDS_AS: &str;
        const SMALLEST: Self;
        const LARGEST: Self;
        /// Which bits to flip so that the numbers ascend as unsigned ones: always, and also if the
        /// sign is set.
        const FLIPS: (u64, u64);
    }
}

macro_rules! numbers {
    ($($number:ident as $adds_as:ident: $smallest:ident to $largest:ident, $flips:expr;)*) => {$(
        impl Number for $number {}

        impl sealed::Known for $number {
            const NAME: &str = stringify!($number);
            const ADDS_AS: &str = stringify!($adds_as);
            const SMALLEST: Self = $number::$smallest;
            const LARGEST: Self = $number::$largest;
            const FLIPS: (u64, u64) = $flips;
        }
    )*};
}

numbers! {
    u32 as u32: MIN to MAX, (0, 0);
    u64 as u64: MIN to MAX, (0, 0);
    i32 as u32: MIN to MAX, (1 << 31, 0);
    i64 as u64: MIN to MAX, (1 << 63, 0);
    f32 as f32: NEG_INFINITY to INFINITY, (1 << 31, (1 << 31) - 1);
    f64 as f64: NEG_INFINITY to INFINITY, (1 << 63, (1 << 63) - 1);
}
