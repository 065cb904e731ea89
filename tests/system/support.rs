//! Running commands on this machine.

use std::path::PathBuf;
use std::process::Command;

pub use crate::answers::Ran;

pub const CLDOCTOR: &str = env!("CARGO_BIN_EXE_cldoctor");

/// A tree that `prepare` built, such as `amd64` or `wheels`. Tests must not change it.
pub fn tree(name: &str) -> String {
    let tree = PathBuf::from(
        std::env::var("CLDOCTOR_TREES").unwrap_or("/var/tmp/cldoctor-trees".to_owned()),
    )
    .join(name);
    assert!(
        tree.is_dir(),
        "{} is missing; run tests/system/run",
        tree.display()
    );
    tree.to_str().unwrap().to_owned()
}

/// Runs a script on this machine, with the binary under test as `cldoctor`.
pub fn shell(script: &str) -> Ran {
    let directory = PathBuf::from(CLDOCTOR)
        .parent()
        .unwrap()
        .display()
        .to_string();
    Ran::of(Command::new("sh").args(["-ec", script]).env(
        "PATH",
        format!("{directory}:{}", std::env::var("PATH").unwrap()),
    ))
}
