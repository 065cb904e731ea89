//! Looks for what a build needs. The compiler is asked for its paths, since no two toolchains agree
//! on them.

use std::collections::BTreeMap;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::search::Searcher;
use super::software;
use crate::elf::{Abi, Defect};
use crate::facts::Software;
use crate::facts::dev::{Compiler, Development, HEADER};
use crate::facts::loader::{Identity, LINK_NAME, LoaderKind, NAMES, SONAME};
use crate::facts::system::System;
use crate::linker::{Binding, Libc, Linker, Process, SymbolCheck};
use crate::packages::{Packages, apt};
use crate::rules::Rules;
use crate::target::{Target, helper};
use crate::tree::Miss;
use crate::{path, text};

const COPY_ROOTS: [&str; 8] = [
    "/usr/local",
    "/opt",
    "/vendor",
    "/system",
    "/usr/lib",
    "/usr/lib64",
    "/usr/include",
    "/home",
];
const STATIC_NAME: &str = "libOpenCL.a";
const MAX_COPIES: usize = 8;

fn below_sysroot(sysroot: &str, path: &str) -> String {
    path.strip_prefix('=')
        .map_or(path.to_owned(), |below| format!("{sysroot}{below}"))
}

fn run_compiler(
    program: &str,
    arguments: &[&str],
    timeout: Duration,
    question: &[&str],
) -> Result<String> {
    let mut command = Command::new(text::to_os(program));
    command.args(arguments).args(question).env("LC_ALL", "C");
    let ended = helper::run(&mut command, timeout, helper::as_text);
    let ended = ended.with_context(|| format!("cannot run the compiler {program}"))?;
    Ok(ended.read? + &ended.complaints)
}

impl Compiler {
    /// `command` may hold arguments, as `CC` does in a Yocto SDK.
    fn ask(command: &str, timeout: Duration) -> Result<Self> {
        let words: Vec<&str> = command.split_whitespace().collect();
        let (program, arguments) = words.split_first().context("--cc is empty")?;

        let triplet = run_compiler(program, arguments, timeout, &["-dumpmachine"])?
            .trim()
            .to_owned();
        if triplet.matches('-').count() < 1 || triplet.contains(char::is_whitespace) {
            bail!("{program} does not answer -dumpmachine as gcc and clang do");
        }
        let preprocessed = run_compiler(
            program,
            arguments,
            timeout,
            &["-E", "-Wp,-v", "-xc", "-o", "/dev/null", "/dev/null"],
        )?;
        let listed = preprocessed
            .lines()
            .skip_while(|line| !line.starts_with("#include <"))
            .skip(1);
        let includes = listed
            .take_while(|line| line.starts_with(' '))
            .map(|line| line.trim().to_owned());
        let directories = run_compiler(program, arguments, timeout, &["-print-search-dirs"])?;
        let libraries = directories
            .lines()
            .find_map(|line| line.strip_prefix("libraries: "))
            .unwrap_or("")
            .trim_start_matches('=');
        let mut library_directories: Vec<String> = libraries
            .split(':')
            .filter(|directory| !directory.is_empty())
            .map(str::to_owned)
            .collect();
        // The linker has directories of its own, such as /usr/local/lib.
        let script = run_compiler(
            program,
            arguments,
            timeout,
            &["-Wl,--verbose", "-nostdlib", "-shared", "-o", "/dev/null"],
        )?;
        let sysroot = run_compiler(program, arguments, timeout, &["-print-sysroot"])?;
        let sysroot = sysroot
            .lines()
            .find(|line| line.starts_with('/'))
            .unwrap_or("")
            .trim_end_matches('/');
        let built_in = script
            .split("SEARCH_DIR(\"")
            .skip(1)
            .filter_map(|rest| rest.split('"').next());

        library_directories.extend(built_in.map(|path| below_sysroot(sysroot, path)));
        Ok(Self {
            command: command.to_owned(),
            triplet,
            include_directories: includes.collect(),
            library_directories,
        })
    }
}

