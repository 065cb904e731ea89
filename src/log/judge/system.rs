//! The system behind a paste, as far as its signs agree. Where they leave several possible, each
//! gets an advisor.

use crate::advice::{Advisor, Phone};
use crate::elf::Architecture;
use crate::facts::hardware::{Binding, Chip, Device};
use crate::log::seen::{Seen, names_node};
use crate::problems::RuleInputs;
use crate::releases::Unit;
use crate::rules::{DeviceKind, Distribution, Gpu, Release, Sign, Soc, Stack};
use crate::text;

/// Where the distribution is unknown, fixes are given for those that boards usually run.
const USUAL_DISTRIBUTIONS: [&str; 2] = ["debian", "yocto"];

pub struct PastedSystem<'r> {
    distribution: Option<&'r Distribution>,
    /// Only the layout of its directories shows it, and Ubuntu has the same.
    is_family: bool,
    release: Option<&'r Release>,
    architecture: Option<&'static Architecture>,
    pub soc: Option<&'r Soc>,
    pub gpus: Vec<&'r Gpu>,
    /// The stacks whose own files, nodes or words appear.
    pub installed: Vec<&'r Stack>,
    /// Those, and the ones that the hardware calls for.
    pub stacks: Vec<&'r Stack>,
    /// All that are made for this operating system.
    pub possible: Vec<&'r Stack>,
}

fn only<T: Copy>(items: &[T]) -> Option<T> {
    if let [one] = items { Some(*one) } else { None }
}

fn distinct(mut stacks: Vec<&Stack>) -> Vec<&Stack> {
    let mut ids = std::collections::HashSet::new();
    stacks.retain(|stack| ids.insert(&*stack.id));
    stacks
}

/// A paste often shows a host and a container, or a PC and a board. Debian's directories settle
/// which matters.
fn distribution<'r>(seen: &Seen<'r>) -> Option<&'r Distribution> {
    let clues = &seen.clues;
    let rules = seen.rules;
    let is_debians =
        |known: &&Distribution| known.id == *"debian" || known.like.as_deref() == Some("debian");
    if clues.is_android {
        return clues
            .distributions
            .iter()
            .copied()
            .find(|known| !known.android_words.is_empty());
    }
    let of_releases = text::unique(clues.releases.iter().map(|(known, _)| &*known.id));
    let named: Vec<_> = clues
        .distributions
        .iter()
        .copied()
        .filter(|known| !clues.is_multiarch || is_debians(known))
        .collect();
    let by_name = if named.is_empty() {
        clues.edition.map(|(known, _)| known)
    } else {
        only(&named)
    };
    only(&of_releases)
        .and_then(|id| rules.distribution(id))
        .or(by_name)
}

fn signs(seen: &Seen) -> impl Iterator<Item = Sign> {
    let mut commands = seen
        .run
        .symptoms()
        .filter_map(|quote| seen.run.command_of(quote));
    let is_initialised = |driver: &String| seen.initialised.contains(driver);
    let has_library = !seen.drivers_on_disk.is_empty() || !seen.drivers.is_empty();
    let is_root = commands.any(|typed| typed.is_root);
    let all = [
        (Sign::DriverLibrary, has_library),
        (Sign::DriverLoads, seen.drivers.iter().any(is_initialised)),
        (Sign::IcdFile, !seen.registry.files.is_empty()),
        (
            Sign::NodeOpens,
            seen.nodes.values().any(|node| node.is_opened),
        ),
        (
            Sign::NodeFails,
            seen.nodes.values().any(|node| node.failure.is_some()),
        ),
        (Sign::Root, is_root),
        (Sign::OrdinaryUser, !is_root),
    ];
    all.into_iter()
        .filter(|(_, holds)| *holds)
        .map(|(sign, _)| sign)
}

impl<'r> PastedSystem<'r> {
    pub fn by(seen: &Seen<'r>) -> Self {
        let clues = &seen.clues;
        let rules = seen.rules;
        let suits = |stack: &&Stack| stack.android == clues.is_android;
        let possible: Vec<&Stack> = rules.stacks.iter().filter(suits).collect();
        let mut installed = clues.stacks.clone();
        for (node, _) in seen
            .nodes
            .iter()
            .filter(|(_, node)| node.is_wanted || node.is_opened)
        {
            let users = possible
                .iter()
                .filter(|stack| stack.nodes.iter().any(|rule| names_node(rule, node)));
            installed.extend(only(&users.collect::<Vec<_>>()));
        }
        installed.extend(seen.messages.iter().map(|(stack, ..)| *stack));
        let soc = only(&clues.socs);
        let mut gpus = Vec::from_iter(soc.and_then(|soc| rules.gpu(soc.gpu.as_ref()?)));
        gpus.extend(&clues.gpus);
        let of_gpus = gpus.iter().filter_map(|gpu| {
            gpu.stacks
                .iter()
                .filter_map(|id| rules.stack(id))
                .find(suits)
        });
        let named = distribution(seen);
        let is_family = named.is_none() && clues.is_multiarch;
        // A PC is more often the machine that builds than the one that fails.
        let architecture = clues
            .architectures
            .iter()
            .max_by_key(|(known, count)| (known.debian != "amd64", *count));
        Self {
            distribution: if is_family {
                rules.distribution("debian")
            } else {
                named
            },
            is_family,
            release: if clues.is_android {
                None
            } else {
                only(&clues.releases).map(|(_, release)| release)
            },
            architecture: architecture.map(|(known, _)| *known),
            stacks: distinct(installed.iter().copied().chain(of_gpus).collect()),
            installed: distinct(installed),
            soc,
            gpus,
            possible,
        }
    }

