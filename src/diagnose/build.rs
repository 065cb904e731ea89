//! The diagnosis of `cldoctor dev`. It has its own facts and its own checklist.

use super::grade::Scale;
use super::{finish, judge, stages};
use crate::advice::Advisor;
use crate::checks;
use crate::facts::dev::Development;
use crate::facts::system::System;
use crate::finding::{Diagnosis, Finding, Stage, StageName, Status, Topic};
use crate::rules::{Rules, Stack};
use crate::target::Target;

/// `detail` is what was found, and `unknown` the words for a stage that has neither that nor a
/// finding.
fn stage(name: StageName, detail: Option<&str>, unknown: &str, findings: &[Finding]) -> Stage {
    let is_faulty = findings.iter().any(|finding| finding.kind.stage == name);
    let status = if detail.is_some() && !is_faulty {
        Status::Passed
    } else {
        Status::NotChecked
    };
    let line = detail.unwrap_or(if is_faulty { "not found" } else { unknown });
    stages::with_findings(name, status, vec![line.to_owned()], findings)
}

fn has_libraries_of(found: &Development, stack: &Stack) -> bool {
    found
        .vendor_libraries
        .iter()
        .any(|name| stack.is_linked_by(name))
}

pub fn diagnose(
    found: &Development,
    system: &System,
    rules: &Rules,
    target: &Target,
    ignored: &[String],
) -> Diagnosis {
    let advisor = Advisor::of_system(
        rules,
        system,
        rules
            .stacks
            .iter()
            .filter(|stack| has_libraries_of(found, stack))
            .collect(),
    );
    let faults = checks::build::check(&advisor, found, target.kind);
    let findings = finish(None, judge(faults, &Scale::default(), ignored));
    let compiler = found
        .compiler
        .as_ref()
        .map(|compiler| format!("{} ({})", compiler.command, compiler.triplet));
    let stages = vec![
        stage(
            StageName::Compiler,
            compiler.as_deref(),
            "none named with --cc",
            &findings,
        ),
        stage(
            StageName::Headers,
            found.header.as_deref(),
            "not checked",
            &findings,
        ),
        stage(
            StageName::Library,
            found.library.as_deref(),
            "not checked",
            &findings,
        ),
        stage(
            StageName::PkgConfig,
            found.pkg_config_file.as_deref(),
            "not checked",
            &findings,
        ),
    ];
    let parts = [
        system.describe(rules),
        target.kind.describe(&target.name),
        Some(format!("building for {}", found.abi)),
    ];
    let described = parts.into_iter().flatten().collect::<Vec<_>>().join(", ");
    let diagnosis = Diagnosis::new(Topic::Development, &described, stages, findings, false);
    Diagnosis {
        on_target: advisor.on_target(target.kind.way_in()),
        ..diagnosis
    }
}
