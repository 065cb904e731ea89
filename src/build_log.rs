//! Reads the log of an OpenCL compiler, for a watched build and for a paste alike: its first error,
//! and what is behind that error.

use std::sync::LazyLock;

use regex::bytes::{Captures, Regex};

use crate::{path, text};

const MAX_MESSAGES: usize = 12;
const MAX_OPTIONS: usize = 128;
const MAX_CHARACTERS: usize = 300;
const DEFINE: &str = "#define ";
/// What clang calls the text that the driver puts before the source.
const BUILT_IN: &str = "<built-in>";
/// Errors that have no word for their severity. They are those of PoCL, NVIDIA and Intel.
pub const BARE_ERRORS: [&str; 5] = [
    "Invalid build option",
    "Build option -cl-std",
    "Cannot find symbol",
    "Error in processing command line",
    "Unrecognized build option",
];
/// How compilers say that they do not know a name.
const UNKNOWN_NAME: [&str; 8] = [
    "undeclared",
    "unknown type name",
    "implicit declaration",
    "is not allowed",
    "undefined",
    "Unresolved extern",
    "Cannot find symbol",
    "no matching function",
];

fn regex(pattern: &str) -> Regex {
    Regex::new(&format!("(?-u){pattern}")).expect("the pattern is constant and valid")
}

/// `FILE:LINE:COLUMN: error: TEXT` is clang's form. PoCL puts the place after the severity, and
/// Vivante has `(LINE:COLUMN) : error : TEXT`.
static MESSAGE: LazyLock<Regex> = LazyLock::new(|| {
    let place =
        r"(?:(?<file><command line>|[^\s:]+):(?<line>\d+):(?:\d+:)? |\((?<row>\d+):\d+\) : )";
    let late = r"(?:(?<late_file><command line>|[^\s:]+):(?<late_line>\d+):\d+(?: <[^ ]*(?: line[^ ]*)?>)?: )";
    let severity = r"\b(?<severity>fatal error|fatal|error|warning|note) *: ";
    regex(&format!("{place}?{severity}{late}?(?<text>.+)"))
});
static OPTION: LazyLock<Regex> = LazyLock::new(|| regex(r#"(?:"[^"]*"|'[^']*'|\S)+"#));
static FLAG: LazyLock<Regex> = LazyLock::new(|| regex(r#"(?:^|[\s'"])(--?[A-Za-z][\w=.+-]*)"#));
static EXTENSION: LazyLock<Regex> = LazyLock::new(|| regex(r"(?:requires|extension) '?(cl_\w+)"));
static HEADER: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r#"'([^']+)' file not found|cannot open source file "([^"]+)"|find the header file (\S+)"#,
    )
});
/// The first word in quotes, without its qualifiers, or a symbol that a linker names.
static NAME: LazyLock<Regex> =
    LazyLock::new(|| regex(r#"['"](?:(?:__\w+|const) )*(\w+)|symbol:? (\w+)"#));

#[derive(Clone, Copy, PartialEq, Eq)]
enum Severity {
    Error,
    Warning,
    Note,
}

#[derive(Clone)]
pub struct Message {
    severity: Severity,
    pub file: String,
    pub line: Option<u32>,
    pub text: String,
}

/// What is behind a build's first error.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The compiler names it.
    Extension(String),
    /// A type or a function. It may belong to an extension.
    UnknownName(String),
    /// One that the source includes.
    Header(String),
    /// One that the driver itself puts before every source.
    CompilersHeader(String),
    /// The option, if the compiler names it.
    Option(Option<String>),
    /// The compiler takes the quotes of `-I"DIR"` as part of the name.
    QuotedDirectory(String),
    /// A macro of the options has broken the compiler's own header. It may not be named.
    MacroClash(Option<String>),
}

fn group(captures: &Captures, names: &[&str]) -> String {
    let found = names.iter().find_map(|name| captures.name(name));
    found.map_or(String::new(), |found| text::from_bytes(found.as_bytes()))
}

/// The first group that has matched.
fn first_group(regex: &Regex, line: &str) -> Option<String> {
    let captures = regex.captures(line.as_bytes())?;
    let found = captures.iter().skip(1).flatten().next()?;
    Some(text::from_bytes(found.as_bytes()))
}

pub fn message(line: &str) -> Option<Message> {
    if let Some(start) = BARE_ERRORS
        .iter()
        .filter_map(|words| line.find(words))
        .min()
    {
        return Some(Message {
            severity: Severity::Error,
            file: String::new(),
            line: None,
            text: line[start..].trim().to_owned(),
        });
    }
    let captures = MESSAGE.captures(line.as_bytes())?;
    Some(Message {
        severity: match &captures["severity"] {
            b"warning" => Severity::Warning,
            b"note" => Severity::Note,
            _ => Severity::Error,
        },
        file: group(&captures, &["file", "late_file"]),
        line: group(&captures, &["line", "late_line", "row"]).parse().ok(),
        text: group(&captures, &["text"]).trim().to_owned(),
    })
}

impl Message {
    /// The names that drivers give to a kernel's source. A host's compiler has no such file.
    pub fn is_in_kernel_source(&self) -> bool {
        self.file.ends_with(".cl") || ["<source>", "<kernel>", "BC-src-code"].contains(&&*self.file)
    }

    pub fn is_in_compilers_header(&self) -> bool {
        let name = path::name(&self.file);
        self.file == BUILT_IN || name.starts_with("opencl-c") || name.starts_with('_')
    }

    /// "line 3", or "line 3 of common.h".
    pub fn place(&self) -> Option<String> {
        let line = self.line?;
        let name = path::name(&self.file);
        if name.ends_with(".h") {
            Some(format!("line {line} of {name}"))
        } else {
            Some(format!("line {line}"))
        }
    }
}

/// In clang's form.
impl std::fmt::Display for Message {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let severity = match self.severity {
            Severity::Error => "error",
            Severity::Warning => "warning",
            Severity::Note => "note",
        };
        if let Some(line) = self.line {
            let file = if self.file.is_empty() {
                "<source>"
            } else {
                &self.file
            };
            write!(out, "{file}:{line}: ")?;
        }
        write!(out, "{severity}: {}", self.text)
    }
}

/// The line beneath a quoted line of source.
fn is_marker(line: &str) -> bool {
    line.contains('^') && line.chars().all(|c| " \t~^|".contains(c))
}

fn defined_macro(line: &str) -> Option<&str> {
    let (_, rest) = line.split_once(DEFINE)?;
    let mut words = rest.split(|c: char| !c.is_alphanumeric() && c != '_');
    words.next().filter(|name| !name.is_empty())
}

/// The messages of a log in one form, from its first error on if it has one. Of the source that it
/// quotes, only the name of a macro that the options define stays.
pub fn messages<'l>(log: impl IntoIterator<Item = &'l str>) -> Vec<String> {
    let mut kept: Vec<String> = Vec::new();
    let mut has_error = false;
    let mut is_of_options = false;
    let mut lines = log.into_iter().peekable();
    while let Some(line) = lines.next() {
        let is_source = lines.peek().is_some_and(|next| is_marker(next));
        let found = message(line).filter(|_| !is_source);
        if let Some(found) = &found {
            if found.severity == Severity::Error && !has_error {
                has_error = true;
                kept.clear();
            }
            let file = path::name(&found.file).to_owned();
            let short = Message {
                file,
                ..found.clone()
            };
            kept.push(text::shorten(&short.to_string(), MAX_CHARACTERS));
            // PoCL quotes no source, and only says where the text was spelt.
            if line.contains("<Spelling=<command line>") {
                kept.push("<command line>:1: note: expanded from here".to_owned());
            }
        } else if let Some(name) = defined_macro(line).filter(|_| is_of_options) {
            kept.push(text::shorten(&format!("{DEFINE}{name}"), MAX_CHARACTERS));
        }
        is_of_options =
            found.is_some_and(|found| [BUILT_IN, "<command line>"].contains(&&*found.file));
        kept.truncate(MAX_MESSAGES);
        if has_error && kept.len() == MAX_MESSAGES {
            break;
        }
    }
    kept
}

