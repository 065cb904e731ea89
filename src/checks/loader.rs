//! The `libOpenCL` that programs get, and the program given with `--app`.

use super::context::Context;
use super::grading::{Draft, Impact};
use super::linking::{self, Subject};
use super::{cure, install};
use crate::facts::app::{self, App};
use crate::facts::loader::{Identity, LINK_NAME, LoaderKind, SONAME};
use crate::finding::{Action, Fix, Kind, Severity, StageName};
use crate::linker::{Libc, Library, Via};
use crate::probe::Refusal;
use crate::{path, text};

pub const LOADER_MISSING: Kind = Kind {
    id: "loader-missing",
    stage: StageName::Loader,
    title: "There is no libOpenCL",
    explanation: "Programs link libOpenCL.so.1, a small loader that finds the drivers. Without it they do not start. Most \
        systems get it from ocl-icd. Some vendors, Vivante above all, ship their driver under that name, and there the \
        general loader must not be installed.",
};

pub const LOADER_SHADOWED: Kind = Kind {
    id: "loader-shadowed",
    stage: StageName::Loader,
    title: "A stub or stray libOpenCL comes first",
    explanation: "The linker takes the first libOpenCL that it finds. A stub made for linking, a copy bundled with a \
        program, or a bare vendor library can come before the real loader, and then the registered drivers are never \
        opened.",
};

pub const LINK_NAME_MISSING: Kind = Kind {
    id: "link-name-missing",
    stage: StageName::Loader,
    title: "libOpenCL lacks a name by which programs ask for it",
    explanation: "Distributions put the plain name in the development package, because only builds should need it. \
        Some programs, such as Arm Compute Library and TensorFlow Lite, open that name at run time all the same. \
        Some vendors do the reverse, and ship no libOpenCL.so.1.",
};

pub const LOADER_OUTDATED: Kind = Kind {
    id: "loader-outdated",
    stage: StageName::Loader,
    title: "The loader is older than the platform",
    explanation: "Programs reach a driver only through the functions that the loader exports. Those that use the newer \
        version's functions fail to start or to bind; all others work. cldoctor judges a loader by its exports, since \
        some declare a version whose functions they lack.",
};

pub const PROGRAM_UNSUITED: Kind = Kind {
    id: "program-unsuited",
    stage: StageName::Loader,
    title: "The program cannot use this system's libraries",
    explanation: "A program needs a linker, a libOpenCL and a driver of its own architecture and C library. A statically \
        linked program cannot load a driver at all.",
};

fn install_loader(context: &Context) -> Option<Fix> {
    let installer = &context.installer;

    match installer.stacks.iter().find(|stack| stack.replaces_loader) {
        Some(stack) => installer.stack(stack),
        None if context.facts.is_android() => Some(Fix::advice(super::android::NO_VENDOR_DRIVER)),
        None => installer.fix("Install the OpenCL loader.", install::names(&installer.distribution?.loader), |_| ()),
    }
}

fn missing(context: &Context, subject: &Subject, root: &Library) -> Option<Draft> {
    let closure = &context.facts.software.loader.closure;
    if root.rejected().is_some() {
        return linking::unusable(context, subject, closure, 0);
    }
    let clue = context.facts.software.search.missing.get(&root.name);
    let has_lead = root.stand_in.is_some() || clue.is_some_and(|clue| clue.owner.is_some());
    let mut cures = if has_lead { cure::for_missing(context, root, None) } else { Vec::new() };
    // A copy inside some program's own tree is a poor second to the distribution's loader.
    let is_stray = clue.and_then(|clue| clue.copies.first()).is_some_and(|copy| !copy.is_configured)
        && context.facts.software.loader.kind() != Some(LoaderKind::VendorDirect);
    if !has_lead || is_stray && clue.is_some_and(|clue| clue.owner.is_none()) {
        cures.splice(0..0, install_loader(context));
    }
    if cures.is_empty() {
        cures.push(Fix::advice(
            "Add an OpenCL loader (ocl-icd or the Khronos one) to the system, or the GPU vendor's own libOpenCL.",
        ));
    }
    let state = if root.stand_in.is_some() { "is not where the linker looks" } else { "is not installed" };
    let finding = LOADER_MISSING.finding(&root.name, format!("the OpenCL loader, {}, {state}", root.name));
    let symptom = format!("{}: cannot open shared object file", root.name);
    Some(Impact::Everything.of(linking::with_clues(context, finding, &[root]).symptom(symptom).fixes(cures)))
}

