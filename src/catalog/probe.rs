//! Findings on what was seen to happen when a driver ran, in the probe or in a pasted program.

use super::{error_codes, messages};
use crate::advice::{Advisor, DriverName};
use crate::facts::driver::Origin;
use crate::facts::run::Run;
use crate::finding::{
    Evidence, Fault, Fix, Kind, Place, Severity, Source, StageName, Step, Subject, Symptom,
};
use crate::probe::{Ending, Failure, KernelResult, Refusal};
use crate::rules::Meaning;
use crate::text;

const MAX_QUOTED_LINES: usize = 12;

/// Something that the probe saw, before it is known whether a check predicted it.
pub struct Observation<'o> {
    pub fault: Fault,
    /// What the driver printed meanwhile.
    pub output: &'o str,
    pub build_log: &'o str,
}

fn quoted(fault: Fault, source: Source, output: &str) -> Fault {
    let lines = output.lines().filter(|line| !line.trim().is_empty());
    let mut lines: Vec<String> = lines.map(|line| text::shorten(line, 240)).collect();
    lines.dedup();
    if lines.len() > MAX_QUOTED_LINES {
        lines.splice(
            MAX_QUOTED_LINES / 2..lines.len() - MAX_QUOTED_LINES / 2,
            ["[...]".to_owned()],
        );
    }
    fault.quote(source, lines)
}

impl Observation<'_> {
    /// What it adds to the fault that predicted it.
    pub fn as_evidence(&self) -> Vec<Evidence> {
        // That the loader drops a driver with a known fault says nothing new.
        if self.fault.kind == &REJECTED && self.output.is_empty() {
            return Vec::new();
        }
        let bare = Fault {
            evidence: Vec::new(),
            ..self.fault.clone()
        };
        let with_output = quoted(
            bare.evidence(Source::Probe, &self.fault.summary),
            Source::DriverOutput,
            self.output,
        );
        quoted(with_output, Source::Label("build log"), self.build_log).evidence
    }

    /// A finding of its own, with what the rules know of the output.
    pub fn unexplained(self, advisor: &Advisor) -> Fault {
        let mut fault = quoted(self.fault, Source::Label("build log"), self.build_log);
        fault = quoted(fault, Source::DriverOutput, self.output);
        let mut known = self
            .output
            .lines()
            .filter_map(|line| advisor.rules.message(line));
        if let Some((stack, message)) =
            known.find(|(_, message)| message.means != Meaning::Harmless)
        {
            fault = fault
                .evidence(Source::Rules, &message.explanation)
                .fixes(messages::fixes(advisor, stack, message));
        }
        if [self.output, self.build_log]
            .iter()
            .any(|text| text.contains("No space left on device"))
        {
            return fault
                .advice("A disk is full. Free some space in /tmp and in the home directory.");
        } else if !fault.fixes.is_empty() || fault.kind == &NO_DEVICES {
            return fault;
        } else if advisor
            .facts
            .is_some_and(|facts| !facts.hardware.visible && !facts.no_hardware)
            && advisor.phone.is_none()
        {
            let mount = "Drivers read /sys, which shows nothing here. For a chroot, first run \
                `mount -t sysfs sysfs ROOT/sys`.";
            fault = fault.advice(mount);
        }
        fault
    }
}

pub const CRASH: Kind = Kind {
    id: "driver-crash",
    stage: StageName::Driver,
    title: "A driver crashes, or ends the program",
    explanation: "The loader opens every registered driver inside the program. So one driver \
        that crashes also stops the good ones. cldoctor tries each driver alone, and shows the \
        signal, the call and the driver's output.",
    example: "the driver libacme.so crashes with SIGSEGV in clIcdGetPlatformIDsKHR",
    usual_fix: "Update the driver. To use the other drivers meanwhile, rename its .icd file.",
};

