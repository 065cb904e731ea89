//! OpenCL errors as programs print them. Source code that only mentions one does not count.

use super::Cues;
use crate::catalog::error_codes::{self, STATUSES};
use crate::log::paste::Cursor;
use crate::log::seen::{Failure, Seen, push_new};

pub const CUES: Cues = &[
    (
        &[
            "no platforms found",
            "no OpenCL platforms found",
            "no OpenCL platform found",
            "no OpenCL platforms available",
            "no OpenCL platform available",
            "failed to find any OpenCL platforms",
            "no supported OpenCL platform",
            "what(): clGetPlatformIDs",
            "found 0 platforms",
            "found 0 OpenCL platforms",
        ],
        |seen, at| {
            if !is_source(at) {
                no_platforms(seen, at)
            } else {
                None
            }
        },
    ),
    (
        &["no OpenCL device", "no OpenCL capable device"],
        |seen, at| record(seen, "", error_codes::DEVICE_NOT_FOUND, at),
    ),
    (&["-1001"], platform_status),
    (&["OpenCL error"], |seen, at| status_after(seen, at, "")),
];

const MAX_LINE_BYTES: usize = 1000;
/// What programs put between a call and its status.
const FILLERS: [&str; 11] = [
    "failed", "error", "err", "returned", "with", "code", "status", "result", "ret", "call", "is",
];

pub fn is_source(at: Cursor) -> bool {
    let line = at.line().squeezed();
    let signs = [
        "printf(", "puts(", "cout<<", "cerr<<", "#define", "==CL_", "!=CL_", "caseCL_",
    ];
    at.follows("puts(\"") || at.follows("printf(\"") || signs.iter().any(|sign| line.contains(sign))
}

pub fn no_platforms(seen: &mut Seen, at: Cursor) -> Option<()> {
    if seen.run.no_platforms.len() < 4 {
        let quote = at.quote();
        push_new(
            &mut seen.run.no_platforms,
            |known| known.text == quote.text,
            || quote.clone(),
        );
    }
    Some(())
}

fn record(seen: &mut Seen, call: &str, code: i32, at: Cursor) -> Option<()> {
    let is_known = |known: &Failure| known.code == code && (known.call == call || call.is_empty());
    if seen.run.failures.iter().any(is_known)
        || error_codes::by_code(code).is_none()
        || code == 0
        || is_source(at)
    {
        return None;
    } else if code == -1001 {
        return no_platforms(seen, at);
    }
    seen.run
        .failures
        .retain(|known| known.code != code || !known.call.is_empty());
    seen.run.call_failed(
        call,
        code,
        call == "clCreateProgramWithSource" && code == -34,
        &at,
    );
    Some(())
}

fn status_after(seen: &mut Seen, mut at: Cursor, call: &str) -> Option<()> {
    for _ in 0..6 {
        at.skip(":(),.[!'\"");
        if at.sees("==") || !(at.eat("=") || at.eat_any(&FILLERS)) {
            break;
        }
    }
    let code = if at.eat("-") {
        -i32::try_from(at.number()?).ok()?
    } else {
        // Python and Rust bindings leave the prefix out.
        at.eat("CL_");
        let names = STATUSES
            .iter()
            .filter(|status| at.sees(status.name.trim_start_matches("CL_")));
        let status = names.max_by_key(|status| status.name.len())?;
        at.eat(status.name.trim_start_matches("CL_"));
        status.code
    };
    record(seen, call, code, at)
}

fn speaks_of_failure(line: &str) -> bool {
    let line = line.to_lowercase();
    let mut words = ["err", "fail", "exception", "return", "status", "code"].iter();
    words.any(|word| line.contains(word))
}

/// The status that a line has, wherever it stands. A call's own arguments do not count.
fn status_in(line: &str, call: &str) -> Option<i32> {
    let (before, after) = line.split_once(call)?;
    let arguments = after
        .strip_prefix('(')
        .and_then(|rest| rest.rsplit_once(')'));
    let after = arguments.map_or(after, |(_, rest)| rest);
    let is_part = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
    let words = [after, before]
        .into_iter()
        .flat_map(|part| part.split(|c| !is_part(c)));
    let mut words = words.map(|word| word.trim_end_matches('.'));
    let status = words.find_map(|word| match word.parse() {
        Ok(code @ ..0) => error_codes::by_code(code),
        _ => STATUSES.iter().find(|status| status.name == word),
    })?;
    Some(status.code).filter(|_| speaks_of_failure(line) || line.contains(status.name))
}

pub fn failed_call(seen: &mut Seen, at: Cursor) -> Option<()> {
    let call = at.squeezed();
    if status_after(seen, at, &call).is_some() {
        return Some(());
    }
    // clinfo tries calls that a healthy system refuses.
    if !at.ends_word() || seen.run.is_in_null_section || at.line().squeezed().len() > MAX_LINE_BYTES
    {
        return None;
    }
    let code = status_in(&at.line().spaced(), &call)?;
    record(seen, &call, code, at.line())
}

fn follows_failure(mut at: Cursor) -> bool {
    at.skip_back(":(=['\"");
    [
        "failed",
        "error",
        "error code",
        "returned",
        "failed with",
        "platforms",
    ]
    .iter()
    .any(|word| at.follows(word))
}

fn platform_status(seen: &mut Seen, at: Cursor) -> Option<()> {
    if at.ends_word() && (follows_failure(at) || at.starts_with_space()) {
        record(seen, "", -1001, at)
    } else {
        None
    }
}

fn is_in_complaint(seen: &Seen, at: Cursor) -> bool {
    let line = at.line().squeezed();
    // Some names have such a word in them.
    let others = line.replace(&*at.squeezed(), "");
    let lower = others.to_lowercase();
    at.ends_word()
        && !seen.run.is_in_null_section
        && ["error", "fail", "exception"]
            .iter()
            .any(|word| lower.contains(word))
}

pub fn named_status(seen: &mut Seen, at: Cursor) -> Option<()> {
    let code = error_codes::find(&at.squeezed())?.code;
    let is_longer = STATUSES
        .iter()
        .any(|other| other.name.len() > at.squeezed().len() && at.rewound().sees(other.name));
    // Programs name a build's status after any words of their own.
    let is_of_build = error_codes::is_of_build(code) && at.follows(":");
    if !is_longer
        && (code == -1001 || is_of_build || follows_failure(at) || is_in_complaint(seen, at))
    {
        record(seen, "", code, at)
    } else {
        None
    }
}
