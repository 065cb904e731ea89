//! Seeded damage to the files and reports of scenarios: no panic, and no raw text in any output.

use cldoctor::diagnose;
use cldoctor::facts::Facts;
use cldoctor::output::script::{self, Audience};
use cldoctor::output::{self, Format, Style};
use cldoctor::rules::Rules;
use cldoctor::tree::Kind;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::Value;

use crate::scenario::Scenario;

const HOSTILE: [&str; 6] =
    ["", "/", "/etc/x\x1b[2J\r\n$(id)`id`';é.icd", "-rf", "\u{202e}../../etc/passwd", "18446744073709551616:0"];

fn runner() -> TestRunner {
    TestRunner::new(Config {
        cases: 400,
        max_shrink_iters: 0,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })
}

fn scenarios() -> Vec<Scenario> {
    crate::all().into_iter().flat_map(|(_, scenarios)| scenarios).collect()
}

fn assert_inert(facts: &Facts, rules: &Rules) {
    let diagnosis = diagnose::diagnose(facts, rules, &[]).unwrap();
    let style = Style { verbose: true, ..crate::TERMINAL };
    let formats = [Format::Text, Format::Json, Format::Markdown]
        .map(|format| output::diagnosis(&diagnosis, format, &style).unwrap());
    for output in formats.into_iter().chain([script::render(&diagnosis, &Audience::ThisSystem)]) {
        assert!(!output.contains(|c| c != '\n' && cldoctor::text::is_hazard(c)), "{output:?}");
    }
}

#[test]
fn damaged_files_are_survived() {
    let (rules, scenarios) = (Rules::built_in().unwrap(), scenarios());
    let edits = prop::collection::vec((any::<Index>(), 0..1200_usize, any::<bool>(), any::<u8>()), 1..40);
    let test = |(which, edits): (Index, Vec<(Index, usize, bool, u8)>)| {
        let mut scenario = which.get(&scenarios).clone();
        // The program named by --app must stay one, or there is rightly no diagnosis.
        let mut files: Vec<_> = scenario
            .files
            .0
            .values_mut()
            .filter(|item| item.kind == Kind::File && item.mode != 0o755 && !item.content.is_empty())
            .collect();
        for (file, offset, from_end, byte) in edits {
            let content = &mut file.get_mut(&mut files).content;
            let at = if from_end { content.len() - 1 - offset % 300 % content.len() } else { offset % content.len() };
            content[at] = byte;
        }
        assert_inert(&scenario.without_overrides().facts(&rules, true), &rules);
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
    let rules = Rules::built_in().unwrap();
    let saved: Vec<Value> =
        scenarios().iter().map(|scenario| serde_json::to_value(scenario.facts(&rules, true)).unwrap()).collect();
    let test = |(which, edits): (Index, Vec<(Index, Index)>)| {
        let mut value = which.get(&saved).clone();
        for (leaf, choice) in edits {
            let mut edited = value.clone();
            let leaf = leaves(&mut edited).swap_remove(leaf.index(leaves(&mut value).len()));
            *leaf = match leaf {
                Value::Bool(flag) => (!*flag).into(),
                Value::Number(_) => (*choice.get(&[0, 1, 7, 65534, u32::MAX])).into(),
                _ => (*choice.get(&HOSTILE)).into(),
            };
            if serde_json::from_value::<Facts>(edited.clone()).is_ok() {
                value = edited;
            }
        }
        assert_inert(&serde_json::from_value(value).unwrap(), &rules);
        Ok(())
    };
    runner().run(&(any::<Index>(), prop::collection::vec(any::<(Index, Index)>(), 1..16)), test).unwrap();
}
