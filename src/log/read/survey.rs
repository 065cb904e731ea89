//! The lines that only the manual's block of shell commands prints. Unlike any other paste, its
//! output is whole: a node that it does not list is not there.

use super::Cues;
use crate::log::paste::Cursor;
use crate::log::seen::{Defect, IcdRead, MAX_ITEMS, Node, Phase, Seen, is_loader, names_node};
use crate::text;
use crate::trace::Errno;

pub const CUES: Cues = &[
    (&["survey: bytes of"], icd_file),
    (&["survey: cannot load"], lost),
    (&["survey: end"], end),
];

/// `FILE; HEX;`
fn icd_file(seen: &mut Seen, mut at: Cursor) -> Option<()> {
    let file = at.until(b';')?.squeezed().into_owned();
    let hex = at.until(b';')?.squeezed();
    let byte = |pair: &[u8]| u8::from_str_radix(std::str::from_utf8(pair).ok()?, 16).ok();
    let content = text::from_bytes(
        &hex.as_bytes()
            .chunks(2)
            .map(byte)
            .collect::<Option<Vec<u8>>>()?,
    );
    let read = IcdRead {
        errno: None,
        content: Some(content),
        quote: at.quote(),
    };
    if seen.registry.files.len() < MAX_ITEMS {
        seen.registry.files.insert(file, read);
    }
    Some(())
}

/// `LIBRARY; ICD_FILE;`
fn lost(seen: &mut Seen, mut at: Cursor) -> Option<()> {
    let library = at.until(b';')?.squeezed();
    let file = at.until(b';')?.squeezed();
    seen.enter(
        if is_loader(&library) {
            Phase::Running
        } else {
            Phase::Naming
        },
        Some(&*file).filter(|file| !file.is_empty()),
    );
    seen.library_missed(&library, Defect::Absent, || at.quote());
    Some(())
}

fn end(seen: &mut Seen, at: Cursor) -> Option<()> {
    seen.survey = Some(at.quote());
    Some(())
}

/// Once the installed drivers are known, only their nodes matter, and each of those must be there.
pub fn settle_nodes(seen: &mut Seen) {
    let Some(quote) = seen.survey.clone() else {
        return;
    };
    let needed = Vec::from_iter(
        seen.clues
            .stacks
            .iter()
            .flat_map(|stack| stack.required_nodes()),
    );
    seen.nodes
        .retain(|path, _| needed.iter().any(|rule| names_node(rule, path)));
    for rule in needed {
        if !seen.nodes.keys().any(|path| names_node(rule, path))
            && let Some(path) = rule.paths.first()
        {
            let failure = Some((Errno::Absent, quote.clone()));
            seen.nodes.insert(
                path.to_string(),
                Node {
                    is_wanted: true,
                    failure,
                    ..Node::default()
                },
            );
        }
    }
}
