//! What every screen promises to a reader at a serial console.

use cldoctor::catalog::unchecked::NOT_CHECKED;
use cldoctor::finding::{Diagnosis, Severity, Verdict, Work};
use cldoctor::output::{self, Format, Style};
use cldoctor::text;

use crate::{TERMINAL, diagnose, scenario};

fn each() -> impl Iterator<Item = (&'static str, Diagnosis)> {
    crate::all().map(|scenario| (scenario.name.as_str(), diagnose(scenario)))
}

fn of(lines: &str) -> Diagnosis {
    diagnose(&scenario::read(&format!("== case\narch aarch64\n{lines}"))[0])
}

#[test]
fn one_fault_fits_80_by_24_with_its_cause_and_fix() {
    let (mut count, mut too_tall) = (0, String::new());
    for (name, diagnosis) in each().filter(|(_, diagnosis)| diagnosis.faults().count() == 1) {
        let fault = diagnosis.faults().next().unwrap();
        for ascii in [false, true] {
            let screen = crate::text(&diagnosis, Style { ascii, ..TERMINAL });
            let rows: usize = screen
                .lines()
                .map(|line| line.chars().count().div_ceil(80).max(1))
                .sum();
            // One row is for the next prompt.
            if rows > 23 {
                too_tall += &format!("== {name}: {rows} rows\n{screen}");
            }
            assert!(
                screen.contains(&format!("[{}]:", fault.kind.id))
                    && !screen.contains("searched in"),
                "{screen}"
            );
            assert_eq!(
                screen.contains("\n  Fix"),
                !fault.fixes.is_empty(),
                "{screen}"
            );
        }
        count += 1;
    }
    assert!(
        count > 150 && too_tall.is_empty(),
        "{count} faults\n{too_tall}"
    );
}

#[test]
fn no_command_is_printed_twice() {
    let mut count = 0;
    for (name, diagnosis) in each() {
        let steps = diagnosis
            .findings
            .iter()
            .flat_map(|finding| &finding.fixes)
            .flat_map(|fix| &fix.steps);
        let commands = steps.filter(|step| {
            matches!(
                step.work,
                Work::Action(_) | Work::Command(_) | Work::SetVariable(..)
            )
        });
        let screen = crate::text(
            &diagnosis,
            Style {
                width: None,
                verbose: true,
                ..TERMINAL
            },
        );
        for command in commands.map(|step| step.work.to_string()) {
            let times = screen
                .lines()
                .filter(|line| line.trim().trim_start_matches("RUN ") == command)
                .count();
            assert_eq!(times, 1, "{name}: {command}\n{screen}");
            count += 1;
        }
    }
    assert!(count > 200);
}

#[test]
fn once_a_kernel_has_run_only_what_was_not_checked_is_noted() {
    let mut hidden = 0;
    for (name, diagnosis) in
        each().filter(|(_, it)| it.works() && it.faults().next().is_none() && it.program.is_none())
    {
        let (screen, verbose) = (
            crate::text(&diagnosis, TERMINAL),
            crate::text(
                &diagnosis,
                Style {
                    verbose: true,
                    ..TERMINAL
                },
            ),
        );
        for note in &diagnosis.findings {
            let label = format!("note[{}]", note.kind.id);
            assert_eq!(
                (screen.contains(&label), verbose.contains(&label)),
                (note.kind == &NOT_CHECKED, true),
                "{name}"
            );
            hidden += usize::from(note.kind != &NOT_CHECKED);
        }
    }
    assert!(hidden > 0);
}

#[test]
fn a_healthy_system_says_where_the_kernel_ran_and_an_unknown_gpu_is_no_pass() {
    let diagnosis =
        of("use debian pocl kernel-ran\ndir /sys/bus/platform/devices\nboard PC acme,pc");
    let screen = crate::text(&diagnosis, TERMINAL);
    assert_eq!(
        (diagnosis.verdict, diagnosis.count(Severity::Error)),
        (Verdict::Working, 0)
    );
    assert!(
        screen.ends_with("\n\nOpenCL is working. The test program ran on the CPU.\n"),
        "{screen}"
    );
    assert!(
        screen.contains("  ! Hardware      no known GPU"),
        "{screen}"
    );
    assert_eq!(
        serde_json::to_value(&diagnosis).unwrap()["stages"][0]["status"],
        "passed"
    );
}

#[test]
fn the_faults_of_a_container_share_one_set_of_flags() {
    let diagnosis = each()
        .find(|(name, _)| name.starts_with("the mode hides the cgroup"))
        .unwrap()
        .1;
    let verbose = Style {
        verbose: true,
        ..TERMINAL
    };
    for shown in [Format::Text, Format::Markdown]
        .map(|format| output::diagnosis(&diagnosis, format, &verbose).unwrap())
    {
        assert!(
            shown.contains("--group-add 44 --device-cgroup-rule 'c 199:0 rwm'\n"),
            "{shown}"
        );
        assert_eq!(
            [
                shown.matches("--group-add").count(),
                shown.matches("services:").count()
            ],
            [1, 1],
            "{shown}"
        );
    }
    let own = diagnosis
        .faults()
        .map(|fault| fault.fixes[0].steps[0].work.to_string());
    assert_eq!(
        text::and_list(own),
        "--group-add 44 and --device-cgroup-rule 'c 199:0 rwm'"
    );
}

#[test]
fn a_gpu_that_was_passed_over_gets_its_fix_without_its_note() {
    let mut count = 0;
    for (name, diagnosis) in each() {
        let notes = diagnosis
            .findings
            .iter()
            .filter(|it| it.keeps_gpu_away && it.severity == Severity::Note);
        for best in notes.filter_map(|note| note.fixes.first()) {
            let screen = crate::text(
                &diagnosis,
                Style {
                    width: None,
                    ..TERMINAL
                },
            );
            assert!(
                screen.contains("To use the GPU") && screen.contains(&best.description),
                "{name}: {screen}"
            );
            count += 1;
        }
    }
    assert!(count > 0);
}
