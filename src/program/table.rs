//! What each living process of the command has opened and printed. Of those that have ended, only
//! the one that is most worth judging is kept, so a command may run for any time.

use std::collections::HashMap;
use std::rc::Rc;

use nix::unistd::Pid;

use super::calls::{Coverage, Watcher};
use super::candidate::{Candidate, Classifier};
use super::printed::Printed;
use super::setting::{self, Setting};
use crate::facts::calls::{Calls, Missed};
use crate::facts::loader::NAME_STEM;
use crate::facts::run::Exit;
use crate::path;
use crate::target::{Environment, Target};
use crate::trace::{self, Access, Call, Errno, FailedCalls};

const MAX_LIBRARIES: usize = 2000;
const MAX_DIRECTORIES: usize = 16;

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
    /// It opened a library right after an `.icd` file, as only a loader does.
    pub opened_driver: bool,
    pub coverage: Coverage,
    pub has_missed_function: bool,
    /// Those that the program itself, and not its driver, could not make.
    pub refused_directories: Vec<String>,
    may_check_leaks: Option<bool>,
    pub printed: Printed,
    /// At its last step towards OpenCL, and at its end.
    pub at_contact: Option<Setting>,
    pub at_end: Option<Setting>,
}

pub struct ProcessTable<'j> {
    classifier: Classifier<'j>,
    records: HashMap<Pid, ProcessRecord>,
    best: Option<Candidate>,
    pub calls: Watcher<'j>,
}

fn defines_malloc(host: &Target, program: &str) -> Option<bool> {
    let object = host.object(program).ok()?;
    let defined = host
        .symbols(program, &object)
        .ok()?
        .defined_among(&["malloc"]);
    Some(!defined.ok()?.is_empty())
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
    pub fn new(classifier: Classifier<'j>, calls: Watcher<'j>) -> Self {
        Self {
            calls,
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

    /// The program and its libraries, in the order in which the linker searches them.
    pub fn files_of(&self, process: Pid) -> Vec<String> {
        let libraries = self
            .records
            .get(&process)
            .map(|record| record.libraries.to_vec());
        [
            vec![self.program_of(process)],
            libraries.unwrap_or_default(),
        ]
        .concat()
    }

    /// A leak sanitizer traces its process at the end, so cldoctor must see that coming. One that is
    /// linked into the program brings its own `malloc`.
    pub fn may_check_leaks(&mut self, process: Pid) -> bool {
        let host = self.classifier.host;
        let Some(record) = self.records.get_mut(&process) else {
            return true;
        };
        *record.may_check_leaks.get_or_insert_with(|| {
            let mut names = record.libraries.iter().map(|file| path::name(file));
            names.any(|name| name.contains("san.so") || name.starts_with("libclang_rt"))
                || defines_malloc(host, &record.program) != Some(false)
        })
    }

    pub fn refuse_directory(&mut self, thread: Pid, process: Pid, directory: String) {
        if let Some(record) = self.records.get_mut(&process)
            && record.refused_directories.len() < MAX_DIRECTORIES
            && !self.calls.works_for_driver(thread, process)
        {
            record.refused_directories.push(directory);
        }
    }

    pub fn fork(&mut self, parent: Option<Pid>, child: Pid) {
        if parent.is_some_and(|parent| self.records.contains_key(&parent))
            && !self.records.contains_key(&child)
        {
            self.calls.forked(parent, child);
        }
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
        record.opened_driver |= record.read_icd_file && errno.is_none() && trace::is_library(&file);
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
        record.coverage = self.calls.coverage(pid);
        if self.classifier.may_matter(record) {
            record.at_end = Some(record.read_setting(self.classifier.host, pid));
            // Its first try was not the last word, if the program went on to set a loader's
            // variable.
            record.at_contact.take_if(|_| !record.read_vendor_directory);
        }
    }

    /// Without `exit`, the process runs another program, or goes on unwatched.
    pub fn end(&mut self, pid: Pid, exit: Option<&Exit>) {
        let mut record = self.records.remove(&pid);
        let mut has_thrown = false;
        if let Some(record) = &mut record {
            record.coverage = self.calls.coverage(pid);
            record.has_missed_function =
                record.coverage == Coverage::Idle && !self.calls.calls.absent.is_empty();
            has_thrown = record.printed.has_uncaught_exception();
        }
        self.calls.end(pid, exit, has_thrown);
        let Some(candidate) = record.and_then(|record| self.classifier.classify(record, exit))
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

    /// The processes that are left go on unwatched.
    pub fn close(mut self) -> (Calls, Option<Candidate>) {
        for pid in Vec::from_iter(self.records.keys().copied()) {
            self.calls.abandon(pid);
            self.end(pid, None);
        }
        let mut calls = self.calls.calls;
        if self.classifier.has_unseen_calls.get() {
            calls.missed.get_or_insert(Missed::NoLibrary);
        }
        (calls, self.best)
    }
}
