//! What a paste shows. Every collection here is bounded, whatever the input's size.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use super::paste::{Cursor, Quote};
use super::read::clues::Clues;
use super::read::ld_debug::Search;
use super::read::strace::Trace;
use crate::facts::loader::LINK_NAME;
use crate::finding::Source;
use crate::fit::Listed;
use crate::path;
use crate::problems::RuleInputs;
use crate::rules::{Message, NodeRule, Rules, Stack};
use crate::trace::Errno;

pub const MAX_ITEMS: usize = 64;
const MAX_LIBRARIES: usize = 4096;

/// How far the traced program had come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    /// No loader's work has been seen, so this may be an excerpt.
    #[default]
    Unknown,
    /// An `.icd` file was read: the next library is a driver.
    Naming,
    /// A driver was opened, and none of its code has run: each library is one that it needs.
    Loading,
    /// A library that is sought now may be optional.
    Running,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Defect {
    Absent,
    Unusable(String),
}

/// A search of the linker's that had no success, then or later.
#[derive(Clone, Debug)]
pub struct Miss {
    pub defect: Defect,
    pub path: String,
    pub quote: Quote,
    pub phase: Phase,
    /// The driver that was being loaded, or the `.icd` file that names this library.
    pub wanted_by: Option<String>,
    /// The trace shows that it was not an optional probe.
    pub is_needed: bool,
    /// The linker went on to another library, which it does not do after a miss that matters.
    pub is_passed_over: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LinkerError {
    Library(Defect),
    /// `ldd` lists every miss, where other output stops at the first.
    Listed,
    Version(String),
    Symbol(String),
    /// `LD_DEBUG` reports a harmless `dlsym` in the same words.
    Lookup(String),
    GlibcOnMusl,
    Unversioned,
    Namespace,
    Preload,
}

/// A message of the run-time linker's.
#[derive(Clone, Debug)]
pub struct LinkerMessage {
    pub error: LinkerError,
    pub file: String,
    pub wanted_by: Option<String>,
    /// The program did not start, or was ended.
    pub is_fatal: bool,
    pub quote: Quote,
}

#[derive(Clone, Debug)]
pub struct IcdRead {
    pub errno: Option<Errno>,
    /// As much of it as strace prints.
    pub content: Option<String>,
    pub quote: Quote,
}

#[derive(Default)]
pub struct Registry {
    /// The last failure to open a vendor directory.
    pub failure: Option<(String, Errno, Quote)>,
    pub exists: bool,
    pub empty: Option<(String, Quote)>,
    /// The directory that ocl-icd's trace says it reads.
    pub listed: Option<(String, Quote)>,
    pub misnamed: Option<(String, Quote)>,
    pub files: BTreeMap<String, IcdRead>,
}

/// A line of `ls -l`.
#[derive(Clone, Debug)]
pub struct Entry {
    pub mode: String,
    pub owner: String,
    pub group: String,
    pub quote: Quote,
}

#[derive(Clone, Debug, Default)]
pub struct Node {
    pub is_opened: bool,
    /// A program wanted it, as against somebody looking for it.
    pub is_wanted: bool,
    pub failure: Option<(Errno, Quote)>,
    pub entry: Option<Entry>,
}

/// The output of `id`. Each list has both names and numbers.
#[derive(Clone, Debug)]
pub struct Identity {
    pub user: Vec<String>,
    pub groups: Vec<String>,
    pub quote: Quote,
}

#[derive(Clone)]
pub struct Platform<'r> {
    /// That of its stack, if it has one.
    pub name: String,
    pub full_name: String,
    pub stack: Option<&'r Stack>,
}

/// An OpenCL call that failed.
pub struct Failure {
    pub call: String,
    pub code: i32,
    /// It was clinfo's own trivial kernel, or a step that no kernel can get wrong.
    pub is_drivers_fault: bool,
    pub platform: Option<String>,
    pub quote: Quote,
}

/// A command after a prompt.
pub struct Typed {
    pub line: u64,
    /// The prompt, as far as it shows the user and the machine.
    pub who: String,
    pub is_root: bool,
    pub text: String,
    /// A path that starts the next line. It may be an argument that was wrapped.
    pub next_path: String,
}

