//! `cldoctor deps`. It shows the linker model's answer for one file, and reads no rules.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, bail};

use super::{Answer, Outcome, render};
use crate::cli::commands::DepsArgs;
use crate::gather::app;
use crate::linker::{self, Binding, Closure, Linker, Process, SymbolCheck};
use crate::output::deps::Dependencies;
use crate::path;
use crate::rules::Rules;
use crate::target::UserSwitch;

pub fn run(args: &DepsArgs) -> Result<Outcome> {
    let library = args.library.as_str();
    let target = super::open::target(
        &args.target,
        &args.timeout,
        linker::wanted_files(),
        UserSwitch::Permanent,
    )?;
    let check = if args.symbols {
        SymbolCheck::All
    } else {
        SymbolCheck::None
    };
    let is_path = library.contains('/');
    let name = if is_path {
        path::join(&target.working_directory, library.trim_start_matches("./"))
    } else {
        library.to_owned()
    };
    let summary = if is_path {
        target.summary(&name).ok()
    } else {
        None
    };
    let program = args
        .app
        .as_deref()
        .map(|program| app::open(&target, program))
        .transpose()?;
    let linker = match (&program, &summary) {
        (Some((path, summary)), _) => Linker::for_file(&target, path, summary),
        (None, Some(summary)) => Linker::for_file(&target, &name, summary),
        (None, None) => Linker::of_system(&target),
    };
    let no_stand_ins = BTreeMap::new();
    let mut process = Process::new(&linker, &no_stand_ins);
    let mut start = |path: &str, check| {
        process
            .start(path, check)
            .map_err(|defect| anyhow!("{path} {defect}"))
    };
    let mut closure: Closure = match &program {
        Some((path, _)) => {
            let starts = start(path, SymbolCheck::None)?.loads();
            let mut closure = process.dlopen(&name, None, Binding::Now, check);
            if !starts {
                closure.unchecked.push(format!(
                    "{path} itself would not start; `cldoctor deps` on it says why"
                ));
            }
            closure
        }
        None if summary.is_some_and(|summary| summary.is_program) => start(&name, check)?,
        None => process.trace(&name, check),
    };
    if let Some((attempt, defect)) = closure
        .missing()
        .filter(|(_, library)| library.is_unchecked())
        .find_map(|(_, library)| library.rejected())
    {
        bail!("{} {defect}", attempt.path);
    }
    if closure.is_cut_short && closure.loads() {
        bail!(
            "cannot tell whether {name} would load: {}",
            closure.unchecked.join("; ")
        );
    }
    closure.unchecked.extend(
        target
            .unread()
            .iter()
            .map(|unread| format!("{} {}", unread.path, unread.miss)),
    );
    let dependencies = Dependencies::new(&linker.facts, &closure);
    let mut output = render(args.style, &dependencies, |style| dependencies.text(style))?;
    let masks = args.style.is_shared() && !args.no_mask.keeps_names;
    if let Some(mut mask) = super::mask(masks, &Rules::default(), &[&target], &[])? {
        output = mask.text(&output);
    }
    Ok(Outcome {
        output,
        answer: Answer::fault_if(!dependencies.loads),
    })
}
