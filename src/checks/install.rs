//! Installing packages: only names that a rule or the system's own records vouch for.

use crate::facts::system::System;
use crate::finding::{Action, Fix, Install, Manager, Place, Step};
use crate::rules::{DeviceKind, Distribution, Gpu, PackageRule, Rules, Stack};
use crate::text;

pub struct Installer<'i> {
    rules: &'i Rules,
    system: &'i System,
    pub distribution: Option<&'i Distribution>,
    /// The stacks that are installed or that the hardware calls for. Their files must not be replaced.
    pub stacks: Vec<&'i Stack>,
    pub gpus: Vec<&'i Gpu>,
    pub mends_dependencies: bool,
    /// Added to each package's name, for an architecture that is not the system's own.
    pub suffix: &'i str,
}

pub fn names<N: ToString>(packages: impl IntoIterator<Item = N>) -> Vec<String> {
    packages.into_iter().map(|name| name.to_string()).collect()
}

impl<'i> Installer<'i> {
    pub fn new(rules: &'i Rules, system: &'i System, stacks: Vec<&'i Stack>) -> Self {
        Self {
            rules,
            system,
            distribution: system.distribution(rules),
            stacks,
            gpus: Vec::new(),
            mends_dependencies: false,
            suffix: "",
        }
    }

    pub fn manager(&self) -> Option<Manager> {
        self.distribution?.manager
    }

    /// The first of a stack's package rules that fits this distribution, release and GPU.
    pub fn rule(&self, stack: &'i Stack) -> Option<&'i PackageRule> {
        let distribution = self.distribution?;
        let releases = self.system.release_names(distribution);
        stack.packages.iter().find(|rule| {
            rule.distributions.contains(&distribution.id)
                && (rule.releases.is_empty()
                    || rule.releases.iter().any(|release| releases.contains(&release.as_str())))
                && (rule.gpus.is_empty() || self.gpus.iter().any(|gpu| rule.gpus.contains(&gpu.id)))
        })
    }

    /// The vendor whose files this package would replace.
    pub fn harms(&self, package: &str) -> Option<&'i Stack> {
        let name = package.split(':').next().unwrap_or(package);
        let avoids = |stack: &&'i Stack| {
            self.rule(stack).is_some_and(|rule| rule.avoid.iter().any(|pattern| text::glob_matches(pattern, name)))
        };
        self.stacks.iter().copied().find(avoids)
    }

    /// Nothing if there is no package manager, or a package would do harm.
    pub fn fix(&self, description: &str, packages: Vec<String>, adjust: impl FnOnce(&mut Install)) -> Option<Fix> {
        let packages: Vec<String> = packages.iter().map(|name| format!("{name}{}", self.suffix)).collect();
        let is_sound = |name: &String| crate::rules::is_package_name(name) && self.harms(name).is_none();
        let manager = self.manager().filter(|_| !packages.is_empty() && packages.iter().all(is_sound))?;
        let mut install = Install { mend_dependencies: self.mends_dependencies, ..Install::new(manager, packages) };
        adjust(&mut install);
        if manager.recipe().is_none() {
            return Some(Fix::automatic(description, [Action::Install(install)]));
        }
        let file =
            if manager == Manager::Yocto { "the image recipe or local.conf" } else { "the Buildroot configuration" };
        Some(Fix::manual(
            format!("{description} Add this to {file}, and build the image again."),
            [Step::from(Action::Install(install)).at(Place::Image)],
        ))
    }

    /// The same for a vendor's packages, which may need a feed or come with a condition.
    pub fn by_rule(&self, rule: &PackageRule, description: &str, packages: Vec<String>) -> Option<Fix> {
        let missing_feed = rule.feed.as_ref().filter(|feed| !self.system.feeds.contains(&feed.mark));
        let mut description = description.to_owned();
        description.extend(
            missing_feed.map(|feed| format!(" The apt sources lack {}, which must be added first.", feed.name)),
        );
        description.extend(rule.caveat.iter().map(|caveat| format!(" {caveat}")));
        Some(self.fix(&description, packages, |_| ())?.manual_unless(missing_feed.is_none() && rule.caveat.is_none()))
    }

    /// A whole stack: its packages where they are known, else where to get it.
    pub fn stack(&self, stack: &'i Stack) -> Option<Fix> {
        let description = match stack.device {
            DeviceKind::Gpu => format!("Install the {} driver.", stack.name),
            DeviceKind::Cpu => format!("Install {}, which runs OpenCL on the CPU.", stack.name),
        };
        let packages = self.rule(stack).and_then(|rule| self.by_rule(rule, &description, names(&rule.install)));
        packages.or_else(|| {
            Some(Fix::advice(format!(
                "{description} No package of it is known for this system. {}",
                stack.obtain.as_ref()?
            )))
        })
    }

    /// For a fault that no check explains.
    pub fn verify(&self) -> Option<Fix> {
        let command = "dpkg --verify | grep -Ev ' c /|/share/(doc|info|locale|man)/'";
        let description = "List the files that packages have lost or that are damaged. `dpkg -S FILE` names the package to reinstall.";
        (self.manager() == Some(Manager::Apt)).then(|| Fix::manual(description, [Step::new(Place::Target, command)]))
    }

    pub fn cpu_driver(&self) -> Option<Fix> {
        self.rules.stacks.iter().find(|stack| stack.device == DeviceKind::Cpu).and_then(|stack| self.stack(stack))
    }

    /// The package of a library that a vendor's rule names.
    pub fn vendor_library(&self, library: &str) -> Option<Fix> {
        self.stacks.iter().find_map(|stack| {
            let rule = self.rule(stack)?;
            self.by_rule(rule, &format!("Install the {} packages.", stack.name), names([rule.provides.get(library)?]))
        })
    }

    /// The package of a common library.
    pub fn general_library(&self, library: &str) -> Option<Fix> {
        let own = self.distribution?;
        let mut known = std::iter::once(own).chain(own.like.as_ref().and_then(|like| self.rules.distribution(like)));
        let package = known.find_map(|distribution| distribution.libraries.get(library))?;
        self.fix("Install the missing packages.", names([package]), |_| ())
    }
}
