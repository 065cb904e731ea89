//! The answer of `cldoctor devices`. Its fields are those of the JSON output.

use schemars::JsonSchema;
use serde::Serialize;

use super::SCHEMA_VERSION;
use crate::probe::DeviceInfo;

#[derive(Serialize, JsonSchema)]
pub struct DeviceRow {
    pub platform: String,
    pub platform_number: Option<usize>,
    pub driver: Option<String>,
    pub release: Option<String>,
    /// No test program ran, and the driver's files promise this device.
    pub predicted: bool,
    /// It is listed, but the test program failed on it. No program is said to use it.
    pub fails: bool,
    pub notable_extensions: Vec<String>,
    #[serde(flatten)]
    pub info: DeviceInfo,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Outlook {
    /// It accepts a GPU or an accelerator.
    Yes,
    /// The same, but a need could not be checked.
    Maybe,
    /// It accepts a CPU device, and there is no other.
    Cpu,
    No,
}

#[derive(Serialize, JsonSchema)]
pub struct ProgramRow {
    pub id: String,
    pub name: String,
    pub outlook: Outlook,
    /// A "no" that is not certain.
    pub likely: bool,
    pub device: Option<String>,
    /// For a "no", what is lacking. Otherwise, what could not be checked.
    pub needs: Vec<String>,
    /// What makes the program ask for OpenCL at all.
    pub enable: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Survey {
    schema_version: u32,
    pub system: String,
    /// As many as the diagnosis has.
    pub errors: usize,
    pub devices: Vec<DeviceRow>,
    pub programs: Vec<ProgramRow>,
}

impl Survey {
    pub fn has_sound_device(&self) -> bool {
        self.devices.iter().any(|device| !device.fails)
    }

    pub fn new(
        system: &str,
        errors: usize,
        devices: Vec<DeviceRow>,
        programs: Vec<ProgramRow>,
    ) -> Self {
        Self {
            schema_version: SCHEMA_VERSION,
            system: system.to_owned(),
            errors,
            devices,
            programs,
        }
    }
}
