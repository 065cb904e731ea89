//! Findings on a driver's own library: whether it is there, and is a driver at all.

use super::linking::with_leads;
use crate::advice::{Advisor, DriverName, move_aside, rewrite};
use crate::facts::driver::{ENTRY_POINT, EntryPoint, Origin};
use crate::facts::loader::{Identity, LoaderKind, SONAME};
use crate::finding::{Action, Fault, Fix, Kind, Severity, Source, StageName, Subject, Symptom};
use crate::linker::Library;
use crate::rules::Stack;
use crate::{path, text};

/// What leads the loader to a driver.
pub fn source_of(origin: &Origin) -> Source {
    match origin {
        Origin::IcdFile(place) | Origin::Variable(place) => Source::at(place),
        Origin::Direct => Source::Label("every OpenCL program"),
        Origin::Unregistered => Source::Disk,
    }
}

pub const NOT_FOUND: Kind = Kind {
    id: "driver-not-found",
    stage: StageName::Driver,
    title: "An .icd file names a library that is not found",
    explanation: "A name without a path is searched for like any library, and not beside the \
        .icd file. A relative path starts at the program's working directory. ~ and variables \
        are not expanded. The file may also be left from a driver that was removed.",
    example: "/etc/OpenCL/vendors/mali.icd names libMaliOpenCL.so.1, which is not where the \
        linker looks",
    usual_fix: "Install the driver, or write its full path in the .icd file.",
};

pub struct LostDriver<'l> {
    pub stack: Option<&'l Stack>,
    /// The search for it.
    pub library: &'l Library,
    /// A paste may not show what names it.
    pub origin: Option<&'l Origin>,
    /// Where the driver really is.
    pub better_name: Option<&'l str>,
    /// The hardware calls for it, or there is no other.
    pub is_needed: bool,
}

pub fn not_found(advisor: &Advisor, lost: &LostDriver) -> Fault {
    let library = lost.library;
    let name = &lost.library.name;
    let (subject, named_by, icd_file) = match lost.origin {
        Some(Origin::IcdFile(file)) => (Subject::File(file.clone()), file.as_str(), Some(file)),
        Some(Origin::Variable(variable)) => {
            (Subject::Variable(variable.clone()), variable.as_str(), None)
        }
        _ => (Subject::File(name.clone()), "an .icd file", None),
    };
    let state = match &library.stand_in {
        Some(_) => "is not where the linker looks",
        None if library.rejected().is_some() => "is not a library",
        None if advisor.is_from_paste() => "is not found",
        None => "does not exist",
    };
    let hint = match name.chars().next() {
        Some('$' | '~') => " (neither ~ nor variables are expanded)",
        Some(first) if first != '/' && name.contains('/') => {
            " (a relative path starts at the working directory)"
        }
        _ => "",
    };
    let mut fixes = if advisor.has_lead(library) {
        advisor.for_missing(library, None)
    } else {
        Vec::new()
    };
    let file = advisor
        .facts
        .zip(icd_file)
        .and_then(|(facts, file)| facts.software.registry.file(file));
    if let Some(file) = file
        && let Some(line) = lost.better_name
    {
        // A stale cache or a lost link is mended as such. Otherwise one line is less than a new
        // directory for all.
        let is_stale = fixes.first().is_some_and(|fix| {
            fix.steps
                .iter()
                .all(|step| step.action() == Some(&Action::Ldconfig))
        });
        fixes.retain(|fix| is_stale || !name.contains('/') || fix.actions().next().is_none());
        let fix = Fix::proposed(
            "Make the file name the library that is installed.",
            [rewrite(file, line)],
        );
        fixes.insert(usize::from(is_stale), fix);
    }
    if fixes.is_empty() {
        let install = lost
            .stack
            .and_then(|stack| advisor.install_stack(stack))
            .map(|fix| fix.manual_unless(lost.is_needed));
        fixes.push(install.unwrap_or(Fix::advice(format!(
            "Install the driver that provides {name}, or correct the name."
        ))));
        if advisor.is_from_paste() {
            fixes.push(Fix::advice(
                "If the library is on disk, write its full path in the .icd file.",
            ));
        }
        let how = "If the driver was removed on purpose, rename its .icd file.";
        fixes.extend(icd_file.map(|file| Fix::manual(how, [Action::set_aside(file)])));
    }
    let fault = NOT_FOUND.about(
        subject,
        format!("{named_by} names {name}, which {state}{hint}"),
    );
    with_leads(
        advisor,
        fault.culprits([Subject::File(name.clone())]),
        &[library],
    )
    .symptom(Symptom::NoPlatforms)
    .fixes(fixes)
}

pub const NOT_A_DRIVER: Kind = Kind {
    id: "not-a-driver",
    stage: StageName::Driver,
    title: "An .icd file names a library that is not a driver",
    explanation: "A driver, or one of its dependencies, must export \
        clGetExtensionFunctionAddress. The file must never name the loader: the Khronos loader \
        then calls itself, and hangs.",
    example: "/etc/OpenCL/vendors/acme.icd names /lib/aarch64-linux-gnu/libacmecore.so.1, which \
        is not an OpenCL driver: it does not export clGetExtensionFunctionAddress",
    usual_fix: "Write the name of the vendor's driver library in the file.",
};

