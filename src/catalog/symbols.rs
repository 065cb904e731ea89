//! Findings on libraries that are all there and do not fit each other: symbol versions and
//! undefined symbols.

use super::linking::{Dependent, MAX_NAMED};
use crate::advice::Advisor;
use crate::facts::loader::{LINK_NAME, is_opencl_function};
use crate::finding::{Fault, Fix, Kind, Place, Severity, Source, StageName, Step, Symptom};
use crate::linker::{VersionFault, VersionProblem};
use crate::path;
use crate::text::{self, shell_word};

pub const MISSING_VERSION: Kind = Kind {
    id: "missing-symbol-version",
    stage: StageName::Driver,
    title: "A library is too old",
    explanation: "A file needs a symbol version, such as GLIBC_2.34, GLIBCXX_3.4.30 or \
        OPENCL_3.0. The library that the linker found does not have it, and the linker tries no \
        other copy. Either an old copy hides the system's library, or the file was built for a \
        newer system.",
    example: "the driver libacme.so needs GLIBC_2.38, but /lib/aarch64-linux-gnu/libc.so.6 stops \
        at GLIBC_2.34",
    usual_fix: "Remove the old copy from the search path. Or use a build for this release, or a \
        newer base image.",
};

/// The linker prefers `/usr/local/lib`, so a loader there hides the distribution's.
fn move_local_copy(file: &str) -> Option<Fix> {
    if !path::is_within(file, "/usr/local") || !path::name(file).starts_with(LINK_NAME) {
        return None;
    }
    let directory = shell_word(path::parent(file));
    Some(Fix::command(
        "That copy hides the system's loader. If the distribution's loader is installed, move it aside:",
        Place::Target,
        format!("cd {directory} && mkdir -p saved && mv {LINK_NAME}* saved && ldconfig"),
    ))
}

/// The linker has stopped a program at a library that has no versions.
pub fn fatally_unversioned(file: &str) -> Fault {
    let summary = format!("{file} has no symbol versions, and the program needs them");
    let other =
        Fix::advice("Use a build of that library that has them, such as the distribution's.");
    MISSING_VERSION
        .about_file(file, summary)
        .fix(move_local_copy(file).unwrap_or(other))
}

pub fn missing_version(advisor: &Advisor, dependent: Dependent, problem: &VersionProblem) -> Fault {
    let VersionProblem {
        user,
        provider,
        name,
        ..
    } = problem;
    let needed = problem.versions.last().map_or("", String::as_str);
    let has = match &problem.newest {
        Some(newest) => &format!("stops at {newest}"),
        None if advisor.is_from_paste() => "does not have it",
        None => "has no such versions",
    };
    let is_bare = problem.fault == VersionFault::NoVersionTable;
    let fault = MISSING_VERSION
        .about_file(
            provider,
            format!("{dependent} needs {needed}, but {provider} {has}"),
        )
        .evidence(
            Source::at(user),
            format!("requires {} from {name}", text::and_list(&problem.versions)),
        )
        .symptom(if is_bare {
            Symptom::NoVersionTable
        } else {
            Symptom::VersionNotFound(needed.to_owned())
        });
    if let Some(newer) = advisor
        .search()
        .and_then(|search| search.newer_copies.get(provider))
    {
        let statement = format!("{newer} has {needed}, and this copy hides it");
        return fault
            .evidence(Source::Disk, statement)
            .fixes(advisor.unhide(provider, newer));
    } else if let Some(fix) = move_local_copy(provider).filter(|_| advisor.is_from_paste()) {
        return fault.fix(fix);
    } else if path::name(provider).starts_with(LINK_NAME) {
        let build = "or build the program against this one, with a lower CL_TARGET_OPENCL_VERSION.";
        return fault.advice(format!("Use a libOpenCL that has {needed}, {build}"));
    }
    let owner = advisor
        .search()
        .and_then(|search| search.owners.get(provider));
    let package = owner.map_or(String::new(), |owner| format!(" ({})", owner.package));
    let newer = format!("move to a release or base image with a newer {name}{package}");
    let advice = format!(
        "Use a build of {} made for this release, or {newer}.",
        path::name(user)
    );
    let bundled = format!(
        "If {provider} is a copy that came with a program, let the system's newer one be found \
        first."
    );
    fault
        .fixes(if advisor.is_from_paste() {
            Some(Fix::advice(bundled))
        } else {
            None
        })
        .advice(advice + " Never replace that library by hand.")
}

pub const UNVERSIONED_LIBRARY: Kind = Kind {
    id: "unversioned-library",
    stage: StageName::Loader,
    title: "\"no version information available\" is harmless",
    explanation: "The program was linked with a libOpenCL that has symbol versions. It now runs \
        with a vendor's libOpenCL that has none. The linker prints this warning, and the program \
        works.",
    example: "/usr/bin/clinfo prints \"no version information available\" about \
        /lib/aarch64-linux-gnu/libOpenCL.so.1, which is harmless",
    usual_fix: "Nothing needs to be done.",
};

