//! Findings on Android and Termux, where the driver lies in the vendor partition, out of most
//! programs' reach.

use crate::advice::{Advisor, DriverName};
use crate::facts::driver::Origin;
use crate::facts::loader::LINK_NAME;
use crate::finding::{Fault, Fix, Kind, Severity, Source, StageName, Symptom};
use crate::linker::Library;
use crate::{path, text};

fn reach(advisor: &Advisor, driver: Option<DriverName>) -> Option<Fix> {
    match driver.and_then(|driver| driver.found) {
        Some(found) => advisor.copy_driver(found),
        None => advisor.with_vendor_path(""),
    }
}

pub const LIBRARY_PATH: Kind = Kind {
    id: "android-library-path",
    stage: StageName::Loader,
    title: "Android's driver is outside the program's search path",
    explanation: "A phone's driver is /vendor/lib64/libOpenCL.so. Programs use it directly, with \
        no loader. Programs outside /vendor, such as Termux's, do not search there. Android's \
        linker also ignores DT_RPATH. On some newer phones, there is no platform even with the \
        right path.",
    example: "the Adreno (Android) driver has files outside the search path of programs",
    usual_fix: "Copy the driver's files to a directory of their own, and put only that in \
        LD_LIBRARY_PATH. With /vendor/lib64 there, many of Termux's programs do not start.",
};

/// The `unreached` files are the driver's.
pub fn library_path(advisor: &Advisor, driver: Option<DriverName>, unreached: &[&str]) -> Fault {
    let first = unreached.first().copied().unwrap_or(LINK_NAME);
    let names = text::and_list(unreached.iter().map(|file| path::name(file)));
    let summary = match driver {
        Some(driver) => format!("{driver} has files outside the search path of programs"),
        None => format!("{names} is outside the program's search path"),
    };
    let refused = driver.and_then(|driver| {
        driver
            .found?
            .closures()
            .flat_map(|closure| &closure.libraries)
            .find_map(Library::rejected)
    });
    let refused = refused.map(|(attempt, defect)| format!("{} {defect}", attempt.path));
    // Termux can copy a driver that it supports into its own tree.
    let uncopied = driver.filter(|driver| {
        driver
            .found
            .is_some_and(|found| found.origin == Origin::Unregistered)
    });
    LIBRARY_PATH
        .about_file(driver.map_or(first, DriverName::file), summary)
        .quote(Source::Label("out of reach"), unreached)
        .statements(
            Source::Label("searched"),
            advisor
                .facts
                .map(|facts| facts.linker.default_directories.join(", ")),
        )
        .statements(Source::Label("linker configuration"), refused)
        .symptom(Symptom::OutsideNamespace(path::name(first).to_owned()))
        .fixes(reach(advisor, driver))
        .fixes(uncopied.and_then(|driver| advisor.install_stack(driver.stack?)))
}

pub const NOT_PUBLIC: Kind = Kind {
    id: "android-not-public",
    stage: StageName::Loader,
    title: "Android apps may not open the driver",
    explanation: "From Android 7, an app can open only the vendor libraries that \
        public.libraries.txt lists. It must use their names without a path. This does not apply \
        to programs that start from adb or Termux.",
    example: "libOpenCL.so is not in public.libraries.txt, so Android apps cannot open it",
    usual_fix: "Declare libOpenCL.so with uses-native-library in the app's manifest. Only the \
        maker of the system image can change the list.",
};

/// `refused` is the file that an app was seen to be kept from.
pub fn not_public(refused: Option<&str>) -> Fault {
    let list = "Only the maker of the system image can add it to /vendor/etc/public.libraries.txt.";
    let Some(file) = refused else {
        let summary =
            format!("{LINK_NAME} is not in public.libraries.txt, so Android apps cannot open it");
        return NOT_PUBLIC.about_file(LINK_NAME, summary).advice(list);
    };
    let declare = format!(
        "declare it with <uses-native-library android:name=\"{LINK_NAME}\"> in the manifest"
    );
    let advice = format!("Open it by its bare name, and {declare}. It must also be public. {list}");
    NOT_PUBLIC
        .about_file(file, format!("the app may not open {file}"))
        .advice(advice)
}

/// For a library of an installed app, which no variable reaches.
pub fn for_app(is_public: Option<bool>) -> Fault {
    if is_public == Some(false) {
        return not_public(None);
    }
    let summary =
        format!("from Android 12, an app gets {LINK_NAME} only if its manifest declares it");
    let advice = format!(
        "Put <uses-native-library android:name=\"{LINK_NAME}\" android:required=\"false\"/> into \
        the manifest's <application>, and open the library by that bare name. No variable helps."
    );
    NOT_PUBLIC
        .about_file(LINK_NAME, summary)
        .evidence(Source::Label("not checked"), "the app's manifest")
        .at_most(Severity::Warning)
        .advice(advice)
}

pub const TERMUX_PLACEHOLDER: Kind = Kind {
    id: "termux-placeholder",
    stage: StageName::Driver,
    title: "Termux's copy of the vendor driver is an empty placeholder",
    explanation: "The package opencl-vendor-driver copies the phone's driver when you install \
        it. If it finds no driver that it supports, it leaves an empty file. It supports Mali \
        and PowerVR, but not Adreno.",
    example: "/data/data/com.termux/files/usr/opt/vendor/lib/libOpenCL.so is an empty placeholder: \
        opencl-vendor-driver found no driver that it supports",
    usual_fix: "Copy the phone's driver to a directory of its own, and put only that in \
        LD_LIBRARY_PATH.",
};

/// `own` is the phone's own driver, if it has one.
pub fn termux_placeholder(advisor: &Advisor, file: &str, own: Option<DriverName>) -> Fault {
    let summary = format!(
        "{file} is an empty placeholder: opencl-vendor-driver found no driver that it supports"
    );
    let none = "No vendor driver was found on this device. If the system was updated, reinstall \
        opencl-vendor-driver.";
    let fix = own
        .and_then(|_| reach(advisor, own))
        .unwrap_or(Fix::advice(none));
    TERMUX_PLACEHOLDER.about_file(file, summary).fix(fix)
}