#[derive(Default)]
pub struct Run<'r> {
    pub no_platforms: Vec<Quote>,
    pub platform: Option<Platform<'r>>,
    pub without_devices: Vec<(Platform<'r>, Quote)>,
    pub with_devices: BTreeSet<String>,
    /// In the loader's order.
    pub platform_names: Vec<String>,
    pub devices: Vec<Listed>,
    /// The position of the one whose properties are being read.
    pub device: Option<usize>,
    pub ran_a_kernel: bool,
    pub is_in_null_section: bool,
    pub failures: Vec<Failure>,
    /// The lines that may be an OpenCL compiler's.
    pub build_log: Vec<Quote>,
    pub of_programs: Vec<(
        &'r crate::rules::Program,
        &'r crate::rules::ProgramMessage,
        Quote,
    )>,
    pub unknown_properties: Vec<Quote>,
    pub clocks: BTreeMap<u32, Quote>,
    /// What the loader supports, and what a platform offers.
    pub version_gap: Option<(String, String, Quote)>,
    pub has_general_loader: bool,
    pub crash: Option<(crate::probe::Failure, Quote)>,
    /// Signs that some program died, and lines that only complain.
    pub crashes: Vec<Quote>,
    pub complaints: Vec<Quote>,
    /// The latest ones.
    pub commands: Vec<Typed>,
}

impl<'r> Run<'r> {
    pub fn call_failed(&mut self, call: &str, code: i32, is_drivers_fault: bool, at: &Cursor) {
        let platform = self.platform.as_ref().map(|platform| platform.name.clone());

        push_new(
            &mut self.failures,
            |known| known.call == call && known.code == code,
            || Failure {
                call: call.to_owned(),
                code,
                is_drivers_fault,
                platform,
                quote: at.quote(),
            },
        );
    }

    pub fn command_of(&self, quote: &Quote) -> Option<&Typed> {
        self.commands.iter().rfind(|typed| typed.line <= quote.line)
    }

    pub fn is_under_sudo(&self, quote: &Quote) -> bool {
        let command = self.command_of(quote);
        command.is_some_and(|typed| typed.text.starts_with("sudo "))
    }

    /// The lines in which a program found nothing, or failed.
    pub fn symptoms(&self) -> impl Iterator<Item = &Quote> {
        let of_calls = self.failures.iter().map(|failure| &failure.quote);
        let of_platforms = self.empty_platforms().map(|(_, quote)| quote);
        let of_programs = self.of_programs.iter().map(|(.., quote)| quote);
        let plain = self.no_platforms.iter().chain(&self.crashes);
        plain.chain(of_calls).chain(of_platforms).chain(of_programs)
    }

    /// The platforms that no run in the paste lists with a device.
    pub fn empty_platforms(&self) -> impl Iterator<Item = &(Platform<'r>, Quote)> {
        self.without_devices
            .iter()
            .filter(|(platform, _)| !self.with_devices.contains(&platform.name))
    }
}

#[derive(Default)]
pub struct Build {
    pub library: Vec<Quote>,
    pub is_library_missing: bool,
    pub is_cross: bool,
    pub target: Option<crate::elf::Abi>,
    pub header: Option<(String, Quote)>,
    pub undefined: BTreeMap<String, Quote>,
    /// What the linker says that `libOpenCL.so` needs and lacks.
    pub dependencies: BTreeMap<String, Quote>,
}

#[derive(Default)]
pub struct Kernel {
    pub bound: BTreeMap<String, Quote>,
    pub failed: BTreeMap<String, Quote>,
    pub firmware: BTreeMap<String, Quote>,
    pub refused_nodes: BTreeMap<String, Quote>,
}

