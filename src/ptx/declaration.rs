//! Declarations of variables, registers and parameters.

use super::lexer::{Lexer, Token};
use super::module::Depth;
use super::operand::{constant, count, integer, offset};
use super::syntax::{Initial, Number, StateSpace, Variable};
use super::{Type, error_at, limits};
use crate::error::Result;

/// Far more than any device holds, and small enough that sums of sizes cannot overflow.
const MAX_BYTES: usize = 1 << 40;
const MAX_ALIGN: u32 = 1 << 16;

pub(super) fn state_space(directive: &str) -> Option<StateSpace> {
    Some(match directive {
        "reg" => StateSpace::Register,
        "param" => StateSpace::Parameter,
        "local" => StateSpace::Local,
        "shared" => StateSpace::Shared,
        "const" => StateSpace::Constant,
        "global" => StateSpace::Global,
        _ => return None,
    })
}

/// One declaration, from its state space to its semicolon.
pub(super) fn variables<'a>(
    lexer: &mut Lexer<'a>,
    external: bool,
    depth: Depth,
) -> Result<Vec<Variable<'a>>> {
    let pattern = Variable { external, ..qualifiers(lexer)? };
    lexer.list(';', |lexer| {
        let (mut variable, extents) = declarator(lexer, &pattern)?;
        if !lexer.accept('=') {
            return Ok(variable);
        }
        if depth == Depth::Outline || variable.element.is_none() {
            lexer.skip_to(&[';', ','])?;
        } else {
            initial_values(lexer, &extents, &mut variable.initial)?;
            let given = variable.initial.len() * variable.element.map_or(0, Type::bytes);
            if variable.bytes == 0 {
                variable.bytes = given;
            } else if given > variable.bytes {
                return Err(error_at(variable.line, "there are more values than elements"));
            }
        }
        Ok(variable)
    })
}

/// A list in brackets, or none.
pub(super) fn parameters<'a>(lexer: &mut Lexer<'a>) -> Result<Vec<Variable<'a>>> {
    if !lexer.accept('(') {
        return Ok(Vec::new());
    }
    lexer.list(')', |lexer| {
        let pattern = qualifiers(lexer)?;
        Ok(declarator(lexer, &pattern)?.0)
    })
}

/// All that comes before the name.
fn qualifiers<'a>(lexer: &mut Lexer<'a>) -> Result<Variable<'a>> {
    let line = lexer.line();
    let space = if let Token::Directive(name) = lexer.peek() { state_space(name) } else { None };
    let space = space.ok_or_else(|| lexer.expected("a state space such as `.param`"))?;
    lexer.take();

    let (mut element, mut vector, mut align) = (None, 1, 1);
    let (mut is_opaque, mut is_pointer) = (false, false);
    while let Token::Directive(name) = lexer.peek() {
        lexer.take();
        match name {
            "align" => {
                let bytes = count(lexer)?;
                if !bytes.is_power_of_two() || bytes > MAX_ALIGN {
                    return Err(error_at(line, format!("{bytes} is not an alignment")));
                }
                // After `.ptr` it describes what is pointed to.
                if !is_pointer {
                    align = bytes as usize;
                }
            }
            "attribute" => {
                lexer.expect('(')?;
                lexer.skip_past(')')?;
            }
            "v2" => vector = 2,
            "v4" => vector = 4,
            "v8" => vector = 8,
            "ptr" => is_pointer = true,
            "texref" | "samplerref" | "surfref" => is_opaque = true,
            _ if is_pointer && state_space(name).is_some() => {}
            _ => {
                let unknown = || error_at(line, format!("`.{name}` is not a type"));
                element = Some(Type::named(name).ok_or_else(unknown)?);
            }
        }
    }
    if element.is_none() && !is_opaque {
        return Err(lexer.expected("a type"));
    }
    let bytes = element.map_or(8, Type::bytes) * vector;
    Ok(Variable {
        name: "",
        line,
        space,
        external: false,
        element,
        vector,
        align: align.max(bytes),
        bytes,
        numbered: None,
        initial: Vec::new(),
    })
}

/// The name and what follows it. Also gives the array's extents, with the vector's as the last.
fn declarator<'a>(
    lexer: &mut Lexer<'a>,
    pattern: &Variable<'a>,
) -> Result<(Variable<'a>, Vec<usize>)> {
    let mut variable = Variable { name: lexer.name()?, ..pattern.clone() };
    if lexer.accept('<') {
        variable.numbered = Some(count(lexer)?);
        lexer.expect('>')?;
    }
    let mut extents = Vec::new();
    while lexer.accept('[') {
        let extent = if lexer.peek() == Token::Mark(']') { 0 } else { integer(lexer)? };
        lexer.expect(']')?;
        variable.bytes = (variable.bytes.checked_mul(extent as usize))
            .filter(|&bytes| bytes <= MAX_BYTES && extents.len() < limits::NESTING)
            .ok_or_else(|| error_at(variable.line, format!("`{}` is too large", variable.name)))?;
        extents.push(extent as usize);
    }
    if variable.vector > 1 {
        extents.push(variable.vector);
    }
    Ok((variable, extents))
}

/// Flattens nested braces, filling short rows with zeros.
fn initial_values<'a>(
    lexer: &mut Lexer<'a>,
    extents: &[usize],
    values: &mut Vec<Initial<'a>>,
) -> Result<()> {
    if !lexer.accept('{') {
        values.push(initial_value(lexer)?);
        return Ok(());
    }
    let inner = extents.get(1..).unwrap_or_default();
    let row = inner.iter().fold(1, |row: usize, &extent| row.saturating_mul(extent));
    lexer.list('}', |lexer| {
        let end = values.len().saturating_add(row);
        let is_row = lexer.peek() == Token::Mark('{');
        initial_values(lexer, inner, values)?;
        if is_row && values.len() < end {
            lexer.count_items(end - values.len())?;
            values.resize(end, Initial::Number(Number::Integer(0)));
        }
        Ok(())
    })?;
    Ok(())
}

fn initial_value<'a>(lexer: &mut Lexer<'a>) -> Result<Initial<'a>> {
    if let Token::Word(_) = lexer.peek() {
        return address(lexer, u64::MAX);
    }
    match constant(lexer)? {
        // A packed structure holds a pointer byte by byte: `0xFF00(generic(name))`.
        Number::Integer(mask) if mask != 0 && lexer.accept('(') => {
            let value = address(lexer, mask.cast_unsigned())?;
            lexer.expect(')')?;
            Ok(value)
        }
        number => Ok(Initial::Number(number)),
    }
}

fn address<'a>(lexer: &mut Lexer<'a>, mask: u64) -> Result<Initial<'a>> {
    let mut name = lexer.name()?;
    // Global and constant addresses are generic ones already.
    if name == "generic" && lexer.accept('(') {
        name = lexer.name()?;
        lexer.expect(')')?;
    }
    Ok(Initial::Address { name, offset: offset(lexer)?, mask })
}
