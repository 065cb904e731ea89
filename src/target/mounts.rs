//! `/proc/PID/mountinfo` (proc_pid_mountinfo(5)). It shows which paths are `noexec`, `nodev`,
//! read-only or on a network.

use crate::{path, text};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Mount {
    pub point: String,
    /// The directory of the file system that shows here; `/` unless this is a bind mount.
    pub root: String,
    /// It shows a whole file system or subvolume, and so is no bind mount of a part.
    pub is_whole: bool,
    /// The same for all mounts of one file system.
    pub device: String,
    pub file_system: String,
    pub read_only: bool,
    pub nodev: bool,
    pub noexec: bool,
    pub nosuid: bool,
    /// A version 1 cgroup mount that carries the `devices` controller.
    pub device_controller: bool,
}

impl Mount {
    pub fn of(point: &str, file_system: &str) -> Self {
        Self {
            point: point.to_owned(),
            root: "/".to_owned(),
            is_whole: true,
            file_system: file_system.to_owned(),
            ..Self::default()
        }
    }

    /// Whether it shows just what it hides, as when systemd makes one directory writable.
    pub fn is_onto_itself(&self, all: &[Self]) -> bool {
        let Some(above) = containing(all, path::parent(&self.point)) else {
            return false;
        };
        let below = self.point[above.point.len()..].trim_start_matches('/');
        !self.device.is_empty()
            && self.device == above.device
            && self.root == path::join(&above.root, below)
    }

    /// Whether a server or a daemon answers for it, so that any access may block for good.
    pub fn is_remote(&self) -> bool {
        const REMOTE: [&str; 12] = [
            "nfs",
            "nfs4",
            "cifs",
            "smb3",
            "9p",
            "ceph",
            "afs",
            "autofs",
            "lustre",
            "glusterfs",
            "drvfs",
            "fuse",
        ];
        REMOTE.contains(&self.file_system.split('.').next().unwrap_or(""))
    }
}

pub fn parse(mountinfo: &str) -> Vec<Mount> {
    mountinfo.lines().filter_map(parse_line).collect()
}

fn has_option(options: &str, option: &str) -> bool {
    options
        .as_bytes()
        .split(|byte| *byte == b',')
        .any(|one| one == option.as_bytes())
}

fn parse_line(line: &str) -> Option<Mount> {
    let mut fields = line.split(' ');
    let device = fields.nth(2)?;
    let root = fields.next()?;
    let point = fields.next()?;
    let own = fields.next()?;
    let mut after_tags = fields.skip_while(|field| *field != "-").skip(1);
    let file_system = after_tags.next()?;
    let shared = after_tags.nth(1).unwrap_or("");

    Some(Mount {
        root: unescape(root),
        is_whole: root == "/" || has_option(shared, &format!("subvol={root}")),
        device: device.to_owned(),
        point: unescape(point),
        file_system: file_system.to_owned(),
        read_only: has_option(own, "ro") || has_option(shared, "ro"),
        nodev: has_option(own, "nodev"),
        noexec: has_option(own, "noexec"),
        nosuid: has_option(own, "nosuid"),
        device_controller: file_system == "cgroup" && has_option(shared, "devices"),
    })
}

/// The kernel writes space, tab, newline and backslash as three octal digits.
fn unescape(field: &str) -> String {
    if !field.contains('\\') {
        return field.to_owned();
    }
    let mut parts = field.split('\\');
    let mut bytes = text::to_bytes(parts.next().unwrap_or(""));
    for part in parts {
        match part
            .get(..3)
            .and_then(|digits| u8::from_str_radix(digits, 8).ok())
        {
            Some(byte) => bytes.extend([byte].into_iter().chain(text::to_bytes(&part[3..]))),
            None => bytes.extend([b'\\'].into_iter().chain(text::to_bytes(part))),
        }
    }
    text::from_bytes(&bytes)
}

/// The mount that shows a real path: the deepest, and of equals the last mounted.
pub fn containing<'m>(mounts: &'m [Mount], real: &str) -> Option<&'m Mount> {
    mounts
        .iter()
        .filter(|mount| path::is_within(real, &mount.point))
        .max_by_key(|mount| mount.point.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_deepest_and_latest_mount_wins() {
        let mounts = parse(
            "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n\
             2 1 0:5 / /my\\040disk rw,nodev shared:1 - tmpfs none rw\n\
             3 2 0:6 / /my\\040disk ro,noexec - nfs4 server:/ rw\n",
        );
        let mount = containing(&mounts, "/my disk/lib.so").unwrap();
        assert!(mount.noexec && mount.read_only && !mount.nodev && mount.is_remote());
        assert_eq!(containing(&mounts, "/my diskette").unwrap().point, "/");
    }
}
