//! What an engine refuses before a service starts. Each obstacle is also put right in the service,
//! so that the faults behind it show in the same run.

use std::collections::BTreeMap;

use super::Image;
use super::service::{Creation, GpuRequest, Mounted, Service};
use crate::target::Target;
use crate::target::user::Accounts;
use crate::tree::Kind;
use crate::{path, text};

/// The first user of most systems.
const USUAL_USER: &str = "1000";

/// What is known of the machine that will run the service.
pub struct Host<'h> {
    pub files: &'h Target,
    /// Patterns for the nodes of all known GPUs.
    pub gpu_nodes: Vec<&'h str>,
    /// Patterns for the paths that are absent if `files` lacks them.
    pub known_nodes: Vec<&'h str>,
    pub groups: BTreeMap<String, u32>,
    /// Nothing where they are not known.
    pub runtimes: Option<Vec<String>>,
    /// Whether it has the toolkit that a request needs.
    pub serves: &'h dyn Fn(&GpuRequest) -> bool,
}

#[derive(Clone, Debug)]
pub enum Obstacle {
    /// The value of `user`, with a name that the image lacks.
    User(String),
    /// With its number on the host, if that is known.
    Group(String, Option<u32>),
    Device {
        path: String,
        /// What is there in its place.
        found: Option<Kind>,
        remedy: Remedy,
        is_gpu: bool,
    },
    CgroupRule(String),
    NoSource(String, Creation),
    /// A file on a directory, or a directory on a file.
    Mismatch {
        source: String,
        point: String,
        /// Nothing if the engine would make a directory there.
        found: Option<Kind>,
    },
    NoToolkit(GpuRequest),
    NoRuntime(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Remedy {
    Replace(String),
    Remove,
    /// The host has no node of any GPU, so the line may well be right.
    MendHost,
}

impl Obstacle {
    pub fn is_about_gpu(&self) -> bool {
        matches!(self, Self::Device { is_gpu: true, .. } | Self::NoToolkit(_))
    }
}

/// Docker's own form: `c 199:* rwm`.
fn is_cgroup_rule(rule: &str) -> bool {
    let is_number = |part: &str| part == "*" || part.parse::<u32>().is_ok();
    let ["a" | "b" | "c", numbers, access] = Vec::from_iter(rule.split(' '))[..] else {
        return false;
    };
    let numbers = numbers.split_once(':');
    numbers.is_some_and(|(major, minor)| is_number(major) && is_number(minor))
        && (1..=3).contains(&access.len())
        && access.chars().all(|letter| "rwm".contains(letter))
}

/// For `c 199:*`, `c 199 rw` or `c 199:* rwx`.
fn mended_rule(rule: &str) -> Option<String> {
    let mut words = rule.split_whitespace();
    let kind = words.next()?;
    let numbers = words.next()?;
    let minor = if numbers.contains(':') { "" } else { ":*" };
    Some(format!("{kind} {numbers}{minor} rwm")).filter(|mended| is_cgroup_rule(mended))
}

fn any_matches(patterns: &[&str], path: &str) -> bool {
    let mut all = patterns.iter();
    all.any(|pattern| text::glob_matches(pattern, path))
}

impl Host<'_> {
    pub fn is_gpu_node(&self, path: &str) -> bool {
        let mut patterns = self.gpu_nodes.iter();
        patterns.any(|pattern| path::is_within(pattern, path) && path != "/dev")
            || any_matches(&self.gpu_nodes, path)
    }

    /// The GPU's node of that name in another directory, or the one that has another number.
    fn meant_node(&self, path: &str) -> Option<String> {
        for pattern in &self.gpu_nodes {
            let moved = path::join(path::parent(pattern), path::name(path));
            if !text::glob_matches(pattern, &moved) {
                continue;
            } else if moved != path {
                return Some(moved);
            } else if let [only] = &self.files.glob(pattern)[..] {
                return Some(only.clone());
            }
        }
        None
    }

    fn device_obstacle(&self, path: &str) -> Option<Obstacle> {
        let found = self.files.resolve(path).ok().map(|entry| entry.meta.kind);
        let meant = self.meant_node(path).filter(|_| found.is_none());
        let is_misplaced = meant
            .as_ref()
            .is_some_and(|meant| path::parent(meant) != path::parent(path));
        let is_absent =
            self.files.lacks(path) && (is_misplaced || any_matches(&self.known_nodes, path));
        if !is_absent && found != Some(Kind::File) {
            return None;
        }
        let is_gpu = self.is_gpu_node(path) || is_misplaced;
        let mut patterns = self.gpu_nodes.iter();
        let has_gpu = patterns.any(|pattern| !self.files.glob(pattern).is_empty());
        let remedy = match meant {
            Some(meant) => Remedy::Replace(meant),
            None if is_gpu && !has_gpu => Remedy::MendHost,
            None => Remedy::Remove,
        };
        Some(Obstacle::Device {
            path: path.to_owned(),
            found,
            remedy,
            is_gpu,
        })
    }

    fn mount_obstacle(&self, image: &Target, point: &str, mounted: &Mounted) -> Option<Obstacle> {
        let Mounted::Bind {
            source, creation, ..
        } = mounted
        else {
            return None;
        };
        let is_known = !path::is_within(source, "/dev") || any_matches(&self.known_nodes, source);
        let files = self.files;
        let found = match files.ignoring_unread(|| files.resolve(source)) {
            Ok(entry) => Some(entry.meta.kind),
            Err(miss) if miss.hides_content() || !is_known => return None,
            Err(_) if !files.is_this_process() && !path::is_within(source, "/dev") => return None,
            Err(_) if *creation == Creation::Made => None,
            Err(_) => return Some(Obstacle::NoSource(source.clone(), *creation)),
        };
        let inside = image.resolve(point).ok()?.meta.kind;
        if (inside == Kind::Directory) == found.is_none_or(|kind| kind == Kind::Directory) {
            return None;
        }
        Some(Obstacle::Mismatch {
            source: source.clone(),
            point: point.to_owned(),
            found,
        })
    }
}

impl Service {
    fn settle_user(&mut self, image: &Image, accounts: &Accounts, host: &Host) -> Option<Obstacle> {
        let of_image = image.settings().and_then(|settings| settings.user.clone());
        let given = self.user.clone().or(of_image)?;
        if accounts.resolve(&given).is_some() {
            return None;
        }
        let (user, group) = given.split_once(':').unwrap_or((&given, ""));
        let user = accounts.resolve(user).map_or(USUAL_USER, |_| user);
        let gid = accounts.group_id(group).or(host.groups.get(group).copied());
        self.user = Some(gid.map_or(user.to_owned(), |gid| format!("{user}:{gid}")));
        Some(Obstacle::User(given))
    }

