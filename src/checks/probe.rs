//! What the probe saw. Where a check has already explained it, it becomes that finding's evidence.

use super::context::{Context, Installed};
use super::grading::{Draft, Impact, Proof};
use super::linking::NO_PLATFORMS;
use super::{messages, status};
use crate::finding::{Action, Finding, Fix, Kind, Severity, StageName, Step};
use crate::probe::{Device, DeviceType, Ending, Failure, KernelResult, Platform, Probe, Refusal, Trial};
use crate::rules::{DeviceKind, Meaning};
use crate::text;

pub const CRASH: Kind = Kind {
    id: "driver-crash",
    stage: StageName::Driver,
    title: "A driver crashes, or ends the program",
    explanation: "The loader opens every registered driver in the program's own process, so one that crashes takes the sound \
        ones down with it. cldoctor tries each alone to find it, and keeps the signal, the call and the driver's output.",
};

pub const HANG: Kind = Kind {
    id: "driver-hang",
    stage: StageName::Driver,
    title: "A driver hangs",
    explanation: "A call did not return within --timeout, six times that for a build, and the process was idle. One that \
        cannot be killed is stuck in the kernel: the GPU needs a reset or a reboot.",
};

pub const REJECTED: Kind = Kind {
    id: "driver-rejected",
    stage: StageName::Driver,
    title: "The loader drops a driver that is registered",
    explanation: "After opening a driver, the loader asks it for its platforms and tests them, and drops it without a word \
        at the first failure. cldoctor repeats those steps one by one. ocl-icd is stricter than the Khronos loader: it \
        wants cl_khr_icd among the extensions, and clGetPlatformInfo by name.",
};

pub const NO_DEVICES: Kind = Kind {
    id: "no-devices",
    stage: StageName::Device,
    title: "A platform is listed, with no device",
    explanation: "The driver loads, but finds no hardware that it supports or can open. Beside a working driver that is \
        normal: distributions install drivers for GPUs that the machine does not have.",
};

pub const KERNEL_FAILED: Kind = Kind {
    id: "kernel-failed",
    stage: StageName::Kernel,
    title: "A device is listed, but cannot run a kernel",
    explanation: "Being listed proves little. The probe builds one line of OpenCL C 1.0, runs it on 64 items and checks each \
        result. A failure points to a missing compiler part, an incomplete driver, or halves from different releases.",
};

pub const UNFINISHED: Kind = Kind {
    id: "probe-unfinished",
    stage: StageName::Kernel,
    title: "A driver was still computing at the deadline",
    explanation: "The driver was using the processor when its time ran out, so it may only be slow, as compilers are on small \
        boards and under emulation. Nothing was verified. Raise --timeout; if that never helps, the driver is in a loop.",
};

const MAX_QUOTED_LINES: usize = 12;

fn quoted(finding: Finding, source: &str, output: &str) -> Finding {
    let mut lines: Vec<String> =
        output.lines().filter(|line| !line.trim().is_empty()).map(|line| text::shorten(line, 240)).collect();
    lines.dedup();
    if lines.len() > MAX_QUOTED_LINES {
        lines.splice(MAX_QUOTED_LINES / 2..lines.len() - MAX_QUOTED_LINES / 2, ["[...]".to_owned()]);
    }
    finding.quote(source, lines)
}

fn failed(subject: &str, who: &str, failure: &Failure) -> Finding {
    let call = &failure.call;
    let finding = match &failure.ending {
        Ending::Crashed { signal } => CRASH.finding(subject, format!("{who} crashes with {signal} in {call}")),
        Ending::Exited { status } => {
            CRASH.finding(subject, format!("{who} ends the program, with exit status {status}, in {call}"))
        }
        Ending::Hung { seconds } => {
            HANG.finding(subject, format!("{who} hangs in {call}: no answer within {seconds} s"))
        }
        Ending::Busy { seconds } => {
            let finding = UNFINISHED.finding(
                subject,
                format!("{who} was still computing in {call} after {seconds} s, so it is not verified"),
            );
            finding.severity(Severity::Warning).fix(Fix::advice("Run cldoctor again with a larger --timeout."))
        }
    };
    if failure.unkillable {
        finding.evidence("probe", "its process could not be killed and was abandoned; the GPU may need a reboot")
    } else {
        finding
    }
}

fn is_busy(failure: &Failure) -> bool {
    matches!(failure.ending, Ending::Busy { .. })
}

