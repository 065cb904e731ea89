//! The GPU nodes that SELinux or AppArmor has refused since the last boot. A service has a label of
//! its own, so a test from a shell does not meet its refusal.

use crate::audit::{self, Denial};
use crate::facts::nodes::Node;
use crate::target::Target;
use crate::text;

const AUDIT_LOG: &str = "/var/log/audit/audit.log";
const TAIL_BYTES: u64 = 1 << 20;
const MAX_DENIALS: usize = 8;

fn end_of_audit_log(target: &Target) -> Option<String> {
    let entry = target.resolve(AUDIT_LOG).ok()?;
    let start = entry.meta.size.saturating_sub(TAIL_BYTES);
    let mut bytes = vec![0; (entry.meta.size - start) as usize];
    target.open(&entry).ok()?.fill_at(&mut bytes, start).ok()?;
    Some(text::from_bytes(&bytes))
}

fn boot_time(target: &Target) -> Option<u64> {
    let statistics = target.text("/proc/stat")?;
    let mut lines = statistics.lines();
    lines.find_map(|line| line.strip_prefix("btime ")?.parse().ok())
}

fn read(target: &Target, nodes: &[Node]) -> Vec<Denial> {
    let is_set = |file: &str, value: &str| target.value(file).as_deref() == Some(value);
    let has_selinux = is_set("/sys/fs/selinux/enforce", "1");
    if !has_selinux && !is_set("/sys/module/apparmor/parameters/enabled", "Y") {
        return Vec::new();
    }
    // Without auditd, the kernel writes these lines to its own log.
    let log = end_of_audit_log(target).or_else(|| target.kernel_log());
    let log = log.unwrap_or_default();
    let mut found = Vec::new();
    let booted = std::cell::LazyCell::new(|| boot_time(target).unwrap_or(0));
    for line in log.lines().rev() {
        if let Some(denial) = audit::denial(line)
            && denial.is_selinux == has_selinux
            && nodes.iter().any(|node| denial.is_of(&node.path))
            && audit::time(line).is_none_or(|time| time >= *booted)
            && !found.contains(&denial)
            && found.len() < MAX_DENIALS
        {
            found.push(denial);
        }
    }
    found
}

/// The logs are often closed to a user, and nothing is concluded from their silence.
pub fn gather(target: &Target, nodes: &[Node]) -> Vec<Denial> {
    if nodes.is_empty() || target.kind.is_guest() {
        return Vec::new();
    }
    target.ignoring_unread(|| read(target, nodes))
}
