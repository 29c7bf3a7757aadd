//! What names and operands stand for.

use rustc_hash::FxHashMap;

use super::Item;
use super::function::Builder;
use super::instruction::Lowered;
use crate::driver::sim::interpreter::code::{Action, FUNCTION_POINTERS, Preset, Space, Target};
use crate::driver::sim::interpreter::math::{Formula, Integer, literal};
use crate::driver::sim::interpreter::registers::{Class, Counts, Register};
use crate::ptx::syntax::Operand;
use crate::ptx::{Type, limits};

#[derive(Clone, Copy)]
pub(super) enum Symbol<'a> {
    Register(Register, Type),
    /// From one offset in the function's frame to another.
    Frame(usize, usize),
    /// An offset in the kernel's arguments.
    Argument(usize),
    Label(Target),
    Targets(&'a [&'a str]),
    Item(Item<'a>),
}

#[derive(Default)]
pub(super) struct Scopes<'a>(Vec<Scope<'a>>);

struct Scope<'a> {
    symbols: FxHashMap<&'a str, Symbol<'a>>,
    /// Such as `%r<9>`. Each becomes a symbol when it is first used.
    numbered: FxHashMap<&'a str, (u32, Type)>,
    frame_used: usize,
}

impl<'a> Scopes<'a> {
    pub fn open(&mut self, frame_used: usize, labels: Vec<(&'a str, Symbol<'a>)>) -> Lowered {
        if self.0.len() == limits::SCOPES {
            return Err("braces are nested too deeply".into());
        }
        let symbols = labels.into_iter().collect();
        self.0.push(Scope { symbols, numbered: FxHashMap::default(), frame_used });
        Ok(())
    }

    /// Gives what the scope was opened with.
    pub fn close(&mut self) -> usize {
        self.0.pop().map_or(0, |scope| scope.frame_used)
    }

    pub fn define(&mut self, name: &'a str, symbol: Symbol<'a>) {
        self.innermost().symbols.insert(name, symbol);
    }

    pub fn define_numbered(&mut self, prefix: &'a str, count: u32, ty: Type) {
        self.innermost().numbered.insert(prefix, (count, ty));
    }

    fn innermost(&mut self) -> &mut Scope<'a> {
        self.0.last_mut().expect("the parser has matched the braces")
    }

    fn find(&mut self, name: &'a str, registers: &mut Counts) -> Option<Symbol<'a>> {
        self.0.iter_mut().rev().find_map(|scope| {
            if let Some(&symbol) = scope.symbols.get(name) {
                return Some(symbol);
            }
            let prefix = name.trim_end_matches(|it: char| it.is_ascii_digit());
            let &(count, ty) = scope.numbered.get(prefix)?;
            name[prefix.len()..].parse().ok().filter(|&number: &u32| number < count)?;
            let symbol = Symbol::Register(registers.add(Class::of(ty)), ty);
            scope.symbols.insert(name, symbol);
            Some(symbol)
        })
    }
}

/// A register and what to add to it.
pub(super) struct Address {
    /// Known if a variable was named.
    pub space: Option<Space>,
    pub base: Register,
    pub offset: i64,
}

