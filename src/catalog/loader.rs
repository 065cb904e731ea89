//! Findings on the `libOpenCL` that programs get, and on the program given with `--app`.

use super::linking::{whereabouts, with_leads};
use crate::advice::{Advisor, DriverName, Toolchain};
use crate::facts::app::App;
use crate::facts::loader::{Identity, LINK_NAME, LoaderKind, NAMES, SONAME};
use crate::finding::{Action, Fault, Fix, Kind, Place, Severity, Source, StageName, Step, Symptom};
use crate::linker::{Library, LinkerFacts, Via};
use crate::{path, text};

pub const LOADER_MISSING: Kind = Kind {
    id: "loader-missing",
    stage: StageName::Loader,
    title: "There is no libOpenCL",
    explanation: "Programs link libOpenCL.so.1, a small loader that finds the drivers. Without \
        it they do not start. Most systems get it from ocl-icd. Some vendors, such as Vivante, \
        ship their driver under that name. Do not install the general loader there.",
    example: "the OpenCL loader, libOpenCL.so.1, is not installed",
    usual_fix: "Install the vendor's OpenCL package, or the general loader. On Debian, the \
        general loader is:\n\
        apt-get install ocl-icd-libopencl1",
};

/// `would_help` is false where no driver could follow, as on a chip without OpenCL.
pub fn missing(advisor: &Advisor, library: &Library, would_help: bool) -> Fault {
    let name = &library.name;
    let has_lead = advisor.has_lead(library);
    let mut fixes = if has_lead {
        advisor.for_missing(library, None)
    } else {
        Vec::new()
    };
    // A copy inside some program's own tree is a poor second to the distribution's loader.
    let is_vendors = advisor.facts.and_then(|facts| facts.software.loader.kind())
        == Some(LoaderKind::VendorDirect);
    let unowned_copy = advisor
        .library_search(name)
        .filter(|library_search| library_search.owner.is_none())
        .and_then(|library_search| library_search.copies.first());
    if ![SONAME, LINK_NAME].contains(&path::name(name)) {
        let advice = format!(
            "Only a vendor's own library has this name. Install that, or link the program with \
            {SONAME}."
        );
        fixes.extend(
            advisor
                .vendor_library(name)
                .into_iter()
                .chain([Fix::advice(advice)]),
        );
    } else if !has_lead || !is_vendors && unowned_copy.is_some_and(|copy| !copy.is_configured) {
        fixes.splice(0..0, advisor.install_loader());
    }
    let mut drivers = advisor
        .facts
        .iter()
        .flat_map(|facts| &facts.software.drivers)
        .filter_map(|driver| driver.file());
    if let Some(driver) = drivers.next()
        && let Some(_) = &advisor.phone
        && !has_lead
    {
        let app = advisor.facts.and_then(|facts| facts.software.app.as_ref());
        let directory = app.map_or("/data/local/tmp", |app| path::parent(&app.path));
        let link = format!(
            "ln -s {} {}",
            text::shell_word(driver),
            text::shell_word(&path::join(directory, name))
        );
        let search = Step::export(
            "LD_LIBRARY_PATH",
            &format!("{directory}:{}", path::parent(driver)),
        );
        let how = format!("OpenCL is inside {driver}. Give it this name beside the program.");
        fixes = vec![Fix::manual(
            how,
            [Step::command(Place::Target, link), search],
        )];
    }
    if fixes.is_empty() {
        let advice = "Add an OpenCL loader (ocl-icd or the Khronos one) to the system, or the \
            GPU vendor's own libOpenCL.";
        fixes.push(Fix::advice(advice));
    }
    let summary = format!(
        "the OpenCL loader, {name}, is {}",
        whereabouts(advisor, &[library])
    );
    let fault = LOADER_MISSING
        .about_file(name, summary)
        .symptom(Symptom::NamedLibraryNotFound(name.clone()));
    with_leads(advisor, fault, &[library])
        .fixes(fixes.into_iter().map(|fix| fix.manual_unless(would_help)))
}

