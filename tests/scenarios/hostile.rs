//! Seeded damage to the files and reports of scenarios: no panic, and no raw text in any output.

use cldoctor::diagnose;
use cldoctor::facts::Facts;
use cldoctor::output::script::{self, Audience};
use cldoctor::output::{self, Format, Style};
use cldoctor::tree::Kind;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::Value;

use crate::RULES;

const HOSTILE: [&str; 7] = [
    "",
    "/",
    "/etc/OpenCL/vendors/$(id)`id`'$(id).icd",
    "/etc/x\x1b[2J\r\n$(id)`id`';é.icd",
    "-rf",
    "\u{202e}../../etc/passwd",
    "18446744073709551616:0",
];

fn runner() -> TestRunner {
    TestRunner::new(Config {
        cases: 400,
        max_shrink_iters: 0,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })
}

/// What a shell would expand or run: the script without its comments and what stands in single
/// quotes.
fn unquoted(script: &str) -> String {
    let (mut code, mut characters, mut in_double) = (String::new(), script.chars(), false);
    while let Some(character) = characters.next() {
        match character {
            '\\' => _ = characters.next(),
            '"' => in_double = !in_double,
            '\'' if !in_double => _ = characters.find(|next| *next == '\''),
            '#' if !in_double && code.ends_with([' ', '\n']) => {
                _ = characters.find(|next| *next == '\n')
            }
            other => code.push(other),
        }
    }
    code
}

/// Says whether the script holds hostile text at all.
fn assert_inert(facts: &Facts) -> bool {
    let diagnosis = diagnose::diagnose(facts, &RULES, &Default::default()).unwrap();
    let style = Style {
        verbose: true,
        ..crate::TERMINAL
    };
    let formats = [Format::Text, Format::Json, Format::Markdown]
        .map(|format| output::diagnosis(&diagnosis, format, &style).unwrap());
    let script = script::render(&diagnosis, &Audience::ThisSystem, None);
    for output in formats.iter().chain([&script]) {
        assert!(
            !output.contains(|c| c != '\n' && cldoctor::text::is_hazard(c)),
            "{output:?}"
        );
    }
    assert!(
        !unquoted(&script).contains("$(id)") && !unquoted(&script).contains('`'),
        "{script}"
    );
    script.contains("$(id)")
}

#[test]
fn damaged_files_are_survived() {
    let scenarios: Vec<_> = crate::all().collect();
    let edits = prop::collection::vec(
        (any::<Index>(), 0..1200_usize, any::<bool>(), any::<u8>()),
        1..40,
    );
    let test = |(which, edits): (Index, Vec<(Index, usize, bool, u8)>)| {
        let mut scenario = which.get(&scenarios).edited();
        // The program named by --app must stay one, or there is rightly no diagnosis.
        let mut files: Vec<_> = scenario
            .files
            .0
            .values_mut()
            .filter(|item| {
                item.kind == Kind::File && item.mode != 0o755 && !item.content.is_empty()
            })
            .collect();
        for (file, offset, from_end, byte) in edits {
            let content = &mut file.get_mut(&mut files).content;
            let at = if from_end {
                content.len() - 1 - offset % 300 % content.len()
            } else {
                offset % content.len()
            };
            content[at] = byte;
        }
        assert_inert(&scenario.without_overrides().facts(&RULES, true));
        Ok(())
    };
    runner().run(&(any::<Index>(), edits), test).unwrap();
}

fn leaves(value: &mut Value) -> Vec<&mut Value> {
    match value {
        Value::Array(items) => items.iter_mut().flat_map(leaves).collect(),
        Value::Object(fields) => fields.values_mut().flat_map(leaves).collect(),
        leaf => vec![leaf],
    }
}

#[test]
fn edited_reports_are_survived() {
    let saved: Vec<Value> = crate::all()
        .map(|scenario| serde_json::to_value(scenario.gathered(true)).unwrap())
        .collect();
    let hostile_scripts = std::cell::Cell::new(0);
    let test = |(which, edits): (Index, Vec<(Index, Index)>)| {
        let mut value = which.get(&saved).clone();
        let mut leaves = leaves(&mut value);
        for (leaf, choice) in edits {
            let leaf = leaf.get_mut(&mut leaves);
            **leaf = match leaf {
                Value::Bool(flag) => (!*flag).into(),
                Value::Number(_) => (*choice.get(&[0, 1, 7, 65534, u32::MAX])).into(),
                Value::String(_) => (*choice.get(&HOSTILE)).into(),
                _ => continue,
            };
        }
        let report = serde_json::json!({"format": "cldoctor-report", "format_version": 1, "schema_version": 1, "facts": value});
        if let Ok(saved) = cldoctor::report::parse(report.to_string().as_bytes()) {
            hostile_scripts.set(hostile_scripts.get() + usize::from(assert_inert(&saved.facts)));
        }
        Ok(())
    };
    runner()
        .run(
            &(
                any::<Index>(),
                prop::collection::vec(any::<(Index, Index)>(), 1..30),
            ),
            test,
        )
        .unwrap();
    assert!(
        hostile_scripts.get() >= 10,
        "only {} scripts held hostile text",
        hostile_scripts.get()
    );
}
