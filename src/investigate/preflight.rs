//! Looks at what the proposed fixes would touch. Only the findings show which paths and packages
//! those are.

use crate::checks::Context;
use crate::diagnose;
use crate::facts::Facts;
use crate::facts::confinement::Runtime;
use crate::facts::preflight::PathState;
use crate::finding::Fix;
use crate::packages::Packages;
use crate::rules::Rules;
use crate::target::Target;
use crate::text;

/// What is read can change a fix, which then touches something else.
const MAX_ROUNDS: usize = 3;
const MAX_PATHS: usize = 2000;

pub fn preflight(target: &Target, rules: &Rules, facts: &mut Facts) {
    let packages = Packages::new(target, rules, facts.linker.abi);
    let is_container =
        facts.launch.is_some() || facts.confinement.runtime.is_some_and(Runtime::has_host);
    for _ in 0..MAX_ROUNDS {
        let findings = diagnose::faults(&Context::new(facts, rules));
        // A note too can become an error, under `--require`.
        let fixes: Vec<&Fix> = findings.iter().flat_map(|finding| &finding.fixes).collect();
        let mut paths = text::unique(
            fixes
                .iter()
                .flat_map(|fix| fix.touches(facts))
                .map(|touch| touch.path),
        );
        let installs = fixes.iter().filter_map(|fix| fix.install());
        let mut names = text::unique(installs.flat_map(|install| install.bare_names()));
        let known = &mut facts.preflight;
        paths.retain(|path| !known.paths.contains_key(path));
        paths.truncate(MAX_PATHS.saturating_sub(known.paths.len()));
        names.retain(|name| !known.packages.contains_key(*name));
        if paths.is_empty() && names.is_empty() {
            return;
        }
        // What cannot be read here keeps a fix manual, which its own words say.
        target.ignoring_unread(|| {
            known.paths.extend(paths.iter().map(|path| {
                (
                    path.clone(),
                    PathState::read(target, rules, path, is_container),
                )
            }));
            if !names.is_empty() {
                known.packages.extend(
                    names
                        .iter()
                        .map(ToString::to_string)
                        .zip(packages.states(&names)),
                );
            }
        });
    }
}
