//! The cures for a library that is missing or unusable, best first.

use super::context::Context;
use crate::elf::Defect;
use crate::facts::search::{Candidate, Lead};
use crate::finding::{Action, Fix, Manager, Place, Step};
use crate::linker::{Attempt, Libc, Library, Via};
use crate::packages::{Owner, Provider};
use crate::path;
use crate::text::{self, shell_word};
use crate::tree::Miss;

const CONF_FILE: &str = "/etc/ld.so.conf.d/cldoctor.conf";

pub fn reinstall(context: &Context, owner: &Owner) -> Option<Fix> {
    let packages = std::iter::once(&owner.package).chain(owner.also_lost.iter().map(|(package, _)| package));
    context.installer.fix(
        "Reinstall the packages whose files are lost or damaged.",
        packages.cloned().collect(),
        |install| {
            install.reinstall = true;
            install.restores =
                std::iter::once(&owner.file).chain(owner.also_lost.iter().map(|(_, file)| file)).cloned().collect();
        },
    )
}

/// A directory that is private for a reason, such as a home, stays so.
pub fn make_readable(at: &str) -> Fix {
    match Fix::automatic("Let everyone read it.", [Action::MakeReadable { path: at.to_owned() }]) {
        fix if fix.automatic => fix,
        _ => Fix::advice(format!(
            "Move what is needed out of {at}, to a place such as /usr/local/lib that everyone can read."
        )),
    }
}

pub fn library_path_with(context: &Context, directories: &[&str]) -> Step {
    let existing = context.facts.variable("LD_LIBRARY_PATH").unwrap_or("").split(':').filter(|part| !part.is_empty());
    Step::export("LD_LIBRARY_PATH", &text::unique(directories.iter().copied().chain(existing)).join(":"))
}

fn can_run_ldconfig(context: &Context) -> bool {
    context.facts.linker.libc == Libc::Glibc && context.facts.system.has_ldconfig
}

pub fn then_ldconfig(context: &Context, action: Action) -> Vec<Action> {
    std::iter::once(action).chain(can_run_ldconfig(context).then_some(Action::Ldconfig)).collect()
}

/// `ldconfig` files a library under its soname, and looks only at names that start with `lib`.
fn is_indexed_as(copy: &Candidate, name: &str) -> bool {
    path::name(&copy.path).starts_with("lib") && copy.soname.as_deref().unwrap_or(path::name(&copy.path)) == name
}

/// A link with the right name, beside the file if the linker looks there, else in a default directory.
fn link(context: &Context, library: &Library, copy: &Candidate) -> Option<Fix> {
    let home = path::parent(&copy.path);
    let is_searched = |attempt: &Attempt| {
        attempt.via != Via::Cache && path::without_usr(path::parent(&attempt.path)) == path::without_usr(home)
    };
    let (link, to) = match (library.name.contains('/'), library.tried.iter().any(is_searched)) {
        (true, _) => (library.name.clone(), copy.path.clone()),
        (false, true) => (path::join(home, &library.name), path::name(&copy.path).to_owned()),
        (false, false) => {
            (path::join(context.facts.software.search.library_directory.as_ref()?, &library.name), copy.path.clone())
        }
    };
    let replaces =
        library.rejected().is_some_and(|(attempt, _)| path::without_usr(&attempt.path) == path::without_usr(&link));
    let fix = Fix::automatic(
        format!("Link {} to {}.", path::name(&library.name), copy.path),
        [Action::Link { link, to, replaces }],
    );
    Some(fix.manual_unless(copy.root_owned || copy.is_configured))
}

fn refresh_cache(context: &Context, library: &Library, copy: &Candidate) -> Option<Fix> {
    let applies = copy.is_configured && can_run_ldconfig(context) && is_indexed_as(copy, &library.name);
    applies.then(|| Fix::automatic("Rebuild the linker's cache and links.", [Action::Ldconfig]))
}

