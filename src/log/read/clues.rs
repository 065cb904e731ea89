//! What a paste reveals in passing: the board, the distribution, the architecture and the
//! variables. They choose the package names in a fix.

use std::collections::BTreeMap;

use super::Cues;
use crate::elf::{ARCHITECTURES, Architecture};
use crate::facts::confinement::Runtime;
use crate::facts::loader::VENDORS;
use crate::log::paste::{Cursor, Quote};
use crate::log::seen::{MAX_ITEMS, Seen};
use crate::rules::{Distribution, Gpu, Release, Rules, Soc, Stack};

pub const CUES: Cues = &[(&["vendor/lib"], vendor_directory), (&["root@"], prompt)];

#[derive(Clone, Copy)]
pub enum Clue<'r> {
    Stack(&'r Stack),
    Gpu(&'r Gpu),
    Soc(&'r Soc),
    Distribution(&'r Distribution),
    Edition(&'r Distribution, &'r str),
    Release(&'r Distribution, &'r Release),
    Architecture(&'static Architecture),
    /// A library directory in Debian's style.
    Multiarch,
    Android,
    Container(Runtime),
}

#[derive(Default)]
pub struct Clues<'r> {
    pub stacks: Vec<&'r Stack>,
    pub gpus: Vec<&'r Gpu>,
    pub socs: Vec<&'r Soc>,
    pub distributions: Vec<&'r Distribution>,
    pub edition: Option<(&'r Distribution, &'r str)>,
    pub releases: Vec<(&'r Distribution, &'r Release)>,
    /// With how often each is mentioned.
    pub architectures: Vec<(&'static Architecture, u64)>,
    pub is_multiarch: bool,
    pub is_android: bool,
    pub is_app: bool,
    /// Where an Android driver was seen.
    pub vendor_directory: Option<String>,
    pub container: Option<Runtime>,
    pub variables: BTreeMap<String, (String, Quote)>,
}

/// The part of a pattern before its first wildcard.
fn stem(pattern: &str) -> String {
    pattern
        .split(['*', '?'])
        .next()
        .unwrap_or("")
        .trim_end_matches('.')
        .to_owned()
}

fn release_words(distribution: &Distribution, release: &Release) -> Vec<String> {
    let id = &distribution.id;
    let Release {
        number,
        name,
        ambiguous,
    } = release;
    let mut words =
        Vec::from([" ", ":", " GNU/Linux "].map(|joint| format!("{id}{joint}{number}")));
    if *ambiguous {
        words.extend(
            ["CODENAME=", &format!("{id}:"), &format!("{id} ")]
                .map(|before| format!("{before}{name}")),
        );
    }
    words.push(if *ambiguous {
        format!("{name}/main")
    } else {
        name.to_string()
    });
    words
}

/// People leave out the dot of i.MX, and a host name or a model goes on after the chip's.
fn as_typed(name: &str) -> Vec<String> {
    let spellings = [
        name.to_owned(),
        name.replace('.', ""),
        name.replace('.', "").replace(' ', "-"),
    ];
    spellings
        .iter()
        .flat_map(|name| ["", "evk", "mek", "B"].map(|ending| format!("{name}{ending}")))
        .collect()
}

/// Words that reveal something wherever they stand.
pub fn words(rules: &Rules) -> Vec<(String, Clue<'_>)> {
    let mut words = Vec::new();
    let mut add = |texts: Vec<String>, clue| {
        words.extend(
            crate::text::unique(texts)
                .into_iter()
                .map(|text| (text, clue)),
        )
    };
    for stack in &rules.stacks {
        let files = stack
            .libraries
            .iter()
            .map(|name| stem(name))
            .chain(stack.icd_files.iter().map(|name| stem(name)));
        let mut texts: Vec<String> = files
            .filter(|name| !crate::log::seen::is_loader(name))
            .collect();
        // Where a general package would replace the vendor's files, a mention of the vendor is
        // reason for care.
        if stack.replaces_loader {
            texts.extend(
                stack
                    .links
                    .iter()
                    .map(|name| stem(name))
                    .chain(stack.modules.iter().map(ToString::to_string)),
            );
            texts.push(stack.name.clone());
            texts.extend(
                stack
                    .packages
                    .iter()
                    .flat_map(|rule| rule.provides.values())
                    .map(ToString::to_string),
            );
        }
        add(texts, Clue::Stack(stack));
    }
    for gpu in rules.gpus.iter().filter(|gpu| gpu.variant.is_some()) {
        add(
            vec![gpu.name.split(' ').next().unwrap_or("").to_owned()],
            Clue::Gpu(gpu),
        );
    }
    for soc in &rules.socs {
        let compatibles = soc
            .compatibles
            .iter()
            .filter_map(|name| Some(name.split_once(',')?.1.to_owned()));
        let names = compatibles.chain(
            soc.soc_ids
                .iter()
                .chain(&soc.names)
                .chain([&soc.name])
                .cloned(),
        );
        add(
            names.flat_map(|name| as_typed(&name)).collect(),
            Clue::Soc(soc),
        );
    }
    for gpu in &rules.gpus {
        add(
            gpu.names.iter().flat_map(|name| as_typed(name)).collect(),
            Clue::Gpu(gpu),
        );
    }
    for known in &rules.distributions {
        let ids = known
            .os_ids
            .iter()
            .filter(|id| !id.contains('*') && id.len() > 3 && *id != "arch");
        let marks = ids
            .chain(&known.os_release_marks)
            .cloned()
            .chain(known.prefix.iter().map(|prefix| prefix[1..].to_owned()));
        add(
            marks.chain([known.name.clone()]).collect(),
            Clue::Distribution(known),
        );
        add(known.android_words.clone(), Clue::Android);
        for edition in known.editions.keys() {
            add(vec![edition.clone()], Clue::Edition(known, edition));
        }
        for release in &known.releases {
            add(release_words(known, release), Clue::Release(known, release));
        }
    }
    for known in ARCHITECTURES.iter().filter(|known| known.name.len() > 3) {
        add(
            vec![
                known.debian.to_owned(),
                known.triplet.to_owned(),
                known.name.to_owned(),
            ],
            Clue::Architecture(known),
        );
        add(vec![format!("lib/{}", known.triplet)], Clue::Multiarch);
    }
    let mut add_all =
        |signs: &[&str], clue| add(signs.iter().map(ToString::to_string).collect(), clue);
    add_all(
        &[
            "system/lib64",
            "vendor/lib64",
            "system/vendor/lib",
            "linux-android",
        ],
        Clue::Android,
    );
    add_all(
        &[
            "docker run",
            "docker exec",
            "docker compose",
            "docker-compose",
        ],
        Clue::Container(Runtime::Docker),
    );
    add_all(
        &[
            "podman run",
            "podman exec",
            "podman-compose",
            "containerenv",
        ],
        Clue::Container(Runtime::Podman),
    );
    words
}

fn push_once<T: Copy>(list: &mut Vec<T>, item: T, is_same: impl Fn(&T) -> bool) {
    if !list.iter().any(is_same) {
        list.push(item);
    }
}

impl<'r> Clues<'r> {
    pub fn add(&mut self, clue: Clue<'r>, count: u64) {
        match clue {
            Clue::Stack(stack) => push_once(&mut self.stacks, stack, |known| known.id == stack.id),
            Clue::Gpu(gpu) => push_once(&mut self.gpus, gpu, |known| known.id == gpu.id),
            Clue::Soc(soc) => push_once(&mut self.socs, soc, |known| known.id == soc.id),
            Clue::Distribution(named) => {
                push_once(&mut self.distributions, named, |known| known.id == named.id)
            }
            Clue::Edition(distribution, name) => self.edition = Some((distribution, name)),
            Clue::Release(of, release) => {
                push_once(&mut self.releases, (of, release), |(_, known)| {
                    *known == release
                })
            }
            Clue::Architecture(architecture) => self.architectures.push((architecture, count)),
            Clue::Multiarch => self.is_multiarch = true,
            Clue::Android => self.is_android = true,
            Clue::Container(engine) => self.container = Some(engine),
        }
    }

    pub fn vendors_variable(&self) -> Option<&str> {
        self.variables
            .get(VENDORS)
            .map(|(value, _)| value.trim_end_matches('/'))
    }
}

/// The variables whose values a paste is searched for.
pub fn variable_names(rules: &Rules) -> impl Iterator<Item = &str> {
    let switches = rules
        .stacks
        .iter()
        .filter_map(|stack| stack.switch.as_ref());
    let names =
        switches.flat_map(|switch| switch.older_variables.values().chain([&switch.variable]));
    names.map(|name| &**name).chain([VENDORS])
}

pub fn variable(seen: &mut Seen, cue: Cursor) -> Option<()> {
    let mut at = cue;
    let end = at.advance(0);
    let name = variable_names(seen.rules).find(|name| end.follows(&format!("{name}=")))?;
    at.skip("'\"");
    let value = if at.is_before_space() {
        String::new()
    } else {
        at.word().trim_end_matches(['\'', '"', ',', ';']).to_owned()
    };
    if seen.clues.variables.len() < MAX_ITEMS {
        seen.clues
            .variables
            .insert(name.to_owned(), (value, at.quote()));
    }
    Some(())
}

fn vendor_directory(seen: &mut Seen, mut at: Cursor) -> Option<()> {
    at.eat("64");
    if !at.eat_back("/") {
        return None;
    }
    at.eat_back("/system");
    // A path in strace's quotes is only a place that was tried.
    let is_tried = at.follows("(\"") || at.follows(", \"");
    if at.sees("/libOpenCL.so") && !is_tried {
        seen.clues
            .vendor_directory
            .get_or_insert_with(|| at.squeezed().into_owned());
    }
    Some(())
}

/// Docker names a container's host by twelve hexadecimal digits.
fn prompt(seen: &mut Seen, at: Cursor) -> Option<()> {
    let (id, end) = at.ahead(13).split_at_checked(12)?;
    if id.iter().all(u8::is_ascii_hexdigit) && end == b":" {
        seen.clues.container.get_or_insert(Runtime::Other);
    }
    Some(())
}
