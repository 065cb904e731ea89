//! Drivers that the loader never gets to: the wrong directory, the wrong file name, or a variable.

use super::context::{Context, Installed};
use super::grading::{Draft, Impact};
use super::linking::NO_PLATFORMS;
use crate::facts::driver::Origin;
use crate::facts::loader::{FILENAMES, LoaderKind, STANDARD_DIRECTORY, VARIABLES, VENDORS};
use crate::facts::registry::{IcdFile, IcdLocation, Source};
use crate::finding::{Action, Finding, Fix, Kind, Occupant, Place, Severity, StageName, Step};
use crate::tree::Miss;
use crate::{path, text};

pub const DIRECTORY_MISNAMED: Kind = Kind {
    id: "vendor-directory-misnamed",
    stage: StageName::Loader,
    title: "The vendor directory is misspelt",
    explanation: "A loader reads exactly one directory, usually /etc/OpenCL/vendors, and case matters. Some images ship \
        `venders` or `/etc/opencl`. A link with the right name cures it and leaves the vendor's files where their \
        package put them.",
};

pub const DIRECTORY_UNUSABLE: Kind = Kind {
    id: "vendor-directory-unusable",
    stage: StageName::Loader,
    title: "The vendor directory cannot be read",
    explanation: "The path of the vendor directory exists, but the user may not list it, or it is a file or a broken link. \
        The loader then finds no driver and says nothing.",
};

pub const ICD_MISPLACED: Kind = Kind {
    id: "icd-misplaced",
    stage: StageName::Loader,
    title: "An .icd file has the wrong name or place",
    explanation: "A loader reads only files whose names end in .icd, in lower case, directly inside its vendor directory. \
        A driver built with the prefix /usr/local puts its file where no system loader looks.",
};

pub const LOOKS_ELSEWHERE: Kind = Kind {
    id: "loader-looks-elsewhere",
    stage: StageName::Loader,
    title: "This loader has another vendor directory compiled in",
    explanation: "The loaders of conda, NixOS and Termux read a directory of their own, so the system's drivers are \
        invisible to programs that get such a loader. OCL_ICD_VENDORS, with a final slash, redirects every loader.",
};

pub const VARIABLE_HIDES: Kind = Kind {
    id: "variable-hides-drivers",
    stage: StageName::Loader,
    title: "A variable hides the installed drivers",
    explanation: "OCL_ICD_VENDORS and OPENCL_VENDOR_PATH replace the vendor directory, with no fallback and no list. ocl-icd \
        also takes one .icd file or library. The Khronos loader takes only a directory, its early releases and NVIDIA's \
        only with a final slash, and it is blinded even by an empty value.",
};

pub const VARIABLE_IGNORED: Kind = Kind {
    id: "variable-ignored",
    stage: StageName::Loader,
    title: "This loader ignores a variable that is set",
    explanation: "Only the Khronos loader reads OCL_ICD_FILENAMES, only ocl-icd reads OPENCL_VENDOR_PATH, and a vendor's \
        own libOpenCL reads none. An .icd file in the vendor directory works with every loader.",
};

pub const UNREGISTERED: Kind = Kind {
    id: "driver-unregistered",
    stage: StageName::Loader,
    title: "A driver is on disk, and nothing registers it",
    explanation: "The loader opens only what an .icd file names. A driver that was copied by hand or mounted into a \
        container often comes without that one-line file.",
};

/// Endings with which people switch a file off on purpose.
const SWITCHED_OFF: [&str; 4] = [".disabled", ".off", ".disable", ".dpkg-old"];

