//! What a driver needs once it is loaded: run-time parts and a kernel cache.

use super::context::{Context, Installed};
use super::cure;
use super::grading::{Draft, Impact, Proof};
use super::linking::{self, Subject};
use crate::facts::parts::{Cache, CacheFault, Part};
use crate::finding::{Fix, Kind, Place, Severity, StageName, Step};
use crate::rules::{PartRule, Purpose, Stack};
use crate::text::shell_word;

pub const PART_MISSING: Kind = Kind {
    id: "runtime-part-missing",
    stage: StageName::Driver,
    title: "A part that the driver opens at run time is missing",
    explanation: "Compilers, plug-ins, headers, libclc and the system linker are not in DT_NEEDED, so ldd shows nothing \
        wrong. The platform is listed, and then it has no device, or kernels do not build.",
};

pub const CACHE_UNUSABLE: Kind = Kind {
    id: "kernel-cache-unusable",
    stage: StageName::Driver,
    title: "The driver's kernel cache cannot be used",
    explanation: "PoCL compiles each kernel into a library in its cache and loads it from there. If the directory cannot be \
        created, as for a service user with no home, it offers no device. If it is read-only or its disk is full, builds \
        fail; on a noexec mount, the first launch aborts. The probe builds in a temporary cache, so this is checked separately.",
};

fn missing(context: &Context, installed: Installed, stack: &Stack, rule: &PartRule, part: &Part) -> Draft {
    let installer = &context.installer;
    let sought = part.sought.first().map_or("", String::as_str);
    let (outcome, symptom) = match rule.needed_for {
        Purpose::Devices => ("offers no device", "a platform with 0 devices, CL_DEVICE_NOT_FOUND (-1)"),
        Purpose::Kernels => ("cannot build kernels", "CL_BUILD_PROGRAM_FAILURE (-11), or an abort at the first launch"),
        Purpose::SomeKernels => ("cannot build some kernels", "CL_BUILD_PROGRAM_FAILURE (-11)"),
    };
    let cause = part.denied_at.as_ref().map_or(format!("{sought} is missing"), |at| format!("no permission on {at}"));
    let mut finding = PART_MISSING
        .finding(sought, format!("{} {outcome} without its {}: {cause}", installed.title(), part.name))
        .symptom(symptom);
    let root = part.closure.as_ref().and_then(|closure| closure.root());
    let owner = context.facts.software.search.missing.get(sought).and_then(|clue| clue.owner.as_ref());
    let owner = owner.filter(|_| part.denied_at.is_none());
    let mut fixes = match root {
        _ if part.denied_at.is_some() => Vec::from_iter(part.denied_at.as_deref().map(cure::make_readable)),
        Some(root) => cure::for_missing(context, root, installed.driver.file()),
        None => Vec::from_iter(owner.and_then(|owner| cure::reinstall(context, owner))),
    };
    finding = match root {
        Some(root) => linking::with_clues(context, finding, &[root]),
        None => owner.iter().fold(finding.evidence("sought as", part.sought.join(", ")), |finding, owner| {
            finding.evidence("packages", format!("{} belongs to {}", owner.file, owner.package))
        }),
    };
    if part.denied_at.is_none() && fixes.iter().all(|fix| fix.steps.is_empty()) {
        let package = installer.distribution.and_then(|known| rule.packages.get(&*known.id));
        let own = package.and_then(|package| {
            installer.fix(&format!("Install the {}.", part.name), vec![package.to_string()], |_| ())
        });
        // With the driver's package in place, apt completes it: that is an unmet dependency.
        let whole = || {
            installer
                .rule(stack)
                .and_then(|_| installer.stack(stack))
                .filter(|fix| !fix.steps.is_empty())
                .map(|fix| fix.manual_unless(installer.mends_dependencies))
        };
        fixes =
            vec![own.or_else(whole).unwrap_or_else(|| {
                Fix::advice(format!("Install the {} from the same release as the driver.", part.name))
            })];
    }
    let finding = finding.fixes(fixes);
    match rule.needed_for {
        _ if !part.is_mentioned => finding
            .likely()
            .severity(Severity::Note)
            .evidence(installed.subject(), "does not name it, so this build may do without")
            .into(),
        Purpose::SomeKernels => finding.severity(Severity::Note).into(),
        Purpose::Devices => Impact::Files(installed.index).of(finding).overruled_by(Proof::Device),
        Purpose::Kernels => Impact::Files(installed.index).of(finding).overruled_by(Proof::Kernel),
    }
}

