//! The facts and the rules together, and the questions that several checks ask of them. Asking them
//! here keeps one check from depending on another.

use crate::advice::{Advisor, DriverName};
use crate::facts::driver::{Driver, Origin};
use crate::facts::hardware::Chip;
use crate::facts::investigation::Watched;
use crate::facts::loader::Loader;
use crate::facts::loader::{Identity, LoaderKind};
use crate::facts::{Facts, ProbeFacts, Software};
use crate::finding::{DriverId, Fault, Fix, Source};
use crate::linker::Via;
use crate::log::{self, Messages};
use crate::path;
use crate::probe::{Device, Platform, Probe, Trial};
use crate::rules::{DeviceKind, Rules, Stack, Toolkit};

/// A driver, with what the rules know of it.
#[derive(Clone, Copy)]
pub struct Installed<'c> {
    pub id: DriverId,
    pub driver: &'c Driver,
    pub stack: Option<&'c Stack>,
}

impl<'c> Installed<'c> {
    pub fn name(self) -> DriverName<'c> {
        DriverName {
            name: &self.driver.name,
            stack: self.stack,
            found: Some(self.driver),
        }
    }

    pub fn file(self) -> &'c str {
        self.name().file()
    }

    pub fn is_of(self, stack: &Stack) -> bool {
        self.stack.is_some_and(|own| own.id == stack.id)
    }

    pub fn is_cpu_only(self) -> bool {
        self.stack
            .is_some_and(|stack| stack.device == DeviceKind::Cpu)
    }

    pub fn is_gpu_only(self) -> bool {
        self.stack.is_some_and(|stack| !stack.can_use_cpu())
    }

    /// For a fault that lets it load and find nothing. One that needs no hardware has only its
    /// files to blame.
    pub fn without_device(self, fault: Fault) -> Fault {
        if self.is_cpu_only() {
            fault.stopping(self.id)
        } else {
            fault.stopping_gpu_of(self.id)
        }
    }

    pub fn is_unregistered(self) -> bool {
        self.driver.origin == Origin::Unregistered
    }
}

pub struct Context<'c> {
    pub facts: &'c Facts,
    pub software: &'c Software,
    pub rules: &'c Rules,
    pub advisor: Advisor<'c>,
    pub chips: Vec<Chip<'c, 'c>>,
    pub drivers: Vec<Installed<'c>>,
    /// The loader whose ways apply to the vendor directory; the usual one if there is none.
    pub icd_loader: Identity,
    /// What the watched program's lines say, by today's rules.
    pub messages: Messages,
    probe: Option<&'c Probe>,
}

fn messages(facts: &Facts, advisor: &Advisor) -> Messages {
    let lines = facts
        .run
        .as_ref()
        .map(|run| run.lines_to_judge(advisor.rules))
        .unwrap_or_default();
    if lines.is_empty() {
        return Messages::default();
    }
    log::messages(lines.join("\n").as_bytes(), advisor)
}

fn is_beside_loader(loader: &Loader, other: &Identity) -> bool {
    loader
        .closure
        .path()
        .is_some_and(|own| path::parent(own) == path::parent(&other.path))
}

impl<'c> Context<'c> {
    pub fn will_load(&self, installed: Installed) -> bool {
        installed.driver.closure.loads() || self.toolkit_with(&installed.driver.name).is_some()
    }

