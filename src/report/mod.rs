//! The report file: the facts, saved so that any later cldoctor can judge them again. Its findings
//! are for other readers; cldoctor reads only the facts back.

pub mod compact;
pub mod diff;
mod format;
pub mod migrate;
pub mod privacy;

use std::io;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use nix::unistd::{self, AccessFlags};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::migrate::FORMAT_VERSION;
use crate::facts::{Facts, NotUnderstood};
use crate::finding::{Diagnosis, SCHEMA_VERSION};
use crate::{VERSION, text};

const FORMAT: &str = "cldoctor-report";
#[rustfmt::skip]
const KEYS: [&str; 15] = [
    "format", "format_version", "cldoctor_version", "left_out", "extra_rules", "schema_version", "system", "verdict",
    "cpu_fallback", "program", "stages", "findings", "facts_checksum", "facts", "host",
];
/// A usual report is below 100 KiB.
pub const MAX_BYTES: u64 = 16 << 20;
/// Each takes far more memory than its text.
const MAX_VALUES: usize = 400_000;

#[derive(Serialize, JsonSchema)]
pub struct Report<'r> {
    format: &'static str,
    format_version: usize,
    cldoctor_version: &'static str,
    left_out: &'static [&'static str],
    extra_rules: Vec<String>,
    #[serde(flatten)]
    diagnosis: &'r Diagnosis,
    /// Shows an edit, honest or careless. It is no signature.
    facts_checksum: String,
    facts: &'r Facts,
    /// For a container: the machine that it runs on.
    #[serde(skip_serializing_if = "Option::is_none")]
    host: Option<&'r Facts>,
}

pub struct Saved {
    pub facts: Facts,
    /// For a container: the machine that it runs on.
    pub host: Option<Facts>,
    pub is_edited: bool,
    /// How many other reports its capture holds before it.
    pub earlier: usize,
    pub extra_rules: Vec<String>,
}

fn crc(bytes: &[u8]) -> u32 {
    let mut sum = flate2::Crc::new();
    sum.update(bytes);
    sum.sum()
}

/// Of the values and not of their spelling, so that an editor may change line endings and
/// indentation.
fn checksum(facts: &Value) -> String {
    format!("{:08x}", crc(facts.to_string().as_bytes()))
}

impl<'r> Report<'r> {
    /// Everything given must be masked already.
    pub fn new(
        diagnosis: &'r Diagnosis,
        facts: &'r Facts,
        host: Option<&'r Facts>,
        rules: &[String],
    ) -> Result<Self> {
        let facts_checksum = checksum(&serde_json::to_value(facts)?);
        let format = FORMAT;
        let format_version = FORMAT_VERSION;
        let cldoctor_version = VERSION;
        let left_out = &privacy::LEFT_OUT;
        let extra_rules = rules.to_vec();
        Ok(Self {
            format,
            format_version,
            cldoctor_version,
            left_out,
            extra_rules,
            diagnosis,
            facts_checksum,
            facts,
            host,
        })
    }
}

fn already_exists(file: &str) -> anyhow::Error {
    anyhow!("{file} exists; give another name with -o, or --force to replace it")
}

