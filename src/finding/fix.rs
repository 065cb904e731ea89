//! A fix: steps, each with the place where it is taken. A fix is only proposed here; the gate says
//! whether it is automatic.

use schemars::JsonSchema;
use serde::Serialize;

use super::compose::ServiceKeys;
use super::{Action, Touch, printable_lines};
use crate::packages::commands::Install;
use crate::probe::Limit;
use crate::text::{self, shell_word};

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

/// What a step does.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Work {
    /// Only these can go into the fix script.
    Action(Action),
    SetVariable(String, String),
    UnsetVariable(String),
    RaiseLimit(Limit),
    /// Libraries, and the directory that gets a copy of each.
    Copy(Vec<String>, String),
    /// Shell text. Its maker quotes every value from the target with `text::shell_word`.
    Command(String),
    /// Options for `docker run`, each with its value.
    Flags(Vec<String>),
    /// A command, as a line of a Dockerfile.
    Run(String),
    /// Lines for a file, such as a unit or a recipe.
    Config(Vec<String>),
    Compose(ServiceKeys),
    /// Something that no command does.
    Words(String),
}

impl Work {
    /// Takes in other work of its own form, where one step can do both.
    fn absorb(&mut self, other: &Self) -> bool {
        match (self, other) {
            (Self::Action(Action::Install(install)), Self::Action(Action::Install(more))) => {
                *install = install.merged(more)
            }
            (Self::Flags(flags), Self::Flags(more)) => {
                *flags = text::unique(flags.iter().chain(more).cloned())
            }
            (Self::Compose(keys), Self::Compose(more)) => keys.merge(more),
            _ => return false,
        }
        true
    }
}

impl std::fmt::Display for Work {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&printable_lines(match self {
            Self::Action(action) => vec![action.command()],
            Self::SetVariable(name, value) => {
                vec![format!("export {}={}", shell_word(name), shell_word(value))]
            }
            Self::UnsetVariable(name) => vec![format!("unset {}", shell_word(name))],
            Self::RaiseLimit(limit) => vec![limit.command().to_owned()],
            Self::Copy(files, directory) => {
                let files = Vec::from_iter(files.iter().map(|file| shell_word(file))).join(" ");
                let directory = shell_word(directory);
                vec![format!("mkdir -p {directory} && cp {files} {directory}")]
            }
            Self::Command(command) => vec![command.clone()],
            Self::Flags(flags) => vec![flags.join(" ")],
            Self::Run(command) => vec![format!("RUN {command}")],
            Self::Config(lines) => lines.clone(),
            Self::Compose(keys) => keys.lines(),
            Self::Words(words) => vec![format!("# {words}")],
        }))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Step {
    #[serde(rename = "where")]
    pub place: Place,
    #[serde(rename = "text")]
    #[schemars(with = "String")]
    pub work: Work,
}

impl Step {
    pub fn command(place: Place, command: impl Into<String>) -> Self {
        Self {
            place,
            work: Work::Command(command.into()),
        }
    }

    pub fn flag(flag: String) -> Self {
        Self {
            place: Place::Launch,
            work: Work::Flags(vec![flag]),
        }
    }

    pub fn config(place: Place, lines: Vec<String>) -> Self {
        Self {
            place,
            work: Work::Config(lines),
        }
    }

    pub fn words(place: Place, instruction: impl Into<String>) -> Self {
        Self {
            place,
            work: Work::Words(instruction.into()),
        }
    }

    pub fn export(name: &str, value: &str) -> Self {
        Self {
            place: Place::Environment,
            work: Work::SetVariable(name.to_owned(), value.to_owned()),
        }
    }

    pub fn unset(name: &str) -> Self {
        Self {
            place: Place::Environment,
            work: Work::UnsetVariable(name.to_owned()),
        }
    }

    pub fn at(self, place: Place) -> Self {
        Self { place, ..self }
    }

    pub fn action(&self) -> Option<&Action> {
        if let Work::Action(action) = &self.work {
            Some(action)
        } else {
            None
        }
    }
}

impl From<Action> for Step {
    fn from(action: Action) -> Self {
        Self {
            place: Place::Target,
            work: Work::Action(action),
        }
    }
}

/// What the maker of a fix knows of it, most trusted first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum FixTrust {
    Proposed,
    /// Its vendor or package is a guess.
    Guess,
    /// It needs a decision, or was tried in vain. Its own words say why.
    Manual,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Fix {
    pub description: String,
    /// Only `gate` sets it.
    pub(super) automatic: bool,
    /// The probe got further with it in effect.
    pub proven: bool,
    pub steps: Vec<Step>,
    #[serde(skip)]
    pub(super) trust: FixTrust,
    /// What it touches beyond what its actions name.
    #[serde(skip)]
    pub(super) also: Vec<Touch>,
    /// It is a copy, for readers of JSON. The text shows it with another finding.
    #[serde(skip)]
    pub is_shown_elsewhere: bool,
    /// It changes nothing, and only shows more.
    #[serde(skip)]
    pub is_check: bool,
}

