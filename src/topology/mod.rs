//! Devices, what joins them, and which route a copy takes. Plain data.

/// The selected devices and their links.
pub struct Topology {}
