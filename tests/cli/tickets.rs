//! What a support desk is sent, and what it does with it.

use crate::Place;

/// With the report `r` of a root that has lost a library.
fn with_report() -> Place {
    let place = Place::new();
    place
        .shell("cldoctor report --root root -o good; rm root/usr/lib/libcore.so.1; cldoctor report --root root -o r")
        .exits(0);
    place
}

#[test]
fn a_report_gives_the_same_however_it_arrives() {
    let place = with_report();
    let clean = place
        .shell("cldoctor --from r --format json")
        .exits(1)
        .stdout;
    let noise = "[   12.345678] eth0: link up";
    for making in [
        "gzip <r",
        "echo '```json'; cat r; echo '```'",
        "echo 'Ada wrote:'; sed 's/^/> /' r",
        "echo '# cldoctor report -o -'; sed 's/$/\\r/' r; echo 'root@board:~# '",
        "sed 's/^/2026-12-26T06:30:01.1Z /' r",
        "sed 's/^/app-1  | /' r",
        "fold -w 80 r",
        &format!("sed -e '20i{noise}' -e 's/\"linker\"/\"lin{noise}\\nker\"/' r"),
        "cldoctor report --from r --compact",
        &format!(
            "echo '$ x'; cldoctor report --from r --compact | sed -e 's/$/\\r/' -e '3s|/|{noise}\\n/|'; echo '$'"
        ),
    ] {
        let ran = place.shell(&format!("({making}) | cldoctor log - --format json"));
        assert_eq!((&*ran.stdout, &*ran.stderr), (&*clean, ""), "{making}");
    }
}

/// A shell command that prints a mail with this attachment.
fn mail_with(attachment: &str) -> String {
    format!(
        r"printf 'Subject: Help\nMIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=B\n\n--B\n\nSee the file.\n'
        printf -- '--B\nContent-Type: application/octet-stream\nContent-Transfer-Encoding: base64\n\n'
        {attachment} | base64; echo --B--"
    )
}

#[test]
fn a_report_gives_the_same_from_a_mail() {
    let place = with_report();
    let clean = place
        .shell("cldoctor --from r --format json")
        .exits(1)
        .stdout;
    for making in [
        r"printf 'Subject: Help\r\nContent-Transfer-Encoding: base64\r\n\r\n'; base64 <r"
            .to_owned(),
        mail_with("cat r"),
        mail_with("gzip <r"),
        format!("({}) | sed 's/$/  /'", mail_with("cat r")),
        format!(r"({}) | tr '\n' '\r'", mail_with("cat r")),
        format!(
            "echo 'From a@example.com'; {}; echo 'From b@example.com'; {}",
            mail_with("echo"),
            mail_with("cat r")
        ),
    ] {
        let ran = place.shell(&format!("({making}) | cldoctor log - --format json"));
        assert_eq!((&*ran.stdout, &*ran.stderr), (&*clean, ""), "{making}");
    }
    place
        .shell(&format!(
            "({}) | cldoctor log -",
            mail_with("gzip <r | head -c 200")
        ))
        .refuses("an attachment");
}

fn zipped(files: &[(&str, &[u8])]) -> Vec<u8> {
    let stored =
        zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::STORE);
    let mut writer = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (name, content) in files {
        writer.start_file(*name, stored).unwrap();
        std::io::Write::write_all(&mut writer, content).unwrap();
    }
    writer.finish().unwrap().into_inner()
}

#[test]
fn a_zip_gives_its_one_file_or_the_reason_why_not() {
    let rules = cldoctor::rules::Rules::load(&[]).unwrap();
    let read = |bytes: &[u8]| match cldoctor::ticket::read(&mut &*bytes, &rules) {
        Ok(ticket) => {
            serde_json::to_string(&ticket.diagnose(&rules, &Default::default()).unwrap()).unwrap()
        }
        Err(error) => format!("{error:#}"),
    };
    let log: &[u8] = include_bytes!("../../fixtures/logs/vivante-ldd.log");
    let plain = read(log);
    assert!(plain.contains("missing-dependency"), "{plain}");
    let stored = zipped(&[("log", log)]);
    assert_eq!(read(&stored), plain);
    assert_eq!(
        read(&zipped(&[
            ("logs/", b""),
            ("__MACOSX/logs/._log", b"\0\x05"),
            ("logs/log", log)
        ])),
        plain
    );
    assert!(read(&zipped(&[("log", log), ("other", log)])).contains("several files"));
    assert!(read(&stored[..stored.len() / 2]).contains("cut off"));
    let mut changed = stored;
    changed[100] ^= 1;
    assert!(read(&changed).contains("wrong checksum"));
}

