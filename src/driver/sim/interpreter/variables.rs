//! The `.global` and `.const` variables of a module.

use std::ops::Range;
use std::sync::atomic::{AtomicU8, Ordering};

use parking_lot::Mutex;

use super::heap::Heap;
use crate::error::{Error, Result};
use crate::ptx::limits;

/// The space left after each variable, so that an overrun lands in no other.
const GAP: usize = 256;

/// What every device's copy of a variable is made from.
#[derive(Default)]
pub(super) struct Definition {
    pub name: String,
    pub bytes: usize,
    pub align: usize,
    pub element_bytes: usize,
    pub is_constant: bool,
    /// The first bytes. The rest are zero.
    pub initial: Vec<u8>,
    pub pointers: Vec<Pointer>,
}

/// An element whose first value is the address of a variable, or the bits of it in `mask`.
pub(super) struct Pointer {
    pub at: usize,
    pub variable: usize,
    pub offset: i64,
    pub mask: u64,
}

/// One device's copy of all of them.
pub(super) struct Variables {
    /// In the order of the definitions, which is also that of the addresses.
    pub addresses: Vec<Range<u64>>,
    pub heap: Option<Mutex<Heap>>,
    /// Reached through `addresses`.
    _memory: Box<[AtomicU8]>,
}

impl Variables {
    /// `heap` is the place among the definitions of the memory for `malloc`.
    pub fn new(definitions: &[Definition], heap: Option<usize>) -> Result<Variables> {
        let room = |it: &Definition| it.bytes + it.align.max(GAP) + GAP;
        let bytes = definitions.iter().map(room).fold(0, usize::saturating_add);
        let constants = definitions.iter().filter(|it| it.is_constant).map(|it| it.bytes);
        if bytes > limits::GLOBAL_BYTES || constants.sum::<usize>() > limits::CONSTANT_BYTES {
            let (global, constant) = (limits::GLOBAL_BYTES >> 30, limits::CONSTANT_BYTES >> 10);
            let reason = format!(
                "a module can have at most {global} GiB of variables, and {constant} KiB of constants"
            );
            return Err(Error::Module { reason });
        }
        let memory = bytemuck::try_zeroed_slice_box::<AtomicU8>(bytes).map_err(|()| {
            Error::Module { reason: format!("there is no room for {bytes} bytes of variables") }
        })?;
        let base = memory.as_ptr().expose_provenance();
        let addresses = definitions.iter().scan(base, |free, definition| {
            let start = free.next_multiple_of(definition.align.max(GAP));
            *free = start + definition.bytes + GAP;
            Some(start as u64..(start + definition.bytes) as u64)
        });
        let addresses: Vec<_> = addresses.collect();

        for (definition, range) in definitions.iter().zip(&addresses) {
            let write = |at: usize, bytes: &[u8]| {
                for (cell, &byte) in memory[range.start as usize - base + at..].iter().zip(bytes) {
                    cell.store(byte, Ordering::Relaxed);
                }
            };
            write(0, &definition.initial);
            for &Pointer { at, variable, offset, mask } in &definition.pointers {
                let value = select(addresses[variable].start.wrapping_add_signed(offset), mask);
                write(at, &value.to_le_bytes()[..definition.element_bytes]);
            }
        }
        let heap = heap.map(|index| Mutex::new(Heap::new(addresses[index].clone())));
        Ok(Variables { addresses, heap, _memory: memory })
    }
}

/// The bits of `address` that are in `mask`, moved down.
pub(super) fn select(address: u64, mask: u64) -> u64 {
    (address & mask) >> mask.trailing_zeros()
}
