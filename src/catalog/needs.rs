//! Findings on what a known program needs: of a device, and of its own build.

use super::probe::UNMET;
use crate::advice::Advisor;
use crate::facts::investigation::Reach;
use crate::facts::loader::VENDORS;
use crate::finding::{Fault, Fix, Kind, Source, StageName, Step, Subject};
use crate::fit::{DeviceFit, Knowledge, Listed, Shortfall};
use crate::rules::{Backend, Feature, Need, Program};
use crate::text;

pub const REFUSES_DEVICE: Kind = Kind {
    id: "program-refuses-device",
    stage: StageName::Program,
    title: "The program does not accept this device",
    explanation: "Many programs use only some devices. They ask for a vendor, a version, an \
        extension or a setting, and often go on with the CPU without a message. cldoctor knows \
        these needs from their sources. If a watched program launches a kernel, that counts more.",
    example: "llama.cpp will not use Mali-G610: it needs an Adreno or Intel GPU",
    usual_fix: "Follow the advice of the finding. This shows which programs will use the device:\n\
        cldoctor devices",
};

/// What the device has in place of what is needed.
fn in_its_place(need: &Need, device: &Listed) -> Vec<String> {
    let info = &device.info;
    let mut has = Vec::new();
    if need.opencl.is_some() || need.features.contains(&Feature::NonUniformWorkGroups) {
        has.push(info.version.clone());
    }
    if need.driver_version.is_some() {
        has.push(format!("driver version {}", info.driver_version));
    }
    for (least, bytes) in [
        (need.global_memory_kib, info.limits.global_memory_bytes),
        (need.local_memory_kib, info.limits.local_memory_bytes),
        (need.constant_buffer_kib, info.limits.constant_buffer_bytes),
    ] {
        has.extend(least.and(bytes).map(text::size));
    }
    has
}

pub fn source_of(device: &Listed) -> Source {
    match device.knowledge {
        Knowledge::Probed => Source::Probe,
        Knowledge::Pasted => Source::Label("the paste"),
        Knowledge::Predicted => Source::Disk,
    }
}

/// A variable that would meet the need, where there is one.
pub fn switch_for(advisor: &Advisor, fit: &DeviceFit, need: &Need) -> Option<Fix> {
    let device = fit.device;
    if need.features.contains(&Feature::FirstPlatform) {
        let step = Step::export(VENDORS, device.icd_file.as_ref()?);
        return Some(Fix::manual("Let it see only the GPU's driver.", [step]));
    }
    if let Some(variable) = &need.unless {
        return Some(Fix::manual(
            "Lift that need.",
            [Step::export(variable, "1")],
        ));
    }
    let stack = advisor.rules.stack(device.stack.as_ref()?)?;
    let lacking = fit.unmet.iter().flat_map(|gap| &gap.need.extensions);
    let lacking = Vec::from_iter(lacking.map(|name| &**name));
    let mut own = need.extensions.iter();
    own.find_map(|name| advisor.switch_on(stack, &device.info.name, name, &lacking))
}

fn refusal(advisor: &Advisor, program: &Program, fit: &DeviceFit, gap: Shortfall) -> Fault {
    let need = gap.need;
    let device = fit.device;
    let name = device.name();
    let summary = format!(
        "{} will not use {name}: it needs {}",
        program.name, need.what
    );
    let mut fault = REFUSES_DEVICE
        .about_name(&program.name, summary)
        .culprits([&program.name, &need.what].map(|word| Subject::Name(word.clone())))
        .likely_if(!gap.is_certain)
        .stopping_program(Reach::Device);
    let has = in_its_place(need, device);
    if !has.is_empty() {
        let statement = format!("the device has {}", text::and_list(has));
        fault = fault.evidence(source_of(device), statement);
    }
    if let Some(versions) = need.versions.as_ref().filter(|_| !gap.is_certain) {
        let statement = format!("this holds for the program's versions {versions}");
        fault = fault.evidence(Source::Rules, statement);
    }
    fault
        .evidence(Source::Label("source"), &program.source)
        .fixes(switch_for(advisor, fit, need))
        .fixes(need.advice.iter().map(Fix::advice))
}

/// One for each need that the closest device does not meet.
pub fn refusals(advisor: &Advisor, program: &Program, fit: &DeviceFit) -> Vec<Fault> {
    let gaps = fit.unmet.iter();
    Vec::from_iter(gaps.map(|gap| refusal(advisor, program, fit, *gap)))
}

/// For the checklist, where the program has no fault.
pub fn acceptance(program: &Program, fit: &DeviceFit) -> Vec<String> {
    let device = fit.device.name();
    let place = if fit.device.is_cpu() {
        format!("only the CPU ({device})")
    } else {
        device
    };
    let mut lines = Vec::new();
    if fit.open.is_empty() {
        lines.push(format!("{} can use {place}", program.name));
    } else {
        let open = text::and_list(fit.open.iter().map(|need| &need.what));
        lines.push(format!("{} may use {place}", program.name));
        lines.push(format!("not checked: it needs {open}"));
    }
    lines.extend(program.enable.clone());
    lines
}

pub const WITHOUT_BACKEND: Kind = Kind {
    id: "program-without-opencl",
    stage: StageName::Program,
    title: "The program was built without OpenCL",
    explanation: "In many frameworks OpenCL is a build option that is off by default. Their usual \
        wheels and packages do not have it. No driver and no variable changes that.",
    example: "this build of TVM has no OpenCL backend",
    usual_fix: "Build the program with its OpenCL option, or install a build that has it.",
};

/// `is_seen` says that the process was looked at, and not only its files.
pub fn without_backend(program: &Program, backend: &Backend, file: &str, is_seen: bool) -> Fault {
    let name = &program.name;
    let summary = if backend.libraries.is_empty() {
        format!("this build of {name} has no OpenCL backend")
    } else {
        format!("{name} has no OpenCL backend built in, and none is loaded")
    };
    let libraries = backend.libraries.iter().chain(&backend.plug_ins);
    let names = libraries.map(|pattern| crate::path::name(pattern).trim_end_matches('*'));
    let libraries = text::unique(names);
    let mut signs = Vec::from_iter(backend.text.iter().map(|text| format!("the text '{text}'")));
    signs.extend(libraries.iter().map(ToString::to_string));
    let statement = format!("it and its libraries lack {}", text::and_list(signs));
    WITHOUT_BACKEND
        .about_name(name, summary)
        // A program may load its backend from anywhere.
        .likely_if(!is_seen && !libraries.is_empty())
        .evidence(Source::at(file), statement)
        .stopping_program(Reach::Platform)
        .advice(&backend.advice)
}

/// `device` meets the other requirements. `wanted` has all the extensions that are required.
pub fn extension_unmet(advisor: &Advisor, name: &str, device: &Listed, wanted: &[&str]) -> Fault {
    let summary = format!("--require {name} is not met: {} lacks it", device.name());
    let mut lacking = wanted.to_vec();
    lacking.retain(|name| device.info.has_extension(name) == Some(false));
    let stack = device.stack.as_ref().and_then(|id| advisor.rules.stack(id));
    let switch =
        stack.and_then(|stack| advisor.switch_on(stack, &device.info.name, name, &lacking));
    UNMET.about_name(name, summary).fixes(switch)
}
