//! Instructions that use memory or addresses.

use super::function::Builder;
use super::instruction::{Instruction, Lowered, bits_of, is_data, is_whole};
use super::names::{Address, Symbol};
use crate::driver::sim::interpreter::code::{Action, Preset, Space, Transfer};
use crate::driver::sim::interpreter::math::{Float, Formula, Integer, Style, Test};
use crate::driver::sim::interpreter::registers::{Class, Register};
use crate::ptx::Type;
use crate::ptx::syntax::Operand;

/// How an access is ordered with those of other threads.
struct Order {
    releases: bool,
    acquires: bool,
    signals: bool,
    is_system_wide: bool,
}

impl<'a> Builder<'_, 'a> {
    /// Returns whether the instruction is of this kind.
    pub fn memory(&mut self, it: &mut Instruction<'a>) -> Lowered<bool> {
        let opcode = it.opcode;
        match opcode {
            "ld" | "ldu" | "st" | "atom" | "red" => {
                skip_cache_hints(it);
                let order = order(it);
                if order.releases {
                    self.emit(Action::Fence, &[], &[]);
                }
                match it.opcode {
                    "atom" | "red" => self.atomic(it, &order)?,
                    "st" => self.store(it, &order)?,
                    _ => self.load(it, &order)?,
                }
                if order.acquires {
                    self.emit(Action::Fence, &[], &[]);
                }
            }
            "membar" | "fence" => {
                it.ignore_modifiers();
                self.emit(Action::Fence, &[], &[]);
            }
            "cvta" => {
                let (to_space, window) = (it.has("to"), self.space(it).window());
                let (ty, [to, from]) = (it.ty(|ty| ty == Type::U64)?, it.exactly()?);
                let (to, from) = (self.output(to, ty)?, self.input(from, ty)?);
                let change =
                    self.constant(if to_space { window.wrapping_neg() } else { window }, ty);
                match window {
                    0 => self.compute(Formula::copy(ty), to, &[from]),
                    _ => self.compute(Formula::Integer(Integer::Add, ty), to, &[from, change]),
                }
            }
            "isspacep" => self.is_in_space(it)?,
            "cp" if it.has("async") => self.copy_ahead(it)?,
            "mbarrier" => self.mbarrier(it)?,
            // There are no caches to advise.
            "prefetch" | "prefetchu" | "applypriority" | "discard" | "createpolicy" => {
                it.ignore_modifiers();
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    pub fn load_from_frame(&mut self, register: Register, ty: Type, offset: usize) {
        let transfer = Transfer::plain(Space::Local, offset as i64, ty);
        self.emit(Action::Load(transfer), &[register], &[self.frame]);
    }

    pub fn store_in_frame(&mut self, register: Register, ty: Type, offset: usize) {
        let transfer = Transfer::plain(Space::Local, offset as i64, ty);
        self.emit(Action::Store(transfer), &[], &[self.frame, register]);
    }

    pub fn space(&self, it: &mut Instruction<'a>) -> Space {
        // A function's parameters lie in its frame.
        let parameter = if self.is_kernel { Space::Parameter } else { Space::Local };
        let space = it.take(|word| match word {
            "global" | "const" => Some(Space::Global),
            // Each block is a cluster of its own.
            "shared" | "shared::cta" | "shared::cluster" => Some(Space::Shared),
            "local" => Some(Space::Local),
            "param" | "param::func" | "param::entry" => Some(parameter),
            _ => None,
        });
        space.unwrap_or(Space::Generic)
    }

    /// Also gives the register that holds the address.
    fn transfer(
        &mut self,
        it: &mut Instruction<'a>,
        address: &Operand<'a>,
        order: &Order,
    ) -> Lowered<(Transfer, Register)> {
        let (written, Address { space, base, offset }) = (self.space(it), self.address(address)?);
        let elements = it.choice(&[("v2", 2), ("v4", 4), ("v8", 8)]).unwrap_or(1);
        let &Order { signals, is_system_wide, .. } = order;
        let transfer = Transfer::plain(space.unwrap_or(written), offset, it.ty(is_data)?);
        if transfer.element.bytes() * usize::from(elements) > 32 {
            return Err("the operands do not fit it".into());
        }
        Ok((Transfer { elements, signals, is_system_wide, ..transfer }, base))
    }

    fn load(&mut self, it: &mut Instruction<'a>, order: &Order) -> Lowered {
        let [to, from] = it.exactly()?;
        let (transfer, base) = self.transfer(it, from, order)?;
        let (ty, bytes) = (transfer.element, transfer.element.bytes());
        let outputs = elements(to, &transfer)?.iter().map(|operand| self.output(operand, ty));
        let outputs = outputs.collect::<Lowered<Vec<_>>>()?;
        let Some(start) = self.argument(from, &transfer) else {
            self.emit(Action::Load(transfer), &outputs, &[base]);
            return Ok(());
        };
        for (output, offset) in outputs.into_iter().zip((start..).step_by(bytes)) {
            let preset = Preset::Argument { offset, bytes, signed: ty.is_signed() };
            let input = self.linker.preset(preset, output.class());
            let ty = if output.class() == Class::Wide { Type::U64 } else { Type::U32 };
            self.compute(Formula::copy(ty), output, &[input]);
        }
        Ok(())
    }

    /// Where a load lies in the kernel's arguments, if that is known now.
    fn argument(&mut self, address: &Operand<'a>, transfer: &Transfer) -> Option<usize> {
        let Operand::Address(parts) = address else { return None };
        let [Operand::Name(name) | Operand::Offset(name, _)] = parts[..] else { return None };
        let Ok(Symbol::Argument(start)) = self.symbol(name) else { return None };
        let start = start.checked_add_signed(transfer.offset.try_into().ok()?)?;
        let last = self.linker.signature.parameters.last()?;
        (start.checked_add(transfer.bytes())? <= last.offset + last.bytes).then_some(start)
    }

    fn store(&mut self, it: &mut Instruction<'a>, order: &Order) -> Lowered {
        let [to, from] = it.exactly()?;
        let (transfer, base) = self.transfer(it, to, order)?;
        let mut inputs = vec![base];
        for operand in elements(from, &transfer)? {
            inputs.push(self.input(operand, transfer.element)?);
        }
        self.emit(Action::Store(transfer), &[], &inputs);
        Ok(())
    }

    fn atomic(&mut self, it: &mut Instruction<'a>, order: &Order) -> Lowered {
        let (old, address, values) = match (it.opcode, it.operands) {
            ("atom", [old, address, values @ ..]) => (Some(old), address, values),
            ("red", [address, values @ ..]) => (None, address, values),
            _ => return Err("it needs an address and a value".into()),
        };
        let (transfer, base) = self.transfer(it, address, order)?;
        let (transfer, ty) = (Transfer { signals: true, ..transfer }, transfer.element);
        let operation = it.one_of(&[
            ("add", Integer::Add),
            ("min", Integer::Minimum),
            ("max", Integer::Maximum),
            ("and", Integer::And),
            ("or", Integer::Or),
            ("xor", Integer::Xor),
            ("exch", Integer::Replace),
            ("cas", Integer::ReplaceIfEqual),
            ("inc", Integer::Increment),
            ("dec", Integer::Decrement),
        ])?;
        let flush = !it.has("noftz") && ty == Type::F32;
        let float = |operation| Formula::Float(operation, ty, Style { flush, ..Style::default() });
        let formula = match operation {
            _ if is_whole(ty) => Formula::Integer(operation, ty),
            Integer::Add if ty.is_float() => float(Float::Add),
            Integer::Minimum | Integer::Maximum if ty.is_float() => {
                let greatest = operation == Integer::Maximum;
                float(Float::Extreme { greatest, keep_nan: false, xor_sign: false })
            }
            _ => Formula::Integer(operation, bits_of(ty)),
        };
        let single = Transfer { elements: 1, ..transfer };
        let (value, others) = match (values, operation == Integer::ReplaceIfEqual) {
            ([value], false) => (value, None),
            ([value, new], true) => (value, Some(self.input(new, ty)?)),
            _ => return Err("it has the wrong number of operands".into()),
        };
        // Each element of a vector is atomic by itself.
        for (index, value) in elements(value, &transfer)?.iter().enumerate() {
            let old =
                old.map(|old| self.output(&elements(old, &transfer)?[index], ty)).transpose()?;
            let inputs: Vec<_> = [base, self.input(value, ty)?].into_iter().chain(others).collect();
            let offset = single.offset.wrapping_add((index * ty.bytes()) as i64);
            self.emit(
                Action::Atomic(Transfer { offset, ..single }, formula),
                old.as_slice(),
                &inputs,
            );
        }
        Ok(())
    }

    fn is_in_space(&mut self, it: &mut Instruction<'a>) -> Lowered {
        let (is_constant, space, [to, address]) = (it.has("const"), self.space(it), it.exactly()?);
        let (to, address) = (self.output(to, Type::PRED)?, self.input(address, Type::U64)?);
        let [zero, windows] = [0, Space::Shared.window()].map(|it| self.constant(it, Type::U64));
        let holds = match space {
            _ if is_constant => self.is_constant(address),
            Space::Global | Space::Generic => {
                let inputs = [self.is_between(address, zero, windows), self.is_constant(address)];
                self.integer_value(Integer::Xor, Type::PRED, &inputs)
            }
            _ => {
                let [start, end] =
                    [0, 1 << 32].map(|at| self.constant(space.window() + at, Type::U64));
                self.is_between(address, start, end)
            }
        };
        self.compute(Formula::copy(Type::PRED), to, &[holds]);
        Ok(())
    }

    fn is_constant(&mut self, address: Register) -> Register {
        let Some((last, bytes)) = self.linker.module.last_constant else {
            return self.constant(0, Type::PRED);
        };
        let [start, last] =
            [0, last].map(|at| self.linker.preset(Preset::Variable(at), Class::Wide));
        let end = self.add_constant(last, bytes as u64, Type::U64);
        self.is_between(address, start, end)
    }

    fn is_between(&mut self, address: Register, start: Register, end: Register) -> Register {
        let ty = Type::U64;
        let inputs =
            [address, end].map(|it| self.integer_value(Integer::Subtract, ty, &[it, start]));
        self.value(Formula::Compare { test: Test::LESS, ty, flush: false }, Type::PRED, &inputs)
    }
}

fn order(it: &mut Instruction<'_>) -> Order {
    let both = it.has("acq_rel");
    let (releases, acquires) = (both || it.has("release"), both || it.has("acquire"));
    it.has_any(&["weak", "mmio"]);
    it.has_any(&["cta", "cluster", "gpu"]);
    let signals = it.has_any(&["volatile", "relaxed"]) || releases || acquires;
    Order { releases, acquires, signals, is_system_wide: it.has("sys") }
}

pub(super) fn skip_cache_hints(it: &mut Instruction<'_>) {
    if it.has("L2::cache_hint")
        && let [operands @ .., _policy] = it.operands
    {
        it.operands = operands;
    }
    let is_hint = |word: &str| {
        matches!(word, "ca" | "cg" | "cs" | "lu" | "cv" | "wb" | "wt" | "nc")
            || word.starts_with("L1")
            || word.starts_with("L2")
    };
    while it.take(|word| is_hint(word).then_some(())).is_some() {}
}

fn elements<'o, 'a>(operand: &'o Operand<'a>, transfer: &Transfer) -> Lowered<&'o [Operand<'a>]> {
    let elements = match operand {
        Operand::Vector(elements) => elements,
        _ => std::slice::from_ref(operand),
    };
    if elements.len() != usize::from(transfer.elements) {
        return Err(format!("it moves {} values, not {}", transfer.elements, elements.len()));
    }
    Ok(elements)
}
