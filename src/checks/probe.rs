//! The probe's failures, as faults. `diagnose` makes evidence of those that a check has predicted.

use super::{Context, Installed, release};
use crate::catalog::linking::{self, Dependent, Unusable};
use crate::catalog::probe::{self, Culprit, Observation};
use crate::catalog::unchecked::{Unchecked, not_checked};
use crate::catalog::{error_codes, investigation};
use crate::facts::investigation::Reach;
use crate::finding::{Basis, Confirmation, Disproof, Fault, Scope, Severity};
use crate::probe::{Device, DeviceType, Failure, KernelResult, Platform, Probe, Refusal};

struct Failures<'f> {
    context: &'f Context<'f>,
    faults: Vec<Fault>,
}

fn seen(fault: Fault, output: &str) -> Observation<'_> {
    Observation {
        fault: Fault {
            is_open: true,
            ..fault
        },
        output,
        build_log: "",
    }
}

fn blaming(fault: Fault, installed: Option<Installed>) -> Fault {
    match installed {
        Some(installed) => fault.blaming(installed.id),
        None => fault,
    }
}

impl<'f> Failures<'f> {
    fn record(&mut self, seen: Observation) {
        let context = self.context;
        let installed = seen.fault.driver().map(|id| context.driver(id));
        let way_around = installed.and_then(|installed| context.way_around(installed));
        let confirmation = Confirmation {
            evidence: seen.as_evidence(),
            way_around,
        };
        // What a driver looks for in vain says nothing of why a GPU computes wrongly.
        let is_wrong_result = context.devices().any(|device| {
            matches!(device.kernel, KernelResult::WrongResult { .. })
                && seen.fault.subject.text() == device.info.name
        });
        let offers_nothing = seen.fault.scope == Scope::Gpu
            && [&probe::NO_DEVICES, &probe::REJECTED].contains(&seen.fault.kind);
        let mut fault = seen.unexplained(&context.advisor);
        if let Some(installed) = installed.filter(|_| offers_nothing && fault.fixes.is_empty()) {
            fault = release::with_suspicion(context, installed, fault);
        }
        if fault.is_open
            && !is_wrong_result
            && let Some(all) = &context.facts.investigation
            && let Some(watched) = all.watch_of(installed.map(|installed| installed.driver.key()))
        {
            fault = investigation::cause_unknown(fault, watched, all);
        }
        self.faults.push(
            fault
                .disproved_by(Disproof::AllDevices)
                .based_on(Basis::Probed(confirmation.into())),
        );
    }

    fn rejected(&mut self, installed: Installed<'f>, refusal: Option<&Refusal>, output: &str) {
        let finds_nothing = matches!(refusal, Some(Refusal::NoPlatform { .. }));
        let fault = probe::rejected(installed.name(), refusal);
        let fault = if finds_nothing {
            installed.without_device(fault)
        } else {
            fault.stopping(installed.id)
        };
        let mut seen = seen(fault, output);
        // The loader's other tests name their own cause.
        seen.fault.is_open =
            finds_nothing || matches!(refusal, None | Some(Refusal::CannotLoad { .. }));
        self.record(seen);
    }

    /// A failure before any kernel, which ends or stalls every program that lists the platforms.
    fn stops_all(
        &mut self,
        installed: Option<Installed<'f>>,
        failure: &Failure,
        output: &str,
        beside_another: bool,
    ) {
        let culprit = Culprit::Discovery {
            driver: installed.map(Installed::name),
            beside_another,
        };
        let fault = probe::failed(&self.context.advisor, culprit, failure);
        let way_around = installed.and_then(|installed| self.context.way_around(installed));
        let way_around =
            way_around.map(|fix| fix.manual_unless(!beside_another && !failure.is_busy()));
        if failure.is_busy() {
            return self
                .faults
                .push(seen(fault.fixes(way_around), output).unexplained(&self.context.advisor));
        }
        let fault = match installed {
            // In an image build, a GPU's driver may fail for want of the GPU.
            Some(gpu) if self.context.facts.no_hardware && gpu.is_gpu_only() => {
                fault.stopping_gpu_of(gpu.id)
            }
            _ => blaming(fault.fixes(way_around).stopping_all(), installed),
        };
        self.record(seen(fault, output));
    }

    /// What each driver did alone. Says whether that accounts for a failure of all together.
    fn trials(&mut self, probe: &Probe) -> bool {
        let context = self.context;
        let mut is_blamed = false;
        for installed in context.drivers() {
            let Some(trial) = context.trial(installed) else {
                continue;
            };
            is_blamed |= trial.failure.is_some() || trial.conflicts;
            match (&probe.failure, &trial.failure) {
                (Some(_), Some(alone)) => {
                    self.stops_all(Some(installed), alone, &trial.output, false)
                }
                (Some(together), None) if trial.conflicts => {
                    self.stops_all(Some(installed), together, &probe.output, true)
                }
                (None, Some(alone)) => {
                    let fault =
                        probe::failed(&context.advisor, Culprit::Driver(installed.name()), alone);
                    self.record(seen(fault.stopping(installed.id), &trial.output));
                }
                (Some(_), None) if trial.refusal.is_none() => {}
                (_, None) => {
                    if !context.has_platform(installed) {
                        self.rejected(installed, trial.refusal.as_ref(), &trial.output);
                    }
                }
            }
        }
        is_blamed
    }

