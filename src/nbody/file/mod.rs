//! Tables of bodies on disk.
