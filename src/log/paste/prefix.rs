//! What mail, loggers and CI systems put before each line.

/// In a shape, `9` is a digit, `#` a run of digits, `a` a letter, `w` a word, `~` any spaces, and `*` any
/// text up to the next character of the shape.
const STAMPS: [&str; 19] = [
    // dmesg, in its three forms
    "[~#.#]",
    "<#>",
    "[aaa aaa ~# 99:99:99 9999]",
    // ISO 8601: journalctl, docker logs -t, CI runners
    "9999-99-99T99:99:w w w[#]:",
    "9999-99-99T99:99:w w kernel:",
    "9999-99-99T99:99:w",
    "9999-99-99 99:99:w",
    "[9999-99-99*]",
    "[99:99:99*]",
    // syslog
    "aaa ~# 99:99:w w w:",
    "aaa ~# 99:99:w",
    // logcat
    "99-99 99:99:99.999 ~# ~# a *:",
    "99-99 99:99:99.999",
    "a/*(~#):",
    // strace -t, and serial terminals
    "99:99:99.#",
    "99:99:99",
    // BuildKit and Compose
    "\\## #.#",
    "w-# ~|",
    "w_# ~|",
];

fn run(text: &[u8], belongs: impl Fn(u8) -> bool) -> usize {
    text.iter().take(80).take_while(|byte| belongs(**byte)).count()
}

fn after_shape<'t>(mut text: &'t [u8], shape: &str) -> Option<&'t [u8]> {
    let mut shape = shape.as_bytes();
    while let [symbol, rest @ ..] = shape {
        shape = rest;
        let first = text.first().copied().unwrap_or(0);
        let length = match symbol {
            b'9' => usize::from(first.is_ascii_digit()),
            b'a' => usize::from(first.is_ascii_alphabetic()),
            b'#' => run(text, |byte| byte.is_ascii_digit()),
            b'~' => run(text, |byte| byte == b' '),
            b'*' => run(text, |byte| Some(&byte) != rest.first()),
            b'w' => {
                let word = run(text, |byte| byte != b' ' && byte != b'(');
                rest.first().and_then(|next| text[..word].iter().rposition(|byte| byte == next)).unwrap_or(word)
            }
            b'\\' => {
                shape = &rest[1..];
                usize::from(first == rest[0])
            }
            _ => usize::from(first == *symbol),
        };
        if length == 0 && !matches!(symbol, b'~' | b'*') {
            return None;
        }
        text = &text[length..];
    }
    Some(text)
}

/// Each mark takes one space with it, so that the line's own indentation stays.
pub fn strip(mut line: &[u8]) -> &[u8] {
    loop {
        let rest = match line.trim_ascii_start() {
            [b'>' | b'|', rest @ ..] => rest,
            // Every stamp has a digit, or a bar after a name, near its start.
            text if text.iter().take(40).any(u8::is_ascii_digit) => {
                let is_possible = |shape: &&&str| match shape.as_bytes()[0] {
                    b'9' => text[0].is_ascii_digit() && text.iter().take(5).any(|byte| matches!(byte, b'-' | b':')),
                    b'a' => text[0].is_ascii_uppercase(),
                    b'w' => memchr::memmem::find(&text[..text.len().min(48)], b" |").is_some(),
                    b'\\' => text[0] == b'#',
                    first => text[0] == first,
                };
                match STAMPS.iter().filter(is_possible).find_map(|shape| after_shape(text, shape)) {
                    Some(rest) => rest,
                    None => return line,
                }
            }
            _ => return line,
        };
        line = rest.strip_prefix(b" ").unwrap_or(rest);
    }
}
