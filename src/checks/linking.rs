//! Why a file would not load: missing libraries, unusable files, versions and symbols.

use super::context::Context;
use super::cure;
use super::grading::{Draft, Impact};
use crate::elf::Defect;
use crate::facts::driver::Origin;
use crate::facts::loader::LINK_NAME;
use crate::finding::{Action, Finding, Fix, Kind, Place, Severity, StageName, Step};
use crate::linker::{Closure, Libc, Library, Undefined, VersionFault, VersionProblem, Via};
use crate::path;
use crate::text::{self, shell_word};

pub const NO_PLATFORMS: &str = "clGetPlatformIDs (-1001), no platforms found";

pub const MISSING_DEPENDENCY: Kind = Kind {
    id: "missing-dependency",
    stage: StageName::Driver,
    title: "A library that the driver needs is not found",
    explanation: "The loader opens each driver with dlopen, and drops it without a word if one library of its closure is \
        missing. cldoctor follows the closure in the target linker's own order and lists every miss. The cure depends on \
        where the library went: reinstall the package that lost it, install the one that provides it, run ldconfig, \
        register its directory, or link a file of the same ABI.",
};

pub const UNUSABLE_LIBRARY: Kind = Kind {
    id: "unusable-library",
    stage: StageName::Driver,
    title: "A library is there, but cannot be loaded",
    explanation: "The file exists, and dlerror often says that it does not. It may be built for another architecture, cut \
        short, a symlink that a zip or FAT copy turned into text, a Git LFS pointer, unreadable, on a noexec mount, \
        aligned for smaller pages than the kernel's, or in need of an executable stack. The linker passes over some of \
        these and gives up at others, even with a good copy later in its search.",
};

pub const WRONG_LIBC: Kind = Kind {
    id: "wrong-libc",
    stage: StageName::Driver,
    title: "A library is built for another C library",
    explanation: "glibc, musl (Alpine) and Android's bionic are not interchangeable, and nearly all vendor drivers are \
        built for glibc or for Android. Use a build for this system, or a base image with the C library that the driver \
        was built for. gcompat helps simple libraries on musl, and GPU drivers seldom.",
};

pub const MISSING_VERSION: Kind = Kind {
    id: "missing-symbol-version",
    stage: StageName::Driver,
    title: "A library is older than its user needs",
    explanation: "A file asks for a symbol version, such as GLIBC_2.34, GLIBCXX_3.4.30 or OPENCL_3.0, that the library \
        found for it does not define. The linker tries no other copy. Either an old bundled copy hides the system's, or \
        the file was built for a newer system than this one.",
};

pub const UNDEFINED_SYMBOL: Kind = Kind {
    id: "undefined-symbol",
    stage: StageName::Driver,
    title: "A library uses a symbol that nothing loaded defines",
    explanation: "Some vendor libraries use another without naming it, and mixed releases lack each other's functions. The \
        Khronos loader binds every symbol at once and drops such a driver. ocl-icd binds functions at their first call, \
        so the driver is listed and the program may end later.",
};

pub const UNVERSIONED_LIBRARY: Kind = Kind {
    id: "unversioned-library",
    stage: StageName::Loader,
    title: "\"no version information available\" is harmless",
    explanation: "A program linked against a libOpenCL with symbol versions prints this warning when it runs with a \
        vendor's libOpenCL that has none. The program goes on, and every function binds by name.",
};

const MAX_TREE_LINES: usize = 40;
const MAX_NAMED: usize = 8;

/// The file whose closure is judged.
pub struct Subject<'s> {
    /// "the Vivante driver".
    pub title: String,
    /// What leads to it, such as its `.icd` file.
    pub source: &'s str,
    pub impact: Impact,
    /// Names that another finding accounts for.
    pub reported: Vec<&'s str>,
}