/// For a copy in a directory that the linker does not know.
fn register(context: &Context, library: &Library, copy: &Candidate) -> Vec<Fix> {
    let (facts, directory) = (context.facts, path::parent(&copy.path));
    let add_to = |file: &str| Action::AppendLine { file: file.to_owned(), line: directory.to_owned() };
    let actions = match &facts.linker.path_file {
        _ if library.name.contains('/') || copy.is_configured => Vec::new(),
        // The file replaces the defaults, so a new one must list them too.
        Some(file) => {
            let defaults = facts
                .linker
                .default_directories
                .iter()
                .filter(|_| library.tried.iter().all(|attempt| attempt.via != Via::PathFile));
            defaults
                .map(|line| Action::AppendLine { file: file.clone(), line: line.clone() })
                .chain([add_to(file)])
                .collect()
        }
        None if can_run_ldconfig(context)
            && facts.software.search.reads_conf_directory
            && is_indexed_as(copy, &library.name) =>
        {
            vec![add_to(CONF_FILE), Action::Ldconfig]
        }
        None => Vec::new(),
    };
    let objection = match (copy.root_owned || copy.is_configured, copy.shadows.is_empty()) {
        (false, _) => {
            Some("Users other than root can change it, so every program, root's too, would run their code.".to_owned())
        }
        (_, false) => {
            Some(format!("It would also hide the system's {} from every program.", text::and_list(&copy.shadows)))
        }
        _ => None,
    };
    let description = format!(
        "Register {directory} with the linker.{}",
        objection.iter().map(|why| format!(" {why}")).collect::<String>()
    );
    let lasting =
        if actions.is_empty() { link(context, library, copy) } else { Some(Fix::automatic(description, actions)) };
    let for_one_program = (!library.name.contains('/')).then(|| {
        Fix::manual(format!("Let this program alone search {directory}."), [library_path_with(context, &[directory])])
    });
    match objection {
        None => lasting.into_iter().chain(for_one_program).collect(),
        Some(_) => for_one_program.into_iter().chain(lasting.map(|fix| fix.manual_unless(false))).collect(),
    }
}

fn link_twin(context: &Context, library: &Library, twin: &Candidate) -> Option<Fix> {
    // Without the same soname the ABI is shown by use: with this file standing in, every symbol was found.
    let binds = context.facts.software.closures().all(|closure| {
        let uses_it = closure.libraries.iter().any(|other| other.stand_in.as_ref() == Some(&twin.path));
        !uses_it
            || closure.undefined.is_empty()
                && closure.version_problems.iter().all(|problem| problem.provider != twin.path)
    });
    link(context, library, twin).filter(|_| binds || twin.soname.as_deref() == Some(path::name(&library.name)))
}

fn unmet_dependencies(context: &Context, provider: &Provider) -> Option<Fix> {
    let harmless = provider.unmet.iter().filter(|package| context.installer.harms(package).is_none());
    context.installer.fix("Install the missing packages.", harmless.cloned().collect(), |_| ())
}

fn by_naming(context: &Context, provider: &Provider, is_listed: Option<bool>) -> Option<Fix> {
    let name = provider
        .by_naming
        .as_ref()
        .filter(|_| provider.is_listed == is_listed && context.installer.manager() == Some(Manager::Apt))?;
    let description = match is_listed {
        Some(_) => "Install the missing packages.".to_owned(),
        None => format!("Try {name}: the name is a guess from Debian's naming rules, so check it with apt-cache show."),
    };
    Some(context.installer.fix(&description, vec![name.clone()], |_| ())?.manual_unless(is_listed.is_some()))
}

/// Managers that can be asked for a library by its own name.
fn by_soname(context: &Context, name: &str) -> Option<Fix> {
    let bits = if context.facts.linker.abi.is_64 { "()(64bit)" } else { "" };
    let command = match context.installer.manager()? {
        Manager::Apk => format!("apk add {}", shell_word(&format!("so:{name}"))),
        Manager::Dnf => format!("dnf install {}", shell_word(&format!("{name}{bits}"))),
        _ => return None,
    };
    Some(Fix::manual("Install whichever package provides it, if one does.", [Step::new(Place::Target, command)]))
}

fn obtain(context: &Context) -> Fix {
    let search = match context.installer.manager() {
        Some(Manager::Apt) => " `apt-file search NAME` shows whether a package has it.",
        Some(Manager::Yocto) => " `oe-pkgdata-util find-path` names its package, for IMAGE_INSTALL.",
        _ => "",
    };
    Fix::advice(format!("Get what is missing from whoever supplied the file that needs it.{search}"))
}

/// `requester` is the file that needs it.
pub fn for_missing(context: &Context, library: &Library, requester: Option<&str>) -> Vec<Fix> {
    let no_clue = Lead::default();
    let clue = context.facts.software.search.missing.get(&library.name).unwrap_or(&no_clue);
    let (installer, provider, name) = (&context.installer, &clue.provider, path::name(&library.name));
    let copy = clue.copies.first();
    let lost_link = clue.twin.as_ref().filter(|twin| twin.soname.as_deref() == Some(name) && twin.is_configured);
    let tree = |file: &str| file.split('/').take(3).collect::<String>();
    let is_vendors_own = copy.is_some_and(|copy| {
        copy.is_configured || requester.is_some_and(|requester| tree(requester) == tree(&copy.path))
    });
    let registered = copy.map(|copy| register(context, library, copy)).unwrap_or_default();

    let mut fixes = Vec::from_iter(copy.or(lost_link).and_then(|file| refresh_cache(context, library, file)));
    fixes.extend(lost_link.filter(|_| fixes.is_empty()).and_then(|twin| link_twin(context, library, twin)));
    let is_settled = !fixes.is_empty();
    fixes.extend(clue.owner.as_ref().and_then(|owner| reinstall(context, owner)));
    if !is_settled && clue.owner.is_none() {
        fixes.extend(registered.iter().filter(|_| is_vendors_own).cloned());
        let confirmed = (installer.vendor_library(name))
            .or_else(|| provider.fitting.as_ref().and_then(|_| unmet_dependencies(context, provider)))
            .or_else(|| installer.general_library(name))
            .or_else(|| by_naming(context, provider, Some(true)));
        fixes.extend(confirmed);
        fixes.extend(registered.into_iter().filter(|_| !is_vendors_own));
        fixes.extend(clue.twin.as_ref().filter(|_| copy.is_none()).and_then(|twin| link_twin(context, library, twin)));
    }
    if fixes.is_empty() {
        let last = unmet_dependencies(context, provider)
            .or_else(|| by_naming(context, provider, None))
            .or_else(|| by_soname(context, name));
        fixes.push(last.unwrap_or_else(|| obtain(context)));
    }
    fixes
}

