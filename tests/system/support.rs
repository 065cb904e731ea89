//! Running commands, and reading cldoctor's answers.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::Value;

pub const CLDOCTOR: &str = env!("CARGO_BIN_EXE_cldoctor");

/// A tree that `prepare` built, such as `amd64` or `wheels`. Tests must not change it.
pub fn tree(name: &str) -> String {
    let tree =
        PathBuf::from(std::env::var("CLDOCTOR_TREES").unwrap_or("/var/tmp/cldoctor-trees".to_owned())).join(name);
    assert!(tree.is_dir(), "{} is missing; run tests/system/run", tree.display());
    tree.to_str().unwrap().to_owned()
}

#[derive(Debug)]
pub struct Ran {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        let output =
            command.stdin(Stdio::null()).output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self { status: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    #[track_caller]
    pub fn succeeded(self) -> String {
        assert_eq!(self.status, Some(0), "{}\n{}", self.stdout, self.stderr);
        self.stdout
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("not JSON ({error}): {self:?}"))
    }
}

/// Runs a script on this machine, with the binary under test as `cldoctor`.
pub fn shell(script: &str) -> Ran {
    let directory = PathBuf::from(CLDOCTOR).parent().unwrap().display().to_string();
    Ran::of(
        Command::new("sh").args(["-ec", script]).env("PATH", format!("{directory}:{}", std::env::var("PATH").unwrap())),
    )
}
