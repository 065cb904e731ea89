//! Findings on a watched program that crashed, waited without end, or missed a function.

use super::calls::{Blame, Setting, blamed};
use super::limits::kernel_name;
use crate::api;
use crate::facts::calls::{Crash, Kernel, Site, Wait};
use crate::finding::{Fault, Kind, Source, StageName};
use crate::{path, text};

const MAX_NAMES: usize = 4;

pub const CRASH: Kind = Kind {
    id: "program-crash",
    stage: StageName::Program,
    title: "The program crashed while it used OpenCL",
    explanation: "cldoctor names the signal, the call in progress and the last kernel. It also \
        says whether the crash was in a kernel, in the driver or in the program. A crash in the \
        driver can still be the program's fault: a released buffer is enough.",
    example: "python3 crashed with SIGSEGV in the kernel blur, during clFinish",
    usual_fix: "Check that each kernel reads and writes only inside its buffers.",
};

const OUT_OF_BOUNDS: &str = "Check that the kernel reads and writes only inside its buffers. \
    Oclgrind finds such accesses.";

fn with_last_kernel(fault: Fault, kernel: Option<&Kernel>) -> Fault {
    let statement = kernel.map_or("no kernel was launched".to_owned(), |kernel| {
        format!("the last kernel launched was {}", kernel_name(kernel))
    });
    fault.evidence(Source::Watcher, statement)
}

/// PoCL names the file after the kernel, which need not be the last one.
fn crashed_kernel(crash: &Crash) -> String {
    let of_file = crash.file.as_deref().map(path::name);
    match (
        of_file.and_then(|name| name.strip_suffix(".so")),
        &crash.last_kernel,
    ) {
        (Some(name), _) => format!("the kernel {name}"),
        (None, Some(last)) => format!("a kernel, probably {}", kernel_name(last)),
        (None, None) => "a kernel".to_owned(),
    }
}

fn place(crash: &Crash) -> String {
    let file = crash.file.as_deref().map(path::name);
    let file = file.map_or(String::new(), |name| format!(" ({name})"));
    match crash.site {
        Site::Kernel => format!("in {}", crashed_kernel(crash)),
        Site::Driver => format!("in the driver{file}"),
        Site::Program => format!("in its own code{file}"),
        Site::Nowhere => "by calling a null pointer".to_owned(),
    }
}

fn by_site(fault: Fault, crash: &Crash) -> Fault {
    let has_launched = crash.last_kernel.is_some();
    match crash.site {
        Site::Kernel => blamed(fault, Blame::Program).advice(OUT_OF_BOUNDS),
        Site::Nowhere if crash.call.is_some() => blamed(fault, Blame::System)
            .advice("The driver does not have that function. Install a newer driver."),
        Site::Driver => fault.advice(
            "Check that the program passes no released object and no buffer that is too small. \
            If it does not, update the driver, or send a report to its vendor.",
        ),
        _ if has_launched => blamed(fault, Blame::Program).advice(
            "Run the program in a debugger. A kernel or a copy that writes past the end of a \
            buffer can also make it crash later.",
        ),
        _ => blamed(fault, Blame::Program)
            .advice("Read the program's last message, or run it in a debugger."),
    }
}

pub fn crashed(setting: Setting, command: &str, crash: &Crash) -> Fault {
    let during = crash.call.as_ref();
    let during = during.map_or(String::new(), |call| format!(", during {call}"));
    let summary = format!(
        "{command} crashed with {} {}{during}",
        crash.signal,
        place(crash)
    );
    let fault = CRASH.about_name(command, summary);
    let call = crash.call.as_deref().unwrap_or("");
    let explanation = match crash.site {
        Site::Program => None,
        _ => setting
            .newer_function(call)
            .or_else(|| setting.late_limit(crash.last_kernel.as_ref())),
    };
    let fault = match explanation {
        Some(explanation) => explanation.added_to(fault),
        None => by_site(fault, crash),
    };
    setting.with_device(with_last_kernel(fault, crash.last_kernel.as_ref()))
}

/// For the fault that the crash follows from.
pub fn ended_by(fault: Fault, crash: &Crash) -> Fault {
    let statement = format!("it crashed with {} {}", crash.signal, place(crash));
    fault.evidence(Source::Watcher, statement)
}

pub const HANG: Kind = Kind {
    id: "program-hang",
    stage: StageName::Program,
    title: "The program was waiting in an OpenCL call when it was stopped",
    explanation: "--stop-after or a signal ended the program, and one call had not returned for \
        a second or more. A kernel may never end, the GPU may have hung, or the work may just be \
        slow. It is an error if the call took most of the run, unless it is a build.",
    example: "render was stopped after it had waited 9.5 s in clFinish",
    usual_fix: "Check the loops and barriers of the last kernel. If the work is only slow, use a \
        larger --stop-after.",
};

pub fn seconds(milliseconds: u64) -> String {
    format!("{:.1} s", milliseconds as f64 / 1000.0)
}

pub fn waited(setting: Setting, command: &str, wait: &Wait) -> Fault {
    let summary = format!(
        "{command} was stopped after it had waited {} in {}",
        seconds(wait.milliseconds),
        wait.call
    );
    let advice = match (api::role_of(&wait.call), &wait.last_kernel) {
        (api::Role::Build, _) => "A build can take minutes on a board. Use a larger --stop-after.",
        (api::Role::Command, Some(_)) => {
            "Check the loops and barriers of that kernel, and any event that the call waits for. \
            If the work is only slow, use a larger --stop-after."
        }
        _ => {
            "Read dmesg for a GPU that has hung. If the work is only slow, use a larger --stop-after."
        }
    };
    let fault = with_last_kernel(HANG.about_name(command, summary), wait.last_kernel.as_ref());
    setting.with_device(fault).advice(advice)
}

pub const FUNCTION_MISSING: Kind = Kind {
    id: "function-missing",
    stage: StageName::Program,
    title: "The program looked for an OpenCL function that is not there",
    explanation: "Many programs look up every function that they know, and do without those that \
        are absent. So cldoctor reports this only if the program then failed or gave up. A \
        vendor's own libOpenCL.so often has only the functions of an old OpenCL.",
    example: "detect looked for clCreateCommandQueueWithProperties (OpenCL 2.0), which its \
        OpenCL library does not have",
    usual_fix: "Install a newer loader or driver, or build the program for an older OpenCL.",
};

pub fn function_names(names: &[&str]) -> String {
    let mut words = Vec::new();
    for name in names.iter().take(MAX_NAMES) {
        words.push(match api::find(name) {
            Some(known) => format!("{name} (OpenCL {}.{})", known.since.0, known.since.1),
            None => (*name).to_owned(),
        });
    }
    if names.len() > MAX_NAMES {
        words.push(format!("{} more", names.len() - MAX_NAMES));
    }
    text::and_list(words)
}

pub fn functions_missing(command: &str, names: &[&str]) -> Fault {
    let summary = format!(
        "{command} looked for {}, which its OpenCL library does not have",
        function_names(names)
    );
    let fault = FUNCTION_MISSING.about_name(command, summary).likely();
    let advice = if names.iter().any(|name| api::find(name).is_some()) {
        "Install a newer loader or driver, or build the program for the OpenCL that this system has."
    } else {
        "Turn off the program's use of that extension, or use a driver that has it."
    };
    blamed(fault, Blame::Mismatch).advice(advice)
}
