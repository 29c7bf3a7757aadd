//! One body.

/// A point mass, in any consistent units.
#[derive(Clone, Copy, Debug, Default, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Body {
    /// Zero or more. A massless body is pulled and does not pull.
    pub mass: f64,
    /// x, y and z.
    pub position: [f64; 3],
    /// Along x, y and z.
    pub velocity: [f64; 3],
}