fn shadowed(context: &Context, first: &Identity) -> Option<Draft> {
    let software = &context.facts.software;
    let hidden = software.loader.others.iter().find(|other| other.kind.is_loader());
    let registered: Vec<&str> =
        software.registry.files.iter().filter(|file| !file.names().is_empty()).map(|file| file.path.as_str()).collect();
    let is_stub = first.kind == LoaderKind::Stub;
    if !is_stub && (first.kind.is_loader() || hidden.is_none() || registered.is_empty() || context.facts.is_android()) {
        return None;
    }
    let what =
        if is_stub { "a stub with no driver behind it" } else { "a single vendor's library that reads no .icd file" };
    let hides = hidden.map_or(String::new(), |hidden| format!(", and it hides the loader {}", hidden.path));
    let via = software.loader.closure.root().and_then(|root| root.via).unwrap_or(Via::Path);
    let mut finding = LOADER_SHADOWED
        .finding(&first.path, format!("programs get {}, {what}{hides}", first.path))
        .evidence(&first.path, format!("found through {}", via.label()));
    if !registered.is_empty() {
        finding = finding.evidence(context.reader.directory(), format!("never read: {}", text::and_list(&registered)));
    }
    let owner = software.search.owners.get(&first.path);
    let mut set_aside = vec![Action::set_aside(&first.path)];
    // With the file left in place, ldconfig would make its link again.
    set_aside.extend(
        (path::name(&first.real_path) != path::name(&first.path)
            && path::name(&first.real_path).starts_with(LINK_NAME)
            && path::parent(&first.real_path).ends_with(path::parent(&first.path)))
        .then(|| Action::set_aside(&first.real_path)),
    );
    set_aside.extend(cure::then_ldconfig(context, Action::Ldconfig).into_iter().skip(1));
    let is_system_wide = matches!(via, Via::Cache | Via::Default | Via::PathFile);
    finding = finding
        .fixes(
            linking::without_directory_of(context, &first.path)
                .map(|step| Fix::manual("Stop searching its directory.", [step])),
        )
        .fixes(hidden.map(|_| {
            Fix::automatic("Move it aside.", set_aside).manual_unless(is_stub && is_system_wide && owner.is_none())
        }))
        .fixes(install_loader(context).filter(|_| hidden.is_none()));
    let works = context.platforms().any(|platform| !platform.devices.is_empty());
    let is_vendors_way = context.drivers.first().is_some_and(|direct| direct.stack.is_some()) && !is_stub;
    Some(match () {
        () if is_vendors_way && (works || context.probe().is_none()) => finding.severity(Severity::Note).into(),
        () if works || !is_stub && context.probe().is_none() => finding.severity(Severity::Warning).likely().into(),
        // The library also counts as the only driver. That it is no libOpenCL at all is this same fault.
        () if !is_stub
            && !context.drivers.is_empty()
            && context.probe().is_some_and(|probe| matches!(probe.refusal, Some(Refusal::LacksFunction { .. }))) =>
        {
            Impact::Everything.of(finding.symptom(linking::NO_PLATFORMS)).blaming(0)
        }
        () => Impact::Everything.of(finding.symptom(linking::NO_PLATFORMS)),
    })
}

fn link_name(context: &Context, first: &Identity) -> Option<Draft> {
    let software = &context.facts.software;
    let wanted_by = software.app.as_ref().filter(|app| app.opens_nothing);
    if wanted_by.is_none() && (software.loader.has_link_name || software.app.is_some() || context.facts.is_android()) {
        return None;
    }
    let name = wanted_by
        .and_then(|app| app.opens.iter().find(|name| !name.contains('/')).or(app.opens.first()))
        .map_or(LINK_NAME, String::as_str);
    let link = path::join(software.search.library_directory.as_deref().unwrap_or(path::parent(&first.path)), name);
    let is_beside = path::without_usr(path::parent(&link)) == path::without_usr(path::parent(&first.path));
    let to = if is_beside { path::name(&first.path) } else { &first.path }.to_owned();
    let fix = Fix::automatic(format!("Link {name} to the loader."), [Action::Link { link, to, replaces: false }]);
    Some(match wanted_by {
        Some(app) => {
            let finding = LINK_NAME_MISSING.finding(
                name,
                format!("{} opens {name}, which does not exist; the library is {}", app.path, first.path),
            );
            let package = context.installer.distribution.and_then(|known| {
                context.installer.fix("Install the development package.", install::names(&known.development), |_| ())
            });
            Impact::Everything.of(finding
                .likely()
                .evidence(&app.path, format!("holds the text {}", text::and_list(&app.opens)))
                .fix(fix)
                .fixes(package))
        }
        None => {
            let summary =
                format!("{LINK_NAME} is absent, which matters only to builds and to programs that open that name");
            LINK_NAME_MISSING.finding(LINK_NAME, summary).severity(Severity::Note).fix(fix.manual_unless(false)).into()
        }
    })
}

