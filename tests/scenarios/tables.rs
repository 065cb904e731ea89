//! The manual's tables of programs and of driver releases, which are made from the rules.

use std::fmt::Write;

use cldoctor::rules::{Accepts, Need, Program, Rules};

use crate::RULES;
use crate::manual::assert_current;

fn need(need: &Need) -> String {
    let mut words = need.what.clone();
    if !need.only_on.is_empty() {
        write!(words, ", on {}", need.only_on.join(" and ")).unwrap();
    }
    if !need.except_on.is_empty() {
        write!(words, ", except on {}", need.except_on.join(", ")).unwrap();
    }
    if let Some(versions) = &need.versions {
        write!(words, ", in versions `{versions}`").unwrap();
    }
    if let Some(variable) = &need.unless {
        write!(words, ", unless `{variable}` is set").unwrap();
    }
    words
}

fn needs(rule: &Program) -> String {
    let mut all = Vec::new();
    if let Some(base) = &rule.builds_on {
        all.push(format!("what {} needs", RULES.program(base).unwrap().name));
    }
    if rule.device == Accepts::Gpu {
        all.push("a GPU".to_owned());
    }
    if !rule.opens.is_empty() && !rule.opens.iter().any(|name| name == "libOpenCL.so.1") {
        all.push("the name `libOpenCL.so`".to_owned());
    }
    all.extend(rule.needs.iter().map(need));
    if all.is_empty() {
        all.push("any device".to_owned());
    }
    all.join("; ")
}

#[test]
fn the_page_of_programs_is_current() {
    let mut page = "# Known programs\n\nGenerated from `rules/`. `cldoctor --program NAME` checks these needs; see \
        [Your own program](programs.md).\n*Run* says with what a test compares cldoctor's prediction. *Only read* means that \
        the needs come from the source alone.\n\n| Name | Needs | To make it ask for OpenCL | Run |\n|---|---|---|---|\n"
        .to_owned();
    let mut variables = String::new();
    for rule in &RULES.programs {
        let names = cldoctor::text::unique(rule.names().skip(1)).join(", ");
        let enable = rule.enable.as_deref().unwrap_or("");
        let run = rule.tested_with.as_deref().unwrap_or("only read");
        writeln!(
            page,
            "| {names} (`{}`) | {} | {enable} | {run} |",
            rule.id,
            needs(rule)
        )
        .unwrap();
        for variable in &rule.variables {
            if let Some(effect) = &variable.tunes {
                writeln!(
                    variables,
                    "| {} | `{}` | {effect} |",
                    rule.name, variable.name
                )
                .unwrap();
            }
        }
    }
    page += "\n## Variables for tuning\n\n| Program | Variable | Effect |\n|---|---|---|\n";
    assert_current("docs/known-programs.md", &(page + &variables));
}

pub fn releases(rules: &Rules) -> String {
    let mut table = "\n## Which release serves which GPU\n\nAn empty cell means that no limit is known. A question mark means \
        that the source leaves room for doubt.\n\n| Stack | GPU | First | Last | Remark |\n|---|---|---|---|---|\n"
        .to_owned();
    for stack in &rules.stacks {
        for row in &stack.release.generations {
            let doubt = if row.likely { "?" } else { "" };
            let [first, last] = [&row.first, &row.last].map(|bound| {
                bound
                    .as_ref()
                    .map_or(String::new(), |number| format!("{number}{doubt}"))
            });
            let remark = row.remark.as_deref().unwrap_or("");
            writeln!(
                table,
                "| {} | {} | {first} | {last} | {remark} |",
                stack.name, row.name
            )
            .unwrap();
        }
    }
    table
}

#[test]
fn no_rule_has_a_source_that_cannot_be_looked_up() {
    let directory = crate::scenario::fixtures().with_file_name("rules");
    let mut sources = 0;
    for entry in std::fs::read_dir(directory).unwrap() {
        let content = std::fs::read_to_string(entry.unwrap().path()).unwrap();
        for line in content.lines().filter(|line| line.starts_with("source = ")) {
            let vague = [
                "public ",
                "wiki,",
                "package index",
                "forum post",
                "reproduced with",
            ];
            assert!(
                !vague.iter().any(|word| line.to_lowercase().contains(word)),
                "{line}"
            );
            sources += 1;
        }
    }
    assert!(sources > 100);
}
