//! Runs the user's own command under the tracer, and finds the process that used or sought OpenCL.
//! cldoctor then takes on that process's setting, so that the usual checks and the probe are about
//! that program.

mod calls;
mod candidate;
mod follow;
mod pace;
mod printed;
mod rights;
mod setting;
mod signals;
mod start;
mod stopped;
mod supervise;
mod table;

use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::process::Command;

use anyhow::{Context, Result};

use self::calls::Watcher;
use self::candidate::{Candidate, Classifier, Rank};
pub use self::printed::Printed;
use self::setting::Setting;
use self::signals::Held;
use self::start::Started;
pub use self::stopped::of_container;
pub use self::supervise::Times;
use self::table::ProcessTable;
use crate::facts::calls::{Calls, Missed};
use crate::facts::run::{Release, Run};
use crate::gather::{self, Options};
use crate::linker::{Linker, Process, SymbolCheck};
use crate::probe::{Depth, Limit};
use crate::rules::Rules;
use crate::target::{KernelLog, Target, UserSwitch};
use crate::{path, text};

pub struct Launch<'l> {
    /// The program, and then its arguments.
    pub words: &'l [String],
    pub times: Times,
    /// The standard output is for a script or a machine, so the command's goes to standard error.
    pub guards_output: bool,
    pub switch: UserSwitch,
    pub watches_calls: bool,
}

fn command(target: &Target, launch: &Launch) -> io::Result<Command> {
    let mut command = Command::new(text::to_os(&launch.words[0]));
    command.args(launch.words[1..].iter().map(|word| text::to_os(word)));
    if target.environment != Target::host().environment {
        command.env_clear().envs(
            target
                .environment
                .iter()
                .map(|(name, value)| (text::to_os(name), text::to_os(value))),
        );
    }
    if launch.guards_output {
        command.stdout(io::stderr().as_fd().try_clone_to_owned()?);
    }
    Ok(command)
}

/// The linker model shows a library that keeps it from starting.
fn cannot_load(target: &Target, program: &str) -> bool {
    let Ok(summary) = target.summary(program) else {
        return false;
    };
    let linker = Linker::for_file(target, program, &summary);
    let no_stand_ins = Default::default();
    Process::new(&linker, &no_stand_ins)
        .start(program, SymbolCheck::Usual)
        .is_ok_and(|closure| !closure.loads())
}

/// The probe is a child of this process, so it gets the same.
fn take_on(target: &mut Target, setting: Setting, switch: UserSwitch) -> Result<()> {
    if let Some(directory) = &setting.directory {
        let _ = std::env::set_current_dir(text::to_os(directory));
    }
    // The command may have changed what was read before it ran.
    *target = Target::host();
    if let Some(user) = &setting.user {
        target.change_user(&user.spelt_out(), switch)?;
    }
    Limit::lower_to(&setting.limits, Depth::Soft);
    target.environment = setting.environment;
    Ok(())
}

/// How the command ended, and its process that is most worth judging.
fn follow(
    started: &mut Started,
    held: &mut Held,
    rules: &Rules,
    launch: &Launch,
) -> io::Result<(Run, Option<Candidate>)> {
    let trace = || {
        let host = Target::host();
        let calls = Calls {
            missed: Some(Missed::SwitchedOff).filter(|_| !launch.watches_calls),
            ..Calls::default()
        };
        let watcher = Watcher::new(&host, calls);
        let mut table = ProcessTable::new(Classifier::new(&host, rules), watcher);
        let mut run = supervise::supervise(started, held, &mut table, &launch.times)?;
        let (calls, best) = table.close();
        run.calls = Some(calls);
        Ok((run, best))
    };
    // The end of this thread lets background jobs go. `PTRACE_DETACH` would have to interrupt them
    // first.
    std::thread::scope(|scope| {
        let tracer = std::thread::Builder::new().spawn_scoped(scope, trace)?;
        tracer
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// Runs the command. Afterwards `target` and `options` stand for the process that is to be judged.
pub fn watch(
    target: &mut Target,
    rules: &Rules,
    options: &mut Options,
    launch: &Launch,
) -> Result<()> {
    let name = &launch.words[0];
    let kernel_log = KernelLog::from_now();
    let mut held = Held::new()?;
    let mut started = start::start(command(target, launch)?, held.old_mask)
        .context("cannot start the command")?;
    let (mut run, best) =
        follow(&mut started, &mut held, rules, launch).context("cannot watch the command")?;
    drop(held);
    let file = gather::app::locate(target, name);
    let refusal = if run.exit.is_some() {
        started.refusal()
    } else {
        None
    };
    let lacks_linker = refusal
        .as_ref()
        .is_some_and(|error| error.kind() == ErrorKind::NotFound)
        && cannot_load(target, &file);
    if let Some(error) = refusal
        && !lacks_linker
    {
        return Err(error).with_context(|| format!("cannot run {name}"));
    }
    run.command = path::name(name).to_owned();
    run.launcher = target.user.clone();
    if let Some(log) = kernel_log {
        run.kernel_log = gather::hardware::lines_of_gpus(rules, &log.read());
    }
    let has_failed = run.has_failed();
    let mut best = best;
    if let Some(Candidate {
        rank,
        program,
        view,
        ..
    }) = &mut best
    {
        let host = Target::host();
        view.without_backend = gather::program::without_backend(
            &host,
            rules,
            &view.programs,
            program,
            &view.libraries,
        );
        if *rank <= Rank::LacksLibrary && !view.without_backend.is_empty() {
            *rank = Rank::Refused;
        } else if *rank == Rank::Idle {
            run.idle_programs = view.programs.clone();
        }
    }
    best.take_if(|own| own.rank == Rank::Idle || own.rank == Rank::LacksLibrary && !has_failed);
    match best {
        Some(Candidate {
            rank,
            program,
            view,
            setting,
            matched,
            lines,
            refused,
            refused_directories,
            found_no_driver,
        }) => {
            let is_changed =
                |name: &&String| setting.environment.get(*name) != target.environment.get(*name);
            run.set_inside = setting
                .environment
                .keys()
                .filter(is_changed)
                .cloned()
                .collect();
            let has_own_root = setting.has_own_root;
            take_on(target, setting, launch.switch)?;
            run.is_about_opencl = rank > Rank::LacksLibrary;
            if has_own_root {
                run.unwatched =
                    Some("it has a root directory of its own, so run cldoctor in there".to_owned());
                run.is_about_opencl = false;
            } else if target.summary(&program).is_ok() && run.is_about_opencl
                || cannot_load(target, &program)
            {
                options.app = Some(program);
                options.view = view;
                run.cache = gather::cache::of_program(target, &refused_directories);
            }
            run = Run {
                matched,
                lines,
                refused,
                found_no_driver,
                ..run
            };
        }
        None if lacks_linker => options.app = Some(file),
        // What cannot be watched is judged by its files.
        None => {
            let unseen = run
                .released
                .iter()
                .rfind(|released| released.reason != Release::LeakCheck);
            run.is_about_opencl = run.unwatched.is_some() || unseen.is_some();
            let program = unseen.map_or(file, |released| released.program.clone());
            target.gain_rights_of(&program);
            if run.is_about_opencl && gather::app::open(target, &program).is_ok() {
                options.app = Some(program);
            }
        }
    }
    options.run = Some(run);
    Ok(())
}
