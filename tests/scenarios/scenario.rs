//! Reads the scenario language that `fixtures/README.md` describes.

use std::path::Path;
use std::sync::OnceLock;

use cldoctor::diagnose::{Request, Requirement};
use cldoctor::elf::Abi;
use cldoctor::facts::run::Run;
use cldoctor::facts::view::View;
use cldoctor::facts::{Facts, ProbeFacts};
use cldoctor::gather::{self, Options};
use cldoctor::rules::Rules;
use cldoctor::target::launch::Launch;
use cldoctor::target::{Target, TargetKind};
use cldoctor::tree::{AclEntry, AclTag};
use cldoctor::tree::{DeviceNumber, Kind};
use cldoctor::{path, text};

use crate::elf;
use crate::memory::{Item, Memory};

#[derive(Clone, Default)]
pub struct Scenario {
    pub name: String,
    pub files: Memory,
    architecture: String,
    kind: TargetKind,
    pub environment: Vec<String>,
    app: Option<String>,
    program: Option<String>,
    view: View,
    run: Option<Run>,
    no_hardware: bool,
    probe: Option<String>,
    /// The machine that a container or process runs on.
    host: Option<Box<Scenario>>,
    launch: Option<Launch>,
    /// Answers that only a live kernel or engine gives, as a JSON pointer into the facts and a
    /// value.
    overrides: Vec<(String, String)>,
    pub requirements: Vec<Requirement>,
    /// The errors and warnings, in order, as `severity:id`.
    pub expected: Option<Vec<String>>,
    pub says: Vec<String>,
    pub never: Vec<String>,
    /// The facts for a diagnosis and for a report, which several tests share.
    gathered: [OnceLock<Facts>; 2],
}

pub fn fixtures() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures"))
}

/// Words are split at spaces. Double quotes group, and in them `\n`, `\r`, `\t`, `\0`, `\"` and
/// `\xNN` are escapes.
fn words(line: &str) -> Vec<String> {
    let (mut words, mut quoted, mut characters) = (vec![None::<Vec<u8>>], false, line.chars());
    while let Some(character) = characters.next() {
        if character == ' ' && !quoted {
            words.push(None);
            continue;
        }
        let word = words.last_mut().unwrap().get_or_insert_default();
        match character {
            '"' => quoted = !quoted,
            '\\' if quoted => word.push(match characters.next().unwrap() {
                'n' => b'\n',
                'r' => b'\r',
                't' => b'\t',
                '0' => 0,
                'x' => u8::from_str_radix(&characters.by_ref().take(2).collect::<String>(), 16)
                    .unwrap(),
                other => other as u8,
            }),
            other => word.extend(other.to_string().bytes()),
        }
    }
    words
        .into_iter()
        .flatten()
        .map(|word| text::from_bytes(&word))
        .collect()
}

fn option<'w>(words: &'w [&str], name: &str) -> Option<&'w str> {
    words
        .iter()
        .find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
}

fn list(words: &[&str], name: &str) -> Vec<String> {
    option(words, name)
        .map(|items| items.split(',').map(str::to_owned).collect())
        .unwrap_or_default()
}

/// The scenarios of a file. What stands before the first `==` line applies to all of them.
pub fn read(content: &str) -> Vec<Scenario> {
    let (mut common, mut scenarios) = (Scenario::default(), Vec::<Scenario>::new());
    for line in content.lines() {
        match line.strip_prefix("== ") {
            Some(name) => scenarios.push(Scenario {
                name: name.to_owned(),
                ..common.clone()
            }),
            None => scenarios.last_mut().unwrap_or(&mut common).follow(line),
        }
    }
    scenarios
}

impl Scenario {
    pub fn request(&self) -> Request {
        Request {
            requirements: self.requirements.clone(),
            ..Request::default()
        }
    }

    fn abi(&self) -> Abi {
        Abi::named(&self.architecture).expect("an `arch` line must come first")
    }

