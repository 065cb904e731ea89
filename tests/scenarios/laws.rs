//! What holds for every scenario, every paste and every rule, whatever their own results are.

use std::collections::BTreeSet;

use cldoctor::diagnose::{self, Request};
use cldoctor::facts::Facts;
use cldoctor::facts::run::{Exit, Run};
use cldoctor::finding::{Basis, Diagnosis, Finding, Fix, Party, Severity, StageName, Verdict};
use cldoctor::output::{self, Format, Style};
use cldoctor::program::Printed;
use cldoctor::rules::{Meaning, Pattern, Rules};
use cldoctor::ticket;

use crate::{RULES, TERMINAL, scenario};

const FATAL_LINE: &str = "CommandLine Error: Option 'x' registered more than once!";

fn pasted(text: &str, request: &Request) -> Diagnosis {
    ticket::read(&mut text.as_bytes(), &RULES)
        .unwrap()
        .diagnose(&RULES, request)
        .unwrap()
}

fn logs() -> Vec<(String, String)> {
    let mut logs = Vec::new();
    for file in crate::files_of("logs") {
        logs.push((
            file.display().to_string(),
            cldoctor::text::decode(&std::fs::read(&file).unwrap()).to_string(),
        ));
    }
    logs
}

fn errors(diagnosis: &Diagnosis) -> impl Iterator<Item = &Finding> {
    diagnosis
        .findings
        .iter()
        .filter(|finding| finding.is_error())
}

fn error_ids(diagnosis: &Diagnosis) -> Vec<&'static str> {
    errors(diagnosis).map(|error| error.kind.id).collect()
}

/// A line that a pattern fits.
fn line_of(pattern: &Pattern) -> String {
    let pieces = pattern.source().split(['{', '}']).enumerate();
    let line: String = pieces
        .map(|(index, piece)| if index % 2 == 0 { piece } else { "7" })
        .collect();
    line.replace('*', " 7 ")
}

/// One output for each message of each rule.
fn outputs(rules: &Rules) -> Vec<String> {
    let mut outputs = Vec::new();
    outputs.extend(
        rules
            .stacks
            .iter()
            .flat_map(|stack| &stack.messages)
            .map(|message| line_of(&message.text)),
    );
    outputs.extend(
        rules
            .programs
            .iter()
            .flat_map(|rule| &rule.messages)
            .map(|message| line_of(&message.text)),
    );
    for rule in &rules.problems {
        let also: Vec<String> = rule.also.iter().map(line_of).collect();
        outputs.extend(
            rule.messages
                .iter()
                .map(|message| format!("{}\n{}", line_of(message), also.join("\n"))),
        );
    }
    outputs
}

/// The facts of a system on which a program printed `output`, and aborted.
fn after_run(system: &Facts, output: &str, rules: &Rules) -> Facts {
    let mut printed = Printed::default();
    printed.push(output.as_bytes());
    printed.read_rest(rules);
    printed.keep_last_lines();
    let run = Run {
        command: "app".to_owned(),
        exit: Some(Exit::Killed {
            signal: "SIGABRT".to_owned(),
        }),
        is_about_opencl: true,
        matched: printed.matched,
        lines: printed.lines.into(),
        ..Run::default()
    };
    Facts {
        run: Some(run),
        ..system.clone()
    }
}

fn healthy() -> Facts {
    scenario::read("== healthy\narch aarch64\nuse debian pocl kernel-ran")[0].facts(&RULES, false)
}

/// The errors and warnings that a rule's message gives. Only a vendor's fix depends on the system,
/// so it is left out.
fn known_faults(diagnosis: &Diagnosis) -> BTreeSet<(Severity, &str, &str, Option<&str>)> {
    let mut known = BTreeSet::new();
    for fault in diagnosis.faults() {
        // Under `run`, the linker's part is checked and not read from its words.
        if matches!(fault.basis, Basis::LastResort)
            || fault.kind.stage == StageName::Loader && fault.is_checked()
        {
            continue;
        }
        let fix = fault
            .fixes
            .iter()
            .find(|fix| !fix.is_check && fault.stack.is_none());
        known.insert((
            fault.severity,
            fault.kind.id,
            &*fault.summary,
            fix.map(|fix| &*fix.description),
        ));
    }
    known
}

#[test]
fn run_and_log_agree_on_each_rules_message() {
    let system = healthy();
    let mut differences = String::new();
    let mut count = 0;
    for output in outputs(&RULES) {
        let of_log = pasted(&output, &Request::default());
        let of_run = diagnose::diagnose(
            &after_run(&system, &output, &RULES),
            &RULES,
            &Request::default(),
        )
        .unwrap();
        let expected = known_faults(&of_log);
        let found = known_faults(&of_run);
        if found != expected {
            differences += &format!("{output}\n  log: {expected:?}\n  run: {found:?}\n");
        }
        count += expected.len();
    }
    assert!(
        count > 30 && differences.is_empty(),
        "{count} faults\n{differences}"
    );
}

