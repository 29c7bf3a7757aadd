//! Use all the GPUs of one machine from one Rust program.

mod driver;
mod error;
#[cfg(feature = "nbody")]
pub mod nbody;
mod plan;
mod ptx;
pub mod topology;

pub use error::{Error, Result};
pub use plan::{Grid, Mode};