    fn binary(&self, file: &str, options: &[&str], interpreter: Option<&str>) -> Vec<u8> {
        let soname = option(options, "soname").unwrap_or(path::name(file));
        let spec = elf::Spec {
            soname: (interpreter.is_none() && !soname.is_empty()).then(|| soname.to_owned()),
            interpreter: interpreter.map(str::to_owned),
            needs: list(options, "needs"),
            rpath: option(options, "rpath").map(str::to_owned),
            runpath: option(options, "runpath").map(str::to_owned),
            exports: list(options, "exports"),
            imports: list(options, "imports"),
            text: list(options, "text"),
            executable_stack: options.contains(&"execstack"),
            alignment: option(options, "align").map_or(0x10000, |bytes| bytes.parse().unwrap()),
        };
        let mut bytes = elf::write(
            option(options, "arch").map_or(self.abi(), |name| Abi::named(name).unwrap()),
            &spec,
        );
        bytes.resize(
            bytes
                .len()
                .max(option(options, "size").map_or(0, |size| size.parse().unwrap())),
            0,
        );
        bytes.truncate(
            option(options, "truncate").map_or(usize::MAX, |length| length.parse().unwrap()),
        );
        bytes
    }

    fn put(&mut self, file: &str, kind: Kind, content: impl Into<Vec<u8>>, options: &[&str]) {
        self.files.put(file, Item::new(kind, content));
        self.set(file, options);
    }

    fn set(&mut self, file: &str, options: &[&str]) {
        let real = self.files.real(file);
        let item = self
            .files
            .0
            .get_mut(&real)
            .unwrap_or_else(|| panic!("{file} does not exist"));
        let number = |name: &str, radix: u32| {
            option(options, name).map(|value| u32::from_str_radix(value, radix).unwrap())
        };
        item.mode = number("mode", 8).unwrap_or(item.mode);
        (item.uid, item.gid) = (
            number("owner", 10).unwrap_or(item.uid),
            number("group", 10).unwrap_or(item.gid),
        );
        item.acl.extend(number("acl", 10).map(|uid| AclEntry {
            tag: AclTag::User(uid),
            permissions: 6,
        }));
    }

    fn device(&mut self, directory: &str, uevent: String, options: &[&str]) {
        let driver =
            option(options, "driver").map_or(String::new(), |driver| format!("DRIVER={driver}\n"));
        self.put(
            &format!("{directory}/uevent"),
            Kind::File,
            driver + &uevent,
            &[],
        );
    }

