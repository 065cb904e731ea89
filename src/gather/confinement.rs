//! Recognises the container or service that a process is in, and reads its device cgroup.

use crate::facts::confinement::{Confinement, DeviceCgroup, Runtime};
use crate::facts::nodes::Nodes;
use crate::facts::service::{self, Service};
use crate::target::ids::IdMap;
use crate::target::launch::Launch;
use crate::target::{Access, Target};

const MAX_RULES: usize = 512;

/// From outside the namespace, `stat` shows the outer ids.
fn id_ranges(target: &Target, map: &IdMap) -> Vec<(u32, u32)> {
    Vec::from_iter(map.0.iter().map(|range| {
        (
            if target.kind.is_guest() {
                range.outer
            } else {
                range.inner
            },
            range.count,
        )
    }))
}

impl Confinement {
    pub fn gather(target: &Target) -> Self {
        if target.kind.is_archive() {
            return Self::default();
        }
        let cgroups = target.process_file("cgroup").unwrap_or_default();
        let (runtime, name) = recognise(target, &cgroups);

        // Another process's cgroup and unit are found through this machine's own files.
        let outside = target.pid.and(target.guests_host()).unwrap_or(target);
        // With no security module, reading this is an error.
        let label = target.ignoring_unread(|| target.process_file("attr/current"));
        let label = label.map(|label| label.trim_end_matches(['\0', '\n']).to_owned());
        Self {
            runtime,
            unit_settings: Vec::new(),
            service: if runtime == Some(Runtime::Systemd) {
                Service::gather(outside, &cgroups)
            } else {
                Service::default()
            },
            shares_dev: runtime.is_some()
                && target
                    .mount_of("/dev")
                    .is_some_and(|mount| mount.file_system == "devtmpfs"),
            name,
            user_namespace: target.ids.is_some(),
            mapped_groups: target
                .ids
                .iter()
                .flat_map(|ids| id_ranges(target, &ids.groups))
                .collect(),
            mapped_users: target
                .ids
                .iter()
                .flat_map(|ids| id_ranges(target, &ids.users))
                .collect(),
            cgroup: device_cgroup(outside, &cgroups, target.pid.is_none()),
            security_label: label
                .filter(|label| !["", "unconfined", "kernel"].contains(&label.as_str())),
        }
    }

    /// A login has no service, but the slices above it can limit devices too. They are read once
    /// the kernel refuses.
    pub fn follow_up(&mut self, target: &Target, nodes: &Nodes) {
        let mut files = nodes.found.iter().flat_map(|node| &node.file);
        if self.runtime.is_none()
            && files.any(|file| target.pid.is_some() || file.access == Some(Access::NotPermitted))
        {
            let cgroups = target.process_file("cgroup").unwrap_or_default();
            self.service = Service::gather(target.guests_host().unwrap_or(target), &cgroups);
        }
    }
}

/// The more specific signs come first: balena and Kubernetes also look like Docker.
fn recognise(target: &Target, cgroups: &str) -> (Option<Runtime>, Option<String>) {
    let variable = |name: &str| target.variable(name).map(str::to_owned);
    let manager = variable("container")
        .or_else(|| target.value("/run/systemd/container"))
        .or_else(|| target.value("/run/host/container-manager"));
    let manager = manager.or_else(|| {
        let of_init = target.ignoring_unread(|| target.text("/proc/1/environ"))?;
        Some(
            of_init
                .split('\0')
                .find_map(|pair| pair.strip_prefix("container="))?
                .to_owned(),
        )
    });
    let manager = manager.unwrap_or_default();
    let is_podman = target.launch.as_ref().is_some_and(Launch::uses_podman);
    if let Some(info) = target
        .text("/.flatpak-info")
        .or_else(|| variable("FLATPAK_ID").map(|_| String::new()))
    {
        let named = info
            .lines()
            .find_map(|line| line.strip_prefix("name="))
            .map(str::to_owned);
        return (Some(Runtime::Flatpak), variable("FLATPAK_ID").or(named));
    }
    if variable("SNAP").is_some() && variable("SNAP_NAME").is_some() {
        return (Some(Runtime::Snap), variable("SNAP_NAME"));
    }
    let has_pod_mount = target
        .mounts
        .iter()
        .any(|mount| mount.root.contains("/kubelet/pods/"));
    let has_docker_mark = target.exists("/.dockerenv") && !boots_from_disk(target);
    let signs = [
        (
            Runtime::Balena,
            variable("BALENA").or(variable("BALENA_APP_ID")).is_some(),
        ),
        (
            Runtime::Kubernetes,
            variable("KUBERNETES_SERVICE_HOST").is_some()
                || cgroups.contains("kubepods")
                || has_pod_mount,
        ),
        (
            Runtime::Podman,
            is_podman || manager == "podman" || target.exists("/run/.containerenv"),
        ),
        (
            Runtime::Lxc,
            manager.starts_with("lxc") || cgroups.contains("/lxc.payload"),
        ),
        (
            Runtime::Docker,
            target.launch.is_some() || manager == "docker" || has_docker_mark,
        ),
        (Runtime::Other, !manager.is_empty() && manager != "wsl"),
    ];
    match signs.into_iter().find(|(_, is_shown)| *is_shown) {
        Some((runtime, _)) => (Some(runtime), None),
        None => {
            service::name(cgroups).map_or((None, None), |unit| (Some(Runtime::Systemd), Some(unit)))
        }
    }
}

/// A root file system that was exported from a container keeps `/.dockerenv`. A real container
/// has no whole disk as its root, and has `/etc/hostname` mounted in.
fn boots_from_disk(target: &Target) -> bool {
    const DISK_FILE_SYSTEMS: [&str; 7] =
        ["ext2", "ext3", "ext4", "f2fs", "squashfs", "ubifs", "erofs"];
    let root = target
        .mount_of("/")
        .filter(|root| root.root == "/" && DISK_FILE_SYSTEMS.contains(&root.file_system.as_str()));
    root.is_some() && target.mount_of("/etc/hostname") == root
}

fn devices_cgroup(line: &str) -> Option<String> {
    let (controllers, cgroup) = line.split_once(':')?.1.split_once(':')?;
    if controllers
        .split(',')
        .any(|controller| controller == "devices")
    {
        Some(cgroup.to_owned())
    } else {
        None
    }
}

/// `is_own_view`: a container sees its own cgroup at the top of the mount, whatever its path.
fn device_cgroup(viewer: &Target, cgroups: &str, is_own_view: bool) -> DeviceCgroup {
    let Some(cgroup) = cgroups.lines().find_map(devices_cgroup) else {
        return if cgroups.lines().any(|line| line.starts_with("0::")) {
            DeviceCgroup::V2
        } else {
            DeviceCgroup::Unknown
        };
    };
    let mount = viewer.mounts.iter().rfind(|mount| mount.device_controller);
    let (point, root) = mount.map_or(("/sys/fs/cgroup/devices", "/"), |mount| {
        (&mount.point, &mount.root)
    });
    let below = cgroup
        .strip_prefix(root.trim_end_matches('/'))
        .unwrap_or(&cgroup)
        .trim_end_matches('/');
    let files = [
        Some(format!("{point}{below}/devices.list")),
        if is_own_view {
            Some(format!("{point}/devices.list"))
        } else {
            None
        },
    ];
    let list = files
        .into_iter()
        .flatten()
        .find_map(|file| Some((viewer.text(&file)?, file)));
    let (rules, file) = list.unwrap_or_default();
    DeviceCgroup::V1 {
        file,
        rules: rules.lines().take(MAX_RULES).map(str::to_owned).collect(),
    }
}
