//! What each living process of the command has opened and printed. Of those that have ended, only the one that is most
//! worth judging is kept, so a command may run for any time.

use std::collections::HashMap;
use std::rc::Rc;

use nix::unistd::Pid;

use super::printed::Printed;
use super::setting::{self, Setting};
use super::witness::{Examiner, Witness};
use crate::examined::{Environment, Target};
use crate::facts::loader::NAME_STEM;
use crate::facts::run::Exit;
use crate::path;
use crate::trace::{self, Access, Call, Errno, Ledger};

const MAX_LIBRARIES: usize = 2000;

/// One program in one process.
#[derive(Default)]
pub struct Page {
    pub program: String,
    pub inherited: Rc<Environment>,
    /// Those that it opened before a loader looked for drivers.
    pub libraries: Rc<Vec<String>>,
    pub ledger: Ledger<()>,
    pub read_vendor_directory: bool,
    pub read_icd_file: bool,
    pub printed: Printed,
    /// At its last step towards OpenCL, and at its end.
    pub at_contact: Option<Setting>,
    pub at_end: Option<Setting>,
}

pub struct Journal<'j> {
    examiner: Examiner<'j>,
    pages: HashMap<Pid, Page>,
    pub best: Option<Witness>,
}

impl Page {
    fn read_setting(&self, host: &Target, pid: Pid) -> Setting {
        Setting::read(host, pid, &self.program, self.at_contact.as_ref().map_or(&self.inherited, |it| &it.environment))
    }

    pub fn setting(&self) -> Setting {
        let inherited = || Setting { environment: (*self.inherited).clone(), ..Setting::default() };
        self.at_contact.clone().or(self.at_end.clone()).unwrap_or_else(inherited)
    }
}

impl<'j> Journal<'j> {
    pub fn new(examiner: Examiner<'j>) -> Self {
        Self { examiner, pages: HashMap::new(), best: None }
    }

    pub fn host(&self) -> &Target {
        self.examiner.host
    }

    pub fn program_of(&self, process: Pid) -> String {
        self.pages.get(&process).map(|page| page.program.clone()).unwrap_or_default()
    }

    pub fn fork(&mut self, parent: Option<Pid>, child: Pid) {
        let Some(Page { program, inherited, libraries, .. }) = parent.and_then(|it| self.pages.get(&it)) else {
            return;
        };
        let (program, inherited, libraries) = (program.clone(), inherited.clone(), libraries.clone());
        self.pages.entry(child).or_insert(Page { program, inherited, libraries, ..Page::default() });
    }

    /// The process has just begun to run a program. Says whether its calls can be read.
    pub fn execute(&mut self, pid: Pid) -> bool {
        self.end(pid, None);
        let Some((program, environment)) = setting::at_start(pid) else { return false };
        self.pages.insert(pid, Page { program, inherited: environment.into(), ..Page::default() });
        true
    }

    /// Of any other file only the name counts.
    pub fn wants_result(file: &str) -> bool {
        trace::is_library(file) || trace::is_node(file) || file.contains("OpenCL") || file.ends_with(".icd")
    }

    pub fn open(&mut self, thread: Pid, process: Pid, file: String, errno: Option<Errno>) {
        let Some(page) = self.pages.get_mut(&process) else { return };
        let is_vendor_step = file.contains("OpenCL/vendors") || file.ends_with(".icd");
        let is_first_try = path::name(&file).starts_with(NAME_STEM) && page.at_contact.is_none();
        if !page.read_vendor_directory && (is_vendor_step || is_first_try) {
            page.at_contact = Some(page.read_setting(self.examiner.host, thread));
        }
        page.read_vendor_directory |= is_vendor_step;
        page.read_icd_file |= file.ends_with(".icd") && errno.is_none();
        let is_new_library = || trace::is_library(&file) && !page.libraries.contains(&file);
        if errno.is_none() && !page.read_vendor_directory && page.libraries.len() < MAX_LIBRARIES && is_new_library() {
            Rc::make_mut(&mut page.libraries).push(file.clone());
        }
        page.ledger.add(&Access { call: Call::Open, path: file.into(), errno, helper: None }, || ());
    }

    pub fn print(&mut self, process: Pid, bytes: &[u8]) {
        let Some(page) = self.pages.get_mut(&process) else { return };
        page.printed.push(bytes);
        if !page.printed.is_full() {
            return;
        }
        if self.examiner.may_matter(page) {
            page.printed.read_piece(self.examiner.rules);
        } else {
            page.printed.skip_piece();
        }
    }

    /// The process is about to end, and its memory can still be read.
    pub fn leave(&mut self, pid: Pid) {
        let Some(page) = self.pages.get_mut(&pid) else { return };
        if self.examiner.may_matter(page) {
            page.at_end = Some(page.read_setting(self.examiner.host, pid));
            // Its first try was not the last word, if the program went on to set a loader's variable.
            page.at_contact.take_if(|_| !page.read_vendor_directory);
        }
    }

    /// Without `exit`, the process runs another program, or goes on unwatched.
    pub fn end(&mut self, pid: Pid, exit: Option<&Exit>) {
        let Some(witness) = self.pages.remove(&pid).and_then(|page| self.examiner.hear(page, exit)) else { return };
        if self.best.as_ref().is_none_or(|best| witness.rank >= best.rank) {
            self.best = Some(witness);
        }
    }

    pub fn close(&mut self) {
        Vec::from_iter(self.pages.keys().copied()).into_iter().for_each(|pid| self.end(pid, None));
    }
}
