//! Whether a process used OpenCL, sought it, or has nothing to do with it. A library that is merely
//! linked is no use.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use super::calls::Coverage;
use super::printed::Printed;
use super::setting::Setting;
use super::table::ProcessRecord;
use crate::facts::loader::{Identity, NAME_STEM, VARIABLES};
use crate::facts::run::Exit;
use crate::facts::view::View;
use crate::linker::Linker;
use crate::rules::{Program, Rules};
use crate::target::Target;
use crate::trace::{Errno, Refused};
use crate::{path, text};

const MAX_REMEMBERED: usize = 20_000;
const MAX_REFUSALS: usize = 12;

/// Of several processes, the last of the highest rank is judged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    /// It is a known program, and never asked for OpenCL.
    Idle,
    /// It failed with a library's name, and has nothing to do with OpenCL.
    LacksLibrary,
    Served,
    /// It had OpenCL, and failed.
    Failed,
    /// There are signs that it went without OpenCL.
    Refused,
}

pub struct Candidate {
    pub rank: Rank,
    pub program: String,
    pub view: View,
    pub setting: Setting,
    pub matched: Vec<String>,
    pub lines: Vec<String>,
    pub refused: Vec<Refused>,
    pub refused_directories: Vec<String>,
    pub found_no_driver: bool,
}

pub struct Classifier<'e> {
    pub host: &'e Target,
    linker: Linker<'e>,
    pub rules: &'e Rules,
    /// For each library that was seen: what it is, if it has OpenCL's functions.
    libraries: RefCell<HashMap<String, Option<Identity>>>,
    /// A process has used OpenCL without passing the wrapper.
    pub has_unseen_calls: Cell<bool>,
}

impl<'e> Classifier<'e> {
    pub fn new(host: &'e Target, rules: &'e Rules) -> Self {
        Self {
            host,
            linker: Linker::of_system(host),
            rules,
            libraries: RefCell::default(),
            has_unseen_calls: Cell::new(false),
        }
    }

    fn loader(&self, record: &ProcessRecord) -> Option<Identity> {
        let mut known = self.libraries.borrow_mut();
        let mut identify = |file: &String| match known.get(file) {
            Some(identity) => identity.clone(),
            None if known.len() < MAX_REMEMBERED => known
                .entry(file.clone())
                .or_insert(Identity::by_exports(&self.linker, self.rules, file))
                .clone(),
            None => None,
        };
        // A preloaded library that hands its calls on to a loader is only a layer.
        let preload = if record.read_vendor_directory {
            None
        } else {
            record.inherited.get("LD_PRELOAD")
        };
        Identity::in_use(
            record.libraries.iter().filter_map(&mut identify).collect(),
            preload.map_or("", String::as_str),
        )
    }

