//! Keeps a screen from printing a command twice. A repeat is never just dropped, since a fix may
//! need it again, as with `ldconfig`.

use std::collections::HashSet;

use super::entry::Entry;
use crate::finding::{Fix, Place, Step, Work};

#[derive(Default)]
pub struct Printed {
    commands: HashSet<String>,
    best_fixes: Vec<Fix>,
}

/// A Dockerfile line counts as the command in it.
fn command(step: &Step) -> Option<String> {
    match &step.work {
        Work::Words(_) => None,
        Work::Run(command) => Some(command.clone()),
        work => Some(work.to_string()),
    }
}

/// Whether `other` has only the steps of `best`, as lines for a Dockerfile.
fn is_for_dockerfile(other: &Fix, best: &Fix) -> bool {
    other
        .steps
        .iter()
        .any(|step| matches!(step.work, Work::Run(_)))
        && other
            .steps
            .iter()
            .map(command)
            .eq(best.steps.iter().map(command))
}

/// Puts a sentence in place of such a fix.
pub fn fold_dockerfile(fixes: &mut Vec<Fix>) {
    if let [best, other, ..] = &mut fixes[..]
        && is_for_dockerfile(other, best)
    {
        let after = best
            .steps
            .iter()
            .rposition(|step| step.place == Place::Target)
            .map_or(0, |last| last + 1);
        best.steps.insert(
            after,
            Step::words(
                Place::Target,
                "To keep this, put it in the Dockerfile too, after RUN.",
            ),
        );
        fixes.remove(1);
    }
}

impl Printed {
    fn has(&self, step: &Step) -> bool {
        command(step).is_some_and(|command| self.commands.contains(&command))
    }

    pub fn leave_out(&mut self, finding: &mut Entry) {
        for (index, mut fix) in std::mem::take(&mut finding.fixes).into_iter().enumerate() {
            let is_repeat = fix.has_steps() && fix.steps.iter().all(|step| self.has(step));
            if index > 0 && is_repeat {
                continue;
            } else if index == 0 && fix.has_steps() && self.best_fixes.contains(&fix) {
                finding.fixes.push(Fix::advice("The same as above."));
                continue;
            }
            if index == 0 {
                self.best_fixes.push(fix.clone());
            }
            for step in &mut fix.steps {
                if let Some(command) =
                    command(step).filter(|command| !self.commands.insert(command.clone()))
                {
                    let start = command.split_whitespace().next().unwrap_or("");
                    step.work =
                        Work::Words(format!("The step above that starts with \"{start}\"."));
                }
            }
            finding.fixes.push(fix);
        }
    }
}
