//! Examines a Compose service as the container that it would become, on this host or on the board.

use std::collections::BTreeMap;
use std::rc::Rc;

use anyhow::Result;

use super::board::{Board, UNKNOWN_MAJOR};
use super::hardware;
use crate::facts::hardware::Hardware;
use crate::rules::{Rules, Stack, Toolkit};
use crate::target::compose::{GpuRequest, Host, Image, Obstacle, Service};
use crate::target::user::Accounts;
use crate::target::{Engines, Target};
use crate::text;

/// The machine that will run the project.
pub struct Machine<'m> {
    pub rules: &'m Rules,
    pub here: Rc<Target>,
    pub board: Option<&'m Board>,
    pub engines: &'m Engines,
    /// The project's directory, which travels to the board.
    pub directory: &'m str,
}

pub struct Started {
    /// With its obstacles put right.
    pub service: Service,
    pub obstacles: Vec<Obstacle>,
    /// The obstacles only say that this is not the machine that it is meant for.
    pub is_for_other_host: bool,
    /// It is given a GPU's node, or all of `/dev`.
    pub wants_gpu: bool,
    pub target: Target,
}

impl Machine<'_> {
    fn toolkits(&self) -> impl Iterator<Item = (&Stack, &Toolkit)> {
        let stacks = self.rules.stacks.iter();
        stacks.filter_map(|stack| Some((stack, stack.toolkit.as_ref()?)))
    }

    /// Nothing for a board of which only the chip is known.
    fn real_hardware(&self) -> Option<Hardware> {
        match self.board {
            None => Some(Hardware::gather(&self.here, self.rules)),
            Some(board) => board.hardware.clone().filter(|_| board.nodes.is_some()),
        }
    }

    fn has_toolkit(&self, stack: &Stack, toolkit: &Toolkit) -> bool {
        if let Some(hardware) = self.real_hardware() {
            let mut signs = toolkit
                .hooks
                .iter()
                .map(|hook| &**hook)
                .chain([&*toolkit.cdi_kind]);
            return signs.any(|sign| hardware.toolkits.contains(sign));
        }
        let hardware = self.board.and_then(|board| board.hardware.as_ref());
        let mut chips = hardware
            .into_iter()
            .flat_map(|hardware| hardware.chips(self.rules));
        chips.any(|chip| chip.accepts(stack) || toolkit.also_for.contains(&chip.rule.id))
    }

    /// A toolkit that no rule knows is taken to be there.
    fn serves(&self, request: &GpuRequest) -> bool {
        let mut known = self.toolkits();
        let meant = known.find(|(stack, toolkit)| match request {
            GpuRequest::Driver { driver, .. } => driver.is_empty() || stack.id == **driver,
            GpuRequest::Cdi(name) => name.starts_with(&toolkit.cdi_kind),
        });
        match request {
            GpuRequest::Cdi(name) if self.board.is_none() => {
                let kind = name.split('=').next().unwrap_or(name);
                hardware::cdi_specifications(&self.here).contains(kind)
            }
            _ => meant.is_none_or(|(stack, toolkit)| self.has_toolkit(stack, toolkit)),
        }
    }

    fn runtimes(&self, image: &Image, wanted: &str) -> Option<Vec<String>> {
        if self.board.is_none() {
            let is_docker =
                image.files().image_engine != Some(crate::target::launch::Engine::Podman);
            return self.engines.daemon().filter(|_| is_docker)?.runtimes();
        }
        let (stack, toolkit) = self.toolkits().find(|(stack, _)| stack.id == *wanted)?;
        Some(Vec::new()).filter(|_| !self.has_toolkit(stack, toolkit))
    }

    fn groups(&self) -> BTreeMap<String, u32> {
        let Some(board) = self.board else {
            let groups = Accounts::read(&self.here).groups.into_iter();
            return groups.map(|group| (group.name, group.gid)).collect();
        };
        let nodes = board.nodes.as_ref();
        nodes.map(|nodes| nodes.groups.clone()).unwrap_or_default()
    }

    fn gpu_nodes(&self) -> Vec<&str> {
        let stacks = self.rules.stacks.iter().filter(|stack| !stack.android);
        let rules = stacks.flat_map(|stack| stack.required_nodes());
        text::unique(rules.flat_map(|rule| &rule.paths).map(|path| &**path))
    }

    fn known_nodes(&self) -> Vec<&str> {
        match self.board.map(|board| &board.nodes) {
            None => vec!["*"],
            Some(Some(nodes)) => nodes.sought.iter().map(String::as_str).collect(),
            Some(None) => {
                // A display or a camera may have a render node, and a driver may have one more.
                let stacks = self.rules.stacks.iter().filter(|stack| !stack.android);
                let own = stacks.filter_map(|stack| stack.required_nodes().next());
                let paths = own.flat_map(|rule| &rule.paths).map(|path| &**path);
                paths
                    .filter(|path| !path.starts_with("/dev/dri/"))
                    .collect()
            }
        }
    }

    /// The image has a toolkit's `.icd` file, and this machine has no GPU: it only builds.
    fn is_for_other_host(&self, image: &Image) -> bool {
        let mut names = self.toolkits().flat_map(|(stack, _)| &stack.icd_files);
        let is_meant =
            names.any(|name| image.files().exists(&format!("/etc/OpenCL/vendors/{name}")));
        let has_no_gpu = |hardware: Hardware| hardware.chips(self.rules).is_empty();
        is_meant && self.board.is_none() && self.real_hardware().is_some_and(has_no_gpu)
    }

    /// Docker tells the toolkit what to bring through variables. A runtime gets no request, and
    /// goes by the variables alone.
    fn instruct_toolkit(&self, service: &Service, target: &mut Target) {
        for (_, toolkit) in self.toolkits() {
            for request in &service.gpu_requests {
                if let GpuRequest::Driver { capabilities, .. } = request
                    && let Some(variable) = &toolkit.capabilities_variable
                    && capabilities.iter().any(|name| name != "gpu")
                {
                    // The service's own value comes first, and the toolkit takes the last.
                    target
                        .environment
                        .insert(variable.to_string(), capabilities.join(","));
                }
            }
            let has_devices = toolkit.devices_variable.as_ref().is_none_or(|name| {
                target
                    .variable(name)
                    .is_some_and(|value| !["", "void"].contains(&value))
            });
            if let Some(launch) = &mut target.launch {
                launch.injects_devices &= has_devices || !service.gpu_requests.is_empty();
            }
        }
    }

    pub fn start(&self, given: &Service, image: &Image) -> Result<Started> {
        let nodes = self
            .board
            .map(|board| board.nodes(self.rules, image.files()));
        let files = match &nodes {
            Some(nodes) => Rc::new(Target::stand_in(nodes, self.directory)),
            None => Rc::clone(&self.here),
        };
        let host = Host {
            files: &files,
            gpu_nodes: self.gpu_nodes(),
            known_nodes: self.known_nodes(),
            groups: self.groups(),
            runtimes: self.runtimes(image, &given.runtime),
            serves: &|request| self.serves(request),
        };
        let mut service = given.clone();
        let obstacles = service.settle(image, &host);
        let is_for_other_host = self.is_for_other_host(image);
        if is_for_other_host {
            service.gpu_requests.clone_from(&given.gpu_requests);
            service.runtime.clone_from(&given.runtime);
        }
        let devices = given
            .devices
            .iter()
            .filter_map(|value| value.split(':').next());
        let mut inside = devices.chain(given.mounts.keys().map(String::as_str));
        let wants_gpu = inside.any(|path| path == "/dev" || host.is_gpu_node(path));

        let mut target = image.started_as(&service, Rc::clone(&files), self.engines)?;
        self.instruct_toolkit(&service, &mut target);
        // A rule may be for a node whose number only the board knows.
        let mut numbers = nodes.iter().flatten().map(|node| node.number.major);
        if let Some(launch) = &mut target.launch
            && !service.cgroup_rules.is_empty()
        {
            launch.hides_rules |= numbers.any(|major| major == UNKNOWN_MAJOR);
        }
        Ok(Started {
            service,
            obstacles,
            is_for_other_host,
            wants_gpu,
            target,
        })
    }
}
