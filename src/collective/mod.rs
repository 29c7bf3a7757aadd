//! Operations in which several devices take part: moving blocks between them, reducing, and halos.
//!
//! A collective takes lists of [`Parts`]: the shards of an array, or any buffers or views. Their
//! homes say which devices take part. It is ordered like other work, does not wait, and can be
//! [recorded](crate::Runtime::record). Targets may overlap sources in any way: the result is as if
//! all sources had been read first.
//!
//! ```
//! use multigpu::collective::{Op, all_reduce};
//!
//! let rt = multigpu::Runtime::open("sim:3")?;
//! let counts = rt.scatter(&[1, 2, 10, 20, 100, 200])?;
//! assert_eq!(counts.sum().wait()?, 333);
//!
//! all_reduce(Op::Sum, &counts, &counts)?;
//! assert_eq!(counts.gather().wait()?, [111, 222, 111, 222, 111, 222]);
//! # Ok::<(), multigpu::Error>(())
//! ```

mod arithmetic;
mod delivery;
mod halo;
mod movement;
mod parts;
mod pieces;
mod reduction;
mod segment;
mod total;

pub use arithmetic::Op;
pub use halo::{Band, Halo};
pub use movement::{all_gather, all_to_all, broadcast, gather, scatter, shift};
pub use parts::{Part, Parts};
pub(crate) use pieces::{Copier, Piece};
pub use reduction::{all_reduce, reduce, reduce_scatter};
