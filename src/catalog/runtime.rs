//! Findings on what a driver needs once it is loaded: its run-time parts, its kernel cache, and its
//! switch.

use super::linking::{package_records, with_leads};
use crate::advice::grant::Grant;
use crate::advice::library::make_readable;
use crate::advice::{Advisor, DriverName};
use crate::facts::cache::{CACHE_HOME, Cache, CacheFault, HOME_CACHE};
use crate::facts::confinement::Runtime;
use crate::facts::discovered::Basis;
use crate::facts::parts::Part;
use crate::finding::{
    Action, Fault, Fix, Kind, Place, Severity, Source, StageName, Step, Subject, Symptom,
};
use crate::rules::Variable;
use crate::rules::{PartRule, Purpose, Stack, Switch};
use crate::text::{self, shell_word};

pub const PART_MISSING: Kind = Kind {
    id: "runtime-part-missing",
    stage: StageName::Driver,
    title: "A part that the driver opens at run time is missing",
    explanation: "A driver opens some files only when it runs: compilers, plug-ins, headers, \
        libclc and the system linker. ldd does not show these. The platform is listed, but it \
        has no device, or OpenCL kernels do not build.",
    example: "the Vivante driver cannot build OpenCL kernels without its OpenCL compiler: \
        libCLC.so is missing",
    usual_fix: "Install the missing part, from the same release as the driver.",
};

fn install_part(advisor: &Advisor, driver: DriverName, rule: &PartRule, part: &Part) -> Fix {
    let package = advisor
        .distribution
        .and_then(|known| rule.packages.get(&*known.id));
    let provider = part
        .sought
        .first()
        .and_then(|name| advisor.library_search(name))
        .map(|library_search| &library_search.provider);
    let by_rule = advisor.install(&format!("Install the {}.", rule.label()), package);
    if let Some(fix) = by_rule.or_else(|| advisor.unmet_dependencies(provider?)) {
        return fix;
    }
    match driver
        .stack
        .and_then(|stack| advisor.install_stack(stack))
        .filter(Fix::has_steps)
    {
        // With the driver's package in place, apt completes it: that is an unmet dependency.
        Some(whole) if part.discovered.is_none() => {
            whole.manual_unless(advisor.may_mend_dependencies())
        }
        _ => Fix::advice(format!(
            "Install the {} from the same release as the driver.",
            rule.label()
        )),
    }
}

/// For a finding about a part that no rule lists: how it is known that the driver needs it.
pub fn on_basis(fault: Fault, basis: Basis) -> Fault {
    match basis {
        Basis::Watched => fault.evidence(
            Source::Watcher,
            "the driver asked for it, did not get it, and failed",
        ),
        Basis::Suspected => fault
            .likely()
            .evidence(Source::Watcher, "the driver asked for it, and then failed"),
        Basis::Shipped => fault
            .likely()
            .evidence(Source::Disk, "the driver names it, to open it at run time"),
        Basis::Named => {
            let statement = "the driver names it, and it looks like its compiler; only a run can \
                show whether it is needed";
            fault
                .likely()
                .with_manual_fixes()
                .at_most(Severity::Warning)
                .evidence(Source::Disk, statement)
        }
    }
}

pub fn part_missing(advisor: &Advisor, driver: DriverName, rule: &PartRule, part: &Part) -> Fault {
    let sought = part.sought.first().map_or("", String::as_str);
    let (outcome, symptom) = match rule.needed_for {
        Purpose::Platform => ("offers no platform", Symptom::NoPlatforms),
        Purpose::Devices => ("offers no device", Symptom::DeviceNotFound),
        Purpose::Kernels => ("cannot build OpenCL kernels", Symptom::BuildOrLaunchFails),
        Purpose::SomeKernels => ("cannot build some OpenCL kernels", Symptom::BuildFails),
    };
    let cause = match &part.denied_at {
        Some(at) => format!("no permission on {at}"),
        None if part.is_not_executable => format!("{sought} is not executable"),
        None => format!("{sought} is missing"),
    };
    let summary = format!("{driver} {outcome} without its {}: {cause}", rule.label());
    let mut fault = PART_MISSING.about_file(sought, summary);
    if let Some(stack) = driver.stack {
        fault = fault.of_stack(stack);
    }
    let mut fixes = Vec::new();
    if let Some(library) = part.closure.as_ref().and_then(|closure| closure.root()) {
        fault = with_leads(advisor, fault, &[library]);
        fixes = advisor.for_missing(library, Some(driver.file()));
    } else if part.is_not_executable {
        fixes.push(Fix::command(
            "Let it run.",
            Place::Target,
            format!("chmod a+x {}", shell_word(sought)),
        ));
    } else {
        fault = fault.evidence(Source::SearchedFor, part.sought.join(", "));
        if let Some(library_search) = advisor.library_search(sought)
            && part.denied_at.is_none()
        {
            fault = fault.statements(Source::Packages, package_records(library_search));
            fixes.extend(
                library_search
                    .owner
                    .as_ref()
                    .and_then(|owner| advisor.reinstall(owner)),
            );
        }
    }
    if let Some(at) = &part.denied_at {
        fixes = vec![Fix::combined(
            [at].into_iter()
                .chain(&part.also_denied)
                .map(|file| make_readable(file))
                .collect(),
        )];
    } else if !fixes.iter().any(Fix::has_steps) {
        fixes = vec![match &rule.advice {
            Some(advice) => Fix::advice(advice),
            None => install_part(advisor, driver, rule, part),
        }];
    }
    if !part.is_mentioned {
        fault = fault.likely().evidence(
            Source::at(driver.file()),
            "does not name this file, so this build may not need it",
        );
    }
    fault.symptom(symptom).fixes(fixes)
}

