//! Where a change has to be made for it to last: on the system, in its Dockerfile, or in its image.
//! Fixes are made for a plain system, and moved here, so no constructor needs to know.

use super::Advisor;
use crate::facts::Facts;
use crate::facts::confinement::Runtime;
use crate::finding::gate::{self, ManualReason};
use crate::finding::{Action, Fix, Place, Step, Work};
use crate::rules::Manager;
use crate::target::WayIn;
use crate::text::shell_word;

fn changes_files(fix: &Fix) -> bool {
    // A cache is no part of an image.
    fix.actions()
        .any(|action| !matches!(action, Action::RenewCache { .. }))
        && fix.actions().all(Action::can_be_written)
}

fn in_dockerfile(step: &Step) -> Step {
    let work = match &step.work {
        Work::SetVariable(name, value) => Work::Config(vec![format!(
            "ENV {}={}",
            shell_word(name),
            shell_word(value)
        )]),
        Work::Words(_) => return in_recipe(step),
        Work::Action(Action::Install(install)) if step.place == Place::Target => {
            Work::Run(install.dockerfile_command())
        }
        work if step.place == Place::Target => Work::Run(work.to_string()),
        _ => return step.clone(),
    };
    Step {
        place: Place::Image,
        work,
    }
}

fn in_recipe(step: &Step) -> Step {
    step.clone().at(if step.place == Place::Target {
        Place::Image
    } else {
        step.place
    })
}

/// The fix's changes to files, as a step that runs after the build has filled the root.
fn after_build(manager: Manager, fix: &Fix) -> Option<Fix> {
    let commands: Vec<String> = fix
        .actions()
        .filter(|action| **action != Action::Ldconfig)
        .map(|action| Some(action.in_root()?.command()))
        .collect::<Option<_>>()?;
    // BitBake would take a dollar sign in a file's name for code of its own.
    if commands.is_empty() || commands.iter().any(|command| command.contains('$')) {
        return None;
    }
    let (place, lines) = if manager == Manager::Yocto {
        let name = format!(
            "fix_opencl_{:x}",
            commands
                .concat()
                .bytes()
                .fold(0_u16, |sum, byte| sum.rotate_left(3) ^ u16::from(byte))
        );
        let body = ["cd ${IMAGE_ROOTFS}".to_owned()]
            .into_iter()
            .chain(commands)
            .map(|line| format!("    {line}"));
        let ending = [
            "}".to_owned(),
            format!("ROOTFS_POSTPROCESS_COMMAND += \"{name}; \""),
        ];
        (
            "the image recipe",
            [format!("{name}() {{")]
                .into_iter()
                .chain(body)
                .chain(ending)
                .collect(),
        )
    } else {
        (
            "the script of BR2_ROOTFS_POST_BUILD_SCRIPT",
            commands
                .iter()
                .map(|command| format!("(cd \"$TARGET_DIR\" && {command})"))
                .collect(),
        )
    };
    let others = fix
        .steps
        .iter()
        .filter(|step| step.action().is_none())
        .cloned();
    Some(Fix::manual(
        format!("{} Add this to {place}:", fix.description),
        [Step::config(Place::Image, lines)]
            .into_iter()
            .chain(others),
    ))
}

fn changes_immutable_files(facts: &Facts, fix: &Fix) -> bool {
    changes_files(fix) && gate::obstacle(facts, fix) == Some(ManualReason::Immutable)
}

/// What the command itself sets wins over the image.
fn is_inherited(facts: &Facts, name: &str) -> bool {
    facts
        .run
        .as_ref()
        .is_none_or(|run| run.set_inside.iter().all(|set| set != name))
}

fn sets_variable(facts: &Facts, fix: &Fix) -> bool {
    fix.steps
        .iter()
        .any(|step| matches!(&step.work, Work::SetVariable(name, _) if is_inherited(facts, name)))
}

impl Advisor<'_> {
    /// Says where a step on the target is taken.
    pub fn on_target(&self, way_in: WayIn) -> &'static str {
        if self.phone.is_some() {
            return "on the device";
        }
        match way_in {
            WayIn::Dockerfile => "in the image, as root",
            WayIn::Build => "in the image's build, as root in its chroot",
            WayIn::Chroot => "on that system, as root",
            WayIn::Engine => "in the container, as root",
            WayIn::AlreadyIn | WayIn::Nsenter if self.is_in_container() => {
                "in the container, as root"
            }
            WayIn::Nsenter if self.facts.is_none() => "on that system, as root",
            WayIn::AlreadyIn | WayIn::Nsenter => "as root",
        }
    }

    pub fn make_lasting(&self, fixes: &mut Vec<Fix>) {
        let Some(facts) = self.facts else { return };
        let has_dockerfile = facts.target.changes_by_dockerfile() || self.uses_dockerfile();

        let builder = self.manager().filter(|manager| manager.recipe().is_some());
        if let WayIn::Build = facts.target.way_in()
            && let Some(manager) = builder
        {
            for fix in fixes.iter_mut().filter(|fix| changes_files(fix)) {
                let as_it_is = || Fix::manual(&fix.description, fix.steps.iter().map(in_recipe));
                *fix = after_build(manager, fix).unwrap_or_else(as_it_is);
            }
        }

        for fix in fixes
            .iter_mut()
            .filter(|fix| changes_immutable_files(facts, fix))
        {
            let steps = fix.steps.iter().map(if has_dockerfile {
                in_dockerfile
            } else {
                in_recipe
            });
            let why = if has_dockerfile {
                "The root file system is read-only, so add this to the Dockerfile, before any USER line."
            } else {
                "The root file system is read-only, so make the change in its image."
            };
            *fix = Fix::manual(&fix.description, steps).followed_by(why);
        }
        // The shell's form stays as the second choice, since a shell may be what the service runs.
        if self.runtime == Some(Runtime::Systemd) {
            *fixes = fixes
                .drain(..)
                .flat_map(|fix| self.for_service(&fix).into_iter().chain([fix]))
                .collect();
        }
        // A mount hides what the image has.
        let is_lost_with_it = |best: &&Fix| {
            changes_files(best) && gate::obstacle(facts, best).is_none()
                || sets_variable(facts, best)
        };
        if let Some(best) = fixes
            .first()
            .filter(|best| has_dockerfile && is_lost_with_it(best))
        {
            let how = "A new container does not have this change. To keep it, add to the \
                Dockerfile, before any USER line:";
            fixes.insert(1, Fix::manual(how, best.steps.iter().map(in_dockerfile)));
        }
    }
}
