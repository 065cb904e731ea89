//! Keeping who and where out of a report, by one substitution that is the same in every field. The same name must get
//! the same mask everywhere, or the facts would no longer fit together.

use anyhow::Result;
use serde::Deserialize;
use serde_json::Value;

use super::format;
use crate::examined::Target;
use crate::examined::user::{Account, Accounts};
use crate::facts::Facts;
use crate::rules::Rules;
use crate::{path, text};

pub const LEFT_OUT: [&str; 5] = [
    "environment variables, but for those of OpenCL, its known programs, the GPU vendors and the linker",
    "host names, user names and home directories (written as <host> and <user>)",
    "serial numbers, machine and container ids, and network addresses (<id>, <address>)",
    "a container's volumes, but for devices and libraries",
    "the kernel's log, but for the GPU drivers' lines",
];

const FIRST_PERSON_UID: u32 = 1000;
/// Directories whose children are named after users.
const USER_PARENTS: [&str; 4] = ["/home/", "/Users/", "/media/", "/run/user/"];
/// Homes that are the same on every machine.
const PUBLIC_HOMES: [&str; 6] = ["", "/root", "/tmp", "/nonexistent", "/dev/null", "/data/data/com.termux/files/home"];
const PATH_WORDS: [&str; 10] = ["home", "opt", "bin", "var", "tmp", "gnu", "root", "nobody", "localhost", "app"];
const VERSION_PLACES: [&str; 5] = [".version", ".driver_version", ".versions[]", ".packages", ".kernel_versions"];
const ID_FILES: [&str; 6] = [
    "/sys/devices/soc0/serial_number",
    "/sys/firmware/devicetree/base/serial-number",
    "/proc/device-tree/serial-number",
    "/sys/class/dmi/id/product_serial",
    "/sys/class/dmi/id/board_serial",
    "/etc/machine-id",
];

#[derive(Default)]
pub struct Mask {
    users: Vec<String>,
    /// Text and what replaces it, wherever it stands as a whole word.
    words: Vec<(String, String)>,
}

fn replace_word(text: &str, word: &str, with: &str) -> String {
    let (mut result, mut copied) = (String::new(), 0);
    for (at, _) in text.match_indices(word) {
        let joins_before =
            word.starts_with(char::is_alphanumeric) && text[..at].ends_with(|c: char| c.is_alphanumeric() || c == '<');
        if !joins_before && !text[at + word.len()..].starts_with(char::is_alphanumeric) {
            result.extend([&text[copied..at], with]);
            copied = at + word.len();
        }
    }
    result + &text[copied..]
}

/// Replaces each longest run of `is_part` characters for which `mask`, given the text before it, has an answer.
fn replace_runs(text: &str, is_part: fn(char) -> bool, mask: impl Fn(&str, &str) -> Option<String>) -> String {
    let (mut result, mut rest) = (String::new(), text);
    while let Some(start) = rest.find(is_part) {
        result.push_str(&rest[..start]);
        let run = rest[start..].split(|c| !is_part(c)).next().unwrap_or("");
        let masked = mask(&result, run);
        result.push_str(masked.as_deref().unwrap_or(run));
        rest = &rest[start + run.len()..];
    }
    result + rest
}

fn mask_address(before: &str, run: &str) -> Option<String> {
    let run_core = run.trim_end_matches(['.', ':']);
    // Versions have four numbers too.
    let is_version = before.ends_with(['-', '_', '~', '+'])
        || ["version ", "bvnc "].iter().any(|word| {
            before.get(before.len().saturating_sub(8)..).is_some_and(|end| end.to_lowercase().ends_with(word))
        });
    let is_hardware =
        run_core.len() == 17 && run_core.split(':').all(|pair| pair.len() == 2 && u8::from_str_radix(pair, 16).is_ok());
    if is_hardware || run_core.parse::<std::net::Ipv6Addr>().is_ok() && run_core.contains(|c: char| c.is_ascii_digit())
    {
        return Some(format!("<address>{}", &run[run_core.len()..]));
    }
    let part = |part: &str| {
        if !is_version && part.parse::<std::net::Ipv4Addr>().is_ok() { "<address>".to_owned() } else { part.to_owned() }
    };
    Some(run_core.split(':').map(part).collect::<Vec<_>>().join(":") + &run[run_core.len()..])
}