pub const LOADER_SHADOWED: Kind = Kind {
    id: "loader-shadowed",
    stage: StageName::Loader,
    title: "A stub or stray libOpenCL comes first",
    explanation: "The linker takes the first libOpenCL that it finds. That can be a stub for \
        linking, a program's own copy, or one vendor's library. Then the real loader is not \
        used, and the registered drivers are never opened.",
    example: "programs get /opt/sdk/stubs/libOpenCL.so.1, a stub with no driver behind it, and \
        it hides the loader /lib/aarch64-linux-gnu/libOpenCL.so.1",
    usual_fix: "Take the directory of that file out of LD_LIBRARY_PATH. Or rename the file, and \
        run ldconfig.",
};

/// Programs get `first`, through `via`. The `unread` files are those that a real loader would read.
pub fn shadowed(
    advisor: &Advisor,
    first: &Identity,
    via: Via,
    hidden: Option<&Identity>,
    unread: &[&str],
) -> Fault {
    let file = &first.path;
    let real = &first.real_path;
    let is_stub = first.kind == LoaderKind::Stub;
    let what = if is_stub {
        "a stub with no driver behind it"
    } else {
        "a single vendor's library that reads no .icd file"
    };
    let hides = hidden.map_or(String::new(), |hidden| {
        format!(", and it hides the loader {}", hidden.path)
    });
    let mut fault = LOADER_SHADOWED
        .about_file(file, format!("programs get {file}, {what}{hides}"))
        .evidence(Source::at(file), format!("found through {}", via.label()))
        .fixes(
            advisor
                .stop_searching(file)
                .map(|step| Fix::manual("Stop searching its directory.", [step])),
        );
    if let Some(step) = advisor.stop_preloading(file) {
        fault = fault.fix(Fix::manual("Stop preloading it.", [step]));
    }
    if !unread.is_empty() {
        fault = fault.evidence(
            Source::at(advisor.vendor_directory),
            format!("never read: {}", text::and_list(unread)),
        );
    }
    if hidden.is_none() {
        return fault.fixes(advisor.install_loader());
    }
    let mut set_aside = vec![Action::set_aside(file)];
    // With the file left in place, ldconfig would make its link again.
    let is_beside = path::parent(real).ends_with(path::parent(file));
    if is_beside && path::name(real) != path::name(file) && path::name(real).starts_with(LINK_NAME)
    {
        set_aside.push(Action::set_aside(real));
    }
    let is_system_wide = matches!(via, Via::Cache | Via::Default | Via::PathFile);
    let is_packaged = advisor
        .search()
        .is_some_and(|search| search.owners.contains_key(file));
    let fix = Fix::proposed(
        "Rename it, so that it is not used.",
        advisor.then_ldconfig(set_aside),
    );
    fault.fix(fix.manual_unless(is_stub && is_system_wide && !is_packaged))
}

/// The program's `own` loader looks for `.icd` files, and the system's `libOpenCL` is a driver that
/// has none.
pub fn own_loader_hides(own: &Identity, direct: &Identity) -> Fault {
    let file = &own.path;
    let hidden = &direct.path;
    let summary =
        format!("the program's own loader, {file}, does not reach the system's driver, {hidden}");
    let preload = Fix::manual(
        "Load the system's library first.",
        [Step::export("LD_PRELOAD", hidden)],
    );
    let fault = LOADER_SHADOWED
        .about_file(file, summary)
        .symptom(Symptom::NoPlatforms);
    let fault = fault.evidence(
        Source::at(hidden),
        format!("{}; no .icd file names it", direct.describe()),
    );
    fault
        .fix(preload)
        .advice("Use a build of the program that links the system's libOpenCL.")
}

