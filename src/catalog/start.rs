//! What keeps a Compose service from starting, each with the lines that replace the wrong ones.

use super::unchecked::{Unchecked, not_checked};
use crate::finding::compose::{ServiceKeys, yaml};
use crate::finding::{Fault, Fix, Kind, Place, Severity, StageName, Step, Work};
use crate::target::compose::{Creation, GpuRequest, Obstacle, Remedy, Service};
use crate::text::shell_word;

pub const CANNOT_START: Kind = Kind {
    id: "service-cannot-start",
    stage: StageName::Service,
    title: "A Compose service cannot start",
    explanation: "The engine looks up the names of `user` and `group_add` in the image, and not on \
        the host. Each device and each source of a bind mount must be on the host. A request for \
        a GPU needs the vendor's container toolkit. Otherwise the container does not start.",
    example: "app (compose.yaml:4): it cannot start: its image has no group render",
    usual_fix: "Give users and groups as numbers:\n\
        user: \"1000:1000\"",
};

/// `key` is the service's key that is wrong, which gives the finding its line.
fn fault(key: &str, reason: &str) -> Fault {
    CANNOT_START.about_name(key, format!("it cannot start: {reason}"))
}

fn change(service: &Service, description: &str, edit: impl FnOnce(&mut ServiceKeys)) -> Fix {
    let mut keys = ServiceKeys::of(service);
    edit(&mut keys);
    let step = Step {
        place: Place::Launch,
        work: Work::Compose(keys),
    };
    Fix::manual(description, [step])
}

fn with_list(service: &Service, description: &str, key: &'static str, items: &[String]) -> Fix {
    change(service, description, |keys| keys.replace(key, items))
}

fn all_devices(service: &Service) -> Vec<String> {
    let in_full = |value: &String| match value.contains(':') {
        true => value.clone(),
        false => format!("{value}:{value}"),
    };
    let mut devices = Vec::from_iter(service.devices.iter().map(in_full));
    for request in &service.gpu_requests {
        if let GpuRequest::Cdi(name) = request {
            devices.push(name.clone());
        }
    }
    devices
}

fn group(service: &Service, name: &str, gid: Option<u32>) -> Fault {
    let fix = change(service, "Give the group's number on the host.", |keys| {
        keys.replace("group_add", &service.group_add);
        if gid.is_none() {
            keys.others.push(format!(
                "# Under group_add, give the number that `getent group {}` prints on the host.",
                shell_word(name)
            ));
        }
    });
    fault("group_add", &format!("its image has no group {name}")).fix(fix)
}

fn device(service: &Service, path: &str, is_file: bool, remedy: &Remedy) -> Fault {
    let reason = match remedy {
        _ if is_file => format!("{path} on the host is a file, and no device"),
        Remedy::Replace(meant) => format!("the host has no {path}; the node is {meant}"),
        _ => format!("the host has no {path}"),
    };
    let devices = &all_devices(service);
    fault("devices", &reason).fix(match remedy {
        Remedy::Replace(_) => with_list(service, "Correct the path.", "devices", devices),
        Remedy::Remove => with_list(service, "Remove that device.", "devices", devices),
        Remedy::MendHost => Fix::advice(
            "This host has no node of any GPU. Run cldoctor on it to see why. If the service is \
            for another machine, name that with --board.",
        ),
    })
}

fn without_request(service: &Service, request: &GpuRequest) -> Fix {
    let description = "Remove the request, or install the vendor's container toolkit.";
    let (path, line) = match request {
        GpuRequest::Cdi(_) => {
            return with_list(service, description, "devices", &all_devices(service));
        }
        GpuRequest::Driver { key: "gpus", .. } => ("gpus", "gpus: !reset []"),
        GpuRequest::Driver { .. } => (
            "deploy.resources.reservations.devices",
            "deploy: {resources: {reservations: {devices: !reset []}}}",
        ),
    };
    change(service, description, |keys| {
        keys.others.push(if service.has_tags {
            line.to_owned()
        } else {
            format!("# Delete {path}.")
        })
    })
}

fn toolkit_fault(key: &str, reason: &str, fix: Fix, is_for_other_host: bool) -> Fault {
    if !is_for_other_host {
        return fault(key, reason).fix(fix);
    }
    CANNOT_START
        .about_name(
            key,
            format!("it cannot start on this host, which has no GPU: {reason}"),
        )
        .at_most(Severity::Warning)
        .advice("Check it on the machine with the GPU, or give a report from there to --board.")
}

/// `service` has its obstacles put right already.
pub fn cannot_start(obstacle: &Obstacle, service: &Service, is_for_other_host: bool) -> Fault {
    match obstacle {
        Obstacle::User(given) => {
            let user = yaml(service.user.as_deref().unwrap_or(""));
            let fix = change(service, "Give the user and the group as numbers.", |keys| {
                keys.others.push(format!("user: {user}"))
            });
            let reason = format!("it is set to run as {given}, and its image has no such name");
            fault("user", &reason).fix(fix)
        }
        Obstacle::Group(name, gid) => group(service, name, *gid),
        Obstacle::Device {
            path,
            found,
            remedy,
            ..
        } => device(service, path, found.is_some(), remedy),
        Obstacle::CgroupRule(rule) => {
            let key = "device_cgroup_rules";
            let how = "A rule has a type, two numbers and the access.";
            let reason = format!("the rule '{rule}' does not have the form 'c 199:* rwm'");
            fault(key, &reason).fix(with_list(service, how, key, &service.cgroup_rules))
        }
        Obstacle::NoSource(source, Creation::Unknown) => {
            not_checked(&Unchecked::BindSource(source))
        }
        Obstacle::NoSource(source, _) => fault(
            "volumes",
            &format!("the host has no {source}, which it mounts"),
        )
        .advice("Correct that path, or put the file or directory there."),
        Obstacle::Mismatch {
            source,
            point,
            found,
        } => {
            let reason = match found {
                None => format!(
                    "the host has no {source}, and a new directory cannot replace the file {point}"
                ),
                Some(kind) => format!(
                    "{source} is {}, and {point} in the image is not",
                    kind.describe()
                ),
            };
            fault("volumes", &reason).advice(
                "Correct that path. If an earlier start has made an empty directory there, remove it.",
            )
        }
        Obstacle::NoToolkit(request) => {
            let (key, what) = match request {
                GpuRequest::Driver { key, .. } => (*key, "a GPU"),
                GpuRequest::Cdi(name) => ("devices", &**name),
            };
            let reason =
                format!("it asks for {what}, and the host has no container toolkit for that");
            toolkit_fault(
                key,
                &reason,
                without_request(service, request),
                is_for_other_host,
            )
        }
        Obstacle::NoRuntime(name) => {
            let fix = change(
                service,
                "Use the usual runtime, or install this one.",
                |keys| keys.others.push("runtime: runc".to_owned()),
            );
            let reason = format!("the engine has no runtime {name}");
            toolkit_fault("runtime", &reason, fix, is_for_other_host)
        }
    }
}
