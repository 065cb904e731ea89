//! Finds the loaders of the active conda or virtual environment, and the environment that a path
//! belongs to.

use crate::facts::active::ActiveLoader;
use crate::facts::loader::Identity;
use crate::facts::registry::{IcdLocation, Registry};
use crate::linker::Linker;
use crate::rules::Rules;
use crate::target::Target;
use crate::{path, text};

fn is_new_loader(found: &[ActiveLoader], loader: &Identity) -> bool {
    loader.kind.is_loader()
        && found
            .iter()
            .all(|known| known.identity.real_path != loader.real_path)
}

pub fn loaders(linker: &Linker, rules: &Rules) -> Vec<ActiveLoader> {
    let target = linker.target;
    let mut found = Vec::<ActiveLoader>::new();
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
            let Some(identity) = Identity::by_exports(linker, rules, &file)
                .filter(|loader| is_new_loader(&found, loader))
            else {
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

fn is_environment_top(rules: &Rules, target: &Target, directory: &str) -> bool {
    rules.environments.iter().any(|rule| {
        rule.directories
            .iter()
            .any(|pattern| text::glob_matches(pattern, path::name(directory)))
            || rule.markers.iter().any(|marker| {
                target.ignoring_unread(|| target.exists(&path::join(directory, marker)))
            })
    })
}

/// The top directory of the outermost environment that holds a file.
pub fn environment_of(rules: &Rules, target: &Target, file: &str) -> Option<String> {
    let real = target.ignoring_unread(|| target.in_real_directory(file));
    // The system's own prefix is never one, even where conda was installed into it.
    let is_below_system = |directory: &&str| !["/", ".", "/usr", "/usr/local"].contains(directory);
    let above = std::iter::successors(Some(real.as_str()), |below| Some(path::parent(below)))
        .take_while(is_below_system);
    above
        .filter(|directory| is_environment_top(rules, target, directory))
        .last()
        .map(str::to_owned)
}
