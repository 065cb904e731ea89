//! Writing, moving and switching off `.icd` files. Nothing is deleted.

use super::Advisor;
use crate::facts::driver::{Driver, Origin};
use crate::facts::registry::{Content, IcdFile};
use crate::finding::{Action, Fix, Occupant};
use crate::path;
use crate::rules::Stack;

/// A driver, as a finding speaks of it. It shows as "the Vivante driver".
#[derive(Clone, Copy)]
pub struct DriverName<'d> {
    /// What is passed to `dlopen`.
    pub name: &'d str,
    pub stack: Option<&'d Stack>,
    /// Nothing if it is known only from a paste.
    pub found: Option<&'d Driver>,
}

impl<'d> DriverName<'d> {
    /// For a driver of which only the vendor is known.
    pub fn of_stack(stack: &'d Stack) -> Self {
        Self {
            name: stack.libraries.first().unwrap_or(&stack.name),
            stack: Some(stack),
            found: None,
        }
    }

    pub fn file(self) -> &'d str {
        self.found.and_then(Driver::file).unwrap_or(self.name)
    }

    pub fn icd_file(self) -> Option<&'d str> {
        self.found?.icd_file()
    }

    /// Only root can change its library.
    pub fn is_root_owned(self) -> bool {
        self.found.is_some_and(|driver| driver.root_owned)
    }

    /// Renaming its `.icd` files lets the other drivers work.
    pub fn switch_off(self) -> Option<Fix> {
        let files = self
            .icd_file()
            .into_iter()
            .chain(self.found?.also_named_by.iter().map(String::as_str));
        let renames = files.map(|file| Action::Rename {
            from: file.to_owned(),
            to: format!("{file}.disabled"),
        });
        let description =
            "Switch this driver off, so that the others work. Renaming the file back undoes it.";
        Some(Fix::proposed(description, renames)).filter(Fix::has_steps)
    }
}

impl std::fmt::Display for DriverName<'_> {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.stack {
            Some(stack) => write!(out, "the {} driver", stack.name),
            None => write!(out, "the driver {}", path::name(self.name)),
        }
    }
}

pub fn rewrite(file: &IcdFile, line: &str) -> Action {
    let is_plain = !file.is_link && matches!(file.content, Content::Text(_));
    let over = if is_plain {
        Occupant::PlainFile
    } else {
        Occupant::Other
    };
    Action::WriteLine {
        file: file.path.clone(),
        line: line.to_owned(),
        over,
    }
}

pub fn move_aside(file: &str) -> Fix {
    Fix::proposed(
        "Rename the file, so that it is not read.",
        [Action::set_aside(file)],
    )
}

impl Advisor<'_> {
    /// A name that no file of the vendor directory has.
    fn free_icd_file(&self, driver: DriverName, preferred: Option<&str>) -> String {
        let own = path::soname_parts(path::name(driver.name))
            .map_or("driver", |(stem, _)| stem.trim_start_matches("lib"));
        let usual = preferred.map(path::name).or(driver
            .stack
            .and_then(|stack| Some(&**stack.icd_files.first()?)));
        let stem = usual
            .and_then(|name| name.split('.').find(|part| !part.is_empty()))
            .unwrap_or(own);
        let (drivers, files) = match self.facts {
            Some(facts) => (
                &facts.software.drivers[..],
                &facts.software.registry.files[..],
            ),
            None => Default::default(),
        };
        // Two drivers of one vendor must not be given the same file.
        let number = 1 + drivers
            .iter()
            .take_while(|other| other.name != driver.name)
            .count();
        let names = [format!("{stem}.icd"), format!("{stem}-{number}.icd")];
        let mut paths = names
            .iter()
            .map(|name| path::join(self.vendor_directory, name));
        let free = paths.find(|path| files.iter().all(|file| file.path != *path));
        free.unwrap_or_else(|| path::join(self.vendor_directory, "cldoctor.icd"))
    }

    /// A new `.icd` file for a driver, named like `preferred` if it can be. `what` is "it", or
    /// words for the driver.
    pub fn register(&self, what: &str, driver: DriverName, preferred: Option<&str>) -> Fix {
        // A bare name that the linker finds keeps working when the library is updated.
        let is_found = driver
            .found
            .is_some_and(|found| found.closure.path().is_some());
        let line = if is_found && !driver.name.starts_with('.') {
            driver.name
        } else {
            driver.file()
        }
        .to_owned();
        let drivers = self.facts.map_or(&[][..], |facts| &facts.software.drivers);
        let write = Action::WriteLine {
            file: self.free_icd_file(driver, preferred),
            line,
            over: Occupant::Nothing,
        };
        let fix = Fix::proposed(
            format!("Register {what} in {}.", self.vendor_directory),
            [write],
        );
        if driver.found.is_none() {
            return fix.followed_by("Use the name that its library has on this system.");
        }
        // A library can have a driver's entry point and be none, and only a trial tells several
        // apart.
        let unknown = drivers.iter().filter(|driver| {
            driver.origin == Origin::Unregistered
                && driver.stack(self.rules, self.phone.is_some()).is_none()
        });
        fix.guessed_if(driver.stack.is_none() && unknown.count() > 1)
    }
}