/// Switching one driver off, so that the others work. Nothing if no other could offer a device.
pub fn disable(context: &Context, installed: Installed) -> Option<Fix> {
    let trials = context.probe().map_or(&[][..], |probe| &probe.trials);
    let is_sound = |other: &Installed| {
        other.driver.reached
            && other.driver.closure.loads()
            && trial_of(trials, *other).is_none_or(|trial| trial.failure.is_none() && trial.refusal.is_none())
    };
    let may_have_device = |other: &Installed| match other.stack {
        _ if context.platforms().any(|platform| context.owns(*other, platform)) => {
            !context.devices_of(*other).is_empty()
        }
        Some(stack) if !stack.can_use_cpu() && context.facts.hardware.visible => {
            context.chips.iter().any(|chip| chip.can_run(stack))
        }
        _ => true,
    };
    let mut others = context.drivers.iter().filter(|other| other.index != installed.index);
    let has_others = others.any(|other| is_sound(other) && may_have_device(other));
    let files =
        installed.driver.icd_file().into_iter().chain(installed.driver.also_named_by.iter().map(String::as_str));
    let renames: Vec<Action> =
        files.map(|file| Action::Rename { from: file.to_owned(), to: format!("{file}.disabled") }).collect();
    (has_others && !renames.is_empty()).then(|| {
        Fix::automatic("Switch this driver off, so that the others work. Renaming the file back undoes it.", renames)
    })
}

fn trial_of<'p>(trials: &'p [Trial], installed: Installed) -> Option<&'p Trial> {
    trials.iter().find(|trial| trial.driver == installed.driver.closure.path().unwrap_or(&installed.driver.name))
}

/// Files an observation: as evidence if a check predicted it, as a known message's finding, or by itself.
fn record(
    context: &Context,
    drafts: &mut Vec<Draft>,
    installed: Option<Installed>,
    observed: Finding,
    output: &str,
    impact: Impact,
) {
    let index = installed.map(|installed| installed.index);
    let explains = |draft: &&mut Draft| {
        draft.driver == index
            && (index.is_some() || draft.impact == Impact::Everything)
            && (impact != Impact::Stated || draft.finding.kind != &super::switch::NOT_ENABLED)
    };
    if let Some(cause) = drafts.iter_mut().find(explains) {
        if impact == Impact::Everything && cause.impact != impact {
            // It is no longer this driver's trouble alone. Switching it off stays a choice: the cure is above.
            cause.impact = impact;
            cause.finding.severity = Severity::Error;
            let has_cure = !cause.finding.fixes.iter().all(|fix| fix.steps.is_empty());
            cause.finding.fixes.extend(
                installed.and_then(|installed| disable(context, installed)).map(|fix| fix.manual_unless(!has_cure)),
            );
        }
        if observed.kind != &REJECTED || !output.is_empty() {
            cause.finding =
                quoted(cause.finding.clone().evidence("probe", &observed.summary), "the driver's output", output);
        }
        return;
    }
    let known = output
        .lines()
        .find_map(|line| context.rules.message(line).filter(|(_, message)| message.means != Meaning::Harmless));
    let mut finding = quoted(observed, "the driver's output", output);
    if let Some((stack, message)) = known {
        finding =
            finding.evidence("rules", &message.explanation).fixes(messages::explain(stack, message, "", "").fixes);
    }
    if finding.evidence.iter().any(|evidence| evidence.text.contains("No space left on device")) {
        finding = finding.fix(Fix::advice("A disk is full. Free some space in /tmp and in the home directory."));
    } else if finding.fixes.is_empty() && finding.kind != &NO_DEVICES {
        if !context.facts.hardware.visible && !context.facts.is_android() {
            finding = finding.fix(Fix::advice(
                "Drivers read /sys, which shows nothing here. For a chroot, first run `mount -t sysfs sysfs ROOT/sys`.",
            ));
        }
        finding = finding.fixes(context.installer.verify()).fix(Fix::advice(
            "Install all of this driver's files from one release; for a GPU, one that matches the kernel. \
             If that does not help, send `cldoctor report` to its vendor.",
        ));
    }
    let draft = impact.of(finding).overruled_by(Proof::Kernel);
    drafts.push(match index.filter(|_| impact == Impact::Everything) {
        Some(index) => draft.blaming(index),
        None => draft,
    });
}

/// For a driver that loads and then finds nothing: its files, if it needs no hardware.
fn finds_nothing(installed: Installed) -> Impact {
    if installed.stack.is_some_and(|stack| stack.device == DeviceKind::Cpu) {
        Impact::Files(installed.index)
    } else {
        Impact::Access(installed.index)
    }
}

