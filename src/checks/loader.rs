//! The `libOpenCL` that programs get, and the program given with `--app`. A fault here blocks every
//! driver.

use super::linking::Linking;
use super::{Context, hardware, needs};
use crate::catalog::linking::Dependent;
use crate::catalog::loader::{self, NameUser};
use crate::catalog::{registration, symbols};
use crate::facts::active::ActiveLoader;
use crate::facts::app;
use crate::facts::investigation::Reach;
use crate::facts::loader::{Identity, LINK_NAME, LoaderKind, SONAME};
use crate::finding::DriverId;
use crate::finding::{Fault, Severity, Symptom};
use crate::linker::{Libc, Library, Via};
use crate::probe::Refusal;
use crate::{path, text};

fn is_lost_linker(library: &Library) -> bool {
    library
        .tried
        .first()
        .is_some_and(|attempt| attempt.via == Via::Interpreter)
}

pub fn program(context: &Context) -> Vec<Fault> {
    let Some(app) = &context.software.app else {
        return Vec::new();
    };

    let lost_linker = app
        .closure
        .missing()
        .map(|(_, library)| library)
        .find(|library| is_lost_linker(library))
        .map(|library| library.name.as_str());
    if app.is_static || lost_linker.is_some() {
        return vec![
            loader::program_unsuited(app, &context.facts.linker, lost_linker).stopping_all(),
        ];
    }
    let of_loader = context
        .software
        .loader
        .closure
        .libraries
        .iter()
        .chain(app::linked_loader(&app.closure));
    let skipped = of_loader
        .filter(|library| library.path.is_none())
        .map(|library| library.name.as_str())
        .collect();
    Linking {
        context,
        user: Dependent::Program(&app.path),
        closure: &app.closure,
        driver: None,
        skipped,
    }
    .check()
}

fn missing(context: &Context, library: &Library) -> Fault {
    let has_cpu_driver = context
        .known_drivers()
        .any(|(installed, _)| installed.is_cpu_only());
    let would_help = has_cpu_driver || hardware::no_opencl(context, has_cpu_driver).is_none();
    loader::missing(&context.advisor, library, would_help).stopping_all()
}

fn shadowed(context: &Context, first: &Identity) -> Option<Fault> {
    let software = context.software;
    let hidden = software
        .loader
        .others
        .iter()
        .find(|other| other.kind.is_loader());
    let unread: Vec<&str> = software
        .registry
        .files
        .iter()
        .filter(|file| !file.names().is_empty())
        .map(|file| &*file.path)
        .collect();
    let is_stub = first.kind == LoaderKind::Stub;
    let hides_drivers = !first.kind.is_loader() && hidden.is_some() && !unread.is_empty();
    if !(is_stub || hides_drivers && context.facts.expects_icd_files()) {
        return None;
    }
    let via = software
        .loader
        .closure
        .root()
        .and_then(|root| root.via)
        .unwrap_or(Via::Path);
    let fault = loader::shadowed(&context.advisor, first, via, hidden, &unread);
    let may_work = context.devices().next().is_some() || !is_stub && context.probe().is_none();
    let direct = if is_stub {
        None
    } else {
        context.drivers.first()
    };
    if may_work && direct.is_some_and(|direct| direct.stack.is_some()) {
        return Some(fault.at_most(Severity::Note));
    } else if may_work {
        return Some(fault.at_most(Severity::Warning).likely());
    }
    let fault = fault.symptom(Symptom::NoPlatforms).stopping_all();
    // The library also counts as the only driver. That it is no libOpenCL at all is this same
    // fault.
    let lacks_function = context
        .probe()
        .is_some_and(|probe| matches!(probe.refusal, Some(Refusal::LacksFunction { .. })));
    Some(if direct.is_some() && lacks_function {
        fault.blaming(DriverId(0))
    } else {
        fault
    })
}

fn link_name(context: &Context, first: &Identity) -> Option<Fault> {
    let advisor = &context.advisor;
    let value_of = |name: &str| context.facts.variable(name);
    let named = context.facts.program.as_ref();
    let named = named.and_then(|id| context.rules.program(id));
    if let Some(rule) = named.filter(|_| context.software.app.is_none())
        && let Some(name) = needs::missing_name(context, rule)
    {
        let user = NameUser::KnownProgram(&rule.name, &first.path);
        return Some(
            loader::link_name_missing(advisor, &name, user).stopping_program(Reach::Platform),
        );
    }
    match &context.software.app {
        // A variable of the program's may have replaced the names.
        Some(app)
            if app.opens_nothing
                && app
                    .programs(context.rules)
                    .iter()
                    .all(|program| program.named_loader(&value_of).is_none()) =>
        {
            let name = app
                .opens
                .iter()
                .min_by_key(|name| (*name != LINK_NAME, name.contains('/')))
                .map_or(LINK_NAME, String::as_str);
            Some(
                loader::link_name_missing(advisor, name, NameUser::Program(app, &first.path))
                    .stopping_all(),
            )
        }
        None if !context.software.loader.has_link_name && context.facts.expects_icd_files() => {
            Some(loader::link_name_missing(
                advisor,
                LINK_NAME,
                NameUser::Builds(&first.path),
            ))
        }
        _ => None,
    }
}

