//! A fault, as its source states it: what is wrong, whose it is, and which step it blocks. It has
//! no severity yet.

use super::{
    Confidence, Evidence, Fix, Form, Gap, Kind, ServicePlace, Severity, Source, StageName, Subject,
    Symptom, printable_lines,
};
use crate::facts::investigation::Reach;
use crate::rules::Stack;
use crate::text;

/// A driver's position among those of the facts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DriverId(pub usize);

/// Two faults with the same id are the same fault, however they are worded and on whichever system.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FaultId {
    pub kind: &'static Kind,
    pub stack: Option<String>,
    pub culprits: Vec<Subject>,
}

/// Whose fault it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Party {
    System,
    Driver(DriverId),
    /// The user's own program.
    Program,
}

/// How much a fault keeps from the step that it blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// One device of its driver.
    Device,
    /// Its driver's GPU. What is lacking comes from the machine: a node, a module, a variable.
    Gpu,
    /// Its whole party.
    Party,
    /// Every driver and program, as a crash does.
    Everything,
}

/// What must get past the blocked step in the probe, for a fault to be dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disproof {
    /// The probe does not meet the same conditions.
    Nothing,
    /// Its driver, with any device. For a fault that stops everything, any driver.
    Success,
    /// A GPU of its driver. A CPU device says nothing of it.
    Gpu,
    /// Every device of its driver.
    AllDevices,
}

/// A kind of device that `--require` or the program needs.
#[derive(Clone, Debug, Default)]
pub struct Demand {
    /// The installed drivers that could offer one.
    pub drivers: Vec<DriverId>,
    /// A chip without OpenCL explains its absence.
    pub is_for_gpu: bool,
    /// No device works at all, so the errors are the cause already.
    pub has_no_device: bool,
}

/// How a `[[problem]]` rule ties its fault to the others.
#[derive(Clone, Debug, Default)]
pub struct RuleLinks {
    /// One of these must be there, with no known cause.
    pub after: Vec<&'static Kind>,
    pub replaces: Vec<&'static Kind>,
    /// It is only listed among the possible causes of the fault that it comes after.
    pub is_possible: bool,
}

/// What a failure of the probe adds to the fault that predicted it.
#[derive(Clone, Debug, Default)]
pub struct Confirmation {
    pub evidence: Vec<Evidence>,
    /// Switches the driver off, where it takes the others down.
    pub way_around: Option<Fix>,
}

/// What a fault rests on. This decides how it is linked to the others.
#[derive(Clone, Debug)]
pub enum Basis {
    /// Files, settings or hardware show it.
    Predicted,
    /// The probe met it. It becomes evidence, if a check has predicted it.
    Probed(Box<Confirmation>),
    /// The watched program showed it. It becomes evidence, if another fault explains it.
    Watched,
    /// A program reports it in a paste. It is shown beneath its cause.
    Pasted,
    Rule(RuleLinks),
    /// A device is wanted, and none works. The faults that keep it away become errors.
    Demand(Demand),
    /// Something failed, or nothing is known. It stands only if no error explains it.
    LastResort,
    /// cldoctor printed it elsewhere, and its output was pasted.
    Repeated,
}

#[derive(Clone, Debug)]
pub struct Fault {
    pub kind: &'static Kind,
    /// The id of the vendor's stack, where the fault is tied to one.
    pub stack: Option<String>,
    /// What is at fault: the subject, unless the catalog knows better, as for a library that a
    /// driver lacks.
    pub culprits: Vec<Subject>,

    pub party: Party,
    /// The first step that it keeps the party from. Nothing if it is only worth knowing.
    pub blocks: Option<Reach>,
    pub scope: Scope,
    pub disproof: Disproof,
    pub basis: Basis,
    /// The ids of the stacks that it may be about. With none, it may be about any.
    pub vendors: Vec<String>,
    /// For a faulty `.icd` file: the unregistered driver that it was meant to name.
    pub meant: Option<DriverId>,
    /// Grading makes it no graver than this, unless it keeps a wanted device away.
    pub ceiling: Severity,
    /// The fault that explains it. Linking sets it.
    pub cause: Option<FaultId>,
    /// It keeps away a device that is wanted. Linking sets it.
    pub blocks_demand: bool,

