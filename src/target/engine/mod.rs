//! Asking Docker or Podman, through its own command. The command knows the user's contexts and
//! sockets, which an API client would have to guess.

mod created;
mod inspection;

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::io::Read;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde::Deserialize;

pub use self::inspection::Container;
pub(super) use self::inspection::Inspection;
use super::Target;
use super::helper::{self, Silence};
use super::ids::{IdMap, IdMaps, IdRange};
use super::launch::Engine;
use crate::{path, text};

const SERVICE_LABEL: &str = "com.docker.compose.service";
/// A first question may have to start the daemon.
const QUESTION_TIMEOUTS: u32 = 3;
/// Docker writes a whole archive to disk before it sends any of it.
const ARCHIVE_TIMEOUTS: u32 = 30;
const LOG_LINES: &str = "300";
const BOARD_PLATFORMS: [&str; 2] = ["linux/arm64", "linux/arm/v7"];
/// The usual length of a line of `/etc/subuid`.
const REMAPPED_IDS: u32 = 65536;

/// How a Docker daemon keeps its containers' users from the host's.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Daemon {
    security_options: Option<Vec<String>>,
    docker_root_dir: String,
    runtimes: Option<BTreeMap<String, serde::de::IgnoredAny>>,
}

fn map_of_root(outer: u32) -> IdMap {
    IdMap(vec![IdRange {
        inner: 0,
        outer,
        count: REMAPPED_IDS,
    }])
}

impl Daemon {
    fn has(&self, option: &str) -> bool {
        self.security_options
            .iter()
            .flatten()
            .any(|given| given.strip_prefix("name=") == Some(option))
    }

    pub fn runtimes(&self) -> Option<Vec<String>> {
        Some(self.runtimes.as_ref()?.keys().cloned().collect())
    }

    pub fn is_rootless(&self) -> bool {
        self.has("rootless")
    }

    /// Under `userns-remap`, its directory is named after the ids that root gets.
    pub fn remapping(&self) -> Option<IdMaps> {
        match text::version_numbers(path::name(&self.docker_root_dir))[..] {
            [uid, gid] if self.has("userns") => Some(IdMaps {
                users: map_of_root(uid),
                groups: map_of_root(gid),
            }),
            _ => None,
        }
    }
}

/// What a container that has stopped has left.
#[derive(Clone)]
pub struct LastRun {
    /// The end of its standard output, and then that of its standard error.
    pub log: Vec<u8>,
    pub was_out_of_memory: bool,
}

pub struct Engines {
    timeout: Duration,
    /// An engine that hangs is not asked again.
    silent: RefCell<Vec<Engine>>,
    daemon: OnceCell<Option<Daemon>>,
}

impl Engines {
    pub fn new(timeout: Duration) -> Self {
        Self {
            timeout,
            silent: RefCell::default(),
            daemon: OnceCell::new(),
        }
    }

    /// A failure carries the engine's words.
    fn run<T>(
        &self,
        engine: Engine,
        arguments: &[&str],
        timeouts: u32,
        read: impl FnOnce(&mut dyn Read) -> Result<T>,
    ) -> Result<T> {
        let program = engine.program();
        if self.silent.borrow().contains(&engine) {
            bail!("{program} does not answer");
        }
        let mut command = Command::new(program);
        command.args(arguments.iter().map(|argument| text::to_os(argument)));
        let ended =
            helper::run(&mut command, self.timeout * timeouts, read).inspect_err(|error| {
                if error.is::<Silence>() {
                    self.silent.borrow_mut().push(engine);
                }
            })?;
        let said = text::shorten(ended.complaints.trim(), 4096).replace('\n', " ");
        if !ended.succeeded && (!said.is_empty() || ended.read.is_ok()) {
            bail!("{program}: {said}");
        }
        ended.read
    }

    fn ask(&self, engine: Engine, arguments: &[&str]) -> Result<String> {
        self.run(engine, arguments, QUESTION_TIMEOUTS, helper::as_text)
    }

    /// Tries each engine in turn, and reports what all of them said.
    fn first_answer<T>(what: &str, mut ask: impl FnMut(Engine) -> Result<T>) -> Result<T> {
        let mut refusals = Vec::new();
        for engine in Engine::ALL {
            match ask(engine) {
                Ok(answer) => return Ok(answer),
                Err(error) => refusals.push(format!("{error:#}")),
            }
        }
        let owner = "A rootless engine shows its own only to its user, so run cldoctor as that \
            user, without sudo.";
        let hint = if std::env::var_os("SUDO_USER").is_some() {
            format!(". {owner}")
        } else {
            String::new()
        };
        bail!("cannot examine {what} ({}){hint}", refusals.join("; "))
    }

    pub fn export<T>(
        &self,
        container: &Container,
        read: impl FnOnce(&mut dyn Read) -> Result<T>,
    ) -> Result<T> {
        self.run(
            container.launch.engine,
            &["export", &container.id],
            ARCHIVE_TIMEOUTS,
            read,
        )
    }

