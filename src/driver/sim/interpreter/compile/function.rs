//! Walks the statements of one function.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::instruction::{Instruction, Lowered};
use super::kernel::Linker;
use super::names::{Scopes, Symbol};
use crate::driver::sim::interpreter::code::{
    Action, Function, Guard, Op, Operands, Origin, Preset, Target,
};
use crate::driver::sim::interpreter::math::{Formula, Integer};
use crate::driver::sim::interpreter::registers::{Class, Mask, Register};
use crate::error::Result;
use crate::ptx::syntax::{self, Location, Operand, StateSpace, Statement, Variable};
use crate::ptx::{Type, error_at, limits};

/// Operations that are entered only at the first. The last never falls through.
pub(super) type Block = Vec<(Op, Origin)>;

/// A function whose branches name blocks. It starts with the first.
pub(super) struct Body {
    pub function: Function,
    pub blocks: Vec<Block>,
}

pub(super) struct Builder<'l, 'a> {
    pub linker: &'l mut Linker<'a>,
    pub scopes: Scopes<'a>,
    pub is_kernel: bool,
    /// Holds the local address of the function's frame.
    pub frame: Register,
    /// The bytes of the frame that are in use here.
    pub frame_used: usize,
    /// The flag of `add.cc`.
    pub carry: Register,
    /// Results that are declared as registers, and their places in the frame.
    pub register_results: Vec<(Register, Type, usize)>,
    body: Body,
    current: Target,
    guard: Option<Guard>,
    origin: Origin,
    /// For each inlined place in the source, the one that messages name.
    shown: FxHashMap<Location, Location>,
}

pub(super) fn compile(linker: &mut Linker<'_>, id: usize) -> Result<Body> {
    let syntax = &linker.module.syntax.functions[id];
    let function = Function { id, name: syntax.name.into(), ..Function::default() };
    let frame = match syntax.is_kernel {
        true => linker.preset(Preset::Constant(0), Class::Wide),
        false => linker.registers.add(Class::Wide),
    };
    let mut builder = Builder {
        carry: linker.registers.add(Class::Predicate),
        linker,
        scopes: Scopes::default(),
        is_kernel: syntax.is_kernel,
        frame,
        frame_used: 0,
        register_results: Vec::new(),
        body: Body { function, blocks: vec![Block::new()] },
        current: 0,
        guard: None,
        origin: Origin { ptx_line: syntax.line, source: None },
        shown: FxHashMap::default(),
    };
    builder.function(syntax).map_err(|reason| error_at(builder.origin.ptx_line, reason))?;
    Ok(builder.body)
}

