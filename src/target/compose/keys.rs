//! Reads a service from Compose's output. Version 1 prints the short forms of the compose-spec,
//! and later versions the long ones.

use super::service::{Creation, GpuRequest, Mounted, Service};
use super::yaml::Node;
use crate::path;

/// These change nothing that a program could open.
const IRRELEVANT: &str = "attach blkio_config build cgroup cgroup_parent command container_name \
    cpu_count cpu_percent cpu_period cpu_quota cpu_rt_period cpu_rt_runtime cpu_shares cpus cpuset \
    depends_on develop dns dns_opt dns_search domainname entrypoint expose external_links \
    extra_hosts healthcheck hostname init ipc isolation label_file labels links logging \
    mac_address mem_limit mem_reservation mem_swappiness memswap_limit network_mode networks \
    oom_kill_disable oom_score_adj pid pids_limit ports pre_stop profiles pull_policy restart scale \
    shm_size stdin_open stop_grace_period stop_signal storage_opt sysctls tty ulimits uts";
/// Security options that allow more, or nothing that a driver needs.
const HARMLESS_OPTIONS: [&str; 3] = ["no-new-privileges", "unconfined", "disable"];

pub struct Keys<'k> {
    pub project: &'k Node,
    /// Relative paths start here.
    pub directory: &'k str,
    pub is_version_1: bool,
}

/// Compose doubles each dollar sign, so that its output can be read again.
fn text(node: &Node) -> String {
    node.text().unwrap_or("").replace("$$", "$")
}

fn field(node: &Node, key: &str) -> String {
    node.get(key).map(text).unwrap_or_default()
}

fn texts(node: &Node) -> Vec<String> {
    node.items().iter().map(text).collect()
}

fn below<'n>(node: &'n Node, keys: &[&str]) -> Option<&'n Node> {
    keys.iter().try_fold(node, |node, key| node.get(key))
}

/// A map, or a list of `NAME=VALUE`.
fn pairs(node: &Node) -> Vec<(String, Option<String>)> {
    let mut pairs = Vec::new();
    for (name, value) in node.entries() {
        pairs.push((name.clone(), value.text().map(|_| text(value))));
    }
    for pair in texts(node).iter().filter(|pair| !pair.is_empty()) {
        let mut parts = pair.splitn(2, '=').map(str::to_owned);
        pairs.push((parts.next().unwrap_or_default(), parts.next()));
    }
    pairs
}

/// An item in either form: `SOURCE:TARGET:OPTIONS`, or a map with these keys.
fn triple(item: &Node, options: &str) -> [String; 3] {
    if item.text().is_none() {
        return ["source", "target", options].map(|key| field(item, key));
    }
    let whole = text(item);
    let mut parts = whole.splitn(3, ':').map(str::to_owned);
    std::array::from_fn(|_| parts.next().unwrap_or_default())
}

fn add_device(service: &mut Service, item: &Node) {
    let [source, target, permissions] = triple(item, "permissions");
    if !source.starts_with('/') {
        return service.gpu_requests.push(GpuRequest::Cdi(source));
    }
    let is_usual = |part: &String| part.is_empty() || part == "rwm";
    let mut parts = vec![source, target, permissions];
    parts.retain(|part| !is_usual(part));
    service.devices.push(parts.join(":"));
}

fn add_requests(service: &mut Service, key: &'static str, list: &Node) {
    for item in list.items() {
        let list = |key| item.get(key).map(texts).unwrap_or_default();
        match &*field(item, "driver") {
            "cdi" => service
                .gpu_requests
                .extend(list("device_ids").into_iter().map(GpuRequest::Cdi)),
            driver => service.gpu_requests.push(GpuRequest::Driver {
                key,
                driver: driver.to_owned(),
                capabilities: list("capabilities"),
            }),
        }
    }
}

