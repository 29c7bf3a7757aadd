//! Branches, calls, and what threads do together.

use std::ops::Range;

use super::Item;
use super::function::Builder;
use super::instruction::{Instruction, Lowered, is_whole, is_word};
use super::names::Symbol;
use crate::driver::sim::interpreter::code::{
    Action, Barrier, Call, Callee, Collective, Shuffle, Tally,
};
use crate::driver::sim::interpreter::math::{Formula, Integer};
use crate::driver::sim::interpreter::registers::{Class, Register};
use crate::ptx::Type;
use crate::ptx::syntax::{Number, Operand};

const U32: Type = Type::U32;

impl<'a> Builder<'_, 'a> {
    /// Returns whether the instruction is of this kind.
    pub fn control(&mut self, it: &mut Instruction<'a>) -> Lowered<bool> {
        if matches!(it.opcode, "bra" | "brx" | "call" | "ret") {
            it.has("uni");
        }
        let opcode = it.opcode;
        match opcode {
            "bra" => {
                let [Operand::Name(label)] = it.operands else {
                    return Err("it needs a label".into());
                };
                let target = self.label(label)?;
                self.emit(Action::Branch(target), &[], &[]);
            }
            "brx" if it.has("idx") => self.switch(it)?,
            "call" => self.call(it)?,
            "ret" => self.leave(),
            "exit" => self.emit(Action::Exit, &[], &[]),
            "trap" | "brkpt" => self.emit(Action::Trap, &[], &[]),
            "nanosleep" => {
                it.ty(is_word)?;
                self.emit(Action::Sleep, &[], &[]);
            }
            // These tune or measure what the simulator does not have.
            "pmevent" | "griddepcontrol" | "setmaxnreg" => it.ignore_modifiers(),
            "alloca" | "stacksave" | "stackrestore" => self.stack(it)?,
            "activemask" => {
                let (ty, [to]) = (it.ty(is_word)?, it.exactly()?);
                let output = self.output(to, ty)?;
                self.emit(Action::ActiveMask, &[output], &[]);
            }
            "bar" if it.has("warp") => self.collective(it)?,
            "bar" | "barrier" => self.barrier(it)?,
            "shfl" | "vote" | "match" | "redux" | "elect" => self.collective(it)?,
            _ => return Ok(false),
        }
        Ok(true)
    }

    pub fn leave(&mut self) {
        for (register, ty, offset) in self.register_results.clone() {
            self.store_in_frame(register, ty, offset);
        }
        self.emit(if self.is_kernel { Action::Exit } else { Action::Return }, &[], &[]);
    }

    fn stack(&mut self, it: &mut Instruction<'a>) -> Lowered {
        let ty = it.ty(is_whole)?;
        match (it.opcode, it.operands) {
            ("stacksave", [to]) => {
                let output = self.output(to, ty)?;
                self.emit(Action::StackTop, &[output], &[]);
            }
            ("stackrestore", [top]) => {
                let top = self.input(top, ty)?;
                self.emit(Action::SetStackTop, &[], &[top]);
            }
            ("alloca", [to, bytes, rest @ ..]) => {
                let align = match rest {
                    &[Operand::Number(Number::Integer(align @ 16..))] => align.cast_unsigned(),
                    _ => 16,
                };
                let (output, bytes) = (self.output(to, ty)?, self.input(bytes, ty)?);
                let top = self.temporary(ty);
                self.emit(Action::StackTop, &[top], &[]);
                let inputs =
                    [self.add_constant(top, align - 1, ty), self.constant(!(align - 1), ty)];
                let start = self.integer_value(Integer::And, ty, &inputs);
                let end = self.integer_value(Integer::Add, ty, &[start, bytes]);
                self.emit(Action::SetStackTop, &[], &[end]);
                self.compute(Formula::copy(ty), output, &[start]);
            }
            _ => return Err("the operands do not fit it".into()),
        }
        Ok(())
    }

    fn switch(&mut self, it: &Instruction<'a>) -> Lowered {
        let wrong = || "it needs an index and a list of targets".to_string();
        let [index, Operand::Name(list)] = it.operands else { return Err(wrong()) };
        let Symbol::Targets(labels) = self.symbol(list)? else { return Err(wrong()) };
        let targets = labels.iter().map(|label| self.label(label)).collect::<Lowered<_>>()?;
        let index = self.input(index, U32)?;
        self.emit(Action::Switch(targets), &[], &[index]);
        Ok(())
    }

    fn call(&mut self, it: &Instruction<'a>) -> Lowered {
        let (results, rest) = match it.operands {
            [Operand::List(results), rest @ ..] => (&results[..], rest),
            rest => (&[][..], rest),
        };
        let (name, arguments) = match rest {
            [Operand::Name(name), Operand::List(arguments), ..] => (*name, &arguments[..]),
            // To the parser, `(1)` is a number.
            [Operand::Name(name), number @ Operand::Number(_), ..] => {
                (*name, std::slice::from_ref(number))
            }
            [Operand::Name(name), ..] => (*name, &[][..]),
            _ => return Err("it needs a function".into()),
        };
        let (callee, pointer) = self.callee(name)?;
        self.linker.module.count_work(arguments.len() + results.len());

        let (frame_used, mut loads) = (self.frame_used, Vec::new());
        let mut call = Call { callee, arguments: Vec::new(), results: Vec::new() };
        for operand in arguments {
            let (place, value) = self.slot(operand)?;
            if let Some((register, ty)) = value {
                self.store_in_frame(register, ty, place.start);
            }
            call.arguments.push(place);
        }
        for operand in results {
            let (place, value) = self.slot(operand)?;
            if let Some((_, ty)) = value {
                loads.push((self.output(operand, ty)?, ty, place.start));
            }
            call.results.push(place);
        }
        self.emit(Action::Call(Box::new(call)), &[], pointer.as_slice());
        for (register, ty, offset) in loads {
            self.load_from_frame(register, ty, offset);
        }
        self.frame_used = frame_used;
        Ok(())
    }

    /// Also gives the register that points to it, if one does.
    fn callee(&mut self, name: &'a str) -> Lowered<(Callee, Option<Register>)> {
        let module = self.linker.module;
        let Symbol::Item(Item::Function(id)) = self.symbol(name)? else {
            self.linker.reach_tables();
            return Ok((Callee::Pointer, Some(self.output(&Operand::Name(name), Type::U64)?)));
        };
        let function = &module.syntax.functions[id];
        let callee = match name {
            _ if function.is_kernel => return Err(format!("`{name}` is a kernel")),
            _ if function.body.is_some() => Callee::Function(self.linker.reach(id)),
            "vprintf" => Callee::Print,
            "__assertfail" => Callee::FailAssertion,
            "malloc" => Callee::Allocate,
            "free" => Callee::Free,
            _ if name.starts_with("cuda") || name.starts_with("__cudaCDP") => {
                return Err(format!("the simulator has no dynamic parallelism (`{name}`)"));
            }
            _ => return Err(format!("`{name}` is not defined in this module")),
        };
        Ok((callee, None))
    }

    /// The place in the frame of an argument or a result. A register or a number is given one.
    #[expect(clippy::type_complexity)]
    fn slot(&mut self, operand: &Operand<'a>) -> Lowered<(Range<usize>, Option<(Register, Type)>)> {
        let (register, ty) = match *operand {
            Operand::Name(name) => match self.symbol(name)? {
                Symbol::Frame(start, end) => return Ok((start..end, None)),
                Symbol::Register(register, ty) => (register, ty),
                _ => return Err(format!("`{name}` cannot be passed to a function")),
            },
            _ => (self.input(operand, Type::U64)?, Type::U64),
        };
        Ok((self.reserve(ty.bytes(), ty.bytes())?, Some((register, ty))))
    }

    fn barrier(&mut self, it: &mut Instruction<'a>) -> Lowered {
        if it.has("cluster") {
            return Err("the simulator has no clusters".into());
        }
        it.has("cta");
        let is_aligned = it.has("aligned") || it.opcode == "bar";
        let (mut outputs, mut operands, mut reduction) = (Vec::new(), it.operands, None);
        let mut predicate = self.constant(0, Type::PRED);
        let waits = if it.has("red")
            && let [to, rest @ .., last] = operands
        {
            let tallies = [("popc", Tally::Count), ("and", Tally::All), ("or", Tally::Any)];
            reduction = Some(it.one_of(&tallies)?);
            outputs.push(self.output(to, it.ty(|ty| ty == U32 || ty == Type::PRED)?)?);
            (operands, predicate) = (rest, self.input(last, Type::PRED)?);
            true
        } else {
            it.one_of(&[("sync", true), ("arrive", false)])?
        };
        let (number, threads) = match operands {
            [number] => (self.input(number, U32)?, self.constant(0, U32)),
            [number, threads] => (self.input(number, U32)?, self.input(threads, U32)?),
            _ => return Err("it needs a barrier's number".into()),
        };
        let barrier =
            Barrier { waits, is_syncthreads: is_aligned && operands.len() == 1, reduction };
        self.emit(Action::Barrier(barrier), &outputs, &[number, threads, predicate]);
        Ok(())
    }

    fn narrowed(&mut self, register: Register) -> Register {
        match register.class() {
            Class::Narrow => register,
            _ => self.value(Formula::copy(U32), U32, &[register]),
        }
    }

    fn collective(&mut self, it: &mut Instruction<'a>) -> Lowered {
        // The forms from before Volta act on whichever lanes are there.
        let (members, operands) = match (it.has("sync"), it.operands) {
            (true, [operands @ .., members]) => (self.input(members, U32)?, operands),
            (_, operands) => {
                let members = self.temporary(U32);
                self.emit(Action::ActiveMask, &[members], &[]);
                (members, operands)
            }
        };
        let members = self.narrowed(members);
        let opcode = it.opcode;
        let (collective, result, types) = match opcode {
            "bar" => {
                self.emit(Action::Collective(Collective::Sync), &[], &[members, members]);
                return Ok(());
            }
            "elect" => (Collective::Elect, U32, Vec::new()),
            "shfl" => {
                let modes = [
                    ("up", Shuffle::Up),
                    ("down", Shuffle::Down),
                    ("bfly", Shuffle::Butterfly),
                    ("idx", Shuffle::Index),
                ];
                (Collective::Shuffle(it.one_of(&modes)?), it.ty(is_word)?, vec![U32; 3])
            }
            "vote" if it.has("ballot") => (Collective::Ballot, it.ty(is_word)?, vec![Type::PRED]),
            "vote" => {
                let tallies = [("all", Tally::All), ("any", Tally::Any), ("uni", Tally::Same)];
                let vote = Collective::Vote(it.one_of(&tallies)?);
                (vote, it.ty(|ty| ty == Type::PRED)?, vec![Type::PRED])
            }
            "match" => {
                let modes = [("any", Collective::MatchAny), ("all", Collective::MatchAll)];
                (it.one_of(&modes)?, U32, vec![it.ty(is_whole)?])
            }
            _ => {
                let operation = it.one_of(&[
                    ("add", Integer::Add),
                    ("min", Integer::Minimum),
                    ("max", Integer::Maximum),
                    ("and", Integer::And),
                    ("or", Integer::Or),
                    ("xor", Integer::Xor),
                ])?;
                let ty = it.ty(is_word)?;
                (Collective::Reduce(Formula::Integer(operation, ty)), ty, vec![ty])
            }
        };
        if operands.len() != 1 + types.len() {
            return Err(it.wrong_count(2 + types.len()));
        }
        let mut inputs = vec![members];
        for (operand, ty) in operands[1..].iter().zip(types) {
            let input = self.input(operand, ty)?;
            inputs.push(if ty.bytes() == 4 { self.narrowed(input) } else { input });
        }
        inputs.resize(inputs.len().max(2), members);
        let outputs = self.outputs(&operands[0], result)?;
        self.emit(Action::Collective(collective), &outputs, &inputs);
        Ok(())
    }
}
