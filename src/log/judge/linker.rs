//! The run-time linker's complaints about symbols, versions and preloads. The linker prints some of them on healthy
//! systems too.

use super::Case;
use crate::catalog::linking::{self, Dependent};
use crate::catalog::symbols;
use crate::facts::loader::is_opencl_function;
use crate::finding::{Fault, Severity};
use crate::linker::{Libc, VersionFault, VersionProblem};
use crate::log::seen::{Complaint, LinkerMessage};
use crate::{path, text};

fn undefined(case: &Case, file: &str, messages: &[&LinkerMessage]) -> Option<Fault> {
    let may_have_failed = case.found_nothing && !case.seen.initialised.contains(path::name(file));
    let (mut names, mut about) = (Vec::new(), Vec::new());
    for message in messages {
        match &message.complaint {
            Complaint::Symbol(symbol) => names.push(symbol.as_str()),
            // Loaders and programs look for OpenCL's functions by name, and do without those that are absent.
            Complaint::Lookup(symbol) if may_have_failed && !is_opencl_function(symbol) => names.push(symbol),
            _ => continue,
        }
        about.push(message);
    }
    about.first()?;
    let finding = symbols::undefined(case.advisor, Dependent::Pasted(Some(file)), file, &text::unique(names), false);
    let finding = finding.quoting(about.iter().map(|message| &message.quote));
    Some(if about.iter().any(|message| message.is_fatal) { finding } else { case.graded(finding, Severity::Warning) })
}

fn version(case: &Case, file: &str, messages: &[&LinkerMessage]) -> Option<Fault> {
    let (mut versions, mut quotes, mut user) = (Vec::new(), Vec::new(), None);
    for message in messages {
        if let Complaint::Version(version) = &message.complaint {
            versions.push(version.clone());
            quotes.push(&message.quote);
            user = user.or(message.wanted_by.as_deref());
        }
    }
    quotes.first()?;
    versions.sort_by_key(|version| text::version_numbers(version));
    let (provider, name, fault) = (file.to_owned(), path::name(file).to_owned(), VersionFault::Missing);
    let dependent = Dependent::Pasted(user);
    let problem = VersionProblem { fault, user: dependent.to_string(), provider, name, versions, newest: None };
    Some(symbols::missing_version(case.advisor, dependent, &problem).quoting(quotes))
}

pub fn check(case: &Case) -> Vec<Fault> {
    let (all, mut findings) = (&case.seen.linker, Vec::new());
    // With a library missing, every symbol of it is reported too.
    let lacks_library = all.iter().any(|message| {
        matches!(message.complaint, Complaint::Listed | Complaint::GlibcOnMusl)
            || message.wanted_by.is_some() && matches!(message.complaint, Complaint::Library(_))
    });
    for file in text::unique(all.iter().map(|message| message.file.as_str())) {
        let messages: Vec<&LinkerMessage> = all.iter().filter(|message| message.file == file).collect();
        let on = |complaint: Complaint, finding: Fault| {
            Some(finding.quoting([&messages.iter().find(|message| message.complaint == complaint)?.quote]))
        };
        findings
            .extend(version(case, file, &messages).or(on(Complaint::Unversioned, symbols::unversioned(None, file))));
        let wrong_libc = linking::wrong_libc(Dependent::Pasted(None), file, Libc::Glibc, Libc::Musl, &[]);
        findings.extend(on(Complaint::GlibcOnMusl, wrong_libc));
        if !lacks_library {
            findings.extend(undefined(case, file, &messages));
        }
        findings.extend(on(Complaint::Preload, linking::preload_ignored(file).at_most(Severity::Note)));
    }
    findings
}