impl Keys<'_> {
    fn bind(&self, source: &str, read_only: bool, creation: Creation) -> Mounted {
        Mounted::Bind {
            source: path::join(self.directory, source.trim_start_matches("./")),
            read_only,
            creation,
        }
    }

    fn creation(&self, item: &Node) -> Creation {
        let options = item.get("bind");
        match &*options.map_or(String::new(), |bind| field(bind, "create_host_path")) {
            _ if item.text().is_some() => Creation::Made,
            _ if self.is_version_1 => Creation::Refused,
            "true" => Creation::Made,
            "false" => Creation::Refused,
            // Version 5 prints the short form so.
            _ if options.is_some_and(|bind| bind.entries().is_empty()) => Creation::Made,
            _ => Creation::Unknown,
        }
    }

    /// The local driver can make a directory of the host a named volume.
    fn named_volume(&self, name: &str, read_only: bool) -> Mounted {
        let options = below(self.project, &["volumes", name, "driver_opts"]);
        match options.filter(|options| field(options, "o").contains("bind")) {
            Some(options) => self.bind(&field(options, "device"), read_only, Creation::Refused),
            None => Mounted::Volume,
        }
    }

    fn add_volume(&self, service: &mut Service, item: &Node) {
        let [source, target, options] = triple(item, "read_only");
        let read_only = options
            .split(',')
            .any(|word| word == "ro" || word == "true");
        let mounted = match &*field(item, "type") {
            _ if target.is_empty() => Mounted::Volume,
            "tmpfs" => Mounted::Tmpfs(String::new()),
            "" | "bind" if source.starts_with(['/', '.']) => {
                self.bind(&source, read_only, self.creation(item))
            }
            "" | "volume" => self.named_volume(&source, read_only),
            _ => return service.not_understood.push("volumes".to_owned()),
        };
        let point = if target.is_empty() { source } else { target };
        let point = point.trim_end_matches('/').to_owned();
        service.mounts.insert(point, mounted);
    }

    /// `key` is `configs` or `secrets`.
    fn add_file(&self, service: &mut Service, key: &str, item: &Node) {
        let [name, target, _] = triple(item, "");
        let directory = if key == "secrets" {
            "/run/secrets"
        } else {
            "/"
        };
        let point = path::join(directory, if target.is_empty() { &name } else { &target });
        let definition = below(self.project, &[key, &name]);
        let value = |key| definition.and_then(|node| node.get(key)).map(text);
        let mounted = match (value("file"), value("content")) {
            (Some(file), _) => self.bind(&file, true, Creation::Refused),
            (None, Some(content)) => Mounted::Content(content),
            // What lies among the secrets is no driver's file.
            _ if path::is_within(&point, "/run/secrets") => return,
            _ => return service.not_understood.push(key.to_owned()),
        };
        service.mounts.insert(point, mounted);
    }

    fn add_volumes_from(&self, service: &mut Service, value: &str) {
        let value = value.strip_prefix("service:").unwrap_or(value);
        let name = value.split(':').next().unwrap_or(value);
        let other = below(self.project, &["services", name]);
        if other.is_none_or(|other| other.get("volumes_from").is_some()) {
            service.not_understood.push("volumes_from".to_owned());
        }
        let volumes = other.and_then(|other| other.get("volumes"));
        for item in volumes.map_or(&[][..], Node::items) {
            self.add_volume(service, item);
        }
    }

    fn add_key(&self, service: &mut Service, key: &str, node: &Node) {
        let items = node.items();
        match key {
            "image" => service.images = vec![text(node)],
            "platform" => service.platform = Some(text(node)),
            "user" => service.user = Some(text(node)),
            "working_dir" => service.working_dir = Some(text(node)),
            "runtime" => service.runtime = text(node),
            "userns_mode" => service.userns_mode = text(node),
            "privileged" => service.privileged = text(node) == "true",
            "read_only" => service.read_only = text(node) == "true",
            "group_add" => service.group_add = texts(node),
            "device_cgroup_rules" => service.cgroup_rules = texts(node),
            "cap_add" => service.cap_add = texts(node),
            "cap_drop" => service.cap_drop = texts(node),
            "environment" => service.environment = pairs(node).into_iter().collect(),
            "annotations" => service.annotations = pairs(node).into_iter().collect(),
            "devices" => items.iter().for_each(|item| add_device(service, item)),
            "volumes" => items.iter().for_each(|item| self.add_volume(service, item)),
            "tmpfs" => {
                for [point, options, _] in items.iter().map(|item| triple(item, "")) {
                    service.mounts.insert(point, Mounted::Tmpfs(options));
                }
            }
            "gpus" => add_requests(service, "gpus", node),
            "deploy" => {
                if let Some(list) = below(node, &["resources", "reservations", "devices"]) {
                    add_requests(service, "deploy", list);
                }
            }
            // Version 1 leaves them to a swarm.
            "configs" if self.is_version_1 => {}
            "configs" | "secrets" => items
                .iter()
                .for_each(|item| self.add_file(service, key, item)),
            "security_opt" if texts(node).iter().all(|option| is_harmless(option)) => {}
            "volumes_from" => {}
            _ if key.starts_with("x-") || IRRELEVANT.split(' ').any(|known| known == key) => {}
            _ => service.not_understood.push(key.to_owned()),
        }
    }

    fn project_name(&self) -> String {
        let given = self.project.get("name").map(text);
        let given = given.or(std::env::var("COMPOSE_PROJECT_NAME").ok());
        let name = given.unwrap_or(path::name(self.directory).to_lowercase());
        name.replace(
            |c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c),
            "",
        )
    }

    pub fn service(&self, name: &str, keys: &Node) -> Service {
        let project = self.project_name();
        let mut service = Service {
            name: name.to_owned(),
            // An image that Compose builds. Version 1 joins its names with `_`.
            images: vec![format!("{project}-{name}"), format!("{project}_{name}")],
            ..Service::default()
        };
        // Its own volumes win over these.
        for value in keys.get("volumes_from").map(texts).unwrap_or_default() {
            self.add_volumes_from(&mut service, &value);
        }
        for (key, node) in keys.entries() {
            self.add_key(&mut service, key, node);
        }
        service
    }
}

fn is_harmless(option: &str) -> bool {
    let mut words = option.split([':', '=']);
    words.any(|word| HARMLESS_OPTIONS.contains(&word))
}
