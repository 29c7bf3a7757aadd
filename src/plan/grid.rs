//! The shape of a launch.

/// How many blocks and threads a launch has, and how much dynamic shared memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid {
    /// Blocks along x, y and z. A launch with none is valid and does nothing.
    pub blocks: [usize; 3],
    /// Threads of a block along x, y and z.
    pub threads: [usize; 3],
    /// Dynamic shared memory of a block, in bytes.
    pub shared_bytes: usize,
}

impl Grid {
    /// `blocks` blocks of `threads` threads, in one dimension.
    pub fn new(blocks: usize, threads: usize) -> Grid {
        Grid::new_3d([blocks, 1, 1], [threads, 1, 1])
    }

    /// Blocks and threads in three dimensions.
    pub fn new_3d(blocks: [usize; 3], threads: [usize; 3]) -> Grid {
        Grid { blocks, threads, shared_bytes: 0 }
    }

    /// At least one thread for each of `len` elements, in blocks of 256.
    pub fn cover(len: usize) -> Grid {
        Grid::cover_3d([len, 1, 1], [256, 1, 1])
    }

    /// At least one thread for each point of `extent`, in blocks of `threads`.
    pub fn cover_3d(extent: [usize; 3], threads: [usize; 3]) -> Grid {
        Grid::new_3d([0, 1, 2].map(|axis| extent[axis].div_ceil(threads[axis].max(1))), threads)
    }

    /// The same grid with this much dynamic shared memory.
    pub fn with_shared_bytes(self, shared_bytes: usize) -> Grid {
        Grid { shared_bytes, ..self }
    }

    /// Whether there are no blocks.
    pub fn is_empty(&self) -> bool {
        self.blocks.contains(&0)
    }
}
