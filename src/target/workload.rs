//! The processes of a container. Its first is often only an init or an entrypoint, with another
//! user and other variables than the program that needs OpenCL.

use super::Target;
use super::user::{Credentials, status_field};
use crate::{path, text};

const MAX_PROCESSES: usize = 2000;

#[derive(Clone, Debug)]
pub struct Member {
    pub pid: u32,
    pub name: String,
    pub user: Credentials,
    parent: u32,
}

/// The files of `/proc/PID/maps`, each with the lowest address that it has.
pub fn mapped_files(maps: &str) -> Vec<(String, u64)> {
    let mut files: Vec<(String, u64)> = Vec::new();
    for line in maps.lines() {
        let start = line
            .split('-')
            .next()
            .and_then(|start| u64::from_str_radix(start, 16).ok());
        if let Some(at) = line.find('/')
            && let Some(start) = start
            && files.iter().rev().all(|(known, _)| *known != line[at..])
        {
            files.push((line[at..].to_owned(), start));
        }
    }
    files
}

impl Target {
    fn process_text(&self, process: &str, name: &str) -> Option<String> {
        // A process may end at any moment.
        self.ignoring_unread(|| {
            self.read(
                &format!("/proc/{process}/{name}"),
                super::MAX_PROCESS_FILE_BYTES,
            )
            .ok()
        })
        .map(|bytes| text::from_bytes(&bytes))
    }

    fn member_of(&self, own: &str, id: Option<&str>, pid: &str) -> Option<Member> {
        let number = pid.parse().ok()?;
        self.process_text(pid, "cgroup")
            .filter(|cgroup| *cgroup == own || id.is_some_and(|id| cgroup.contains(id)))?;
        let status = self.process_text(pid, "status")?;
        let field = |key: &str| status_field(&status, key);
        // The engine's own helpers have the same id in the name of their cgroup.
        let name = field("Name:")
            .filter(|name| *name != "conmon" && !name.starts_with("runc:"))?
            .to_owned();
        let user = Credentials::from_status(&status)?;
        let parent = field("PPid:")?.parse().ok()?;
        if !field("State:")?.starts_with('Z') {
            Some(Member {
                pid: number,
                name,
                user,
                parent,
            })
        } else {
            None
        }
    }

    /// The living processes in the cgroup of `process`, or below it.
    pub fn processes_beside(&self, process: &str) -> Vec<Member> {
        let Some(own) = self.process_text(process, "cgroup") else {
            return Vec::new();
        };
        let id = super::engine::id_in_cgroup(&own);

        let mut members: Vec<Member> = self
            .ignoring_unread(|| self.names("/proc"))
            .iter()
            .filter_map(|pid| self.member_of(&own, id, pid))
            .take(MAX_PROCESSES)
            .collect();
        members.sort_by_key(|member| member.pid);
        members
    }

    /// The process that has OpenCL loaded, else the one that the first process has handed the work
    /// to.
    pub(super) fn workload_of(&self, first: u32) -> u32 {
        let members = self.processes_beside(&first.to_string());
        let find = |pid: u32| members.iter().find(|member| member.pid == pid);
        let rank = |member: &&Member| {
            let files = mapped_files(
                &self
                    .process_text(&member.pid.to_string(), "maps")
                    .unwrap_or_default(),
            );
            let has_opencl = files
                .iter()
                .any(|(file, _)| path::name(file).contains("OpenCL"));
            let mut line = std::iter::successors(Some(*member), |child| find(child.parent))
                .take(members.len());
            // What `exec` has started is no child of the first process.
            let depth = line.position(|ancestor| ancestor.pid == first);
            let has_changed_user =
                find(first).is_some_and(|first| !first.user.has_ids_of(&member.user));
            (
                has_opencl,
                depth.is_some(),
                has_changed_user,
                depth,
                std::cmp::Reverse(member.pid),
            )
        };
        members
            .iter()
            .max_by_key(rank)
            .map_or(first, |member| member.pid)
    }
}
