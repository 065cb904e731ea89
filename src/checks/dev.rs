//! Whether OpenCL programs can be compiled and linked.

use super::install::{self, Installer};
use crate::examined::TargetKind;
use crate::facts::dev::Development;
use crate::facts::loader::LINK_NAME;
use crate::facts::system::System;
use crate::finding::{
    Action, Diagnosis, Finding, Fix, Kind, Manager, Place, Severity, Stage, StageName, Status, Step, Topic,
};
use crate::path;
use crate::rules::Rules;
use crate::text::{self, shell_word};

pub const COMPILER_MISSING: Kind = Kind {
    id: "compiler-missing",
    stage: StageName::Compiler,
    title: "There is no C compiler",
    explanation: "None of $CC, cc, gcc and clang could be run. Name one with --cc, or examine a sysroot with --root.",
};

pub const HEADERS_MISSING: Kind = Kind {
    id: "headers-missing",
    stage: StageName::Headers,
    title: "The compiler does not find CL/cl.h",
    explanation: "The headers are Khronos's, and the same for every vendor and architecture. No SDK is needed for them.",
};

pub const LIBRARY_MISSING: Kind = Kind {
    id: "link-library-missing",
    stage: StageName::Library,
    title: "The linker cannot find -lOpenCL",
    explanation: "-lOpenCL needs a file named exactly libOpenCL.so, for the target's architecture, on the linker's path. Any \
        loader will do, because the board's own takes its place at run time, so no vendor SDK is needed. Programs that \
        open OpenCL at run time, such as those built on Arm Compute Library, need no -lOpenCL at all.",
};

pub const UNNAMED_DEPENDENCY: Kind = Kind {
    id: "link-needs-library",
    stage: StageName::Library,
    title: "The link needs another library before -lOpenCL",
    explanation: "The vendor's libOpenCL uses symbols of a library that it does not name, as on Exynos phones, so the linker \
        reports undefined references until that library is on its command line.",
};

pub const PKG_CONFIG_MISSING: Kind = Kind {
    id: "pkg-config-missing",
    stage: StageName::PkgConfig,
    title: "There is no OpenCL.pc",
    explanation: "Only builds that ask pkg-config for OpenCL, as Meson's do, need this file. CMake and plain -lOpenCL do not.",
};

/// sed scripts for apt's two formats. They leave alone a source that names its architectures, so they can run twice.
const LIMIT_LINES: &str =
    r"/^[^#]*arch=/b; s/^\s*deb\s+\[/deb [arch=amd64,i386 /; t; s/^\s*deb\s+/deb [arch=amd64,i386] /";
const LIMIT_STANZAS: &str = r":a; $!{N; /\n$/!ba}; /^Architectures:/IM!s/^Types:/Architectures: amd64 i386\n&/IM";

/// What enabling another architecture takes before its packages can be installed.
pub fn enable_architecture(
    installer: &Installer,
    system: &System,
    architecture: &str,
    sources: &[String],
) -> Vec<Step> {
    let mut commands = Vec::new();
    let on_main_archive = ["amd64", "i386"].contains(&architecture);
    if let Some(known) = installer.distribution.filter(|_| !on_main_archive && !sources.is_empty())
        && let Some(archive) = &known.ports_archive
    {
        // The main archive lacks this architecture, and `apt-get update` fails unless it is told so.
        for file in sources {
            let edit = if file.ends_with(".sources") { LIMIT_STANZAS } else { LIMIT_LINES };
            let (file, saved) = (shell_word(file), shell_word(&format!("{file}.save")));
            commands.push(format!("[ -e {saved} ] || cp {file} {saved}; sed -E -i {} {file}", shell_word(edit)));
        }
        let release = system.release_names(known).first().copied().unwrap_or("RELEASE");
        let lines = ["", "-updates"]
            .map(|pocket| shell_word(&format!("deb [arch={architecture}] {archive} {release}{pocket} main universe")));
        commands.push(format!(
            "printf '%s\\n' {} > /etc/apt/sources.list.d/ports-{}.list",
            lines.join(" "),
            shell_word(architecture)
        ));
    }
    commands.push(format!("dpkg --add-architecture {}", shell_word(architecture)));
    commands.into_iter().map(|command| Step::new(Place::Target, command)).collect()
}

struct Advisor<'a> {
    development: &'a Development,
    system: &'a System,
    installer: Installer<'a>,
    /// Starts a directory in a flag: `=` stands for the compiler's `--sysroot`.
    sysroot: &'static str,
}

