//! The `[[problem]]` rules that hold for the facts. An old report has only the files and variables
//! that were then of interest.

use std::collections::BTreeSet;

use super::hardware::Usability;
use super::{Context, device, release};
use crate::finding::Fault;
use crate::probe::Device;
use crate::problems::{self, RuleInputs};
use crate::rules::Sign;
use crate::text;

fn is_working_gpu(device: &Device) -> bool {
    device.is_sound() && !device.is_cpu()
}

fn files(context: &Context) -> Vec<String> {
    let facts = context.facts;
    let closures = context
        .drivers()
        .flat_map(|installed| installed.driver.closures());
    let libraries = closures.flat_map(|closure| &closure.libraries);
    let mut files: Vec<String> = libraries
        .filter_map(|library| library.path.clone())
        .collect();
    files.extend(facts.hardware.markers.iter().cloned());
    files.extend(
        context
            .software
            .registry
            .files
            .iter()
            .map(|file| file.path.clone()),
    );
    files.extend(
        facts
            .nodes
            .found
            .iter()
            .filter(|node| node.file.is_ok())
            .map(|node| node.path.clone()),
    );
    files
}

fn signs(context: &Context) -> BTreeSet<Sign> {
    let facts = context.facts;
    let mut stacks = context.known_drivers().map(|(_, stack)| stack);
    let nodes_open = stacks.all(|stack| device::of_stack(context, stack).is_empty());
    let has_library = context
        .drivers()
        .any(|installed| installed.driver.file().is_some());
    let has_node = facts.nodes.found.iter().any(|node| node.file.is_ok());
    let user = facts.user.as_ref();
    let is_root = user.is_some_and(|user| user.credentials.uid == 0);
    let all = [
        (Sign::DriverLibrary, has_library),
        (
            Sign::DriverLoads,
            has_library
                && context
                    .drivers()
                    .all(|installed| installed.driver.closure.loads()),
        ),
        (Sign::IcdFile, !context.software.registry.files.is_empty()),
        (
            Sign::NodeOpens,
            nodes_open && (has_node || !context.advisor.is_in_container()),
        ),
        (Sign::NodeFails, !nodes_open),
        (Sign::Root, is_root),
        (Sign::OrdinaryUser, !is_root),
    ];
    all.into_iter()
        .filter(|(_, holds)| *holds)
        .map(|(sign, _)| sign)
        .collect()
}

fn inputs(context: &Context) -> RuleInputs {
    let facts = context.facts;
    let mut inputs = RuleInputs {
        packages: facts.packages.clone().into_iter().collect(),
        kernel: facts.system.kernel.clone(),
        kernel_drivers: facts
            .hardware
            .devices
            .iter()
            .filter_map(|device| device.driver.clone())
            .collect(),
        files: files(context),
        signs: signs(context),
        variables: facts.environment.clone().into_iter().collect(),
        lines: context.messages.lines.clone(),
        in_container: context.advisor.is_in_container(),
        is_android: facts.is_android(),
        is_proven: context.devices().any(is_working_gpu),
        program_failed: facts.run.as_ref().is_some_and(|run| run.has_failed()),
        ..RuleInputs::default()
    };
    for (installed, stack) in context.known_drivers() {
        let mut versions = Vec::from_iter(installed.driver.version.clone());
        versions.extend(
            context
                .devices_of(installed)
                .map(|device| device.info.driver_version.clone()),
        );
        versions.extend(release::of(context, installed).map(|release| release.number));
        versions.push(String::new());
        inputs.stacks.extend(
            versions
                .into_iter()
                .map(|version| (stack.id.to_string(), version)),
        );
        if context.devices_of(installed).any(is_working_gpu) {
            inputs.working.push(stack.id.to_string());
        }
    }
    let soc = facts.hardware.soc(context.rules).map(|(soc, _)| &soc.id);
    inputs.chips.extend(
        context
            .chips
            .iter()
            .map(|chip| &chip.rule.id)
            .chain(soc)
            .map(ToString::to_string),
    );
    inputs.lines.extend(
        context
            .printed()
            .map(|(source, line)| (source, text::shorten(line.trim(), 300))),
    );
    inputs
}

pub fn check(context: &Context, _: &Usability) -> Vec<Fault> {
    if !context.facts.is_about_opencl() {
        return Vec::new();
    }
    problems::faults(&inputs(context), context.rules)
}
