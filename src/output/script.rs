//! The fix script. It is piped into a root shell unread, so it holds only typed actions with quoted values.

use super::place_label;
use crate::VERSION;
use crate::finding::{Action, Diagnosis, Finding, Fix, Place, Step};
use crate::packages::commands::Install;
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

/// The shell functions, with an empty line between them. Each calls only those before it.
const HELPERS: &str = include_str!("helpers.sh");

fn commands(action: &Action) -> Vec<String> {
    let call =
        |helper: &str, first: &str, second: &str| format!("{helper} {} {}", shell_word(first), shell_word(second));
    let command = match action {
        Action::WriteLine { file, line, .. } => call("write_line", file, line),
        Action::AppendLine { file, line } => call("append_line", file, line),
        Action::Link { link, to, replaces: true } => call("make_link", to, link),
        Action::Link { link, to, .. } => format!("[ -e {} ] || {}", shell_word(link), call("make_link", to, link)),
        Action::Rename { from, to } => call("move", from, to),
        Action::CreateGroup { group, busybox: true } => {
            format!("grep -q {} /etc/group || {}", shell_word(&format!("^{group}:")), action.command())
        }
        Action::Install(install) => {
            // One unreachable source must not stop packages that come from another.
            let mut lines = Vec::from_iter(install.refresh_command().map(|refresh| format!("{refresh} || true")));
            let command = install.install_command();
            match install.mend_command() {
                Some(mend) => lines.extend([
                    format!("packages() {{ {command}; }}"),
                    format!("packages || {{ {mend} && packages; }} || failed=1"),
                ]),
                None => lines.push(format!("{command} || failed=1")),
            }
            lines.extend(install.restores.iter().map(|file| format!("restored {} || failed=1", shell_word(file))));
            return lines;
        }
        other => other.command(),
    };
    vec![format!("{command} || failed=1")]
}

fn say(line: &str) -> String {
    format!("printf '%s\\n' {} >&2", shell_word(&printable_ascii(line)))
}

fn automatic(finding: &Finding) -> Option<&Fix> {
    finding.fixes.iter().find(|fix| fix.is_automatic())
}

/// Every change, once, with all packages in one command.
fn changes(findings: &[&Finding]) -> Vec<String> {
    let steps = findings.iter().filter_map(|finding| automatic(finding)).flat_map(|fix| &fix.steps);
    let mut actions: Vec<Action> = Vec::new();
    let mut packages: Option<Install> = None;
    for action in steps.filter(|step| step.place == Place::Target).filter_map(Step::action) {
        match action {
            Action::Install(install) => packages = Some(packages.map_or(install.clone(), |it| it.merged(install))),
            _ if actions.contains(action) => {}
            _ => actions.push(action.clone()),
        }
    }
    actions.extend(packages.map(Action::Install));
    actions.sort_by_key(Action::order);
    actions.iter().flat_map(commands).collect()
}

/// What is left for a person, as lines to print.
fn remaining(diagnosis: &Diagnosis, finding: &Finding) -> Vec<String> {
    let heading = format!("{}[{}]: {}", finding.severity.name(), finding.kind.id, finding.summary);
    let mut lines = vec![String::new(), heading];
    let steps: Vec<&Step> = match (automatic(finding), finding.fixes.first()) {
        (Some(done), _) if done.steps.iter().all(|step| step.place == Place::Target) => return Vec::new(),
        (Some(done), _) => done.steps.iter().filter(|step| step.place != Place::Target).collect(),
        (None, Some(best)) => {
            lines.push(format!("  {}", best.description));
            best.steps.iter().collect()
        }
        (None, None) if finding.caused_by.is_some() => return Vec::new(),
        (None, None) => Vec::new(),
    };
    for group in steps.chunk_by(|a, b| a.place == b.place) {
        lines.push(format!("    # {}", place_label(diagnosis, finding, group[0].place)));
        for step in group {
            lines.extend(step.work.to_string().lines().map(|line| format!("    {line}")));
        }
    }
    lines
}

fn guard(audience: &Audience) -> Vec<String> {
    let forced = r#"[ "${CLDOCTOR_ON_TARGET:-}" != 1 ]"#;
    let (condition, command) = match audience {
        Audience::ThisSystem => return Vec::new(),
        Audience::ThisContainer => (
            format!(r#"{forced} && [ ! -e /.dockerenv ] && [ ! -e /run/.containerenv ] && [ -z "${{container:-}}" ]"#),
            "cldoctor fix | CLDOCTOR_ON_TARGET=1 sh",
        ),
        Audience::Elsewhere(command) => (forced.to_owned(), command.as_str()),
    };
    let refusal = say("This script is for another system, so nothing was changed. Run it there, as root:");
    let body = [refusal, say(&format!("    {command}")), "return 1".to_owned()].map(|line| format!("    {line}"));
    [format!("if {condition}; then")].into_iter().chain(body).chain(["fi".to_owned()]).collect()
}

pub fn render(diagnosis: &Diagnosis, audience: &Audience) -> String {
    let findings: Vec<&Finding> = diagnosis.faults().collect();
    let changes = changes(&findings);
    let left: Vec<String> = findings.iter().flat_map(|finding| remaining(diagnosis, finding)).collect();
    let mut body = Vec::new();
    if !changes.is_empty() {
        body.extend(guard(audience));
        let environment = r#"export PATH="$PATH:/usr/sbin:/sbin" LC_ALL=C DEBIAN_FRONTEND=noninteractive"#;
        body.extend(["umask 022", environment, "failed=0", ""].map(str::to_owned));
        let mut used = changes.join("\n");
        let mut helpers = Vec::new();
        for definition in HELPERS.rsplit("\n\n") {
            if definition.split_once("()").is_some_and(|(name, _)| used.contains(&format!("{name} "))) {
                used.push_str(definition);
                helpers.splice(0..0, definition.replace("SAVED_PREFIX", SAVED_PREFIX).lines().map(str::to_owned));
            }
        }
        body.extend(helpers);
        for finding in findings.iter().filter(|finding| automatic(finding).is_some()) {
            body.push(format!("# {}: {}.", finding.kind.id, printable_ascii(&finding.summary)));
        }
        body.extend(changes.iter().cloned());
        body.push(format!(r#"[ "$failed" = 0 ] || {}"#, say("A step failed; see above. Most steps need root.")));
    }
    if !left.is_empty() {
        body.push(say("These steps are left for you:"));
        body.extend(left.iter().map(|line| say(line)));
        body.push("return 1".to_owned());
    } else if changes.is_empty() {
        body.push(say("Nothing to fix."));
    } else {
        body.push(format!(r#"[ "$failed" = 0 ] && {}"#, say("Done. Run cldoctor again to confirm.")));
    }
    let body: String =
        body.iter().map(|line| if line.is_empty() { "\n".to_owned() } else { format!("    {line}\n") }).collect();
    let system = printable_ascii(&text::shorten(&diagnosis.system, 200));
    format!(
        "#!/bin/sh\n# Made by cldoctor {VERSION} for {system}.\n# It can run twice, and deletes nothing. A cut copy does nothing: the last line starts it.\n# shellcheck disable=SC2016\ncldoctor_fix() {{\n{body}}}\ncldoctor_fix </dev/null\n"
    )
}
