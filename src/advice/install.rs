//! Which packages to install: only names that a rule or the system's own records vouch for, and
//! none that would replace a vendor's files.

use super::Advisor;
use crate::facts::Facts;
use crate::facts::loader::LoaderKind;
use crate::finding::{Action, Effect, Fix, Place, Step, Work};
use crate::packages::commands::Install;
use crate::packages::{Owner, Provider, State};
use crate::releases::Release;
use crate::rules::{DeviceKind, Manager, PackageRule, Stack, is_package_name};
use crate::target::WayIn;
use crate::{path, text};

const MISSING_PACKAGES: &str = "Install the missing packages.";

impl<'a> Advisor<'a> {
    pub fn manager(&self) -> Option<Manager> {
        self.distribution?.manager
    }

    /// The first of a stack's package rules that fits this distribution, release and GPU.
    pub fn package_rule<'s>(&self, stack: &'s Stack) -> Option<&'s PackageRule> {
        let distribution = self.distribution?;
        stack.packages.iter().find(|rule| {
            rule.distributions.contains(&distribution.id)
                && (rule.releases.is_empty()
                    || rule
                        .releases
                        .iter()
                        .any(|name| self.releases.contains(&&**name)))
                && (rule.os_ids.is_empty()
                    || self
                        .system
                        .is_some_and(|system| system.has_id(&rule.os_ids)))
                && self.is_for_this_chip(stack, rule)
        })
    }

    fn has_feed(&self, rule: &PackageRule) -> bool {
        rule.feed
            .iter()
            .zip(self.system)
            .any(|(feed, system)| feed.has_platform_in(&system.feeds))
    }

    /// With no hardware in sight, a feed that serves only one chip stands for it.
    fn is_for_this_chip(&self, stack: &Stack, rule: &PackageRule) -> bool {
        let mut names = self.facts.iter().flat_map(|facts| facts.hardware.names());
        let is_named = rule.chips.is_empty()
            || names.any(|name| {
                rule.chips
                    .iter()
                    .any(|pattern| text::glob_matches(pattern, name))
            });

        let is_implied = self.gpus.is_empty()
            && self.has_feed(rule)
            && stack
                .packages
                .iter()
                .filter(|rule| self.has_feed(rule))
                .count()
                == 1;
        is_implied
            || is_named
                && (rule.gpus.is_empty() || self.gpus.iter().any(|gpu| rule.gpus.contains(&gpu.id)))
    }

    /// The rule of a container image that has the stack's packages for this chip, whatever the
    /// present system is.
    fn rule_with_image<'s>(&self, stack: &'s Stack) -> Option<(&'s PackageRule, &'s str)> {
        let mut rules = stack
            .packages
            .iter()
            .filter(|rule| self.is_for_this_chip(stack, rule));
        rules.find_map(|rule| Some((rule, rule.feed.as_ref()?.base_image.as_deref()?)))
    }

    pub fn base_image<'s>(&self, stack: &'s Stack) -> Option<&'s str> {
        self.rule_with_image(stack).map(|(_, image)| image)
    }

    fn architecture(&self) -> &'static str {
        self.facts
            .and_then(|facts| facts.linker.abi.architecture())
            .map_or("", |architecture| architecture.debian)
    }

    /// For a container whose base image cannot get the vendor's packages.
    fn change_base_image(&self, rule: &PackageRule) -> Option<Fix> {
        let feed = rule.feed.as_ref()?;
        let facts = self.facts?;
        let is_built_for = rule
            .not_built_for
            .iter()
            .all(|name| name != self.architecture());
        if !is_built_for || !self.uses_dockerfile() && !facts.target.changes_by_dockerfile() {
            return None;
        }
        let install = Install {
            removes: rule.avoid.clone(),
            ..Install::new(
                Manager::Apt,
                rule.install.iter().map(ToString::to_string).collect(),
            )
        };
        let from = Step::config(
            Place::Image,
            vec![format!("FROM {}", feed.base_image.as_ref()?)],
        );
        let why = format!(
            "The base image lacks {}. Start the Dockerfile with these lines:",
            feed.name
        );
        Some(Fix::manual(
            why,
            [
                from,
                Step {
                    place: Place::Image,
                    work: Work::Run(install.dockerfile_command()),
                },
            ],
        ))
    }

    /// Whether the package would replace a vendor's files.
    fn is_harmful(&self, package: &str) -> bool {
        let name = package.split(':').next().unwrap_or(package);
        let mut avoided = self
            .stacks
            .iter()
            .filter_map(|stack| self.package_rule(stack))
            .flat_map(|rule| &rule.avoid);
        avoided.any(|pattern| text::glob_matches(pattern, name))
    }

    /// Left to itself, apt would meet a dependency on a vendor's library with the general package.
    pub fn may_mend_dependencies(&self) -> bool {
        let unmet = self
            .search()
            .map_or(&[][..], |search| &search.unmet_dependencies);
        !unmet.is_empty() && !unmet.iter().any(|package| self.is_harmful(package))
    }

    /// Nothing if there is no package manager, or a package would do harm.
    fn plan<N: ToString>(&self, packages: impl IntoIterator<Item = N>) -> Option<Install> {
        let suffix = self.search().map_or("", |search| &search.package_suffix);
        let packages: Vec<String> = packages
            .into_iter()
            .map(|name| name.to_string() + suffix)
            .collect();
        if packages.is_empty()
            || packages
                .iter()
                .any(|name| !is_package_name(name) || self.is_harmful(name))
        {
            return None;
        }
        let finishes_dpkg = self
            .search()
            .is_some_and(|search| search.unfinished_packages.is_some());
        Some(Install {
            mend_dependencies: self.may_mend_dependencies(),
            finishes_dpkg,
            ..Install::new(self.manager()?, packages)
        })
    }

    fn state(&self, package: &str) -> Option<&'a State> {
        self.facts?.preflight.packages.get(package)
    }

    /// Nothing for a version that a report has masked.
    fn installed_version(&self, package: &str) -> Option<(String, String)> {
        let version = self.state(package)?.version.clone()?;
        let is_whole = version
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || ".+~:-".contains(c));
        if is_whole && !version.is_empty() {
            Some((package.to_owned(), version))
        } else {
            None
        }
    }

    /// `lost` holds packages, each with a file that it must bring back.
    fn restoring(&self, lost: impl IntoIterator<Item = (String, String)>) -> Option<Install> {
        let (packages, restores): (Vec<String>, _) = lost.into_iter().unzip();
        Some(Install {
            reinstall: true,
            restores,
            ..self.plan(packages)?
        })
    }

    /// First mends what the package manager itself lacks.
    fn installing(&self, description: &str, mut install: Install) -> Fix {
        install.versions = install
            .bare_names()
            .filter_map(|name| self.installed_version(name))
            .collect();
        if let Some(recipe) = install.manager.recipe() {
            let description =
                format!("{description} Add this to {recipe}, and build the image again.");
            return Fix::manual(
                description,
                [Step::from(Action::Install(install)).at(Place::Image)],
            );
        }
        let program = install.manager.program();
        let mut fixes = vec![Fix::proposed(description, [Action::Install(install)])];
        for library in self
            .search()
            .iter()
            .flat_map(|search| &search.manager_lacks)
        {
            let name = &library.name;
            let by_hand = format!(
                "{program} needs {name} too. First copy it here from another system of this \
                release."
            );
            let reason = format!("First {program} itself needs {name}.");
            let mend = self
                .without_packages(library)
                .map(|fix| fix.introduced_by(&reason));
            fixes.push(
                mend.unwrap_or_else(|| Fix::manual(reason, [Step::words(Place::Target, by_hand)])),
            );
        }
        Fix::combined(fixes)
    }

    /// Installs those that are absent. If none is, then the first is there and does not do its job.
    pub fn install<N: ToString>(
        &self,
        description: &str,
        packages: impl IntoIterator<Item = N>,
    ) -> Option<Fix> {
        let names: Vec<String> = packages.into_iter().map(|name| name.to_string()).collect();
        let absent: Vec<&String> = names
            .iter()
            .filter(|name| self.state(name).is_none_or(|state| !state.is_installed))
            .collect();
        if absent.is_empty() {
            let first = names.first()?;
            let own = Install {
                reinstall: true,
                restores_settings: true,
                ..self.plan([first])?
            };
            let behind = self.restoring(self.state(first)?.broken_behind.iter().cloned());
            let description =
                format!("{description} The package {first} is installed already, so reinstall it.");
            return Some(self.installing(
                &description,
                behind.map_or(own.clone(), |behind| own.merged(&behind)),
            ));
        }
        let removes = text::unique(
            absent
                .iter()
                .filter_map(|name| self.state(name))
                .flat_map(|state| state.conflicts.clone()),
        );
        let caution = format!(
            "This removes what conflicts with it: {}.",
            text::and_list(&removes)
        );
        let description = if removes.is_empty() {
            description
        } else {
            &format!("{description} {caution}")
        };
        Some(self.installing(
            description,
            Install {
                removes,
                ..self.plan(absent)?
            },
        ))
    }

    /// Yocto renames a library's package when it writes it, and an image recipe takes the name from
    /// before that.
    fn by_recipe_name<'n>(&self, packages: impl IntoIterator<Item = &'n String>) -> Option<Fix> {
        let names: Vec<String> = packages
            .into_iter()
            .map(|name| text::shell_word(name))
            .collect();
        let how = "In the build, find the recipe's name for the package. Add that to \
            IMAGE_INSTALL, and build the image again.";
        let fix = Fix::command(
            how,
            Place::Image,
            format!("oe-pkgdata-util lookup-pkg -r {}", names.join(" ")),
        );
        if self.manager() == Some(Manager::Yocto) && !names.is_empty() {
            Some(fix)
        } else {
            None
        }
    }

    pub fn reinstall(&self, owner: &Owner) -> Option<Fix> {
        if let Some(fix) = self.by_recipe_name([&owner.package]) {
            return Some(fix);
        }
        let lost = [(owner.package.clone(), owner.file.clone())]
            .into_iter()
            .chain(owner.also_lost.iter().cloned());
        Some(self.installing(
            "Reinstall the packages whose files are lost or damaged.",
            self.restoring(lost)?,
        ))
    }

    /// What must be done about a vendor's feed first.
    fn feed_condition(&self, rule: &PackageRule, fix: &Fix) -> Option<String> {
        let feed = rule.feed.as_ref()?;
        let names = fix.install()?.bare_names();
        let Some(system) = self.system else {
            return Some(format!("This needs {} in the apt sources.", feed.name));
        };
        let architecture = self.architecture();
        let mut own = names.filter(|name| rule.vendors_own().any(|own| own == *name));
        if rule.not_built_for.iter().any(|name| name == architecture) {
            Some(format!(
                "The vendor does not build it for {architecture}, so a system of another \
                architecture is needed."
            ))
        } else if !feed.is_in(&system.feeds) {
            let is_disk = self
                .facts
                .is_some_and(|facts| facts.target.way_in() == WayIn::Build);
            let base = if is_disk {
                None
            } else {
                feed.base_image.as_ref()
            };
            let image = base.map(|image| format!(" For a container, start with FROM {image}."));
            Some(format!(
                "The apt sources lack {}, which must be added first.{}",
                feed.name,
                image.unwrap_or_default()
            ))
        } else {
            let name = own.find(|name| {
                self.state(name)
                    .is_some_and(|state| state.is_offered == Some(false))
            })?;
            Some(format!(
                "apt's lists do not have {name}, so check that the sources have {}.",
                feed.name
            ))
        }
    }

    /// A vendor's packages, which may need a feed or come with a condition.
    pub fn install_by_rule<N: ToString>(
        &self,
        rule: &PackageRule,
        description: &str,
        names: &[N],
    ) -> Option<Fix> {
        let mut fix = self.install(description, names.iter().map(N::to_string))?;
        let lacks_feed = rule
            .feed
            .iter()
            .zip(self.system)
            .any(|(feed, system)| !feed.is_in(&system.feeds));
        if lacks_feed
            && fix.install().is_some_and(|install| !install.reinstall)
            && let Some(other_base) = self.change_base_image(rule)
        {
            return Some(other_base);
        }
        for condition in self.feed_condition(rule, &fix).iter().chain(&rule.caveat) {
            fix = fix.followed_by(condition).into_manual();
        }
        Some(fix)
    }

    fn is_stack_shown(&self, stack: &Stack, facts: &Facts) -> bool {
        facts
            .stacks_shown(self.rules)
            .iter()
            .any(|shown| shown.id == stack.id)
    }

    /// Why a rule's packages are of no use, if their release serves none of this machine's GPUs.
    fn why_unsuited(&self, stack: &Stack, rule: &PackageRule) -> Option<String> {
        let package = rule.install.first()?;
        let release = Release::new(stack, rule.driver_release.as_ref()?, package);
        let mut units = self.units.iter().filter(|unit| unit.chip.accepts(stack));
        let unit = units.clone().next()?;
        if units.any(|unit| release.misfit(stack, unit).is_none()) {
            return None;
        }
        let (generation, _) = release.misfit(stack, unit)?;
        let first = generation.first.as_ref();
        Some(format!(
            "This system's {package} has release {}, which does not serve the {}.{}",
            release.number,
            unit.describe(stack),
            first.map_or(String::new(), |first| format!(
                " That needs {first} or later."
            ))
        ))
    }

    /// A whole stack: its packages where they are known, else where to get it.
    pub fn install_stack(&self, stack: &Stack) -> Option<Fix> {
        let description = match stack.device {
            DeviceKind::Gpu => format!("Install the {} driver.", stack.name),
            DeviceKind::Cpu => format!("Install {}, which runs OpenCL on the CPU.", stack.name),
        };
        let rule = self.package_rule(stack);
        if let Some(reason) = rule.and_then(|rule| self.why_unsuited(stack, rule)) {
            let obtain = stack.obtain.as_deref().unwrap_or("");
            return Some(Fix::advice(
                format!("{description} {reason} {obtain}").trim(),
            ));
        }
        if let Some(fix) =
            rule.and_then(|rule| self.install_by_rule(rule, &description, &rule.install))
        {
            let fix = fix.touching([Effect::Filled.on(self.vendor_directory)]);

            return Some(
                fix.guessed_if(
                    stack.device == DeviceKind::Gpu
                        && self
                            .facts
                            .is_some_and(|facts| !self.is_stack_shown(stack, facts)),
                ),
            );
        }
        if let Some(other_base) = self
            .rule_with_image(stack)
            .and_then(|(rule, _)| self.change_base_image(rule))
        {
            return Some(other_base.introduced_by(&description));
        }
        let obtain = stack.obtain.as_ref()?;
        Some(Fix::advice(format!(
            "{description} No package of it is known for this system. {obtain}"
        )))
    }

    /// The vendor's package conflicts with the general loader, so the manager must be free to
    /// remove that.
    pub fn replace_loader(&self, stack: &Stack) -> Option<Fix> {
        let fix = self.install_stack(stack)?;
        let Some(install) = fix.install() else {
            return Some(fix);
        };
        if install.manager.recipe().is_some() || !install.removes.is_empty() {
            return Some(fix);
        }
        let description = format!(
            "{} Let {} remove the general loader.",
            fix.description,
            install.manager.program()
        );
        Some(Fix::command(
            description,
            Place::Target,
            install.replacing_command(),
        ))
    }

    pub fn install_loader(&self) -> Option<Fix> {
        match self.stacks.iter().find(|stack| stack.replaces_loader) {
            Some(stack) => self.install_stack(stack),
            None => self
                .no_vendor_driver()
                .or_else(|| self.install("Install the OpenCL loader.", &self.distribution?.loader)),
        }
    }

    pub fn install_cpu_driver(&self) -> Option<Fix> {
        let stack = self
            .rules
            .stacks
            .iter()
            .find(|stack| stack.device == DeviceKind::Cpu)?;
        let Some(facts) = self
            .facts
            .filter(|facts| facts.software.loader.kind() == Some(LoaderKind::VendorDirect))
        else {
            return self.install_stack(stack);
        };
        let is_registered = facts.software.registry.files.iter().any(|file| {
            stack
                .icd_files
                .iter()
                .any(|usual| *usual == *path::name(&file.path))
        });
        let loader = self.private_loader();
        Some(if is_registered {
            loader
        } else {
            self.install_stack(stack)?.and_then(loader)
        })
    }

    /// A vendor's `libOpenCL` reads no `.icd` file, and the loader's package would remove the
    /// vendor's graphics too.
    fn private_loader(&self) -> Fix {
        const HOME: &str = "/opt/opencl-loader";
        let why = "The vendor's libOpenCL never loads another driver";
        let triplet = self
            .facts
            .and_then(|facts| facts.linker.abi.architecture())
            .map(|architecture| architecture.triplet);
        match (
            self.manager(),
            self.distribution.and_then(|known| known.loader.as_ref()),
            triplet,
        ) {
            (Some(Manager::Apt), Some(package), Some(triplet)) => {
                let unpack = format!(
                    "mkdir -p {HOME} && cd {HOME} && apt-get download {package} && dpkg -x \
                    {package}_*.deb ."
                );
                let steps = [
                    Step::command(Place::Target, unpack),
                    self.search_first(&format!("{HOME}/usr/lib/{triplet}")),
                ];
                Fix::manual(
                    format!("{why}, so give the program a loader of its own."),
                    steps,
                )
            }
            _ => Fix::advice(format!(
                "{why}, so replace it with a general loader, or use an image without it."
            )),
        }
    }

    /// The vendor's development package, for a vendor who has one.
    pub fn vendor_development(&self) -> Option<Fix> {
        let mut rules = self
            .stacks
            .iter()
            .filter_map(|stack| self.package_rule(stack));
        let rule = rules.find(|rule| !rule.development.is_empty())?;
        self.install_by_rule(
            rule,
            "Install the vendor's development package.",
            &rule.development,
        )
    }

    /// The package of a library that a vendor's rule names.
    pub fn vendor_library(&self, library: &str) -> Option<Fix> {
        self.stacks.iter().find_map(|stack| {
            let rule = self.package_rule(stack)?;
            self.install_by_rule(
                rule,
                &format!("Install the {} packages.", stack.name),
                &[rule.provides.get(library)?],
            )
        })
    }

    /// The package of a common library.
    pub fn general_library(&self, library: &str) -> Option<Fix> {
        let own = self.distribution?;
        let mut known = std::iter::once(own).chain(
            own.like
                .as_ref()
                .and_then(|like| self.rules.distribution(like)),
        );
        let fix = self.install(
            MISSING_PACKAGES,
            [known.find_map(|known| known.libraries.get(library))?],
        )?;
        let may_be_harmed = |stack: &&Stack| stack.replaces_loader && stack.ships(library);
        Some(match self.rules.stacks.iter().find(may_be_harmed) {
            Some(Stack { name, .. }) if self.is_from_paste() && self.stacks.is_empty() => fix
                .followed_by(&format!(
                    "Do not do this with a {name} GPU. Use the board vendor's packages there, \
                because these would replace them."
                )),
            _ => fix,
        })
    }

    pub fn unmet_dependencies(&self, provider: &Provider) -> Option<Fix> {
        let unmet = provider
            .unmet
            .iter()
            .filter(|package| !self.is_harmful(package));
        self.by_recipe_name(unmet.clone())
            .or_else(|| self.install(MISSING_PACKAGES, unmet))
    }

    /// The name that Debian's policy gives a library's package. It is a guess unless apt's lists
    /// have it.
    pub fn by_debian_naming(&self, provider: &Provider) -> Option<Fix> {
        let name = provider.by_naming.as_ref()?;
        if !self.manager()?.has_debian_names() || provider.is_listed == Some(false) {
            return None;
        } else if provider.is_listed == Some(true) {
            return self.install(MISSING_PACKAGES, [name]);
        }
        let guess = format!(
            "Try {name}. A name to try is a guess from Debian's naming rules, so check it with \
            apt-cache show."
        );
        Some(self.install(&guess, [name])?.guessed_if(true))
    }
}
