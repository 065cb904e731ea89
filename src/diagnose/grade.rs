//! Pass 5: from what a fault blocks to how serious it is. The same fault is an error on a board
//! that needs the driver, and a warning on one that has no such GPU and another driver that works.

use super::link;
use crate::catalog::{hardware::NO_OPENCL_HARDWARE, unchecked::NOT_CHECKED};
use crate::checks::hardware::Usability;
use crate::checks::{Context, Installed, requirement};
use crate::facts::driver::Origin;
use crate::facts::investigation::Reach;
use crate::finding::Severity::{self, Error, Note, Warning};
use crate::finding::{Demand, Fault, Graded, Party, Scope, Symptom};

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
struct DriverNeed {
    need: Need,
    /// No device works, and this driver is among the best hopes for one.
    is_last_resort: bool,
    /// It is a GPU vendor's driver that someone has installed, and a CPU does its work.
    is_idle: bool,
    /// A variable names it, so the user wants it.
    is_named: bool,
    /// The loader does not get to it.
    is_unreached: bool,
    /// A missing node or module means something here, which it does not in an image.
    has_hardware: bool,
}

impl DriverNeed {
    /// For a fault that stops the driver, or its GPU.
    fn severity(self, fault: &Fault) -> Severity {
        let need = if self.is_last_resort {
            Need::GpuWaits
        } else {
            self.need
        };
        let (files, unreached, access) = match need {
            Need::GpuWaits => (Error, Error, Error),
            Need::Unknown if self.is_idle => (Error, Warning, Warning),
            Need::Unknown => (Error, Warning, Note),
            Need::None if self.is_idle => (Warning, Warning, Warning),
            Need::Cpu | Need::None if self.is_named => (Warning, Warning, Note),
            Need::Cpu | Need::None => (Warning, Note, Note),
        };
        let own = match (fault.scope, fault.blocks) {
            (Scope::Gpu, _) if self.has_hardware => access,
            (Scope::Gpu, _) => Note,
            (_, Some(Reach::Registered)) => unreached,
            _ => files,
        };
        // What is wrong inside a driver matters no more than that the loader does not reach it.
        if self.is_unreached {
            own.at_most(unreached)
        } else {
            own
        }
    }
}

fn has_working_device(context: &Context, name: &str) -> bool {
    context
        .devices()
        .any(|device| device.is_sound() && device.info.name == name)
}

