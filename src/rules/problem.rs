//! `[[problem]]`: what a solved ticket taught. It has conditions, and then the words for them.

use schemars::JsonSchema;
use serde::Deserialize;

use super::pattern::{self, Pattern, Versions};
use super::values::{AbsolutePath, Id, PackageName, Variable, Word};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Weight {
    #[default]
    Error,
    Warning,
    Note,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Certainty {
    Certain,
    #[default]
    Likely,
    /// It is no finding of its own, and is listed among the causes of the one that it comes
    /// `after`.
    Possible,
}

/// A fact that a system and a paste can both show.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Sign {
    DriverLibrary,
    DriverLoads,
    IcdFile,
    NodeOpens,
    NodeFails,
    /// The container was started with a flag that brings any GPU.
    GpuPassed,
    /// It fails for root.
    Root,
    /// Nothing shows that it fails for root.
    OrdinaryUser,
}

/// A known problem. It fires when all its conditions hold. A condition is a key whose meaning is a
/// statement about the system, such as `stack`, `messages` or `after`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Problem {
    /// Letters, digits and dashes. It is the finding's subject. Example: `"acme-old-firmware"`
    pub id: Id,
    /// The cause, in one sentence. Example: `"the firmware {version} is too old"`
    pub name: String,
    /// Where the facts come from. Example: `"Acme release notes 3.0"`
    pub source: String,
    /// More about the cause. Example: `"Release 3 needs firmware 3.0."`
    pub explanation: Option<String>,
    /// What to do. Example: `"Update the firmware."`
    pub fix: String,
    /// They are only shown. `cldoctor fix` never runs them.
    /// Example: `["apt-get install acme-firmware"]`
    #[serde(default)]
    pub commands: Vec<String>,
    /// For a possible cause: commands whose output shows whether it is the real one. One that the
    /// paste has is left out.
    /// Example: `"acme-info; id"`
    pub check: Option<String>,
    /// `error` (default), `warning` or `note`. Example: `"warning"`
    #[serde(default)]
    pub severity: Weight,
    /// `certain`, `likely` (default) or `possible`. A possible one is only listed among the causes
    /// of the finding in `after`.
    /// Example: `"possible"`
    #[serde(default)]
    pub certainty: Certainty,
    /// The id to report it under. The default is `known-problem`. Example: `"firmware-missing"`
    pub finding: Option<Id>,
    /// Ids of findings that it replaces. A vendor's finding is replaced only if the rule is about
    /// that vendor: by `stack`, `chip`, `kernel_driver`, or a line that the stack's own messages
    /// know.
    /// Example: `["no-devices"]`
    #[serde(default)]
    pub replaces: Vec<Id>,
    /// One of them is in a line of the paste, the kernel log or the driver's output. `*` is any
    /// text, and `{name}` keeps a value. Case and spaces do not count.
    /// Example: `["firmware {version} is too old"]`
    #[serde(default)]
    pub messages: Vec<Pattern>,
    /// Each of these is in a line too. Example: `["acmegpu: probe"]`
    #[serde(default)]
    pub also: Vec<Pattern>,
    /// One of these findings is there, with no known cause. Example: `["no-devices"]`
    #[serde(default)]
    pub after: Vec<Id>,
    /// This driver is installed. Example: `"acme"`
    pub stack: Option<Id>,
    /// The version of that driver is in this range. Example: `">=2.0, <3"`
    pub driver_version: Option<Versions>,
    /// This package is installed. In a paste, a line has its name and then its version.
    /// Example: `"acme-opencl"`
    pub package: Option<PackageName>,
    /// The version of that package is in this range. Example: `"<3"`
    pub package_version: Option<Versions>,
    /// The version of Linux is in this range. Example: `"6.8"`
    pub kernel_version: Option<Versions>,
    /// The system has this `[[soc]]` or `[[gpu]]`. Example: `"acme-s1"`
    pub chip: Option<Id>,
    /// This kernel driver is bound to a GPU. Example: `"acmegpu"`
    pub kernel_driver: Option<Word>,
    /// The file exists. In a paste, it is named, and not as missing. Example: `"/etc/acme.conf"`
    pub file: Option<AbsolutePath>,
    /// That file holds this word. Its path may then have a `*`, and each match must hold it. A
    /// paste never shows this.
    /// Example: `"0"`
    pub content: Option<Word>,
    /// The variable is set. Example: `"ACME_DEBUG"`
    pub variable: Option<Variable>,
    /// Its value fits this pattern. Example: `"1*"`
    pub value: Option<String>,
    /// The system is a container. Example: `true`
    pub container: Option<bool>,
    /// The system is Android. Example: `false`
    pub android: Option<bool>,
    /// Facts that rule it out: `driver-library` (one is on the disk), `driver-loads`, `icd-file`,
    /// `node-opens`, `node-fails`, `gpu-passed` (as by `--gpus`), `root` (it fails for root too),
    /// `ordinary-user` (nothing shows that).
    /// Example: `["root"]`
    #[serde(default)]
    pub unless: Vec<Sign>,
}