/// A new `.icd` file for a driver, under a name that no file of the directory has.
pub fn register(context: &Context, installed: Installed, preferred: Option<&str>) -> Fix {
    let (directory, driver) = (context.reader.directory(), installed.driver);
    let of_stack = installed.stack.and_then(|stack| stack.icd_files.first()).map(|name| &**name);
    let own = path::soname_parts(path::name(&driver.name)).map_or("driver", |(stem, _)| stem.trim_start_matches("lib"));
    let stem = preferred.or(of_stack).map_or(own, |name| name.split('.').find(|part| !part.is_empty()).unwrap_or(own));
    let is_free = |file: &String| context.facts.software.registry.files.iter().all(|known| known.path != *file);
    let mut names = ["".to_owned(), format!("-{}", installed.index + 1)]
        .into_iter()
        .map(|suffix| path::join(directory, &format!("{stem}{suffix}.icd")));
    let file = names.find(is_free).unwrap_or_else(|| path::join(directory, "cldoctor.icd"));
    // A bare name that the linker finds keeps working when the library is updated.
    let line = if driver.closure.path().is_some() && !driver.name.starts_with('.') {
        &driver.name
    } else {
        installed.subject()
    };
    let caution = if driver.root_owned {
        ""
    } else {
        " Users other than root can change the library, and every OpenCL program would run it."
    };
    Fix::automatic(
        format!("Register it in {directory}.{caution}"),
        [Action::WriteLine { file, line: line.to_owned(), over: Occupant::Nothing }],
    )
    .manual_unless(driver.root_owned)
}

fn misspelt(context: &Context, installed: Installed, file: &IcdFile) -> Finding {
    let (wrong, right) = (path::parent(&file.path), context.reader.directory());
    let how = if wrong.eq_ignore_ascii_case(right) { "differs in case" } else { "is misspelt" };
    let finding = DIRECTORY_MISNAMED
        .finding(wrong, format!("the vendor directory {how}: it is {wrong}, and the loader reads {right}"));
    let fix = match &context.facts.software.registry.default_miss {
        Some(Miss::Absent) => {
            let to = if path::parent(wrong) == path::parent(right) { path::name(wrong) } else { wrong };
            Fix::automatic(
                "Add a symlink with the right name.",
                [Action::Link { link: right.to_owned(), to: to.to_owned(), replaces: false }],
            )
        }
        _ => register(context, installed, Some(path::name(&file.path))),
    };
    finding.evidence(&file.path, format!("names {}", installed.driver.name)).fix(fix)
}

fn misplaced(context: &Context, installed: Installed, file: &IcdFile) -> Finding {
    let is_deliberate = SWITCHED_OFF.iter().any(|ending| file.path.ends_with(ending));
    let reason = match file.location {
        IcdLocation::Misnamed if is_deliberate => "its ending switches it off".to_owned(),
        IcdLocation::Misnamed => "its name does not end in .icd, in lower case".to_owned(),
        _ => format!("the loader reads only the files directly in {}", context.reader.directory()),
    };
    let finding = ICD_MISPLACED.finding(&file.path, format!("{} is never read: {reason}", file.path));
    let fix = register(context, installed, Some(path::name(&file.path))).manual_unless(!is_deliberate);
    finding.evidence(&file.path, format!("names {}", installed.driver.name)).fix(fix)
}

fn elsewhere(context: &Context, file: &IcdFile) -> Finding {
    let (loader, own) = (&context.reader.path, context.reader.directory());
    let redirect = context.reader.reads(VENDORS).then(|| {
        Fix::manual("Point it at the system's directory.", [Step::export(VENDORS, &format!("{STANDARD_DIRECTORY}/"))])
    });
    let link = Action::Link { link: path::join(own, path::name(&file.path)), to: file.path.clone(), replaces: false };
    LOOKS_ELSEWHERE
        .finding(loader, format!("the loader {loader} reads {own}, not {STANDARD_DIRECTORY}"))
        .evidence(&file.path, "is never read")
        .fixes(redirect)
        .fix(Fix::manual("Link the file into the loader's own directory.", [link]))
}

