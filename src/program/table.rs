//! What each living process of the command has opened and printed. Of those that have ended, only
//! the one that is most worth judging is kept, so a command may run for any time.

use std::collections::HashMap;
use std::rc::Rc;

use nix::unistd::Pid;

use super::candidate::{Candidate, Classifier};
use super::printed::Printed;
use super::setting::{self, Setting};
use crate::facts::loader::NAME_STEM;
use crate::facts::run::Exit;
use crate::path;
use crate::target::{Environment, Target};
use crate::trace::{self, Access, Call, Errno, FailedCalls};

const MAX_LIBRARIES: usize = 2000;

/// One program in one process.
#[derive(Default)]
pub struct ProcessRecord {
    pub program: String,
    pub inherited: Rc<Environment>,
    /// Those that it opened before a loader looked for drivers.
    pub libraries: Rc<Vec<String>>,
    pub failed_calls: FailedCalls<()>,
    pub read_vendor_directory: bool,
    pub read_icd_file: bool,
    pub printed: Printed,
    /// At its last step towards OpenCL, and at its end.
    pub at_contact: Option<Setting>,
    pub at_end: Option<Setting>,
}

pub struct ProcessTable<'j> {
    classifier: Classifier<'j>,
    records: HashMap<Pid, ProcessRecord>,
    pub best: Option<Candidate>,
}

impl ProcessRecord {
    fn read_setting(&self, host: &Target, pid: Pid) -> Setting {
        Setting::read(
            host,
            pid,
            &self.program,
            self.at_contact
                .as_ref()
                .map_or(&self.inherited, |setting| &setting.environment),
        )
    }

    fn inherited_setting(&self) -> Setting {
        Setting {
            environment: (*self.inherited).clone(),
            ..Setting::default()
        }
    }

    pub fn setting(&self) -> Setting {
        self.at_contact
            .clone()
            .or(self.at_end.clone())
            .unwrap_or_else(|| self.inherited_setting())
    }
}

impl<'j> ProcessTable<'j> {
    pub fn new(classifier: Classifier<'j>) -> Self {
        Self {
            classifier,
            records: HashMap::new(),
            best: None,
        }
    }

    pub fn host(&self) -> &Target {
        self.classifier.host
    }

    pub fn program_of(&self, process: Pid) -> String {
        self.records
            .get(&process)
            .map(|record| record.program.clone())
            .unwrap_or_default()
    }

    pub fn fork(&mut self, parent: Option<Pid>, child: Pid) {
        let Some(ProcessRecord {
            program,
            inherited,
            libraries,
            ..
        }) = parent.and_then(|parent| self.records.get(&parent))
        else {
            return;
        };
        let program = program.clone();
        let inherited = inherited.clone();
        let libraries = libraries.clone();
        self.records.entry(child).or_insert(ProcessRecord {
            program,
            inherited,
            libraries,
            ..ProcessRecord::default()
        });
    }

    /// The process has just begun to run a program. Says whether its calls can be read.
    pub fn execute(&mut self, pid: Pid) -> bool {
        self.end(pid, None);
        let Some((program, environment)) = setting::at_start(pid) else {
            return false;
        };
        self.records.insert(
            pid,
            ProcessRecord {
                program,
                inherited: environment.into(),
                ..ProcessRecord::default()
            },
        );
        true
    }

    /// Of any other file only the name counts.
    pub fn wants_result(file: &str) -> bool {
        trace::is_library(file)
            || trace::is_node(file)
            || file.contains("OpenCL")
            || file.ends_with(".icd")
    }

    pub fn open(&mut self, thread: Pid, process: Pid, file: String, errno: Option<Errno>) {
        let Some(record) = self.records.get_mut(&process) else {
            return;
        };
        let is_vendor_step = file.contains("OpenCL/vendors") || file.ends_with(".icd");
        let is_first_try = path::name(&file).starts_with(NAME_STEM) && record.at_contact.is_none();
        if !record.read_vendor_directory && (is_vendor_step || is_first_try) {
            record.at_contact = Some(record.read_setting(self.classifier.host, thread));
        }
        record.read_vendor_directory |= is_vendor_step;
        record.read_icd_file |= file.ends_with(".icd") && errno.is_none();
        let is_new_library = || trace::is_library(&file) && !record.libraries.contains(&file);
        if errno.is_none()
            && !record.read_vendor_directory
            && record.libraries.len() < MAX_LIBRARIES
            && is_new_library()
        {
            Rc::make_mut(&mut record.libraries).push(file.clone());
        }
        record.failed_calls.add(
            &Access {
                call: Call::Open,
                path: file.into(),
                errno,
                helper: None,
            },
            || (),
        );
    }

    pub fn print(&mut self, process: Pid, bytes: &[u8]) {
        let Some(record) = self.records.get_mut(&process) else {
            return;
        };
        record.printed.push(bytes);
        if !record.printed.is_full() {
            return;
        }
        if self.classifier.may_matter(record) {
            record.printed.read_piece(self.classifier.rules);
        } else {
            record.printed.skip_piece();
        }
    }

    /// The process is about to end, and its memory can still be read.
    pub fn leave(&mut self, pid: Pid) {
        let Some(record) = self.records.get_mut(&pid) else {
            return;
        };
        if self.classifier.may_matter(record) {
            record.at_end = Some(record.read_setting(self.classifier.host, pid));
            // Its first try was not the last word, if the program went on to set a loader's
            // variable.
            record.at_contact.take_if(|_| !record.read_vendor_directory);
        }
    }

    /// Without `exit`, the process runs another program, or goes on unwatched.
    pub fn end(&mut self, pid: Pid, exit: Option<&Exit>) {
        let Some(candidate) = self
            .records
            .remove(&pid)
            .and_then(|record| self.classifier.classify(record, exit))
        else {
            return;
        };
        if self
            .best
            .as_ref()
            .is_none_or(|best| candidate.rank >= best.rank)
        {
            self.best = Some(candidate);
        }
    }

    pub fn close(&mut self) {
        for pid in Vec::from_iter(self.records.keys().copied()) {
            self.end(pid, None);
        }
    }
}
