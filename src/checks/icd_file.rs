//! Faults inside the `.icd` files that the loader reads.

use super::context::{Context, Installed};
use super::grading::{Draft, Impact, Proof};
use super::linking::NO_PLATFORMS;
use super::{cure, registration};
use crate::facts::driver::Origin;
use crate::facts::icd::Reading;
use crate::facts::loader::{FILENAMES, LoaderKind};
use crate::facts::registry::{Content, IcdFile, IcdLocation};
use crate::finding::{Action, Finding, Fix, Kind, Occupant, Severity, StageName, Step};
use crate::tree::Kind as FileKind;
use crate::tree::Miss;
use crate::{path, text};

pub const MALFORMED: Kind = Kind {
    id: "icd-malformed",
    stage: StageName::Loader,
    title: "An .icd file holds more, or less, than a library's name",
    explanation: "The file must hold one library name or path and at most one line feed. Loaders trim nothing, so a \
        carriage return, a byte order mark, a space or a quote becomes part of the name. ocl-icd reads the first line \
        only; the Khronos loader reads the whole file, and deadlocks on an empty one.",
};

pub const UNREADABLE: Kind = Kind {
    id: "icd-unreadable",
    stage: StageName::Loader,
    title: "An .icd file cannot be read",
    explanation: "The loader passes over a file that the user may not read, a broken link or a directory, and says nothing. \
        ocl-icd does not check the kind of file, so a named pipe hangs every program.",
};

pub const DUPLICATE: Kind = Kind {
    id: "icd-duplicate",
    stage: StageName::Loader,
    title: "One driver is registered twice",
    explanation: "ocl-icd lists the platform once for each file that leads to it, so a program that uses every device uses \
        this one twice. The Khronos loader lists it once, unless the files lead to two copies.",
};

pub const HANG: &str = "nothing; each one hangs at its first OpenCL call";

pub fn rewrite(file: &IcdFile, line: &str) -> Action {
    let is_plain = !file.is_link && matches!(file.content, Content::Text(_));
    let over = if is_plain { Occupant::PlainFile } else { Occupant::Other };
    Action::WriteLine { file: file.path.clone(), line: line.to_owned(), over }
}

pub fn set_aside(file: &str) -> Fix {
    Fix::automatic("Move the file aside.", [Action::set_aside(file)])
}

/// For a file that names nothing: the driver on disk that its own name points to, else the only one.
fn orphan<'c>(context: &Context<'c>, file: &IcdFile) -> Option<Installed<'c>> {
    let unregistered: Vec<Installed> =
        context.drivers.iter().copied().filter(|installed| installed.driver.origin == Origin::Unregistered).collect();
    let by_name = unregistered.iter().find(|installed| {
        installed
            .stack
            .is_some_and(|stack| stack.icd_files.iter().any(|name| name.eq_ignore_ascii_case(path::name(&file.path))))
    });
    by_name.or(unregistered.first().filter(|_| unregistered.len() == 1)).copied()
}

/// A file that names no driver blocks the one that it was meant for, if that can be told.
/// `kills` is the symptom, if it takes every program down.
fn nameless(context: &Context, file: &IcdFile, finding: Finding, kills: Option<&str>) -> Draft {
    let orphan = orphan(context, file).filter(|_| !path::name(&file.path).starts_with("._"));
    let fix = match (&file.content, orphan) {
        (Content::Unusable(Miss::Denied { at }), _) => cure::make_readable(at),
        (_, Some(installed)) => {
            Fix::automatic(format!("Make it name {}.", installed.title()), [rewrite(file, &installed.driver.name)])
                .manual_unless(installed.driver.root_owned)
        }
        _ => set_aside(&file.path),
    };
    let finding = finding.fix(fix);
    if let Some(symptom) = kills {
        return Impact::Everything.of(finding.symptom(symptom)).overruled_by(Proof::Platform);
    }
    match orphan {
        Some(installed) => Impact::Files(installed.index).of(finding.symptom(NO_PLATFORMS)),
        None if context.drivers.iter().any(|installed| installed.driver.reached) => {
            finding.severity(Severity::Warning).into()
        }
        None => Impact::Everything.of(finding.symptom(NO_PLATFORMS)),
    }
}

