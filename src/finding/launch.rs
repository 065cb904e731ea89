//! One change to how a container starts, for all the faults that need one. JSON keeps each finding's own fix.

use super::{Diagnosis, Finding, Fix, Severity, Work};
use crate::text;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Launcher {
    Flags,
    Compose,
}

fn launcher(fix: &Fix) -> Option<Launcher> {
    fix.steps.iter().find_map(|step| match step.work {
        Work::Flags(_) => Some(Launcher::Flags),
        Work::Compose(_) => Some(Launcher::Compose),
        _ => None,
    })
}

/// Under `--compose`, each service has its one block already.
fn needs_launch(finding: &Finding) -> bool {
    let best = finding.fixes.first().filter(|best| !best.is_borrowed);
    finding.severity != Severity::Note && finding.service.is_none() && best.and_then(launcher).is_some()
}

impl Diagnosis {
    /// The last of those faults gets the merged fix, so that it is still on the screen at the end.
    pub fn with_one_launch_fix(&self) -> Self {
        let mut merged = self.clone();
        let mut faults: Vec<&mut Finding> = merged.findings.iter_mut().filter(|it| needs_launch(it)).collect();
        if faults.len() < 2 {
            return merged;
        }
        // A form that only some faults have would look like a whole fix, and not be one.
        let all_have =
            |form: &Launcher| faults.iter().all(|it| it.fixes.iter().any(|fix| launcher(fix) == Some(*form)));
        let forms = text::unique(faults[0].fixes.iter().filter_map(launcher).filter(all_have));
        let scope = format!("This is one fix for {} faults.", faults.len());
        let mut fixes = Vec::new();
        for form in forms {
            let take = |it: &mut &mut Finding| it.fixes.extract_if(.., |fix| launcher(fix) == Some(form)).next();
            fixes.push(Fix::combined(faults.iter_mut().filter_map(take).collect()).introduced_by(&scope));
        }
        if let ([earlier @ .., last], false) = (&mut faults[..], fixes.is_empty()) {
            earlier.iter_mut().for_each(|fault| fault.fixes.insert(0, Fix::advice("See below.")));
            last.fixes.splice(0..0, fixes);
        }
        merged
    }
}
