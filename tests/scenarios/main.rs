//! Every scenario of `fixtures/scenarios`, through the same code as a real system.

mod elf;
mod forms;
mod hostile;
mod interface;
mod laws;
mod layers;
mod manual;
mod memory;
mod passthrough;
mod released;
mod reports;
mod rule_keys;
mod scenario;
mod screen;
mod snapshots;
mod tables;

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::LazyLock;

use cldoctor::catalog::{self, paste};
use cldoctor::diagnose;
use cldoctor::finding::{Action, Diagnosis, StageName};

use cldoctor::output::{self, Format, Style};
use cldoctor::rules::Rules;

use self::scenario::Scenario;

const TERMINAL: Style = Style {
    width: Some(80),
    colour: false,
    ascii: false,
    verbose: false,
};

static RULES: LazyLock<Rules> = LazyLock::new(|| Rules::built_in().unwrap());

/// Each file's name, with its scenarios.
static FILES: LazyLock<Vec<(String, Vec<Scenario>)>> = LazyLock::new(|| {
    let read = |file: PathBuf| {
        let scenarios = scenario::read(&std::fs::read_to_string(&file).unwrap());
        (
            file.file_stem().unwrap().to_str().unwrap().to_owned(),
            scenarios,
        )
    };
    files_of("scenarios").into_iter().map(read).collect()
});

fn files_of(folder: &str) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(scenario::fixtures().join(folder)).unwrap();
    let mut files: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    files.sort();
    files
}

fn all() -> impl Iterator<Item = &'static Scenario> {
    FILES.iter().flat_map(|(_, scenarios)| scenarios)
}

fn diagnose(scenario: &Scenario) -> Diagnosis {
    diagnose::diagnose(scenario.gathered(false), &RULES, &scenario.request()).unwrap()
}

fn text(diagnosis: &Diagnosis, style: Style) -> String {
    output::diagnosis(diagnosis, Format::Text, &style).unwrap()
}

#[test]
fn each_scenario_gives_the_findings_that_it_expects() {
    let mut failures = String::new();
    for (file, scenario) in FILES
        .iter()
        .flat_map(|(file, scenarios)| scenarios.iter().map(move |scenario| (file, scenario)))
    {
        let diagnosis = diagnose(scenario);
        let found: Vec<String> = diagnosis
            .faults()
            .map(|finding| format!("{}:{}", finding.severity.name(), finding.kind.id))
            .collect();
        let whole = text(
            &diagnosis,
            Style {
                width: None,
                verbose: true,
                ..TERMINAL
            },
        );
        let unsaid: Vec<_> = scenario
            .says
            .iter()
            .filter(|phrase| !whole.contains(*phrase))
            .collect();
        let said: Vec<_> = scenario
            .never
            .iter()
            .filter(|phrase| whole.contains(*phrase))
            .collect();
        if Some(&found) != scenario.expected.as_ref() || !unsaid.is_empty() || !said.is_empty() {
            failures += &format!(
                "\n#### {file}: {}\nexpected {:?}, unsaid {unsaid:?}, said {said:?}\n{whole}",
                scenario.name, scenario.expected
            );
        }
    }
    assert!(failures.is_empty(), "{failures}");
}

#[test]
fn each_finding_has_a_file_in_which_it_fires_and_a_near_miss_stays_quiet() {
    let of_logs = [
        &paste::NO_PLATFORMS,
        &paste::PROGRAM_FAILED,
        &paste::NOTHING_RECOGNISED,
    ];
    let of_systems = catalog::KINDS
        .iter()
        .filter(|kind| kind.stage <= StageName::Program && !of_logs.contains(kind));
    for kind in of_systems {
        let scenarios = &FILES
            .iter()
            .find(|(file, _)| file == kind.id)
            .unwrap_or_else(|| panic!("fixtures/scenarios/{}.txt is missing", kind.id))
            .1;
        let fires = |scenario: &Scenario| {
            diagnose(scenario)
                .findings
                .iter()
                .any(|finding| finding.kind == *kind)
        };
        assert!(scenarios.iter().any(fires), "{} never fires", kind.id);
        assert!(
            scenarios
                .iter()
                .any(|scenario| !fires(scenario) && scenario.expected == Some(Vec::new())),
            "{} has no quiet near miss",
            kind.id
        );
    }
}

