//! What the facts say to the `[[problem]]` rules. An old report has only the files and variables that were then of
//! interest.

use crate::checks::Context;
use crate::finding::Source;
use crate::problems::Situation;
use crate::text;

pub fn of(context: &Context) -> Situation {
    let (facts, mut known) = (context.facts, Situation::default());
    for (installed, stack) in context.known_drivers() {
        let devices = Vec::from_iter(context.devices_of(installed));
        let versions = devices.iter().map(|device| device.info.driver_version.clone());
        let versions = installed.driver.version.clone().into_iter().chain(versions).chain([String::new()]);
        known.stacks.extend(versions.map(|version| (stack.id.to_string(), version)));
        known.working.extend(devices.iter().any(|it| it.is_sound() && !it.is_cpu()).then(|| stack.id.to_string()));
    }
    let soc = facts.hardware.soc(context.rules).map(|(soc, _)| &soc.id);
    known.chips.extend(context.chips.iter().map(|chip| &chip.rule.id).chain(soc).map(ToString::to_string));
    let closures = context.drivers().flat_map(|installed| installed.driver.closures());
    known.files.extend(closures.flat_map(|closure| &closure.libraries).filter_map(|library| library.path.clone()));
    known.files.extend(facts.hardware.markers.iter().cloned());
    known.files.extend(context.software.registry.files.iter().map(|file| file.path.clone()));
    known.files.extend(facts.nodes.found.iter().filter(|node| node.file.is_ok()).map(|node| node.path.clone()));
    let lines = context.printed().map(|(source, line): (Source, &str)| (source, text::shorten(line.trim(), 300)));
    Situation {
        packages: facts.packages.clone().into_iter().collect(),
        kernel: facts.system.kernel.clone(),
        kernel_drivers: facts.hardware.devices.iter().filter_map(|device| device.driver.clone()).collect(),
        variables: facts.environment.clone().into_iter().collect(),
        lines: lines.collect(),
        in_container: context.advisor.is_in_container(),
        is_android: facts.is_android(),
        is_proven: context.devices().any(|device| device.is_sound() && !device.is_cpu()),
        ..known
    }
}
