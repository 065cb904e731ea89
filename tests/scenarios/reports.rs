//! A saved report gives the findings of the live run, and nothing private.

use cldoctor::finding::Diagnosis;
use cldoctor::report::privacy::Mask;
use cldoctor::report::{self, Report};
use cldoctor::rules::Rules;
use cldoctor::{diagnose, output};

use crate::scenario::{self, Scenario};

pub fn saved(scenario: &Scenario, rules: &Rules) -> (String, Mask) {
    let mut mask = Mask::default();
    mask.learn(&scenario.target());
    let facts = mask.facts(&scenario.facts(rules, true)).unwrap();
    let diagnosis = diagnose::diagnose(&facts, rules, &[]).unwrap();
    (output::json(&Report::new(&diagnosis, &facts, None, &[]).unwrap()).unwrap(), mask)
}

/// A masked value is quoted in a command and makes its fix manual; all else must be the same.
fn comparable(diagnosis: &Diagnosis, mask: &mut Mask) -> Vec<String> {
    let describe = |finding: &cldoctor::finding::Finding| {
        let mut value = serde_json::to_value(finding).unwrap();
        for fix in value["fixes"].as_array_mut().unwrap() {
            if mask.text(&fix.to_string()).contains("<user") {
                fix["automatic"] = false.into();
            }
        }
        mask.text(&value.to_string()).replace('\'', "")
    };
    diagnosis.findings.iter().map(describe).collect()
}

#[test]
fn for_every_scenario_the_report_gives_the_live_findings() {
    let rules = Rules::built_in().unwrap();
    for scenario in crate::all().iter().flat_map(|(_, scenarios)| scenarios) {
        let (file, mut mask) = saved(scenario, &rules);
        let read = report::parse(file.as_bytes()).unwrap();
        let (live, replayed) = (
            crate::diagnose(scenario, &rules),
            diagnose::diagnose(&read.facts, &rules, &scenario.requirements).unwrap(),
        );
        assert!(!read.is_edited && file.len() < 256 << 10, "{}", scenario.name);
        assert_eq!(comparable(&replayed, &mut mask), comparable(&live, &mut mask), "{}", scenario.name);
        assert_eq!(replayed.verdict, live.verdict, "{}", scenario.name);
        let mut automatic = replayed
            .findings
            .iter()
            .flat_map(|finding| &finding.fixes)
            .filter(|fix| fix.is_automatic())
            .flat_map(|fix| &fix.steps);
        assert!(!automatic.any(|step| step.work.to_string().contains("<user")), "{}", scenario.name);
    }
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
    let (file, _) = saved(&scenario::read(planted)[0], &Rules::built_in().unwrap());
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
    assert!(file.contains("/home/<user>/lib:/home/<user3>/lib") && file.contains("/home/<user>/.cache"), "{file}");
}