fn malformed(context: &Context, file: &IcdFile, content: &str, reading: &Reading) -> Vec<Draft> {
    let flaws = text::and_list(reading.flaws.iter().map(|flaw| flaw.describe()));
    let finding = MALFORMED
        .finding(&file.path, format!("{} has {flaws}", file.path))
        .quote(&file.path, [format!("\"{}\"", text::shorten(content, 200))]);
    let kills = match context.reader.kind {
        LoaderKind::Khronos => reading.opened.is_empty().then_some(HANG),
        _ => content.starts_with('\0').then_some("Segmentation fault, at the first OpenCL call"),
    };
    let Some(first) = reading.names.first() else { return vec![nameless(context, file, finding, kills)] };
    let lost: Vec<Installed> = context
        .drivers
        .iter()
        .copied()
        .filter(|installed| installed.driver.icd_file() == Some(&file.path) && !installed.driver.reached)
        .collect();
    let others = lost
        .iter()
        .filter(|installed| installed.driver.name != *first && installed.driver.file().is_some())
        .map(|installed| {
            let fix = registration::register(context, *installed, None);
            Fix { description: fix.description.replacen("Register it", "Register each other library", 1), ..fix }
        });
    let is_redundant = lost.is_empty() && !reading.reaches(first);
    // The name itself may lead nowhere too, and then the other finding's fix must have the last word.
    let line = lost
        .iter()
        .find(|installed| installed.driver.name == *first)
        .and_then(|installed| super::driver::better_name(context, *installed))
        .unwrap_or(first);
    let mend = if is_redundant {
        set_aside(&file.path)
    } else {
        Fix::automatic("Write it again, with the name alone.", [rewrite(file, line)])
    };
    let finding = finding.fix(Fix::combined(std::iter::once(mend).chain(others).collect()));
    match &lost[..] {
        [] if is_redundant => vec![finding.severity(Severity::Warning).into()],
        [] => vec![
            finding
                .severity(Severity::Note)
                .evidence(&context.reader.path, "this loader copes, but the Khronos loader would skip the file")
                .into(),
        ],
        _ => lost
            .iter()
            .map(|installed| Impact::Files(installed.index).of(finding.clone().symptom(NO_PLATFORMS)))
            .collect(),
    }
}

fn examine(context: &Context, file: &IcdFile) -> Vec<Draft> {
    let path = &file.path;
    match (&file.content, file.reading(&context.reader)) {
        (Content::Text(content), Some(reading)) if !reading.flaws.is_empty() => {
            malformed(context, file, content, &reading)
        }
        (Content::Library(real), _) => {
            let what = if file.is_link { format!("a link to the library {real}") } else { "a library".to_owned() };
            let finding = MALFORMED
                .finding(path, format!("{path} is {what}; it must be a text file that holds the library's path"));
            let finding = finding.fix(if file.is_link {
                Fix::automatic("Replace it with such a file.", [rewrite(file, real)])
            } else {
                Fix::advice("Move the library to a library directory, and write its path into the file.")
            });
            vec![context.driver_of_file(path).map_or(finding.clone().severity(Severity::Warning).into(), |installed| {
                Impact::Files(installed.index).of(finding)
            })]
        }
        (Content::Withheld, _) => {
            let finding = MALFORMED.finding(path, format!("{path} is a link to a file that holds no library's name"));
            vec![nameless(context, file, finding, None)]
        }
        (Content::Unusable(Miss::Unchecked { .. }), _) => Vec::new(),
        (Content::Unusable(miss), _) => {
            let hangs = *miss == Miss::WrongKind { found: FileKind::Fifo } && context.reader.kind == LoaderKind::OclIcd;
            vec![nameless(context, file, UNREADABLE.finding(path, format!("{path} {miss}")), hangs.then_some(HANG))]
        }
        _ => Vec::from_iter(file.private_at.as_ref().filter(|_| file.root_owned && !file.is_link).map(|at| {
            let finding = UNREADABLE
                .finding(path, format!("{path} cannot be read by ordinary users: no permission on {at}"))
                .severity(Severity::Warning);
            finding.fix(cure::make_readable(at)).into()
        })),
    }
}

