//! What `passthrough` prints as JSON. It has types of its own, so that the promised names are
//! listed in `formats/`.

use schemars::JsonSchema;
use serde::Serialize;

use crate::tree::DeviceNumber;

#[derive(Serialize, JsonSchema)]
pub struct PassedNode {
    pub number: Option<DeviceNumber>,
    pub path: String,
}

#[derive(Serialize, JsonSchema)]
pub struct Passed {
    pub devices: Vec<PassedNode>,
    pub groups: Vec<u32>,
    pub schema_version: u32,
    pub text: String,
}