pub fn for_unusable(context: &Context, library: &Library, attempt: &Attempt, defect: &Defect) -> Vec<Fix> {
    let (file, name) = (attempt.path.as_str(), path::name(&library.name));
    let clue = context.facts.software.search.missing.get(&library.name);
    let owner = clue.and_then(|clue| clue.owner.as_ref()).and_then(|owner| reinstall(context, owner));
    let command = |description: &str, command: String| Fix::manual(description, [Step::new(Place::Target, command)]);
    match defect {
        Defect::FlattenedLink { to } => {
            let leads_on = clue.and_then(|clue| clue.twin.as_ref()).is_some();
            let restore = Action::Link { link: file.to_owned(), to: to.clone(), replaces: true };
            let restore = Fix::automatic("Make it a link again.", then_ldconfig(context, restore));
            let relink = clue.and_then(|clue| clue.twin.as_ref()).map(|twin| {
                // The text may name another flattened link, so the new one goes straight to the file.
                let to = if path::parent(&twin.path) == path::parent(file) || path::name(&twin.path) == to {
                    path::name(&twin.path)
                } else {
                    &twin.path
                };
                let link = Action::Link { link: file.to_owned(), to: to.to_owned(), replaces: true };
                Fix::automatic("Make it a link again.", then_ldconfig(context, link))
            });
            relink.into_iter().chain(owner).chain((!leads_on).then(|| restore.manual_unless(false))).collect()
        }
        Defect::Path { miss: Miss::Denied { at } } => vec![make_readable(at)],
        Defect::Path { miss: Miss::Dangling { .. } | Miss::LinkLoop } => for_missing(context, library, None),
        Defect::NoexecMount { mount } => {
            let remount = Step::new(context.kernel_place(), format!("mount -o remount,exec {}", shell_word(mount)));
            vec![Fix::manual(
                "Mount it without noexec, and change its line in /etc/fstab or the container's options; or move the library.",
                [remount],
            )]
        }
        Defect::ExecutableStack => vec![
            command(
                "Clear the flag, which most libraries have by mistake. It changes the vendor's file, so keep a copy.",
                format!("patchelf --clear-execstack {}", shell_word(file)),
            ),
            Fix::manual(
                "Allow an executable stack for this program alone (glibc 2.42, and 2.41 with updates).",
                [Step::export("GLIBC_TUNABLES", "glibc.rtld.execstack=2")],
            ),
        ],
        Defect::PageAlignment { .. } => {
            vec![Fix::advice(
                "Boot a kernel with 4K pages, or get a build of the library linked with -z max-page-size=65536.",
            )]
        }
        _ if owner.is_some() => Vec::from_iter(owner),
        _ => {
            let good_copy = clue
                .and_then(|clue| clue.copies.first())
                .filter(|copy| attempt.fatal && copy.is_configured && attempt.via != Via::Path);
            let step_aside = good_copy.map(|copy| {
                let fix = Fix::automatic(
                    format!("Move it aside, so that {} is found.", copy.path),
                    then_ldconfig(context, Action::set_aside(file)),
                );
                fix.manual_unless(defect.is_damage())
            });
            let fresh_copy = Fix::advice(match defect {
                Defect::WrongArchitecture { expected, .. } => format!("Install the {expected} build of {name}."),
                Defect::LfsPointer => {
                    "Run `git lfs pull` in the checkout that it came from, and copy it again.".to_owned()
                }
                _ => format!("Replace it with a whole copy of {name} from its vendor."),
            });
            let elsewhere = if attempt.fatal || library.name.contains('/') {
                Vec::new()
            } else {
                for_missing(context, library, None)
            };
            step_aside
                .into_iter()
                .chain(elsewhere.into_iter().filter(|fix| !fix.steps.is_empty()))
                .chain([fresh_copy])
                .collect()
        }
    }
}
