//! Each driver's own library: whether it is there, loads, and is a driver at all.

use super::context::{Context, Installed};
use super::grading::{Draft, Impact, Proof};
use super::linking::{self, NO_PLATFORMS, Subject};
use super::{android, cure, icd_file, install};
use crate::facts::driver::{ENTRY_POINT, EntryPoint, Origin};
use crate::facts::loader::LoaderKind;
use crate::facts::registry::IcdLocation;
use crate::finding::{Action, Fix, Kind, Place, Severity, StageName, Step};
use crate::linker::Library;
use crate::rules::Stack;
use crate::text::{self, shell_word};

pub const NOT_FOUND: Kind = Kind {
    id: "driver-not-found",
    stage: StageName::Driver,
    title: "An .icd file names a library that is not found",
    explanation: "A bare name is sought like any library, not beside the .icd file. A relative path starts at the program's \
        working directory, and neither ~ nor a variable is expanded. The file may also be left over from a driver that \
        was removed.",
};

pub const NOT_A_DRIVER: Kind = Kind {
    id: "not-a-driver",
    stage: StageName::Driver,
    title: "An .icd file names a library that is no driver",
    explanation: "A driver, or one of its dependencies, must export clGetExtensionFunctionAddress. A file that names the \
        loader itself is worse than useless: the Khronos loader then calls itself and deadlocks.",
};

pub const VENDOR_LIBRARY_REPLACED: Kind = Kind {
    id: "vendor-library-replaced",
    stage: StageName::Loader,
    title: "A general loader stands where the vendor's libOpenCL belongs",
    explanation: "From release 6.4.3, Vivante's libOpenCL is the driver itself, and its .icd file names a library that is \
        not shipped. That is harmless until a general loader such as ocl-icd takes the vendor library's place: it reads \
        the file and finds nothing.",
};

pub const ICD_UNUSED: Kind = Kind {
    id: "icd-unused",
    stage: StageName::Loader,
    title: "The .icd files are not read, which is normal here",
    explanation: "This system's libOpenCL is a vendor's driver, not a loader. It reads no .icd file and no loader variable, \
        so a file that names a missing library does no harm, and no second driver can be added beside it.",
};

/// The path at which the library really is, where the name in the file does not lead there.
pub fn better_name<'c>(context: &Context<'c>, installed: Installed<'c>) -> Option<&'c str> {
    if let Some((_, meant)) = context.misnamed.iter().find(|(named, _)| named.index == installed.index) {
        return Some(&meant.driver.name);
    }
    let root = installed
        .driver
        .closure
        .root()
        .filter(|root| root.path.is_none() && root.rejected().is_none_or(|(attempt, _)| !attempt.fatal))?;
    let is_driver = matches!(installed.driver.entry_point, EntryPoint::Present | EntryPoint::Unknown);
    let clue =
        context.facts.software.search.missing.get(&root.name).filter(|clue| clue.owner.is_none() && is_driver)?;
    clue.copies
        .first()
        .or(clue.twin.as_ref())
        .filter(|copy| copy.root_owned || copy.is_configured)
        .map(|copy| copy.path.as_str())
}

fn replaced(context: &Context, installed: Installed, stack: &Stack) -> Draft {
    let (loader, installer) = (&context.reader, &context.installer);
    let summary = format!(
        "programs get the general loader {} ({}), but {} needs its own libOpenCL",
        loader.path,
        loader.describe(),
        stack.name
    );
    let mut finding = VENDOR_LIBRARY_REPLACED.finding(&loader.path, summary).likely().symptom(NO_PLATFORMS);
    finding = finding.evidence(
        installed.driver.icd_file().unwrap_or(""),
        format!("names {}, which this release does not ship", installed.driver.name),
    );
    if let Some(hidden) =
        context.facts.software.loader.others.iter().find(|other| other.kind == LoaderKind::VendorDirect)
    {
        let first = Fix::manual(
            "Put the vendor's library first.",
            [cure::library_path_with(context, &[crate::path::parent(&hidden.path)])],
        );
        finding = finding.evidence("disk", format!("the vendor's library is {}", hidden.path)).fix(first);
    }
    // The vendor's package conflicts with the general loader, so apt must be free to remove that.
    let packages = installer.rule(stack).map(|rule| install::names(&rule.install)).unwrap_or_default();
    let swap = installer.stack(stack).map(|fix| match fix.steps.first().map(|step| step.place) {
        Some(Place::Target) => {
            let command = format!(
                "apt-get update && apt-get install --reinstall {}",
                packages.iter().map(|name| shell_word(name)).collect::<Vec<_>>().join(" ")
            );
            Fix::manual(
                format!("{} Let apt remove the general loader.", fix.description),
                [Step::new(Place::Target, command)],
            )
        }
        _ => fix,
    });
    Impact::Files(installed.index).of(finding.fixes(swap))
}

