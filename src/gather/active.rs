//! Finds the loaders of the active conda or virtual environment, and the environment that a path belongs to.

use crate::facts::active::ActiveLoader;
use crate::facts::loader::Identity;
use crate::facts::registry::{IcdLocation, Registry};
use crate::linker::Linker;
use crate::rules::Rules;
use crate::target::Target;
use crate::{path, text};

pub fn loaders(linker: &Linker, rules: &Rules) -> Vec<ActiveLoader> {
    let (target, mut found) = (linker.target, Vec::<ActiveLoader>::new());
    for rule in &rules.environments {
        let Some((variable, top)) = rule
            .variable
            .as_ref()
            .and_then(|name| Some((name, target.variable(name)?)))
        else {
            continue;
        };
        for file in rule
            .loaders
            .iter()
            .flat_map(|pattern| target.glob(&path::join(top, pattern)))
        {
            let is_new = |it: &Identity| {
                it.kind.is_loader()
                    && found
                        .iter()
                        .all(|known| known.identity.real_path != it.real_path)
            };
            let Some(identity) = Identity::by_exports(linker, rules, &file).filter(is_new) else {
                continue;
            };
            let registry = Registry::gather(target, rules, &identity, &[]);
            let sees = registry
                .files_at(IcdLocation::Read)
                .flat_map(|file| file.names())
                .collect();
            found.push(ActiveLoader {
                variable: variable.to_string(),
                identity,
                sees,
            });
        }
    }
    found
}

/// The top directory of the outermost environment that holds a file.
pub fn environment_of(rules: &Rules, target: &Target, file: &str) -> Option<String> {
    let is_top = |directory: &&str| {
        rules.environments.iter().any(|rule| {
            rule.directories
                .iter()
                .any(|pattern| text::glob_matches(pattern, path::name(directory)))
                || rule.markers.iter().any(|marker| {
                    target.ignoring_unread(|| target.exists(&path::join(directory, marker)))
                })
        })
    };
    let real = target.ignoring_unread(|| target.in_real_directory(file));
    // The system's own prefix is never one, even where conda was installed into it.
    let is_below_system = |directory: &&str| !["/", ".", "/usr", "/usr/local"].contains(directory);
    let above = std::iter::successors(Some(real.as_str()), |it| Some(path::parent(it)))
        .take_while(is_below_system);
    above.filter(is_top).last().map(str::to_owned)
}
