//! A Compose project, read as `docker compose` reads it, and its services as the containers that
//! they would become.

mod service;
mod variables;
mod yaml;

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::io::Read;
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};

use self::service::Scope;
pub use self::service::Service;
pub use self::yaml::Location;
use self::yaml::Node;
use super::image::{self, Opened};
use super::launch::Engine;
use super::{Engines, Environment, Opening, Target};
use crate::{path, text};

/// In the order in which Compose looks for them.
const USUAL_NAMES: [&str; 4] = [
    "compose.yaml",
    "compose.yml",
    "docker-compose.yml",
    "docker-compose.yaml",
];
const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_SERVICES: usize = 200;
/// Through `extends` and `include`.
const MAX_FILES: usize = 500;
const MAX_DEPTH: usize = 16;

fn read_text(file: &str) -> Result<String> {
    let mut bytes = Vec::new();
    let read = super::open_given(file)
        .and_then(|opened| opened.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
    read.with_context(|| format!("cannot read {file}"))?;
    ensure!(
        bytes.len() as u64 <= MAX_FILE_BYTES,
        "{file} exceeds the limit of {} MiB",
        MAX_FILE_BYTES >> 20
    );
    Ok(text::decode(&bytes))
}

fn is_file(file: &str) -> bool {
    std::path::Path::new(&text::to_os(file)).is_file()
}

fn absolute(file: &str) -> Result<String> {
    Ok(text::from_os(std::path::absolute(text::to_os(file))?))
}

/// One file with a usual name, or its directory, stands for what a plain `docker compose up` would
/// read.
fn with_override(given: &[String]) -> Vec<String> {
    let [only] = given else { return given.to_vec() };
    let file = USUAL_NAMES
        .iter()
        .map(|name| path::join(only, name))
        .find(|file| is_file(file))
        .unwrap_or(only.clone());
    let stem = file.rsplit_once('.').map_or("", |(stem, _)| stem);
    let overrides = ["yml", "yaml"].map(|ending| format!("{stem}.override.{ending}"));
    let is_usual = USUAL_NAMES.contains(&path::name(&file));
    [file]
        .into_iter()
        .chain(
            overrides
                .into_iter()
                .find(|other| is_usual && is_file(other)),
        )
        .collect()
}

/// `outer` wins over the directory's `.env`.
fn with_dot_env(directory: &str, outer: &Environment) -> Result<Environment> {
    let file = path::join(directory, ".env");
    let own = if is_file(&file) {
        variables::of_file(&file, &read_text(&file)?, outer)?
    } else {
        Environment::new()
    };
    Ok(own.into_iter().chain(outer.clone()).collect())
}

#[derive(Default)]
pub struct Project {
    pub files: Vec<String>,
    pub directory: String,
    pub services: Vec<Service>,
    name: String,
    variables: Environment,
    documents: HashMap<String, Rc<Vec<Node>>>,
    included: HashSet<String>,
    /// Several services often share one.
    images: RefCell<HashMap<String, Rc<Opened>>>,
}

impl Project {
    /// Later files override earlier ones. `environment` is that of the shell, which wins over
    /// `.env`.
    pub fn read(given: &[String], environment: &Environment) -> Result<Self> {
        let files = with_override(given);
        let directory = path::parent(&absolute(
            files.first().context("no Compose file was given")?,
        )?)
        .to_owned();
        let variables = with_dot_env(&directory, environment)?;
        let name = path::name(&directory).to_lowercase().replace(
            |c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c),
            "",
        );
        let mut project = Self {
            files: files.clone(),
            directory: directory.clone(),
            name,
            variables,
            ..Self::default()
        };
        files
            .iter()
            .try_for_each(|file| project.add_file(file, &directory, 0))?;
        ensure!(
            !project.services.is_empty(),
            "{} has no services, so it is no Compose file",
            text::and_list(&files)
        );
        project.services = project.services.into_iter().map(Service::finish).collect();
        Ok(project)
    }

    fn documents(&mut self, file: &str) -> Result<Rc<Vec<Node>>> {
        if !self.documents.contains_key(file) {
            ensure!(
                self.documents.len() < MAX_FILES,
                "the project exceeds the limit of {MAX_FILES} files"
            );
            self.documents.insert(
                file.to_owned(),
                yaml::parse(file, &read_text(file)?)?.into(),
            );
        }
        Ok(Rc::clone(&self.documents[file]))
    }

    fn add_file(&mut self, file: &str, directory: &str, depth: usize) -> Result<()> {
        ensure!(
            self.included.insert(file.to_owned()) || depth == 0,
            "{file} is included twice, or includes itself"
        );
        ensure!(
            depth <= MAX_DEPTH,
            "{file}: it exceeds the limit of {MAX_DEPTH} files that include each other"
        );
        let variables = if depth == 0 {
            self.variables.clone()
        } else {
            with_dot_env(directory, &self.variables)?
        };
        let scope = Scope {
            variables: &variables,
            directory,
        };
        for document in self.documents(file)?.iter() {
            for included in document.get("include").iter().flat_map(|list| list.items()) {
                for name in included.get("path").unwrap_or(included).items() {
                    let other = scope.path(&scope.text(name)?);
                    self.add_file(&other, path::parent(&other), depth + 1)?;
                }
            }
            if let 0 = depth
                && let Some(name) = document.get("name")
            {
                self.name = scope.text(name)?;
            }
            for (name, keys) in document
                .get("services")
                .iter()
                .flat_map(|all| all.entries())
            {
                let known = self
                    .services
                    .iter()
                    .position(|service| service.name == *name);
                let mut service = known.map_or(Service::new(name), |at| self.services.remove(at));
                service
                    .locations
                    .entry(String::new())
                    .or_insert(keys.at.clone());
                self.apply(&mut service, keys, file, &scope, 0)?;
                self.services
                    .insert(known.unwrap_or(self.services.len()), service);
                ensure!(
                    self.services.len() <= MAX_SERVICES,
                    "{}: it exceeds the limit of {MAX_SERVICES} services",
                    keys.at
                );
            }
        }
        Ok(())
    }

    /// First the service that it extends.
    fn apply(
        &mut self,
        service: &mut Service,
        keys: &Node,
        file: &str,
        scope: &Scope,
        depth: usize,
    ) -> Result<()> {
        if let Some(base) = keys.get("extends") {
            ensure!(
                depth < MAX_DEPTH,
                "{}: the services extend each other in a loop",
                base.at
            );
            let name = scope.text(base.get("service").unwrap_or(base))?;
            let other = base
                .get("file")
                .map(|other| scope.text(other))
                .transpose()?
                .map(|other| scope.path(&other));
            let inner = Scope {
                variables: scope.variables,
                directory: other.as_deref().map_or(scope.directory, path::parent),
            };
            let file = other.as_deref().unwrap_or(file);
            let documents = self.documents(file)?;
            let Some(keys) = documents
                .iter()
                .find_map(|document| document.get("services")?.get(&name))
            else {
                bail!("{}: {file} has no service {name} to extend", base.at);
            };
            self.apply(service, keys, file, &inner, depth + 1)?;
        }
        service.apply(keys, scope)
    }

    /// Compose names an image that it builds after the project and the service. Version 1 joins
    /// them with `_`.
    fn images_of(&self, service: &Service) -> Vec<String> {
        let project = self
            .variables
            .get("COMPOSE_PROJECT_NAME")
            .unwrap_or(&self.name);
        match service.word("image") {
            Some(image) => vec![image.to_owned()],
            None => vec![
                format!("{project}-{}", service.name),
                format!("{project}_{}", service.name),
            ],
        }
    }

    /// The service's image, from the local engine.
    pub fn fetch(&self, service: &Service, engines: &Engines, opening: &Opening) -> Result<Image> {
        let platform = opening.platform.as_deref().or(service.word("platform"));
        let mut tries = self
            .images_of(service)
            .into_iter()
            .map(|name| self.open(name, platform, engines, opening));
        let first = tries.next().context("it has no image")?;
        first.or_else(|error| tries.find_map(Result::ok).ok_or(error))
    }

    fn open(
        &self,
        name: String,
        platform: Option<&str>,
        engines: &Engines,
        opening: &Opening,
    ) -> Result<Image> {
        ensure!(
            image::is_image_name(&name),
            "{name} is not the name of an image"
        );
        let key = format!("{name} {platform:?}");
        if !self.images.borrow().contains_key(&key) {
            let opened = image::from_engine(
                &name,
                &name,
                engines,
                &Opening {
                    platform: platform.map(str::to_owned),
                    ..opening.clone()
                },
            )?;
            self.images.borrow_mut().insert(key.clone(), opened.into());
        }
        Ok(Image {
            opened: Rc::clone(&self.images.borrow()[&key]),
            name,
        })
    }
}

pub struct Image {
    name: String,
    opened: Rc<Opened>,
}

impl Image {
    pub fn files(&self) -> &Target {
        &self.opened.files
    }

    /// The container that Compose would start on `host`.
    pub fn started_as(
        &self,
        service: &Service,
        host: Rc<Target>,
        engines: &Engines,
    ) -> Result<Target> {
        let Opened { files, settings } = &*self.opened;
        let engine = files.image_engine.unwrap_or(Engine::Docker);
        let is_here = host.is_this_process();
        let daemon = if is_here && engine == Engine::Docker {
            engines.daemon()
        } else {
            None
        };
        let mut inspection =
            service.inspection(&self.name, &settings.clone().unwrap_or_default())?;
        // Podman's own command shows itself by this key, and is rootless for an ordinary user.
        inspection.oci_runtime = if is_here && engine == Engine::Podman {
            Some(String::new())
        } else {
            None
        };
        let mut container = inspection.into_container(engine, daemon, &host);
        container.launch.exit_code = None;
        Ok(Target {
            name: service.name.clone(),
            ..Target::as_launched(files, container, host)?
        })
    }
}