fn rejected(installed: Installed, refusal: Option<&Refusal>) -> (Finding, Impact) {
    let reason = match refusal {
        Some(Refusal::CannotLoad { dlerror }) => format!("dlopen fails: {}", text::shorten(dlerror, 300)),
        Some(Refusal::LacksFunction { name }) => format!("it does not provide {name}"),
        Some(Refusal::NoPlatform { status: 0 }) => "it reports no platform".to_owned(),
        Some(Refusal::NoPlatform { status }) => format!("it reports no platform, with {}", status::describe(*status)),
        Some(Refusal::LacksIcdExtension) => "its platform does not list the extension cl_khr_icd".to_owned(),
        Some(Refusal::HidesPlatformInfo) => "it offers clGetPlatformInfo only in its dispatch table".to_owned(),
        Some(Refusal::LacksIcdSuffix) => "its platform does not answer CL_PLATFORM_ICD_SUFFIX_KHR".to_owned(),
        None => "it works alone, but not through the loader".to_owned(),
    };
    let finding = REJECTED
        .finding(installed.subject(), format!("the loader drops {}: {reason}", installed.title()))
        .symptom(NO_PLATFORMS);
    match refusal {
        Some(Refusal::LacksIcdExtension | Refusal::HidesPlatformInfo) => (
            finding.fix(Fix::manual(
                "Tell ocl-icd to waive this test.",
                [Step::export("OCL_ICD_ASSUME_ICD_EXTENSION", "1")],
            )),
            Impact::Files(installed.index),
        ),
        Some(Refusal::NoPlatform { .. }) => (finding, finds_nothing(installed)),
        _ => (finding, Impact::Files(installed.index)),
    }
}

/// A failure before any kernel, which ends or stalls every program that lists the platforms.
fn takes_all_down(
    context: &Context,
    drafts: &mut Vec<Draft>,
    installed: Option<Installed>,
    failure: &Failure,
    output: &str,
    beside_another: bool,
) {
    let loader = context.facts.software.loader.closure.path().unwrap_or("");
    let who = installed.map_or("discovery".to_owned(), |installed| installed.title())
        + if beside_another { ", beside another driver," } else { "" };
    let mut finding = failed(installed.as_ref().map_or(loader, Installed::subject), &who, failure);
    if let Some((file, installed)) = installed.and_then(|installed| Some((installed.driver.icd_file()?, installed))) {
        finding = finding.evidence(file, format!("registers {}; every OpenCL program loads it", installed.subject()));
    }
    // In an image build, a GPU's driver may fail for want of the GPU.
    let needs_gpu = installed
        .filter(|installed| context.facts.no_hardware && installed.stack.is_some_and(|stack| !stack.can_use_cpu()));
    match needs_gpu {
        _ if is_busy(failure) => drafts.push(
            quoted(
                finding.fixes(
                    installed.and_then(|installed| disable(context, installed)).map(|fix| fix.manual_unless(false)),
                ),
                "the driver's output",
                output,
            )
            .into(),
        ),
        Some(installed) => record(context, drafts, Some(installed), finding, output, Impact::Access(installed.index)),
        None => {
            let off = installed
                .and_then(|installed| disable(context, installed))
                .map(|fix| fix.manual_unless(!beside_another));
            record(context, drafts, installed, finding.fixes(off), output, Impact::Everything);
        }
    }
}

fn discovery(context: &Context, probe: &Probe, drafts: &mut Vec<Draft>) {
    let direct =
        context.drivers.first().copied().filter(|first| first.driver.origin == crate::facts::driver::Origin::Direct);
    let mut is_blamed = false;
    for (installed, trial) in
        context.drivers.iter().filter_map(|installed| Some((*installed, trial_of(&probe.trials, *installed)?)))
    {
        match (&probe.failure, &trial.failure) {
            (Some(_), Some(failure)) => takes_all_down(context, drafts, Some(installed), failure, &trial.output, false),
            (Some(failure), None) if trial.conflicts => {
                takes_all_down(context, drafts, Some(installed), failure, &probe.output, true)
            }
            (Some(_), None) if trial.refusal.is_none() => continue,
            (None, Some(failure)) => record(
                context,
                drafts,
                Some(installed),
                failed(installed.subject(), &installed.title(), failure),
                &trial.output,
                Impact::Files(installed.index),
            ),
            _ if context.platforms().any(|platform| context.owns(installed, platform)) => continue,
            _ => {
                let (finding, impact) = rejected(installed, trial.refusal.as_ref());
                record(context, drafts, Some(installed), finding, &trial.output, impact);
                continue;
            }
        }
        is_blamed = true;
    }
    if let Some(failure) = probe.failure.as_ref().filter(|_| !is_blamed) {
        takes_all_down(context, drafts, direct, failure, &probe.output, false);
    } else if let Some(direct) = direct.filter(|_| probe.platforms.is_empty() && probe.failure.is_none()) {
        let (mut finding, impact) =
            rejected(direct, Some(probe.refusal.as_ref().unwrap_or(&Refusal::NoPlatform { status: probe.status })));
        finding.summary = finding.summary.replacen("the loader drops", "programs cannot use", 1);
        record(context, drafts, Some(direct), finding, &probe.output, impact);
    } else if let Some(Refusal::CannotLoad { dlerror: reason } | Refusal::LacksFunction { name: reason }) =
        &probe.refusal
    {
        let finding = super::linking::UNUSABLE_LIBRARY
            .finding(&context.reader.path, format!("the OpenCL loader cannot be used: {reason}"));
        record(context, drafts, None, finding, &probe.output, Impact::Everything);
    }
}

