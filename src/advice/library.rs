//! The fixes for a library that is missing, unusable or hidden, best first. The smallest change
//! that restores what the vendor shipped comes first.

use super::Advisor;
use crate::elf::Defect;
use crate::facts::search::{Candidate, LibrarySearch};
use crate::finding::{Action, Effect, Fix, Place, Step};
use crate::linker::{Attempt, Libc, Library, Via};
use crate::path;
use crate::text::{self, shell_word};
use crate::tree::Miss;

const CONF_FILE: &str = "/etc/ld.so.conf.d/cldoctor.conf";
pub const PRELOAD: &str = "LD_PRELOAD";
pub const LIBRARY_PATH: &str = "LD_LIBRARY_PATH";

/// A directory that is private for a reason, such as a home, stays so.
pub fn make_readable(at: &str) -> Fix {
    let action = Action::MakeReadable {
        path: at.to_owned(),
    };
    if action.is_safe() {
        return Fix::proposed("Let everyone read it.", [action]);
    }
    Fix::advice(format!(
        "Move what is needed out of {at}, to a place such as /usr/local/lib that everyone can read."
    ))
}

/// `ldconfig` files a library under its soname, and looks only at names that start with `lib`.
fn is_indexed_as(copy: &Candidate, name: &str) -> bool {
    path::name(&copy.path).starts_with("lib")
        && copy.soname.as_deref().unwrap_or(path::name(&copy.path)) == name
}

fn registers_directory(fix: &Fix) -> bool {
    fix.actions()
        .any(|action| matches!(action, Action::AppendLine { .. }))
}

fn append_line(file: &str, line: &str) -> Action {
    Action::AppendLine {
        file: file.to_owned(),
        line: line.to_owned(),
    }
}

fn with_caution(copy: &Candidate, hides: &str, fix: Fix) -> Fix {
    if copy.shadows.is_empty() || !registers_directory(&fix) {
        fix
    } else {
        fix.followed_by(hides).into_manual()
    }
}