    fn discovery(&mut self, probe: &Probe) {
        let context = self.context;
        let is_blamed = self.trials(probe);
        match (&probe.failure, context.direct_driver(), &probe.refusal) {
            (Some(failure), direct, _) if !is_blamed => {
                self.stops_all(direct, failure, &probe.output, false)
            }
            (None, Some(direct), refusal) if probe.platforms.is_empty() => {
                let no_platform = Refusal::NoPlatform {
                    status: probe.status,
                };
                self.rejected(
                    direct,
                    refusal.as_ref().or(Some(&no_platform)),
                    &probe.output,
                );
            }
            (
                _,
                _,
                Some(
                    Refusal::CannotLoad { dlerror: reason }
                    | Refusal::LacksFunction { name: reason },
                ),
            ) => {
                let reported = Unusable::Reported(&context.icd_loader.path, reason);
                let fault = linking::unusable(&context.advisor, Dependent::Loader, reported);
                self.record(seen(fault.stopping_all(), &probe.output));
            }
            _ => {}
        }
    }

    fn no_devices(&mut self, probe: &Probe, installed: Option<Installed<'f>>, platform: &Platform) {
        let is_plain = [0, error_codes::DEVICE_NOT_FOUND].contains(&platform.status);
        let failed = if is_plain {
            None
        } else {
            Some(("clGetDeviceIDs", platform.status))
        };
        let fault = probe::no_devices(Some(&platform.name), installed.map(Installed::name), failed);
        let has_other_device = self.context.devices().next().is_some();
        let fault = match installed {
            Some(installed) => installed.without_device(fault),
            None if has_other_device => fault.blocking(Reach::Device).at_most(Severity::Note),
            None => fault.blocking(Reach::Device),
        };
        // With one platform, what was printed during discovery is its own.
        let output = if probe.platforms.len() == 1 {
            probe.output.clone()
        } else {
            String::new()
        } + &platform.output;
        self.record(seen(fault, &output));
    }

    /// Whether another device of its kind, or a better one, works.
    fn is_covered(&self, device: &Device) -> bool {
        let mut working = self
            .context
            .devices()
            .filter(|other| other.kernel == KernelResult::Passed);
        working.any(|other| {
            device.is_cpu()
                || other.info.name == device.info.name && other.info.device_type == DeviceType::Gpu
        })
    }

    fn device(&mut self, installed: Option<Installed<'f>>, platform: &Platform, device: &Device) {
        let advisor = &self.context.advisor;
        let name = &probe::device_name(&device.info.name, &platform.name);
        // Mesa has two drivers that list one GPU under one name.
        let devices = self.context.devices();
        let namesakes = devices.filter(|other| other.info.name == device.info.name);
        let driver = installed
            .filter(|_| namesakes.count() > 1)
            .map(Installed::name);
        let fault = match (
            &device.failure,
            probe::kernel_failed(name, driver, &device.kernel),
        ) {
            (Some(failure), _) if failure.is_busy() => {
                let fault = probe::failed(advisor, Culprit::Device(name, None), failure);
                return self.faults.push(fault.at_most(Severity::Note));
            }
            (Some(failure), _) if failure.call == "clGetDeviceInfo" => {
                return self.stops_all(installed, failure, &device.output, false);
            }
            (Some(failure), _) => probe::failed(
                advisor,
                Culprit::Device(name, installed.map(Installed::name)),
                failure,
            ),
            (None, _) if device.kernel == KernelResult::NoCompiler && device.is_sound() => {
                return self
                    .faults
                    .push(not_checked(&Unchecked::DeviceWithoutCompiler(name)));
            }
            (None, Some(fault)) => fault,
            (None, None) => return,
        };
        let ceiling = if self.is_covered(device) {
            Severity::Warning
        } else {
            Severity::Error
        };
        let fault = Fault {
            scope: Scope::Device,
            ..blaming(fault, installed)
                .blocking(Reach::Kernel)
                .at_most(ceiling)
        };
        let build_log = if let KernelResult::CallFailed { build_log, .. } = &device.kernel {
            build_log
        } else {
            ""
        };
        self.record(Observation {
            build_log,
            ..seen(fault, &device.output)
        });
    }
}

pub fn failures(context: &Context) -> Vec<Fault> {
    let Some(probe) = context.probe().filter(|_| context.judges_drivers()) else {
        return Vec::new();
    };
    let mut failures = Failures {
        context,
        faults: Vec::new(),
    };
    failures.discovery(probe);
    for platform in &probe.platforms {
        let installed = context
            .drivers()
            .find(|installed| context.owns(*installed, platform));
        if let Some(failure) = &platform.failure {
            failures.stops_all(installed, failure, &platform.output, false);
        } else if platform.devices.is_empty() {
            failures.no_devices(probe, installed, platform);
        }
        for device in &platform.devices {
            failures.device(installed, platform, device);
        }
    }
    failures.faults
}