impl<'a> Builder<'_, 'a> {
    pub fn symbol(&mut self, name: &'a str) -> Lowered<Symbol<'a>> {
        let own = self.scopes.find(name, &mut self.linker.registers);
        match own.or_else(|| self.linker.module.items.get(name).copied().map(Symbol::Item)) {
            Some(Symbol::Item(Item::Unusable(reason))) => Err(format!("`{name}` {reason}")),
            Some(symbol) => Ok(symbol),
            None if name.starts_with('%') && name.contains("cluster") => {
                Err("the simulator has no clusters".into())
            }
            None => Err(format!("`{name}` is not declared")),
        }
    }

    pub fn label(&mut self, name: &'a str) -> Lowered<Target> {
        match self.symbol(name)? {
            Symbol::Label(block) => Ok(block),
            _ => Err(format!("`{name}` is not a label")),
        }
    }

    pub fn predicate(&mut self, name: &'a str) -> Lowered<Register> {
        self.output(&Operand::Name(name), Type::PRED)
    }

    pub fn output(&mut self, operand: &Operand<'a>, ty: Type) -> Lowered<Register> {
        match *operand {
            Operand::Name("_") => Ok(self.temporary(ty)),
            Operand::Name(name) => match self.symbol(name)? {
                Symbol::Register(register, _) => fitting(register, ty, name),
                _ => Err(format!("`{name}` is not a register")),
            },
            _ => Err("a result needs a register".into()),
        }
    }

    /// `d` or `d|p`.
    pub fn outputs(&mut self, operand: &Operand<'a>, ty: Type) -> Lowered<Vec<Register>> {
        Ok(match operand {
            Operand::Pair(first, name) => vec![self.output(first, ty)?, self.predicate(name)?],
            _ => vec![self.output(operand, ty)?],
        })
    }

    pub fn input(&mut self, operand: &Operand<'a>, ty: Type) -> Lowered<Register> {
        let (name, offset) = match *operand {
            Operand::Number(number) => return Ok(self.constant(literal(number, ty), ty)),
            Operand::Not(name) if ty == Type::PRED => {
                let predicate = self.predicate(name)?;
                return Ok(self.value(Formula::Integer(Integer::Not, ty), ty, &[predicate]));
            }
            Operand::Name(name) => (name, 0),
            Operand::Offset(name, offset) => (name, offset),
            _ => return Err("an operand must be a register or a number".into()),
        };
        let Address { base, offset, .. } = match self.named_address(name, offset, ty) {
            Err(reason) if offset == 0 => return self.special(name, ty).ok_or(reason),
            address => address?,
        };
        let base = fitting(base, ty, name)?;
        Ok(self.add_constant(base, offset.cast_unsigned(), ty))
    }

    pub fn add_constant(&mut self, base: Register, bits: u64, ty: Type) -> Register {
        if bits == 0 {
            return base;
        }
        let inputs = [base, self.constant(bits, ty)];
        self.value(Formula::Integer(Integer::Add, super::instruction::bits_of(ty)), ty, &inputs)
    }

    /// What stands in square brackets.
    pub fn address(&mut self, operand: &Operand<'a>) -> Lowered<Address> {
        let parts = if let Operand::Address(parts) = operand { &parts[..] } else { &[] };
        let address = match *parts {
            [Operand::Name(name)] => self.named_address(name, 0, Type::U64)?,
            [Operand::Offset(name, offset)] => self.named_address(name, offset, Type::U64)?,
            [Operand::Number(number)] => {
                let base = self.constant(literal(number, Type::U64), Type::U64);
                Address { space: None, base, offset: 0 }
            }
            _ => return Err("it needs an address in square brackets".into()),
        };
        if address.base.class() == Class::Predicate {
            return Err("a predicate is not an address".into());
        }
        Ok(address)
    }

    fn named_address(&mut self, name: &'a str, offset: i64, ty: Type) -> Lowered<Address> {
        let (space, preset) = match self.symbol(name)? {
            Symbol::Register(base, _) => return Ok(Address { space: None, base, offset }),
            Symbol::Frame(start, _) => {
                let offset = offset.wrapping_add(start as i64);
                return Ok(Address { space: Some(Space::Local), base: self.frame, offset });
            }
            Symbol::Argument(start) => (Space::Parameter, Preset::Constant(start as u64)),
            Symbol::Item(Item::Shared(variable)) => (Space::Shared, self.linker.shared(variable)?),
            Symbol::Item(Item::Variable(index)) => (Space::Global, Preset::Variable(index)),
            Symbol::Item(Item::Function(id)) => {
                self.linker.reach_if_defined(id);
                (Space::Global, Preset::Constant(FUNCTION_POINTERS + id as u64))
            }
            _ => return Err(format!("`{name}` has no value")),
        };
        Ok(Address { space: Some(space), base: self.linker.preset(preset, Class::of(ty)), offset })
    }

    fn special(&mut self, name: &str, ty: Type) -> Option<Register> {
        let (name, axis) = match name.split_once('.') {
            Some((name, axis)) => (name, Some(["x", "y", "z"].iter().position(|&it| it == axis)?)),
            None => (name, None),
        };
        let lanes = |below, equal, above| Preset::LaneMask { below, equal, above };
        let preset = match (name, axis) {
            ("%tid", Some(axis)) => Preset::Thread(axis),
            ("%ntid", Some(axis)) => Preset::Threads(axis),
            ("%ctaid", Some(axis)) => Preset::Block(axis),
            ("%nctaid", Some(axis)) => Preset::Blocks(axis),
            (_, Some(_)) => return None,
            ("%laneid", _) => Preset::Lane,
            ("%warpid", _) => Preset::Warp,
            ("%lanemask_lt", _) => lanes(true, false, false),
            ("%lanemask_le", _) => lanes(true, true, false),
            ("%lanemask_eq", _) => lanes(false, true, false),
            ("%lanemask_ge", _) => lanes(false, true, true),
            ("%lanemask_gt", _) => lanes(false, false, true),
            ("%dynamic_smem_size", _) => Preset::DynamicSharedBytes,
            ("%total_smem_size" | "%aggr_smem_size", _) => Preset::SharedBytes,
            ("%reserved_smem_offset_1", _) => self.linker.reserved_shared(),
            ("%nwarpid", _) => Preset::Constant(64),
            ("%nsmid", _) => Preset::Constant(1),
            ("%smid" | "%gridid" | "%current_graph_exec", _) => Preset::Constant(0),
            // No launch is cooperative, and nothing is counted.
            _ if name.starts_with("%envreg") || name.starts_with("%pm") => Preset::Constant(0),
            ("%clock_hi" | "%globaltimer_hi", _) => {
                let (time, upper) = (self.special("%clock64", Type::U64)?, Integer::Upper);
                return Some(self.value(Formula::Integer(upper, Type::U64), ty, &[time]));
            }
            ("%clock" | "%clock64" | "%globaltimer" | "%globaltimer_lo", _) => {
                let time = self.temporary(ty);
                self.emit(Action::Clock, &[time], &[]);
                return Some(time);
            }
            _ => return None,
        };
        Some(self.linker.preset(preset, Class::of(ty)))
    }
}

/// A register may be wider than its instruction's type, but not narrower.
fn fitting(register: Register, ty: Type, name: &str) -> Lowered<Register> {
    match (register.class(), Class::of(ty)) {
        (Class::Wide, Class::Narrow) => Ok(register),
        (has, wanted) if has == wanted => Ok(register),
        _ => Err(format!("`{name}` has the wrong type")),
    }
}
