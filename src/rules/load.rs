//! Reading rule files: the built-in ones, then those of the machine that cldoctor runs on. Rules are never read from
//! the target, since they choose what a fix script does as root.

use std::path::Path;

use anyhow::{Result, anyhow, bail};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Distribution, Environment, Gpu, Program, Rules, Soc, Stack};
use crate::examined::Target;
use crate::{path, text};

const FORMAT: i64 = 1;
const SYSTEM_DIRECTORY: &str = "/etc/cldoctor/rules.d";
/// Names another directory in its place.
pub const SYSTEM_VARIABLE: &str = "CLDOCTOR_SYSTEM_RULES";
const MAX_FILE_BYTES: usize = 1 << 20;

/// Each file of `rules/`, as `(name, content)`; the build script lists them.
const BUILT_IN: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/rules.rs"));

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct File {
    #[serde(rename = "format")]
    _format: Format,
    #[serde(default)]
    stack: Vec<Stack>,
    #[serde(default)]
    gpu: Vec<Gpu>,
    #[serde(default)]
    soc: Vec<Soc>,
    #[serde(default)]
    distribution: Vec<Distribution>,
    #[serde(default)]
    environment: Vec<Environment>,
    #[serde(default)]
    program: Vec<Program>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "i64")]
struct Format;

impl TryFrom<i64> for Format {
    type Error = String;

    fn try_from(version: i64) -> Result<Self, String> {
        match version {
            FORMAT => Ok(Self),
            _ => Err(format!(
                "this cldoctor reads rule format {FORMAT}, not {version}; a newer format needs a newer cldoctor"
            )),
        }
    }
}

/// A later format may have keys that this one rejects, so the version is looked at alone first.
#[derive(Deserialize)]
struct Versioned {
    #[serde(rename = "format")]
    _format: Format,
}

/// `file:line: key: problem`.
fn located(name: &str, content: &str, offset: usize, problem: &str) -> anyhow::Error {
    let before = &content[..(0..=offset.min(content.len())).rfind(|at| content.is_char_boundary(*at)).unwrap_or(0)];
    let line = before.matches('\n').count();
    let key_of = |line: &str| {
        let line = line.trim();
        let key = if line.starts_with('[') { line.trim_matches(['[', ']']) } else { line.split_once('=')?.0.trim() };
        Some(key.to_owned())
    };
    let key = content.lines().take(line + 1).filter_map(key_of).last();
    let key = key.map_or(String::new(), |key| format!("key `{}`: ", text::shorten(&key, 60)));
    anyhow!("bad rule file {name}, line {}: {key}{}", line + 1, problem.trim().replace('\n', "; "))
}

fn parse(name: &str, content: &str) -> Result<File> {
    toml::from_str(content).map_err(|error| {
        let error = toml::from_str::<Versioned>(content).err().unwrap_or(error);
        located(name, content, error.span().map_or(0, |span| span.start), error.message())
    })
}

/// A new entry goes first, so that it is matched before the built-in ones; a known id keeps its place.
fn merge<T>(entries: &mut Vec<T>, new: Vec<T>, id: fn(&T) -> &str, is_extra: bool) -> Result<(), String> {
    let mut added = 0;
    let mut seen = Vec::new();
    for entry in new {
        if seen.iter().any(|earlier| earlier == id(&entry)) {
            return Err(id(&entry).to_owned());
        }
        seen.push(id(&entry).to_owned());
        match entries.iter().position(|known| id(known) == id(&entry)) {
            Some(position) => entries[position] = entry,
            None if is_extra => {
                entries.insert(added, entry);
                added += 1;
            }
            None => entries.push(entry),
        }
    }
    Ok(())
}

impl Rules {
    /// Whether the built-in rules use this word, so that it names a vendor or a system and not a person.
    pub fn is_common_word(word: &str) -> bool {
        let mut words = BUILT_IN.iter().flat_map(|(_, content)| content.split(|c: char| !c.is_alphanumeric()));
        words.any(|known| known.eq_ignore_ascii_case(word))
    }