pub fn not_a_driver(
    advisor: &Advisor,
    driver: DriverName,
    origin: &Origin,
    entry_point: EntryPoint,
    hangs: bool,
) -> Fault {
    let what = match entry_point {
        EntryPoint::InThisLoader => "leads back to the loader itself, not to a driver",
        EntryPoint::InKhronosLoader | EntryPoint::InOclIcd => {
            "leads to another loader, not to a driver"
        }
        _ => &format!("is not an OpenCL driver: it does not export {ENTRY_POINT}"),
    };
    let summary = format!(
        "{} names {}, which {what}",
        source_of(origin),
        driver.file()
    );
    if let Some(real) = advisor
        .search()
        .and_then(|search| search.newer_copies.get(driver.file()))
    {
        let aside = Fix::manual(
            "Rename the stray library.",
            advisor.then_ldconfig(vec![Action::set_aside(driver.file())]),
        );
        let unsearched = advisor
            .stop_searching(driver.file())
            .map(|step| Fix::manual("Stop searching its directory.", [step]));
        let fault = NOT_A_DRIVER
            .about_file(driver.file(), summary)
            .evidence(Source::Disk, format!("it hides the driver {real}"));
        return fault
            .symptom(Symptom::NoPlatforms)
            .fixes(unsearched)
            .fix(aside);
    }
    let aside = driver
        .icd_file()
        .map(|file| move_aside(file).manual_unless(hangs));
    let fault = NOT_A_DRIVER.about_file(driver.file(), summary).fixes(aside);
    if hangs && driver.found.is_some_and(|found| found.reached) {
        return fault.symptom(Symptom::Hang);
    }
    fault
        .symptom(Symptom::NoPlatforms)
        .advice("Name the vendor's driver library in the file instead.")
}

pub const VENDOR_LIBRARY_REPLACED: Kind = Kind {
    id: "vendor-library-replaced",
    stage: StageName::Loader,
    title: "A general loader has replaced the vendor's libOpenCL",
    explanation: "From release 6.4.3, Vivante's libOpenCL is the driver itself. Its .icd file \
        names a library that does not exist. That does no harm until a general loader, such as \
        ocl-icd, replaces the vendor's library. The loader reads the file, and finds nothing.",
    example: "programs get the general loader /lib/aarch64-linux-gnu/libOpenCL.so.1 (ocl-icd \
        2.3.1), but Vivante needs its own libOpenCL",
    usual_fix: "Install the vendor's OpenCL package again, and let it remove the general loader.",
};

pub fn library_replaced(
    advisor: &Advisor,
    stack: &Stack,
    driver: DriverName,
    loader: Option<&Identity>,
) -> Fault {
    let got = loader.map_or("a general loader".to_owned(), |loader| {
        format!("the general loader {} ({})", loader.path, loader.describe())
    });
    let summary = format!(
        "programs get {got}, but {} needs its own libOpenCL",
        stack.name
    );
    let unshipped = format!("names {}, which this release does not ship", driver.name);
    let mut fault = VENDOR_LIBRARY_REPLACED
        .about_file(loader.map_or(SONAME, |loader| &loader.path), summary)
        .of_stack(stack)
        .likely()
        .symptom(Symptom::NoPlatforms)
        .evidence(Source::at(driver.icd_file().unwrap_or("")), unshipped);
    let mut others = advisor
        .facts
        .iter()
        .flat_map(|facts| &facts.software.loader.others);
    if let Some(hidden) = others.find(|other| other.kind == LoaderKind::VendorDirect) {
        let first = Fix::manual(
            "Put the vendor's library first.",
            [advisor.search_first(path::parent(&hidden.path))],
        );
        fault = fault
            .evidence(
                Source::Disk,
                format!("the vendor's library is {}", hidden.path),
            )
            .fix(first);
    }
    fault.fixes(advisor.replace_loader(stack))
}

pub const ICD_UNUSED: Kind = Kind {
    id: "icd-unused",
    stage: StageName::Loader,
    title: "The .icd files are not read, which is normal here",
    explanation: "This system's libOpenCL is the vendor's driver. It reads no .icd file and no \
        loader variable. So a wrong .icd file does no harm, and you cannot add a second driver.",
    example: "/lib/aarch64-linux-gnu/libOpenCL.so.1 is the driver itself, so it does not read \
        /etc/OpenCL/vendors/Vivante.icd",
    usual_fix: "Nothing needs to be done.",
};

pub fn icd_unused(library: &str, files: &[&str]) -> Fault {
    let summary = format!(
        "{library} is the driver itself, so it does not read {}",
        text::and_list(files)
    );
    ICD_UNUSED
        .about_file(files.first().unwrap_or(&library), summary)
        .at_most(Severity::Note)
}
