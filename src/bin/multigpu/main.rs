//! The `multigpu` program.

fn main() {}
