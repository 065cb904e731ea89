//! Advice for builds: the development packages, another architecture's too, and the flags that
//! link. No vendor SDK is needed to build, which people seldom expect.

use super::Advisor;
use crate::elf::Abi;
use crate::facts::dev::Development;
use crate::finding::{Fix, Place, Step};
use crate::packages::commands::{add_architecture, add_ports_archive, ports_source};
use crate::path;
use crate::text::{self, shell_word};

/// What is known of the compiler and its target.
#[derive(Clone, Copy, Default)]
pub struct Toolchain<'t> {
    pub abi: Option<Abi>,
    pub is_cross: bool,
    /// Nothing for a paste.
    pub examined: Option<&'t Development>,
    /// Starts a directory in a flag: `=` stands for the compiler's `--sysroot`.
    pub sysroot: &'static str,
}

impl Toolchain<'_> {
    /// " for aarch64".
    pub fn for_abi(self) -> String {
        self.abi.map_or(String::new(), |abi| format!(" for {abi}"))
    }

    /// The flags that link `file`, after the libraries that it uses and does not name.
    pub fn link_flags(self, file: &str, others: &[String]) -> String {
        let files = || others.iter().map(String::as_str).chain([file]);
        let searched = match self.examined {
            Some(found) if found.damaged_link().is_none() => &found.library_directories[..],
            _ => &[],
        };
        let placed = [file]
            .into_iter()
            .chain(files())
            .filter(|file| file.contains('/'));
        let directories = text::unique(
            placed
                .map(path::parent)
                .filter(|directory| searched.iter().all(|known| known != directory)),
        );
        let mut flags: Vec<String> = directories
            .iter()
            .map(|directory| format!("-L{}{directory}", self.sysroot))
            .collect();
        for name in files().map(path::name) {
            let short = name
                .strip_prefix("lib")
                .and_then(|name| name.strip_suffix(".so"));
            flags.push(short.map_or(format!("-l:{name}"), |short| format!("-l{short}")));
        }
        flags
            .iter()
            .map(|flag| shell_word(flag))
            .collect::<Vec<_>>()
            .join(" ")
    }
}

impl Advisor<'_> {
    /// What has to be done before another architecture's packages can be installed.
    fn enable_architecture(&self, toolchain: Toolchain, architecture: &str) -> Vec<Step> {
        let release = self.releases.first().unwrap_or(&"RELEASE");
        let mut steps = Vec::new();
        if let Some(found) = toolchain.examined {
            let ports = self
                .distribution
                .and_then(|known| known.ports_archive.as_ref());
            match ports {
                Some(_) if found.has_ports_archive && found.accepts_architecture => return steps,
                None if found.accepts_architecture => return steps,
                Some(archive) if !found.has_ports_archive => {
                    let commands =
                        add_ports_archive(archive, architecture, release, &found.apt_sources);
                    steps.extend(
                        commands
                            .into_iter()
                            .map(|command| Step::command(Place::Target, command)),
                    );
                }
                _ => {}
            }
        } else {
            // A paste that looks like Debian's may come from a derivative.
            let own = self.distribution.map(|known| &known.id);
            for known in self
                .rules
                .distributions
                .iter()
                .filter(|known| [Some(&known.id), known.like.as_ref()].contains(&own))
            {
                let Some(archive) = &known.ports_archive else {
                    continue;
                };
                let source = ports_source(archive, architecture, release);
                let limit = "limit the present sources to amd64 and i386, and add";
                let lines = [
                    format!("On {} only, or apt-get update fails: {limit}", known.name),
                    source,
                ];
                steps.extend(lines.map(|line| Step::words(Place::Target, line)));
            }
        }
        steps.push(Step::command(Place::Target, add_architecture(architecture)));
        steps
    }

    /// The headers and the link name: the vendor's package if there is one, else the
    /// distribution's.
    pub fn development_packages(&self, toolchain: Toolchain) -> Option<Fix> {
        let architecture = match toolchain.examined {
            Some(found) if !found.sees_packages => return None,
            Some(found) => found.package_suffix.strip_prefix(':'),
            None if toolchain.is_cross => Some(toolchain.abi?.architecture()?.debian),
            None => None,
        };
        // The vendor that a paste of a cross build names is the board's, not that of the machine
        // that builds.
        let is_elsewhere = toolchain.is_cross && self.is_from_paste();
        let builder = &Self {
            stacks: if is_elsewhere {
                Vec::new()
            } else {
                self.stacks.clone()
            },
            ..self.clone()
        };
        if let Some(fix) = builder.vendor_development() {
            return Some(fix);
        } else if toolchain.is_cross
            && (architecture.is_none() || !self.manager()?.has_debian_names())
        {
            return None;
        }
        let suffix = architecture.map_or(String::new(), |name| format!(":{name}"));
        let known = self.distribution?;
        let has_khronos = toolchain
            .examined
            .is_some_and(|found| found.has_khronos_loader)
            && !known.khronos_development.is_empty();
        let names = if has_khronos {
            &known.khronos_development
        } else {
            &known.development
        }
        .iter()
        .map(|name| format!("{name}{suffix}"));
        let what = format!(
            "Install the distribution's loader and headers{}. No vendor SDK is needed.",
            toolchain.for_abi()
        );
        let mut fix = builder.install(&what, names)?;
        let first = architecture
            .map(|name| self.enable_architecture(toolchain, name))
            .unwrap_or_default();
        fix = fix.manual_unless(first.is_empty());
        fix.steps.splice(0..0, first);
        Some(fix)
    }
}
