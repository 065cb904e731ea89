//! Embeds every file of `rules/`, so that a new vendor needs no Rust.

use std::path::PathBuf;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=rules");
    // With the unwinder linked in, the program starts on a system that has lost libgcc_s.
    let variable = |name: &str| env::var(name).unwrap_or_default();
    if variable("TARGET") == variable("HOST")
        && variable("TARGET").ends_with("-linux-gnu")
        && variable("RUSTC_LINKER").is_empty()
    {
        println!("cargo::rustc-link-lib=static:-bundle=gcc_eh");
    }
    let mut names = Vec::new();
    for entry in fs::read_dir("rules")? {
        names.extend(
            entry?
                .file_name()
                .into_string()
                .ok()
                .filter(|name| name.ends_with(".toml")),
        );
    }
    names.sort();
    let entry = |name: &String| {
        format!(
            "({name:?}, include_str!(concat!(env!(\"CARGO_MANIFEST_DIR\"), \"/rules/\", {name:?}))),"
        )
    };
    let list = format!("&[{}]", names.iter().map(entry).collect::<String>());
    let output =
        env::var_os("OUT_DIR").ok_or_else(|| io::Error::other("cargo did not set OUT_DIR"))?;
    fs::write(PathBuf::from(output).join("rules.rs"), list)
}
