//! Which of the libraries that a paste shows as not found matter. A healthy program misses many.

use super::{PasteContext, registry};
use crate::facts::loader::SONAME;
use crate::finding::Confidence::{self, Certain, Likely};
use crate::log::paste::Quote;
use crate::log::seen::Seen;
use crate::log::seen::{Defect, LinkerError, LinkerMessage, MAX_ITEMS, Miss, Phase, is_loader};
use crate::path;
use crate::rules::Stack;

/// A library that mattered, and could not be had.
pub struct Lack<'c> {
    pub file: &'c str,
    pub defect: &'c Defect,
    /// The library or `.icd` file that asks for it.
    pub wanted_by: Option<&'c str>,
    /// An `.icd` file names it, so it is a driver.
    pub is_registered: bool,
    pub confidence: Confidence,
    /// The program did not start, whatever else works.
    pub is_fatal: bool,
    /// The output would have shown any other miss too.
    pub is_complete: bool,
    pub quote: &'c Quote,
}

impl<'c> Lack<'c> {
    pub fn name(&self) -> &'c str {
        path::name(self.file)
    }
}

/// Programs try several names for one library, and any of them will do.
fn has_stand_in(context: &PasteContext, name: &str) -> bool {
    let stem = |name| path::soname_parts(name).map(|(stem, _)| stem);
    let mut others = context
        .seen
        .opened
        .iter()
        .filter(|other| *other != name && !context.seen.misses.contains_key(*other));
    others.any(|other| stem(other) == stem(name))
}

fn is_stack_loaded(seen: &Seen, stack: &Stack) -> bool {
    seen.opened
        .iter()
        .any(|name| stack.names_library(name) || stack.is_linked_by(name))
}

/// How sure it is that a failed search matters. Nothing if it does not.
fn weigh(
    context: &PasteContext,
    name: &str,
    miss: &Miss,
    is_explained: bool,
) -> Option<Confidence> {
    let seen = context.seen;
    let found_nothing = context.found_nothing;

    let has_part = |stack: &Stack| stack.part_with(name).is_some();
    let is_shipped = context.system.stacks.iter().any(|stack| stack.ships(name));
    let is_quiet =
        !found_nothing && (context.is_healthy || seen.nodes.values().any(|node| node.is_opened));
    // LD_DEBUG shows an absent driver and a refused one alike.
    if miss.phase == Phase::Naming {
        return confidence(true, seen.trace.has_calls);
    }
    if miss.is_needed {
        return Some(Certain);
    }
    if has_stand_in(context, name) || name.starts_with("libnss_") {
        return None;
    }
    if is_loader(name) {
        return confidence(
            !context.is_healthy && seen.drivers.is_empty(),
            name == SONAME,
        );
    }
    if context
        .system
        .installed
        .iter()
        .any(|stack| has_part(stack) && !stack.android && is_stack_loaded(seen, stack))
    {
        return Some(Likely);
    }
    if is_quiet {
        return None;
    }
    let (matters, is_certain) = match miss.phase {
        Phase::Loading if miss.defect != Defect::Absent => (true, true),
        Phase::Loading => (
            !miss.is_passed_over || found_nothing && is_shipped,
            found_nothing,
        ),
        Phase::Unknown if is_shipped => (found_nothing || !miss.is_passed_over, false),
        // An excerpt, or output that does not show whose library it is.
        Phase::Unknown if seen.rules.stacks.iter().any(has_part) => return None,
        Phase::Unknown => (
            found_nothing && !is_explained && !miss.is_passed_over,
            false,
        ),
        Phase::Naming | Phase::Running => return None,
    };
    confidence(matters, is_certain)
}

fn confidence(matters: bool, is_certain: bool) -> Option<Confidence> {
    if !matters {
        return None;
    }
    Some(if is_certain { Certain } else { Likely })
}

/// A library that the linker complains of.
fn of_message<'c>(context: &PasteContext<'c>, message: &'c LinkerMessage) -> Option<Lack<'c>> {
    let name = path::name(&message.file);
    let is_fatal = message.is_fatal;
    let (defect, is_complete) = match &message.error {
        LinkerError::Library(defect) => (defect, false),
        LinkerError::Listed | LinkerError::Namespace => (&Defect::Absent, true),
        _ => return None,
    };
    let is_opencls = is_loader(name)
        || context.seen.is_driver(name)
        || context.system.stacks.iter().any(|stack| stack.ships(name));
    // A program that goes on after a failed dlopen may never have needed the library.
    let is_missed =
        !context.is_healthy && (context.found_nothing || message.wanted_by.is_some() || is_opencls);
    if !is_fatal && !is_complete && !is_missed {
        return None;
    }
    let traced = context.seen.misses.get(name);
    let wanted_by = message
        .wanted_by
        .as_deref()
        .or(traced.and_then(|miss| miss.wanted_by.as_deref()));
    Some(Lack {
        file: &message.file,
        // The linker says "No such file" of some files that a trace shows it to refuse.
        defect: if *defect == Defect::Absent {
            traced.map_or(defect, |miss| &miss.defect)
        } else {
            defect
        },
        wanted_by,
        is_registered: wanted_by.is_some_and(|file| file.ends_with(".icd")),
        confidence: Certain,
        is_fatal,
        is_complete,
        quote: &message.quote,
    })
}

fn is_fallback_name(seen: &Seen, name: &str) -> bool {
    seen.rules
        .programs
        .iter()
        .flat_map(|rule| &rule.opens)
        .any(|opened| opened == name)
}

pub fn lacks<'c>(context: &PasteContext<'c>, is_explained: bool) -> Vec<Lack<'c>> {
    let seen = context.seen;
    let mut lacks: Vec<Lack> = seen
        .linker
        .iter()
        .filter_map(|message| of_message(context, message))
        .collect();
    let mut misses: Vec<_> = seen.misses.iter().collect();
    misses.sort_by_key(|(name, miss)| (miss.quote.line, *name));
    for (name, miss) in misses {
        // What is wrong with such a name is said of its file.
        if miss
            .wanted_by
            .as_ref()
            .and_then(|file| seen.registry.files.get(file))
            .is_some_and(registry::is_flawed)
        {
            continue;
        }
        lacks.extend(
            weigh(context, name, miss, is_explained).map(|confidence| Lack {
                file: if miss.defect == Defect::Absent {
                    name
                } else {
                    &miss.path
                },
                defect: &miss.defect,
                wanted_by: miss.wanted_by.as_deref(),
                is_registered: miss.phase == Phase::Naming,
                confidence,
                is_fatal: false,
                is_complete: false,
                quote: &miss.quote,
            }),
        );
    }
    // A program that tries several names needs only one, and the loader's stands for them all.
    if lacks.iter().any(|lack| is_loader(lack.file)) {
        lacks.retain(|lack| {
            is_loader(lack.file) || lack.wanted_by.is_some() || !is_fallback_name(seen, lack.name())
        });
    }
    let mut names = std::collections::HashSet::new();
    lacks.retain(|lack| names.insert(lack.name()));
    lacks.truncate(MAX_ITEMS);
    lacks
}
