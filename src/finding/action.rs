//! The only changes that a fix script can make. Each holds values, never shell text.

use crate::facts::cache::HOME_CACHE;
use crate::packages::commands::Install;
use crate::path::{self, SAVED_PREFIX};
use crate::rules::is_package_name;
use crate::text::{self, is_safe_path, shell_word};

/// What is at a path that is to be written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occupant {
    Nothing,
    PlainFile,
    /// A link, pipe or directory. Writing to it would overwrite another file, block or fail.
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Makes a file of one line. A file that is there is saved first.
    WriteLine {
        file: String,
        line: String,
        over: Occupant,
    },
    /// Adds a line to a file unless it is there.
    AppendLine {
        file: String,
        line: String,
    },
    Link {
        link: String,
        to: String,
        replaces: bool,
    },
    Rename {
        from: String,
        to: String,
    },
    /// Moves a kernel cache aside. The script does that as the cache's user, who can change the way
    /// to it.
    RenewCache {
        directory: String,
        uid: u32,
        gid: u32,
    },
    /// Lets everyone read a file, or enter a directory.
    MakeReadable {
        path: String,
    },
    GiveToGroup {
        node: String,
        group: String,
    },
    CreateGroup {
        group: String,
        busybox: bool,
    },
    JoinGroup {
        user: String,
        group: String,
        busybox: bool,
    },
    Install(Install),
    Ldconfig,
}

fn is_account_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
}

fn with_directory(file: &str, command: String) -> String {
    format!("mkdir -p {} && {command}", shell_word(path::parent(file)))
}

fn is_library(file: &str) -> bool {
    path::soname_parts(path::name(file)).is_some() && !file.starts_with("/etc/")
}

impl Action {
    /// `ldconfig` goes by the start of a name and a loader by its end, so both are changed.
    pub fn set_aside(file: &str) -> Self {
        let to = path::join(
            path::parent(file),
            &format!("{SAVED_PREFIX}{}.old", path::name(file)),
        );
        Self::Rename {
            from: file.to_owned(),
            to,
        }
    }

    /// Whether the linker's lists can hold a directory. They have comments and separators, and are
    /// trimmed.
    pub fn can_list(directory: &str) -> bool {
        !directory.contains([':', '#', '=', '\n']) && directory.trim() == directory
    }

    /// A shell drops the newline at the end of a value, so no command can hold such a one.
    pub fn can_be_written(&self) -> bool {
        match self {
            Self::WriteLine {
                file: a, line: b, ..
            }
            | Self::AppendLine { file: a, line: b }
            | Self::Link { link: a, to: b, .. }
            | Self::Rename { from: a, to: b }
            | Self::GiveToGroup { node: a, group: b } => [a, b, path::parent(a)]
                .iter()
                .all(|name| !name.ends_with('\n')),
            Self::MakeReadable { path }
            | Self::RenewCache {
                directory: path, ..
            } => !path.ends_with('\n'),
            Self::CreateGroup { .. }
            | Self::JoinGroup { .. }
            | Self::Install(_)
            | Self::Ldconfig => true,
        }
    }

    /// The same change to files, made from the top of a root that does not run. Nothing for any
    /// other change.
    pub fn in_root(&self) -> Option<Self> {
        let mut action = self.clone();
        let paths = match &mut action {
            Self::WriteLine { file, .. } | Self::AppendLine { file, .. } => vec![file],
            Self::Link { link: path, .. } | Self::MakeReadable { path } => vec![path],
            Self::Rename { from, to } => vec![from, to],
            _ => return None,
        };
        for path in paths {
            path.insert(0, '.');
        }
        if !self.is_safe() {
            return None;
        }
        Some(action)
    }

    /// Room is made first. Packages come last, since the package manager may need the linker mended
    /// too.
    pub fn order(&self) -> u8 {
        match self {
            Self::Rename { .. } => 1,
            Self::Ldconfig => 3,
            Self::Install(_) => 4,
            _ => 2,
        }
    }