/// Every form in which cldoctor prints a diagnosis for people or programs.
fn screens(diagnosis: &Diagnosis) -> Vec<String> {
    vec![
        crate::text(diagnosis, TERMINAL),
        crate::text(
            diagnosis,
            Style {
                width: Some(50),
                ascii: true,
                verbose: true,
                ..TERMINAL
            },
        ),
        output::diagnosis(diagnosis, Format::Markdown, &TERMINAL).unwrap(),
        output::diagnosis(diagnosis, Format::Json, &TERMINAL).unwrap(),
    ]
}

fn verdict(diagnosis: &Diagnosis) -> (Verdict, bool, Vec<&'static str>) {
    (
        diagnosis.verdict,
        diagnosis.cpu_fallback.is_some(),
        error_ids(diagnosis),
    )
}

#[test]
fn its_own_output_reads_back_to_the_same_verdict() {
    let mut all: Vec<Diagnosis> = crate::all().map(crate::diagnose).collect();
    all.extend(
        logs()
            .iter()
            .map(|(_, log)| pasted(log, &Request::default())),
    );
    assert!(all.iter().any(|diagnosis| diagnosis.cpu_fallback.is_some()));
    let mut differences = String::new();
    for diagnosis in &all {
        for screen in screens(diagnosis) {
            let read_back = pasted(&screen, &Request::default());
            if verdict(&read_back) != verdict(diagnosis) {
                differences += &format!("{:?} for:\n{screen}\n", verdict(&read_back));
            }
        }
    }
    assert!(differences.is_empty(), "{differences}");
}

#[test]
fn a_fatal_line_after_its_own_output_is_one_more_error() {
    // One scenario of each file shows each kind of screen.
    for diagnosis in crate::FILES
        .iter()
        .map(|(_, scenarios)| crate::diagnose(&scenarios[0]))
    {
        let mut expected = error_ids(&diagnosis);
        expected.push("driver-crash");
        expected.sort();
        let brief = output::brief(&diagnosis, false);
        for screen in screens(&diagnosis).into_iter().chain([brief]) {
            let mut found = error_ids(&pasted(
                &format!("{screen}{FATAL_LINE}\n"),
                &Request::default(),
            ));
            found.sort();
            assert_eq!(found, expected, "{screen}");
        }
    }
}

/// The fix that a reader is shown for a finding: its own, or else its cause's.
fn shown_fix<'d>(diagnosis: &'d Diagnosis, finding: &'d Finding) -> Option<&'d Fix> {
    let cause = diagnosis
        .findings
        .iter()
        .find(|cause| Some(cause.id()) == finding.cause);
    cause
        .and_then(|cause| shown_fix(diagnosis, cause))
        .or(finding.own_fixes().next())
}

/// Ignores each error in turn. Says how many other errors it compared.
fn assert_fixes_stay(
    name: &str,
    request: &Request,
    diagnose: &dyn Fn(&Request) -> Diagnosis,
) -> usize {
    let whole = diagnose(request);
    let mut count = 0;
    for id in BTreeSet::from_iter(error_ids(&whole)) {
        let rest = diagnose(&Request {
            ignored: vec![id.to_owned()],
            ..request.clone()
        });
        let others: Vec<&Finding> = errors(&whole).filter(|error| error.kind.id != id).collect();
        assert_eq!(errors(&rest).count(), others.len(), "{name} without {id}");
        for (before, after) in others.into_iter().zip(errors(&rest)) {
            let fix = shown_fix(&whole, before).map(|fix| &fix.steps);
            assert_eq!(
                shown_fix(&rest, after).map(|fix| &fix.steps),
                fix,
                "{name} without {id}"
            );
            count += usize::from(fix.is_some());
        }
        assert!(
            crate::text(
                &rest,
                Style {
                    width: None,
                    ..TERMINAL
                }
            )
            .contains(&format!("Ignored: {id}.")),
            "{name}"
        );
    }
    count
}

#[test]
fn ignoring_one_error_leaves_every_other_its_fix() {
    let mut count = 0;
    for scenario in crate::all() {
        let facts = scenario.gathered(false);
        let needs_gpu = Request {
            requirements: vec!["gpu".parse().unwrap()],
            ..Request::default()
        };
        for request in [scenario.request(), needs_gpu] {
            // Without the test program, a running system cannot be asked for a GPU.
            if diagnose::diagnose(facts, &RULES, &request).is_ok() {
                count += assert_fixes_stay(&scenario.name, &request, &|request| {
                    diagnose::diagnose(facts, &RULES, request).unwrap()
                });
            }
        }
    }
    for (name, log) in logs() {
        count += assert_fixes_stay(&name, &Request::default(), &|request| pasted(&log, request));
    }
    assert!(count > 100, "{count}");
}

/// Each fault that `is_wanted` picks, with its cause.
fn causes(diagnosis: &Diagnosis, is_wanted: impl Fn(&Finding) -> bool) -> BTreeSet<String> {
    let faults = diagnosis
        .findings
        .iter()
        .filter(|finding| is_wanted(finding));
    faults
        .map(|fault| {
            format!(
                "{} {} < {:?}",
                fault.kind,
                fault.subject,
                fault.cause.as_ref().map(|id| id.kind.id)
            )
        })
        .collect()
}

