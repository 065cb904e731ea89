//! Findings that only watching or an experiment can give, and the words for what was watched and
//! tried.

use crate::advice::{Advisor, DriverName};
use crate::facts::investigation::{Experiment, Investigation, Memory, Reach, Watched};
use crate::finding::{Action, Fault, Fix, Kind, Place, Source, StageName, Step, Subject, Work};
use crate::probe::{Limit, Lowered};
use crate::text::{self, shell_word};
use crate::trace::{Errno, Refused};

const SHOWN_REFUSALS: usize = 5;

pub const VARIABLE_BREAKS: Kind = Kind {
    id: "variable-breaks-driver",
    stage: StageName::Driver,
    title: "An environment variable stops a driver",
    explanation: "The driver works better with a minimal set of variables than with this one. \
        cldoctor tests smaller and smaller sets until it has the variable at fault.",
    example: "the variable ACME_DEBUG stops the driver libacme.so",
    usual_fix: "Unset the variable. Look for it in the shell's profile, the Dockerfile or the \
        systemd unit.",
};

/// `right_value` is nothing where the cure is to unset it.
pub fn variable_breaks(
    advisor: &Advisor,
    variable: &str,
    right_value: Option<&str>,
    drivers: &[DriverName],
) -> Fault {
    let value = advisor
        .variable(variable)
        .map_or(String::new(), |value| format!(", which is '{value}',"));
    let summary = format!("the variable {variable}{value} stops {}", names(drivers));
    VARIABLE_BREAKS
        .about(Subject::Variable(variable.to_owned()), summary)
        .fix(match right_value {
            Some(value) => Fix::manual("Give it this value.", [Step::export(variable, value)]),
            None => Fix::manual("Unset it.", [Step::unset(variable)]),
        })
}

fn names(drivers: &[DriverName]) -> String {
    text::and_list(text::unique(drivers.iter().map(DriverName::to_string)))
}

pub const LAYER_BREAKS: Kind = Kind {
    id: "layer-breaks-driver",
    stage: StageName::Loader,
    title: "An OpenCL layer stops a driver",
    explanation: "A layer is a library that the loader puts between a program and the drivers, \
        often for tracing. OPENCL_LAYERS or a .lay file in /etc/OpenCL/layers names it. The \
        drivers work better without this one.",
    example: "a layer stops the driver libacme.so: OPENCL_LAYERS is '/opt/trace/liblayer.so'",
    usual_fix: "Rename the .lay file, or unset the variable:\n\
        unset OPENCL_LAYERS",
};

