//! Numbers as C, Fortran and spreadsheets write them.

use crate::nbody::file::error::{Flaw, Place, quote};

/// Also takes `1.5D+00`, a decimal comma and the typographic minus.
pub(super) fn parse(field: &str) -> Option<f64> {
    field.parse().ok().or_else(|| {
        let respell = |c| match c {
            'D' | 'd' => 'e',
            ',' => '.',
            '−' => '-',
            other => other,
        };
        starts_like_number(field)
            .then(|| field.chars().map(respell).collect::<String>())?
            .parse()
            .ok()
    })
}

/// Whether a field is a number or, like `1.5x`, what is left of one.
pub(super) fn starts_like_number(field: &str) -> bool {
    let digits = field.trim_start_matches(['+', '-', '−', '.', ',']);
    digits.starts_with(|c: char| c.is_ascii_digit())
}

/// The pieces of a line between separators of any kind.
pub(super) fn words(line: &str) -> impl Iterator<Item = &str> {
    line.split(|c: char| c.is_whitespace() || matches!(c, ',' | ';' | '"'))
        .filter(|word| !word.is_empty())
}

/// How many of a line's words are numbers, sound or damaged.
pub(super) fn count_numbers(line: &str) -> usize {
    words(line).filter(|word| starts_like_number(word) || parse(word).is_some()).count()
}

/// The decimal marks that a table uses. `1,234` and `1.234` may each be a fraction or a thousand
/// and more, so they are only taken once the whole table has shown which.
#[derive(Default)]
pub(super) struct Marks {
    point: Mark,
    comma: Mark,
}

#[derive(Default)]
struct Mark {
    /// Whether some number has it where it cannot group thousands.
    is_decimal: bool,
    /// The first number that has it where it could.
    doubtful: Option<(Place, String)>,
}

impl Marks {
    /// Takes note of a field that holds a number.
    pub fn note(&mut self, field: &str, place: Place) {
        let Some(at) = field.bytes().position(|byte| matches!(byte, b'.' | b',')) else { return };
        let mark = if field.as_bytes()[at] == b'.' { &mut self.point } else { &mut self.comma };
        let (before, after) = (&field[..at], &field[at + 1..]);
        let could_group = after.len() == 3
            && after.bytes().all(|byte| byte.is_ascii_digit())
            && matches!(before.trim_start_matches(['+', '-', '−']).as_bytes(), [b'1'..=b'9', rest @ ..] if rest.len() <= 2);
        if could_group {
            mark.doubtful.get_or_insert_with(|| (place, quote(field)));
        } else {
            mark.is_decimal = true;
        }
    }

    pub fn append(&mut self, later: Self) {
        for (mark, later) in [(&mut self.point, later.point), (&mut self.comma, later.comma)] {
            mark.is_decimal |= later.is_decimal;
            mark.doubtful = mark.doubtful.take().or(later.doubtful);
        }
    }

    pub fn check(self) -> Result<(), Flaw> {
        let doubtful = match (self.point.is_decimal, self.comma.is_decimal) {
            (_, false) => self.comma.doubtful,
            (false, true) => self.point.doubtful,
            (true, true) => self.comma.doubtful.or(self.point.doubtful),
        };
        let Some((place, field)) = doubtful else { return Ok(()) };
        let reason = format!(
            "in {field}, the mark may start the decimals or group the thousands; write decimal \
             points throughout, and nothing between thousands"
        );
        Err(Flaw::content(reason).at(place))
    }
}