    fn programs(&self, record: &ProcessRecord) -> Vec<&'e Program> {
        self.rules
            .programs
            .iter()
            .filter(|rule| rule.is_shown_by(&record.program, &record.libraries))
            .collect()
    }

    /// The names under which it asked for OpenCL.
    fn sought(&self, record: &ProcessRecord) -> Vec<String> {
        let refused = record
            .failed_calls
            .refused()
            .into_iter()
            .map(|(refused, ())| refused);
        let absent = refused.map(|refused| {
            if refused.is_search || refused.errno != Errno::Absent {
                refused.name().into()
            } else {
                refused.path
            }
        });
        // A file that opens may still be no library.
        let names = absent.chain(
            record
                .libraries
                .iter()
                .map(|file| path::name(file).to_owned()),
        );
        text::unique(names.filter(|name| path::name(name).starts_with(NAME_STEM)))
    }

    pub fn may_matter(&self, record: &ProcessRecord) -> bool {
        record.at_contact.is_some()
            || record.coverage != Coverage::None
            || !self.programs(record).is_empty()
            || self.loader(record).is_some()
            || !self.sought(record).is_empty()
    }

    /// For a process whose calls may not be seen. A driver that is its own loader leaves no other
    /// sign of being called, and may be there for graphics alone.
    fn has_called(&self, record: &ProcessRecord, setting: &Setting, loader: &Identity) -> bool {
        if !loader.kind.is_loader() {
            return loader.is_surely_for_opencl(self.host, &record.program)
                || !self.programs(record).is_empty();
        }
        let named = VARIABLES
            .iter()
            .filter_map(|name| setting.environment.get(*name))
            .flat_map(|value| value.split(':'));
        record.read_vendor_directory
            || named
                .into_iter()
                .any(|named| record.failed_calls.has_met(path::name(named)))
    }

    fn is_programs_variable(&self, name: &str) -> bool {
        self.rules
            .programs
            .iter()
            .any(|rule| rule.variables.iter().any(|variable| variable.name == *name))
    }

    /// Nothing if there is nothing to judge.
    pub fn classify(&self, mut record: ProcessRecord, exit: Option<&Exit>) -> Option<Candidate> {
        let has_failed = exit.is_some_and(Exit::is_failure);
        let lacks_library = has_failed && record.printed.names_library();
        if !self.may_matter(&record) && !lacks_library {
            return None;
        }
        let loader = self.loader(&record);
        let mut setting = record.setting();
        let last = record
            .at_end
            .iter()
            .flat_map(|setting| &setting.environment);

        setting.environment.extend(
            last.filter(|(name, _)| self.is_programs_variable(name))
                .map(|(name, value)| (name.clone(), value.clone())),
        );
        let mut programs = self.programs(&record);
        let value_of = |name: &str| setting.environment.get(name).map(String::as_str);
        let is_off = programs.iter().any(|rule| rule.is_switched_off(&value_of));
        let present = programs.clone();
        // A library such as OpenCV opens OpenCL only when it is asked to.
        programs.retain(|rule| {
            let lineage = self.rules.lineage(rule).into_iter();
            let names = Vec::from_iter(lineage.flat_map(|part| part.names_opened(&value_of)));
            names.is_empty()
                || rule.is_switched_off(&value_of)
                || names
                    .iter()
                    .any(|name| record.failed_calls.has_met(path::name(name)))
        });
        let sought = if loader.is_none() {
            self.sought(&record)
        } else {
            Vec::new()
        };
        let has_asked = !sought.is_empty()
            || loader.is_none() && programs.iter().any(|rule| !rule.opens.is_empty());
        let mut printed = Printed::default();
        if loader.is_some() || has_asked || !present.is_empty() {
            printed = std::mem::take(&mut record.printed);
            printed.read_rest(self.rules);
        }
        if has_failed {
            printed.keep_last_lines();
        }
        let Printed {
            matched,
            has_error,
            lines,
            ..
        } = printed;
        // A problem's message may be routine, unless the program then fails.
        let has_complained =
            (loader.is_some() || has_asked) && (has_error || has_failed && !matched.is_empty());
        let has_called = record.coverage == Coverage::Called
            || record.opened_driver
            || loader
                .as_ref()
                .is_some_and(|loader| self.has_called(&record, &setting, loader));
        let is_unseen = match record.coverage {
            Coverage::None => has_called,
            Coverage::Idle => record.opened_driver,
            Coverage::Called => false,
        };
        self.has_unseen_calls
            .set(self.has_unseen_calls.get() || is_unseen);
        let found_no_driver =
            record.read_vendor_directory && !record.read_icd_file && loader.is_some();
        let rank = if has_asked || is_off || found_no_driver || has_complained {
            Rank::Refused
        } else if has_called || record.has_missed_function {
            if has_failed {
                Rank::Failed
            } else {
                Rank::Served
            }
        } else if lacks_library {
            Rank::LacksLibrary
        } else if !present.is_empty() {
            Rank::Idle
        } else {
            return None;
        };
        let mut refused = Vec::from_iter(record.failed_calls.refused().into_iter().map(
            |(refused, ())| Refused {
                loading: Vec::new(),
                ..refused
            },
        ));
        // A program looks for many files of its own, which are private and say nothing of OpenCL.
        refused.retain(|refused| {
            refused.errno > Errno::Absent && crate::trace::is_node(&refused.path)
                || refused.path.contains("OpenCL")
        });
        refused.drain(..refused.len().saturating_sub(MAX_REFUSALS));
        if rank <= Rank::LacksLibrary {
            programs = present;
        }
        let programs = programs.iter().map(|rule| rule.id.to_string()).collect();
        let view = View {
            is_seen: true,
            loader: loader.map(|loader| loader.path),
            libraries: record.libraries.to_vec(),
            sought,
            programs,
            ..View::default()
        };
        Some(Candidate {
            rank,
            program: record.program,
            view,
            setting,
            matched,
            lines: lines.into(),
            refused,
            refused_directories: record.refused_directories,
            found_no_driver,
        })
    }
}
