//! Reading rule files: the built-in ones, then those of the machine that cldoctor runs on. Rules
//! are never read from the target, since they choose what a fix script does as root.

use std::collections::HashSet;
use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Result, anyhow};
use schemars::JsonSchema;
use serde::Deserialize;
use toml::de::{DeTable, Deserializer};

use super::entries::{self, Entry};
use super::{Distribution, Environment, Extension, Gpu, Problem, Program, Rules, Soc, Stack};
use crate::target::Target;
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
    extension: Vec<Extension>,
    #[serde(default)]
    program: Vec<Program>,
    #[serde(default)]
    problem: Vec<Problem>,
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
                "this cldoctor reads rule format {FORMAT}, not {version}; a newer format needs a \
                newer cldoctor"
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

fn key_of(line: &str) -> Option<String> {
    let line = line.trim();
    let key = if line.starts_with('[') {
        line.trim_matches(['[', ']'])
    } else {
        line.split_once('=')?.0.trim()
    };
    Some(key.to_owned())
}

/// `file:line: key: problem`.
fn located(name: &str, content: &str, offset: usize, problem: &str) -> anyhow::Error {
    let before = &content[..(0..=offset.min(content.len()))
        .rfind(|at| content.is_char_boundary(*at))
        .unwrap_or(0)];
    let line = before.matches('\n').count();

    let key = content.lines().take(line + 1).filter_map(key_of).last();
    let key = key.map_or(String::new(), |key| {
        format!("key `{}`: ", text::shorten(&key, 60))
    });
    anyhow!(
        "bad rule file {name}, line {}: {key}{}",
        line + 1,
        problem.trim().replace('\n', "; ")
    )
}

fn toml_refusal(content: &str, name: &str, error: toml::de::Error) -> anyhow::Error {
    let error = toml::from_str::<Versioned>(content).err().unwrap_or(error);
    located(
        name,
        content,
        error.span().map_or(0, |span| span.start),
        error.message(),
    )
}

fn parse<'t>(name: &str, content: &'t str, earlier: &[Entry<'t>]) -> Result<File> {
    let mut document =
        DeTable::parse(content).map_err(|error| toml_refusal(content, name, error))?;
    entries::complete(document.get_mut(), earlier)
        .map_err(|(offset, flaw)| located(name, content, offset, &flaw))?;
    File::deserialize(Deserializer::from(document))
        .map_err(|error| toml_refusal(content, name, error))
}

/// The rule files of a directory, or the file itself.
fn files_at(host: &Target, given: &str) -> Result<Vec<String>> {
    if host.exists(given) && !host.is_directory(given) {
        return Ok(vec![given.to_owned()]);
    }
    let entries = host
        .list(given)
        .map_err(|miss| anyhow!("the rule file or directory {given} {miss}"))?;
    let names = entries
        .iter()
        .map(|(name, _)| name)
        .filter(|name| !name.starts_with('.'));
    Ok(names
        .filter(|name| name.to_lowercase().ends_with(".toml"))
        .map(|name| path::join(given, name))
        .collect())
}

