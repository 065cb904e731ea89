//! What a command printed, and cldoctor's answers in it.

use std::process::{Command, Stdio};

use serde_json::Value;

#[derive(Debug)]
pub struct Ran {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        let output = command
            .stdin(Stdio::null())
            .output()
            .unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self {
            status: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }

    #[track_caller]
    pub fn succeeded(self) -> String {
        assert_eq!(self.status, Some(0), "{}\n{}", self.stdout, self.stderr);
        self.stdout
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|error| panic!("not JSON ({error}): {self:?}"))
    }
}

/// The ids of the errors and warnings, in order.
pub fn faults(diagnosis: &Value) -> Vec<&str> {
    let findings = diagnosis["findings"].as_array().unwrap().iter();
    findings
        .filter(|finding| finding["severity"] != "note")
        .map(|finding| finding["id"].as_str().unwrap())
        .collect()
}

#[track_caller]
pub fn assert_faults(diagnosis: &Value, expected: &[&str]) {
    assert_eq!(faults(diagnosis), expected, "{diagnosis:#}");
}

#[track_caller]
pub fn assert_healthy(diagnosis: &Value) {
    assert_faults(diagnosis, &[]);
    assert_eq!(diagnosis["verdict"], "working", "{diagnosis:#}");
}

/// The steps at `place` of each finding's alternative number `choice`.
pub fn steps(diagnosis: &Value, choice: usize, place: &str) -> Vec<String> {
    let findings = diagnosis["findings"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|finding| finding["severity"] != "note");
    let steps = findings
        .filter_map(|finding| finding["fixes"][choice]["steps"].as_array())
        .flatten();
    steps
        .filter(|step| step["where"] == place)
        .map(|step| step["text"].as_str().unwrap().to_owned())
        .collect()
}
