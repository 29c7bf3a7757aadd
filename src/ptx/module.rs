//! The top level of a module.

use super::declaration::{parameters, state_space, variables};
use super::lexer::{Lexer, Token};
use super::operand::{count, integer};
use super::syntax::{Function, Module};
use super::{body, error_at};
use crate::error::Result;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Depth {
    /// Bodies and initial values are skipped, and come back empty.
    Outline,
    Whole,
}

pub(super) fn parse(text: &str, depth: Depth) -> Result<Module<'_>> {
    let lexer = &mut Lexer::new(text);
    let mut module = Module { version: version(lexer)?, target: target(lexer)?, ..<_>::default() };
    let mut external = false;
    while lexer.peek() != Token::End {
        lexer.count_items(1)?;
        let Token::Directive(directive) = lexer.peek() else {
            lexer.expect(';').map_err(|_| lexer.expected("a directive"))?;
            continue;
        };
        let is_external = std::mem::take(&mut external);
        if state_space(directive).is_some() {
            module.variables.extend(variables(lexer, is_external, depth)?);
            continue;
        }
        let line = lexer.line();
        lexer.take();
        match directive {
            "extern" => external = true,
            "visible" | "weak" | "common" => {}
            "address_size" => {
                if count(lexer)? != 64 {
                    return Err(error_at(line, "addresses must have 64 bits"));
                }
            }
            "entry" | "func" => {
                module.functions.push(function(lexer, directive == "entry", depth)?)
            }
            "file" => module.files.push(file(lexer)?),
            "loc" => drop(body::location(lexer)?),
            "alias" => {
                let alias = lexer.name()?;
                lexer.expect(',')?;
                module.aliases.push((alias, lexer.name()?));
            }
            "section" => {
                lexer.skip_past('{')?;
                lexer.skip_past('}')?;
            }
            // A later PTX may have more directives. Only the simulator must know them all.
            _ if directive == "pragma" || depth == Depth::Outline => lexer.skip_past(';')?,
            _ => return Err(error_at(line, format!("`.{directive}` is not a known directive"))),
        }
    }
    Ok(module)
}

fn version(lexer: &mut Lexer<'_>) -> Result<(u32, u32)> {
    if !lexer.accept_token(Token::Directive("version")) {
        return Err(lexer.expected("`.version`, with which PTX starts"));
    }
    if let Token::Number(text) = lexer.peek()
        && let Some((major, minor)) = text.split_once('.')
        && let (Ok(major), Ok(minor)) = (major.parse(), minor.parse())
    {
        lexer.take();
        return Ok((major, minor));
    }
    Err(lexer.expected("a version such as `8.1`"))
}

fn target(lexer: &mut Lexer<'_>) -> Result<u32> {
    let line = lexer.line();
    if !lexer.accept_token(Token::Directive("target")) {
        return Err(lexer.expected("`.target`"));
    }
    let mut number = None;
    loop {
        let name = lexer.name()?;
        if let Some(model) = name.strip_prefix("sm_").or(name.strip_prefix("compute_")) {
            number = model.trim_end_matches(char::is_alphabetic).parse().ok();
        }
        if !lexer.accept(',') {
            return number.ok_or_else(|| error_at(line, "expected a target such as `sm_70`"));
        }
    }
}

fn file<'a>(lexer: &mut Lexer<'a>) -> Result<(u32, &'a str)> {
    let number = count(lexer)?;
    // LLVM may write the folder as a string of its own, before the name.
    let mut name = None;
    while let Token::Text(text) = lexer.peek() {
        name = Some(text);
        lexer.take();
    }
    let name = name.ok_or_else(|| lexer.expected("a file name"))?;
    while lexer.accept(',') {
        integer(lexer)?;
    }
    Ok((number, name))
}

fn function<'a>(lexer: &mut Lexer<'a>, is_kernel: bool, depth: Depth) -> Result<Function<'a>> {
    let line = lexer.line();
    if lexer.accept_token(Token::Directive("attribute")) {
        lexer.expect('(')?;
        lexer.skip_past(')')?;
    }
    let (results, name, parameters) = (parameters(lexer)?, lexer.name()?, parameters(lexer)?);

    let mut max_threads = None;
    while let Token::Directive(tuning) = lexer.peek()
        && !starts_item(tuning)
    {
        lexer.take();
        let mut product = 1usize;
        while let Token::Number(_) = lexer.peek() {
            product = product.saturating_mul(count(lexer)? as usize);
            lexer.accept(',');
        }
        match tuning {
            "maxntid" | "reqntid" => max_threads = Some(product),
            "pragma" => lexer.skip_past(';')?,
            _ => {}
        }
    }

    let body = match (lexer.accept('{'), depth) {
        (false, _) if lexer.peek() == Token::End => return Err(lexer.expected("`{` or `;`")),
        (false, _) => None,
        (true, Depth::Outline) => Some(lexer.skip_past('}').map(|()| Vec::new())?),
        (true, Depth::Whole) => Some(body::parse(lexer)?),
    };
    Ok(Function { name, line, is_kernel, results, parameters, max_threads, body })
}

/// The semicolon after a prototype may be left out.
fn starts_item(directive: &str) -> bool {
    let items =
        ["extern", "visible", "weak", "common", "entry", "func", "file", "section", "alias"];
    items.contains(&directive) || state_space(directive).is_some()
}
