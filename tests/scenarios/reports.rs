//! A saved report gives the findings of the live run and nothing private, and one from a newer
//! cldoctor opens.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use cldoctor::finding::Diagnosis;
use cldoctor::report::privacy::Mask;
use cldoctor::report::{self, Report};
use cldoctor::{diagnose, output};
use serde_json::Value;

use crate::RULES;
use crate::scenario::{self, Scenario};

pub fn saved(scenario: &Scenario) -> (String, Mask<'static>) {
    let mut mask = Mask::new(&RULES);
    mask.learn(&scenario.target());
    let facts = mask.facts(scenario.gathered(true)).unwrap();
    let diagnosis = diagnose::diagnose(&facts, &RULES, &Default::default()).unwrap();
    (
        output::json(&Report::new(&diagnosis, &facts, None, &[]).unwrap()).unwrap(),
        mask,
    )
}

/// A masked value is quoted in a command and makes its fix manual; all else must be the same.
fn comparable(diagnosis: &Diagnosis, mask: &mut Mask) -> Vec<String> {
    let describe = |finding: &cldoctor::finding::Finding| {
        let finding = finding.masked(finding.evidence.clone(), &mut |text| {
            mask.text(&text.replace(['\'', '"'], ""))
        });
        let mut value = serde_json::to_value(finding).unwrap();
        for fix in value["fixes"].as_array_mut().unwrap() {
            fix["automatic"] =
                (fix["automatic"] == true && !fix.to_string().contains(['<', '\''])).into();
        }
        value.to_string()
    };
    diagnosis.findings.iter().map(describe).collect()
}