fn outdated(context: &Context, first: &Identity) -> Option<Fault> {
    if !first.kind.is_loader() {
        return None;
    }
    let has = first.opencl_version?;
    let of_probe = context
        .platforms()
        .filter(|platform| !platform.devices.is_empty())
        .filter_map(|platform| {
            let [major, minor] = *text::version_numbers(&platform.version).first_chunk()?;
            Some((&platform.name, (major, minor)))
        });
    let reached = context
        .known_drivers()
        .filter(|(installed, _)| installed.driver.reached);
    let of_rules = reached.filter_map(|(_, stack)| Some((&stack.name, stack.opencl_version?)));
    // The table of functions ends at 3.0, so nothing newer can be told from it.
    let (platform, offered) = of_probe
        .chain(of_rules)
        .find(|(_, version)| has < (*version).min((3, 0)))?;
    let dotted = |(major, minor): (u32, u32)| format!("{major}.{minor}");
    Some(loader::outdated(
        Some(first),
        &dotted(has),
        Some(platform),
        &dotted(offered),
    ))
}

/// What programs that were built against another `libOpenCL` will meet.
fn foreign_programs(context: &Context, first: &Identity) -> Option<Fault> {
    if context.facts.linker.libc != Libc::Glibc
        || context.software.app.is_some()
        || first.kind == LoaderKind::Stub
    {
        return None;
    } else if path::name(&first.path) != SONAME {
        return Some(loader::link_name_missing(
            &context.advisor,
            SONAME,
            NameUser::ForeignPrograms(&first.path),
        ));
    }
    if first.has_symbol_versions {
        return None;
    }
    Some(symbols::unversioned(None, &first.path))
}

pub fn check(context: &Context) -> Vec<Fault> {
    let loader = &context.software.loader;
    let mut faults = Vec::new();
    let closure = &loader.closure;
    let linking = Linking {
        context,
        user: Dependent::Loader,
        closure,
        driver: None,
        skipped: Vec::new(),
    };
    if let Some(root) = closure
        .root()
        .filter(|root| root.path.is_none() && !context.facts.is_out_of_reach(root))
    {
        faults.extend(if root.rejected().is_some() {
            linking.unusable(0)
        } else {
            Some(missing(context, root))
        });
    }
    // A vendor's own library is judged as the driver that it is.
    if loader.kind() != Some(LoaderKind::VendorDirect) {
        faults.extend(linking.check());
    }
    let Some(first) = &loader.identity else {
        return faults;
    };
    let Some(_) = closure.path() else {
        return faults;
    };
    faults.extend(
        shadowed(context, first)
            .into_iter()
            .chain(link_name(context, first)),
    );
    if let Some(fault) = context
        .passed_by()
        .map(|direct| loader::own_loader_hides(first, direct))
    {
        let has_driver = context.drivers().any(|installed| installed.driver.reached);
        faults.push(if has_driver {
            fault.at_most(Severity::Warning)
        } else {
            fault.stopping_all()
        });
    }
    faults.extend(outdated(context, first));
    if faults.iter().all(|fault| !fault.stops_all()) {
        faults.extend(foreign_programs(context, first));
    }
    faults
}

fn is_seen_by(active: &ActiveLoader, name: &str) -> bool {
    active
        .sees
        .iter()
        .any(|seen| path::name(seen) == path::name(name))
}

fn of_active(context: &Context, active: &ActiveLoader) -> Option<Fault> {
    let own = &active.identity;
    let system = context.software.loader.identity.as_ref();
    let reached = context
        .drivers()
        .filter(|installed| installed.driver.reached);

    let mut unseen = reached
        .clone()
        .filter(|installed| !is_seen_by(active, &installed.driver.name));
    let fault = match (
        system,
        unseen.find_map(|installed| installed.driver.icd_file()),
    ) {
        (Some(system), _) if system.real_path == own.real_path => return None,
        (Some(system), _) if system.kind == LoaderKind::VendorDirect && active.sees.is_empty() => {
            loader::own_loader_hides(own, system)
        }
        (_, Some(file)) if path::parent(file) != own.directory() => {
            registration::looks_elsewhere(&context.advisor, own.directory(), Some((own, file)))
        }
        _ => {
            if reached.count() == 0 && !active.sees.is_empty() {
                registration::sees_more(active)
            } else {
                return None;
            }
        }
    };
    Some(registration::of_environment(fault, active).at_most(Severity::Warning))
}

/// The loaders of the active environment, where they see other drivers than the system's does.
pub fn environments(context: &Context) -> Vec<Fault> {
    context
        .software
        .active_loaders
        .iter()
        .filter_map(|active| of_active(context, active))
        .collect()
}
