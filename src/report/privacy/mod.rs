//! Keeping who and where out of a report. The same name must get the same mask in every field, or
//! the facts would no longer fit together.

pub mod allowed;
mod calls;
mod diagnosis;
mod line;
mod scrub;
mod vocabulary;

use anyhow::Result;
use serde::Deserialize;
use serde_json::Value;

use self::allowed::Class;
use self::line::Keep;
use self::vocabulary::Vocabulary;
use super::format;
use crate::facts::run::Run;
use crate::facts::{self, Facts};
use crate::path;
use crate::rules::Rules;
use crate::target::Target;
use crate::target::user::{Account, Accounts};

pub const LEFT_OUT: [&str; 8] = [
    "your program's arguments and output, except the plain words of its lines about OpenCL, and of \
    its last lines if it failed (<...>)",
    "the source of your kernels, the values of their macros, and the names that you gave them",
    "environment variables, except those of OpenCL, its known programs, the GPU vendors and the \
    linker",
    "host names, user names and home directories (written as <host> and <user>)",
    "names of containers, images and groups, and directories outside the system's (<name>, <dir>)",
    "serial numbers, machine and container ids, and network addresses (<id>, <address>)",
    "a container's volumes, except devices and libraries",
    "the kernel's log, except the GPU drivers' lines",
];

const FIRST_PERSON_UID: u32 = 1000;
/// Directories whose children are named after users.
const USER_PARENTS: [&str; 4] = ["/home/", "/users/", "/media/", "/run/user/"];
/// Homes that are the same on every machine.
const PUBLIC_HOMES: [&str; 6] = [
    "",
    "/root",
    "/tmp",
    "/nonexistent",
    "/dev/null",
    "/data/data/com.termux/files/home",
];
const ID_FILES: [&str; 6] = [
    "/sys/devices/soc0/serial_number",
    "/sys/firmware/devicetree/base/serial-number",
    "/proc/device-tree/serial-number",
    "/sys/class/dmi/id/product_serial",
    "/sys/class/dmi/id/board_serial",
    "/etc/machine-id",
];

pub struct Mask<'r> {
    rules: &'r Rules,
    vocabulary: Vocabulary,
    /// The words that were dropped from a program's lines.
    dropped: Vec<String>,
    /// Words that the message in hand may keep, although they are not plain.
    values: Vec<String>,
    allowed: Vec<String>,
    users: Vec<String>,
    others: Vec<String>,
    /// Text and what replaces it, wherever it stands as a whole word outside the system's own
    /// names.
    words: Vec<(String, String)>,
    /// The same, but anywhere: homes, ids, and names with spaces.
    phrases: Vec<(String, String)>,
}

/// `<kind>` for the first, and then `<kind2>`.
fn numbered(kind: &str, known: &mut Vec<String>, name: &str) -> String {
    let index = known
        .iter()
        .position(|earlier| earlier == name)
        .unwrap_or_else(|| {
            known.push(name.to_owned());
            known.len() - 1
        });
    if index == 0 {
        format!("<{kind}>")
    } else {
        format!("<{kind}{}>", index + 1)
    }
}

fn replace_all(text: &str, words: &[(String, String)]) -> String {
    words.iter().fold(text.to_owned(), |masked, (word, with)| {
        scrub::replace_word(&masked, word, with)
    })
}

fn is_person(uid: Option<u32>, account: &Account) -> bool {
    Some(account.uid) == uid || (FIRST_PERSON_UID..65534).contains(&account.uid)
}

impl<'r> Mask<'r> {
    pub fn new(rules: &'r Rules) -> Self {
        let mut vocabulary = Vocabulary::default();
        for pattern in rules.patterns() {
            vocabulary.add(pattern.source());
        }
        Self {
            rules,
            vocabulary,
            dropped: Vec::new(),
            values: Vec::new(),
            allowed: Vec::new(),
            users: Vec::new(),
            others: Vec::new(),
            words: Vec::new(),
            phrases: Vec::new(),
        }
    }
    /// A report that is saved again has its masks already.
    fn user(&mut self, name: &str) -> String {
        let number = name
            .strip_prefix("<user")
            .and_then(|rest| rest.strip_suffix('>'));
        let is_masked = number.is_some_and(|number| number.chars().all(|c| c.is_ascii_digit()));
        if is_masked {
            name.to_owned()
        } else {
            numbered("user", &mut self.users, name)
        }
    }

