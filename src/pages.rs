//! Makes the first writes to a long new vector cheaper.

/// Asks for huge pages under memory that is about to be written in full. With small ones, the
/// faults take several times as long as the copy.
#[cfg(target_os = "linux")]
pub(crate) fn prefer_huge<T>(memory: &mut [T]) {
    const HUGE_BYTES: usize = 2 << 20;
    let (start, bytes) = (memory.as_mut_ptr().cast::<u8>(), size_of_val(memory));
    let skipped = start.addr().next_multiple_of(HUGE_BYTES) - start.addr();
    let whole = bytes.saturating_sub(skipped) / HUGE_BYTES * HUGE_BYTES;
    if whole > 0 {
        // SAFETY: the pages lie within `memory`, and this advice changes no contents.
        _ = unsafe { libc::madvise(start.add(skipped).cast(), whole, libc::MADV_HUGEPAGE) };
    }
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn prefer_huge<T>(_: &mut [T]) {}
