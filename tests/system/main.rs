//! Tests against the real thing. `tests/system/run` installs what they need, and runs them as root.

mod answers;
mod before_boot;
mod board;
mod compose;
mod cross_build;
mod devices;
mod disk_images;
mod disks;
mod docker;
mod enter;
mod fleet;
mod gate;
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
