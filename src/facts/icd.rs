//! What a loader makes of an `.icd` file's content, and what its author meant.
//!
//! ocl-icd takes the first line and the Khronos loader the whole file. Each drops one final line
//! feed, trims nothing else, and passes the bytes to `dlopen`.

use crate::text;

const MAX_NAMES: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Flaw {
    Empty,
    Binary,
    Utf16,
    ByteOrderMark,
    CarriageReturn,
    LeadingSpace,
    TrailingSpace,
    Quotes,
    BlankLine,
    Comment,
    SeveralNames,
    NulAfterLine,
}

impl Flaw {
    /// Completes "the file has".
    pub fn describe(self) -> &'static str {
        match self {
            Self::Empty => "no library name (it is empty)",
            Self::Binary => "binary data and no name, as in the ._ files that macOS adds to a copy",
            Self::Utf16 => "UTF-16 encoding",
            Self::ByteOrderMark => "a byte order mark (BOM)",
            Self::CarriageReturn => "a Windows line ending (CRLF, a carriage return)",
            Self::LeadingSpace => "leading whitespace (a space or tab before the name)",
            Self::TrailingSpace => "trailing whitespace (a space or tab after the name)",
            Self::Quotes => "quotes around the name",
            Self::BlankLine => "an extra blank line",
            Self::Comment => "a comment line",
            Self::SeveralNames => "more than one line with a library name",
            Self::NulAfterLine => "a NUL byte after the end of the line",
        }
    }
}

type Mend = fn(&str) -> &str;
/// What takes each flaw off a line, from the outside in.
const MENDS: [(Flaw, Mend); 6] = [
    (Flaw::ByteOrderMark, |line| {
        line.trim_start_matches('\u{feff}')
    }),
    (Flaw::CarriageReturn, |line| line.trim_end_matches('\r')),
    (Flaw::Comment, |line| {
        if line.trim_start().starts_with('#') {
            ""
        } else {
            line.split(" #").next().unwrap_or(line)
        }
    }),
    (Flaw::LeadingSpace, str::trim_start),
    (Flaw::TrailingSpace, str::trim_end),
    (Flaw::Quotes, |line| {
        line.trim_matches(['"', '\'', '\u{201c}', '\u{201d}'])
    }),
];

pub struct Reading {
    /// The libraries that the file is meant to name.
    pub names: Vec<String>,
    pub flaws: Vec<Flaw>,
    /// What this loader passes to `dlopen`.
    pub opened: String,
}

impl Reading {
    pub fn of(content: &str, first_line_only: bool) -> Self {
        let taken = if first_line_only {
            content.split('\n').next().unwrap_or("")
        } else {
            content.strip_suffix('\n').unwrap_or(content)
        };
        let opened = taken.split('\0').next().unwrap_or("").to_owned();
        let bytes = text::to_bytes(content);
        let is_wide = matches!(
            bytes[..],
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [1..=0x7f, 0, 1..=0x7f, 0, ..]
        );
        let decoded = if is_wide {
            text::decode(&bytes)
        } else {
            content.to_owned()
        };
        let body = decoded.split('\0').next().unwrap_or("");
        let mut flaws = Vec::new();
        if is_wide {
            flaws.push(Flaw::Utf16);
        } else if body.ends_with('\n') && body.len() < content.len() {
            // The line feed is then not the file's last byte, so it stays in the name.
            flaws.push(Flaw::NulAfterLine);
        }
        let mut names = Vec::new();
        for mut line in body.split_terminator('\n') {
            if line.trim().is_empty() {
                flaws.push(Flaw::BlankLine);
            }
            for (flaw, mend) in MENDS {
                if mend(line) != line {
                    flaws.push(flaw);
                }
                line = mend(line);
            }
            if !line.is_empty() && names.len() < MAX_NAMES {
                names.push(line.to_owned());
            }
        }
        match names.len() {
            0 if content.starts_with('\0') => flaws = vec![Flaw::Binary],
            0 => flaws = vec![Flaw::Empty],
            1 => {}
            _ => flaws.push(Flaw::SeveralNames),
        }
        Self {
            names,
            flaws: text::unique(flaws),
            opened,
        }
    }

    pub fn reaches(&self, name: &str) -> bool {
        self.opened == name
    }
}

#[cfg(test)]
mod tests {
    use super::Flaw::*;
    use super::*;

    #[test]
    fn each_loader_reads_a_flawed_file_in_its_own_way() {
        let table: [(&str, &[Flaw], bool, bool); 12] = [
            ("P\n", &[], true, true),
            ("P", &[], true, true),
            ("P\0junk", &[], true, true),
            ("P\r\n", &[CarriageReturn], false, false),
            ("\u{feff}P\n", &[ByteOrderMark], false, false),
            (" P\t\n", &[LeadingSpace, TrailingSpace], false, false),
            ("\"P\"\n", &[Quotes], false, false),
            ("P\n\n", &[BlankLine], true, false),
            ("P\n# note\n", &[Comment], true, false),
            ("\nP\n", &[BlankLine], false, false),
            ("P\nQ\n", &[SeveralNames], true, false),
            ("P\0\r\0\n\0", &[Utf16, CarriageReturn], true, true),
        ];
        for (content, flaws, by_ocl_icd, by_khronos) in table {
            let reading = Reading::of(content, true);
            assert_eq!(
                (reading.names[0].as_str(), &reading.flaws[..]),
                ("P", flaws),
                "{content:?}"
            );
            assert_eq!(
                (
                    reading.reaches("P"),
                    Reading::of(content, false).reaches("P")
                ),
                (by_ocl_icd, by_khronos),
                "{content:?}"
            );
        }
    }
}
