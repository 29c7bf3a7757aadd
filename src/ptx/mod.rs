//! Parses PTX: signatures for every driver, whole modules for the simulator.

mod signature;

pub(crate) use signature::{Parameter, Signature};
