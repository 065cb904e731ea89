//! The vendor directory and its `.icd` files.

use super::{Case, Quoting, run_next};
use crate::checks::{hardware, icd_file, registration};
use crate::facts::loader::{STANDARD_DIRECTORY, VENDORS};
use crate::finding::{Action, Finding, Fix, Occupant, Place, Severity, Step};
use crate::log::paste::Quote;
use crate::log::seen::{Errno, IcdFile};
use crate::path;

/// Why no loader takes the file's first line for a library's name.
pub fn flaw(file: &IcdFile) -> Option<&'static str> {
    let content = file.content.as_deref()?;
    let first = content.split("\\n").next().unwrap_or(content);
    Some(match first {
        "" => "is empty, or starts with an empty line",
        _ if first.starts_with("\\357\\273\\277") || first.starts_with("\\377\\376") => "starts with a byte order mark",
        _ if first.starts_with("\\177ELF") => "is a library, not the name of one",
        _ if first.ends_with("\\r") => "has Windows line endings",
        _ if first.starts_with('#') => "starts with a comment",
        _ if first.starts_with("\\\"") => "has quotes around the name",
        _ if first.contains("\\t") || file.has_space && !first.contains('/') && first.len() + 2 >= content.len() => {
            "has white space beside the name"
        }
        _ => return None,
    })
}

fn files(case: &Case) -> Vec<Finding> {
    let finding = |(name, file): (&String, &IcdFile)| {
        let finding = match (file.errno, flaw(file)) {
            (Some(Errno::Denied), _) => icd_file::UNREADABLE
                .finding(name, format!("{name} cannot be read: permission is denied"))
                .fix(Fix::manual("Let everyone read it.", [Action::MakeReadable { path: name.clone() }])),
            (Some(Errno::Absent), _) if case.found_nothing && path::parent(name) == STANDARD_DIRECTORY && case.seen.clues.vendors_variable().is_none() => {
                icd_file::UNREADABLE.finding(name, format!("{name} is a link that leads nowhere")).likely().fix(Fix::advice("Install its driver again, or remove the link."))
            }
            (_, flaw) => icd_file::MALFORMED
                .finding(name, format!("{name} {}", flaw?))
                .fix(Fix::advice("Write it again as one line of plain text with a Unix line ending: the library's name and nothing else.")),
        };
        Some(case.graded(finding.quoting([&file.quote]), Severity::Warning))
    };
    case.seen.registry.files.iter().filter_map(finding).collect()
}

fn misnamed(case: &Case, wrong: &str, quote: &Quote) -> Finding {
    let right = STANDARD_DIRECTORY;
    let how = if wrong.eq_ignore_ascii_case(right) { "differs in case" } else { "is misspelt" };
    let to = if path::parent(wrong) == path::parent(right) { path::name(wrong) } else { wrong };
    let failure = case.seen.registry.failure.iter().map(|(.., quote)| quote);
    registration::DIRECTORY_MISNAMED
        .finding(wrong, format!("the vendor directory {how}: it is {wrong}, and the loader reads {right}"))
        .likely_if(!case.found_nothing && case.seen.registry.failure.is_none())
        .quoting(failure.chain([quote]))
        .fix(Fix::manual(
            "Add a symlink with the right name.",
            [Action::Link { link: right.to_owned(), to: to.to_owned(), replaces: false }],
        ))
}

/// Nothing registers a driver. Whether one is on disk, a paste seldom shows.
fn unregistered(case: &Case, directory: &str, state: &str, quote: &Quote) -> Finding {
    let system = &case.system;
    let finding = if case.seen.clues.vendors_variable() == Some(directory) {
        let unset = Fix::manual("Unset it.", [Step::new(Place::Environment, format!("unset {VENDORS}"))]);
        registration::VARIABLE_HIDES
            .finding(VENDORS, format!("{VENDORS} is set to {directory}, which {state}"))
            .fix(unset)
    } else if directory != STANDARD_DIRECTORY && !system.is_android {
        let redirect = Fix::manual(
            "Point it at the system's directory.",
            [Step::export(VENDORS, &format!("{STANDARD_DIRECTORY}/"))],
        );
        registration::LOOKS_ELSEWHERE
            .finding(directory, format!("the loader reads {directory}, which {state}, and not {STANDARD_DIRECTORY}"))
            .likely()
            .fix(redirect)
    } else if let Some((stack, icd_file, library)) =
        system.installed.iter().find_map(|stack| Some((stack, stack.icd_files.first()?, stack.libraries.first()?)))
    {
        let write =
            Action::WriteLine { file: path::join(directory, icd_file), line: library.clone(), over: Occupant::Nothing };
        registration::UNREGISTERED
            .finding(directory, format!("the {} driver is not registered: {directory} {state}", stack.name))
            .likely()
            .fix(Fix::manual("Register it, under the name that its library has on this system.", [write]))
    } else {
        hardware::NO_DRIVER
            .finding(directory, format!("no driver is registered: {directory} {state}"))
            .likely()
            .fixes(system.stacks.iter().flat_map(|stack| system.install(stack)))
    };
    finding.quoting([quote]).fix(run_next(
        "See whether the directory is misspelt, or a driver is on disk without its file.",
        ["ls -lR /etc/OpenCL", "cldoctor"],
    ))
}

fn directory(case: &Case) -> Option<Finding> {
    let registry = &case.seen.registry;
    let is_redirected = case.seen.clues.vendors_variable().is_some();
    let is_absent = !registry.exists || registry.failure.is_some() || registry.empty.is_some();
    if let Some((wrong, quote)) = registry
        .misnamed
        .as_ref()
        .filter(|_| is_absent && !is_redirected || case.found_nothing && registry.failure.is_some())
    {
        return Some(case.graded(misnamed(case, wrong, quote), Severity::Note));
    }
    // A vendor's own libOpenCL needs no directory, and some loaders try several.
    if case.is_healthy || !registry.files.is_empty() || !case.found_nothing && !case.seen.drivers.is_empty() {
        return None;
    }
    let (directory, state, quote) = match (&registry.failure, &registry.empty) {
        (Some((directory, Errno::Absent, quote)), _) => (directory, "does not exist", quote),
        (Some((directory, errno, quote)), _) => {
            let (state, action) = match errno {
                Errno::WrongKind => ("is not a directory", Action::set_aside(directory)),
                _ => ("cannot be read", Action::MakeReadable { path: directory.clone() }),
            };
            let finding = registration::DIRECTORY_UNUSABLE
                .finding(directory, format!("the vendor directory {directory} {state}"));
            return Some(
                finding.quoting([quote]).fix(Fix::manual("Make it a directory that everyone can read.", [action])),
            );
        }
        (None, empty) => empty.as_ref().map(|(directory, quote)| (directory, "is empty", quote))?,
    };
    Some(unregistered(case, directory, state, quote))
}

pub fn check(case: &Case) -> Vec<Finding> {
    directory(case).into_iter().chain(files(case)).collect()
}
