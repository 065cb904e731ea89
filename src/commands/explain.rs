//! `cldoctor explain`. It takes an id or an error code as people paste them.

use anyhow::{Result, bail};

use super::{Outcome, render};
use crate::catalog::{self, error_codes};
use crate::cli::Cli;
use crate::output::Format;
use crate::output::explain::Explanation;

fn find(word: &str) -> Result<Explanation> {
    // The id may be pasted as it is printed, such as `error[no-driver]:`.
    let id = word.rsplit('[').next().unwrap_or(word).trim_end_matches([']', ':']).to_lowercase().replace('_', "-");
    if let Some(explanation) =
        catalog::find(&id).map(Explanation::from).or_else(|| error_codes::find(word).map(Explanation::from))
    {
        return Ok(explanation);
    }
    let names = catalog::KINDS.iter().map(|kind| kind.id).chain(error_codes::STATUSES.iter().map(|status| status.name));
    let likeness = |name: &str| strsim::jaro_winkler(&name.to_lowercase().replace('_', "-"), &id);
    let nearest = names.max_by(|a, b| likeness(a).total_cmp(&likeness(b))).filter(|name| likeness(name) > 0.85);
    let hint =
        nearest.map_or("`cldoctor explain` lists the findings".to_owned(), |name| format!("did you mean {name}?"));
    bail!("{word} is neither a finding's id nor a known OpenCL error code; {hint}")
}

pub fn run(cli: &Cli, word: Option<&str>) -> Result<Outcome> {
    let all: Vec<Explanation> = catalog::KINDS.iter().map(|kind| Explanation::from(*kind)).collect();
    Ok(Outcome::success(match (word.map(find).transpose()?, cli.output.format) {
        (Some(one), Format::Markdown) => one.markdown(),
        (None, Format::Markdown) => all.iter().map(Explanation::markdown).collect::<Vec<_>>().join("\n"),
        (Some(one), _) => render(cli, &one, |style| one.text(style))?,
        (None, _) => render(cli, &all, |style| Explanation::list(&all, style))?,
    }))
}