pub struct Seen<'r> {
    pub rules: &'r Rules,
    pub clues: Clues<'r>,
    pub trace: Trace,
    pub search: Option<Search>,
    pub phase: Phase,
    /// The `.icd` file or the driver that the phase is about.
    pub subject: Option<String>,
    pub drivers: BTreeSet<String>,
    /// The libraries of known drivers that a listing shows.
    pub drivers_on_disk: BTreeMap<String, Quote>,
    pub opened: BTreeSet<String>,
    pub initialised: BTreeSet<String>,
    pub misses: HashMap<String, Miss>,
    last_miss: Option<String>,
    pub linker: Vec<LinkerMessage>,
    pub ldd_subject: Option<String>,
    pub registry: Registry,
    pub listed_directory: Option<String>,
    pub nodes: BTreeMap<String, Node>,
    pub identity: Option<Identity>,
    /// `vendor:device`, in lower case.
    pub pci_gpus: BTreeSet<String>,
    pub run: Run<'r>,
    pub build: Build,
    pub kernel: Kernel,
    pub messages: Vec<(&'r Stack, &'r Message, Quote)>,
    pub rule_inputs: RuleInputs,
    /// The last line of the manual's survey.
    pub survey: Option<Quote>,
}

/// Adds an item unless the list is full or has its like.
pub fn push_new<T>(list: &mut Vec<T>, is_like: impl Fn(&T) -> bool, item: impl FnOnce() -> T) {
    if list.len() < MAX_ITEMS && !list.iter().any(is_like) {
        list.push(item());
    }
}

/// Keeps the first quote for a key.
pub fn note(quotes: &mut BTreeMap<String, Quote>, key: &str, at: &Cursor) {
    if quotes.len() < MAX_ITEMS && !quotes.contains_key(key) {
        quotes.insert(key.to_owned(), at.quote());
    }
}

pub fn remember(names: &mut BTreeSet<String>, name: &str) {
    if names.len() < MAX_LIBRARIES && !names.contains(name) {
        names.insert(name.to_owned());
    }
}

pub fn is_loader(file: &str) -> bool {
    path::name(file).starts_with(LINK_NAME)
}

pub fn names_node(rule: &NodeRule, node: &str) -> bool {
    !rule.optional && rule.names(node)
}

fn could_name(node: &str, rule: &NodeRule) -> bool {
    rule.paths.iter().any(|pattern| {
        pattern
            .bytes()
            .zip(node.bytes())
            .take(8)
            .all(|(a, b)| a == b)
    })
}

impl<'r> Seen<'r> {
    pub fn new(rules: &'r Rules) -> Self {
        Self {
            rules,
            clues: Clues::default(),
            trace: Trace::default(),
            search: None,
            phase: Phase::Unknown,
            subject: None,
            drivers: BTreeSet::new(),
            drivers_on_disk: BTreeMap::new(),
            opened: BTreeSet::new(),
            initialised: BTreeSet::new(),
            misses: HashMap::new(),
            last_miss: None,
            linker: Vec::new(),
            ldd_subject: None,
            registry: Registry::default(),
            listed_directory: None,
            nodes: BTreeMap::new(),
            identity: None,
            pci_gpus: BTreeSet::new(),
            run: Run::default(),
            build: Build::default(),
            kernel: Kernel::default(),
            messages: Vec::new(),
            rule_inputs: RuleInputs::default(),
            survey: None,
        }
    }

    /// Drops the failures of a run that was made again.
    pub fn forget(&mut self, lines: Range<u64>) {
        let is_current = |quote: &Quote| !lines.contains(&quote.line);
        let run = &mut self.run;
        for quotes in [
            &mut run.no_platforms,
            &mut run.crashes,
            &mut run.complaints,
            &mut run.build_log,
        ] {
            quotes.retain(is_current);
        }
        run.failures.retain(|failure| is_current(&failure.quote));
        run.without_devices.retain(|(_, quote)| is_current(quote));
        run.of_programs.retain(|(.., quote)| is_current(quote));
        self.messages.retain(|(.., quote)| is_current(quote));
        self.linker.retain(|message| is_current(&message.quote));
        self.misses.retain(|_, miss| is_current(&miss.quote));
        self.registry
            .failure
            .take_if(|(.., quote)| !is_current(quote));
        self.registry.empty.take_if(|(_, quote)| !is_current(quote));
        for node in self.nodes.values_mut() {
            node.failure.take_if(|(_, quote)| !is_current(quote));
        }
        self.rule_inputs.lines.retain(|(source, _)| match source {
            Source::Lines(own) => !own.iter().all(|line| lines.contains(line)),
            _ => true,
        });
    }