pub const CACHE_UNUSABLE: Kind = Kind {
    id: "kernel-cache-unusable",
    stage: StageName::Driver,
    title: "A cache of OpenCL kernels cannot be used",
    explanation: "PoCL compiles each OpenCL kernel into its cache, and loads it from there. If \
        it cannot create the directory, it offers no device. This is common for a service user \
        with no home. If the directory is read-only or the disk is full, builds fail. On a \
        noexec mount, the program aborts. One bad entry breaks only the OpenCL kernels that use \
        it. Programs such as pyopencl keep a cache of their own, which XDG_CACHE_HOME moves.",
    example: "the OpenCL kernel cache of the PoCL driver, /nonexistent/.cache/pocl/kcache, \
        cannot be created: alice (uid 1000) cannot write in /",
    usual_fix: "Give the driver a directory that this user can write:\n\
        export POCL_CACHE_DIR=/tmp/pocl-cache",
};

/// `variables` move caches. Each comes with a word for its directory.
fn other_cache(advisor: &Advisor, cache: &Cache, variables: &[(&str, &str)]) -> Vec<Fix> {
    const HOW: &str = "Give it a directory for its cache.";
    let user = advisor.facts.and_then(|facts| facts.user.as_ref());
    let uid = user.map_or(0, |user| user.own().uid);
    let names = Vec::from_iter(variables.iter().map(|(name, _)| (*name).to_owned()));
    let mut steps = Vec::new();
    match (&cache.alternative, advisor.runtime) {
        (Some(parent), _) => {
            for (name, word) in variables {
                steps.push(Step::export(name, &format!("{parent}/{word}-cache-{uid}")));
            }
        }
        (None, Some(Runtime::Docker | Runtime::Podman | Runtime::Other)) => {
            let grant = Grant {
                cache_variables: names,
                ..Grant::default()
            };
            let lasting = "A volume in place of the tmpfs keeps the built kernels between starts.";
            let fixes = advisor.launch(&grant).into_iter();
            return Vec::from_iter(fixes.map(|fix| fix.introduced_by(HOW).followed_by(lasting)));
        }
        (None, Some(Runtime::Systemd)) => {
            let word = variables.first().map_or("", |(_, word)| word);
            let mut settings = vec![format!("CacheDirectory={word}")];
            settings.extend(
                names
                    .iter()
                    .map(|name| format!("Environment={name}=%C/{word}")),
            );
            return vec![advisor.change_service(&settings).introduced_by(HOW)];
        }
        _ => {
            let how = format!(
                "Set {} to a directory that this user can write, on a mount without noexec.",
                text::and_list(names)
            );
            steps.push(Step::words(Place::Environment, how));
        }
    }
    let how = "Give it a directory in which this user can write and run code.";
    vec![Fix::manual(how, steps)]
}

/// The watched program was refused a directory for a cache of its own.
pub fn own_cache_unusable(advisor: &Advisor, command: &str, cache: &Cache) -> Fault {
    let user = advisor.facts.and_then(|facts| facts.user.as_ref());
    let who = user.map_or("this user".to_owned(), |user| user.describe());
    let summary = format!(
        "{command} cannot make its cache in {}: {who} cannot write in {}",
        cache.directory, cache.existing
    );
    let fault = CACHE_UNUSABLE.about_file(&cache.directory, summary);
    super::calls::blamed(fault, super::calls::Blame::System).fixes(other_cache(
        advisor,
        cache,
        &[(CACHE_HOME, "user")],
    ))
}