impl Advisor<'_> {
    fn packages(&self) -> Option<Fix> {
        let (development, installer) = (self.development, &self.installer);
        if !development.sees_packages {
            return None;
        }
        if let Some(rule) =
            installer.stacks.iter().filter_map(|stack| installer.rule(stack)).find(|rule| !rule.development.is_empty())
        {
            return installer.by_rule(
                rule,
                "Install the vendor's development package.",
                install::names(&rule.development),
            );
        }
        if development.is_cross && (installer.manager() != Some(Manager::Apt) || development.package_suffix.is_empty())
        {
            return None;
        }
        let names = installer
            .distribution?
            .development
            .iter()
            .map(|name| format!("{name}{}", development.package_suffix))
            .collect();
        let mut fix = installer.fix(
            &format!("Install the distribution's loader and headers for {}. No vendor SDK is needed.", development.abi),
            names,
            |_| (),
        )?;
        let lacks_ports = !development.has_ports_archive && installer.distribution?.ports_archive.is_some();
        if let Some(architecture) =
            development.package_suffix.strip_prefix(':').filter(|_| !development.accepts_architecture || lacks_ports)
        {
            fix.steps.splice(
                0..0,
                enable_architecture(
                    installer,
                    self.system,
                    architecture,
                    if lacks_ports { &development.apt_sources } else { &[] },
                ),
            );
            fix.automatic = false;
        }
        Some(fix)
    }

    /// The flags that link `file`, with what it uses and does not name.
    fn link_flags(&self, file: &str) -> Step {
        let others = &self.development.also_link;
        let is_searched = |directory: &&str| {
            self.development.damaged_link().is_none()
                && self.development.library_directories.iter().any(|known| known == directory)
        };
        let directories = text::unique(
            std::iter::once(file)
                .chain(others.iter().map(String::as_str))
                .map(path::parent)
                .filter(|directory| !is_searched(directory)),
        );
        let flag = |file: &str| match path::name(file).strip_prefix("lib").and_then(|name| name.strip_suffix(".so")) {
            Some(name) => shell_word(&format!("-l{name}")),
            None => shell_word(&format!("-l:{}", path::name(file))),
        };
        let flags = directories
            .iter()
            .map(|directory| shell_word(&format!("-L{}{directory}", self.sysroot)))
            .chain(others.iter().map(|other| flag(other)))
            .chain([flag(file)]);
        Step::new(Place::Launch, flags.collect::<Vec<_>>().join(" "))
    }

    fn headers(&self) -> Option<Finding> {
        let development = self.development;
        let finding = HEADERS_MISSING
            .finding("CL/cl.h", "the OpenCL headers are not on the compiler's path")
            .symptom("CL/cl.h: No such file or directory");
        let by_flag = development.header_elsewhere.first().map(|directory| {
            // -idirafter, so that the host's other headers do not come before the target's.
            let flag = if development.is_cross { "-idirafter " } else { "-I" };
            Fix::manual(
                "Use the copy that is there: add to the compiler's flags.",
                [Step::new(Place::Launch, format!("{flag}{}", shell_word(&format!("{}{directory}", self.sysroot))))],
            )
        });
        let fallback = (self.packages().is_none() && by_flag.is_none())
            .then(|| Fix::advice("Install the OpenCL headers, or copy them from KhronosGroup/OpenCL-Headers."));
        development.header.is_none().then(|| {
            finding
                .evidence("sought in", development.include_directories.join(", "))
                .fixes(self.packages())
                .fixes(by_flag)
                .fixes(fallback)
        })
    }

    fn library(&self) -> Option<Finding> {
        let development = self.development;
        if let Some(file) = &development.library {
            let summary =
                format!("{file} uses symbols of {}, without naming it", text::and_list(&development.also_link));
            let finding = UNNAMED_DEPENDENCY
                .finding(file, summary)
                .symptom("undefined reference")
                .fix(Fix::manual("Link with:", [self.link_flags(file)]));
            return (!development.also_link.is_empty()).then_some(finding);
        }
        let summary = match development.damaged_link() {
            Some(file) => format!("the linker stops at {file}, which is damaged"),
            None => format!("there is no {LINK_NAME} for {} on the linker's path", development.abi),
        };
        let mut finding = LIBRARY_MISSING
            .finding(LINK_NAME, summary)
            .symptom(if development.damaged_link().is_some() {
                "file format not recognized"
            } else {
                "ld: cannot find -lOpenCL"
            })
            .evidence("sought in", development.library_directories.join(", "));
        finding = development
            .rejected
            .iter()
            .fold(finding, |finding, (file, defect)| finding.evidence("disk", format!("{file} {defect}")));
        let copy = development.library_elsewhere.first();
        let by_flags = copy.map(|file| Fix::manual(format!("Use {file}: link with"), [self.link_flags(file)]));
        let is_searched =
            |file: &&String| development.library_directories.iter().any(|directory| directory == path::parent(file));
        let by_link = copy.filter(is_searched).map(|file| {
            let link = development.damaged_link().map_or(path::join(path::parent(file), LINK_NAME), str::to_owned);
            let to = if path::parent(&link) == path::parent(file) { path::name(file) } else { file }.to_owned();
            let replaces = development.rejected.iter().any(|(rejected, _)| *rejected == link);
            Fix::automatic("Point the link name at the library.", [Action::Link { link, to, replaces }])
        });
        let by_copying = copy.is_none().then(|| Fix::advice("Copy the board's libOpenCL.so.1 to a directory here, name it libOpenCL.so, and give that directory to -L."));
        // A package would not take the damaged file away.
        let by_packages = match development.damaged_link() {
            Some(file) if by_link.is_none() => {
                Some(Fix::automatic("Move the damaged file away, and check again.", [Action::set_aside(file)]))
            }
            Some(_) => None,
            None => self.packages(),
        };
        let mut fixes: Vec<Fix> = [by_packages, by_link, by_flags, by_copying].into_iter().flatten().collect();
        // A copy that is there already beats enabling an architecture.
        if copy.is_some_and(|file| path::name(file) == LINK_NAME) {
            fixes.sort_by_key(|fix| fix.steps.first().is_none_or(|step| step.place != Place::Launch));
        }
        Some(finding.fixes(fixes).fix(Fix::advice("A program that opens OpenCL at run time, as Arm Compute Library does, needs no -lOpenCL: leave the flag out.")))
    }
}

