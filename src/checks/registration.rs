//! Why the loader never gets to a driver: the wrong directory, the wrong file name, or a variable.
//! The loader says nothing in any of these cases.

use super::{Context, Installed};
use crate::catalog::registration::{self, Hiding};
use crate::facts::driver::Origin;
use crate::facts::loader::{FILENAMES, LoaderKind, VARIABLES};
use crate::facts::registry::{IcdFile, IcdLocation, Source};
use crate::finding::Disproof;
use crate::finding::{Fault, Severity, Subject, Symptom};
use crate::path;
use crate::tree::Miss;

/// Endings with which people switch a file off on purpose.
const SWITCHED_OFF: [&str; 4] = [".disabled", ".off", ".disable", ".dpkg-old"];

/// The variable that chose where the loader looks leads to no driver.
fn hides(context: &Context, variable: &str) -> Fault {
    let registry = &context.software.registry;
    let loader = &context.icd_loader;
    let value = context.facts.variable(variable).unwrap_or("");
    let names_a_file = value.ends_with(".icd") || value.contains(".so");
    let has_files = registry
        .files_at(IcdLocation::NamedByVariable)
        .next()
        .is_some();
    let hiding = match &registry.miss {
        Some(miss) => Hiding::Unusable(miss),
        None if registry.source != Source::Nothing => Hiding::Replaces,
        None if value.is_empty() => Hiding::Empty,
        None if value.contains(':') => Hiding::List,
        None if loader.kind == LoaderKind::Khronos && names_a_file => Hiding::NotADirectory,
        None if has_files || loader.needs_final_slash() && value == loader.directory() => {
            Hiding::NoFinalSlash
        }
        None => Hiding::Unusable(&Miss::Absent),
    };
    registration::variable_hides(&context.advisor, variable, value, hiding)
}

fn leads_to(file: &IcdFile, part: &str) -> bool {
    !part.is_empty() && file.path.contains(part.trim_end_matches('/'))
}

/// For a driver that a variable names, and the loader does not reach.
fn by_variable(context: &Context, installed: Installed, file: Option<&IcdFile>) -> Option<Fault> {
    let variable =
        VARIABLES
            .into_iter()
            .find(|variable| match (&installed.driver.origin, file) {
                (Origin::Variable(name), _) => name == variable,
                (_, Some(file)) => context
                    .facts
                    .variable(variable)
                    .unwrap_or("")
                    .split(':')
                    .any(|part| leads_to(file, part)),
                _ => false,
            })?;
    if context.software.registry.chosen_by.as_deref() == Some(variable) {
        return Some(hides(context, variable));
    }
    let loader = context
        .software
        .loader
        .identity
        .as_ref()
        .unwrap_or(&context.icd_loader);
    Some(registration::variable_ignored(
        &context.advisor,
        variable,
        loader,
        Some(installed.name()),
    ))
}

fn unreached(context: &Context, installed: Installed) -> Option<Fault> {
    let advisor = &context.advisor;
    let registry = &context.software.registry;
    let driver = installed.name();
    let file = driver.icd_file().and_then(|file| registry.file(file));
    // A driver that nobody registered may not be wanted. One whose file is astray was.
    let mut is_astray = false;
    let fault = match (
        &installed.driver.origin,
        file.map(|file| (file, file.location)),
    ) {
        (Origin::Direct, _) | (_, Some((_, IcdLocation::Read))) => return None,
        (_, Some((file, IcdLocation::MisspeltDirectory))) => {
            is_astray = true;
            registration::directory_misnamed(
                advisor,
                path::parent(&file.path),
                registry.has_directory(),
                Some(driver),
            )
        }
        (_, Some((file, IcdLocation::Misnamed | IcdLocation::Misplaced))) => {
            let is_deliberate = SWITCHED_OFF
                .iter()
                .any(|ending| file.path.ends_with(ending));
            if !is_deliberate && driver.is_root_owned() {
                is_astray = true;
            }
            registration::icd_misplaced(advisor, driver, file, is_deliberate)
        }
        (_, Some((file, IcdLocation::StandardDirectory))) => registration::looks_elsewhere(
            advisor,
            context.icd_loader.directory(),
            Some((&context.icd_loader, &file.path)),
        ),
        (_, Some((_, IcdLocation::Hidden))) => hides(context, registry.chosen_by.as_ref()?),
        (Origin::Variable(_), _) | (_, Some((_, IcdLocation::NamedByVariable))) => {
            by_variable(context, installed, file)?
        }
        _ => {
            if !context.facts.expects_icd_files() || registry.may_name_more() {
                return None;
            } else {
                registration::unregistered(advisor, driver, registry.has_directory())
            }
        }
    };
    let fault = fault.symptom(Symptom::NoPlatforms);
    Some(if is_astray {
        fault.stopping(installed.id)
    } else {
        fault.hiding(installed.id)
    })
}

