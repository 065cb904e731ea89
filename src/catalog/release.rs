//! Findings on a driver whose release does not serve the GPU.

use crate::advice::Advisor;
use crate::finding::{Fault, Fix, Kind, Source, StageName, Subject};
use crate::releases::{Misfit, Release, Unit};
use crate::rules::{Generation, Stack};

pub const UNSUITED: Kind = Kind {
    id: "driver-release-unsuited",
    stage: StageName::Driver,
    title: "This release of the driver does not serve the GPU",
    explanation: "A driver knows only the GPUs of its time. A release that is older than the GPU \
        loads without an error, and lists no device. So does a release that has dropped the GPU. \
        A distribution's package is often too old for a new PC.",
    example: "release 22.43.24595.41 of the Intel driver is too old for the Meteor Lake GPU \
        (8086:7d55), which needs 22.53 or later",
    usual_fix: "Install a release that serves the GPU. In a container, change the image.",
};

fn with_remark(fault: Fault, generation: &Generation) -> Fault {
    fault.statements(Source::Rules, &generation.remark)
}

pub fn unsuited(
    advisor: &Advisor,
    stack: &Stack,
    release: &Release,
    unit: &Unit,
    (generation, misfit): (&Generation, Misfit),
) -> Fault {
    let gpu = unit.describe(stack);
    let first = generation.first.as_deref().unwrap_or("");
    let edition = release.edition.as_deref().unwrap_or("");
    let driver = format!("release {} of the {} driver", release.number, stack.name);
    let summary = match misfit {
        Misfit::TooOld => {
            format!("{driver} is too old for the {gpu}, which needs {first} or later")
        }
        Misfit::TooNew => format!("{driver} no longer serves the {gpu}"),
        Misfit::OtherEdition => format!("{driver} is a {edition} build, and not for the {gpu}"),
    };
    let wanted = match (misfit, &generation.edition, &generation.last) {
        (Misfit::TooOld, ..) => format!("Install its newest release. {first} is the least."),
        (Misfit::TooNew, Some(edition), _) => format!("Install its {edition} packages."),
        (Misfit::TooNew, None, Some(last)) => format!("Install release {last} or an earlier one."),
        _ => "Install its usual packages.".to_owned(),
    };
    let obtain = stack.obtain.as_deref().unwrap_or("");
    let other_package = advisor.install_stack(stack).filter(|fix| {
        let install = fix.install();
        install.is_some_and(|install| !install.reinstall) && misfit != Misfit::TooOld
    });
    let fault = UNSUITED
        .about_name(&stack.name, summary)
        .culprits([&release.source, &gpu].map(|name| Subject::Name(name.clone())))
        .of_stack(stack)
        .likely_if(generation.likely)
        .evidence(Source::at(&release.source), &release.number);
    with_remark(fault, generation)
        .evidence(Source::Label("source"), &generation.source)
        .fixes(other_package.map(Fix::into_manual))
        .advice(format!("{wanted} {obtain}").trim())
}

/// `fault` says that the driver offers nothing.
pub fn suspected(fault: Fault, stack: &Stack, release: Option<&Release>, unit: &Unit) -> Fault {
    let driver = match release {
        Some(release) => format!("release {} of the {} driver", release.number, stack.name),
        None => format!("this release of the {} driver", stack.name),
    };
    let statement = format!(
        "the device node opens, so {driver} may not serve the {}",
        unit.describe(stack)
    );
    let mut fault = fault.evidence(Source::Label("first suspect"), statement);
    for generation in unit.generations(stack) {
        fault = with_remark(fault, generation);
    }
    let obtain = stack.obtain.as_deref().unwrap_or("");
    fault.advice(format!("Try a release that is newer than the GPU. {obtain}").trim())
}