/// Words for the target say what must be done before anything can run there.
fn manual_order(step: &Step) -> u8 {
    if matches!(step.work, Work::Words(_)) && step.place == Place::Target {
        0
    } else {
        u8::MAX
    }
}

impl Fix {
    /// A fix that the gate may make automatic.
    pub fn proposed<S: Into<Step>>(
        description: impl AsRef<str>,
        steps: impl IntoIterator<Item = S>,
    ) -> Self {
        let description = text::printable(description.as_ref());
        let steps = steps.into_iter().map(Into::into).collect();
        Self {
            description,
            automatic: false,
            proven: false,
            steps,
            trust: FixTrust::Proposed,
            also: Vec::new(),
            is_shown_elsewhere: false,
            is_check: false,
        }
    }

    pub fn manual<S: Into<Step>>(
        description: impl AsRef<str>,
        steps: impl IntoIterator<Item = S>,
    ) -> Self {
        Self::proposed(description, steps).into_manual()
    }

    /// One command for a person to run.
    pub fn command(description: impl AsRef<str>, place: Place, command: impl Into<String>) -> Self {
        Self::manual(description, [Step::command(place, command)])
    }

    pub fn check<'c>(
        description: &str,
        place: Place,
        commands: impl IntoIterator<Item = &'c str>,
    ) -> Self {
        Self {
            is_check: true,
            ..Self::manual(
                description,
                commands
                    .into_iter()
                    .map(|command| Step::command(place, command)),
            )
        }
    }

    /// A fix that can only be described.
    pub fn advice(description: impl AsRef<str>) -> Self {
        Self::manual::<Step>(description, [])
    }

    /// The script takes its steps on the target, and prints the others.
    pub fn is_automatic(&self) -> bool {
        self.automatic
    }

    pub fn has_steps(&self) -> bool {
        !self.steps.is_empty()
    }

    pub fn actions(&self) -> impl Iterator<Item = &Action> {
        self.steps
            .iter()
            .filter(|step| step.place == Place::Target)
            .filter_map(Step::action)
    }

    pub fn install(&self) -> Option<&Install> {
        self.steps.iter().find_map(|step| {
            if let Some(Action::Install(install)) = step.action() {
                Some(install)
            } else {
                None
            }
        })
    }

    pub fn into_manual(self) -> Self {
        Self {
            trust: FixTrust::Manual,
            ..self
        }
    }

    pub fn shown_elsewhere(&self) -> Self {
        Self {
            is_shown_elsewhere: true,
            ..self.clone()
        }
    }

    pub fn manual_unless(self, is_safe: bool) -> Self {
        if is_safe { self } else { self.into_manual() }
    }

    pub fn guessed_if(self, is_guess: bool) -> Self {
        if is_guess {
            Self {
                trust: self.trust.max(FixTrust::Guess),
                ..self
            }
        } else {
            self
        }
    }

    /// An experiment has shown that the guess was right.
    pub fn confirmed(self) -> Self {
        if self.trust == FixTrust::Guess {
            Self {
                trust: FixTrust::Proposed,
                ..self
            }
        } else {
            self
        }
    }

    pub fn touching(mut self, touches: impl IntoIterator<Item = Touch>) -> Self {
        self.also.extend(touches);
        self
    }

    pub fn introduced_by(self, sentence: &str) -> Self {
        Self {
            description: format!("{} {}", text::printable(sentence), self.description),
            ..self
        }
    }

    pub fn followed_by(self, sentence: &str) -> Self {
        Self {
            description: format!("{} {}", self.description, text::printable(sentence)),
            ..self
        }
    }

    /// This fix, and after it another.
    pub fn and_then(mut self, next: Self) -> Self {
        self.steps.extend(next.steps);
        Self {
            trust: self.trust.max(next.trust),
            ..self
        }
        .followed_by(&next.description)
    }

    /// One fix that does all of `fixes`, in an order that works, with its packages in one command
    /// and its flags in one set.
    pub fn combined(fixes: Vec<Self>) -> Self {
        let trust = fixes
            .iter()
            .map(|fix| fix.trust)
            .max()
            .unwrap_or(FixTrust::Proposed);
        let also = fixes.iter().flat_map(|fix| fix.also.clone()).collect();
        let mut sentences = text::unique(
            fixes
                .iter()
                .flat_map(|fix| fix.description.split_inclusive(". ").map(str::trim_end)),
        );
        // A colon announces the steps.
        sentences.sort_by_key(|sentence| sentence.ends_with(':'));
        let description = sentences.join(" ");
        let mut steps = Vec::<Step>::new();
        for step in fixes.iter().flat_map(|fix| &fix.steps) {
            if !steps
                .iter_mut()
                .any(|earlier| earlier == step || earlier.work.absorb(&step.work))
            {
                steps.push(step.clone());
            }
        }

        steps.sort_by_key(|step| {
            (
                step.place == Place::Launch,
                step.action().map_or(manual_order(step), Action::order),
            )
        });
        Self {
            steps,
            trust,
            also,
            ..Self::advice(description)
        }
    }
}
