//! Findings on one program's own ways: its variables, the devices that it takes, and what it
//! printed.

use super::calls::{self, Blame};
use super::{crash, error_codes, needs, paste, problem};
use crate::api::Role;
use crate::facts::calls::Calls;
use crate::facts::investigation::Reach;
use crate::facts::run::Run;
use crate::finding::{Basis, Fault, Fix, Kind, Severity, Source, StageName, Step, Subject, Work};
use crate::fit::{self, Knowledge, Listed};
use crate::rules::{Program, ProgramMessage, ProgramVariable};

pub const VARIABLE: Kind = Kind {
    id: "program-variable",
    stage: StageName::Program,
    title: "A program's own variable stops it from using OpenCL",
    explanation: "OpenCV, pyopencl and llama.cpp have variables that switch OpenCL off, name its \
        library or choose a device. clinfo ignores them. So clinfo works, and the program does \
        not.",
    example: "OPENCV_OPENCL_RUNTIME is set to 'disabled', which switches OpenCL off in OpenCV",
    usual_fix: "Unset the variable, or correct it. For OpenCV:\n\
        unset OPENCV_OPENCL_RUNTIME",
};

pub enum Setting<'s> {
    Off,
    NoLibrary,
    /// It fits none of these devices.
    NoDevice(&'s [Listed]),
}

fn with_devices(fault: Fault, devices: &[Listed]) -> Fault {
    match devices.first() {
        Some(first) => fault.statements(needs::source_of(first), fit::numbered(devices)),
        None => fault,
    }
}

fn take_cpu(program: &Program) -> Option<Fix> {
    let (variable, value) = program
        .variables
        .iter()
        .find_map(|variable| Some((&variable.name, variable.for_cpu.as_ref()?)))?;
    Some(Fix::manual(
        format!(
            "Let {} use the CPU device. That is often slower than its own code for the CPU.",
            program.name
        ),
        [Step::export(variable, value)],
    ))
}

pub fn variable(
    program: &Program,
    (variable, value): (&ProgramVariable, &str),
    setting: Setting,
    has_only_cpu: bool,
) -> Fault {
    let name = &program.name;
    let variable = &variable.name;
    let (problem, devices) = match setting {
        Setting::Off => (format!("which switches OpenCL off in {name}"), &[][..]),
        Setting::NoLibrary => (
            format!("and {name} cannot load a library of that name"),
            &[][..],
        ),
        Setting::NoDevice(devices) => (format!("and {name} finds no device that fits it"), devices),
    };
    let summary = format!("{variable} is set to '{value}', {problem}");
    let fault = VARIABLE.about(Subject::Variable(variable.to_string()), summary);
    let fault = with_devices(fault, devices);
    let is_own = program
        .variables
        .iter()
        .any(|known| known.name == *variable && known.for_cpu.is_some());
    fault
        .fixes(if has_only_cpu && is_own {
            take_cpu(program)
        } else {
            None
        })
        .fix(Fix::manual("Unset it.", [Step::unset(variable)]))
}

pub const NEEDS_GPU: Kind = Kind {
    id: "program-needs-gpu",
    stage: StageName::Program,
    title: "The program needs a GPU, and only a CPU device works",
    explanation: "OpenCV, TensorFlow Lite, llama.cpp and darktable skip a CPU device, often \
        without a message. They then run without OpenCL. If a GPU's driver has a fault, cldoctor \
        names that as the cause.",
    example: "OpenCV needs a GPU, but only a CPU device works",
    usual_fix: "Fix the GPU's driver. OpenCV can also use the CPU:\n\
        export OPENCV_OPENCL_DEVICE=:CPU:",
};

const GET_A_GPU: &str = "get a GPU to work first: install its driver, and pass it into a container";

pub fn needs_gpu(program: &Program, devices: &[Listed]) -> Fault {
    let summary = format!("{} needs a GPU, but only a CPU device works", program.name);
    let mut all = devices.iter();
    with_devices(NEEDS_GPU.about_name(&program.name, summary), devices)
        .likely_if(all.any(|device| device.knowledge == Knowledge::Predicted))
        .evidence(Source::Label("for speed"), GET_A_GPU)
        .fixes(take_cpu(program))
}

pub fn asked_for_gpu(command: &str, call: &str, devices: &[Listed]) -> Fault {
    let summary = format!(
        "{}: {command} asked for a GPU, but only a CPU device works",
        error_codes::failure(call, error_codes::DEVICE_NOT_FOUND)
    );
    let fault = NEEDS_GPU.about_name(command, summary);
    with_devices(calls::blamed(fault, Blame::System), devices)
        .advice("Install the GPU's driver, and pass the GPU in if this is a container. Or let the program take any type of device.")
}

pub const MESSAGE: Kind = Kind {
    id: "program-message",
    stage: StageName::Program,
    title: "A program says that it cannot use OpenCL",
    explanation: "cldoctor knows this message of the program. If OpenCL itself works, the cause \
        is in how the program chooses its library or its device.",
    example: "ffmpeg finds several OpenCL devices, and does not choose one by itself",
    usual_fix: "Follow the advice of the finding. To check OpenCL as the program sees it:\n\
        cldoctor run -- COMMAND",
};