impl<'a> Advisor<'a> {
    /// What the search of the disk found for a name.
    pub fn library_search(&self, name: &str) -> Option<&'a LibrarySearch> {
        self.search()?.missing.get(name)
    }

    /// There is a file or a package to start from.
    pub fn has_lead(&self, library: &Library) -> bool {
        library.stand_in.is_some()
            || self
                .library_search(&library.name)
                .is_some_and(|library_search| library_search.owner.is_some())
    }

    pub(super) fn library_path(&self) -> impl Iterator<Item = &'a str> {
        self.variable(LIBRARY_PATH)
            .unwrap_or("")
            .split(':')
            .filter(|part| !part.is_empty())
    }

    pub fn search_first(&self, directory: &str) -> Step {
        Step::export(
            LIBRARY_PATH,
            &text::unique([directory].into_iter().chain(self.library_path())).join(":"),
        )
    }

    /// Takes a directory off `LD_LIBRARY_PATH`, if that leads to the file and to nothing else that
    /// is needed.
    pub fn stop_searching(&self, file: &str) -> Option<Step> {
        let libraries = self
            .facts?
            .software
            .closures()
            .flat_map(|closure| &closure.libraries);
        let mut found = libraries
            .filter(|library| library.via == Some(Via::LibraryPath))
            .filter_map(Library::file);
        if found.any(|other| other != file && path::parent(other) == path::parent(file)) {
            return None;
        }
        let value = self.variable(LIBRARY_PATH)?;
        let kept: Vec<&str> = value
            .split(':')
            .filter(|part| part.trim_end_matches('/') != path::parent(file))
            .collect();
        match kept.join(":").as_str() {
            rest if rest == value => None,
            "" => Some(Step::unset(LIBRARY_PATH)),
            rest => Some(Step::export(LIBRARY_PATH, rest)),
        }
    }

    pub fn stop_preloading(&self, file: &str) -> Option<Step> {
        let names = self
            .variable(PRELOAD)?
            .split([':', ' '])
            .filter(|name| !name.is_empty());
        let (own, kept): (Vec<&str>, _) =
            names.partition(|name| path::name(name) == path::name(file));
        own.first()?;
        Some(if kept.is_empty() {
            Step::unset(PRELOAD)
        } else {
            Step::export(PRELOAD, &kept.join(":"))
        })
    }

    /// For a library that hides a better copy of itself.
    pub fn unhide(&self, old: &str, newer: &str) -> impl Iterator<Item = Fix> {
        let by_path = self
            .stop_searching(old)
            .map(|step| Fix::manual("Stop searching the old copy's directory.", [step]));
        let preload = Fix::manual("Load the newer copy first.", [Step::export(PRELOAD, newer)]);
        let remove = Fix::manual(
            "Rename the old copy, so that it is not used.",
            self.then_ldconfig(vec![Action::set_aside(old)]),
        );
        // A phone's own files cannot be changed.
        let last = match self.facts.filter(|_| self.phone.is_some()) {
            Some(facts) => facts
                .software
                .drivers
                .first()
                .and_then(|driver| self.copy_driver(driver)),
            None => Some(remove),
        };
        by_path.into_iter().chain([preload]).chain(last)
    }

    fn can_run_ldconfig(&self) -> bool {
        self.facts
            .is_some_and(|facts| facts.linker.libc == Libc::Glibc && facts.system.has_ldconfig)
    }

    pub fn then_ldconfig(&self, mut actions: Vec<Action>) -> Vec<Action> {
        if self.can_run_ldconfig() {
            actions.push(Action::Ldconfig);
        }
        actions
    }

    /// A link with the right name, beside the file if the linker looks there, else in a default
    /// directory.
    fn link(&self, library: &Library, copy: &Candidate) -> Option<Fix> {
        let home = path::parent(&copy.path);
        let is_same = |a: &str, b: &str| path::without_usr(a) == path::without_usr(b);
        let is_searched =
            |tried: &Attempt| tried.via != Via::Cache && is_same(path::parent(&tried.path), home);
        let (link, to) = if library.name.contains('/') {
            (library.name.clone(), copy.path.as_str())
        } else if library.tried.iter().any(is_searched) {
            (path::join(home, &library.name), path::name(&copy.path))
        } else {
            (
                path::join(self.search()?.library_directory.as_ref()?, &library.name),
                copy.path.as_str(),
            )
        };
        let replaces = library
            .rejected()
            .is_some_and(|(attempt, _)| is_same(&attempt.path, &link));
        let description = format!("Link {} to {}.", path::name(&library.name), copy.path);
        Some(Fix::proposed(
            description,
            [Action::Link {
                link,
                to: to.to_owned(),
                replaces,
            }],
        ))
    }

    /// Without the same soname, the ABI is shown by use: with this file standing in, every symbol
    /// was found.
    fn link_twin(&self, library: &Library, twin: &Candidate) -> Option<Fix> {
        let binds = self.facts?.software.closures().all(|closure| {
            let uses_it = closure
                .libraries
                .iter()
                .any(|other| other.stand_in.as_ref() == Some(&twin.path));
            let lacks_version = closure
                .version_problems
                .iter()
                .any(|problem| problem.provider == twin.path);
            !uses_it || closure.undefined.is_empty() && !lacks_version
        });
        if binds || twin.soname.as_deref() == Some(path::name(&library.name)) {
            self.link(library, twin)
        } else {
            None
        }
    }

    /// What makes the linker search a copy's directory for every program, where that can be done.
    fn add_directory(&self, library: &Library, copy: &Candidate) -> Option<Vec<Action>> {
        let facts = self.facts?;
        let directory = path::parent(&copy.path);

        if library.name.contains('/') || copy.is_configured || !Action::can_list(directory) {
            return None;
        }
        if let Some(file) = &facts.linker.path_file {
            // musl's file replaces the defaults, so a new one must list them too.
            let exists = library
                .tried
                .iter()
                .any(|attempt| attempt.via == Via::PathFile);
            let defaults = if exists {
                &[][..]
            } else {
                &facts.linker.default_directories
            };
            return Some(
                defaults
                    .iter()
                    .map(String::as_str)
                    .chain([directory])
                    .map(|line| append_line(file, line))
                    .collect(),
            );
        }
        let can_index = self.can_run_ldconfig() && facts.software.search.reads_conf_directory;
        if can_index && is_indexed_as(copy, &library.name) {
            Some(vec![append_line(CONF_FILE, directory), Action::Ldconfig])
        } else {
            None
        }
    }

    /// For a copy in a directory that the linker does not know.
    fn use_copy(&self, library: &Library, copy: &Candidate) -> Vec<Fix> {
        let directory = path::parent(&copy.path);
        let lasting = match self.add_directory(library, copy) {
            Some(actions) => Some(Fix::proposed(
                format!("Register {directory} with the linker."),
                actions,
            )),
            None => self.link(library, copy),
        };
        let hides = format!(
            "It would also hide the system's {} from every program.",
            text::and_list(&copy.shadows)
        );

        let mut fixes = Vec::from_iter(lasting.map(|fix| with_caution(copy, &hides, fix)));
        // The linker takes these for separators and variables.
        if !library.name.contains('/') && !directory.contains([':', ';', '$']) {
            let alone = Fix::manual(
                format!("Let only this program search {directory}."),
                [self.search_first(directory)],
            );
            let is_harmless = (copy.root_owned || copy.is_configured) && copy.shadows.is_empty();
            fixes.insert(if is_harmless { fixes.len() } else { 0 }, alone);
        }
        fixes
    }

    /// The file is in place, and only the cache or a link is lost.
    fn relink(&self, library: &Library, library_search: &LibrarySearch) -> Option<Fix> {
        let name = path::name(&library.name);
        let unlinked = library_search
            .twin
            .as_ref()
            .filter(|twin| twin.soname.as_deref() == Some(name) && twin.is_configured);
        let file = library_search.copies.first().or(unlinked)?;
        if file.is_configured && self.can_run_ldconfig() && is_indexed_as(file, &library.name) {
            let link = if library_search.copies.is_empty() {
                Some(Effect::Replaced.on(&path::join(path::parent(&file.path), name)))
            } else {
                None
            };
            let fix = Fix::proposed("Rebuild the linker's cache and links.", [Action::Ldconfig]);
            return Some(
                fix.touching([Effect::Exposed.on(&file.path)])
                    .touching(link),
            );
        }
        self.link_twin(library, unlinked?)
    }

    /// A package that is known to have the library.
    fn confirmed_package(&self, name: &str, library_search: &LibrarySearch) -> Option<Fix> {
        let provider = &library_search.provider;
        if let (Some(needed), Some(minimum)) = (&provider.fitting, &provider.minimum) {
            let dependent = provider.dependent.as_deref().unwrap_or("the driver");
            let doubt = match &provider.offered {
                Some(offered) => format!("apt has only {offered}"),
                None => "The distribution's may be older".to_owned(),
            };
            return Some(Fix::advice(format!(
                "{dependent} needs {needed} {minimum} or later. {doubt}. Take {needed} from the \
                same release as {dependent}, and install both with `dpkg -i`."
            )));
        }
        let mut fix = self.vendor_library(name);
        if provider.fitting.is_some() {
            fix = fix.or_else(|| self.unmet_dependencies(provider));
        }
        fix = fix.or_else(|| self.general_library(name));
        if provider.is_listed == Some(true) {
            fix = fix.or_else(|| self.by_debian_naming(provider));
        }
        fix
    }

    fn last_resort(&self, name: &str, library_search: &LibrarySearch) -> Fix {
        if let Some(fix) = self
            .unmet_dependencies(&library_search.provider)
            .or_else(|| self.by_debian_naming(&library_search.provider))
        {
            return fix;
        } else if let Some(command) = self
            .manager()
            .and_then(|manager| manager.install_by_soname(name, self.is_64))
        {
            return Fix::command(
                "If a package has this library, install it.",
                Place::Target,
                command,
            );
        }
        let mut sentences = vec!["Ask the supplier of the file for the missing library."];
        if self.is_from_paste() {
            sentences
                .push("If it is on disk, add its directory to /etc/ld.so.conf.d and run ldconfig.");
        } else {
            sentences.extend(self.manager().and_then(|manager| manager.how_to_search()));
        }
        Fix::advice(sentences.join(" "))
    }

    /// The fixes for a library that is not found, in this order:
    /// 1. rebuild the cache or the link, and reinstall the package that lost the file;
    /// 2. use a copy that lies with `requester`, the file that needs it, since one vendor shipped
    ///    both;
    /// 3. install a package that is known to have it;
    /// 4. use a copy from anywhere else, or link a file of the same ABI;
    /// 5. guess a package, or say whom to ask.
    pub fn for_missing(&self, library: &Library, requester: Option<&str>) -> Vec<Fix> {
        let name = path::name(&library.name);
        let no_lead = LibrarySearch::default();
        let library_search = self.library_search(&library.name).unwrap_or(&no_lead);
        let mut fixes = Vec::from_iter(self.relink(library, library_search));
        fixes.extend(
            library_search
                .owner
                .as_ref()
                .and_then(|owner| self.reinstall(owner)),
        );
        if fixes.is_empty() {
            fixes.extend(self.confirmed_package(name, library_search));
            if let Some(copy) = library_search.copies.first() {
                let tree = |file: &str| file.split('/').take(3).collect::<String>();
                let is_vendors_own =
                    copy.is_configured || requester.map(tree) == Some(tree(&copy.path));
                let position = if is_vendors_own { 0 } else { fixes.len() };
                fixes.splice(position..position, self.use_copy(library, copy));
            } else if let Some(twin) = &library_search.twin {
                fixes.extend(self.link_twin(library, twin));
            }
        }
        if fixes.is_empty() {
            fixes.push(self.last_resort(name, library_search));
            // A phone has no ld.so.conf, so the file's own search path is the only place for it.
            let mut own = library
                .tried
                .iter()
                .filter(|attempt| attempt.via == Via::Runpath && self.phone.is_some());
            if let Some(attempt) = own.next() {
                let how = format!(
                    "Copy it from this device's /vendor, /system or /apex into {}.",
                    path::parent(&attempt.path)
                );
                fixes.insert(0, Fix::advice(how));
            }
        }
        fixes
    }

    /// A fix that needs no package manager, for a library that the package manager itself lacks.
    pub(super) fn without_packages(&self, library: &Library) -> Option<Fix> {
        let bare = Self {
            distribution: None,
            ..self.clone()
        };
        let fixes = match library.rejected() {
            Some((attempt, defect)) => bare.for_unusable(library, attempt, defect),
            None => bare.for_missing(library, None),
        };
        fixes.into_iter().find(|fix| fix.actions().next().is_some())
    }

    fn link_again(&self, file: &str, to: &str) -> Fix {
        let link = Action::Link {
            link: file.to_owned(),
            to: to.to_owned(),
            replaces: true,
        };
        Fix::proposed("Make it a link again.", self.then_ldconfig(vec![link]))
    }

    pub fn for_unusable(&self, library: &Library, attempt: &Attempt, defect: &Defect) -> Vec<Fix> {
        let file = attempt.path.as_str();
        let library_search = self.library_search(&library.name);
        let reinstall = library_search
            .and_then(|library_search| self.reinstall(library_search.owner.as_ref()?));

        match defect {
            Defect::FlattenedLink { to } => match library_search
                .and_then(|library_search| Some(library_search.twin.as_ref()?.path.as_str()))
            {
                // The text may name another flattened link, so the new one goes straight to the
                // file.
                Some(twin) => {
                    let is_beside =
                        path::parent(twin) == path::parent(file) || path::name(twin) == to;
                    [self.link_again(file, if is_beside { path::name(twin) } else { twin })]
                        .into_iter()
                        .chain(reinstall)
                        .collect()
                }
                None => reinstall
                    .into_iter()
                    .chain([self.link_again(file, to).into_manual()])
                    .collect(),
            },
            Defect::Path {
                miss: Miss::Denied { at },
            } => vec![make_readable(at)],
            Defect::Path {
                miss: Miss::Dangling { .. } | Miss::LinkLoop,
            } => self.for_missing(library, None),
            Defect::NoexecMount { mount } => {
                let how = "Mount it without noexec, and change its line in /etc/fstab or the \
                    container's options; or move the library.";
                vec![Fix::command(
                    how,
                    self.kernel_place(),
                    format!("mount -o remount,exec {}", shell_word(mount)),
                )]
            }
            Defect::ExecutableStack => {
                let clear = "Clear the flag, which most libraries have by mistake. It changes \
                    the vendor's file, so keep a copy.";
                let allow = "Allow an executable stack only for this program (glibc 2.42, and \
                    2.41 with updates).";
                vec![
                    Fix::command(
                        clear,
                        Place::Target,
                        format!("patchelf --clear-execstack {}", shell_word(file)),
                    ),
                    Fix::manual(
                        allow,
                        [Step::export("GLIBC_TUNABLES", "glibc.rtld.execstack=2")],
                    ),
                ]
            }
            Defect::PageAlignment { .. } => vec![Fix::advice(
                "Boot a kernel with 4K pages, or get a build of the library linked with -z \
                max-page-size=65536.",
            )],
            _ => reinstall.map_or_else(|| self.replace(library, attempt, defect), |fix| vec![fix]),
        }
    }

    /// For a bad file that no package owns.
    fn replace(&self, library: &Library, attempt: &Attempt, defect: &Defect) -> Vec<Fix> {
        let name = path::name(&library.name);
        let mut fixes = Vec::new();
        if !attempt.fatal && !library.name.contains('/') {
            fixes.extend(
                self.for_missing(library, None)
                    .into_iter()
                    .filter(Fix::has_steps),
            );
        } else if let Some(copy) = self
            .library_search(&library.name)
            .and_then(|library_search| library_search.copies.first())
            && attempt.fatal
            && attempt.via != Via::Path
            && copy.is_configured
        {
            let actions = self.then_ldconfig(vec![Action::set_aside(&attempt.path)]);
            let fix = Fix::proposed(
                format!("Rename it, so that {} is found.", copy.path),
                actions,
            );
            fixes.push(
                fix.touching([Effect::Exposed.on(&copy.path)])
                    .manual_unless(defect.is_damage()),
            );
        }
        fixes.push(Fix::advice(match defect {
            Defect::WrongArchitecture { expected, .. } => {
                format!("Install the {expected} build of {name}.")
            }
            Defect::LfsPointer => {
                "Run `git lfs pull` in the checkout that it came from, and copy it again."
                    .to_owned()
            }
            _ => format!("Replace it with a complete copy of {name} from its vendor."),
        }));
        fixes
    }
}
