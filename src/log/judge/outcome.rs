//! What programs reported: the symptoms, which are filed beneath their cause where the paste shows
//! one.

use super::PasteContext;
use crate::build_log;
use crate::catalog::error_codes::{self, DEVICE_NOT_FOUND, INVALID_PROGRAM_EXECUTABLE};
use crate::catalog::kernel_build::FailedBuild;
use crate::catalog::{messages, paste, probe, program};
use crate::facts::investigation::Reach;
use crate::finding::{Basis, Fault, Fix, Severity, StageName};
use crate::log::paste::Quote;
use crate::log::seen::{Failure, Run, Seen};

const MAX_FAILURES: usize = 4;
/// How far a wrapped message of the linker reaches.
const MESSAGE_LINES: u64 = 3;
/// From CL_INVALID_MEM_OBJECT to CL_INVALID_VALUE.
const INVALID_HANDLES: std::ops::RangeInclusive<i32> = -38..=-30;

fn is_noise(context: &PasteContext, run: &Run, got_nothing: bool, failure: &Failure) -> bool {
    failure.code == DEVICE_NOT_FOUND && (context.is_healthy || !run.without_devices.is_empty())
        || got_nothing && INVALID_HANDLES.contains(&failure.code)
}

/// As against clinfo's trivial kernel, whose failure is the driver's.
fn is_of_own_build(failure: &Failure) -> bool {
    error_codes::is_of_build(failure.code) && !failure.is_drivers_fault
}

/// A host's compiler prints errors of the same form. So they count only beside a failed build, or in
/// a kernel's source.
fn failed_build(context: &PasteContext, failure: Option<&Failure>) -> Option<Fault> {
    let run = &context.seen.run;
    let mut quotes = Vec::from_iter(&run.build_log);
    let is_sure = |quote: &&Quote| {
        build_log::message(&quote.text).is_some_and(|message| message.is_in_kernel_source())
    };
    if failure.is_none() {
        if run.failures.iter().any(|failure| failure.is_drivers_fault) {
            return None;
        }
        quotes.drain(..quotes.iter().position(is_sure)?);
    }
    let log = build_log::messages(quotes.iter().map(|quote| &*quote.text));
    let error = build_log::first_error(&log)?;
    if error.line.is_none() && build_log::cause(&log).is_none() {
        return None;
    }
    let build = FailedBuild {
        log: &log,
        options: &[],
        device: None,
        stack: run.platform.as_ref().and_then(|platform| platform.stack),
    };
    let status = failure.map(|failure| (&*failure.call, failure.code));
    let fault = paste::failed_build(context.advisor, build, status)?;
    quotes.retain(|quote| quote.text.contains(&error.text));
    quotes.truncate(1);
    Some(
        fault.citing(
            quotes
                .into_iter()
                .chain(failure.map(|failure| &failure.quote)),
        ),
    )
}

pub fn symptoms(context: &PasteContext) -> Vec<Fault> {
    let run = &context.seen.run;
    let mut symptoms = Vec::new();
    if !run.no_platforms.is_empty() {
        let is_of_root = run
            .no_platforms
            .iter()
            .any(|quote| run.is_under_sudo(quote));
        symptoms.push(Fault {
            is_of_root,
            ..paste::no_platforms().quoting(&run.no_platforms)
        });
    }
    for (platform, quote) in run.empty_platforms() {
        let mut symptom = probe::no_devices(Some(&platform.name), None, None).quoting([quote]);
        if let Some(stack) = platform.stack {
            let kin = context
                .seen
                .rules
                .stacks
                .iter()
                .filter(|other| other.is_akin_to(stack));
            symptom.vendors = kin.map(|other| other.id.to_string()).collect();
        }
        symptoms.push(context.graded(symptom, Severity::Note));
    }
    // Programs ask each platform for each type of device, and go on after a failure with handles
    // that they never got.
    let got_nothing = context.found_nothing && !symptoms.is_empty();

    let of_build = run.failures.iter().find(|failure| is_of_own_build(failure));
    let build = failed_build(context, of_build);
    let is_said = |failure: &Failure| {
        build.is_some() && (is_of_own_build(failure) || failure.code == INVALID_PROGRAM_EXECUTABLE)
    };
    symptoms.extend(build.clone());
    for failure in run
        .failures
        .iter()
        .filter(|failure| !is_noise(context, run, got_nothing, failure) && !is_said(failure))
        .take(MAX_FAILURES)
    {
        let platform = if failure.is_drivers_fault {
            failure.platform.as_deref()
        } else {
            None
        };
        symptoms.push(
            paste::failed_call(&failure.call, failure.code, platform)
                .quoting([&failure.quote])
                .fixes(compiler_check(context, failure)),
        );
    }
    symptoms.extend(
        run.of_programs
            .iter()
            .map(|(rule, message, quote)| program::message(rule, message).quoting([quote])),
    );
    symptoms.into_iter().map(of_program).collect()
}

fn of_program(symptom: Fault) -> Fault {
    let step = match symptom.kind.stage {
        StageName::Driver => Reach::Platform,
        StageName::Kernel => Reach::Kernel,
        _ => Reach::Device,
    };
    symptom.stopping_program(step)
}

/// One that is safe to show as a command: it starts one program, with plain words.
pub fn failed_command(seen: &Seen) -> Option<String> {
    let of_linker = seen.linker.iter().filter(|message| message.is_fatal);
    let failures = seen
        .run
        .symptoms()
        .chain(of_linker.map(|message| &message.quote));
    let last = failures.max_by_key(|quote| quote.line)?;
    let typed = &seen.run.command_of(last)?.text;
    let is_plain = |c: char| c.is_ascii_alphanumeric() || " ./_-=:,@+".contains(c);
    Some(typed.clone()).filter(|_| typed.chars().all(is_plain))
}

/// A build that fails before it reads the source has not got its compiler.
fn compiler_check(context: &PasteContext, failure: &Failure) -> Option<Fix> {
    let is_build = failure.call.to_lowercase().contains("build");
    let stack = context.seen.run.platform.as_ref()?.stack?;
    if !is_build || failure.code != error_codes::OUT_OF_HOST_MEMORY {
        return None;
    }
    crate::catalog::runtime::restore_compiler(stack)
}

/// A failure that nothing explains is still one, and silence proves nothing.
pub fn last_word(seen: &Seen, faults: &[Fault]) -> Option<Fault> {
    let run = &seen.run;
    let has_device = !run.with_devices.is_empty();
    let waits =
        |fault: &&Fault| matches!(&fault.basis, Basis::Rule(rule) if !rule.after.is_empty());
    let faults: Vec<&Fault> = faults.iter().filter(|fault| !waits(fault)).collect();
    // Sound drivers complain too, so a listed device or a known reading of the paste outweighs mere
    // words.
    let is_open = !has_device && faults.iter().all(|fault| fault.kind == &messages::HARMLESS);
    let mut complaints = Vec::from_iter(&run.complaints);
    complaints.retain(|quote| {
        seen.linker
            .iter()
            .all(|message| message.quote.line.abs_diff(quote.line) > MESSAGE_LINES)
    });
    let fault = if !run.crashes.is_empty() {
        paste::program_failed(true).quoting(&run.crashes)
    } else if is_open && !complaints.is_empty() {
        paste::program_failed(false).quoting(complaints)
    } else if !has_device {
        paste::nothing_recognised(
            seen.trace.has_calls || !seen.opened.is_empty() || !faults.is_empty(),
        )
    } else {
        return None;
    };
    Some(fault.based_on(Basis::LastResort))
}