/// Why the variable that chose the source leads to no driver, and a value that would.
fn hides(context: &Context, variable: &str) -> Finding {
    let (registry, reader) = (&context.facts.software.registry, &context.reader);
    let value = context.facts.variable(variable).unwrap_or("");
    let named = registry.files.iter().find(|file| file.location == IcdLocation::NamedByVariable);
    let is_broken = registry.source == Source::Nothing || registry.miss.is_some();
    let problem = match &registry.miss {
        Some(miss) => format!("which {miss}"),
        None if !is_broken => format!("which replaces {}", reader.directory()),
        None if value.is_empty() => "and an empty value blinds this loader".to_owned(),
        None if value.contains(':') => "but it takes one directory, not a list".to_owned(),
        None if reader.kind == LoaderKind::Khronos && (value.ends_with(".icd") || value.contains(".so")) => {
            "but this loader takes only a directory".to_owned()
        }
        None if named.is_some() || reader.needs_final_slash() && value == reader.directory() => {
            "but this loader needs a trailing slash".to_owned()
        }
        None => "which does not exist".to_owned(),
    };
    let mut finding = VARIABLE_HIDES.finding(variable, format!("{variable} is set to '{value}', {problem}"));
    let hidden: Vec<&str> = registry
        .files
        .iter()
        .filter(|file| file.location == IcdLocation::Hidden)
        .map(|file| file.path.as_str())
        .collect();
    if !hidden.is_empty() {
        finding = finding.evidence(&reader.path, format!("does not read {}", text::and_list(hidden)));
    }
    let mended = named.map(|file| {
        Fix::manual(
            "Give it a directory, with a final slash.",
            [Step::export(VENDORS, &format!("{}/", path::parent(&file.path)))],
        )
    });
    finding
        .fixes(mended)
        .fix(Fix::manual("Unset it.", [Step::new(Place::Environment, format!("unset {}", text::shell_word(variable)))]))
}

fn ignored(context: &Context, variable: &str) -> Finding {
    let loader = context.facts.software.loader.identity.as_ref().unwrap_or(&context.reader);
    let value = context.facts.variable(variable).unwrap_or("");
    let mut finding = VARIABLE_IGNORED.finding(
        variable,
        format!("{variable} is set to '{value}', but this libOpenCL ({}) ignores it", loader.describe()),
    );
    for other in context.facts.software.loader.others.iter().filter(|other| other.reads(variable)) {
        finding =
            finding.evidence(&other.path, format!("{} reads it, but comes later in the search", other.describe()));
    }
    finding
}

/// The variable that names a driver which the loader does not reach.
fn naming_variable(context: &Context, installed: Installed, file: Option<&IcdFile>) -> Option<&'static str> {
    let names = |variable: &&str| match (&installed.driver.origin, file) {
        (Origin::Variable(name), _) => name == variable,
        (_, Some(file)) => context.facts.variable(variable).is_some_and(|value| {
            value.split(':').any(|part| !part.is_empty() && file.path.contains(part.trim_end_matches('/')))
        }),
        _ => false,
    };
    VARIABLES.into_iter().find(names)
}

fn unreached(context: &Context, installed: Installed) -> Option<Finding> {
    let registry = &context.facts.software.registry;
    let file = registry.files.iter().find(|file| Some(file.path.as_str()) == installed.driver.icd_file());
    let chosen_by = registry.chosen_by.as_deref();
    Some(match (&installed.driver.origin, file.map(|file| (file, file.location))) {
        (Origin::Direct, _) | (_, Some((_, IcdLocation::Read))) => return None,
        (_, Some((file, IcdLocation::MisspeltDirectory))) => misspelt(context, installed, file),
        (_, Some((file, IcdLocation::Misnamed | IcdLocation::Misplaced))) => misplaced(context, installed, file),
        (_, Some((file, IcdLocation::StandardDirectory))) => elsewhere(context, file),
        (_, Some((_, IcdLocation::Hidden))) => hides(context, chosen_by?),
        (Origin::Variable(_), _) | (_, Some((_, IcdLocation::NamedByVariable))) => {
            match naming_variable(context, installed, file)? {
                variable if Some(variable) == chosen_by => hides(context, variable),
                variable if context.reader.reads(variable) => {
                    let problem = if variable == FILENAMES {
                        "takes libraries, not .icd files"
                    } else {
                        "gives way to OCL_ICD_VENDORS"
                    };
                    VARIABLE_IGNORED
                        .finding(variable, format!("{variable} {problem}"))
                        .fix(register(context, installed, None))
                }
                variable => ignored(context, variable)
                    .evidence(variable, format!("leads to {}", installed.title()))
                    .fix(register(context, installed, None)),
            }
        }
        _ if context.misnamed.iter().any(|(_, meant)| meant.index == installed.index) => return None,
        // On Android it is the search path that is missing, not a file.
        _ if context.facts.is_android()
            || registry.files.iter().any(|file| file.location == IcdLocation::Read && file.names().is_empty()) =>
        {
            return None;
        }
        _ => {
            let directory = context.reader.directory();
            let lack = if registry.default_miss == Some(Miss::Absent) {
                format!("{directory} does not exist")
            } else {
                format!("no .icd file in {directory} names it")
            };
            let finding = UNREGISTERED.finding(
                installed.subject(),
                format!("{} is installed, but not registered: {lack}", installed.title()),
            );
            finding.evidence("disk", installed.subject()).fix(register(context, installed, None))
        }
    })
}

