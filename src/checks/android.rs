//! Android and Termux: the driver lives in the vendor partition, out of most programs' reach.

use super::context::Context;
use super::grading::{Draft, Impact};
use crate::elf::Defect;
use crate::facts::driver::Origin;
use crate::facts::loader::LINK_NAME;
use crate::finding::{Fix, Kind, Severity, StageName, Step};
use crate::linker::Library;
use crate::{path, text};

pub const LIBRARY_PATH: Kind = Kind {
    id: "android-library-path",
    stage: StageName::Loader,
    title: "Android's driver is outside the program's search path",
    explanation: "A phone's driver is /vendor/lib64/libOpenCL.so, used directly with no loader. Programs outside /vendor, \
        Termux's among them, do not search there, and Android's linker ignores DT_RPATH. LD_LIBRARY_PATH both adds the \
        directories and admits them to the program's namespace. On some newer phones even that gives no platform.",
};

pub const NOT_PUBLIC: Kind = Kind {
    id: "android-not-public",
    stage: StageName::Loader,
    title: "Android apps may not open the driver",
    explanation: "From Android 7 an app can open only the vendor libraries that public.libraries.txt lists, and only by \
        their bare names. Newer apps must also declare the library with uses-native-library in their manifest. Programs \
        started from adb or Termux are not bound by this list.",
};

pub const TERMUX_PLACEHOLDER: Kind = Kind {
    id: "termux-placeholder",
    stage: StageName::Driver,
    title: "Termux's copy of the vendor driver is an empty placeholder",
    explanation: "The package opencl-vendor-driver copies the phone's driver when it is installed, and leaves an empty file \
        if it finds none that it supports. It supports Mali and PowerVR, not Adreno, whose driver must be used directly.",
};

pub const NO_VENDOR_DRIVER: &str =
    "This device's system image has no OpenCL driver in /vendor. Only its maker can add one.";

pub fn is_placeholder(context: &Context, root: &Library) -> bool {
    context.facts.is_android()
        && root
            .rejected()
            .is_some_and(|(attempt, defect)| *defect == Defect::Empty && attempt.path.contains("/opt/vendor/"))
}

/// The vendor's directories first: Termux has libraries of the same names.
fn search_path(context: &Context, unreached: &[&str]) -> String {
    let facts = context.facts;
    let system = if facts.linker.abi.is_64 { "/system/lib64" } else { "/system/lib" };
    let existing =
        facts.variable("LD_LIBRARY_PATH").unwrap_or("").split(':').filter(|part| !part.is_empty()).map(str::to_owned);
    let prefix =
        context.installer.distribution.and_then(|known| known.prefix.as_ref()).map(|prefix| format!("{prefix}/lib"));
    let vendor =
        unreached.iter().map(|file| path::parent(file)).filter(|directory| *directory != system).map(str::to_owned);
    text::unique(vendor.chain([system.to_owned()]).chain(existing).chain(prefix)).join(":")
}

pub fn check(context: &Context) -> Vec<Draft> {
    let facts = context.facts;
    if !facts.is_android() {
        return Vec::new();
    }
    let mut drafts = Vec::new();
    let is_vendors = |installed: &&super::context::Installed| {
        matches!(installed.driver.origin, Origin::Direct | Origin::Unregistered) && installed.driver.file().is_some()
    };
    let vendors = context.drivers.iter().find(is_vendors);
    let mut use_directly = None;
    if let Some(installed) = vendors {
        let driver = installed.driver;
        let libraries = std::iter::once(&driver.closure)
            .chain(driver.parts.iter().flat_map(|part| &part.closure))
            .flat_map(|closure| &closure.libraries);
        let own = driver.file().filter(|_| driver.origin == Origin::Unregistered);
        let unreached =
            text::unique(own.into_iter().chain(libraries.clone().filter_map(|library| library.stand_in.as_deref())));
        if !unreached.is_empty() {
            let fix = Fix::manual(
                "Add the vendor's directories to the program's search path.",
                [Step::export("LD_LIBRARY_PATH", &search_path(context, &unreached))],
            );
            let mut finding = LIBRARY_PATH
                .finding(
                    installed.subject(),
                    format!("{} has files outside the search path of programs", installed.title()),
                )
                .quote("out of reach", &unreached)
                .evidence("searched", facts.linker.default_directories.join(", "))
                .symptom(format!(
                    "library \"{}\" not found, or not accessible for the namespace",
                    path::name(unreached[0])
                ));
            if let Some((attempt, defect)) = libraries.filter_map(Library::rejected).next() {
                finding = finding.evidence("linker configuration", format!("{} {defect}", attempt.path));
            }
            let copied = installed
                .stack
                .filter(|_| driver.origin == Origin::Unregistered)
                .and_then(|stack| context.installer.stack(stack));
            drafts.push(Impact::Unreached(installed.index).of(finding.fix(fix.clone()).fixes(copied)));
            use_directly = Some(fix);
        }
        if facts.system.opencl_is_public == Some(false) {
            let finding = NOT_PUBLIC
                .finding(
                    LINK_NAME,
                    format!("{LINK_NAME} is not in public.libraries.txt, so Android apps cannot open it"),
                )
                .severity(Severity::Note);
            drafts.push(
                finding
                    .fix(Fix::advice(
                        "Only the maker of the system image can add it to /vendor/etc/public.libraries.txt.",
                    ))
                    .into(),
            );
        }
    }
    for installed in context
        .drivers
        .iter()
        .filter(|installed| installed.driver.closure.root().is_some_and(|root| is_placeholder(context, root)))
    {
        let file = &installed.driver.name;
        let finding = TERMUX_PLACEHOLDER.finding(
            file,
            format!("{file} is an empty placeholder: opencl-vendor-driver found no driver that it supports"),
        );
        let fix = use_directly.clone().unwrap_or_else(|| {
            Fix::advice(
                "No vendor driver was found on this device. If the system was updated, reinstall opencl-vendor-driver.",
            )
        });
        drafts.push(Impact::Files(installed.index).of(finding.fix(fix)));
    }
    drafts
}
