//! The least that makes a node open, worded for the container engine or host in question.

use super::context::Context;
use super::grant::Grant;
use crate::examined::user::{Ownership, READ, WRITE};
use crate::facts::confinement::{DeviceCgroup, Runtime};
use crate::facts::nodes::NodeFile;
use crate::facts::system::User;
use crate::finding::{Action, Fix, Occupant, Place, Step};
use crate::path;
use crate::rules::NodeRule;
use crate::text::shell_word;

/// Joining one of these gives far more than a GPU.
const POWERFUL_GROUPS: [&str; 9] = ["root", "disk", "kmem", "shadow", "sudo", "wheel", "adm", "docker", "sys"];
/// What Flatpak's `--device=dri` binds (flatpak common/flatpak-run.c).
const FLATPAK_DRI: [&str; 4] = ["/dev/dri/", "/dev/mali", "/dev/kfd", "/dev/nvidia"];

fn is_rootless(context: &Context) -> bool {
    context.facts.confinement.user_namespace || context.facts.launch.as_ref().is_some_and(|launch| launch.rootless)
}

/// Alternatives that each give the container or service `grant`. None on a plain host.
pub fn launch(context: &Context, grant: &Grant) -> Vec<Fix> {
    let confinement = &context.facts.confinement;
    let fix = |description: &str, lines: Vec<String>| Fix::manual(description, [Step::lines(Place::Launch, lines)]);
    let service = context.facts.launch.as_ref().and_then(|launch| launch.compose_service.as_deref());
    let named = |placeholder: &str| confinement.name.as_deref().map_or(placeholder.to_owned(), shell_word);
    let Some(runtime) = context.runtime() else { return Vec::new() };
    match runtime {
        Runtime::Docker | Runtime::Podman | Runtime::Other => {
            // A rootless engine refuses cgroup rules.
            let grant = if is_rootless(context) { &grant.without_rules() } else { grant };
            let engine = if runtime == Runtime::Podman { "podman" } else { "docker" };
            let flags = fix(&format!("Start the container again, adding to `{engine} run`:"), vec![grant.flags()]);
            let compose = fix("With Compose, add to the service:", grant.compose(service.unwrap_or("app")));
            if service.is_some() { vec![compose, flags] } else { vec![flags, compose] }
        }
        Runtime::Balena => vec![fix(
            "Add to the service in docker-compose.yml (balena drops cgroup rules):",
            grant.without_rules().compose("main"),
        )],
        Runtime::Kubernetes => vec![fix("Add to the pod:", grant.kubernetes())],
        Runtime::Systemd => vec![fix(
            &format!("Add a drop-in with `systemctl edit {}`, and restart the service:", named("UNIT")),
            grant.systemd(),
        )],
        Runtime::Lxc | Runtime::Flatpak | Runtime::Snap if grant.devices.is_empty() && grant.rules.is_empty() => {
            Vec::new()
        }
        Runtime::Lxc => {
            let key = if matches!(confinement.cgroup, DeviceCgroup::V1 { .. }) { "cgroup" } else { "cgroup2" };
            vec![fix(
                "Add to the container's configuration (with LXD or Incus, add a unix-char device instead):",
                grant.lxc(key),
            )]
        }
        Runtime::Flatpak => {
            let is_listed = grant
                .without_rules()
                .devices
                .iter()
                .all(|(path, _)| FLATPAK_DRI.iter().any(|start| path.starts_with(start)));
            vec![fix(
                "Give the application the device, on the host:",
                vec![format!(
                    "flatpak override --user --device={} {}",
                    if is_listed { "dri" } else { "all" },
                    named("APP")
                )],
            )]
        }
        Runtime::Snap => vec![fix(
            "Connect the snap's opengl interface, on the host:",
            vec![format!("snap connect {}:opengl", named("SNAP"))],
        )],
    }
}

/// Whether membership of the node's own group would let `user` in.
pub fn group_suffices(user: &User, ownership: &Ownership) -> bool {
    user.credentials.with_group(ownership.gid).may(READ | WRITE, ownership)
}

/// A udev rule for later boots, and the same change made now.
fn give_to_group(node: &str, group: &str) -> [Action; 2] {
    let name = path::name(node);
    let line = format!("KERNEL==\"{name}\", GROUP=\"{group}\", MODE=\"0660\"");
    let rule = Action::WriteLine {
        file: format!("/etc/udev/rules.d/99-cldoctor-{name}.rules"),
        line,
        over: Occupant::Nothing,
    };
    [rule, Action::GiveToGroup { node: node.to_owned(), group: group.to_owned() }]
}

