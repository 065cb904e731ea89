//! Why a file would not load: missing libraries, unusable files, versions and symbols.
//!
//! This is no check by itself. The program, the loader, each driver and each run-time part are all
//! judged by it.

use super::Context;
use crate::catalog::linking::{self, Dependent, Unusable};
use crate::catalog::symbols;
use crate::catalog::unchecked::{Unchecked, not_checked};
use crate::elf::Defect;
use crate::facts::driver::Origin;
use crate::finding::Disproof;
use crate::finding::DriverId;
use crate::finding::Fault;
use crate::finding::{Severity, Symptom};
use crate::linker::{Closure, Libc, VersionFault, VersionProblem};
use crate::text;

/// A file of at least this size has its headers, so the linker maps it without checking its length.
const MAPPED_FROM_BYTES: u64 = 1024;

pub struct Linking<'l> {
    pub context: &'l Context<'l>,
    pub user: Dependent<'l>,
    pub closure: &'l Closure,
    /// The driver that needs the file. Without one, every program needs it.
    pub driver: Option<DriverId>,
    /// Names that are judged as part of another file's closure.
    pub skipped: Vec<&'l str>,
}

/// One old library is one fault, however many need more of it. The highest need stands for all.
fn highest_need(problem: &VersionProblem) -> Option<Vec<u32>> {
    problem
        .versions
        .last()
        .map(|version| text::version_numbers(version))
}

impl Linking<'_> {
    fn stopping(&self, fault: Fault) -> Fault {
        match self.driver {
            Some(driver) => fault.stopping(driver),
            None => fault.stopping_all(),
        }
    }

    /// A library that exists and was refused.
    pub fn unusable(&self, index: usize) -> Option<Fault> {
        let library = self
            .closure
            .libraries
            .get(index)
            .filter(|library| library.path.is_none() && !library.is_unchecked())?;
        let (attempt, defect) = library.rejected()?;
        let examined = Unusable::Examined(self.closure, index, attempt, defect);
        let fault = linking::unusable(&self.context.advisor, self.user, examined);
        match (defect, self.driver.map(|id| self.context.driver(id))) {
            (
                Defect::Truncated {
                    size: MAPPED_FROM_BYTES..,
                    ..
                },
                Some(installed),
            ) if installed.driver.reached => {
                let fault = fault
                    .symptom(Symptom::BusError)
                    .fixes(self.context.way_around(installed));
                Some(
                    fault
                        .stopping_all()
                        .disproved_by(Disproof::Success)
                        .blaming(installed.id),
                )
            }
            _ => Some(self.stopping(fault)),
        }
    }

    fn missing(&self, indexes: &[usize]) -> Vec<Fault> {
        let driver = self.driver.map(|id| self.context.driver(id).driver);
        let is_opened_by_loader = driver.is_some_and(|driver| driver.origin != Origin::Direct);
        let symptom = if is_opened_by_loader {
            Symptom::NoPlatforms
        } else {
            Symptom::LibraryNotFound
        };
        let faults = linking::missing(&self.context.advisor, self.user, self.closure, indexes, &[]);
        faults
            .into_iter()
            .map(|fault| self.stopping(fault.symptom(symptom.clone())))
            .collect()
    }

    fn wrong_libc(&self) -> Option<Fault> {
        let closure = self.closure;
        let own = self.context.facts.linker.libc;
        let (library, foreign) = closure
            .libraries
            .iter()
            .find_map(|library| Some((library, library.libc?)))?;
        let mut lacking: Vec<&str> = closure
            .missing()
            .map(|(_, library)| library.name.as_str())
            .collect();
        lacking.extend(
            closure
                .undefined
                .iter()
                .map(|undefined| undefined.symbol.as_str()),
        );
        let fault = linking::wrong_libc(self.user, library.file()?, foreign, own, &lacking);
        // musl answers to glibc's library names, so a simple library can get by.
        if own == Libc::Musl && closure.loads() && lacking.is_empty() {
            return Some(fault.at_most(Severity::Warning).likely());
        }
        Some(self.stopping(fault))
    }

    fn of_version_problem(&self, problem: &VersionProblem) -> Fault {
        match problem.fault {
            VersionFault::Unversioned => {
                symbols::unversioned(Some(&problem.user), &problem.provider)
            }
            _ => self.stopping(symbols::missing_version(
                &self.context.advisor,
                self.user,
                problem,
            )),
        }
    }

    fn versions(&self) -> Vec<Fault> {
        let mut problems: Vec<&VersionProblem> = self.closure.version_problems.iter().collect();

        problems
            .sort_by_key(|problem| (&problem.provider, std::cmp::Reverse(highest_need(problem))));
        problems.dedup_by_key(|problem| &problem.provider);

        problems
            .into_iter()
            .map(|problem| self.of_version_problem(problem))
            .collect()
    }

    fn undefined(&self, file: &str) -> Fault {
        let undefined = || {
            self.closure
                .undefined
                .iter()
                .filter(|symbol| symbol.user == file)
        };
        let names: Vec<&str> = undefined().map(|symbol| symbol.symbol.as_str()).collect();
        let is_deferred = undefined().all(|symbol| symbol.deferred);
        let fault = symbols::undefined(&self.context.advisor, self.user, file, &names, is_deferred);
        // A program is built to call what it imports; a driver may never reach such a call.
        if is_deferred && self.driver.is_some() {
            return fault.at_most(Severity::Warning);
        }
        self.stopping(fault)
    }

    /// Every fault below the closure's first file. Whether that file is there is the caller's to
    /// say.
    pub fn check(&self) -> Vec<Fault> {
        if let Some(fault) = self.wrong_libc() {
            return vec![fault];
        }
        let facts = self.context.facts;
        let mut faults = Vec::new();
        let mut absent = Vec::new();
        for (index, library) in self.closure.missing() {
            if index == 0
                || self.skipped.contains(&library.name.as_str())
                || facts.is_out_of_reach(library)
                || self.context.toolkit_with(&library.name).is_some()
            {
                continue;
            } else if library.rejected().is_some() {
                faults.extend(self.unusable(index));
            } else {
                absent.push(index);
            }
        }
        if !absent.is_empty() && facts.lacks_system_partition() {
            return vec![not_checked(&Unchecked::NoAndroidSystem)];
        }
        faults.extend(self.missing(&absent).into_iter().chain(self.versions()));
        let users = text::unique(self.closure.undefined.iter().map(|symbol| &symbol.user));
        faults.extend(users.into_iter().map(|file| self.undefined(file)));
        faults
    }
}
