//! A module as it is written. Names borrow from the text, and nothing is resolved.

use super::Type;

#[derive(Debug, Default)]
pub(crate) struct Module<'a> {
    pub version: (u32, u32),
    /// The number after `sm_`.
    pub target: u32,
    pub variables: Vec<Variable<'a>>,
    pub functions: Vec<Function<'a>>,
    /// The source files, by the numbers that `.loc` uses.
    pub files: Vec<(u32, &'a str)>,
    /// Pairs of a second name and the function that it stands for.
    pub aliases: Vec<(&'a str, &'a str)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StateSpace {
    Register,
    Parameter,
    Local,
    Shared,
    Constant,
    Global,
}

#[derive(Clone, Debug)]
pub(crate) struct Variable<'a> {
    pub name: &'a str,
    pub line: u32,
    pub space: StateSpace,
    pub external: bool,
    /// `None` for a texture, a sampler or a surface.
    pub element: Option<Type>,
    /// The `4` of `.v4`, or 1.
    pub vector: usize,
    pub align: usize,
    /// Zero for an array of unknown length.
    pub bytes: usize,
    /// The `9` of `%r<9>`, which declares `%r0` to `%r8`.
    pub numbered: Option<u32>,
    /// The first elements, in order. The rest are zero.
    pub initial: Vec<Initial<'a>>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Initial<'a> {
    Number(Number),
    /// The address of a variable or function, or the bits of it that `mask` selects.
    Address {
        name: &'a str,
        offset: i64,
        mask: u64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Number {
    Integer(i64),
    /// The bits of an `f32`, from `0f3F800000`.
    Single(u32),
    /// The bits of an `f64`, from `0d3FF0000000000000` or `1.0`.
    Double(u64),
}

#[derive(Debug)]
pub(crate) struct Function<'a> {
    pub name: &'a str,
    pub line: u32,
    pub is_kernel: bool,
    pub results: Vec<Variable<'a>>,
    pub parameters: Vec<Variable<'a>>,
    /// The threads of a block, from `.maxntid` or `.reqntid`.
    pub max_threads: Option<usize>,
    /// `None` if it is only declared.
    pub body: Option<Vec<Statement<'a>>>,
}

#[derive(Debug)]
pub(crate) enum Statement<'a> {
    /// `{`, which starts a scope.
    Open,
    Close,
    Variable(Variable<'a>),
    Label(&'a str),
    /// A named list of labels, for `brx.idx`.
    Targets(&'a str, Vec<&'a str>),
    /// Where the following instructions come from, and the call that they were inlined at.
    Location {
        at: Location,
        inlined_at: Option<Location>,
    },
    Instruction(Instruction<'a>),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Location {
    pub file: u32,
    pub line: u32,
    pub column: u32,
}

#[derive(Debug)]
pub(crate) struct Instruction<'a> {
    pub line: u32,
    pub guard: Option<Operand<'a>>,
    /// With its modifiers: `ld.global.f32`.
    pub name: &'a str,
    pub operands: Vec<Operand<'a>>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Operand<'a> {
    /// A register, variable, function or label, or `_` for a result that is thrown away.
    Name(&'a str),
    /// `!p`
    Not(&'a str),
    /// `-a`, which only `vmad` takes.
    Minus(&'a str),
    Number(Number),
    /// `name+4`
    Offset(&'a str, i64),
    /// `d|p`
    Pair(Box<Operand<'a>>, &'a str),
    /// `[a]`. Only textures, surfaces and tensors have several parts.
    Address(Vec<Operand<'a>>),
    /// `{a, b}`
    Vector(Vec<Operand<'a>>),
    /// `(a, b)`, in a call.
    List(Vec<Operand<'a>>),
}
