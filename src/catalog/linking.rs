//! Findings on why a file does not load: libraries that are missing, unusable, or made for another
//! C library.

use crate::advice::library::LIBRARY_PATH;
use crate::advice::{Advisor, DriverName};
use crate::elf::Defect;
use crate::facts::search::LibrarySearch;
use crate::finding::{Fault, Fix, Form, Kind, Severity, Source, StageName, Subject, Symptom};
use crate::linker::{Attempt, Closure, Libc, Library, Via};
use crate::{path, text};

const MAX_TREE_LINES: usize = 40;
pub const MAX_NAMED: usize = 8;

/// The file whose needs are judged.
#[derive(Clone, Copy)]
pub enum Dependent<'d> {
    Driver(DriverName<'d>),
    /// Something that a driver opens at run time.
    Part(&'d str, DriverName<'d>),
    Loader,
    /// The program given with `--app`.
    Program(&'d str),
    /// A paste shows only its path, or not even that.
    Pasted(Option<&'d str>),
}

impl Dependent<'_> {
    /// What leads to it.
    fn source(self) -> Source {
        match self {
            Self::Driver(driver) => driver.found.map_or(Source::Disk, |found| {
                super::driver::source_of(&found.origin)
            }),
            Self::Part(_, driver) => Source::at(driver.file()),
            Self::Loader | Self::Pasted(_) => Source::Label("every OpenCL program"),
            Self::Program(_) => Source::at("--app"),
        }
    }
}

impl std::fmt::Display for Dependent<'_> {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Driver(driver) => driver.fmt(out),
            Self::Part(part, driver) => write!(out, "the {part} of {driver}"),
            Self::Loader => out.write_str("the OpenCL loader"),
            Self::Program(file) | Self::Pasted(Some(file)) => out.write_str(file),
            Self::Pasted(None) => out.write_str("the program or its driver"),
        }
    }
}

fn tree_row<'a>(
    closure: &'a Closure,
    wanted: &'a [usize],
    index: usize,
    branches: String,
) -> (String, Option<&'a str>) {
    let library = &closure.libraries[index];
    let name = if wanted.contains(&index) {
        &library.name
    } else {
        library.file().unwrap_or(&library.name)
    };
    let state = if library.rejected().is_some() {
        "unusable"
    } else {
        "not found"
    };
    let start = if index == 0 {
        "└─ ".to_owned()
    } else {
        format!("   {branches}")
    };
    (
        start + name,
        if wanted.contains(&index) {
            Some(state)
        } else {
            None
        },
    )
}

/// The branches of the closure that end in the libraries at `wanted`.
fn tree(closure: &Closure, wanted: &[usize]) -> Vec<String> {
    let mut is_shown = vec![false; closure.libraries.len()];
    for index in wanted.iter().flat_map(|index| {
        closure
            .ancestors(*index)
            .map(|(parent, _)| parent)
            .chain([*index])
    }) {
        is_shown[index] = true;
    }

    let rows: Vec<_> = closure
        .outline(&|index| is_shown[index])
        .into_iter()
        .take(MAX_TREE_LINES)
        .map(|(index, branches)| tree_row(closure, wanted, index, branches))
        .collect();
    let widths = rows
        .iter()
        .filter(|(_, state)| state.is_some())
        .map(|(drawn, _)| drawn.chars().count());
    let width = widths.max().unwrap_or(0).min(60);
    rows.iter()
        .map(|(drawn, state)| {
            state.map_or(drawn.clone(), |state| format!("{drawn:width$}  {state}"))
        })
        .collect()
}

fn directories_of(attempts: &[Attempt]) -> String {
    attempts
        .iter()
        .map(|attempt| path::parent(&attempt.path))
        .collect::<Vec<_>>()
        .join(", ")
}

fn place_tried(attempts: &[Attempt]) -> String {
    match attempts[0].via {
        Via::Cache if attempts[0].is_cache_miss() => "ld.so.cache".to_owned(),
        Via::Cache => format!("ld.so.cache (a stale entry, {})", attempts[0].path),
        Via::Path | Via::Interpreter => attempts[0].path.clone(),
        via => format!("{} ({})", via.label(), directories_of(attempts)),
    }
}

/// "RUNPATH (/opt/x/lib), ld.so.cache, default directory (/lib, /usr/lib)".
fn places_tried(library: &Library) -> String {
    library
        .tried
        .chunk_by(|a, b| a.via == b.via)
        .map(place_tried)
        .collect::<Vec<_>>()
        .join(", ")
}

/// Completes "the libraries are".
pub(super) fn whereabouts(advisor: &Advisor, libraries: &[&Library]) -> &'static str {
    match libraries
        .iter()
        .filter(|library| library.stand_in.is_some())
        .count()
    {
        0 if !advisor.is_from_paste() => "not installed",
        on_disk if on_disk == libraries.len() => "not where the linker looks",
        _ => "not found",
    }
}

