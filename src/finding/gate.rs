//! The one gate that makes a fix automatic. A root shell takes such a fix unasked, so any doubt
//! keeps it manual.

use super::fix::FixTrust;
use super::{Action, Effect, Finding, Fix, Graded, Place, Step, Touch};
use crate::facts::Facts;
use crate::facts::preflight::{Mounting, PathState};
use crate::target::PathTrust;
use crate::text;

/// Why a fix is left to a person.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ManualReason {
    /// The fix's own steps or words show why.
    Evident,
    /// A report has masked one of its values.
    Masked,
    Unwritable,
    /// An ordinary user can change this path.
    Shared(Effect, String),
    Unseen(String),
    /// The facts do not hold this path's state.
    Unknown(String),
    OtherEnvironment(String),
    ReadOnly(String),
    MountPoint(String),
    /// The path is below a bind mount or a volume.
    NotOwn {
        path: String,
        point: String,
        source: String,
    },
    /// The system is changed by building its image again.
    Immutable,
    Unfinished(Vec<String>),
}

impl ManualReason {
    fn sentence(&self) -> Option<String> {
        Some(match self {
            Self::Evident | Self::Masked | Self::Immutable => return None,
            Self::Unwritable => {
                "No command is shown, since a name ends in a newline. Rename that file first."
                    .to_owned()
            }
            Self::Shared(Effect::Exposed, at) => {
                format!(
                    "Users other than root can change {at}. Every program would run their code, \
                    also as root."
                )
            }
            Self::Shared(_, at) => {
                format!("Users other than root own or can change {at}, so check it first.")
            }
            Self::Unseen(path) => {
                format!("cldoctor cannot see who can change {path}, so check that first.")
            }
            Self::Unknown(path) => {
                format!("cldoctor has not looked at {path}, so check whose it is first.")
            }
            Self::OtherEnvironment(top) => {
                format!("{top} is an environment of its own, so use its own tools if you can.")
            }
            Self::ReadOnly(point) => {
                format!(
                    "{point} is mounted read-only: mount it writable first, or change its source."
                )
            }
            Self::MountPoint(path) => {
                format!(
                    "Something is mounted on {path}: take that mount away, or change its source."
                )
            }
            Self::NotOwn {
                path,
                point,
                source,
            } => format!(
                "{path} is the host's {source}, so this would change the host too. \
                Check that the host can take the change, or remove the mount on {point}."
            ),
            Self::Unfinished(names) => {
                format!(
                    "dpkg was interrupted, and would also finish {}.",
                    text::and_list(names)
                )
            }
        })
    }
}

fn to_path_trust(state: &PathState, Touch { effect, path }: &Touch) -> Option<ManualReason> {
    let path_trust = match effect {
        Effect::Filled | Effect::Altered => return None,
        Effect::Replaced => &state.directory,
        Effect::Opened | Effect::Exposed => &state.content,
    };
    match (path_trust, &state.environment) {
        (PathTrust::Shared { at }, _) => Some(ManualReason::Shared(*effect, at.clone())),
        (_, Some(top)) => Some(ManualReason::OtherEnvironment(top.clone())),
        // The user cannot see into what is closed to them. The script looks at the owner before it
        // opens anything.
        (PathTrust::Unseen, _) if *effect != Effect::Opened => {
            Some(ManualReason::Unseen(path.clone()))
        }
        _ => None,
    }
}

/// Users, groups and udev rules are not part of a system's image, and Android's is never what a fix
/// changes.
fn gives_access(action: &Action) -> bool {
    matches!(
        action,
        Action::GiveToGroup { .. } | Action::JoinGroup { .. }
    )
}

/// What keeps a fix's files from being written at all.
pub fn obstacle(facts: &Facts, fix: &Fix) -> Option<ManualReason> {
    let is_immutable =
        facts.system.is_immutable && !facts.is_android() && !fix.actions().any(gives_access);
    fix.touches(facts)
        .into_iter()
        .find_map(|touch| obstacle_to(facts, touch, is_immutable))
}

