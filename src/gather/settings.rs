//! Directories of settings, as systemd, udev and modprobe read them: all files in the order of
//! their names, and of several with one name, only that of the first directory.

use std::collections::BTreeMap;

use crate::path;
use crate::target::Target;

const MAX_FILES: usize = 512;

/// `/etc/NAME` and the directories behind it.
pub fn directories(name: &str) -> [String; 5] {
    ["/etc", "/run", "/usr/local/lib", "/usr/lib", "/lib"].map(|parent| path::join(parent, name))
}

/// Each file's path and content.
pub fn files(
    target: &Target,
    directories: impl IntoIterator<Item = String>,
    ending: &str,
) -> Vec<(String, String)> {
    let mut chosen = BTreeMap::new();
    for directory in directories {
        for name in target
            .names(&directory)
            .into_iter()
            .filter(|name| name.ends_with(ending))
        {
            chosen
                .entry(name.clone())
                .or_insert(path::join(&directory, &name));
        }
    }
    let read = |file: String| Some((file.clone(), target.ignoring_unread(|| target.text(&file))?));
    chosen
        .into_values()
        .take(MAX_FILES)
        .filter_map(read)
        .collect()
}
