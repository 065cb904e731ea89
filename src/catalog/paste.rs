//! Findings that only a paste can give, and what every finding made from a paste needs: a choice of
//! systems, and a next step where it has no fix.

use super::kernel_build::{self, FailedBuild};
use super::{error_codes, probe};
use crate::advice::Advisor;
use crate::finding::{Basis, Fault, Fix, Graded, Kind, Place, Severity, Source, StageName, Step};
use crate::text;

pub const NO_PLATFORMS: Kind = Kind {
    id: "no-platforms",
    stage: StageName::Driver,
    title: "A log shows that a program found no platform",
    explanation: "Error -1001 and \"Number of platforms 0\" are one symptom with many causes. \
        The loader skips a driver that fails, and prints no message.",
    example: "the program finds no OpenCL platform (-1001)",
    usual_fix: "Run this on that system:\n\
        cldoctor",
};

pub fn no_platforms() -> Fault {
    NO_PLATFORMS.about_name(
        "clGetPlatformIDs",
        "the program finds no OpenCL platform (-1001)",
    )
}

pub const OPENCL_ERROR: Kind = Kind {
    id: "opencl-error",
    stage: StageName::Kernel,
    title: "An OpenCL call of the program failed",
    explanation: "Under `cldoctor run`, the finding has the value that was asked for, the \
        device's limit or the compiler's first error, and whose fault it is. A failure that the \
        program recovers from is not reported. A log shows less. `cldoctor explain` takes the \
        error's number or name.",
    example: "clEnqueueNDRangeKernel fails with CL_INVALID_WORK_GROUP_SIZE (-54): blend_rows was \
        launched with a work-group of 8192; this device allows 4096",
    usual_fix: "If you have only a log, run this on that system:\n\
        cldoctor run -- COMMAND",
};

/// A call that failed. `platform` is given if the fault can only be that platform's.
pub fn failed_call(call: &str, status: i32, platform: Option<&str>) -> Fault {
    let call = if call.is_empty() {
        "an OpenCL call"
    } else {
        call
    };
    let result = crate::probe::KernelResult::CallFailed {
        call: call.to_owned(),
        status,
        build_log: String::new(),
    };
    let fault = match platform
        .and_then(|platform| probe::kernel_failed(&probe::device_name("", platform), None, &result))
    {
        Some(fault) => fault,
        None if status == error_codes::DEVICE_NOT_FOUND => {
            probe::no_devices(None, None, Some((call, status)))
        }
        None => OPENCL_ERROR.about_name(call, error_codes::failure(call, status)),
    };
    fault.statements(Source::UsualMeaning, error_codes::meaning(call, status))
}

/// `failure` is the call and its status, if the paste shows them. Nothing if the log has no error.
pub fn failed_build(
    advisor: &Advisor,
    build: FailedBuild,
    failure: Option<(&str, i32)>,
) -> Option<Fault> {
    let refuses_options = failure.is_some_and(|(_, status)| error_codes::is_of_options(status));
    let explanation = kernel_build::explain(advisor, build, refuses_options)?;
    let call = failure.map_or("", |(call, _)| call);
    let call = if call.is_empty() {
        "clBuildProgram"
    } else {
        call
    };
    let summary = match failure {
        Some((_, status)) => error_codes::failure(call, status),
        None => "a build fails".to_owned(),
    };
    Some(explanation.added_to(OPENCL_ERROR.about_name(call, summary)))
}

pub const PROGRAM_FAILED: Kind = Kind {
    id: "program-failed",
    stage: StageName::Program,
    title: "A log shows a failure, but not its cause",
    explanation: "A program crashed, or printed an error about OpenCL, a GPU or a library. No \
        rule knows this message.",
    example: "a program crashed, and the log does not show why",
    usual_fix: "Run the program under cldoctor on that system:\n\
        cldoctor run -- COMMAND",
};

pub fn program_failed(has_crashed: bool) -> Fault {
    let what = if has_crashed {
        "crashed"
    } else {
        "reports a failure"
    };
    PROGRAM_FAILED
        .about_name(
            "the log",
            format!("a program {what}, and the log does not show why"),
        )
        .likely_if(!has_crashed)
}

/// A finding that cldoctor printed elsewhere. Its fix is a stranger's text, and so is not repeated.
pub fn repeated(id: &str, summary: &str) -> Fault {
    let fault = match super::find(id) {
        Some(kind) => kind.about_name(summary, summary),
        // A newer cldoctor printed it, and its error is still one.
        None => super::problem::KNOWN_PROBLEM
            .about_name(summary, format!("{summary} [{}]", text::shorten(id, 60))),
    };
    fault.based_on(Basis::Repeated)
}

pub const NOTHING_RECOGNISED: Kind = Kind {
    id: "nothing-recognised",
    stage: StageName::Kernel,
    title: "A log holds no fault that cldoctor knows",
    explanation: "`cldoctor log` reads strace, LD_DEBUG, ldd, clinfo, ls -l and kernel logs. It \
        also reads the errors of linkers, compilers and OpenCL programs. A log with no known \
        fault does not prove that OpenCL works.",
    example: "nothing in this log is known to cldoctor",
    usual_fix: "Ask for a report from that system:\n\
        cldoctor report -- COMMAND",
};

