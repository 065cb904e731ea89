//! What is asked of one caller, and what is learnt from it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::device::{DeviceInfo, DeviceType};
use crate::linker::Binding;

pub struct Request {
    pub loader: String,
    pub first: Vec<String>,
    pub binding: Binding,
    pub task: Task,
}

pub enum Task {
    /// Go through the loader, as a program does, starting at `resume`.
    Survey {
        drivers: Vec<String>,
        kernels: Kernels,
        resume: Position,
    },
    /// Open one driver as the loader would, with no other beside it.
    Alone { driver: String },
}

/// The devices on which a kernel is built and run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kernels {
    None,
    All,
    OnCpus,
    NotOnCpus,
}

impl Kernels {
    pub fn include(self, device: &DeviceInfo) -> bool {
        let is_cpu = device.device_type == DeviceType::Cpu;
        match self {
            Self::None => false,
            Self::All => true,
            Self::OnCpus => is_cpu,
            Self::NotOnCpus => !is_cpu,
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub platform: usize,
    pub device: usize,
}

pub enum Event {
    /// The loader, or the lone driver, could not be used.
    Refused(Refusal),
    Discovered {
        status: i32,
    },
    Platform {
        index: usize,
        drivers: Vec<String>,
    },
    PlatformInfo {
        name: String,
        vendor: String,
        version: String,
    },
    DevicesFailed {
        status: i32,
    },
    Device,
    DeviceInfo(Box<DeviceInfo>),
    Kernel(KernelResult),
    /// The lone driver follows version 2 of `cl_khr_icd`, and has no dispatch table for an older
    /// loader.
    NeedsIcd2,
}

/// The loader's tests of a driver, in its order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Refusal {
    CannotLoad {
        dlerror: String,
    },
    LacksFunction {
        name: String,
    },
    NoPlatform {
        status: i32,
    },
    /// ocl-icd wants these; the Khronos loader does not ask.
    LacksIcdExtension,
    HidesPlatformInfo,
    LacksIcdSuffix,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum KernelResult {
    #[default]
    NotRun,
    Passed,
    /// The embedded profile lets a device take only prebuilt kernels.
    NoCompiler,
    CallFailed {
        call: String,
        status: i32,
        build_log: String,
    },
    WrongResult {
        index: usize,
        expected: u32,
        found: u32,
    },
}
