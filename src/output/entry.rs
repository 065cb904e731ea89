//! What a text format shows of a finding. An entry may leave parts out; the finding itself never
//! changes.

use std::ops::Deref;

use crate::finding::{Diagnosis, Evidence, Finding, Fix, Severity, Symptom, Work};
use crate::text;

#[derive(Clone)]
pub struct Entry<'f> {
    pub finding: &'f Finding,
    pub evidence: Vec<Evidence>,
    pub symptom: Option<Symptom>,
    pub fixes: Vec<Fix>,
}

impl Deref for Entry<'_> {
    type Target = Finding;

    fn deref(&self) -> &Finding {
        self.finding
    }
}

/// A way to say how a container starts.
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

impl<'f> Entry<'f> {
    pub fn whole(finding: &'f Finding) -> Self {
        let fixes = finding.own_fixes().cloned().collect();
        Self {
            finding,
            evidence: finding.evidence.clone(),
            symptom: finding.symptom.clone(),
            fixes,
        }
    }

    /// Under `--compose`, each service has its one block already.
    fn needs_launch(&self) -> bool {
        self.severity != Severity::Note
            && self.service.is_none()
            && self.fixes.first().and_then(launcher).is_some()
    }

    fn position_of(&self, form: Launcher) -> Option<usize> {
        self.fixes
            .iter()
            .position(|fix| launcher(fix) == Some(form))
    }
}

/// Makes one change to how a container starts, for all the faults that need one. The last of them
/// gets it, so that it is still on the screen at the end.
fn join_launch_fixes(mut entries: Vec<&mut Entry>) {
    if entries.len() < 2 {
        return;
    }
    let scope = format!("This is one fix for {} faults.", entries.len());
    let mut joined = Vec::new();
    for form in text::unique(entries[0].fixes.iter().filter_map(launcher)) {
        // A form that only some faults have would look like a whole fix, and not be one.
        let positions: Option<Vec<usize>> = entries
            .iter()
            .map(|entry| entry.position_of(form))
            .collect();
        let Some(positions) = positions else { continue };
        let parts = entries
            .iter_mut()
            .zip(positions)
            .map(|(entry, position)| entry.fixes.remove(position));
        joined.push(Fix::combined(parts.collect()).introduced_by(&scope));
    }
    if let Some(last) = entries.pop().filter(|_| !joined.is_empty()) {
        last.fixes.splice(0..0, joined);
        for earlier in entries {
            earlier.fixes.insert(0, Fix::advice("See below."));
        }
    }
}

/// All findings, for a reader who goes from the first to the last.
pub fn entries(diagnosis: &Diagnosis) -> Vec<Entry<'_>> {
    let mut entries: Vec<Entry> = diagnosis.findings.iter().map(Entry::whole).collect();
    join_launch_fixes(
        entries
            .iter_mut()
            .filter(|entry| entry.needs_launch())
            .collect(),
    );
    entries
}
