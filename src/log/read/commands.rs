//! The commands that were typed. They show which run is the last, whose it was, and what need not
//! be asked for again.

use super::Cues;
use crate::log::paste::Cursor;
use crate::log::seen::{MAX_ITEMS, Seen, Typed};
use crate::rules::Sign;

pub const CUES: Cues = &[(&["$", "#"], typed)];

const MAX_BYTES: usize = 400;
/// With one of these, a container has the host's GPU whatever its nodes are called.
const GPU_FLAGS: [&str; 4] = [
    "--gpus",
    "--privileged",
    "--runtime=nvidia",
    "--runtime nvidia",
];

/// `$`, `~ #`, `(venv) $` or `[user@host dir]$`, but not the middle of a sentence.
fn is_prompt(prompt: &str) -> bool {
    let before = prompt[..prompt.len() - 1].trim_end();
    let last = before.rsplit(' ').next().unwrap_or("");
    before.is_empty()
        || before.split(' ').count() <= 4
            && (before.contains('@') || last.contains(['/', '~', ')']))
}

/// A heading and a comment start with `#` too, but mostly go on with a capital.
fn is_command(text: &str) -> bool {
    let first = text.split(' ').next().unwrap_or("");
    first.contains('=') || first.starts_with(|c: char| c.is_ascii_lowercase() || "./".contains(c))
}

fn next_path(mut line: Cursor) -> String {
    let path = line.path();
    if path.starts_with('/') && !line.sees(":") {
        path.into_owned()
    } else {
        String::new()
    }
}

fn typed(seen: &mut Seen, at: Cursor) -> Option<()> {
    if !at.is_before_space() || at.line().squeezed().len() > MAX_BYTES {
        return None;
    }
    let line = at.line().spaced();
    let text = at.rest_of_line().spaced();
    let prompt = line.strip_suffix(&text)?.trim_end();
    if !prompt.ends_with(['$', '#']) || !is_prompt(prompt) || !is_command(&text) {
        return None;
    }
    if GPU_FLAGS.iter().any(|flag| text.contains(flag)) {
        seen.rule_inputs.signs.insert(Sign::GpuPassed);
    }
    let new = Typed {
        line: at.quote().line,
        // Without the directory.
        who: prompt.split([':', ']']).next()?.to_owned(),
        is_root: prompt.ends_with('#') || text.starts_with("sudo "),
        text,
        next_path: next_path(at.rest_of_line()),
    };
    let commands = &seen.run.commands;
    let is_same =
        |old: &Typed| old.who == new.who && old.text == new.text && old.next_path == new.next_path;
    if let Some(index) = commands.iter().rposition(is_same) {
        let end = commands.get(index + 1).map_or(new.line, |next| next.line);
        seen.forget(commands[index].line..end);
    }
    if seen.run.commands.len() == MAX_ITEMS {
        seen.run.commands.remove(0);
    }
    seen.run.commands.push(new);
    Some(())
}
