//! How large a module may be. Within these bounds, loading takes bounded time and memory.

/// Of a text whose instructions are read.
pub(crate) const TEXT_BYTES: usize = 64 << 20;
/// Statements, declared names, operands and initial values, all together.
pub(crate) const ITEMS: usize = 1 << 23;
/// Of brackets, and of an array's dimensions.
pub(crate) const NESTING: usize = 32;
/// Of braces in a function.
pub(crate) const SCOPES: usize = 64;

/// The statements of all kernels and the operations that they turn into. A function counts once
/// for each kernel that can reach it.
pub(crate) const WORK: usize = 1 << 23;
/// Of a kernel, once values that live within a basic block take turns.
pub(crate) const REGISTERS: usize = 1 << 18;
/// All `.global` variables: the memory of a simulated card.
pub(crate) const GLOBAL_BYTES: usize = 4 << 30;

// The rest are CUDA's own.
pub(crate) const CONSTANT_BYTES: usize = 64 << 10;
pub(crate) const STATIC_SHARED_BYTES: usize = 48 << 10;
pub(crate) const LOCAL_BYTES: usize = 512 << 10;
pub(crate) const PARAMETER_BYTES: usize = 32 << 10;