fn usual_directories(leaf: &str, abi: Abi, prefix: Option<&str>) -> Vec<String> {
    let triplet = abi.architecture().map_or("", |known| known.triplet);
    let endings = [
        format!("/{triplet}"),
        if abi.is_64 { "64" } else { "" }.to_owned(),
        String::new(),
    ];
    let prefixes = prefix.into_iter().chain(["/usr/local", "/usr", ""]);
    prefixes
        .flat_map(|prefix| {
            endings
                .iter()
                .map(move |ending| format!("{prefix}/{leaf}{ending}"))
        })
        .collect()
}

fn has_khronos_loader(linker: &Linker, rules: &Rules) -> bool {
    let mut files = linker
        .directories()
        .into_iter()
        .map(|directory| path::join(&directory, SONAME));
    files
        .find_map(|file| Identity::read(linker, rules, &file))
        .is_some_and(|loader| loader.kind == LoaderKind::Khronos)
}

fn judge_library(target: &Target, abi: Abi, file: &str) -> Result<(), Defect> {
    match target.object(file) {
        Ok(object) if object.layout.abi.is_compatible(abi) => Ok(()),
        Ok(object) => Err(Defect::WrongArchitecture {
            found: object.layout.abi,
            expected: abi,
        }),
        // The build's linker, unlike the one at run time, follows a script.
        Err(Defect::LinkerScript) => Ok(()),
        Err(defect) => Err(defect),
    }
}

fn real_directories(target: &Target, directories: Vec<String>) -> Vec<String> {
    text::unique(
        directories
            .iter()
            .filter_map(|directory| target.real(directory)),
    )
}

impl Development {
    pub fn gather(
        target: &Target,
        rules: &Rules,
        system: &System,
        cc: Option<&str>,
        timeout: Duration,
    ) -> Result<Self> {
        let mut usual = target
            .variable("CC")
            .into_iter()
            .chain(["cc", "gcc", "clang"]);
        let compiler = match cc {
            Some(command) => Some(Compiler::ask(command, timeout)?),
            None if target.is_this_process() => {
                usual.find_map(|command| Compiler::ask(command, timeout).ok())
            }
            None => None,
        };
        let own = Linker::of_system(target).facts;
        let abi = match &compiler {
            Some(compiler) => Abi::named(&compiler.triplet).with_context(|| {
                format!(
                    "{} builds for {}, which cldoctor does not know",
                    compiler.command, compiler.triplet
                )
            })?,
            None => own.abi,
        };
        let prefix = system
            .distribution(rules)
            .and_then(|known| known.prefix.as_deref());
        let (includes, libraries) = match &compiler {
            Some(compiler) if target.is_this_process() => (
                compiler.include_directories.clone(),
                compiler.library_directories.clone(),
            ),
            _ => (
                usual_directories("include", abi, prefix),
                usual_directories("lib", abi, prefix),
            ),
        };
        let sees_packages = libraries
            .iter()
            .any(|directory| ["/usr/lib", "/usr/lib64"].contains(&directory.trim_end_matches('/')));

        let include_directories = real_directories(target, includes);
        let library_directories = real_directories(target, libraries);
        let linker = Linker::for_abi(target, abi);
        let packages = Packages::new(target, rules, abi);
        let apt_sources = apt::source_files(target);
        let ports = system
            .distribution(rules)
            .and_then(|known| known.ports_archive.as_deref())
            .map(path::name);
        let header = include_directories
            .iter()
            .map(|directory| path::join(directory, HEADER))
            .find(|file| target.exists(file));
        let mut development = Self {
            compiler,
            abi,
            is_cross: !own.abi.is_compatible(abi),
            is_android: own.libc == Libc::Bionic,
            sees_packages: sees_packages || own.libc == Libc::Bionic,
            header,
            header_elsewhere: Vec::new(),
            pkg_config_file: find_pkg_config(target, &library_directories),
            include_directories,
            library_directories,
            library: None,
            rejected: Vec::new(),
            library_elsewhere: Vec::new(),
            also_link: Vec::new(),
            vendor_libraries: software::vendor_libraries(
                rules,
                &Process::new(&linker, &BTreeMap::new()),
            ),
            has_khronos_loader: has_khronos_loader(&linker, rules),
            package_suffix: packages.suffix(),
            accepts_architecture: packages.accepts_architecture(),
            has_ports_archive: ports.is_some_and(|ports| {
                apt_sources.iter().any(|file| {
                    target
                        .text(file)
                        .is_some_and(|sources| sources.contains(ports))
                })
            }),
            apt_sources,
            unread: Vec::new(),
        };
        development.find_library(target);
        if development.header.is_none() {
            let patterns = [
                "/usr/include",
                "/usr/local/include",
                "/usr/local/*/include",
                "/opt/*/include",
                "/opt/*/*/include",
            ];
            let found = patterns
                .iter()
                .flat_map(|pattern| target.glob(&path::join(pattern, HEADER)));
            development.header_elsewhere = found
                .take(MAX_COPIES)
                .map(|file| path::parent(path::parent(&file)).to_owned())
                .collect();
        }
        if let Some(file) = development
            .library
            .as_ref()
            .or(development.library_elsewhere.first())
        {
            development.also_link = unnamed_dependencies(&linker, rules, &packages, file);
        }
        development.unread = target.unread();
        Ok(development)
    }

