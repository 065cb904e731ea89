//! Whether a process is as restricted as the workload. The host's `/proc` says so, and not the
//! process itself.

use std::fs;
use std::os::unix::fs::MetadataExt;

use anyhow::{Result, ensure};

use crate::target::user::{Credentials, status_field};

/// Entries of `/proc/PID` that must lead to the same thing, each with its name.
const PLACES: [(&str, &str); 7] = [
    ("root", "root directory"),
    ("ns/mnt", "mount namespace"),
    ("ns/user", "user namespace"),
    ("ns/pid", "PID namespace"),
    ("ns/net", "network namespace"),
    ("ns/ipc", "IPC namespace"),
    ("ns/uts", "UTS namespace"),
];

/// Two paths that both lead nowhere count as the same, as a namespace that the kernel lacks does.
pub fn is_same_file(path: &str, other: &str) -> bool {
    let identity = |path: &str| fs::metadata(path).ok().map(|meta| (meta.dev(), meta.ino()));
    identity(path) == identity(other)
}

pub fn read(process: impl std::fmt::Display, file: &str) -> String {
    fs::read_to_string(format!("/proc/{process}/{file}")).unwrap_or_default()
}

/// The mode, and from Linux 5.9 the number of filters.
fn filters(status: &str) -> [Option<&str>; 2] {
    ["Seccomp:", "Seccomp_filters:"].map(|key| status_field(status, key))
}

/// The kernel shows a filter only to a tracer that has stopped the process. So only an engine can
/// reproduce one.
pub fn require_no_other_filter(workload: u32) -> Result<()> {
    let theirs = read(workload, "status");
    let has_none = matches!(status_field(&theirs, "Seccomp:"), None | Some("0"));
    // In one container, both have inherited the engine's filter.
    let is_shared = filters(&theirs) == filters(&read("self", "status"))
        && read(workload, "cgroup") == read("self", "cgroup");
    ensure!(
        has_none || is_shared,
        "its seccomp filter cannot be reproduced, since no container engine here knows the process"
    );
    Ok(())
}

/// Fails with the first restriction that `process` lacks.
pub fn require_alike(process: u32, workload: u32) -> Result<()> {
    let ours = read(process, "status");
    let theirs = read(workload, "status");
    let has_same_ids = match (
        Credentials::from_status(&ours),
        Credentials::from_status(&theirs),
    ) {
        (Some(ours), Some(theirs)) => ours.has_ids_of(&theirs),
        _ => false,
    };
    let mut checks = vec![
        (has_same_ids, "user and groups"),
        (
            status_field(&ours, "CapEff:") == status_field(&theirs, "CapEff:"),
            "capabilities",
        ),
        (filters(&ours) == filters(&theirs), "own seccomp filter"),
        (
            read(process, "attr/current") == read(workload, "attr/current"),
            "security label",
        ),
    ];
    for (entry, name) in PLACES {
        checks.push((
            is_same_file(
                &format!("/proc/{process}/{entry}"),
                &format!("/proc/{workload}/{entry}"),
            ),
            name,
        ));
    }
    for (is_alike, restriction) in checks {
        ensure!(
            is_alike,
            "the workload's {restriction} could not be reproduced"
        );
    }
    Ok(())
}
