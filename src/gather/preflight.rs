//! Reads the owner and the mount of a path that a fix would touch.

use super::system;
use crate::facts::preflight::{Mounting, PathState};
use crate::facts::registry;
use crate::rules::Rules;
use crate::target::mounts::Mount;
use crate::target::{Need, PathTrust, Target};
use crate::{path, trace};

/// The host's path for a mount, unless its files are the target's own.
fn source_of(target: &Target, mount: &Mount, is_container: bool) -> Option<String> {
    let mut volumes = target.launch.iter().flat_map(|launch| &launch.volumes);
    if let Some(volume) =
        volumes.find(|volume| target.real(&volume.inside).as_ref() == Some(&mount.point))
    {
        return Some(volume.host.clone());
    } else if mount.point == "/" || mount.is_onto_itself(&target.mounts) {
        return None;
    }
    // Of its own, a container has only its root and what is in memory.
    let is_whole = if is_container {
        mount.file_system == "tmpfs" && mount.root == "/"
    } else {
        mount.is_whole
    };
    match (is_whole, mount.root.as_str()) {
        (true, _) => None,
        // The kernel shows only the path within the file system.
        (false, "/") => Some(mount.point.clone()),
        (false, root) => Some(root.to_owned()),
    }
}

fn mounting(target: &Target, file: &str, is_container: bool) -> Option<Mounting> {
    let mut above = std::iter::successors(Some(path::parent(file)), |below| {
        if below.len() > 1 {
            Some(path::parent(below))
        } else {
            None
        }
    });
    let (nearest, real) = above.find_map(|directory| Some((directory, target.real(directory)?)))?;
    let real = format!(
        "{}/{}",
        real.trim_end_matches('/'),
        file.strip_prefix(nearest)?.trim_start_matches('/')
    );
    let mount = target.mount_of(&real)?;
    if system::is_ostree(target) {
        return None;
    } else if mount.read_only {
        return Some(Mounting::ReadOnly {
            point: mount.point.clone(),
        });
    }
    // A change of mode follows a link.
    for real in [real.clone()].into_iter().chain(target.real(file)) {
        let mount = target.mount_of(&real)?;
        if let Some(source) = source_of(target, mount, is_container) {
            return Some(Mounting::Shared {
                point: mount.point.clone(),
                source: source + &real[mount.point.len()..],
            });
        }
    }
    Some(if mount.point == real {
        Mounting::MountPoint
    } else {
        Mounting::Writable
    })
}

impl PathState {
    pub fn read(target: &Target, rules: &Rules, file: &str, is_container: bool) -> Self {
        let names = target
            .names(file)
            .into_iter()
            .filter(|name| trace::is_library(name) || name.ends_with(".icd"));
        let entries = names
            .take(registry::MAX_FILES)
            .map(|name| path::join(file, &name));
        let mut all = [file.to_owned()]
            .into_iter()
            .chain(entries)
            .map(|entry| target.path_trust(&entry, Need::Lasting, 0));
        Self {
            directory: target.path_trust(path::parent(file), Need::Now, 0),
            content: all
                .find(|path_trust| *path_trust != PathTrust::Trusted)
                .unwrap_or(PathTrust::Trusted),
            environment: super::active::environment_of(rules, target, file),
            mounting: mounting(target, file, is_container),
        }
    }
}
