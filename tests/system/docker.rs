//! Containers that remove themselves, and the drivers that tests put into them.

use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::Value;
use tempfile::TempDir;

pub use crate::answers::{assert_faults, assert_healthy, faults, steps};
use crate::support::{CLDOCTOR, Ran, shell};

pub const POCL: &str = "cldoctor-test-amd64";
pub const LIBS: &str = "/usr/lib/x86_64-linux-gnu";

pub fn unique_name() -> String {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    format!(
        "cldoctor-test-{}-{}",
        std::process::id(),
        COUNT.fetch_add(1, Ordering::Relaxed)
    )
}

/// Runs a command when it is dropped, also after a failed assertion.
pub struct Cleanup(pub String);

impl Drop for Cleanup {
    fn drop(&mut self) {
        shell(&self.0);
    }
}

/// A directory that any user can read.
pub fn scratch() -> TempDir {
    let directory = tempfile::Builder::new()
        .prefix("cldoctor-test-")
        .tempdir_in("/var/tmp")
        .unwrap();
    shell(&format!("chmod 755 {}", directory.path().display())).succeeded();
    directory
}

pub fn compile(source: &str, output: &str, flags: &str) {
    shell(&format!(
        "cc -w -shared -fPIC -Wl,-Bsymbolic {}/fixtures/drivers/{source} -o {output} {flags}",
        env!("CARGO_MANIFEST_DIR")
    ))
    .succeeded();
}

/// A directory with the program `judge`, which runs a kernel.
pub fn with_judge() -> TempDir {
    let (directory, tree) = (scratch(), crate::support::tree("amd64"));
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/drivers/judge.c");
    shell(&format!(
        "cc {source} {tree}{LIBS}/libOpenCL.so.1 -o {}/judge",
        directory.path().display()
    ))
    .succeeded();
    directory
}

pub struct Container {
    pub name: String,
    _removal: Cleanup,
}

impl Container {
    /// `arguments` are those of `docker run`, from the flags to the command, and go through a
    /// shell.
    pub fn run(engine: &str, arguments: &str) -> Self {
        let name = unique_name();
        let container = Self {
            _removal: Cleanup(format!(
                "{engine} kill {name} || true; {engine} rm -f {name}"
            )),
            name,
        };
        shell(&format!(
            "{engine} run -d --name {} --network host -v {CLDOCTOR}:/usr/local/bin/cldoctor:ro {arguments}",
            container.name
        ))
        .succeeded();
        container
    }

    pub fn start(image: &str, flags: &str) -> Self {
        Self::run("docker", &format!("{flags} {image} sleep infinity"))
    }

    pub fn exec(&self, script: &str) -> Ran {
        Ran::of(Command::new("docker").args(["exec", &self.name, "sh", "-ec", script]))
    }

    /// `prefix` may set variables, or change the user.
    pub fn diagnose(&self, prefix: &str) -> Value {
        self.exec(&format!("{prefix} cldoctor --format json"))
            .json()
    }

    /// The second opinion: clinfo exits 0 even with no platform.
    pub fn lists_a_device(&self, prefix: &str) -> bool {
        self.exec(&format!("{prefix} timeout 10 clinfo -l"))
            .stdout
            .contains("Device #0")
    }

    /// Runs the script twice, as it promises to allow, and expects a healthy system.
    #[track_caller]
    pub fn cure(&self, prefix: &str) {
        self.exec(&format!(
            "{prefix} cldoctor fix --timeout 2 >/tmp/fix.sh; sh </tmp/fix.sh; sh </tmp/fix.sh"
        ))
        .succeeded();
        assert!(self.lists_a_device(prefix));
        assert_healthy(&self.diagnose(prefix));
    }
}

/// PoCL, with a directory of this machine at `/mnt`.
pub struct System {
    pub container: Container,
    pub files: TempDir,
}

impl System {
    pub fn start(flags: &str) -> Self {
        Self::with(with_judge(), flags)
    }

    pub fn with(files: TempDir, flags: &str) -> Self {
        Self {
            container: Container::start(
                POCL,
                &format!("-v {}:/mnt:ro {flags}", files.path().display()),
            ),
            files,
        }
    }

    pub fn run(&self, script: &str) -> String {
        self.container.exec(script).succeeded()
    }

    pub fn compile(&self, source: &str, name: &str, flags: &str) {
        compile(
            source,
            &format!("{}/{name}", self.files.path().display()),
            flags,
        );
    }

    pub fn works(&self, prefix: &str) -> bool {
        self.container
            .exec(&format!(
                "export POCL_CACHE_DIR=/tmp/cache-$$; {prefix} /mnt/judge"
            ))
            .status
            == Some(0)
    }

    /// The diagnosis of a system on which the judge fails.
    #[track_caller]
    pub fn fails(&self, prefix: &str, expected: &[&str]) -> Value {
        assert!(!self.works(prefix), "OpenCL survives: {prefix}");
        let diagnosis = self.container.diagnose(prefix);
        assert_faults(&diagnosis, expected);
        diagnosis
    }
}