fn mask_id(before: &str, run: &str) -> Option<String> {
    let digits = run.rsplit(|c: char| !c.is_ascii_hexdigit() && c != '-').next().unwrap_or("");
    let label = before.trim_end_matches([' ', ':', '=', '#']);
    let label = label.get(label.len().saturating_sub(14)..).unwrap_or("").to_lowercase();
    let labels = ["serial", "serial number", "serial_number", "serialno", "serial no", "s/n"];
    let is_serial = labels.iter().any(|word| label.ends_with(word)) && run.contains(|c: char| c.is_ascii_digit());
    (is_serial || digits.matches(|c: char| c.is_ascii_hexdigit()).count() >= 32).then(|| "<id>".to_owned())
}

impl Mask {
    fn user(&mut self, name: &str) -> String {
        let index = self.users.iter().position(|known| known == name).unwrap_or_else(|| {
            self.users.push(name.to_owned());
            self.users.len() - 1
        });
        if index == 0 { "<user>".to_owned() } else { format!("<user{}>", index + 1) }
    }

    fn hide(&mut self, word: &str, with: &str) {
        // Masking a user called "debian" or "nvidia" everywhere would change the diagnosis, and hide nobody.
        if word.len() > 1
            && !PATH_WORDS.contains(&word)
            && !Rules::is_common_word(word)
            && !word.chars().all(|c| c.is_ascii_digit() && word.len() < 6)
        {
            self.words.push((word.to_owned(), with.to_owned()));
        }
    }

    /// Learns the names of one system: the examined one, and the one that cldoctor runs on.
    pub fn learn(&mut self, target: &Target) {
        let accounts = Accounts::read(target);
        let uid = target.user.as_ref().map(|user| user.uid).filter(|uid| *uid != 0);
        let is_person =
            |account: &&Account| Some(account.uid) == uid || (FIRST_PERSON_UID..65534).contains(&account.uid);
        let mut people: Vec<_> = accounts.users.iter().filter(is_person).take(200).collect();
        people.sort_by_key(|account| Some(account.uid) != uid);
        let mut homes: Vec<(&str, &str)> = people.iter().map(|account| (&*account.name, &*account.home)).collect();
        let own_home = target.variable("HOME").filter(|home| !PUBLIC_HOMES.contains(&home.trim_end_matches('/')));
        homes.extend(own_home.map(|home| (path::name(home), home)));
        let named = ["USER", "LOGNAME", "SUDO_USER"].iter().filter_map(|name| target.variable(name));
        homes.extend(named.filter(|name| *name != "root").map(|name| (name, "")));
        for (name, home) in homes {
            let alias = self.user(name);
            self.hide(name, &alias);
            let home = home.trim_end_matches('/');
            if !PUBLIC_HOMES.contains(&home) && home.matches('/').count() > 1 && !home.starts_with("/usr/") {
                self.words.push((home.to_owned(), format!("/home/{alias}")));
            }
        }
        let hosts = ["/proc/sys/kernel/hostname", "/etc/hostname"].iter().filter_map(|file| target.value(file));
        for host in hosts.chain(target.variable("HOSTNAME").map(str::to_owned)) {
            self.hide(&host, "<host>");
            self.hide(host.split('.').next().unwrap_or(""), "<host>");
        }
        let is_secret = |name: &str| {
            ["KEY", "TOKEN", "SECRET", "PASS", "CREDENTIAL"].iter().any(|word| name.to_uppercase().contains(word))
        };
        let secrets = target.environment.iter().filter(|(name, value)| is_secret(name) && !value.starts_with('/'));
        let secrets = secrets.map(|(_, value)| value.clone());
        for id in ID_FILES.iter().filter_map(|file| target.value(file)).chain(secrets).filter(|id| id.len() >= 6) {
            self.hide(&id, "<id>");
        }
        self.words.sort_by_key(|(word, _)| std::cmp::Reverse(word.len()));
    }

