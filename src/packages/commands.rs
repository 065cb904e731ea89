//! What to type for each package manager. Fixes are built from these, so none prints another
//! manager's command.

use std::collections::BTreeMap;

use crate::rules::Manager;
use crate::text::{self, shell_word};

/// sed scripts for apt's two formats. They leave alone a source that names its architectures, so
/// they can run twice.
const LIMIT_LINES: &str = r"/^[^#]*arch=/b; s/^\s*deb\s+\[/deb [arch=amd64,i386 /; t; s/^\s*deb\s+/deb [arch=amd64,i386] /";
const LIMIT_STANZAS: &str =
    r":a; $!{N; /\n$/!ba}; /^Architectures:/IM!s/^Types:/Architectures: amd64 i386\n&/IM";

impl Manager {
    fn is_apt(self) -> bool {
        matches!(self, Self::Apt | Self::Termux)
    }

    pub fn program(self) -> &'static str {
        match self {
            Self::Apt | Self::Termux => "apt",
            _ => "the package manager",
        }
    }

    /// Libraries' packages are named by Debian's policy, and another architecture's by a suffix.
    pub fn has_debian_names(self) -> bool {
        self == Self::Apt
    }

    /// Where packages are chosen, if that happens when the image is built.
    pub fn recipe(self) -> Option<&'static str> {
        match self {
            Self::Yocto => Some("the image recipe or local.conf"),
            Self::Buildroot => Some("the Buildroot configuration"),
            _ => None,
        }
    }

    /// For a manager that can be asked for a library by the library's own name.
    pub fn install_by_soname(self, soname: &str, is_64: bool) -> Option<String> {
        let bits = if is_64 { "()(64bit)" } else { "" };
        match self {
            Self::Apk => Some(format!("apk add {}", shell_word(&format!("so:{soname}")))),
            Self::Dnf => Some(format!(
                "dnf install {}",
                shell_word(&format!("{soname}{bits}"))
            )),
            _ => None,
        }
    }

    /// A sentence on how to find the package that has a file.
    pub fn how_to_search(self) -> Option<&'static str> {
        match self {
            Self::Apt => Some("`apt-file search NAME` shows whether a package has it."),
            Self::Yocto => {
                Some("`oe-pkgdata-util find-path` names its package, for IMAGE_INSTALL.")
            }
            _ => None,
        }
    }
}

pub fn add_architecture(architecture: &str) -> String {
    format!("dpkg --add-architecture {}", shell_word(architecture))
}

pub fn ports_source(archive: &str, architecture: &str, suite: &str) -> String {
    format!("deb [arch={architecture}] {archive} {suite} main universe")
}