/// What the package database says of a missing file.
pub(super) fn package_records(library_search: &LibrarySearch) -> Vec<String> {
    let mut records = Vec::new();
    if let Some(owner) = &library_search.owner {
        records.push(format!("{} belongs to {}", owner.file, owner.package));
        records.extend(
            owner
                .also_lost
                .iter()
                .map(|(package, file)| format!("behind it, {package} has lost {file}")),
        );
    }
    if let Some(dependent) = &library_search.provider.dependent
        && let unmet @ [_, ..] = &library_search.provider.unmet[..]
    {
        records.push(format!(
            "{dependent} depends on {}, not installed",
            text::and_list(unmet)
        ));
    }
    records
}

/// Where the libraries were sought, and what the search of the disk and the packages found.
pub(super) fn with_leads(advisor: &Advisor, fault: Fault, libraries: &[&Library]) -> Fault {
    let absent = libraries
        .iter()
        .filter(|library| library.rejected().is_none());
    let mut fault = fault.statements(
        Source::SearchedIn,
        text::unique(absent.map(|library| places_tried(library))),
    );
    for library in libraries.iter().take(MAX_NAMED) {
        let Some(library_search) = advisor.library_search(&library.name) else {
            continue;
        };
        let copy = library_search
            .copies
            .first()
            .or(library_search.twin.as_ref());
        let usable =
            copy.map(|copy| format!("{} can be used as {}", copy.path, path::name(&library.name)));
        fault = fault.statements(
            Source::Disk,
            usable
                .iter()
                .chain(library_search.unsuitable.iter().take(2)),
        );
        fault = fault.statements(Source::Packages, package_records(library_search));
        let is_under_sudo = advisor.facts.is_some_and(|facts| facts.caller.is_some());
        if is_under_sudo
            && !library_search.copies.is_empty()
            && advisor.variable(LIBRARY_PATH).is_none()
        {
            fault = fault.evidence(
                Source::Label("environment"),
                "this runs under sudo, which drops LD_LIBRARY_PATH",
            );
        }
    }
    fault
}

pub const MISSING_DEPENDENCY: Kind = Kind {
    id: "missing-dependency",
    stage: StageName::Driver,
    title: "A library that the driver needs is not found",
    explanation: "The loader opens each driver with dlopen. If one library is missing, it skips \
        the driver and prints no message. cldoctor follows all dependencies in the linker's own \
        order, and lists every missing library.",
    example: "the Vivante driver needs libGLESv2.so.2 and libEGL.so.1, which are not installed",
    usual_fix: "Install the package that has the library. If the library is on the disk, add its \
        directory to /etc/ld.so.conf.d, and run:\n\
        ldconfig",
};

/// The vendor's other libraries, which a paste that stops at the first miss would not show.
fn hidden_libraries(advisor: &Advisor, names: &[&str]) -> Option<Fix> {
    let fixes = names.iter().filter_map(|name| advisor.vendor_library(name));
    let steps = Fix::combined(fixes.collect()).steps;
    let why =
        "The linker stops at the first missing library, so this also installs the driver's others.";
    Some(Fix::manual(why, steps)).filter(Fix::has_steps)
}

fn fixes_for_library(closure: &Closure, advisor: &Advisor, index: usize) -> Vec<Fix> {
    let requester = closure.parent(index).and_then(|(_, parent)| parent.file());
    advisor.for_missing(&closure.libraries[index], requester)
}

fn scripted_fix(closure: &Closure, advisor: &Advisor, index: usize) -> Option<Fix> {
    fixes_for_library(closure, advisor, index)
        .into_iter()
        .find(|fix| !advisor.is_from_paste() && advisor.can_be_scripted(fix))
}

/// For the libraries `at` these indexes of the closure. `hidden` may be missing behind them,
/// unseen.
///
/// Those that a script can cure and those that it cannot are two findings, so that it still does
/// its part.
pub fn missing(
    advisor: &Advisor,
    user: Dependent,
    closure: &Closure,
    at: &[usize],
    hidden: &[&str],
) -> Vec<Fault> {
    let groups: (Vec<usize>, Vec<usize>) = at
        .iter()
        .copied()
        .partition(|index| scripted_fix(closure, advisor, *index).is_some());
    let mut faults = Vec::new();
    for indexes in [groups.0, groups.1]
        .iter()
        .filter(|group| !group.is_empty())
    {
        let libraries: Vec<&Library> = indexes
            .iter()
            .map(|index| &closure.libraries[*index])
            .collect();
        let names = || libraries.iter().map(|library| library.name.clone());
        let needs = match libraries.len() {
            1 => format!("{}, which is", libraries[0].name),
            count if count <= 3 || advisor.is_from_paste() => {
                format!("{}, which are", text::and_list(names()))
            }
            count => format!("{count} libraries that are"),
        };
        let mut fixes = fixes_for_library(closure, advisor, indexes[0]);
        if indexes.len() > 1 || !hidden.is_empty() {
            let best = indexes.iter().filter_map(|index| {
                scripted_fix(closure, advisor, *index).or_else(|| {
                    fixes_for_library(closure, advisor, *index)
                        .into_iter()
                        .next()
                })
            });
            fixes = vec![Fix::combined(
                best.chain(hidden_libraries(advisor, hidden)).collect(),
            )];
        }
        let subject = match closure.root().and_then(Library::file) {
            Some(file) => Subject::File(file.to_owned()),
            None => Subject::Name(libraries[0].name.clone()),
        };
        let fault = MISSING_DEPENDENCY
            .about(
                subject,
                format!("{user} needs {needs} {}", whereabouts(advisor, &libraries)),
            )
            .culprits(names().map(Subject::File))
            .showing(Form::Tree, user.source(), tree(closure, indexes));
        faults.push(with_leads(advisor, fault, &libraries).fixes(fixes));
    }
    faults
}

