//! Memory as the machine touches it.
//!
//! Every access of a kernel is a relaxed atomic one, which costs no more than a plain one. So
//! threads that race get one value or the other, as on a GPU.

use std::ops::{Deref, DerefMut};
use std::ptr::with_exposed_provenance_mut;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, Ordering};

/// An unsigned integer in memory. Values are extended to 64 bits.
///
/// # Safety
/// Each unsafe function needs an aligned address of valid memory whose provenance is exposed.
pub(super) trait Word: bytemuck::Pod + Into<u64> {
    fn cut(value: u64) -> Self;
    unsafe fn load(address: u64) -> u64;
    unsafe fn store(address: u64, value: u64);
    /// Gives the old value.
    unsafe fn update(address: u64, new: impl Fn(u64) -> u64) -> u64;
}

macro_rules! words {
    ($($word:ty: $atomic:ty),*) => {$(
        impl Word for $word {
            #[inline(always)]
            fn cut(value: u64) -> $word {
                value as $word
            }

            #[inline(always)]
            unsafe fn load(address: u64) -> u64 {
                // SAFETY: passed on to the caller.
                unsafe { cell::<$atomic>(address) }.load(Ordering::Relaxed).into()
            }

            #[inline(always)]
            unsafe fn store(address: u64, value: u64) {
                // SAFETY: passed on to the caller.
                unsafe { cell::<$atomic>(address) }.store(value as $word, Ordering::Relaxed);
            }

            #[inline(always)]
            unsafe fn update(address: u64, new: impl Fn(u64) -> u64) -> u64 {
                // SAFETY: passed on to the caller.
                let cell = unsafe { cell::<$atomic>(address) };
                cell.update(Ordering::SeqCst, Ordering::SeqCst, |old| new(old.into()) as $word).into()
            }
        }
    )*};
}
words!(u8: AtomicU8, u16: AtomicU16, u32: AtomicU32, u64: AtomicU64);

#[inline(always)]
unsafe fn cell<'a, T>(address: u64) -> &'a T {
    // SAFETY: passed on to the caller.
    unsafe { &*with_exposed_provenance_mut(address as usize) }
}

/// Evaluates `$body` with `$word` as the [`Word`] of this many bytes.
macro_rules! with_word {
    ($bytes:expr, $word:ident => $body:expr) => {
        match $bytes {
            4 => {
                type $word = u32;
                $body
            }
            8 => {
                type $word = u64;
                $body
            }
            2 => {
                type $word = u16;
                $body
            }
            _ => {
                type $word = u8;
                $body
            }
        }
    };
}
pub(super) use with_word;

/// Bytes that are aligned for any [`Word`].
#[derive(Default)]
pub(super) struct Bytes {
    words: Vec<u64>,
    len: usize,
}

impl Bytes {
    pub fn resize(&mut self, len: usize) {
        self.words.resize(len.div_ceil(8), 0);
        self.len = len;
    }

    /// Valid until the bytes are next borrowed.
    #[inline(always)]
    pub fn address(&mut self) -> u64 {
        self.words.as_mut_ptr().expose_provenance() as u64
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[..self.len]
    }
}

impl DerefMut for Bytes {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(&mut self.words)[..self.len]
    }
}
