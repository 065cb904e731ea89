//! The run-time linker's complaints about symbols, versions and preloads. The linker prints some of
//! them on healthy systems too.

use super::PasteContext;
use crate::catalog::linking::{self, Dependent};
use crate::catalog::symbols;
use crate::facts::loader::is_opencl_function;
use crate::finding::{Fault, Severity};
use crate::linker::{Libc, VersionFault, VersionProblem};
use crate::log::paste::Quote;
use crate::log::seen::{LinkerError, LinkerMessage};
use crate::{path, text};

fn undefined(context: &PasteContext, file: &str, messages: &[&LinkerMessage]) -> Option<Fault> {
    let may_have_failed =
        context.found_nothing && !context.seen.initialised.contains(path::name(file));
    let mut names = Vec::new();
    let mut about = Vec::new();
    for message in messages {
        match &message.error {
            LinkerError::Symbol(symbol) => names.push(symbol.as_str()),
            // Loaders and programs look for OpenCL's functions by name, and do without those that
            // are absent.
            LinkerError::Lookup(symbol) if may_have_failed && !is_opencl_function(symbol) => {
                names.push(symbol)
            }
            _ => continue,
        }
        about.push(message);
    }
    about.first()?;
    let fault = symbols::undefined(
        context.advisor,
        Dependent::Pasted(Some(file)),
        file,
        &text::unique(names),
        false,
    );
    let fault = fault.quoting(about.iter().map(|message| &message.quote));
    Some(if about.iter().any(|message| message.is_fatal) {
        fault
    } else {
        context.graded(fault, Severity::Warning)
    })
}

fn version(context: &PasteContext, file: &str, messages: &[&LinkerMessage]) -> Option<Fault> {
    let mut versions = Vec::new();
    let mut quotes = Vec::new();
    let mut user = None;
    for message in messages {
        if let LinkerError::Version(version) = &message.error {
            versions.push(version.clone());
            quotes.push(&message.quote);
            user = user.or(message.wanted_by.as_deref());
        }
    }
    quotes.first()?;
    versions.sort_by_key(|version| text::version_numbers(version));
    let provider = file.to_owned();
    let name = path::name(file).to_owned();
    let fault = VersionFault::Missing;
    let dependent = Dependent::Pasted(user);
    let problem = VersionProblem {
        fault,
        user: dependent.to_string(),
        provider,
        name,
        versions,
        newest: None,
    };
    Some(symbols::missing_version(context.advisor, dependent, &problem).quoting(quotes))
}

fn quoting_message(messages: &[&LinkerMessage], error: LinkerError, fault: Fault) -> Option<Fault> {
    Some(
        fault.quoting([&messages
            .iter()
            .find(|message| message.error == error)?
            .quote]),
    )
}

/// The warning is harmless, unless the linker then gives up.
fn unversioned(context: &PasteContext, file: &str, messages: &[&LinkerMessage]) -> Option<Fault> {
    let mut all = messages.iter();
    let warning = &all
        .find(|message| message.error == LinkerError::Unversioned)?
        .quote;
    let is_next = |quote: &&Quote| (warning.line..=warning.line + 8).contains(&quote.line);
    let fatal = context
        .seen
        .linker
        .iter()
        .filter(|message| message.is_fatal);
    let of_linker = fatal.map(|message| &message.quote).find(is_next);
    let crashes = context.seen.run.crashes.iter().filter(is_next);
    let mut assertions = crashes.filter(|quote| quote.text.contains("ld.so"));
    match assertions.next() {
        Some(assertion) => Some(symbols::fatally_unversioned(file).quoting([warning, assertion])),
        None if of_linker.is_some() => None,
        None => Some(symbols::unversioned(None, file).quoting([warning])),
    }
}

pub fn check(context: &PasteContext) -> Vec<Fault> {
    let all = &context.seen.linker;
    let mut faults = Vec::new();
    // With a library missing, every symbol of it is reported too.
    let lacks_library = all.iter().any(|message| {
        matches!(
            message.error,
            LinkerError::Listed | LinkerError::GlibcOnMusl
        ) || message.wanted_by.is_some() && matches!(message.error, LinkerError::Library(_))
    });
    for file in text::unique(all.iter().map(|message| message.file.as_str())) {
        let messages: Vec<&LinkerMessage> =
            all.iter().filter(|message| message.file == file).collect();

        faults.extend(version(context, file, &messages).or(unversioned(context, file, &messages)));
        let wrong_libc =
            linking::wrong_libc(Dependent::Pasted(None), file, Libc::Glibc, Libc::Musl, &[]);
        faults.extend(quoting_message(
            &messages,
            LinkerError::GlibcOnMusl,
            wrong_libc,
        ));
        if !lacks_library {
            faults.extend(undefined(context, file, &messages));
        }
        faults.extend(quoting_message(
            &messages,
            LinkerError::Preload,
            linking::preload_ignored(file).at_most(Severity::Note),
        ));
    }
    faults
}
