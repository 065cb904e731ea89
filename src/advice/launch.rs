//! What a container or service must be given, in each launcher's own terms. One `Grant` serves the findings and
//! `passthrough`, so they print the same flags.

use super::Advisor;
use crate::examined::launch::Launch;
use crate::facts::confinement::{DeviceCgroup, Runtime};
use crate::finding::{Fix, Place, Step};
use crate::rules::Stack;
use crate::text::shell_word;
use crate::tree::DeviceNumber;

/// What Flatpak's `--device=dri` binds (flatpak common/flatpak-run.c).
const FLATPAK_DRI: [&str; 4] = ["/dev/dri/", "/dev/mali", "/dev/kfd", "/dev/nvidia"];

#[derive(Clone, Debug, Default)]
pub struct Grant {
    /// Nodes to pass; this also allows them in the device cgroup.
    pub devices: Vec<(String, Option<DeviceNumber>)>,
    /// Nodes that are visible already, and lack only the rule.
    pub rules: Vec<(String, DeviceNumber)>,
    pub groups: Vec<u32>,
    /// Rootless Podman cannot add a host's group, but can keep the user's own.
    pub keeps_groups: bool,
}

/// JSON strings are YAML strings.
fn yaml(value: &str) -> String {
    serde_json::Value::from(value).to_string()
}

impl Grant {
    pub fn of_node(node: &str, number: Option<DeviceNumber>) -> Self {
        Self { devices: vec![(node.to_owned(), number)], ..Self::default() }
    }

    fn group_names(&self) -> Vec<String> {
        if self.keeps_groups {
            return vec!["keep-groups".to_owned()];
        }
        self.groups.iter().map(u32::to_string).collect()
    }

    fn all_nodes(&self) -> impl Iterator<Item = (&str, Option<DeviceNumber>)> {
        let devices = self.devices.iter().map(|(path, number)| (path.as_str(), *number));
        devices.chain(self.rules.iter().map(|(path, number)| (path.as_str(), Some(*number))))
    }

    /// The same access by passing the nodes, for systems that take no cgroup rule.
    fn without_rules(&self) -> Self {
        let devices = self.all_nodes().map(|(path, number)| (path.to_owned(), number)).collect();
        Self { devices, rules: Vec::new(), ..self.clone() }
    }

    /// Without what the container was started with.
    fn beyond(mut self, launch: &Launch) -> Self {
        self.devices.retain(|(node, _)| launch.devices.iter().all(|given| given.inside != *node));
        self.rules.retain(|(_, number)| !launch.cgroup_rules.contains(&format!("c {number} rwm")));
        self.groups.retain(|gid| !launch.group_add.contains(&gid.to_string()));
        self.keeps_groups &= !launch.group_add.iter().any(|group| group == "keep-groups");
        self
    }

    /// For `docker run` and `podman run`.
    pub fn flags(&self) -> String {
        let devices = self.devices.iter().map(|(path, _)| format!("--device {}", shell_word(path)));
        let rules = self.rules.iter().map(|(_, number)| format!("--device-cgroup-rule 'c {number} rwm'"));
        let groups = self.group_names().into_iter().map(|group| format!("--group-add {group}"));
        devices.chain(rules).chain(groups).collect::<Vec<_>>().join(" ")
    }

    pub fn compose(&self, service: &str) -> Vec<String> {
        let is_plain = service.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        let service = if is_plain { service.to_owned() } else { yaml(service) };
        let mut lines = vec!["services:".to_owned(), format!("  {service}:")];
        let lists = [
            ("devices", self.devices.iter().map(|(path, _)| format!("{path}:{path}")).collect()),
            ("device_cgroup_rules", self.rules.iter().map(|(_, number)| format!("c {number} rwm")).collect()),
            ("group_add", self.group_names()),
        ];
        for (key, items) in lists.into_iter().filter(|(_, items): &(_, Vec<String>)| !items.is_empty()) {
            lines.push(format!("    {key}:"));
            lines.extend(items.iter().map(|item| format!("      - {}", yaml(item))));
        }
        lines
    }

    pub fn kubernetes(&self) -> Vec<String> {
        let mut lines = Vec::new();
        if self.all_nodes().next().is_some() {
            lines.push("# A hostPath volume shows a node but adds no cgroup rule. Publish these nodes with".to_owned());
            lines.push("# a device plugin or DRA, and ask for its resource under resources.limits:".to_owned());
            lines.extend(self.all_nodes().map(|(path, number)| {
                format!("#   {path}{}", number.map_or(String::new(), |number| format!(" (c {number})")))
            }));
        }
        let groups = self.groups.iter().map(u32::to_string).collect::<Vec<_>>().join(", ");
        if !groups.is_empty() {
            lines.extend(
                ["spec:", "  securityContext:", &format!("    supplementalGroups: [{groups}]")].map(String::from),
            );
        }
        lines
    }

