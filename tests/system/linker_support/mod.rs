//! Asking a real linker and cldoctor the same question about one root.

pub mod elf;

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{CLDOCTOR, Ran, tree};

pub type Variables = [(&'static str, String)];

#[derive(Clone, Copy)]
pub struct Machine {
    pub triplet: &'static str,
    pub interpreter: &'static str,
    /// qemu's names for the architecture and for a plain processor, which is what cldoctor assumes
    /// of a root.
    emulator: Option<(&'static str, &'static str)>,
}

const fn emulated(
    triplet: &'static str,
    interpreter: &'static str,
    qemu: (&'static str, &'static str),
) -> Machine {
    Machine {
        triplet,
        interpreter,
        emulator: Some(qemu),
    }
}

pub const AMD64: Machine = Machine {
    triplet: "x86_64-linux-gnu",
    interpreter: "/lib64/ld-linux-x86-64.so.2",
    emulator: None,
};
pub const MUSL: Machine = Machine {
    triplet: "x86_64-linux-musl",
    interpreter: "/lib/ld-musl-x86_64.so.1",
    emulator: None,
};
pub const ARM64: Machine = emulated(
    "aarch64-linux-gnu",
    "/lib/ld-linux-aarch64.so.1",
    ("aarch64", "cortex-a53"),
);
pub const ARMHF: Machine = emulated(
    "arm-linux-gnueabihf",
    "/lib/ld-linux-armhf.so.3",
    ("arm", "cortex-a15"),
);
pub const RISCV64: Machine = emulated(
    "riscv64-linux-gnu",
    "/lib/ld-linux-riscv64-lp64d.so.1",
    ("riscv64", "rv64"),
);
pub const S390X: Machine = emulated("s390x-linux-gnu", "/lib/ld64.so.1", ("s390x", "qemu"));

/// A root of the test's own. It lies beside the trees, so that it can hold hard links to their
/// files.
pub struct Root {
    directory: TempDir,
    pub machine: Machine,
}

impl Root {
    fn bare(machine: Machine) -> Self {
        Self {
            directory: tempfile::Builder::new()
                .prefix("root-")
                .tempdir_in(tree("."))
                .unwrap(),
            machine,
        }
    }

    /// Holds only the emulator, if the machine needs one.
    pub fn empty(machine: Machine) -> Self {
        let root = Self::bare(machine);
        if let Some((architecture, _)) = machine.emulator {
            let emulator = format!("/usr/bin/qemu-{architecture}-static");
            Ran::of(Command::new("cp").arg(emulator).arg(root.at("/qemu"))).succeeded();
        }
        root
    }

    /// The files are shared with `original`: they may be replaced, but not written to.
    pub fn with_files_of(self, original: impl AsRef<Path>) -> Self {
        Ran::of(
            Command::new("cp")
                .arg("-al")
                .arg(original.as_ref().join("."))
                .arg(self.path()),
        )
        .succeeded();
        self
    }

    pub fn duplicate(&self) -> Self {
        Self::bare(self.machine).with_files_of(self.path())
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }

    pub fn at(&self, path: &str) -> PathBuf {
        self.path().join(path.trim_start_matches('/'))
    }

    /// Makes room for a new file.
    pub fn vacate(&self, path: &str) -> PathBuf {
        let file = self.at(path);
        std::fs::create_dir_all(file.parent().unwrap()).unwrap();
        let _ = std::fs::remove_file(&file).or_else(|_| std::fs::remove_dir_all(&file));
        file
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.vacate(path), content).unwrap();
    }

    pub fn symlink(&self, path: &str, to: &str) {
        std::os::unix::fs::symlink(to, self.vacate(path)).unwrap();
    }

    /// Runs a program of the root, inside it.
    pub fn run(&self, words: &[&str], variables: &Variables) -> Ran {
        let emulator = self
            .machine
            .emulator
            .map_or(Vec::new(), |(_, cpu)| vec!["/qemu", "-cpu", cpu]);
        let words = [&emulator, words].concat();
        let mut command = Command::new(words[0]);
        command
            .args(&words[1..])
            .env_clear()
            .envs(variables.iter().cloned())
            .current_dir(self.path());
        // SAFETY: the closure makes one system call, and neither allocates nor locks.
        unsafe { command.pre_exec(|| Ok(nix::unistd::chroot(c".")?)) };
        Ran::of(&mut command)
    }

    pub fn deps(&self, arguments: &[&str], variables: &Variables) -> Value {
        let mut command = Command::new(CLDOCTOR);
        command
            .args(["deps", "--format", "json", "--root"])
            .arg(self.path())
            .args(arguments);
        command.args(
            variables
                .iter()
                .map(|(name, value)| format!("--env={name}={value}")),
        );
        let ran = Ran::of(&mut command);
        let answer = ran.json();
        assert_eq!(
            ran.status,
            Some(i32::from(answer["loads"] != true)),
            "{ran:?}"
        );
        answer
    }
}

/// The files of an answer from `deps`, in load order.
pub fn paths(answer: &Value) -> Vec<String> {
    let libraries = answer["libraries"].as_array().unwrap();
    libraries
        .iter()
        .filter_map(|library| library["path"].as_str())
        .map(absolute)
        .collect()
}

/// Linkers leave a path relative to the working directory, which here is the root.
pub fn absolute(path: &str) -> String {
    path.split('/')
        .filter(|part| !["", "."].contains(part))
        .flat_map(|part| ["/", part])
        .collect()
}
