//! What a random program is made of, and what each step means when it runs by itself.

use std::ops::Range;

use multigpu::Rows;

/// The contents of each array that a program has made. `None` is a poisoned element.
pub type Memory = Vec<Vec<Option<u32>>>;

#[derive(Clone, Debug)]
pub struct Slice {
    pub array: usize,
    pub range: Range<usize>,
}

impl Slice {
    pub fn len(&self) -> usize {
        self.range.len()
    }

    pub fn overlaps(&self, other: &Slice) -> bool {
        let shared = self.range.start.max(other.range.start)..self.range.end.min(other.range.end);
        self.array == other.array && !shared.is_empty()
    }

    pub fn of<'a>(&self, memory: &'a mut Memory) -> &'a mut [Option<u32>] {
        &mut memory[self.array][self.range.clone()]
    }

    /// `None` if any of it is poisoned.
    pub fn values(&self, memory: &Memory) -> Option<Vec<u32>> {
        memory[self.array][self.range.clone()].iter().copied().collect()
    }
}

/// Work that can be submitted or recorded. The kernels are in `ptx/tests/kernels.cu`.
#[derive(Clone, Debug)]
pub enum Step {
    Mix { device: usize, out: Slice, overwrites: bool, inputs: [Slice; 2], salt: u32 },
    AddAtOnce { device: usize, shared: Slice, amount: u32 },
    Copy { from: Slice, targets: Vec<Slice> },
    CopyRows { from: Slice, to: Slice, rows: Rows },
    Clear(Slice),
}

impl Step {
    pub fn read(&self) -> &[Slice] {
        match self {
            Step::Mix { inputs, .. } => inputs,
            Step::Copy { from, .. } | Step::CopyRows { from, .. } => std::slice::from_ref(from),
            Step::AddAtOnce { .. } | Step::Clear(_) => &[],
        }
    }

    pub fn written(&self) -> &[Slice] {
        match self {
            Step::Copy { targets, .. } => targets,
            Step::Mix { out: one, .. }
            | Step::AddAtOnce { shared: one, .. }
            | Step::CopyRows { to: one, .. }
            | Step::Clear(one) => std::slice::from_ref(one),
        }
    }

    /// Whether no slice that it writes overlaps another of its slices.
    pub fn is_valid(&self) -> bool {
        let all = || self.written().iter().chain(self.read());
        self.written().iter().all(|one| all().filter(|other| one.overlaps(other)).count() <= 1)
    }

    /// Returns whether it read poison.
    pub fn apply(&self, memory: &mut Memory) -> bool {
        match self {
            Step::Mix { out, overwrites, inputs: [a, b], salt, .. } => {
                let old = if *overwrites { Some(Vec::new()) } else { out.values(memory) };
                let inputs = old.zip(a.values(memory)).zip(b.values(memory));
                for (index, element) in out.of(memory).iter_mut().enumerate() {
                    *element = inputs.as_ref().map(|((old, a), b)| {
                        let used = [(31, old), (33, a), (35, b)].into_iter();
                        used.filter(|(_, input)| !input.is_empty()).fold(
                            salt.wrapping_add(index as u32),
                            |value, (factor, input)| {
                                value.wrapping_mul(factor).wrapping_add(input[index % input.len()])
                            },
                        )
                    });
                }
                inputs.is_none()
            }
            Step::AddAtOnce { shared, amount, .. } => {
                let is_clean = shared.values(memory).is_some();
                for element in shared.of(memory) {
                    *element = element.filter(|_| is_clean).map(|old| old.wrapping_add(*amount));
                }
                !is_clean
            }
            Step::Copy { from, targets } => {
                let elements = from.of(memory).to_vec();
                targets.iter().for_each(|to| to.of(memory).copy_from_slice(&elements));
                elements.contains(&None)
            }
            Step::CopyRows { from, to, rows } => {
                let elements = from.of(memory).to_vec();
                for row in 0..rows.count {
                    to.of(memory)[row * rows.to_pitch..][..rows.len]
                        .copy_from_slice(&elements[row * rows.from_pitch..][..rows.len]);
                }
                elements.contains(&None)
            }
            Step::Clear(all) => {
                all.of(memory).fill(Some(0));
                false
            }
        }
    }
}

/// One run of a replay, which succeeds or fails as a whole.
pub fn replay(steps: &[Step], memory: &mut Memory) {
    if steps.iter().filter(|step| step.apply(memory)).count() > 0 {
        steps.iter().flat_map(Step::written).for_each(|slice| slice.of(memory).fill(None));
    }
}
