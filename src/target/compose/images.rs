//! The images of a project's services, from the local engine.

use std::collections::HashMap;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};

use super::Service;
use crate::target::image::{self, Opened, Settings};
use crate::target::launch::Engine;
use crate::target::{Engines, Opening, Target};

pub struct Images<'i> {
    engines: &'i Engines,
    opening: &'i Opening,
    /// Several services often share one.
    opened: HashMap<(String, Option<String>), Rc<Opened>>,
}

impl<'i> Images<'i> {
    pub fn new(engines: &'i Engines, opening: &'i Opening) -> Self {
        Self {
            engines,
            opening,
            opened: HashMap::new(),
        }
    }

    pub fn fetch(&mut self, service: &Service) -> Result<Image> {
        let platform = self.opening.platform.clone().or(service.platform.clone());
        let names = service.images.iter();
        let mut tries = names.map(|name| self.open(name, platform.clone()));
        let first = tries.next().context("it has no image")?;
        first.or_else(|error| tries.find_map(Result::ok).ok_or(error))
    }

    fn open(&mut self, name: &str, platform: Option<String>) -> Result<Image> {
        ensure!(
            image::is_image_name(name),
            "{name} is not the name of an image"
        );
        let key = (name.to_owned(), platform.clone());
        if !self.opened.contains_key(&key) {
            let opening = Opening {
                platform,
                ..self.opening.clone()
            };
            let opened = image::from_engine(name, name, self.engines, &opening)?;
            self.opened.insert(key.clone(), opened.into());
        }
        Ok(Image {
            name: name.to_owned(),
            opened: Rc::clone(&self.opened[&key]),
        })
    }
}

pub struct Image {
    name: String,
    opened: Rc<Opened>,
}

impl Image {
    /// Stands for one that is not here, so that the service's devices can still be checked.
    pub fn empty() -> Self {
        let opened = Opened {
            files: Target::empty(),
            settings: None,
        };
        Self {
            name: String::new(),
            opened: opened.into(),
        }
    }

    pub fn files(&self) -> &Target {
        &self.opened.files
    }

    pub(super) fn settings(&self) -> Option<&Settings> {
        self.opened.settings.as_ref()
    }

    /// The container that Compose would start on `host`.
    pub fn started_as(
        &self,
        service: &Service,
        host: Rc<Target>,
        engines: &Engines,
    ) -> Result<Target> {
        let files = self.files();
        let engine = files.image_engine.unwrap_or(Engine::Docker);
        let is_here = host.is_this_process();
        let daemon = if is_here && engine == Engine::Docker {
            engines.daemon()
        } else {
            None
        };
        let settings = self.settings().cloned().unwrap_or_default();
        let mut inspection = service.inspection(&self.name, &settings)?;
        // Podman's own command shows itself by this key, and is rootless for an ordinary user.
        if is_here && engine == Engine::Podman {
            inspection.oci_runtime = Some(String::new());
        }
        let mut container = inspection.into_container(engine, daemon, &host);
        container.launch.exit_code = None;
        container.files = service.given_files();
        Ok(Target {
            name: service.name.clone(),
            ..Target::as_launched(files, container, host)?
        })
    }
}
