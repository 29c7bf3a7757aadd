//! `cvt`.

use super::function::Builder;
use super::instruction::{Instruction, Lowered, bits_of, is_data};
use crate::driver::sim::interpreter::math::{Formula, Integer, Quarter, Style};
use crate::ptx::{Kind, Type};

const U32: Type = Type::U32;

impl<'a> Builder<'_, 'a> {
    pub fn convert(&mut self, it: &mut Instruction<'a>) -> Lowered {
        if it.has("tf32") {
            return Err("the simulator has no tensor cores".into());
        }
        let is_narrowing = it.has("satfinite");
        if let Some(quarter) = it.choice(&[("e4m3x2", Quarter::E4M3), ("e5m2x2", Quarter::E5M2)]) {
            return self.convert_quarters(it, quarter, is_narrowing);
        }
        let (to, from) = (it.ty(is_data)?, it.ty(|ty| is_data(ty) && !ty.pair)?);
        let style = Style { finite: is_narrowing, ..it.style() };
        let half = Type { pair: false, ..to };
        let formula = Formula::Convert { to: half, from, style };
        if !to.pair {
            return self.apply(it, formula, to, &[from]);
        }
        let (output, inputs) = self.operands(it, to, &[from, from])?;
        let halves = [inputs[1], inputs[0]].map(|input| self.value(formula, half, &[input]));
        self.compute(Formula::Integer(Integer::Pack, bits_of(half)), output, &halves);
        Ok(())
    }

    /// To or from a pair of 8-bit floats.
    fn convert_quarters(
        &mut self,
        it: &mut Instruction<'a>,
        quarter: Quarter,
        narrows: bool,
    ) -> Lowered {
        it.one_of(&[("rn", ())])?;
        let relu = it.has("relu");
        let other =
            it.ty(
                |ty| if narrows { ty.is_float() } else { ty == Type { pair: true, ..Type::F16 } },
            )?;
        let single = Type { pair: false, ..other };
        let (formula, from, part) = match narrows {
            true => (Formula::Narrow { to: quarter, from: single, relu }, other, 8),
            false => (Formula::Widen { from: quarter, relu }, Type::new(Kind::Bits, 16), 16),
        };
        let (output, inputs) = self.operands(it, U32, &[from; 2][usize::from(other.pair)..])?;
        let inputs = match inputs[..] {
            [upper, lower] => [lower, upper],
            _ => [inputs[0], self.integer_value(Integer::Upper, bits_of(from), &inputs)],
        };
        let parts = inputs.map(|input| self.value(formula, U32, &[input]));
        self.compute(Formula::Integer(Integer::Pack, Type::new(Kind::Bits, part)), output, &parts);
        Ok(())
    }
}
