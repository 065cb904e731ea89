//! Tests against the real thing. `tests/system/run` installs what they need, and runs them as root.

mod devices;
mod docker;
mod loaders;
mod logs;
mod repairs;
mod support;
