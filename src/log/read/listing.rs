//! `ls` and `id`, and any program's complaint about a node or the vendor directory. A listing can
//! show a fault before any program has met it.

use super::{Cues, reason};
use crate::facts::loader::STANDARD_DIRECTORY;
use crate::log::paste::Cursor;
use crate::log::seen::{Entry, Identity, MAX_ITEMS, Seen};
use crate::path;
use crate::text::glob_matches;
use crate::trace::Errno;
use std::ops::Range;

pub const CUES: Cues = &[
    (
        &[
            "crw", "cr--", "c---", "drwx", "dr-x", "lrwx", "-rw-r", "-rw--", "-rwxr",
        ],
        entry,
    ),
    (&["/dev/"], node),
    (&["/etc/OpenCL"], registry),
    (&["uid="], identity),
];

const PARENT: &str = "/etc/OpenCL";
const MAX_FIELDS: usize = 12;

fn is_mode(word: &[u8]) -> bool {
    word.len() >= 10
        && b"-cdlbps".contains(&word[0])
        && word[1..10].iter().all(|byte| b"rwxsStT-".contains(byte))
}

fn is_misspelt(name: &str) -> bool {
    let right = path::name(STANDARD_DIRECTORY);
    name != right
        && name.len() < 12
        && strsim::damerau_levenshtein(&name.to_lowercase(), right) <= 2
}

fn directory_exists(seen: &mut Seen, parent: &str, name: &str, at: &Cursor) {
    let directory = path::join(parent, name);
    if directory == STANDARD_DIRECTORY {
        seen.registry.exists = true;
    } else if is_misspelt(name) || directory.eq_ignore_ascii_case(STANDARD_DIRECTORY) {
        seen.registry
            .misnamed
            .get_or_insert_with(|| (directory, at.quote()));
    }
}

/// A name at the end of a line. After a full line, the next may be its rest or something new.
fn last_name(at: &mut Cursor, is_known: impl Fn(&str) -> bool) -> String {
    let mut joined = *at;
    let piece = at.piece();
    let whole = joined.path();
    let is_new_line = is_mode(at.ahead(10))
        || at
            .ahead(60)
            .iter()
            .take_while(|byte| !b"$#/".contains(byte))
            .any(|byte| *byte == b'@');
    if !is_new_line && (is_known(&whole) || !is_known(&piece)) {
        *at = joined;
        return whole.trim_end_matches('/').to_owned();
    }
    piece.trim_end_matches('/').to_owned()
}

/// The node that a name in a listing stands for.
fn node_named(seen: &Seen, name: &str) -> Option<String> {
    let mut patterns = seen
        .rules
        .stacks
        .iter()
        .flat_map(|stack| &stack.nodes)
        .flat_map(|rule| &rule.paths);
    patterns.find_map(|pattern| {
        Some(path::join(path::parent(pattern), name)).filter(|node| glob_matches(pattern, node))
    })
}

fn are_digits(ahead: &[u8], range: Range<usize>) -> bool {
    ahead
        .get(range)
        .is_some_and(|part| part.iter().all(u8::is_ascii_digit))
}

/// Takes the fields up to the time or year that ends the date.
fn skip_date(at: &mut Cursor) -> Option<()> {
    let mut has_month = false;
    for _ in 0..MAX_FIELDS {
        let ahead = at.ahead(5);

        let mut year = *at;
        year.advance(4);
        if are_digits(ahead, 0..2) && ahead.get(2) == Some(&b':') && are_digits(ahead, 3..5) {
            at.advance(5);
            return Some(());
        } else if has_month
            && are_digits(ahead, 0..4)
            && (at.sees("19") || at.sees("20"))
            && year.ends_word()
        {
            *at = year;
            return Some(());
        }
        has_month |= at.piece().starts_with(char::is_alphabetic);
    }
    None
}

fn entry(seen: &mut Seen, cue: Cursor) -> Option<()> {
    let mut at = cue.rewound();
    if !cue.starts_word() || !is_mode(at.ahead(10)) {
        return None;
    }
    let mut mode = at.advance(10).squeezed().into_owned();
    if at.eat("+") {
        mode.push('+');
    }
    at.skip(".");
    at.advance(
        at.ahead(4)
            .iter()
            .take_while(|byte| byte.is_ascii_digit())
            .count()
            .min(1),
    );
    if !at.ends_word() {
        at.piece();
    }
    let owner = at.word().into_owned();
    let group = at.word().into_owned();
    skip_date(&mut at)?;
    let is_known =
        |name: &str| node_named(seen, name).is_some() || is_misspelt(name) || name == "vendors";
    let name = last_name(&mut at, is_known);
    super::loaders::is_on_disk(seen, &name, at);
    let listed = seen.listed_directory.clone().unwrap_or_default();
    let is_in_dev =
        name.starts_with("/dev/") || mode.starts_with('c') || listed.starts_with("/dev");
    if let Some(node) = node_named(seen, &name)
        && is_in_dev
        && !mode.starts_with('l')
    {
        seen.node(&node)?.entry = Some(Entry {
            mode,
            owner,
            group,
            quote: at.quote(),
        });
    } else if listed.eq_ignore_ascii_case(PARENT) && !mode.starts_with('-') {
        directory_exists(seen, &listed, &name, &at);
    } else if listed.is_empty() && mode.starts_with('d') && name.len() >= "vendors".len() {
        // Without its command, a listing could be of anything, and `vendor` is a common name.
        directory_exists(seen, PARENT, &name, &at);
    }
    Some(())
}