pub const HANG: Kind = Kind {
    id: "driver-hang",
    stage: StageName::Driver,
    title: "A driver hangs",
    explanation: "A call did not return within --timeout. A build gets six times as long. The \
        process was idle, or it used that much processor time. If it cannot be killed, it is \
        stuck in Linux.",
    example: "the driver libacme.so hangs in dlopen: no answer within 10 s",
    usual_fix: "Read dmesg, and reboot to reset the GPU. On a very slow board, use a larger \
        --timeout.",
};

pub const UNFINISHED: Kind = Kind {
    id: "probe-unfinished",
    stage: StageName::Kernel,
    title: "A driver got too little processor time for the test",
    explanation: "Other programs or a CPU quota kept the driver waiting. cldoctor waited for \
        24 times --timeout, and could verify nothing. This is not a sign of a fault.",
    example: "cpu had not finished in clBuildProgram after 60 s on a busy machine, so it is not \
        verified",
    usual_fix: "Run cldoctor again when the machine is less busy, or give it more time:\n\
        cldoctor --timeout 60",
};

/// What was running when a call did not come back.
#[derive(Clone, Copy)]
pub enum Culprit<'c> {
    /// A driver that was tried alone.
    Driver(DriverName<'c>),
    /// A driver, while the platforms were listed. Nothing if no single driver is to blame.
    Discovery {
        driver: Option<DriverName<'c>>,
        beside_another: bool,
    },
    Device(&'c str, Option<DriverName<'c>>),
    /// A pasted program. The failure's call is the file that it was in, if that is known.
    Program,
}

pub fn failed(advisor: &Advisor, culprit: Culprit, failure: &Failure) -> Fault {
    let file = |file: &str| Subject::File(file.to_owned());
    let (subject, who) = match culprit {
        Culprit::Driver(driver) => (file(driver.file()), driver.to_string()),
        Culprit::Discovery {
            driver: Some(driver),
            beside_another,
        } => (
            file(driver.file()),
            format!(
                "{driver}{}",
                if beside_another {
                    ", beside another driver,"
                } else {
                    ""
                }
            ),
        ),
        Culprit::Discovery { driver: None, .. } => {
            let loader = advisor
                .facts
                .and_then(|facts| facts.software.loader.closure.path());
            (file(loader.unwrap_or("")), "discovery".to_owned())
        }
        Culprit::Device(name, driver) => (
            Subject::Name(name.to_owned()),
            driver.map_or(name.to_owned(), |driver| format!("{driver}, on {name},")),
        ),
        Culprit::Program if failure.call.is_empty() => (
            Subject::Name("the program".to_owned()),
            "the program".to_owned(),
        ),
        Culprit::Program => (file(&failure.call), "the program".to_owned()),
    };
    let at = if failure.call.is_empty() {
        "after it loaded a driver".to_owned()
    } else {
        format!("in {}", failure.call)
    };
    let mut fault = match &failure.ending {
        Ending::Crashed { signal } => {
            CRASH.about(subject, format!("{who} crashes with {signal} {at}"))
        }
        Ending::Exited { status } => CRASH.about(
            subject,
            format!("{who} ends the program, with exit status {status}, {at}"),
        ),
        Ending::Hung { seconds } => HANG.about(
            subject,
            format!("{who} hangs {at}: no answer within {seconds} s"),
        ),
        Ending::Spinning { seconds } => HANG
            .about(
                subject,
                format!(
                    "{who} is still computing {at} after {seconds} s of \
                processor time"
                ),
            )
            .advice("If this machine is very slow, run cldoctor again with a larger --timeout."),
        Ending::Busy { seconds } => UNFINISHED
            .about(
                subject,
                format!(
                    "{who} had not finished {at} after {seconds} s on a busy machine, so it \
                    is not verified"
                ),
            )
            .at_most(Severity::Warning)
            .advice(
                "Run cldoctor again when the machine is less busy, or with a larger \
                --timeout.",
            ),
    };
    if failure.unkillable {
        let statement =
            "its process could not be killed and was abandoned; the GPU may need a reboot";
        fault = fault.evidence(Source::Probe, statement);
    }
    let Culprit::Discovery {
        driver: Some(driver),
        ..
    } = culprit
    else {
        return fault;
    };
    let Some(icd_file) = driver.icd_file() else {
        return fault;
    };
    fault.evidence(
        Source::at(icd_file),
        format!("registers {}; every OpenCL program loads it", driver.file()),
    )
}