    pub fn follow(&mut self, line: &str) {
        let library_directory = Abi::named(&self.architecture).map_or(String::new(), |abi| {
            format!("/usr/lib/{}", abi.architecture().unwrap().triplet)
        });
        let line = line.replace("$LIBS", &library_directory);
        let owned = words(&line);
        match owned.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            [] | ["#", ..] => {}
            ["use", ref bases @ ..] => {
                let read = |base: &&str| {
                    std::fs::read_to_string(fixtures().join(format!("bases/{base}.txt"))).unwrap()
                };
                bases
                    .iter()
                    .map(read)
                    .for_each(|base| base.lines().for_each(|line| self.follow(line)));
            }
            ["arch", name] => self.architecture = name.to_owned(),
            ["file", file, content, ref options @ ..] => {
                self.put(file, Kind::File, text::to_bytes(content), options)
            }
            ["append", file, content] => self.files.append(file, content),
            ["dir", directory, ref options @ ..] => {
                self.put(directory, Kind::Directory, "", options)
            }
            ["link", link, to] => self.put(link, Kind::Link, to, &[]),
            ["fifo", file] => self.put(file, Kind::Fifo, "", &[]),
            ["node", file, number, ref options @ ..] => {
                self.files.put(file, Item::new(Kind::CharDevice, "")).device =
                    DeviceNumber::parse(number).unwrap();
                self.set(file, options);
            }
            ["set", file, ref options @ ..] => self.set(file, options),
            ["remove", ref files @ ..] => {
                files.iter().for_each(|file| self.files.rename(file, None))
            }
            ["move", from, to] => self.files.rename(from, Some(to)),
            ["lib", file, ref options @ ..] => {
                self.put(file, Kind::File, self.binary(file, options, None), options)
            }
            ["program", file, interpreter, ref options @ ..] => self.put(
                file,
                Kind::File,
                self.binary(file, options, Some(interpreter)),
                &["mode=755"],
            ),
            ["cache", ref files @ ..] => {
                let flags = [("aarch64", 0xa03), ("armhf", 0x903), ("x86-64", 0x303)]
                    .into_iter()
                    .find(|(name, _)| *name == self.architecture)
                    .unwrap()
                    .1;
                let entries = files
                    .iter()
                    .map(|file| (path::name(file).to_owned(), (*file).to_owned()))
                    .collect();
                self.put(
                    "/etc/ld.so.cache",
                    Kind::File,
                    elf::cache(flags, entries),
                    &[],
                );
            }
            ["package", name, ref options @ ..] => {
                let (depends, architecture) = (
                    list(options, "depends").join(", "),
                    self.abi().architecture().unwrap().debian,
                );
                let stanza = format!(
                    "Package: {name}\nStatus: install ok installed\nArchitecture: {architecture}\nVersion: 1.0\nDepends: {depends}\n\n"
                );
                self.files.append("/var/lib/dpkg/status", &stanza);
                self.put(
                    &format!("/var/lib/dpkg/info/{name}:{architecture}.list"),
                    Kind::File,
                    list(options, "files").join("\n") + "\n",
                    &[],
                );
            }
            ["board", model, ref compatibles @ ..] => {
                self.put(
                    "/sys/firmware/devicetree/base/model",
                    Kind::File,
                    format!("{model}\0"),
                    &[],
                );
                self.put(
                    "/sys/firmware/devicetree/base/compatible",
                    Kind::File,
                    compatibles.join("\0") + "\0",
                    &[],
                );
            }
            ["device", name, compatibles, ref options @ ..] => {
                let lines = compatibles
                    .split('+')
                    .enumerate()
                    .map(|(index, compatible)| format!("OF_COMPATIBLE_{index}={compatible}\n"));
                self.device(
                    &format!("/sys/bus/platform/devices/{name}"),
                    lines.collect(),
                    options,
                );
            }
            ["pci", id, ref options @ ..] => self.device(
                "/sys/bus/pci/devices/0000:01:00.0",
                format!("PCI_CLASS=30000\nPCI_ID={id}\n"),
                options,
            ),
            ["kernel-node", class, name, number, ref options @ ..] => {
                let (directory, (major, minor)) = (
                    format!("/sys/class/{class}/{}", path::name(name)),
                    number.split_once(':').unwrap(),
                );
                self.device(
                    &directory,
                    format!("MAJOR={major}\nMINOR={minor}\nDEVNAME={name}\n"),
                    &[],
                );
                self.device(&format!("{directory}/device"), String::new(), options);
                self.put(
                    &format!("/sys/dev/char/{number}"),
                    Kind::Link,
                    directory,
                    &[],
                );
            }
            ["user", uid, ref groups @ ..] => {
                let status = format!(
                    "Uid:\t{uid}\t{uid}\t{uid}\t{uid}\nGid:\t{uid}\t{uid}\t{uid}\t{uid}\nGroups:\t{}\n",
                    groups.join(" ")
                );
                self.put("/proc/self/status", Kind::File, status, &[]);
            }
            ["mount", point, file_system, options] => self.files.append(
                "/proc/self/mountinfo",
                &format!("1 0 0:1 / {point} {options} - {file_system} none rw\n"),
            ),
            ["env", ref pairs @ ..] => self
                .environment
                .extend(pairs.iter().map(|pair| (*pair).to_owned())),
            ["target", kind] => self.kind = serde_json::from_value(kind.into()).unwrap(),
            ["host", ..] => {
                let of_this_architecture = || {
                    Box::new(Self {
                        architecture: self.architecture.clone(),
                        ..Self::default()
                    })
                };
                let mut host = self.host.take().unwrap_or_else(of_this_architecture);
                host.follow(&line["host ".len()..]);
                self.host = Some(host);
            }
            ["launch", ..] => {
                self.launch = Some(serde_json::from_str(&line["launch".len()..]).unwrap())
            }
            ["app", file] => self.app = Some(file.to_owned()),
            ["known-program", id] => self.program = Some(id.to_owned()),
            ["view", ..] => self.view = serde_json::from_str(&line["view".len()..]).unwrap(),
            ["run", ..] => self.run = Some(serde_json::from_str(&line["run".len()..]).unwrap()),
            ["no-hardware"] => self.no_hardware = true,
            ["require", word] => self.requirements.push(word.parse().unwrap()),
            ["probe", ..] => self.probe = Some(line["probe".len()..].to_owned()),
            ["fact", pointer, ..] => self.overrides.push((
                pointer.to_owned(),
                line.splitn(3, ' ').last().unwrap().to_owned(),
            )),
            ["expect", ref findings @ ..] => {
                self.expected = Some(
                    findings
                        .iter()
                        .filter(|word| **word != "quiet")
                        .map(|word| (*word).to_owned())
                        .collect(),
                )
            }
            ["says", ref phrases @ ..] => self
                .says
                .extend(phrases.iter().map(|phrase| (*phrase).to_owned())),
            ["never", ref phrases @ ..] => self
                .never
                .extend(phrases.iter().map(|phrase| (*phrase).to_owned())),
            _ => panic!("not a line of a scenario: {line}"),
        }
    }

    /// The scenario's own `/proc/self` and variables become those of a process on the host.
    fn guest(&self, host: &Self) -> Target {
        const PID: u32 = 4242;
        let mut host = host.clone();
        for (file, item) in &self.files.0 {
            if let Some(name) = file.strip_prefix("/proc/self/") {
                host.files.put(&format!("/proc/{PID}/{name}"), item.clone());
            }
        }
        host.files.put(
            &format!("/proc/{PID}/environ"),
            Item::new(Kind::File, self.environment.join("\0")),
        );
        let name = if self.launch.is_some() {
            "vision".to_owned()
        } else {
            PID.to_string()
        };
        let mut target = Target::guest(
            host.target(),
            self.kind,
            &name,
            PID,
            Box::new(self.files.clone()),
        );
        target.launch.clone_from(&self.launch);
        target
    }

    pub fn target(&self) -> Target {
        if self.kind.is_guest() {
            return self.guest(
                self.host
                    .as_ref()
                    .expect("a container or process needs `host` lines"),
            );
        }
        let mut target = Target::new(
            self.kind,
            if self.kind == TargetKind::Running {
                ""
            } else {
                "board"
            },
            Box::new(self.files.clone()),
        );
        target.set_environment(self.environment.iter().map(String::as_str));
        target
    }

    /// A copy whose files may be changed.
    pub fn edited(&self) -> Self {
        Self {
            gathered: Default::default(),
            ..self.clone()
        }
    }

    pub fn without_overrides(self) -> Self {
        Self {
            overrides: Vec::new(),
            ..self
        }
    }

    pub fn gathered(&self, for_report: bool) -> &Facts {
        self.gathered[usize::from(for_report)].get_or_init(|| self.facts(&crate::RULES, for_report))
    }

    pub fn has_overrides(&self) -> bool {
        !self.overrides.is_empty()
    }

    pub fn has_probe(&self) -> bool {
        self.probe.is_some()
    }

    pub fn options(&self, for_report: bool) -> Options {
        let (app, view, run) = (self.app.clone(), self.view.clone(), self.run.clone());
        let mut options = Options {
            app,
            view,
            run,
            program: self.program.clone(),
            no_hardware: self.no_hardware,
            for_report,
            ..Options::default()
        };
        options.settle(&self.target(), &crate::RULES);
        options
    }

    pub fn facts(&self, rules: &Rules, for_report: bool) -> Facts {
        let mut facts = self.surveyed(rules, for_report);
        cldoctor::investigate::preflight(&self.target(), rules, &mut facts);
        facts
    }

    fn surveyed(&self, rules: &Rules, for_report: bool) -> Facts {
        let mut facts = gather::gather(&self.target(), rules, &self.options(for_report)).unwrap();
        if self.kind == TargetKind::Running {
            let recorded = |probe: &String| ProbeFacts::Ran {
                faithful: true,
                probe: serde_json::from_str(probe).unwrap(),
            };
            facts.probe = self.probe.as_ref().map_or(ProbeFacts::NotAsked, recorded);
        }
        if self.overrides.is_empty() {
            return facts;
        }
        let mut value = serde_json::to_value(facts).unwrap();
        for (pointer, replacement) in &self.overrides {
            // A field that is empty is left out of a report.
            if let Some((parent, field)) = pointer.rsplit_once('/')
                && let Some(serde_json::Value::Object(fields)) = value.pointer_mut(parent)
            {
                fields.entry(field).or_insert(serde_json::Value::Null);
            }
            *value
                .pointer_mut(pointer)
                .unwrap_or_else(|| panic!("no fact at {pointer}")) =
                serde_json::from_str(replacement).unwrap();
        }
        serde_json::from_value(value).unwrap()
    }
}
