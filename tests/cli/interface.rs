//! The commands, flags and exit codes.

use crate::Place;

#[test]
fn the_exit_status_follows_the_findings() {
    let place = Place::new();
    let healthy = place
        .shell("cldoctor --root root --format json")
        .exits(0)
        .json();
    assert_eq!(
        (&healthy["schema_version"], &healthy["verdict"]),
        (&1.into(), &"unverified".into())
    );
    place.shell("cp root/etc/OpenCL/vendors/acme.icd root/etc/OpenCL/vendors/again.icd; cldoctor --root root").exits(0);
    place.shell("cldoctor --root root --strict").exits(1);
    let broken = place
        .shell("rm root/usr/lib/libcore.so.1; cldoctor --root root --format json")
        .exits(1);
    assert_eq!(broken.errors(), ["missing-dependency"]);
    place.shell("cldoctor --root root deps libacme.so").exits(1);
    place.shell("cldoctor fix --root root").exits(0);
}

#[test]
fn in_a_root_a_relative_run_path_starts_at_the_program() {
    let place = Place::new();
    let build = "mkdir -p root/opt/app root/lib64; cp /lib64/ld-linux* root/lib64 || cp /lib/ld-linux* root/usr/lib; ln -s usr/lib root/lib
        cd root/opt/app; echo 'void own() {}' | cc -xc - -shared -nostdlib -o libown.so
        echo 'void own(); void _start() { own(); }' | cc -xc - -nostdlib -o app -L. -lown -Wl,-rpath,.";
    place.shell(build).exits(0);
    let check = "cldoctor --root root --app opt/app/app --format json";
    place.shell(check).exits(0);
    let moved = place.shell(&format!("mv root/opt/app/libown.so root; {check}"));
    assert_eq!(moved.errors(), ["missing-dependency"]);
}

#[test]
fn what_cannot_be_done_is_refused_with_the_reason() {
    let place = Place::new();
    for (arguments, reason) in [
        ("--root gone", "No such file"),
        ("--root root/usr/lib/libacme.so", "not a directory"),
        ("--probe none --require gpu", "cannot be checked"),
        ("--root root --app /gone", "does not exist"),
        ("--root root fix --pid 1", "cannot be used with"),
        ("--pid 4194305", "no process"),
        ("--env NOVALUE", "NAME=VALUE"),
        ("--timeout 0", "seconds"),
        ("--rules gone", "does not exist"),
        ("--image ./gone.tar", "gone.tar"),
        (
            "explain missing-dependancy",
            "did you mean missing-dependency",
        ),
    ] {
        place
            .shell(&format!("cldoctor {arguments}"))
            .refuses(reason);
    }
}

#[test]
fn a_root_gets_only_the_variables_that_are_given_for_it() {
    let place = Place::new();
    place.shell("mkdir root/x; mv root/usr/lib/libcore.so.1 root/x; LD_LIBRARY_PATH=/x cldoctor --root root").exits(1);
    let tree = place.shell("OCL_ICD_VENDORS=/gone cldoctor --env LD_LIBRARY_PATH=/x deps libacme.so --env A=b --root root --format json").exits(0).json();
    assert_eq!(
        (&tree["libraries"][1]["name"], &tree["libraries"][1]["path"]),
        (&"libcore.so.1".into(), &"/x/libcore.so.1".into())
    );
}

#[test]
fn the_text_suits_the_terminal() {
    let place = Place::new();
    let run = |settings: &str, flags: &str| {
        place
            .shell(&format!(
                "rm -f root/usr/lib/libcore.so.1; {settings} cldoctor --root root {flags}"
            ))
            .stdout
    };
    assert!(run("LANG=C", "").is_ascii() && run("LANG=C.UTF-8", "").contains("└─"));
    assert!(!run("", "").contains('\x1b') && run("", "--color always").contains("\x1b["));
    assert!(!run("", "--color always --format json").contains('\x1b'));
    assert!(
        run("COLUMNS=50", "")
            .lines()
            .filter(|line| !line.contains('/'))
            .all(|line| line.len() <= 50)
    );
}

#[test]
fn explain_takes_ids_numbers_and_names() {
    let place = Place::empty();
    let explain = |word: &str| {
        place
            .shell(&format!("cldoctor explain {word}"))
            .exits(0)
            .stdout
    };
    assert!(explain("device-cgroup").contains("EPERM"));
    assert!(explain("-1001").contains("CL_PLATFORM_NOT_FOUND_KHR"));
    assert_eq!(explain("-1001"), explain("cl_platform_not_found_khr"));
    let list = explain("");
    assert!(
        cldoctor::catalog::KINDS
            .iter()
            .all(|kind| list.contains(kind.id))
    );
}

#[test]
fn passthrough_says_when_there_is_no_gpu() {
    let ran = Place::new()
        .shell("cldoctor passthrough --root root")
        .exits(0);
    assert!(ran.stdout.is_empty() && ran.stderr.contains("nothing to pass"));
}

#[test]
fn a_bad_rule_file_is_refused_with_its_file_line_and_key() {
    let place = Place::new();
    let stack = "format = 1\n[[stack]]\nid = \"acme\"\nname = \"Acme\"\nsource = \"x\"\n";
    let with_rules = |content: &str| {
        std::fs::create_dir_all(place.path("rules")).unwrap();
        std::fs::write(place.path("rules/acme.toml"), content).unwrap();
        place.shell("cldoctor --root root --rules rules")
    };
    with_rules(&format!("{stack}librarys = []\n")).refuses("acme.toml, line 6: key `librarys`");
    with_rules(&format!("{stack}[[stack.node]]\npaths = [\"dev/x\"]\n"))
        .refuses("line 7: key `paths`");
    with_rules(&format!(
        "{stack}[[stack.package]]\nsource = \"x\"\ndistributions = [\"debain\"]\n"
    ))
    .refuses("line 8: key `distributions`");
    with_rules(&format!(
        "{stack}[[stack.package]]\ninstall = [\"a; id\"]\n"
    ))
    .refuses("not a package's name");
    with_rules("future = 1\nformat = 2\n").refuses("newer cldoctor");
    let from_windows =
        format!("\u{feff}{stack}libraries = [\"libacme.so\"]\n").replace('\n', "\r\n");
    assert!(with_rules(&from_windows).exits(0).stdout.contains("Acme ("));
    assert!(
        !place
            .shell("cldoctor --root root")
            .stdout
            .contains("Acme (")
    );
    assert!(
        place
            .shell("mv rules system-rules; cldoctor --root root")
            .stdout
            .contains("Acme (")
    );
}

#[test]
fn what_was_ignored_is_named_and_is_neither_a_failure_nor_a_pass() {
    let place = Place::new();
    let errors = place
        .shell("cldoctor dev --root root --format json")
        .exits(1)
        .errors();
    let screen = place
        .shell(&format!(
            "cldoctor dev --root root --ignore {}",
            errors.join(",")
        ))
        .exits(0)
        .stdout;
    assert!(
        !screen.contains("FAIL") && !screen.contains("in place"),
        "{screen}"
    );
    let (_, last_lines) = screen
        .split_once("No other error was found. Ignored: ")
        .expect(&screen);
    assert!(errors.iter().all(|id| last_lines.contains(id)), "{screen}");
}
