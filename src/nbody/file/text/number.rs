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

/// The decimal marks that a table uses. `1,234` is only known to be a fraction once the rest of the
/// table has shown that commas do not group thousands.
#[derive(Default)]
pub(super) struct Marks {
    first_point: Option<Place>,
    first_comma: Option<(Place, String)>,
    comma_is_decimal: bool,
}

impl Marks {
    /// Takes note of a field that holds a number.
    pub fn note(&mut self, field: &str, place: Place) {
        if self.first_point.is_none() && field.contains('.') {
            self.first_point = Some(place);
        }
        if let Some(comma) = memchr::memchr(b',', field.as_bytes()) {
            self.first_comma.get_or_insert_with(|| (place, quote(field)));
            let (before, after) =
                (field[..comma].trim_start_matches(['+', '-', '−']), &field[comma + 1..]);
            let could_group = (1..=3).contains(&before.len())
                && !before.starts_with('0')
                && after.len() == 3
                && after.bytes().all(|byte| byte.is_ascii_digit());
            self.comma_is_decimal |= !could_group;
        }
    }

    pub fn append(&mut self, later: Self) {
        self.first_point = self.first_point.or(later.first_point);
        self.first_comma = self.first_comma.take().or(later.first_comma);
        self.comma_is_decimal |= later.comma_is_decimal;
    }

    pub fn check(self) -> Result<(), Flaw> {
        let Some((place, field)) = self.first_comma else { return Ok(()) };
        let doubt = match self.first_point {
            Some(point) => format!("{field} has a comma, but a number on {point} has a point"),
            None if self.comma_is_decimal => return Ok(()),
            None => format!("the comma in {field} may mark decimals or thousands"),
        };
        let reason = format!("{doubt}; write decimal points, and no separator for thousands");
        Err(Flaw::content(reason).at(place))
    }
}
