//! Takes colour codes, markup and typographic characters out of a line. Terminals and web pages add
//! them in the middle of the words that are sought.

const TAGS: [&str; 14] = [
    "br",
    "p",
    "pre",
    "code",
    "span",
    "div",
    "td",
    "tr",
    "table",
    "tbody",
    "blockquote",
    "b",
    "strong",
    "li",
];
const ENTITIES: [(&str, char); 6] = [
    ("lt", '<'),
    ("gt", '>'),
    ("amp", '&'),
    ("quot", '"'),
    ("apos", '\''),
    ("nbsp", ' '),
];

fn starts_markup(line: &[u8], at: usize) -> bool {
    tag_length(&line[at..]).is_some() || matches!(line[at..], [b'*', b'*', ..] | [b'\\', b'_', ..])
}

fn is_odd_byte(byte: u8) -> bool {
    (byte < b' ') & (byte != b'\t') | (byte > b'~') | (byte == b'&') | (byte == b'^')
}

/// Most lines of a large trace need no cleaning, and this test compiles to vector instructions.
pub fn is_plain(line: &[u8]) -> bool {
    !line
        .iter()
        .fold(false, |found, byte| found | is_odd_byte(*byte))
        && !memchr::memchr3_iter(b'<', b'*', b'\\', line).any(|at| starts_markup(line, at))
}

fn tag_length(text: &[u8]) -> Option<usize> {
    let inner = text.strip_prefix(b"<")?;
    let inner = inner.strip_prefix(b"/").unwrap_or(inner);
    let (name, rest) = inner.split_at(
        inner
            .iter()
            .take_while(|byte| byte.is_ascii_lowercase())
            .count(),
    );
    let is_tag = matches!(rest, [b'>' | b' ', ..] | [b'/', b'>', ..])
        && TAGS.iter().any(|tag| tag.as_bytes() == name);
    if is_tag {
        text.iter().take(200).position(|byte| *byte == b'>')
    } else {
        None
    }
    .map(|end| end + 1)
}

/// What follows an escape sequence, given what follows its ESC.
fn after_escape(text: &str) -> &str {
    let end = match text.as_bytes() {
        [b'[', rest @ ..] => rest
            .iter()
            .position(|byte| !matches!(byte, b' '..=b'?'))
            .map(|end| end + 2),
        [b']', rest @ ..] => rest
            .iter()
            .position(|byte| matches!(byte, 7 | 0x1b))
            .map(|end| end + 1),
        [b'(' | b')', _, ..] => Some(2),
        _ => Some(1),
    };
    end.and_then(|end| text.get(end..)).unwrap_or(text)
}

/// The character that an HTML entity stands for, and what follows it, given what follows its `&`.
fn entity(text: &str) -> Option<(char, &str)> {
    let end = text.bytes().take(10).position(|byte| byte == b';')?;
    let name = &text[..end];
    let rest = &text[end + 1..];
    let character = match (name.strip_prefix("#x"), name.strip_prefix('#')) {
        (Some(hex), _) => char::from_u32(u32::from_str_radix(hex, 16).ok()?)?,
        (_, Some(decimal)) => char::from_u32(decimal.parse().ok()?)?,
        _ => ENTITIES.iter().find(|(known, _)| *known == name)?.1,
    };
    Some((character, rest))
}

fn plain(character: char) -> Option<char> {
    Some(match character {
        '\t' => '\t',
        '\u{2018}' | '\u{2019}' => '\'',
        '\u{201c}' | '\u{201d}' => '"',
        '\u{2010}'..='\u{2014}' | '\u{2212}' => '-',
        '\u{2502}' | '\u{2503}' => '|',
        // What could not be decoded is most often a legacy editor's non-breaking space.
        '\u{2500}'..='\u{257f}' | char::REPLACEMENT_CHARACTER => ' ',
        _ => {
            if character.is_whitespace() {
                ' '
            } else if crate::text::is_hazard(character) {
                return None;
            } else {
                character
            }
        }
    })
}

pub fn clean(line: &[u8], cleaned: &mut String) {
    cleaned.clear();
    let decoded = String::from_utf8_lossy(line);
    let mut characters = decoded.chars();
    loop {
        let whole = characters.as_str();
        let Some(mut character) = characters.next() else {
            return;
        };
        let rest = characters.as_str();
        let skipped = match character {
            '\x1b' | '\u{241b}' => Some(after_escape(rest)),
            '^' if rest.starts_with("[[") => Some(after_escape(&rest[1..])),
            '*' => rest.strip_prefix('*'),
            '\\' if rest.starts_with('_') => Some(rest),
            '\u{2026}' => {
                cleaned.push_str("...");
                Some(rest)
            }
            '<' => tag_length(whole.as_bytes()).map(|length| {
                if ["br", "td", "/td"].iter().any(|tag| rest.starts_with(tag)) {
                    cleaned.push(' ');
                }
                &whole[length..]
            }),
            _ => None,
        };
        if let Some(rest) = skipped {
            characters = rest.chars();
            continue;
        }
        // Mail from a ticket system is often escaped twice.
        while let Some((meant, rest)) = if character == '&' {
            entity(characters.as_str())
        } else {
            None
        } {
            character = meant;
            characters = rest.chars();
        }
        cleaned.extend(plain(character));
    }
}
