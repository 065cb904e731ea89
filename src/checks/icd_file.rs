//! Faults inside the `.icd` files that the loader reads, and what each does to that loader. The
//! same flaw is harmless to one loader and hangs another.

use super::{Context, Installed, driver};
use crate::catalog::icd_file::{self, Meant};
use crate::facts::icd::Reading;
use crate::facts::loader::LoaderKind;
use crate::facts::registry::Registry;
use crate::facts::registry::{Content, IcdFile, IcdLocation};
use crate::finding::Disproof;
use crate::finding::Fault;
use crate::finding::{Severity, Symptom};
use crate::path;
use crate::tree::{Kind, Miss};

fn is_usual_icd_name(name: &str, installed: &Installed) -> bool {
    installed
        .stack
        .iter()
        .flat_map(|stack| &stack.icd_files)
        .any(|usual| usual.eq_ignore_ascii_case(name))
}

/// For a file that names nothing: the driver on disk that its own name points to, else the only
/// one.
fn orphan<'c>(context: &Context<'c>, file: &IcdFile) -> Option<Installed<'c>> {
    let name = path::name(&file.path);
    let unregistered: Vec<Installed> = context
        .drivers()
        .filter(|installed| installed.is_unregistered())
        .collect();

    // macOS adds such a file beside each one that it copies.
    if name.starts_with("._") {
        return None;
    }
    match unregistered[..] {
        [only] => Some(only),
        _ => unregistered
            .into_iter()
            .find(|installed| is_usual_icd_name(name, installed)),
    }
}

/// A file that names no driver blocks the one that it was meant for, if that can be told.
/// `kills` is the symptom, if it takes every program down.
fn nameless(context: &Context, file: &IcdFile, kills: Option<Symptom>) -> Fault {
    let orphan = orphan(context, file);
    let meant = orphan.map_or(Meant::Nothing, |installed| Meant::Driver(installed.name()));
    let fault = match file.content {
        Content::Unusable(_) => icd_file::unreadable(&context.advisor, file, &meant),
        _ => icd_file::malformed(&context.advisor, file, &meant),
    };
    let fault = match (kills, orphan) {
        (Some(symptom), _) => fault
            .symptom(symptom)
            .stopping_all()
            .disproved_by(Disproof::Success),
        (None, Some(installed)) => fault.symptom(Symptom::NoPlatforms).stopping(installed.id),
        (None, None) if context.drivers().any(|installed| installed.driver.reached) => {
            fault.at_most(Severity::Warning)
        }
        (None, None) => fault.symptom(Symptom::NoPlatforms).stopping_all(),
    };
    fault.meant_for(orphan.map(|installed| installed.id))
}

fn flawed(context: &Context, file: &IcdFile, content: &str, reading: &Reading) -> Vec<Fault> {
    let Some(first) = reading.names.first() else {
        let kills = match context.icd_loader.kind {
            LoaderKind::Khronos => {
                if reading.opened.is_empty() {
                    Some(Symptom::Hang)
                } else {
                    None
                }
            }
            _ => {
                if content.starts_with('\0') {
                    Some(Symptom::Segfault)
                } else {
                    None
                }
            }
        };
        return vec![nameless(context, file, kills)];
    };
    let fault = |meant| icd_file::malformed(&context.advisor, file, &meant);
    let named = context
        .drivers()
        .filter(|installed| installed.driver.icd_file() == Some(&file.path));
    let lost: Vec<Installed> = named
        .filter(|installed| !installed.driver.reached)
        .collect();
    if lost.is_empty() && reading.reaches(first) {
        return vec![
            fault(Meant::Understood(first, &context.icd_loader.path)).at_most(Severity::Note),
        ];
    } else if lost.is_empty() {
        return vec![fault(Meant::Nothing).at_most(Severity::Warning)];
    }
    // The name itself may lead nowhere too, and then both findings must write the same line.
    let own = lost
        .iter()
        .find(|installed| installed.driver.name == *first);
    let line = own
        .and_then(|installed| driver::better_name(context, *installed))
        .unwrap_or(first);
    let others = lost
        .iter()
        .filter(|installed| installed.driver.name != *first && installed.driver.file().is_some());
    let fault = fault(Meant::Name(
        line,
        others.map(|other| other.name()).collect(),
    ))
    .symptom(Symptom::NoPlatforms);
    lost.iter()
        .map(|installed| fault.clone().stopping(installed.id))
        .collect()
}

