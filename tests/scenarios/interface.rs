//! Every name that a program or a saved file can rely on is listed in `formats/`, so a rename shows
//! in review.

use std::collections::{BTreeMap, BTreeSet};

use clap::CommandFactory;
use cldoctor::catalog;
use cldoctor::cli::Cli;
use cldoctor::facts::Facts;
use cldoctor::output::deps::Dependencies;
use cldoctor::output::diff::Comparison;
use cldoctor::output::explain::Explanation;
use cldoctor::report::Report;
use schemars::JsonSchema;
use serde_json::Value;

use crate::manual::assert_current;

/// From a place to what it can hold: types in angle brackets, and the values of an enumeration.
type Names = BTreeMap<String, BTreeSet<String>>;

fn collect(root: &Value, schema: &Value, place: &str, names: &mut Names) {
    if let Some(reference) = schema["$ref"].as_str() {
        collect(root, root.pointer(&reference[1..]).unwrap(), place, names);
    }
    for choice in ["oneOf", "anyOf", "allOf"]
        .iter()
        .filter_map(|key| schema[key].as_array())
        .flatten()
    {
        collect(root, choice, place, names);
    }
    let values = schema["enum"]
        .as_array()
        .into_iter()
        .flatten()
        .chain([&schema["const"]])
        .filter_map(Value::as_str);
    let mut held: Vec<String> = values.map(str::to_owned).collect();
    if held.is_empty() {
        let types = schema["type"]
            .as_array()
            .into_iter()
            .flatten()
            .chain([&schema["type"]])
            .filter_map(Value::as_str);
        held.extend(
            types
                .filter(|name| *name != "null")
                .map(|name| format!("<{name}>")),
        );
    }
    names.entry(place.to_owned()).or_default().extend(held);
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        collect(root, field, &format!("{place}.{name}"), names);
    }
    if schema["additionalProperties"].is_object() {
        collect(
            root,
            &schema["additionalProperties"],
            &format!("{place}.*"),
            names,
        );
    }
    let items = schema["prefixItems"]
        .as_array()
        .into_iter()
        .flatten()
        .chain([&schema["items"]]);
    for item in items.filter(|item| item.is_object()) {
        collect(root, item, &format!("{place}[]"), names);
    }
}

fn names_of<T: JsonSchema>(place: &str) -> Names {
    let schema = schemars::schema_for!(T).to_value();
    let mut names = Names::new();
    collect(&schema, &schema, place, &mut names);
    names
}

fn add_command(command: &clap::Command, place: &str, names: &mut Names) {
    names.insert(place.to_owned(), BTreeSet::new());
    for argument in command.get_arguments() {
        let values: BTreeSet<String> = argument
            .get_possible_values()
            .iter()
            .map(|value| value.get_name().to_owned())
            .collect();
        let long = argument.get_long().map(|long| format!("--{long}"));
        for flag in long
            .into_iter()
            .chain(argument.get_short().map(|short| format!("-{short}")))
        {
            names.insert(format!("{place}.{flag}"), values.clone());
            // Any flag may also stand before its command's word.
            names.insert(format!("command.{flag}"), values.clone());
        }
    }
    for subcommand in command.get_subcommands() {
        add_command(
            subcommand,
            &format!("{place}.{}", subcommand.get_name()),
            names,
        );
    }
}

fn lines(names: &Names) -> String {
    let line = |(place, held): (&String, &BTreeSet<String>)| {
        held.iter()
            .fold(format!("{place}:"), |line, word| line + " " + word)
            + "\n"
    };
    names.iter().map(line).collect()
}

pub fn of_facts() -> String {
    lines(&names_of::<Facts>("facts"))
}

pub fn of_the_rest() -> String {
    let mut names = names_of::<Report>("report");
    names.retain(|place, _| {
        !place.starts_with("report.facts.") && !place.starts_with("report.host.")
    });
    names.extend(names_of::<Dependencies>("deps"));
    names.extend(names_of::<Comparison>("diff"));
    names.extend(names_of::<Explanation>("explain"));
    names.extend(names_of::<cldoctor::output::passthrough::Passed>(
        "passthrough",
    ));
    names.extend(names_of::<cldoctor::finding::survey::Survey>("devices"));
    let triage = names_of::<cldoctor::ticket::triage::Triage>("triage");
    names.extend(
        triage
            .into_iter()
            .filter(|(place, _)| !place.contains(".finding.")),
    );
    names.extend(names_of::<cldoctor::rules::File>("rules"));
    names.extend(
        catalog::KINDS
            .iter()
            .map(|kind| (format!("finding.{}", kind.id), BTreeSet::new())),
    );
    add_command(&Cli::command(), "command", &mut names);
    lines(&names)
}

#[test]
fn the_lists_of_names_are_current() {
    assert_current("formats/facts.txt", &of_facts());
    assert_current("formats/interface.txt", &of_the_rest());
}
