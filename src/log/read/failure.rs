//! General signs of failure, for a paste whose words no rule knows.

use super::Cues;
use super::programs::is_source;
use crate::log::paste::Cursor;
use crate::log::seen::{Seen, push_new};

pub const CUES: Cues = &[
    (
        &[
            "terminate called",
            "Abort was called",
            "core dumped",
            "Segmentation fault",
            "Illegal instruction",
            "relocation error",
            "Inconsistency detected by ld.so",
            "LLVM ERROR",
            "Fatal signal",
            "panicked at",
            "ASSERTION FAILED",
        ],
        crash,
    ),
    (&["Aborted", "Bus error"], |seen, at| {
        if at.line().squeezed() == at.squeezed() {
            crash(seen, at)
        } else {
            None
        }
    }),
    (
        &[
            "error",
            "fail",
            "fatal",
            "cannot",
            "can not",
            "can't",
            "could not",
            "couldn't",
            "unable",
            "not found",
            "not available",
            "unavailable",
            "not work",
            "n't work",
            "not detect",
            "not supported",
            "rejects",
            "no OpenCL",
            "no GPU",
            "no device",
            "no suitable",
            "no compatible",
        ],
        complaint,
    ),
];

const MAX_SIGNS: usize = 4;
/// A line with a word of failure counts only if it is about one of these.
const SUBJECTS: [&str; 9] = [
    "kfd", "opencl", "ocl", "gpu", "platform", ".so", "cl::", "cl_", "clinfo",
];
/// What the linker, the kernel and strace print on sound systems too. Their own readers weigh those
/// lines.
const ROUTINE: [&str; 8] = [
    "(fatal)",
    "error-517",
    "noerror",
    "0error",
    "error:0",
    "werror",
    "errorcorrection",
    "libgpg-error",
];

fn crash(seen: &mut Seen, at: Cursor) -> Option<()> {
    let is_due = seen.run.crashes.len() < MAX_SIGNS && !is_source(at);
    if is_due {
        seen.run.crashes.push(at.quote());
    }
    Some(())
}

fn holds_any(line: &str, words: &[&str]) -> bool {
    words
        .iter()
        .any(|word| line.replace("clock", "").contains(word))
}

fn complaint(seen: &mut Seen, at: Cursor) -> Option<()> {
    if seen.run.complaints.len() >= MAX_SIGNS || seen.trace.has_calls || seen.run.is_in_null_section
    {
        return None;
    }
    let line = at.unwrapped_line().squeezed().to_lowercase();

    if !at.starts_word()
        || !holds_any(&line, &SUBJECTS)
        || holds_any(&line, &ROUTINE)
        || is_source(at)
    {
        return None;
    }
    let quote = at.quote();
    push_new(
        &mut seen.run.complaints,
        |known| known.line == quote.line,
        || quote.clone(),
    );
    Some(())
}
