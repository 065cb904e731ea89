//! `report`, `--from` and `diff`.

use crate::Place;

#[test]
fn a_fix_for_a_path_whose_state_is_not_in_the_report_is_manual() {
    let place = Place::new();
    place
        .shell(r"printf 'libacme.so\r\n' >root/etc/OpenCL/vendors/acme.icd; cldoctor report --root root -o r")
        .exits(0);
    let mut report: serde_json::Value =
        serde_json::from_slice(&std::fs::read(place.path("r")).unwrap()).unwrap();
    let paths = report["facts"]["preflight"]["paths"]
        .as_object_mut()
        .unwrap();
    assert!(paths.remove("/etc/OpenCL/vendors/acme.icd").is_some());
    std::fs::write(place.path("r"), report.to_string()).unwrap();
    let fix = &place
        .shell("cldoctor --from r --format json")
        .exits(1)
        .json()["findings"][0]["fixes"][0];
    assert!(
        fix["automatic"] == false && fix["description"].to_string().contains("has not looked at"),
        "{fix:#}"
    );
}

#[test]
fn a_report_is_never_overwritten_unasked() {
    let place = Place::new();
    assert!(
        place
            .shell("cldoctor report --root root")
            .exits(0)
            .stderr
            .contains("leaves out")
    );
    place
        .shell("echo mine >cldoctor-report.json; cldoctor report --root root")
        .refuses("--force");
    assert_eq!(place.shell("cat cldoctor-report.json").stdout, "mine\n");
    place
        .shell("cldoctor report --root root --force; cldoctor --from cldoctor-report.json")
        .exits(0);
    place
        .shell("cldoctor report --root root -o gone/x.json")
        .refuses("cannot write");
    place
        .shell("cldoctor report --root root -o /dev/full")
        .refuses("No space left");
    assert_eq!(place.shell("ls -A").stdout, "cldoctor-report.json\nroot\n");
}

#[test]
fn a_report_survives_windows_and_says_what_else_befell_it() {
    let place = Place::new();
    let original = place
        .shell("rm root/usr/lib/libcore.so.1; cldoctor report --root root -o -")
        .exits(0)
        .stdout;
    let from = |bytes: &[u8]| {
        std::fs::write(place.path("saved"), bytes).unwrap();
        place.shell("cldoctor --from saved --format json")
    };
    let live = place.shell("cldoctor --root root --format json").stdout;
    let windows = format!("\u{feff}{}", original.replace('\n', "\r\n"));
    for bytes in [
        original.clone().into_bytes(),
        windows.clone().into_bytes(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ] {
        let ran = from(&bytes).exits(1);
        assert_eq!(
            (ran.stdout.as_str(), ran.stderr.as_str()),
            (live.as_str(), "")
        );
    }
    from(&original.as_bytes()[..original.len() / 2]).refuses("cut short");
    from(
        original
            .replace("\"format_version\": 1", "\"format_version\": 2")
            .as_bytes(),
    )
    .refuses("newer");
    from(original.replace("\"linker\": {", "\"other\": {").as_bytes()).refuses("edited or damaged");
    from(live.as_bytes()).exits(1);
    place
        .shell("cldoctor fix --from saved")
        .refuses("not a cldoctor report");
    assert!(
        from(original.replace("libcore", "libkore").as_bytes())
            .stderr
            .contains("was edited")
    );
}

#[test]
fn diff_puts_the_likely_cause_first() {
    let place = Place::new();
    place
        .shell("cldoctor report --root root -o good; cldoctor diff good good")
        .exits(0);
    let change = "rm root/usr/lib/libcore.so.1; echo ID=debian >root/etc/os-release; cldoctor report --root root -o bad";
    let differences = place
        .shell(&format!("{change}; cldoctor diff good bad --format json"))
        .exits(1)
        .json()["differences"]
        .clone();
    let row = |index: usize| {
        (
            differences[index]["area"].as_str().unwrap(),
            differences[index]["likely_cause"] == true,
        )
    };
    assert_eq!(
        [row(0), row(1), row(2)],
        [("finding", true), ("library", true), ("system", false)]
    );
}

#[test]
fn a_report_goes_to_the_temporary_directory_if_it_cannot_be_written_here() {
    let place = Place::new();
    // Not even root can write in /proc/self.
    let ran = place
        .shell("top=$PWD; cd /proc/self; TMPDIR=$top cldoctor report --root $top/root")
        .exits(0);
    assert!(
        place.path("cldoctor-report.json").exists()
            && ran.stderr.contains(place.path("").to_str().unwrap())
    );
}
