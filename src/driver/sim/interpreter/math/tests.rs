//! The vectorised loops give the same bits as the formulas that define them.

use super::{Float, Formula, Integer, Part, Rounding, Style, Test, ones, vector};
use crate::driver::sim::interpreter::code::Operands;
use crate::driver::sim::interpreter::registers::{Class, Counts, LANES, Registers};
use crate::ptx::Type;

const TYPES: [&str; 11] =
    ["pred", "u8", "u16", "s16", "b32", "u32", "s32", "u64", "s64", "f32", "f64"];

fn types() -> impl Iterator<Item = Type> {
    TYPES.into_iter().filter_map(Type::named)
}

/// Formulas, each with the types of its result and its inputs.
fn formulas() -> Vec<(Formula, Vec<Type>)> {
    use {Float as F, Integer as I};
    let (mut all, count, pred) = (Vec::new(), Type::U32, Type::PRED);
    for ty in types() {
        let mut integers = |operations: &[I], types: &[Type]| {
            all.extend(operations.iter().map(|&it| (Formula::Integer(it, ty), types.to_vec())));
        };
        if !ty.is_float() {
            integers(&[I::Move, I::Not], &[ty; 2]);
            integers(&[I::And, I::Or, I::Xor], &[ty; 3]);
        }
        if !ty.is_float() && ty != pred {
            integers(&[I::Negate, I::Absolute], &[ty; 2]);
            integers(
                &[I::Add, I::Subtract, I::Minimum, I::Maximum, I::Divide, I::Remainder],
                &[ty; 3],
            );
            integers(&[I::Multiply(Part::Low), I::Multiply(Part::High)], &[ty; 3]);
            integers(&[I::MultiplyAdd(Part::Low)], &[ty; 4]);
            integers(&[I::Select], &[ty, ty, ty, pred]);
            integers(&[I::ShiftLeft, I::ShiftRight], &[ty, ty, count]);
        }
        if !ty.is_float() && ty.bits == 32 {
            integers(&[I::Multiply(Part::Whole), I::Pack], &[Type::U64, ty, ty]);
            integers(&[I::MultiplyAdd(Part::Whole)], &[Type::U64, ty, ty, Type::U64]);
            integers(&[I::Funnel { left: true, clamp: false }], &[ty; 4]);
        }
        if ty == Type::U64 {
            integers(&[I::Upper], &[count, ty]);
        }
        for flush in [false, true].into_iter().filter(|_| ty.is_float()) {
            let mut floats = |operations: &[F], operands: usize| {
                let formula = |it| Formula::Float(it, ty, Style { flush, ..Style::default() });
                all.extend(operations.iter().map(|&it| (formula(it), vec![ty; operands])));
            };
            floats(&[F::Reciprocal, F::Root, F::ReciprocalRoot, F::CoarseReciprocalRoot], 2);
            floats(&[F::Absolute, F::Negate], 2);
            floats(&[F::Add, F::Subtract, F::Multiply, F::Divide], 3);
            floats(
                &[true, false].map(|greatest| F::Extreme {
                    greatest,
                    keep_nan: false,
                    xor_sign: false,
                }),
                3,
            );
            floats(&[F::MultiplyAdd], 4);
        }
        for outcomes in (0..16).filter(|_| ty != pred) {
            let [less, equal, greater, unordered] = [1, 2, 4, 8].map(|bit| outcomes & bit != 0);
            let test = Test { less, equal, greater, unordered };
            all.push((Formula::Compare { test, ty, flush: false }, vec![pred, ty, ty]));
        }
        for from in types().filter(|&from| from != pred && ty != pred) {
            for (rounding, whole) in
                [(Rounding::Nearest, false), (Rounding::Nearest, true), (Rounding::Zero, true)]
            {
                let style = Style { rounding, whole, ..Style::default() };
                all.push((Formula::Convert { to: ty, from, style }, vec![ty, from]));
            }
        }
    }
    all
}

/// Often at an edge of the integers or the floats of its width.
fn awkward(random: &mut fastrand::Rng, ty: Type) -> u64 {
    let edge = ones(random.u32(..=u32::from(ty.bits))) << random.u32(..u32::from(ty.bits));
    let sign = u64::from(random.bool()) << (ty.bits - 1);
    match random.u8(..4) {
        0 => random.u64(..),
        1 => random.u64(..70) ^ sign,
        _ => edge.wrapping_add_signed(random.i64(-1..=1)) ^ sign,
    }
}

#[test]
fn vector_loops_equal_their_formulas() {
    let (mut random, mut found) = (fastrand::Rng::with_seed(1), 0);
    for (formula, types) in formulas() {
        let mut counts = Counts::default();
        let on: Vec<_> = types.iter().map(|&ty| counts.add(Class::of(ty))).collect();
        let Some(routine) = vector::find(formula, &on) else { continue };
        found += 1;
        let (mut registers, mut operands) = (Registers::new(counts), Operands::default());
        operands[..on.len()].copy_from_slice(&on);
        for round in 0..100 {
            for (&register, &ty) in on.iter().zip(&types) {
                (0..LANES).for_each(|lane| registers.set(register, lane, awkward(&mut random, ty)));
            }
            let (old, mask) =
                (registers.row(on[0]), if round % 2 == 0 { !0 } else { random.u32(..) });
            routine(&mut registers, &operands, mask);
            for lane in 0..LANES {
                let inputs =
                    [1, 2, 3, 4].map(|at| on.get(at).map_or(0, |&it| registers.get(it, lane)));
                let wanted =
                    if mask >> lane & 1 == 0 { old[lane] } else { formula.evaluate(inputs).0 };
                let wrong = (registers.get(on[0], lane) ^ wanted) & ones(types[0].bits.into());
                assert_eq!(wrong, 0, "{formula:?} of {inputs:x?} must be {wanted:#x}");
            }
        }
    }
    // On an x86 processor from before AVX2 there are only those for predicates.
    assert!(found >= 5);
}