    fn find_library(&mut self, target: &Target) {
        let abi = self.abi;

        for directory in &self.library_directories {
            let file = path::join(directory, LINK_NAME);
            match judge_library(target, abi, &file) {
                Ok(()) => return self.library = Some(file),
                Err(Defect::Path { miss: Miss::Absent }) => {}
                Err(defect) => self.rejected.push((file, defect)),
            }
            let archive = path::join(directory, STATIC_NAME);
            if self.damaged_link().is_some() {
                break;
            } else if target.exists(&archive) {
                return self.library = Some(archive);
            }
        }
        let roots: Vec<String> = self
            .library_directories
            .iter()
            .cloned()
            .chain(COPY_ROOTS.map(str::to_owned))
            .collect();
        let mut copies = target.search(&roots, &|name| NAMES.contains(&name)).matches;
        copies.retain(|file| match judge_library(target, abi, file) {
            Err(defect @ Defect::WrongArchitecture { .. })
                if path::name(file) == LINK_NAME && self.rejected.is_empty() =>
            {
                self.rejected.push((file.clone(), defect));
                false
            }
            verdict => verdict.is_ok(),
        });
        copies.sort_by_key(|file| (path::name(file) != LINK_NAME, file.len()));
        copies.truncate(MAX_COPIES);
        self.library_elsewhere = copies;
    }
}

fn find_pkg_config(target: &Target, library_directories: &[String]) -> Option<String> {
    let listed = ["PKG_CONFIG_PATH", "PKG_CONFIG_LIBDIR"]
        .iter()
        .filter_map(|name| target.variable(name));
    let mut directories: Vec<String> = listed
        .flat_map(|list| list.split(':'))
        .map(str::to_owned)
        .collect();
    let usual = library_directories
        .iter()
        .map(String::as_str)
        .chain(["/usr/local/share", "/usr/share"]);
    directories.extend(usual.map(|directory| path::join(directory, "pkgconfig")));
    directories
        .iter()
        .map(|directory| path::join(directory, "OpenCL.pc"))
        .find(|file| target.exists(file))
}

/// The linker refuses a library with undefined symbols unless their provider is on its command
/// line.
fn unnamed_dependencies(
    linker: &Linker,
    rules: &Rules,
    packages: &Packages,
    file: &str,
) -> Vec<String> {
    if linker.facts.interpreter.is_none() && linker.facts.libc != Libc::Bionic {
        return Vec::new();
    }
    let search = Searcher::new(linker, rules, packages);
    let software = search.follow(|stand_ins: &BTreeMap<String, String>| {
        // Any directory is open to the build's linker, whatever a namespace would say at run time.
        let stand_ins: BTreeMap<String, String> = stand_ins
            .clone()
            .into_iter()
            .chain([(file.to_owned(), file.to_owned())])
            .collect();
        let mut process = Process::new(linker, &stand_ins);
        process.start_plain();
        let mut software = Software::default();
        software.loader.closure = process.dlopen(file, None, Binding::Now, SymbolCheck::Usual);
        Ok(software)
    });
    text::unique(
        software
            .into_iter()
            .flat_map(|software| software.search.symbol_providers.into_values()),
    )
}
