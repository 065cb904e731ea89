//! The report file: the facts, saved so that any later cldoctor can judge them again.

pub mod diff;
pub mod privacy;

use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::facts::Facts;
use crate::finding::{Diagnosis, SCHEMA_VERSION};
use crate::{VERSION, text};

const FORMAT: &str = "cldoctor-report";
const FORMAT_VERSION: u32 = 1;
/// A usual report is below 100 KiB.
const MAX_BYTES: u64 = 16 << 20;

#[derive(Serialize, JsonSchema)]
pub struct Report<'r> {
    format: &'static str,
    format_version: u32,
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
    pub is_edited: bool,
    pub extra_rules: Vec<String>,
}

/// Of the values and not of their spelling, so that an editor may change line endings and indentation.
fn checksum(facts: &Value) -> String {
    let mut sum = flate2::Crc::new();
    sum.update(facts.to_string().as_bytes());
    format!("{:08x}", sum.sum())
}

impl<'r> Report<'r> {
    /// Everything given must be masked already.
    pub fn new(
        diagnosis: &'r Diagnosis,
        facts: &'r Facts,
        host: Option<&'r Facts>,
        extra_rules: Vec<String>,
    ) -> Result<Self> {
        let facts_checksum = checksum(&serde_json::to_value(facts)?);
        let left_out = &privacy::LEFT_OUT;
        Ok(Self {
            format: FORMAT,
            format_version: FORMAT_VERSION,
            cldoctor_version: VERSION,
            left_out,
            extra_rules,
            diagnosis,
            facts_checksum,
            facts,
            host,
        })
    }
}

/// The file appears whole or not at all.
pub fn write(file: &str, content: &str, force: bool) -> Result<()> {
    let name = text::to_os(file);
    let path = Path::new(&name);
    let exists = || anyhow!("{file} exists; give another name with -o, or --force to replace it");
    match std::fs::metadata(path) {
        Ok(meta) if meta.is_dir() => bail!("{file} is a directory; give -o a file's name"),
        // A device or pipe is written to, never replaced.
        Ok(meta) if !meta.is_file() => {
            return std::fs::write(path, content).with_context(|| format!("cannot write {file}"));
        }
        Ok(_) if !force => return Err(exists()),
        _ => {}
    }
    let directory = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let save = || {
        let mut temporary = tempfile::Builder::new()
            .prefix(".cldoctor-")
            .permissions(PermissionsExt::from_mode(0o666))
            .tempfile_in(directory)?;
        temporary.as_file_mut().write_all(content.as_bytes())?;
        temporary.as_file().sync_all()?;
        Ok::<_, std::io::Error>(if force { temporary.persist(path) } else { temporary.persist_noclobber(path) }?)
    };
    match save() {
        Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => Err(exists()),
        result => result.map(drop).with_context(|| format!("cannot write {file} (-o - prints the report instead)")),
    }
}

pub fn read(input: impl Read) -> Result<Saved> {
    let mut bytes = Vec::new();
    input.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    parse(&bytes)
}

pub fn parse(bytes: &[u8]) -> Result<Saved> {
    if bytes.len() as u64 > MAX_BYTES {
        bail!("it is larger than {} MiB, which no report is", MAX_BYTES >> 20);
    }
    let content = text::decode(bytes);
    let report: Value = match serde_json::from_str(&content) {
        _ if content.trim().is_empty() => bail!("it is empty"),
        _ if !content.trim_start().starts_with('{') => {
            bail!("it is not a cldoctor report, which is JSON; for pasted output use `cldoctor log`")
        }
        Err(error) if error.is_eof() => {
            bail!("it is cut short (truncated at line {}); ask for the whole file", error.line())
        }
        Err(error) => bail!("it is not valid JSON, so it was edited or damaged: {error}"),
        Ok(report) => report,
    };
    if report["format"] != FORMAT {
        bail!("it is not a cldoctor report; `cldoctor report` writes one, and --format json does not");
    }
    for (key, known) in [("format_version", FORMAT_VERSION), ("schema_version", SCHEMA_VERSION)] {
        match report[key].as_u64() {
            Some(version) if version > u64::from(known) => {
                bail!("its {key} is {version}, newer than the {known} that this cldoctor reads; use a newer cldoctor")
            }
            Some(1..) => {}
            _ => bail!("its {key} is missing or not a version, so it was edited or damaged"),
        }
    }
    Ok(Saved {
        facts: Facts::deserialize(&report["facts"])
            .map_err(|error| anyhow!("its facts were edited or damaged: {error}"))?,
        is_edited: report["facts_checksum"] != checksum(&report["facts"]),
        extra_rules: Vec::deserialize(&report["extra_rules"]).unwrap_or_default(),
    })
}