    pub subject: Subject,
    pub summary: String,
    pub confidence: Confidence,
    /// What programs print because of it.
    pub symptom: Option<Symptom>,
    pub evidence: Vec<Evidence>,
    /// More evidence, for the case that nothing explains it.
    pub if_unexplained: Vec<Evidence>,
    /// Alternatives, best first.
    pub fixes: Vec<Fix>,
    /// Under `--compose`.
    pub service: Option<ServicePlace>,

    /// The probe failed, and this does not say for certain why.
    pub is_open: bool,
    /// It is a fault only if its fix would help.
    pub rests_on_fix: bool,
    /// It happened to root, so no lack of permission explains it.
    pub is_of_root: bool,
    /// It gives the reason for a "not checked" or "not run" of the checklist.
    pub is_in_checklist: bool,
    /// For something that was skipped: how it could change the answer.
    pub gap: Option<Gap>,
}

/// Each of these starts a fault: certain, possibly an error, and blocking nothing, until it is told
/// otherwise.
impl Kind {
    pub fn about(&'static self, subject: Subject, summary: impl AsRef<str>) -> Fault {
        Fault {
            kind: self,
            stack: None,
            culprits: vec![subject.clone()],
            party: if self.stage == StageName::Program {
                Party::Program
            } else {
                Party::System
            },
            blocks: None,
            scope: Scope::Party,
            disproof: Disproof::Nothing,
            basis: Basis::Predicted,
            vendors: Vec::new(),
            meant: None,
            ceiling: Severity::Error,
            cause: None,
            blocks_demand: false,
            subject,
            summary: text::printable(summary.as_ref()),
            confidence: Confidence::Certain,
            symptom: None,
            evidence: Vec::new(),
            if_unexplained: Vec::new(),
            fixes: Vec::new(),
            service: None,
            is_open: false,
            rests_on_fix: false,
            is_of_root: false,
            is_in_checklist: false,
            gap: None,
        }
    }

    pub fn about_file(&'static self, file: &str, summary: impl AsRef<str>) -> Fault {
        self.about(Subject::File(file.to_owned()), summary)
    }

    pub fn about_name(&'static self, name: &str, summary: impl AsRef<str>) -> Fault {
        self.about(Subject::Name(name.to_owned()), summary)
    }
}

/// What it blocks. A source says this, and grading follows from it.
impl Fault {
    /// No program can use any device.
    pub fn stopping_all(self) -> Self {
        Self {
            blocks: Some(Reach::Platform),
            scope: Scope::Everything,
            ..self
        }
    }

    /// The driver's own files are at fault.
    pub fn stopping(self, driver: DriverId) -> Self {
        Self {
            blocks: Some(Reach::Loaded),
            disproof: Disproof::Success,
            ..self.blaming(driver)
        }
    }

    /// The loader never gets to the driver.
    pub fn hiding(self, driver: DriverId) -> Self {
        self.stopping(driver).blocking(Reach::Registered)
    }

    /// The driver lacks what only the machine can give: a node, a module, a variable.
    pub fn stopping_gpu_of(self, driver: DriverId) -> Self {
        Self {
            blocks: Some(Reach::SoundDevice),
            scope: Scope::Gpu,
            disproof: Disproof::Gpu,
            ..self.blaming(driver)
        }
    }

    /// The user's program does not get to this step.
    pub fn stopping_program(self, step: Reach) -> Self {
        Self {
            party: Party::Program,
            ..self.blocking(step)
        }
    }

    /// Names the step, where it is not the usual one.
    pub fn blocking(self, step: Reach) -> Self {
        Self {
            blocks: Some(step),
            ..self
        }
    }

    /// Names the driver, and leaves what is blocked as it is.
    pub fn blaming(self, driver: DriverId) -> Self {
        Self {
            party: Party::Driver(driver),
            ..self
        }
    }

    pub fn disproved_by(self, disproof: Disproof) -> Self {
        Self { disproof, ..self }
    }

    pub fn based_on(self, basis: Basis) -> Self {
        Self { basis, ..self }
    }

    pub fn meant_for(self, driver: Option<DriverId>) -> Self {
        Self {
            meant: driver,
            ..self
        }
    }

    /// Sets the gravest severity that it can get by itself.
    pub fn at_most(self, ceiling: Severity) -> Self {
        Self { ceiling, ..self }
    }
}

/// Questions.
impl Fault {
    pub fn id(&self) -> FaultId {
        FaultId {
            kind: self.kind,
            stack: self.stack.clone(),
            culprits: self.culprits.clone(),
        }
    }

