//! Compiles loops over lanes with the vector instructions that the processor is found to have.
//!
//! That changes only the speed. Rust neither fuses nor reorders floating-point operations, so the
//! same source gives the same bits everywhere.

use super::code::Operands;
use super::registers::{Mask, Registers};

/// One instruction, for the lanes of a mask.
pub(super) type Routine = Box<dyn Fn(&mut Registers, &Operands, Mask) + Send + Sync>;

/// `None` on an x86 processor from before AVX2, which is not worth a second copy of every loop.
/// Only what is inlined into `work` gains.
pub(super) fn routine(
    work: impl Fn(&mut Registers, &Operands, Mask) + Send + Sync + 'static,
) -> Option<Routine> {
    #[cfg(target_arch = "x86_64")]
    {
        // A closure has the features of the function that it is written in.
        #[target_feature(enable = "avx2,fma")]
        fn with_avx2(
            work: impl Fn(&mut Registers, &Operands, Mask) + Send + Sync + 'static,
        ) -> Routine {
            Box::new(move |registers, operands, mask| work(registers, operands, mask))
        }
        // SAFETY: the features have been detected.
        has_avx2().then(|| unsafe { with_avx2(work) })
    }
    #[cfg(not(target_arch = "x86_64"))]
    Some(Box::new(work))
}

pub(super) fn has_avx2() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma");
    #[cfg(not(target_arch = "x86_64"))]
    false
}
