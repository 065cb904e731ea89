//! Two to four random faults and some harmless changes in a real container, and then the fix
//! script. A program of its own judges whether a kernel runs.
//!
//! `CLDOCTOR_SEEDS=0..200` chooses the seeds.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::sync::Mutex;

use serde_json::Value;

use crate::docker::{self, Container, LIBS, POCL};
use crate::support::{shell, tree};

const ROUNDS: usize = 3;
/// In the order in which they are applied.
const FAULTS: [&str; 5] = ["cache", "destroy", "file", "variable", "mount"];
const PACKAGE_MANAGER: &str =
    "/usr/bin/apt-get /usr/bin/dpkg /usr/bin/dpkg-deb /usr/lib/apt/methods/http";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Outcome {
    NeverBroken,
    CuredByScript,
    CuredByPrintedSteps,
    CauseUnknown,
}

struct Dice(u64, u64);

impl Dice {
    fn below(&mut self, limit: usize) -> usize {
        let mut hasher = DefaultHasher::new();
        self.1 += 1;
        (self.0, self.1).hash(&mut hasher);
        (hasher.finish() % limit as u64) as usize
    }

    fn pick<'i, T>(&mut self, items: &'i [T]) -> &'i T {
        &items[self.below(items.len())]
    }
}

/// Each line of `fixtures/damage.txt` of these kinds.
fn damage(kinds: &[&str]) -> Vec<(&'static str, &'static str)> {
    let lines = include_str!("../../fixtures/damage.txt")
        .lines()
        .filter_map(|line| line.split_once(' '));
    lines.filter(|(kind, _)| kinds.contains(kind)).collect()
}

struct Library {
    /// Sets `$lib`, `$file` and `$package`.
    variables: String,
    is_apts: bool,
}

/// What the driver needs, and cldoctor does not.
fn libraries() -> Vec<Library> {
    let script = format!(
        r#"cd {LIBS}; needs() {{ ldd "$@" | awk '/=>/ {{ print $1 }}' | sort -u; }}
        for lib in $(needs libpocl.so.2 | grep -vxF "$(needs /usr/local/bin/cldoctor)"); do
            file=$(realpath $lib) && package=$(dpkg -S "*${{file#/usr}}" | cut -d: -f1)
            echo "$(needs {PACKAGE_MANAGER} | grep -xF $lib | wc -l) lib=$lib file=$file package=$package"
        done"#
    );
    let lines = Container::start(POCL, "").exec(&script).succeeded();
    lines
        .lines()
        .map(|line| Library {
            variables: line[2..].to_owned(),
            is_apts: line.starts_with('1'),
        })
        .collect()
}

struct System {
    container: Container,
    uid: u32,
    /// Lines for the user's shell.
    environment: Vec<String>,
    /// All that was done and seen, for a failure's message.
    story: String,
}

impl System {
    fn as_root(&mut self, script: &str) -> crate::support::Ran {
        let ran = self.container.exec(&format!(
            "set +e; export DEBIAN_FRONTEND=noninteractive; {script}"
        ));
        self.story += &format!("# {script}\n{}", ran.stderr);
        ran
    }

    fn as_user(&self, command: &str) -> String {
        let (uid, environment) = (
            self.uid,
            self.environment
                .iter()
                .map(|line| format!("{line}; "))
                .collect::<String>(),
        );
        let drop = format!("setpriv --reuid {uid} --regid {uid} --clear-groups");
        format!(
            "(export HOME=/home/user{uid}; {environment}{} {command})",
            if uid == 0 { "" } else { &drop }
        )
    }

    fn succeeds(&self, script: &str) -> bool {
        self.container.exec(script).status == Some(0)
    }

    /// A new kernel must be built, and the usual one must come out of the cache.
    fn works(&self) -> bool {
        self.succeeds(&self.as_user("timeout 200 sh -c '/mnt/judge $$ && /mnt/judge'"))
    }

    fn abilities(&self) -> [bool; 3] {
        let lists = self.as_user("timeout 100 clinfo -l") + " | grep -q 'Device #0'";
        [
            self.works(),
            self.succeeds(&lists),
            self.succeeds("apt-get --version && dpkg --version"),
        ]
    }