fn outdated(context: &Context, loader: &Identity) -> Option<Draft> {
    let offered = loader.opencl_version.filter(|_| loader.kind.is_loader())?;
    let of_probe = context.platforms().filter(|platform| !platform.devices.is_empty()).filter_map(|platform| {
        let [major, minor] = *text::version_numbers(&platform.version).first_chunk()?;
        Some((platform.name.as_str(), (major, minor)))
    });
    let of_rules = context
        .known_drivers()
        .filter(|(installed, _)| installed.driver.reached)
        .filter_map(|(_, stack)| Some((stack.name.as_str(), stack.opencl_version?)));
    // The table of functions ends at 3.0, so nothing newer can be told from it.
    let (name, (major, minor)) = of_probe.chain(of_rules).find(|(_, version)| offered < (*version).min((3, 0)))?;
    let summary = format!(
        "the loader has the functions of OpenCL {}.{}, but the platform {name} offers {major}.{minor}",
        offered.0, offered.1
    );
    let finding = LOADER_OUTDATED
        .finding(&loader.path, summary)
        .severity(Severity::Warning)
        .evidence(&loader.path, format!("{}, judged by what it exports", loader.describe()));
    Some(
        finding
            .fix(Fix::advice("Update the loader if a program needs the newer functions; ocl-icd 2.3 has those of 3.0."))
            .into(),
    )
}

fn program(context: &Context, app: &App) -> Vec<Draft> {
    let linker = &context.facts.linker;
    let unsuited = |summary: String, advice: String| {
        vec![Impact::Everything.of(PROGRAM_UNSUITED.finding(&app.path, summary).fix(Fix::advice(advice)))]
    };
    if app.is_static {
        return unsuited(
            format!("{} is statically linked, so it cannot load an OpenCL driver", app.path),
            "Build it as a dynamically linked program.".to_owned(),
        );
    }
    if let Some((_, interpreter)) = app
        .closure
        .missing()
        .find(|(_, library)| library.tried.first().is_some_and(|attempt| attempt.via == Via::Interpreter))
    {
        let built_for = format!("{} with {}", linker.abi, linker.libc.name());
        let summary = format!(
            "{} is built for {built_for}, and this {} system lacks its linker, {}",
            app.path, app.system_abi, interpreter.name
        );
        return unsuited(
            summary,
            format!(
                "Use a build of the program for this system, or install the C library, loader and driver for {built_for}."
            ),
        );
    }
    let loader = context.facts.software.loader.closure.libraries.iter().chain(app::linked_loader(&app.closure));
    let reported = loader.filter(|library| library.path.is_none()).map(|library| library.name.as_str()).collect();
    linking::check(
        context,
        &Subject { title: app.path.clone(), source: "--app", impact: Impact::Everything, reported },
        &app.closure,
    )
}

pub fn check(context: &Context) -> Vec<Draft> {
    let (software, loader) = (&context.facts.software, &context.facts.software.loader);
    let mut drafts = software.app.as_ref().map(|app| program(context, app)).unwrap_or_default();
    if drafts.iter().any(|draft| draft.finding.kind == &PROGRAM_UNSUITED) {
        return drafts;
    }
    let subject = Subject {
        title: "the OpenCL loader".to_owned(),
        source: "every OpenCL program",
        impact: Impact::Everything,
        reported: Vec::new(),
    };
    let absent = loader
        .closure
        .root()
        .filter(|root| root.path.is_none() && !(context.facts.is_android() && root.stand_in.is_some()));
    drafts.extend(absent.and_then(|root| missing(context, &subject, root)));
    // A vendor's own library is judged as the driver that it is.
    if loader.kind() != Some(LoaderKind::VendorDirect) {
        drafts.extend(linking::check(context, &subject, &loader.closure));
    }
    let Some(first) = loader.identity.as_ref().filter(|_| loader.closure.path().is_some()) else { return drafts };
    drafts
        .extend([shadowed(context, first), link_name(context, first), outdated(context, first)].into_iter().flatten());
    let speaks_for_all = context.facts.linker.libc == Libc::Glibc
        && software.app.is_none()
        && first.kind != LoaderKind::Stub
        && drafts.iter().all(|draft| draft.impact != Impact::Everything);
    if speaks_for_all && path::name(&first.path) != SONAME {
        let summary = format!(
            "the library is called {}, so programs built elsewhere, which ask for {SONAME}, do not start",
            path::name(&first.path)
        );
        let link = Action::Link {
            link: path::join(path::parent(&first.path), SONAME),
            to: path::name(&first.path).to_owned(),
            replaces: false,
        };
        drafts.push(
            LINK_NAME_MISSING
                .finding(SONAME, summary)
                .severity(Severity::Note)
                .fix(Fix::manual("Add that name.", [link]))
                .into(),
        );
    } else if speaks_for_all && !first.has_symbol_versions {
        let summary = format!(
            "programs such as clinfo print \"no version information available\" about {}, which is harmless",
            first.path
        );
        drafts.push(linking::UNVERSIONED_LIBRARY.finding(&first.path, summary).severity(Severity::Note).into());
    }
    drafts
}