    /// Keeps a name that would be masked.
    pub fn allow(&mut self, name: &str) {
        self.allowed.push(name.to_owned());
    }

    fn hide(&mut self, word: &str, with: &str) {
        let is_new = word.len() > 1
            && !self.allowed.iter().any(|name| name == word)
            && !self
                .words
                .iter()
                .chain(&self.phrases)
                .any(|(known, _)| known == word);
        if is_new
            && !allowed::is_common(word)
            && !word.chars().all(|c| c.is_ascii_digit() && word.len() < 6)
        {
            let list = if word.contains([' ', '@']) {
                &mut self.phrases
            } else {
                &mut self.words
            };
            list.insert(
                list.partition_point(|(known, _)| known.len() > word.len()),
                (word.to_owned(), with.to_owned()),
            );
        }
    }

    /// Learns the names of one system: the examined one, and the one that cldoctor runs on.
    pub fn learn(&mut self, target: &Target) {
        let accounts = Accounts::read(target);
        let uid = target
            .user
            .as_ref()
            .map(|user| user.uid)
            .filter(|uid| *uid != 0);

        let mut people: Vec<_> = accounts
            .users
            .iter()
            .filter(|account| is_person(uid, account))
            .take(200)
            .collect();
        people.sort_by_key(|account| Some(account.uid) != uid);
        let mut homes: Vec<(&str, &str)> = people
            .iter()
            .map(|account| (&*account.name, &*account.home))
            .collect();
        let own_home = target
            .variable("HOME")
            .filter(|home| !PUBLIC_HOMES.contains(&home.trim_end_matches('/')));
        homes.extend(own_home.map(|home| (path::name(home), home)));
        let named = ["USER", "LOGNAME", "SUDO_USER"]
            .iter()
            .filter_map(|name| target.variable(name));
        homes.extend(named.filter(|name| *name != "root").map(|name| (name, "")));
        for (name, home) in homes {
            let alias = self.user(name);
            self.hide(name, &alias);
            let home = home.trim_end_matches('/');
            if !PUBLIC_HOMES.contains(&home)
                && home.matches('/').count() > 1
                && !home.starts_with("/usr/")
            {
                self.phrases
                    .push((home.to_owned(), format!("/home/{alias}")));
            }
        }
        let hosts = ["/proc/sys/kernel/hostname", "/etc/hostname"]
            .iter()
            .filter_map(|file| target.value(file));
        for host in hosts.chain(target.variable("HOSTNAME").map(str::to_owned)) {
            self.hide(&host, "<host>");
            self.hide(host.split('.').next().unwrap_or(""), "<host>");
        }

        let secrets = target
            .environment
            .iter()
            .filter(|(name, value)| facts::is_secret(name) && !value.starts_with('/'));
        let secrets = secrets.map(|(_, value)| value.clone());
        for id in ID_FILES
            .iter()
            .filter_map(|file| target.value(file))
            .chain(secrets)
            .filter(|id| id.len() >= 6)
        {
            let spellings = [id.to_lowercase(), id.to_uppercase(), id]
                .into_iter()
                .flat_map(|id| [format!("0x{id}"), id]);
            self.phrases.extend(
                spellings
                    .filter(|id| !allowed::is_common(id))
                    .map(|id| (id, "<id>".to_owned())),
            );
        }
        self.phrases
            .sort_by_key(|(word, _)| std::cmp::Reverse(word.len()));
    }

    /// The mask of a name that is known to be private.
    fn alias(&self, name: &str) -> Option<String> {
        self.words
            .iter()
            .chain(&self.phrases)
            .find(|(known, _)| known == name)
            .map(|(_, alias)| alias.clone())
    }

    fn unless_plain(&mut self, kind: &str, name: &str) -> String {
        if let Some(alias) = self.alias(name) {
            return alias;
        } else if name.contains('<') || allowed::is_plain(name) {
            return name.to_owned();
        }
        let alias = numbered(kind, &mut self.others, name);
        // A directory may be called anything, and its name as a word elsewhere means something
        // else.
        if kind != "dir" || name.contains(' ') {
            self.hide(name, &alias);
        }
        alias
    }

