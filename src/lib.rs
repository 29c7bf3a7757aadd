//! Use all the GPUs of one machine from one Rust program.
//!
//! A [`Runtime`] has a worker thread for each [`Device`]. Work names [`View`]s of [`Buffer`]s and
//! [`Sharded`] arrays, and a program gives the result that it would give if every call ran to its
//! end before the next. The runtime makes the copies, and overlaps whatever the views allow.
//!
//! ```
//! use multigpu::{Grid, Runtime};
//! # const SAXPY: &str = include_str!("../ptx/examples/saxpy.ptx");
//!
//! let rt = Runtime::open("sim:4")?; // or "all", with the feature `cuda`
//! let saxpy = rt.load_ptx(SAXPY)?.kernel("saxpy")?;
//! let (x, y) = (rt.scatter(&[1f32; 1000])?, rt.scatter(&[3f32; 1000])?);
//! for (x, y) in x.iter().zip(y.iter()) {
//!     let arguments = (2f32, x.read(), y.write(), y.len());
//!     // SAFETY: saxpy touches the first `y.len()` elements of x and y only.
//!     unsafe { y.device().launch(&saxpy, Grid::cover(y.len()), arguments)? };
//! }
//! assert_eq!(y.sum().wait()?, 5000.0);
//! # Ok::<(), multigpu::Error>(())
//! ```
//!
//! On top of those are the [`collective`]s, the [`scheduler`] and the [`algorithm`]s. The manual
//! is in the repository's `docs` folder.

#[cfg(test)]
extern crate self as multigpu;

pub mod algorithm;
#[cfg(feature = "capi")]
mod capi;
pub mod collective;
mod driver;
mod error;
mod fork;
#[cfg(feature = "mpi")]
pub mod mpi;
mod names;
#[cfg(feature = "nbody")]
pub mod nbody;
mod number;
mod nvrtc;
mod pages;
mod panics;
mod plan;
mod ptx;
mod ranges;
mod runtime;
pub mod scheduler;
mod threads;
pub mod topology;
pub mod trace;
mod worker;

/// Simulated GPUs, for machines that have none and for tests.
pub mod sim {
    pub use crate::driver::sim::{Call, Fault, Hold, Report, Simulator, Usage};
}

#[cfg(feature = "cuda")]
pub use cust;
pub use error::{Error, Result};
pub use number::Number;
pub use plan::{Grid, Mode};
pub use runtime::{
    Argument, Arguments, AsArgument, Buffer, Device, DeviceOptions, DeviceSlice, Element, Kernel,
    Local, LocalMut, Memory, Module, Options, Pending, PendingFuture, Replay, Rows, Runtime, Scope,
    Shard, Sharded, Split, Variable, View, Views,
};
pub use worker::Traffic;