pub enum Layer<'l> {
    Variable(&'l str),
    File(&'l str),
}

pub fn layer_breaks(advisor: &Advisor, layer: Layer, drivers: &[DriverName]) -> Fault {
    let drivers = names(drivers);
    match layer {
        Layer::Variable(variable) => {
            let summary = format!(
                "a layer stops {drivers}: {variable} is '{}'",
                advisor.variable(variable).unwrap_or("")
            );
            let fix = Fix::manual("Run without layers.", [Step::unset(variable)]);
            LAYER_BREAKS
                .about(Subject::Variable(variable.to_owned()), summary)
                .fix(fix)
        }
        Layer::File(file) => {
            let rename = Action::Rename {
                from: file.to_owned(),
                to: format!("{file}.disabled"),
            };
            let fix = Fix::proposed(
                "Switch the layer off. Renaming the file back undoes it.",
                [rename],
            );
            LAYER_BREAKS
                .about_file(file, format!("the layer that {file} names stops {drivers}"))
                .fix(fix)
        }
    }
}

pub const RESOURCE_LIMIT: Kind = Kind {
    id: "resource-limit",
    stage: StageName::Driver,
    title: "A limit on memory, files or processes stops a driver",
    explanation: "An OpenCL compiler needs a few hundred MiB. Some GPU drivers reserve many GiB \
        of address space. At a ulimit, a call fails, and the driver seldom says why. At a \
        cgroup's memory limit, Linux kills the program.",
    example: "the limit on virtual memory (1907 MiB) stops the driver libacme.so",
    usual_fix: "Raise the limit: with ulimit, in the systemd unit, or with the container's \
        --memory or --ulimit.",
};

fn describe(lowered: &Lowered) -> String {
    let Lowered { limit, value, .. } = *lowered;
    let amount = match limit {
        Limit::OpenFiles | Limit::Processes => value.to_string(),
        _ => {
            if value >= 10 << 20 {
                format!("{} MiB", value >> 20)
            } else {
                format!("{} KiB", value >> 10)
            }
        }
    };
    format!("the limit on {} ({amount})", limit.words())
}

pub fn limit_breaks(advisor: &Advisor, lowered: &Lowered, drivers: &[DriverName]) -> Fault {
    let limit = lowered.limit;
    let fault = RESOURCE_LIMIT.about_name(
        limit.name(),
        format!("{} stops {}", describe(lowered), names(drivers)),
    );
    let who = if lowered.is_hard {
        " It is a hard limit, so only root can raise it."
    } else {
        ""
    };
    let raise = Step {
        place: Place::Environment,
        work: Work::RaiseLimit(limit),
    };
    let at_start = if advisor.uses_dockerfile() && limit != Limit::AddressSpace {
        format!(
            "Remove --ulimit {} from the container's options, or the ulimit line from its scripts.",
            limit.name()
        )
    } else {
        let key = limit.name().to_uppercase();
        format!(
            "Remove what sets it: ulimit or prlimit in a script, Limit{key} in a unit, or \
            /etc/security/limits.conf."
        )
    };
    fault
        .fix(Fix::manual(format!("Raise it.{who}"), [raise]))
        .advice(at_start)
}

pub fn out_of_memory(advisor: &Advisor, memory: Memory, driver: Option<DriverName>) -> Fault {
    let who = driver.map_or("the program".to_owned(), |driver| driver.to_string());
    let Some(mib) = memory.limit.map(|bytes| bytes >> 20) else {
        let fault = RESOURCE_LIMIT.about_name(
            "memory",
            format!("the system runs out of memory, and Linux kills {who}"),
        );
        return fault.advice("Stop other programs, or add swap.");
    };
    let summary = format!("the memory limit of {mib} MiB is too low: Linux kills {who}");
    let fault = RESOURCE_LIMIT
        .about_name("memory", summary)
        .likely_if(!memory.has_killed);
    let more = (mib * 2).max(512);
    fault.fix(if advisor.uses_dockerfile() {
        Fix::manual(
            "Give the container more memory, or no limit.",
            [Step::flag(format!("--memory {more}m"))],
        )
    } else {
        Fix::command(
            "Raise the limit of its cgroup. For a systemd unit:",
            Place::Launch,
            format!("MemoryMax={more}M"),
        )
    })
}

pub const DAEMON_UNREACHABLE: Kind = Kind {
    id: "daemon-unreachable",
    stage: StageName::Driver,
    title: "The driver cannot reach its daemon",
    explanation: "Some drivers talk to a service through a socket. The driver could not connect, \
        and stopped. The service may not be running, or the container may not have its socket.",
    example: "the driver libacme.so cannot reach its daemon at /run/acme.sock: No such file or \
        directory",
    usual_fix: "Start the service. Give a container the socket with -v.",
};

pub fn daemon_unreachable(advisor: &Advisor, driver: DriverName, refused: &Refused) -> Fault {
    let socket = &refused.path;
    let summary = format!(
        "{driver} cannot reach its daemon at {socket}: {}",
        refused.errno.words()
    );
    let fault = DAEMON_UNREACHABLE.about_file(socket, summary);
    if refused.errno >= Errno::Denied {
        let how = "Add the user to the group that may write to the socket. This shows the group:";
        return fault.likely_if(refused.went_on).fix(Fix::command(
            how,
            Place::Target,
            format!("ls -l {}", shell_word(socket)),
        ));
    }
    let fault = fault.likely().advice(format!(
        "Start the vendor's service that listens on {socket}."
    ));
    if !advisor.uses_dockerfile() || refused.errno != Errno::Absent {
        return fault;
    }
    let volume = format!("-v {}", shell_word(&format!("{socket}:{socket}")));
    fault.fix(Fix::manual(
        "If it runs on the host, give the container its socket.",
        [Step::flag(volume)],
    ))
}

pub const DEVICE_CALL_FAILS: Kind = Kind {
    id: "device-call-fails",
    stage: StageName::Device,
    title: "A call on the node fails in the kernel driver",
    explanation: "The user may open the node, but open, ioctl or mmap fails on it, and the \
        driver stops. \"Invalid argument\" usually means that the libraries and the kernel \
        module are from different releases.",
    example: "the driver libacme.so stops when Linux refuses its ioctl on /dev/acme0: Invalid \
        argument",
    usual_fix: "Read dmesg. Use libraries and a kernel module from one release.",
};

pub fn device_call_fails(driver: DriverName, refused: &Refused) -> Fault {
    let summary = format!("{driver} stops when Linux refuses its {refused}");
    let fault = DEVICE_CALL_FAILS
        .about(Subject::Node(refused.path.clone()), summary)
        .likely();
    fault.advice(match refused.errno {
        Errno::Invalid | Errno::NoDevice => {
            "Use libraries and a kernel module from one release, and check that this node is the \
            GPU's."
        }
        Errno::Busy => "Another program holds the device. Stop it; fuser shows which it is.",
        Errno::NoMemory => {
            "The kernel driver is short of memory. Raise the size of CMA, or of the GPU's \
            reserved memory."
        }
        Errno::Denied | Errno::NotPermitted => {
            "Look for a seccomp filter, a security module or a capability that the call needs."
        }
        _ => "Read the kernel driver's own message in dmesg.",
    })
}

/// For a failure that watching and experiments did not explain.
pub fn cause_unknown(fault: Fault, watched: &Watched, all: &Investigation) -> Fault {
    let refused = &watched.watch.refused;
    let limits = all
        .limits
        .iter()
        .map(|lowered| format!("{} is lower than usual", describe(lowered)));
    let seen = if watched.watch.untraced.is_some() {
        "no library"
    } else {
        "nothing"
    };
    let fault = match refused.len() {
        0 => fault.evidence(
            Source::Watcher,
            format!("the cause is unknown; {seen} that the driver needs was missing or denied"),
        ),
        _ => fault.evidence(
            Source::Watcher,
            "the cause is unknown; these calls of the driver failed last, but they may not matter",
        ),
    };
    let last = refused[refused.len().saturating_sub(SHOWN_REFUSALS)..]
        .iter()
        .map(|refused| text::shorten(&refused.to_string(), 240));
    fault
        .quote(Source::Label("refused"), last)
        .statements(Source::at("ulimit"), limits)
}

pub fn seen_behind_a_fix(fault: Fault) -> Fault {
    fault.evidence(
        Source::Experiment,
        "this appears once the other fault is fixed",
    )
}

pub fn proven(fix: Fix, experiment: &Experiment) -> Fix {
    let device = experiment.device.as_deref().unwrap_or("a device");
    let result = match experiment.reach {
        Reach::Kernel => format!("the test program then ran on {device}"),
        Reach::SoundDevice => format!("{device} was then listed"),
        Reach::Device => {
            format!("the driver then got further with {device}, but the test program did not run")
        }
        Reach::Platform => "the platform was then listed, with no device".to_owned(),
        Reach::Loaded | Reach::Registered | Reach::Nothing => {
            "the driver then loaded, but listed no platform".to_owned()
        }
    };
    let mut fix = fix.followed_by(&format!("This was tried, and {result}."));
    fix.proven = true;
    if experiment.reach >= Reach::Device {
        fix.confirmed()
    } else {
        fix
    }
}

pub fn disproven(fix: Fix, experiment: &Experiment) -> Fix {
    let result = if experiment.did_harm {
        "it made things worse"
    } else {
        "by itself it did not help"
    };
    fix.followed_by(&format!("This was tried, and {result}."))
        .into_manual()
}

/// Stands before fixes that were all tried in vain.
pub fn no_fix_known() -> Fix {
    Fix::advice("No fix is known to work.")
}
