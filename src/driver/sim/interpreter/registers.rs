//! The registers of a warp, stored so that a loop over lanes vectorises.

use std::hint::select_unpredictable;
use std::ops::{Deref, DerefMut};

use crate::ptx::{Kind, Type};

pub(super) const LANES: usize = 32;

/// A set of lanes, or of warps: one bit each.
pub(super) type Mask = u32;

/// The members of a mask, from the lowest.
#[inline(always)]
pub(super) fn members(mut mask: Mask) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| first(mask));
        mask &= mask.wrapping_sub(1);
        lane
    })
}

/// The lowest member of a mask that has one.
#[inline(always)]
pub(super) fn first(mask: Mask) -> usize {
    mask.trailing_zeros() as usize % LANES
}

#[inline(always)]
pub(super) fn mask_where(holds: impl Fn(usize) -> bool) -> Mask {
    let mut mask = 0;
    for lane in 0..LANES {
        mask |= Mask::from(holds(lane)) << lane;
    }
    mask
}

/// How a register is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Class {
    Predicate,
    /// Up to 32 bits. Above a shorter value the bits may be anything, so readers cut them off.
    Narrow,
    Wide,
}

impl Class {
    pub fn of(ty: Type) -> Class {
        match ty.kind {
            Kind::Predicate => Class::Predicate,
            _ if ty.bytes() <= 4 => Class::Narrow,
            _ => Class::Wide,
        }
    }
}

/// A class and a place among the registers of that class, packed to keep operations small.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Register(u32);

impl Register {
    #[inline(always)]
    pub fn class(self) -> Class {
        match self.0 & 3 {
            0 => Class::Predicate,
            1 => Class::Narrow,
            _ => Class::Wide,
        }
    }

    #[inline(always)]
    fn index(self) -> usize {
        (self.0 >> 2) as usize
    }
}

/// How many registers there are of each class.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Counts([u32; 3]);

impl Counts {
    pub fn total(self) -> usize {
        self.0.iter().map(|&count| count as usize).sum()
    }

    pub fn add(&mut self, class: Class) -> Register {
        let count = &mut self.0[class as usize];
        *count += 1;
        Register((*count - 1) << 2 | class as u32)
    }
}

/// One value a lane.
#[derive(Clone, Copy, Default)]
#[repr(align(32))]
pub(super) struct Row<T>(pub [T; LANES]);

impl<T: Copy + Default> Row<T> {
    #[inline(always)]
    pub fn from_fn(value: impl Fn(usize) -> T) -> Row<T> {
        let mut row = [T::default(); LANES];
        for (lane, slot) in row.iter_mut().enumerate() {
            *slot = value(lane);
        }
        Row(row)
    }

    #[inline(always)]
    pub fn blend(&mut self, new: &Row<T>, mask: Mask) {
        if mask == Mask::MAX {
            *self = *new;
        } else {
            for lane in 0..LANES {
                self[lane] = select_unpredictable(mask & 1 << lane != 0, new[lane], self[lane]);
            }
        }
    }
}

impl<T> Deref for Row<T> {
    type Target = [T; LANES];

    #[inline(always)]
    fn deref(&self) -> &[T; LANES] {
        &self.0
    }
}

impl<T> DerefMut for Row<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T; LANES] {
        &mut self.0
    }
}

pub(super) struct Registers {
    predicates: Vec<Mask>,
    narrow: Vec<Row<u32>>,
    wide: Vec<Row<u64>>,
}

impl Registers {
    pub fn new(Counts([predicates, narrow, wide]): Counts) -> Registers {
        Registers {
            predicates: vec![0; predicates as usize],
            narrow: vec![Row::default(); narrow as usize],
            wide: vec![Row::default(); wide as usize],
        }
    }

    #[inline(always)]
    pub fn predicate(&self, register: Register) -> Mask {
        self.predicates[register.index()]
    }

    #[inline(always)]
    pub fn narrow(&self, register: Register) -> &Row<u32> {
        &self.narrow[register.index()]
    }

    #[inline(always)]
    pub fn wide(&self, register: Register) -> &Row<u64> {
        &self.wide[register.index()]
    }

    #[inline(always)]
    pub fn narrow_mut(&mut self, register: Register) -> &mut Row<u32> {
        &mut self.narrow[register.index()]
    }

    #[inline(always)]
    pub fn wide_mut(&mut self, register: Register) -> &mut Row<u64> {
        &mut self.wide[register.index()]
    }

    #[inline(always)]
    pub fn set_predicate(&mut self, register: Register, new: &Mask, mask: Mask) {
        let old = &mut self.predicates[register.index()];
        *old = *old & !mask | new & mask;
    }

    #[inline(always)]
    pub fn set_narrow(&mut self, register: Register, new: &Row<u32>, mask: Mask) {
        self.narrow_mut(register).blend(new, mask);
    }

    #[inline(always)]
    pub fn set_wide(&mut self, register: Register, new: &Row<u64>, mask: Mask) {
        self.wide_mut(register).blend(new, mask);
    }

    /// One lane of a register of any class.
    #[inline(always)]
    pub fn get(&self, register: Register, lane: usize) -> u64 {
        match register.class() {
            Class::Predicate => u64::from(self.predicate(register) >> lane & 1),
            Class::Narrow => u64::from(self.narrow(register)[lane]),
            Class::Wide => self.wide(register)[lane],
        }
    }

    /// Keeps as many low bits as the register holds.
    #[inline(always)]
    pub fn set(&mut self, register: Register, lane: usize, value: u64) {
        match register.class() {
            Class::Predicate => self.set_predicate(register, &((value as Mask) << lane), 1 << lane),
            Class::Narrow => self.narrow[register.index()][lane] = value as u32,
            Class::Wide => self.wide[register.index()][lane] = value,
        }
    }

    /// All lanes of a register of any class.
    #[inline(always)]
    pub fn row(&self, register: Register) -> Row<u64> {
        match register.class() {
            Class::Predicate => Row::from_fn(|lane| self.get(register, lane)),
            Class::Narrow => {
                let narrow = self.narrow(register);
                Row::from_fn(|lane| narrow[lane].into())
            }
            Class::Wide => *self.wide(register),
        }
    }

    /// Like [`Registers::set`] for all lanes.
    pub fn splat(&mut self, register: Register, value: u64) {
        match register.class() {
            Class::Predicate => self.predicates[register.index()] = Mask::MAX * (value as Mask & 1),
            Class::Narrow => self.narrow[register.index()].0 = [value as u32; LANES],
            Class::Wide => self.wide[register.index()].0 = [value; LANES],
        }
    }

    /// Like [`Registers::set`] for the lanes of `mask`. `value` is asked about all lanes.
    #[inline(always)]
    pub fn fill(&mut self, register: Register, mask: Mask, value: impl Fn(usize) -> u64) {
        match register.class() {
            Class::Predicate => {
                self.set_predicate(register, &mask_where(|lane| value(lane) & 1 != 0), mask);
            }
            Class::Narrow => {
                self.set_narrow(register, &Row::from_fn(|lane| value(lane) as u32), mask);
            }
            Class::Wide => self.set_wide(register, &Row::from_fn(value), mask),
        }
    }
}
