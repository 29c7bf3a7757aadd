//! Cuts a line into fields. CSV readers cannot: they know no runs of white space.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Separator {
    Semicolon,
    Comma,
    /// One tab, so that a field may be empty or hold spaces.
    Tab,
    /// Any run of white space.
    Space,
}

impl Separator {
    /// In the order to try them: a table with an earlier one may have later ones inside its fields.
    pub const ALL: [Self; 4] = [Self::Semicolon, Self::Comma, Self::Tab, Self::Space];

    /// The fields, without the white space and quotes around them.
    pub fn split(self, line: &str) -> impl Iterator<Item = &str> {
        let mut rest = Some(line);
        std::iter::from_fn(move || {
            let text = match self {
                Self::Space => Some(rest?.trim_ascii_start()).filter(|text| !text.is_empty())?,
                _ => rest?.trim_start_matches(' '),
            };
            let quoted = quoted_length(text);
            let end = self.find(&text[quoted..]).map(|at| quoted + at);
            rest = end.map(|end| &text[end + 1..]);
            let field = text[..end.unwrap_or(text.len())].trim_ascii();
            Some(if quoted > 0 && quoted == field.len() {
                field[1..quoted - 1].trim()
            } else {
                field
            })
        })
    }

    /// The fields up to the last that is not empty.
    pub fn filled(self, line: &str) -> Vec<&str> {
        let mut fields: Vec<_> = self.split(line).collect();
        drop_empty_tail(&mut fields, 0);
        fields
    }

    fn find(self, text: &str) -> Option<usize> {
        match self {
            Self::Semicolon => memchr::memchr(b';', text.as_bytes()),
            Self::Comma => memchr::memchr(b',', text.as_bytes()),
            Self::Tab => memchr::memchr(b'\t', text.as_bytes()),
            Self::Space => memchr::memchr2(b' ', b'\t', text.as_bytes()),
        }
    }
}

/// Drops empty fields from the end, but keeps `width` fields.
pub(super) fn drop_empty_tail(fields: &mut Vec<&str>, width: usize) {
    while fields.len() > width && fields.last() == Some(&"") {
        fields.pop();
    }
}

/// The length of the quoted text that `text` starts with, in which `""` is a quote; or 0.
fn quoted_length(text: &str) -> usize {
    let mut length = 0;
    while let Some(inside) = text[length..].strip_prefix('"')
        && let Some(end) = inside.find('"')
    {
        length += end + 2;
    }
    length
}
