//! The lines of `/etc/fstab` that bring files to a system that does not run yet (fstab(5)).

use crate::path;
use crate::target::Target;

const WITHOUT_FILES: [&str; 7] = [
    "tmpfs", "overlay", "proc", "sysfs", "devpts", "devtmpfs", "swap",
];
const SOFTWARE: [&str; 6] = ["/usr", "/lib", "/lib64", "/opt", "/etc", "/vendor"];
const MAX_LINES: usize = 64;

#[derive(Debug, PartialEq, Eq)]
pub enum Source {
    Number(u32),
    Label(String),
    Uuid(String),
    PartitionName(String),
    PartitionUuid(String),
    /// A bind mount.
    Directory(String),
    Other,
}

pub struct Line {
    pub source: Source,
    pub point: String,
}

/// `/dev/mmcblk0p3` and `/dev/sda3`, but not the whole of `/dev/mmcblk0`.
fn partition_number(device: &str) -> Option<u32> {
    let name = device.strip_prefix("/dev/")?;
    let disk = name.trim_end_matches(|c: char| c.is_ascii_digit());
    let is_partition = ["sd", "vd"].iter().any(|start| disk.starts_with(start))
        || ["mmcblk", "nvme"]
            .iter()
            .any(|start| disk.starts_with(start))
            && disk.ends_with('p');
    name[disk.len()..].parse().ok().filter(|_| is_partition)
}

impl Source {
    fn parse(word: &str) -> Self {
        let by_link = word.strip_prefix("/dev/disk/by-");
        let tagged = by_link.map_or(word.split_once('='), |rest| rest.split_once('/'));
        let Some((tag, value)) = tagged else {
            return partition_number(word).map_or(Self::Other, Self::Number);
        };
        let value = value.trim_matches('"').replace("\\040", " ");
        match &*tag.to_lowercase() {
            "label" => Self::Label(value),
            "uuid" => Self::Uuid(value.to_lowercase()),
            "partlabel" => Self::PartitionName(value),
            "partuuid" => Self::PartitionUuid(value.to_lowercase()),
            _ => Self::Other,
        }
    }
}

fn parse(line: &str) -> Option<Line> {
    let mut words = line.split_whitespace();
    let source = words.next().filter(|word| !word.starts_with('#'))?;
    let point = words.next()?.trim_end_matches('/');
    let file_system = words.next().unwrap_or("auto");
    let options = Vec::from_iter(words.next().unwrap_or("").split(','));
    let is_mounted = !options.contains(&"noauto") || options.contains(&"x-systemd.automount");
    if !point.starts_with('/') || WITHOUT_FILES.contains(&file_system) || !is_mounted {
        return None;
    }
    let source = if options.contains(&"bind") || options.contains(&"rbind") {
        Source::Directory(source.to_owned())
    } else {
        Source::parse(source)
    };
    let point = point.replace("\\040", " ");
    Some(Line { source, point })
}

impl Target {
    /// Without the root's own.
    pub(super) fn fstab(&self) -> Vec<Line> {
        let content = self.ignoring_unread(|| self.text("/etc/fstab"));
        let content = content.unwrap_or_default();
        content.lines().filter_map(parse).take(MAX_LINES).collect()
    }

    /// The directories for software that are empty here, and that `/etc/fstab` fills at boot.
    pub fn unread_partitions(&self) -> Vec<String> {
        if !self.kind.has_own_kernel() {
            return Vec::new();
        }
        let mut points = Vec::from_iter(self.fstab().into_iter().map(|line| line.point));
        points.retain(|point| {
            SOFTWARE.iter().any(|tree| path::is_within(point, tree))
                && !self.origin.mounted.contains(point)
                && self.ignoring_unread(|| self.names(point)).is_empty()
        });
        points
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_partition_is_known_by_each_of_its_names() {
        for (word, source) in [
            ("/dev/mmcblk1p12", Source::Number(12)),
            ("/dev/nvme0n1p2", Source::Number(2)),
            ("/dev/sda3", Source::Number(3)),
            ("/dev/mmcblk1", Source::Other),
            ("/dev/mapper/usr1", Source::Other),
            ("LABEL=\"a\\040b\"", Source::Label("a b".to_owned())),
            ("/dev/disk/by-uuid/AB", Source::Uuid("ab".to_owned())),
        ] {
            assert_eq!(Source::parse(word), source, "{word}");
        }
    }
}
