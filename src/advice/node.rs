//! The least that lets a user open a device node, and which groups may be granted for that. A
//! careless fix here would give the user far more than a GPU.

use super::Advisor;
use super::grant::Grant;
use crate::facts::Facts;
use crate::facts::confinement::{DeviceCgroup, Runtime};
use crate::facts::nodes::NodeFile;
use crate::facts::system::User;
use crate::facts::udev::UdevRule;
use crate::finding::{Action, Fix, Occupant, Place, Step};
use crate::path;
use crate::rules::Stack;
use crate::target::user::{Credentials, Ownership, READ, UNMAPPED_ID, WRITE};
use crate::text::{self, shell_word};

/// Joining one of these gives far more than a GPU.
pub const POWERFUL_GROUPS: [&str; 9] = [
    "root", "disk", "kmem", "shadow", "sudo", "wheel", "adm", "docker", "sys",
];

/// Groups that packages make for their own files. Their numbers differ between systems, so a
/// host's GPU group often has one of these names in a container.
const OTHER_GROUPS: [&str; 17] = [
    "ssl-cert",
    "_ssh",
    "ssh",
    "crontab",
    "messagebus",
    "postdrop",
    "postfix",
    "syslog",
    "input",
    "kvm",
    "sgx",
    "netdev",
    "lxd",
    "libvirt",
    "tss",
    "uuidd",
    "systemd-*",
];

pub fn is_for_other_use(group: &str) -> bool {
    let mut patterns = OTHER_GROUPS.iter();
    patterns.any(|pattern| text::glob_matches(pattern, group))
}

/// Whether membership of the node's own group would let the user in.
pub fn group_suffices(user: &Credentials, node: &Ownership) -> bool {
    user.with_group(node.gid).may(READ | WRITE, node)
}

/// A node's own group. A paste shows its name or its number, seldom both.
#[derive(Clone, Copy)]
pub struct NodeGroup<'g> {
    pub name: Option<&'g str>,
    pub gid: Option<u32>,
    /// Its members could open the node.
    pub suffices: bool,
}

impl NodeGroup<'_> {
    /// On a host a group opens every file that has it. In a container it opens only what was passed
    /// in.
    fn is_safe_on_host(self) -> bool {
        self.gid != Some(0)
            && !self
                .name
                .is_some_and(|name| POWERFUL_GROUPS.contains(&name) || is_for_other_use(name))
    }
}

/// A node whose mode refuses a user.
pub struct Refusal<'r> {
    pub node: &'r str,
    /// The group that the rules give such nodes to.
    pub usual_group: Option<&'r str>,
    /// Nothing if a paste does not list the node.
    pub group: Option<NodeGroup<'r>>,
    pub user_name: Option<&'r str>,
    /// Nothing for a paste.
    pub user: Option<&'r User>,
    /// The rules that shut the group out.
    pub udev_rules: &'r [UdevRule],
}

impl Refusal<'_> {
    fn usual_group(&self) -> &str {
        self.usual_group.unwrap_or("video")
    }

    /// A udev rule for later boots, and the same change made now.
    fn give_to_usual_group(&self) -> [Action; 2] {
        let name = path::name(self.node);
        let group = self.usual_group();
        // The first rule that says `:=` wins over all others.
        let rank = if self.udev_rules.iter().any(UdevRule::is_final) {
            "00"
        } else {
            "99"
        };
        let file = format!("/etc/udev/rules.d/{rank}-cldoctor-{name}.rules");
        let line = format!("KERNEL==\"{name}\", GROUP:=\"{group}\", MODE:=\"0660\"");
        let give = Action::GiveToGroup {
            node: self.node.to_owned(),
            group: group.to_owned(),
        };
        [
            Action::WriteLine {
                file,
                line,
                over: Occupant::Nothing,
            },
            give,
        ]
    }

    /// The flag for a group whose number only the host knows.
    fn flag_by_stat(&self) -> Step {
        Step::flag(format!(
            "--group-add \"$(stat -c %g {})\"",
            shell_word(self.node)
        ))
    }
}

fn has_unread_cgroup(facts: &Facts) -> bool {
    matches!(facts.confinement.cgroup, DeviceCgroup::V2) && facts.launch.is_none()
}

fn is_in_group_at_login(user: &User, gid: u32) -> bool {
    user.groups_at_login.contains(&gid) || user.credentials.gid == gid
}

