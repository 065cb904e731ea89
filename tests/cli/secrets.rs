//! What is meant to be sent holds no secret, whatever form the secret has beside a message that
//! cldoctor knows.

use std::io::Read;

use base64::Engine;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::Place;
use crate::run::with_talker;

/// Each with what must be left of it.
const MESSAGES: [(&str, &str); 5] = [
    (
        "clBuildProgram failed: CL_BUILD_PROGRAM_FAILURE (-11)",
        "clBuildProgram",
    ),
    ("clGetPlatformIDs (-1001)", "-1001"),
    ("OpenCL error -5", "-5"),
    ("Small BAR detected for device card0", "Small BAR detected"),
    (
        "OpenCL target is not supported, switching to CPU",
        "OpenCL target is not supported",
    ),
];
/// `K` is a key, and `S` the secret.
const FORMS: [&str; 18] = [
    "S",
    "K=S",
    "K = S",
    "K: S",
    "--K S",
    "--K=S",
    "-DK=S",
    "K='S'",
    "K=\"S\"",
    "\"K\":\"S\"",
    "{'K': 'S'}",
    "K(S)",
    "[S]",
    "<K>S</K>",
    "Authorization: Bearer S",
    "https://K:S@example.test/S?K=S",
    "/opt/S/K",
    "S@S:~$",
];
const KEYS: [&str; 8] = [
    "password", "api_key", "user", "host", "session", "LICENSE", "id", "name",
];
const JOINTS: [&str; 6] = [" ", ", ", "; ", " | ", "\t", " # "];

fn secret() -> impl Strategy<Value = String> {
    prop_oneof![
        "[a-z]{9,14}",
        "[A-Z]{9,14}",
        "[0-9]{9,14}",
        "[a-zA-Z0-9]{12,40}",
        "[a-f0-9]{16}",
        "[a-zA-Z0-9]{10}[-_.+/][a-zA-Z0-9]{10}"
    ]
}

#[derive(Clone, Debug)]
struct Planted {
    line: String,
    secrets: Vec<String>,
    evidence: &'static str,
}

fn planted() -> impl Strategy<Value = Planted> {
    let key = prop_oneof![
        proptest::sample::select(&KEYS[..]).prop_map(str::to_owned),
        "[a-z]{3,8}"
    ];
    let field = (proptest::sample::select(&FORMS[..]), key, secret());
    let fields = proptest::collection::vec(field, 1..4);
    let choices = (
        proptest::sample::select(&MESSAGES[..]),
        proptest::sample::select(&JOINTS[..]),
        0..4_usize,
        any::<bool>(),
    );
    (fields, choices).prop_map(|(fields, ((message, evidence), joint, place, is_json))| {
        let fill = |(form, key, secret): &(&str, String, String)| {
            let pieces = form.split('S').map(|piece| piece.replace('K', key));
            if is_json {
                format!("\"{key}\":\"{secret}\"")
            } else {
                pieces.collect::<Vec<_>>().join(secret)
            }
        };
        let mut parts: Vec<String> = fields.iter().map(fill).collect();
        parts.insert(
            place.min(parts.len()),
            if is_json {
                format!("\"msg\":\"{message}\"")
            } else {
                message.to_owned()
            },
        );
        let line = if is_json {
            format!("{{{}}}", parts.join(","))
        } else {
            parts.join(joint)
        };
        Planted {
            line,
            secrets: fields.into_iter().map(|(_, _, secret)| secret).collect(),
            evidence,
        }
    })
}

fn unpacked(compact: &str) -> String {
    let decode = |line: &str| {
        base64::engine::general_purpose::STANDARD_NO_PAD.decode(line.split(' ').nth(3).unwrap())
    };
    let packed: Vec<u8> = compact
        .lines()
        .flat_map(|line| decode(line).unwrap())
        .collect();
    let mut json = String::new();
    flate2::read::ZlibDecoder::new(&packed[..])
        .read_to_string(&mut json)
        .unwrap();
    json
}

/// Any eight characters of a secret count.
#[track_caller]
fn assert_clean(output: &str, secrets: &[String]) {
    for secret in secrets {
        let leaked = secret
            .as_bytes()
            .windows(8)
            .find(|piece| output.contains(std::str::from_utf8(piece).unwrap()));
        assert!(leaked.is_none(), "{secret} is in:\n{output}");
    }
}

