//! Results as they were reviewed. They hold no sentences, so a change of words cannot hide a change
//! of result. A few whole screens hold the words.

use cldoctor::diagnose;
use cldoctor::finding::{Diagnosis, Work};
use cldoctor::output::script::{self, Audience};
use cldoctor::output::{self, Format};
use cldoctor::report;

use crate::{FILES, RULES, TERMINAL, files_of, released};

/// Between them, these show every part that a screen can have. Each is a file, and the start of a
/// scenario's name.
const SCREENS: [(&str, &str); 11] = [
    ("cpu-only", "PoCL beside an idle Mali"),
    ("cpu-only", "PoCL beside a working Mali"),
    ("device-cgroup", "the mode hides the cgroup"),
    ("device-permission", "on a host"),
    ("driver-crash", "one driver takes the other down"),
    ("missing-dependency", "two dependencies are unmet"),
    ("missing-dependency", "a fix that was tried in vain"),
    ("opencl-error", "a kernel with a typo, beside an idle Mali"),
    ("program-needs-gpu", "the GPU's driver cannot open its node"),
    ("program-variable", "a wrapper sets the variable"),
    ("requirement-unmet", "the GPU was passed over for a reason"),
];

fn assert_reviewed(folder: &str, name: &str, snapshot: &str) {
    let mut settings = insta::Settings::clone_current();
    settings.set_snapshot_path(format!("snapshots/{folder}"));
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    settings.bind(|| {
        insta::assert_snapshot!(name, snapshot.replace(env!("CARGO_PKG_VERSION"), "VERSION"))
    });
}

/// The verdict, and each finding's severity, id, subject, cause and commands.
fn result(name: &str, diagnosis: &Diagnosis) -> String {
    let only_cpu = if diagnosis.cpu_fallback.is_some() {
        ", only on the CPU"
    } else {
        ""
    };
    let mut result = format!("== {name}: {:?}{only_cpu}\n", diagnosis.verdict);
    for finding in &diagnosis.findings {
        let cause = finding
            .caused_by()
            .map_or(String::new(), |cause| format!(" < {cause}"));
        let severity = finding.severity.name();
        result += &format!(
            "{severity} {} {} ({:?}){cause}\n",
            finding.kind, finding.subject, finding.confidence
        );
        for fix in finding.own_fixes() {
            let steps = fix
                .steps
                .iter()
                .filter(|step| !matches!(step.work, Work::Words(_)));
            let commands: Vec<String> = steps
                .map(|step| format!("{:?}: {}", step.place, step.work))
                .collect();
            let how = if fix.is_automatic() {
                "automatic"
            } else {
                "manual"
            };
            let proof = if fix.proven { ", proven" } else { "" };
            if !commands.is_empty() {
                result += &format!(
                    "  {how}{proof}\n    {}\n",
                    commands.join("\n").replace('\n', "\n    ")
                );
            }
        }
    }
    result
}

fn of_log(name: &str) -> Diagnosis {
    let mut file =
        std::fs::File::open(crate::scenario::fixtures().join("logs").join(name)).unwrap();
    diagnose::paste::diagnose(cldoctor::log::read(&mut file, &RULES).unwrap(), &[])
}

fn of_scenario(file: &str, name: &str) -> Diagnosis {
    let (_, scenarios) = FILES.iter().find(|(known, _)| known == file).unwrap();
    crate::diagnose(
        scenarios
            .iter()
            .find(|scenario| scenario.name.starts_with(name))
            .expect(name),
    )
}

#[test]
fn the_result_of_each_scenario() {
    for (file, scenarios) in FILES.iter() {
        let results: String = scenarios
            .iter()
            .map(|scenario| result(&scenario.name, &crate::diagnose(scenario)))
            .collect();
        assert_reviewed("results", file, &results);
    }
}

#[test]
fn the_result_of_each_log() {
    let mut results = String::new();
    for file in files_of("logs") {
        let name = file.file_name().unwrap().to_str().unwrap();
        results += &result(name, &of_log(name));
    }
    assert_reviewed("results", "logs", &results);
}

/// These reports come from real containers, processes and drivers, so no scenario has their
/// results.
#[test]
fn the_result_of_each_real_report() {
    let mut results = String::new();
    for (name, content) in released::files_in("reports", 320) {
        if !name.contains("/scenario-") {
            let facts = report::parse(content.as_bytes()).unwrap().facts;
            results += &result(
                name,
                &diagnose::diagnose(&facts, &RULES, &Default::default()).unwrap(),
            );
        }
    }
    assert_reviewed("results", "released", &results);
}

#[test]
fn some_whole_screens() {
    let mut screens = String::new();
    for (file, name) in SCREENS {
        screens += &format!(
            "== {name}\n{}\n",
            crate::text(&of_scenario(file, name), TERMINAL)
        );
    }
    screens += &format!(
        "== a paste\n{}",
        crate::text(&of_log("vivante-ldd.log"), TERMINAL)
    );
    assert_reviewed("screens", "text", &screens);

    let diagnosis = of_scenario("missing-dependency", "two dependencies are unmet");
    assert_reviewed(
        "screens",
        "markdown",
        &output::diagnosis(&diagnosis, Format::Markdown, &TERMINAL).unwrap(),
    );
    assert_reviewed("screens", "json", &output::json(&diagnosis).unwrap());
    let script = script::render(&diagnosis, &Audience::ThisSystem, None);
    assert_reviewed(
        "screens",
        "script",
        script.split(script::HELPERS_HEADING).next().unwrap(),
    );
}
