//! What the names of columns mean.

use std::fmt;
use std::str::FromStr;

/// The quantities of a body, in the order of its fields.
pub(super) const QUANTITIES: [&str; 7] = ["m", "x", "y", "z", "vx", "vy", "vz"];

/// Words that may follow a name, as in `vx_km_s`, without making it another quantity.
const UNITS: &[&str] = &[
    "au", "cm", "d", "day", "days", "g", "gyr", "kg", "km", "kms", "kpc", "ly", "m", "mpc", "msol",
    "msun", "myr", "pc", "per", "s", "sec", "solar", "sun", "year", "yr",
];

/// What each column of a table holds, parsed from a list such as `id,x,y,z,vx,vy,vz,m`.
///
/// Each of the seven quantities must be named once. A column with any other name is ignored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Columns {
    /// How many columns the table has.
    pub(super) width: usize,
    /// The column of each of [`QUANTITIES`].
    pub(super) indices: [usize; 7],
}

impl Columns {
    pub(super) fn from_names(names: &[impl AsRef<str>]) -> Result<Self, String> {
        let mut found = [None; 7];
        for (column, name) in names.iter().enumerate() {
            if let Some(quantity) = quantity(name.as_ref())
                && let Some(earlier) = found[quantity].replace(column)
            {
                let name = QUANTITIES[quantity];
                return Err(format!("columns {} and {} both name {name}", earlier + 1, column + 1));
            }
        }
        let missing: Vec<_> =
            (0..7).filter(|&q| found[q].is_none()).map(|q| QUANTITIES[q]).collect();
        if !missing.is_empty() {
            return Err(format!("no column is named {}", missing.join(", ")));
        }
        Ok(Self { width: names.len(), indices: found.map(Option::unwrap_or_default) })
    }

    /// The name of the quantity in this column, unless it is ignored.
    pub(super) fn name(&self, column: usize) -> Option<&'static str> {
        self.indices.iter().position(|&index| index == column).map(|quantity| QUANTITIES[quantity])
    }
}

impl FromStr for Columns {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let names: Vec<_> = match list.contains(',') {
            true => list.split(',').collect(),
            false => list.split_whitespace().collect(),
        };
        Self::from_names(&names)
    }
}

/// A list that parses back, with `_` for a column that is ignored.
impl fmt::Display for Columns {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> =
            (0..self.width).map(|column| self.name(column).unwrap_or("_")).collect();
        f.write_str(&names.join(","))
    }
}

/// Which of [`QUANTITIES`] a name such as `Mass_[Msun]`, `pos_x` or `5:vx (km/s)` stands for.
pub(super) fn quantity(name: &str) -> Option<usize> {
    let name = name.to_lowercase();
    let name = name.trim_start_matches(|c: char| !c.is_alphabetic());
    let words: Vec<_> = words(name.split(['(', '[', '{']).next()?).collect();
    (1..=words.len().min(2))
        .filter(|&length| words[length..].iter().all(|word| UNITS.contains(word)))
        .find_map(|length| bare_quantity(&words[..length].concat()))
}

fn bare_quantity(name: &str) -> Option<usize> {
    if matches!(name, "m" | "mass" | "masses") {
        return Some(0);
    }
    ['x', 'y', 'z'].into_iter().enumerate().find_map(|(axis, letter)| {
        match name.strip_suffix(letter).or_else(|| name.strip_prefix(letter))? {
            "" | "r" | "pos" | "position" => Some(1 + axis),
            "v" | "vel" | "velocity" => Some(4 + axis),
            _ => None,
        }
    })
}

/// Whether a cell could stand in a row of units: `km/s`, `[pc]`, `-` or nothing.
pub(super) fn is_unit(cell: &str) -> bool {
    let bracketed = cell.starts_with(['(', '[']) && cell.contains(char::is_alphabetic);
    bracketed || words(&cell.to_lowercase()).all(|word| UNITS.contains(&word))
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty())
}
