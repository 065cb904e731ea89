//! From what a fault blocks to how serious it is. The same fault is an error on a board that needs the driver, and
//! a warning on one that has no such GPU and another driver that works.

use crate::catalog::{hardware::NO_OPENCL_HARDWARE, unchecked::NOT_CHECKED};
use crate::checks::hardware::Usability;
use crate::checks::{Context, Draft, Impact, Installed};
use crate::finding::Severity::{self, Error, Note, Warning};
use crate::finding::{Finding, Symptom};

/// How much the machine needs a driver, most first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Need {
    /// A GPU that this driver is for is there, and no other driver serves it.
    GpuWaits,
    Unknown,
    Cpu,
    /// There is no such GPU, or another driver serves it.
    None,
}

/// All that the severity of a driver's faults depends on.
#[derive(Clone, Copy, Debug)]
struct Standing {
    need: Need,
    /// No device works, and this driver is among the best hopes for one.
    is_last_resort: bool,
    /// It is a GPU vendor's driver that someone has installed, and a CPU does its work.
    is_idle: bool,
    /// The loader does not get to it.
    is_unreached: bool,
    /// A missing node or module means something here, which it does not in an image.
    has_hardware: bool,
}

impl Standing {
    fn severity(self, impact: Impact) -> Severity {
        let (files, unreached, access) = match self.need {
            _ if self.is_last_resort => (Error, Error, Error),
            Need::GpuWaits => (Error, Error, Error),
            Need::Unknown if self.is_idle => (Error, Warning, Warning),
            Need::Unknown => (Error, Warning, Note),
            Need::None if self.is_idle => (Warning, Warning, Warning),
            Need::Cpu | Need::None => (Warning, Note, Note),
        };
        let own = match impact {
            Impact::Files(_) => files,
            Impact::Unreached(_) => unreached,
            Impact::Access(_) if self.has_hardware => access,
            Impact::Access(_) => Note,
            Impact::Everything | Impact::Stated => Error,
        };
        // What is wrong inside a driver matters no more than that the loader does not reach it.
        if self.is_unreached { own.at_most(unreached) } else { own }
    }
}

fn need(context: &Context, usability: &Usability, installed: Installed) -> Need {
    if !context.facts.judges_hardware() {
        return Need::Unknown;
    } else if installed.is_cpu_only() {
        return Need::Cpu;
    }
    let mut chips = context.chips.clone();
    chips.retain(|chip| installed.stack.map_or(!chip.rule.stacks.is_empty(), |stack| chip.accepts(stack)));
    // A node shows a GPU that the rules do not know. So does a device, even one that is listed only after a fix.
    let (of_nodes, behind) = (installed.driver.stack_of_nodes(), context.behind_fixes());
    let has_unserved_node = installed.stack.or(of_nodes.as_ref()).is_some_and(|stack| {
        let mut nodes = stack.required_nodes().take(1).flat_map(|rule| context.facts.nodes.matching(stack, rule));
        nodes.any(|node| node.file.is_ok() || node.in_kernel.is_some())
            && !context.drivers().any(|other| usability.is_sound[other.id.0] && other.is_of(stack))
    });
    let is_working = |name: &str| context.devices().any(|device| device.is_sound() && device.info.name == name);
    let mut devices = behind.as_ref().unwrap_or(context).devices_of(installed);
    let has_unserved_device = devices.any(|device| !device.is_cpu() && !is_working(&device.info.name));
    if chips.iter().any(|chip| !usability.serves(context, chip))
        || chips.is_empty() && (has_unserved_node || has_unserved_device)
    {
        Need::GpuWaits
    } else if !context.facts.hardware.visible {
        Need::Unknown
    } else if !usability.any_device && installed.stack.is_some_and(|stack| stack.can_use_cpu()) {
        Need::Cpu
    } else {
        Need::None
    }
}

