//! `cp.async`, which is done at once, and the barriers in shared memory that wait for such copies.

use super::function::Builder;
use super::instruction::{Instruction, Lowered, is_whole};
use super::memory::skip_cache_hints;
use super::names::Address;
use crate::driver::sim::interpreter::code::{Action, Space, Transfer};
use crate::driver::sim::interpreter::math::{Formula, Integer, Part, Test, mbarrier};
use crate::driver::sim::interpreter::registers::Register;
use crate::ptx::syntax::{Number, Operand};
use crate::ptx::{Kind, Type};

const U8: Type = Type::new(Kind::Unsigned, 8);
const U32: Type = Type::U32;
const U64: Type = Type::U64;
const PRED: Type = Type::PRED;

impl<'a> Builder<'_, 'a> {
    pub fn copy_ahead(&mut self, it: &mut Instruction<'a>) -> Lowered {
        if it.has("bulk") {
            return Err("the simulator has no bulk copies".into());
        } else if it.has_any(&["commit_group", "wait_group", "wait_all"]) {
            return Ok(());
        } else if it.has("mbarrier") {
            return self.arrive_after_copies(it);
        }
        skip_cache_hints(it);
        if [self.space(it), self.space(it)] != [Space::Shared, Space::Global] {
            return Err("it must copy from global to shared memory".into());
        }
        let [to, from, Operand::Number(Number::Integer(bytes @ (4 | 8 | 16))), rest @ ..] =
            it.operands
        else {
            return Err("it must copy 4, 8 or 16 bytes".into());
        };
        let (to, from, words) = (self.address(to)?, self.address(from)?, *bytes as u8 / 4);
        let transfer =
            |space, offset| Transfer { elements: words, ..Transfer::plain(space, offset, U32) };
        let mut values = vec![to.base];
        match rest.first().filter(|&size| *size != Operand::Number(Number::Integer(*bytes))) {
            Some(size) => values.extend(self.load_part(&from, size, words)?),
            None => {
                values.extend((0..words).map(|_| self.temporary(U32)));
                let load = Action::Load(transfer(Space::Global, from.offset));
                self.emit(load, &values[1..], &[from.base]);
            }
        }
        self.emit(Action::Store(transfer(Space::Shared, to.offset)), &[], &values);
        Ok(())
    }

    /// Words of which only the first `size` bytes are read, and the rest are zero.
    fn load_part(
        &mut self,
        from: &Address,
        size: &Operand<'a>,
        words: u8,
    ) -> Lowered<Vec<Register>> {
        let zero = self.constant(0, U32);
        let size = match self.input(size, U32) {
            Ok(size) => size,
            // A predicate says that nothing is read.
            Err(_) => {
                let inputs = [zero, self.constant(16, U32), self.input(size, PRED)?];
                self.integer_value(Integer::Select, U32, &inputs)
            }
        };
        let mut byte = |at: u8| {
            let inputs = [self.constant(at.into(), U32), size];
            let is_below = Formula::Compare { test: Test::LESS, ty: U32, flush: false };
            let is_read = self.value(is_below, PRED, &inputs);
            let byte = self.value(Formula::copy(U32), U32, &[zero]);
            let transfer = Transfer::plain(Space::Global, from.offset.wrapping_add(at.into()), U8);
            self.only_if(is_read, |it| it.emit(Action::Load(transfer), &[byte], &[from.base]));
            byte
        };
        let bytes: Vec<_> = (0..4 * words).map(&mut byte).collect();
        Ok(bytes.chunks(4).map(|bytes| self.integer_value(Integer::Pack, U8, bytes)).collect())
    }

    /// `cp.async.mbarrier.arrive`. Without `.noinc` it first adds the arrival that it makes.
    fn arrive_after_copies(&mut self, it: &mut Instruction<'a>) -> Lowered {
        it.has("arrive");
        let [address] = it.exactly()?;
        let barrier = self.barrier_at(it, address)?;
        let counts = [it.has("noinc").into(), 0].map(|count| self.constant(count, U32));
        self.arrive(barrier, false, counts);
        Ok(())
    }

    pub fn mbarrier(&mut self, it: &mut Instruction<'a>) -> Lowered {
        it.has_any(&["release", "acquire", "relaxed"]);
        it.has_any(&["cta", "cluster"]);
        it.has("noComplete");
        let [zero, one] = [0, 1].map(|value| self.constant(value, U32));
        let operands = it.operands;
        match operands {
            [address] if it.has("inval") => drop(self.barrier_at(it, address)?),
            [address, count] if it.has("init") => {
                let (transfer, base) = self.barrier_at(it, address)?;
                let inputs = [self.input(count, U32)?, self.constant(mbarrier::PER_THREAD, U32)];
                let state =
                    self.value(Formula::Integer(Integer::Multiply(Part::Whole), U32), U64, &inputs);
                self.emit(Action::Store(transfer), &[], &[base, state]);
            }
            [to, state] if it.has("pending_count") => {
                it.ty(is_whole)?;
                let inputs = [self.input(state, U64)?, one, self.constant(mbarrier::BITS, U32)];
                let output = self.output(to, U32)?;
                self.compute(Formula::Integer(Integer::ExtractField, U64), output, &inputs);
            }
            [to, address, phase, ..] if it.has_any(&["test_wait", "try_wait"]) => {
                let (transfer, base) = self.barrier_at(it, address)?;
                let phase = self.input(phase, if it.has("parity") { U32 } else { U64 })?;
                let (state, output) = (self.temporary(U64), self.output(to, PRED)?);
                self.emit(Action::Load(transfer), &[state], &[base]);
                self.emit(Action::Fence, &[], &[]);
                // A predicate keeps the lowest bit, which is the phase.
                self.compute(Formula::Integer(Integer::Xor, U64), output, &[state, phase]);
            }
            [to, address @ Operand::Address(_), rest @ ..] => {
                let drops = it.one_of(&[("arrive", false), ("arrive_drop", true)])?;
                let barrier = self.barrier_at(it, address)?;
                let number = rest.first().map_or(Ok(one), |number| self.input(number, U32))?;
                let counts = if it.has("expect_tx") { [one, number] } else { [number, zero] };
                let (old, output) = (self.arrive(barrier, drops, counts), self.output(to, U64)?);
                self.compute(Formula::copy(U64), output, &[old]);
            }
            [address, bytes] => {
                let changes = [("expect_tx", Integer::Move), ("complete_tx", Integer::Negate)];
                let (change, bytes) = (it.one_of(&changes)?, self.input(bytes, U32)?);
                let (barrier, bytes) =
                    (self.barrier_at(it, address)?, self.integer_value(change, U32, &[bytes]));
                self.arrive(barrier, false, [zero, bytes]);
            }
            _ => return Err("the operands do not fit it".into()),
        }
        Ok(())
    }

    fn barrier_at(
        &mut self,
        it: &mut Instruction<'a>,
        address: &Operand<'a>,
    ) -> Lowered<(Transfer, Register)> {
        let (written, Address { space, base, offset }) = (self.space(it), self.address(address)?);
        let ty = it.ty(|ty| is_whole(ty) && ty.bits == 64)?;
        Ok((
            Transfer { signals: true, ..Transfer::plain(space.unwrap_or(written), offset, ty) },
            base,
        ))
    }

    /// Counts arrivals, and bytes that are still to come. Gives the barrier's state from before.
    fn arrive(
        &mut self,
        (transfer, base): (Transfer, Register),
        drops: bool,
        [threads, bytes]: [Register; 2],
    ) -> Register {
        let (old, update) = (self.temporary(U64), Formula::Integer(Integer::Arrive { drops }, U64));
        self.emit(Action::Fence, &[], &[]);
        self.emit(Action::Atomic(transfer, update), &[old], &[base, threads, bytes]);
        old
    }
}
