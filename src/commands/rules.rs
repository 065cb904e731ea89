//! `cldoctor rules`, and the loading of rules for every command.

use anyhow::{Result, ensure};
use serde::Serialize;

use super::{Outcome, remark, render};
use crate::cli::commands::RulesArgs;
use crate::cli::groups::RulesArg;
use crate::rules::Rules;
use crate::rules::entries::{self, Entry};
use crate::{catalog, text};

pub fn load(args: &RulesArg, is_quiet: bool) -> Result<Rules> {
    let rules = Rules::load(&args.files)?;
    if let Some(id) = rules
        .problems
        .iter()
        .flat_map(|rule| rule.finding_ids())
        .find(|id| catalog::find(id).is_none())
    {
        return Err(rules.refusal(
            id,
            &format!("no finding has the id `{id}`; `cldoctor explain` lists them"),
        ));
    }
    let all = if rules.extra_files.is_empty() || is_quiet {
        Vec::new()
    } else {
        rules.entries()
    };
    for (
        index,
        Entry {
            table, id, file, ..
        },
    ) in all.iter().enumerate().filter(|(_, entry)| !entry.extends)
    {
        if !entries::parts(&all[..index], table, id).is_empty() {
            remark(&format!(
                "{file} replaces the whole [[{table}]] {id}; to add to it, write `extends = true`"
            ));
        }
    }
    Ok(rules)
}

#[derive(Serialize)]
struct InForce<'r> {
    table: &'r str,
    id: &'r str,
    name: &'r str,
    files: Vec<&'r str>,
    text: String,
}

fn listing_line(rule: &InForce) -> String {
    format!(
        "{:12} {:28} {}\n",
        rule.table,
        rule.id,
        rule.files.join(", ")
    )
}

fn origin_of(rules: &Rules, entry: &Entry) -> String {
    if rules.extra_files.iter().any(|(file, _)| file == entry.file) {
        entry.file.to_owned()
    } else {
        format!("built in, {}", entry.file)
    }
}

pub fn run(args: &RulesArgs) -> Result<Outcome> {
    let id = args.id.as_deref();
    let rules = load(&args.rules, false)?;
    let all = rules.entries();
    let mut listed = Vec::new();

    let mut keys = text::unique(all.iter().map(|entry| (&*entry.table, &*entry.id)));
    keys.retain(|(_, own)| id.is_none_or(|id| id == *own));
    keys.sort_unstable();
    for (table, id) in keys {
        let parts = entries::parts(&all, table, id);
        let text = parts
            .iter()
            .map(|part| format!("\n# {}\n{}\n", origin_of(&rules, part), part.text))
            .collect();
        listed.push(InForce {
            table,
            id,
            name: &parts[0].name,
            files: parts.iter().map(|part| part.file).collect(),
            text,
        });
    }
    ensure!(
        !listed.is_empty(),
        "no rule has the id {}; `cldoctor rules` lists them",
        id.unwrap_or("")
    );

    let shown: String = match id {
        Some(_) => ["format = 1\n"]
            .into_iter()
            .chain(listed.iter().map(|rule| rule.text.as_str()))
            .collect(),
        None => listed.iter().map(listing_line).collect(),
    };

    Ok(Outcome::success(render(
        args.output.into(),
        &listed,
        |_: &_| {
            shown
                .lines()
                .map(|line| text::printable(&line.replace('\t', " ")) + "\n")
                .collect()
        },
    )?))
}
