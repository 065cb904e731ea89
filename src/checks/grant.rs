//! What a container or service must be given, in each system's own terms.

use crate::text::shell_word;
use crate::tree::DeviceNumber;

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
    fn group_names(&self) -> Vec<String> {
        if self.keeps_groups {
            vec!["keep-groups".to_owned()]
        } else {
            self.groups.iter().map(u32::to_string).collect()
        }
    }

    fn all_nodes(&self) -> impl Iterator<Item = (&str, Option<DeviceNumber>)> {
        let devices = self.devices.iter().map(|(path, number)| (path.as_str(), *number));
        devices.chain(self.rules.iter().map(|(path, number)| (path.as_str(), Some(*number))))
    }

    /// The same access by passing the nodes, for systems that take no cgroup rule.
    pub fn without_rules(&self) -> Self {
        Self {
            devices: self.all_nodes().map(|(path, number)| (path.to_owned(), number)).collect(),
            rules: Vec::new(),
            ..self.clone()
        }
    }

    /// For `docker run` and `podman run`.
    pub fn flags(&self) -> String {
        let devices = self.devices.iter().map(|(path, _)| format!("--device {}", shell_word(path)));
        let rules = self.rules.iter().map(|(_, number)| format!("--device-cgroup-rule 'c {number} rwm'"));
        devices
            .chain(rules)
            .chain(self.group_names().iter().map(|group| format!("--group-add {group}")))
            .collect::<Vec<_>>()
            .join(" ")
    }

    pub fn compose(&self, service: &str) -> Vec<String> {
        let is_plain = service.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        let mut lines =
            vec!["services:".to_owned(), format!("  {}:", if is_plain { service.to_owned() } else { yaml(service) })];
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
            lines.extend([
                "spec:".to_owned(),
                "  securityContext:".to_owned(),
                format!("    supplementalGroups: [{groups}]"),
            ]);
        }
        lines
    }

    pub fn systemd(&self) -> Vec<String> {
        let mut lines = vec!["[Service]".to_owned()];
        if !self.devices.is_empty() {
            lines.extend(
                ["PrivateDevices=no", "# One DeviceAllow line refuses every device that is not listed."]
                    .map(str::to_owned),
            );
        }
        lines.extend(self.all_nodes().map(|(path, _)| format!("DeviceAllow={path} rw")));
        lines.extend(self.groups.iter().map(|group| format!("SupplementaryGroups={group}")));
        lines
    }

    pub fn lxc(&self, cgroup_key: &str) -> Vec<String> {
        let rules = self
            .all_nodes()
            .filter_map(|(_, number)| Some(format!("lxc.{cgroup_key}.devices.allow = c {} rwm", number?)));
        let mounts = self.devices.iter().map(|(path, _)| {
            format!("lxc.mount.entry = {path} {} none bind,optional,create=file", path.trim_start_matches('/'))
        });
        rules.chain(mounts).collect()
    }
}