    /// Outside the system's trees, only plain names stay.
    fn path(&mut self, original: &str) -> String {
        let is_public = allowed::is_of_the_system(original);
        let mut masked = String::new();
        for name in original.split('/') {
            let parent = masked.to_lowercase();
            // Termux's own home is the same on every phone.
            let is_home = USER_PARENTS.iter().any(|ending| parent.ends_with(ending))
                && !parent.ends_with("/files/home/");
            masked += &if name.is_empty() || name.starts_with('<') {
                name.to_owned()
            } else if is_home {
                let alias = self.user(name);
                if name.contains([' ', '@']) {
                    self.hide(name, &alias);
                }
                alias
            } else if is_public && !allowed::is_plain(name) {
                scrub::identifiers(&replace_all(name, &self.words))
            } else {
                self.unless_plain("dir", name)
            };
            masked.push('/');
        }
        masked.pop();
        masked
    }

    fn token(&mut self, token: &str) -> String {
        let core = token.trim_end_matches('.');
        let masked = match core.find('/') {
            // As in `/srv/sdk`, `~/sdk` and `-L/srv/sdk`.
            Some(at @ ..=2) if at == 0 || core.starts_with(['-', '~']) => {
                core[..at].to_owned() + &self.path(&core[at..])
            }
            _ => {
                if allowed::is_library(core) && !core.contains('/') {
                    core.to_owned()
                } else if scrub::is_host_name(core) {
                    "<host>".to_owned()
                } else {
                    replace_all(core, &self.words)
                }
            }
        };
        masked + &token[core.len()..]
    }

    pub fn text(&mut self, original: &str) -> String {
        let masked = scrub::identifiers(&replace_all(original, &self.phrases));
        let is_part = |c: char| !c.is_whitespace() && !"\"'`,;()[]{}=:|\\".contains(c);
        scrub::replace_runs(&masked, is_part, |before, token| {
            // A line break that is spelt out, as `\n`, is no part of the path after it.
            let is_escape = before.ends_with('\\') && token.starts_with(['n', 'r', 't']);
            let (escape, rest) = token.split_at(usize::from(is_escape));
            Some(escape.to_owned() + &self.token(rest))
        })
    }

    /// A macro's value, or any other that stands after `=`, never stays.
    fn variable_part(&mut self, part: &str) -> String {
        let mut words = Vec::new();
        for word in part.split(' ') {
            let (key, value) = word
                .split_once('=')
                .map_or((word, None), |(key, value)| (key, Some(value)));
            let mut masked = self.token(key);
            let is_path = key.find('/').is_some_and(|at| at <= 2);
            let follows_flag = words
                .last()
                .is_some_and(|last: &String| last.starts_with("--") && !last.contains('='));
            if !is_path
                && !key.contains('<')
                && (follows_flag || !self.vocabulary.has(key) && !allowed::is_library(key))
            {
                masked = self.secret(key);
            }
            if let Some(value) = value {
                masked = format!("{masked}={}", self.secret(value));
            }
            words.push(masked);
        }
        words.join(" ")
    }

    /// Also hides it wherever else it stands, since a driver may print it.
    fn secret(&mut self, word: &str) -> String {
        if word.starts_with('<') && word.ends_with('>') {
            return word.to_owned();
        }
        let alias = numbered("name", &mut self.others, word);
        self.hide(word.trim_matches(['"', '\'']), &alias);
        alias
    }

    fn string(&mut self, original: &str, class: Class) -> String {
        let original = &replace_all(original, &self.phrases);
        match class {
            Class::Text => self.text(original),
            Class::Public | Class::Name if original.starts_with(['/', '.']) => self.path(original),
            Class::Public => self.alias(original).unwrap_or(original.clone()),
            Class::Path => {
                let part = |part: &str| {
                    if part.starts_with('/') {
                        self.path(part)
                    } else {
                        self.text(part)
                    }
                };
                original.split(':').map(part).collect::<Vec<_>>().join(":")
            }
            Class::Value => {
                let is_list = !original.contains([' ', '='])
                    || original.starts_with('/') && !original.contains('=');
                if !is_list {
                    return self.variable_part(original);
                }
                let part = |part: &str| {
                    if part.starts_with('/') {
                        self.path(part)
                    } else {
                        self.variable_part(part)
                    }
                };
                scrub::identifiers(original)
                    .split(':')
                    .map(part)
                    .collect::<Vec<_>>()
                    .join(":")
            }
            Class::Version => scrub::replace_runs(
                original,
                |c| c.is_alphabetic() || "<>".contains(c),
                |_, word| {
                    Some(if word.len() > 3 {
                        self.unless_plain("name", word)
                    } else {
                        self.alias(word)?
                    })
                },
            ),
            Class::Name => scrub::replace_runs(
                original,
                |c| !"/:@.".contains(c),
                |_, name| Some(self.unless_plain("name", name)),
            ),
        }
    }