pub fn unversioned(user: Option<&str>, provider: &str) -> Fault {
    let who = user.map_or("programs such as clinfo print".to_owned(), |user| {
        format!("{user} prints")
    });
    let summary =
        format!("{who} \"no version information available\" about {provider}, which is harmless");
    UNVERSIONED_LIBRARY
        .about_file(provider, summary)
        .at_most(Severity::Note)
}

pub const UNDEFINED_SYMBOL: Kind = Kind {
    id: "undefined-symbol",
    stage: StageName::Driver,
    title: "A library uses a symbol that no loaded library has",
    explanation: "Some vendor libraries use another library, but do not list it as a dependency. \
        Libraries from different releases may also lack each other's functions. The Khronos \
        loader skips such a driver. ocl-icd lists it, and the program may stop later.",
    example: "the driver libacme.so cannot be loaded: it uses gcoOS_Allocate, which no loaded \
        library has",
    usual_fix: "Install all of the vendor's libraries from one release. Or name the library that \
        has the symbol in LD_PRELOAD.",
};

/// `user` is the file that imports the symbols. If they are deferred, it loads, and fails at the
/// first call.
pub fn undefined(
    advisor: &Advisor,
    dependent: Dependent,
    user: &str,
    symbols: &[&str],
    is_deferred: bool,
) -> Fault {
    let mut names: Vec<String> = symbols
        .iter()
        .take(MAX_NAMED)
        .map(|symbol| text::shorten(symbol, 120))
        .collect();
    if symbols.len() > MAX_NAMED {
        names.push(format!("{} more", symbols.len() - MAX_NAMED));
    }
    let outcome = if is_deferred {
        "loads, but ends the program if it calls"
    } else {
        "cannot be loaded: it uses"
    };
    let count = text::count(symbols.len(), "undefined symbol", "undefined symbols");
    let fault = UNDEFINED_SYMBOL
        .about_file(
            user,
            format!(
                "{dependent} {outcome} {}, which no loaded library has",
                text::and_list(&names)
            ),
        )
        .evidence(Source::at(user), format!("imports {count}"))
        .symptom(Symptom::UndefinedSymbol(
            names.into_iter().next().unwrap_or_default(),
        ));
    with_providers(advisor, fault, user, symbols)
}

fn add_needed(user: &str, provider: &str) -> String {
    format!(
        "patchelf --add-needed {} {}",
        shell_word(provider),
        shell_word(user)
    )
}

fn provider_of(advisor: &Advisor, symbol: &str) -> Option<String> {
    match advisor.search() {
        Some(search) => search.symbol_providers.get(symbol).cloned(),
        None => Some(format!("lib{}.so", advisor.rules.library_with(symbol)?)),
    }
}

/// What could supply the symbols, and how to make it do so.
fn with_providers(advisor: &Advisor, fault: Fault, user: &str, symbols: &[&str]) -> Fault {
    let providers = text::unique(
        symbols
            .iter()
            .filter_map(|symbol| provider_of(advisor, symbol)),
    );
    let mut newer_copies = advisor
        .search()
        .into_iter()
        .flat_map(|search| &search.newer_copies);
    if let Some((old, newer)) = newer_copies.find(|(_, newer)| providers.contains(newer)) {
        let statement = format!("{newer} defines what is missing, and {old} hides it");
        return fault
            .evidence(Source::Disk, statement)
            .fixes(advisor.unhide(old, newer));
    } else if symbols.iter().all(|symbol| is_opencl_function(symbol)) {
        let fault = fault
            .advice("Use a libOpenCL that has these functions, or build the program without them.");
        let Some(loader) = advisor
            .facts
            .and_then(|facts| facts.software.loader.identity.as_ref())
        else {
            return fault;
        };
        let offers = loader
            .opencl_version
            .map(|(major, minor)| format!("exports the functions of OpenCL {major}.{minor}"));
        return fault.evidence(
            Source::at(&loader.path),
            offers.as_deref().unwrap_or("exports no OpenCL functions"),
        );
    } else if providers.is_empty() {
        let unseen = "If another library defines what is missing, name it in LD_PRELOAD.";
        let state = if advisor.is_from_paste() {
            unseen
        } else {
            "No library was found that can supply what is missing."
        };
        return fault.advice(format!(
            "{state} Install all of the vendor's libraries from one release."
        ));
    }
    let libraries = providers.join(":");
    // A bare name is found only on the vendor's search path.
    let on_phone = advisor
        .with_vendor_path(&format!("LD_PRELOAD={} ", shell_word(&libraries)))
        .filter(|_| advisor.is_from_paste());
    let preload = [Step::export("LD_PRELOAD", &libraries)];
    let fault = fault
        .statements(
            Source::Disk,
            providers
                .iter()
                .map(|provider| format!("{provider} defines what is missing")),
        )
        .fix(on_phone.unwrap_or(Fix::manual("Load that library first.", preload)));
    if advisor.phone.is_some() {
        return fault;
    }

    let steps = providers
        .iter()
        .map(|provider| Step::command(Place::Target, add_needed(user, provider)));
    fault.fix(Fix::manual(
        "Record the dependency in the vendor's file; keep a copy of it.",
        steps,
    ))
}
