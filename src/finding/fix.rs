//! A cure: steps, each with the place where it is taken.

use schemars::JsonSchema;
use serde::Serialize;

use super::{Action, printable_lines};
use crate::text;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Place {
    /// On the examined system, as root.
    Target,
    /// On the machine that runs the container, as root.
    Host,
    /// In the flags or file that start the container, service or build.
    Launch,
    /// In the recipe of the image.
    Image,
    /// In the session of whoever runs the program.
    Environment,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Step {
    #[serde(rename = "where")]
    pub place: Place,
    /// A command, or lines of configuration. Instructions in words are shell comments.
    pub text: String,
    /// What the fix script does for it.
    #[serde(skip)]
    pub action: Option<Action>,
}

impl Step {
    /// The caller quotes every value from the target with `text::shell_word`.
    pub fn new(place: Place, command: impl AsRef<str>) -> Self {
        Self::lines(place, [command])
    }

    pub fn lines<L: AsRef<str>>(place: Place, lines: impl IntoIterator<Item = L>) -> Self {
        Self { place, text: printable_lines(lines), action: None }
    }

    /// Something to do that no command does.
    pub fn words(place: Place, instruction: impl AsRef<str>) -> Self {
        Self::new(place, format!("# {}", instruction.as_ref()))
    }

    pub fn export(name: &str, value: &str) -> Self {
        Self::new(Place::Environment, format!("export {}={}", text::shell_word(name), text::shell_word(value)))
    }

    pub fn at(self, place: Place) -> Self {
        Self { place, ..self }
    }
}

impl From<Action> for Step {
    fn from(action: Action) -> Self {
        let step = Self::new(Place::Target, action.command());
        Self { action: action.is_safe().then_some(action), ..step }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Fix {
    pub description: String,
    /// The script takes its steps on the target, and prints the others.
    pub automatic: bool,
    pub steps: Vec<Step>,
}

impl Fix {
    pub fn manual<S: Into<Step>>(description: impl AsRef<str>, steps: impl IntoIterator<Item = S>) -> Self {
        let steps = steps.into_iter().map(Into::into).collect();
        Self { description: text::printable(description.as_ref()), automatic: false, steps }
    }

    /// Stays manual unless every step on the target is an action whose values passed validation.
    pub fn automatic<S: Into<Step>>(description: impl AsRef<str>, steps: impl IntoIterator<Item = S>) -> Self {
        let fix = Self::manual(description, steps);
        let mut on_target = fix.steps.iter().filter(|step| step.place == Place::Target).peekable();
        Self { automatic: on_target.peek().is_some() && on_target.all(|step| step.action.is_some()), ..fix }
    }

    /// A cure that can only be described.
    pub fn advice(description: impl AsRef<str>) -> Self {
        Self::manual::<Step>(description, [])
    }

    pub fn introduced_by(self, sentence: &str) -> Self {
        Self { description: format!("{} {}", text::printable(sentence), self.description), ..self }
    }

    pub fn manual_unless(self, is_safe: bool) -> Self {
        Self { automatic: self.automatic && is_safe, ..self }
    }

    /// One fix that does all of `fixes`, with its packages in one command and `ldconfig` last.
    pub fn combined(fixes: Vec<Self>) -> Self {
        let automatic = fixes.iter().all(|fix| fix.automatic);
        let description = text::unique(fixes.iter().map(|fix| fix.description.as_str())).join(" ");
        let mut steps: Vec<Step> = Vec::new();
        for step in fixes.iter().flat_map(|fix| &fix.steps) {
            if steps.contains(step) {
                continue;
            }
            let merged = steps.iter_mut().find_map(|earlier| match (&earlier.action, &step.action) {
                (Some(Action::Install(first)), Some(Action::Install(second))) if first.manager == second.manager => {
                    Some((Action::Install(first.merged(second)), earlier))
                }
                _ => None,
            });
            match merged {
                Some((action, earlier)) => *earlier = Step::from(action).at(step.place),
                None => steps.push(step.clone()),
            }
        }
        steps.sort_by_key(|step| step.action.as_ref().map_or(u8::MAX, Action::order));
        Self { description, automatic, steps }
    }
}
