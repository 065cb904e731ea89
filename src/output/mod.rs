//! Text, JSON, Markdown and the fix script, all from the same findings. No format adds a judgement
//! of its own, so they cannot disagree.

pub mod deps;
pub mod devices;
pub mod diff;
mod entry;
pub mod explain;
pub mod junit;
mod markdown;
pub mod passthrough;
mod repeats;
mod screen;
pub mod script;
mod terminal;
mod text;
pub mod triage;

use serde::Serialize;

pub use self::terminal::{Style, has_colour};
use crate::catalog::hardware::CONTAINER_HOST;
use crate::catalog::paste::NOTHING_RECOGNISED;
use crate::finding::{
    Demands, Diagnosis, Finding, Gap, Party, Place, Severity, StageName, Status, Topic, Verdict,
};
use crate::probe::DeviceType;
use crate::text::{and_list, unique};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
    Markdown,
    Junit,
}

/// Pure ASCII, so that nothing in it can act on a terminal and no editor can spoil it.
pub fn json(value: &impl Serialize) -> serde_json::Result<String> {
    let mut escaped = String::new();
    for character in serde_json::to_string_pretty(value)?.chars().chain(['\n']) {
        match character {
            ..'\x7f' => escaped.push(character),
            _ => escaped.extend(
                character
                    .encode_utf16(&mut [0; 2])
                    .iter()
                    .map(|unit| format!("\\u{unit:04x}")),
            ),
        }
    }
    Ok(escaped)
}

pub fn diagnosis(
    diagnosis: &Diagnosis,
    format: Format,
    style: &Style,
) -> serde_json::Result<String> {
    match format {
        Format::Text => Ok(screen::render(diagnosis, style)),
        Format::Json => json(diagnosis),
        Format::Markdown => Ok(markdown::render(diagnosis)),
        Format::Junit => Ok(junit::render(diagnosis, Demands::default())),
    }
}

/// For `--quiet`: one line for each finding that fails the run.
pub fn brief(diagnosis: &Diagnosis, strict: bool) -> String {
    let failing = diagnosis
        .faults()
        .filter(|finding| strict || finding.is_error());
    failing
        .map(|finding| {
            format!(
                "{}[{}]: {}\n",
                finding.severity.name(),
                finding.kind.id,
                finding.summary
            )
        })
        .collect()
}

/// Text that was rendered for a terminal, as one Markdown block.
pub fn as_block(text: &str) -> String {
    markdown::fenced(text.trim_end())
}

fn place_label(diagnosis: &Diagnosis, finding: &Finding, place: Place) -> &'static str {
    match place {
        Place::Target => diagnosis.on_target,
        Place::Host => "on the host",
        Place::Launch if finding.service.is_some() => "in the Compose file",
        Place::Launch if finding.kind.stage >= StageName::Compiler => "in the build",
        Place::Launch => "in the container's or service's settings",
        Place::Image => "in the image",
        Place::Environment => "where the program runs",
    }
}

fn device_kind_name(kind: &DeviceType) -> &str {
    match kind {
        DeviceType::Gpu => "the GPU",
        DeviceType::Cpu => "the CPU",
        _ => "an accelerator",
    }
}

/// Whether the user's program has launched kernels, and all on a CPU, although a GPU works.
fn passes_gpu_by(diagnosis: &Diagnosis) -> bool {
    let Some(program) = &diagnosis.program else {
        return false;
    };
    let mut launches = program.launches.iter();
    program.calls_watched
        && !program.launches.is_empty()
        && launches.all(|on| on.device_type == Some(DeviceType::Cpu))
        && diagnosis.ran_on.contains(&DeviceType::Gpu)
}

fn activity(diagnosis: &Diagnosis) -> String {
    let program = diagnosis.program.as_ref();
    match program.and_then(|program| program.activity.as_ref()) {
        Some(words) => format!(" Your program {words}."),
        None => String::new(),
    }
}

/// Follows the verdict, if a kernel ran.
fn where_it_ran(diagnosis: &Diagnosis) -> String {
    if !diagnosis.works() {
        return String::new();
    }

    let activity = activity(diagnosis);
    match (&diagnosis.cpu_fallback, &diagnosis.ran_on[..]) {
        (Some(reason), _) => format!("{activity} Why no GPU is used: {reason}."),
        (None, []) => activity,
        _ if !activity.is_empty() => activity,

        (None, kinds) => format!(
            " The test program ran on {}.",
            and_list(unique(kinds.iter().map(device_kind_name)))
        ),
    }
}

/// "2 errors, 1 warning".
fn counts(diagnosis: &Diagnosis) -> String {
    let mut counts = Vec::new();
    for (severity, one, many) in [
        (Severity::Error, "error", "errors"),
        (Severity::Warning, "warning", "warnings"),
    ] {
        let count = diagnosis.count(severity);
        if count > 0 {
            counts.push(crate::text::count(count, one, many));
        }
    }
    counts.join(", ")
}

