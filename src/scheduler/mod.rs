//! Independent jobs on whatever devices there are, and one merged result.
//!
//! [`Runtime::jobs`](crate::Runtime::jobs) takes any iterator, and
//! [`Runtime::blocks`](crate::Runtime::blocks) a host array. Mapping a closure over either gives a
//! [`Map`], which runs when it is told what to do with the results.
//!
//! ```
//! let rt = multigpu::Runtime::open("sim:4")?;
//! let total = rt
//!     .jobs(1..=100)
//!     .map(|device, &job| {
//!         let on_device = device.upload(&[1.0 / f64::from(job)])?;
//!         Ok(on_device.download().wait()?[0])
//!     })
//!     .reduce(0.0, |sum, term| sum + term)?;
//! assert_eq!(total, (1..=100).map(|job| 1.0 / f64::from(job)).sum::<f64>());
//! # Ok::<(), multigpu::Error>(())
//! ```

// `board`, `choice` and `pace` decide, and know nothing of threads, clocks or the jobs themselves.
// `control` puts them behind a lock, `threads` does as they say, and the rest is the interface.
mod blocks;
mod board;
mod choice;
mod control;
mod fold;
mod jobs;
mod pace;
mod results;
#[cfg(test)]
mod tests;
mod threads;

pub use blocks::{Block, Blocks};
pub use control::{Control, Progress, Share};
pub use fold::{Fold, Folding, Snapshot};
pub use jobs::{Jobs, Map};
pub use results::{Results, Unfinished};
