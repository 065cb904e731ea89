//! The setting of a stopped process: its program, variables, user and limits. Once a process has
//! changed its user, much of its `/proc` is closed even to its tracer, so what can be is read from
//! its memory.

use std::os::unix::fs::MetadataExt;

use nix::unistd::Pid;

use crate::probe::tracer::registers::Registers;
use crate::probe::tracer::{calls, memory};
use crate::target::user::Credentials;
use crate::target::{Environment, Target, mapped_files};
use crate::{elf, path, text};

const MAX_STACK_WORDS: usize = 1 << 20;
const MAX_VARIABLES: usize = 4096;
/// The auxiliary vector's entry for the path that was run.
const AT_EXECFN: usize = 31;
const ENVIRON: &str = "environ";

#[derive(Clone, Default)]
pub struct Setting {
    pub environment: Environment,
    pub user: Option<Credentials>,
    pub directory: Option<String>,
    /// As `/proc` lists them.
    pub limits: String,
    /// It sees other files than cldoctor does, as in a chroot.
    pub has_own_root: bool,
}

pub fn process_file(pid: Pid, name: &str) -> String {
    text::from_bytes(&std::fs::read(format!("/proc/{pid}/{name}")).unwrap_or_default())
}

/// `addresses` ends at the first zero.
fn variables(pid: Pid, addresses: impl Iterator<Item = usize>) -> Environment {
    let addresses = Vec::from_iter(addresses.take_while(|address| *address != 0));
    let pairs = addresses
        .into_iter()
        .take(MAX_VARIABLES)
        .map(|address| memory::string(pid, address));
    pairs
        .filter_map(|pair| {
            pair.split_once('=')
                .map(|(name, value)| (name.to_owned(), value.to_owned()))
        })
        .collect()
}

/// The program and the variables of a process that has just begun to run one. Nothing for another
/// architecture's.
pub fn at_start(pid: Pid) -> Option<(String, Environment)> {
    let mut stack = memory::words(pid, Registers::read(pid)?.stack()).take(MAX_STACK_WORDS);
    let arguments = stack.next()?;
    stack.nth(arguments)?;
    let environment = variables(pid, stack.by_ref());
    let program = calls::proc_link(pid, "exe").or_else(|| {
        let mut entries =
            std::iter::from_fn(|| stack.next().zip(stack.next())).take_while(|(key, _)| *key != 0);
        Some(memory::string(
            pid,
            entries.find(|(key, _)| *key == AT_EXECFN)?.1,
        ))
    });
    Some((program?, environment))
}

fn is_libc(file: &str) -> bool {
    ["libc.so", "libc-2.", "ld-musl"]
        .iter()
        .any(|name| path::name(file).starts_with(name))
}

/// What the program has set itself shows only in the C library's `environ`. A program may hold that
/// symbol too.
fn present_variables(host: &Target, pid: Pid, program: &str) -> Option<Environment> {
    let mut files = mapped_files(&process_file(pid, "maps"));
    files.retain(|(file, _)| file == program || is_libc(file));
    files.sort_by_key(|(file, _)| file != program);
    let address = files.iter().find_map(|(file, start)| {
        let object = host.object(file).ok()?;
        let hash = elf::name_hash(ENVIRON);
        let mut found = None;
        let mut note = |export: elf::Export| {
            found = found.or(if export.name == ENVIRON {
                Some(export.address)
            } else {
                None
            })
        };
        host.symbols(file, &object)
            .ok()?
            .exports(&|known| known == hash, &mut note)
            .ok()?;
        let first = object.layout.loads().next()?;
        start.checked_add(found?.checked_sub(first.p_vaddr.checked_sub(first.p_offset)?)?)
    })?;
    let list = memory::words(pid, usize::try_from(address).ok()?)
        .next()
        .filter(|list| *list != 0)?;
    Some(variables(pid, memory::words(pid, list).take(MAX_VARIABLES)))
}

/// C code splits a list in place, as Khronos loaders do with `OCL_ICD_FILENAMES`. Only its first
/// item is then left.
fn with_whole_lists(mut present: Environment, earlier: &Environment) -> Environment {
    for (name, value) in &mut present {
        if let Some(list) = earlier
            .get(name)
            .filter(|list| list.split(':').next() == Some(value))
        {
            value.clone_from(list);
        }
    }
    present
}

fn file_identity(path: &str) -> Option<(u64, u64)> {
    std::fs::metadata(path)
        .ok()
        .map(|meta| (meta.dev(), meta.ino()))
}

impl Setting {
    /// `earlier` stands in where the present variables cannot be read.
    pub fn read(host: &Target, pid: Pid, program: &str, earlier: &Environment) -> Self {
        Self {
            environment: present_variables(host, pid, program).map_or_else(
                || earlier.clone(),
                |setting| with_whole_lists(setting, earlier),
            ),
            user: Credentials::from_status(&process_file(pid, "status")),
            directory: calls::proc_link(pid, "cwd"),
            limits: process_file(pid, "limits"),
            has_own_root: file_identity(&format!("/proc/{pid}/root"))
                .is_some_and(|root| Some(root) != file_identity("/")),
        }
    }
}
