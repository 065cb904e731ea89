//! The only changes that a fix script can make. Each holds values, never shell text.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::path::{self, SAVED_PREFIX};
use crate::text::{self, is_safe_path, shell_word};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Manager {
    Apt,
    Dnf,
    Pacman,
    Apk,
    Termux,
    Yocto,
    Buildroot,
}

impl Manager {
    /// Packages are chosen when the image is built, not installed later.
    pub fn builds_images(self) -> bool {
        matches!(self, Self::Yocto | Self::Buildroot)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Install {
    pub manager: Manager,
    pub packages: Vec<String>,
    pub reinstall: bool,
    /// While any package has an unmet dependency, apt installs nothing that has dependencies of its own.
    pub mend_dependencies: bool,
    /// Files that must exist afterwards: apt reports success for a package that it cannot download.
    pub restores: Vec<String>,
}

impl Install {
    pub fn new(manager: Manager, packages: Vec<String>) -> Self {
        Self { manager, packages, reinstall: false, mend_dependencies: false, restores: Vec::new() }
    }

    pub fn merged(&self, other: &Self) -> Self {
        Self {
            manager: self.manager,
            packages: text::unique(self.packages.iter().chain(&other.packages).cloned()),
            reinstall: self.reinstall || other.reinstall,
            mend_dependencies: self.mend_dependencies || other.mend_dependencies,
            restores: text::unique(self.restores.iter().chain(&other.restores).cloned()),
        }
    }

    pub fn refresh_command(&self) -> Option<&'static str> {
        matches!(self.manager, Manager::Apt | Manager::Termux).then_some("apt-get update")
    }

    pub fn mend_command(&self) -> Option<&'static str> {
        self.refresh_command()
            .filter(|_| self.mend_dependencies)
            .and(Some("apt-get -y --no-remove --fix-broken install"))
    }

    pub fn install_command(&self) -> String {
        let names = self.packages.iter().map(|name| shell_word(name)).collect::<Vec<_>>().join(" ");
        let flag = |wanted: bool, flag: &'static str| if wanted { flag } else { "" };
        match self.manager {
            Manager::Apt | Manager::Termux => {
                format!("apt-get install -y --no-remove{} {names}", flag(self.reinstall, " --reinstall"))
            }
            Manager::Dnf => format!("dnf install -y {names}"),
            Manager::Pacman => format!("pacman -S --noconfirm{} {names}", flag(!self.reinstall, " --needed")),
            Manager::Apk if self.reinstall => format!("apk add {names} && apk fix {names}"),
            Manager::Apk => format!("apk add {names}"),
            Manager::Yocto => format!("IMAGE_INSTALL:append = \" {names}\""),
            Manager::Buildroot => {
                self.packages.iter().map(|option| format!("{option}=y")).collect::<Vec<_>>().join(" ")
            }
        }
    }

    /// apt reads a final `-` as "remove", and any tool reads a leading one as an option.
    pub fn is_package_name(name: &str) -> bool {
        name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && !name.ends_with('-')
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "+-._:".contains(c))
    }
}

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
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
}

impl Action {
    /// `ldconfig` goes by the start of a name and a loader by its end, so both are changed.
    pub fn set_aside(file: &str) -> Self {
        let to = path::join(path::parent(file), &format!("{SAVED_PREFIX}{}.old", path::name(file)));
        Self::Rename { from: file.to_owned(), to }
    }

    /// Files are put right before packages, which need a network, and `ldconfig` sees both.
    pub fn order(&self) -> u8 {
        match self {
            Self::Install(_) => 1,
            Self::Ldconfig => 2,
            _ => 0,
        }
    }

    /// Facts may come from a stranger's report, so each action is also held to the kind of file
    /// that it exists for. A value that was masked in a report fails too.
    pub fn is_safe(&self) -> bool {
        let is_library = |file: &str| path::soname_parts(path::name(file)).is_some() && !file.starts_with("/etc/");
        let is_opencl = |file: &str| file.ends_with(".icd") || file.to_lowercase().contains("/opencl");
        let is_ours = |file: &str| is_safe_path(file) && (is_library(file) || is_opencl(file));
        let is_line = |line: &str| is_safe_path(&format!("/{line}"));
        match self {
            Self::WriteLine { file, line, .. } => {
                is_safe_path(file) && is_line(line) && (file.ends_with(".icd") || path::name(file).contains("cldoctor"))
            }
            Self::AppendLine { file, line } => {
                let is_list =
                    file == "/etc/ld.so.conf.d/cldoctor.conf" || text::glob_matches("/etc/ld-musl-*.path", file);
                is_list && is_safe_path(file) && is_safe_path(line) && !line.contains([':', '#', '='])
            }
            Self::Link { link, to, .. } => is_ours(link) && is_line(to) && !to.starts_with('-'),
            Self::Rename { from, to } => is_ours(from) && is_safe_path(to) && path::parent(from) == path::parent(to),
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
                install.packages.iter().all(|name| Install::is_package_name(name))
                    && install.restores.iter().all(|file| is_safe_path(file))
            }
            Self::Ldconfig => true,
        }
    }

    /// The plain command, as a person would type it once. The script adds backups and repeatability.
    pub fn command(&self) -> String {
        let quoted = shell_word;
        let in_directory =
            |file: &str, command: String| format!("mkdir -p {} && {command}", quoted(path::parent(file)));
        match self {
            Self::WriteLine { file, line, over } => {
                let write = format!("printf '%s\\n' {} > {}", quoted(line), quoted(file));
                match over {
                    Occupant::Nothing => in_directory(file, write),
                    Occupant::PlainFile => write,
                    Occupant::Other => format!("{} && {write}", Self::set_aside(file).command()),
                }
            }
            Self::AppendLine { file, line } => format!("printf '%s\\n' {} >> {}", quoted(line), quoted(file)),
            Self::Link { link, to, replaces: true } => format!("ln -sfn {} {}", quoted(to), quoted(link)),
            Self::Link { link, to, .. } if to.starts_with('/') && !link.contains(".so") => {
                in_directory(link, format!("ln -s {} {}", quoted(to), quoted(link)))
            }
            Self::Link { link, to, .. } => format!("ln -s {} {}", quoted(to), quoted(link)),
            Self::Rename { from, to } => format!("mv {} {}", quoted(from), quoted(to)),
            Self::MakeReadable { path } => format!("chmod a+rX {}", quoted(path)),
            Self::GiveToGroup { node, group } => {
                format!("chgrp {} {node} && chmod g+rw {node}", quoted(group), node = quoted(node))
            }
            Self::CreateGroup { group, busybox: true } => format!("addgroup -S {}", quoted(group)),
            Self::CreateGroup { group, .. } => format!("groupadd -f -r {}", quoted(group)),
            Self::JoinGroup { user, group, busybox: true } => format!("addgroup {} {}", quoted(user), quoted(group)),
            Self::JoinGroup { user, group, .. } => format!("usermod -aG {} {}", quoted(group), quoted(user)),
            Self::Install(install) => {
                let last = install.install_command();
                [install.refresh_command(), install.mend_command(), Some(&last)]
                    .into_iter()
                    .flatten()
                    .collect::<Vec<_>>()
                    .join(" && ")
            }
            Self::Ldconfig => "ldconfig".to_owned(),
        }
    }
}