/// The main archive has only x86, and `apt-get update` fails unless each of `sources` is told so.
pub fn add_ports_archive(
    archive: &str,
    architecture: &str,
    release: &str,
    sources: &[String],
) -> Vec<String> {
    let mut commands = Vec::new();
    if sources.is_empty() || ["amd64", "i386"].contains(&architecture) {
        return commands;
    }
    for file in sources {
        let edit = if file.ends_with(".sources") {
            LIMIT_STANZAS
        } else {
            LIMIT_LINES
        };
        let saved = shell_word(&format!("{file}.save"));
        let file = shell_word(file);
        commands.push(format!(
            "[ -e {saved} ] || cp {file} {saved}; sed -E -i {} {file}",
            shell_word(edit)
        ));
    }
    let lines = ["", "-updates"].map(|pocket| {
        shell_word(&ports_source(
            archive,
            architecture,
            &format!("{release}{pocket}"),
        ))
    });
    let list = format!(
        "/etc/apt/sources.list.d/ports-{}.list",
        shell_word(architecture)
    );
    commands.push(format!("printf '%s\\n' {} > {list}", lines.join(" ")));
    commands
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Install {
    pub manager: Manager,
    pub packages: Vec<String>,
    pub reinstall: bool,
    /// The installed version of each package that is reinstalled. apt would take the newest.
    pub versions: BTreeMap<String, String>,
    /// While any package has an unmet dependency, apt installs nothing that has dependencies of its
    /// own.
    pub mend_dependencies: bool,
    /// Files that must exist afterwards: apt reports success for a package that it cannot download.
    pub restores: Vec<String>,
    /// It is not known which file is lost, so it may be one of `/etc`.
    pub restores_settings: bool,
    /// The installed packages that conflict with these.
    pub removes: Vec<String>,
    /// dpkg was interrupted, and apt refuses to work until it has finished.
    pub finishes_dpkg: bool,
}

impl Install {
    pub fn new(manager: Manager, packages: Vec<String>) -> Self {
        let (restores, removes) = Default::default();
        Self {
            manager,
            packages,
            reinstall: false,
            versions: BTreeMap::new(),
            mend_dependencies: false,
            restores,
            restores_settings: false,
            removes,
            finishes_dpkg: false,
        }
    }

    pub fn merged(&self, other: &Self) -> Self {
        Self {
            manager: self.manager,
            packages: text::unique(self.packages.iter().chain(&other.packages).cloned()),
            reinstall: self.reinstall || other.reinstall,
            versions: self
                .versions
                .clone()
                .into_iter()
                .chain(other.versions.clone())
                .collect(),
            mend_dependencies: self.mend_dependencies || other.mend_dependencies,
            restores: text::unique(self.restores.iter().chain(&other.restores).cloned()),
            removes: text::unique(self.removes.iter().chain(&other.removes).cloned()),
            restores_settings: self.restores_settings || other.restores_settings,
            finishes_dpkg: self.finishes_dpkg || other.finishes_dpkg,
        }
    }

    /// With no suffix for an architecture.
    pub fn bare_names(&self) -> impl Iterator<Item = &str> {
        self.packages
            .iter()
            .map(|name| name.split(':').next().unwrap_or(name))
    }

    pub fn refresh_command(&self) -> Option<&'static str> {
        if !self.manager.is_apt() {
            return None;
        }
        Some("apt-get update")
    }

    pub fn mend_command(&self) -> Option<&'static str> {
        if self.manager.is_apt() && self.mend_dependencies {
            Some("apt-get -y --no-remove --fix-broken install")
        } else {
            None
        }
    }

    fn names(&self) -> String {
        self.packages
            .iter()
            .map(|name| shell_word(name))
            .collect::<Vec<_>>()
            .join(" ")
    }

    fn names_with_versions(&self) -> String {
        let mut words = Vec::new();
        for (package, name) in self.packages.iter().zip(self.bare_names()) {
            let version = self
                .versions
                .get(name)
                .map_or(String::new(), |version| format!("={version}"));
            words.push(shell_word(&format!("{package}{version}")));
        }
        words.join(" ")
    }

    /// A dry run that prints a line if an installed package would change its version. apt is
    /// checked as it unpacks.
    pub fn upgrades_command(&self) -> Option<String> {
        let names = self.names();
        match self.manager {
            Manager::Apk => Some(format!(
                "apk add --simulate {names} 2>&1 | grep -E '(Up|Down)grading'"
            )),
            Manager::Dnf => Some(format!(
                "dnf install --assumeno {names} 2>&1 | grep -E '^(Up|Down)grading'"
            )),
            Manager::Pacman => Some(format!(
                "pacman -Sp --print-format %n {names} | xargs -r pacman -Qu 2>/dev/null"
            )),
            _ => None,
        }
    }

    pub fn install_command(&self) -> String {
        let names = self.names();
        let flag = |wanted: bool, flag: &'static str| if wanted { flag } else { "" };
        match self.manager {
            Manager::Apt | Manager::Termux => {
                // apt leaves a deleted file of /etc deleted, unless it is told otherwise.
                let may_lack_settings = self.restores_settings
                    || self.restores.iter().any(|file| file.starts_with("/etc/"));
                let flags = [
                    flag(self.removes.is_empty(), " --no-remove"),
                    flag(
                        self.reinstall && may_lack_settings,
                        " -o Dpkg::Options::=--force-confmiss",
                    ),
                    flag(self.reinstall, " --reinstall"),
                ];
                format!(
                    "apt-get install -y{} {}",
                    flags.concat(),
                    self.names_with_versions()
                )
            }
            Manager::Dnf => format!("dnf install -y {names}"),
            Manager::Pacman => format!(
                "pacman -S --noconfirm{} {names}",
                flag(!self.reinstall, " --needed")
            ),
            Manager::Apk if self.reinstall => format!("apk add {names} && apk fix {names}"),
            Manager::Apk => format!("apk add {names}"),
            Manager::Yocto => format!("IMAGE_INSTALL:append = \" {names}\""),
            Manager::Buildroot => self
                .packages
                .iter()
                .map(|option| format!("{option}=y"))
                .collect::<Vec<_>>()
                .join(" "),
        }
    }

    /// Prints the files that a reinstall would write over.
    pub fn list_command(&self) -> Option<String> {
        let lister = match self.manager {
            Manager::Apt | Manager::Termux => "dpkg-query -L",
            Manager::Apk => "apk info -qL",
            _ => return None,
        };
        if !self.reinstall {
            return None;
        }
        Some(format!("{lister} {}", self.names()))
    }

    /// Recommended packages would double an image. The rules name all that a driver needs.
    pub fn dockerfile_command(&self) -> String {
        let lean = "apt-get install -y --no-install-recommends";
        self.command().replace("apt-get install -y", lean)
    }

    /// All of it, as a person would type it.
    pub fn command(&self) -> String {
        let last = self.install_command();
        let commands = [self.refresh_command(), self.mend_command(), Some(&last)];
        let first = if self.finishes_dpkg && self.manager.is_apt() {
            "dpkg --configure -a; "
        } else {
            ""
        };
        first.to_owned()
            + &commands
                .into_iter()
                .flatten()
                .collect::<Vec<_>>()
                .join(" && ")
    }

    /// The same, with the manager free to remove what conflicts. It asks first.
    pub fn replacing_command(&self) -> String {
        let names = self.names();
        match self.manager {
            Manager::Apt | Manager::Termux => {
                format!("apt-get update && apt-get install --reinstall {names}")
            }
            Manager::Dnf => format!("dnf install --allowerasing {names}"),
            Manager::Pacman => format!("pacman -S {names}"),
            _ => Self {
                reinstall: true,
                ..self.clone()
            }
            .install_command(),
        }
    }
}
