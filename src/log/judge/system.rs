//! The system behind a paste, as far as its clues agree, and the packages that suit it.

use crate::checks::install::Installer;
use crate::elf::Architecture;
use crate::facts::system::System;
use crate::finding::Fix;
use crate::log::seen::{Seen, names_node};
use crate::rules::{Distribution, Gpu, Release, Rules, Soc, Stack};
use crate::text;

/// Where the distribution is unknown, fixes are given for those that boards usually run.
const USUAL_DISTRIBUTIONS: [&str; 2] = ["debian", "yocto"];

pub struct Revealed<'r> {
    rules: &'r Rules,
    pub distribution: Option<&'r Distribution>,
    /// Only the layout of its directories shows it, and Ubuntu has the same.
    pub is_family: bool,
    release: Option<&'r Release>,
    edition: Option<&'r str>,
    pub architecture: Option<&'static Architecture>,
    pub soc: Option<&'r Soc>,
    pub gpus: Vec<&'r Gpu>,
    /// The stacks whose own files, nodes or words appear.
    pub installed: Vec<&'r Stack>,
    /// Those, and the ones that the hardware calls for.
    pub stacks: Vec<&'r Stack>,
    pub is_android: bool,
    pub container: Option<&'static str>,
}

fn only<T: Copy>(items: &[T]) -> Option<T> {
    if let [one] = items { Some(*one) } else { None }
}

fn distinct(mut stacks: Vec<&Stack>) -> Vec<&Stack> {
    let mut ids = std::collections::HashSet::new();
    stacks.retain(|stack| ids.insert(&*stack.id));
    stacks
}

/// A paste often shows a host and a container, or a PC and a board. Debian's directories settle which matters.
fn distribution<'r>(seen: &Seen<'r>) -> Option<&'r Distribution> {
    let (clues, rules) = (&seen.clues, seen.rules);
    let is_debians = |known: &&Distribution| known.id == *"debian" || known.like.as_deref() == Some("debian");
    if clues.is_android {
        return rules
            .distribution("termux")
            .filter(|termux| clues.distributions.iter().any(|known| known.id == termux.id));
    }
    let of_releases = text::unique(clues.releases.iter().map(|(known, _)| &*known.id));
    let named: Vec<_> =
        clues.distributions.iter().copied().filter(|known| !clues.is_multiarch || is_debians(known)).collect();
    (only(&of_releases).and_then(|id| rules.distribution(id)))
        .or(only(&named))
        .or(clues.edition.map(|(known, _)| known).filter(|_| named.is_empty()))
}

impl<'r> Revealed<'r> {
    pub fn by(seen: &Seen<'r>) -> Self {
        let (clues, rules) = (&seen.clues, seen.rules);
        let suits = |stack: &&Stack| stack.android == clues.is_android;
        let sole_user = |node: &String| {
            let users =
                rules.stacks.iter().filter(suits).filter(|stack| stack.nodes.iter().any(|rule| names_node(rule, node)));
            only(&users.collect::<Vec<_>>())
        };
        let wanted = seen.nodes.iter().filter(|(_, node)| node.is_wanted || node.is_opened).map(|(node, _)| node);
        let mut installed = clues.stacks.clone();
        installed.extend(wanted.filter_map(sole_user).chain(seen.messages.iter().map(|(stack, ..)| *stack)));
        let installed = distinct(installed);

        let soc = only(&clues.socs);
        let gpus: Vec<&Gpu> =
            soc.and_then(|soc| rules.gpu(soc.gpu.as_ref()?)).into_iter().chain(clues.gpus.iter().copied()).collect();
        let of_gpus = gpus.iter().filter_map(|gpu| gpu.stacks.iter().filter_map(|id| rules.stack(id)).find(suits));
        let stacks = distinct(installed.iter().copied().chain(of_gpus).collect());

        let named = distribution(seen);
        let is_family = named.is_none() && clues.is_multiarch;
        // A PC is more often the machine that builds than the one that fails.
        let architectures = clues.architectures.iter().max_by_key(|(known, count)| (known.debian != "amd64", *count));
        Self {
            rules,
            distribution: named.or(rules.distribution("debian").filter(|_| is_family)),
            is_family,
            release: only(&clues.releases).map(|(_, release)| release).filter(|_| !clues.is_android),
            edition: clues.edition.map(|(_, name)| name),
            architecture: architectures.map(|(known, _)| *known),
            soc,
            gpus,
            installed,
            stacks,
            is_android: clues.is_android,
            container: clues.container,
        }
    }