pub const REJECTED: Kind = Kind {
    id: "driver-rejected",
    stage: StageName::Driver,
    title: "The loader skips a driver that is registered",
    explanation: "The loader opens a driver, asks for its platforms, and tests them. At the \
        first failure it skips the driver, and prints no message. cldoctor repeats these steps \
        one by one. ocl-icd is stricter than the Khronos loader: it needs the extension \
        cl_khr_icd, and clGetPlatformInfo by name.",
    example: "the loader skips the driver libacme.so: its platform does not list the extension \
        cl_khr_icd",
    usual_fix: "Fix the step that the finding names. If it is one of ocl-icd's two extra tests:\n\
        export OCL_ICD_ASSUME_ICD_EXTENSION=1",
};

pub fn rejected(driver: DriverName, refusal: Option<&Refusal>) -> Fault {
    let reason = match refusal {
        Some(Refusal::CannotLoad { dlerror }) => {
            &format!("dlopen fails: {}", text::shorten(dlerror, 300))
        }
        Some(Refusal::LacksFunction { name }) => &format!("it does not provide {name}"),
        Some(Refusal::NoPlatform { status: 0 }) => "it reports no platform",
        Some(Refusal::NoPlatform { status }) => &format!(
            "it reports no platform, with {}",
            error_codes::describe(*status)
        ),
        Some(Refusal::LacksIcdExtension) => "its platform does not list the extension cl_khr_icd",
        Some(Refusal::HidesPlatformInfo) => {
            "it offers clGetPlatformInfo only in its dispatch table"
        }
        Some(Refusal::LacksIcdSuffix) => "its platform does not answer CL_PLATFORM_ICD_SUFFIX_KHR",
        None => "it works alone, but not through the loader",
    };
    let is_direct = driver
        .found
        .is_some_and(|found| found.origin == Origin::Direct);
    let effect = if is_direct {
        "programs cannot use"
    } else {
        "the loader skips"
    };
    let fault = REJECTED
        .about_file(driver.file(), format!("{effect} {driver}: {reason}"))
        .symptom(Symptom::NoPlatforms);
    let Some(Refusal::LacksIcdExtension | Refusal::HidesPlatformInfo) = refusal else {
        return fault;
    };
    fault.fix(Fix::manual(
        "Tell ocl-icd to skip this test.",
        [Step::export("OCL_ICD_ASSUME_ICD_EXTENSION", "1")],
    ))
}

pub const NO_DEVICES: Kind = Kind {
    id: "no-devices",
    stage: StageName::Device,
    title: "A platform is listed, with no device",
    explanation: "The driver loads, but finds no hardware that it supports or can open. That is \
        normal if another driver works: distributions also install drivers for GPUs that you do \
        not have.",
    example: "the platform ARM Platform has no device: clGetDeviceIDs fails with \
        CL_OUT_OF_HOST_MEMORY (-6)",
    usual_fix: "Check that the driver is for this GPU, and that the user can open its device node.",
};

/// `failed` is the call that said so, and its status. A paste may show that and no platform.
pub fn no_devices(
    platform: Option<&str>,
    driver: Option<DriverName>,
    failed: Option<(&str, i32)>,
) -> Fault {
    let what = platform.map_or("the program finds no device".to_owned(), |name| {
        format!("the platform {name} has no device")
    });
    let how = failed.map_or(String::new(), |(call, status)| {
        format!(": {}", error_codes::failure(call, status))
    });
    let name = platform
        .or(failed.map(|(call, _)| call))
        .unwrap_or("")
        .to_owned();
    NO_DEVICES.about(
        driver.map_or(Subject::Name(name), |driver| {
            Subject::File(driver.file().to_owned())
        }),
        what + &how,
    )
}