/// By driver.
fn standings(context: &Context, usability: &Usability, drafts: &[Draft]) -> Vec<Standing> {
    let needs: Vec<Need> = context.drivers().map(|installed| need(context, usability, installed)).collect();
    // A driver that merely lies on the disk, while another was meant, is nobody's hope.
    let has_meant =
        context.drivers().any(|installed| !installed.is_unregistered() && installed.driver.file().is_some());
    let is_spare = |installed: Installed| has_meant && installed.is_unregistered();
    let any_is_needed = context.drivers().any(|installed| needs[installed.id.0] != Need::None && !is_spare(installed));
    let mut sound = context.drivers().filter(|installed| usability.is_sound[installed.id.0]);
    let cpu_does_the_work = match context.probe() {
        Some(_) => context.has_only_cpu(),
        None => usability.any_device && sound.all(Installed::is_cpu_only),
    };
    let standing = |(installed, need): (Installed, &Need)| Standing {
        need: *need,
        is_last_resort: !usability.any_device && !is_spare(installed) && (*need != Need::None || !any_is_needed),
        is_idle: cpu_does_the_work
            && installed.is_gpu_only()
            && !installed.is_unregistered()
            && installed.stack.is_some_and(|stack| !stack.bundled),
        is_unreached: drafts.iter().any(|draft| draft.impact == Impact::Unreached(installed.id)),
        has_hardware: context.facts.judges_hardware(),
    };
    context.drivers().zip(&needs).map(standing).collect()
}

/// Settles each severity, and puts the findings that matter most first.
pub fn grade(context: &Context, usability: &Usability, drafts: Vec<Draft>) -> Vec<Finding> {
    let standings = standings(context, usability, &drafts);
    let mut graded: Vec<(Need, Finding)> = Vec::new();
    for Draft { mut finding, impact, driver, .. } in drafts {
        finding.blocks = finding.blocks.or(driver.map(|id| context.driver(id).driver.key().to_owned()));
        let standing = impact.driver().map(|id| standings[id.0]);
        finding.severity = finding.severity.at_most(standing.map_or(Error, |standing| standing.severity(impact)));
        if usability.any_device && finding.symptom == Some(Symptom::NoPlatforms) {
            finding.symptom = Some(Symptom::OnePlatformMissing);
        }
        graded.push((standing.map_or(Need::GpuWaits, |standing| standing.need), finding));
    }
    graded.sort_by_key(|(need, it)| (it.kind != &NO_OPENCL_HARDWARE, it.kind == &NOT_CHECKED, *need, it.kind.stage));
    // One cause can block several drivers. It is said once, as seriously as it is for any of them.
    let (mut findings, mut positions) = (Vec::<Finding>::new(), std::collections::HashMap::new());
    for (_, finding) in graded {
        let key = (finding.kind, finding.subject.clone(), finding.summary.clone());
        let position = *positions.entry(key).or_insert(findings.len());
        match findings.get_mut(position) {
            Some(known) => known.severity = known.severity.min(finding.severity),
            None => findings.push(finding),
        }
    }
    findings
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::DriverId;

    const ON_A_BOARD: Standing = Standing {
        need: Need::GpuWaits,
        is_last_resort: false,
        is_idle: false,
        is_unreached: false,
        has_hardware: true,
    };

    /// For a fault of the files, of registration and of access.
    fn severities(standing: Standing) -> [Severity; 3] {
        [Impact::Files, Impact::Unreached, Impact::Access].map(|impact| standing.severity(impact(DriverId(0))))
    }

    #[test]
    fn every_fault_of_the_driver_that_a_gpu_waits_for_is_an_error() {
        assert_eq!(severities(ON_A_BOARD), [Error; 3]);
    }

    #[test]
    fn a_driver_that_is_not_needed_gets_at_most_a_warning() {
        for need in [Need::Cpu, Need::None] {
            assert_eq!(severities(Standing { need, ..ON_A_BOARD }), [Warning, Note, Note]);
        }
    }

    #[test]
    fn with_nothing_else_to_hope_for_any_driver_counts() {
        assert_eq!(severities(Standing { need: Need::None, is_last_resort: true, ..ON_A_BOARD }), [Error; 3]);
    }

    #[test]
    fn in_an_image_broken_files_are_errors_and_a_missing_node_never_is() {
        let image = Standing { need: Need::Unknown, has_hardware: false, ..ON_A_BOARD };
        assert_eq!(severities(image), [Error, Warning, Note]);
        assert_eq!(severities(Standing { is_last_resort: true, ..image }), [Error, Error, Note]);
    }

    #[test]
    fn a_fault_inside_a_driver_counts_no_more_than_its_not_being_registered() {
        let unreached = Standing { is_unreached: true, ..ON_A_BOARD };
        assert_eq!(severities(unreached), [Error; 3]);
        assert_eq!(severities(Standing { need: Need::Unknown, ..unreached }), [Warning, Warning, Note]);
        assert_eq!(severities(Standing { need: Need::None, ..unreached }), [Note; 3]);
    }
}