    pub fn rule_inputs(&self, seen: &Seen) -> RuleInputs {
        let mut known = seen.rule_inputs.clone();
        known.stacks.extend(
            self.installed
                .iter()
                .map(|stack| (stack.id.to_string(), String::new())),
        );
        let listed = self.installed.iter().filter(|stack| {
            stack.device == DeviceKind::Gpu && seen.run.with_devices.contains(&stack.name)
        });
        let chips = self
            .gpus
            .iter()
            .map(|gpu| &gpu.id)
            .chain(self.soc.map(|soc| &soc.id));
        known.signs.extend(signs(seen));
        let typed = seen.run.commands.iter();
        known.commands = typed.map(|typed| typed.text.clone()).collect();
        RuleInputs {
            chips: chips.map(ToString::to_string).collect(),
            kernel_drivers: seen.kernel.bound.keys().cloned().collect(),
            called_for: self
                .stacks
                .iter()
                .map(|stack| stack.id.to_string())
                .collect(),
            in_container: seen.clues.container.is_some(),
            is_android: seen.clues.is_android,
            working: listed.map(|stack| stack.id.to_string()).collect(),
            ..known
        }
    }

    /// "pasted output (Debian 11 (Torizon), aarch64, in Docker)".
    pub fn describe(&self, seen: &Seen) -> String {
        let name = if self.is_family {
            Some("Debian or a derivative".to_owned())
        } else {
            match (self.distribution, self.release) {
                (Some(known), Some(release)) => Some(format!("{} {}", known.name, release.number)),
                (Some(known), None) => Some(known.name.clone()),
                (None, _) => {
                    if seen.clues.is_android {
                        Some("Android".to_owned())
                    } else {
                        None
                    }
                }
            }
        };
        let edition = seen
            .clues
            .edition
            .map_or(String::new(), |(_, edition)| format!(" ({edition})"));
        let mut parts = Vec::from_iter(name.map(|name| name + &edition));
        parts.extend(self.soc.map(|soc| soc.name.clone()));
        parts.extend(self.architecture.map(|known| known.name.to_owned()));
        parts.extend(
            seen.clues
                .container
                .map(|runtime| format!("in {}", runtime.name())),
        );
        if parts.is_empty() {
            "pasted output".to_owned()
        } else {
            format!("pasted output ({})", parts.join(", "))
        }
    }

    fn units(&self, seen: &'r Seen<'r>) -> Vec<Unit<'r>> {
        let of_board = self.gpus.iter().map(|gpu| (*gpu, None));
        let of_bus = seen.pci_gpus.iter().filter_map(|id| {
            let device = Device {
                pci: Some(id.clone()),
                ..Device::default()
            };
            Some((device.rule(seen.rules)?, Some(id.as_str())))
        });
        let compatibles = self.soc.iter().flat_map(|soc| &soc.compatibles);
        let board = Vec::from_iter(compatibles.map(String::as_str));
        let mut units: Vec<Unit> = Vec::new();
        for (rule, pci) in of_bus.chain(of_board) {
            let chip = Chip {
                rule,
                binding: Binding::Unknown,
                source: "the paste",
            };
            if pci.is_some() || units.iter().all(|unit| unit.pci.is_none()) {
                let board = board.clone();
                units.push(Unit { chip, pci, board });
            }
        }
        units
    }

    /// One for each system that the paste leaves possible, and never none.
    pub fn advisors(&self, seen: &'r Seen<'r>) -> Vec<Advisor<'r>> {
        let clues = &seen.clues;
        let mut general = Advisor::new(seen.rules);
        general.stacks = self.stacks.clone();
        general.units = self.units(seen);
        general.gpus = Vec::from_iter(general.units.iter().map(|unit| unit.chip.rule));
        general.runtime = clues.container;
        general.is_64 = self.architecture.is_none_or(|known| known.abi.is_64);
        general.phone = if clues.is_android {
            Some(Phone {
                driver_directory: clues.vendor_directory.as_deref(),
            })
        } else {
            None
        };
        let mut distributions = Vec::from_iter(self.distribution);
        if distributions.is_empty() && !clues.is_android {
            distributions.extend(
                USUAL_DISTRIBUTIONS
                    .iter()
                    .filter_map(|id| seen.rules.distribution(id)),
            );
        }
        let named: Vec<&String> = self
            .possible
            .iter()
            .flat_map(|stack| &stack.packages)
            .flat_map(|rule| &rule.releases)
            .collect();
        let mut advisors = Vec::new();
        for distribution in distributions {
            // The releases for which some vendor's packages differ, then any other.
            let differing = distribution
                .releases
                .iter()
                .filter(|release| named.iter().any(|name| release.name == ***name));
            let releases = self.release.map_or_else(
                || differing.map(Some).chain([None]).collect(),
                |release| vec![Some(release)],
            );
            for release in releases {
                let mut advisor = general.clone();
                advisor.distribution = Some(distribution);
                advisor.releases =
                    release.map_or(Vec::new(), |release| vec![&*release.name, &release.number]);
                advisors.push(advisor);
            }
        }
        if advisors.is_empty() {
            vec![general]
        } else {
            advisors
        }
    }
}