    /// The log is empty where the engine keeps none.
    pub fn last_run(&self, container: &Container) -> Option<LastRun> {
        let started = container.started_at.as_ref()?;
        let since = &a_second_before(started).unwrap_or(started.clone());
        let mut command = Command::new(container.launch.engine.program());
        command.args(["logs", "--tail", LOG_LINES, "--since", since, &container.id]);
        let ended = helper::run(
            &mut command,
            self.timeout * QUESTION_TIMEOUTS,
            helper::as_text,
        );
        let mut log = Vec::new();
        if let Ok(ended) = ended
            && ended.succeeded
        {
            log = text::to_bytes(&(ended.read.unwrap_or_default() + &ended.complaints));
        }
        Some(LastRun {
            log,
            was_out_of_memory: container.was_out_of_memory,
        })
    }

    /// `what` names the image in an error.
    pub fn save<T>(
        &self,
        what: &str,
        image: &str,
        platform: Option<&str>,
        read: impl Fn(Engine, &mut dyn Read) -> Result<T>,
    ) -> Result<T> {
        Self::first_answer(what, |engine| {
            let save = |flags: &[&str]| {
                self.run(
                    engine,
                    &[&["save"], flags, &[image]].concat(),
                    ARCHIVE_TIMEOUTS,
                    |output| read(engine, output),
                )
            };
            // The short question shows a hung engine long before the archive's deadline would.
            if let Err(error) = self.ask(engine, &["image", "inspect", image])
                && error.is::<Silence>()
            {
                return Err(error);
            }
            // containerd's store fails unless it has this machine's platform, or is told of
            // another. Older engines lack the flag.
            save(&[]).or_else(|error| {
                let guesses = if format!("{error:#}").contains("content digest") {
                    &BOARD_PLATFORMS[..]
                } else {
                    &[]
                };
                let platforms = platform.map_or(guesses.to_vec(), |platform| vec![platform]);
                platforms
                    .into_iter()
                    .find_map(|platform| save(&["--platform", platform]).ok())
                    .ok_or(error)
            })
        })
    }

    fn ask_daemon(&self) -> Option<Daemon> {
        serde_json::from_str(
            &self
                .ask(Engine::Docker, &["info", "--format", "{{json .}}"])
                .ok()?,
        )
        .ok()
    }

    /// Nothing if Docker does not answer.
    pub fn daemon(&self) -> Option<&Daemon> {
        self.daemon.get_or_init(|| self.ask_daemon()).as_ref()
    }

    fn inspect(&self, name: &str) -> Result<Container> {
        Self::first_answer(&format!("the container {name}"), |engine| {
            let all: Vec<Inspection> =
                serde_json::from_str(&self.ask(engine, &["container", "inspect", "--", name])?)?;
            let daemon = if engine == Engine::Docker {
                self.daemon()
            } else {
                None
            };
            Ok(all
                .into_iter()
                .next()
                .context("the engine gave an empty answer")?
                .into_container(engine, daemon, &Target::host()))
        })
    }

    fn list_names(&self, engine: Engine, filter: &str, all: &str) -> Vec<String> {
        let names = self.ask(
            engine,
            &["ps", all, "--format", "{{.Names}}", "--filter", filter],
        );
        Vec::from_iter(names.unwrap_or_default().lines().map(str::to_owned))
    }

    /// The containers of a Compose service: those that run, or else all.
    fn of_service(&self, engine: Engine, service: &str) -> Vec<String> {
        let filter = format!("label={SERVICE_LABEL}={service}");

        ["--all=false", "--all"]
            .into_iter()
            .map(|all| self.list_names(engine, &filter, all))
            .find(|names| !names.is_empty())
            .unwrap_or_default()
    }

    /// Takes a container's name or id, or a Compose service. Returns a name that the engine takes.
    pub fn find(&self, name: &str) -> Result<(String, Container)> {
        let error = match self.inspect(name) {
            Ok(container) => return Ok((name.to_owned(), container)),
            Err(error) => error,
        };
        let mut lists = Engine::ALL
            .into_iter()
            .map(|engine| self.of_service(engine, name));
        match &lists.find(|names| !names.is_empty()).unwrap_or_default()[..] {
            [] => Err(error),
            [only] => Ok((only.clone(), self.inspect(only)?)),
            several => bail!(
                "the service {name} has several containers; name one: {}",
                several.join(", ")
            ),
        }
    }

    pub fn container_of_cgroup(&self, cgroup: &str) -> Option<Container> {
        self.inspect(id_in_cgroup(cgroup)?).ok()
    }
}

/// Engines name a container's cgroup after its id.
pub fn id_in_cgroup(cgroup: &str) -> Option<&str> {
    cgroup
        .split(|c: char| !c.is_ascii_hexdigit())
        .rfind(|word| word.len() == 64)
}

/// Docker notes the start only once the program runs, so a quick program has printed by then.
/// Nothing unless the time has Docker's form, such as `2026-03-01T10:20:30.123Z`.
fn a_second_before(time: &str) -> Option<String> {
    let (minute, rest) = time.strip_suffix('Z')?.rsplit_once(':')?;
    Some(match rest.split('.').next()?.parse::<u8>().ok()? {
        // The offset of a time zone takes one minute away, across any date.
        0 => format!("{minute}:59+00:01"),
        second => format!("{minute}:{:02}Z", second - 1),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_log_is_read_from_just_before_the_start() {
        for (start, since) in [
            ("2026-03-01T10:20:30.123Z", Some("2026-03-01T10:20:29Z")),
            ("2026-03-01T00:00:00Z", Some("2026-03-01T00:00:59+00:01")),
            ("2026-03-01T10:20:30.1+02:00", None),
        ] {
            assert_eq!(a_second_before(start).as_deref(), since);
        }
    }
}