    pub fn systemd(&self) -> Vec<String> {
        let mut lines = vec!["[Service]".to_owned()];
        if !self.devices.is_empty() {
            lines.push("PrivateDevices=no".to_owned());
            lines.push("# One DeviceAllow line refuses every device that is not listed.".to_owned());
        }
        lines.extend(self.all_nodes().map(|(path, _)| format!("DeviceAllow={path} rw")));
        lines.extend(self.groups.iter().map(|group| format!("SupplementaryGroups={group}")));
        lines
    }

    fn lxc(&self, cgroup_key: &str) -> Vec<String> {
        let numbers = self.all_nodes().filter_map(|(_, number)| number);
        let rules = numbers.map(|number| format!("lxc.{cgroup_key}.devices.allow = c {number} rwm"));
        let mounts = self.devices.iter().map(|(path, _)| {
            format!("lxc.mount.entry = {path} {} none bind,optional,create=file", path.trim_start_matches('/'))
        });
        rules.chain(mounts).collect()
    }
}

impl Advisor<'_> {
    pub(super) fn is_rootless(&self) -> bool {
        let Some(facts) = self.facts else { return false };
        facts.confinement.user_namespace || facts.launch.as_ref().is_some_and(|launch| launch.rootless)
    }

    /// How to hand a driver to a container, where nodes are not enough.
    pub fn container_advice(&self, stack: &Stack) -> Option<Fix> {
        if self.uses_dockerfile() { stack.container_advice.as_ref().map(Fix::advice) } else { None }
    }

    /// Alternatives that each give the container or service `grant`. None on a plain host.
    pub fn launch(&self, grant: &Grant) -> Vec<Fix> {
        let fix = |description: &str, lines| Fix::manual(description, [Step::config(Place::Launch, lines)]);
        let confinement = self.facts.map(|facts| &facts.confinement);
        let named =
            |unknown: &str| confinement.and_then(|it| it.name.as_deref()).map_or(unknown.to_owned(), shell_word);
        let has_nodes = grant.all_nodes().next().is_some();
        vec![match self.runtime {
            Some(engine @ (Runtime::Docker | Runtime::Podman | Runtime::Other)) => {
                // A rootless engine refuses cgroup rules.
                let wanted = if self.is_rootless() { grant.without_rules() } else { grant.clone() };
                let launch = self.facts.and_then(|facts| facts.launch.as_ref());
                let grant = &launch.into_iter().fold(wanted.clone(), Grant::beyond);
                if grant.flags().is_empty() {
                    let why = "Its entrypoint undoes that, or the host has changed since it started. Create the container again.";
                    return vec![Fix::advice(format!("The container has {} already. {why}", wanted.flags()))];
                }
                let engine = if engine == Runtime::Podman { "podman" } else { "docker" };
                let service = launch.and_then(|launch| launch.compose_service.as_deref());
                let flags = fix(&format!("Start the container again, adding to `{engine} run`:"), vec![grant.flags()]);
                let compose = fix("With Compose, add to the service:", grant.compose(service.unwrap_or("app")));
                return if service.is_some() { vec![compose, flags] } else { vec![flags, compose] };
            }
            Some(Runtime::Balena) => {
                let lines = grant.without_rules().compose("main");
                fix("Add to the service in docker-compose.yml (balena drops cgroup rules):", lines)
            }
            Some(Runtime::Kubernetes) => fix("Add to the pod:", grant.kubernetes()),
            Some(Runtime::Systemd) => {
                let unit = named("UNIT");
                fix(&format!("Add a drop-in with `systemctl edit {unit}`, and restart the service:"), grant.systemd())
            }
            Some(Runtime::Lxc) if has_nodes => {
                let is_v1 = confinement.is_some_and(|it| matches!(it.cgroup, DeviceCgroup::V1 { .. }));
                let lines = grant.lxc(if is_v1 { "cgroup" } else { "cgroup2" });
                fix("Add to the container's configuration (with LXD or Incus, add a unix-char device instead):", lines)
            }
            Some(Runtime::Flatpak) if has_nodes => {
                let is_dri = grant.all_nodes().all(|(node, _)| FLATPAK_DRI.iter().any(|start| node.starts_with(start)));
                let devices = if is_dri { "dri" } else { "all" };
                let command = format!("flatpak override --user --device={devices} {}", named("APP"));
                fix("Give the application the device, on the host:", vec![command])
            }
            Some(Runtime::Snap) if has_nodes => {
                let command = format!("snap connect {}:opengl", named("SNAP"));
                fix("Connect the snap's opengl interface, on the host:", vec![command])
            }
            None if self.is_from_paste() => {
                let how = "If it runs in a container, start that again, adding to `docker run` or `podman run`:";
                fix(how, vec![grant.flags()])
            }
            _ => return Vec::new(),
        }]
    }
}