impl Advisor<'_> {
    fn on_host(&self, refusal: &Refusal) -> Fix {
        let busybox = self.facts.is_some_and(|facts| !facts.system.has_usermod);
        let own = refusal
            .group
            .filter(|group| group.suffices && group.is_safe_on_host() && group.name.is_some());
        let group = own
            .and_then(|own| own.name)
            .unwrap_or(refusal.usual_group())
            .to_owned();
        let gid = own.map_or_else(
            || self.facts?.nodes.groups.get(&group).copied(),
            |own| own.gid,
        );

        let is_listed = refusal
            .user
            .zip(gid)
            .is_some_and(|(user, gid)| is_in_group_at_login(user, gid));
        let mut actions = Vec::new();
        let description = if refusal.group.is_none() {
            format!("Add the user to the node's group, which is usually {group}.")
        } else if own.is_none() {
            if gid.is_none() {
                actions.push(Action::CreateGroup {
                    group: group.clone(),
                    busybox,
                });
            }
            actions.extend(refusal.give_to_usual_group());
            let files = text::unique(refusal.udev_rules.iter().map(|rule| rule.file.as_str()));
            let overrides = if files.is_empty() {
                String::new()
            } else {
                format!(" This overrides {}.", text::and_list(files))
            };
            format!(
                "Give the node to the group {group}, and add a udev rule for that. The user must \
                be in that group.{overrides}"
            )
        } else if is_listed {
            format!("The user is in the group {group} already, but this session began before that.")
        } else {
            format!("Add the user to the group {group}.")
        };
        let place = self.kernel_place();
        let mut steps: Vec<Step> = actions
            .into_iter()
            .map(|action| Step::from(action).at(place))
            .collect();
        if let Some(user) = refusal.user_name
            && !is_listed
        {
            steps.push(
                Step::from(Action::JoinGroup {
                    user: user.to_owned(),
                    group,
                    busybox,
                })
                .at(place),
            );
        } else if self.is_from_paste() {
            steps.push(Step::command(
                place,
                format!(
                    "usermod -aG {} \"${{SUDO_USER:-$USER}}\"",
                    shell_word(&group)
                ),
            ));
        }
        if !refusal
            .user
            .zip(gid)
            .is_some_and(|(user, gid)| user.credentials.is_in(gid))
        {
            steps.push(
                match self
                    .facts
                    .and_then(|facts| facts.confinement.service.manager)
                {
                    // A user's services get the groups that their manager had when it started.
                    Some(uid) => Step::command(
                        Place::Environment,
                        format!(
                            "sudo systemctl restart user@{uid}.service   # this ends the user's \
                        services"
                        ),
                    ),
                    None => Step::words(
                        Place::Environment,
                        "Log out and in again, or restart the service, so that the group applies.",
                    ),
                },
            );
        }
        // The name goes into a udev rule, where other characters are patterns or syntax.
        let is_plain = path::name(refusal.node)
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        Fix::proposed(description, steps).manual_unless(is_plain)
    }

    /// From inside, a refusal by mode keeps the kernel from giving the cgroup's answer for a node
    /// that is only mounted in.
    pub fn may_hide_cgroup(&self, file: &NodeFile) -> bool {
        let is_limited = self.uses_dockerfile()
            && self
                .facts
                .is_some_and(|facts| !facts.confinement.user_namespace);
        is_limited
            && self.facts.is_some_and(has_unread_cgroup)
            && file.one_way_access.is_none()
            && file.is_mounted_in
    }

    /// Adds what the user will need to open a node once it is passed. `on_host` is unknown from
    /// inside.
    pub fn admit(&self, grant: &mut Grant, stack: &Stack, node: &str, on_host: Option<&Ownership>) {
        let Some((facts, user)) = self
            .facts
            .and_then(|facts| Some((facts, facts.user.as_ref()?)))
        else {
            return;
        };
        let confinement = &facts.confinement;
        let credentials = &user.credentials;

        if on_host.is_some_and(|owner| confinement.mode_allows(credentials, owner)) {
            return;
        }
        if self.lacks_group(on_host.map_or(UNMAPPED_ID, |owner| owner.gid)) {
            self.admit_to_namespace(
                grant,
                node,
                on_host.is_none_or(|owner| group_suffices(credentials, owner)),
            );
            return;
        }
        // A user's manager cannot add a group.
        if credentials.overrides_modes || confinement.service.manager.is_some() {
            return;
        }
        match on_host {
            Some(owner) if group_suffices(credentials, owner) => grant.groups.push(owner.gid),
            Some(_) => {}
            // A service has the host's groups, so the usual one is known by its number.
            None if self.runtime == Some(Runtime::Systemd) => {
                let usual = stack
                    .nodes
                    .iter()
                    .filter_map(|rule| facts.nodes.groups.get(&**rule.group.as_ref()?));
                grant
                    .groups
                    .extend(usual.filter(|gid| !credentials.is_in(**gid)));
            }
            None => grant.groups_of.push(node.to_owned()),
        }
        grant.groups = text::unique(grant.groups.clone());
    }

    /// The program is in a user namespace in which no group is this one of the host's.
    fn lacks_group(&self, gid: u32) -> bool {
        // A service's namespace keeps the groups that it starts with.
        if self.runtime == Some(Runtime::Systemd) {
            return false;
        }
        match self.facts.map(|facts| &facts.confinement) {
            Some(confinement) if confinement.user_namespace => !confinement.maps_group(gid),
            _ => self.is_rootless(),
        }
    }

    fn admit_to_namespace(&self, grant: &mut Grant, node: &str, group_suffices: bool) {
        let has_kept = self
            .facts
            .and_then(|facts| facts.launch.as_ref())
            .is_some_and(|launch| launch.keeps_groups());
        if self.runtime == Some(Runtime::Podman)
            && self.is_rootless()
            && group_suffices
            && !has_kept
        {
            grant.keeps_groups = true;
        } else {
            grant.access_lists.push((
                node.to_owned(),
                self.facts.and_then(|facts| facts.user.as_ref()?.host_uid),
            ));
        }
    }

    fn in_container(&self, refusal: &Refusal, file: Option<&NodeFile>) -> Vec<Fix> {
        let fix = match refusal.group {
            Some(NodeGroup {
                gid: Some(gid),
                suffices: true,
                ..
            }) if self.runtime == Some(Runtime::Lxc) => {
                let user = shell_word(refusal.user_name.unwrap_or("USER"));
                let join =
                    format!("groupadd -f -g {gid} host-gpu-{gid} && usermod -aG {gid} {user}");
                Fix::command(
                    "Add the user to a group with the node's number, and log in again.",
                    Place::Target,
                    join,
                )
            }
            Some(NodeGroup {
                gid: Some(gid),
                suffices: true,
                ..
            }) => {
                let changes_user = self
                    .facts
                    .is_some_and(|facts| !facts.workload.others.is_empty());
                let keep = "If the entrypoint changes the user, it must keep this group.";
                let hidden = file
                    .filter(|file| self.may_hide_cgroup(file))
                    .map(|file| (refusal.node.to_owned(), file.number));
                let fixes = self
                    .launch(&Grant {
                        groups: vec![gid],
                        rules: Vec::from_iter(hidden),
                        ..Grant::default()
                    })
                    .into_iter();
                return fixes
                    .map(|fix| {
                        if changes_user {
                            fix.introduced_by(keep)
                        } else {
                            fix
                        }
                    })
                    .collect();
            }
            Some(NodeGroup {
                suffices: false, ..
            }) => {
                let steps = refusal
                    .give_to_usual_group()
                    .map(|action| Step::from(action).at(Place::Host));
                let give = format!(
                    "No group may use the node. Give it to the group {}",
                    refusal.usual_group()
                );
                let description =
                    format!("{give} on the host, and start the container again with that group.");
                Fix::manual(
                    description,
                    steps.into_iter().chain([refusal.flag_by_stat()]),
                )
            }
            _ => Fix::manual(
                "In a container, give it the number of the node's group on the host.",
                [refusal.flag_by_stat()],
            ),
        };
        vec![fix]
    }

    /// For a user who lacks a group that the container or the command was started with.
    fn keep_group(&self, refusal: &Refusal) -> Option<Vec<Fix>> {
        let facts = self.facts?;
        let user = &refusal.user?.credentials;
        let group = refusal.group.filter(|group| group.suffices)?;
        let gid = group.gid.filter(|gid| !user.is_in(*gid))?;
        let names_it =
            |given: &String| *given == gid.to_string() || Some(given.as_str()) == group.name;
        let has_flag = facts
            .launch
            .as_ref()
            .is_some_and(|launch| launch.group_add.iter().any(names_it));
        let launcher = facts.run.as_ref().and_then(|run| run.launcher.as_ref());
        let others = facts
            .workload
            .others
            .iter()
            .map(|other| &other.user.credentials);
        let mut starters = launcher
            .into_iter()
            .chain(others)
            .chain(facts.user.iter().map(|user| &user.credentials));
        // Root is in its own group without any flag.
        if !has_flag
            && !starters.any(|starter| {
                gid != 0
                    && starter.groups.contains(&gid)
                    && (starter.uid == 0 || Some(starter) == launcher)
            })
        {
            return None;
        }
        let (given, dropper) = if launcher.is_some() {
            ("command", "it")
        } else {
            ("container", "its entrypoint")
        };
        let why = format!(
            "The {given} starts with the group {gid}, but {dropper} drops the group when it \
            changes the user."
        );
        let keep = format!(
            "setpriv --reuid {} --regid {} --groups {gid} COMMAND",
            user.uid, user.gid
        );
        let name = shell_word(refusal.user_name.unwrap_or("USER"));
        let join = format!("groupadd -f -g {gid} host-gpu-{gid} && usermod -aG {gid} {name}");
        let place = if self.uses_dockerfile() {
            Place::Image
        } else {
            Place::Target
        };
        Some(vec![
            Fix::command(format!("{why} Keep the group there:"), Place::Launch, keep),
            Fix::command(
                "su, gosu and su-exec take the groups from /etc/group. For them, add the user to \
                the group:",
                place,
                join,
            ),
        ])
    }

    /// LXC can give the node another group than it has on the host.
    fn regroup_in_lxc(&self, refusal: &Refusal) -> Option<Fix> {
        let name = refusal.usual_group();
        let gid = self.facts?.nodes.groups.get(name)?;
        let how = format!(
            "Give the node the container's own group {name}, and add the user to it. With Proxmox, \
            put this in the container's configuration. With Incus or LXD, set gid={gid} on the device."
        );
        let line = format!("dev0: {},gid={gid}", refusal.node);
        let fix = Fix::manual(how, [Step::config(Place::Host, vec![line])]);
        Some(fix).filter(|_| self.runtime == Some(Runtime::Lxc))
    }

    /// `file` is unknown for a paste.
    pub fn for_refusal(&self, refusal: &Refusal, file: Option<&NodeFile>) -> Vec<Fix> {
        let fixes = self.least_grants(refusal, file);
        let name = refusal.group.and_then(|group| group.name);
        let Some(name) = name.filter(|name| is_for_other_use(name) && self.is_in_container())
        else {
            return fixes;
        };
        let caution = format!("In the container, that is the group {name}, so its files open too.");
        let joining = fixes.into_iter().map(|fix| fix.introduced_by(&caution));
        self.regroup_in_lxc(refusal)
            .into_iter()
            .chain(joining)
            .collect()
    }

    fn least_grants(&self, refusal: &Refusal, file: Option<&NodeFile>) -> Vec<Fix> {
        let group = refusal.group;
        if group
            .and_then(|group| group.gid)
            .is_some_and(|gid| self.lacks_group(gid))
        {
            let mut grant = Grant::default();
            self.admit_to_namespace(
                &mut grant,
                refusal.node,
                group.is_some_and(|group| group.suffices),
            );
            return if grant.keeps_groups {
                self.launch(&grant)
            } else {
                Vec::from_iter(self.on_host_first(&grant))
            };
        } else if let Some(fixes) = self.keep_group(refusal) {
            return fixes;
        }
        let is_users_service = self
            .facts
            .is_some_and(|facts| facts.confinement.service.manager.is_some());
        let may_be_joined =
            !is_users_service && group.is_none_or(|own| own.suffices && own.is_safe_on_host());
        match self.runtime {
            Some(Runtime::Systemd) if may_be_joined => self.in_container(refusal, file),
            None if may_be_joined && self.is_from_paste() => {
                let mut fixes = self.in_container(refusal, file);
                // A group without a name is a sign of a container, which has its own /etc/group.
                let position = if group.is_some_and(|own| own.name.is_none()) {
                    fixes.len()
                } else {
                    0
                };
                fixes.insert(position, self.on_host(refusal));
                fixes
            }
            None | Some(Runtime::Systemd | Runtime::Flatpak | Runtime::Snap) => {
                vec![self.on_host(refusal)]
            }
            Some(_) => self.in_container(refusal, file),
        }
    }
}