/// Each option as one word. No value stays, except a directory and the version of the language.
pub fn options(line: &str) -> Vec<String> {
    let bytes = text::to_bytes(line);
    let mut words = OPTION
        .find_iter(&bytes)
        .map(|word| text::from_bytes(word.as_bytes()));
    let mut options = Vec::new();
    while let Some(mut option) = words.next() {
        if ["-D", "-I"].contains(&&*option) {
            option += &words.next().unwrap_or_default();
        }
        if !option.starts_with("-I") && !option.starts_with("-cl-std=") {
            option.truncate(option.find(['=', '(']).unwrap_or(option.len()));
        }
        let name = option.trim_start_matches('-');
        if name.len() < option.len() && name.starts_with(char::is_alphabetic) {
            options.push(text::shorten(&option, MAX_CHARACTERS));
        }
    }
    options.truncate(MAX_OPTIONS);
    options
}

pub fn first_error(log: &[String]) -> Option<Message> {
    let mut all = log.iter().filter_map(|line| message(line));
    all.find(|found| found.severity == Severity::Error)
}

/// `_Z5half4` and the like hold the length of the name, and then the name.
fn demangled(symbol: &str) -> Option<&str> {
    let rest = symbol.strip_prefix("_Z")?;
    let name = rest.trim_start_matches(|c: char| c.is_ascii_digit());
    name.get(..rest[..rest.len() - name.len()].parse().ok()?)
}

