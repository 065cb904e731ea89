//! Reads the users of a container's processes.

use crate::facts::confinement::Runtime;
use crate::facts::system::User;
use crate::facts::workload::{Worker, Workload};
use crate::target::user::Accounts;
use crate::target::{Member, Target, WayIn};

const MAX_IDENTITIES: usize = 16;

impl Workload {
    pub fn gather(target: &Target, runtime: Option<Runtime>) -> Self {
        let members = match (target.kind.way_in(), target.guests_host().zip(target.pid)) {
            (WayIn::Engine, Some((host, pid))) => host.processes_beside(&pid.to_string()),
            (WayIn::AlreadyIn, _) if runtime.is_some_and(Runtime::uses_dockerfile) => {
                target.processes_beside("self")
            }
            _ => return Self::default(),
        };
        let accounts = Accounts::read(target);
        let mut workload = Self::default();
        for Member {
            pid, name, user, ..
        } in members
        {
            let mut known = target
                .user
                .iter()
                .chain(workload.others.iter().map(|other| &other.user.credentials));
            let is_new = !known.any(|known| known.has_ids_of(&user));
            let worker = Worker {
                pid,
                name,
                user: User::with(user, &accounts, target),
            };
            if Some(pid) == target.pid {
                workload.judged = Some(worker);
            } else if is_new && workload.others.len() < MAX_IDENTITIES {
                workload.others.push(worker);
            }
        }
        workload
    }
}