    fn settle_groups(&mut self, accounts: &Accounts, host: &Host, found: &mut Vec<Obstacle>) {
        for name in std::mem::take(&mut self.group_add) {
            if accounts.group_id(&name).is_some() || name == crate::target::launch::KEEP_GROUPS {
                self.group_add.push(name);
                continue;
            }
            let gid = host.groups.get(&name).copied();
            self.group_add.extend(gid.map(|gid| gid.to_string()));
            found.push(Obstacle::Group(name, gid));
        }
    }

    fn settle_devices(&mut self, host: &Host, found: &mut Vec<Obstacle>) {
        for value in std::mem::take(&mut self.devices) {
            // A privileged container has all nodes, so the engine looks for none.
            let source = value.split(':').next().filter(|_| !self.privileged);
            let obstacle = source.and_then(|source| host.device_obstacle(source));
            match &obstacle {
                Some(Obstacle::Device {
                    remedy: Remedy::Replace(meant),
                    ..
                }) => self.devices.push(meant.clone()),
                Some(Obstacle::Device {
                    remedy: Remedy::Remove,
                    ..
                }) => {}
                _ => self.devices.push(value),
            }
            found.extend(obstacle);
        }
        for rule in std::mem::take(&mut self.cgroup_rules) {
            if is_cgroup_rule(&rule) {
                self.cgroup_rules.push(rule);
            } else {
                self.cgroup_rules.extend(mended_rule(&rule));
                found.push(Obstacle::CgroupRule(rule));
            }
        }
    }

    /// Returns what would stop it, and changes it so that nothing does.
    pub fn settle(&mut self, image: &Image, host: &Host) -> Vec<Obstacle> {
        let accounts = Accounts::read(image.files());
        let mut found = Vec::from_iter(self.settle_user(image, &accounts, host));
        self.settle_groups(&accounts, host, &mut found);
        self.settle_devices(host, &mut found);
        self.mounts.retain(|point, mounted| {
            let obstacle = host.mount_obstacle(image.files(), point, mounted);
            found.extend(obstacle.clone());
            obstacle.is_none()
        });
        self.gpu_requests.retain(|request| {
            let is_served = (host.serves)(request);
            if !is_served {
                found.push(Obstacle::NoToolkit(request.clone()));
            }
            is_served
        });
        let runtimes = host.runtimes.as_ref().filter(|_| !self.runtime.is_empty());
        // containerd finds a shim of such a name by itself.
        if runtimes.is_some_and(|known| !known.contains(&self.runtime))
            && !self.runtime.contains('.')
        {
            found.push(Obstacle::NoRuntime(std::mem::take(&mut self.runtime)));
        }
        found
    }
}