#[test]
fn a_fault_in_one_driver_changes_no_other_drivers_cause() {
    let mut count = 0;
    for scenario in crate::all().filter(|scenario| !scenario.has_overrides()) {
        let [sound, broken] = ["", "needs=libzeta-core.so.1"].map(|needs| {
            let mut changed = scenario.edited();
            changed.follow("file /etc/OpenCL/vendors/zeta.icd /opt/zeta/libzeta.so");
            changed.follow(&format!(
                "lib /opt/zeta/libzeta.so exports=clGetExtensionFunctionAddress {needs}"
            ));
            changed.requirements.clear();
            crate::diagnose(&changed)
        });
        let zeta = broken
            .findings
            .iter()
            .find(|finding| finding.summary.contains("libzeta-core"));
        let Some(zeta) = zeta else { continue };
        let is_of_another =
            |finding: &Finding| finding.driver().is_some() && finding.party != zeta.party;
        assert_eq!(
            causes(&broken, is_of_another),
            causes(&sound, is_of_another),
            "{}",
            scenario.name
        );
        count += causes(&sound, is_of_another).len();
    }
    assert!(count > 100, "{count}");
}

#[test]
fn a_driver_is_not_blamed_for_another_vendors_device() {
    let request = Request {
        requirements: vec!["zeta".parse().unwrap()],
        ..Request::default()
    };
    let mut count = 0;
    for scenario in crate::all() {
        let facts = scenario.gathered(false);
        let Ok(diagnosis) = diagnose::diagnose(facts, &RULES, &request) else {
            continue;
        };
        let unmet = errors(&diagnosis)
            .find(|error| error.kind.id == "requirement-unmet")
            .unwrap();
        let cause = diagnosis
            .findings
            .iter()
            .find(|cause| Some(cause.id()) == unmet.cause);
        assert!(
            cause.is_none_or(|cause| cause.party == Party::System
                || cause.stops_all()
                || cause.party == Party::Program),
            "{}",
            scenario.name
        );
        let alone = diagnose::diagnose(facts, &RULES, &Request::default()).unwrap();
        assert_eq!(
            errors(&diagnosis).count(),
            errors(&alone).count() + 1,
            "{}",
            scenario.name
        );
        count += usize::from(alone.cpu_fallback.is_some());
    }
    assert!(count > 0);
}

#[test]
fn one_vendors_line_changes_no_other_vendors_error_in_a_paste() {
    let mut lines = Vec::new();
    for stack in &RULES.stacks {
        let fatal = stack
            .messages
            .iter()
            .find(|message| message.means != Meaning::Harmless);
        lines.extend(fatal.map(|message| (stack, line_of(&message.text))));
    }
    let mut differences = String::new();
    let mut count = 0;
    for (name, log) in logs() {
        let alone = pasted(&log, &Request::default());
        for (stack, line) in &lines {
            let is_akin =
                |id: &String| RULES.stack(id).is_some_and(|other| other.is_akin_to(stack));
            let is_of_another = |finding: &Finding| {
                !finding.vendors.is_empty() && !finding.vendors.iter().any(is_akin)
            };
            let before = causes(&alone, |finding| {
                finding.is_error() && is_of_another(finding)
            });
            if before.is_empty() {
                continue;
            }
            let after = causes(
                &pasted(&format!("{log}\n{line}\n"), &Request::default()),
                is_of_another,
            );
            if !after.is_superset(&before) {
                differences += &format!("{name} with {line}:\n  {before:?}\n  {after:?}\n");
            }
            count += before.len();
        }
    }
    assert!(
        count > 30 && differences.is_empty(),
        "{count} errors\n{differences}"
    );
}

#[test]
fn a_rule_that_is_written_later_diagnoses_an_old_report_with_its_fix() {
    let output = "loading the model\nDNN: target is not supported, switching to CPU\n";
    let facts = after_run(&healthy(), output, &RULES);
    let masked = cldoctor::report::privacy::Mask::new(&RULES)
        .facts(&facts)
        .unwrap();
    let mut rules = Rules::built_in().unwrap();
    assert!(
        !diagnose::diagnose(&masked, &rules, &Request::default())
            .unwrap()
            .fails(false)
    );

    let rule = "format = 1\n[[problem]]\nid = 'dnn'\nmessages = ['target is not supported']\nname = 'DNN refuses it'\n\
        fix = 'Allow all devices.'\ncommands = ['export DNN_ALL=1']\nsource = 'a ticket'\n";
    rules.add("dnn.toml", rule, true).unwrap();
    let screen = crate::text(
        &diagnose::diagnose(&masked, &rules, &Request::default()).unwrap(),
        TERMINAL,
    );
    assert!(
        screen.contains("error[known-problem]: DNN refuses it")
            && screen.contains("export DNN_ALL=1"),
        "{screen}"
    );
}
