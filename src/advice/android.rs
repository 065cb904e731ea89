//! Advice for Android, where the driver lies in the vendor partition and programs must be led to
//! it.

use super::Advisor;
use super::library::LIBRARY_PATH;
use crate::finding::{Fix, Step};
use crate::{path, text};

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

    /// A search path that reaches `files`, or the usual places if a paste does not show where they
    /// are. The vendor's directories come first: Termux has libraries of the same names.
    pub fn phone_search_path(&self, files: &[&str]) -> Option<Step> {
        let usual = self.phone_driver_directory()?;
        let system = if usual.ends_with("64") {
            "/system/lib64"
        } else {
            "/system/lib"
        };
        let mut directories: Vec<String> = files
            .iter()
            .map(|file| path::parent(file).to_owned())
            .collect();
        if self.is_from_paste() {
            directories = vec![usual.to_owned()];
            if self
                .stacks
                .iter()
                .flat_map(|stack| &stack.directories)
                .any(|known| known.ends_with("/egl"))
            {
                directories.push(format!("{usual}/egl"));
            }
        }
        directories.retain(|directory| directory != system);
        directories.extend(
            [system]
                .into_iter()
                .chain(self.library_path())
                .map(str::to_owned),
        );
        directories.extend(
            self.distribution
                .and_then(|known| Some(format!("{}/lib", known.prefix.as_ref()?))),
        );
        Some(Step::export(
            LIBRARY_PATH,
            &text::unique(directories).join(":"),
        ))
    }
}