impl<'a> Builder<'_, 'a> {
    pub fn emit(&mut self, action: Action, outputs: &[Register], inputs: &[Register]) {
        self.linker.module.count_work(1 + action.targets().len());
        let mut operands = Operands::default();
        operands[..outputs.len()].copy_from_slice(outputs);
        operands[outputs.len()..][..inputs.len()].copy_from_slice(inputs);
        let (outputs, inputs) = (outputs.len() as u8, inputs.len() as u8);
        let op = Op { action, operands, outputs, inputs, guard: self.guard };
        self.body.blocks[self.current].push((op, self.origin));
    }

    pub fn compute(&mut self, formula: Formula, output: Register, inputs: &[Register]) {
        self.emit(Action::Scalar(formula), &[output], inputs);
    }

    /// A new register that holds the result of `formula`.
    pub fn value(&mut self, formula: Formula, ty: Type, inputs: &[Register]) -> Register {
        let output = self.temporary(ty);
        self.compute(formula, output, inputs);
        output
    }

    pub fn integer_value(&mut self, operation: Integer, ty: Type, inputs: &[Register]) -> Register {
        self.value(Formula::Integer(operation, ty), ty, inputs)
    }

    /// What `build` emits runs only in those of the instruction's lanes where `predicate` holds.
    pub fn only_if(&mut self, mut predicate: Register, build: impl FnOnce(&mut Self)) {
        let outer = self.guard.take();
        if let Some(Guard { predicate: other, flip }) = outer {
            let sense = if flip == 0 { Integer::Move } else { Integer::Not };
            let inputs = [predicate, self.integer_value(sense, Type::PRED, &[other])];
            predicate = self.integer_value(Integer::And, Type::PRED, &inputs);
        }
        self.guard = Some(Guard { predicate, flip: 0 });
        build(self);
        self.guard = outer;
    }

    pub fn temporary(&mut self, ty: Type) -> Register {
        self.linker.registers.add(Class::of(ty))
    }

    pub fn constant(&mut self, bits: u64, ty: Type) -> Register {
        self.linker.preset(Preset::Constant(bits), Class::of(ty))
    }

    /// Takes room in the frame until the end of the scope.
    pub fn reserve(&mut self, bytes: usize, align: usize) -> Lowered<Range<usize>> {
        let start = self.frame_used.next_multiple_of(align);
        self.frame_used = start + bytes;
        if self.frame_used > limits::LOCAL_BYTES {
            return Err("a thread can have at most 512 KiB of local memory".into());
        }
        self.body.function.frame_bytes = self.body.function.frame_bytes.max(self.frame_used);
        Ok(start..self.frame_used)
    }

    fn function(&mut self, syntax: &'a syntax::Function<'a>) -> Lowered {
        let statements = syntax.body.as_deref().unwrap_or_default();
        self.linker
            .module
            .count_work(statements.len() + syntax.parameters.len() + syntax.results.len());
        let mut labels = self.labels(statements).into_iter();
        self.scopes.open(0, labels.next().unwrap_or_default())?;
        self.parameters(syntax)?;
        for statement in statements {
            self.check_work()?;
            match statement {
                Statement::Open => {
                    self.scopes.open(self.frame_used, labels.next().unwrap_or_default())?;
                }
                Statement::Close => self.frame_used = self.scopes.close(),
                Statement::Variable(variable) => self.declare(variable)?,
                Statement::Label(name) => {
                    let block = self.label(name)?;
                    if !self.body.blocks[block].is_empty() || block == self.current {
                        return Err(format!("the label `{name}` is defined twice"));
                    }
                    self.enter(block);
                }
                Statement::Targets(..) => {}
                &Statement::Location { at, inlined_at } => self.locate(at, inlined_at),
                Statement::Instruction(instruction) => {
                    self.origin.ptx_line = instruction.line;
                    self.instruction(instruction)
                        .map_err(|reason| format!("cannot run `{}`: {reason}", instruction.name))?;
                }
            }
        }
        self.leave();
        self.check_work()
    }

    fn check_work(&self) -> Lowered {
        if self.linker.module.work.get() > limits::WORK {
            return Err(format!(
                "the kernels have more than {} statements and operations, each with the functions that it reaches",
                limits::WORK
            ));
        }
        Ok(())
    }

    /// The labels of each scope, in the order in which the scopes open.
    fn labels(&mut self, statements: &'a [Statement<'a>]) -> Vec<Vec<(&'a str, Symbol<'a>)>> {
        let (mut labels, mut open) = (vec![Vec::new()], Vec::new());
        for statement in statements {
            let scope = open.last().copied().unwrap_or(0);
            match statement {
                Statement::Open => {
                    open.push(labels.len());
                    labels.push(Vec::new());
                }
                Statement::Close => drop(open.pop()),
                Statement::Label(name) => labels[scope].push((*name, Symbol::Label(self.block()))),
                Statement::Targets(name, list) => labels[scope].push((name, Symbol::Targets(list))),
                _ => {}
            }
        }
        labels
    }

    fn block(&mut self) -> Target {
        self.body.blocks.push(Block::new());
        self.body.blocks.len() - 1
    }

    fn enter(&mut self, block: Target) {
        if self.body.blocks[self.current].last().is_none_or(|(op, _)| op.falls_through()) {
            self.emit(Action::Branch(block), &[], &[]);
        }
        self.current = block;
    }

    fn parameters(&mut self, syntax: &'a syntax::Function<'a>) -> Lowered {
        if self.is_kernel {
            for (variable, place) in syntax.parameters.iter().zip(&self.linker.signature.parameters)
            {
                self.scopes.define(variable.name, Symbol::Argument(place.offset));
            }
            return Ok(());
        }
        self.emit(Action::Frame, &[self.frame], &[]);
        for (variables, is_result) in [(&syntax.results, true), (&syntax.parameters, false)] {
            for variable in variables {
                let place = self.reserve(variable.bytes, variable.align)?;
                if variable.space == StateSpace::Register {
                    let ty = register_type(variable)?;
                    let register = self.temporary(ty);
                    self.scopes.define(variable.name, Symbol::Register(register, ty));
                    match is_result {
                        true => self.register_results.push((register, ty, place.start)),
                        false => self.load_from_frame(register, ty, place.start),
                    }
                } else {
                    self.scopes.define(variable.name, Symbol::Frame(place.start, place.end));
                }
                let Function { results, parameters, .. } = &mut self.body.function;
                if is_result { results } else { parameters }.push(place);
            }
        }
        Ok(())
    }

    fn declare(&mut self, variable: &'a Variable<'a>) -> Lowered {
        self.origin.ptx_line = variable.line;
        let symbol = match variable.space {
            StateSpace::Register => {
                let ty = register_type(variable)?;
                if let Some(count) = variable.numbered {
                    self.scopes.define_numbered(variable.name, count, ty);
                    return Ok(());
                }
                Symbol::Register(self.temporary(ty), ty)
            }
            StateSpace::Local | StateSpace::Parameter => {
                let place = self.reserve(variable.bytes, variable.align)?;
                Symbol::Frame(place.start, place.end)
            }
            StateSpace::Shared => Symbol::Item(super::Item::Shared(variable)),
            StateSpace::Global | StateSpace::Constant => {
                return Err(format!("`{}` must be declared outside the function", variable.name));
            }
        };
        self.scopes.define(variable.name, symbol);
        Ok(())
    }

    fn locate(&mut self, at: Location, inlined_at: Option<Location>) {
        let is_hidden = at.line == 0 || self.linker.module.toolkit_files.contains(&at.file);
        let shown = match inlined_at {
            Some(call) if is_hidden => self.shown.get(&call).copied().unwrap_or(call),
            _ => at,
        };
        if is_hidden {
            self.shown.insert(at, shown);
        }
        if shown.line != 0 {
            self.origin.source = Some(shown);
        }
    }

    fn instruction(&mut self, syntax: &'a syntax::Instruction<'a>) -> Lowered {
        self.guard = match syntax.guard {
            Some(Operand::Name(name)) => Some(Guard { predicate: self.predicate(name)?, flip: 0 }),
            Some(Operand::Not(name)) => {
                Some(Guard { predicate: self.predicate(name)?, flip: Mask::MAX })
            }
            _ => None,
        };
        let mut instruction = Instruction::new(syntax);
        let it = &mut instruction;
        if !(self.arithmetic(it)? || self.memory(it)? || self.control(it)? || self.video(it)?) {
            return Err(instruction.why_unknown());
        }
        self.guard = None;
        // What follows a branch is a block of its own, since it may be laid out elsewhere.
        if matches!(instruction.opcode, "bra" | "brx") {
            let next = self.block();
            self.enter(next);
        }
        instruction.finish()
    }
}

fn register_type(variable: &Variable<'_>) -> Lowered<Type> {
    let ty = variable.element.filter(|ty| ty.bytes() <= 8 && ty.bytes() == variable.bytes);
    ty.ok_or_else(|| "the simulator has no vector or 128-bit registers".into())
}