#[test]
fn each_stack_has_a_healthy_and_a_broken_scenario() {
    let judged = all().map(|scenario| {
        let facts = scenario.gathered(false);
        let stacks: Vec<String> = facts
            .software
            .drivers
            .iter()
            .filter_map(|driver| driver.stack(&RULES, facts.is_android()))
            .map(|stack| stack.id.to_string())
            .collect();
        (stacks, scenario.expected == Some(Vec::new()))
    });
    let judged: Vec<_> = judged.collect();
    for (stack, healthy) in RULES
        .stacks
        .iter()
        .flat_map(|stack| [(stack, true), (stack, false)])
    {
        assert!(
            judged.contains(&(vec![stack.id.to_string()], healthy)),
            "{} alone has no scenario with healthy = {healthy}",
            stack.id
        );
    }
}

/// This applies the actions, and `tests/cli` and `tests/system` run the script that is made of
/// them.
#[test]
fn a_fix_that_only_changes_files_cures_its_finding() {
    let mut applied = HashSet::new();
    for scenario in all().filter(|scenario| !scenario.has_probe()) {
        let (before, mut cured) = (diagnose(scenario), scenario.edited());
        let mut treated = Vec::new();
        for finding in before.faults() {
            let Some(fix) = finding.fixes.iter().find(|fix| fix.is_automatic()) else {
                continue;
            };
            let mut actions: Vec<&Action> =
                fix.steps.iter().filter_map(|step| step.action()).collect();
            // After a link or a move, `ldconfig` only tidies up.
            if let [
                Action::Link { .. } | Action::Rename { .. },
                ..,
                Action::Ldconfig,
            ] = actions[..]
            {
                actions.pop();
            }
            if !actions
                .iter()
                .any(|action| memory::needs_real_system(action))
            {
                actions.iter().for_each(|action| cured.files.apply(action));
                applied.extend(actions.into_iter().map(std::mem::discriminant));
                treated.push(finding.kind);
            }
        }
        if !treated.is_empty() {
            let after = diagnose(&cured);
            assert!(
                !after.faults().any(|left| treated.contains(&left.kind)),
                "{}:\n{}",
                scenario.name,
                text(&after, TERMINAL)
            );
        }
    }
    assert_eq!(
        applied.len(),
        5,
        "each action that `Memory::apply` knows must be tried"
    );
}

#[test]
fn on_an_exynos_phone_dev_gives_the_link_flags_in_order() {
    let target = all()
        .find(|scenario| scenario.name.starts_with("Exynos"))
        .unwrap()
        .target();
    let system = cldoctor::facts::system::System::gather(&target, &RULES);
    let development = cldoctor::facts::dev::Development::gather(
        &target,
        &RULES,
        &system,
        None,
        std::time::Duration::ZERO,
    )
    .unwrap();
    let diagnosis = diagnose::build::diagnose(&development, &system, &RULES, &target, &[]);
    assert_eq!(
        diagnosis.findings[0].fixes[0].steps[0].work.to_string(),
        "-L/system/vendor/lib64 -lion_exynos -lOpenCL"
    );
}

#[test]
fn a_fix_uses_the_systems_own_package_manager() {
    let mut rules = Rules::built_in().unwrap();
    let for_fedora =
        include_str!("../../rules/vivante.toml").replace("[\"yocto\"]", "[\"fedora\"]");
    rules.add("vivante.toml", &for_fedora, true).unwrap();
    let replaced =
        "== replaced\narch aarch64\nuse torizon imx8qm ocl-icd\nfile /etc/os-release ID=fedora";
    let facts = scenario::read(replaced)[0].facts(&rules, false);
    let printed = text(
        &diagnose::diagnose(&facts, &rules, &Default::default()).unwrap(),
        TERMINAL,
    );
    assert!(
        printed.contains("dnf install --allowerasing libopencl-imx") && !printed.contains("apt"),
        "{printed}"
    );
}

/// A miss starts the search of the disk, which costs seconds on a memory card.
#[test]
fn nothing_is_missed_on_a_healthy_system() {
    for stack in [
        "debian pocl",
        "torizon imx8qm",
        "debian rk3588 mali",
        "debian rusticl",
        "debian nvidia",
    ] {
        let facts = scenario::read(&format!("== healthy\narch aarch64\nuse {stack}"))[0]
            .facts(&RULES, false);
        assert_eq!(facts.software.search.missing.keys().next(), None, "{stack}");
    }
}
