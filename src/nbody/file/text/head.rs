//! Makes sense of the top of a file: titles, counts, the header, units, and where the rows start.
//!
//! The danger is to take a damaged row for a title. So the first whole row is found first, as a
//! sample, and a line above it is only passed over if it looks unlike that.

use std::collections::HashSet;

use super::fields::Separator;
use super::lines::{BLOCK_BYTES, Line};
use super::number::{self, count_numbers, starts_like_number, words};
use super::row::{Format, join_name};
use crate::nbody::file::columns::{Columns, is_unit, quantity};
use crate::nbody::file::error::{Flaw, Place, quote};
use crate::nbody::file::table::{Basis, Selection};

pub(super) struct Head {
    pub format: Format,
    /// How many of the lines come before the rows.
    pub length: usize,
    pub skipped: Vec<u64>,
    /// The lines that start with a number, and that number. The first or the largest must be the
    /// count of bodies; the others hold such things as the time.
    counts: Vec<(Place, f64)>,
}

impl Head {
    pub fn read(lines: &[Line], given: Option<&Columns>) -> Result<Self, Flaw> {
        let sample = Sample::find(lines)?;
        let above = &lines[..sample.index];
        let header = Header::find(above, &sample);
        // Below a header that is no comment, only a row of units may come before the bodies.
        let firm_header = header.as_ref().filter(|header| !header.line.is_comment());
        let (titles, mut length) = match firm_header {
            Some(header) => (&above[..header.index], header.index + 1),
            None => (above, above.len()),
        };

        let (mut skipped, mut counts) = (Vec::new(), Vec::new());
        for (index, line) in titles.iter().enumerate() {
            if line.is_comment() {
                skipped.extend(line.could_be_row().then_some(line.number));
            } else if let Some(count) = leading_count(line, firm_header.is_some()) {
                counts.push((line.place(), count));
                skipped.push(line.number);
            } else if firm_header.is_none() && sample.resembles(line) {
                length = index;
                break;
            } else {
                skipped.push(line.number);
            }
        }
        if header.is_some()
            && length < above.len()
            && sample.separator.split(above[length].text).all(is_unit)
        {
            skipped.push(above[length].number);
            length += 1;
        }

        let selection = match (given, &header) {
            (Some(columns), _) => Selection::named(columns.clone(), Basis::Given),
            (None, Some(header)) => header.selection(&sample)?,
            (None, None) => sample.selection()?,
        };
        let format = Format { separator: sample.separator, selection, sample: sample.line.place() };
        if header.is_none() {
            sample.check_is_no_header()?;
        }
        Ok(Self { format, length, skipped, counts })
    }

    pub fn check_count(&self, bodies: usize) -> Result<(), Flaw> {
        let largest = self.counts.iter().max_by(|a, b| a.1.total_cmp(&b.1));
        let Some(&(place, count)) = largest else { return Ok(()) };
        if [count, self.counts[0].1].contains(&(bodies as f64)) {
            return Ok(());
        }
        let reason = format!(
            "this line is no whole row, and {count} is not the count of the bodies below it, \
             which is {bodies}; if nothing is missing, start the line with #"
        );
        Err(Flaw::content(reason).at(place))
    }
}

/// The number that a line such as `1024 0.0` or `3 bodies` starts with.
fn leading_count(line: &Line, above_header: bool) -> Option<f64> {
    const MOST_NUMBERS: usize = 4;
    let first = number::parse(words(line.text).next()?)?;
    let numbers = count_numbers(line.text);
    let is_title = above_header && numbers < words(line.text).count();
    (numbers <= MOST_NUMBERS && !is_title).then_some(first)
}

/// The first row with seven numbers or, failing that, the one that comes closest.
struct Sample<'a> {
    index: usize,
    line: Line<'a>,
    separator: Separator,
    fields: Vec<&'a str>,
}

