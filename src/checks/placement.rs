//! Where a change to files has to be made for it to last.

use super::context::Context;
use crate::examined::TargetKind;
use crate::facts::confinement::Runtime;
use crate::finding::{Finding, Fix, Place, Step};

fn in_dockerfile(fix: &Fix) -> Vec<Step> {
    let as_line = |step: &Step| match (step.place, step.text.strip_prefix("export ")) {
        (Place::Target, _) => Step::new(Place::Image, format!("RUN {}", step.text)),
        (Place::Environment, Some(assignment)) => Step::new(Place::Image, format!("ENV {assignment}")),
        _ => step.clone(),
    };
    fix.steps.iter().map(as_line).collect()
}

pub fn on_target(context: &Context) -> &'static str {
    match context.facts.target {
        _ if context.facts.is_android() => "on the device",
        TargetKind::Root => "on that system, as root",
        TargetKind::Image => "in the image, as root",
        _ if context.runtime().is_some_and(Runtime::has_host) => "in the container, as root",
        _ => "as root",
    }
}

pub fn adapt(context: &Context, finding: &mut Finding) {
    let facts = context.facts;
    let has_dockerfile = facts.target == TargetKind::Image || context.runtime().is_some_and(Runtime::uses_dockerfile);
    let changes_files = |fix: &Fix| fix.steps.iter().any(|step| step.place == Place::Target && step.action.is_some());
    // Android's system is always read-only; Termux's packages go elsewhere.
    if facts.system.is_immutable && !facts.is_android() {
        // Users, groups and nodes are not part of an image.
        for fix in
            finding.fixes.iter_mut().filter(|fix| changes_files(fix) && finding.kind != &super::device::PERMISSION)
        {
            let moved =
                |step: &Step| step.clone().at(if step.place == Place::Target { Place::Image } else { step.place });
            let steps = if has_dockerfile { in_dockerfile(fix) } else { fix.steps.iter().map(moved).collect() };
            *fix = Fix::manual(
                format!("{} The root file system is read-only, so make the change in its image.", fix.description),
                steps,
            );
        }
    } else if let Some(best) = finding.fixes.first().filter(|best| {
        has_dockerfile && (changes_files(best) || best.steps.iter().any(|step| step.text.starts_with("export ")))
    }) {
        let description =
            "A change to a container is lost with it. To keep it, add to the Dockerfile, where it runs as root:";
        finding.fixes.insert(1, Fix::manual(description, in_dockerfile(best)));
    }
}