    pub fn driver(&self) -> Option<DriverId> {
        match self.party {
            Party::Driver(id) => Some(id),
            Party::System | Party::Program => None,
        }
    }

    /// Its driver, if it stops that driver or its GPU, and no other.
    pub fn stopped_driver(&self) -> Option<DriverId> {
        self.blocks?;
        self.driver()
            .filter(|_| matches!(self.scope, Scope::Party | Scope::Gpu))
    }

    /// Its driver, unless the fault is only worth knowing.
    pub fn hindered_driver(&self) -> Option<DriverId> {
        self.driver()
            .filter(|_| self.blocks.is_some() || self.may_be_error())
    }

    pub fn stops_all(&self) -> bool {
        self.scope == Scope::Everything
    }

    pub fn may_be_error(&self) -> bool {
        self.ceiling == Severity::Error
    }

    /// A check or the probe found it, so another run of them can show that it is gone.
    pub fn is_checked(&self) -> bool {
        matches!(self.basis, Basis::Predicted | Basis::Probed(_))
    }

    /// Whether both may be about the same vendor's driver.
    pub fn may_share_vendor(&self, other: &Self) -> bool {
        self.vendors.is_empty() || other.vendors.is_empty() || self.shares_vendor(other)
    }

    pub fn shares_vendor(&self, other: &Self) -> bool {
        self.vendors
            .iter()
            .any(|vendor| other.vendors.contains(vendor))
    }

    /// Its line of the checklist.
    pub fn stage(&self) -> StageName {
        if self.party == Party::Program {
            StageName::Program
        } else {
            self.kind.stage
        }
    }
}

/// Its words. Only `catalog` gives them.
impl Fault {
    pub fn likely(self) -> Self {
        Self {
            confidence: Confidence::Likely,
            ..self
        }
    }

    pub fn likely_if(self, condition: bool) -> Self {
        if condition { self.likely() } else { self }
    }

    /// Leaves all its fixes to a person.
    pub fn with_manual_fixes(self) -> Self {
        Self {
            fixes: self.fixes.into_iter().map(Fix::into_manual).collect(),
            ..self
        }
    }

    pub fn symptom(self, symptom: Symptom) -> Self {
        Self {
            symptom: Some(symptom),
            ..self
        }
    }

    pub fn of_stack(mut self, stack: &Stack) -> Self {
        self.stack = Some(stack.id.to_string());
        self.vendors.push(stack.id.to_string());
        self
    }

    pub fn culprits(self, culprits: impl IntoIterator<Item = Subject>) -> Self {
        Self {
            culprits: culprits.into_iter().collect(),
            ..self
        }
    }

    /// Nothing is added for no text.
    pub fn showing<L: AsRef<str>>(
        mut self,
        form: Form,
        source: Source,
        lines: impl IntoIterator<Item = L>,
    ) -> Self {
        let text = printable_lines(lines);
        if !text.is_empty() {
            self.evidence.push(Evidence { source, text, form });
        }
        self
    }

    /// A statement, and where it was read.
    pub fn evidence(self, source: Source, statement: impl AsRef<str>) -> Self {
        self.showing(Form::Statement, source, [statement])
    }

    /// One piece of evidence for each statement, if there is any.
    pub fn statements<S: AsRef<str>>(
        mut self,
        source: Source,
        statements: impl IntoIterator<Item = S>,
    ) -> Self {
        for statement in statements {
            self = self.evidence(source.clone(), statement);
        }
        self
    }

    pub fn quote<L: AsRef<str>>(self, source: Source, lines: impl IntoIterator<Item = L>) -> Self {
        self.showing(Form::Quote, source, lines)
    }

    /// The evidence that `add` gives is shown only if nothing explains the fault.
    pub fn unless_explained(self, add: impl FnOnce(Self) -> Self) -> Self {
        let own = self.evidence.len();
        let mut fault = add(self);
        fault.if_unexplained.extend(fault.evidence.drain(own..));
        fault
    }

    pub fn fix(self, fix: Fix) -> Self {
        self.fixes([fix])
    }

    /// A fix that can only be described.
    pub fn advice(self, description: impl AsRef<str>) -> Self {
        self.fix(Fix::advice(description))
    }

    pub fn fixes(mut self, fixes: impl IntoIterator<Item = Fix>) -> Self {
        self.fixes.extend(fixes);
        self
    }
}
