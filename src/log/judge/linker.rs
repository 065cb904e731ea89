//! The run-time linker's complaints about symbols and versions.

use super::{Case, Quoting, build, run_next};
use crate::checks::{limits, linking};
use crate::finding::{Finding, Fix, Severity, Step};
use crate::log::seen::{Complaint, LinkerMessage, is_loader};
use crate::text::{self, shell_word};

/// Loaders and programs look for OpenCL's functions by name, and do without those that are absent.
fn is_probe(symbol: &str) -> bool {
    crate::checks::linking::is_opencl_function(symbol)
}

fn symbol<'m>(case: &Case, message: &'m LinkerMessage) -> Option<&'m str> {
    match &message.complaint {
        Complaint::Symbol(symbol) => Some(symbol),
        Complaint::Lookup(symbol)
            if case.found_nothing
                && !is_probe(symbol)
                && !case.seen.initialised.contains(crate::path::name(&message.file)) =>
        {
            Some(symbol)
        }
        _ => None,
    }
}

fn undefined(case: &Case, file: &str, messages: &[&LinkerMessage]) -> Finding {
    let symbols = text::unique(messages.iter().filter_map(|message| symbol(case, message)));
    let summary = format!("{file} uses {}, which nothing loaded defines", text::and_list(symbols.iter().take(8)));
    let fix = match symbols.iter().find_map(|symbol| case.seen.rules.library_with(symbol)) {
        Some(library) => Fix::manual(
            format!("Load lib{library}.so, which defines it, first."),
            [build::android_search_path(case), Step::export("LD_PRELOAD", &format!("lib{library}.so"))],
        ),
        None if symbols.iter().all(|symbol| is_probe(symbol)) => Fix::advice(
            "Use a libOpenCL that has this function, or build the program with a lower CL_TARGET_OPENCL_VERSION.",
        ),
        None => Fix::advice(
            "Install all of the driver's files from one release. If another library defines the symbol, name that library in LD_PRELOAD.",
        ),
    };
    let next = run_next(
        "List every undefined symbol, on that system.",
        [format!("cldoctor deps --symbols {}", shell_word(file))],
    );
    linking::UNDEFINED_SYMBOL
        .finding(file, summary)
        .quoting(messages.iter().map(|message| &message.quote))
        .fix(fix)
        .fix(next)
}

fn version(file: &str, messages: &[&LinkerMessage]) -> Finding {
    let versions = messages.iter().filter_map(|message| match &message.complaint {
        Complaint::Version(version) => Some(version.as_str()),
        _ => None,
    });
    let needed = versions.max_by_key(|version| text::version_numbers(version)).unwrap_or("");
    let user = messages.iter().find_map(|message| message.wanted_by.as_deref()).unwrap_or("a file");
    let advice = if is_loader(file) {
        format!(
            "Use a libOpenCL that has {needed}, or build the program against this one, with a lower CL_TARGET_OPENCL_VERSION."
        )
    } else {
        format!(
            "If {file} is a copy that came with a program, let the system's newer one be found first. Otherwise use a build of {user} for this release, or a newer system."
        )
    };
    linking::MISSING_VERSION
        .finding(file, format!("{user} needs {needed}, which {file} does not have"))
        .quoting(messages.iter().map(|message| &message.quote))
        .fix(Fix::advice(advice))
}

pub fn check(case: &Case) -> Vec<Finding> {
    let all = &case.seen.linker;
    // With a library missing, every symbol of it is reported too.
    let lacks_library = all.iter().any(|message| {
        matches!(message.complaint, Complaint::Listed | Complaint::GlibcOnMusl)
            || message.wanted_by.is_some() && matches!(message.complaint, Complaint::Library(_))
    });
    let mut findings = Vec::new();
    for file in text::unique(all.iter().map(|message| message.file.as_str())) {
        let about = |is_wanted: &dyn Fn(&LinkerMessage) -> bool| {
            Some(all.iter().filter(|message| message.file == file && is_wanted(message)).collect::<Vec<_>>())
                .filter(|found| !found.is_empty())
        };
        let saying =
            |complaint: Complaint| about(&|message| message.complaint == complaint).map(|found| &found[0].quote);
        if let Some(messages) = about(&|message| matches!(message.complaint, Complaint::Version(_))) {
            findings.push(version(file, &messages));
        } else if let Some(quote) = saying(Complaint::Unversioned) {
            let summary = format!("\"no version information available\" about {file} is harmless");
            findings
                .push(linking::UNVERSIONED_LIBRARY.finding(file, summary).severity(Severity::Note).quoting([quote]));
        }
        if let Some(quote) = saying(Complaint::GlibcOnMusl) {
            let finding =
                linking::WRONG_LIBC.finding(file, format!("{file} is built for glibc, and this system has musl"));
            findings.push(
                finding
                    .quoting([quote])
                    .fix(Fix::advice("Use a build of it for musl, or a base image with glibc, such as Debian.")),
            );
        }
        if let Some(messages) = about(&|message| symbol(case, message).is_some()).filter(|_| !lacks_library) {
            let finding = undefined(case, file, &messages);
            findings.push(if messages.iter().any(|message| message.is_fatal) {
                finding
            } else {
                case.graded(finding, Severity::Warning)
            });
        }
        if let Some(quote) = saying(Complaint::Preload) {
            let finding = limits::PRELOAD_IGNORED
                .finding(file, format!("{file} cannot be preloaded, and the linker goes on without it"));
            findings.push(finding.severity(Severity::Note).quoting([quote]));
        }
    }
    findings
}