    pub fn text(&mut self, original: &str) -> String {
        let mut masked =
            self.words.iter().fold(original.to_owned(), |masked, (word, with)| replace_word(&masked, word, with));
        for parent in USER_PARENTS {
            let mut parts = masked.split(parent);
            let mut result = parts.next().unwrap_or("").to_owned();
            for part in parts {
                let (name, rest) = part
                    .split_at(part.find(|c: char| !c.is_alphanumeric() && !"-_.".contains(c)).unwrap_or(part.len()));
                // Termux's own home is the same on every phone.
                let alias =
                    if name.is_empty() || result.ends_with("/files") { name.to_owned() } else { self.user(name) };
                result.extend([parent, &alias, rest]);
            }
            masked = result;
        }
        let masked = replace_runs(&masked, |c| c.is_ascii_alphanumeric() || ".:".contains(c), mask_address);
        replace_runs(&masked, |c| c.is_ascii_alphanumeric() || c == '-', mask_id)
    }

    /// Every string is masked, but for the format's own words and for versions, which look like addresses.
    fn value(&mut self, value: Value, place: &str) -> Value {
        let is_version = VERSION_PLACES.iter().any(|end| place.ends_with(end));
        match value {
            Value::String(word) if format::is_tag(place, &word) || is_version && !word.contains(' ') => word.into(),
            Value::String(string) => self.text(&string).into(),
            Value::Array(items) => items.into_iter().map(|item| self.value(item, &format!("{place}[]"))).collect(),
            Value::Object(fields) if is_version => fields.into(),
            Value::Object(fields) => {
                let field = |(key, value): (String, Value)| {
                    let below = format::below(place, &key).unwrap_or_default();
                    (if key.contains(['/', '.']) { self.text(&key) } else { key }, self.value(value, &below))
                };
                Value::Object(fields.into_iter().map(field).collect())
            }
            other => other,
        }
    }

    pub fn facts(&mut self, facts: &Facts) -> Result<Facts> {
        let mut facts = facts.clone();
        let workers = facts.workload.judged.iter_mut().chain(&mut facts.workload.others).map(|worker| &mut worker.user);
        for user in facts.user.iter_mut().chain(&mut facts.caller).chain(workers).filter(|user| user.own().uid != 0) {
            user.name = user.name.as_ref().map(|name| self.user(name));
        }
        for file in facts.nodes.found.iter_mut().flat_map(|node| &mut node.file) {
            if let (Some(name), FIRST_PERSON_UID..) = (&mut file.group_name, file.ownership.gid)
                && self.users.contains(name)
            {
                *name = self.user(name);
            }
        }
        if let Some(launch) = &mut facts.launch {
            let trees = ["/dev", "/sys", "/lib", "/usr", "/opt", "/etc/OpenCL"];
            launch.volumes.retain(|volume| trees.iter().any(|tree| path::is_within(&volume.inside, tree)));
            launch.new_volumes.clear();
            launch.image = without_registry(&launch.image);
            if launch.user.starts_with(char::is_alphabetic) && launch.user != "root" {
                launch.user = self.user(launch.user.split(':').next().unwrap_or(""));
            }
        }
        if let Some(run) = &mut facts.run {
            let found = Vec::from_iter(facts.investigation.iter().flat_map(|all| all.variables()));
            run.set_inside.retain(|name| facts.environment.contains_key(name) || found.contains(&name.as_str()));
        }
        if facts.target.is_archive() {
            facts.target_name = without_registry(&facts.target_name);
        }
        Ok(Facts::deserialize(self.value(serde_json::to_value(facts)?, format::ROOT))?)
    }
}

fn without_registry(image: &str) -> String {
    match image.split_once('/') {
        Some((registry, rest)) if registry.contains(['.', ':']) && !registry.starts_with('.') => {
            format!("<host>/{rest}")
        }
        _ => text::shorten(image, 200),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_and_ids_go_and_versions_stay() {
        let mut mask = Mask::default();
        for (original, masked) in [
            (
                "peer 192.168.7.21:7000, fe80::1ff:fe23, 00:14:2d:63:aa:01.",
                "peer <address>:7000, <address>, <address>.",
            ),
            (
                "Serial: 06543210 at /home/ada/x, /home/bo and /home/ada",
                "Serial: <id> at /home/<user>/x, /home/<user2> and /home/<user>",
            ),
            ("GPU-3f2a9c1e-1b2c-4d5e-8f90-a1b2c3d4e5f6", "<id>"),
        ] {
            assert_eq!(mask.text(original), masked);
        }
        for kept in ["rgx.fw.33.15.11.3", "Galcore version 6.4.3.2", "libx.so.1.2.3.4", "c 199:0", "llvm::Type::get"] {
            assert_eq!(mask.text(kept), kept);
        }
    }
}
