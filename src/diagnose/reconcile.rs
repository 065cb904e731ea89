//! The probe's failures against the predictions. One that a check predicted becomes that finding's evidence, and
//! any other a finding of its own.

use crate::catalog::causes::{self, Outcome};
use crate::catalog::linking::{self, Dependent, Unusable};
use crate::catalog::probe::{self, Culprit, Observation};
use crate::catalog::unchecked::{Unchecked, not_checked};
use crate::catalog::{error_codes, investigation};
use crate::checks::{Context, Draft, Impact, Installed, Proof};
use crate::finding::{Confidence, Finding, Fix, Severity};
use crate::probe::{Device, DeviceType, Failure, KernelResult, Platform, Probe, Refusal};

struct Reconciler<'r> {
    context: &'r Context<'r>,
    drafts: &'r mut Vec<Draft>,
    is_wanted: &'r dyn Fn(Installed) -> bool,
}

fn seen(finding: Finding, output: &str) -> Observation<'_> {
    Observation { finding: Finding { is_open: true, ..finding }, output, build_log: "" }
}

impl<'r> Reconciler<'r> {
    fn record(&mut self, installed: Option<Installed<'r>>, seen: Observation, impact: Impact) {
        if installed.is_some_and(|installed| !(self.is_wanted)(installed)) {
            return;
        }
        let (context, id) = (self.context, installed.map(|installed| installed.id));
        let findings: Vec<&Finding> = self.drafts.iter().map(|draft| &draft.finding).collect();
        let is_about_it = |draft: &Draft| draft.driver == id && (id.is_some() || draft.impact == Impact::Everything);
        let cause =
            causes::find(seen.finding.kind, Outcome::Evidence, &findings, &|_, index| is_about_it(&self.drafts[index]));
        let Some(cause) = cause.map(|index| &mut self.drafts[index]) else {
            let mut finding = seen.unexplained(&context.advisor);
            finding.blocks = installed.map(|installed| installed.driver.key().to_owned());
            if let (Some(all), true) = (&context.facts.investigation, finding.is_open)
                && let Some(watched) = all.watch_of(finding.blocks.as_deref())
            {
                finding = investigation::cause_unknown(finding, watched, all);
            }
            let draft = impact.of(finding).overruled_by(Proof::AllSound);
            return self.drafts.push(if impact == Impact::Everything { Draft { driver: id, ..draft } } else { draft });
        };
        if impact == Impact::Everything && cause.impact != impact {
            // It is no longer this driver's trouble alone. Switching it off stays a choice: the cure is above.
            (cause.impact, cause.finding.severity) = (impact, Severity::Error);
            let has_cure = cause.finding.fixes.iter().any(Fix::has_steps);
            let way_around = installed.and_then(|installed| context.way_around(installed));
            cause.finding.fixes.extend(way_around.map(|fix| fix.manual_unless(!has_cure)));
        }
        cause.finding.is_open |= cause.finding.confidence == Confidence::Likely;
        cause.finding = seen.confirming(cause.finding.clone());
    }

    fn rejected(&mut self, installed: Installed<'r>, refusal: Option<&Refusal>, output: &str) {
        let finds_nothing = matches!(refusal, Some(Refusal::NoPlatform { .. }));
        let impact = if finds_nothing { installed.without_device() } else { Impact::Files(installed.id) };
        let mut seen = seen(probe::rejected(installed.name(), refusal), output);
        // The loader's other tests name their own cause.
        seen.finding.is_open = finds_nothing || matches!(refusal, None | Some(Refusal::CannotLoad { .. }));
        self.record(Some(installed), seen, impact);
    }

    /// A failure before any kernel, which ends or stalls every program that lists the platforms.
    fn blocks_all(&mut self, installed: Option<Installed<'r>>, failure: &Failure, output: &str, beside_another: bool) {
        let culprit = Culprit::Discovery { driver: installed.map(Installed::name), beside_another };
        let finding = probe::failed(&self.context.advisor, culprit, failure);
        let way_around = installed.and_then(|installed| self.context.way_around(installed));
        let way_around = way_around.map(|fix| fix.manual_unless(!beside_another && !failure.is_busy()));
        match installed {
            _ if failure.is_busy() => {
                self.drafts.push(seen(finding.fixes(way_around), output).unexplained(&self.context.advisor).into())
            }
            // In an image build, a GPU's driver may fail for want of the GPU.
            Some(gpu) if self.context.facts.no_hardware && gpu.is_gpu_only() => {
                self.record(installed, seen(finding, output), Impact::Access(gpu.id));
            }
            _ => self.record(installed, seen(finding.fixes(way_around), output), Impact::Everything),
        }
    }