fn duplicates(context: &Context, installed: Installed) -> Vec<Draft> {
    let (driver, is_doubled) = (installed.driver, context.reader.kind == LoaderKind::OclIcd);
    let Some(first) = driver.icd_file().filter(|_| driver.reached && driver.closure.path().is_some()) else {
        return Vec::new();
    };
    let same_file = driver.also_named_by.iter().map(|other| {
        let effect = if is_doubled { ", so its platform is listed twice" } else { "" };
        let finding =
            DUPLICATE.finding(other, format!("{first} and {other} both name {}{effect}", installed.subject()));
        finding.severity(if is_doubled { Severity::Warning } else { Severity::Note }).fix(set_aside(other)).into()
    });
    let is_copy = |other: &&Installed| {
        other.index > installed.index
            && other.driver.reached
            && other.driver.closure.loads()
            && path::name(other.subject()) == path::name(installed.subject())
    };
    let copies = context.drivers.iter().filter(is_copy).filter_map(|other| {
        let file = other.driver.icd_file()?;
        let finding = DUPLICATE.finding(
            file,
            format!("{first} and {file} name two copies of {}, so its platform is listed twice", installed.title()),
        );
        Some(
            finding
                .severity(Severity::Warning)
                .likely()
                .quote("copies", [installed.subject(), other.subject()])
                .fix(set_aside(file).manual_unless(false))
                .into(),
        )
    });
    same_file.chain(copies).collect()
}

/// An empty first name makes the Khronos loader open the program itself, as an empty file does.
fn empty_first_name(context: &Context) -> Option<Draft> {
    let value = context
        .facts
        .variable(FILENAMES)
        .filter(|value| context.reader.reads(FILENAMES) && (value.is_empty() || value.starts_with(':')))?;
    let finding = registration::VARIABLE_HIDES
        .finding(FILENAMES, format!("{FILENAMES} is '{value}': its empty first name deadlocks this loader"));
    let step = match value.trim_start_matches(':') {
        "" => Step::new(crate::finding::Place::Environment, format!("unset {FILENAMES}")),
        rest => Step::export(FILENAMES, rest),
    };
    Some(
        Impact::Everything
            .of(finding.symptom(HANG).fix(Fix::manual("Take the empty name out.", [step])))
            .overruled_by(Proof::Platform),
    )
}

pub fn check(context: &Context) -> Vec<Draft> {
    let software = &context.facts.software;
    if software.loader.kind() == Some(LoaderKind::VendorDirect) {
        return Vec::new();
    }
    // A file in a misspelt directory will be read as soon as that is cured.
    let is_linked_in = software.registry.default_miss == Some(Miss::Absent);
    let will_be_read = |file: &&IcdFile| match file.location {
        IcdLocation::Read => true,
        IcdLocation::MisspeltDirectory | IcdLocation::Hidden => {
            (is_linked_in || file.location == IcdLocation::Hidden)
                && file
                    .reading(&context.reader)
                    .is_some_and(|reading| reading.names.first().is_some_and(|name| !reading.reaches(name)))
        }
        _ => false,
    };
    let files = software.registry.files.iter().filter(will_be_read).flat_map(|file| examine(context, file));
    files
        .chain(context.drivers.iter().flat_map(|installed| duplicates(context, *installed)))
        .chain(empty_first_name(context))
        .collect()
}