impl<'a> Sample<'a> {
    fn find(lines: &[Line<'a>]) -> Result<Self, Flaw> {
        let (mut best, mut most) = (None, 2);
        'search: for (index, &line) in
            lines.iter().enumerate().filter(|(_, line)| !line.is_comment())
        {
            for separator in Separator::ALL {
                let numbers = separator.split(line.text).filter_map(number::parse).count();
                if numbers > most {
                    (best, most) = (Some((index, line, separator)), numbers);
                }
                if numbers >= 7 {
                    break 'search;
                }
            }
        }
        let (index, line, mut separator) = best.ok_or_else(|| no_table(lines))?;
        let is_named = |line: &Line| names(line.text).0 == 7 && !line.text.contains("\t\t");
        let tabs_line_up = line.text.trim_end().contains("\t\t")
            && !lines[..index].iter().any(|line| line.text.contains('\t') && is_named(line));
        if separator == Separator::Tab && tabs_line_up {
            separator = Separator::Space;
        }
        let mut fields = separator.filled(line.text);
        if separator == Separator::Space {
            join_name(&mut fields, 0);
        }
        Ok(Self { index, line, separator, fields })
    }

    fn numeric_columns(&self) -> impl Iterator<Item = usize> {
        (0..self.fields.len()).filter(|&column| number::parse(self.fields[column]).is_some())
    }

    fn selection(&self) -> Result<Selection, Flaw> {
        Selection::assumed(self.fields.len(), self.numeric_columns()).map_err(|flaw| {
            let damaged = self.fields.iter().skip(1).find(|field| number::parse(field).is_none());
            match damaged.filter(|_| self.fields.len() >= 7 && self.numeric_columns().count() < 7) {
                Some(field) => Flaw::content(format!("{} is not a number", quote(field))),
                None => flaw,
            }
            .at(self.line.place())
        })
    }

    /// Whether a line could be what is left of a row like this one.
    fn resembles(&self, line: &Line) -> bool {
        let fields = self.separator.filled(line.text);
        let first_number = self.numeric_columns().next().and_then(|column| fields.get(column));
        let (numbers, words) = (count_numbers(line.text), words(line.text).count());
        first_number.is_some_and(|field| starts_like_number(field) && 2 * numbers >= words)
            || (numbers >= 3 && 2 * numbers > words)
            || (fields.len() == self.fields.len()
                && (self.separator != Separator::Space || !is_prose(&fields)))
    }

    /// pandas heads columns that have no names with their numbers.
    fn check_is_no_header(&self) -> Result<(), Flaw> {
        let labels = self.fields.iter().skip_while(|field| field.is_empty());
        if self.separator != Separator::Space
            && labels.enumerate().all(|(index, label)| *label == index.to_string())
        {
            let reason = "this may be a body or the numbers of the columns; start the line with # \
                          if it is no body, or else write its 0 as 0.0";
            return Err(Flaw::content(reason).at(self.line.place()));
        }
        Ok(())
    }
}

fn is_prose(words: &[&str]) -> bool {
    let distinct: HashSet<_> =
        words.iter().filter(|word| word.contains(char::is_alphabetic)).collect();
    2 * distinct.len() > words.len()
}

fn no_table(lines: &[Line]) -> Flaw {
    let head = format!("the first {} MiB", BLOCK_BYTES >> 20);
    match lines.iter().rfind(|line| !line.is_comment()) {
        None => Flaw::content("holds no bodies"),
        Some(_) if lines.iter().any(|line| line.text.contains('\0')) => {
            Flaw::content("is neither a text table nor an .npy array")
        }
        Some(last) => Flaw::content(format!(
            "holds no bodies: no line in {head} is a row of numbers with white space, commas or \
             semicolons between them ({} is {})",
            last.place(),
            quote(last.text)
        )),
    }
}

/// The line that names the columns, understood or not.
struct Header<'a> {
    index: usize,
    line: Line<'a>,
    names: Vec<String>,
}

impl<'a> Header<'a> {
    /// The line that names the most quantities. Of equals, the last, and no comment if possible.
    fn find(above: &[Line<'a>], sample: &Sample) -> Option<Self> {
        let candidates = above.iter().enumerate().filter_map(|(index, &line)| {
            let (known, names) = names(line.text);
            let fits = names.len() == sample.fields.len();
            let is_header = match line.is_comment() {
                true => known == 7 || (fits && known >= 2),
                false => known >= 4 || (fits && (known >= 2 || is_list(line.text, sample))),
            };
            is_header.then_some(((!line.is_comment(), known), Self { index, line, names }))
        });
        candidates.max_by_key(|&((firm, known), _)| (known, firm)).map(|(_, header)| header)
    }

    fn selection(&self, sample: &Sample) -> Result<Selection, Flaw> {
        let mut names = self.names.clone();
        // A comment may say more, as in `# each row is m x y z vx vy vz`.
        if self.line.is_comment() && sample.fields.len() == 7 {
            names.retain(|name| quantity(name).is_some());
        }
        let columns = Columns::from_names(&names).map_err(|reason| {
            let maybe_title = names.iter().all(|name| quantity(name).is_none());
            let hint = if maybe_title { " (a title of this shape must start with #)" } else { "" };
            Flaw::layout(format!("in this header, {reason}{hint}")).at(self.line.place())
        })?;
        Ok(Selection::named(columns, Basis::Header { line: self.line.number }))
    }
}

/// Whether a line has a name of its own, and no number, in each of the sample's columns.
fn is_list(line: &str, sample: &Sample) -> bool {
    let fields = sample.separator.filled(line);
    let named = fields.iter().filter(|field| field.contains(char::is_alphabetic));
    let distinct: HashSet<_> = named.collect();
    distinct.len() >= 7 && !fields.iter().any(|field| starts_like_number(field))
}

/// A line taken as a header, by the separator that makes the most of it: how many quantities it
/// names, and the names.
fn names(line: &str) -> (usize, Vec<String>) {
    let line = line.trim_start_matches([' ', '#', '%', '!']);
    let split = |separator: Separator| {
        let line = if separator == Separator::Space { without_asides(line) } else { line.into() };
        let mut names: Vec<_> = separator.filled(&line).into_iter().map(String::from).collect();
        if separator == Separator::Tab && line.trim_end().contains("\t\t") {
            names.retain(|name| !name.is_empty());
        }
        (names.iter().filter_map(|name| quantity(name)).collect::<HashSet<_>>().len(), names)
    };
    Separator::ALL
        .into_iter()
        .rev()
        .map(split)
        .max_by_key(|(known, names)| (*known, names.len() > 1))
        .unwrap_or_default()
}

/// Drops what would count as names where spaces separate them: `columns: ` and `(km / s)`.
fn without_asides(line: &str) -> String {
    let line = line
        .split_once(": ")
        .filter(|(_, rest)| !rest.contains(':'))
        .map_or(line, |(_, rest)| rest);
    let mut depth = 0;
    let outside = |c: &char| {
        let before = depth;
        depth += i32::from(matches!(c, '(' | '[')) - i32::from(matches!(c, ')' | ']'));
        before <= 0 && depth <= 0
    };
    line.chars().filter(outside).collect()
}
