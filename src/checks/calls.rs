//! Which of the watched program's failed calls are faults, and how grave. Healthy programs fail
//! calls all the time, so what counts is what happened afterwards.

use super::{Context, Installed, program, requirement};
use crate::api::{self, Role};
use crate::build_log::{self, Cause};
use crate::catalog::calls::{self, Setting};
use crate::catalog::error_codes::{self, DEVICE_NOT_FOUND};
use crate::catalog::unchecked::{Unchecked, not_checked};
use crate::catalog::{self, crash, kernel_build, paste};
use crate::facts::calls::{Asked, Calls, Crash, FailedCall, Site, Wait};
use crate::facts::investigation::Reach;
use crate::facts::loader::LoaderKind;
use crate::facts::run::Run;
use crate::finding::Severity::{self, Error, Note, Warning};
use crate::finding::{Basis, Fault, Source};
use crate::probe::{Device, DeviceType};
use crate::rules::{Folded, Program};

const MAX_FAILURES: usize = 3;
/// A call that has waited less may just be at work.
const LONG_WAIT_MILLISECONDS: u64 = 1000;

struct Judge<'j> {
    context: &'j Context<'j>,
    run: &'j Run,
    calls: &'j Calls,
    programs: Vec<&'j Program>,
}

/// By their files, or by a line that only they print.
fn known_programs<'c>(context: &Context<'c>, run: &Run) -> Vec<&'c Program> {
    let lines = Vec::from_iter(
        run.matched
            .iter()
            .chain(&run.lines)
            .map(|line| Folded::new(line)),
    );
    let mut programs = Vec::new();
    for rule in &context.rules.programs {
        let mut signs = rule.signs.iter();
        let has_printed = signs.any(|sign| lines.iter().any(|line| sign.is_in(line)));
        if has_printed || program::is_in_use(context, rule) {
            programs.push(rule);
        }
    }
    programs
}

