//! Turns a function of one lane's values into a loop over a warp's registers.

use super::rounding::{NAN_32, NAN_64};
use crate::driver::sim::interpreter::registers::{
    Class, Mask, Register, Registers, Row, mask_where,
};

/// A Rust type that one lane of a register is seen as.
pub(super) trait Lane: Copy {
    const CLASS: Class;
    type Row<'a>: Copy;
    type Output;

    fn row(registers: &Registers, register: Register) -> Self::Row<'_>;
    fn get(row: Self::Row<'_>, lane: usize) -> Self;
    fn collect(value: impl Fn(usize) -> Self) -> Self::Output;
    fn store(registers: &mut Registers, register: Register, output: &Self::Output, mask: Mask);
}

macro_rules! numbers {
    ($class:ident, $bits:ty, $read:ident, $write:ident: $($ty:ty => $encode:expr),*) => {$(
        impl Lane for $ty {
            const CLASS: Class = Class::$class;
            type Row<'a> = &'a [$bits; 32];
            type Output = Row<$bits>;

            #[inline(always)]
            fn row(registers: &Registers, register: Register) -> Self::Row<'_> {
                &registers.$read(register).0
            }

            #[inline(always)]
            fn get(row: Self::Row<'_>, lane: usize) -> Self {
                Self::from_ne_bytes(row[lane].to_ne_bytes())
            }

            #[inline(always)]
            fn collect(value: impl Fn(usize) -> Self) -> Row<$bits> {
                Row::from_fn(#[inline(always)] |lane| $encode(value(lane)))
            }

            #[inline(always)]
            fn store(registers: &mut Registers, register: Register, row: &Row<$bits>, mask: Mask) {
                registers.$write(register, row, mask);
            }
        }
    )*};
}

numbers!(Narrow, u32, narrow, set_narrow: u32 => u32::from, i32 => i32::cast_unsigned, f32 => single);
numbers!(Wide, u64, wide, set_wide: u64 => u64::from, i64 => i64::cast_unsigned, f64 => double);

#[inline(always)]
fn single(value: f32) -> u32 {
    if value.is_nan() { NAN_32 } else { value.to_bits() }
}

#[inline(always)]
fn double(value: f64) -> u64 {
    if value.is_nan() { NAN_64 } else { value.to_bits() }
}

impl Lane for bool {
    const CLASS: Class = Class::Predicate;
    type Row<'a> = Mask;
    type Output = Mask;

    #[inline(always)]
    fn row(registers: &Registers, register: Register) -> Mask {
        registers.predicate(register)
    }

    #[inline(always)]
    fn get(row: Mask, lane: usize) -> bool {
        row & 1 << lane != 0
    }

    #[inline(always)]
    fn collect(value: impl Fn(usize) -> bool) -> Mask {
        mask_where(value)
    }

    #[inline(always)]
    fn store(registers: &mut Registers, register: Register, output: &Mask, mask: Mask) {
        registers.set_predicate(register, output, mask);
    }
}

/// A routine that computes `$value` in each lane, if `$operands` has registers of these types.
macro_rules! lanes {
    ($operands:expr, |$($input:ident: $ty:ty),*| -> $output:ty $value:block) => {{
        let classes = [<$output as Lane>::CLASS, $(<$ty as Lane>::CLASS),*];
        fits($operands, &classes)?;
        routine(#[inline(always)] move |registers, operands, mask| {
            let [output, $($input,)* ..] = *operands;
            $(let $input = <$ty as Lane>::row(registers, $input);)*
            let values = <$output as Lane>::collect(#[inline(always)] |lane| {
                $(let $input = <$ty as Lane>::get($input, lane);)*
                $value
            });
            <$output as Lane>::store(registers, output, &values, mask);
        })
    }};
}
pub(super) use lanes;

/// PTX lets some registers be wider than their instruction's type.
pub(super) fn fits(operands: &[Register], classes: &[Class]) -> Option<()> {
    operands.iter().map(|register| register.class()).eq(classes.iter().copied()).then_some(())
}