fn macro_clash(error: &Message, log: &[String]) -> Option<Cause> {
    if !error.is_in_compilers_header() {
        return None;
    }
    let name = log.iter().find_map(|line| defined_macro(line));
    let is_of_options = log
        .iter()
        .any(|line| line.starts_with("<command line>") || line.starts_with(DEFINE));
    if is_of_options {
        Some(Cause::MacroClash(name.map(str::to_owned)))
    } else {
        None
    }
}

fn bad_option(error: &Message) -> Option<Cause> {
    let lower = error.text.to_lowercase();
    let is_of_options = error.line.is_none()
        && ["option", "argument", "-cl-"]
            .iter()
            .any(|word| lower.contains(word));
    if is_of_options {
        Some(Cause::Option(first_group(&FLAG, &error.text)))
    } else {
        None
    }
}

/// Takes the result of [`messages`].
pub fn cause(log: &[String]) -> Option<Cause> {
    let error = first_error(log)?;
    if let Some((_, rest)) = error.text.split_once("'\"")
        && error.text.contains("directory")
    {
        let directory = rest.trim_end_matches(['\'', '"']);
        return Some(Cause::QuotedDirectory(directory.to_owned()));
    }
    if let Some(header) = first_group(&HEADER, &error.text) {
        return Some(if error.is_in_compilers_header() {
            Cause::CompilersHeader(header)
        } else {
            Cause::Header(header)
        });
    }
    if let Some(cause) = macro_clash(&error, log).or_else(|| bad_option(&error)) {
        return Some(cause);
    }
    if let Some(extension) = first_group(&EXTENSION, &error.text) {
        return Some(Cause::Extension(extension));
    }
    if !UNKNOWN_NAME.iter().any(|words| error.text.contains(words)) {
        return None;
    }
    let name = first_group(&NAME, &error.text)?;
    let name = demangled(&name).unwrap_or(&name);
    Some(Cause::UnknownName(name.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_compilers_form_gives_its_cause() {
        let name = |name: &str| Some(Cause::UnknownName(name.to_owned()));
        let option = |name: &str| Some(Cause::Option(Some(name.to_owned())));
        for (log, expected) in [
            ("<kernel>:1:9: error: expected ';' after expression", None),
            (
                "(12:0) : error : undefined identifier: 'dot8'",
                name("dot8"),
            ),
            (
                "error: /tmp/a.cl:2:3: unknown type name 'half4'",
                name("half4"),
            ),
            (
                "error: a.cl:1:5 <Spelling=<command line>:3:11>: declaring variable of type \
                '__private half' is not allowed",
                name("half"),
            ),
            (
                "ptxas fatal   : Unresolved extern function 'amd_bfe'",
                name("amd_bfe"),
            ),
            (
                "Error(s) while linking: \nCannot find symbol _Z7arm_dotDv4_c in kernel library",
                name("arm_dot"),
            ),
            (
                "input.cl:1:22: error: use of type 'double' requires cl_khr_fp64 support",
                Some(Cause::Extension("cl_khr_fp64".to_owned())),
            ),
            ("Invalid build option: -cl-fast", option("-cl-fast")),
            ("error: unknown argument: '-cl-fast'", option("-cl-fast")),
            (
                "Error in processing command line: Don't understand command line argument \"-x\"!",
                option("-x"),
            ),
            (
                "<source>:1:10: fatal error: 'a.h' file not found",
                Some(Cause::Header("a.h".to_owned())),
            ),
            (
                "<built-in>:1:10: fatal error: 'opencl-c.h' file not found",
                Some(Cause::CompilersHeader("opencl-c.h".to_owned())),
            ),
            (
                "a.cl:1:2: error: assigning to 'half' from incompatible type",
                None,
            ),
            ("a.cl:1:2: error: too few arguments to function call", None),
        ] {
            let log = messages(log.lines());
            assert!(first_error(&log).is_some(), "{log:?}");
            assert_eq!(cause(&log), expected, "{log:?}");
        }
    }

    #[test]
    fn no_source_and_no_value_stays() {
        let log = "a.cl:1:1: warning: unused\n\
            a.cl:2:5: error: expected ')'\n  printf(\"error: secret\";\n   ~~^\n\
            <command line>:1:13: note: expanded from here\n#define KEY secret\n    ^\n\
            a.cl:1:9: note: expanded from macro\n#define OWN secret\n    ^\n";
        let expected = [
            "a.cl:2: error: expected ')'",
            "<command line>:1: note: expanded from here",
            "#define KEY",
            "a.cl:1: note: expanded from macro",
        ];
        assert_eq!(messages(log.lines()), expected);
        assert_eq!(
            options(
                "-D A=secret -DB=\"x -secret\" -DF(x)=x -3 secret -I \"/a b\" -cl-std=CL2.0 -w"
            ),
            ["-DA", "-DB", "-DF", "-I\"/a b\"", "-cl-std=CL2.0", "-w"]
        );
    }
}