pub fn nothing_recognised(is_a_trace: bool) -> Fault {
    let quiet = "this output shows no fault, which does not prove that OpenCL works";
    let summary = if is_a_trace {
        quiet
    } else {
        "nothing in this log is known to cldoctor"
    };
    NOTHING_RECOGNISED
        .about_name("the log", summary)
        .at_most(Severity::Note)
}

/// For a symptom without a cause, before the lines of what was refused.
pub fn with_optional_misses(symptom: Fault) -> Fault {
    symptom.evidence(
        Source::Label("the paste"),
        "shows no cause; these calls failed last, but they may not matter",
    )
}

/// "Debian 11 (bullseye)". A system without a release stands for those that are not named beside
/// it.
fn system_name(advisor: &Advisor, all: &[&Advisor]) -> String {
    let name = advisor.distribution.map_or("", |known| &known.name);
    match advisor.releases[..] {
        [code_name, number] => format!("{name} {number} ({code_name})"),
        _ => {
            if all
                .iter()
                .any(|other| other.is_like(advisor) && !other.releases.is_empty())
            {
                format!("other releases of {name}")
            } else {
                name.to_owned()
            }
        }
    }
}

fn labelled((names, fix): &(Vec<String>, &Fix)) -> Fix {
    (*fix)
        .clone()
        .introduced_by(&format!("For {}:", text::and_list(names)))
}

fn is_like_other_releases(
    by_system: &[(&Advisor, &Vec<Fix>)],
    (advisor, fixes): &(&Advisor, &Vec<Fix>),
) -> bool {
    let mut general = by_system
        .iter()
        .filter(|(other, _)| other.is_like(advisor) && other.releases.is_empty());
    !advisor.releases.is_empty() && general.any(|(_, usual)| usual == fixes)
}

/// One list of fixes from those of each system that the paste may come from, saying which is for
/// which.
pub fn choices(by_system: &[(&Advisor, &Vec<Fix>)]) -> Vec<Fix> {
    let (advisors, lists): (Vec<&Advisor>, Vec<&Vec<Fix>>) = by_system
        .iter()
        .filter(|system| !is_like_other_releases(by_system, system))
        .copied()
        .unzip();
    let is_common = |fix: &Fix| lists.iter().all(|list| list.contains(fix));
    let mut groups = Vec::<(Vec<String>, &Fix)>::new();
    let mut position = 0;
    for (advisor, list) in advisors.iter().zip(&lists) {
        let Some(own) = list.iter().find(|fix| fix.has_steps() && !is_common(fix)) else {
            continue;
        };
        position = list.iter().take_while(|fix| is_common(fix)).count();
        match groups.iter_mut().find(|(_, known)| *known == own) {
            Some((names, _)) => names.push(system_name(advisor, &advisors)),
            None => groups.push((vec![system_name(advisor, &advisors)], own)),
        }
    }

    let choice = match &groups[..] {
        [] => return lists[0].clone(),
        [only] => labelled(only),
        // Only the best fix is always shown, so it has to hold every choice.
        _ => {
            let steps = |fix: Fix| {
                [Step::words(fix.steps[0].place, fix.description)]
                    .into_iter()
                    .chain(fix.steps)
            };
            let how =
                "The paste does not show the release; /etc/os-release does. Use the one that fits.";
            Fix::manual(how, groups.iter().map(labelled).flat_map(steps))
        }
    };
    let mut fixes: Vec<Fix> = lists[0]
        .iter()
        .filter(|fix| is_common(fix))
        .cloned()
        .collect();
    fixes.insert(position, choice);
    fixes
}

/// For a finding that has neither a fix nor a command that tells its causes apart.
pub fn next_step(fault: &Graded) -> Option<Fix> {
    let is_quiet = fault.unignored == Severity::Note && fault.kind != &NOTHING_RECOGNISED;
    if fault.cause.is_some() || is_quiet || !fault.fixes.is_empty() {
        return None;
    }
    let explain = format!("cldoctor explain {}", fault.kind);
    let (how, command) = match fault.kind.stage {
        _ if matches!(fault.basis, Basis::Repeated) => (
            "The pasted output has the fix for that system. This explains the finding.",
            &*explain,
        ),
        StageName::Device | StageName::Driver | StageName::Kernel | StageName::Program => (
            "On that system, run the program under cldoctor, and send the report. It records \
            each OpenCL call.",
            "cldoctor report -- COMMAND",
        ),
        stage if stage >= StageName::Compiler => (
            "Check the toolchain on that machine; name a cross compiler with --cc.",
            "cldoctor dev",
        ),
        _ => (
            "Run this on that system. It checks more than a paste can show.",
            "cldoctor",
        ),
    };
    Some(Fix::check(how, Place::Environment, [command]))
}
