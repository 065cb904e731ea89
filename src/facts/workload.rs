//! Who else runs in the container. An entrypoint may give its program another user than `exec` or a
//! health check gets.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::system::User;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Worker {
    pub pid: u32,
    pub name: String,
    pub user: User,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Workload {
    /// The process whose user and variables the other facts have.
    pub judged: Option<Worker>,
    /// One process for each other user and set of groups.
    pub others: Vec<Worker>,
}

impl Workload {
    pub fn is_empty(&self) -> bool {
        self.judged.is_none() && self.others.is_empty()
    }
}
