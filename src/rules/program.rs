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

/// One of its own variables.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ProgramVariable {
    /// Its name. Example: `"ACME_VISION_DEVICE"`
    pub name: Variable,
    /// Values that switch OpenCL off. Example: `["disabled"]`
    #[serde(default)]
    pub off: Vec<String>,
    /// Any other value is the library to open. Example: `false`
    #[serde(default)]
    pub names_loader: bool,
    /// Any other value has these parts, with colons between them: `platform`, `type`, `device`.
    /// Example: `["platform", "device"]`
    #[serde(default)]
    pub selects: Vec<Selector>,
    /// The value that makes the program use a CPU. Example: `":cpu"`
    pub for_cpu: Option<String>,
    /// The program uses no larger work-group than its value. Example: `false`
    #[serde(default)]
    pub limits_work_group: bool,
    /// What it changes, for `explain` and the page of known programs.
    /// Example: `"1 prints the build log"`
    pub tunes: Option<String>,
}

/// Something that the program prints.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ProgramMessage {
    /// Found anywhere in a line. `*` is any text. Case and spaces do not count.
    /// Example: `"no accelerator * found"`
    #[serde(deserialize_with = "Pattern::of_any_length")]
    #[schemars(with = "String")]
    pub text: Pattern,
    /// It follows the program's name in a sentence. Example: `"finds no OpenCL device"`
    pub means: String,
    /// What to do. Example: `"Unset ACME_VISION_DEVICE."`
    pub advice: Option<String>,
    /// `error` (default), `warning` or `note`. Example: `"warning"`
    #[serde(default)]
    pub severity: Weight,
}

/// A program that uses OpenCL in its own way.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Program {
    /// Letters, digits and dashes. Example: `"acme-vision"`
    pub id: Id,
    /// The name in findings. Example: `"Acme Vision"`
    pub name: String,
    /// Where the facts come from. Example: `"Acme Vision manual"`
    pub source: String,
    /// More names for `--program`, such as those of products that contain it.
    /// Example: `["Acme Camera"]`
    #[serde(default)]
    pub aliases: Vec<String>,
    /// What was really run, for the page of known programs. Example: `"3.1, on PoCL"`
    pub tested_with: Option<String>,
    /// A program whose library names, variables and needs are this one's too. Example: `"opencv"`
    pub builds_on: Option<Id>,
    /// The distribution's package, which tells its version. Example: `"acme-vision"`
    pub package: Option<PackageName>,
    /// What makes it ask for OpenCL at all. Example: `"It needs --gpu."`
    pub enable: Option<String>,
    /// Its file of `key=value` lines, below `~/.config`. Example: `"acme/visionrc"`
    pub settings_file: Option<String>,
    /// Its programs and libraries. Example: `["libacmevision.so*"]`
    pub files: Vec<String>,
    /// Its compiled module, below a Python site directory. Example: `["acmevision/_core*.so"]`
    #[serde(default)]
    pub python: Vec<String>,
    /// Lines that only this program prints. Under `run`, they show it where its files do not.
    /// Example: `["acme: cannot run * on the GPU"]`
    #[serde(default)]
    pub signs: Vec<Pattern>,
    /// The names by which it opens OpenCL. One is enough. Example: `["libOpenCL.so"]`
    #[serde(default)]
    pub opens: Vec<String>,
    /// Its functions that ask for OpenCL, for `explain`. Example: `["hasOpenCL"]`
    #[serde(default)]
    pub calls: Vec<String>,
    /// `any` (default), or `gpu` if it skips a CPU. Example: `"gpu"`
    #[serde(default)]
    pub device: Accepts,
    /// A variable that makes its own loader read the `.icd` files beside it. Example: `"ACME_HOME"`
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
