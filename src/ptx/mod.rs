//! Parses PTX: signatures for every driver, whole modules for the simulator.
//!
//! The parser knows the grammar and not the instruction set, so it also reads what the simulator
//! cannot run.

mod body;
mod declaration;
mod lexer;
pub(crate) mod limits;
mod module;
mod operand;
mod signature;
pub(crate) mod syntax;
mod types;

pub(crate) use signature::{Outline, Parameter, Signature, outline};
pub(crate) use types::{Kind, Type};

use crate::error::{Error, Result};

/// Parses a whole module, with its bodies and initial values.
pub(crate) fn parse(text: &str) -> Result<syntax::Module<'_>> {
    if text.len() > limits::TEXT_BYTES {
        let reason = format!("the simulator takes at most {} MiB of PTX", limits::TEXT_BYTES >> 20);
        return Err(Error::Module { reason });
    }
    module::parse(text, module::Depth::Whole)
}

/// Refuses a module for what stands on this line of its text.
pub(crate) fn error_at(line: u32, reason: impl std::fmt::Display) -> Error {
    Error::Module { reason: format!("line {line} of the PTX: {reason}") }
}
