//! `cldoctor report` and `cldoctor diff`. Facts are masked before they are judged, so the findings hold nothing private
//! either.

use anyhow::Result;

use super::diagnose::{self, Origin};
use super::{Answer, Outcome, remark, render, style};
use crate::cli::Cli;
use crate::examined::{self, Target};
use crate::facts::{self, Options, ProbeDepth};
use crate::output::diff::{Comparison, Side};
use crate::output::{self, Format};
use crate::report::privacy::{LEFT_OUT, Mask};
use crate::report::{self, Report};
use crate::text;

const USUAL_FILE: &str = "cldoctor-report.json";

/// Where a report goes unless a file is named.
fn usual_file(is_for_pasting: bool) -> String {
    if is_for_pasting {
        "-".to_owned()
    } else if nix::unistd::access(".", nix::unistd::AccessFlags::W_OK).is_ok() {
        USUAL_FILE.to_owned()
    } else {
        // A container's user often starts in `/`.
        text::from_os(std::env::temp_dir().join(USUAL_FILE))
    }
}

pub fn write(cli: &Cli, file: Option<&str>, force: bool, is_compact: bool) -> Result<Outcome> {
    let usual = usual_file(is_compact || cli.output.format == Format::Markdown);
    let file = file.unwrap_or(&usual);
    if file != "-" {
        report::check_destination(file, force)?;
    }
    let rules = super::load_rules(cli)?;
    let (facts, origin) = diagnose::gather(cli, &rules, true)?;
    examined::become_root_again();
    let (host, mut mask) = (Target::host(), Mask::new(&rules));
    if let Origin::Target(target) = &origin {
        mask.learn(target);
    }
    mask.learn(&host);
    let of_host = Options { app: None, probe: ProbeDepth::None, ..diagnose::options(cli, true) };
    let host_facts = match origin {
        Origin::Target(_) if facts.launch.is_some() => Some(mask.facts(&facts::gather(&host, &rules, &of_host)?)?),
        Origin::Report(Some(saved)) => Some(mask.facts(&saved)?),
        _ => None,
    };
    let facts = mask.facts(&facts)?;
    let diagnosis = crate::diagnose::diagnose(&facts, &rules, &cli.request())?;
    let extra_rules: Vec<String> = rules.extra_files.iter().map(|(file, _)| mask.text(file)).collect();
    let report = Report::new(&diagnosis, &facts, host_facts.as_ref(), &extra_rules)?;
    let content = match cli.output.format {
        _ if is_compact => report::compact::write(&report)?,
        Format::Markdown => output::diagnosis(&diagnosis, Format::Markdown, &style(cli))?,
        _ => output::json(&report)?,
    };
    match file {
        "-" => Ok(Outcome::success(content)),
        file => {
            report::write(file, &content, force)?;
            remark(&format!("wrote {file} ({} KiB). It leaves out:", content.len().div_ceil(1024)));
            LEFT_OUT.iter().for_each(|what| remark(&format!("  {what}")));
            Ok(Outcome::success(String::new()))
        }
    }
}

pub fn diff(cli: &Cli, a: &str, b: &str) -> Result<Outcome> {
    let rules = super::load_rules(cli)?;
    let judge = |file: &str| -> Result<_> {
        let facts = super::tickets::open_report(file, &rules)?.facts;
        let diagnosis = crate::diagnose::diagnose(&facts, &rules, &Default::default())?;
        let side = Side { file: file.to_owned(), system: diagnosis.system.clone(), verdict: diagnosis.verdict };
        Ok((side, facts, diagnosis))
    };
    let (a, b) = (judge(a)?, judge(b)?);
    let differences = report::diff::compare((&a.1, &a.2), (&b.1, &b.2), &rules);
    let comparison = Comparison::new(a.0, b.0, differences);
    let output = render(cli, &comparison, |style| comparison.text(style))?;
    Ok(Outcome { output, answer: Answer::fault_if(!comparison.differences.is_empty()) })
}
