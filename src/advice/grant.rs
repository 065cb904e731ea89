//! What a container or service must be given, in each launcher's own terms. One `Grant` serves the
//! findings and `passthrough`, so they print the same flags.

use crate::finding::compose::{self, ServiceKeys};
use crate::path;
use crate::target::launch::{KEEP_GROUPS, KEEP_GROUPS_ANNOTATION, Launch};
use crate::text::shell_word;
use crate::tree::DeviceNumber;

const CACHE: &str = "/kernel-cache";
const CACHE_OPTIONS: &str = "rw,exec,mode=1777";

#[derive(Clone, Debug, Default)]
pub struct Grant {
    /// Nodes to pass; this also allows them in the device cgroup.
    pub devices: Vec<(String, Option<DeviceNumber>)>,
    /// Nodes that are visible already, and lack only the rule.
    pub rules: Vec<(String, DeviceNumber)>,
    pub groups: Vec<u32>,
    /// Rootless Podman cannot add a host's group, but can keep the user's own.
    pub keeps_groups: bool,
    /// Nodes whose group only the host can tell.
    pub groups_of: Vec<String>,
    /// Nodes that a user namespace has no group for, each with the uid that needs an ACL on the
    /// host.
    pub access_lists: Vec<(String, Option<u32>)>,
    pub request: Option<Request>,
    /// A place for a kernel cache, named by these variables.
    pub cache_variables: Vec<String>,
}

/// How a vendor's toolkit is asked for the GPU.
#[derive(Clone, Debug)]
pub enum Request {
    /// Docker's `--gpus`, with the name of the driver for Compose.
    Gpus(String),
    /// The name of a CDI device.
    Cdi(String),
}

/// The commands that let a uid of the host open a node, now and whenever udev makes it again.
pub fn access_list(node: &str, uid: Option<u32>) -> [String; 2] {
    let name = path::name(node);
    let user = uid.map_or("HOST_UID".to_owned(), |uid| uid.to_string());
    let rule = format!("KERNEL==\"{name}\", RUN+=\"/usr/bin/setfacl -m u:{user}:rw $devnode\"");
    let file = format!("/etc/udev/rules.d/99-cldoctor-{name}-{user}.rules");
    [
        format!("setfacl -m u:{user}:rw {}", shell_word(node)),
        format!("echo {} > {}", shell_word(&rule), shell_word(&file)),
    ]
}

fn ask_for_group(node: &str) -> String {
    format!(
        "# Under group_add, give the number that `stat -c %g {}` prints.",
        shell_word(node)
    )
}

impl Grant {
    pub fn of_node(node: &str, number: Option<DeviceNumber>) -> Self {
        Self {
            devices: vec![(node.to_owned(), number)],
            ..Self::default()
        }
    }

    fn group_names(&self) -> Vec<String> {
        if self.keeps_groups {
            return vec![KEEP_GROUPS.to_owned()];
        }
        self.groups.iter().map(u32::to_string).collect()
    }

    pub(super) fn all_nodes(&self) -> impl Iterator<Item = (&str, Option<DeviceNumber>)> {
        let devices = self
            .devices
            .iter()
            .map(|(path, number)| (path.as_str(), *number));
        devices.chain(
            self.rules
                .iter()
                .map(|(path, number)| (path.as_str(), Some(*number))),
        )
    }

    /// The same access by passing the nodes, for systems that take no cgroup rule.
    pub(super) fn without_rules(&self) -> Self {
        let devices = self
            .all_nodes()
            .map(|(path, number)| (path.to_owned(), number))
            .collect();
        Self {
            devices,
            rules: Vec::new(),
            ..self.clone()
        }
    }

    /// Without what the container was started with.
    pub(super) fn beyond(mut self, launch: &Launch) -> Self {
        self.devices
            .retain(|(node, _)| launch.devices.iter().all(|given| given.inside != *node));
        self.rules
            .retain(|(_, number)| !launch.cgroup_rules.contains(&format!("c {number} rwm")));
        self.groups
            .retain(|gid| !launch.group_add.contains(&gid.to_string()));
        self.keeps_groups &= !launch.keeps_groups();
        self
    }

