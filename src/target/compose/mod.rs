//! A Compose project, as Compose itself resolves it, and its services as the containers that they
//! would become.

mod command;
mod images;
mod keys;
mod service;
mod start;
mod yaml;

use std::io::Read;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use self::command::Compose;
pub use self::images::{Image, Images};
use self::keys::Keys;
pub use self::service::{Creation, GpuRequest, Service};
pub use self::start::{Host, Obstacle, Remedy};
pub use self::yaml::Location;
use crate::{path, text};

/// In the order in which Compose looks for them.
const USUAL_NAMES: [&str; 4] = [
    "compose.yaml",
    "compose.yml",
    "docker-compose.yml",
    "docker-compose.yaml",
];
const OVERRIDE_NAMES: [&str; 4] = [
    "compose.override.yml",
    "compose.override.yaml",
    "docker-compose.override.yml",
    "docker-compose.override.yaml",
];
const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_SERVICES: usize = 200;

fn is_file(file: &str) -> bool {
    Path::new(&text::to_os(file)).is_file()
}

fn absolute(file: &str) -> Result<String> {
    let whole = std::path::absolute(text::to_os(file))?;
    Ok(text::from_os(std::path::PathBuf::from_iter(&whole)))
}

fn first_file(directory: &str, names: [&str; 4]) -> Option<String> {
    let mut files = names.into_iter().map(|name| match directory {
        "." => name.to_owned(),
        _ => path::join(directory, name),
    });
    files.find(|file| is_file(file))
}

/// One file with a usual name stands for what a plain `docker compose up` would read.
fn with_override(mut files: Vec<String>) -> Vec<String> {
    if let [only] = &files[..]
        && USUAL_NAMES.contains(&path::name(only))
    {
        files.extend(first_file(path::parent(only), OVERRIDE_NAMES));
    }
    files
}

/// Only for the lines of its keys, so a file that cannot be parsed is no error.
fn documents(file: &str) -> Option<Vec<yaml::Node>> {
    let mut bytes = Vec::new();
    let opened = std::fs::File::open(text::to_os(file)).ok()?;
    opened.take(MAX_FILE_BYTES).read_to_end(&mut bytes).ok()?;
    yaml::parse(file, &text::decode(&bytes)).ok()
}

#[derive(Default)]
pub struct Project {
    pub files: Vec<String>,
    pub directory: String,
    pub services: Vec<Service>,
}

impl Project {
    /// `given` is a directory, or files of which later ones override earlier ones.
    pub fn read(given: &[String], timeout: Duration) -> Result<Self> {
        let first = given.first().context("no Compose file was given")?;
        let is_directory = given.len() == 1 && Path::new(&text::to_os(first)).is_dir();
        let mut files = with_override(given.to_vec());
        let mut directory = absolute(first)?;
        let mut arguments = Vec::new();
        if is_directory {
            let usual = first_file(first, USUAL_NAMES);
            // Compose would go on to the directories above, and find another project.
            let has_variables = is_file(&path::join(first, ".env"));
            ensure!(
                usual.is_some() || has_variables || std::env::var_os("COMPOSE_FILE").is_some(),
                "the directory {first} has no Compose file"
            );
            files = usual.map_or(files, |file| with_override(vec![file]));
        } else {
            directory = path::parent(&directory).to_owned();
            for file in &files {
                ensure!(is_file(file), "cannot read {file}: there is no such file");
                arguments.push(absolute(file)?);
            }
        }
        let compose = Compose::find(timeout)?;
        let resolved = compose.config(&directory, &arguments)?;
        let mut services = services(&resolved, &directory, compose.is_version_1())?;
        let sources = Vec::from_iter(files.iter().filter_map(|file| documents(file)).flatten());
        for service in &mut services {
            service.has_tags = compose.has_tags();
            service.locate(&sources, &files[0]);
        }
        // Compose sorts them by name.
        services.sort_by_key(|service| service.locations[""].line);
        Ok(Self {
            files,
            directory,
            services,
        })
    }
}

/// From what `config` has printed.
pub fn services(resolved: &str, directory: &str, is_version_1: bool) -> Result<Vec<Service>> {
    let project = yaml::parse("the output of Compose", resolved)?.pop();
    let project = project.unwrap_or_default();
    let all = project.get("services").map_or(&[][..], yaml::Node::entries);
    ensure!(!all.is_empty(), "the project has no services");
    ensure!(
        all.len() <= MAX_SERVICES,
        "the project exceeds the limit of {MAX_SERVICES} services"
    );
    let keys = Keys {
        project: &project,
        directory,
        is_version_1,
    };
    let services = all.iter().map(|(name, node)| keys.service(name, node));
    Ok(services.collect())
}