fn device(
    context: &Context,
    drafts: &mut Vec<Draft>,
    installed: Option<Installed>,
    platform: &Platform,
    device: &Device,
) {
    let name =
        if device.info.name.is_empty() { format!("a device of {}", platform.name) } else { device.info.name.clone() };
    let cannot =
        |reason: String| KERNEL_FAILED.finding(&name, format!("{name} is listed, but cannot run a kernel: {reason}"));
    let finding = match (&device.failure, &device.kernel) {
        (Some(failure), _) if is_busy(failure) => {
            return drafts.push(failed(&name, &name, failure).severity(Severity::Note).into());
        }
        (Some(failure), _) if failure.call == "clGetDeviceInfo" => {
            return takes_all_down(context, drafts, installed, failure, &device.output, false);
        }
        (Some(failure), _) => failed(
            &name,
            &installed.map_or(name.clone(), |installed| format!("{}, on {name},", installed.title())),
            failure,
        ),
        (_, KernelResult::CallFailed { call, status, build_log }) => {
            quoted(cannot(format!("{call} fails with {}", status::describe(*status))), "build log", build_log)
        }
        (_, KernelResult::WrongResult { index, expected, found }) => {
            cannot(format!("it gives a wrong result, {found} for item {index} where {expected} is right"))
        }
        (_, KernelResult::NoCompiler) => {
            let summary = format!("{name} has no compiler and takes only prebuilt kernels, so none was run");
            return drafts.push(super::limits::NOT_CHECKED.finding(&name, summary).severity(Severity::Note).into());
        }
        _ => return,
    };
    // It blocks nothing where another device of its kind, or a better one, works.
    let mut others =
        context.platforms().flat_map(|platform| &platform.devices).filter(|other| other.kernel == KernelResult::Passed);
    let is_covered = others.any(|other| {
        device.info.device_type == DeviceType::Cpu
            || other.info.name == device.info.name && other.info.device_type == DeviceType::Gpu
    });
    let log = if let KernelResult::CallFailed { build_log, .. } = &device.kernel { build_log.as_str() } else { "" };
    let finding = finding.severity(if is_covered { Severity::Warning } else { Severity::Error });
    let before = drafts.len();
    record(context, drafts, installed, finding, &device.output, Impact::Stated);
    if drafts.len() == before {
        let cause = drafts
            .iter_mut()
            .find(|draft| draft.driver.is_some() && draft.driver == installed.map(|installed| installed.index));
        cause.into_iter().for_each(|cause| cause.finding = quoted(cause.finding.clone(), "build log", log));
    }
}

pub fn check(context: &Context, drafts: &mut Vec<Draft>) {
    let Some(probe) = context.probe() else { return };
    discovery(context, probe, drafts);
    for platform in &probe.platforms {
        let installed = context.drivers.iter().copied().find(|installed| context.owns(*installed, platform));
        if let Some(failure) = &platform.failure {
            takes_all_down(context, drafts, installed, failure, &platform.output, false);
        } else if platform.devices.is_empty() {
            let status = if [0, -1].contains(&platform.status) {
                String::new()
            } else {
                format!(": clGetDeviceIDs fails with {}", status::describe(platform.status))
            };
            let finding = NO_DEVICES.finding(
                installed.as_ref().map_or(&platform.name, Installed::subject),
                format!("the platform {} has no device{status}", platform.name),
            );
            let has_devices = probe.platforms.iter().any(|other| !other.devices.is_empty());
            let (finding, impact) = match installed {
                Some(installed) => (finding, finds_nothing(installed)),
                None => (finding.severity(if has_devices { Severity::Note } else { Severity::Error }), Impact::Stated),
            };
            // With one platform, what was printed during discovery is its own.
            let output = if probe.platforms.len() == 1 {
                format!("{}{}", probe.output, platform.output)
            } else {
                platform.output.clone()
            };
            record(context, drafts, installed, finding, &output, impact);
        }
        platform.devices.iter().for_each(|found| device(context, drafts, installed, platform, found));
    }
}
