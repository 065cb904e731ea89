//! The whole answer: the stages, the findings in their order, and the verdict that follows from
//! them. The verdict is worked out here, so that no command has its own idea of it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Finding, Gap, Severity, printable_lines};
use crate::facts::run::Exit;
use crate::probe::DeviceType;
use crate::text;

/// In the order in which one fault leads to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum StageName {
    Hardware,
    Loader,
    Driver,
    Device,
    Kernel,
    Program,
    Compiler,
    Headers,
    Library,
    PkgConfig,
    Service,
}

impl StageName {
    pub fn label(self) -> &'static str {
        match self {
            Self::Hardware => "Hardware",
            Self::Loader => "Loader",
            Self::Driver => "Driver",
            Self::Device => "Device file",
            Self::Kernel => "Test program",
            Self::Program => "Your program",
            Self::Compiler => "Compiler",
            Self::Headers => "Headers",
            Self::Library => "Library",
            Self::PkgConfig => "pkg-config",
            Self::Service => "Service",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Working,
    Degraded,
    Broken,
    Unverified,
}

impl Verdict {
    /// A kernel ran on some device.
    pub fn works(self) -> bool {
        matches!(self, Self::Working | Self::Degraded)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    Passed,
    Failed,
    NotChecked,
}

/// How a stage looks to a reader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    Good,
    /// No error, but nothing to be glad of, such as "no known GPU".
    Caution,
    Bad,
    Unknown,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Stage {
    pub name: StageName,
    pub status: Status,
    /// One line an item.
    pub detail: String,
    #[serde(skip)]
    pub mark: Mark,
}

impl Stage {
    pub fn new<L: AsRef<str>>(
        name: StageName,
        status: Status,
        lines: impl IntoIterator<Item = L>,
    ) -> Self {
        let mark = match status {
            Status::Passed => Mark::Good,
            Status::Failed => Mark::Bad,
            Status::NotChecked => Mark::Unknown,
        };
        Self {
            name,
            status,
            detail: printable_lines(lines),
            mark,
        }
    }

    /// For a stage whose only errors are ignored. Its status still says what was seen.
    pub fn ignored_if(self, is_ignored: bool) -> Self {
        if !is_ignored {
            return self;
        }
        Self {
            mark: Mark::Caution,
            detail: format!("{} (ignored)", self.detail),
            ..self
        }
    }

    pub fn caution_if(self, is_poor: bool) -> Self {
        if is_poor && self.mark != Mark::Bad {
            Self {
                mark: Mark::Caution,
                ..self
            }
        } else {
            self
        }
    }
}

/// What was examined, which decides how the verdict is worded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    System,
    Development,
    Log,
    Compose,
}

/// How the user's command ended.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct ProgramEnd {
    pub command: String,
    pub exit: Option<Exit>,
    /// cldoctor was told to end it.
    pub stopped: bool,
    /// It used or sought OpenCL.
    pub uses_opencl: bool,
    /// All its OpenCL calls were seen, so `launches` is complete.
    pub calls_watched: bool,
    pub launches: Vec<DeviceLaunches>,
    pub build_milliseconds: u64,
    /// `launches` in words, where they say something.
    #[serde(skip)]
    pub activity: Option<String>,
}

/// The kernels that the user's command launched on one device.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct DeviceLaunches {
    /// Nothing if the driver did not say.
    pub device: Option<String>,
    #[serde(rename = "type")]
    pub device_type: Option<DeviceType>,
    pub count: u64,
}

/// What makes a run a gate.
#[derive(Clone, Copy, Default)]
pub struct Demands {
    pub strict: bool,
    pub has_requirement: bool,
}

pub const SCHEMA_VERSION: u32 = 1;

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Diagnosis {
    pub schema_version: u32,
    /// The examined system, in one line.
    pub system: String,
    pub verdict: Verdict,
    /// Why no GPU is used, where kernels run only on a CPU.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_fallback: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub program: Option<ProgramEnd>,
    pub stages: Vec<Stage>,
    pub findings: Vec<Finding>,
    /// The kinds of device on which the probe's kernel ran.
    #[serde(skip)]
    pub ran_on: Vec<DeviceType>,
    /// The one that a paste shows, as it was typed.
    #[serde(skip)]
    pub failed_command: Option<String>,
    #[serde(skip)]
    pub topic: Topic,
    /// Says where a step on the target is taken.
    #[serde(skip)]
    pub on_target: &'static str,
}

impl Diagnosis {
    /// Orders the findings by severity, causes first, and otherwise keeps their order.
    /// `works` says that a kernel ran on some device.
    pub fn new(
        topic: Topic,
        system: &str,
        stages: Vec<Stage>,
        mut findings: Vec<Finding>,
        works: bool,
    ) -> Self {
        findings.sort_by_key(|finding| (finding.severity, finding.cause.is_some()));
        let verdict = match (findings.iter().any(|finding| finding.is_error()), works) {
            (false, true) => Verdict::Working,
            (true, true) => Verdict::Degraded,
            (true, false) => Verdict::Broken,
            (false, false) => Verdict::Unverified,
        };
        let system = text::printable(system);
        Self {
            schema_version: SCHEMA_VERSION,
            system,
            verdict,
            cpu_fallback: None,
            program: None,
            stages,
            findings,
            ran_on: Vec::new(),
            failed_command: None,
            topic,
            on_target: "as root",
        }
    }

    /// A kernel ran on some device.
    pub fn works(&self) -> bool {
        self.verdict.works()
    }

    /// The findings that `--ignore` has made notes of.
    pub fn ignored(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| finding.is_ignored())
    }

    /// The errors and warnings.
    pub fn faults(&self) -> impl Iterator<Item = &Finding> {
        self.findings
            .iter()
            .filter(|finding| finding.severity != Severity::Note)
    }

    pub fn count(&self, severity: Severity) -> usize {
        self.findings
            .iter()
            .filter(|finding| finding.severity == severity)
            .count()
    }

    fn is_open_gap(&self, is_gate: bool, demands: Demands, finding: &Finding) -> bool {
        match finding.gap {
            Some(Gap::Unread) => is_gate && !self.fails(demands.strict) && !self.works(),
            Some(Gap::MayHideFault) => is_gate && !self.fails(demands.strict),
            Some(Gap::MayMislead) => is_gate,
            Some(Gap::LeavesNothing) => true,
            None => false,
        }
    }

    /// What was skipped and could change the answer. If there is any, the exit status is 2.
    pub fn open_gaps(&self, demands: Demands) -> Vec<&Finding> {
        let is_gate = demands.strict || demands.has_requirement;

        self.findings
            .iter()
            .filter(|finding| self.is_open_gap(is_gate, demands, finding))
            .collect()
    }

    /// Whether the exit status is 1.
    pub fn fails(&self, strict: bool) -> bool {
        self.count(Severity::Error) > 0 || strict && self.count(Severity::Warning) > 0
    }
}
