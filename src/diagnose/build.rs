//! The diagnosis of `cldoctor dev`. Its findings do not depend on each other, so it needs none of the passes.

use crate::advice::Advisor;
use crate::checks;
use crate::examined::Target;
use crate::facts::dev::Development;
use crate::facts::system::System;
use crate::finding::{Diagnosis, Stage, StageName, Status, Topic, gate};
use crate::rules::{Rules, Stack};

pub fn diagnose(found: &Development, system: &System, rules: &Rules, target: &Target) -> Diagnosis {
    let is_installed = |stack: &&Stack| found.vendor_libraries.iter().any(|name| stack.is_linked_by(name));
    let advisor = Advisor::of_system(rules, system, rules.stacks.iter().filter(is_installed).collect());
    let mut findings = checks::build::check(&advisor, found, target.kind);
    gate::decide(None, &mut findings);
    let stage = |name: StageName, detail: &Option<String>, unknown: &str| {
        let finding = findings.iter().find(|finding| finding.kind.stage == name);
        let (status, absent) = match finding {
            Some(finding) if finding.is_error() => (Status::Failed, "not found"),
            Some(_) => (Status::NotChecked, "not found"),
            None if detail.is_some() => (Status::Passed, unknown),
            None => (Status::NotChecked, unknown),
        };
        Stage::new(name, status, [detail.as_deref().unwrap_or(absent)])
    };
    let compiler = found.compiler.as_ref().map(|compiler| format!("{} ({})", compiler.command, compiler.triplet));
    let stages = vec![
        stage(StageName::Compiler, &compiler, "none named with --cc"),
        stage(StageName::Headers, &found.header, "not checked"),
        stage(StageName::Library, &found.library, "not checked"),
        stage(StageName::PkgConfig, &found.pkg_config_file, "not checked"),
    ];
    let parts =
        [system.describe(rules), target.kind.describe(&target.name), Some(format!("building for {}", found.abi))];
    let described = parts.into_iter().flatten().collect::<Vec<_>>().join(", ");
    let diagnosis = Diagnosis::new(Topic::Development, &described, stages, findings, false);
    Diagnosis { on_target: advisor.on_target(target.kind.way_in()), ..diagnosis }
}
