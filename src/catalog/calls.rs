//! Findings on an OpenCL call of the watched program that failed: what it asked for, and whose fault
//! that is.

use super::error_codes::{self, DEVICE_NOT_FOUND, INVALID_BINARY, INVALID_KERNEL_ARGS};
use super::kernel_build::{self, FailedBuild};
use super::limits::{self, Launch};
use super::paste::OPENCL_ERROR;
use crate::advice::Advisor;
use crate::api::{self, Role};
use crate::facts::calls::{Asked, Calls, FailedCall, Kernel};
use crate::finding::{Fault, Fix, Source, Subject};
use crate::probe::{DeviceInfo, DeviceLimits, DeviceType};
use crate::rules::{Program, Stack};
use crate::text;

const MAX_NAMES: usize = 6;
const MAX_OPTIONS_CHARACTERS: usize = 300;
/// A larger argument is shown as an address.
const MAX_NUMBER: u64 = u32::MAX as u64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Blame {
    Program,
    System,
    /// The program's own files or options.
    Installation,
    /// Neither is wrong by itself.
    Mismatch,
    Unknown,
}

/// Why a call failed, in one sentence.
pub struct Explanation {
    sentence: String,
    blame: Blame,
    fixes: Vec<Fix>,
}

impl Explanation {
    pub fn new(sentence: impl Into<String>, blame: Blame) -> Self {
        Self {
            sentence: sentence.into(),
            blame,
            fixes: Vec::new(),
        }
    }

    pub fn fixes(mut self, fixes: impl IntoIterator<Item = Fix>) -> Self {
        self.fixes.extend(fixes);
        self
    }

    pub fn advice(self, description: impl AsRef<str>) -> Self {
        self.fixes([Fix::advice(description)])
    }

    /// Continues the fault's summary.
    pub fn added_to(self, fault: Fault) -> Fault {
        let summary = text::printable(&format!("{}: {}", fault.summary, self.sentence));
        blamed(Fault { summary, ..fault }, self.blame).fixes(self.fixes)
    }
}

pub fn blamed(fault: Fault, blame: Blame) -> Fault {
    let whose = match blame {
        Blame::Program => "the program's",
        Blame::System => "the system's",
        Blame::Installation => "the program's, or that of its installation",
        Blame::Mismatch => "the program's: it does not fit this driver, but may work with another",
        Blame::Unknown => return fault,
    };
    fault.evidence(Source::Label("whose fault"), whose)
}

/// What is known around a call.
#[derive(Clone, Copy)]
pub struct Setting<'s> {
    pub advisor: &'s Advisor<'s>,
    pub calls: &'s Calls,
    pub device: Option<&'s DeviceInfo>,
    pub stack: Option<&'s Stack>,
    /// The known programs that may have made it.
    pub programs: &'s [&'s Program],
}

impl Setting<'_> {
    fn limits(&self) -> DeviceLimits {
        let limits = self.device.map(|device| device.limits.clone());
        limits.unwrap_or_default()
    }

    /// Some drivers take any size, and fail only when the memory is used.
    pub fn late_limit(&self, kernel: Option<&Kernel>) -> Option<Explanation> {
        let limits = self.limits();
        let kernel = kernel?;
        let local = kernel.local_memory_bytes;
        let local = local.unwrap_or(self.calls.largest_argument_bytes);
        let largest = self.calls.largest_buffer_bytes.max(1);
        // A buffer that was refused at once is not the reason.
        let mut failures = self.calls.failures.iter();
        let was_refused = failures.any(|failure| failure.asked == Asked::Buffer { bytes: largest });
        let of_buffer = limits::buffer(largest, &limits).filter(|_| !was_refused);
        limits::local_memory(kernel, local, &limits).or(of_buffer)
    }

    pub fn newer_function(&self, name: &str) -> Option<Explanation> {
        let since = api::find(name)?.since;
        let has = self.device?.opencl_version().filter(|has| *has < since)?;
        let sentence = format!(
            "{name} is a function of OpenCL {}.{}; this device has OpenCL {}.{}",
            since.0, since.1, has.0, has.1
        );
        let advice = format!(
            "Build the program for OpenCL {0}.{1}, with CL_TARGET_OPENCL_VERSION={0}{1}0, or \
            install a newer driver.",
            has.0, has.1
        );
        Some(Explanation::new(sentence, Blame::Mismatch).advice(advice))
    }

    pub fn with_device(&self, fault: Fault) -> Fault {
        let device = self.device.map(|device| &device.name);
        let mut fault = fault.statements(Source::Label("device"), device);
        fault
            .vendors
            .extend(self.stack.map(|stack| stack.id.to_string()));
        fault
    }
}