    /// The stack whose toolkit will add this library to an image, or to a container that does not
    /// run yet.
    pub fn toolkit_with(&self, library: &str) -> Option<&'c Stack> {
        let launch = self.facts.launch.as_ref();
        let is_asked = launch.is_some_and(|launch| launch.injects_devices && !launch.running);
        if !is_asked && !self.facts.target.changes_by_dockerfile() {
            return None;
        }
        let brings_it = |toolkit: &Toolkit| {
            let variable = toolkit.capabilities_variable.as_ref();
            let given = variable.and_then(|name| self.facts.variable(name));
            let mut patterns = toolkit.libraries.iter();
            patterns.any(|pattern| crate::text::glob_matches(pattern, path::name(library)))
                && given.is_none_or(|list| {
                    list.split(',')
                        .any(|word| ["all", "compute", ""].contains(&word.trim()))
                })
        };
        let mut stacks = self.rules.stacks.iter();
        stacks.find(|stack| stack.toolkit.as_ref().is_some_and(brings_it))
    }

    pub fn new(facts: &'c Facts, rules: &'c Rules) -> Self {
        let software = &facts.software;

        let advisor = Advisor::of_facts(rules, facts);
        Self {
            messages: messages(facts, &advisor),
            facts,
            software,
            rules,
            advisor,
            chips: facts.hardware.chips(rules),
            drivers: software
                .drivers
                .iter()
                .enumerate()
                .map(|(index, driver)| Installed {
                    id: DriverId(index),
                    driver,
                    stack: facts.stack_of(driver, rules),
                })
                .collect(),
            icd_loader: software
                .loader
                .icd_loader()
                .cloned()
                .unwrap_or_else(Identity::usual),
            probe: facts.probe.result(),
        }
    }

    /// The same system, as the probe found it with the proven fixes in effect.
    pub fn behind_fixes(&self) -> Option<Self> {
        let probe = self.facts.investigation.as_ref()?.behind.as_ref()?;
        Some(Self {
            probe: Some(probe),
            ..Self::new(self.facts, self.rules)
        })
    }

    /// False for a program that has nothing to do with OpenCL, and for a host that keeps OpenCL in
    /// containers.
    pub fn judges_drivers(&self) -> bool {
        self.facts.is_about_opencl() && !self.facts.is_container_host(self.rules)
    }

    pub fn driver(&self, id: DriverId) -> Installed<'c> {
        self.drivers[id.0]
    }

    pub fn drivers(&self) -> impl Iterator<Item = Installed<'c>> + Clone {
        self.drivers.iter().copied()
    }

    /// The drivers that are really on disk and of a known stack.
    pub fn known_drivers(&self) -> impl Iterator<Item = (Installed<'c>, &'c Stack)> {
        let on_disk = self
            .drivers()
            .filter(|installed| installed.driver.file().is_some());
        on_disk.filter_map(|installed| Some((installed, installed.stack?)))
    }

    /// The driver that is itself the `libOpenCL` of programs.
    pub fn direct_driver(&self) -> Option<Installed<'c>> {
        self.drivers()
            .next()
            .filter(|first| first.driver.origin == Origin::Direct)
    }

    pub fn has_chip_for(&self, stack: &Stack) -> bool {
        self.chips.iter().any(|chip| chip.can_run(stack))
    }

    /// The driver has listed a GPU, at least in a trial, and works through this chip's kernel
    /// driver. That outranks the chip's rule.
    pub fn lists_gpu_of(&self, installed: Installed, chip: &Chip) -> bool {
        let investigation = self.facts.investigation.as_ref();
        let behind = investigation.and_then(|all| all.behind.as_ref());
        let probes = self.probe.into_iter().chain(behind);
        let platforms = probes.flat_map(|probe| &probe.platforms);
        let own = platforms.filter(|platform| self.owns(installed, platform));
        let mut devices = own.flat_map(|platform| &platform.devices);
        let both = installed.stack.zip(chip.kernel_driver());
        both.is_some_and(|(stack, driver)| stack.uses_kernel_driver(driver))
            && devices.any(|device| !device.is_cpu())
    }

    pub fn watch_of(&self, installed: Installed) -> Option<&'c Watched> {
        let all = self.facts.investigation.as_ref()?;
        all.watch_of(Some(installed.driver.key()))
    }

    pub fn probe(&self) -> Option<&'c Probe> {
        self.probe
    }

    /// The probe had the user, environment, loader and libraries that the predictions are about.
    pub fn probe_is_faithful(&self) -> bool {
        matches!(self.facts.probe, ProbeFacts::Ran { faithful: true, .. })
    }

    /// The probe's run of this driver alone.
    pub fn trial(&self, installed: Installed) -> Option<&'c Trial> {
        self.probe()?
            .trials
            .iter()
            .find(|trial| trial.driver == installed.driver.probed_as())
    }

    pub fn platforms(&self) -> impl Iterator<Item = &'c Platform> + use<'c> {
        self.probe().into_iter().flat_map(|probe| &probe.platforms)
    }

    pub fn devices(&self) -> impl Iterator<Item = &'c Device> + use<'c> {
        self.platforms().flat_map(|platform| &platform.devices)
    }

    /// The lines of the kernel's log, and those that drivers printed in the probe.
    pub fn printed(&self) -> impl Iterator<Item = (Source, &'c str)> + use<'c> {
        let logged = self
            .facts
            .hardware
            .kernel_log
            .iter()
            .flatten()
            .map(|line| (Source::KernelLog, line.as_str()));
        let mut outputs = Vec::from_iter(self.probe().map(|probe| &probe.output));
        for platform in self.platforms() {
            outputs.extend(
                platform
                    .devices
                    .iter()
                    .map(|device| &device.output)
                    .chain([&platform.output]),
            );
        }
        logged.chain(
            outputs
                .into_iter()
                .flat_map(|output| output.lines())
                .map(|line| (Source::DriverOutput, line)),
        )
    }

    /// Something works, and all that works is a CPU.
    pub fn has_only_cpu(&self) -> bool {
        self.devices().any(Device::is_sound)
            && self
                .devices()
                .filter(|device| device.is_sound())
                .all(Device::is_cpu)
    }

    fn is_among_drivers(&self, other: &Identity) -> bool {
        self.drivers()
            .any(|installed| installed.driver.real_path.as_ref() == Some(&other.real_path))
    }

    /// The system's `libOpenCL`, if it is a driver that the program's own loader passes by.
    pub fn passed_by(&self) -> Option<&'c Identity> {
        let loader = &self.software.loader;

        self.software
            .app
            .as_ref()
            .zip(loader.identity.as_ref().filter(|own| own.kind.is_loader()))?;

        let is_own = !matches!(
            loader.closure.root()?.via,
            Some(Via::Cache | Via::Default | Via::PathFile)
        );
        loader.others.first().filter(|other| {
            is_own
                && other.kind == LoaderKind::VendorDirect
                && !self.is_among_drivers(other)
                && !is_beside_loader(loader, other)
        })
    }

    pub fn owns(&self, installed: Installed, platform: &Platform) -> bool {
        installed.driver.owns(platform, installed.stack)
    }

    pub fn has_platform(&self, installed: Installed) -> bool {
        self.platforms()
            .any(|platform| self.owns(installed, platform))
    }

    pub fn devices_of(&self, installed: Installed<'c>) -> impl Iterator<Item = &'c Device> {
        self.platforms()
            .filter(move |platform| self.owns(installed, platform))
            .flat_map(|platform| &platform.devices)
    }

    fn may_offer_device(&self, installed: Installed<'c>) -> bool {
        let failed_alone = self
            .trial(installed)
            .is_some_and(|trial| trial.failure.is_some() || trial.refusal.is_some());
        if !installed.driver.reached || !installed.driver.closure.loads() || failed_alone {
            return false;
        } else if self.has_platform(installed) {
            return self.devices_of(installed).next().is_some();
        }
        let needs_chip = installed.is_gpu_only() && self.facts.hardware.visible;
        !needs_chip
            || installed
                .stack
                .is_some_and(|stack| self.has_chip_for(stack))
    }

    /// Switching a driver off is a way out only if another could then offer a device.
    pub fn way_around(&self, installed: Installed) -> Option<Fix> {
        let has_other = self
            .drivers()
            .any(|other| other.id != installed.id && self.may_offer_device(other));
        if has_other {
            installed.name().switch_off()
        } else {
            None
        }
    }
}
