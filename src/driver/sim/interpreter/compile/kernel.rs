//! Gathers a kernel and the functions that it can reach.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::{Module, function, indexing, layout, registers, speculation};
use crate::driver::sim::interpreter::code::{Action, Kernel, Op, Preset, SharedLayout, Space};
use crate::driver::sim::interpreter::math::vector;
use crate::driver::sim::interpreter::registers::{Class, Counts, Register};
use crate::driver::sim::interpreter::simd::has_avx2;
use crate::error::Result;
use crate::ptx::syntax::Variable;
use crate::ptx::{Signature, error_at, limits};

/// The space left around each shared variable, so that an overrun lands in no other.
const SHARED_GAP: usize = 128;
const MAX_SHARED_SPAN: usize = 1 << 20;
const RESERVED_SHARED_BYTES: usize = 1 << 10;

/// What the functions of one kernel have in common.
pub(super) struct Linker<'a> {
    pub module: &'a Module<'a>,
    pub signature: &'a Signature,
    pub registers: Counts,
    presets: FxHashMap<(Preset, Class), Register>,
    /// The places in the module of the functions found so far, from the kernel on.
    reached: Vec<usize>,
    /// The inverse of `reached`.
    places: FxHashMap<usize, usize>,
    has_reached_tables: bool,
    shared: SharedLayout,
    /// By the line and name of their declarations.
    shared_starts: FxHashMap<(u32, &'a str), usize>,
    shared_end: usize,
    dynamic_align: usize,
}

pub(super) fn compile(module: &Module<'_>, id: usize, signature: &Signature) -> Result<Kernel> {
    let line = module.syntax.functions[id].line;
    if signature.parameters.last().is_some_and(|it| it.offset + it.bytes > limits::PARAMETER_BYTES)
    {
        return Err(error_at(line, "a kernel's parameters can have at most 32 KiB"));
    }
    let mut linker = Linker {
        module,
        signature,
        registers: Counts::default(),
        presets: FxHashMap::default(),
        reached: vec![id],
        places: FxHashMap::default(),
        has_reached_tables: false,
        shared: SharedLayout::default(),
        shared_starts: FxHashMap::default(),
        shared_end: 0,
        dynamic_align: SHARED_GAP,
    };
    let mut bodies = Vec::new();
    while let Some(&id) = linker.reached.get(bodies.len()) {
        bodies.push(function::compile(&mut linker, id)?);
    }

    let presets = linker.presets.iter().map(|(&(preset, _), &register)| (register, preset));
    let mut presets: Vec<_> = presets.collect();
    registers::forward_presets(&mut bodies, &presets);
    indexing::fuse(&mut bodies);
    speculation::mark(&mut bodies, &presets);
    let registers = registers::allocate(&mut bodies, &mut presets);
    if registers.total() > limits::REGISTERS {
        let reason = format!("a kernel can have at most {} registers in use", limits::REGISTERS);
        return Err(error_at(line, reason));
    }
    let dynamic_start = (linker.shared_end + SHARED_GAP).next_multiple_of(linker.dynamic_align);
    let shared = SharedLayout { dynamic_start, grain: 4, ..linker.shared };
    let (ops, origins, functions) = layout::join(bodies);
    let repeats = functions.len() > 1
        || ops.iter().enumerate().any(|(at, op)| op.action.targets().iter().any(|&to| to <= at));
    let has_syncthreads =
        ops.iter().any(|op| matches!(op.action, Action::Barrier(it) if it.is_syncthreads));
    let has_stack = functions.len() > 1
        || ops.iter().any(|op| matches!(op.action, Action::StackTop | Action::SetStackTop));
    let mut kernel = Kernel {
        ops,
        functions,
        registers,
        presets,
        shared,
        origins,
        repeats,
        has_syncthreads,
        has_stack,
    };

    for op in &mut kernel.ops {
        mark_short_cut(op);
        match op.action {
            Action::Scalar(formula) if op.outputs == 1 => {
                if let Some(routine) = vector::find(formula, &op.operands[..=op.inputs.into()]) {
                    op.action = Action::Vector(routine);
                }
            }
            Action::Load(transfer) | Action::Store(transfer) | Action::Atomic(transfer, _)
                if matches!(transfer.space, Space::Shared | Space::Generic) =>
            {
                kernel.shared.grain = kernel.shared.grain.min(transfer.bytes().ilog2());
            }
            _ => {}
        }
    }
    Ok(kernel)
}

