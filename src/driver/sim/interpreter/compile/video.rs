//! Instructions on the bytes and halves of a word: the video family and `cvt.pack`.

use super::arithmetic::test_named;
use super::function::Builder;
use super::instruction::{Instruction, Lowered, is_word};
use crate::driver::sim::interpreter::math::{Finish, Formula, Integer, Pairwise, Permute, Video};
use crate::driver::sim::interpreter::registers::Register;
use crate::ptx::Type;
use crate::ptx::syntax::Operand;

const U32: Type = Type::U32;

/// An operand such as `-a.b1` or `a.h32`.
struct Selected<'a> {
    operand: Operand<'a>,
    is_negated: bool,
    /// The width of the pieces that `places` counts.
    bits: u8,
    /// From the lowest. Empty if it has no selector.
    places: Vec<u8>,
}

impl<'a> Builder<'_, 'a> {
    /// Returns whether the instruction is of this kind.
    pub fn video(&mut self, it: &mut Instruction<'a>) -> Lowered<bool> {
        let opcode = it.opcode;
        let (name, bits) = match (opcode.strip_suffix('2'), opcode.strip_suffix('4')) {
            (Some(name), _) => (name, 16),
            (_, Some(name)) => (name, 8),
            _ => (opcode, 32),
        };
        let mut operation = match (name, bits) {
            ("vadd", _) => Pairwise::Add,
            ("vsub", _) => Pairwise::Subtract,
            ("vavrg", _) => Pairwise::Average,
            ("vabsdiff", _) => Pairwise::Distance,
            ("vmin", _) => Pairwise::Minimum,
            ("vmax", _) => Pairwise::Maximum,
            ("vset", _) => Pairwise::Compare(it.take(test_named).ok_or("it needs a comparison")?),
            ("vshl" | "vshr", 32) => Pairwise::Shift { left: name == "vshl", clamp: it.clamps()? },
            // Completed below, from the signs of its operands.
            ("vmad", 32) => Pairwise::Add,
            _ => return Ok(false),
        };
        let result = if name == "vset" { U32 } else { it.ty(is_word)? };
        let types = [result, it.ty(is_word)?, it.ty(is_word)?];
        let mut signed = types.map(Type::is_signed);

        let operands = it.operands.iter().map(selected).collect::<Lowered<Vec<_>>>()?;
        let (to, a, b, c) = match &operands[..] {
            [to, a, b] => (to, a, b, None),
            [to, a, b, c] => (to, a, b, Some(c)),
            _ => return Err(it.wrong_count(4)),
        };
        if name == "vmad" {
            let (negate_product, negate_c) =
                (a.is_negated != b.is_negated, c.is_some_and(|c| c.is_negated));
            let shift = it.choice(&[("shr7", 7), ("shr15", 15)]).unwrap_or(0);
            let plus_one = it.has("po");
            operation = Pairwise::MultiplyAdd { negate_product, negate_c, plus_one, shift };
            signed[0] = signed[1] || signed[2] || negate_product || negate_c;
        }

        let words = [self.input(&a.operand, U32)?, self.input(&b.operand, U32)?];
        let [a, b] = [(0, a), (1, b)].map(|(index, selector)| match selector.places[..] {
            [] => words[index],
            [place] => self.piece(words[index], types[1 + index], selector.bits, place),
            _ => self.rearranged(words, selector),
        });
        let c = c.map_or(Ok(a), |c| self.input(&c.operand, U32))?;
        let finish = finish(it, to, bits)?;
        let video = Video { operation, bits, signed, saturate: it.has("sat"), finish };
        let output = self.output(&to.operand, U32)?;
        self.compute(Formula::Video(video), output, &[a, b, c]);
        Ok(true)
    }

    fn piece(&mut self, word: Register, ty: Type, bits: u8, place: u8) -> Register {
        let [start, len] = [bits * place, bits].map(|it| self.constant(it.into(), U32));
        self.value(Formula::Integer(Integer::ExtractField, ty), ty, &[word, start, len])
    }

    fn rearranged(&mut self, [a, b]: [Register; 2], selector: &Selected<'_>) -> Register {
        let size = selector.bits / 8;
        let bytes = selector.places.iter().flat_map(|place| place * size..(place + 1) * size);
        let nibbles = bytes.rev().fold(0, |all, byte| all << 4 | u64::from(byte));
        let inputs = [a, b, self.constant(nibbles, U32)];
        self.value(Formula::Integer(Integer::Permute(Permute::Nibbles), U32), U32, &inputs)
    }

    /// `cvt.pack`: clamps `a` and `b`, and shifts them into `c` from below.
    pub fn pack(&mut self, it: &mut Instruction<'a>) -> Lowered {
        let to = it.take(|word| {
            let bits = word.strip_prefix(['u', 's'])?.parse().ok()?;
            matches!(bits, 2u64 | 4 | 8 | 16).then_some((word.starts_with('s'), bits))
        });
        let (signed, bits) = to.ok_or("it needs a type of 2, 4, 8 or 16 bits")?;
        it.ty(|ty| ty == Type::S32)?;
        it.has("sat");
        it.has("b32");
        let (to, a, b, mut packed) = match it.operands {
            [to, a, b] => (to, a, b, self.constant(0, U32)),
            [to, a, b, c] => (to, a, b, self.input(c, U32)?),
            _ => return Err(it.wrong_count(4)),
        };
        let greatest: u64 = (1 << (bits - u64::from(signed))) - 1;
        let [least, greatest, bits, zero] = [if signed { !greatest } else { 0 }, greatest, bits, 0]
            .map(|value| self.constant(value, U32));
        for operand in [a, b] {
            let value = self.input(operand, U32)?;
            let mut apply = |operation, inputs: &[Register]| {
                self.value(Formula::Integer(operation, Type::S32), U32, inputs)
            };
            let value = apply(Integer::Maximum, &[value, least]);
            let value = apply(Integer::Minimum, &[value, greatest]);
            let shifted = apply(Integer::ShiftLeft, &[packed, bits]);
            packed = apply(Integer::InsertField, &[value, shifted, zero, bits]);
        }
        let output = self.output(to, U32)?;
        self.compute(Formula::copy(U32), output, &[packed]);
        Ok(())
    }
}

