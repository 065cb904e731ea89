//! Libraries that were not found or were refused, whichever kind of output says so.

use super::{Case, Quoting, run_next};
use crate::checks::install::{self, Installer};
use crate::checks::{android, driver, linking, loader, runtime};
use crate::facts::loader::{LINK_NAME, SONAME};
use crate::finding::{Finding, Fix, Place, Severity, Step};
use crate::log::paste::Quote;
use crate::log::seen::{Complaint, Defect, Miss, Phase, is_loader};
use crate::path;
use crate::rules::Stack;
use crate::text::{self, shell_word};

/// A library that mattered, and could not be had.
struct Lack<'c> {
    file: &'c str,
    defect: &'c Defect,
    wanted_by: Option<&'c str>,
    is_certain: bool,
    /// The program did not start, whatever else works.
    is_fatal: bool,
    /// The output would have shown any other miss too.
    is_complete: bool,
    quote: &'c Quote,
}

impl Lack<'_> {
    fn name(&self) -> &str {
        path::name(self.file)
    }

    fn icd_file(&self) -> Option<&str> {
        self.wanted_by.filter(|file| file.ends_with(".icd"))
    }
}

fn has_part(stack: &Stack, name: &str) -> bool {
    stack.parts.iter().any(|part| part.libraries.iter().any(|library| library == name))
}

fn ships(stack: &Stack, name: &str) -> bool {
    has_part(stack, name) || stack.packages.iter().any(|rule| rule.provides.contains_key(name))
}

/// Programs try several names for one library, and any of them will do.
fn has_stand_in(case: &Case, name: &str) -> bool {
    let stem = |name| path::soname_parts(name).map(|(stem, _)| stem);
    case.seen
        .opened
        .iter()
        .any(|other| other != name && stem(other) == stem(name) && !case.seen.misses.contains_key(other))
}

/// Whether a failed search matters, and if so whether that is certain. Healthy programs make many.
fn weigh(case: &Case, name: &str, miss: &Miss, is_explained: bool) -> Option<bool> {
    let seen = case.seen;
    let is_shipped = case.system.stacks.iter().any(|stack| ships(stack, name));
    let is_quiet = !case.found_nothing && (case.is_healthy || seen.nodes.values().any(|node| node.is_opened));
    match miss.phase {
        // LD_DEBUG shows an absent driver and a refused one alike.
        Phase::Naming => Some(seen.trace.has_calls),
        _ if miss.is_needed => Some(true),
        _ if has_stand_in(case, name) || name.starts_with("libnss_") => None,
        _ if is_loader(name) => (!case.is_healthy && seen.drivers.is_empty()).then_some(name == SONAME),
        _ if case
            .system
            .installed
            .iter()
            .any(|stack| has_part(stack, name) && !stack.android && is_loaded(case, stack)) =>
        {
            Some(false)
        }
        _ if is_quiet => None,
        Phase::Loading if miss.defect != Defect::Absent => Some(true),
        Phase::Loading => (!miss.is_passed_over || case.found_nothing && is_shipped).then_some(case.found_nothing),
        Phase::Unknown if is_shipped => (case.found_nothing || !miss.is_passed_over).then_some(false),
        // An excerpt, or output that does not show whose library it is.
        Phase::Unknown => {
            let is_anothers = seen.rules.stacks.iter().any(|stack| has_part(stack, name));
            (case.found_nothing && !is_explained && !miss.is_passed_over && !is_anothers).then_some(false)
        }
        Phase::Running => None,
    }
}

fn is_loaded(case: &Case, stack: &Stack) -> bool {
    case.seen.opened.iter().any(|name| stack.names_library(name) || stack.is_linked_by(name))
}