fn not_found(context: &Context, installed: Installed, subject: &Subject, root: &Library) -> Option<Draft> {
    let (driver, name) = (installed.driver, &root.name);
    if root.rejected().is_some() {
        return linking::unusable(context, subject, &driver.closure, 0)
            .filter(|_| !android::is_placeholder(context, root));
    }
    let clue = context.facts.software.search.missing.get(name);
    let has_lead = root.stand_in.is_some() || clue.is_some_and(|clue| clue.owner.is_some());
    let is_general = context.facts.software.loader.icd_loader().is_some_and(|loader| !loader.variables.is_empty());
    let better = better_name(context, installed);
    match installed.stack.filter(|stack| stack.replaces_loader && !has_lead && better.is_none()) {
        Some(stack) if is_general && !context.facts.software.vendor_libraries.is_empty() => {
            return Some(replaced(context, installed, stack));
        }
        // The vendor's libOpenCL is what is missing, and that is reported as the loader.
        Some(_) if context.facts.software.loader.identity.is_none() => return None,
        _ => {}
    }
    let hint = match name {
        _ if name.starts_with(['$', '~']) => " (neither ~ nor variables are expanded)",
        _ if name.contains('/') && !name.starts_with('/') => " (a relative path starts at the working directory)",
        _ => "",
    };
    let state = if root.stand_in.is_some() { "is not where the linker looks" } else { "does not exist" };
    let finding = NOT_FOUND
        .finding(subject.source, format!("{} names {name}, which {state}{hint}", subject.source))
        .symptom(NO_PLATFORMS);
    let file = context.facts.software.registry.files.iter().find(|file| Some(&*file.path) == driver.icd_file());
    let rewrite = file.zip(better).map(|(file, line)| {
        Fix::automatic("Make the file name the library that is installed.", [icd_file::rewrite(file, line)])
    });
    let mut fixes = if has_lead { cure::for_missing(context, root, None) } else { Vec::new() };
    // A stale cache or a lost link is mended as such. Otherwise one line is less than a new directory for all.
    let is_stale = fixes.first().is_some_and(|fix| fix.steps.iter().all(|step| step.action == Some(Action::Ldconfig)));
    if let Some(rewrite) = rewrite {
        fixes.retain(|fix| is_stale || !name.contains('/') || !fix.automatic);
        fixes.insert(usize::from(is_stale), rewrite);
    }
    if fixes.is_empty() {
        let is_needed = installed.stack.is_some_and(|stack| context.chips.iter().any(|chip| chip.can_run(stack)))
            || context.drivers.len() == 1;
        let whole_stack =
            installed.stack.and_then(|stack| context.installer.stack(stack)).map(|fix| fix.manual_unless(is_needed));
        fixes.push(
            whole_stack.unwrap_or_else(|| {
                Fix::advice(format!("Install the driver that provides {name}, or correct the name."))
            }),
        );
        fixes.extend(driver.icd_file().map(|file| {
            Fix::manual("If the driver was removed on purpose, move its file aside.", [Action::set_aside(file)])
        }));
    }
    Some(subject.impact.of(linking::with_clues(context, finding, &[root]).fixes(fixes)))
}

fn not_a_driver(context: &Context, installed: Installed, source: &str) -> Option<Draft> {
    let (file, is_khronos) = (installed.subject(), context.reader.kind == LoaderKind::Khronos);
    let (what, hangs) = match installed.driver.entry_point {
        EntryPoint::Unknown | EntryPoint::Present => return None,
        EntryPoint::Absent => (format!("which is not an OpenCL driver: it does not export {ENTRY_POINT}"), false),
        EntryPoint::InThisLoader => ("which leads back to the loader itself, not to a driver".to_owned(), is_khronos),
        EntryPoint::InKhronosLoader => ("which leads to another loader, not to a driver".to_owned(), true),
        EntryPoint::InOclIcd => ("which leads to another loader, not to a driver".to_owned(), false),
    };
    let finding = NOT_A_DRIVER.finding(file, format!("{source} names {file}, {what}"));
    let finding = finding.fixes(installed.driver.icd_file().map(|icd| icd_file::set_aside(icd).manual_unless(hangs)));
    Some(match hangs && installed.driver.reached {
        true => Impact::Everything
            .of(finding.symptom(icd_file::HANG))
            .overruled_by(Proof::Platform)
            .blaming(installed.index),
        false => Impact::Files(installed.index).of(finding
            .symptom(NO_PLATFORMS)
            .fix(Fix::advice("Name the vendor's driver library in the file instead."))),
    })
}

fn examine(context: &Context, installed: Installed) -> Vec<Draft> {
    let driver = installed.driver;
    let source = match &driver.origin {
        Origin::IcdFile(source) | Origin::Variable(source) => source,
        Origin::Direct => "every OpenCL program",
        Origin::Unregistered => "disk",
    };
    let subject =
        Subject { title: installed.title(), source, impact: Impact::Files(installed.index), reported: Vec::new() };
    let absent = driver
        .closure
        .root()
        .filter(|root| root.path.is_none() && !matches!(driver.origin, Origin::Direct | Origin::Unregistered));
    let mut drafts = Vec::from_iter(absent.and_then(|root| not_found(context, installed, &subject, root)));
    drafts.extend(linking::check(context, &subject, &driver.closure));
    drafts.extend(not_a_driver(context, installed, source).filter(|_| !context.facts.is_android() || driver.reached));
    drafts
}

pub fn check(context: &Context) -> Vec<Draft> {
    let software = &context.facts.software;
    let mut drafts: Vec<Draft> = context.drivers.iter().flat_map(|installed| examine(context, *installed)).collect();
    let unused: Vec<&str> = software
        .registry
        .files
        .iter()
        .filter(|file| file.location == IcdLocation::Read)
        .map(|file| file.path.as_str())
        .collect();
    if let Some(direct) = context.drivers.first().filter(|first| {
        first.driver.origin == Origin::Direct && !unused.is_empty() && software.loader.others.is_empty()
    }) {
        let summary =
            format!("{} is the driver itself, so it does not read {}", direct.subject(), text::and_list(&unused));
        drafts.push(ICD_UNUSED.finding(unused[0], summary).severity(Severity::Note).into());
    }
    drafts
}
