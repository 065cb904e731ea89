//! What differs between a working and a failing system, with the likely causes first.
//!
//! A difference is a likely cause if it is part of the cause key of a fault that only one side has.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::Serialize;

use crate::catalog::device::PERMISSION;
use crate::facts::Facts;
use crate::facts::confinement::DeviceCgroup;
use crate::facts::loader::LINK_NAME;
use crate::facts::registry::Content;
use crate::finding::{Action, Diagnosis, Finding, Step, Subject};
use crate::probe::{DeviceInfo, DeviceType};
use crate::rules::Rules;
use crate::{path, text};

/// In the order in which a difference is likely to matter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Area {
    Finding,
    Variable,
    IcdFile,
    Loader,
    Node,
    User,
    Library,
    Package,
    Device,
    Hardware,
    System,
}

impl Area {
    pub fn label(self) -> &'static str {
        match self {
            Self::Finding => "finding",
            Self::Variable => "variable",
            Self::IcdFile => "file",
            Self::Loader => "loader",
            Self::Node => "node",
            Self::User => "user",
            Self::Library => "library",
            Self::Package => "package",
            Self::Device => "device",
            Self::Hardware => "hardware",
            Self::System => "system",
        }
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Difference {
    pub area: Area,
    pub subject: String,
    pub a: Option<String>,
    pub b: Option<String>,
    /// It is involved in a fault that only one side has.
    pub likely_cause: bool,
}

type Aspects = BTreeMap<(Area, String), String>;

fn software(facts: &Facts, add: &mut dyn FnMut(Area, &str, String)) {
    let software = &facts.software;
    let loader = match (&software.loader.identity, software.loader.closure.path()) {
        (Some(loader), Some(_)) => format!(
            "{} ({})",
            path::without_usr(&loader.path),
            loader.describe()
        ),
        _ => "not found".to_owned(),
    };
    add(Area::Loader, "libOpenCL", loader);
    for file in &software.registry.files {
        let content = match &file.content {
            Content::Text(content) => {
                format!("\"{}\"", text::printable(&text::shorten(content, 200)))
            }
            Content::Library(real) => format!("the library {real}"),
            Content::Withheld => "a link to text that names no library".to_owned(),
            Content::Unusable(miss) => miss.to_string(),
        };
        add(Area::IcdFile, &file.path, content);
    }
    for library in software.closures().flat_map(|closure| &closure.libraries) {
        let real = library
            .real_name
            .as_ref()
            .map_or(String::new(), |real| format!(" ({real})"));
        let state = match (&library.path, library.rejected()) {
            (Some(file), _) => format!("{}{real}", path::without_usr(file)),
            (None, Some((attempt, defect))) => format!("{} {defect}", attempt.path),
            (None, None) => "not found".to_owned(),
        };
        add(Area::Library, path::name(&library.name), state);
    }
    for driver in &software.drivers {
        let name = format!("{} version", path::name(&driver.name));
        add(
            Area::Library,
            &name,
            driver.version.clone().unwrap_or_default(),
        );
    }
}

fn sorted_list<T: Ord + ToString>(items: impl IntoIterator<Item = T>) -> String {
    BTreeSet::from_iter(items)
        .iter()
        .map(T::to_string)
        .collect::<Vec<_>>()
        .join(", ")
}

fn access(facts: &Facts, add: &mut dyn FnMut(Area, &str, String)) {
    for (node, file) in facts
        .nodes
        .found
        .iter()
        .filter_map(|node| Some((node, node.file.as_ref().ok()?)))
    {
        let kind = file.kind.describe();
        let mode = file.ownership.mode;
        let uid = file.ownership.uid;
        let gid = file.ownership.gid;
        add(
            Area::Node,
            &node.path,
            format!(
                "{kind} {}, mode {mode:04o}, owner {uid}, group {gid}",
                file.number
            ),
        );
    }
    if let Some(user) = facts.user.as_ref().map(|user| &user.credentials) {
        add(Area::User, "uid", user.uid.to_string());
        add(
            Area::User,
            "groups",
            sorted_list(user.groups.iter().chain([&user.gid])),
        );
    }
    if let DeviceCgroup::V1 { rules, .. } = &facts.confinement.cgroup {
        add(Area::System, "device cgroup", sorted_list(rules));
    }
    if let Some(launch) = &facts.launch {
        add(
            Area::System,
            "device cgroup rules given",
            launch.cgroup_rules.join(", "),
        );
    }
}

fn aspects(facts: &Facts, diagnosis: &Diagnosis, rules: &Rules) -> Aspects {
    let mut aspects = Aspects::new();
    let add = &mut |area: Area, subject: &str, value: String| {
        if !value.is_empty() {
            aspects
                .entry((area, text::printable(subject)))
                .or_insert_with(|| text::printable(&value));
        }
    };
    for fault in diagnosis.faults() {
        add(
            Area::Finding,
            &format!("{} ({})", fault.kind, fault.subject),
            fault.summary.clone(),
        )
    }
    for (name, value) in &facts.environment {
        add(Area::Variable, name, format!("'{value}'"));
    }
    for (name, version) in &facts.packages {
        add(Area::Package, name, version.clone());
    }
    software(facts, add);
    access(facts, add);
    for device in devices(facts) {
        let versions = format!("{}, driver {}", device.version, device.driver_version);
        add(Area::Device, &device.name, versions);
    }
    for chip in facts.hardware.chips(rules) {
        add(
            Area::Hardware,
            &chip.rule.name,
            format!("kernel driver {}", chip.kernel_driver().unwrap_or("none")),
        );
    }
    for (stack, (version, _)) in &facts.hardware.kernel_versions {
        add(
            Area::Hardware,
            &format!("{stack} kernel half"),
            version.clone(),
        );
    }
    let libc_version = facts
        .linker
        .version
        .map_or(String::new(), |(major, minor)| format!(" {major}.{minor}"));
    add(
        Area::System,
        "distribution",
        facts.system.describe(rules).unwrap_or_default(),
    );
    add(
        Area::System,
        "kernel",
        facts.system.kernel.clone().unwrap_or_default(),
    );
    add(Area::System, "architecture", facts.linker.abi.to_string());
    add(
        Area::System,
        "C library",
        format!("{}{libc_version}", facts.linker.libc.name()),
    );
    add(
        Area::System,
        "runs in",
        facts
            .confinement
            .runtime
            .map_or("", |runtime| runtime.name())
            .to_owned(),
    );
    aspects
}

fn devices(facts: &Facts) -> Vec<&DeviceInfo> {
    let platforms = facts
        .probe
        .result()
        .into_iter()
        .flat_map(|probe| &probe.platforms);
    let devices = platforms.flat_map(|platform| &platform.devices);
    devices.map(|device| &device.info).collect()
}

/// What a device offers, as far as it is known. A CPU's largest buffer changes with the free memory.
fn offers(device: &DeviceInfo) -> BTreeMap<&'static str, String> {
    let limits = &device.limits;
    let is_cpu = device.device_type == DeviceType::Cpu;
    let numbers = [
        ("work-group size", limits.work_group_size),
        ("local memory in bytes", limits.local_memory_bytes),
        (
            "largest buffer in bytes",
            limits.allocation_bytes.filter(|_| !is_cpu),
        ),
        (
            "largest image width",
            limits.image_2d.map(|[width, _]| width),
        ),
    ];
    let mut offers = BTreeMap::new();
    for (name, number) in numbers {
        offers.extend(number.map(|number| (name, number.to_string())));
    }
    offers.extend(
        device
            .c_version
            .clone()
            .map(|version| ("language", version)),
    );
    offers
}