fn lacks<'c>(case: &Case<'c>, is_explained: bool) -> Vec<Lack<'c>> {
    let seen = case.seen;
    let mut lacks = Vec::new();
    for message in &seen.linker {
        let name = path::name(&message.file);
        let (defect, is_complete) = match &message.complaint {
            Complaint::Library(defect) => (defect, false),
            Complaint::Listed | Complaint::Namespace => (&Defect::Absent, true),
            _ => continue,
        };
        // A program that goes on after a failed dlopen may never have needed the library.
        let is_relevant = message.is_fatal
            || is_complete
            || !case.is_healthy
                && (case.found_nothing
                    || message.wanted_by.is_some()
                    || is_loader(name)
                    || seen.rules.stacks.iter().any(|stack| stack.names_library(name))
                    || case.system.stacks.iter().any(|stack| ships(stack, name)));
        if is_relevant {
            let traced = seen.misses.get(name).and_then(|miss| miss.wanted_by.as_deref());
            lacks.push(Lack {
                file: &message.file,
                defect: seen
                    .misses
                    .get(name)
                    .map(|miss| &miss.defect)
                    .filter(|_| *defect == Defect::Absent)
                    .unwrap_or(defect),
                wanted_by: message.wanted_by.as_deref().or(traced),
                is_certain: true,
                is_fatal: message.is_fatal,
                is_complete,
                quote: &message.quote,
            });
        }
    }
    let mut misses: Vec<_> = seen.misses.iter().collect();
    misses.sort_by_key(|(name, miss)| (miss.quote.line, *name));
    for (name, miss) in misses {
        // What is wrong with such a name is said of its file.
        let icd_file = miss.wanted_by.as_ref().and_then(|file| seen.registry.files.get(file));
        if icd_file.is_some_and(|file| super::registry::flaw(file).is_some()) {
            continue;
        }
        lacks.extend(weigh(case, name, miss, is_explained).map(|is_certain| Lack {
            file: if miss.defect == Defect::Absent { name } else { &miss.path },
            defect: &miss.defect,
            wanted_by: miss.wanted_by.as_deref().or((miss.phase == Phase::Naming).then_some("an .icd")),
            is_certain,
            is_fatal: false,
            is_complete: false,
            quote: &miss.quote,
        }));
    }
    let mut names = std::collections::HashSet::new();
    lacks.retain(|lack| names.insert(lack.name().to_owned()));
    lacks.truncate(crate::log::seen::MAX_ITEMS);
    lacks
}

fn stack_of<'c>(case: &Case<'c>, file: &str) -> Option<&'c Stack> {
    let stacks = case.seen.rules.stacks.iter();
    stacks.filter(|stack| stack.android == case.system.is_android).find(|stack| stack.names_library(path::name(file)))
}

/// The vendor's packages for the libraries, and general ones for the rest.
fn packages(case: &Case, installer: &Installer, lacks: &[&Lack]) -> Option<Fix> {
    let names: Vec<&str> = lacks.iter().map(|lack| lack.name()).collect();
    let mut fixes = Vec::new();
    let mut rest = names.clone();
    for (stack, rule) in installer.stacks.iter().filter_map(|stack| Some((stack, installer.rule(stack)?))) {
        let mut wanted: Vec<_> = rest.iter().filter_map(|name| rule.provides.get(*name)).collect();
        rest.retain(|name| !rule.provides.contains_key(*name));
        let mut description = format!("Install the {} packages", stack.name);
        description.extend(rule.feed.iter().map(|feed| format!(", from {}", feed.name)));
        let shown = text::unique(wanted.iter()).len();
        if shown > 0 && !lacks.iter().any(|lack| lack.is_complete) {
            let is_unseen =
                |name: &&String| !case.seen.opened.contains(*name) && !is_loader(name) && !stack.names_library(name);
            wanted.extend(rule.provides.keys().filter(is_unseen).map(|name| &rule.provides[name]));
        }
        let wanted = text::unique(wanted);
        if wanted.len() > shown {
            description += ". The linker stops at its first miss, so this has the driver's other libraries too";
        }
        fixes.extend(installer.by_rule(rule, &format!("{description}."), install::names(wanted)));
    }
    fixes.extend(rest.iter().filter_map(|name| installer.general_library(name)));
    (!fixes.is_empty()).then(|| Fix::combined(fixes))
}

