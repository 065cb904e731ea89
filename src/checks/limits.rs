//! What could not be checked. That is a result of its own, never a pass.

use super::context::Context;
use super::grading::Draft;
use crate::examined::TargetKind;
use crate::facts::ProbeFacts;
use crate::facts::registry::{self, Content};
use crate::finding::{Finding, Fix, Kind, Place, Severity, StageName, Step};
use crate::linker::Libc;
use crate::text::{self, shell_word};
use crate::tree::Miss;

pub const NOT_CHECKED: Kind = Kind {
    id: "not-checked",
    stage: StageName::Kernel,
    title: "Something could not be checked",
    explanation: "cldoctor never runs anything of another root, image or container, sees no hardware in an image, and may \
        lack permission to read a file. It says so rather than guess, and the verdict stays unverified until a kernel has \
        run.",
};

pub const PRELOAD_IGNORED: Kind = Kind {
    id: "preload-ignored",
    stage: StageName::Loader,
    title: "A preloaded library cannot be loaded",
    explanation: "The linker passes over an entry of LD_PRELOAD or /etc/ld.so.preload that it cannot load. glibc prints an \
        error for it at the start of every program, and goes on.",
};

fn note(subject: &str, summary: String) -> Finding {
    NOT_CHECKED.finding(subject, summary).severity(Severity::Note)
}

/// The command that runs the probe where the drivers are.
fn probe_inside(context: &Context) -> Option<Fix> {
    let facts = context.facts;
    let name = shell_word(&facts.target_name);
    let mounted = "-v \"$(command -v cldoctor)\":/cldoctor:ro --entrypoint /cldoctor";
    let command = match (facts.target, &facts.launch) {
        (TargetKind::Container, Some(launch)) if launch.running => {
            format!(
                "{0} cp -L \"$(command -v cldoctor)\" {name}:/cldoctor && {0} exec {name} /cldoctor",
                launch.engine.program()
            )
        }
        (TargetKind::Container | TargetKind::Process, Some(launch)) => {
            let devices = launch
                .devices
                .iter()
                .map(|device| format!("--device {} ", shell_word(&format!("{}:{}", device.host, device.inside))));
            let groups = launch.group_add.iter().map(|group| format!("--group-add {} ", shell_word(group)));
            format!(
                "{} run --rm {}{mounted} {}",
                launch.engine.program(),
                devices.chain(groups).collect::<String>(),
                shell_word(&launch.image)
            )
        }
        (TargetKind::Process, None) => match facts
            .confinement
            .name
            .as_deref()
            .filter(|_| context.runtime() == Some(crate::facts::confinement::Runtime::Systemd))
        {
            Some(unit) => {
                return Some(Fix::advice(format!(
                    "To probe with its settings, add ExecStartPre=-cldoctor to {unit} and read its journal."
                )));
            }
            None => format!("nsenter --target {name} --mount cldoctor"),
        },
        (TargetKind::Image, _) => format!("docker run --rm $(cldoctor passthrough) {mounted} IMAGE"),
        _ => return None,
    };
    Some(Fix::manual("To run a kernel, start cldoctor inside:", [Step::new(Place::Host, command)]))
}

fn unreadable(context: &Context) -> Vec<Finding> {
    let software = &context.facts.software;
    let libraries =
        software.closures().flat_map(|closure| closure.missing()).filter(|(_, library)| library.is_unchecked());
    let mut reasons: Vec<String> = libraries
        .filter_map(|(_, library)| library.rejected())
        .map(|(attempt, defect)| format!("{} {defect}", attempt.path))
        .collect();
    reasons.extend(software.closures().flat_map(|closure| closure.unchecked.iter().cloned()));
    let files = software.registry.files.iter().filter_map(|file| {
        if let Content::Unusable(miss) = &file.content { Some((file.path.as_str(), miss)) } else { None }
    });
    let nodes =
        context.facts.nodes.found.iter().filter_map(|node| Some((node.path.as_str(), node.file.as_ref().err()?)));
    let misses = files.chain(nodes).chain(software.registry.miss.iter().map(|miss| (context.reader.directory(), miss)));
    reasons.extend(
        misses.filter(|(_, miss)| matches!(miss, Miss::Unchecked { .. })).map(|(path, miss)| format!("{path} {miss}")),
    );
    reasons.extend(software.registry.has_too_many_files.then(|| {
        format!("the vendor directory has more than {} files, and the rest were not read", registry::MAX_FILES)
    }));
    reasons.extend(
        software
            .search
            .search_was_cut_short
            .then(|| "the search for lost libraries reached its limit before it had seen the whole disk".to_owned()),
    );
    reasons.extend((!software.search.skipped_mounts.is_empty()).then(|| {
        let mounts = text::and_list(&software.search.skipped_mounts);
        format!("the search for lost libraries enters no network or FUSE mount, so it left out {mounts}")
    }));
    reasons.extend(context.facts.unread.iter().map(|unread| format!("{} {}", unread.path, unread.miss)));
    text::unique(reasons).into_iter().take(20).map(|reason| note("files", reason)).collect()
}

pub fn check(context: &Context) -> Vec<Draft> {
    let facts = context.facts;
    let mut findings = unreadable(context);
    if facts.linker.interpreter.is_none() && facts.linker.libc != Libc::Bionic {
        findings.push(note(
            "linker",
            format!("the target has no dynamic linker; that of glibc for {} was assumed", facts.linker.abi),
        ));
    }
    let needed = context
        .known_drivers()
        .flat_map(|(_, stack)| stack.nodes.iter().filter(|rule| !rule.optional).filter_map(|rule| rule.paths.first()));
    let unsought = text::unique(needed.filter(|path| !facts.nodes.sought.contains(&***path)).map(|path| &**path));
    if !unsought.is_empty() {
        findings.push(note(
            unsought[0],
            format!("device nodes were not checked; at run time the drivers need {}", text::and_list(&unsought)),
        ));
    }
    findings.extend(match &facts.probe {
        ProbeFacts::OtherSystem if facts.target == TargetKind::Root => {
            Some(note("probe", "no kernel was run: nothing in another root is executed".to_owned()))
        }
        ProbeFacts::OtherSystem => Some(
            note("probe", "no kernel was run: drivers are loaded only by a cldoctor that runs inside".to_owned())
                .fixes(probe_inside(context)),
        ),
        ProbeFacts::Impossible { reason } => Some(note("probe", format!("no kernel was run: {reason}"))),
        ProbeFacts::Ran { faithful: false, .. } => Some(note(
            "probe",
            "the probe ran without the libraries that the program brings, so it overrules nothing".to_owned(),
        )),
        _ => None,
    });
    let preloads = text::unique(&facts.software.ignored_preloads).into_iter().map(|name| {
        let finding = PRELOAD_IGNORED
            .finding(name, format!("{name} is to be preloaded, but cannot be loaded"))
            .severity(Severity::Warning);
        finding.fix(Fix::advice("Correct it in LD_PRELOAD or /etc/ld.so.preload, or take it out."))
    });
    findings.into_iter().chain(preloads).map(Draft::from).collect()
}