fn part(context: &Context, installed: Installed, stack: &Stack, part: &Part) -> Vec<Draft> {
    let Some(rule) = stack.parts.iter().find(|rule| rule.name == part.name) else { return Vec::new() };
    // One plug-in may need another, which the driver has loaded by then or which is reported by itself.
    let siblings = installed
        .driver
        .parts
        .iter()
        .flat_map(|other| other.path.iter().chain(&other.sought))
        .map(|file| crate::path::name(file));
    let earlier =
        installed.driver.parts.iter().take_while(|other| other.name != part.name).flat_map(|other| &other.closure);
    let lacking = earlier.chain([&installed.driver.closure]).flat_map(|closure| closure.missing());
    let reported = lacking.map(|(_, library)| library.name.as_str()).chain(siblings).collect();
    let subject = Subject {
        title: format!("the {} of {}", part.name, installed.title()),
        source: installed.subject(),
        impact: Impact::Files(installed.index),
        reported,
    };
    let root = part.closure.as_ref().and_then(|closure| closure.root());
    let mut drafts = Vec::new();
    if let Some(closure) = &part.closure {
        drafts.extend(linking::unusable(context, &subject, closure, 0).filter(|_| !context.facts.is_android()));
        drafts.extend(linking::check(context, &subject, closure));
    }
    let mut drafts: Vec<Draft> = drafts
        .into_iter()
        .map(|draft| if draft.driver.is_some() { draft.overruled_by(Proof::Kernel) } else { draft })
        .collect();
    let is_accounted_for =
        root.is_some_and(|root| root.rejected().is_some() || context.facts.is_android() && root.stand_in.is_some());
    // A build that never names a part has no use for its files. A library may be named by another one.
    let may_be_needed =
        part.is_mentioned || root.is_some() && !context.devices_of(installed).into_iter().any(Context::is_sound);
    if part.path.is_none() && !part.is_unknown && may_be_needed && !is_accounted_for {
        drafts.push(missing(context, installed, stack, rule, part));
    }
    drafts
}

fn cache(context: &Context, installed: Installed, stack: &Stack, cache: &Cache) -> Option<Draft> {
    let directory = &cache.directory;
    let user = context.facts.user.as_ref().map_or("this user".to_owned(), |user| user.describe());
    let (problem, symptom) = match cache.fault? {
        CacheFault::CannotCreate => {
            (format!("cannot be created: {user} cannot write in {}", cache.existing), "a platform with 0 devices")
        }
        CacheFault::NotWritable => (format!("is not writable by {user}"), "CL_BUILD_PROGRAM_FAILURE (-11)"),
        CacheFault::Full => ("is on a full disk".to_owned(), "CL_BUILD_PROGRAM_FAILURE (-11), or an abort"),
        CacheFault::Noexec => ("is on a noexec mount".to_owned(), "an abort at the first kernel launch"),
    };
    let finding = CACHE_UNUSABLE
        .finding(directory, format!("the kernel cache of {}, {directory}, {problem}", installed.title()))
        .symptom(symptom);
    let variable = stack.cache_variables.first()?;
    let uid = context.facts.user.as_ref().map_or(0, |user| user.credentials.uid);
    let steps = match &cache.alternative {
        Some(parent) => vec![Step::export(variable, &format!("{parent}/{}-cache-{uid}", stack.id))],
        None if context.runtime().is_some_and(|runtime| runtime.uses_dockerfile()) => {
            vec![Step::new(
                Place::Launch,
                format!(
                    "--tmpfs /kernel-cache:rw,exec,mode=1777 -e {}",
                    shell_word(&format!("{variable}=/kernel-cache"))
                ),
            )]
        }
        None => vec![Step::words(
            Place::Environment,
            format!("Set {variable} to a directory that this user can write, on a mount without noexec."),
        )],
    };
    let in_place = match cache.fault? {
        CacheFault::Full => {
            Some(Fix::advice(format!("Free some space on the file system that holds {}.", cache.existing)))
        }
        CacheFault::CannotCreate | CacheFault::NotWritable if uid != 0 && cache.existing.contains("/.cache") => {
            let give_back = Step::new(Place::Target, format!("chown -R {uid} {}", shell_word(&cache.existing)));
            Some(Fix::manual("If a run as root made it in this user's home, give it back.", [give_back]))
        }
        _ => None,
    };
    let finding = finding
        .fix(Fix::manual("Give it a directory in which this user can write and run code.", steps))
        .fixes(in_place);
    // An image is often started as another user, or with a volume over the directory.
    Some(match context.facts.target {
        crate::examined::TargetKind::Image => finding.severity(Severity::Warning).likely().into(),
        _ => Impact::Files(installed.index).of(finding).overruled_by(Proof::None),
    })
}

pub fn check(context: &Context) -> Vec<Draft> {
    let mut drafts = Vec::new();
    for (installed, stack) in context.known_drivers() {
        drafts.extend(installed.driver.parts.iter().flat_map(|found| part(context, installed, stack, found)));
        drafts.extend(installed.driver.cache.as_ref().and_then(|found| cache(context, installed, stack, found)));
    }
    drafts
}
