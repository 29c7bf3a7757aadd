//! Algorithms over several devices, written on the public handles.

pub(crate) mod all_pairs;

pub use all_pairs::{AllPairs, Block, Cuts, Meeting, Pairing, all_pairs};
