//! What programs reported. It is a finding of its own, filed beneath its cause where the paste shows one.

use super::{Case, Quoting, run_next};
use crate::checks::{probe, status};
use crate::finding::{Finding, Fix, Kind, Severity, StageName};
use crate::log::seen::{Failure, Phase};

pub const NO_PLATFORMS: Kind = Kind {
    id: "no-platforms",
    stage: StageName::Driver,
    title: "A log shows that a program found no platform",
    explanation: "Error -1001 and \"Number of platforms 0\" are one symptom with many causes, because the loader drops a \
        driver without a word. cldoctor, run on that system, names the cause. So does a log with an strace of clinfo.",
};

pub const OPENCL_ERROR: Kind = Kind {
    id: "opencl-error",
    stage: StageName::Kernel,
    title: "A log shows that an OpenCL call failed",
    explanation: "The fault may be the program's or the driver's. `cldoctor explain` takes the error's number or name. If \
        cldoctor runs its own kernel on that system, suspect the program.",
};

pub const NOTHING_RECOGNISED: Kind = Kind {
    id: "nothing-recognised",
    stage: StageName::Kernel,
    title: "A log holds no fault that cldoctor knows",
    explanation: "cldoctor log reads strace, LD_DEBUG, ldd, clinfo, the errors of linkers, compilers and OpenCL programs, \
        kernel logs and ls -l. Finding nothing in a log does not show that OpenCL works.",
};

fn investigate() -> [Fix; 2] {
    [
        run_next("Run this on that system; it names the cause.", ["cldoctor"]),
        run_next(
            "Without cldoctor there, send the output of these.",
            ["strace -f clinfo", "ls -lR /etc/OpenCL", "cat /etc/os-release", "id"],
        ),
    ]
}

fn failed_call(failure: &Failure) -> Finding {
    let (call, described) =
        (if failure.call.is_empty() { "an OpenCL call" } else { &failure.call }, status::describe(failure.code));
    let finding = match (&failure.platform, failure.is_drivers_fault) {
        (Some(platform), true) => probe::KERNEL_FAILED.finding(
            platform,
            format!("a device of {platform} is listed, but cannot run a kernel: {call} fails with {described}"),
        ),
        _ if failure.code == -1 => {
            probe::NO_DEVICES.finding(call, format!("the program finds no device: {call} fails with {described}"))
        }
        _ => OPENCL_ERROR.finding(call, format!("{call} fails with {described}")),
    };
    let meaning = status::by_code(failure.code).map(|status| status.meaning);
    meaning
        .into_iter()
        .fold(finding.quoting([&failure.quote]), |finding, meaning| finding.evidence("usual meaning", meaning))
}

fn symptoms(case: &Case) -> Vec<Finding> {
    let run = &case.seen.run;
    let mut symptoms = Vec::new();
    if !run.no_platforms.is_empty() {
        symptoms.push(
            NO_PLATFORMS
                .finding("clGetPlatformIDs", "the program finds no OpenCL platform (-1001)")
                .quoting(&run.no_platforms),
        );
    }
    for (platform, quote) in
        run.without_devices.iter().filter(|(platform, _)| !run.with_devices.contains(&platform.name))
    {
        let finding = probe::NO_DEVICES
            .finding(&platform.name, format!("the platform {} is listed, with no device", platform.name));
        symptoms.push(case.graded(finding.quoting([quote]), Severity::Note));
    }
    // Programs ask each platform for each type of device, and go on after a failure with handles that they never got.
    let is_noise = |failure: &&Failure| {
        failure.code == -1 && (case.is_healthy || !run.without_devices.is_empty())
            || case.found_nothing && !symptoms.is_empty() && matches!(failure.code, -38..=-30)
    };
    let failures: Vec<Finding> =
        run.failures.iter().filter(|failure| !is_noise(failure)).take(4).map(failed_call).collect();
    symptoms.extend(failures);
    symptoms
}

pub fn add(case: &Case, findings: &mut Vec<Finding>) {
    let errors: Vec<&'static Kind> =
        findings.iter().filter(|finding| finding.severity == Severity::Error).map(|finding| finding.kind).collect();
    for mut symptom in symptoms(case) {
        let explains = |cause: &&Kind| match symptom.kind {
            kind if kind == &NO_PLATFORMS => *cause != &crate::checks::switch::NOT_ENABLED,
            _ => cause.stage != StageName::Loader,
        };
        symptom.caused_by = errors.iter().copied().find(explains).filter(|_| symptom.severity == Severity::Error);
        if symptom.caused_by.is_none() && symptom.severity == Severity::Error {
            let mut misses: Vec<_> =
                case.seen.misses.values().filter(|miss| miss.phase == Phase::Running && case.found_nothing).collect();
            misses.sort_by_key(|miss| std::cmp::Reverse((miss.quote.line, &miss.path)));
            if !misses.is_empty() {
                symptom = symptom
                    .evidence("the paste", "shows no cause; these libraries were not found, but may be optional");
                symptom = symptom.quoting(misses.into_iter().map(|miss| &miss.quote));
            }
            symptom = symptom.fixes(investigate());
        }
        findings.push(symptom);
    }
}

pub fn nothing(case: &Case) -> Finding {
    let summary = if case.seen.trace.has_calls || !case.seen.opened.is_empty() {
        "this output shows no fault, which does not prove that OpenCL works"
    } else {
        "nothing in this log is known to cldoctor"
    };
    NOTHING_RECOGNISED.finding("the log", summary).severity(Severity::Note).fixes(investigate())
}
