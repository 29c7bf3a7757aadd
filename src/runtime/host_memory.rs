//! Host memory that the runtime owns while work uses it.

use super::Element;
use crate::error::{Error, Result};
use crate::pages::prefer_huge;

/// A vector that is reached only by its address, from any thread.
pub(super) struct HostMemory<T: Element> {
    address: u64,
    /// The vector has room for this many, and may not count them yet.
    pub len: usize,
    elements: Vec<T>,
}

impl<T: Element> HostMemory<T> {
    pub fn new(mut elements: Vec<T>) -> Self {
        let address = elements.as_mut_ptr().expose_provenance() as u64;
        HostMemory { address, len: elements.len(), elements }
    }

    pub fn zeroed(len: usize) -> Result<Self> {
        // SAFETY: no element is left to be filled.
        unsafe { Self::to_fill(len, 0) }
    }

    /// Zeros, but for the first `filled` elements. Zeroing those too would take longer than the
    /// copy that is about to fill them.
    ///
    /// # Safety
    /// Those elements must be written before they are read, and before [`HostMemory::into_vec`].
    pub unsafe fn to_fill(len: usize, filled: usize) -> Result<Self> {
        let bytes = (len as u64).saturating_mul(size_of::<T>() as u64);
        let lack = || Error::OutOfMemory { device: None, bytes };
        let mut elements = Vec::new();
        if filled < len {
            elements = bytemuck::try_zeroed_vec(len).map_err(|()| lack())?;
            prefer_huge(&mut elements[..filled]);
        } else {
            elements.try_reserve_exact(len).map_err(|_| lack())?;
            prefer_huge(&mut elements.spare_capacity_mut()[..len]);
        }
        let mut memory = Self::new(elements);
        memory.len = len;
        Ok(memory)
    }

    pub fn address(&self) -> u64 {
        self.address
    }

    pub fn into_vec(mut self) -> Vec<T> {
        // SAFETY: there is room for them, and whoever called `to_fill` has written them.
        unsafe { self.elements.set_len(self.len) };
        std::mem::take(&mut self.elements)
    }
}

impl<T: Element> Drop for HostMemory<T> {
    fn drop(&mut self) {
        // Giving pages back to the system takes some 30 ms a GiB.
        if self.elements.capacity() * size_of::<T>() > 1 << 20 {
            crate::worker::dispose(std::mem::take(&mut self.elements));
        }
    }
}