pub fn diagnose(development: &Development, system: &System, rules: &Rules, target: (TargetKind, &str)) -> Diagnosis {
    let stacks = rules
        .stacks
        .iter()
        .filter(|stack| development.vendor_libraries.iter().any(|name| stack.is_linked_by(name)))
        .collect();
    // A phone builds for itself, in Termux.
    let sysroot = if target.0 == TargetKind::Root && !development.is_android { "=" } else { "" };
    let advisor = Advisor { development, system, installer: Installer::new(rules, system, stacks), sysroot };
    let mut findings: Vec<Finding> = [advisor.library(), advisor.headers()].into_iter().flatten().collect();
    let lacks_compiler = development.compiler.is_none() && target.0 == TargetKind::Running;
    if lacks_compiler {
        let packages = advisor.installer.distribution.map(|known| install::names(&known.compiler)).unwrap_or_default();
        findings.insert(
            0,
            COMPILER_MISSING
                .finding("cc", "no C compiler is installed")
                .fixes(advisor.installer.fix("Install one.", packages, |_| ()))
                .fix(Fix::advice("Install gcc or clang, or build on another machine with a cross compiler.")),
        );
    }
    if development.pkg_config_file.is_none() {
        findings.push(
            PKG_CONFIG_MISSING
                .finding("OpenCL.pc", "there is no OpenCL.pc, which only builds that ask pkg-config need")
                .severity(Severity::Note),
        );
    }
    let stage = |name: StageName, found: Option<String>, absent: Status| match found {
        Some(detail) if findings.iter().all(|finding| finding.kind.stage != name) => {
            Stage::new(name, Status::Passed, [detail])
        }
        found => Stage::new(name, absent, [found.unwrap_or_else(|| "not found".to_owned())]),
    };
    let compiler = development.compiler.as_ref().map(|compiler| format!("{} ({})", compiler.command, compiler.triplet));
    let stages = vec![
        match compiler {
            None if !lacks_compiler => {
                Stage::new(StageName::Compiler, Status::NotChecked, ["none named with --cc".to_owned()])
            }
            _ => stage(StageName::Compiler, compiler, Status::Failed),
        },
        stage(StageName::Headers, development.header.clone(), Status::Failed),
        stage(StageName::Library, development.library.clone(), Status::Failed),
        stage(StageName::PkgConfig, development.pkg_config_file.clone(), Status::NotChecked),
    ];
    let parts = [
        system.describe(rules),
        super::context::describe_target(target.0, target.1),
        Some(format!("building for {}", development.abi)),
    ];
    let on_target = match target.0 {
        TargetKind::Running => "as root",
        TargetKind::Image => "in the image, as root",
        TargetKind::Container => "in the container, as root",
        TargetKind::Root | TargetKind::Process => "on that system, as root",
    };
    let diagnosis = Diagnosis::new(
        Topic::Development,
        &parts.into_iter().flatten().collect::<Vec<_>>().join(", "),
        stages,
        findings,
        false,
    );
    Diagnosis { on_target, ..diagnosis }
}
