//! Asks Compose for a project with its variables, overrides, `include` and `extends` resolved.

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use crate::target::helper::{self, Ended, Silence};
use crate::text;

const COMMANDS: [&[&str]; 4] = [
    &["docker", "compose"],
    &["docker-compose"],
    &["podman", "compose"],
    &["podman-compose"],
];
/// Version 1 is a Python program, and starts slowly on a board.
const TIMEOUTS: u32 = 3;
const FIRST_WITH_TAGS: [u32; 3] = [2, 24, 4];

pub struct Compose {
    words: &'static [&'static str],
    /// Empty for a build from source.
    version: Vec<u32>,
    patience: Duration,
}

impl Compose {
    pub fn find(timeout: Duration) -> Result<Self> {
        for words in COMMANDS {
            let mut compose = Self {
                words,
                version: Vec::new(),
                patience: timeout * TIMEOUTS,
            };
            match compose.run(".", &["version", "--short"]) {
                Ok(ended) if ended.succeeded => {
                    let said = ended.read?;
                    compose.version = text::version_numbers(said.lines().last().unwrap_or(""));
                    return Ok(compose);
                }
                Err(error) if error.is::<Silence>() => return Err(error),
                _ => {}
            }
        }
        bail!(
            "--compose needs Compose to read the file. Install one of `docker compose`, \
            `docker-compose` and `podman compose`"
        )
    }

    fn run(&self, directory: &str, arguments: &[&str]) -> Result<Ended<String>> {
        let mut command = Command::new(self.words[0]);
        command.args(&self.words[1..]);
        command.args(arguments.iter().map(|word| text::to_os(word)));
        command.current_dir(text::to_os(directory));
        command.env("COMPOSE_PROFILES", "*");
        helper::run(&mut command, self.patience, helper::as_text)
    }

    /// With no files, Compose chooses those of the directory.
    pub fn config(&self, directory: &str, files: &[String]) -> Result<String> {
        let flags = files.iter().flat_map(|file| ["-f", file]);
        let ended = self.run(directory, &Vec::from_iter(flags.chain(["config"])))?;
        let name = self.words.join(" ");
        if !ended.succeeded {
            let words = Vec::from_iter(ended.complaints.split_whitespace());
            let said = text::shorten(&words.join(" "), 1000);
            bail!("`{name} config` refuses the project: {said}");
        }
        ended.read.with_context(|| format!("{name} has failed"))
    }

    /// podman-compose counts from 1 too.
    pub fn is_version_1(&self) -> bool {
        self.words == ["docker-compose"] && self.version.first() == Some(&1)
    }

    /// Whether it knows `!override` and `!reset`.
    pub fn has_tags(&self) -> bool {
        self.version.is_empty() || self.version[..] >= FIRST_WITH_TAGS[..]
    }
}
