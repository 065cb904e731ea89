//! What `passthrough` prints as JSON.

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