/// A new entry goes first, so that it is matched before the built-in ones; a known id keeps its
/// place.
fn merge<T>(
    entries: &mut Vec<T>,
    new: Vec<T>,
    id: fn(&T) -> &str,
    is_extra: bool,
) -> Result<(), String> {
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

fn refusal_at_id(name: &str, content: &str, id: &str, flaw: &str) -> anyhow::Error {
    located(
        name,
        content,
        content.rfind(&format!("\"{id}\"")).unwrap_or(0),
        flaw,
    )
}

impl Rules {
    /// Whether the built-in rules use this word, so that it names a vendor or a system and not a
    /// person.
    pub fn is_common_word(word: &str) -> bool {
        static WORDS: LazyLock<HashSet<String>> = LazyLock::new(|| {
            // A source names people.
            let lines = BUILT_IN
                .iter()
                .flat_map(|(_, content)| content.lines())
                .filter(|line| !line.starts_with("source"));
            let words = lines.flat_map(|line| line.split(|c: char| !c.is_alphanumeric()));
            words
                .flat_map(|word| word.split(char::is_numeric).chain([word]))
                .map(str::to_lowercase)
                .collect()
        });
        WORDS.contains(&word.to_lowercase())
    }

    pub fn built_in() -> Result<Self> {
        let mut rules = Self::default();
        for (name, content) in BUILT_IN {
            rules.add(name, content, false)?;
        }
        Ok(rules)
    }

    /// The built-in rules, then the system's directory, then the given files and directories.
    pub fn load(given: &[String]) -> Result<Self> {
        let mut rules = Self::built_in()?;
        let system = std::env::var(SYSTEM_VARIABLE).unwrap_or(SYSTEM_DIRECTORY.to_owned());
        let system = if Path::new(&system).exists() {
            Some(system.as_str())
        } else {
            None
        };
        for place in system.into_iter().chain(given.iter().map(String::as_str)) {
            let host = Target::host();
            for file in files_at(&host, place)? {
                let bytes = host
                    .read(&file, MAX_FILE_BYTES)
                    .map_err(|miss| anyhow!("the rule file {file} {miss}"))?;
                rules.add(&file, &text::decode(&bytes), true)?;
            }
        }
        rules
            .unknown_reference()
            .map_or(Ok(()), |(id, flaw)| Err(rules.refusal(&id, &flaw)))?;
        Ok(rules)
    }

    /// The error for a word of the added files that names nothing.
    pub fn refusal(&self, word: &str, flaw: &str) -> anyhow::Error {
        let quoted = format!("\"{word}\"");
        let files = self.extra_files.iter();
        match files
            .clone()
            .find_map(|(file, content)| Some((file, content, content.rfind(&quoted)?)))
        {
            Some((file, content, offset)) => located(file, content, offset, flaw),
            None => anyhow!(
                "bad rules in {}: {flaw}",
                text::and_list(files.map(|(file, _)| file))
            ),
        }
    }

    /// All that were read, in order, also those that a later one has replaced.
    pub fn entries(&self) -> Vec<Entry<'_>> {
        let extra = self
            .extra_files
            .iter()
            .map(|(file, content)| (file.as_str(), content.as_str()));
        BUILT_IN
            .iter()
            .copied()
            .chain(extra)
            .flat_map(|(file, content)| entries::of_file(file, content))
            .collect()
    }

    pub fn add(&mut self, name: &str, content: &str, is_extra: bool) -> Result<()> {
        let file = parse(
            name,
            content,
            &if is_extra && content.contains("extends") {
                self.entries()
            } else {
                Vec::new()
            },
        )?;

        for problem in &file.problem {
            problem.flaw().map_or(Ok(()), |flaw| {
                Err(refusal_at_id(name, content, &problem.id, &flaw))
            })?;
        }
        merge(&mut self.stacks, file.stack, |stack| &stack.id, is_extra)
            .and_then(|()| merge(&mut self.gpus, file.gpu, |gpu| &gpu.id, is_extra))
            .and_then(|()| merge(&mut self.socs, file.soc, |soc| &soc.id, is_extra))
            .and_then(|()| {
                merge(
                    &mut self.distributions,
                    file.distribution,
                    |distribution| &distribution.id,
                    is_extra,
                )
            })
            .and_then(|()| {
                merge(
                    &mut self.environments,
                    file.environment,
                    |known| &known.id,
                    is_extra,
                )
            })
            .and_then(|()| {
                merge(
                    &mut self.extensions,
                    file.extension,
                    |known| &known.id,
                    is_extra,
                )
            })
            .and_then(|()| {
                merge(
                    &mut self.programs,
                    file.program,
                    |program| &program.id,
                    is_extra,
                )
            })
            .and_then(|()| {
                merge(
                    &mut self.problems,
                    file.problem,
                    |problem| &problem.id,
                    is_extra,
                )
            })
            .map_err(|id| {
                refusal_at_id(
                    name,
                    content,
                    &id,
                    &format!("the id `{id}` is used twice in this file"),
                )
            })?;
        if is_extra {
            self.extra_files.push((name.to_owned(), content.to_owned()));
        }
        Ok(())
    }

    /// The first id that an entry names and no entry has, with a sentence about it.
    pub fn unknown_reference(&self) -> Option<(String, String)> {
        let packages = || self.stacks.iter().flat_map(|stack| &stack.packages);
        let stacks = self
            .gpus
            .iter()
            .flat_map(|gpu| &gpu.stacks)
            .chain(self.problems.iter().flat_map(|problem| &problem.stack));
        let switches = self.extensions.iter().flat_map(|known| &known.switches);
        let stacks = stacks.chain(switches.map(|switch| &switch.stack));
        let stacks = stacks.filter(|id| self.stack(id).is_none());
        let chips = self
            .problems
            .iter()
            .flat_map(|problem| &problem.chip)
            .filter(|id| self.socs.iter().all(|soc| soc.id != **id));
        let gpus = self
            .socs
            .iter()
            .flat_map(|soc| &soc.gpu)
            .chain(packages().flat_map(|rule| &rule.gpus));
        let distributions = packages()
            .flat_map(|rule| &rule.distributions)
            .chain(self.distributions.iter().flat_map(|known| &known.like));
        let bases = self.programs.iter().flat_map(|known| &known.builds_on);
        let bases = bases.filter(|id| self.program(id).is_none());
        let mut unknown = stacks
            .map(|id| (id, "stack"))
            .chain(bases.map(|id| (id, "program")))
            .chain(
                gpus.chain(chips)
                    .filter(|id| self.gpu(id).is_none())
                    .map(|id| (id, "gpu")),
            )
            .chain(
                distributions
                    .filter(|id| self.distribution(id).is_none())
                    .map(|id| (id, "distribution")),
            );
        unknown
            .next()
            .map(|(id, table)| (id.to_string(), format!("no [[{table}]] has the id `{id}`")))
    }
}