pub const LINK_NAME_MISSING: Kind = Kind {
    id: "link-name-missing",
    stage: StageName::Loader,
    title: "A name of libOpenCL is missing",
    explanation: "Distributions put the name libOpenCL.so, with no number, in the development \
        package. Usually only builds need it. But some programs open that name at run time, such \
        as Arm Compute Library and TensorFlow Lite. Some vendors have the opposite gap, and ship \
        no libOpenCL.so.1.",
    example: "/usr/bin/infer opens libOpenCL.so, which does not exist; the library is \
        /lib/aarch64-linux-gnu/libOpenCL.so.1",
    usual_fix: "Add a link in the directory of the loader:\n\
        ln -s libOpenCL.so.1 libOpenCL.so",
};

/// Who asks for the name that is missing. The text is the path of the loader that is there.
pub enum NameUser<'n> {
    Program(&'n App, &'n str),
    /// With the program's name first.
    KnownProgram(&'n str, &'n str),
    PastedProgram,
    Builds(&'n str),
    /// The loader lacks the name with a number.
    ForeignPrograms(&'n str),
}

fn link_in(name: &str, directory: &str, loader: &str) -> Action {
    let link = path::join(directory, name);
    let is_beside = path::parent(&link) == path::parent(loader);
    Action::Link {
        link,
        to: if is_beside {
            path::name(loader)
        } else {
            loader
        }
        .to_owned(),
        replaces: false,
    }
}

fn link_in_search(advisor: &Advisor, name: &str, loader: &str) -> Fix {
    let own = path::parent(loader);
    let is_own = |directory: &&str| path::without_usr(directory) == path::without_usr(own);
    let identity = advisor
        .facts
        .and_then(|facts| facts.software.loader.identity.as_ref());
    // `/lib` may lead to `/usr/lib`, or be a directory of its own.
    let real = identity.map(|identity| path::parent(&identity.real_path));
    let home = real.filter(is_own).unwrap_or(own);
    let searched = advisor
        .search()
        .and_then(|search| search.library_directory.as_deref());
    let link = match searched.filter(|directory| !is_own(directory)) {
        Some(directory) => link_in(name, directory, loader),
        None => link_in(name, home, &path::join(home, path::name(loader))),
    };
    Fix::proposed(format!("Link {name} to the loader."), [link])
}

pub fn link_name_missing(advisor: &Advisor, name: &str, user: NameUser) -> Fault {
    let about = |summary: &str| LINK_NAME_MISSING.about_file(name, summary);
    let package = advisor.development_packages(Toolchain::default());
    match user {
        NameUser::Program(app, loader) => {
            let names = text::and_list(&app.opens);
            let is_seen = app.view.is_seen;
            let sign = if is_seen || !app.view.programs.is_empty() {
                format!("asks for {names}")
            } else {
                format!("holds the text {names}")
            };
            about(&format!(
                "{} opens {name}, which does not exist; the library is {loader}",
                app.path
            ))
            .likely_if(!is_seen)
            .evidence(Source::at(&app.path), sign)
            // Any other name is a vendor's, and promises more than a loader has.
            .fix(
                link_in_search(advisor, name, loader)
                    .manual_unless(NAMES.contains(&path::name(name))),
            )
            .fixes(package)
        }
        NameUser::KnownProgram(program, loader) => about(&format!(
            "{program} opens {name}, which does not exist; the library is {loader}"
        ))
        .fix(link_in_search(advisor, name, loader).manual_unless(NAMES.contains(&name)))
        .fixes(package),
        NameUser::PastedProgram => {
            let how = format!("Add the name in the directory that holds {SONAME}.");
            let link = Fix::command(
                how,
                Place::Target,
                format!("ln -s {SONAME} DIRECTORY/{LINK_NAME}"),
            );
            about(&format!(
                "the program cannot open {name}: the loader is not installed, or has only its name with a number"
            ))
            .fixes(package)
            .fix(link)
        }
        NameUser::Builds(loader) => {
            let summary =
                format!("{name} is missing; only builds and a few programs need this name");
            about(&summary)
                .at_most(Severity::Note)
                .fix(link_in_search(advisor, name, loader).into_manual())
        }
        NameUser::ForeignPrograms(loader) => {
            let own = path::name(loader);
            about(&format!(
                "the library is called {own}, so programs built elsewhere, which ask for {name}, \
                do not start"
            ))
            .at_most(Severity::Note)
            .fix(Fix::manual(
                "Add that name.",
                [link_in(name, path::parent(loader), loader)],
            ))
        }
    }
}

pub const LOADER_OUTDATED: Kind = Kind {
    id: "loader-outdated",
    stage: StageName::Loader,
    title: "The loader is older than the platform",
    explanation: "Programs can call only the functions that the loader exports. A program that \
        needs newer functions fails. All others work. cldoctor looks at the exports, because \
        some loaders claim a version that they do not fully have.",
    example: "the loader has the functions of OpenCL 1.2, but the platform Portable Computing \
        Language offers 3.0",
    usual_fix: "Update the loader. ocl-icd 2.3 has the functions of OpenCL 3.0.",
};

/// The loader has the functions of OpenCL `has`, and a platform offers `offered`.
pub fn outdated(
    loader: Option<&Identity>,
    has: &str,
    platform: Option<&str>,
    offered: &str,
) -> Fault {
    let platform = platform.map_or("a platform".to_owned(), |name| {
        format!("the platform {name}")
    });
    let file = loader.map_or(SONAME, |loader| &loader.path);
    LOADER_OUTDATED
        .about_file(
            file,
            format!(
                "the loader has the functions of OpenCL {has}, but {platform} \
            offers {offered}"
            ),
        )
        .at_most(Severity::Warning)
        .statements(
            Source::at(file),
            loader.map(|loader| format!("{}, as its exports show", loader.describe())),
        )
        .advice(
            "Update the loader if a program needs the newer functions; ocl-icd 2.3 has those \
            of 3.0.",
        )
}

/// For a driver that follows version 2 of `cl_khr_icd`.
pub fn too_old_for(loader: &Identity, driver: DriverName) -> Fault {
    let summary =
        format!("the loader is too old for {driver}, which needs version 2 of cl_khr_icd");
    let fault = LOADER_OUTDATED
        .about_file(&loader.path, summary)
        .evidence(Source::at(&loader.path), loader.describe());
    fault.advice("Update the loader: ocl-icd has it from 2.3.3.")
}

pub const PROGRAM_UNSUITED: Kind = Kind {
    id: "program-unsuited",
    stage: StageName::Loader,
    title: "The program cannot use this system's libraries",
    explanation: "A program needs a linker, a libOpenCL and a driver for its own architecture \
        and C library. A statically linked program cannot load a driver at all.",
    example: "/usr/bin/app is built for armhf with glibc, and this aarch64 system lacks its \
        linker, /lib/ld-linux-armhf.so.3",
    usual_fix: "Build the program for this system, and link it dynamically.",
};

/// The program asks for a linker that is not there. With none named, it is statically linked.
pub fn program_unsuited(app: &App, linker: &LinkerFacts, interpreter: Option<&str>) -> Fault {
    let path = &app.path;
    let built_for = format!("{} with {}", linker.abi, linker.libc.name());
    let Some(interpreter) = interpreter else {
        let summary = format!("{path} is statically linked, so it cannot load an OpenCL driver");
        return PROGRAM_UNSUITED
            .about_file(path, summary)
            .advice("Build it as a dynamically linked program.");
    };
    let lack = format!(
        "this {} system lacks its linker, {interpreter}",
        app.system_abi
    );
    let install = format!("install the C library, loader and driver for {built_for}");
    let fault =
        PROGRAM_UNSUITED.about_file(path, format!("{path} is built for {built_for}, and {lack}"));
    fault.advice(format!(
        "Use a build of the program for this system, or {install}."
    ))
}
