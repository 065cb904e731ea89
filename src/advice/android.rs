//! Advice for Android, where the driver lies in the vendor partition and programs must be led to
//! it.

use super::Advisor;
use super::library::LIBRARY_PATH;
use crate::facts::driver::Driver;
use crate::facts::loader::{LINK_NAME, NAME_STEM};
use crate::finding::{Fix, Place, Step, Work};
use crate::path;
use crate::text::{self, shell_word};

/// Where `adb shell` may write and run files.
const SHELLS_DIRECTORY: &str = "/data/local/tmp";

fn is_vendors(file: &str) -> bool {
    let partitions = ["/vendor", "/system/vendor", "/odm"];
    partitions.iter().any(|top| path::is_within(file, top))
}

/// Termux has libraries of the same names as these, and its programs need their own.
fn is_phones_directory(directory: &str) -> bool {
    is_vendors(directory) || path::is_within(directory, "/system")
}

#[derive(Clone, Copy, Default)]
pub struct Phone<'p> {
    /// Where a paste shows the driver.
    pub driver_directory: Option<&'p str>,
}

impl<'a> Advisor<'a> {
    pub fn no_vendor_driver(&self) -> Option<Fix> {
        let advice = "This device's system image has no OpenCL driver in /vendor. Only its maker \
            can add one.";
        self.phone.map(|_| Fix::advice(advice))
    }

    /// Where the driver was seen, or else the path that is right on old and new phones alike.
    pub fn phone_driver_directory(&self) -> Option<&'a str> {
        let usual = if self.is_64 {
            "/system/vendor/lib64"
        } else {
            "/system/vendor/lib"
        };
        Some(self.phone?.driver_directory.unwrap_or(usual))
    }

    /// Whether the user's program has a library of this name that a copy would hide. It loads its
    /// own first, and the driver then takes that.
    fn would_hide(&self, name: &str) -> bool {
        let Some(facts) = self.facts.filter(|_| !name.starts_with(NAME_STEM)) else {
            return false;
        };
        let apps = facts.software.app.iter();
        let libraries = apps.flat_map(|app| &app.closure.libraries);
        let mut files = libraries.filter_map(|library| library.path.as_deref());
        let hides_another = |file: &str| facts.software.search.newer_copies.contains_key(file);
        files.any(|file| path::name(file) == name && (!is_vendors(file) || hides_another(file)))
    }

    /// A search path with nothing but the driver in it. Links would not do, since the linker judges
    /// a file by its real place. Nothing if the driver has no file of the vendor's.
    pub fn copy_driver(&self, driver: &Driver) -> Option<Fix> {
        let mut files = Vec::new();
        for library in driver.closures().flat_map(|closure| &closure.libraries) {
            let own = library.path.as_deref().filter(|file| is_vendors(file));
            files.extend(library.stand_in.as_deref().or(own));
        }
        files.retain(|file| !self.would_hide(path::name(file)));
        let first = path::name(files.first()?);
        let prefix = self.distribution.and_then(|known| known.prefix.as_ref());
        let parent = prefix.map_or(SHELLS_DIRECTORY.to_owned(), |prefix| {
            format!("{prefix}/opt")
        });
        let directory = path::join(&parent, "opencl-driver");

        let has_usual_name = files.iter().any(|file| path::name(file) == LINK_NAME);
        let files = text::unique(files.into_iter().map(str::to_owned));
        let mut steps = vec![Step {
            place: Place::Target,
            work: Work::Copy(files, directory.clone()),
        }];
        if !has_usual_name {
            let link = path::join(&directory, LINK_NAME);
            let command = format!("ln -sf {} {}", shell_word(first), shell_word(&link));
            steps.push(Step::command(Place::Target, command));
        }
        let others = self.library_path().filter(|own| !is_phones_directory(own));
        let search_path = text::unique([directory.as_str()].into_iter().chain(others));
        steps.push(Step::export(LIBRARY_PATH, &search_path.join(":")));
        let how = "Copy the driver to a directory of its own, and search only that. Copy it again \
            after a system update.";
        Some(Fix::manual(how, steps))
    }

    /// For a paste, which does not show the driver's files. `variables` are for the same command.
    pub fn with_vendor_path(&self, variables: &str) -> Option<Fix> {
        let usual = self.phone_driver_directory()?;
        let mut directories = vec![usual.to_owned()];
        let mut known = self.stacks.iter().flat_map(|stack| &stack.directories);
        if known.any(|directory| directory.ends_with("/egl")) {
            directories.push(format!("{usual}/egl"));
        }
        let search_path = directories.join(":");
        let command = format!(
            "{LIBRARY_PATH}={} {variables}COMMAND",
            shell_word(&search_path)
        );
        let how = "Try the vendor's directory for one command. Do not export it: its libraries \
            hide those of Termux, and other programs then fail. On the device, cldoctor prints a \
            fix that is safe to keep.";
        Some(Fix::manual(
            how,
            [Step::command(Place::Environment, command)],
        ))
    }
}