fn mark_short_cut(op: &mut Op) {
    let (transfer, values) = match &mut op.action {
        Action::Load(transfer) => (transfer, &op.operands[..op.outputs.into()]),
        Action::Store(transfer) => (transfer, &op.operands[1..op.inputs.into()]),
        _ => return,
    };
    let (ty, space) = (transfer.element, transfer.space);
    transfer.has_short_cut = has_avx2()
        && matches!(space, Space::Global | Space::Shared)
        && !transfer.signals
        && ty.bytes() >= 4
        && values.iter().all(|value| value.class() == Class::of(ty));
}

impl<'a> Linker<'a> {
    pub fn preset(&mut self, preset: Preset, class: Class) -> Register {
        *self.presets.entry((preset, class)).or_insert_with(|| self.registers.add(class))
    }

    /// Makes a function of the module part of the kernel, and gives its place there.
    pub fn reach(&mut self, id: usize) -> usize {
        *self.places.entry(id).or_insert_with(|| {
            self.reached.push(id);
            self.reached.len() - 1
        })
    }

    /// As [`Linker::reach`], for a function that a pointer may lead to.
    pub fn reach_if_defined(&mut self, id: usize) {
        let function = &self.module.syntax.functions[id];
        if function.body.is_some() && !function.is_kernel {
            self.reach(id);
        }
    }

    /// A call through a pointer may lead to any function whose address is in a variable.
    pub fn reach_tables(&mut self) {
        if !std::mem::replace(&mut self.has_reached_tables, true) {
            self.module.count_work(self.module.in_tables.len());
            self.module.in_tables.iter().for_each(|&id| self.reach_if_defined(id));
        }
    }

    /// The address of the shared memory that CUDA keeps for cooperative groups.
    pub fn reserved_shared(&mut self) -> Preset {
        if self.shared.reserved.is_empty() {
            let name = "CUDA's reserved memory";
            self.shared.reserved = self.place_shared(name, RESERVED_SHARED_BYTES, 1);
        }
        Preset::Constant(self.shared.reserved.start as u64)
    }

    fn place_shared(&mut self, name: &str, bytes: usize, align: usize) -> Range<usize> {
        let start = (self.shared_end + SHARED_GAP).next_multiple_of(align.max(SHARED_GAP));
        self.shared_end = start + bytes;
        self.shared.variables.push((name.into(), start..self.shared_end));
        start..self.shared_end
    }

    /// The address of a shared variable. Only those that a kernel uses take up room.
    pub fn shared(&mut self, variable: &'a Variable<'a>) -> Result<Preset, String> {
        if variable.external {
            self.dynamic_align = self.dynamic_align.max(variable.align);
            return Ok(Preset::DynamicSharedStart);
        }
        let key = (variable.line, variable.name);
        let start = self.shared_starts.get(&key).copied().unwrap_or_else(|| {
            self.shared.static_bytes += variable.bytes;
            self.place_shared(variable.name, variable.bytes, variable.align).start
        });
        self.shared_starts.insert(key, start);
        if self.shared.static_bytes > limits::STATIC_SHARED_BYTES
            || self.shared_end > MAX_SHARED_SPAN
        {
            return Err("a kernel can have at most 48 KiB of static shared memory".into());
        }
        Ok(Preset::Constant(start as u64))
    }
}