fn on_host(context: &Context, node: &str, file: &NodeFile, rule: &NodeRule, user: &User) -> Fix {
    let (ownership, busybox) = (&file.ownership, !context.facts.system.has_usermod);
    let login =
        Step::words(Place::Environment, "Log out and in again, or restart the service, so that the group applies.");
    let own =
        file.group_name.as_deref().filter(|name| group_suffices(user, ownership) && !POWERFUL_GROUPS.contains(name));
    let group = own.or(rule.group.as_deref()).unwrap_or("video");
    let gid = if own.is_some() { Some(ownership.gid) } else { context.facts.nodes.groups.get(group).copied() };
    let mut actions = Vec::from_iter(gid.is_none().then(|| Action::CreateGroup { group: group.to_owned(), busybox }));
    let is_plain = path::name(node).chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    actions.extend(give_to_group(node, group).into_iter().filter(|_| own.is_none()));
    let is_listed = gid.is_some_and(|gid| user.groups_at_login.contains(&gid) || user.credentials.gid == gid);
    actions.extend(user.name.clone().filter(|_| !is_listed).map(|user| Action::JoinGroup {
        user,
        group: group.to_owned(),
        busybox,
    }));
    let description = match (own, is_listed) {
        (Some(_), true) => format!("The user is in the group {group} already, but this session began before that."),
        (Some(_), false) => format!("Add the user to the group {group}."),
        (None, _) => format!("Give the node to the group {group}, now and through udev, with the user in that group."),
    };
    let needs_login = gid.is_none_or(|gid| !user.credentials.is_in(gid));
    let place = context.kernel_place();
    let steps = actions.into_iter().map(|action| Step::from(action).at(place)).chain(needs_login.then_some(login));
    Fix::automatic(description, steps).manual_unless(is_plain)
}

/// For a node whose mode refuses `user`.
pub fn permission(context: &Context, node: &str, file: &NodeFile, rule: &NodeRule, user: &User) -> Vec<Fix> {
    let ownership = &file.ownership;
    let runtime = context.runtime().filter(|runtime| !matches!(runtime, Runtime::Flatpak | Runtime::Snap));
    let is_mapped = context.facts.confinement.maps_group(ownership.gid);
    let group_has_access = ownership.mode & 0o060 == 0o060;
    match runtime {
        Some(Runtime::Podman) if is_rootless(context) && group_has_access => {
            let condition = "The host's user must be in the node's group, and the runtime must be crun.";
            launch(context, &Grant { keeps_groups: true, ..Grant::default() })
                .into_iter()
                .map(|fix| fix.introduced_by(condition))
                .collect()
        }
        _ if !is_mapped => vec![Fix::manual(
            "The node's group is not mapped into this user namespace, so no group inside can match it. On the host, give access to the id that this user has there (see /proc/PID/uid_map), or map the group.",
            [Step::new(Place::Host, format!("setfacl -m u:HOST_UID:rw {}", shell_word(node)))],
        )],
        Some(Runtime::Lxc) if group_suffices(user, ownership) => {
            let join = format!(
                "groupadd -f -g {0} host-gpu-{0} && usermod -aG {0} {1}",
                ownership.gid,
                shell_word(user.name.as_deref().unwrap_or("USER"))
            );
            vec![Fix::manual(
                "Add the user to a group with the node's number, and log in again.",
                [Step::new(Place::Target, join)],
            )]
        }
        Some(_) if group_suffices(user, ownership) => {
            launch(context, &Grant { groups: vec![ownership.gid], ..Grant::default() })
        }
        Some(runtime) if runtime.has_host() => {
            let group = rule.group.as_deref().unwrap_or("video");
            let on_host = give_to_group(node, group).map(|action| Step::from(action).at(Place::Host));
            let flag = Step::new(Place::Launch, format!("--group-add \"$(stat -c %g {})\"", shell_word(node)));
            vec![Fix::manual(
                format!(
                    "No group may use the node. Give it to the group {group} on the host, and start the container again with that group."
                ),
                on_host.into_iter().chain([flag]),
            )]
        }
        _ => vec![on_host(context, node, file, rule, user)],
    }
}