pub fn cache_unusable(
    advisor: &Advisor,
    stack: &Stack,
    cache: &Cache,
    defect: CacheFault,
) -> Fault {
    let Cache {
        directory,
        existing,
        ..
    } = cache;
    let user = advisor.facts.and_then(|facts| facts.user.as_ref());
    let (who, uid) = user.map_or(("this user".to_owned(), 0), |user| {
        (user.describe(), user.own().uid)
    });
    let (problem, symptom) = match defect {
        CacheFault::CannotCreate => (
            &*format!("cannot be created: {who} cannot write in {existing}"),
            Symptom::NoDevices,
        ),
        CacheFault::NotWritable => (&*format!("is not writable by {who}"), Symptom::BuildFails),
        CacheFault::ForeignEntry => (
            &*format!("has an entry that {who} cannot write: {existing}"),
            Symptom::BuildFails,
        ),
        CacheFault::EmptyEntry => (
            &*format!("has an empty file, as after a power cut: {existing}"),
            Symptom::LaunchAborts,
        ),
        CacheFault::Full => ("is on a full disk", Symptom::BuildFailsOrAborts),
        CacheFault::Noexec => ("is on a noexec mount", Symptom::LaunchAborts),
    };
    let summary = format!(
        "the OpenCL kernel cache of {}, {directory}, {problem}",
        DriverName::of_stack(stack)
    );
    let mut fault = CACHE_UNUSABLE
        .about_file(directory, summary)
        .of_stack(stack)
        .symptom(symptom);
    let protections = advisor
        .facts
        .map(|facts| facts.confinement.service.protections())
        .unwrap_or_default();
    if !protections.is_empty() {
        fault = fault.evidence(Source::Label("the unit"), protections.join(", "));
    }
    let aside = "Rename the cache. The driver makes a new one.";
    if let Some(directory) = cache.movable.clone()
        && let Some(user) = user
    {
        fault = fault.fix(Fix::proposed(
            aside,
            [Action::RenewCache {
                directory,
                uid,
                gid: user.own().gid,
            }],
        ));
    } else if matches!(defect, CacheFault::ForeignEntry | CacheFault::EmptyEntry) {
        let command = format!(
            "mv -T {} {}",
            shell_word(directory),
            shell_word(&format!("{directory}.old"))
        );
        fault = fault.fix(Fix::command(aside, Place::Target, command));
    }
    if let Some(variable) = stack.cache_variables.first() {
        let mut variables = vec![(&**variable, &*stack.id)];
        // Programs keep their own caches beside it, and would fail next.
        if defect == CacheFault::CannotCreate && directory.contains(HOME_CACHE) {
            variables.push((CACHE_HOME, "user"));
        }
        fault = fault.fixes(other_cache(advisor, cache, &variables));
    }
    match defect {
        CacheFault::Full => fault.advice(format!(
            "Free some space on the file system that holds {existing}."
        )),
        CacheFault::CannotCreate | CacheFault::NotWritable
            if uid != 0 && existing.contains("/.cache") =>
        {
            let how = "If a run as root made it in this user's home, give it back.";
            fault.fix(Fix::command(
                how,
                Place::Target,
                format!("chown -R {uid} {}", shell_word(existing)),
            ))
        }
        _ => fault,
    }
}

pub const NOT_ENABLED: Kind = Kind {
    id: "driver-not-enabled",
    stage: StageName::Device,
    title: "A variable must enable the device",
    explanation: "Mesa's rusticl lists no device until RUSTICL_ENABLE names the Mesa driver for \
        the GPU. That is not always the name of the kernel driver. llvmpipe is the CPU. Older \
        releases used IRIS_ENABLE_CLOVER, NOUVEAU_ENABLE_CL and LP_CL. POCL_DEVICES limits \
        PoCL's devices in the same way.",
    example: "the Mesa rusticl driver does not offer the GPU (kernel driver panthor): \
        RUSTICL_ENABLE is 'llvmpipe'",
    usual_fix: "Set the variable. For a Mali GPU:\n\
        export RUSTICL_ENABLE=panfrost",
};