    fn value(&mut self, value: Value, place: &str) -> Value {
        match value {
            Value::String(word) if format::is_tag(place, &word) => word.into(),
            Value::String(string) => self
                .string(&string, allowed::class(place).unwrap_or(Class::Name))
                .into(),
            Value::Array(items) => items
                .into_iter()
                .map(|item| self.value(item, &format!("{place}[]")))
                .collect(),
            Value::Object(fields) => Value::Object(
                fields
                    .into_iter()
                    .map(|(key, value): (String, Value)| {
                        let below = format::below(place, &key).unwrap_or_default();
                        (
                            if key.starts_with('/') {
                                self.string(&key, Class::Path)
                            } else {
                                key
                            },
                            self.value(value, &below),
                        )
                    })
                    .collect(),
            ),
            other => other,
        }
    }

    fn output(&mut self, run: &mut Run) {
        if let Some(calls) = &mut run.calls {
            self.calls(calls);
        }
        for line in &mut run.lines {
            *line = self.line(line, Keep::Words);
        }
        for line in &mut run.matched {
            *line = self.line(line, Keep::Message);
        }
        for complaint in &mut run.complaints {
            for line in &mut complaint.lines {
                *line = self.line(line, Keep::Message);
            }
            complaint.summary = self.sentence(&complaint.summary);
            complaint.subject = self.sentence(&complaint.subject);
        }
    }

    pub fn facts(&mut self, facts: &Facts) -> Result<Facts> {
        let mut facts = facts.clone();
        // A variable may choose a device by a part of its name.
        for platform in facts
            .probe
            .result()
            .iter()
            .flat_map(|probe| &probe.platforms)
        {
            self.vocabulary
                .add(&format!("{} {}", platform.name, platform.vendor));
            for device in &platform.devices {
                self.vocabulary.add(&device.info.name);
            }
        }
        let workers = facts
            .workload
            .judged
            .iter_mut()
            .chain(&mut facts.workload.others)
            .map(|worker| &mut worker.user);
        for user in facts
            .user
            .iter_mut()
            .chain(&mut facts.caller)
            .chain(workers)
            .filter(|user| user.own().uid != 0)
        {
            user.name = user.name.as_ref().map(|name| self.user(name));
        }
        for file in facts.nodes.found.iter_mut().flat_map(|node| &mut node.file) {
            if let Some(name) = &mut file.group_name
                && let FIRST_PERSON_UID.. = file.ownership.gid
                && self.users.contains(name)
            {
                *name = self.user(name);
            }
        }
        if let Some(launch) = &mut facts.launch {
            let trees = ["/dev", "/sys", "/lib", "/usr", "/opt", "/etc/OpenCL"];
            launch.volumes.retain(|volume| {
                trees
                    .iter()
                    .any(|tree| path::is_within(&volume.inside, tree))
            });
            launch.new_volumes.clear();
            let name = launch.user.split(':').next().unwrap_or("").to_owned();
            if name.starts_with(char::is_alphabetic) {
                launch.user = if name == "root" {
                    name
                } else {
                    self.user(&name)
                };
            }
        }
        if let Some(run) = &mut facts.run {
            let found = Vec::from_iter(facts.investigation.iter().flat_map(|all| all.variables()));
            run.set_inside.retain(|name| {
                facts.environment.contains_key(name) || found.contains(&name.as_str())
            });
            self.output(run);
        }
        // The first pass learns the names, which a text may hold before their own field comes.
        let value = serde_json::to_value(facts)?;
        self.value(value.clone(), format::ROOT);
        Ok(Facts::deserialize(self.value(value, format::ROOT))?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_and_ids_go_and_versions_stay() {
        let rules = Rules::default();
        let mut mask = Mask::new(&rules);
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
        for kept in [
            "rgx.fw.33.15.11.3",
            "Galcore version 6.4.3.2",
            "libx.so.1.2.3.4",
            "c 199:0",
            "llvm::Type::get",
        ] {
            assert_eq!(mask.text(kept), kept);
        }
    }
}