/// The variables that do harm or nothing, apart from those `known` to keep a driver from the
/// loader.
fn variables(context: &Context, known: &[Fault]) -> Vec<Fault> {
    let software = context.software;
    let mut faults = Vec::new();
    let registry = &software.registry;
    let is_direct = software.loader.kind() == Some(LoaderKind::VendorDirect);
    let reads_nothing =
        registry.source == Source::Nothing || registry.files_at(IcdLocation::Read).next().is_none();
    let finds_nothing =
        !is_direct && reads_nothing && software.drivers.iter().all(|driver| !driver.reached);
    let loader = software
        .loader
        .identity
        .as_ref()
        .filter(|loader| loader.kind != LoaderKind::Stub);
    for variable in VARIABLES {
        let Some(value) = context.facts.variable(variable) else {
            continue;
        };
        let is_known = known
            .iter()
            .any(|fault| fault.subject == Subject::Variable(variable.to_owned()));
        // An empty first name makes the Khronos loader open the program itself, as an empty file
        // does.
        let starts_empty = variable == FILENAMES && value.split(':').next() == Some("");
        if starts_empty && !is_direct && context.icd_loader.reads(variable) {
            let fault = registration::variable_hides(
                &context.advisor,
                variable,
                value,
                Hiding::EmptyFirstName,
            );
            faults.push(fault.stopping_all().disproved_by(Disproof::Success));
        } else if is_known {
            continue;
        } else if finds_nothing && registry.chosen_by.as_deref() == Some(variable) {
            faults.push(hides(context, variable).stopping_all());
        } else if let Some(loader) =
            loader.filter(|loader| !value.is_empty() && !loader.reads(variable))
        {
            let fault = registration::variable_ignored(&context.advisor, variable, loader, None);
            faults.push(fault.at_most(Severity::Note));
        }
    }
    faults
}

pub fn check(context: &Context) -> Vec<Fault> {
    let registry = &context.software.registry;
    let mut faults = Vec::new();
    let own = registry
        .miss
        .as_ref()
        .filter(|miss| !matches!(miss, Miss::Absent | Miss::Unchecked { .. }));
    let above = registry
        .obstacle
        .as_ref()
        .map(|(directory, miss)| (directory.as_str(), miss));
    if let Some((directory, miss)) =
        above.or(own.map(|miss| (context.icd_loader.directory(), miss)))
        && registry.chosen_by.is_none()
        && context.software.loader.kind() != Some(LoaderKind::VendorDirect)
    {
        // An experiment brings a directory of its own, so only the plain probe can overrule this.
        let disproof = if context.platforms().next().is_some() {
            Disproof::Success
        } else {
            Disproof::Nothing
        };
        faults.push(
            registration::directory_unusable(directory, miss)
                .stopping_all()
                .disproved_by(disproof),
        );
    }
    if !registry.is_out_of_sight() {
        faults.extend(
            context
                .drivers()
                .filter(|installed| !installed.driver.reached)
                .filter_map(|installed| unreached(context, installed)),
        );
    }
    faults.extend(variables(context, &faults));
    faults
}