fn obstacle_to(facts: &Facts, touch: Touch, is_immutable: bool) -> Option<ManualReason> {
    let Touch { effect, path } = touch;
    if effect == Effect::Exposed {
        return None;
    }
    let mounting = facts
        .preflight
        .paths
        .get(&path)
        .and_then(|state| state.mounting.as_ref());
    if let Some(Mounting::Shared { point, source }) = mounting {
        return Some(ManualReason::NotOwn {
            path,
            point: point.clone(),
            source: source.clone(),
        });
    }
    if effect == Effect::Altered {
        return None;
    }
    match mounting {
        None if is_immutable => Some(ManualReason::Immutable),
        Some(Mounting::ReadOnly { point })
            if is_immutable && ["/", "/usr"].contains(&point.as_str()) =>
        {
            Some(ManualReason::Immutable)
        }
        Some(Mounting::ReadOnly { point }) => Some(ManualReason::ReadOnly(point.clone())),
        Some(Mounting::MountPoint) if effect == Effect::Replaced => {
            Some(ManualReason::MountPoint(path))
        }
        _ => None,
    }
}

fn to_paths(facts: &Facts, fix: &Fix) -> Option<ManualReason> {
    let to_touch = |touch: &Touch| to_path_trust(facts.preflight.paths.get(&touch.path)?, touch);
    fix.touches(facts)
        .iter()
        .find_map(to_touch)
        .or_else(|| obstacle(facts, fix))
}

fn unknown_path(facts: &Facts, fix: &Fix) -> Option<ManualReason> {
    let touch = fix
        .touches(facts)
        .into_iter()
        .find(|touch| !facts.preflight.paths.contains_key(&touch.path))?;
    Some(ManualReason::Unknown(touch.path))
}

/// What is known to speak against a fix by itself, whichever finding it is for.
pub fn manual_reason(facts: Option<&Facts>, fix: &Fix) -> Option<ManualReason> {
    if !fix
        .steps
        .iter()
        .filter_map(Step::action)
        .all(Action::can_be_written)
    {
        return Some(ManualReason::Unwritable);
    }
    let mut on_target = fix
        .steps
        .iter()
        .filter(|step| step.place == Place::Target)
        .peekable();
    let is_masked = |action: &Action| !action.is_safe() && action.command().contains("<dir");
    let can_be_run = on_target.peek().is_some()
        && on_target.all(|step| {
            step.action()
                .is_some_and(|action| action.is_safe() || is_masked(action))
        });
    let removes = fix
        .install()
        .is_some_and(|install| !install.removes.is_empty());
    if let Some(manual_reason) = facts.and_then(|facts| to_paths(facts, fix)) {
        Some(manual_reason)
    } else if !can_be_run || removes || fix.trust != FixTrust::Proposed {
        Some(ManualReason::Evident)
    } else if fix.actions().any(is_masked) {
        Some(ManualReason::Masked)
    } else {
        None
    }
}

/// The packages that dpkg has left unfinished, and that no fix of an error installs anyway.
fn unfinished_packages(facts: Option<&Facts>, faults: &[Graded]) -> Vec<String> {
    let mut unfinished = facts
        .and_then(|facts| facts.software.search.unfinished_packages.clone())
        .unwrap_or_default();
    for fault in faults.iter().filter(|fault| fault.is_error()) {
        let sound = fault
            .fixes
            .iter()
            .find(|fix| manual_reason(facts, fix).is_none());
        if let Some(install) = sound.and_then(Fix::install) {
            unfinished.retain(|name| install.bare_names().all(|own| own != name));
        }
    }
    unfinished
}

fn decided(facts: Option<&Facts>, mut fix: Fix, mends_error: bool, unfinished: &[String]) -> Fix {
    let mut manual_reason = manual_reason(facts, &fix);
    if manual_reason.is_none()
        && !unfinished.is_empty()
        && fix
            .actions()
            .any(|action| matches!(action, Action::Install(_)))
    {
        manual_reason = Some(ManualReason::Unfinished(unfinished.to_vec()));
    }
    if manual_reason.is_none() && mends_error {
        manual_reason = facts.and_then(|facts| unknown_path(facts, &fix));
    }
    fix.automatic = mends_error && manual_reason.is_none();
    if manual_reason == Some(ManualReason::Unwritable) {
        fix.steps.clear();
    }
    match manual_reason.and_then(|manual_reason| manual_reason.sentence()) {
        Some(sentence) => fix.followed_by(&sentence),
        None => fix,
    }
}

/// Makes the findings. A fix is automatic if it mends an error and nothing speaks against it.
/// Otherwise it says what does.
pub fn decide(facts: Option<&Facts>, faults: Vec<Graded>) -> Vec<Finding> {
    let unfinished = unfinished_packages(facts, &faults);
    let mut findings = Vec::new();
    for mut fault in faults {
        let is_error = fault.is_error();
        fault.fixes = fault
            .fixes
            .drain(..)
            .map(|fix| decided(facts, fix, is_error, &unfinished))
            .collect();
        findings.push(Finding(fault));
    }
    findings
}
