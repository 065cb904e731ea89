//! The inside of the `cldoctor` command. It is a library only so that tests can reach it: no Rust
//! API is promised.

pub mod advice;
pub mod api;
pub mod audit;
pub mod build_log;
pub mod catalog;
pub mod checks;
pub mod cli;
pub mod commands;
pub mod diagnose;
pub mod elf;
pub mod enter;
pub mod facts;
pub mod finding;
pub mod fit;
pub mod gather;
pub mod investigate;
pub mod linker;
pub mod log;
pub mod output;
pub mod packages;
pub mod path;
pub mod probe;
pub mod problems;
pub mod program;
pub mod releases;
pub mod report;
pub mod rules;
pub mod target;
pub mod text;
pub mod ticket;
pub mod trace;
pub mod tree;

const VERSION: &str = env!("CARGO_PKG_VERSION");
