//! What a driver needs once it is loaded: run-time parts and a kernel cache. The platform is listed
//! without them, so `clinfo -l` looks healthy.

use super::linking::Linking;
use super::{Context, Installed};
use crate::catalog::linking::Dependent;
use crate::catalog::runtime;
use crate::catalog::unchecked::{Unchecked, not_checked};
use crate::facts::cache::CacheFault;
use crate::facts::investigation::Reach;
use crate::facts::parts::Part;
use crate::finding::Disproof;
use crate::finding::Fault;
use crate::finding::Severity;
use crate::rules::{PartRule, Purpose, Stack};
use crate::{path, text};

/// Why a part that is there does not load.
fn linking(context: &Context, installed: Installed, part: &Part) -> Vec<Fault> {
    let Some(closure) = &part.closure else {
        return Vec::new();
    };
    let parts = &installed.driver.parts;
    // One plug-in may need another, which the driver has loaded by then or which is reported by
    // itself.
    let siblings = parts
        .iter()
        .flat_map(|other| other.path.iter().chain(&other.sought))
        .map(|file| path::name(file));
    let earlier = parts
        .iter()
        .take_while(|other| !std::ptr::eq(*other, part))
        .flat_map(|other| &other.closure);
    let lacking = earlier
        .chain([&installed.driver.closure])
        .flat_map(|closure| closure.missing());
    let skipped = lacking
        .map(|(_, library)| library.name.as_str())
        .chain(siblings)
        .collect();
    let rule = rule_of(installed, part);
    let user = Dependent::Part(
        rule.as_ref().map_or(&part.name, PartRule::label),
        installed.name(),
    );
    let linking = Linking {
        context,
        user,
        closure,
        driver: Some(installed.id),
        skipped,
    };
    let is_reached = closure
        .root()
        .is_some_and(|root| !context.facts.is_out_of_reach(root));
    let faults = if is_reached {
        linking.unusable(0)
    } else {
        None
    }
    .into_iter()
    .chain(linking.check());
    faults
        .map(|fault| {
            if fault.driver().is_some() {
                fault.blocking(Reach::Kernel)
            } else {
                fault
            }
        })
        .collect()
}

/// The rule that lists a part, or one made from what was discovered of it.
fn rule_of(installed: Installed, part: &Part) -> Option<PartRule> {
    let Some(discovered) = part.discovered else {
        return installed
            .stack?
            .parts
            .iter()
            .find(|rule| rule.name == part.name)
            .cloned();
    };
    let needed_for = if discovered.is_for_devices {
        Purpose::Devices
    } else {
        Purpose::Kernels
    };
    Some(PartRule {
        name: part.name.clone(),
        needed_for,
        ..PartRule::default()
    })
}

fn is_for_a_present_gpu(context: &Context, rule: &PartRule) -> bool {
    let mut bound = context.chips.iter().filter_map(|chip| chip.kernel_driver());
    let has_driver = bound.any(|driver| rule.kernel_drivers.iter().any(|own| own == driver));
    let mut ids = context.advisor.units.iter().filter_map(|unit| unit.pci);
    let has_id = ids.any(|id| rule.pci.iter().any(|own| text::glob_matches(own, id)));
    (has_driver || rule.kernel_drivers.is_empty()) && (has_id || rule.pci.is_empty())
}

fn missing(context: &Context, installed: Installed, part: &Part) -> Option<Fault> {
    let rule = &rule_of(installed, part)?;
    if !is_for_a_present_gpu(context, rule) {
        return None;
    }
    let library = part.closure.as_ref().and_then(|closure| closure.root());
    let is_there = library.is_some_and(|library| {
        library.rejected().is_some() || context.facts.is_out_of_reach(library)
    });
    // A build that never names a part has no use for its files. A library may be named by another
    // one.
    let may_be_needed = part.is_mentioned
        || library.is_some()
            && !context
                .devices_of(installed)
                .any(|device| device.is_sound());
    // Some builds link a part, and it is then missed as a dependency.
    let is_linked = installed
        .driver
        .closure
        .missing()
        .any(|(_, library)| part.sought.contains(&library.name));
    if part.path.is_some() || part.is_unknown || is_there || is_linked || !may_be_needed {
        return None;
    }
    let fault = runtime::part_missing(&context.advisor, installed.name(), rule, part);
    let step = match rule.needed_for {
        Purpose::Platform | Purpose::Devices if part.is_mentioned => Reach::SoundDevice,
        Purpose::Kernels if part.is_mentioned => Reach::Kernel,
        _ => return Some(fault.at_most(Severity::Note)),
    };
    Some(fault.stopping(installed.id).blocking(step))
}

fn cache(context: &Context, installed: Installed, stack: &Stack) -> Option<Fault> {
    let cache = installed.driver.cache.as_ref()?;
    let fault = runtime::cache_unusable(&context.advisor, stack, cache, cache.fault?);
    // An image is often started as another user, or with a volume over the directory.
    if context.facts.target.is_archive() {
        return Some(fault.at_most(Severity::Warning).likely());
    }
    if matches!(
        cache.fault,
        Some(CacheFault::ForeignEntry | CacheFault::EmptyEntry)
    ) {
        return Some(fault);
    }
    // The probe builds in a cache of its own.
    Some(fault.stopping(installed.id).disproved_by(Disproof::Nothing))
}

pub fn check(context: &Context) -> Vec<Fault> {
    let mut faults = Vec::new();
    for installed in context
        .drivers()
        .filter(|installed| installed.driver.file().is_some())
    {
        for part in &installed.driver.parts {
            for mut fault in linking(context, installed, part)
                .into_iter()
                .chain(missing(context, installed, part))
            {
                if let Some(discovered) = part.discovered {
                    fault = runtime::on_basis(fault, discovered.basis);
                }
                faults.push(fault);
            }
        }
        faults.extend(
            installed
                .stack
                .and_then(|stack| cache(context, installed, stack)),
        );
        if installed.stack.is_none()
            && let names @ [_, ..] = &installed.driver.absent_libraries[..]
        {
            faults.push(not_checked(&Unchecked::NamedLibraries(
                installed.file(),
                names,
            )));
        }
    }
    faults
}
