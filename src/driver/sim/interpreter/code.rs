//! A kernel as the machine runs it: names resolved, and every operand in a register.

use std::ops::Range;

use super::math::Formula;
use super::registers::{Counts, Mask, Register};
use super::simd::Routine;
use crate::ptx::Type;
use crate::ptx::syntax::Location;

/// Generic addresses from here on are no host's. Each such space has a window of 2^32 bytes.
const WINDOWS: u64 = 0xffff_1000_0000_0000;

/// A pointer to a function is this plus the function's place in its module.
pub(super) const FUNCTION_POINTERS: u64 = 0xffff_2000_0000_0000;

/// A kernel, with its own copy of each function that it can reach.
pub(super) struct Kernel {
    /// Callees lie before their callers, since lanes that are further behind run first.
    pub ops: Vec<Op>,
    /// The kernel itself comes first.
    pub functions: Vec<Function>,
    pub registers: Counts,
    /// Registers that hold one value for as long as a warp lives.
    pub presets: Vec<(Register, Preset)>,
    pub shared: SharedLayout,
    /// For each operation.
    pub origins: Vec<Origin>,
    /// Whether a thread may run an operation more than once.
    pub repeats: bool,
    pub has_syncthreads: bool,
    /// Whether it calls functions or allocates local memory.
    pub has_stack: bool,
}

#[derive(Default)]
pub(super) struct Function {
    /// Its place in the module.
    pub id: usize,
    pub name: String,
    pub entry: usize,
    /// Local variables, parameters and the arguments of calls all lie in a frame of local memory.
    pub frame_bytes: usize,
    pub parameters: Vec<Range<usize>>,
    pub results: Vec<Range<usize>>,
    /// What must be saved when the function is entered again before it has returned.
    pub registers: Vec<Register>,
}

#[derive(Default)]
pub(super) struct SharedLayout {
    pub variables: Vec<(String, Range<usize>)>,
    /// What CUDA keeps for cooperative groups, if they use it. It starts as zeros.
    pub reserved: Range<usize>,
    /// Without the gaps between the variables.
    pub static_bytes: usize,
    pub dynamic_start: usize,
    /// No access to shared memory is smaller than two to this power.
    pub grain: u32,
}

/// Where an operation comes from.
#[derive(Clone, Copy, Default)]
pub(super) struct Origin {
    pub ptx_line: u32,
    pub source: Option<Location>,
}

/// The place of an operation. Until its function is laid out, it is the number of a label.
pub(super) type Target = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Preset {
    Constant(u64),
    /// Bytes of the kernel's arguments.
    Argument {
        offset: usize,
        bytes: usize,
        signed: bool,
    },
    /// The address of a variable of the module.
    Variable(usize),
    DynamicSharedStart,
    DynamicSharedBytes,
    SharedBytes,
    /// These four hold an axis.
    Thread(usize),
    Threads(usize),
    Block(usize),
    Blocks(usize),
    Lane,
    Warp,
    /// The lanes whose numbers are below, equal to or above a lane's own.
    LaneMask {
        below: bool,
        equal: bool,
        above: bool,
    },
}

/// The outputs of an operation, and then its inputs.
pub(super) type Operands = [Register; 9];

pub(super) struct Op {
    pub action: Action,
    pub operands: Operands,
    pub outputs: u8,
    pub inputs: u8,
    pub guard: Option<Guard>,
}

#[derive(Clone, Copy)]
pub(super) struct Guard {
    pub predicate: Register,
    /// All ones for `@!p`.
    pub flip: Mask,
}

impl Op {
    pub fn outputs(&self) -> &[Register] {
        &self.operands[..self.outputs.into()]
    }

    pub fn falls_through(&self) -> bool {
        self.guard.is_some() || !self.action.leaves()
    }

    /// The inputs and the guard.
    pub fn reads(&self) -> impl Iterator<Item = Register> {
        self.inputs().iter().copied().chain(self.guard.map(|guard| guard.predicate))
    }

    pub fn rename(&mut self, mut new: impl FnMut(Register) -> Register) {
        let operands = self.operands[..usize::from(self.outputs + self.inputs)].iter_mut();
        for register in operands.chain(self.guard.as_mut().map(|guard| &mut guard.predicate)) {
            *register = new(*register);
        }
    }

    pub fn inputs(&self) -> &[Register] {
        &self.operands[self.outputs.into()..][..self.inputs.into()]
    }
}

