//! Alpine's database: one file of `LETTER:value` lines that holds the packages and their files
//! alike. It is read directly, since the target's own `apk` cannot be run.

use super::database::{Database, Format, MAX_ENTRIES, Package, each_line_of};
use crate::target::Target;

const INSTALLED: &str = "/lib/apk/db/installed";

pub struct Apk;

impl Format for Apk {
    fn paths(&self) -> &'static [&'static str] {
        &[INSTALLED]
    }

    fn read_packages(&self, target: &Target, into: &mut Database) {
        let mut current = String::new();
        each_line_of(target, INSTALLED, |line| match line.split_once(':') {
            Some(("P", name)) => current = name.to_owned(),
            Some(("V", version)) if into.packages.len() < MAX_ENTRIES => {
                into.packages.insert(
                    current.clone(),
                    Package {
                        version: version.to_owned(),
                        ..Package::default()
                    },
                );
            }
            _ => {}
        });
    }

    fn each_file(&self, target: &Target, _: &Database, visit: &mut dyn FnMut(&str, &str)) {
        let mut package = String::new();
        let mut directory = String::new();
        each_line_of(target, INSTALLED, |line| match line.split_once(':') {
            Some(("P", name)) => package = name.to_owned(),
            Some(("F", name)) => directory = name.to_owned(),
            Some(("R", name)) => visit(&package, &format!("/{directory}/{name}")),
            _ => {}
        });
    }
}
