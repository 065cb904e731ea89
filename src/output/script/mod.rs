//! The fix script. It is piped into a root shell, so it holds only typed actions with quoted
//! values, and fixed helpers.

mod changes;
mod recheck;

pub use self::recheck::Recheck;
use super::entry::{self, Entry};
use super::place_label;
use crate::VERSION;
use crate::finding::{Diagnosis, Place, Severity, Step};
use crate::path::SAVED_PREFIX;
use crate::text::{self, printable_ascii, shell_word};

/// Where the script may change something.
pub enum Audience {
    /// The system that it was made on.
    ThisSystem,
    /// The container that it was made in, whose output may be piped to a shell on the host.
    ThisContainer,
    /// Another system, with the command that runs the script there.
    Elsewhere(String),
}

/// Shell functions, with an empty line between them. Each calls only those before it.
const HELPERS: [&str; 2] = [include_str!("flow.sh"), include_str!("steps.sh")];
const RECORD: &str = include_str!("record.sh");
/// Stands between what a script does and the helpers that it does it with.
pub const HELPERS_HEADING: &str = "# The rest is the same in every script that needs it.";

fn say(line: &str) -> String {
    format!("say {}", shell_word(&printable_ascii(line)))
}

/// What is left for a person, as lines to print.
fn remaining(diagnosis: &Diagnosis, finding: &Entry) -> Vec<String> {
    let heading = format!(
        "{}[{}]: {}",
        finding.severity.name(),
        finding.kind.id,
        finding.summary
    );
    let mut lines = vec![String::new(), heading];
    let steps: Vec<&Step> = match (
        finding.fixes.iter().find(|fix| fix.is_automatic()),
        finding.fixes.first(),
    ) {
        (Some(done), _) if done.steps.iter().all(|step| step.place == Place::Target) => {
            return Vec::new();
        }
        (Some(done), _) => done
            .steps
            .iter()
            .filter(|step| step.place != Place::Target)
            .collect(),
        (None, Some(best)) => {
            lines.push(format!("  {}", best.description));
            best.steps.iter().collect()
        }
        (None, None) if finding.cause.is_some() => return Vec::new(),
        (None, None) => Vec::new(),
    };
    for group in steps.chunk_by(|a, b| a.place == b.place) {
        lines.push(format!(
            "    # {}",
            place_label(diagnosis, finding, group[0].place)
        ));
        for step in group {
            lines.extend(
                step.work
                    .to_string()
                    .lines()
                    .map(|line| format!("    {line}")),
            );
        }
    }
    lines
}

fn left(diagnosis: &Diagnosis) -> Vec<String> {
    let entries = entry::entries(diagnosis);
    let faults = entries
        .iter()
        .filter(|entry| entry.severity != Severity::Note);
    let lines: Vec<String> = faults
        .flat_map(|finding| remaining(diagnosis, finding))
        .collect();
    if lines.is_empty() {
        return vec!["return 0".to_owned()];
    }
    let mut body = vec![say("These steps are left for you:")];
    body.extend(lines.iter().map(|line| say(line)));
    body.push("return 1".to_owned());
    body
}

impl Audience {
    /// Succeeds where the script belongs.
    fn test(&self) -> String {
        let forced = r#"[ "${CLDOCTOR_ON_TARGET:-}" = 1 ]"#;
        match self {
            Self::ThisSystem => "return 0".to_owned(),
            Self::ThisContainer => {
                format!(
                    r#"{forced} || [ -e /.dockerenv ] || [ -e /run/.containerenv ] || [ -n "${{container:-}}" ]"#
                )
            }
            Self::Elsewhere(_) => forced.to_owned(),
        }
    }

    fn guard(&self) -> Vec<String> {
        let command = match self {
            Self::ThisSystem => return Vec::new(),
            Self::ThisContainer => "cldoctor fix | CLDOCTOR_ON_TARGET=1 sh",
            Self::Elsewhere(command) => command,
        };
        let refusal = say(
            "This script is for another system, so nothing was changed. Run it there, as root:",
        );
        let body = [
            refusal,
            say(&format!("    {command}")),
            "return 1".to_owned(),
        ]
        .map(|line| format!("    {line}"));
        ["if ! is_target; then".to_owned()]
            .into_iter()
            .chain(body)
            .chain(["fi".to_owned()])
            .collect()
    }
}

fn function(name: &str, lines: &[String]) -> String {
    let body: String = lines.iter().map(|line| format!("    {line}\n")).collect();
    format!("{name}() {{\n{body}}}\n\n")
}

/// Only those that `code` needs, so that there is less to read.
fn helpers(code: &str) -> String {
    let mut used = code.to_owned();
    let mut helpers = Vec::new();
    for definition in HELPERS
        .iter()
        .rev()
        .flat_map(|file| file.trim_end().rsplit("\n\n"))
    {
        let name = definition
            .lines()
            .find_map(|line| Some(line.split_once("() {")?.0));
        if used
            .split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
            .any(|word| Some(word) == name)
        {
            used.push_str(definition);
            helpers.insert(0, definition);
        }
    }
    helpers
        .join("\n\n")
        .replace("SAVED_PREFIX", SAVED_PREFIX)
        .replace("RECORD_SH", RECORD.trim_end())
}

/// Without `recheck`, the script says that its result was not verified.
pub fn render(diagnosis: &Diagnosis, audience: &Audience, recheck: Option<&Recheck>) -> String {
    let changes = changes::lines(diagnosis);
    let word = |is_so: bool| if is_so { "yes" } else { "no" };
    let sees_all = word(recheck.is_some_and(|recheck| recheck.sees_all));
    let is_remote = word(matches!(audience, Audience::Elsewhere(_)));
    let mut main = vec![format!(
        "has_failed=0 sees_all={sees_all} is_remote={is_remote}"
    )];
    let mut code = String::new();
    if changes.is_empty() {
        if diagnosis.faults().next().is_none() {
            main.push(say("Nothing to fix."));
        }
        main.push("conclude".to_owned());
    } else {
        main.extend(audience.guard().into_iter().chain(["apply".to_owned()]));
        code += &function("changes", &changes);
    }
    code += &function("left", &left(diagnosis));
    code += &function(
        "doctor",
        &recheck.map_or(vec!["return 2".to_owned()], Recheck::lines),
    );
    code += &function("is_target", &[audience.test()]);
    code += &function("cldoctor_fix", &main);
    let system = printable_ascii(&text::shorten(&diagnosis.system, 200));
    let helpers = helpers(&code);
    format!(
        "#!/bin/sh\n# Made by cldoctor {VERSION} for {system}.\n\
        # Read it first, and then run it as root. It deletes nothing, checks its result, and is \
        safe to run twice.\n\
        # Only the last line starts it, so an incomplete copy does nothing.\n\
        # shellcheck \
        disable=SC2016,SC2154,SC2317\n\n{code}{HELPERS_HEADING}\n\n{helpers}\n\ncldoctor_fix \
        </dev/null\n"
    )
}
