//! Changing a systemd service: by a drop-in, which an update of its package leaves alone.

use super::Advisor;
use super::grant::Grant;
use crate::facts::confinement::Confinement;
use crate::finding::{Fix, Place, Step, Work};
use crate::text::{self, shell_word};

/// It sorts after `override.conf`, and so wins. Each fix adds its own section.
const DROP_IN: &str = "zz-cldoctor.conf";

fn drop_in(directory: &str, unit: &str, settings: &[String]) -> Step {
    let section = match unit.rsplit('.').next() {
        Some("slice") => "[Slice]",
        Some("scope") => "[Scope]",
        _ => "[Service]",
    };
    let lines: Vec<String> = [section]
        .into_iter()
        .chain(settings.iter().map(String::as_str))
        .map(shell_word)
        .collect();
    let directory = format!("{directory}/{}", shell_word(&format!("{unit}.d")));
    Step::command(
        Place::Launch,
        format!(
            "mkdir -p {directory} && printf '%s\\n' {} >> {directory}/{DROP_IN}",
            lines.join(" ")
        ),
    )
}

fn unit_quoted(value: &str) -> String {
    value
        .replace('\\', "\\\\")
        .replace('"', "\\\"")
        .replace('\n', "\\n")
        .replace('%', "%%")
}

/// What a step of a shell session is in a unit.
fn as_setting(step: &Step) -> Option<String> {
    match &step.work {
        Work::SetVariable(name, value) => Some(format!(
            "Environment=\"{}={}\"",
            unit_quoted(name),
            unit_quoted(value)
        )),
        Work::UnsetVariable(name) => Some(format!("UnsetEnvironment=\"{}\"", unit_quoted(name))),
        Work::RaiseLimit(limit) => Some(limit.unit_setting()),
        _ => None,
    }
}

impl Advisor<'_> {
    fn confinement(&self) -> Confinement {
        self.facts
            .map(|facts| facts.confinement.clone())
            .unwrap_or_default()
    }

    fn restart(&self) -> Step {
        let Confinement { name, service, .. } = self.confinement();
        let systemctl = if service.manager.is_some() {
            "systemctl --user"
        } else {
            "systemctl"
        };
        let unit = shell_word(name.as_deref().unwrap_or("UNIT"));
        Step::command(
            Place::Launch,
            format!("{systemctl} daemon-reload && {systemctl} restart {unit}"),
        )
    }

    pub fn reload_service(&self) -> Fix {
        let why = "The unit's files allow it already, but systemd has not loaded them. Load \
            them, and restart the service:";
        Fix::manual(why, [self.restart()])
    }

    /// Gives the service itself these settings.
    pub fn change_service(&self, settings: &[String]) -> Fix {
        let Confinement { name, service, .. } = self.confinement();
        if service.is_transient {
            let flags: Vec<String> = settings
                .iter()
                .map(|setting| format!("-p {}", shell_word(setting)))
                .collect();
            return Fix::command(
                "Add to the systemd-run command, after its other options:",
                Place::Launch,
                flags.join(" "),
            );
        }
        let (directory, who) = match service.manager {
            Some(_) => ("~/.config/systemd/user", "the service's user"),
            None => ("/etc/systemd/system", "root"),
        };
        let write = drop_in(directory, name.as_deref().unwrap_or("UNIT"), settings);
        Fix::manual(
            format!("As {who}, add a drop-in and restart the service:"),
            [write, self.restart()],
        )
    }

    /// Changes every unit that stands in the way. `DeviceAllow=` goes only where a list is in
    /// force, since it would start one.
    pub(super) fn grant_to_units(&self, grant: &Grant) -> Option<Fix> {
        let confinement = self.confinement();
        let mut own = Vec::new();
        let mut steps = Vec::new();
        if !grant.devices.is_empty() {
            own.push("PrivateDevices=no".to_owned());
        }
        for (node, number) in grant.all_nodes() {
            let allow = format!("DeviceAllow={node} rw");
            let (itself, above): (Vec<_>, Vec<_>) = confinement
                .denying(node, number)
                .into_iter()
                .partition(|unit| Some(&unit.name) == confinement.name.as_ref());
            steps.extend(above.iter().map(|unit| {
                drop_in(
                    "/etc/systemd/system",
                    &unit.name,
                    std::slice::from_ref(&allow),
                )
            }));
            if confinement.service.manager.is_none() && (!itself.is_empty() || above.is_empty()) {
                own.push(allow);
            }
        }
        own.extend(
            grant
                .groups
                .iter()
                .map(|gid| format!("SupplementaryGroups={gid}")),
        );
        let own = if !own.is_empty() && self.runtime.is_some() {
            Some(self.change_service(&own))
        } else {
            None
        };
        if steps.is_empty() {
            return own;
        }
        steps.push(Step::command(Place::Launch, "systemctl daemon-reload"));
        let above = Fix::manual(
            "As root, allow the node in each unit above the program.",
            steps,
        );
        Some(match own {
            Some(own) => above.and_then(own),
            None if self.runtime.is_some() && !confinement.service.is_transient => {
                above.and_then(Fix::manual("Then restart the service.", [self.restart()]))
            }
            None => above,
        })
    }

    /// The same fix, with what a shell would set given to the service.
    pub(super) fn for_service(&self, fix: &Fix) -> Option<Fix> {
        let settings = text::unique(fix.steps.iter().filter_map(as_setting));
        settings.first()?;
        let mut rest = fix.clone();
        rest.steps.retain(|step| as_setting(step).is_none());
        let unit = self.change_service(&settings);
        rest.steps.extend(unit.steps);
        Some(rest.followed_by(&unit.description))
    }
}
