//! Splits text into tokens, one ahead of the parser.

use super::{error_at, limits};
use crate::error::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Token<'a> {
    /// A name or an instruction, with any dots inside it.
    Word(&'a str),
    /// `.reg`, without the dot.
    Directive(&'a str),
    Number(&'a str),
    /// Without its quotes.
    Text(&'a str),
    Mark(char),
    End,
}

#[derive(Clone)]
pub(super) struct Lexer<'a> {
    text: &'a str,
    /// Where the token after `next` starts, or the blanks before it.
    at: usize,
    next: Token<'a>,
    line: u32,
    nesting: usize,
    items: usize,
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a str) -> Self {
        // Compilers hand PTX over as a C string.
        let text = text.trim_end_matches('\0');
        let mut lexer = Lexer { text, at: 0, next: Token::End, line: 1, nesting: 0, items: 0 };
        lexer.take();
        lexer
    }

    pub fn peek(&self) -> Token<'a> {
        self.next
    }

    /// The line of the next token.
    pub fn line(&self) -> u32 {
        self.line
    }

    pub fn take(&mut self) -> Token<'a> {
        let following = self.scan();
        std::mem::replace(&mut self.next, following)
    }

    /// Takes the next token if it is this mark.
    pub fn accept(&mut self, mark: char) -> bool {
        self.accept_token(Token::Mark(mark))
    }

    pub fn accept_token(&mut self, token: Token<'_>) -> bool {
        let found = self.next == token;
        if found {
            self.take();
        }
        found
    }

    pub fn expect(&mut self, mark: char) -> Result<()> {
        if self.accept(mark) { Ok(()) } else { Err(self.expected(&format!("`{mark}`"))) }
    }

    pub fn name(&mut self) -> Result<&'a str> {
        let Token::Word(name) = self.next else { return Err(self.expected("a name")) };
        self.take();
        Ok(name)
    }

    /// Items with commas between them, up to and including `close`.
    pub fn list<T>(
        &mut self,
        close: char,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.nested(|lexer| {
            let mut items = Vec::new();
            while !lexer.accept(close) {
                if !items.is_empty() && !lexer.accept(',') {
                    return Err(lexer.expected(&format!("`,` or `{close}`")));
                }
                lexer.count_items(1)?;
                items.push(item(lexer)?);
            }
            Ok(items)
        })
    }

    /// Bounds the memory that a text can ask for.
    pub fn count_items(&mut self, more: usize) -> Result<()> {
        self.items = self.items.saturating_add(more);
        if self.items > limits::ITEMS {
            let what = "statements, names, operands and initial values";
            return Err(error_at(
                self.line,
                format!("there are more than {} {what}", limits::ITEMS),
            ));
        }
        Ok(())
    }

    /// Runs a parser that may recurse, within a bound that the stack can bear.
    pub fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.nesting == limits::NESTING {
            return Err(error_at(self.line, "brackets are nested too deeply"));
        }
        self.nesting += 1;
        let parsed = parse(self);
        self.nesting -= 1;
        parsed
    }

    /// Skips tokens, and whole bracketed groups, up to the first of these marks, which must be
    /// braces, parentheses, commas or semicolons.
    pub fn skip_to(&mut self, marks: &[char]) -> Result<()> {
        let mut depth = 0usize;
        loop {
            match self.next {
                Token::Mark(mark) if depth == 0 && marks.contains(&mark) => return Ok(()),
                Token::Mark('{' | '(') => depth += 1,
                Token::Mark('}' | ')') if depth > 0 => depth -= 1,
                Token::Mark('}' | ')') | Token::End => {
                    return Err(self.expected(&format!("`{}`", marks[0])));
                }
                _ => {}
            }
            self.skip_plain_text(marks);
            self.take();
        }
    }

    /// Moves on to the next byte that may be one of the marks or start a group, a string or a
    /// comment, without making tokens. That is most of the work of an outline.
    fn skip_plain_text(&mut self, marks: &[char]) {
        let rest = &self.text.as_bytes()[self.at..];
        let matters = |byte: &u8| match byte {
            b'{' | b'}' | b'(' | b')' | b'"' | b'/' | b'#' | b'@' => true,
            b',' | b';' => marks.contains(&char::from(*byte)),
            _ => false,
        };
        let plain = &rest[..rest.iter().position(matters).unwrap_or(rest.len())];
        self.count_lines(plain);
        self.at += plain.len();
    }

    fn count_lines(&mut self, bytes: &[u8]) {
        let lines = bytes.iter().filter(|&&byte| byte == b'\n').count();
        self.line = self.line.saturating_add(lines as u32);
    }

    pub fn skip_past(&mut self, mark: char) -> Result<()> {
        self.skip_to(&[mark])?;
        self.expect(mark)
    }

    pub fn expected(&self, wanted: &str) -> Error {
        let found = match self.next {
            Token::Word(text) | Token::Number(text) => format!("`{text}`"),
            Token::Directive(name) => format!("`.{name}`"),
            Token::Text(_) => "a string".into(),
            Token::Mark(mark) => format!("`{}`", mark.escape_debug()),
            Token::End => "the end of the text".into(),
        };
        error_at(self.line, format!("expected {wanted}, found {found}"))
    }

    fn scan(&mut self) -> Token<'a> {
        self.skip_blanks();
        let rest = &self.text[self.at..];
        let (token, len) = match rest.as_bytes() {
            [] => (Token::End, 0),
            [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => {
                let len = number_len(rest.as_bytes());
                (Token::Number(&rest[..len]), len)
            }
            [b'.', tail @ ..] => {
                let len = 1 + tail.iter().take_while(|&&byte| is_in_name(byte)).count();
                (Token::Directive(&rest[1..len]), len)
            }
            [first, ..] | [b'%', first, ..] if is_in_name(*first) => {
                let len = word_len(rest.as_bytes());
                (Token::Word(&rest[..len]), len)
            }
            [b'"', tail @ ..] if let Some(len) = text_len(tail) => {
                (Token::Text(&rest[1..=len]), len + 2)
            }
            // Without its end, so that the line is not searched again for each quote in it.
            [b'"', ..] => (Token::Mark('"'), rest.find('\n').unwrap_or(rest.len())),
            _ => {
                let mark = rest.chars().next().unwrap_or_default();
                (Token::Mark(mark), mark.len_utf8())
            }
        };
        self.at += len;
        token
    }

    fn skip_blanks(&mut self) {
        loop {
            let rest = &self.text[self.at..];
            self.at += match rest.as_bytes() {
                [b'\n', ..] => {
                    self.line = self.line.saturating_add(1);
                    1
                }
                [blank, ..] if blank.is_ascii_whitespace() => 1,
                // Line markers of the preprocessor and old debug data also end with their line.
                [b'/', b'/', ..] | [b'#', ..] | [b'@', b'@', ..] => {
                    rest.find('\n').unwrap_or(rest.len())
                }
                [b'/', b'*', ..] => {
                    let len = rest[2..].find("*/").map_or(rest.len(), |end| end + 4);
                    self.count_lines(&rest.as_bytes()[..len]);
                    len
                }
                _ => return,
            };
        }
    }
}

fn is_in_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'$'
}

fn word_len(bytes: &[u8]) -> usize {
    let mut len = 1;
    loop {
        len += match bytes[len..] {
            [b':', b':', ..] => 2,
            [byte, ..] if is_in_name(byte) || byte == b'.' => 1,
            _ => return len,
        };
    }
}

fn number_len(bytes: &[u8]) -> usize {
    let is_hex = matches!(bytes, [b'0', b'x' | b'X' | b'f' | b'F' | b'd' | b'D', ..]);
    let mut len = 0;
    loop {
        len += match bytes[len..] {
            [b'e' | b'E', b'+' | b'-', ..] if !is_hex => 2,
            [byte, ..] if byte.is_ascii_alphanumeric() || byte == b'.' => 1,
            _ => return len,
        };
    }
}

/// The bytes before the closing quote, if the line has one.
fn text_len(bytes: &[u8]) -> Option<usize> {
    let mut len = 0;
    loop {
        len += match bytes.get(len..)? {
            [b'"', ..] => return Some(len),
            [b'\\', b'"' | b'\\', ..] => 2,
            [] | [b'\n', ..] => return None,
            _ => 1,
        };
    }
}
