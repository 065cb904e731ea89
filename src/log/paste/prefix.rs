//! Takes off what mail, loggers and CI systems put before each line, so that a wrapped message
//! joins up again.

use std::sync::LazyLock;

use regex::bytes::Regex;

const STAMPS: [&str; 20] = [
    // dmesg, in its three forms
    r"\[ *\d+\.\d+\]( [^ (]+ [^ (]+\[\d+\]:)?",
    r"<\d+>",
    r"\[[A-Za-z]{3} [A-Za-z]{3} +\d+ \d\d:\d\d:\d\d(\.\d+)? \d{4}\]",
    // journalctl's full form, GitHub Actions, Kubernetes and GitLab, kubectl, balena
    r"[A-Z][a-z]{2} \d{4}-\d\d-\d\d \d\d:\d\d:\d\d [A-Z]+ [^ (]+ [^ (]+:",
    r"[^\t(]{1,60}\t[^\t(]{1,80}\t\d{4}-\d\d-\d\dT[^ (]+",
    r"\d{4}-\d\d-\d\dT[^ (]+ (std(out|err) [FP]|\d\d[OE]\+?)",
    r"\[pod/[^ \]]+\]",
    r"\[Logs\] +\[[^\]]+\] \[[^ \]]+\]",
    // ISO 8601: journalctl, docker logs -t, CI runners
    r"\d{4}-\d\d-\d\dT\d\d:\d\d:[^ (]+( [^ (]+ ([^ (]+\[\d+\]|kernel):)?",
    r"\d{4}-\d\d-\d\d \d\d:\d\d:[^ (]+",
    r"\[(\d{4}-\d\d-\d\d|\d\d:\d\d:\d\d)[^\]]{0,40}\]",
    // syslog
    r"[A-Z][A-Za-z]{2} +\d+ \d\d:\d\d:[^ (]+( [^ (]+ [^ (]+:)?",
    // logcat
    r"\d\d-\d\d \d\d:\d\d:\d\d\.\d{3}( +\d+ +\d+ [A-Za-z] [^:]*:)?",
    r"[A-Z]/[^(]*\( *\d+\):",
    // strace -t, and serial terminals
    r"\d\d:\d\d:\d\d(\.\d+)?",
    // BuildKit, Compose, and quoted mail
    r"#\d+ \d+\.\d+",
    r"=> => #",
    r"\d{1,3}\.\d{3} ",
    r"[^ (]+[-_]\d+ +\|",
    r"[>|]",
];

/// Each mark takes one space with it, so that the line's own indentation stays.
static PREFIX: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(&format!(r"(?-u)^(\s*({}) ?)+", STAMPS.join("|")))
        .expect("the patterns are constant and valid")
});

pub fn strip(line: &[u8]) -> &[u8] {
    PREFIX
        .find(line)
        .map_or(line, |prefix| &line[prefix.end()..])
}
