//! The static files of `packaging/build`, with real GPU drivers and on other systems than this one.
//! `tests/drivers/run` builds what they need. No kernel is computed on a GPU here.

#[path = "../system/answers.rs"]
mod answers;
mod anywhere;
mod board;
mod gpus;

use std::process::Command;

use answers::Ran;

fn built(architecture: &str) -> String {
    let directory = std::env::var("CLDOCTOR_DIST").expect("run tests/drivers/run");
    let file = std::fs::canonicalize(format!("{directory}/cldoctor-{architecture}")).unwrap();
    file.display().to_string()
}

fn tree(name: &str) -> String {
    let trees = std::env::var("CLDOCTOR_TREES").unwrap_or("/var/tmp/cldoctor-trees".to_owned());
    format!("{trees}/{name}")
}

fn shell(script: &str) -> Ran {
    Ran::of(Command::new("sh").args(["-ec", script]))
}