// An explicit tag is quicker to match on than one hidden in a field's spare values.
#[repr(u8)]
pub(super) enum Action {
    /// A common formula, with a vectorised loop of its own.
    Vector(Routine),
    /// Any formula, a lane at a time.
    Scalar(Formula),
    /// From the address in the first input to the outputs.
    Load(Transfer),
    /// From the other inputs to the address in the first.
    Store(Transfer),
    /// Replaces a value in memory by a formula of it and the other inputs, and gives the old one.
    Atomic(Transfer, Formula),
    Fence,
    Branch(Target),
    /// The input selects the target.
    Switch(Box<[Target]>),
    Call(Box<Call>),
    /// Gives the local address of the current frame.
    Frame,
    /// Gives the first local address that is not in use.
    StackTop,
    /// Moves that to the input.
    SetStackTop,
    Return,
    Exit,
    Trap,
    /// The inputs are the barrier's number, its count of threads and a predicate to reduce.
    Barrier(Barrier),
    /// The inputs are the mask of members, the value that they share, and what else it needs.
    Collective(Collective),
    ActiveMask,
    /// Gives the time in nanoseconds.
    Clock,
    /// Lets other lanes and warps run.
    Sleep,
}

impl Action {
    pub fn targets(&self) -> &[Target] {
        match self {
            Action::Branch(target) => std::slice::from_ref(target),
            Action::Switch(targets) => targets,
            _ => &[],
        }
    }

    pub fn targets_mut(&mut self) -> &mut [Target] {
        match self {
            Action::Branch(target) => std::slice::from_mut(target),
            Action::Switch(targets) => targets,
            _ => &mut [],
        }
    }

    /// Whether no lane that runs it comes to the next operation by that.
    pub fn leaves(&self) -> bool {
        use Action::{Branch, Exit, Return, Switch, Trap};
        matches!(self, Branch(_) | Switch(_) | Return | Exit | Trap)
    }
}

/// What an address means. Constant memory is global memory that kernels cannot write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Space {
    Shared,
    Local,
    /// The kernel's arguments.
    Parameter,
    Global,
    Generic,
}

impl Space {
    /// The generic address of this space's address zero.
    pub fn window(self) -> u64 {
        match self {
            Space::Global | Space::Generic => 0,
            _ => WINDOWS + ((self as u64) << 32),
        }
    }

    pub fn containing(generic: u64) -> Space {
        let spaces = [Space::Shared, Space::Local, Space::Parameter];
        let found = spaces.into_iter().find(|space| space.window() >> 32 == generic >> 32);
        found.unwrap_or(Space::Global)
    }
}

/// What one lane loads, stores or updates.
#[derive(Clone, Copy)]
pub(super) struct Transfer {
    pub space: Space,
    /// Added to the address in the register.
    pub offset: i64,
    pub element: Type,
    pub elements: u8,
    /// Whether threads use it to talk to each other, so that it is meant to race.
    pub signals: bool,
    /// Whether it is atomic for other devices too.
    pub is_system_wide: bool,
    /// Whether threads may load it only to throw it away, so that a race does no harm.
    pub is_speculative: bool,
    /// Whether the processor has AVX2, and this moves whole registers in global or shared memory,
    /// without signalling.
    pub has_short_cut: bool,
}

impl Transfer {
    pub fn plain(space: Space, offset: i64, element: Type) -> Transfer {
        let (signals, is_system_wide, is_speculative, has_short_cut) = Default::default();
        Transfer {
            space,
            offset,
            element,
            elements: 1,
            signals,
            is_system_wide,
            is_speculative,
            has_short_cut,
        }
    }

    #[inline(always)]
    pub fn bytes(&self) -> usize {
        self.element.bytes() * usize::from(self.elements)
    }
}

pub(super) struct Call {
    pub callee: Callee,
    /// Places in the caller's frame.
    pub arguments: Vec<Range<usize>>,
    pub results: Vec<Range<usize>>,
}

#[derive(Clone, Copy)]
pub(super) enum Callee {
    /// A place in [`Kernel::functions`].
    Function(usize),
    /// The input points to it.
    Pointer,
    Print,
    FailAssertion,
    Allocate,
    Free,
}

#[derive(Clone, Copy)]
pub(super) struct Barrier {
    /// False for `bar.arrive`.
    pub waits: bool,
    /// Whether it is for the whole block, whose threads must all reach this very instruction.
    pub is_syncthreads: bool,
    pub reduction: Option<Tally>,
}

/// A summary of many threads' predicates.
#[derive(Clone, Copy)]
pub(super) enum Tally {
    Count,
    All,
    Any,
    Same,
}

impl Tally {
    pub fn of(self, trues: u32, threads: u32) -> u64 {
        match self {
            Tally::Count => trues.into(),
            Tally::All => (trues == threads).into(),
            Tally::Any => (trues != 0).into(),
            Tally::Same => (trues == 0 || trues == threads).into(),
        }
    }
}

/// What the lanes of a warp do together.
#[derive(Clone, Copy)]
pub(super) enum Collective {
    Sync,
    Shuffle(Shuffle),
    Ballot,
    Elect,
    Vote(Tally),
    MatchAny,
    MatchAll,
    Reduce(Formula),
}

#[derive(Clone, Copy)]
pub(super) enum Shuffle {
    Up,
    Down,
    Butterfly,
    Index,
}
