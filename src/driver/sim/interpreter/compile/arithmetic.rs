//! Instructions that compute registers from registers.

use smallvec::SmallVec;

use super::function::Builder;
use super::instruction::{Instruction, Lowered, bits_of, is_data, is_integer, is_whole, is_word};
use crate::driver::sim::interpreter::code::Action;
use crate::driver::sim::interpreter::math::{Float, Formula, Integer, Part, Permute, Style, Test};
use crate::driver::sim::interpreter::registers::Register;
use crate::ptx::syntax::Operand;
use crate::ptx::{Kind, Type};

const U32: Type = Type::U32;
const PRED: Type = Type::PRED;

impl<'a> Builder<'_, 'a> {
    /// Returns whether the instruction is of this kind.
    pub fn arithmetic(&mut self, it: &mut Instruction<'a>) -> Lowered<bool> {
        let opcode = it.opcode;
        match opcode {
            "mov" => self.mov(it)?,
            "cvt" if it.has("pack") => self.pack(it)?,
            "cvt" => self.convert(it)?,
            "setp" | "set" => self.compare(it)?,
            "selp" => {
                let ty = it.ty(is_data)?;
                self.apply(
                    it,
                    Formula::Integer(Integer::Select, bits_of(ty)),
                    ty,
                    &[ty, ty, PRED],
                )?;
            }
            "slct" => {
                let ty = it.ty(is_data)?;
                let by = it.ty(|ty| ty == Type::S32 || ty == Type::F32)?;
                let (output, inputs) = self.operands(it, ty, &[ty, ty, by])?;
                let test = Test { less: false, equal: true, greater: true, unordered: false };
                let compare = Formula::Compare { test, ty: by, flush: it.has("ftz") };
                let zero = self.constant(0, by);
                let holds = self.value(compare, PRED, &[inputs[2], zero]);
                let select = Formula::Integer(Integer::Select, bits_of(ty));
                self.compute(select, output, &[inputs[0], inputs[1], holds]);
            }
            _ if it.is_float() => return self.float(it),
            "addc" | "subc" | "madc" => self.carrying(it)?,
            "add" | "sub" | "mad" if it.has("cc") => self.carrying(it)?,
            _ => return Ok(self.integer(it)? || self.bitwise(it)?),
        }
        Ok(true)
    }

    pub fn operands(
        &mut self,
        it: &Instruction<'a>,
        output: Type,
        inputs: &[Type],
    ) -> Lowered<(Register, SmallVec<Register, 4>)> {
        if it.operands.len() != 1 + inputs.len() {
            return Err(it.wrong_count(1 + inputs.len()));
        }
        let inputs = it.operands[1..].iter().zip(inputs);
        let inputs =
            inputs.map(|(operand, &ty)| self.input(operand, ty)).collect::<Lowered<_>>()?;
        Ok((self.output(&it.operands[0], output)?, inputs))
    }

    pub fn apply(
        &mut self,
        it: &Instruction<'a>,
        formula: Formula,
        to: Type,
        from: &[Type],
    ) -> Lowered {
        let (output, inputs) = self.operands(it, to, from)?;
        self.compute(formula, output, &inputs);
        Ok(())
    }

    fn mov(&mut self, it: &mut Instruction<'a>) -> Lowered {
        let ty = it.ty(|_| true)?;
        let part = |parts: &[Operand<'_>]| match (parts.len(), ty.bytes()) {
            (count @ (2 | 4), bytes) if bytes >= count => {
                Ok(Type::new(Kind::Unsigned, (8 * bytes / count) as u8))
            }
            _ => Err("the vector does not fit the type".to_string()),
        };
        match it.exactly()? {
            [whole, Operand::Vector(parts)] => {
                let part = part(parts)?;
                let inputs = parts.iter().map(|operand| self.input(operand, part));
                let inputs = inputs.collect::<Lowered<Vec<_>>>()?;
                let output = self.output(whole, ty)?;
                self.compute(Formula::Integer(Integer::Pack, part), output, &inputs);
            }
            [Operand::Vector(parts), whole] => {
                let (part, whole) = (part(parts)?, self.input(whole, ty)?);
                let from = Type { kind: Kind::Unsigned, ..bits_of(ty) };
                for (index, operand) in parts.iter().enumerate() {
                    let output = self.output(operand, part)?;
                    if index == 0 {
                        let style = Style::default();
                        self.compute(Formula::Convert { to: part, from, style }, output, &[whole]);
                    } else if parts.len() == 2 {
                        self.compute(Formula::Integer(Integer::Upper, from), output, &[whole]);
                    } else {
                        let inputs = [whole, self.constant(index as u64 * part.bits as u64, U32)];
                        self.compute(Formula::Integer(Integer::ShiftRight, from), output, &inputs);
                    }
                }
            }
            _ => self.apply(it, Formula::copy(bits_of(ty)), ty, &[ty])?,
        }
        Ok(())
    }

    fn compare(&mut self, it: &mut Instruction<'a>) -> Lowered {
        let test = it.take(test_named).ok_or("it needs a comparison such as `.lt`")?;
        let join = it.choice(&[("and", Integer::And), ("or", Integer::Or), ("xor", Integer::Xor)]);
        let result = if it.opcode == "set" { it.ty(is_data)? } else { PRED };
        let ty = it.ty(is_data)?;
        let formula =
            Formula::Compare { test, ty: Type { pair: false, ..ty }, flush: it.has("ftz") };
        let (to, a, b, join) = match (it.operands, join) {
            ([to, a, b], None) => (to, a, b, None),
            ([to, a, b, c], Some(join)) => (to, a, b, Some((join, self.input(c, PRED)?))),
            _ => return Err(it.wrong_count(3 + usize::from(join.is_some()))),
        };
        let (outputs, inputs) =
            (self.outputs(to, result)?, [self.input(a, ty)?, self.input(b, ty)?]);
        if let (&[output], None, PRED) = (&outputs[..], join, result) {
            self.compute(formula, output, &inputs);
            return Ok(());
        }

        // The second outcome is for the upper halves of pairs, and otherwise the first's opposite.
        let first = self.value(formula, PRED, &inputs);
        let mut outcomes = vec![first];
        if ty.pair {
            let upper = Formula::Integer(Integer::Upper, bits_of(ty));
            let uppers = inputs.map(|input| self.value(upper, U32, &[input]));
            outcomes.push(self.value(formula, PRED, &uppers));
        } else if outputs.len() == 2 {
            outcomes.push(self.value(Formula::Integer(Integer::Not, PRED), PRED, &[first]));
        }
        if let Some((join, other)) = join {
            for outcome in &mut outcomes {
                *outcome = self.value(Formula::Integer(join, PRED), PRED, &[*outcome, other]);
            }
        }
        if result == PRED {
            for (output, outcome) in outputs.into_iter().zip(outcomes) {
                self.compute(Formula::copy(PRED), output, &[outcome]);
            }
            return Ok(());
        }

        let part =
            if ty.pair { Type::new(result.kind, 16) } else { Type { pair: false, ..result } };
        let to_part = Formula::Convert { to: part, from: U32, style: Style::default() };
        let truth = if part.is_float() { to_part.evaluate([1, 0, 0, 0]).0 } else { u64::MAX };
        let [yes, no] = [truth, 0].map(|bits| self.constant(bits, part));
        let select = Formula::Integer(Integer::Select, bits_of(part));
        let parts: Vec<_> =
            outcomes.into_iter().map(|holds| self.value(select, part, &[yes, no, holds])).collect();
        self.compute(Formula::Integer(Integer::Pack, bits_of(part)), outputs[0], &parts);
        Ok(())
    }

    fn float(&mut self, it: &mut Instruction<'a>) -> Lowered<bool> {
        let opcode = it.opcode;
        let (operation, inputs) = match opcode {
            "add" => (Float::Add, 2),
            "sub" => (Float::Subtract, 2),
            "mul" => (Float::Multiply, 2),
            "fma" | "mad" => (Float::MultiplyAdd, 3),
            "div" if it.has("approx") => (Float::DivideQuickly, 2),
            "div" => (Float::Divide, 2),
            "rcp" => (Float::Reciprocal, 1),
            "sqrt" => (Float::Root, 1),
            "rsqrt" => (Float::ReciprocalRoot, 1),
            "abs" => (Float::Absolute, 1),
            "neg" => (Float::Negate, 1),
            "copysign" => (Float::CopySign, 2),
            "min" | "max" => {
                let (keep_nan, xor_sign) = (it.has("NaN"), it.has("xorsign") && it.has("abs"));
                (Float::Extreme { greatest: it.opcode == "max", keep_nan, xor_sign }, 2)
            }
            "sin" => (Float::Sine, 1),
            "cos" => (Float::Cosine, 1),
            "lg2" => (Float::Log2, 1),
            "ex2" => (Float::Exp2, 1),
            "tanh" => (Float::Tanh, 1),
            "testp" => (it.take(class_named).ok_or("it needs a class such as `.finite`")?, 1),
            _ => return Ok(false),
        };
        let (ty, style) = (it.ty(Type::is_float)?, it.style());
        let is_coarse = it.has_any(&["approx", "full"]) && style.flush && ty == Type::F64;
        let (operation, output) = match operation {
            Float::Reciprocal if is_coarse => (Float::CoarseReciprocal, ty),
            Float::ReciprocalRoot if is_coarse => (Float::CoarseReciprocalRoot, ty),
            Float::Is { .. } => (operation, PRED),
            _ => (operation, ty),
        };
        let formula = Formula::Float(operation, ty, style);
        if matches!(operation, Float::Extreme { .. }) && it.operands.len() == 4 {
            let (output, mut inputs) = self.operands(it, ty, &[ty; 3])?;
            if it.has("abs") {
                let absolute = Formula::Float(Float::Absolute, ty, style);
                inputs.iter_mut().for_each(|input| *input = self.value(absolute, ty, &[*input]));
            }
            let first = self.value(formula, ty, &inputs[..2]);
            self.compute(formula, output, &[first, inputs[2]]);
        } else {
            self.apply(it, formula, output, &[ty; 3][..inputs])?;
        }
        Ok(true)
    }

    /// `add.cc`, `addc` and their kin.
    fn carrying(&mut self, it: &mut Instruction<'a>) -> Lowered {
        let (ty, takes_carry) = (it.ty(is_whole)?, it.opcode.ends_with('c'));
        let (output, terms) = if it.opcode.starts_with("mad") {
            let part = it.one_of(&[("lo", Part::Low), ("hi", Part::High)])?;
            let (output, inputs) = self.operands(it, ty, &[ty; 3])?;
            let multiply = Formula::Integer(Integer::Multiply(part), ty);
            (output, [self.value(multiply, ty, &inputs[..2]), inputs[2]])
        } else {
            let (output, inputs) = self.operands(it, ty, &[ty; 2])?;
            (output, [inputs[0], inputs[1]])
        };
        let subtract = it.opcode.starts_with("sub");
        let carry = if takes_carry { self.carry } else { self.constant(subtract.into(), PRED) };
        let outputs = [output, self.carry];
        let outputs = &outputs[..1 + usize::from(!takes_carry || it.has("cc"))];
        let action = Action::Scalar(Formula::Integer(Integer::Carrying { subtract }, ty));
        self.emit(action, outputs, &[terms[0], terms[1], carry]);
        Ok(())
    }

    fn integer(&mut self, it: &mut Instruction<'a>) -> Lowered<bool> {
        let opcode = it.opcode;
        let (operation, inputs) = match opcode {
            "mul" | "mad" | "mul24" | "mad24" => return self.multiply(it).map(|()| true),
            "dp4a" | "dp2a" => {
                let (a, b) = (it.ty(is_word)?, it.ty(is_word)?);
                let (bits, first_byte) = match it.opcode {
                    "dp4a" => (8, 0),
                    _ => (16, it.one_of(&[("lo", 0), ("hi", 2)])?),
                };
                let operation = Integer::Dot { signed_bytes: b.is_signed(), first_byte };
                self.apply(it, Formula::Integer(operation, Type::new(a.kind, bits)), a, &[a; 3])?;
                return Ok(true);
            }
            "add" if it.has("sat") => (Integer::AddSaturating, 2),
            "sub" if it.has("sat") => (Integer::SubtractSaturating, 2),
            "add" => (Integer::Add, 2),
            "sub" => (Integer::Subtract, 2),
            "sad" => (Integer::AddDistance, 3),
            "div" => (Integer::Divide, 2),
            "rem" => (Integer::Remainder, 2),
            "abs" => (Integer::Absolute, 1),
            "neg" => (Integer::Negate, 1),
            "min" => (Integer::Minimum, 2),
            "max" => (Integer::Maximum, 2),
            _ => return Ok(false),
        };
        let ty = it.ty(is_integer)?;
        let (output, inputs) = self.operands(it, ty, &[ty; 3][..inputs])?;
        if it.has("relu") {
            let inputs =
                [self.value(Formula::Integer(operation, ty), ty, &inputs), self.constant(0, ty)];
            self.compute(Formula::Integer(Integer::Maximum, ty), output, &inputs);
        } else {
            self.compute(Formula::Integer(operation, ty), output, &inputs);
        }
        Ok(true)
    }

    fn multiply(&mut self, it: &mut Instruction<'a>) -> Lowered {
        let part = match it.opcode.ends_with("24") {
            true => it.one_of(&[("lo", Part::Low24), ("hi", Part::High24)])?,
            false => it.one_of(&[("lo", Part::Low), ("hi", Part::High), ("wide", Part::Whole)])?,
        };
        let ty = it.ty(|ty| is_whole(ty) && (part != Part::Whole || ty.bits < 64))?;
        let result = if part == Part::Whole { Type::new(ty.kind, 2 * ty.bits) } else { ty };
        let multiply = Formula::Integer(Integer::Multiply(part), ty);
        if it.opcode.starts_with("mul") {
            return self.apply(it, multiply, result, &[ty, ty]);
        }
        // The manual has `mad.hi.sat` saturate, but on a GPU it wraps.
        let add =
            if it.has("sat") && part != Part::High { Integer::AddSaturating } else { Integer::Add };
        if (part, add) == (Part::Low, Integer::Add) {
            return self.apply(it, Formula::Integer(Integer::MultiplyAdd(part), ty), ty, &[ty; 3]);
        }
        let (output, inputs) = self.operands(it, result, &[ty, ty, result])?;
        let product = self.value(multiply, result, &inputs[..2]);
        self.compute(Formula::Integer(add, result), output, &[product, inputs[2]]);
        Ok(())
    }

    fn bitwise(&mut self, it: &mut Instruction<'a>) -> Lowered<bool> {
        let is_logical: fn(Type) -> bool = |ty| is_whole(ty) || ty == PRED;
        // Inputs of the instruction's type come first, and then 32-bit counts.
        let (operation, is_allowed, typed, counts) = match it.opcode {
            "and" => (Integer::And, is_logical, 2, 0),
            "or" => (Integer::Or, is_logical, 2, 0),
            "xor" => (Integer::Xor, is_logical, 2, 0),
            "not" => (Integer::Not, is_logical, 1, 0),
            "cnot" => (Integer::IsZero, is_whole as _, 1, 0),
            "lop3" if it.operands.len() == 6 => return self.logic_and_test(it).map(|()| true),
            "lop3" => (Integer::Logic, is_word as _, 3, 1),
            "shl" => (Integer::ShiftLeft, is_whole as _, 1, 1),
            "shr" => (Integer::ShiftRight, is_whole as _, 1, 1),
            "shf" => {
                let left = it.one_of(&[("l", true), ("r", false)])?;
                (Integer::Funnel { left, clamp: it.clamps()? }, is_word as _, 2, 1)
            }
            "popc" => (Integer::CountOnes, is_whole as _, 1, 0),
            "clz" => (Integer::LeadingZeros, is_whole as _, 1, 0),
            "brev" => (Integer::Reverse, is_whole as _, 1, 0),
            "bfind" => (Integer::HighestBit { as_shift: it.has("shiftamt") }, is_whole as _, 1, 0),
            "fns" => (Integer::NthBit, is_word as _, 1, 2),
            "bfe" => (Integer::ExtractField, is_whole as _, 1, 2),
            "bfi" => (Integer::InsertField, is_whole as _, 2, 2),
            "bmsk" => (Integer::FieldMask { clamp: it.clamps()? }, is_word as _, 0, 2),
            "szext" => (Integer::Extend { clamp: it.clamps()? }, is_word as _, 1, 1),
            "prmt" => {
                let mode = it.choice(&[
                    ("f4e", Permute::Forward),
                    ("b4e", Permute::Backward),
                    ("rc8", Permute::Replicate8),
                    ("ecl", Permute::ClampLeft),
                    ("ecr", Permute::ClampRight),
                    ("rc16", Permute::Replicate16),
                ]);
                (Integer::Permute(mode.unwrap_or(Permute::Nibbles)), is_word as _, 2, 1)
            }
            _ => return Ok(false),
        };
        let ty = it.ty(is_allowed)?;
        let output = if matches!(it.opcode, "popc" | "clz" | "bfind") { U32 } else { ty };
        let inputs = [ty, ty, ty, U32, U32];
        self.apply(it, Formula::Integer(operation, ty), output, &inputs[3 - typed..3 + counts])?;
        Ok(true)
    }

    /// `lop3.or d|p, a, b, c, table, q`
    fn logic_and_test(&mut self, it: &mut Instruction<'a>) -> Lowered {
        let (join, ty) =
            (it.one_of(&[("or", Integer::Or), ("and", Integer::And)])?, it.ty(is_word)?);
        let [to, words @ .., other] = it.exactly::<6>()?;
        let words = words.iter().map(|word| self.input(word, ty)).collect::<Lowered<Vec<_>>>()?;
        let (outputs, other) = (self.outputs(to, ty)?, self.input(other, PRED)?);
        self.compute(Formula::Integer(Integer::Logic, ty), outputs[0], &words);
        let inputs = [self.constant(0, ty), outputs[0]];
        let holds =
            self.value(Formula::Compare { test: Test::LESS, ty: U32, flush: false }, PRED, &inputs);
        let &predicate = outputs.get(1).ok_or("it needs a predicate for its second result")?;
        self.compute(Formula::Integer(join, PRED), predicate, &[holds, other]);
        Ok(())
    }
}

pub(super) fn test_named(name: &str) -> Option<Test> {
    let (name, unordered) = name.strip_suffix('u').map_or((name, false), |name| (name, true));
    let (less, equal, greater) = match name {
        "eq" => (false, true, false),
        "ne" => (true, false, true),
        "lt" | "lo" => (true, false, false),
        "le" | "ls" => (true, true, false),
        "gt" | "hi" => (false, false, true),
        "ge" | "hs" => (false, true, true),
        "num" => (true, true, true),
        "nan" => (false, false, false),
        _ => return None,
    };
    Some(Test { less, equal, greater, unordered: unordered || name == "nan" })
}

fn class_named(name: &str) -> Option<Float> {
    let (nan, infinite, subnormal, normal) = match name {
        "finite" => (false, false, true, true),
        "infinite" => (false, true, false, false),
        "number" => (false, true, true, true),
        "notanumber" => (true, false, false, false),
        "normal" => (false, false, false, true),
        "subnormal" => (false, false, true, false),
        _ => return None,
    };
    Some(Float::Is { nan, infinite, subnormal, normal })
}