/// The extensions that only the first has.
fn own_extensions(device: &DeviceInfo, other: &DeviceInfo) -> Option<String> {
    let names = device.extensions.iter().flatten();
    let own = sorted_list(names.filter(|name| other.has_extension(name) == Some(false)));
    Some(own).filter(|own| !own.is_empty())
}

/// A device is compared with its namesake, or with the only one of the other side. What one side
/// does not know is no difference.
fn of_devices(a: &[&DeviceInfo], b: &[&DeviceInfo]) -> Vec<Difference> {
    let mut differences = Vec::new();
    for left in a {
        let is_only = a.len() == 1 && b.len() == 1;
        let Some(right) = b.iter().find(|right| is_only || right.name == left.name) else {
            continue;
        };
        let theirs = offers(right);
        let mut pairs = vec![(
            "extensions",
            own_extensions(left, right),
            own_extensions(right, left),
        )];
        for (name, value) in offers(left) {
            pairs.extend(
                theirs
                    .get(name)
                    .map(|other| (name, Some(value), Some(other.clone()))),
            );
        }
        for (name, a, b) in pairs.into_iter().filter(|(_, a, b)| a != b) {
            differences.push(Difference {
                area: Area::Device,
                subject: text::printable(&format!("{} {name}", left.name)),
                a: a.map(|value| text::printable(&value)),
                b: b.map(|value| text::printable(&value)),
                likely_cause: false,
            });
        }
    }
    differences
}

