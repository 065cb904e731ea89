//! How the script asks cldoctor the same question again. The script runs as root, so what a user
//! chose, such as `LD_PRELOAD`, goes in as `--env`: it then reaches only the probe, which runs as
//! that user.

use crate::target::user::Credentials;
use crate::text::shell_word;

#[derive(Default)]
pub struct Recheck {
    /// The file that made the script. Where it is not, `PATH` is searched.
    pub program: Option<String>,
    /// An ordinary user can change that file, so root must not run it.
    pub program_is_users: bool,
    pub directory: Option<String>,
    /// Nothing for root.
    pub user: Option<Credentials>,
    /// `NAME=VALUE`, for cldoctor itself.
    pub own_variables: Vec<String>,
    /// Patterns of the variables that matter. Root's own must not change the answer.
    pub forgotten: Vec<String>,
    pub arguments: Vec<String>,
    /// Each error would show again from the script's shell, which has no limit or sandbox of the
    /// program's.
    pub sees_all: bool,
}

fn is_plain_pattern(pattern: &str) -> bool {
    pattern
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "_*?".contains(c))
}

fn quoted_words(words: &[String]) -> String {
    words
        .iter()
        .map(|word| format!(" {}", shell_word(word)))
        .collect::<String>()
}

impl Recheck {
    /// The body of a function that runs cldoctor, with its own arguments added.
    pub(super) fn lines(&self) -> Vec<String> {
        let mut lines = vec![r#"program=$(command -v cldoctor)"#.to_owned()];
        if let Some(own) = self.program.as_deref().map(shell_word) {
            lines.push(format!("[ ! -x {own} ] || program={own}"));
        }
        lines.push(format!(
            r#"set -- "${{program:-cldoctor}}" "$@"{}"#,
            quoted_words(&self.arguments)
        ));
        if let Some(Credentials {
            uid, gid, groups, ..
        }) = &self.user
            && self.program_is_users
        {
            let groups: String = groups.iter().map(|gid| format!(",{gid}")).collect();
            let drop = format!(
                "\"$(command -v setpriv)\" --reuid {uid} --regid {gid} --groups {gid}{groups}"
            );
            lines.push(format!(r#"[ "$(id -u)" != 0 ] || set -- {drop} "$@""#));
        }
        lines.extend(
            self.directory
                .iter()
                .map(|directory| format!("cd {} 2>/dev/null || cd /", shell_word(directory))),
        );

        let patterns: Vec<&str> = self
            .forgotten
            .iter()
            .filter(|pattern| is_plain_pattern(pattern))
            .map(String::as_str)
            .filter(|word| !word.is_empty())
            .collect();
        if self.user.is_none() && !patterns.is_empty() {
            lines
                .push(r"for name in $(env | sed -n 's/^\([A-Za-z0-9_]*\)=.*/\1/p'); do".to_owned());
            lines.push(format!(
                r#"    case $name in {}) unset "$name" ;; esac"#,
                patterns.join(" | ")
            ));
            lines.push("done".to_owned());
        }
        // Root's variables may hold secrets, and the user's driver could read them.
        let clean = if self.user.is_some() { " -i" } else { "" };
        lines.push(format!(
            r#"exec env{clean}{} "$@" 9<&-"#,
            quoted_words(&self.own_variables)
        ));
        let indented = lines.iter().map(|line| format!("    {line}"));
        ["(".to_owned()]
            .into_iter()
            .chain(indented)
            .chain([")".to_owned()])
            .collect()
    }
}
