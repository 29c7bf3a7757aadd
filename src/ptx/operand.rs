//! Numbers, constant expressions and the operands of instructions.

use super::error_at;
use super::lexer::{Lexer, Token};
use super::syntax::{Number, Operand};
use crate::error::Result;

pub(super) fn operand<'a>(lexer: &mut Lexer<'a>) -> Result<Operand<'a>> {
    let first = if lexer.accept('[') {
        Operand::Address(lexer.list(']', operand)?)
    } else if lexer.accept('{') {
        Operand::Vector(lexer.list('}', operand)?)
    } else if starts_list(lexer) {
        lexer.take();
        Operand::List(lexer.list(')', operand)?)
    } else if lexer.accept('!') {
        Operand::Not(lexer.name()?)
    } else if lexer.peek() == Token::Mark('-') && constant(&mut lexer.clone()).is_err() {
        lexer.take();
        Operand::Minus(lexer.name()?)
    } else if matches!(lexer.peek(), Token::Word(name) if name != "WARP_SZ") {
        let name = lexer.name()?;
        match offset(lexer)? {
            0 => Operand::Name(name),
            offset => Operand::Offset(name, offset),
        }
    } else {
        Operand::Number(constant(lexer)?)
    };
    Ok(if lexer.accept('|') { Operand::Pair(Box::new(first), lexer.name()?) } else { first })
}

/// A bracket opens either the list of a call or a constant expression.
fn starts_list(lexer: &Lexer<'_>) -> bool {
    lexer.peek() == Token::Mark('(') && constant(&mut lexer.clone()).is_err()
}

/// What is added to a name, if anything.
pub(super) fn offset(lexer: &mut Lexer<'_>) -> Result<i64> {
    if matches!(lexer.peek(), Token::Mark('+' | '-')) { integer(lexer) } else { Ok(0) }
}

/// A size, a line or another number that is never an expression.
pub(super) fn count(lexer: &mut Lexer<'_>) -> Result<u32> {
    if let Token::Number(text) = lexer.peek()
        && let Some(Number::Integer(value)) = literal(text)
        && let Ok(value) = u32::try_from(value)
    {
        lexer.take();
        return Ok(value);
    }
    Err(lexer.expected("a whole number below 2^32"))
}

pub(super) fn integer(lexer: &mut Lexer<'_>) -> Result<i64> {
    let line = lexer.line();
    match constant(lexer)? {
        Number::Integer(value) => Ok(value),
        _ => Err(error_at(line, "expected a whole number")),
    }
}

pub(super) fn constant(lexer: &mut Lexer<'_>) -> Result<Number> {
    expression(lexer, 0)
}

/// Operators from the loosest to the tightest. `<` and `>` stand for the shifts.
const OPERATORS: [&str; 6] = ["|", "^", "&", "<>", "+-", "*/%"];

fn expression(lexer: &mut Lexer<'_>, level: usize) -> Result<Number> {
    let mut left = unary(lexer)?;
    while let Token::Mark(mark) = lexer.peek()
        && let Some(found) = OPERATORS.iter().position(|marks| marks.contains(mark))
        && found >= level
    {
        let line = lexer.line();
        lexer.take();
        if matches!(mark, '<' | '>') {
            lexer.expect(mark)?;
        }
        left = apply(mark, left, expression(lexer, found + 1)?)
            .ok_or_else(|| error_at(line, format!("`{mark}` has no value for these constants")))?;
    }
    Ok(left)
}

fn apply(operator: char, left: Number, right: Number) -> Option<Number> {
    let (Number::Integer(a), Number::Integer(b)) = (left, right) else { return None };
    Some(Number::Integer(match operator {
        '|' => a | b,
        '^' => a ^ b,
        '&' => a & b,
        '<' => a.checked_shl(b.try_into().ok()?)?,
        '>' => a.checked_shr(b.try_into().ok()?)?,
        '+' => a.wrapping_add(b),
        '-' => a.wrapping_sub(b),
        '*' => a.wrapping_mul(b),
        '/' => a.checked_div(b)?,
        _ => a.checked_rem(b)?,
    }))
}

fn unary(lexer: &mut Lexer<'_>) -> Result<Number> {
    let value = match lexer.peek() {
        Token::Number(text) => literal(text),
        Token::Word("WARP_SZ") => Some(Number::Integer(32)),
        Token::Mark('(') => {
            lexer.take();
            let value = lexer.nested(constant)?;
            lexer.expect(')')?;
            return Ok(value);
        }
        Token::Mark(sign @ ('+' | '-' | '~')) => {
            lexer.take();
            return match (sign, lexer.nested(unary)?) {
                ('+', value) => Ok(value),
                ('-', Number::Integer(value)) => Ok(Number::Integer(value.wrapping_neg())),
                ('-', Number::Single(bits)) => Ok(Number::Single(bits ^ 1 << 31)),
                ('-', Number::Double(bits)) => Ok(Number::Double(bits ^ 1 << 63)),
                (_, Number::Integer(value)) => Ok(Number::Integer(!value)),
                _ => Err(error_at(lexer.line(), "`~` needs a whole number")),
            };
        }
        _ => None,
    };
    let value = value.ok_or_else(|| lexer.expected("a value"))?;
    lexer.take();
    Ok(value)
}

fn literal(text: &str) -> Option<Number> {
    let whole = |digits: &str, radix| {
        let value = u64::from_str_radix(digits.trim_end_matches(['U', 'u']), radix).ok()?;
        Some(Number::Integer(value.cast_signed()))
    };
    match text.as_bytes() {
        [b'0', b'f' | b'F', ..] => u32::from_str_radix(&text[2..], 16).ok().map(Number::Single),
        [b'0', b'd' | b'D', ..] => u64::from_str_radix(&text[2..], 16).ok().map(Number::Double),
        [b'0', b'x' | b'X', ..] => whole(&text[2..], 16),
        [b'0', b'b' | b'B', ..] => whole(&text[2..], 2),
        _ if text.contains(['.', 'e', 'E']) => {
            text.parse().ok().map(|value: f64| Number::Double(value.to_bits()))
        }
        [b'0', ..] => whole(text, 8),
        _ => whole(text, 10),
    }
}