fn need(context: &Context, usability: &Usability, installed: Installed) -> Need {
    if !context.facts.judges_hardware() {
        return Need::Unknown;
    } else if installed.is_cpu_only() {
        return Need::Cpu;
    }
    let mut chips = context.chips.clone();
    chips.retain(|chip| {
        let by_rule = installed.stack.map(|stack| chip.accepts(stack));
        by_rule.unwrap_or(!chip.rule.stacks.is_empty()) || context.lists_gpu_of(installed, chip)
    });
    // A node shows a GPU that the rules do not know. So does a device, even one that is listed only
    // after a fix.
    let of_nodes = installed.driver.stack_of_nodes();
    let behind = context.behind_fixes();
    let has_unserved_node = installed.stack.or(of_nodes.as_ref()).is_some_and(|stack| {
        let mut nodes = stack
            .required_nodes()
            .take(1)
            .flat_map(|rule| context.facts.nodes.matching(stack, rule));
        nodes.any(|node| node.file.is_ok() || node.in_kernel.is_some())
            && !context
                .drivers()
                .any(|other| usability.is_sound[other.id.0] && other.is_of(stack))
    });

    let mut devices = behind.as_ref().unwrap_or(context).devices_of(installed);
    let has_unserved_device =
        devices.any(|device| !device.is_cpu() && !has_working_device(context, &device.info.name));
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
fn driver_needs(context: &Context, usability: &Usability, faults: &[Fault]) -> Vec<DriverNeed> {
    let needs: Vec<Need> = context
        .drivers()
        .map(|installed| need(context, usability, installed))
        .collect();
    // A driver that merely lies on the disk, while another was meant, is nobody's hope.
    let has_meant = context
        .drivers()
        .any(|installed| !installed.is_unregistered() && installed.driver.file().is_some());
    let is_spare = |installed: Installed| has_meant && installed.is_unregistered();
    let any_is_needed = context
        .drivers()
        .any(|installed| needs[installed.id.0] != Need::None && !is_spare(installed));
    let mut sound = context
        .drivers()
        .filter(|installed| usability.is_sound[installed.id.0]);
    let cpu_does_the_work = match context.probe() {
        Some(_) => context.has_only_cpu(),
        None => usability.any_device && sound.all(Installed::is_cpu_only),
    };

    // With the loader mended, that driver would do.
    let has_waiting_driver =
        faults.iter().any(Fault::stops_all) && usability.is_sound.contains(&true);

    context
        .drivers()
        .zip(&needs)
        .map(|(installed, need): (Installed, &Need)| DriverNeed {
            need: *need,
            is_last_resort: !usability.any_device
                && !has_waiting_driver
                && !is_spare(installed)
                && (*need != Need::None || !any_is_needed),
            is_idle: cpu_does_the_work
                && installed.is_gpu_only()
                && !installed.is_unregistered()
                && installed.stack.is_some_and(|stack| !stack.bundled),
            is_named: matches!(installed.driver.origin, Origin::Variable(_)),
            is_unreached: faults.iter().any(|fault| {
                fault.stopped_driver() == Some(installed.id)
                    && fault.blocks == Some(Reach::Registered)
            }),
            has_hardware: context.facts.judges_hardware(),
        })
        .collect()
}

/// What the severity of a fault depends on, beside the fault. A paste shows none of this, and has
/// the default.
#[derive(Default)]
pub struct Scale {
    /// By driver.
    driver_needs: Vec<DriverNeed>,
    pub any_device: bool,
    /// The watched program was seen to get a device, whatever the files promise.
    pub program_had_context: bool,
    /// Where kernels run only on a CPU: what could have given a GPU.
    absent_gpu: Option<Demand>,
}

impl Scale {
    pub fn of(context: &Context, usability: &Usability, faults: &[Fault]) -> Self {
        let has_only_cpu = usability.ran_a_kernel && context.has_only_cpu();
        let calls = context
            .facts
            .run
            .as_ref()
            .and_then(|run| run.calls.as_ref());
        Self {
            program_had_context: calls.is_some_and(|calls| calls.has_context()),
            driver_needs: driver_needs(context, usability, faults),
            any_device: usability.any_device,
            absent_gpu: if has_only_cpu {
                Some(requirement::gpu(context))
            } else {
                None
            },
        }
    }

    /// The severity of a fault by itself, whatever the user or the program asks for.
    pub fn weigh(&self, fault: &Fault) -> Severity {
        match fault.stopped_driver() {
            Some(driver) => fault
                .ceiling
                .at_most(self.driver_needs[driver.0].severity(fault)),
            None => fault.ceiling,
        }
    }

    /// Puts the faults that matter most first. What the checks found comes before what follows from
    /// it.
    pub fn sort(&self, faults: &mut [Fault]) {
        faults.sort_by_key(|fault| {
            if !fault.is_checked() {
                return (true, fault.kind == &NOT_CHECKED, true, Need::GpuWaits, None);
            }
            let need = fault
                .stopped_driver()
                .map_or(Need::GpuWaits, |driver| self.driver_needs[driver.0].need);
            (
                fault.kind != &NO_OPENCL_HARDWARE,
                fault.kind == &NOT_CHECKED,
                false,
                need,
                Some(fault.kind.stage),
            )
        });
    }
}

/// The one place where a severity is settled.
pub fn grade(faults: Vec<Fault>, scale: &Scale, ignored: &[String]) -> Vec<Graded> {
    let gpu_reason = scale
        .absent_gpu
        .as_ref()
        .and_then(|gpu| link::reason_for(gpu, &faults, scale));
    let mut graded = Vec::new();
    for mut fault in faults {
        let unignored = if fault.blocks_demand {
            Error
        } else {
            scale.weigh(&fault)
        };
        let severity = if ignored.iter().any(|id| id == fault.kind.id) {
            Note
        } else {
            unignored
        };
        if scale.any_device && fault.symptom == Some(Symptom::NoPlatforms) {
            fault.symptom = Some(Symptom::OnePlatformMissing);
        }
        graded.push(Graded {
            fault,
            severity,
            unignored,
            keeps_gpu_away: false,
        });
    }
    // A program that fails does not run on the CPU either.
    let program_fails = graded
        .iter()
        .any(|fault| fault.is_error() && fault.party == Party::Program);
    if let Some(reason) = gpu_reason.filter(|_| !program_fails) {
        graded[reason].keeps_gpu_away = true;
    }
    graded
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::finding::DriverId;

    const ON_A_BOARD: DriverNeed = DriverNeed {
        need: Need::GpuWaits,
        is_last_resort: false,
        is_idle: false,
        is_named: false,
        is_unreached: false,
        has_hardware: true,
    };

    /// For a fault of the files, of registration and of access.
    fn severities(driver_need: DriverNeed) -> [Severity; 3] {
        [Fault::stopping, Fault::hiding, Fault::stopping_gpu_of].map(|blocking| {
            driver_need.severity(&blocking(NOT_CHECKED.about_name("", ""), DriverId(0)))
        })
    }

    #[test]
    fn every_fault_of_the_driver_that_a_gpu_waits_for_is_an_error() {
        assert_eq!(severities(ON_A_BOARD), [Error; 3]);
    }

    #[test]
    fn a_driver_that_is_not_needed_gets_at_most_a_warning() {
        for need in [Need::Cpu, Need::None] {
            assert_eq!(
                severities(DriverNeed { need, ..ON_A_BOARD }),
                [Warning, Note, Note]
            );
        }
    }

    #[test]
    fn with_nothing_else_to_hope_for_any_driver_counts() {
        assert_eq!(
            severities(DriverNeed {
                need: Need::None,
                is_last_resort: true,
                ..ON_A_BOARD
            }),
            [Error; 3]
        );
    }

    #[test]
    fn in_an_image_broken_files_are_errors_and_a_missing_node_never_is() {
        let image = DriverNeed {
            need: Need::Unknown,
            has_hardware: false,
            ..ON_A_BOARD
        };
        assert_eq!(severities(image), [Error, Warning, Note]);
        assert_eq!(
            severities(DriverNeed {
                is_last_resort: true,
                ..image
            }),
            [Error, Error, Note]
        );
    }

    #[test]
    fn a_fault_inside_a_driver_counts_no_more_than_its_not_being_registered() {
        let unreached = DriverNeed {
            is_unreached: true,
            ..ON_A_BOARD
        };
        assert_eq!(severities(unreached), [Error; 3]);
        assert_eq!(
            severities(DriverNeed {
                need: Need::Unknown,
                ..unreached
            }),
            [Warning, Warning, Note]
        );
        assert_eq!(
            severities(DriverNeed {
                need: Need::None,
                ..unreached
            }),
            [Note; 3]
        );
    }
}
