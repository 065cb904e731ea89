//! The automatic fixes as lines of shell: each change once, in an order that works, with all
//! packages in one command.

use crate::finding::{Action, Diagnosis, Fix, Place, Step};
use crate::packages::commands::Install;
use crate::text::{printable_ascii, shell_word};

fn or_failed(code: &str, what: &str) -> String {
    format!(
        "{code} || step_failed {}",
        shell_word(&printable_ascii(what))
    )
}

fn call(helper: &str, arguments: &[&str]) -> String {
    arguments.iter().fold(helper.to_owned(), |line, argument| {
        format!("{line} {}", shell_word(argument))
    })
}

fn install(install: &Install) -> Vec<String> {
    let names = Vec::from_iter(install.packages.iter().map(String::as_str));
    let command = install.install_command();
    let mut body = Vec::from_iter(
        install
            .list_command()
            .map(|list| format!("{list} 2>/dev/null | keep_unpackaged || return 1")),
    );
    match install.refresh_command() {
        Some(refresh) => {
            body.push(format!("{} || return 1", call("finish_dpkg", &names)));
            // One unreachable source must not stop packages that come from another.
            body.push(format!("{refresh} || true"));
            if let Some(mend) = install.mend_command() {
                body.extend([
                    format!("keeping_files {command} && return 0"),
                    format!("keeping_files {mend} || return 1"),
                ]);
            }
            body.push(format!("keeping_files {command}"));
        }
        None => {
            body.extend(
                install
                    .upgrades_command()
                    .map(|dry_run| format!("{dry_run} | has_no_upgrade || return 1")),
            );
            body.push(format!(
                "{} && {command}",
                call("note package", &[&names.join(" ")])
            ));
        }
    }
    let mut lines = vec!["packages() {".to_owned()];
    lines.extend(body.iter().map(|line| format!("    {line}")));
    let damaged: Vec<&str> = install.restores.iter().map(String::as_str).collect();
    lines.extend([
        "}".to_owned(),
        or_failed("packages", &command),
        call("note_overwritten", &damaged),
    ]);
    lines.extend(
        install
            .restores
            .iter()
            .map(|file| or_failed(&call("is_restored", &[file]), &format!("restore {file}"))),
    );
    lines
}

fn commands(action: &Action) -> Vec<String> {
    let changing_groups = format!("change_groups {}", action.command());
    let code = match action {
        Action::WriteLine { file, line, .. } => call("write_line", &[file, line]),
        Action::AppendLine { file, line } => call("append_line", &[file, line]),
        Action::Link {
            link,
            to,
            replaces: true,
        } => call("make_link", &[to, link]),
        Action::Link { link, to, .. } => format!(
            "[ -e {} ] || {}",
            shell_word(link),
            call("make_link", &[to, link])
        ),
        Action::Rename { from, to } => call("move_file", &[from, to]),
        Action::RenewCache {
            directory,
            uid,
            gid,
        } => call("renew_cache", &[directory, &format!("{uid}:{gid}")]),
        Action::MakeReadable { path } => call("make_readable", &[path]),
        Action::GiveToGroup { node, group } => call("give_to_group", &[node, group]),
        Action::CreateGroup { group, .. } => {
            format!(
                "grep -q {} /etc/group || {changing_groups}",
                shell_word(&format!("^{group}:"))
            )
        }
        Action::JoinGroup { .. } => changing_groups,
        Action::Ldconfig => "index_libraries".to_owned(),
        Action::Install(packages) => return install(packages),
    };
    vec![or_failed(&code, &action.command())]
}

/// None if no fix is automatic.
pub fn lines(diagnosis: &Diagnosis) -> Vec<String> {
    let mut lines = Vec::new();
    let mut fixes = Vec::new();
    for finding in diagnosis.faults() {
        if let Some(fix) = finding.automatic_fix() {
            lines.push(format!(
                "# {}: {}.",
                finding.kind.id,
                printable_ascii(&finding.summary)
            ));
            fixes.push(fix.clone());
        }
    }
    let all = Fix::combined(fixes);
    lines.extend(
        all.steps
            .iter()
            .filter(|step| step.place == Place::Target)
            .filter_map(Step::action)
            .flat_map(commands),
    );
    lines
}