/// strace's calls are read with their results, elsewhere.
fn is_argument(at: Cursor) -> bool {
    at.follows("(\"") || at.follows(", \"") || at.follows("<")
}

fn complaint(at: &mut Cursor) -> Option<Errno> {
    let mut after = *at;
    after.skip("'\"`):(,");
    after.eat_any(&["read-write:", "failed:"]);
    let errno = reason(&mut after)?;
    *at = after;
    Some(errno)
}

/// A path whose line may be full, so that the next line would seem to continue it.
fn path_from(cue: Cursor) -> Option<(String, Cursor)> {
    if !cue.starts_word() || is_argument(cue) {
        return None;
    }
    let mut at = cue.rewound();
    let whole = at.path().into_owned();
    let length = ["total", "crw", "drwx"]
        .iter()
        .find_map(|word| whole.find(word))
        .unwrap_or(whole.len());
    let mut at = cue.rewound();
    Some((
        at.advance(length)
            .squeezed()
            .trim_end_matches(['/', '.'])
            .to_owned(),
        at,
    ))
}

fn node(seen: &mut Seen, cue: Cursor) -> Option<()> {
    let (node, mut at) = path_from(cue)?;
    if let Some(errno) = complaint(&mut at) {
        let is_search =
            cue.follows("cannot access '") || cue.follows("cannot access") || cue.follows("ls:");
        seen.node_failed(&node, errno, !is_search, &at);
    } else if at.eat("total") || at.eat(": total") {
        // ls prints a total only for a directory.
        seen.node_failed(&node, Errno::WrongKind, false, &at);
        seen.listed_directory = Some(node);
    }
    Some(())
}

fn is_vendors_name(word: &str) -> bool {
    is_misspelt(word.trim_end_matches('/')) || word.trim_end_matches('/') == "vendors"
}

fn registry(seen: &mut Seen, cue: Cursor) -> Option<()> {
    let (file, mut at) = path_from(cue)?;
    let parent = file.get(..PARENT.len())?;
    let rest = file.get(PARENT.len()..)?;
    let mut parts = rest.split('/').skip(1);
    let name = parts.next().unwrap_or("");
    let inner = parts.next();
    if let Some(errno) = complaint(&mut at) {
        if STANDARD_DIRECTORY.starts_with(&file) {
            seen.registry.failure = Some((STANDARD_DIRECTORY.to_owned(), errno, at.quote()));
        }
        return Some(());
    }
    // A path on a command line exists only if no complaint about it follows.
    let is_denied = memchr::memmem::find(at.ahead(file.len() + 40), b"Nosuchfile").is_some();
    if name.is_empty() {
        at.skip("$#:");
        let mut words = std::iter::repeat_with(|| (at.word(), at)).take(4);

        while let Some((word, at)) = words.find(|(word, _)| is_vendors_name(word)) {
            directory_exists(seen, parent, word.trim_end_matches('/'), &at);
        }
    } else if path::join(parent, name) != STANDARD_DIRECTORY && !is_denied {
        directory_exists(seen, parent, name, &at);
    } else if inner.is_none()
        && (at.eat("total 0") || at.eat(": total 0"))
        && !is_mode(at.ahead(10))
    {
        seen.registry.empty = Some((file.clone(), at.quote()));
    }
    seen.listed_directory = Some(file);
    Some(())
}

/// `1000(name)`, as both the number and the name.
fn account(at: &mut Cursor, names: &mut Vec<String>) -> Option<()> {
    names.push(at.number()?.to_string());
    if at.eat("(") {
        names.push(at.until(b')')?.squeezed().into_owned());
    }
    Some(())
}

fn identity(seen: &mut Seen, mut at: Cursor) -> Option<()> {
    let mut user = Vec::new();
    let mut groups = Vec::new();
    account(&mut at, &mut user)?;
    at.expect("gid=")?;
    account(&mut at, &mut groups)?;
    at.expect("groups=")?;
    account(&mut at, &mut groups)?;
    while at.eat(",") {
        // A list that is not read to its end proves no group absent.
        account(&mut at, &mut groups)?;
        if groups.len() >= 4 * MAX_ITEMS {
            return None;
        }
    }
    seen.identity = Some(Identity {
        user,
        groups,
        quote: at.quote(),
    });
    Some(())
}