    /// From what stays the same when a file is moved or copied, to its paths and modes.
    fn files(&self) -> BTreeMap<String, BTreeSet<String>> {
        let script = r"find /etc /usr /opt /home /var/lib/cldoctor ! -name ld.so.cache ! -name undo.sh \
            \( -type l -printf '%l\t%p\n' -o -type f -printf '%s %Ts\t%p %m %U\n' -o -printf '\t%p %m %U\n' \)";
        let mut files = BTreeMap::<String, BTreeSet<String>>::new();
        for (content, place) in self
            .container
            .exec(script)
            .stdout
            .lines()
            .filter_map(|line| line.split_once('\t'))
        {
            files
                .entry(content.to_owned())
                .or_default()
                .insert(place.to_owned());
        }
        files
    }

    fn demand(&self, holds: bool, otherwise: &str) -> Result<(), String> {
        if holds {
            Ok(())
        } else {
            Err(format!("{otherwise}\n{}", self.story))
        }
    }

    fn errors(&mut self) -> Vec<Value> {
        let diagnosis = self
            .container
            .exec(&self.as_user("cldoctor --timeout 60 --format json"))
            .json();
        let errors = diagnosis["findings"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| it["severity"] == "error");
        errors
            .inspect(|it| {
                self.story += &format!("{} {} {}\n", it["id"], it["summary"], it["fixes"][0])
            })
            .cloned()
            .collect()
    }

    /// Says what works afterwards, and whether the script changed a file.
    fn run_script(&mut self, before: [bool; 3]) -> Result<([bool; 3], bool), String> {
        let old = self.files();
        let status = self
            .as_root(&format!(
                "{} | sh",
                self.as_user("cldoctor fix --timeout 60")
            ))
            .status;
        let new = self.files();
        let after = self.abilities();
        let lost = Vec::from_iter(
            old.iter()
                .filter(|(content, _)| !new.contains_key(*content)),
        );
        self.demand(lost.is_empty(), &format!("lost: {lost:?}"))?;
        self.demand(
            (0..3).all(|it| after[it] >= before[it]),
            &format!("worse: {before:?}, then {after:?}"),
        )?;
        self.demand(status != Some(0) || after[0], "exit 0 while a kernel fails")?;
        self.demand(
            !before[0] || status == Some(0),
            "a working system is accused",
        )?;
        self.demand(!before[0] || old == new, "a working system is changed")?;
        self.demand(!after[0] || status == Some(0), "a cured system is accused")?;
        Ok((after, old != new))
    }

    /// What a person does with the first fix of an error.
    fn follow(&mut self, fix: &Value) {
        let description = fix["description"].as_str().unwrap_or("");
        if let Some((before, _)) = description.split_once(" is mounted read-only") {
            self.as_root(&format!(
                "mount -o remount,bind,rw {}",
                before.rsplit(' ').next().unwrap()
            ));
        }
        for step in fix["steps"].as_array().into_iter().flatten() {
            let text = step["text"].as_str().unwrap();
            if let Some(rest) = text.strip_prefix("# apt needs ") {
                let (name, container) = (rest.split(' ').next().unwrap(), &self.container.name);
                let copy = format!(
                    "docker exec -i {container} sh -c 'cat >/tmp/copy; mv /tmp/copy {LIBS}/{name}'"
                );
                shell(&format!("{copy} <{}{LIBS}/{name}", tree("amd64"))).succeeded();
            } else if step["where"] == "environment" {
                self.environment.push(text.to_owned());
            } else if step["where"] == "target" {
                self.as_root(text);
            }
        }
    }

    fn treat(&mut self) -> Result<Outcome, String> {
        let mut abilities = self.abilities();
        if abilities[0] {
            return self.run_script(abilities).map(|_| Outcome::NeverBroken);
        }
        for _ in 0..ROUNDS {
            let has_changed;
            (abilities, has_changed) = self.run_script(abilities)?;
            if abilities[0] {
                return Ok(Outcome::CuredByScript);
            } else if !has_changed {
                break;
            }
        }
        // One fault can hide another, so the person runs cldoctor again too.
        for _ in 0..ROUNDS {
            let errors = self.errors();
            let has_step = |error: &Value| error["fixes"][0]["steps"][0].is_object();
            if !errors.iter().any(has_step) {
                let is_plain = |error: &Value| {
                    error.to_string().contains("cause is unknown")
                        && error["evidence"][0].is_object()
                };
                return self
                    .demand(errors.iter().any(is_plain), "broken, with no step")
                    .map(|()| Outcome::CauseUnknown);
            }
            errors
                .iter()
                .for_each(|error| self.follow(&error["fixes"][0]));
            if self.works() {
                return Ok(Outcome::CuredByPrintedSteps);
            }
        }
        Err(format!("the printed steps do not cure it\n{}", self.story))
    }
}