fn kernel_name(name: &str, known: &[String]) -> Explanation {
    let nearest = known
        .iter()
        .min_by_key(|other| strsim::levenshtein(name, other));
    let others = match (known.len(), nearest) {
        (..=MAX_NAMES, Some(_)) => format!("; it has {}", text::and_list(known)),
        (_, Some(nearest)) => format!("; the nearest name is {nearest}"),
        (_, None) => String::new(),
    };
    Explanation::new(
        format!("the OpenCL program has no kernel named {name}{others}"),
        Blame::Program,
    )
    .advice(
        "Correct the name. If it is right, check that no #if leaves the kernel out on this device.",
    )
}

fn saved_binary(setting: Setting) -> Explanation {
    let version = setting.device.map(|device| &device.driver_version);
    let version = version.filter(|version| !version.is_empty());
    let driver = version.map_or(String::new(), |version| {
        format!("; this driver is {version}")
    });
    Explanation::new(
        format!("the saved binary is damaged, or is for another device or driver release{driver}"),
        Blame::Mismatch,
    )
    .advice(
        "Delete the program's cache of kernels, so that it builds them from their source again.",
    )
}

fn launch(setting: Setting, call: &FailedCall) -> Option<Explanation> {
    let Asked::Launch {
        global,
        local,
        unset,
    } = &call.asked
    else {
        return None;
    };
    let kernel = call.kernel.as_ref()?;
    if call.status == INVALID_KERNEL_ARGS {
        // An extension's function may have set the others.
        let mut fetched = setting.calls.fetched.iter();
        let is_sure = !fetched.any(|name| name.starts_with("clSetKernelArg"));
        return Some(limits::unset_arguments(
            kernel,
            if is_sure { unset } else { &[] },
        ));
    }
    let launch = Launch {
        kernel,
        global,
        local,
        limits: &setting.limits(),
        programs: setting.programs,
    };
    let lacks_room = error_codes::is_of_resources(call.status);
    let late = setting.late_limit(Some(kernel)).filter(|_| lacks_room);
    let is_of_group = call.status == error_codes::INVALID_WORK_GROUP_SIZE;
    let doubtful = launch.doubtful_group(is_of_group);
    let doubtful = doubtful.filter(|_| is_of_group || lacks_room);
    launch.impossible_group().or(late).or(doubtful)
}

fn argument(call: &FailedCall) -> Option<Explanation> {
    let kernel = call.kernel.as_ref()?;
    let name = limits::kernel_name(kernel);
    let index = *call.arguments.get(1)? as u32;
    let sentence = match (kernel.argument_count, &call.arguments[..]) {
        (Some(count), _) if index >= count => {
            format!("argument {index} of {name} was set, but it has {count}, counted from 0")
        }
        (_, [_, _, size, _]) => {
            let size = text::count(*size as usize, "byte", "bytes");
            format!("argument {index} of {name} does not take this value, which has {size}")
        }
        _ => return None,
    };
    let advice = "Compare the call with the kernel's parameters. int and float have 4 bytes, and \
        long and double have 8.";
    Some(Explanation::new(sentence, Blame::Program).advice(advice))
}

/// For a wait, a copy or a later launch.
fn late_fault(setting: Setting, call: &FailedCall) -> Option<Explanation> {
    let kernel = call.kernel.as_ref()?;
    if let Some(explanation) = setting.late_limit(Some(kernel))
        && error_codes::is_of_resources(call.status)
    {
        return Some(explanation);
    }
    if !error_codes::may_follow_kernel_fault(call.status) {
        return None;
    }
    let sentence = format!(
        "a kernel has probably failed on the device; the last one launched was {}",
        limits::kernel_name(kernel)
    );
    let advice = "Check that the kernel reads and writes only inside its buffers, and does not \
        run for seconds. Oclgrind finds such accesses.";
    Some(Explanation::new(sentence, Blame::Program).advice(advice))
}