#[test]
fn for_every_scenario_the_report_gives_the_live_findings() {
    let mut differences = Vec::new();
    for scenario in crate::all() {
        let (file, mut mask) = saved(scenario);
        let read = report::parse(file.as_bytes()).unwrap();
        let (live, replayed) = (
            crate::diagnose(scenario),
            diagnose::diagnose(&read.facts, &RULES, &scenario.request()).unwrap(),
        );
        assert!(
            !read.is_edited && file.len() < 256 << 10,
            "{}",
            scenario.name
        );
        let [after, before] =
            [&replayed, &live].map(|diagnosis| comparable(diagnosis, &mut mask).concat());
        let same = after
            .bytes()
            .zip(before.bytes())
            .take_while(|(a, b)| a == b)
            .count()
            .saturating_sub(40);
        differences.extend((after != before).then(|| {
            let [after, before] =
                [&after, &before].map(|text| String::from_utf8_lossy(&text.as_bytes()[same..]));
            format!("{}:\n{after:.160}\n{before:.160}", scenario.name)
        }));
        assert_eq!(replayed.verdict, live.verdict, "{}", scenario.name);
        let twice = Mask::new(&RULES).facts(&read.facts).unwrap();
        assert_eq!(
            output::json(&twice).unwrap(),
            output::json(&read.facts).unwrap(),
            "masked twice: {}",
            scenario.name
        );
        let mut automatic = replayed
            .findings
            .iter()
            .flat_map(|finding| &finding.fixes)
            .filter(|fix| fix.is_automatic())
            .flat_map(|fix| &fix.steps);
        assert!(
            !automatic.any(|step| step.work.to_string().contains("<user")),
            "{}",
            scenario.name
        );
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
fn planted_secrets_and_identifiers_are_not_in_the_report() {
    let planted = r#"
== planted
arch aarch64
use debian rk3588 mali
append /etc/passwd "zelda:x:1001:1001::/srv/people/zelda:/bin/sh\n"
append /etc/group "zelda:x:1001:\n"
user 1001
set /dev/mali0 mode=660 group=1001
file /etc/hostname "lab-bench-7.corp.example\n"
file /sys/devices/soc0/serial_number "00C0FFEE1234\n"
file /etc/machine-id "0123456789abcdef0123456789abcdef\n"
file /etc/OpenCL/vendors/notes.txt "hunter2-in-a-file\n"
file /var/log/dmesg "eth0: 10.1.2.3 up\nmali fb000000.gpu: serial 99XK42 on lab-bench-7 at 02:42:ac:11:00:02\n"
env HOME=/srv/people/zelda USER=zelda API_TOKEN=hunter2-token MALI_LICENSE_KEY=hunter2-key LD_SDK_KEY=hunter2-sdk OTHER=hunter2-other
env LD_LIBRARY_PATH=/srv/people/zelda/lib:/home/ganon/lib
probe {"output": "zelda@lab-bench-7: /srv/people/zelda/.cache, hunter2-token, 00C0FFEE1234, 10.1.2.3:80, 0123456789abcdef0123456789abcdef"}
"#;
    let (file, _) = saved(&scenario::read(planted)[0]);
    for secret in [
        "zelda",
        "ganon",
        "people",
        "lab-bench",
        "corp.example",
        "C0FFEE",
        "0123456789abcdef",
        "hunter2",
        "10.1.2.3",
        "99XK42",
        "02:42:ac",
    ] {
        assert!(!file.contains(secret), "{secret} is in\n{file}");
    }
    assert!(
        file.contains("/home/<user>/lib:/home/<user3>/lib") && file.contains("/home/<user>/.cache"),
        "{file}"
    );
}

#[test]
fn every_string_of_the_facts_has_a_class() {
    let places = crate::interface::of_facts();
    let strings = places
        .lines()
        .filter(|line| line.contains("<string>"))
        .map(|line| line.split_once(':').unwrap().0);
    let unclassified =
        Vec::from_iter(strings.filter(|place| report::privacy::allowed::class(place).is_none()));
    assert!(
        unclassified.is_empty(),
        "give these a class in formats/privacy.txt: {unclassified:?}"
    );
}

#[test]
fn names_that_no_account_shows_are_not_in_the_report() {
    let planted = r#"
== planted
arch aarch64
use debian rk3588 mali
append /etc/group "jsmith:x:1001:\n"
set /dev/mali0 mode=660 group=1001
file /etc/hostname "zorro-lab7\n"
file /proc/sys/kernel/osrelease "5.15.148-jbuilder-dirty\n"
file /sys/devices/soc0/serial_number "00C0FFEE1234\n"
file /var/log/dmesg "mali: 0x00c0ffee1234 eth0:00:14:2d:e1:11:ae 00-14-2D-E1-11-AD addr:fe80::214:2dff:fee1:11af node_10.44.1.79\n"
env MALI_SERVER=zorro-lab7.corp.quokka.example MALI_OWNER=maria@quokka.example
env "LD_LIBRARY_PATH=/home/CORP/jsmith/lib:/home/pwong@quokka.example/lib:/mnt/c/Users/Maria Garcia/lib:/data/mgarcia2/lib"
env OCL_ICD_FILENAMES=/net/nas3.quokka.example/sdk/libx.so:/nfs/users/klee/libx.so:/run/user/7/gvfs/smb:server=nas9,user=kchan
"#;
    let file = saved(&scenario::read(planted)[0]).0.to_lowercase();
    for secret in
        "jsmith zorro jbuilder c0ffee e1:11 e1-11 2dff 10.44 quokka maria pwong garcia klee nas9 kchan".split(' ')
    {
        assert!(!file.contains(secret), "{:?}", file.lines().find(|line| line.contains(secret)));
    }
}

#[test]
fn a_host_and_user_named_like_a_machine_change_no_finding() {
    for name in ["x86", "linux", "pocl", "libc"] {
        let text = format!(
            "== named\narch x86-64\nuse debian pocl\nfile /etc/hostname {name}\nenv USER={name}\n"
        );
        let scenario = &scenario::read(&text)[0];
        let replayed = diagnose::diagnose(
            &report::parse(saved(scenario).0.as_bytes()).unwrap().facts,
            &RULES,
            &Default::default(),
        )
        .unwrap();
        assert_eq!(
            output::json(&replayed).unwrap(),
            output::json(&crate::diagnose(scenario)).unwrap(),
            "{name}"
        );
    }
}

/// Each place that holds a word of the format's own, with a JSON pointer to one such value.
fn find_tags(value: &Value, place: &str, pointer: &str, tags: &mut BTreeMap<String, String>) {
    static PLACES: LazyLock<String> = LazyLock::new(crate::interface::of_facts);
    match value {
        Value::Object(fields) => {
            fields.iter().for_each(|(key, field)| {
                find_tags(
                    field,
                    &format!("{place}.{key}"),
                    &format!("{pointer}/{key}"),
                    tags,
                )
            });
        }
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                find_tags(
                    item,
                    &format!("{place}[]"),
                    &format!("{pointer}/{index}"),
                    tags,
                );
            }
        }
        Value::String(_) if !tags.contains_key(place) => {
            let held = PLACES
                .lines()
                .find_map(|line| line.strip_prefix(&format!("{place}: ")));
            let is_tag = held.is_some_and(|held| !held.contains("<string>"));
            tags.insert(
                place.to_owned(),
                if is_tag {
                    pointer.to_owned()
                } else {
                    String::new()
                },
            );
        }
        _ => {}
    }
}