impl Problem {
    /// Of two possible causes, the one with more is the likelier. A message says more than a fact.
    pub fn conditions(&self) -> usize {
        let versions = [
            &self.driver_version,
            &self.package_version,
            &self.kernel_version,
        ]
        .map(Option::is_some);
        let things = [
            self.stack.is_some(),
            self.package.is_some(),
            self.chip.is_some(),
            self.kernel_driver.is_some(),
        ];
        let places = [
            self.file.is_some(),
            self.variable.is_some(),
            self.container.is_some(),
            self.android.is_some(),
        ];
        let facts = versions
            .into_iter()
            .chain(things)
            .chain(places)
            .filter(|is_set| *is_set)
            .count();
        facts + 2 * (self.also.len() + self.messages.len().min(1))
    }

    /// How a report keeps that its condition on a file holds.
    pub fn file_fact(&self) -> Option<String> {
        let file = self.file.as_ref()?;
        Some(match &self.content {
            Some(content) => format!("{file} holds {content}"),
            None => file.to_string(),
        })
    }

    /// Every message that it looks for.
    pub fn patterns(&self) -> impl Iterator<Item = &Pattern> {
        self.messages.iter().chain(&self.also)
    }

    pub fn finding_ids(&self) -> impl Iterator<Item = &Id> {
        self.finding.iter().chain(&self.replaces).chain(&self.after)
    }

    fn keeps_value(&self, name: &str) -> bool {
        self.also.iter().any(|pattern| pattern.keeps(name))
            || !self.messages.is_empty() && self.messages.iter().all(|pattern| pattern.keeps(name))
    }

    /// What keeps it from making sense.
    pub(super) fn flaw(&self) -> Option<String> {
        let texts = [&self.name, &self.fix]
            .into_iter()
            .chain(&self.explanation)
            .chain(&self.commands);

        if let Some(name) = texts
            .flat_map(|text| pattern::placeholders(text))
            .find(|name| !self.keeps_value(name))
        {
            return Some(format!(
                "it uses {{{name}}}, which each of its messages must then have"
            ));
        }
        let flaws = [
            (
                self.conditions() == 0 && self.after.is_empty(),
                "it has no condition, so it would always fire",
            ),
            (
                self.certainty == Certainty::Possible && self.after.is_empty(),
                "a possible cause needs `after`",
            ),
            (
                self.check.is_some() && self.certainty != Certainty::Possible,
                "`check` is for a possible cause",
            ),
            (
                self.driver_version.is_some() && self.stack.is_none(),
                "`driver_version` needs `stack`",
            ),
            (
                self.package_version.is_some() && self.package.is_none(),
                "`package_version` needs `package`",
            ),
            (
                self.content.is_some() && self.file.is_none(),
                "`content` needs `file`",
            ),
            (
                self.value.is_some() && self.variable.is_none(),
                "`value` needs `variable`",
            ),
        ];
        flaws
            .into_iter()
            .find(|(applies, _)| *applies)
            .map(|(_, flaw)| flaw.to_owned())
    }
}
