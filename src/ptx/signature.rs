//! What a module offers, and what its kernels take.

use super::module::{self, Depth};
use super::syntax::{Function, StateSpace};
use crate::error::Result;

/// What a driver needs to know of a module.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Outline {
    /// The major and minor version of the PTX language.
    pub version: (u32, u32),
    /// The number after `sm_`.
    pub target: u32,
    pub kernels: Vec<Signature>,
    /// The `.global` variables that it defines.
    pub variables: Vec<String>,
    /// The `.const` ones.
    pub constants: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Signature {
    pub name: String,
    pub parameters: Vec<Parameter>,
}

/// Where one argument lies in the block of all arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Parameter {
    pub offset: usize,
    pub bytes: usize,
}

impl Signature {
    pub fn of(kernel: &Function<'_>) -> Signature {
        let mut end = 0usize;
        let parameters = kernel.parameters.iter().map(|parameter| {
            let offset = end.next_multiple_of(parameter.align);
            end = offset + parameter.bytes;
            Parameter { offset, bytes: parameter.bytes }
        });
        Signature { name: kernel.name.into(), parameters: parameters.collect() }
    }
}

/// Reads the outline of any valid PTX, without looking at its instructions.
pub(crate) fn outline(text: &str) -> Result<Outline> {
    let module = module::parse(text, Depth::Outline)?;
    let kernels = module.functions.iter().filter(|it| it.is_kernel && it.body.is_some());
    let defined = |space| {
        let all = module.variables.iter().filter(|it| it.element.is_some() && !it.external);
        all.filter(|it| it.space == space).map(|it| it.name.into()).collect()
    };
    Ok(Outline {
        version: module.version,
        target: module.target,
        kernels: kernels.map(Signature::of).collect(),
        variables: defined(StateSpace::Global),
        constants: defined(StateSpace::Constant),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn brackets_in_comments_and_strings_do_not_end_a_body() {
        let text = ".version 8.0\n.target sm_70\n.entry first() {\n@%p1 bra END; // }\n/* }\n*/ {\n\
                    .pragma \"})\"; }\n# }\nEND: ret; }\n.global .u32 a[2] = {1, 2}, b;\n.entry second() {}\n";
        let found = outline(text).unwrap();
        assert!(found.kernels.iter().map(|it| &it.name).eq(["first", "second"]));
        assert_eq!(found.variables, ["a", "b"]);
        let error = outline(&format!("{text}.entry third() {{ ret;\n)")).unwrap_err();
        assert!(error.to_string().contains("line 13 "), "{error}");
    }
}
