//! Copies that go straight to memory.
//!
//! A GPU that reads what other cores have just written must have it fetched from their caches. That
//! made uploads of a few megabytes three times slower. `memcpy` avoids the caches only for far more
//! than a chunk.

use std::mem::MaybeUninit;

#[cfg(target_arch = "x86_64")]
pub(super) fn copy_past_caches(from: &[u8], to: &mut [MaybeUninit<u8>]) {
    use std::arch::x86_64::{__m128i, _mm_sfence, _mm_stream_si128};

    /// The fence at the end would cost more than a shorter copy gains.
    const LEAST_BYTES: usize = 64 << 10;
    if to.len() < LEAST_BYTES {
        to.write_copy_of_slice(from);
        return;
    }
    // SAFETY: any bytes are valid as either type.
    let (head, vectors, tail) = unsafe { to.align_to_mut::<MaybeUninit<__m128i>>() };
    let (first, rest) = from.split_at(head.len());
    let (middle, last) = rest.as_chunks::<{ size_of::<__m128i>() }>();
    head.write_copy_of_slice(first);
    tail.write_copy_of_slice(last);
    // SAFETY: the vectors are aligned, and nothing touches them before the fence.
    unsafe {
        vectors
            .iter_mut()
            .zip(middle)
            .for_each(|(to, &from)| _mm_stream_si128(to.as_mut_ptr(), bytemuck::cast(from)));
        _mm_sfence();
    }
}

#[cfg(not(target_arch = "x86_64"))]
pub(super) fn copy_past_caches(from: &[u8], to: &mut [MaybeUninit<u8>]) {
    to.write_copy_of_slice(from);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_alignment_and_remainder_is_copied_whole_and_no_further() {
        let from: Vec<u8> = (0..70_000u32).map(|index| (index % 251) as u8 + 1).collect();
        for (start, len) in (0..17).flat_map(|start| (69_900..69_917).map(move |len| (start, len)))
        {
            let mut to = vec![MaybeUninit::new(0); from.len()];
            copy_past_caches(&from[3..][..len], &mut to[start..][..len]);
            // SAFETY: each byte was given a value.
            let to = unsafe { to.assume_init_ref() };
            assert!(to[start..][..len] == from[3..][..len]);
            assert!(to[..start].iter().chain(&to[start + len..]).all(|&byte| byte == 0));
        }
    }
}
