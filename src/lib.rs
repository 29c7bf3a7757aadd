//! Use all the GPUs of one machine from one Rust program.

mod driver;
mod error;
#[cfg(feature = "nbody")]
pub mod nbody;
mod plan;
mod ptx;
pub mod topology;

/// Simulated GPUs, for machines that have none and for tests.
pub mod sim {
    pub use crate::driver::sim::{Call, Fault, Hold, Report, Simulator, Usage};
}

pub use error::{Error, Result};
pub use plan::{Grid, Mode};