    pub fn built_in() -> Result<Self> {
        let mut rules = Self::default();
        for (name, content) in BUILT_IN {
            rules.add(name, content, false)?;
        }
        Ok(rules)
    }

    /// The built-in rules, then the system's directory, then `directories`. A later entry replaces an earlier.
    pub fn load(directories: &[String]) -> Result<Self> {
        let mut rules = Self::built_in()?;
        let system = std::env::var(SYSTEM_VARIABLE).unwrap_or(SYSTEM_DIRECTORY.to_owned());
        let system = Path::new(&system).exists().then_some(system.as_str());
        for directory in system.into_iter().chain(directories.iter().map(String::as_str)) {
            let host = Target::host();
            let entries = host.list(directory).map_err(|miss| anyhow!("the rules directory {directory} {miss}"))?;
            for (name, _) in
                entries.iter().filter(|(name, _)| name.to_lowercase().ends_with(".toml") && !name.starts_with('.'))
            {
                let file = path::join(directory, name);
                let bytes = host.read(&file, MAX_FILE_BYTES).map_err(|miss| anyhow!("the rule file {file} {miss}"))?;
                let content = text::decode(&bytes);
                rules.add(&file, &content, true)?;
                rules.extra_files.push((file, content));
            }
        }
        if let Some((id, problem)) = rules.unknown_reference() {
            let quoted = format!("\"{id}\"");
            let files = rules.extra_files.iter();
            match files.clone().find_map(|(file, content)| Some((file, content, content.rfind(&quoted)?))) {
                Some((file, content, offset)) => return Err(located(file, content, offset, &problem)),
                None => bail!("bad rules in {}: {problem}", text::and_list(files.map(|(file, _)| file))),
            }
        }
        Ok(rules)
    }

    pub fn add(&mut self, name: &str, content: &str, is_extra: bool) -> Result<()> {
        let file = parse(name, content)?;
        merge(&mut self.stacks, file.stack, |stack| &stack.id, is_extra)
            .and_then(|()| merge(&mut self.gpus, file.gpu, |gpu| &gpu.id, is_extra))
            .and_then(|()| merge(&mut self.socs, file.soc, |soc| &soc.id, is_extra))
            .and_then(|()| merge(&mut self.distributions, file.distribution, |distribution| &distribution.id, is_extra))
            .and_then(|()| merge(&mut self.environments, file.environment, |known| &known.id, is_extra))
            .and_then(|()| merge(&mut self.programs, file.program, |program| &program.id, is_extra))
            .map_err(|id| {
                let offset = content.rfind(&format!("id = \"{id}\"")).unwrap_or(0);
                located(name, content, offset, &format!("the id `{id}` is used twice in this file"))
            })
    }

    /// The first id that an entry names and no entry has, with a sentence about it.
    pub fn unknown_reference(&self) -> Option<(String, String)> {
        let packages = || self.stacks.iter().flat_map(|stack| &stack.packages);
        let stacks = self.gpus.iter().flat_map(|gpu| &gpu.stacks).filter(|id| self.stack(id).is_none());
        let gpus = self.socs.iter().flat_map(|soc| &soc.gpu).chain(packages().flat_map(|rule| &rule.gpus));
        let distributions = packages()
            .flat_map(|rule| &rule.distributions)
            .chain(self.distributions.iter().flat_map(|known| &known.like));
        let mut unknown = stacks
            .map(|id| (id, "stack"))
            .chain(gpus.filter(|id| self.gpu(id).is_none()).map(|id| (id, "gpu")))
            .chain(distributions.filter(|id| self.distribution(id).is_none()).map(|id| (id, "distribution")));
        unknown.next().map(|(id, table)| (id.to_string(), format!("no [[{table}]] has the id `{id}`")))
    }
}