pub const UNUSABLE_LIBRARY: Kind = Kind {
    id: "unusable-library",
    stage: StageName::Driver,
    title: "A library is there, but cannot be loaded",
    explanation: "The file exists, but dlerror often says that it does not. It may be for \
        another architecture, truncated, unreadable, or on a noexec mount. It may be a Git LFS \
        pointer, or a symlink that a zip or FAT copy turned into text. It may need smaller \
        memory pages, or an executable stack. For some of these the linker stops, even if a good \
        copy comes later.",
    example: "the driver libacme.so cannot be loaded: /lib/aarch64-linux-gnu/libacmecore.so.1 is \
        built for the wrong architecture: x86-64, not aarch64",
    usual_fix: "Reinstall its package, or copy the file again from a build for this system.",
};

pub enum Unusable<'u> {
    /// The library at this index of the closure, whose file was examined.
    Examined(&'u Closure, usize, &'u Attempt, &'u Defect),
    /// A file, and the reason that the linker or a paste gives.
    Reported(&'u str, &'u str),
}

pub fn unusable(advisor: &Advisor, user: Dependent, unusable: Unusable) -> Fault {
    match unusable {
        Unusable::Examined(closure, index, attempt, defect) => {
            let library = &closure.libraries[index];
            let file = &attempt.path;
            let mut fault = UNUSABLE_LIBRARY
                .about_file(file, format!("{user} cannot be loaded: {file} {defect}"));
            if let Defect::WrongArchitecture { .. } = defect {
                fault = fault.symptom(Symptom::WrongElfClass);
            }
            fault = fault.showing(Form::Tree, user.source(), tree(closure, &[index]));
            with_leads(advisor, fault, &[library])
                .fixes(advisor.for_unusable(library, attempt, defect))
        }
        Unusable::Reported(file, reason) => {
            let advice =
                "Replace it with a complete, readable copy that was built for this system.";
            let fault =
                UNUSABLE_LIBRARY.about_file(file, format!("{user} cannot be used: {reason}"));
            if advisor.is_from_paste() {
                fault.advice(advice)
            } else {
                fault
            }
        }
    }
}

pub const WRONG_LIBC: Kind = Kind {
    id: "wrong-libc",
    stage: StageName::Driver,
    title: "A library is built for another C library",
    explanation: "A library for glibc, musl (Alpine) or Android's bionic works only with that C \
        library. Nearly all vendor drivers are for glibc or Android. gcompat on musl seldom \
        helps with a GPU driver.",
    example: "the driver libacme.so cannot be used: /usr/lib/libacme.so is built for glibc, and \
        this system has musl",
    usual_fix: "Use a build for this system, or a base image with the driver's C library.",
};

/// `file` is built for `foreign`, and asks for the libraries and symbols in `lacking`.
pub fn wrong_libc(
    user: Dependent,
    file: &str,
    foreign: Libc,
    own: Libc,
    lacking: &[&str],
) -> Fault {
    let summary = format!(
        "{user} cannot be used: {file} is built for {}, and this system has {}",
        foreign.name(),
        own.name()
    );
    let mut fault = WRONG_LIBC.about_file(file, summary);
    if !lacking.is_empty() {
        fault = fault.evidence(
            Source::at(file),
            format!(
                "it needs {}",
                text::and_list(lacking.iter().take(MAX_NAMED))
            ),
        );
    }
    let base = if own == Libc::Musl {
        ", or a base image with glibc, such as Debian"
    } else {
        ""
    };
    fault.advice(format!("Use a build of it for {}{base}.", own.name()))
}

pub const PRELOAD_IGNORED: Kind = Kind {
    id: "preload-ignored",
    stage: StageName::Loader,
    title: "A preloaded library cannot be loaded",
    explanation: "The linker skips an entry of LD_PRELOAD or /etc/ld.so.preload that it cannot \
        load. glibc prints an error for it at the start of every program, and continues.",
    example: "/usr/lib/libgone.so is to be preloaded, but cannot be loaded",
    usual_fix: "Correct the entry, or remove it.",
};

pub fn preload_ignored(name: &str) -> Fault {
    let fault = PRELOAD_IGNORED.about_file(
        name,
        format!("{name} is to be preloaded, but cannot be loaded"),
    );
    fault
        .at_most(Severity::Warning)
        .advice("Correct it in LD_PRELOAD or /etc/ld.so.preload, or take it out.")
}
