//! Tests against the real thing. `tests/system/run` installs what they need, and runs them as root.

mod answers;
mod board;
mod cross_build;
mod devices;
mod disks;
mod docker;
mod enter;
mod linker_layouts;
mod linker_support;
mod linker_trees;
mod loaders;
mod logs;
mod mixed;
mod programs;
mod removals;
mod repairs;
mod script;
mod support;
mod vendors;
mod watching;
mod workload;