/// The branches of the closure that end in the libraries at `wanted`.
fn tree(closure: &Closure, wanted: &[usize]) -> Vec<String> {
    let mut is_shown = vec![false; closure.libraries.len()];
    for index in wanted.iter().flat_map(|index| closure.ancestors(*index).map(|(parent, _)| parent).chain([*index])) {
        is_shown[index] = true;
    }
    let row = |(index, branches): (usize, String)| {
        let library = &closure.libraries[index];
        let name = if wanted.contains(&index) { &library.name } else { library.file().unwrap_or(&library.name) };
        let state = if library.rejected().is_some() { "unusable" } else { "not found" };
        let start = if index == 0 { "└─ ".to_owned() } else { format!("   {branches}") };
        (start + name, wanted.contains(&index).then_some(state))
    };
    let rows: Vec<_> = closure.outline(&|index| is_shown[index]).into_iter().take(MAX_TREE_LINES).map(row).collect();
    let widths = rows.iter().filter(|(_, state)| state.is_some()).map(|(drawn, _)| drawn.chars().count());
    let width = widths.max().unwrap_or(0).min(60);
    rows.into_iter()
        .map(|(drawn, state)| state.map_or(drawn.clone(), |state| format!("{drawn:width$}  {state}")))
        .collect()
}

/// "RUNPATH (/opt/x/lib), ld.so.cache, default directory (/lib, /usr/lib)".
fn places_tried(library: &Library) -> String {
    let group = |attempts: &[crate::linker::Attempt]| match attempts[0].via {
        Via::Cache if attempts[0].is_cache_miss() => "ld.so.cache".to_owned(),
        Via::Cache => format!("ld.so.cache (a stale entry, {})", attempts[0].path),
        Via::Path | Via::Interpreter => attempts[0].path.clone(),
        via => format!(
            "{} ({})",
            via.label(),
            attempts.iter().map(|attempt| path::parent(&attempt.path)).collect::<Vec<_>>().join(", ")
        ),
    };
    library.tried.chunk_by(|a, b| a.via == b.via).map(group).collect::<Vec<_>>().join(", ")
}

/// Where the libraries were sought, and what the follow-ups found.
pub fn with_clues(context: &Context, mut finding: Finding, libraries: &[&Library]) -> Finding {
    let clues = &context.facts.software.search;
    for places in text::unique(
        libraries.iter().filter(|library| library.rejected().is_none()).map(|library| places_tried(library)),
    ) {
        finding = finding.evidence("sought in", places);
    }
    for (name, clue) in
        libraries.iter().take(MAX_NAMED).filter_map(|library| clues.missing.get_key_value(&library.name))
    {
        let mut facts = Vec::from_iter(
            clue.copies
                .first()
                .or(clue.twin.as_ref())
                .map(|copy| ("disk", format!("{} could serve as {}", copy.path, path::name(name)))),
        );
        facts.extend(clue.unsuitable.iter().take(2).map(|reason| ("disk", reason.clone())));
        if let Some(owner) = &clue.owner {
            facts.push(("packages", format!("{} belongs to {}", owner.file, owner.package)));
            facts.extend(
                owner
                    .also_lost
                    .iter()
                    .map(|(package, file)| ("packages", format!("behind it, {package} has lost {file}"))),
            );
        }
        if let Some(dependent) = clue.provider.dependent.as_ref().filter(|_| !clue.provider.unmet.is_empty()) {
            facts.push((
                "packages",
                format!("{dependent} depends on {}, not installed", text::and_list(&clue.provider.unmet)),
            ));
        }
        if context.facts.caller.is_some()
            && !clue.copies.is_empty()
            && context.facts.variable("LD_LIBRARY_PATH").is_none()
        {
            facts.push(("environment", "this runs under sudo, which drops LD_LIBRARY_PATH".to_owned()));
        }
        finding = facts.into_iter().fold(finding, |finding, (source, statement)| finding.evidence(source, statement));
    }
    finding
}

/// A library that exists and was refused, as a finding about that file.
pub fn unusable(context: &Context, subject: &Subject, closure: &Closure, index: usize) -> Option<Draft> {
    let library = closure.libraries.get(index)?;
    let (attempt, defect) = library.rejected().filter(|_| library.path.is_none() && !library.is_unchecked())?;
    let mut finding = UNUSABLE_LIBRARY
        .finding(&attempt.path, format!("{} cannot be loaded: {} {defect}", subject.title, attempt.path));
    finding = with_clues(context, finding.quote(subject.source, tree(closure, &[index])), &[library]);
    finding = finding.fixes(cure::for_unusable(context, library, attempt, defect));
    Some(match (defect, subject.impact.driver()) {
        // The linker maps the file without checking its length, and the process dies.
        (Defect::Truncated { size, .. }, Some(driver)) if *size >= 1024 && context.drivers[driver].driver.reached => {
            let others = super::probe::disable(context, context.drivers[driver]);
            Impact::Everything
                .of(finding.symptom("Bus error (SIGBUS), which takes every other driver down too").fixes(others))
                .overruled_by(super::grading::Proof::Platform)
                .blaming(driver)
        }
        (Defect::WrongArchitecture { .. }, _) => {
            subject.impact.of(finding.symptom("No such file or directory, or wrong ELF class"))
        }
        _ => subject.impact.of(finding),
    })
}

