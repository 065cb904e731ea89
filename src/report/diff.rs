//! What matters between a working and a failing system.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::Serialize;

use crate::facts::Facts;
use crate::facts::confinement::DeviceCgroup;
use crate::facts::registry::Content;
use crate::finding::{Diagnosis, Finding, Severity};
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
    /// A fault that only one side has mentions it.
    pub likely_cause: bool,
}

type Aspects = BTreeMap<(Area, String), String>;

fn faults(diagnosis: &Diagnosis) -> impl Iterator<Item = &Finding> {
    diagnosis.findings.iter().filter(|finding| finding.severity != Severity::Note)
}

fn software(facts: &Facts, add: &mut dyn FnMut(Area, &str, String)) {
    let software = &facts.software;
    let loader = software.loader.identity.as_ref().filter(|_| software.loader.closure.path().is_some());
    add(
        Area::Loader,
        "libOpenCL",
        loader.map_or("not found".to_owned(), |loader| {
            format!("{} ({})", path::without_usr(&loader.path), loader.describe())
        }),
    );
    for file in &software.registry.files {
        add(
            Area::IcdFile,
            &file.path,
            match &file.content {
                Content::Text(content) => format!("\"{}\"", text::printable(&text::shorten(content, 200))),
                Content::Library(real) => format!("the library {real}"),
                Content::Withheld => "a link to text that names no library".to_owned(),
                Content::Unusable(miss) => miss.to_string(),
            },
        );
    }
    for library in software.closures().flat_map(|closure| &closure.libraries) {
        add(
            Area::Library,
            path::name(&library.name),
            match (&library.path, library.rejected()) {
                (Some(file), _) => format!(
                    "{}{}",
                    path::without_usr(file),
                    library.real_name.as_ref().map_or(String::new(), |real| format!(" ({real})"))
                ),
                (None, Some((attempt, defect))) => format!("{} {defect}", attempt.path),
                (None, None) => "not found".to_owned(),
            },
        );
    }
    for driver in &software.drivers {
        driver
            .version
            .iter()
            .for_each(|version| add(Area::Library, &format!("{} version", path::name(&driver.name)), version.clone()));
    }
}

fn access(facts: &Facts, add: &mut dyn FnMut(Area, &str, String)) {
    for (node, file) in facts.nodes.found.iter().filter_map(|node| Some((node, node.file.as_ref().ok()?))) {
        let (mode, uid, gid) = (file.ownership.mode, file.ownership.uid, file.ownership.gid);
        add(
            Area::Node,
            &node.path,
            format!("{} {}, mode {mode:04o}, owner {uid}, group {gid}", file.kind.describe(), file.number),
        );
    }
    if let Some(user) = facts.user.as_ref().map(|user| &user.credentials) {
        let groups: BTreeSet<u32> = user.groups.iter().copied().chain([user.gid]).collect();
        add(Area::User, "uid", user.uid.to_string());
        add(Area::User, "groups", groups.iter().map(u32::to_string).collect::<Vec<_>>().join(", "));
    }
    if let DeviceCgroup::V1 { rules, .. } = &facts.confinement.cgroup {
        add(
            Area::System,
            "device cgroup",
            rules.iter().map(String::as_str).collect::<BTreeSet<_>>().into_iter().collect::<Vec<_>>().join(", "),
        );
    }
    facts
        .launch
        .iter()
        .for_each(|launch| add(Area::System, "device cgroup rules given", launch.cgroup_rules.join(", ")));
}

fn aspects(facts: &Facts, diagnosis: &Diagnosis, rules: &Rules) -> Aspects {
    let mut aspects = Aspects::new();
    let add = &mut |area: Area, subject: &str, value: String| {
        if !value.is_empty() {
            aspects.entry((area, text::printable(subject))).or_insert_with(|| text::printable(&value));
        }
    };
    faults(diagnosis).for_each(|finding| {
        add(Area::Finding, &format!("{} ({})", finding.kind.id, finding.subject), finding.summary.clone())
    });
    facts.environment.iter().for_each(|(name, value)| add(Area::Variable, name, format!("'{value}'")));
    facts.packages.iter().for_each(|(name, version)| add(Area::Package, name, version.clone()));
    software(facts, add);
    access(facts, add);
    for device in facts.probe.result().iter().flat_map(|probe| &probe.platforms).flat_map(|platform| &platform.devices)
    {
        add(Area::Device, &device.info.name, format!("{}, driver {}", device.info.version, device.info.driver_version));
    }
    for chip in facts.hardware.chips(rules) {
        add(Area::Hardware, &chip.rule.name, format!("kernel driver {}", chip.kernel_driver().unwrap_or("none")));
    }
    facts
        .hardware
        .kernel_versions
        .iter()
        .for_each(|(stack, (version, _))| add(Area::Hardware, &format!("{stack} kernel half"), version.clone()));
    add(Area::System, "distribution", facts.system.describe(rules).unwrap_or_default());
    add(Area::System, "kernel", facts.system.kernel.clone().unwrap_or_default());
    add(Area::System, "architecture", facts.linker.abi.to_string());
    add(
        Area::System,
        "C library",
        format!(
            "{}{}",
            facts.linker.libc.name(),
            facts.linker.version.map_or(String::new(), |(major, minor)| format!(" {major}.{minor}"))
        ),
    );
    add(Area::System, "runs in", facts.confinement.runtime.map_or("", |runtime| runtime.name()).to_owned());
    aspects
}

pub fn compare(a: (&Facts, &Diagnosis), b: (&Facts, &Diagnosis), rules: &Rules) -> Vec<Difference> {
    let (left, right) = (aspects(a.0, a.1, rules), aspects(b.0, b.1, rules));
    let is_new = |finding: &&Finding, other: &Diagnosis| {
        !faults(other).any(|known| known.kind == finding.kind && known.summary == finding.summary)
    };
    let new_faults: Vec<&Finding> = faults(a.1)
        .filter(|finding| is_new(finding, b.1))
        .chain(faults(b.1).filter(|finding| is_new(finding, a.1)))
        .collect();
    let mentioned: String = new_faults.iter().filter_map(|finding| serde_json::to_string(finding).ok()).collect();
    let is_about_permission = new_faults.iter().any(|finding| finding.kind == &crate::checks::device::PERMISSION);
    let both_probed = a.0.probe.result().is_some() && b.0.probe.result().is_some();
    let mut differences = Vec::new();
    for key @ (area, subject) in left.keys().chain(right.keys()).collect::<BTreeSet<_>>() {
        let (a, b) = (left.get(key).cloned(), right.get(key).cloned());
        // A library that one side never got as far as needing is an effect, not a difference.
        let is_effect = *area == Area::Library
            && (a.is_none() || b.is_none())
            && !mentioned.contains(subject.as_str())
            && !new_faults.is_empty();
        if a != b && (*area != Area::Device || both_probed) && !is_effect {
            let likely_cause = match area {
                Area::Finding => true,
                Area::User => is_about_permission,
                Area::Variable => !new_faults.is_empty(),
                Area::Library | Area::Package | Area::Node | Area::IcdFile | Area::Loader => {
                    mentioned.contains(subject.as_str())
                }
                _ => false,
            };
            differences.push(Difference { area: *area, subject: subject.clone(), a, b, likely_cause });
        }
    }
    differences.sort_by_key(|difference| !difference.likely_cause);
    differences
}
