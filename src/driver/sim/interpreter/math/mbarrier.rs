//! The state of an `mbarrier`, in one word. From the lowest bit: the phase, the arrivals that it
//! still waits for, those that each phase waits for, and the bytes that are still to come.

use super::ones;

/// The width of each count of arrivals.
pub const BITS: u64 = 20;
const PENDING: u64 = 1;
const EXPECTED: u64 = PENDING + BITS;
const BYTES: u64 = EXPECTED + BITS;

/// A new barrier's state is this times its count of threads.
pub const PER_THREAD: u64 = 1 << PENDING | 1 << EXPECTED;

/// Threads that drop out are not waited for in later phases.
pub(super) fn arrive(state: u64, threads: u64, bytes: u64, drops: bool) -> u64 {
    let less = |field: u64, count: u64| (state >> field).wrapping_sub(count) & ones(BITS as u32);
    let (pending, expected) = (less(PENDING, threads), less(EXPECTED, threads * u64::from(drops)));
    let bytes = (state >> BYTES).wrapping_add(bytes) << BYTES;
    match (pending, bytes) {
        (0, 0) => (!state & 1) | (expected * PER_THREAD),
        _ => state & 1 | pending << PENDING | expected << EXPECTED | bytes,
    }
}
