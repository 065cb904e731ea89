//! However a paste was mangled on its way, the result is the same; whatever it holds, nothing
//! panics.

use std::io::Read;

use cldoctor::log::{MARGIN_BYTES, PAGE_BYTES};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::cases::CASES;
use super::{RULES, advice, diagnose, fixture, outline};

fn each_line(text: &str, change: impl Fn(&str) -> String) -> String {
    text.lines().map(|line| change(line) + "\n").collect()
}

fn hard_wrapped(text: &str, width: usize) -> String {
    // One cut line alone looks like a line that happens to have this length.
    let text = &format!(
        "{}\n{text}",
        "Hello, this is what I get. ".repeat(9).replace(' ', "_")
    );
    each_line(text, |line| {
        line.as_bytes()
            .chunks(width)
            .map(String::from_utf8_lossy)
            .collect::<Vec<_>>()
            .join("\n")
    })
}

fn word_wrapped(text: &str, width: usize) -> String {
    let options = textwrap::Options::new(width)
        .word_splitter(textwrap::WordSplitter::NoHyphenation)
        .break_words(false);
    each_line(text, |line| textwrap::fill(line, &options))
}

fn forms(text: &str) -> Vec<(String, Vec<u8>)> {
    let escaped = text
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;");
    let mut forms: Vec<(String, String)> = [
        ("CRLF", text.replace('\n', "\r\n")),
        ("CR", text.replace('\n', "\r")),
        ("byte order mark", format!("\u{feff}{text}")),
        ("blank lines", text.replace('\n', "\n\n")),
        (
            "collapsed",
            each_line(text, |line| {
                line.split_whitespace().collect::<Vec<_>>().join(" ")
            }),
        ),
        ("non-breaking spaces", text.replace(' ', "\u{a0}")),
        (
            "colour",
            each_line(text, |line| {
                format!(
                    "\x1b[1;31m{}\x1b[0m\x1b[K",
                    line.replace("lib", "\x1b[01mlib\x1b[m")
                )
            }),
        ),
        (
            "typographic",
            text.replace('"', "\u{201d}")
                .replace('\'', "\u{2019}")
                .replace("...", "\u{2026}"),
        ),
        (
            "HTML",
            each_line(&escaped, |line| {
                format!(
                    "<span class=\"l\">{}</span><br>",
                    line.replace("  ", " &nbsp;")
                )
            }),
        ),
        ("table", each_line(text, |line| format!("| {line} |"))),
        (
            "Docker's log",
            each_line(text, |line| {
                serde_json::json!({"log": format!("{line}\n")}).to_string()
            }),
        ),
        (
            "journald's JSON",
            each_line(text, |line| {
                serde_json::json!({"MESSAGE": line}).to_string()
            }),
        ),
        (
            "fenced",
            format!("Hello,\n\n```console\n{text}```\nAny idea?"),
        ),
        (
            "wrapped and quoted",
            each_line(&hard_wrapped(text, 72), |line| format!("> {line}")),
        ),
    ]
    .map(|(name, text)| (name.to_owned(), text))
    .into();
    for prefix in [
        "> > ",
        "[  812.004211] ",
        "Jan  4 08:15:02 board app[311]: ",
        "2025-01-04T08:15:02.1234567Z ",
        "[2025-01-04 08:15:02] ",
        "01-04 08:15:02.118  4021  4021 E linker  : ",
        "[Sat Dec 26 06:30:01.123 2026] ",
        "[   12.500000] board app[311]: ",
        "Sat 2026-12-26 06:30:01 UTC board app[311]: ",
        "2026-12-26T06:30:01.1Z stdout F ",
        "build\tRun tests\t2026-12-26T06:30:01.1Z ",
        "[pod/app-7d/app] ",
        " => => # ",
        "0.301 ",
        "#7 0.412 ",
        "app-1  | ",
    ] {
        forms.push((
            prefix.to_owned(),
            each_line(text, |line| format!("{prefix}{line}")),
        ));
        forms.push((
            format!("{prefix}wrapped"),
            each_line(&word_wrapped(text, 60), |line| format!("{prefix}{line}")),
        ));
    }
    for width in [40, 50, 60, 64, 72, 80, 100] {
        forms.push((format!("cut at {width}"), hard_wrapped(text, width)));
        forms.push((format!("filled to {width}"), word_wrapped(text, width)));
    }
    let wide = |text: &str, unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect();
    let encodings = [
        (
            "UTF-16LE".to_owned(),
            wide(&format!("\u{feff}{text}"), u16::to_le_bytes),
        ),
        (
            "UTF-16BE without a mark".to_owned(),
            wide(text, u16::to_be_bytes),
        ),
    ];
    forms
        .into_iter()
        .map(|(name, text)| (name, text.into_bytes()))
        .chain(encodings)
        .collect()
}

