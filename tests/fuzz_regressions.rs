//! What the fuzz targets have found, each reduced to its cause.

#[path = "../fuzz/src/lib.rs"]
#[allow(dead_code, reason = "not every target has found something")]
mod targets;

use std::process::Command;

use cldoctor::facts::icd::{Flaw, Reading};
use serde_json::{Value, json};

fn report_of_an_empty_root() -> Value {
    let root = tempfile::tempdir().unwrap();
    std::fs::create_dir(root.path().join("etc")).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_cldoctor"));
    serde_json::from_slice(
        &command
            .args(["report", "-o", "-", "--root"])
            .arg(root.path())
            .output()
            .unwrap()
            .stdout,
    )
    .unwrap()
}

/// Judges and renders a report with some of its facts replaced.
fn judge_edited(edits: &[(&str, Value)]) {
    let mut report = report_of_an_empty_root();
    for (place, value) in edits {
        *report["facts"].pointer_mut(place).unwrap() = value.clone();
    }
    let bytes = serde_json::to_vec(&report).unwrap();
    assert!(cldoctor::report::parse(&bytes).unwrap().is_edited);
    targets::report(&bytes);
}

#[test]
fn a_nul_byte_after_the_line_of_an_icd_file_is_a_flaw() {
    let content = "libmali.so\n\0\0";
    targets::icd(content.as_bytes());
    assert_eq!(Reading::of(content, false).flaws, [Flaw::NulAfterLine]);
}

#[test]
fn a_report_may_hold_a_closure_with_no_library() {
    judge_edited(&[("/loader/closure/libraries", json!([]))]);
}
