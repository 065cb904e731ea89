//! `[[program]]`: a program or library that uses OpenCL in a way of its own, and so can fail where
//! `clinfo` works.

use schemars::JsonSchema;
use serde::Deserialize;

use super::need::{Backend, Need};
use super::pattern::Pattern;
use super::problem::Weight;
use super::values::{Id, PackageName, Variable};
use crate::{path, text};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Accepts {
    #[default]
    Any,
    Gpu,
}

/// A part of a variable that chooses a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Selector {
    Platform,
    Type,
    Device,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ProgramVariable {
    pub name: Variable,
    /// The values that switch OpenCL off.
    #[serde(default)]
    pub off: Vec<String>,
    /// Any other value is the library to open, in place of `opens`.
    #[serde(default)]
    pub names_loader: bool,
    /// Any other value has these parts, with colons between them.
    #[serde(default)]
    pub selects: Vec<Selector>,
    /// The value that makes the program take a CPU.
    pub for_cpu: Option<String>,
    /// The program uses no larger work-group than its value.
    #[serde(default)]
    pub limits_work_group: bool,
    /// What it is good for, for `explain`.
    pub tunes: Option<String>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ProgramMessage {
    /// Found anywhere in a line; `*` stands for any text.
    #[serde(deserialize_with = "Pattern::of_any_length")]
    #[schemars(with = "String")]
    pub text: Pattern,
    /// Follows the program's name in a sentence.
    pub means: String,
    pub advice: Option<String>,
    #[serde(default)]
    pub severity: Weight,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Program {
    pub id: Id,
    pub name: String,
    pub source: String,
    /// More names for `--program`, such as those of products that contain it.
    #[serde(default)]
    pub aliases: Vec<String>,
    /// What was really run.
    pub tested_with: Option<String>,
    /// A program whose names, variables and needs are this one's too.
    pub builds_on: Option<Id>,
    /// The distribution's package, which tells its version.
    pub package: Option<PackageName>,
    /// What makes it ask for OpenCL at all.
    pub enable: Option<String>,
    /// Lines of `key=value`, below the user's directory for settings.
    pub settings_file: Option<String>,
    /// Patterns for the ends of the paths of its programs and libraries.
    pub files: Vec<String>,
    /// Patterns for its compiled module, below a Python site directory. Each starts with the name
    /// that is imported.
    #[serde(default)]
    pub python: Vec<String>,
    /// Lines that only this program prints.
    #[serde(default)]
    pub signs: Vec<Pattern>,
    /// The names by which it opens OpenCL. One is enough.
    #[serde(default)]
    pub opens: Vec<String>,
    /// Its functions that ask for OpenCL, for `explain`.
    #[serde(default)]
    pub calls: Vec<String>,
    #[serde(default)]
    pub device: Accepts,
    /// Its own loader holds this name. That loader also reads the `.icd` files beside itself, once
    /// the variable names the directory above.
    pub loader_home: Option<Variable>,
    pub backend: Option<Backend>,
    #[serde(default, rename = "need")]
    pub needs: Vec<Need>,
    #[serde(default, rename = "variable")]
    pub variables: Vec<ProgramVariable>,
    #[serde(default, rename = "message")]
    pub messages: Vec<ProgramMessage>,
}

/// The value of a variable, if it is set.
pub type Values<'v> = &'v dyn Fn(&str) -> Option<&'v str>;

/// The pattern is for the end of the path.
pub fn file_fits(file: &str, pattern: &str) -> bool {
    if pattern.contains('/') {
        text::glob_matches(&format!("*/{pattern}"), file)
    } else {
        text::glob_matches(pattern, path::name(file))
    }
}

impl Program {
    pub fn names(&self) -> impl Iterator<Item = &str> {
        let aliases = self.aliases.iter().map(String::as_str);
        [&*self.id, &self.name].into_iter().chain(aliases)
    }
    pub fn is_shown_by(&self, program: &str, libraries: &[String]) -> bool {
        let mut files = libraries.iter().map(String::as_str).chain([program]);
        files.any(|file| self.files.iter().any(|pattern| file_fits(file, pattern)))
    }

    /// Its variables that have a value.
    pub fn settings<'v>(&self, value_of: Values<'v>) -> Vec<(&ProgramVariable, &'v str)> {
        let set = self
            .variables
            .iter()
            .filter_map(|variable| Some((variable, value_of(&variable.name)?)));
        set.filter(|(_, value)| !value.is_empty()).collect()
    }

    pub fn is_switched_off(&self, value_of: Values) -> bool {
        self.settings(value_of)
            .iter()
            .any(|(variable, value)| variable.off.iter().any(|off| off == value))
    }

    /// The value that replaces `opens`.
    pub fn named_loader<'v>(&self, value_of: Values<'v>) -> Option<&'v str> {
        let mut settings = self.settings(value_of).into_iter();
        settings
            .find(|(variable, value)| {
                variable.names_loader && variable.off.iter().all(|off| off != value)
            })
            .map(|(_, value)| value)
    }

    pub fn names_opened(&self, value_of: Values) -> Vec<String> {
        self.named_loader(value_of)
            .map_or(self.opens.clone(), |value| vec![value.to_owned()])
    }
}