/// `PROPTEST_CASES` and `PROPTEST_RNG_SEED` try more.
fn config(cases: u32) -> Config {
    let usual = Config {
        failure_persistence: None,
        max_shrink_iters: 0,
        ..Config::default()
    };
    if std::env::var_os("PROPTEST_CASES").is_some() {
        usual
    } else {
        Config {
            cases,
            rng_seed: RngSeed::Fixed(1),
            ..usual
        }
    }
}

proptest! {
    #![proptest_config(config(12))]

    #[test]
    fn a_programs_output_gives_no_secret_away(lines in proptest::collection::vec(planted(), 4)) {
        let place = with_talker();
        let secrets: Vec<String> = lines.iter().flat_map(|planted| planted.secrets.clone()).collect();
        std::fs::write(place.path("said"), lines.iter().map(|planted| format!("{}\n", planted.line)).collect::<String>()).unwrap();
        let sent = |words: &str| {
            place.shell(&format!("LD_LIBRARY_PATH=$PWD cldoctor --no-hardware {words} -- ./talker <said")).stdout
        };
        let report = sent("report -o -");
        assert!(report.contains(lines[0].evidence) || lines[1..].iter().any(|other| report.contains(other.evidence)), "{report}");
        assert_clean(&report, &secrets);
        assert_clean(&unpacked(&sent("report --compact")), &secrets);
        for format in ["markdown", "junit"] {
            assert_clean(&sent(&format!("run --format {format}")), &secrets);
        }
    }
}

proptest! {
    #![proptest_config(config(48))]

    #[test]
    fn a_reply_to_a_paste_gives_no_secret_away(planted in planted()) {
        let place = Place::empty();
        std::fs::write(place.path("paste"), &planted.line).unwrap();
        for words in ["log --format markdown", "log --format junit", "log --mask", "triage --format json", "triage -v"] {
            let ran = place.shell(&format!("cldoctor {words} paste"));
            assert!(ran.status != Some(2) && !ran.stdout.is_empty(), "{}", ran.stderr);
            assert_clean(&ran.stdout, &planted.secrets);
        }
    }
}

#[test]
fn a_plain_word_is_dropped_where_it_is_a_value_or_stands_apart_from_the_message() {
    let place = Place::empty();
    let line = "start the video for zq81x: clFinish failed: -5 --token table pin=4821 password: window then the queue";
    let reply = place
        .shell(&format!("echo '{line}' | cldoctor log - --format markdown"))
        .exits(1)
        .stdout;
    assert!(reply.contains("clFinish failed: -5"), "{reply}");
    assert!(
        ["video", "table", "4821", "window", "queue"]
            .iter()
            .all(|word| !reply.contains(word)),
        "{reply}"
    );
    let whole = place
        .shell(&format!(
            "echo '{line}' | cldoctor log - --format markdown --no-mask"
        ))
        .exits(1)
        .stdout;
    assert!(whole.contains(line), "{whole}");
}

#[test]
fn a_report_keeps_the_plain_words_of_an_unknown_line_and_no_name_of_the_users() {
    let place = with_talker();
    let line = "OpenCL target is not supported on 'video' with size=64 at /usr/share, so 1234 jobs run on the CPU";
    let script = format!(
        "mkdir -p /tmp/zebrafish-$$; trap 'rm -r /tmp/zebrafish-$$' EXIT; cp talker /tmp/zebrafish-$$/quokka
        export LD_LIBRARY_PATH=$PWD POCL_EXTRA_BUILD_FLAGS='-DLICENSE_KEY=wombat -DPIN=4821'
        for words in 'report -o -' 'run --format markdown' 'run --format junit'; do
            echo \"{line}\" | cldoctor --no-hardware $words -- /tmp/zebrafish-$$/quokka
        done"
    );
    let sent = place.shell(&script).exits(0).stdout;
    assert!(
        sent.contains(
            "OpenCL target is not supported on '<...>' with size=<...> at <...>, so <...> jobs run on the CPU"
        ),
        "{sent}"
    );
    assert!(
        ["zebrafish", "quokka", "wombat", "=4821"]
            .iter()
            .all(|word| !sent.contains(word)),
        "{sent}"
    );
}
