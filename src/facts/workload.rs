//! Who else runs in the container. An entrypoint may give its program another user than `exec` or a health check gets.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::confinement::Runtime;
use super::system::User;
use crate::examined::user::Accounts;
use crate::examined::{Member, Target, WayIn};

const MAX_IDENTITIES: usize = 16;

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
    pub fn gather(target: &Target, runtime: Option<Runtime>) -> Self {
        let members = match (target.kind.way_in(), target.guests_host().zip(target.pid)) {
            (WayIn::Engine, Some((host, pid))) => host.processes_beside(&pid.to_string()),
            (WayIn::AlreadyIn, _) if runtime.is_some_and(Runtime::uses_dockerfile) => target.processes_beside("self"),
            _ => return Self::default(),
        };
        let (accounts, mut workload) = (Accounts::read(target), Self::default());
        for Member { pid, name, user, .. } in members {
            let mut known = target.user.iter().chain(workload.others.iter().map(|other| &other.user.credentials));
            let is_new = !known.any(|known| known.has_ids_of(&user));
            let worker = Worker { pid, name, user: User::with(user, &accounts, target) };
            if Some(pid) == target.pid {
                workload.judged = Some(worker);
            } else if is_new && workload.others.len() < MAX_IDENTITIES {
                workload.others.push(worker);
            }
        }
        workload
    }

    pub fn is_empty(&self) -> bool {
        self.judged.is_none() && self.others.is_empty()
    }
}
