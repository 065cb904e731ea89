//! Masks the record of a program's calls. It has no source and no macro's value, but the names in it
//! are the program's own.

use super::Mask;
use super::line::Keep;
use crate::facts::calls::{Asked, Build, Calls, Kernel, Site};
use crate::path;

impl Mask<'_> {
    /// The name of a kernel or a macro. It keeps its mask in every later sentence.
    fn own_name(&mut self, name: &str) -> String {
        if name.is_empty() || self.vocabulary.has(name) {
            name.to_owned()
        } else {
            self.secret(name)
        }
    }

    pub(super) fn option(&mut self, option: &str) -> String {
        if let Some(name) = option.strip_prefix("-D") {
            format!("-D{}", self.own_name(name))
        } else if option.starts_with("-I") {
            self.text(option)
        } else if option.starts_with("-cl-") {
            option.to_owned()
        } else {
            self.own_name(option)
        }
    }

    fn build(&mut self, build: &mut Build) {
        for option in &mut build.options {
            *option = self.option(option);
        }
        for line in &mut build.log {
            *line = self.build_line(line);
        }
    }

    /// The place and the severity stay as they are, so that the line can be read again.
    pub(super) fn build_line(&mut self, line: &str) -> String {
        let Some(mut message) = crate::build_log::message(line) else {
            return self.words_of(line, Keep::Message);
        };
        let name = path::name(&message.file);
        if !name.starts_with('<') && !message.is_in_compilers_header() {
            let (stem, ending) = name.split_at(name.rfind('.').unwrap_or(name.len()));
            message.file = self.own_name(stem) + &self.own_name(ending);
        } else {
            message.file = name.to_owned();
        }
        message.text = self.words_of(&message.text, Keep::Message);
        message.to_string()
    }

    fn kernel(&mut self, kernel: &mut Option<Kernel>) {
        if let Some(kernel) = kernel {
            kernel.name = self.own_name(&kernel.name);
        }
    }

    pub(super) fn calls(&mut self, calls: &mut Calls) {
        for launches in &mut calls.launches {
            launches.kernel = self.own_name(&launches.kernel);
        }
        for build in &mut calls.builds {
            self.build(build);
        }
        for failure in &mut calls.failures {
            self.kernel(&mut failure.kernel);
            match &mut failure.asked {
                Asked::Build(build) => self.build(build),
                Asked::KernelName { name, known } => {
                    for name in known.iter_mut().chain([name]) {
                        *name = self.own_name(name);
                    }
                }
                _ => {}
            }
        }
        if let Some(wait) = &mut calls.wait {
            self.kernel(&mut wait.last_kernel);
        }
        if let Some(crash) = &mut calls.crash {
            self.kernel(&mut crash.last_kernel);
            if let Some(file) = crash.file.as_mut().filter(|_| crash.site == Site::Kernel) {
                let name = path::name(file).trim_end_matches(".so");
                *file = format!("{}.so", self.own_name(name));
            }
        }
    }
}