    /// "pasted output from Debian 11 (Torizon), aarch64, in Docker".
    pub fn describe(&self) -> String {
        let name = match (self.distribution, self.release) {
            _ if self.is_family => Some("Debian or a derivative".to_owned()),
            (Some(known), Some(release)) => Some(format!("{} {}", known.name, release.number)),
            (Some(known), None) => Some(known.name.clone()),
            (None, _) => self.is_android.then(|| "Android".to_owned()),
        };
        let parts = [
            name.map(|name| name + &self.edition.map_or(String::new(), |edition| format!(" ({edition})"))),
            self.soc.map(|soc| soc.name.clone()),
            self.architecture.map(|known| known.name.to_owned()),
            self.container.map(|engine| format!("in {engine}")),
        ];
        match parts.into_iter().flatten().collect::<Vec<_>>().join(", ") {
            parts if parts.is_empty() => "pasted output".to_owned(),
            parts => format!("pasted output ({parts})"),
        }
    }

    pub fn release_name(&self) -> Option<&'r str> {
        self.release.map(|release| &*release.name)
    }

    /// A paste does not show the apt sources, so every feed is taken to be there, and named by the caller.
    pub fn as_system(&self, distribution: &Distribution, release: Option<&Release>) -> System {
        let mut system = System::default();
        let id = distribution.os_ids.first().map(|id| ("ID", id.as_str()));
        let names = release
            .into_iter()
            .flat_map(|release| [("VERSION_CODENAME", &*release.name), ("VERSION_ID", &*release.number)]);
        system.os_release.extend(id.into_iter().chain(names).map(|(key, value)| (key.to_owned(), value.to_owned())));
        system.markers.extend(distribution.markers.iter().map(ToString::to_string));
        let feeds = self.rules.stacks.iter().flat_map(|stack| &stack.packages).filter_map(|rule| rule.feed.as_ref());
        system.feeds.extend(feeds.map(|feed| feed.mark.clone()));
        system
    }

    /// The releases for which the stacks' packages differ, then any other.
    fn releases_of(&self, distribution: &'r Distribution, stacks: &[&Stack]) -> Vec<Option<&'r Release>> {
        let has_rule = |release: &&Release| {
            let mut rules = stacks.iter().flat_map(|stack| &stack.packages);
            rules.any(|rule| rule.releases.iter().any(|name| release.name == **name))
        };
        match self.release {
            Some(release) => vec![Some(release)],
            None => distribution.releases.iter().filter(has_rule).map(Some).chain([None]).collect(),
        }
    }

    /// One fix for the system, or one for each system that the paste leaves possible, saying which.
    pub fn packages(&self, stacks: &[&'r Stack], fix: impl Fn(&Installer) -> Option<Fix>) -> Vec<Fix> {
        let usual =
            USUAL_DISTRIBUTIONS.iter().filter_map(|id| self.rules.distribution(id)).filter(|_| !self.is_android);
        let distributions: Vec<&Distribution> = self.distribution.map_or_else(|| usual.collect(), |known| vec![known]);
        let mut choices: Vec<(Vec<String>, Fix)> = Vec::new();
        let mut varies = self.distribution.is_none();
        for distribution in distributions {
            let releases = self.releases_of(distribution, stacks);
            varies |= releases.len() > 1;
            for release in &releases {
                let system = self.as_system(distribution, *release);
                let mut installer = Installer::new(self.rules, &system, stacks.to_vec());
                installer.gpus.clone_from(&self.gpus);
                let Some(fix) = fix(&installer).filter(|fix| !fix.steps.is_empty()) else { continue };
                let label = match release {
                    Some(release) => format!("{} {} ({})", distribution.name, release.number, release.name),
                    None if releases.len() > 1 => format!("later releases of {}", distribution.name),
                    None => distribution.name.clone(),
                };
                match choices.iter_mut().find(|(_, known)| *known == fix) {
                    Some((labels, _)) => labels.push(label),
                    None => choices.push((vec![label], fix)),
                }
            }
        }
        let labelled = |(labels, fix): (Vec<String>, Fix)| Fix {
            description: format!("For {}: {}", text::and_list(labels), fix.description),
            ..fix
        };
        if !varies {
            return choices.into_iter().map(|(_, fix)| fix).collect();
        }
        let mut fixes: Vec<Fix> = choices.into_iter().map(labelled).collect();
        // Only the best fix is always shown, so it has to hold every choice.
        if fixes.len() > 1 {
            let steps = fixes.iter().flat_map(|fix| {
                let place = fix.steps[0].place;
                std::iter::once(crate::finding::Step::words(place, &fix.description)).chain(fix.steps.iter().cloned())
            });
            fixes = vec![Fix::manual(
                "The paste does not show the release; /etc/os-release does. Take the one that fits.",
                steps.collect::<Vec<_>>(),
            )];
        }
        fixes
    }

    /// A whole stack: its packages, or where to get it.
    pub fn install(&self, stack: &'r Stack) -> Vec<Fix> {
        let fixes = self.packages(&[stack], |installer| installer.stack(installer.stacks[0]));
        if fixes.is_empty() { stack.obtain.iter().map(Fix::advice).collect() } else { fixes }
    }
}