fn dependencies(case: &Case, lacks: &[&Lack]) -> Option<Finding> {
    let user = lacks.first()?.wanted_by.or(lacks.iter().find_map(|lack| lack.wanted_by));
    let names: Vec<&str> = lacks.iter().map(|lack| lack.name()).collect();
    let supplies = |stack: &&Stack| stack.replaces_loader && names.iter().any(|name| ships(stack, name));
    let suppliers: Vec<&Stack> = case.seen.rules.stacks.iter().filter(supplies).collect();
    // An edition's feed has packages of its own for these libraries, even where the paste names no GPU.
    let by_edition = case.system.stacks.is_empty() && case.seen.clues.edition.is_some() && !suppliers.is_empty();
    let stacks = if by_edition { &suppliers } else { &case.system.stacks };
    let stack = user.and_then(|user| {
        stack_of(case, user).or(stacks.iter().copied().find(|stack| stack.replaces_loader && is_loader(user)))
    });
    let stack = stack.or(stacks.iter().copied().find(supplies).filter(|_| user.is_none()));
    let title = match (stack, user) {
        (Some(stack), _) => format!("the {} driver", stack.name),
        (None, Some(user)) => user.to_owned(),
        (None, None) => "the program or its driver".to_owned(),
    };
    let verb = if names.len() == 1 { "is" } else { "are" };
    let summary = format!("{title} needs {}, which {verb} not found", text::and_list(&names));
    let mut fixes = case.system.packages(stacks, |installer| packages(case, installer, lacks));
    if let Some((fix, supplier)) = fixes.first_mut().zip(suppliers.first().filter(|_| stacks.is_empty())) {
        fix.description += &format!(
            " With a {} GPU, do not: take the board vendor's packages, which these would replace.",
            supplier.name
        );
    }
    if fixes.is_empty() {
        fixes.push(Fix::advice(format!(
            "Install what provides {}, from whoever supplied the file that needs it. If it is on disk, add its directory to /etc/ld.so.conf.d and run ldconfig.",
            text::and_list(&names)
        )));
    }
    let next = user.map_or("cldoctor".to_owned(), |user| format!("cldoctor deps {}", shell_word(user)));
    let finding = linking::MISSING_DEPENDENCY
        .finding(user.unwrap_or(names[0]), summary)
        .likely_if(by_edition || !lacks.iter().any(|lack| lack.is_certain))
        .quoting(lacks.iter().map(|lack| lack.quote))
        .fixes(fixes)
        .fix(run_next("List every missing library at once, on that system.", [next]));
    Some(if lacks.iter().any(|lack| lack.is_fatal) { finding } else { case.graded(finding, Severity::Warning) })
}

fn missing_loader(case: &Case, lack: &Lack) -> Finding {
    let vendors = case.system.stacks.iter().copied().find(|stack| stack.replaces_loader);
    if lack.name() == LINK_NAME {
        let link = format!("ln -s {SONAME} DIRECTORY/{LINK_NAME}");
        return loader::LINK_NAME_MISSING
            .finding(LINK_NAME, format!("the program opens {LINK_NAME}, without a number, and it is not found"))
            .fixes(super::build::development_packages(case))
            .fix(Fix::manual(
                format!("Add the name in the directory that holds {SONAME}."),
                [Step::new(Place::Target, link)],
            ));
    }
    let general = |installer: &Installer| {
        installer.fix("Install the OpenCL loader.", install::names(&installer.distribution?.loader), |_| ())
    };
    let fixes =
        vendors.map_or_else(|| case.system.packages(&case.system.stacks, general), |stack| case.system.install(stack));
    loader::LOADER_MISSING
        .finding(lack.name(), format!("{} is not found, so no OpenCL program can start", lack.name()))
        .fixes(fixes)
}

fn missing_driver(case: &Case, lack: &Lack) -> Finding {
    let stack = stack_of(case, lack.file);
    let icd_file = lack.icd_file().filter(|file| file.starts_with('/'));
    let state = if lack.is_certain { "is not found" } else { "is not found, or is refused" };
    let summary = format!("{} names {}, which {state}", icd_file.unwrap_or("an .icd file"), lack.file);
    let finding = match stack.filter(|stack| stack.replaces_loader && case.seen.run.has_general_loader) {
        Some(stack) => driver::VENDOR_LIBRARY_REPLACED
            .finding(SONAME, format!("a general loader stands where {}'s libOpenCL belongs: {summary}", stack.name))
            .likely(),
        None => driver::NOT_FOUND.finding(icd_file.unwrap_or(lack.file), summary),
    };
    let advice = format!(
        "If {} is on disk, write its full path in the .icd file. If the driver was removed, remove the file too.",
        lack.name()
    );
    finding.fixes(stack.into_iter().flat_map(|stack| case.system.install(stack))).fix(Fix::advice(advice))
}

