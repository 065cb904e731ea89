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

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Problem {
    pub id: Id,
    /// The cause, in one sentence.
    pub name: String,
    pub source: String,
    pub explanation: Option<String>,
    pub fix: String,
    /// Only ever shown.
    #[serde(default)]
    pub commands: Vec<String>,
    /// For a possible cause: a command whose output shows whether it is the real one.
    pub check: Option<String>,
    #[serde(default)]
    pub severity: Weight,
    #[serde(default)]
    pub certainty: Certainty,
    /// The id to report it under.
    pub finding: Option<Id>,
    /// Ids of findings that say the same less well, or wrongly.
    #[serde(default)]
    pub replaces: Vec<Id>,

    /// One of these must be in a line.
    #[serde(default)]
    pub messages: Vec<Pattern>,
    /// Each of these must be in a line.
    #[serde(default)]
    pub also: Vec<Pattern>,
    /// One of these findings must be there, with no known cause.
    #[serde(default)]
    pub after: Vec<Id>,
    pub stack: Option<Id>,
    pub driver_version: Option<Versions>,
    pub package: Option<PackageName>,
    pub package_version: Option<Versions>,
    pub kernel_version: Option<Versions>,
    /// A `[[soc]]` or a `[[gpu]]`.
    pub chip: Option<Id>,
    pub kernel_driver: Option<Word>,
    pub file: Option<AbsolutePath>,
    /// What that file holds. The file's path may then have a `*`, and each match must hold it.
    pub content: Option<Word>,
    pub variable: Option<Variable>,
    /// A pattern for that variable.
    pub value: Option<String>,
    pub container: Option<bool>,
    pub android: Option<bool>,
    /// Each of these rules it out.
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