/// A device's own name, or else its platform's.
pub fn device_name(device: &str, platform: &str) -> String {
    if device.is_empty() {
        format!("a device of {platform}")
    } else {
        device.to_owned()
    }
}

pub const KERNEL_FAILED: Kind = Kind {
    id: "kernel-failed",
    stage: StageName::Kernel,
    title: "A device is listed, but cannot run an OpenCL kernel",
    explanation: "A device in the list may still not work. The test program builds one line of \
        OpenCL C 1.0, runs it on 64 items, and checks each result. A failure points to a missing \
        part of the compiler, an incomplete driver, or parts from different releases.",
    example: "cpu is listed, but cannot run an OpenCL kernel: clBuildProgram fails with \
        CL_BUILD_PROGRAM_FAILURE (-11)",
    usual_fix: "Read the build log and dmesg. Install all of the driver's packages from one \
        release.",
};

/// Nothing for a result that is no failure.
/// The driver is named where another one lists the same device.
pub fn kernel_failed(
    device: &str,
    driver: Option<DriverName>,
    result: &KernelResult,
) -> Option<Fault> {
    let reason = match result {
        KernelResult::CallFailed { call, status, .. } => error_codes::failure(call, *status),
        KernelResult::WrongResult {
            index,
            expected,
            found,
        } => {
            format!("it gives a wrong result, {found} for item {index} where {expected} is right")
        }
        KernelResult::NoCompiler => "it has no compiler, which the full profile demands".to_owned(),
        KernelResult::NotRun | KernelResult::Passed => return None,
    };
    let by = driver.map_or(String::new(), |driver| format!(" by {driver}"));
    let summary = format!("{device} is listed{by}, but cannot run an OpenCL kernel: {reason}");
    let mut fault = KERNEL_FAILED.about_name(device, summary);
    if let Some(stack) = driver.and_then(|driver| driver.stack) {
        fault = fault.of_stack(stack);
    }
    if matches!(result, KernelResult::WrongResult { .. }) {
        let how = "Read the kernel's log for a GPU fault or reset. Then try another release of the \
            driver, or of its kernel module.";
        let step = Step::command(Place::Host, "dmesg | tail -n 30");
        fault = fault.fix(Fix::manual(how, [step]));
    }
    Some(fault)
}

pub const UNMET: Kind = Kind {
    id: "requirement-unmet",
    stage: StageName::Kernel,
    title: "No working device meets --require",
    explanation: "--require takes gpu, cpu, or a part of the name of a device or platform. Case \
        does not matter. It also takes an extension, such as cl_khr_fp16, which a device that meets \
        the other requirements must have. On a running system, the test program must run on such a device; with \
        --probe list, it must be listed. Under `run`, your program must launch a kernel on it. \
        In an image, such a driver must be able to load. If \
        cldoctor cannot check that, it exits with status 2.",
    example: "--require gpu is not met by any working device",
    usual_fix: "Fix the finding that is named after \"Caused by\".",
};

pub fn requirement_unmet(word: &str, working: &[&str]) -> Fault {
    let found = if working.is_empty() {
        "no device works"
    } else {
        &format!("found only {}", text::and_list(working))
    };
    UNMET
        .about_name(
            word,
            format!("--require {word} is not met by any working device"),
        )
        .evidence(Source::Probe, found)
}

/// For a watched program. `works` says that such a device is there.
pub fn requirement_unused(word: &str, run: &Run, works: bool) -> Fault {
    let launches = super::program::launches(run).unwrap_or_default();
    let fault = UNMET.about_name(
        word,
        format!("--require {word} is not met: {} {launches}", run.command),
    );
    if !works {
        return fault;
    }
    fault
        .evidence(Source::Probe, "such a device works")
        .unless_explained(|fault| {
            let hint = "the program's options, variables or code that choose its device or \
                switch OpenCL on";
            fault.evidence(Source::Label("look at"), hint)
        })
}

/// For a system that does not run yet.
pub fn driver_required(word: &str) -> Fault {
    UNMET.about_name(
        word,
        format!("--require {word} is not met: no such driver is installed, or it cannot work"),
    )
}