    /// Facts may come from a stranger's report, so each action is also held to the kind of file
    /// that it exists for. A value that was masked in a report fails too.
    pub fn is_safe(&self) -> bool {
        let is_opencl =
            |file: &str| file.ends_with(".icd") || file.to_lowercase().contains("/opencl");
        let is_ours = |file: &str| is_safe_path(file) && (is_library(file) || is_opencl(file));
        let is_line = |line: &str| is_safe_path(&format!("/{line}"));
        match self {
            Self::WriteLine { file, line, .. } => {
                is_safe_path(file)
                    && is_line(line)
                    && (file.ends_with(".icd") || path::name(file).contains("cldoctor"))
            }
            Self::AppendLine { file, line } => {
                let is_list = file == "/etc/ld.so.conf.d/cldoctor.conf"
                    || text::glob_matches("/etc/ld-musl-*.path", file);
                is_list && is_safe_path(file) && is_safe_path(line) && Self::can_list(line)
            }
            Self::Link { link, to, .. } => is_ours(link) && is_line(to) && !to.starts_with('-'),
            Self::Rename { from, to } => {
                is_ours(from) && is_safe_path(to) && path::parent(from) == path::parent(to)
            }
            Self::RenewCache { directory, .. } => {
                is_safe_path(directory) && directory.contains(HOME_CACHE)
            }
            Self::MakeReadable { path } => {
                let is_software = ["/usr/lib", "/usr/local", "/usr/share", "/lib", "/opt"]
                    .iter()
                    .any(|tree| path::is_within(path, tree));
                is_ours(path) || is_software && is_safe_path(path)
            }
            Self::GiveToGroup { node, group } => {
                is_safe_path(node) && node.starts_with("/dev/") && is_account_name(group)
            }
            Self::CreateGroup { group, .. } => is_account_name(group),
            Self::JoinGroup { user, group, .. } => is_account_name(user) && is_account_name(group),
            Self::Install(install) => {
                install.packages.iter().all(|name| is_package_name(name))
                    && install.restores.iter().all(|file| is_safe_path(file))
            }
            Self::Ldconfig => true,
        }
    }

    /// The plain command, as a person would type it once. The script adds backups and
    /// repeatability.
    pub fn command(&self) -> String {
        let quoted = shell_word;

        match self {
            Self::WriteLine { file, line, over } => {
                let write = format!("printf '%s\\n' {} > {}", quoted(line), quoted(file));
                match over {
                    Occupant::Nothing => with_directory(file, write),
                    Occupant::PlainFile => write,
                    Occupant::Other => format!("{} && {write}", Self::set_aside(file).command()),
                }
            }
            Self::AppendLine { file, line } => {
                format!("printf '%s\\n' {} >> {}", quoted(line), quoted(file))
            }
            Self::Link {
                link,
                to,
                replaces: true,
            } => format!("ln -sfn {} {}", quoted(to), quoted(link)),
            Self::Link { link, to, .. } if to.starts_with('/') && !link.contains(".so") => {
                with_directory(link, format!("ln -s {} {}", quoted(to), quoted(link)))
            }
            Self::Link { link, to, .. } => format!("ln -s {} {}", quoted(to), quoted(link)),
            Self::Rename { from, to } => format!("mv {} {}", quoted(from), quoted(to)),
            Self::RenewCache { directory, .. } => {
                format!(
                    "mv -T {} {}",
                    quoted(directory),
                    quoted(&format!("{directory}.old"))
                )
            }
            Self::MakeReadable { path } => format!("chmod a+rX {}", quoted(path)),
            Self::GiveToGroup { node, group } => {
                format!(
                    "chgrp {} {node} && chmod g+rw {node}",
                    quoted(group),
                    node = quoted(node)
                )
            }
            Self::CreateGroup {
                group,
                busybox: true,
            } => format!("addgroup -S {}", quoted(group)),
            Self::CreateGroup { group, .. } => format!("groupadd -f -r {}", quoted(group)),
            Self::JoinGroup {
                user,
                group,
                busybox: true,
            } => format!("addgroup {} {}", quoted(user), quoted(group)),
            Self::JoinGroup { user, group, .. } => {
                format!("usermod -aG {} {}", quoted(group), quoted(user))
            }
            Self::Install(install) => install.command(),
            Self::Ldconfig => "ldconfig".to_owned(),
        }
    }
}
