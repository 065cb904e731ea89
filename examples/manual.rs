//! Writes the man pages and shell completions, as Debian lays them out below `/usr/share`.
//!
//! Usage: `cargo run --example manual -- DIRECTORY`

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap_complete::Shell;
use cldoctor::cli::documented;

const COMPLETIONS: [(Shell, &str, &str); 3] = [
    (Shell::Bash, "bash-completion/completions", "cldoctor"),
    (Shell::Zsh, "zsh/vendor-completions", "_cldoctor"),
    (Shell::Fish, "fish/vendor_completions.d", "cldoctor.fish"),
];

fn main() -> Result<()> {
    let share = PathBuf::from(
        std::env::args_os()
            .nth(1)
            .context("give the directory to write to")?,
    );
    let create = |name: &str| fs::create_dir_all(share.join(name)).map(|()| share.join(name));
    let pages = tempfile::tempdir()?;
    clap_mangen::generate_to(documented(), &pages)?;
    for page in fs::read_dir(&pages)? {
        let page = page?;
        // Without `.nf`, man would break the commands as it breaks prose.
        let text =
            fs::read_to_string(page.path())?.replace(".SH EXTRA\nExamples:", ".SH EXAMPLES\n.nf");
        fs::write(create("man/man1")?.join(page.file_name()), text)?;
    }
    for (shell, directory, name) in COMPLETIONS {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut documented(), "cldoctor", &mut script);
        fs::write(create(directory)?.join(name), script)?;
    }
    Ok(())
}