/// Those that a script can cure and those that it cannot are two findings, so that it still does its part.
fn missing(context: &Context, subject: &Subject, closure: &Closure, indexes: &[usize]) -> Vec<Draft> {
    let cures = |index: &usize| {
        let requester = closure.parent(*index).and_then(|(_, parent)| parent.file());
        (*index, cure::for_missing(context, &closure.libraries[*index], requester))
    };
    let (automatic, manual): (Vec<_>, Vec<_>) =
        indexes.iter().map(cures).partition(|(_, fixes)| fixes.first().is_some_and(|best| best.automatic));
    let finding = |mut group: Vec<(usize, Vec<Fix>)>| {
        let indexes: Vec<usize> = group.iter().map(|(index, _)| *index).collect();
        let libraries: Vec<&Library> = indexes.iter().map(|index| &closure.libraries[*index]).collect();
        let state = match libraries.iter().filter(|library| library.stand_in.is_some()).count() {
            0 => "not installed",
            on_disk if on_disk == libraries.len() => "not where the linker looks",
            _ => "not found",
        };
        let summary = match &libraries[..] {
            [one] => format!("{} needs {}, which is {state}", subject.title, one.name),
            _ => format!("{} needs {} libraries that are {state}", subject.title, libraries.len()),
        };
        let fixes = match &mut group[..] {
            [(_, fixes)] => std::mem::take(fixes),
            _ => vec![Fix::combined(group.into_iter().filter_map(|(_, fixes)| fixes.into_iter().next()).collect())],
        };
        let file = closure.root().and_then(Library::file).unwrap_or("");
        let finding = MISSING_DEPENDENCY.finding(file, summary).quote(subject.source, tree(closure, &indexes));
        let is_opened_by_loader =
            subject.impact.driver().is_some_and(|index| context.drivers[index].driver.origin != Origin::Direct);
        let symptom = if is_opened_by_loader { NO_PLATFORMS } else { "cannot open shared object file" };
        subject.impact.of(with_clues(context, finding, &libraries).symptom(symptom).fixes(fixes))
    };
    [automatic, manual].into_iter().filter(|group| !group.is_empty()).map(finding).collect()
}

fn wrong_libc(context: &Context, subject: &Subject, closure: &Closure) -> Option<Draft> {
    let (library, libc) = closure.libraries.iter().find_map(|library| Some((library, library.libc?)))?;
    let (file, own) = (library.file()?, context.facts.linker.libc);
    let mut finding = WRONG_LIBC.finding(
        file,
        format!(
            "{} cannot be used: {file} is built for {}, and this system has {}",
            subject.title,
            libc.name(),
            own.name()
        ),
    );
    let lacking = closure
        .missing()
        .map(|(_, library)| library.name.as_str())
        .chain(closure.undefined.iter().map(|undefined| undefined.symbol.as_str()));
    let lacking: Vec<&str> = lacking.take(MAX_NAMED).collect();
    if !lacking.is_empty() {
        finding = finding.evidence(file, format!("it needs {}", text::and_list(lacking)));
    }
    let base = if own == Libc::Musl { ", or a base image with glibc, such as Debian" } else { "" };
    finding = finding.fix(Fix::advice(format!("Use a build of it for {}{base}.", own.name())));
    // musl answers to glibc's library names, so a simple library can get by.
    Some(match closure.loads() && closure.undefined.is_empty() && own == Libc::Musl {
        true => Draft::from(finding.severity(Severity::Warning).likely()),
        false => subject.impact.of(finding),
    })
}

