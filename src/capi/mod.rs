//! The C interface. It turns handles and pointers into the library's types, and does nothing else.
//!
//! `include/multigpu.h` is generated from these files. Every function that takes a pointer is
//! unsafe in the same way, which the header's preamble states once.
#![allow(clippy::missing_safety_doc, non_camel_case_types)]

mod algorithms;
mod arrays;
mod collectives;
mod devices;
mod handles;
mod kernels;
mod pointers;
mod status;
mod waiting;