fn explain(setting: Setting, call: &FailedCall) -> Option<Explanation> {
    if call.status == INVALID_BINARY {
        return Some(saved_binary(setting));
    }
    let specific = match &call.asked {
        Asked::Build(build) => {
            let build = FailedBuild {
                log: &build.log,
                options: &build.options,
                device: setting.device,
                stack: setting.stack,
            };
            let refuses_options = error_codes::is_of_options(call.status);
            kernel_build::explain(setting.advisor, build, refuses_options)
        }
        Asked::KernelName { name, known } if call.status == error_codes::INVALID_KERNEL_NAME => {
            Some(kernel_name(name, known))
        }
        Asked::Launch { .. } => launch(setting, call),
        Asked::Buffer { bytes } => limits::buffer(*bytes, &setting.limits()),
        Asked::Image(image) => setting
            .device
            .and_then(|device| limits::image(image, device)),
        _ if call.role() == Role::Argument => argument(call),
        _ if call.role() == Role::Command => late_fault(setting, call),
        _ => None,
    };
    setting.newer_function(&call.function).or(specific)
}

/// "(0x5581c0, 1, 0, 4096)".
fn arguments(call: &FailedCall) -> String {
    let mut words = Vec::new();
    for argument in &call.arguments {
        words.push(match *argument {
            number @ ..=MAX_NUMBER => number.to_string(),
            address => format!("{address:#x}"),
        });
    }
    format!("({})", words.join(", "))
}

fn unexplained(fault: Fault, call: &FailedCall) -> Fault {
    let meaning = error_codes::meaning(&call.function, call.status);
    let kernel = call.kernel.as_ref().filter(|_| call.role() == Role::Launch);
    let blame = if error_codes::is_of_usage(call.status) {
        Blame::Program
    } else {
        Blame::Unknown
    };
    let fault = fault
        .statements(Source::UsualMeaning, meaning)
        .statements(Source::Label("kernel"), kernel.map(limits::kernel_name));
    blamed(fault, blame).evidence(Source::Label("arguments"), arguments(call))
}

fn outcome(call: &FailedCall, has_died: bool) -> String {
    let repeats = match call.count {
        ..=1 => String::new(),
        count => format!("; the call failed {count} times"),
    };
    let then = match call.later.launches {
        0 if has_died => "the program failed",
        0 => "the program launched no kernel",
        _ => "the program went on, and launched other kernels",
    };
    format!("{then}{repeats}")
}

/// `has_died` says that the program failed before it launched another kernel.
pub fn failed(setting: Setting, call: &FailedCall, has_died: bool) -> Fault {
    let summary = match call.status {
        0 => format!("{} fails", call.function),
        status => error_codes::failure(&call.function, status),
    };
    let culprits = [&call.function, call.kernel_name()];
    let fault = OPENCL_ERROR
        .about_name(&call.function, summary)
        .culprits(culprits.map(|name| Subject::Name(name.to_owned())));
    let mut fault = match explain(setting, call) {
        Some(explanation) => explanation.added_to(fault),
        None => unexplained(fault, call),
    };
    fault = setting.with_device(fault);
    fault = fault.evidence(Source::Label("afterwards"), outcome(call, has_died));
    if let Asked::Build(build) = &call.asked {
        let options = text::shorten(&build.options.join(" "), MAX_OPTIONS_CHARACTERS);
        fault = fault
            .quote(Source::BuildLog, &build.log)
            .quote(Source::BuildOptions, [options]);
    }
    fault
}

/// The program asked a platform for a type of device that it does not have. `elsewhere` is another
/// platform that has one, with the `.icd` file that registers it.
pub fn no_such_device(
    call: &FailedCall,
    wanted: Option<DeviceType>,
    platform: &str,
    elsewhere: Option<(&str, Option<&str>)>,
) -> Fault {
    let kind = match wanted {
        Some(DeviceType::Gpu) => "a GPU",
        Some(DeviceType::Cpu) => "a CPU",
        Some(DeviceType::Other) => "an accelerator",
        None => "a device",
    };
    let platform = if platform.is_empty() {
        "the first platform"
    } else {
        platform
    };
    let asked = format!("the program asked {platform} for {kind}");
    let fault = super::probe::NO_DEVICES.about_name(
        &call.function,
        error_codes::failure(&call.function, DEVICE_NOT_FOUND),
    );
    let Some((other, icd_file)) = elsewhere else {
        return Explanation::new(format!("{asked}, and there is none"), Blame::Unknown)
            .added_to(fault);
    };
    let only_that = icd_file.map(|file| {
        let how = format!("Show the program only the platform {other}.");
        Fix::manual(how, [crate::finding::Step::export("OCL_ICD_VENDORS", file)])
    });
    Explanation::new(format!("{asked}; only {other} has one"), Blame::Program)
        .fixes(only_that)
        .advice("Make the program look at every platform.")
        .added_to(fault)
}