fn directory_of(path: &Path) -> &Path {
    path.parent()
        .filter(|parent| !parent.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}

/// Fails if a report could not be written there. Ask before a program is run, so that its run is
/// not lost.
pub fn check_destination(file: &str, force: bool) -> Result<()> {
    let name = text::to_os(file);
    let path = Path::new(&name);
    let written = match std::fs::metadata(path) {
        Ok(meta) if meta.is_dir() => bail!("{file} is a directory; give -o a file's name"),
        Ok(meta) if !meta.is_file() => path,
        Ok(_) if !force => return Err(already_exists(file)),
        _ => directory_of(path),
    };
    unistd::access(written, AccessFlags::W_OK)
        .map_err(std::io::Error::from)
        .with_context(|| cannot_write(file))
}

fn cannot_write(file: &str) -> String {
    format!("cannot write {file} (-o - prints the report instead)")
}

fn save_through_temporary(
    directory: &Path,
    content: &str,
    force: bool,
    path: &Path,
) -> io::Result<std::fs::File> {
    let mut temporary = tempfile::Builder::new()
        .prefix(".cldoctor-")
        .permissions(PermissionsExt::from_mode(0o666))
        .tempfile_in(directory)?;
    temporary.as_file_mut().write_all(content.as_bytes())?;
    temporary.as_file().sync_all()?;
    Ok(if force {
        temporary.persist(path)
    } else {
        temporary.persist_noclobber(path)
    }?)
}

/// The file appears whole or not at all.
pub fn write(file: &str, content: &str, force: bool) -> Result<()> {
    let name = text::to_os(file);
    let path = Path::new(&name);
    // A device or pipe is written to, never replaced.
    if std::fs::metadata(path).is_ok_and(|meta| !meta.is_file()) {
        return std::fs::write(path, content).with_context(|| format!("cannot write {file}"));
    }
    let directory = directory_of(path);

    match save_through_temporary(directory, content, force, path) {
        Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => {
            Err(already_exists(file))
        }
        result => result.map(drop).with_context(|| cannot_write(file)),
    }
}

fn read_facts(format_version: usize, unknown: &NotUnderstood, value: &Value) -> Result<Facts> {
    let facts = migrate::facts(value.clone(), format_version, unknown.clone());
    facts.map_err(|error| anyhow!("its facts were edited or damaged: {error}"))
}

fn known_version(report: &Value, key: &str, known: usize) -> Result<usize> {
    match usize::deserialize(&report[key]) {
        Ok(version) if version > known => {
            bail!(
                "its {key} is {version}, newer than the {known} that this cldoctor reads; use a \
                newer cldoctor"
            )
        }
        Ok(version @ 1..) => Ok(version),
        _ => bail!("its {key} is missing or not a version, so it was edited or damaged"),
    }
}

pub fn parse(bytes: &[u8]) -> Result<Saved> {
    if bytes.len() as u64 > MAX_BYTES {
        bail!(
            "it is larger than {} MiB, which no report is",
            MAX_BYTES >> 20
        );
    } else if bytes.iter().filter(|byte| b",[{".contains(byte)).count() > MAX_VALUES {
        bail!("it has more than {MAX_VALUES} values, which no report has");
    }
    let content = text::decode(bytes);
    let report: Value = if content.trim().is_empty() {
        bail!("it is empty")
    } else if !content.trim_start().starts_with('{') {
        bail!("it is not a cldoctor report, which is JSON")
    } else {
        match serde_json::from_str(&content) {
            Err(error) if error.is_eof() => {
                bail!(
                    "it is cut short (truncated at line {}); ask for the whole file",
                    error.line()
                )
            }
            Err(error) => bail!("it is not valid JSON, so it was edited or damaged: {error}"),
            Ok(report) => report,
        }
    };
    if report["format"] != FORMAT {
        bail!(
            "it is not a cldoctor report; `cldoctor report` writes one, and --format json does not"
        );
    }

    let format_version = known_version(&report, "format_version", FORMAT_VERSION)?;
    known_version(&report, "schema_version", SCHEMA_VERSION as usize)?;
    let keys = report
        .as_object()
        .into_iter()
        .flat_map(|fields| fields.keys());
    let unknown = NotUnderstood {
        fields: keys
            .filter(|key| !KEYS.contains(&key.as_str()))
            .cloned()
            .collect(),
        values: Vec::new(),
    };

    Ok(Saved {
        facts: read_facts(format_version, &unknown, &report["facts"])?,
        host: report
            .get("host")
            .filter(|host| !host.is_null())
            .map(|value| read_facts(format_version, &unknown, value))
            .transpose()?,
        earlier: 0,
        is_edited: report["facts_checksum"] != checksum(&report["facts"]),
        extra_rules: Vec::deserialize(&report["extra_rules"]).unwrap_or_default(),
    })
}
