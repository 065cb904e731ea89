//! The vendor directory and its `.icd` files, as a trace or a listing shows them. What is on the
//! disk stays unknown, so most of these are only likely.

use super::PasteContext;
use crate::advice::DriverName;
use crate::catalog::icd_file::{self, Meant};
use crate::catalog::registration::{self, Hiding};
use crate::catalog::{hardware, paste, problem};
use crate::facts::icd::Reading;
use crate::facts::loader::{STANDARD_DIRECTORY, VENDORS};
use crate::facts::registry::{Content, IcdFile, IcdLocation};
use crate::finding::{Basis, Fault, RuleLinks, Severity};
use crate::log::seen::IcdRead;
use crate::path;
use crate::rules::Sign;
use crate::trace::Errno;
use crate::tree::{Kind, Miss};

const ELF_MAGIC: &str = "\x7fELF";

/// No loader gets a library's name from it.
pub fn is_flawed(read: &IcdRead) -> bool {
    let Some(content) = &read.content else {
        return false;
    };
    let reading = Reading::of(content, true);
    content.starts_with(ELF_MAGIC)
        || reading
            .names
            .first()
            .is_none_or(|name| !reading.reaches(name))
}

fn pasted_file(path: &str, content: Content) -> IcdFile {
    let path = path.to_owned();
    let location = IcdLocation::Read;
    IcdFile {
        path,
        location,
        content,
        private_at: None,
        is_link: false,
        root_owned: false,
    }
}

fn unreadable_file(context: &PasteContext, path: &str, miss: Miss) -> Fault {
    icd_file::unreadable(
        context.advisor,
        &pasted_file(path, Content::Unusable(miss)),
        &Meant::Nothing,
    )
}

fn file(context: &PasteContext, path: &str, read: &IcdRead) -> Option<Fault> {
    let was_listed =
        path::parent(path) == STANDARD_DIRECTORY && context.seen.clues.vendors_variable().is_none();
    let fault = match (read.errno, &read.content) {
        (Some(Errno::Denied), _) => unreadable_file(
            context,
            path,
            Miss::Denied {
                at: path.to_owned(),
            },
        ),
        (Some(Errno::Absent), _) if context.found_nothing && was_listed => {
            unreadable_file(context, path, Miss::Absent).likely()
        }
        (_, Some(text)) if is_flawed(read) => {
            let content = if text.starts_with(ELF_MAGIC) {
                Content::Library(path.to_owned())
            } else {
                Content::Text(text.clone())
            };
            icd_file::malformed(context.advisor, &pasted_file(path, content), &Meant::Unseen)
        }
        _ => return None,
    };
    Some(context.graded(fault.quoting([&read.quote]), Severity::Warning))
}

/// The directory that the loader reads is absent or empty. Whether a driver is on disk, a paste
/// seldom shows.
fn nothing_registered(context: &PasteContext, directory: &str, exists: bool) -> Fault {
    let mut with_file = context
        .system
        .installed
        .iter()
        .filter(|stack| !stack.icd_files.is_empty() && !stack.libraries.is_empty());
    if context.seen.clues.vendors_variable() == Some(directory) {
        let hiding = if exists {
            Hiding::Replaces
        } else {
            Hiding::Unusable(&Miss::Absent)
        };
        registration::variable_hides(context.advisor, VENDORS, directory, hiding)
    } else if directory != STANDARD_DIRECTORY && context.advisor.phone.is_none() {
        registration::looks_elsewhere(context.advisor, directory, None).likely()
    } else if let Some(stack) = with_file.next() {
        registration::unregistered(
            &context.advisor.reading(directory),
            DriverName::of_stack(stack),
            exists,
        )
        .likely()
    } else {
        hardware::no_driver(&context.advisor.reading(directory), exists).likely()
    }
}

fn directory(context: &PasteContext) -> Option<Fault> {
    let registry = &context.seen.registry;
    let failure = registry.failure.as_ref().map(|(.., quote)| quote);
    let is_absent = !registry.exists || failure.is_some() || registry.empty.is_some();
    if let Some((wrong, quote)) = &registry.misnamed
        && (is_absent && context.seen.clues.vendors_variable().is_none()
            || context.found_nothing && failure.is_some())
    {
        let fault = registration::directory_misnamed(context.advisor, wrong, false, None)
            .quoting(failure.into_iter().chain([quote]));
        return Some(context.graded(
            fault.likely_if(!context.found_nothing && failure.is_none()),
            Severity::Note,
        ));
    }
    // A vendor's own libOpenCL needs no directory, and some loaders try several.
    if context.is_healthy
        || !registry.files.is_empty()
        || !context.found_nothing && !context.seen.drivers.is_empty()
    {
        return None;
    }
    let Some((directory, errno, quote)) = &registry.failure else {
        let (directory, quote) = registry.empty.as_ref()?;
        return Some(nothing_registered(context, directory, true).quoting([quote]));
    };
    let fault = match errno {
        Errno::Absent => nothing_registered(context, directory, false),
        Errno::WrongKind => {
            registration::directory_unusable(directory, &Miss::WrongKind { found: Kind::File })
        }
        _ => registration::directory_unusable(
            directory,
            &Miss::Denied {
                at: directory.clone(),
            },
        ),
    };
    Some(fault.quoting([quote]))
}

/// A possible cause of -1001: a listing has a driver's library, and nothing shows its `.icd` file.
pub fn unregistered_suspect(context: &PasteContext) -> Option<Fault> {
    let seen = context.seen;
    if seen.rule_inputs.signs.contains(&Sign::IcdFile) {
        return None;
    }
    let (stack, quote) = seen.drivers_on_disk.iter().find_map(|(name, quote)| {
        let stack = super::libraries::stack_of(context, name)?;
        Some((stack, quote)).filter(|_| !stack.icd_files.is_empty())
    })?;
    let links = RuleLinks {
        after: vec![&paste::NO_PLATFORMS],
        replaces: Vec::new(),
        is_possible: true,
    };
    let fault = registration::unregistered(context.advisor, DriverName::of_stack(stack), true);
    let check = problem::check(vec!["grep -r . /etc/OpenCL/vendors"]);
    Some(
        fault
            .quoting([quote])
            .fixes(check)
            .based_on(Basis::Rule(links)),
    )
}

pub fn check(context: &PasteContext) -> Vec<Fault> {
    let files = context
        .seen
        .registry
        .files
        .iter()
        .filter_map(|(path, read)| file(context, path, read));
    directory(context).into_iter().chain(files).collect()
}