fn judged(report: &Value) -> Diagnosis {
    let saved =
        report::parse(report.to_string().as_bytes()).unwrap_or_else(|error| panic!("{error}"));
    diagnose::diagnose(&saved.facts, &RULES, &Default::default()).unwrap()
}

fn notes(diagnosis: &Diagnosis, name: &str) -> bool {
    diagnosis
        .findings
        .iter()
        .any(|finding| finding.kind.id == "not-checked" && finding.summary.contains(name))
}

#[test]
fn a_value_from_a_newer_cldoctor_opens_with_a_note_and_makes_nothing_automatic() {
    let (mut tags, mut tried) = (BTreeMap::new(), 0);
    for (_, content) in crate::released::files_in("reports", 320) {
        let (report, before): (Value, _) = (serde_json::from_str(content).unwrap(), tags.clone());
        find_tags(&report["facts"], "facts", "/facts", &mut tags);
        for (place, pointer) in tags
            .iter()
            .filter(|(place, pointer)| !before.contains_key(*place) && !pointer.is_empty())
        {
            let mut newer = report.clone();
            *newer.pointer_mut(pointer).unwrap() = "nspawn".into();
            let diagnosis = judged(&newer);
            assert!(notes(&diagnosis, &format!("{place} = nspawn")), "{place}");
            assert!(
                !diagnosis
                    .findings
                    .iter()
                    .flat_map(|finding| &finding.fixes)
                    .any(|fix| fix.is_automatic()),
                "{place}"
            );
            tried += 1;
        }
    }
    assert!(tried >= 35, "only {tried} places were tried");
}

#[test]
fn a_field_from_a_newer_cldoctor_opens_with_a_note_and_changes_nothing_else() {
    let broken = &scenario::read(
        "== broken\narch aarch64\nuse debian pocl\nmove /etc/OpenCL/vendors /etc/OpenCL/venders",
    )[0];
    let mut report: Value = serde_json::from_str(&saved(broken).0).unwrap();
    let faults = |diagnosis: &Diagnosis| {
        serde_json::to_value(diagnosis.faults().collect::<Vec<_>>()).unwrap()
    };
    let before = faults(&judged(&report));
    report["watched"] = true.into();
    report["facts"]["drivers"][0]["trace"] = serde_json::json!([{"kind": "new"}]);
    let diagnosis = judged(&report);
    assert!(notes(&diagnosis, "watched and facts.drivers[].trace"));
    assert!(faults(&diagnosis) == before && before[0]["fixes"][0]["automatic"] == true);
    report["facts"]["registry"]["files"][0]["content"] = serde_json::json!({"signed": "text"});
    assert!(notes(&judged(&report), "facts.registry.files[].content"));
}