fn file_name(culprit: &Subject) -> Option<&str> {
    match culprit {
        Subject::File(file) => Some(path::name(file)),
        _ => None,
    }
}

fn is_involved(fault: &Finding, area: Area, subject: &str) -> bool {
    let mut involved = fault.culprits.iter().chain([&fault.subject]);
    let mut actions = fault
        .fixes
        .iter()
        .flat_map(|fix| &fix.steps)
        .filter_map(Step::action);
    let is_package = |name: &String| name.split(':').next() == subject.split(':').next();
    match area {
        Area::Finding | Area::Variable => true,
        Area::User => fault.kind == &PERMISSION,
        Area::Node | Area::IcdFile => {
            involved.any(|culprit| path::is_within(subject, &culprit.to_string()))
        }
        Area::Library => involved.filter_map(file_name).any(|name| name == subject),
        Area::Loader => involved
            .filter_map(file_name)
            .any(|name| name.starts_with(LINK_NAME)),
        Area::Package => actions.any(|action| match action {
            Action::Install(install) => install.packages.iter().any(is_package),
            _ => false,
        }),
        Area::Device | Area::Hardware | Area::System => false,
    }
}

pub fn compare(a: (&Facts, &Diagnosis), b: (&Facts, &Diagnosis), rules: &Rules) -> Vec<Difference> {
    let left = aspects(a.0, a.1, rules);
    let right = aspects(b.0, b.1, rules);
    let is_new =
        |fault: &Finding, other: &Diagnosis| other.faults().all(|known| known.id() != fault.id());
    let mut new_faults: Vec<&Finding> = a.1.faults().filter(|fault| is_new(fault, b.1)).collect();
    new_faults.extend(b.1.faults().filter(|fault| is_new(fault, a.1)));
    let both_probed = a.0.probe.result().is_some() && b.0.probe.result().is_some();
    let mut differences = Vec::new();
    for key @ (area, subject) in left.keys().chain(right.keys()).collect::<BTreeSet<_>>() {
        let a = left.get(key).cloned();
        let b = right.get(key).cloned();
        let likely_cause = *area == Area::Finding
            || new_faults
                .iter()
                .any(|fault| is_involved(fault, *area, subject));
        // A library that one side never got as far as needing is an effect, not a difference.
        let is_effect = *area == Area::Library
            && (a.is_none() || b.is_none())
            && !likely_cause
            && !new_faults.is_empty();
        if a != b && (*area != Area::Device || both_probed) && !is_effect {
            differences.push(Difference {
                area: *area,
                subject: subject.clone(),
                a,
                b,
                likely_cause,
            });
        }
    }
    differences.extend(of_devices(&devices(a.0), &devices(b.0)));
    differences.sort_by_key(|difference| (!difference.likely_cause, difference.area));
    differences
}
