//! The runs of memory that a kernel may touch, and how a message names a place in one.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use smallvec::SmallVec;

use super::counted;
use super::warp::Turn;
use crate::driver::sim::interpreter::code::Space;
use crate::plan::{Access, Mode};

/// An address that is further than this from every region is not described by one.
const NEAR: u64 = 1 << 30;

/// The views that a launch declared.
pub(super) struct Views<'a> {
    accesses: &'a [Access],
    /// For each view that was not fetched.
    written: SmallVec<Option<Written>, 4>,
}

/// A bit for each byte of a view, set once the kernel has written it.
pub(super) struct Written(Box<[AtomicU64]>);

/// Addresses of one space, of which each is valid.
#[derive(Clone, Copy)]
pub(super) struct Region {
    pub start: u64,
    pub bytes: u64,
    pub owner: Owner,
}

#[derive(Clone, Copy)]
pub(super) enum Owner {
    /// These three hold a place in their list.
    View(usize),
    Variable(usize),
    SharedVariable(usize),
    DynamicShared,
    Local,
    Arguments,
}

impl<'a> Views<'a> {
    /// # Safety
    /// Each access must be valid for its mode while this lives.
    pub unsafe fn new(accesses: &'a [Access]) -> Views<'a> {
        let written = accesses.iter().map(|access| {
            let words = access.bytes.div_ceil(64) as usize;
            (access.mode == Mode::Overwrite).then(|| Written(bytemuck::zeroed_slice_box(words)))
        });
        Views { accesses, written: written.collect() }
    }

    #[inline(always)]
    pub fn mode(&self, view: usize) -> Mode {
        self.accesses[view].mode
    }

    #[inline(always)]
    pub fn written(&self, view: usize) -> Option<&Written> {
        self.written[view].as_ref()
    }
}

impl Written {
    pub fn insert(&self, bytes: Range<u64>) {
        for (word, bits) in self.words(bytes) {
            if word.load(Ordering::Relaxed) & bits != bits {
                word.fetch_or(bits, Ordering::Relaxed);
            }
        }
    }

    /// Some are enough, since a whole struct may be read with its padding.
    pub fn has_any(&self, bytes: Range<u64>) -> bool {
        self.words(bytes).any(|(word, bits)| word.load(Ordering::Relaxed) & bits != 0)
    }

    fn words(&self, bytes: Range<u64>) -> impl Iterator<Item = (&AtomicU64, u64)> {
        (bytes.start / 64..bytes.end.div_ceil(64)).map(move |word| {
            let below = |end: u64| !u64::MAX.unbounded_shl(end.saturating_sub(64 * word) as u32);
            (&self.0[word as usize], below(bytes.end) & !below(bytes.start))
        })
    }
}

impl Region {
    #[inline(always)]
    pub fn holds(&self, address: u64, bytes: u64) -> bool {
        bytes <= self.bytes && address.wrapping_sub(self.start) <= self.bytes - bytes
    }

    /// An address just after a region counts as nearer than one just before.
    pub fn distance(&self, address: u64) -> u64 {
        match address.wrapping_sub(self.start).cast_signed() {
            before @ ..0 => before.unsigned_abs().saturating_mul(2),
            after => after.cast_unsigned().saturating_sub(self.bytes),
        }
    }
}

impl Turn<'_> {
    /// The first region of a space that is not generic for which `is_wanted` holds.
    #[inline(always)]
    pub fn find_region(
        &self,
        space: Space,
        mut is_wanted: impl FnMut(&Region) -> bool,
    ) -> Option<Region> {
        let launch = self.launch;
        let region = |start: usize, bytes: usize, owner| Region {
            start: start as u64,
            bytes: bytes as u64,
            owner,
        };
        let last = match space {
            Space::Global | Space::Generic => {
                let views = launch.views.accesses.iter().enumerate().map(|(index, view)| Region {
                    start: view.place.address,
                    bytes: view.bytes,
                    owner: Owner::View(index),
                });
                let variables = launch.variables.addresses.iter().enumerate();
                let mut variables = variables.map(|(index, range)| Region {
                    start: range.start,
                    bytes: range.end - range.start,
                    owner: Owner::Variable(index),
                });
                return { views }.find(&mut is_wanted).or_else(|| variables.find(is_wanted));
            }
            Space::Shared => {
                let shared = &launch.kernel.shared;
                for (index, (_, range)) in shared.variables.iter().enumerate() {
                    let variable = region(range.start, range.len(), Owner::SharedVariable(index));
                    if is_wanted(&variable) {
                        return Some(variable);
                    }
                }
                region(shared.dynamic_start, launch.run.grid.shared_bytes, Owner::DynamicShared)
            }
            Space::Local => region(0, self.warp.stacks.used, Owner::Local),
            Space::Parameter => region(0, launch.run.arguments.len(), Owner::Arguments),
        };
        Some(last).filter(is_wanted)
    }

    /// The region that an address which lies in none was probably meant for.
    pub fn nearest_region(&self, space: Space, address: u64) -> Option<Region> {
        let mut nearest: Option<Region> = None;
        self.find_region(space, |region| {
            if nearest.is_none_or(|other| region.distance(address) < other.distance(address)) {
                nearest = Some(*region);
            }
            false
        });
        nearest.filter(|region| space != Space::Global || region.distance(address) < NEAR)
    }

    /// "element 1 of `life`", and the size of the whole: "1 element".
    pub fn describe(&self, region: &Region, address: u64) -> (String, String) {
        let launch = self.launch;
        let (name, unit) = match region.owner {
            Owner::View(index) => {
                let Access { label, element_bytes, .. } = launch.views.accesses[index];
                let name = match label {
                    "" => format!("its {} view", ordinal(index + 1)),
                    label => format!("`{label}`"),
                };
                (name, Some(u64::from(element_bytes).max(1)))
            }
            Owner::Variable(index) => {
                (format!("`{}`", source_name(&launch.code.variables[index].name)), None)
            }
            Owner::SharedVariable(index) => {
                let name = source_name(&launch.kernel.shared.variables[index].0);
                (format!("the shared variable `{name}`"), None)
            }
            Owner::DynamicShared => ("its dynamic shared memory".into(), None),
            Owner::Local => ("its local memory".into(), None),
            Owner::Arguments => ("its arguments".into(), None),
        };
        let (noun, unit) = unit.map_or(("byte", 1), |bytes| ("element", bytes));
        let index = address.wrapping_sub(region.start).cast_signed().div_euclid(unit as i64);
        (format!("{noun} {index} of {name}"), counted(region.bytes / unit, noun))
    }
}

fn ordinal(number: usize) -> String {
    let suffix = match (number % 10, number % 100) {
        (_, 11..=13) => "th",
        (1, _) => "st",
        (2, _) => "nd",
        (3, _) => "rd",
        _ => "th",
    };
    format!("{number}{suffix}")
}

/// `tile` for `_ZZ9transposeE4tile`: a mangled variable ends with its own name and that name's length.
fn source_name(symbol: &str) -> &str {
    let Some(mangled) = symbol.strip_prefix("_Z") else { return symbol };
    let names = [mangled, mangled.strip_suffix('E').unwrap_or(mangled)].into_iter();
    let mut found = names.flat_map(|mangled| {
        (1..mangled.len()).filter_map(move |len| {
            let (before, name) = mangled.split_at_checked(mangled.len() - len)?;
            let is_name = !name.starts_with(|it: char| it.is_ascii_digit());
            (is_name && before.ends_with(&len.to_string())).then_some(name)
        })
    });
    found.next().unwrap_or(symbol)
}
