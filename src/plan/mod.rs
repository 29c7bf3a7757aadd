//! Turns declared accesses into operations. Pure logic: nothing here calls a driver.

mod grid;
mod memory;

pub use grid::Grid;
pub use memory::Mode;
pub(crate) use memory::{Access, Place, Space, Transfer};
