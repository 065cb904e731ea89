//! The fixes that give the examined container or service a `Grant`, by whatever starts it.

use super::Advisor;
use super::grant::{Grant, access_list};
use crate::facts::confinement::Confinement;
use crate::facts::confinement::{DeviceCgroup, Runtime};
use crate::finding::{Fix, Place, Step, Work};
use crate::rules::Stack;
use crate::text::shell_word;

fn name_or(confinement: Option<&Confinement>, unknown: &str) -> String {
    confinement
        .and_then(|confinement| confinement.name.as_deref())
        .map_or(unknown.to_owned(), shell_word)
}

fn config_fix(description: &str, lines: Vec<String>) -> Fix {
    Fix::manual(description, [Step::config(Place::Launch, lines)])
}

fn launch_fix(description: String, work: Work) -> Fix {
    Fix::manual(
        description,
        [Step {
            place: Place::Launch,
            work,
        }],
    )
}

impl Advisor<'_> {
    fn is_flatpak_dri(&self, node: &str) -> bool {
        let mut rules = self.rules.stacks.iter().flat_map(|stack| &stack.nodes);
        node.starts_with("/dev/dri/") || rules.any(|rule| rule.flatpak_dri && rule.names(node))
    }

    /// A rootless engine maps its one user first, and the other ids after it.
    pub(super) fn is_rootless(&self) -> bool {
        let Some(facts) = self.facts else {
            return false;
        };
        facts.launch.as_ref().map_or(
            facts
                .confinement
                .mapped_users
                .iter()
                .any(|(_, count)| *count == 1),
            |launch| launch.rootless,
        )
    }

    fn for_engine(&self, wanted: &Grant) -> Vec<Fix> {
        let launch = self.facts.and_then(|facts| facts.launch.as_ref());
        let is_in_namespace = self.is_rootless()
            || self
                .facts
                .is_some_and(|facts| facts.confinement.user_namespace);
        let is_guessed = self
            .facts
            .is_some_and(|facts| facts.hardware.predicted_from.is_some());
        // An engine takes no cgroup rule in a user namespace, and a rule needs a number that only
        // the board knows for sure.
        let wanted = if is_in_namespace || is_guessed {
            wanted.without_rules()
        } else {
            wanted.clone()
        };
        let grant = &match launch {
            Some(launch) => wanted.clone().beyond(launch),
            None => wanted.clone(),
        };
        let engine = if self.runtime == Some(Runtime::Podman) {
            "podman"
        } else {
            "docker"
        };
        let service = launch.and_then(|launch| launch.compose_service.as_deref());
        let (flags, keys) = if grant.keeps_groups {
            ("Remove any other --group-add. ", "Remove any group_add. ")
        } else {
            ("", "")
        };

        let mut fixes = vec![
            launch_fix(
                format!("{flags}Add to `{engine} run`, and start the container again:"),
                Work::Flags(grant.flags()),
            ),
            launch_fix(
                format!("{keys}Add to the service in the Compose file:"),
                Work::Compose(grant.compose(service.unwrap_or("app"))),
            ),
        ];
        if service.is_some() {
            fixes.reverse();
        }
        match (self.on_host_first(grant), grant.flags().is_empty()) {
            (Some(first), true) => vec![first],
            (Some(first), false) => fixes
                .into_iter()
                .map(|fix| first.clone().and_then(fix))
                .collect(),
            (None, true) => {
                let why = "Its entrypoint undoes that, or the host has changed since it started. \
                    Create the container again.";
                vec![Fix::advice(format!(
                    "The container has {} already. {why}",
                    wanted.flags().join(" ")
                ))]
            }
            (None, false) => fixes,
        }
    }

    /// What the host must do before the container's flags can work.
    pub(super) fn on_host_first(&self, grant: &Grant) -> Option<Fix> {
        if grant.keeps_groups {
            return Some(Fix::advice(
                "The host's user must be in the node's group, and the runtime must be crun.",
            ));
        }
        let why = "The node's group does not exist in this user namespace. On the host, give the \
            user an ACL, and a udev rule that keeps it.";
        let commands = grant
            .access_lists
            .iter()
            .flat_map(|(node, uid)| access_list(node, *uid));
        Some(Fix::manual(
            why,
            commands.map(|command| Step::command(Place::Host, command)),
        ))
        .filter(Fix::has_steps)
    }

    /// How to hand a driver to a container, where nodes are not enough.
    pub fn container_advice(&self, stack: &Stack) -> Option<Fix> {
        if self.uses_dockerfile() {
            stack.container_advice.as_ref().map(Fix::advice)
        } else {
            None
        }
    }

    /// Alternatives that each give the container or service `grant`. None on a plain host.
    pub fn launch(&self, grant: &Grant) -> Vec<Fix> {
        let confinement = self.facts.map(|facts| &facts.confinement);

        let has_nodes = grant.all_nodes().next().is_some();
        vec![match self.runtime {
            Some(Runtime::Docker | Runtime::Podman | Runtime::Other) => {
                return self.for_engine(grant);
            }
            Some(Runtime::Balena) => {
                let lines = grant.without_rules().compose("main").lines();
                config_fix(
                    "Add to the service in docker-compose.yml (balena drops cgroup rules):",
                    lines,
                )
            }
            Some(Runtime::Kubernetes) => config_fix("Add to the pod:", grant.kubernetes()),
            Some(Runtime::Systemd) | None if !self.is_from_paste() => {
                return Vec::from_iter(self.grant_to_units(grant));
            }
            Some(Runtime::Systemd) => config_fix(
                "Add a drop-in with `systemctl edit UNIT`, and restart the service:",
                grant.systemd(),
            ),
            Some(Runtime::Lxc) if has_nodes => {
                let is_v1 = confinement.is_some_and(|confinement| {
                    matches!(confinement.cgroup, DeviceCgroup::V1 { .. })
                });
                let lines = grant.lxc(if is_v1 { "cgroup" } else { "cgroup2" });
                config_fix(
                    "Add to the container's configuration (with LXD or Incus, add a unix-char \
                    device instead):",
                    lines,
                )
            }
            Some(Runtime::Flatpak) if has_nodes => {
                let is_dri = grant.all_nodes().all(|(node, _)| self.is_flatpak_dri(node));
                let devices = if is_dri { "dri" } else { "all" };
                let command = format!(
                    "flatpak override --user --device={devices} {}",
                    name_or(confinement, "APP")
                );
                config_fix(
                    "Give the application the device, on the host:",
                    vec![command],
                )
            }
            Some(Runtime::Snap) if has_nodes => {
                let command = format!("snap connect {}:opengl", name_or(confinement, "SNAP"));
                config_fix(
                    "Connect the snap's opengl interface, on the host:",
                    vec![command],
                )
            }
            None if self.is_from_paste() => {
                let how = "If it runs in a container, add to `docker run` or `podman run`:";
                Fix::manual(
                    how,
                    [Step {
                        place: Place::Launch,
                        work: Work::Flags(grant.flags()),
                    }],
                )
            }
            _ => return Vec::new(),
        }]
    }
}