pub enum Off<'o> {
    /// With this value of the variable, the stack offers none of the GPUs of these kernel drivers.
    /// With no GPU in sight, it offers nothing.
    Devices(Option<&'o str>, &'o [&'o str]),
    /// A paste sets the variables that came before this one.
    OlderVariables,
}

/// Which value enables which device, for a reader whose GPU is not known.
fn with_all_values(fault: Fault, switch: &Switch) -> Fault {
    let values = switch
        .values
        .iter()
        .filter_map(|(device, values)| Some(format!("{} for {device}", values.first()?)));
    let older = switch
        .older_variables
        .iter()
        .map(|(device, variable)| format!("{variable}=1 for {device}"));
    fault
        .evidence(
            Source::Rules,
            format!(
                "by kernel driver, {} takes {}",
                switch.variable,
                text::and_list(values)
            ),
        )
        .evidence(
            Source::Rules,
            format!("releases from before it take {}", text::and_list(older)),
        )
}

fn enable(advisor: &Advisor, switch: &Switch, value: &str, devices: &[&str]) -> Fix {
    if !switch.opt_in {
        return Fix::manual(
            "Unset it, so that every device is offered.",
            [Step::unset(&switch.variable)],
        );
    }
    let added = devices
        .iter()
        .filter_map(|device| switch.values.get(*device)?.first())
        .map(|value| &**value);
    let kept = Switch::names(value).filter(|name| switch.enables_any(name));
    let description = match (
        devices,
        advisor.facts.is_some_and(|facts| facts.judges_hardware()),
    ) {
        ([Switch::CPU], true) => "No GPU that it supports was found. Enable its CPU device.",
        ([Switch::CPU], false) => {
            "Give it the name of the GPU's Mesa driver. cldoctor shows that name on the board. \
            For the CPU:"
        }
        _ => "Enable this GPU's Mesa driver.",
    };
    Fix::manual(
        description,
        [Step::export(
            &switch.variable,
            &text::unique(added.chain(kept)).join(","),
        )],
    )
}

fn about_switch(variable: &Variable, stack: &Stack, summary: String) -> Fault {
    NOT_ENABLED
        .about(Subject::Variable(variable.to_string()), summary)
        .of_stack(stack)
}

pub fn not_enabled(advisor: &Advisor, stack: &Stack, switch: &Switch, off: Off) -> Fault {
    let variable = &switch.variable;

    let Off::Devices(value, gpus) = off else {
        let summary = format!(
            "only old releases enable devices with these variables; today it is {variable}"
        );
        return with_all_values(about_switch(variable, stack, summary), switch)
            .at_most(Severity::Note);
    };
    let (devices, what) = match gpus {
        [] => (&[Switch::CPU][..], "any device".to_owned()),
        _ => (gpus, format!("the GPU (kernel driver {})", gpus.join(", "))),
    };
    let unset = if advisor.is_from_paste() {
        "seems not to be set"
    } else {
        "is not set"
    };
    let state = value.map_or(unset.to_owned(), |value| format!("is '{value}'"));
    let summary = format!(
        "{} does not offer {what}: {variable} {state}",
        DriverName::of_stack(stack)
    );
    let mut fault = about_switch(variable, stack, summary)
        .symptom(Symptom::NoDevices)
        .fix(enable(advisor, switch, value.unwrap_or(""), devices));
    let Some(facts) = advisor.facts else {
        return with_all_values(fault, switch);
    };
    for (device, older) in &switch.older_variables {
        if devices.contains(&device.as_str()) || facts.variable(older).is_some() {
            let statement =
                format!("releases from before {variable} enable {device} with {older}=1 instead");
            fault = fault.evidence(Source::Rules, statement);
        }
    }
    let may_be_on = value.is_none()
        && switch
            .on_by_default
            .iter()
            .any(|device| devices.contains(&&**device));
    if may_be_on && facts.probe.result().is_none() {
        fault = fault.likely().evidence(
            Source::Rules,
            "some newer builds enable this GPU by themselves",
        );
    }
    fault
}

/// For a paste, which shows that the compiler did not start and not which of its parts is at fault.
pub fn restore_compiler(stack: &Stack) -> Option<Fix> {
    let parts = stack
        .parts
        .iter()
        .filter(|part| part.needed_for == Purpose::Kernels);
    let names = parts.filter_map(|part| part.libraries.first()?.split(".so").next());
    let names = text::unique(names);
    names.first()?;
    Some(Fix::advice(format!(
        "The {} driver's compiler is {}. Install it from the same release as the driver.",
        stack.name,
        text::and_list(names)
    )))
}