impl<'j> Judge<'j> {
    fn driver_with(&self, is_wanted: impl Fn(&Device) -> bool) -> Option<Installed<'j>> {
        let mut drivers = self.context.drivers();
        drivers.find(|installed| self.context.devices_of(*installed).any(&is_wanted))
    }

    fn setting(&'j self, device: Option<usize>) -> Setting<'j> {
        let mut device = self.calls.device(device).map(|used| &used.info);
        if let [only] = Vec::from_iter(self.context.devices())[..] {
            device = device.or(Some(&only.info));
        }
        let name = device.map(|device| &device.name);
        let driver = self.driver_with(|listed| Some(&listed.info.name) == name);
        Setting {
            advisor: &self.context.advisor,
            calls: self.calls,
            device,
            stack: driver.and_then(|installed| installed.stack),
            programs: &self.programs,
        }
    }

    fn has_died_of(&self, call: &FailedCall) -> bool {
        call.process_failed && call.later.launches == 0 && !self.run.was_stopped
    }

    /// Programs ask each platform for each type of device.
    fn weigh_request(&self, call: &FailedCall, wanted: Option<DeviceType>) -> Option<Severity> {
        let wants_gpu = wanted == Some(DeviceType::Gpu);
        let got_one_elsewhere =
            self.calls.passed(&[Role::Devices]) > 0 && !(wants_gpu && self.context.has_only_cpu());
        let has_died = self.has_died_of(call);
        let was_last = has_died && call.later.calls == 0;
        let went_on = call.later.alike > 0 || self.calls.has_context();
        if got_one_elsewhere || went_on && !was_last {
            return None;
        }
        if has_died || wants_gpu || wanted.is_none() {
            Some(Error)
        } else {
            None
        }
    }

    /// It failed for what a program may well test a device for, and another build worked.
    fn may_be_trial(&self, call: &FailedCall) -> bool {
        let Asked::Build(build) = &call.asked else {
            return false;
        };
        let is_of_feature = build_log::cause(&build.log).is_some_and(|cause| {
            matches!(cause, Cause::Option(_))
                || kernel_build::wanted_extension(self.context.rules, &cause).is_some()
        });
        call.later.builds > 0 && (is_of_feature || error_codes::is_of_options(call.status))
    }

    /// Nothing for a failure that the program has recovered from.
    fn weigh(&self, call: &FailedCall) -> Option<Severity> {
        let later = call.later;
        let has_died = self.has_died_of(call);
        if let Asked::Device { wanted, .. } = call.asked {
            return self.weigh_request(call, wanted);
        }
        if has_died && later.calls == 0 {
            return Some(Error);
        }
        let is_of_one_kernel = matches!(
            call.role(),
            Role::Build | Role::Binary | Role::Kernel | Role::Argument | Role::Launch
        );
        let has_recovered = match call.role() {
            Role::Query | Role::Reference | Role::Lookup => true,
            // Some programs call it with invalid arguments, only to load the drivers.
            Role::Platforms if call.status != error_codes::PLATFORM_NOT_FOUND => {
                self.calls.passed(&[Role::Platforms]) > 0
            }
            _ if call.status == error_codes::INVALID_BINARY => later.builds > 0,
            Role::Command => later.launches > 0,
            _ if is_of_one_kernel => later.own_launches > 0,
            _ => later.launches > 0 || later.alike > 0 && !has_died,
        };
        if has_recovered {
            None
        } else if has_died {
            Some(Error)
        } else if self.may_be_trial(call) {
            Some(Note)
        } else if is_of_one_kernel && self.calls.has_launched() {
            Some(Warning)
        } else if call.role() == Role::Command && later.alike > 0 {
            // It may have got its data in another way.
            Some(Warning)
        } else {
            Some(Error)
        }
    }

    /// Nothing where a known program's rule says it better.
    fn no_device(
        &self,
        call: &FailedCall,
        wanted: Option<DeviceType>,
        platform: &str,
    ) -> Option<Fault> {
        let context = self.context;
        if wanted == Some(DeviceType::Gpu) && context.has_only_cpu() {
            return program::wants_gpu(context, &self.run.command, &call.function).map(|fault| {
                let fault = fault.stopping_program(Reach::Device);
                fault.based_on(Basis::Demand(requirement::gpu(context)))
            });
        }
        let is_wanted = |device: &Device| {
            device.is_sound() && wanted.is_none_or(|wanted| wanted == device.info.device_type)
        };
        let mut platforms = context.platforms();
        let other =
            platforms.find(|other| other.name != platform && other.devices.iter().any(is_wanted));
        let icd_file = self
            .driver_with(is_wanted)
            .and_then(|driver| driver.name().icd_file());
        // The Khronos loader takes only a directory in that variable.
        let icd_file = icd_file.filter(|_| context.icd_loader.kind == LoaderKind::OclIcd);
        let elsewhere = other.map(|other| (&*other.name, icd_file));
        let fault = calls::no_such_device(call, wanted, platform, elsewhere);
        Some(watched(fault, Reach::Device))
    }

    fn fault(&'j self, call: &FailedCall) -> Option<Fault> {
        if call.status == error_codes::PLATFORM_NOT_FOUND {
            return Some(watched(paste::no_platforms(), Reach::Platform));
        }
        if let Asked::Device { wanted, platform } = &call.asked
            && call.status == DEVICE_NOT_FOUND
        {
            return self.no_device(call, *wanted, platform);
        }
        let fault = calls::failed(self.setting(call.device), call, self.has_died_of(call));
        let step = match call.role() {
            Role::Platforms => Reach::Platform,
            Role::Devices | Role::ContextOfType => Reach::Device,
            _ => Reach::Kernel,
        };
        Some(watched(fault, step))
    }

    fn failures(&'j self) -> Vec<Fault> {
        let mut kept: Vec<(&FailedCall, Severity)> = Vec::new();
        for call in &self.calls.failures {
            let Some(severity) = self.weigh(call) else {
                continue;
            };
            // A program that ignores a failure goes on with objects that it never got.
            let is_effect =
                error_codes::may_follow_failure(call.status) || call.role() == Role::Command;
            match kept.last_mut() {
                Some((_, earlier)) if is_effect => *earlier = severity.min(*earlier),
                _ => kept.push((call, severity)),
            }
        }
        kept.sort_by_key(|(_, severity)| *severity);
        let mut faults = Vec::new();
        for (call, severity) in kept.into_iter().take(MAX_FAILURES) {
            faults.extend(self.fault(call).map(|fault| fault.at_most(severity)));
        }
        faults
    }

    fn crash(&'j self, crash: &Crash) -> Fault {
        let fault = crash::crashed(self.setting(crash.device), &self.run.command, crash);
        let went_on = crash.later_launches > 0 && !self.run.has_failed();
        let fault = watched(fault, Reach::Kernel).at_most(if went_on { Warning } else { Error });
        // A program that aborts has usually said why.
        if crash.site == Site::Program && crash.signal == "SIGABRT" {
            fault.based_on(Basis::LastResort)
        } else {
            fault
        }
    }

    fn hang(&'j self, wait: &Wait) -> Option<Fault> {
        let is_cut_short = self.run.was_stopped || self.run.ended_daemons;
        if !is_cut_short || wait.milliseconds < LONG_WAIT_MILLISECONDS {
            return None;
        }
        let is_most_of_run = wait.milliseconds >= wait.watched_milliseconds / 2;
        let is_build = api::role_of(&wait.call) == Role::Build;
        let severity = if is_most_of_run && !is_build {
            Error
        } else {
            Warning
        };
        let fault = crash::waited(self.setting(wait.device), &self.run.command, wait);
        Some(watched(fault, Reach::Kernel).at_most(severity))
    }

    /// A program that has got a context has accepted what it found, unless it then calls nothing.
    fn missing_functions(&self) -> Option<Fault> {
        let crash = self.calls.crash.as_ref();
        let called_null =
            crash.is_some_and(|crash| crash.site == Site::Nowhere && crash.call.is_none());
        let is_idle = self.run.launched() == Some(false) && !self.run.was_stopped;
        let gave_up = is_idle && (self.run.has_failed() || self.calls.tallies.is_empty());
        let mut names = Vec::from_iter(self.calls.absent.iter().map(String::as_str));
        // The last one is the likeliest. Extensions are optional, so they need a crash.
        names.reverse();
        if !called_null {
            names.retain(|name| gave_up && api::find(name).is_some());
        }
        if names.is_empty() {
            return None;
        }
        let fault = crash::functions_missing(&self.run.command, &names);
        Some(watched(fault, Reach::Kernel))
    }

    fn faults(&'j self) -> Vec<Fault> {
        let crash = self.calls.crash.as_ref();
        if let Some(crash) = crash.filter(|crash| crash.is_exception) {
            return vec![not_checked(&Unchecked::Exception(crash))];
        }
        let mut faults = self.failures();
        if !faults.iter().any(Fault::may_be_error) {
            faults.extend(self.missing_functions());
        }
        if let Some(crash) = crash {
            match faults.iter_mut().find(|fault| fault.may_be_error()) {
                Some(cause) if crash.site != Site::Kernel => {
                    *cause = crash::ended_by(cause.clone(), crash);
                }
                _ => faults.push(self.crash(crash)),
            }
        }
        faults.extend(self.calls.wait.as_ref().and_then(|wait| self.hang(wait)));
        if let Some(first) = faults.first_mut() {
            *first = first.clone().quote(Source::KernelLog, &self.run.kernel_log);
        }
        faults
    }
}

fn watched(fault: Fault, step: Reach) -> Fault {
    fault.stopping_program(step).based_on(Basis::Watched)
}

pub fn check(context: &Context, run: &Run) -> Vec<Fault> {
    let Some(calls) = &run.calls else {
        return Vec::new();
    };
    let judge = Judge {
        context,
        run,
        calls,
        programs: known_programs(context, run),
    };
    judge.faults()
}

/// Whether a fault from the program's lines is about a call, of which the record knows more.
pub fn is_in_record(run: &Run, fault: &Fault, is_explained: bool) -> bool {
    let of_calls = [
        &paste::OPENCL_ERROR,
        &paste::NO_PLATFORMS,
        &catalog::probe::NO_DEVICES,
        &catalog::probe::KERNEL_FAILED,
    ];
    let has_recovered = !run.has_failed()
        && run.calls.as_ref().is_some_and(|calls| {
            let mut failures = calls.failures.iter();
            calls.has_launched() && failures.any(|call| call.role() != Role::Query)
        });
    of_calls.contains(&fault.kind) && fault.stack.is_none() && (is_explained || has_recovered)
}