    /// What each driver did alone. Says whether that accounts for a failure of all together.
    fn trials(&mut self, probe: &Probe) -> bool {
        let (context, mut is_blamed) = (self.context, false);
        for (installed, trial) in context.drivers().filter_map(|installed| Some((installed, context.trial(installed)?)))
        {
            match (&probe.failure, &trial.failure) {
                (Some(_), Some(alone)) => self.blocks_all(Some(installed), alone, &trial.output, false),
                (Some(together), None) if trial.conflicts => {
                    self.blocks_all(Some(installed), together, &probe.output, true)
                }
                (None, Some(alone)) => {
                    let finding = probe::failed(&context.advisor, Culprit::Driver(installed.name()), alone);
                    self.record(Some(installed), seen(finding, &trial.output), Impact::Files(installed.id));
                }
                (Some(_), None) if trial.refusal.is_none() => {}
                _ if context.has_platform(installed) => {}
                _ => self.rejected(installed, trial.refusal.as_ref(), &trial.output),
            }
            is_blamed |= trial.failure.is_some() || trial.conflicts;
        }
        is_blamed
    }

    fn discovery(&mut self, probe: &Probe) {
        let (context, is_blamed) = (self.context, self.trials(probe));
        match (&probe.failure, context.direct_driver(), &probe.refusal) {
            (Some(failure), direct, _) if !is_blamed => self.blocks_all(direct, failure, &probe.output, false),
            (None, Some(direct), refusal) if probe.platforms.is_empty() => {
                let no_platform = Refusal::NoPlatform { status: probe.status };
                self.rejected(direct, refusal.as_ref().or(Some(&no_platform)), &probe.output);
            }
            (_, _, Some(Refusal::CannotLoad { dlerror: reason } | Refusal::LacksFunction { name: reason })) => {
                let reported = Unusable::Reported(&context.icd_loader.path, reason);
                let finding = linking::unusable(&context.advisor, Dependent::Loader, reported);
                self.record(None, seen(finding, &probe.output), Impact::Everything);
            }
            _ => {}
        }
    }

    fn no_devices(&mut self, probe: &Probe, installed: Option<Installed<'r>>, platform: &Platform) {
        let is_plain = [0, error_codes::DEVICE_NOT_FOUND].contains(&platform.status);
        let failed = if is_plain { None } else { Some(("clGetDeviceIDs", platform.status)) };
        let mut finding = probe::no_devices(Some(&platform.name), installed.map(Installed::name), failed);
        if installed.is_none() && self.context.devices().next().is_some() {
            finding.severity = Severity::Note;
        }
        // With one platform, what was printed during discovery is its own.
        let output = if probe.platforms.len() == 1 { probe.output.clone() } else { String::new() } + &platform.output;
        self.record(installed, seen(finding, &output), installed.map_or(Impact::Stated, Installed::without_device));
    }

    fn device(&mut self, installed: Option<Installed<'r>>, platform: &Platform, device: &Device) {
        let name = &probe::device_name(&device.info.name, &platform.name);
        let failed = |driver, failure| probe::failed(&self.context.advisor, Culprit::Device(name, driver), failure);
        let finding = match (&device.failure, probe::kernel_failed(name, &device.kernel)) {
            (Some(failure), _) if failure.is_busy() => {
                return self.drafts.push(failed(None, failure).severity(Severity::Note).into());
            }
            (Some(failure), _) if failure.call == "clGetDeviceInfo" => {
                return self.blocks_all(installed, failure, &device.output, false);
            }
            (Some(failure), _) => failed(installed.map(Installed::name), failure),
            (None, _) if device.kernel == KernelResult::NoCompiler && device.is_sound() => {
                return self.drafts.push(not_checked(&Unchecked::DeviceWithoutCompiler(name)).into());
            }
            (None, Some(finding)) => finding,
            (None, None) => return,
        };
        // It blocks nothing where another device of its kind, or a better one, works.
        let is_twin = |other: &Device| other.info.name == device.info.name && other.info.device_type == DeviceType::Gpu;
        let is_covered =
            self.context.devices().any(|it| it.kernel == KernelResult::Passed && (device.is_cpu() || is_twin(it)));
        let finding = finding.severity(if is_covered { Severity::Warning } else { Severity::Error });
        let build_log = if let KernelResult::CallFailed { build_log, .. } = &device.kernel { build_log } else { "" };
        self.record(installed, Observation { build_log, ..seen(finding, &device.output) }, Impact::Stated);
    }
}

/// `is_wanted` picks the drivers whose failures count.
pub fn with_probe(context: &Context, drafts: &mut Vec<Draft>, is_wanted: &dyn Fn(Installed) -> bool) {
    let Some(probe) = context.probe() else { return };
    let mut reconciler = Reconciler { context, drafts, is_wanted };
    reconciler.discovery(probe);
    for platform in &probe.platforms {
        let installed = context.drivers().find(|installed| context.owns(*installed, platform));
        if let Some(failure) = &platform.failure {
            reconciler.blocks_all(installed, failure, &platform.output, false);
        } else if platform.devices.is_empty() {
            reconciler.no_devices(probe, installed, platform);
        }
        for device in &platform.devices {
            reconciler.device(installed, platform, device);
        }
    }
}
