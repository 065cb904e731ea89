//! Tests on a booted arm64 Debian, with a real kernel module, udev, systemd, cgroup v2, Docker and
//! Podman. `tests/board/run` builds the board. In each test the program `judge` says whether OpenCL
//! works.

#[path = "../system/answers.rs"]
mod answers;
mod arm;
#[path = "../cli/call_cases.rs"]
mod call_cases;
mod docker;
mod kernel;
mod machine;
mod podman;
mod services;
