//! The inside of the `cldoctor` command. It is a library only so that tests can reach it: no Rust API is promised.

pub mod checks;
pub mod facts;
pub mod finding;
pub mod linker;
pub mod path;
pub mod probe;
pub mod rules;
pub mod target;
pub mod text;
