//! A fill, a copy or a launch whose memory has been found and checked.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::interpreter::Trap;
use super::memory::{Block, pointer};
use super::module::Invocation;
use crate::plan::{Mode, Space, Transfer};
use crate::threads::ThreadPool;

pub(super) struct Work {
    /// The device whose stream it was given to.
    pub device: usize,
    /// What it is, for messages.
    pub name: Arc<str>,
    pub action: Action,
    /// All the memory that it uses, but for pageable memory.
    pub spans: SmallVec<Span, 4>,
}

pub(super) enum Action {
    Zero(Range<u64>),
    Copy(Transfer),
    Launch(Invocation),
}

/// Runs of bytes in one block, whose starts lie a pitch apart.
pub(super) struct Span {
    pub block: Arc<Block>,
    pub shape: Shape,
    pub mode: Mode,
}

#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub start: u64,
    row_bytes: u64,
    rows: u64,
    pitch: u64,
}

impl Shape {
    pub const NOTHING: Shape = Shape { start: 0, row_bytes: 0, rows: 0, pitch: 0 };

    pub fn flat(start: u64, bytes: u64) -> Shape {
        Shape { start, row_bytes: bytes, rows: 1, pitch: bytes }
    }

    /// The source and the target of a copy that is not empty.
    pub fn ends(transfer: &Transfer) -> [Shape; 2] {
        let &Transfer { from, to, row_bytes, rows, from_pitch, to_pitch } = transfer;
        [(from.address, from_pitch), (to.address, to_pitch)].map(|(start, pitch)| {
            match row_bytes.checked_mul(rows) {
                Some(bytes) if rows == 1 || pitch == row_bytes => Shape::flat(start, bytes),
                _ => Shape { start, row_bytes, rows, pitch },
            }
        })
    }

    /// `None` if rows overlap, or run past the last address.
    pub fn end(&self) -> Option<u64> {
        let last = self.start.checked_add((self.rows - 1).checked_mul(self.pitch)?)?;
        last.checked_add(self.row_bytes).filter(|_| self.pitch >= self.row_bytes)
    }

    pub fn rows(self) -> impl Iterator<Item = Range<u64>> {
        (0..self.rows)
            .map(move |row| self.start + row * self.pitch)
            .map(move |start| start..start + self.row_bytes)
    }
}

impl Work {
    /// Where a copy comes from and goes to.
    pub fn ends(&self) -> Option<(Space, Space)> {
        match &self.action {
            Action::Copy(transfer) => Some((transfer.from.space, transfer.to.space)),
            _ => None,
        }
    }

    /// Gives the cause if a kernel traps. The pool is missing only once the context has gone.
    pub fn perform(&self, pool: Option<&ThreadPool>, corrupts: bool) -> Result<(), Trap> {
        for span in &self.spans {
            span.shape.rows().for_each(|row| span.block.touch(&row));
        }
        // SAFETY: `spans` keeps the memory alive, and the driver's caller any that is pageable.
        // Whoever enqueued the work has promised that nothing conflicts with it.
        unsafe {
            match &self.action {
                Action::Zero(range) => {
                    pointer(range.start).write_bytes(0, (range.end - range.start) as usize)
                }
                Action::Copy(transfer) => {
                    copy(transfer);
                    if corrupts {
                        *pointer(transfer.to.address + transfer.row_bytes / 2) ^= 0xff;
                    }
                }
                Action::Launch(invocation) => {
                    return pool
                        .map_or(Ok(()), |pool| pool.install(|| invocation.run(self.device)));
                }
            }
        }
        Ok(())
    }
}

/// # Safety
/// Both ends must be valid host memory that nothing conflicts with.
pub(super) unsafe fn copy(transfer: &Transfer) {
    for row in 0..transfer.rows {
        let from = pointer(transfer.from.address + row * transfer.from_pitch);
        let to = pointer(transfer.to.address + row * transfer.to_pitch);
        // SAFETY: passed on to the caller.
        unsafe { to.copy_from(from, transfer.row_bytes as usize) };
    }
}
