//! `cldoctor explain`. It takes whatever people paste, and tries the most exact reading first.

mod known;

use anyhow::{Result, bail};
use nix::errno::Errno;

use super::{Outcome, load_rules, render};
use crate::catalog::paste::{NO_PLATFORMS, NOTHING_RECOGNISED, OPENCL_ERROR, PROGRAM_FAILED};
use crate::catalog::{self, error_codes};
use crate::cli::commands::ExplainArgs;
use crate::finding::Finding;
use crate::log;
use crate::output::Format;
use crate::output::explain::Explanation;
use crate::rules::Rules;

/// The id may be pasted as it is printed, such as `error[no-driver]: ...`.
fn as_id(words: &str) -> String {
    let bracketed = words
        .split_once('[')
        .and_then(|(_, rest)| rest.split(']').next());
    bracketed
        .unwrap_or(words)
        .trim_end_matches(':')
        .to_lowercase()
        .replace('_', "-")
}

fn of_status(word: &str) -> Option<Explanation> {
    let status = error_codes::find(word)?;
    let mut answer = Explanation::from(status);
    answer.usual_fix = if status.code != 0 {
        Some(OPENCL_ERROR.usual_fix.to_owned())
    } else {
        None
    };
    let errno = Errno::from_raw(-status.code);
    if errno != Errno::UnknownErrno && word.contains(|c: char| c.is_ascii_digit()) {
        answer.explanation += &format!(
            "\nFrom Linux or ffmpeg, {} is an errno instead: {errno}.",
            status.code
        );
    }
    Some(answer)
}

/// In a sentence, only a negative number or a whole name is a status.
fn status_within(sentence: &str) -> Option<Explanation> {
    let words = sentence.split(|c: char| !c.is_alphanumeric() && !"-_\u{2212}".contains(c));
    words
        .filter(|word| word.starts_with(['-', '\u{2212}']) || word.contains('_'))
        .find_map(of_status)
}

fn is_vague(finding: &Finding) -> bool {
    [&NO_PLATFORMS, &OPENCL_ERROR, &PROGRAM_FAILED].contains(&finding.kind)
}

fn of_sentence(sentence: &str, rules: &Rules) -> Result<Option<Explanation>> {
    let findings =
        crate::diagnose::paste::diagnose(log::read(&mut sentence.as_bytes(), rules)?, &[]).findings;

    let is_answer = |finding: &&Finding| finding.kind != &NOTHING_RECOGNISED;
    let (vague, exact): (Vec<&Finding>, Vec<&Finding>) = findings
        .iter()
        .filter(is_answer)
        .partition(|finding| is_vague(finding));
    let of_first =
        |findings: &[&Finding]| findings.first().map(|finding| Explanation::from(*finding));
    Ok(of_first(&exact)
        .or_else(|| status_within(sentence))
        .or_else(|| of_first(&vague)))
}

fn of_glossary(words: &str) -> Option<Explanation> {
    let mut rows = include_str!("../../../docs/glossary.md")
        .lines()
        .filter_map(|row| row.trim_matches('|').split_once('|'));
    let (names, meaning) = rows.find(|(names, _)| {
        names
            .split(',')
            .any(|name| name.trim().eq_ignore_ascii_case(words))
    })?;
    let id = names.trim().to_owned();
    let title = "a word of the glossary".to_owned();
    Some(Explanation {
        id,
        title,
        explanation: format!("{}.", meaning.trim()),
        ..Explanation::default()
    })
}

fn find(args: &ExplainArgs, words: &str) -> Result<Explanation> {
    let id = as_id(words);
    if let Some(answer) = catalog::find(&id)
        .map(Explanation::from)
        .or_else(|| of_status(words))
    {
        return Ok(answer);
    }
    let rules = &load_rules(&args.rules, false)?;
    if let Some(answer) = known::named(words, rules).or_else(|| of_glossary(words)) {
        return Ok(answer);
    } else if let Some(answer) =
        of_sentence(words, rules)?.or_else(|| known::mentioned(words, rules))
    {
        return Ok(answer);
    }
    let names = catalog::KINDS
        .iter()
        .map(|kind| kind.id)
        .chain(error_codes::STATUSES.iter().map(|status| status.name));
    let names = names.chain(rules.stacks.iter().map(|stack| &*stack.id));
    let likeness = |name: &str| strsim::jaro_winkler(&name.to_lowercase().replace('_', "-"), &id);
    let nearest = names
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
        .filter(|name| likeness(name) > 0.85);
    let lists = "`cldoctor explain` lists the findings, and `cldoctor rules` the chips and drivers";
    let hint = nearest.map_or(lists.to_owned(), |name| format!("did you mean {name}?"));
    bail!(
        "'{}' is not a finding, error, message, chip, driver or node that cldoctor knows; {hint}",
        crate::text::shorten(words, 200)
    )
}

pub fn run(args: &ExplainArgs) -> Result<Outcome> {
    let words = args.words.join(" ");
    let is_markdown = args.style.format() == Format::Markdown;
    if words.trim().is_empty() {
        let all: Vec<Explanation> = catalog::KINDS
            .iter()
            .map(|kind| Explanation::from(*kind))
            .collect();
        if is_markdown {
            return Ok(Outcome::success(
                all.iter()
                    .map(Explanation::markdown)
                    .collect::<Vec<_>>()
                    .join("\n"),
            ));
        }
        return render(args.style, &all, |style| Explanation::list(&all, style))
            .map(Outcome::success);
    }
    let one = find(args, words.trim())?;
    if is_markdown {
        return Ok(Outcome::success(one.markdown()));
    }
    render(args.style, &one, |style| one.text(style)).map(Outcome::success)
}
