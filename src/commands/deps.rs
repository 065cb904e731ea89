//! `cldoctor deps`.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, bail};

use super::{Outcome, render};
use crate::cli::Cli;
use crate::facts::app;
use crate::linker::{Binding, Closure, Linker, Object, Process, SymbolCheck};
use crate::output::deps::Dependencies;
use crate::path;

pub fn run(cli: &Cli, library: &str, symbols: bool) -> Result<Outcome> {
    let target = cli.target.open()?;
    let check = if symbols { SymbolCheck::All } else { SymbolCheck::None };
    let is_path = library.contains('/');
    let name = if is_path {
        path::join(&target.working_directory, library.trim_start_matches("./"))
    } else {
        library.to_owned()
    };
    let object = is_path.then(|| Object::open(&target, &name).ok()).flatten();
    let program = cli.diagnosis.app.as_deref().map(|program| app::open(&target, program)).transpose()?;
    let linker = match (&program, &object) {
        (Some((path, object)), _) => Linker::for_file(&target, path, object),
        (None, Some(object)) => Linker::for_file(&target, &name, object),
        (None, None) => Linker::of_system(&target),
    };
    let no_stand_ins = BTreeMap::new();
    let mut process = Process::new(&linker, &no_stand_ins);
    let mut start = |path: &str, check| process.start(path, check).map_err(|defect| anyhow!("{path} {defect}"));
    let closure: Closure = match &program {
        Some((path, _)) => start(path, SymbolCheck::None).map(|_| process.dlopen(&name, None, Binding::Now, check))?,
        None if object.is_some_and(|object| object.is_program()) => start(&name, check)?,
        None => process.trace(&name, check),
    };
    if let Some((attempt, defect)) =
        closure.missing().filter(|(_, library)| library.is_unchecked()).find_map(|(_, library)| library.rejected())
    {
        bail!("{} {defect}", attempt.path);
    }
    let dependencies = Dependencies::new(&linker.facts, &closure);
    Ok(Outcome {
        output: render(cli, &dependencies, |style| dependencies.text(style))?,
        found_fault: !dependencies.loads,
    })
}