/// On Android the driver is there, and out of reach.
fn out_of_reach(case: &Case, lacks: &[&Lack]) -> Option<Finding> {
    let summary =
        format!("{} is outside the program's search path", text::and_list(lacks.iter().map(|lack| lack.name())));
    let (subject, quotes) = (lacks.first()?.file, lacks.iter().map(|lack| lack.quote));
    if case.seen.clues.is_app {
        let advice = format!(
            "Open it by its bare name, and declare it with <uses-native-library android:name=\"{LINK_NAME}\"> in the manifest. It must also be in /vendor/etc/public.libraries.txt, which only the phone's maker can change."
        );
        return Some(
            android::NOT_PUBLIC
                .finding(subject, format!("the app may not open {subject}"))
                .quoting(quotes)
                .fix(Fix::advice(advice)),
        );
    }
    let fix = Fix::manual(
        "Add the vendor's directories to the program's search path.",
        [super::build::android_search_path(case)],
    );
    let confirm =
        run_next("See where the driver is.", ["ls /vendor/lib*/libOpenCL.so /system/vendor/lib*/libOpenCL.so"]);
    Some(
        android::LIBRARY_PATH
            .finding(subject, summary)
            .likely_if(case.seen.clues.vendor_directory.is_none())
            .quoting(quotes)
            .fix(fix)
            .fix(confirm),
    )
}

pub fn check(case: &Case, is_explained: bool) -> Vec<Finding> {
    let lacks = lacks(case, is_explained);
    let (mut findings, mut absent) = (Vec::new(), Vec::new());
    let lacks_soname = lacks.iter().any(|lack| lack.name() == SONAME);
    for lack in &lacks {
        let owner = case.system.installed.iter().find(|stack| has_part(stack, lack.name()) && !lack.is_complete);
        let finding = match (lack.defect, owner) {
            (Defect::Unusable(reason), _) => linking::UNUSABLE_LIBRARY
                .finding(lack.file, format!("{} is there, but cannot be loaded: {reason}", lack.file))
                .fix(Fix::advice("Replace it with a whole, readable copy that was built for this system."))
                .fix(run_next(
                    "See what is wrong with the file, on that system.",
                    [format!("cldoctor deps {}", shell_word(lack.file))],
                )),
            _ if case.system.is_android => {
                absent.push(lack);
                continue;
            }
            _ if lack.icd_file().is_some() => missing_driver(case, lack),
            _ if lack.name() == LINK_NAME && lacks_soname => continue,
            _ if is_loader(lack.file) => missing_loader(case, lack),
            (_, Some(stack)) => runtime::PART_MISSING
                .finding(
                    lack.name(),
                    format!("the {} driver opens {} at run time, and it is not found", stack.name, lack.name()),
                )
                .fixes(case.system.packages(&[stack], |installer| installer.vendor_library(lack.name())))
                .fixes(stack.obtain.iter().map(Fix::advice)),
            (_, None) => {
                absent.push(lack);
                continue;
            }
        };
        let finding = finding.likely_if(!lack.is_certain).quoting([lack.quote]);
        let blocks_a_device = lack.is_fatal || owner.is_some_and(|stack| case.lists_device_of(stack));
        findings.push(if blocks_a_device { finding } else { case.graded(finding, Severity::Warning) });
    }
    let is_vendors = |lack: &&Lack| {
        case.system.is_android
            && (is_loader(lack.file)
                || lack.wanted_by.is_some_and(|user| user.contains("/vendor/"))
                || case.seen.is_driver(lack.name())
                || case.seen.clues.vendor_directory.is_some())
    };
    let (vendors, others): (Vec<_>, Vec<_>) = absent.into_iter().partition(is_vendors);
    findings.extend(out_of_reach(case, &vendors).into_iter().chain(dependencies(case, &others)));
    findings
}
