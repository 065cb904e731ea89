//! Asking Docker or Podman about a container, through its own command. The command knows the user's contexts and
//! sockets, which an API client would have to guess.

use std::collections::BTreeMap;
use std::io::Read;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, bail};
use serde::Deserialize;

use super::Target;
use super::launch::{Engine, Launch, Mapping};
use crate::tree::Kind;
use crate::{path, text};

const SERVICE_LABEL: &str = "com.docker.compose.service";

pub struct Container {
    pub id: String,
    /// Its first process, if it runs on this machine.
    pub pid: Option<u32>,
    pub environment: Vec<String>,
    pub working_directory: String,
    pub drops_mode_override: bool,
    pub launch: Launch,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Inspection {
    id: String,
    state: State,
    config: Config,
    host_config: HostConfig,
    mounts: Option<Vec<MountPoint>>,
    /// Only Podman has it, also when it is called as `docker`.
    #[serde(rename = "OCIRuntime")]
    oci_runtime: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct State {
    running: bool,
    pid: u32,
    exit_code: i32,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Config {
    user: String,
    env: Option<Vec<String>>,
    image: String,
    working_dir: String,
    labels: Option<BTreeMap<String, String>>,
    annotations: Option<BTreeMap<String, String>>,
    create_command: Option<Vec<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct HostConfig {
    privileged: bool,
    readonly_rootfs: bool,
    runtime: String,
    group_add: Option<Vec<String>>,
    cap_drop: Option<Vec<String>>,
    cap_add: Option<Vec<String>>,
    devices: Option<Vec<Device>>,
    device_cgroup_rules: Option<Vec<String>>,
    device_requests: Option<Vec<serde::de::IgnoredAny>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Device {
    path_on_host: String,
    path_in_container: String,
    cgroup_permissions: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct MountPoint {
    source: String,
    destination: String,
}

/// Runs an engine command and hands its output to `read`. A failure carries the engine's words.
pub fn read_output<T>(engine: Engine, arguments: &[&str], read: impl FnOnce(&mut dyn Read) -> Result<T>) -> Result<T> {
    let program = engine.program();
    let mut child = Command::new(program)
        .args(arguments.iter().map(|argument| text::to_os(argument)))
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .map_err(|error| match error.kind() {
            std::io::ErrorKind::NotFound => anyhow!("{program} is not installed"),
            _ => anyhow!("cannot run {program}: {error}"),
        })?;
    let (mut output, mut errors) = child.stdout.take().zip(child.stderr.take()).context("no pipe to the engine")?;
    let complaints = std::thread::spawn(move || {
        let mut said = Vec::new();
        let _ = errors.by_ref().take(4096).read_to_end(&mut said);
        let _ = std::io::copy(&mut errors, &mut std::io::sink());
        text::from_bytes(&said)
    });
    let result = read(&mut output);
    if result.is_ok() {
        let _ = std::io::copy(&mut output, &mut std::io::sink());
    }
    drop(output);
    let failed = !child.wait()?.success();
    match complaints.join().unwrap_or_default().trim() {
        said if failed && (!said.is_empty() || result.is_ok()) => bail!("{program}: {}", said.replace('\n', " ")),
        _ => result,
    }
}

/// Tries each engine in turn, and reports what all of them said.
pub fn first_answer<T>(what: &str, mut ask: impl FnMut(Engine) -> Result<T>) -> Result<T> {
    let mut refusals = Vec::new();
    for engine in Engine::ALL {
        match ask(engine) {
            Ok(answer) => return Ok(answer),
            Err(error) => refusals.push(format!("{error:#}")),
        }
    }
    bail!("cannot examine {what} ({})", refusals.join("; "))
}

fn inspect(name: &str) -> Result<Container> {
    first_answer(&format!("the container {name}"), |engine| {
        let parse = |output: &mut dyn Read| Ok(serde_json::from_reader(std::io::BufReader::new(output))?);
        let inspections: Vec<Inspection> = read_output(engine, &["container", "inspect", "--", name], parse)?;
        Ok(inspections.into_iter().next().context("the engine gave an empty answer")?.into_container(engine))
    })
}

/// The containers of a Compose service: those that run, or else all.
fn of_service(engine: Engine, service: &str) -> Vec<String> {
    let filter = format!("label={SERVICE_LABEL}={service}");
    let list = |all: &str| {
        let names = read_output(engine, &["ps", all, "--format", "{{.Names}}", "--filter", &filter], |output| {
            Ok(std::io::read_to_string(output)?)
        });
        Vec::from_iter(names.unwrap_or_default().lines().map(str::to_owned))
    };
    ["--all=false", "--all"].into_iter().map(list).find(|names| !names.is_empty()).unwrap_or_default()
}

/// Takes a container's name or id, or a Compose service. Returns a name that the engine takes.
pub fn find(name: &str) -> Result<(String, Container)> {
    let error = match inspect(name) {
        Ok(container) => return Ok((name.to_owned(), container)),
        Err(error) => error,
    };
    match &Engine::ALL
        .into_iter()
        .map(|engine| of_service(engine, name))
        .find(|names| !names.is_empty())
        .unwrap_or_default()[..]
    {
        [] => Err(error),
        [only] => Ok((only.clone(), inspect(only)?)),
        several => bail!("the service {name} has several containers; name one: {}", several.join(", ")),
    }
}

/// Engines name a container's cgroup after its id.
pub fn id_in_cgroup(cgroup: &str) -> Option<&str> {
    cgroup.split(|c: char| !c.is_ascii_hexdigit()).rfind(|word| word.len() == 64)
}

pub fn container_of_cgroup(cgroup: &str) -> Option<Container> {
    inspect(id_in_cgroup(cgroup)?).ok()
}

impl Inspection {
    fn into_container(self, engine: Engine) -> Container {
        let (config, host) = (self.config, self.host_config);
        let created_with = config.create_command.unwrap_or_default();
        let is_podman = self.oci_runtime.is_some();
        let mut launch = Launch {
            engine,
            image: config.image,
            running: self.state.running,
            exit_code: (!self.state.running).then_some(self.state.exit_code),
            rootless: is_podman && !nix::unistd::geteuid().is_root(),
            privileged: host.privileged,
            read_only: host.readonly_rootfs,
            user: config.user,
            group_add: host.group_add.unwrap_or_default(),
            cgroup_rules: host.device_cgroup_rules.unwrap_or_default(),
            injects_devices: host.runtime == "nvidia" || host.device_requests.is_some_and(|all| !all.is_empty()),
            compose_service: config.labels.unwrap_or_default().remove(SERVICE_LABEL),
            ..Launch::default()
        };
        let mounts = self.mounts.unwrap_or_default().into_iter().filter(|mount| mount.source.starts_with('/'));
        launch.volumes = mounts.map(|mount| Mapping { host: mount.source, inside: mount.destination }).collect();
        if config.annotations.unwrap_or_default().contains_key("run.oci.keep_original_groups") {
            launch.group_add.push("keep-groups".to_owned());
        }
        // Podman shows its rules nowhere, and its devices only once it has started the container.
        launch.cgroup_rules.extend(flag_values(&created_with, "--device-cgroup-rule"));
        let mut devices = host.devices.unwrap_or_default();
        if is_podman && !created_with.is_empty() {
            devices = flag_values(&created_with, "--device").iter().map(|flag| Device::from_flag(flag)).collect();
        }
        let this_host = Target::host();
        for device in devices {
            launch.injects_devices |= !device.path_on_host.starts_with('/');
            device.add_to(&mut launch, &this_host);
        }
        let names_override = |list: &Option<Vec<String>>| {
            list.iter()
                .flatten()
                .any(|name| matches!(name.to_uppercase().trim_start_matches("CAP_"), "ALL" | "DAC_OVERRIDE"))
        };
        Container {
            pid: Some(self.state.pid).filter(|pid| launch.running && runs_here(&this_host, *pid, &self.id)),
            id: self.id,
            environment: config.env.unwrap_or_default(),
            working_directory: config.working_dir,
            drops_mode_override: names_override(&host.cap_drop) && !names_override(&host.cap_add) && !launch.privileged,
            launch,
        }
    }
}

/// An engine on another machine, or outside this container, gives a number that means nothing here.
fn runs_here(host: &Target, pid: u32, id: &str) -> bool {
    let names_it = |file: &&str| host.text(&format!("/proc/{pid}/{file}")).is_some_and(|content| content.contains(id));
    ["cgroup", "mountinfo"].iter().any(names_it)
}

fn flag_values(command: &[String], flag: &str) -> Vec<String> {
    let value = |(index, word): (usize, &String)| match word.strip_prefix(flag)? {
        "" => command.get(index + 1).cloned(),
        rest => rest.strip_prefix('=').map(str::to_owned),
    };
    command.iter().enumerate().filter_map(value).collect()
}

impl Device {
    /// Parses `HOST[:INSIDE][:PERMISSIONS]`.
    fn from_flag(flag: &str) -> Self {
        let mut parts = flag.split(':');
        let path_on_host = parts.next().unwrap_or("").to_owned();
        let (paths, permissions): (Vec<&str>, Vec<&str>) = parts.partition(|part| part.starts_with('/'));
        Self {
            path_in_container: paths.first().map_or(path_on_host.clone(), |path| (*path).to_owned()),
            cgroup_permissions: permissions.concat(),
            path_on_host,
        }
    }

    /// Adds the node, or each node of the directory, with the rule that the engine makes for it.
    fn add_to(&self, launch: &mut Launch, host: &Target) {
        let permissions = if self.cgroup_permissions.is_empty() { "rwm" } else { &self.cgroup_permissions };
        let whole = Mapping { host: self.path_on_host.clone(), inside: self.path_in_container.clone() };
        let below =
            |name: String| Mapping { host: path::join(&whole.host, &name), inside: path::join(&whole.inside, &name) };
        for mapping in host.names(&whole.host).into_iter().map(below).chain([whole.clone()]) {
            match host.resolve(&mapping.host) {
                Ok(node) if node.meta.kind == Kind::CharDevice => {
                    launch.cgroup_rules.push(format!("c {} {permissions}", node.meta.device));
                    launch.devices.push(mapping);
                }
                _ => {}
            }
        }
    }
}
