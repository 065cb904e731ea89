//! What a fix would do to which paths, directly or by what it makes the loader and the linker find.

use super::{Action, Fix};
use crate::facts::Facts;
use crate::facts::driver::Driver;
use crate::linker::Via;
use crate::path;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// It is written, made or renamed.
    Replaced,
    /// Packages are unpacked below it.
    Filled,
    /// It is changed in place, in a way that gives no user's code a way in.
    Altered,
    /// Everyone may then read it.
    Opened,
    /// Every program, root's too, would then load it or obey it.
    Exposed,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Touch {
    pub effect: Effect,
    pub path: String,
}

impl Effect {
    pub fn on(self, path: &str) -> Touch {
        Touch {
            effect: self,
            path: path.to_owned(),
        }
    }
}

/// Its library, and those that it finds in places of its own choice.
fn of_driver(driver: &Driver) -> impl Iterator<Item = Touch> {
    let chosen = driver
        .closure
        .libraries
        .iter()
        .filter(|library| matches!(library.via, Some(Via::Rpath | Via::Runpath | Via::Path)));
    driver
        .file()
        .into_iter()
        .chain(chosen.filter_map(|library| library.file()))
        .map(|file| Effect::Exposed.on(file))
}

fn of_action(action: &Action, facts: &Facts) -> Vec<Touch> {
    let drivers = facts.software.drivers.iter();
    let mut touches = Vec::new();
    match action {
        Action::WriteLine { file, line, .. } => {
            touches.push(Effect::Replaced.on(file));
            if file.ends_with(".icd") {
                touches.extend(
                    drivers
                        .filter(|driver| driver.name == *line || driver.file() == Some(line))
                        .flat_map(of_driver),
                );
                if line.contains('/') {
                    touches.push(Effect::Exposed.on(line));
                }
            }
        }
        Action::AppendLine { file, line } => {
            touches.extend([Effect::Replaced.on(file), Effect::Exposed.on(line)])
        }
        Action::Link { link, to, .. } => {
            let to = path::join(path::parent(link), to);
            touches.extend([Effect::Replaced.on(link), Effect::Exposed.on(&to)]);
            touches.extend(
                drivers
                    .filter(|driver| {
                        driver
                            .icd_file()
                            .is_some_and(|file| path::is_within(file, &to))
                    })
                    .flat_map(of_driver),
            );
        }
        Action::Rename { from, .. } => touches.push(Effect::Replaced.on(from)),
        Action::MakeReadable { path } => touches.push(Effect::Opened.on(path)),
        Action::Ldconfig => touches.push(Effect::Replaced.on("/etc/ld.so.cache")),
        // Termux keeps its packages in a directory of the app's.
        Action::Install(_) if facts.is_android() => {}
        Action::Install(install) => {
            touches.extend(["/usr/lib", "/var/lib"].map(|tree| Effect::Filled.on(tree)));
            touches.extend(
                install
                    .restores
                    .iter()
                    .map(|file| Effect::Replaced.on(file)),
            );
        }
        Action::RenewCache {
            directory: path, ..
        }
        | Action::GiveToGroup { node: path, .. } => touches.push(Effect::Altered.on(path)),
        Action::CreateGroup { .. } | Action::JoinGroup { .. } => {
            touches.push(Effect::Altered.on("/etc/group"))
        }
    }
    touches
}

impl Fix {
    pub fn touches(&self, facts: &Facts) -> Vec<Touch> {
        self.actions()
            .flat_map(|action| of_action(action, facts))
            .chain(self.also.iter().cloned())
            .collect()
    }
}
