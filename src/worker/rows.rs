//! Copies many short rows within a device by a kernel, as the driver is slow at them.

use super::Workspace;
use crate::driver::{Function, Image, Launch, Stream};
use crate::error::Result;
use crate::plan::{Access, Grid, Space, Transfer};

const PTX: &str = include_str!("../../ptx/rows.ptx");

// As in the kernel.
const THREADS: usize = 256;
const TILE_BYTES: u64 = 16 << 10;

const LONG_ROW_BYTES: u64 = 4096;
/// A smaller copy is not worth loading the kernel for.
const LARGE_COPY_BYTES: u64 = 256 << 10;

impl Workspace {
    pub(super) fn has_kernel_for(&self, transfer: &Transfer) -> bool {
        [transfer.from.space, transfer.to.space] == [Space::Device(self.device); 2]
            && transfer.row_bytes < LONG_ROW_BYTES
            && transfer.bytes() >= LARGE_COPY_BYTES
    }

    /// # Safety
    /// As for `Context::copy`. `accesses` are the two ends.
    pub(super) unsafe fn copy_rows(
        &mut self,
        stream: Stream,
        transfer: &Transfer,
        accesses: &[Access],
    ) -> Result<()> {
        let &Transfer { from, to, row_bytes, rows, from_pitch, to_pitch } = transfer;
        let arguments = [from.address, to.address, row_bytes, rows, from_pitch, to_pitch];
        let launch = Launch {
            function: self.row_copier()?,
            grid: Grid::new(transfer.bytes().div_ceil(TILE_BYTES) as usize, THREADS),
            arguments: bytemuck::bytes_of(&arguments),
            accesses,
        };
        // SAFETY: it touches the rows and nothing else.
        unsafe { self.context.launch(stream, &launch) }
    }

    /// The module stays for as long as the context.
    fn row_copier(&mut self) -> Result<Function> {
        let function = match self.row_copier {
            Some(function) => function,
            None => self.context.load(&Image::ptx(PTX))?.1[0].function,
        };
        Ok(*self.row_copier.insert(function))
    }
}