    /// For `docker run` and `podman run`.
    pub fn flags(&self) -> Vec<String> {
        let devices = self
            .devices
            .iter()
            .map(|(path, _)| format!("--device {}", shell_word(path)));
        let rules = self
            .rules
            .iter()
            .map(|(_, number)| format!("--device-cgroup-rule 'c {number} rwm'"));
        let groups = self
            .group_names()
            .into_iter()
            .map(|group| format!("--group-add {group}"));
        let of_nodes = self
            .groups_of
            .iter()
            .map(|node| format!("--group-add \"$(stat -c %g {})\"", shell_word(node)));
        let request = self.request.iter().map(|request| match request {
            Request::Gpus(_) => "--gpus all".to_owned(),
            Request::Cdi(name) => format!("--device {}", shell_word(name)),
        });
        let mut cache = Vec::new();
        if !self.cache_variables.is_empty() {
            cache.push(format!("--tmpfs {CACHE}:{CACHE_OPTIONS}"));
        }
        for name in &self.cache_variables {
            cache.push(format!("-e {}", shell_word(&format!("{name}={CACHE}"))));
        }
        request
            .chain(devices)
            .chain(rules)
            .chain(groups)
            .chain(of_nodes)
            .chain(cache)
            .collect()
    }

    pub fn compose(&self, service: &str) -> ServiceKeys {
        let mut keys = ServiceKeys {
            service: service.to_owned(),
            ..ServiceKeys::default()
        };
        keys.add(
            "devices",
            self.devices
                .iter()
                .map(|(path, _)| format!("{path}:{path}")),
        );
        keys.add(
            "device_cgroup_rules",
            self.rules
                .iter()
                .map(|(_, number)| format!("c {number} rwm")),
        );
        match &self.request {
            Some(Request::Cdi(name)) => keys.add("devices", [name.clone()]),
            Some(Request::Gpus(driver)) => keys.others.push(format!(
                "deploy:\n  resources:\n    reservations:\n      devices:\n        - {{driver: \
                {}, count: all, capabilities: [gpu, compute]}}",
                compose::yaml(driver)
            )),
            None => {}
        }
        // Only Podman's own command knows `keep-groups`, and turns it into this.
        if self.keeps_groups {
            keys.others
                .push(format!("annotations:\n  {KEEP_GROUPS_ANNOTATION}: \"1\""));
        } else {
            keys.add("group_add", self.groups.iter().map(u32::to_string));
        }

        keys.others
            .extend(self.groups_of.iter().map(|node| ask_for_group(node)));
        if !self.cache_variables.is_empty() {
            let names = self.cache_variables.iter();
            keys.add("tmpfs", [format!("{CACHE}:{CACHE_OPTIONS}")]);
            keys.add("environment", names.map(|name| format!("{name}={CACHE}")));
        }
        keys
    }

    pub fn kubernetes(&self) -> Vec<String> {
        let mut lines = Vec::new();
        if self.all_nodes().next().is_some() {
            lines.push(
                "# A hostPath volume shows a node but adds no cgroup rule. Publish these \
                nodes with"
                    .to_owned(),
            );
            lines.push(
                "# a device plugin or DRA, and ask for its resource under resources.limits:"
                    .to_owned(),
            );
            lines.extend(self.all_nodes().map(|(path, number)| {
                format!(
                    "#   {path}{}",
                    number.map_or(String::new(), |number| format!(" (c {number})"))
                )
            }));
        }
        let groups = self
            .groups
            .iter()
            .map(u32::to_string)
            .collect::<Vec<_>>()
            .join(", ");
        if !groups.is_empty() {
            lines.extend(
                [
                    "spec:",
                    "  securityContext:",
                    &format!("    supplementalGroups: [{groups}]"),
                ]
                .map(String::from),
            );
        }
        lines
    }

    pub fn systemd(&self) -> Vec<String> {
        let mut lines = vec!["[Service]".to_owned()];
        if !self.devices.is_empty() {
            lines.push("PrivateDevices=no".to_owned());
            lines
                .push("# One DeviceAllow line refuses every device that is not listed.".to_owned());
        }
        lines.extend(
            self.all_nodes()
                .map(|(path, _)| format!("DeviceAllow={path} rw")),
        );
        lines.extend(
            self.groups
                .iter()
                .map(|group| format!("SupplementaryGroups={group}")),
        );
        lines
    }

    pub(super) fn lxc(&self, cgroup_key: &str) -> Vec<String> {
        let numbers = self.all_nodes().filter_map(|(_, number)| number);
        let rules =
            numbers.map(|number| format!("lxc.{cgroup_key}.devices.allow = c {number} rwm"));
        let mounts = self.devices.iter().map(|(path, _)| {
            format!(
                "lxc.mount.entry = {path} {} none bind,optional,create=file",
                path.trim_start_matches('/')
            )
        });
        rules.chain(mounts).collect()
    }
}