#[test]
fn a_damaged_line_of_a_compact_report_is_named_and_a_second_copy_mends_it() {
    let place = with_report();
    let lines = place
        .shell("cldoctor report --from r --compact | tee whole")
        .stdout;
    assert!(
        lines.lines().count() < 72 && lines.lines().all(|line| line.len() < 80),
        "{lines}"
    );
    place
        .shell("sed -e 4d -e '7s/ ....$/ 0000/' whole >damaged; cldoctor --from damaged")
        .refuses("missing: 4 and 7;");
    place
        .shell("(cat damaged; sed 9d whole) | cldoctor --from -")
        .exits(1);
}

#[test]
fn the_last_report_of_a_capture_counts_wherever_it_is() {
    let place = with_report();
    place
        .shell("seq 40000 | sed 's/.*/[   12.345678] eth0: link up, speed 1000, try &/' >noise")
        .exits(0);
    for (first, last) in [
        ("cat", "cat"),
        ("cat", "compact"),
        ("compact", "cat"),
        ("compact", "compact"),
    ] {
        for (reports, errors) in [
            (["r", "good"], &[][..]),
            (["good", "r"], &["missing-dependency"]),
        ] {
            let capture = format!(
                "cat noise; {first} {}; cat noise; {last} {}; cat noise",
                reports[0], reports[1]
            );
            let script = "compact() { cldoctor report --compact --from $1; }";
            let ran = place.shell(&format!(
                "{script}; ({capture}) | cldoctor log - --format json"
            ));
            assert_eq!(ran.errors(), errors, "{capture}");
            assert!(
                ran.stderr.contains("holds 2 reports; the last one is used"),
                "{capture}: {}",
                ran.stderr
            );
        }
    }
}

#[test]
fn its_own_output_is_read_back() {
    let place = with_report();
    for (report, errors) in [("r", &["missing-dependency"][..]), ("good", &[])] {
        for form in [
            "",
            "--format markdown",
            "--format json",
            "--color always | sed 's/^/> /'",
        ] {
            let script = format!(
                "(COLUMNS=60 cldoctor --from {report} {form}) | cldoctor --from - --format json"
            );
            assert_eq!(
                place.shell(&script).exits(errors.len() as i32).errors(),
                errors,
                "{form}"
            );
        }
    }
    let summary = |script: &str| place.shell(script).json()["findings"][0]["summary"].clone();
    assert_eq!(
        summary("COLUMNS=50 cldoctor --from r | cldoctor log - --format json"),
        summary("cldoctor log r --format json")
    );
}

#[test]
fn its_own_output_keeps_an_error_after_sorting_or_with_a_newer_id() {
    let place = with_report();
    let sorted = place.shell("cldoctor --from r --format json").json();
    std::fs::write(place.path("sorted"), format!("{sorted:#}")).unwrap();
    assert!(format!("{sorted:#}").starts_with("{\n  \"findings\""));
    assert_eq!(
        place.shell("cldoctor log sorted --format json").errors(),
        ["missing-dependency"]
    );
    for format in ["text", "json"] {
        let newer =
            format!("cldoctor --from r --format {format} | sed s/missing-dependency/new-kind/");
        assert_eq!(
            place
                .shell(&format!("{newer} | cldoctor log - --format json"))
                .errors(),
            ["known-problem"]
        );
    }
}

#[test]
fn what_cannot_be_read_is_named() {
    let place = with_report();
    for (making, cause) in [
        ("true", "it is empty"),
        ("printf '\\211PNG'", "a picture"),
        ("gzip <r | head -c 300", "cut short"),
        ("tar -c r", "tar archive"),
        ("echo '$ cat r'; head -n 60 r", "cut short"),
        (
            "head -n 3 r; echo '\"extra\": ['; yes 0, | head -n 500000",
            "values",
        ),
    ] {
        place
            .shell(&format!("({making}) >sent; cldoctor log sent"))
            .refuses(cause);
    }
}