fn examine(context: &Context, file: &IcdFile) -> Vec<Fault> {
    let advisor = &context.advisor;
    vec![match (&file.content, file.reading(&context.icd_loader)) {
        (Content::Text(content), Some(reading)) if !reading.flaws.is_empty() => {
            return flawed(context, file, content, &reading);
        }
        (Content::Text(_), _) if file.private_at.is_some() && file.root_owned && !file.is_link => {
            icd_file::unreadable(advisor, file, &Meant::Nothing).at_most(Severity::Warning)
        }
        (Content::Text(_) | Content::Unusable(Miss::Unchecked { .. }), _) => return Vec::new(),
        (Content::Library(_), _) => {
            let fault = icd_file::malformed(advisor, file, &Meant::Nothing);
            match context
                .drivers()
                .find(|installed| installed.driver.icd_file() == Some(&file.path))
            {
                Some(installed) => fault.stopping(installed.id),
                None => fault.at_most(Severity::Warning),
            }
        }
        (Content::Unusable(Miss::WrongKind { found: Kind::Fifo }), _)
            if context.icd_loader.kind == LoaderKind::OclIcd =>
        {
            nameless(context, file, Some(Symptom::Hang))
        }
        (Content::Unusable(_) | Content::Withheld, _) => nameless(context, file, None),
    }]
}

fn duplicates(context: &Context, installed: Installed) -> Vec<Fault> {
    let driver = installed.driver;
    let mut faults = Vec::new();
    if driver.icd_file().is_none() || !driver.reached || driver.closure.path().is_none() {
        return faults;
    }
    let is_doubled = context.icd_loader.kind == LoaderKind::OclIcd;
    for file in &driver.also_named_by {
        let fault = icd_file::duplicate(installed.name(), file, None, is_doubled);
        faults.push(fault.at_most(if is_doubled {
            Severity::Warning
        } else {
            Severity::Note
        }));
    }
    for other in context
        .drivers()
        .filter(|other| other.id > installed.id && other.driver.reached)
    {
        let is_copy = other.driver.closure.loads()
            && path::name(other.file()) == path::name(installed.file());
        if let Some(file) = other.driver.icd_file()
            && is_copy
        {
            let fault = icd_file::duplicate(installed.name(), file, Some(other.file()), true);
            faults.push(fault.at_most(Severity::Warning));
        }
    }
    faults
}

fn misleads(reading: Reading) -> bool {
    reading
        .names
        .first()
        .is_some_and(|name| !reading.reaches(name))
}

/// A file that is out of the loader's sight will be read as soon as that is cured.
fn matters_to_loader(registry: &Registry, context: &Context, file: &IcdFile) -> bool {
    match file.location {
        IcdLocation::Read => true,
        IcdLocation::MisspeltDirectory if registry.has_directory() => false,
        IcdLocation::MisspeltDirectory | IcdLocation::Hidden => {
            file.reading(&context.icd_loader).is_some_and(misleads)
        }
        _ => false,
    }
}

pub fn check(context: &Context) -> Vec<Fault> {
    let registry = &context.software.registry;
    if context.software.loader.kind() == Some(LoaderKind::VendorDirect) {
        return Vec::new();
    }

    let files = registry
        .files
        .iter()
        .filter(|file| matters_to_loader(registry, context, file))
        .flat_map(|file| examine(context, file));
    files
        .chain(
            context
                .drivers()
                .flat_map(|installed| duplicates(context, installed)),
        )
        .collect()
}