/// The verdict, where it is about the user's program.
fn statement_on_program(diagnosis: &Diagnosis) -> Option<&'static str> {
    if diagnosis
        .program
        .as_ref()
        .is_some_and(|program| !program.uses_opencl)
    {
        let is_unverified = diagnosis.verdict == Verdict::Unverified;
        return Some(if is_unverified {
            "OpenCL was not checked"
        } else {
            "The program did not get as far as OpenCL"
        });
    }
    let program = diagnosis.program.as_ref();
    if diagnosis.verdict == Verdict::Working && passes_gpu_by(diagnosis) {
        return Some("OpenCL is working, but your program did not use the GPU");
    }
    if diagnosis.verdict == Verdict::Unverified && diagnosis.ignored().next().is_none() {
        let mut findings = diagnosis.findings.iter();
        if program.is_some() && findings.any(|finding| finding.gap == Some(Gap::LeavesNothing)) {
            return Some("The program did not run to its end, so there is no verdict");
        }
        if program.is_some_and(|program| program.calls_watched && program.launches.is_empty()) {
            return Some(if diagnosis.ran_on.is_empty() {
                "The program did not launch a kernel"
            } else {
                "OpenCL works for the test program, but your program launched no kernel"
            });
        }
    }
    if diagnosis.verdict != Verdict::Broken
        || diagnosis
            .stages
            .iter()
            .all(|stage| stage.name != StageName::Program)
    {
        return None;
    }
    let mut errors = diagnosis
        .findings
        .iter()
        .filter(|finding| finding.is_error());
    if !diagnosis.ran_on.is_empty() && errors.all(|error| error.party == Party::Program) {
        return Some("OpenCL works for the test program, but not for your program");
    }
    Some("OpenCL is broken for this program")
}

fn statement(diagnosis: &Diagnosis) -> &'static str {
    if let Some(statement) = statement_on_program(diagnosis) {
        return statement;
    }
    let has_ignored_error = diagnosis
        .ignored()
        .any(|finding| finding.unignored == Severity::Error);
    match (diagnosis.topic, diagnosis.verdict) {
        (_, Verdict::Unverified) if has_ignored_error => "No other error was found",
        (_, Verdict::Working) if diagnosis.cpu_fallback.is_some() => {
            "OpenCL is working, but only on the CPU"
        }
        (_, Verdict::Degraded) if diagnosis.cpu_fallback.is_some() => {
            "OpenCL works only on the CPU"
        }
        (_, Verdict::Working) => "OpenCL is working",
        (_, Verdict::Degraded) => "OpenCL works, but not fully",
        (Topic::System, Verdict::Broken) => "OpenCL is broken",
        (Topic::System, Verdict::Unverified)
            if diagnosis
                .findings
                .iter()
                .any(|finding| finding.kind == &CONTAINER_HOST) =>
        {
            "No fault was found on this host. Check OpenCL in the container"
        }
        (Topic::System, Verdict::Unverified) => "No error was found, but OpenCL was not tested",
        (Topic::Compose, _)
            if diagnosis
                .stages
                .iter()
                .all(|stage| stage.status == Status::NotChecked) =>
        {
            "No service could be checked"
        }
        (Topic::Compose, Verdict::Broken) => "OpenCL would be broken",
        (Topic::Compose, Verdict::Unverified) => {
            "No error was found, but no service was started and no test program ran"
        }
        (Topic::Development, Verdict::Broken) => "OpenCL programs cannot be built",
        (Topic::Development, Verdict::Unverified) => {
            "The headers and the library for OpenCL builds are in place"
        }
        (Topic::Log, Verdict::Broken) => "The log shows a fault",
        (Topic::Log, Verdict::Unverified)
            if diagnosis
                .findings
                .iter()
                .any(|finding| finding.kind == &NOTHING_RECOGNISED) =>
        {
            "The log is not enough: cldoctor cannot tell whether OpenCL works"
        }
        (Topic::Log, Verdict::Unverified) if diagnosis.faults().next().is_some() => {
            "The log shows a problem, which may not stop OpenCL"
        }
        (Topic::Log, Verdict::Unverified) => {
            "The log shows no fault, but it does not show that an OpenCL kernel ran"
        }
    }
}

/// The verdict, with what it counts and what it leaves out.
fn conclusion(diagnosis: &Diagnosis) -> String {
    let statement = statement(diagnosis);
    let counts = counts(diagnosis);
    let mut conclusion = if counts.is_empty() {
        format!("{statement}.")
    } else {
        format!("{statement}: {counts}.")
    };
    let ignored = unique(diagnosis.ignored().map(|finding| finding.kind.id));
    if !ignored.is_empty() {
        conclusion += &format!(" Ignored: {}.", and_list(ignored));
    }
    conclusion
}
