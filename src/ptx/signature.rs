//! What a kernel takes.

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Signature {
    pub name: String,
    pub parameters: Vec<Parameter>,
}

/// Where one argument lies in the block of all arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Parameter {
    pub offset: usize,
    pub bytes: usize,
}
