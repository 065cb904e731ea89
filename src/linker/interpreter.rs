//! Finding out which linker a target uses, without running anything. The target may be of another
//! architecture, or not to be trusted.

use super::{Libc, LinkerFacts};
use crate::elf::{ARCHITECTURES, Abi, Summary};
use crate::path;
use crate::target::Target;

const PROGRAMS: [&str; 6] = [
    "/usr/bin/env",
    "/bin/sh",
    "/bin/busybox",
    "/sbin/init",
    "/system/bin/sh",
    "/usr/bin/clinfo",
];
const ANDROID_SIGNS: [&str; 6] = [
    "/system/build.prop",
    "/system/lib64",
    "/system/vendor",
    "/vendor/build.prop",
    "/vendor/lib64",
    "/system/lib/libc.so",
];

fn facts(libc: Libc, abi: Abi, interpreter: Option<&str>) -> LinkerFacts {
    let interpreter = interpreter.map(str::to_owned);
    LinkerFacts {
        libc,
        abi,
        interpreter,
        version: None,
        default_directories: Vec::new(),
        path_file: None,
    }
}

fn named(interpreter: &str, abi: Abi) -> LinkerFacts {
    let libc = match path::name(interpreter) {
        "linker" | "linker64" => Libc::Bionic,
        name if name.starts_with("ld-musl-") => Libc::Musl,
        _ => Libc::Glibc,
    };
    facts(libc, abi, Some(interpreter))
}

/// The linkers that are installed, for a system with no program to ask.
fn installed(target: &Target) -> impl Iterator<Item = LinkerFacts> {
    let usual = ARCHITECTURES.iter().map(|known| known.interpreter);
    let others = [
        "/lib/ld-musl-*.so.1",
        "/lib/ld-linux*.so.*",
        "/system/bin/linker64",
        "/system/bin/linker",
    ];
    let paths = usual.chain(others).flat_map(|pattern| target.glob(pattern));
    paths.filter_map(|path| Some(named(&path, target.summary(&path).ok()?.abi)))
}

/// A partial tree has no linker at all. Its libraries still show what it was built for.
fn assumed(target: &Target, abi: Option<Abi>) -> LinkerFacts {
    let is_android = ANDROID_SIGNS.iter().any(|sign| target.exists(sign));
    let android = [
        "/system/lib64",
        "/vendor/lib64",
        "/system/vendor/lib64",
        "/system/lib",
        "/vendor/lib",
    ];
    let directories = android.into_iter().chain([
        "/usr/lib/*-linux-*",
        "/lib/*-linux-*",
        "/usr/lib64",
        "/usr/lib",
        "/lib",
    ]);
    let mut libraries = directories.flat_map(|directory| {
        target
            .glob(&format!("{directory}/lib*.so*"))
            .into_iter()
            .take(8)
    });
    let sample = libraries.find_map(|path| target.summary(&path).ok());
    let libc = if is_android {
        Libc::Bionic
    } else {
        Libc::Glibc
    };
    facts(
        libc,
        abi.or(sample.map(|sample| sample.abi))
            .unwrap_or_else(Abi::native),
        None,
    )
}

fn linker_of_program(target: &Target, path: &str) -> Option<LinkerFacts> {
    let program = target.summary(path).ok()?;
    Some(named(program.interpreter.as_ref()?, program.abi))
}

/// `hint` is the architecture to assume if the target shows none.
pub fn of_system(target: &Target, hint: Option<Abi>) -> LinkerFacts {
    PROGRAMS
        .iter()
        .find_map(|path| linker_of_program(target, path))
        .or_else(|| installed(target).next())
        .unwrap_or_else(|| assumed(target, hint))
}

pub fn for_abi(target: &Target, abi: Abi) -> LinkerFacts {
    let system = of_system(target, Some(abi));
    if system.abi.is_compatible(abi) {
        return system;
    }
    installed(target)
        .find(|linker| linker.abi.is_compatible(abi))
        .unwrap_or(facts(system.libc, abi, None))
}

/// A library for an architecture that has no linker here is judged by the system's own.
pub fn for_file(target: &Target, file: &Summary) -> LinkerFacts {
    match &file.interpreter {
        Some(interpreter) if file.is_program => named(interpreter, file.abi),
        _ => Some(for_abi(target, file.abi))
            .filter(|linker| linker.interpreter.is_some())
            .unwrap_or_else(|| of_system(target, Some(file.abi))),
    }
}