    /// A list is at its limit, so later items of its kind were passed over.
    pub fn is_full(&self) -> bool {
        self.misses.len().max(self.opened.len()) >= MAX_LIBRARIES
            || [
                self.linker.len(),
                self.registry.files.len(),
                self.run.failures.len(),
                self.messages.len(),
            ]
            .contains(&MAX_ITEMS)
    }

    pub fn enter(&mut self, phase: Phase, subject: Option<&str>) {
        // What the program sought before it turned to the drivers was not for them.
        if self.phase == Phase::Unknown && phase != Phase::Unknown {
            for miss in self.misses.values_mut() {
                miss.phase = Phase::Running;
            }
        }
        self.phase = phase;
        self.subject = subject.map(str::to_owned);
        self.last_miss = None;
    }

    /// `file` is where the program was, if the paste shows that.
    pub fn crashed(&mut self, signal: &str, file: &str, at: &Cursor) {
        let ending = crate::probe::Ending::Crashed {
            signal: format!("SIG{signal}"),
        };
        self.run.crash = Some((
            crate::probe::Failure {
                ending,
                call: file.to_owned(),
                unkillable: false,
            },
            at.quote(),
        ));
    }

    pub fn is_driver(&self, name: &str) -> bool {
        !is_loader(name)
            && self
                .rules
                .stacks
                .iter()
                .any(|stack| stack.names_library(name))
    }

    pub fn library_opened(&mut self, file: &str) {
        let name = path::name(file);
        self.misses.remove(name);
        let is_new = !self.opened.contains(name) && self.opened.len() < MAX_LIBRARIES;
        remember(&mut self.opened, name);
        let is_driver = self.drivers.contains(name) || is_new && self.is_driver(name);
        if self.phase == Phase::Naming || is_driver && self.phase != Phase::Loading {
            remember(&mut self.drivers, name);
            self.enter(Phase::Loading, Some(file));
        } else if let Some(miss) = self
            .last_miss
            .take()
            .and_then(|name| self.misses.get_mut(&name))
        {
            miss.is_passed_over = true;
        }
    }

    pub fn library_missed(&mut self, file: &str, defect: Defect, quote: impl FnOnce() -> Quote) {
        let name = path::name(file);
        let is_drivers = matches!(self.phase, Phase::Naming | Phase::Loading);
        if self.last_miss.as_deref() != Some(name) {
            self.last_miss = Some(name.to_owned());
        }
        // A refused file says most, and after it the plainest directory.
        let rank = |defect: &Defect, path: &str| (*defect == Defect::Absent, path.len());
        let is_better = match self.misses.get(name) {
            Some(known) if is_drivers && known.phase != self.phase => true,
            Some(known) => rank(&defect, file) < rank(&known.defect, &known.path),
            None => self.misses.len() < MAX_LIBRARIES * (1 + usize::from(is_drivers)),
        };
        if is_better {
            let miss = Miss {
                defect,
                path: file.to_owned(),
                quote: quote(),
                phase: self.phase,
                wanted_by: self.subject.clone(),
                is_needed: self.phase == Phase::Loading && self.trace.shows_relocation,
                is_passed_over: false,
            };
            self.misses.insert(name.to_owned(), miss);
        }
    }

    /// The record of a node, if a GPU driver uses it.
    pub fn node(&mut self, node: &str) -> Option<&mut Node> {
        if !self.nodes.contains_key(node) {
            let mut rules = self.rules.stacks.iter().flat_map(|stack| &stack.nodes);
            if self.nodes.len() >= 4 * MAX_ITEMS
                || !rules.any(|rule| could_name(node, rule) && names_node(rule, node))
            {
                return None;
            }
            self.nodes.insert(node.to_owned(), Node::default());
        }
        self.nodes.get_mut(node)
    }

    pub fn node_failed(&mut self, node: &str, errno: Errno, is_wanted: bool, at: &Cursor) {
        if let Some(node) = self.node(node) {
            node.is_wanted |= is_wanted;
            // A refusal after a success is another user's run, and counts.
            node.is_opened &= errno < Errno::Denied;
            if node
                .failure
                .as_ref()
                .is_none_or(|(known, _)| *known < errno)
            {
                node.failure = Some((errno, at.quote()));
            }
        }
    }
}
