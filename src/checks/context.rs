//! The facts and the rules together, and the questions that several checks ask of them.

use super::install::Installer;
use crate::examined::TargetKind;
use crate::facts::confinement::Runtime;
use crate::facts::driver::{Driver, Origin};
use crate::facts::hardware::Chip;
use crate::facts::loader::Identity;
use crate::facts::{Facts, ProbeFacts};
use crate::finding::Place;
use crate::path;
use crate::probe::{Device, KernelResult, Platform, Probe};
use crate::rules::{Rules, Stack};

/// A driver, with what the rules know of it.
#[derive(Clone, Copy)]
pub struct Installed<'c> {
    pub index: usize,
    pub driver: &'c Driver,
    pub stack: Option<&'c Stack>,
}

impl Installed<'_> {
    /// "Vivante", or the file's name for an unknown vendor.
    pub fn name(&self) -> &str {
        self.stack.map_or(path::name(&self.driver.name), |stack| &stack.name)
    }

    /// "the Vivante driver".
    pub fn title(&self) -> String {
        match self.stack {
            Some(stack) => format!("the {} driver", stack.name),
            None => format!("the driver {}", self.name()),
        }
    }

    pub fn subject(&self) -> &str {
        self.driver.file().unwrap_or(&self.driver.name)
    }
}

pub struct Context<'c> {
    pub facts: &'c Facts,
    pub rules: &'c Rules,
    pub chips: Vec<Chip<'c, 'c>>,
    pub drivers: Vec<Installed<'c>>,
    /// A driver whose `.icd` file leads nowhere, and the unregistered one of its stack that was surely meant.
    pub misnamed: Vec<(Installed<'c>, Installed<'c>)>,
    /// The loader whose ways apply to the vendor directory; the usual one if there is none.
    pub reader: Identity,
    pub installer: Installer<'c>,
}

impl<'c> Context<'c> {
    pub fn new(facts: &'c Facts, rules: &'c Rules) -> Self {
        let installed = |(index, driver): (usize, &'c Driver)| Installed {
            index,
            driver,
            stack: driver.stack(rules, facts.is_android()),
        };
        let chips = facts.hardware.chips(rules);
        let mut installer = Installer::new(rules, &facts.system, facts.stacks_in_play(rules));
        installer.gpus = chips.iter().map(|chip| chip.rule).collect();
        installer.suffix = &facts.software.search.package_suffix;
        // Left to itself, apt would meet a dependency on a vendor's library with the general package.
        let unmet = &facts.software.search.unmet_dependencies;
        installer.mends_dependencies =
            !unmet.is_empty() && unmet.iter().all(|package| installer.harms(package).is_none());
        let drivers: Vec<Installed> = facts.software.drivers.iter().enumerate().map(installed).collect();
        Self {
            facts,
            rules,
            chips,
            misnamed: misnamed(&drivers),
            drivers,
            reader: facts.software.loader.icd_loader().cloned().unwrap_or_else(Identity::usual),
            installer,
        }
    }

    /// The drivers that are really on disk and of a known stack.
    pub fn known_drivers(&self) -> impl Iterator<Item = (Installed<'c>, &'c Stack)> {
        self.drivers
            .iter()
            .filter(|installed| installed.driver.file().is_some())
            .filter_map(|installed| Some((*installed, installed.stack?)))
    }

    pub fn driver_of_file(&self, file: &str) -> Option<Installed<'c>> {
        self.drivers.iter().copied().find(|installed| installed.driver.icd_file() == Some(file))
    }

    pub fn runtime(&self) -> Option<Runtime> {
        self.facts.confinement.runtime
    }

    /// Where the kernel, its modules and udev are changed.
    pub fn kernel_place(&self) -> Place {
        if self.runtime().is_some_and(Runtime::has_host) { Place::Host } else { Place::Target }
    }

    /// Whether an absent GPU or node means anything: not in an image, an image build, or a root without `sys`.
    pub fn judges_hardware(&self) -> bool {
        let facts = self.facts;
        !facts.no_hardware
            && facts.target != TargetKind::Image
            && (facts.hardware.visible || facts.target != TargetKind::Root)
    }

    pub fn probe(&self) -> Option<&'c Probe> {
        self.facts.probe.result()
    }

    /// The probe had the user, environment, loader and libraries that the predictions are about.
    pub fn probe_is_faithful(&self) -> bool {
        matches!(self.facts.probe, ProbeFacts::Ran { faithful: true, .. })
    }

    pub fn platforms(&self) -> impl Iterator<Item = &'c Platform> + use<'c> {
        self.probe().into_iter().flat_map(|probe| &probe.platforms)
    }

    pub fn owns(&self, installed: Installed, platform: &Platform) -> bool {
        let driver = installed.driver;
        let is_unclaimed = platform.drivers.is_empty() && driver.reached;
        driver.origin == Origin::Direct
            || platform.drivers.iter().any(|name| Some(name.as_str()) == driver.closure.path() || *name == driver.name)
            || is_unclaimed && installed.stack.is_some_and(|stack| stack.names_platform(&platform.name))
    }

    pub fn devices_of(&self, installed: Installed) -> Vec<&'c Device> {
        self.platforms()
            .filter(|platform| self.owns(installed, platform))
            .flat_map(|platform| &platform.devices)
            .collect()
    }

    /// As far as the probe went, nothing is wrong with it.
    pub fn is_sound(device: &Device) -> bool {
        device.failure.is_none()
            && matches!(device.kernel, KernelResult::Passed | KernelResult::NotRun | KernelResult::NoCompiler)
    }

    /// "Debian 11 (Torizon), aarch64, in Docker".
    pub fn describe_system(&self) -> String {
        let facts = self.facts;
        let unnamed = if facts.is_android() { "Android" } else { "Linux" };
        let mut parts =
            vec![facts.system.describe(self.rules).unwrap_or_else(|| unnamed.to_owned()), facts.linker.abi.to_string()];
        parts.extend(self.runtime().map(|runtime| format!("in {}", runtime.name())));
        parts.extend(describe_target(facts.target, &facts.target_name));
        parts.extend(facts.software.app.iter().map(|app| format!("for {}", app.path)));
        parts.join(", ")
    }
}

fn misnamed<'c>(drivers: &[Installed<'c>]) -> Vec<(Installed<'c>, Installed<'c>)> {
    let leads_nowhere =
        |driver: &Driver| driver.closure.root().is_some_and(|root| root.file().is_none() && root.rejected().is_none());
    let spares = drivers.iter().filter(|spare| spare.driver.origin == Origin::Unregistered && spare.driver.root_owned);
    let pair = |spare: &Installed<'c>| {
        let mut of_stack =
            drivers.iter().filter(|named| named.stack.zip(spare.stack).is_some_and(|(a, b)| a.id == b.id));
        let named = of_stack
            .find(|named| named.driver.reached && named.driver.icd_file().is_some() && leads_nowhere(named.driver))?;
        Some((*named, *spare))
    };
    spares.filter_map(pair).collect()
}

pub fn describe_target(kind: TargetKind, name: &str) -> Option<String> {
    let kind = match kind {
        TargetKind::Running => return None,
        TargetKind::Root => "root",
        TargetKind::Image => "image",
        TargetKind::Process => "process",
        TargetKind::Container => "container",
    };
    Some(format!("{kind} {name}"))
}