/// Takes a directory off `LD_LIBRARY_PATH`, if that leads to the file and to nothing else that is needed.
pub fn without_directory_of(context: &Context, file: &str) -> Option<Step> {
    let libraries = context.facts.software.closures().flat_map(|closure| &closure.libraries);
    let mut through_variable =
        libraries.filter(|library| library.via == Some(Via::LibraryPath)).filter_map(Library::file);
    if through_variable.any(|other| other != file && path::parent(other) == path::parent(file)) {
        return None;
    }
    let value = context.facts.variable("LD_LIBRARY_PATH")?;
    let kept: Vec<&str> =
        value.split(':').filter(|directory| directory.trim_end_matches('/') != path::parent(file)).collect();
    match kept.join(":") {
        rest if rest == value => None,
        rest if rest.is_empty() => Some(Step::new(Place::Environment, "unset LD_LIBRARY_PATH")),
        rest => Some(Step::export("LD_LIBRARY_PATH", &rest)),
    }
}

/// For a library that hides a better copy of itself.
fn unhide(context: &Context, old: &str, newer: &str) -> impl Iterator<Item = Fix> {
    let by_path =
        without_directory_of(context, old).map(|step| Fix::manual("Stop searching the old copy's directory.", [step]));
    let preload = Fix::manual("Load the newer copy first.", [Step::export("LD_PRELOAD", newer)]);
    let remove = Fix::manual("Move the old copy aside.", cure::then_ldconfig(context, Action::set_aside(old)));
    by_path.into_iter().chain([preload, remove])
}

fn version(context: &Context, subject: &Subject, problem: &VersionProblem) -> Draft {
    let VersionProblem { user, provider, .. } = problem;
    let needed = problem.versions.last().map_or("", String::as_str);
    if problem.fault == VersionFault::Unversioned {
        let summary = format!("{user} prints \"no version information available\" about {provider}, which is harmless");
        return UNVERSIONED_LIBRARY.finding(provider, summary).severity(Severity::Note).into();
    }
    let has = problem.newest.as_ref().map_or("has no such versions".to_owned(), |newest| format!("stops at {newest}"));
    let mut finding = MISSING_VERSION
        .finding(provider, format!("{} needs {needed}, but {provider} {has}", subject.title))
        .evidence(user, format!("requires {} from {}", text::and_list(&problem.versions), problem.name))
        .symptom(match problem.fault {
            VersionFault::NoVersionTable => {
                "no version information available, then Inconsistency detected by ld.so".to_owned()
            }
            _ => format!("version `{needed}' not found"),
        });
    let clues = &context.facts.software.search;
    if let Some(newer) = clues.newer_copies.get(provider) {
        finding = finding
            .evidence("disk", format!("{newer} has {needed}, and this copy hides it"))
            .fixes(unhide(context, provider, newer));
    } else if path::name(provider).starts_with(LINK_NAME) {
        finding = finding.fix(Fix::advice(format!("Use a libOpenCL that has {needed}, or build the program against this one, with a lower CL_TARGET_OPENCL_VERSION.")));
    } else {
        let package = clues.owners.get(provider).map_or(String::new(), |owner| format!(" ({})", owner.package));
        finding = finding.fix(Fix::advice(format!(
            "Use a build of {} made for this release, or move to a release or base image with a newer {}{package}. Never replace that library by hand.",
            path::name(user),
            problem.name
        )));
    }
    subject.impact.of(finding)
}