fn meaning(paste: impl AsRef<[u8]>) -> (Vec<String>, Vec<String>, String) {
    meaning_of(diagnose(paste))
}

fn meaning_of(diagnosis: cldoctor::finding::Diagnosis) -> (Vec<String>, Vec<String>, String) {
    (
        outline(&diagnosis),
        diagnosis
            .findings
            .iter()
            .map(|finding| finding.summary.clone())
            .collect(),
        advice(&diagnosis),
    )
}

#[test]
fn a_saved_mail_means_the_same_as_its_text() {
    for (name, ..) in CASES {
        let text = fixture(name);
        let body = text.replace('=', "=3D").replace("li", "l=\ni");
        let mail = format!("Content-Transfer-Encoding: quoted-printable\n\n{body}");
        let ticket = cldoctor::ticket::read(&mut mail.as_bytes(), &RULES).unwrap();
        assert_eq!(
            meaning_of(ticket.diagnose(&RULES, &Default::default()).unwrap()),
            meaning(&text),
            "{name}"
        );
    }
}

#[test]
fn every_form_of_a_paste_means_the_same() {
    let mut differences = Vec::new();
    for (name, ..) in CASES {
        let text = fixture(name);
        let expected = meaning(&text);
        for (form, paste) in forms(&text) {
            let found = meaning(paste);
            differences
                .extend((found != expected).then(|| format!("{name}, {form}: {:?}", found.1)));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
fn a_message_is_found_wherever_a_page_ends() {
    let text = fixture("vivante-ldd");
    let expected = meaning(&text);
    // A page is turned after PAGE_BYTES, and its last MARGIN_BYTES are read with the next.
    let edges = [PAGE_BYTES - MARGIN_BYTES, PAGE_BYTES];
    let across = edges
        .into_iter()
        .flat_map(|edge| (edge - text.len()..edge + 100).step_by(97));
    for padding in across.chain([2 * PAGE_BYTES + 7]) {
        let filler = "x".repeat(99) + "\n";
        let paste = filler.repeat(padding / 99)
            + &"y".repeat(padding % 99)
            + "\n"
            + &text
            + &filler.repeat(100);
        assert_eq!(meaning(paste), expected, "{padding}");
    }
}

#[test]
fn an_endless_line_is_read_to_its_end() {
    let mut paste = std::io::repeat(b'a')
        .take(3 << 20)
        .chain(&b" clGetPlatformIDs (-1001)"[..]);
    assert_eq!(
        outline(&cldoctor::diagnose::paste::diagnose(
            cldoctor::log::read(&mut paste, &RULES).unwrap(),
            &[]
        )),
        ["error no-platforms"]
    );
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 96, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn spliced_pastes_and_junk_give_inert_findings(
        pieces in prop::collection::vec((0..CASES.len(), any::<prop::sample::Index>(), 0..200_usize, prop::collection::vec(any::<u8>(), 0..4)), 0..60),
    ) {
        let mut paste = Vec::new();
        for (case, start, length, junk) in pieces {
            let text = fixture(CASES[case].0).into_bytes();
            paste.extend(text.iter().skip(start.index(text.len())).take(length).chain(&junk));
        }
        let diagnosis = diagnose(paste);
        let quotes = diagnosis.findings.iter().flat_map(|finding| &finding.evidence).map(|evidence| evidence.text.as_str());
        let shown = quotes.collect::<String>() + &advice(&diagnosis);
        prop_assert!(shown.chars().all(|character| character == '\n' || !cldoctor::text::is_hazard(character)));
    }
}
