//! The inside of the `cldoctor` command. It is a library only so that tests can reach it: no Rust API is promised.

pub mod linker;
pub mod path;
pub mod target;
pub mod text;
