//! Use all the GPUs of one machine from one Rust program.

#[cfg(test)]
extern crate self as multigpu;

pub mod algorithm;
#[cfg(feature = "capi")]
mod capi;
pub mod collective;
mod driver;
mod error;
#[cfg(feature = "mpi")]
pub mod mpi;
mod names;
#[cfg(feature = "nbody")]
pub mod nbody;
mod number;
mod nvrtc;
mod os;
mod plan;
mod ptx;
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