#[test]
fn mask_hides_who_pasted_it() {
    let paste = "mgarcia@zorro-lab7:~$ ssh 10.44.1.77 /data/mgarcia2/app --token=abcd1234 # clGetPlatformIDs (-1001)";
    let ran = Place::empty()
        .shell(&format!(
            "echo '{paste}' | cldoctor log - --mask --format json"
        ))
        .exits(1);
    assert_eq!(ran.errors(), ["no-platforms"]);
    assert!(
        ["garcia", "zorro", "10.44", "abcd"]
            .iter()
            .all(|word| !ran.stdout.contains(word)),
        "{}",
        ran.stdout
    );
}

#[test]
fn triage_groups_by_cause_and_lists_the_rest() {
    let script = "mkdir -p in/more; cp r good in; gzip <r >in/more/r.gz; cldoctor --from r >in/screen || true
        echo 'clGetPlatformIDs (-1001)' >in/paste; echo Hello >in/greeting; : >in/empty; mkfifo in/pipe
        cldoctor triage in gone --format json";
    let triage = with_report().shell(script).exits(1).json();
    let inputs = |index: usize| triage["groups"][index]["inputs"].to_string();
    assert_eq!(
        [0, 1, 2].map(inputs),
        [
            r#"["in/more/r.gz","in/r"]"#,
            r#"["in/paste"]"#,
            r#"["in/screen"]"#
        ]
    );
    assert_eq!(
        (&triage["cannot_tell"][0], &triage["without_error"][0]),
        (&"in/greeting".into(), &"in/good".into())
    );
    assert_eq!(triage["unusable"].as_array().unwrap().len(), 3);
}

#[test]
fn a_new_problem_fires_on_a_system_an_old_report_and_a_paste_and_is_never_run() {
    let place = Place::new();
    let rule = "format = 1\n[[problem]]\nid = 'core'\nfile = '/usr/lib/libcore.so.1'\nvariable = 'LD_BIND_NOW'\nvalue = '1*'\n\
        name = 'it is known'\nfix = 'Do this.'\ncommands = ['touch ran']\nsource = 'a ticket'\n";
    std::fs::write(place.path("new.toml"), rule).unwrap();
    place.shell(
        "cldoctor report --root root --env LD_BIND_NOW=1 -o old; echo 'LD_BIND_NOW=1 ldd /usr/lib/libcore.so.1' >paste",
    );
    for target in ["--root root --env LD_BIND_NOW=1", "--from old", "log paste"] {
        assert_eq!(
            place
                .shell(&format!("cldoctor {target} --rules new.toml --format json"))
                .errors(),
            ["known-problem"]
        );
    }
    place
        .shell("cldoctor --root root --rules new.toml")
        .exits(0);
    place.shell("cldoctor fix --from old --rules new.toml >fix.sh; grep -q 'touch ran' fix.sh; sh fix.sh || true; [ ! -e ran ]").exits(0);
    for (from, to, cause) in [
        (
            "value = '1*'",
            "kernel_version = 'new'",
            "line 6: key `kernel_version`",
        ),
        (
            "value = '1*'",
            "after = [\"no-platform\"]",
            "line 6: key `after`: no finding has the id",
        ),
        ("it is known", "it is {what}", "it uses {what}"),
    ] {
        std::fs::write(place.path("bad.toml"), rule.replace(from, to)).unwrap();
        place
            .shell("cldoctor rules --rules bad.toml")
            .refuses(cause);
    }
}

#[test]
fn an_entry_extends_a_built_in_one_or_replaces_it_aloud() {
    let place = Place::empty();
    let rule = "format = 1\n[[stack]]\nid = 'vivante'\nextends = true\n\
        [[stack.message]]\ntext = 'clock is wrong'\nmeans = 'version-mismatch'\nexplanation = 'It is.'\n";
    std::fs::write(place.path("more.toml"), rule).unwrap();
    let ran =
        place.shell("printf 'clock is wrong\\nCannot load libCLC\\n' | cldoctor log - --rules more.toml --format json");
    assert_eq!((ran.errors().len(), &*ran.stderr), (2, ""));
    assert!(
        place
            .shell("cldoctor rules vivante --rules more.toml")
            .stdout
            .contains("# more.toml\n[[stack]]")
    );
    let ran = place
        .shell("cldoctor rules vivante >copy.toml; cldoctor rules --rules copy.toml")
        .exits(0);
    assert!(
        ran.stderr
            .contains("copy.toml replaces the whole [[stack]] vivante")
            && ran.stdout.contains("copy.toml")
    );
}
