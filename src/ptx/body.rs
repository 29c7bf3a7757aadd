//! The statements of a function.

use super::declaration::{state_space, variables};
use super::lexer::{Lexer, Token};
use super::module::Depth;
use super::operand::{count, offset, operand};
use super::syntax::{Instruction, Location, Operand, Statement};
use crate::error::Result;

/// Parses from after the opening brace, up to and including the closing one.
pub(super) fn parse<'a>(lexer: &mut Lexer<'a>) -> Result<Vec<Statement<'a>>> {
    let mut statements = Vec::new();
    let mut scopes = 0usize;
    loop {
        lexer.count_items(1)?;
        if lexer.accept('{') {
            scopes += 1;
            statements.push(Statement::Open);
        } else if lexer.accept('}') {
            let Some(outer) = scopes.checked_sub(1) else { return Ok(statements) };
            scopes = outer;
            statements.push(Statement::Close);
        } else if lexer.accept_token(Token::Directive("loc")) {
            statements.push(location(lexer)?);
        } else if lexer.accept_token(Token::Directive("pragma")) {
            lexer.skip_past(';')?;
        } else if matches!(lexer.peek(), Token::Directive(name) if state_space(name).is_some()) {
            let declared = variables(lexer, false, Depth::Whole)?;
            statements.extend(declared.into_iter().map(Statement::Variable));
        } else if !lexer.accept(';') {
            statements.push(instruction_or_label(lexer)?);
        }
    }
}

/// What follows `.loc`.
pub(super) fn location<'a>(lexer: &mut Lexer<'a>) -> Result<Statement<'a>> {
    let position = |lexer: &mut Lexer<'_>| -> Result<Location> {
        Ok(Location { file: count(lexer)?, line: count(lexer)?, column: count(lexer)? })
    };
    let at = position(lexer)?;
    let mut inlined_at = None;
    while lexer.accept(',') {
        if lexer.name()? == "inlined_at" {
            inlined_at = Some(position(lexer)?);
        } else {
            // `function_name`, and a place in the debug strings.
            lexer.take();
            offset(lexer)?;
        }
    }
    Ok(Statement::Location { at, inlined_at })
}

fn instruction_or_label<'a>(lexer: &mut Lexer<'a>) -> Result<Statement<'a>> {
    let line = lexer.line();
    let guard = match lexer.accept('@') {
        true if lexer.accept('!') => Some(Operand::Not(lexer.name()?)),
        true => Some(Operand::Name(lexer.name()?)),
        false => None,
    };
    let name = lexer.name().map_err(|_| lexer.expected("an instruction"))?;
    if guard.is_none() && lexer.accept(':') {
        return label(lexer, name);
    }
    let operands = lexer.list(';', operand)?;
    Ok(Statement::Instruction(Instruction { line, guard, name, operands }))
}

fn label<'a>(lexer: &mut Lexer<'a>, name: &'a str) -> Result<Statement<'a>> {
    if lexer.accept_token(Token::Directive("branchtargets")) {
        return Ok(Statement::Targets(name, lexer.list(';', Lexer::name)?));
    }
    // The function that a pointer leads to has a signature of its own, so these add nothing.
    if let Token::Directive("callprototype" | "calltargets") = lexer.peek() {
        lexer.skip_past(';')?;
    }
    Ok(Statement::Label(name))
}
