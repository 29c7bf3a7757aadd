//! Gravity between all pairs of bodies.

mod body;
pub mod file;

pub use body::Body;
