//! `cldoctor report` and `cldoctor diff`. Facts are masked before they are judged, so the findings
//! hold nothing private either.

use anyhow::Result;

use super::source::{self, Origin, Purpose};
use super::{Answer, Outcome, remark, render, style};
use crate::cli::commands::{DiffArgs, ReportArgs};
use crate::diagnose::{self, Request};
use crate::facts::Facts;
use crate::finding::Diagnosis;
use crate::gather::{self, Options, ProbeDepth};
use crate::output::diff::{Comparison, Side};
use crate::output::{self, Format};
use crate::report::privacy::{LEFT_OUT, Mask};
use crate::report::{self, Report};
use crate::rules::Rules;
use crate::target::{self, Target};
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

pub fn write(args: &ReportArgs) -> Result<Outcome> {
    let ReportArgs { force, compact, .. } = *args;
    let is_markdown = args.output.format == Format::Markdown;
    let usual = usual_file(compact || is_markdown);
    let file = args.file.as_deref().unwrap_or(&usual);
    if file != "-" {
        report::check_destination(file, force)?;
    }
    let rules = super::load_rules(&args.rules, false)?;
    let (facts, origin) = source::gather(&args.system, &args.watch, &rules, Purpose::Report)?;
    target::become_root_again();
    let host = Target::host();
    let mut mask = Mask::new(&rules);
    if let Origin::Target(target) = &origin {
        mask.learn(target);
    }
    mask.learn(&host);
    let of_host = Options {
        app: None,
        probe: ProbeDepth::None,
        program: None,
        ..source::options(&args.system, &rules, Purpose::Report)?
    };
    let host_facts = match origin {
        Origin::Target(_) if facts.launch.is_some() => {
            Some(mask.facts(&gather::gather(&host, &rules, &of_host)?)?)
        }
        Origin::Report(Some(saved)) => Some(mask.facts(&saved)?),
        _ => None,
    };
    let facts = mask.facts(&facts)?;
    let request = Request {
        requirements: args.system.probe.require.devices.clone(),
        ..Request::default()
    };
    let diagnosis = diagnose::diagnose(&facts, &rules, &request)?;
    let extra_rules: Vec<String> = rules
        .extra_files
        .iter()
        .map(|(file, _)| mask.text(file))
        .collect();
    let report = Report::new(&diagnosis, &facts, host_facts.as_ref(), &extra_rules)?;
    let content = if compact {
        report::compact::write(&report)?
    } else if is_markdown {
        output::diagnosis(&diagnosis, Format::Markdown, &style(args.output.into()))?
    } else {
        output::json(&report)?
    };
    match file {
        "-" => Ok(Outcome::success(content)),
        file => {
            report::write(file, &content, force)?;
            remark(&format!(
                "wrote {file} ({} KiB). It leaves out:",
                content.len().div_ceil(1024)
            ));
            for what in &LEFT_OUT {
                remark(&format!("  {what}"));
            }
            Ok(Outcome::success(String::new()))
        }
    }
}

fn judge(file: &str, rules: &Rules) -> Result<(Side, Facts, Diagnosis)> {
    let facts = super::tickets::open_report(file, rules)?.facts;
    let diagnosis = diagnose::diagnose(&facts, rules, &Request::default())?;
    let side = Side {
        file: file.to_owned(),
        system: diagnosis.system.clone(),
        verdict: diagnosis.verdict,
    };
    Ok((side, facts, diagnosis))
}

pub fn diff(args: &DiffArgs) -> Result<Outcome> {
    let rules = super::load_rules(&args.rules, false)?;
    let (a, a_facts, a_diagnosis) = judge(&args.a, &rules)?;
    let (b, b_facts, b_diagnosis) = judge(&args.b, &rules)?;
    let differences =
        report::diff::compare((&a_facts, &a_diagnosis), (&b_facts, &b_diagnosis), &rules);
    let comparison = Comparison::new(a, b, differences);
    let output = render(args.style, &comparison, |style| comparison.text(style))?;
    Ok(Outcome {
        output,
        answer: Answer::fault_if(!comparison.differences.is_empty()),
    })
}