pub fn message(program: &Program, message: &ProgramMessage) -> Fault {
    let summary = format!("{} {}", program.name, message.means);
    MESSAGE
        .about_name(&program.name, summary)
        .at_most(problem::severity(message.severity))
        .fixes(message.advice.iter().map(Fix::advice))
}

/// For a known program that never asked for OpenCL.
pub fn with_enabling(fault: Fault, program: &Program) -> Fault {
    let how = program.enable.iter();
    fault.fixes(how.map(|how| Fix::advice(format!("For {}: {how}", program.name))))
}

pub fn read_no_icd_file() -> Fault {
    paste::no_platforms()
        .evidence(Source::Watcher, "its loader read no .icd file")
        .stopping_program(Reach::Platform)
}

/// A fault that the program showed under `run`. What a program prints is no ground for an automatic
/// fix.
pub fn watched(fault: Fault, ran_a_kernel: bool) -> Fault {
    let fault = fault.with_manual_fixes().based_on(Basis::Watched);
    if !ran_a_kernel || !fault.fixes.is_empty() {
        return fault;
    }
    let statement = "OpenCL itself works with the same loader, user and variables, so look \
        for the cause in your program";
    fault.unless_explained(|fault| fault.evidence(Source::Probe, statement))
}

pub fn with_refusals(fault: Fault, run: &Run) -> Fault {
    let refusals = run.refused.iter().filter(|refused| !refused.is_search);
    fault.quote(Source::ProgramRefusals, refusals.map(ToString::to_string))
}

/// A variable that a wrapper script sets cannot be changed from the shell.
pub fn in_wrapper(run: &Run, fix: Fix) -> Fix {
    let inside = fix.steps.iter().find_map(|step| match &step.work {
        Work::SetVariable(name, _) | Work::UnsetVariable(name) => {
            run.set_inside.iter().find(|set| *set == name)
        }
        _ => None,
    });
    let Some(name) = inside else { return fix };
    let command = &run.command;
    fix.followed_by(&format!(
        "Do this in {command}, or in a file that it reads. It sets {name} itself, so a change in \
        your shell has no effect."
    ))
}

pub const UNRELATED: Kind = Kind {
    id: "program-unrelated",
    stage: StageName::Program,
    title: "The program did not use OpenCL, or failed for another reason",
    explanation: "Under `cldoctor run`, no process used OpenCL or looked for it. Or the command \
        failed, but nothing points to OpenCL as the cause. A command that fails gives a warning, \
        so `--strict` fails too.",
    example: "make exited with status 2, and did not use OpenCL or look for it",
    usual_fix: "Read the program's own messages. Check that its OpenCL option is on.",
};

/// "launched 37 kernels on Mali-G610". Nothing if none was seen, and some may have been missed.
pub fn launches(run: &Run) -> Option<String> {
    if !run.launched()? {
        return Some("launched no kernel".to_owned());
    }
    let mut parts = Vec::new();
    for (device, count) in run.calls.as_ref()?.launches_by_device() {
        let place = match device {
            Some(used) if used.info.device_type == crate::probe::DeviceType::Cpu => {
                format!(" on the CPU ({})", used.info.name)
            }
            Some(used) => format!(" on {}", used.info.name),
            None => String::new(),
        };
        let noun = if count == 1 { "kernel" } else { "kernels" };
        parts.push(format!("{count} {noun}{place}"));
    }
    Some(format!("launched {}", crate::text::and_list(parts)))
}

/// How far a program came that launched no kernel.
fn last_step(calls: &Calls) -> &'static str {
    if calls.passed(&[Role::Build]) > 0 {
        "it built its kernels, and launched none"
    } else if calls.has_context() {
        "it chose a device, and built no kernel; its own messages may say why"
    } else if calls.passed(&[Role::Devices]) > 0 {
        "it listed the devices, and chose none; it may have refused them"
    } else {
        "it asked for no device"
    }
}

/// What the calls of a program that failed can tell, where none of them is the cause.
pub fn with_progress(mut fault: Fault, run: &Run) -> Fault {
    let Some(calls) = &run.calls else {
        return fault;
    };
    if let Some(wait) = &calls.wait {
        fault = fault.evidence(Source::Watcher, format!("it ended during {}", wait.call));
    } else if run.launched() == Some(false) {
        fault = fault.evidence(Source::Watcher, last_step(calls));
    }
    if !calls.absent.is_empty() {
        let names = Vec::from_iter(calls.absent.iter().map(String::as_str));
        let statement = format!("it looked in vain for {}", crash::function_names(&names));
        fault = fault.evidence(Source::Watcher, statement);
    }
    fault.quote(Source::KernelLog, &run.kernel_log)
}

pub fn unrelated(run: &Run) -> Fault {
    let summary = match run.is_about_opencl {
        true if run.unwatched.is_some() || !run.released.is_empty() => {
            format!(
                "{}; it was not watched throughout, so the cause is not known",
                run.ending()
            )
        }
        true if run.launched() == Some(false) => format!(
            "{} before it launched a kernel, and no OpenCL call shows why",
            run.ending()
        ),
        true => format!(
            "{}, but nothing points to OpenCL as the cause",
            run.ending()
        ),
        false => format!("{}, and did not use OpenCL or look for it", run.ending()),
    };
    let severity = if run.has_failed() {
        Severity::Warning
    } else {
        Severity::Note
    };
    UNRELATED
        .about_name(&run.command, summary)
        .at_most(severity)
}