fn unusable_directory(context: &Context) -> Option<Draft> {
    let (registry, directory) = (&context.facts.software.registry, context.reader.directory());
    let miss = registry
        .miss
        .as_ref()
        .filter(|miss| registry.chosen_by.is_none() && !matches!(miss, Miss::Absent | Miss::Unchecked { .. }))?;
    let fix = match miss {
        Miss::Denied { at } => Fix::automatic(
            "Let everyone read it.",
            text::unique([at.as_str(), directory])
                .into_iter()
                .map(|path| Action::MakeReadable { path: path.to_owned() }),
        ),
        _ => Fix::automatic("Move it aside, to make room for a directory.", [Action::set_aside(directory)]),
    };
    let finding = DIRECTORY_UNUSABLE
        .finding(directory, format!("the vendor directory {directory} {miss}"))
        .evidence(
            "not checked",
            if miss.hides_content() { "the files in it; run cldoctor again afterwards" } else { "" },
        )
        .symptom(NO_PLATFORMS)
        .fix(fix);
    Some(Impact::Everything.of(finding).overruled_by(super::grading::Proof::Platform))
}

pub fn check(context: &Context) -> Vec<Draft> {
    let software = &context.facts.software;
    let is_direct = software.loader.kind() == Some(LoaderKind::VendorDirect);
    let mut drafts = Vec::from_iter(unusable_directory(context).filter(|_| !is_direct));
    let is_blind = software.registry.is_out_of_sight();
    for installed in context.drivers.iter().filter(|installed| !installed.driver.reached && !is_blind) {
        drafts.extend(unreached(context, *installed).map(|finding| {
            let is_a_defect = finding.kind == &DIRECTORY_MISNAMED
                || finding.kind == &ICD_MISPLACED && finding.fixes.iter().any(|fix| fix.automatic);
            if is_a_defect { Impact::Files(installed.index) } else { Impact::Unreached(installed.index) }
                .of(finding.symptom(NO_PLATFORMS))
        }));
    }
    let is_reported = |drafts: &[Draft], variable: &str| drafts.iter().any(|draft| draft.finding.subject == variable);
    if let Some(variable) =
        software.registry.chosen_by.as_deref().filter(|variable| !is_direct && !is_reported(&drafts, variable))
        && software.drivers.iter().all(|driver| !driver.reached)
        && (software.registry.source == Source::Nothing
            || software.registry.files.iter().all(|file| file.location != IcdLocation::Read))
    {
        drafts.push(Impact::Everything.of(hides(context, variable)));
    }
    for variable in
        VARIABLES.into_iter().filter(|variable| context.facts.variable(variable).is_some_and(|value| !value.is_empty()))
    {
        let is_read = software
            .loader
            .identity
            .as_ref()
            .is_none_or(|loader| loader.reads(variable) || loader.kind == LoaderKind::Stub);
        if !is_read && !is_reported(&drafts, variable) {
            drafts.push(ignored(context, variable).severity(Severity::Note).into());
        }
    }
    drafts
}
