//! Turns a module's syntax into operations that the machine runs.

mod arithmetic;
mod asynchronous;
mod control;
mod convert;
mod function;
mod indexing;
mod instruction;
mod kernel;
mod layout;
mod memory;
mod names;
mod registers;
mod speculation;
mod video;

use std::cell::Cell;

use rustc_hash::{FxHashMap, FxHashSet};

use super::KernelInfo;
use super::code::{FUNCTION_POINTERS, Kernel};
use super::heap::HEAP_BYTES;
use super::math::literal;
use super::variables::{Definition, Pointer, select};
use crate::error::Result;
use crate::ptx::syntax::{self, Initial, StateSpace};
use crate::ptx::{self, Signature, error_at};

/// A compiled module. Devices share it.
pub(super) struct Code {
    pub infos: Vec<KernelInfo>,
    pub kernels: Vec<Kernel>,
    pub variables: Vec<Definition>,
    /// The place among the variables of the memory for `malloc`.
    pub heap: Option<usize>,
    /// The names of the source files, without their folders.
    pub files: FxHashMap<u32, String>,
}

/// What a name means at the top of a module.
#[derive(Clone, Copy)]
enum Item<'a> {
    /// A place among the module's functions.
    Function(usize),
    /// A place in [`Code::variables`].
    Variable(usize),
    Shared(&'a syntax::Variable<'a>),
    /// Something that cannot be used, and why.
    Unusable(&'static str),
}

struct Module<'a> {
    syntax: &'a syntax::Module<'a>,
    items: FxHashMap<&'a str, Item<'a>>,
    /// The functions whose addresses are in variables.
    in_tables: Vec<usize>,
    /// The source files that are part of CUDA, where no user looks for a bug.
    toolkit_files: FxHashSet<u32>,
    /// The place of the last constant, and its size. The constants are the first variables.
    last_constant: Option<(usize, usize)>,
    /// What counts towards [`limits::WORK`](ptx::limits::WORK) so far.
    work: Cell<usize>,
}

pub(super) fn compile(text: &str) -> Result<Code> {
    let syntax = ptx::parse(text)?;
    let (mut module, defined) = Module::new(&syntax);
    let variables = defined.into_iter().map(|it| module.define(it));
    let mut variables = variables.collect::<Result<Vec<_>>>()?;
    let heap = module.items.contains_key("malloc").then(|| {
        variables.push(Definition { name: "the heap".into(), bytes: HEAP_BYTES, ..<_>::default() });
        variables.len() - 1
    });
    let (mut infos, mut kernels) = (Vec::new(), Vec::new());
    for (id, function) in syntax.functions.iter().enumerate() {
        if function.is_kernel && function.body.is_some() {
            let signature = Signature::of(function);
            let kernel = kernel::compile(&module, id, &signature)?;
            let max_threads = function.max_threads.unwrap_or(usize::MAX).min(1024);
            let static_shared_bytes = kernel.shared.static_bytes;
            infos.push(KernelInfo { signature, max_threads, static_shared_bytes });
            kernels.push(kernel);
        }
    }
    let files = syntax.files.iter().map(|&(number, path)| (number, file_name(path).into()));
    Ok(Code { infos, kernels, variables, heap, files: files.collect() })
}

fn file_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}

fn is_in_toolkit(path: &str) -> bool {
    let name = file_name(path);
    let is_intrinsic = ["sm_", "device_", "cuda_", "math_"].iter().any(|it| name.starts_with(it));
    let folders = ["/cub/", "/cooperative_groups", "/include/cuda/", "/cccl/", "/crt/"];
    is_intrinsic && name.ends_with(".hpp") || folders.iter().any(|folder| path.contains(folder))
}

impl<'a> Module<'a> {
    /// Also gives the variables that need memory on each device.
    fn new(syntax: &'a syntax::Module<'a>) -> (Module<'a>, Vec<&'a syntax::Variable<'a>>) {
        let (mut items, mut defined) = (FxHashMap::default(), Vec::new());
        let mut variables: Vec<_> = syntax.variables.iter().collect();
        variables.sort_by_key(|it| it.space != StateSpace::Constant);
        for variable in variables {
            let item = match variable.space {
                _ if variable.element.is_none() => Item::Unusable("is a texture or a surface"),
                StateSpace::Shared => Item::Shared(variable),
                _ if variable.external => Item::Unusable("is defined in another module"),
                StateSpace::Global | StateSpace::Constant => {
                    defined.push(variable);
                    Item::Variable(defined.len() - 1)
                }
                _ => Item::Unusable("must be declared inside a function"),
            };
            items.insert(variable.name, item);
        }
        for (id, function) in syntax.functions.iter().enumerate() {
            if function.body.is_some() || !items.contains_key(function.name) {
                items.insert(function.name, Item::Function(id));
            }
        }
        for &(alias, name) in &syntax.aliases {
            if let Some(&item) = items.get(name) {
                items.insert(alias, item);
            }
        }
        let toolkit = syntax.files.iter().filter(|(_, path)| is_in_toolkit(path));
        let toolkit_files = toolkit.map(|&(number, _)| number).collect();
        let last_constant = defined.iter().rposition(|it| it.space == StateSpace::Constant);
        let last_constant = last_constant.map(|index| (index, defined[index].bytes));
        let (in_tables, work) = Default::default();
        (Module { syntax, items, in_tables, toolkit_files, last_constant, work }, defined)
    }

    fn count_work(&self, more: usize) {
        self.work.set(self.work.get() + more);
    }

    fn define(&mut self, variable: &syntax::Variable<'_>) -> Result<Definition> {
        let syntax::Variable { name, bytes, align, line, .. } = *variable;
        let element = (variable.element.filter(|element| element.bytes() <= 8))
            .ok_or_else(|| error_at(line, "the simulator has no 128-bit variables"))?;
        let (mut initial, mut pointers) = (Vec::new(), Vec::new());
        for &value in &variable.initial {
            let bits = match value {
                Initial::Number(number) => literal(number, element),
                Initial::Address { name, offset, mask } => match self.items.get(name) {
                    Some(&Item::Variable(variable)) => {
                        pointers.push(Pointer { at: initial.len(), variable, offset, mask });
                        0
                    }
                    Some(&Item::Function(id)) => {
                        self.in_tables.push(id);
                        select(FUNCTION_POINTERS + id as u64, mask)
                    }
                    _ => return Err(error_at(line, format!("`{name}` has no address"))),
                },
            };
            initial.extend(&bits.to_le_bytes()[..element.bytes()]);
        }
        let (element_bytes, is_constant) =
            (element.bytes(), variable.space == StateSpace::Constant);
        let name = name.into();
        Ok(Definition { name, bytes, align, element_bytes, is_constant, initial, pointers })
    }
}
