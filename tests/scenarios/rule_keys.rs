//! `docs/rule-keys.md` is made from the comments of `src/rules/`. Its examples make a rule file
//! that loads.

use std::fmt::Write;

use cldoctor::rules::{File, Rules};
use serde_json::Value;

use crate::manual::assert_current;

const START: &str = "# Rule keys

Generated from `src/rules/`. [Rules](rules.md) shows whole files. Every file starts with `format = 1`. A key in **bold** is required.
Every entry also takes `extends = true`. Names of files, platforms, compatibles and variables may hold `*` and `?`.
";
const TOP_TABLES: [&str; 8] = [
    "stack",
    "gpu",
    "soc",
    "problem",
    "extension",
    "program",
    "distribution",
    "environment",
];

struct Key {
    name: String,
    kind: String,
    meaning: String,
    example: String,
    is_required: bool,
}

struct Table {
    header: String,
    about: String,
    keys: Vec<Key>,
}

fn comment(schema: &Value) -> String {
    let comment = schema["description"].as_str().unwrap_or("");
    comment.replace('\n', " ")
}

/// The type behind a reference or an `Option`.
fn resolved<'s>(root: &'s Value, schema: &'s Value) -> &'s Value {
    if let Some(reference) = schema["$ref"].as_str() {
        resolved(root, root.pointer(&reference[1..]).unwrap())
    } else if let Some(inner) = schema["anyOf"].get(0) {
        resolved(root, inner)
    } else {
        schema
    }
}

fn kind(root: &Value, schema: &Value) -> String {
    let schema = resolved(root, schema);
    let name = schema["type"].get(0).unwrap_or(&schema["type"]);
    if schema["enum"].is_array() || schema["oneOf"].is_array() {
        return "choice".to_owned();
    }
    match name.as_str().unwrap() {
        "array" => {
            let item = schema["prefixItems"].get(0).unwrap_or(&schema["items"]);
            format!("list of {}", kind(root, item))
        }
        "object" => format!("table of {}", kind(root, &schema["additionalProperties"])),
        "string" => "text".to_owned(),
        "integer" => "number".to_owned(),
        other => other.to_owned(),
    }
}

/// The table at `path` and those inside it. None if the key is a plain one.
fn tables(root: &Value, path: &str, field: &Value) -> Vec<Table> {
    let field = resolved(root, field);
    let (header, schema) = match field.get("items") {
        Some(item) => (format!("[[{path}]]"), resolved(root, item)),
        None => (format!("[{path}]"), field),
    };
    let Some(fields) = schema["properties"].as_object() else {
        return Vec::new();
    };
    let required = schema["required"].as_array().cloned().unwrap_or_default();
    let mut keys = Vec::new();
    let mut inner = Vec::new();
    for (name, field) in fields {
        let own = tables(root, &format!("{path}.{name}"), field);
        if own.is_empty() {
            let comment = comment(field);
            let (meaning, example) = comment.split_once(". Example: ").expect(name);
            keys.push(Key {
                name: name.clone(),
                kind: kind(root, field),
                meaning: meaning.to_owned(),
                example: example.trim_matches('`').to_owned(),
                is_required: required.contains(&name.as_str().into()),
            });
        }
        inner.extend(own);
    }
    keys.sort_by_key(|key| !key.is_required);
    let about = comment(schema);
    inner.insert(
        0,
        Table {
            header,
            about,
            keys,
        },
    );
    inner
}

fn all_tables() -> Vec<Table> {
    let root = schemars::schema_for!(File).to_value();
    let fields = root["properties"].as_object().unwrap();
    assert_eq!(fields.len(), TOP_TABLES.len() + 1, "beside `format`");
    let tops = TOP_TABLES.iter();
    tops.flat_map(|name| tables(&root, name, &fields[*name]))
        .collect()
}

#[test]
fn the_page_of_rule_keys_is_current() {
    let mut page = START.to_owned();
    for Table {
        header,
        about,
        keys,
    } in all_tables()
    {
        let level = if header.contains('.') { "###" } else { "##" };
        write!(page, "\n{level} `{header}`\n\n{about}\n\n").unwrap();
        page += "| Key | Type | Example | Meaning |\n|---|---|---|---|\n";
        for key in keys {
            let bold = if key.is_required { "**" } else { "" };
            let Key {
                name,
                kind,
                example,
                meaning,
                ..
            } = key;
            writeln!(
                page,
                "| {bold}`{name}`{bold} | {kind} | `{example}` | {meaning} |"
            )
            .unwrap();
        }
    }
    assert_current("docs/rule-keys.md", &page);
}

#[test]
fn the_examples_make_a_rule_file() {
    let mut file = "format = 1\n".to_owned();
    for table in all_tables() {
        writeln!(file, "{}", table.header).unwrap();
        for key in table.keys {
            writeln!(file, "{} = {}", key.name, key.example).unwrap();
        }
    }
    let mut rules = Rules::built_in().unwrap();
    rules.add("rule-keys.toml", &file, true).unwrap();
    assert_eq!(rules.unknown_reference(), None);
}