fn finish(it: &mut Instruction<'_>, to: &Selected<'_>, bits: u8) -> Lowered<Finish> {
    if to.places.iter().any(|place| place * to.bits >= 32) {
        return Err("the result has no such piece".into());
    }
    let mask = to.places.iter().map(|place| 1 << place).reduce(|a, b| a | b).unwrap_or(0xf);
    Ok(match (bits, &to.places[..]) {
        (32, &[place]) => Finish::Insert { bits: to.bits, place },
        (32, _) if it.has("min") => Finish::Minimum,
        (32, _) if it.has("max") => Finish::Maximum,
        _ if it.has("add") => Finish::Sum { mask },
        _ => Finish::Merge { mask },
    })
}

fn selected<'a>(operand: &Operand<'a>) -> Lowered<Selected<'a>> {
    let is_negated = matches!(operand, Operand::Minus(_));
    let (Operand::Name(name) | Operand::Minus(name)) = *operand else {
        return Ok(Selected { operand: operand.clone(), is_negated, bits: 32, places: Vec::new() });
    };
    let (name, selector) = name.split_once('.').unwrap_or((name, "b"));
    let unknown = || format!("`.{selector}` selects nothing");
    let (bits, digits) = match selector.split_at_checked(1) {
        Some(("b", digits)) if digits.len() <= 4 => (8, digits),
        Some(("h", digits)) if digits.len() <= 2 => (16, digits),
        _ => return Err(unknown()),
    };
    let place = |digit: char| Some(digit.to_digit(64 / u32::from(bits))? as u8);
    let places = digits.chars().rev().map(place).collect::<Option<_>>().ok_or_else(unknown)?;
    Ok(Selected { operand: Operand::Name(name), is_negated, bits, places })
}