/// The outcome, and whether root could have cured the system with apt and file changes.
fn try_seed(seed: u64, libraries: &[Library], judge: &str) -> Result<(Outcome, bool), String> {
    let mut dice = Dice(seed, 0);
    let mut chosen = |kinds: &[&str], least: usize| {
        let all = damage(kinds);
        Vec::from_iter((0..least + dice.below(3)).map(|_| (*dice.pick(&all), dice.pick(libraries))))
    };
    let (harmless, mut faults) = (chosen(&["harmless"], 1), chosen(&FAULTS, 2));
    faults.sort_by_key(|((kind, line), _)| {
        (
            *kind != "cache",
            !line.starts_with("dpkg"),
            FAULTS.iter().position(|it| it == kind),
        )
    });
    let has = |wanted: &str| faults.iter().any(|((kind, _), _)| *kind == wanted);
    let may_mount = if has("mount") {
        "--cap-add SYS_ADMIN --security-opt apparmor=unconfined"
    } else {
        ""
    };
    let container = Container::start(POCL, &format!("-v {judge}:/mnt:ro {may_mount}"));
    let uid = *dice.pick(&[0, 1000]);
    let mut system = System {
        container,
        uid,
        environment: Vec::new(),
        story: String::new(),
    };
    let apply = |system: &mut System, line: &str, library: &Library| {
        let places = format!("vendors=/etc/OpenCL/vendors home=/home/user{uid} uid={uid}");
        system.as_root(&format!(
            "cd {LIBS}; {places} {}; {line}",
            library.variables
        ));
    };
    system
        .container
        .exec(&format!(
            "mount -V; mkdir -p /home/user{uid}/.cache; chown -R {uid} /home/*"
        ))
        .succeeded();
    harmless
        .iter()
        .for_each(|((_, line), library)| apply(&mut system, line, library));
    if has("cache") || seed.is_multiple_of(4) {
        let outcome = system.treat()?;
        system.demand(
            outcome == Outcome::NeverBroken,
            "a harmless change does harm",
        )?;
    }
    for ((kind, line), library) in &faults {
        if *kind == "variable" {
            system.environment.push(format!("export {line}"));
        } else {
            apply(&mut system, line, library);
        }
    }
    let stops_apt = faults
        .iter()
        .any(|((kind, _), library)| *kind == "destroy" && library.is_apts);
    let (outcome, is_curable) = (
        system.treat()?,
        !stops_apt && !has("variable") && !has("mount"),
    );
    let is_missed =
        outcome == Outcome::CauseUnknown || is_curable && outcome > Outcome::CuredByScript;
    println!(
        "seed {seed}: {outcome:?}\n{}",
        if is_missed { &system.story } else { "" }
    );
    Ok((outcome, is_curable))
}

fn seeds() -> Range<u64> {
    let range = std::env::var("CLDOCTOR_SEEDS").unwrap_or("0..4".to_owned());
    let (first, end) = range
        .split_once("..")
        .expect("CLDOCTOR_SEEDS is FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn the_script_cures_mixed_damage_and_does_no_harm() {
    let (judge, libraries) = (docker::with_judge(), libraries());
    let (pending, results) = (Mutex::new(seeds()), Mutex::new(Vec::new()));
    let next = || pending.lock().unwrap().next();
    let work = || {
        while let Some(seed) = next() {
            let result = try_seed(seed, &libraries, judge.path().to_str().unwrap());
            result
                .as_ref()
                .err()
                .inspect(|problem| println!("seed {seed}: FAILED: {problem}"));
            results.lock().unwrap().push(result.map_err(|_| seed));
        }
    };
    std::thread::scope(|scope| (0..3).for_each(|_| _ = scope.spawn(work)));
    let results = results.into_inner().unwrap();
    let mut counts = BTreeMap::<Outcome, usize>::new();
    results
        .iter()
        .flatten()
        .for_each(|(outcome, _)| *counts.entry(*outcome).or_default() += 1);
    let curable = Vec::from_iter(
        results
            .iter()
            .flatten()
            .filter(|(it, is_curable)| *is_curable && *it != Outcome::NeverBroken),
    );
    let cured = curable
        .iter()
        .filter(|(outcome, _)| *outcome == Outcome::CuredByScript)
        .count();
    println!(
        "{counts:?}. Of {} that root could cure, the script cured {cured}.",
        curable.len()
    );
    assert_eq!(
        Vec::from_iter(results.iter().filter_map(|result| result.err())),
        [0; 0],
        "these seeds failed"
    );
    assert!(counts.get(&Outcome::CauseUnknown).unwrap_or(&0) * 20 <= results.len());
    assert!(cured * 10 >= curable.len() * 9);
}
