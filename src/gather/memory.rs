//! The memory that this process may use. A driver that its cgroup kills shows only SIGKILL.

use crate::path;
use crate::target::Target;
use crate::target::user::status_field;

/// Version 1 writes "no limit" as a number near 2^63.
const UNLIMITED_FROM: u64 = 1 << 60;

/// This process's cgroup and those above it, under either version. A container sees only the last,
/// as its own.
fn directories(target: &Target) -> Vec<String> {
    let mut found = Vec::new();
    for line in target.process_file("cgroup").unwrap_or_default().lines() {
        let (top, own) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", own] => ("/sys/fs/cgroup", own),
            [_, "memory", own] => ("/sys/fs/cgroup/memory", own),
            _ => continue,
        };
        found.extend(
            std::path::Path::new(own)
                .ancestors()
                .map(|above| format!("{top}{}", above.display())),
        );
    }
    found
}

fn contents(target: &Target, names: [&str; 2]) -> impl Iterator<Item = String> {
    let files = directories(target)
        .into_iter()
        .flat_map(move |directory| names.map(|name| path::join(&directory, name)));
    files.filter_map(|file| target.ignoring_unread(|| target.text(&file)))
}

/// In bytes.
pub fn limit(target: &Target) -> Option<u64> {
    let limits = contents(target, ["memory.max", "memory.limit_in_bytes"])
        .filter_map(|text| text.trim().parse().ok());
    limits.filter(|bytes| *bytes < UNLIMITED_FROM).min()
}

/// There is room for a second compiler, with much to spare.
pub fn is_plentiful(target: &Target) -> bool {
    const FREE_KIB: u64 = 1 << 20;
    const LIMIT_BYTES: u64 = 4 << 30;
    let summary = target.ignoring_unread(|| target.text("/proc/meminfo"));
    let summary = summary.unwrap_or_default();
    let available = status_field(&summary, "MemAvailable:");
    let kib = available.and_then(|value| value.trim_end_matches(" kB").parse::<u64>().ok());
    kib.is_some_and(|kib| kib >= FREE_KIB) && limit(target).is_none_or(|bytes| bytes >= LIMIT_BYTES)
}

fn oom_kills(text: String) -> Option<u64> {
    text.lines()
        .find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok())
}

/// How many processes the kernel has killed here for want of memory. It counts them from Linux
/// 4.13.
pub fn kills(target: &Target) -> u64 {
    contents(target, ["memory.events", "memory.oom_control"])
        .find_map(oom_kills)
        .unwrap_or(0)
}
