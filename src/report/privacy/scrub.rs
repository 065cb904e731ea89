//! What is an identifier by its form alone: addresses, host names, serial numbers and secrets.

use std::sync::LazyLock;

use regex::bytes::Regex;

use crate::text;

/// Each pattern, and what replaces it.
const FORMS: [(&str, &str); 8] = [
    (
        r"(?i)((?:token|password|passwd|secret|api[-_]?key)[=:] ?)[^\s<]+",
        "${1}<id>",
    ),
    (
        r"\b(server|host|user|share|domain)=[^\s,/<]+",
        "${1}=<name>",
    ),
    (r"[\w.+-]+@[\w.-]+(:[~/]| [~/\w]+\][$#])", "<user>@<host>$1"),
    (
        r"[\w.+-]+@(?:[a-zA-Z][\w-]*\.)+(?:com|org|net|edu|gov|example|local|[a-z]{2})\b",
        "<user>@<host>",
    ),
    (r"(?i)\b(?:[0-9a-f]{2}[:-]){5}[0-9a-f]{2}\b", "<address>"),
    (
        r"(?i)\b(?:fe80|f[cd][0-9a-f]{2}|2[0-9a-f]{3})(?::[0-9a-f]{1,4})*::[0-9a-f:]*[0-9a-f]\b",
        "<address>",
    ),
    (
        r"(^|[^.\d])(?:10\.\d{1,3}|192\.168|172\.(?:1[6-9]|2\d|3[01]))\.\d{1,3}\.\d{1,3}($|[^.\d]|\.\s|\.$)",
        "${1}<address>$2",
    ),
    (r"(://)[^\s/<]+", "${1}<host>"),
];

pub fn identifiers(original: &str) -> String {
    static REGEXES: LazyLock<[Regex; FORMS.len()]> = LazyLock::new(|| {
        FORMS.map(|(pattern, _)| {
            Regex::new(&format!("(?-u){pattern}")).expect("the patterns are constant and valid")
        })
    });
    let mut bytes = text::to_bytes(original);
    for (regex, (_, with)) in REGEXES.iter().zip(FORMS) {
        bytes = regex.replace_all(&bytes, with.as_bytes()).into_owned();
    }
    let masked = replace_runs(
        &text::from_bytes(&bytes),
        |c| c.is_ascii_alphanumeric() || ".:".contains(c),
        mask_address,
    );
    replace_runs(&masked, |c| c.is_ascii_alphanumeric() || c == '-', mask_id)
}

fn is_label(label: &str) -> bool {
    !label.is_empty()
        && label
            .chars()
            .all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'))
}

/// Such as `build7.corp.example`. A file's name seldom has three parts in lower case.
pub fn is_host_name(word: &str) -> bool {
    let labels = Vec::from_iter(word.split('.'));
    let is_domain = |label: &&str| label.len() > 1 && label.chars().all(|c| c.is_ascii_lowercase());
    labels.len() > 2
        && labels.iter().all(|label| is_label(label))
        && labels.last().is_some_and(is_domain)
        && labels[1..]
            .iter()
            .all(|label| label.starts_with(char::is_alphabetic))
}

pub fn replace_word(text: &str, word: &str, with: &str) -> String {
    let mut result = String::new();
    let mut copied = 0;
    for (at, _) in text.match_indices(word) {
        let joins_before = word.starts_with(char::is_alphanumeric)
            && text[..at].ends_with(|c: char| c.is_alphanumeric() || c == '<');
        if !joins_before && !text[at + word.len()..].starts_with(char::is_alphanumeric) {
            result.extend([&text[copied..at], with]);
            copied = at + word.len();
        }
    }
    result + &text[copied..]
}

/// Replaces each longest run of `is_part` characters for which `mask`, given the text before it,
/// has an answer.
pub fn replace_runs(
    text: &str,
    is_part: fn(char) -> bool,
    mut mask: impl FnMut(&str, &str) -> Option<String>,
) -> String {
    let mut result = String::new();
    let mut rest = text;
    while let Some(start) = rest.find(is_part) {
        result.push_str(&rest[..start]);
        let run = rest[start..].split(|c| !is_part(c)).next().unwrap_or("");
        let masked = mask(&result, run);
        result.push_str(masked.as_deref().unwrap_or(run));
        rest = &rest[start + run.len()..];
    }
    result + rest
}

fn scrub_part(is_version: bool, part: &str) -> String {
    if !is_version && part.parse::<std::net::Ipv4Addr>().is_ok() {
        "<address>".to_owned()
    } else {
        part.to_owned()
    }
}

fn mask_address(before: &str, run: &str) -> Option<String> {
    let run_core = run.trim_end_matches(['.', ':']);
    // Versions have four numbers too.
    let is_version = before.ends_with(['-', '_', '~', '+'])
        || ["version ", "bvnc "].iter().any(|word| {
            before
                .get(before.len().saturating_sub(8)..)
                .is_some_and(|end| end.to_lowercase().ends_with(word))
        });
    let is_hardware = run_core.len() == 17
        && run_core
            .split(':')
            .all(|pair| pair.len() == 2 && u8::from_str_radix(pair, 16).is_ok());
    if is_hardware
        || run_core.parse::<std::net::Ipv6Addr>().is_ok()
            && run_core.contains(|c: char| c.is_ascii_digit())
    {
        return Some(format!("<address>{}", &run[run_core.len()..]));
    }

    Some(
        run_core
            .split(':')
            .map(|part| scrub_part(is_version, part))
            .collect::<Vec<_>>()
            .join(":")
            + &run[run_core.len()..],
    )
}

fn mask_id(before: &str, run: &str) -> Option<String> {
    let digits = run
        .rsplit(|c: char| !c.is_ascii_hexdigit() && c != '-')
        .next()
        .unwrap_or("");
    let label = before.trim_end_matches([' ', ':', '=', '#']);
    let label = label
        .get(label.len().saturating_sub(14)..)
        .unwrap_or("")
        .to_lowercase();
    let labels = [
        "serial",
        "serial number",
        "serial_number",
        "serialno",
        "serial no",
        "s/n",
    ];
    let is_serial = labels.iter().any(|word| label.ends_with(word))
        && run.contains(|c: char| c.is_ascii_digit());
    if is_serial || digits.matches(|c: char| c.is_ascii_hexdigit()).count() >= 32 {
        Some("<id>".to_owned())
    } else {
        None
    }
}
