//! The lines of an OpenCL compiler. `build_log` reads them, as it reads those of a watched build.

use super::Cues;
use crate::build_log::{self, BARE_ERRORS};
use crate::log::paste::{Cursor, Quote};
use crate::log::seen::{Seen, push_new};

pub const CUES: Cues = &[
    (&["error:", "ptxas fatal", "note:"], message),
    (&BARE_ERRORS, message),
    (&["#define"], definition),
];

fn has_cause(quote: &Quote) -> bool {
    build_log::cause(std::slice::from_ref(&quote.text)).is_some()
}

fn message(seen: &mut Seen, at: Cursor) -> Option<()> {
    if seen.run.build_log.len() >= crate::log::seen::MAX_ITEMS {
        return None;
    }
    // The next line belongs to it only if it makes the message say more.
    let readings = [at.quote(), at.unwrapped_line().quote()];
    let telling = readings.iter().find(|quote| has_cause(quote));
    let quote = telling.unwrap_or(&readings[0]);
    // Any program may print "error:". A compiler names a line, or something that it lacks.
    if telling.is_none() {
        build_log::message(&quote.text)?.line?;
    }
    let lines = &mut seen.run.build_log;
    push_new(lines, |known| known.line == quote.line, || quote.clone());
    Some(())
}

/// The compiler quotes a macro beneath its note.
fn definition(seen: &mut Seen, at: Cursor) -> Option<()> {
    let note = seen.run.build_log.last()?.line;
    let quote = at.quote();
    if quote.line == note + 1 {
        push_new(&mut seen.run.build_log, |_| false, || quote);
    }
    Some(())
}
