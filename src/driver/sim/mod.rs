//! The driver trait on the CPU.

mod interpreter;