fn undefined(context: &Context, subject: &Subject, symbols: &[&Undefined]) -> Draft {
    let (user, is_deferred) = (&symbols[0].user, symbols.iter().all(|symbol| symbol.deferred));
    let mut names: Vec<String> =
        symbols.iter().take(MAX_NAMED).map(|symbol| text::shorten(&symbol.symbol, 120)).collect();
    names.extend((symbols.len() > MAX_NAMED).then(|| format!("{} more", symbols.len() - MAX_NAMED)));
    let outcome = if is_deferred { "loads, but ends the program if it calls" } else { "cannot be loaded: it uses" };
    let mut finding = UNDEFINED_SYMBOL
        .finding(user, format!("{} {outcome} {}, which nothing loaded defines", subject.title, text::and_list(&names)));
    finding = finding
        .evidence(user, format!("imports {}", text::count(symbols.len(), "undefined symbol", "undefined symbols")));
    finding = finding.symptom(format!("undefined symbol: {}", names[0]));
    let providers = text::unique(
        symbols.iter().filter_map(|symbol| context.facts.software.search.symbol_providers.get(&symbol.symbol)).cloned(),
    );
    let loader = context
        .facts
        .software
        .loader
        .identity
        .as_ref()
        .filter(|_| symbols.iter().all(|symbol| is_opencl_function(&symbol.symbol)));
    let hiding = context.facts.software.search.newer_copies.iter().find(|(_, newer)| providers.contains(newer));
    if let Some((old, newer)) = hiding {
        let statement = format!("{newer} defines what is missing, and {old} hides it");
        finding = finding.evidence("disk", statement).fixes(unhide(context, old, newer));
    } else if let Some(loader) = loader {
        let offers = loader.opencl_version.map_or("no OpenCL functions".to_owned(), |(major, minor)| {
            format!("the functions of OpenCL {major}.{minor}")
        });
        finding = finding.evidence(&loader.path, format!("exports {offers}"));
        finding =
            finding.fix(Fix::advice("Use a libOpenCL that has these functions, or build the program without them."));
    } else if providers.is_empty() {
        finding = finding.fix(Fix::advice(
            "No library was found that can supply what is missing. Install all of the vendor's libraries from one release.",
        ));
    } else {
        let add = providers
            .iter()
            .map(|provider| format!("patchelf --add-needed {} {}", shell_word(provider), shell_word(user)));
        finding = providers
            .iter()
            .fold(finding, |finding, provider| finding.evidence("disk", format!("{provider} defines what is missing")));
        finding =
            finding.fix(Fix::manual("Load that library first.", [Step::export("LD_PRELOAD", &providers.join(":"))]));
        if !context.facts.is_android() {
            finding = finding.fix(Fix::manual(
                "Record the dependency in the vendor's file; keep a copy of it.",
                add.map(|command| Step::new(Place::Target, command)),
            ));
        }
    }
    // A program is built to call what it imports; a driver may never reach such a call.
    if is_deferred && subject.impact != Impact::Everything {
        finding.severity(Severity::Warning).into()
    } else {
        subject.impact.of(finding)
    }
}

pub fn is_opencl_function(symbol: &str) -> bool {
    symbol.strip_prefix("cl").is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_uppercase()))
}

/// Every fault below the closure's first file. Whether that file is there is the caller's to say.
pub fn check(context: &Context, subject: &Subject, closure: &Closure) -> Vec<Draft> {
    if let Some(draft) = wrong_libc(context, subject, closure) {
        return vec![draft];
    }
    // On Android, a library that is only out of reach is one finding for the whole search path.
    let is_ours = |library: &Library| {
        !(subject.reported.contains(&library.name.as_str()) || context.facts.is_android() && library.stand_in.is_some())
    };
    let unresolved = closure.missing().filter(|(index, library)| *index > 0 && is_ours(library));
    let (refused, absent): (Vec<usize>, Vec<usize>) =
        unresolved.map(|(index, _)| index).partition(|index| closure.libraries[*index].rejected().is_some());
    let mut drafts: Vec<Draft> =
        refused.iter().filter_map(|index| unusable(context, subject, closure, *index)).collect();
    let has_system =
        context.facts.software.search.library_directory.as_ref().is_some_and(|first| first.starts_with("/system/lib"));
    if context.facts.is_android() && !has_system && !absent.is_empty() {
        let summary = "this tree has no /system, so the driver's need of Android's own libraries was not checked";
        return vec![super::limits::NOT_CHECKED.finding("/system", summary).severity(Severity::Note).into()];
    }
    drafts.extend(missing(context, subject, closure, &absent));
    let mut problems: Vec<&VersionProblem> = closure.version_problems.iter().collect();
    // One old library is one fault, however many need more of it. The highest need stands for all.
    problems.sort_by_key(|problem| {
        (&problem.provider, std::cmp::Reverse(problem.versions.last().map(|version| text::version_numbers(version))))
    });
    problems.dedup_by_key(|problem| &problem.provider);
    drafts.extend(problems.into_iter().map(|problem| version(context, subject, problem)));
    for user in text::unique(closure.undefined.iter().map(|symbol| &symbol.user)) {
        drafts.push(undefined(
            context,
            subject,
            &closure.undefined.iter().filter(|symbol| symbol.user == *user).collect::<Vec<_>>(),
        ));
    }
    drafts
}
