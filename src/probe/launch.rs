//! The ways to start the caller. A locked-down system refuses some of them, so each is tried.

use std::ffi::{CString, c_char};
use std::io::{self, PipeWriter};
use std::os::fd::RawFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};

use nix::errno::Errno;
use nix::libc;
use nix::sys::resource::{self, Resource};

use super::limits::Limit;
use super::{caller, processes};
use crate::elf::Abi;
use crate::linker::{Libc, LinkerFacts};
use crate::target::Environment;
use crate::text;

/// The first argument of the caller, by which cldoctor also knows that it is to play that part.
pub const CALLER_ARGUMENT: &str = "__probe";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Way {
    Memory,
    /// This needs `/proc`, and works where files in memory may not be executed.
    MemoryByLinker,
    /// In a new directory below this one.
    File(String),
    /// A dynamic cldoctor plays the part itself.
    Itself,
}

fn own_libc() -> Option<Libc> {
    if cfg!(target_feature = "crt-static") {
        None
    } else if cfg!(target_os = "android") {
        Some(Libc::Bionic)
    } else if cfg!(target_env = "musl") {
        Some(Libc::Musl)
    } else {
        Some(Libc::Glibc)
    }
}

/// Best first. `directories` can be written to, and are not `noexec`.
pub fn ways(linker: &LinkerFacts, directories: &[String]) -> Vec<Way> {
    let mut ways = Vec::new();
    if caller::elf::image(linker, 0).is_some() {
        ways.extend(directories.iter().cloned().map(Way::File));
        if ways.is_empty() {
            // Its failure will say what is wrong with it.
            ways.push(Way::File("/tmp".to_owned()));
        }
        // On Android, the directory of a program decides which libraries it may open.
        if linker.libc != Libc::Bionic {
            ways.splice(..0, [Way::Memory, Way::MemoryByLinker]);
        }
    }
    if own_libc() == Some(linker.libc) && Abi::native().is_compatible(linker.abi) {
        ways.push(Way::Itself);
    }
    ways
}

impl Way {
    pub fn failure(&self, error: &io::Error) -> String {
        let errno = error.raw_os_error().map(Errno::from_raw);
        let reason = errno.map_or(error.to_string(), |errno| errno.desc().to_owned());
        match (self, errno) {
            (Self::File(directory), Some(Errno::EROFS)) => format!("{directory} is read-only"),
            (Self::File(directory), Some(Errno::EACCES)) => {
                format!("{directory} is noexec, or closed to this user")
            }
            (Self::File(directory), _) if !Path::new(directory).exists() => {
                format!("{directory} does not exist")
            }
            (Self::File(directory), Some(_)) => format!("{directory} cannot be used ({reason})"),
            (Self::MemoryByLinker, _) if !Path::new("/proc/self").exists() => {
                "/proc is not mounted".to_owned()
            }
            (Self::Memory | Self::MemoryByLinker, Some(_)) => {
                format!("no program may run from memory ({reason})")
            }
            _ => reason,
        }
    }
}

/// A list of C strings, as `execve` takes it.
struct Strings {
    pointers: Vec<usize>,
    _owned: Vec<CString>,
}

fn c_string(text: &str) -> io::Result<CString> {
    Ok(CString::new(text::to_bytes(text))?)
}

impl Strings {
    fn new(texts: &[impl AsRef<str>]) -> io::Result<Self> {
        let owned = texts.iter().map(|text| c_string(text.as_ref()));
        let owned: Vec<CString> = owned.collect::<io::Result<_>>()?;
        let pointers = owned.iter().map(|text| text.as_ptr() as usize);
        Ok(Self {
            pointers: pointers.chain([0]).collect(),
            _owned: owned,
        })
    }

    fn as_ptr(&self) -> *const *const c_char {
        self.pointers.as_ptr().cast()
    }
}

/// All that the new process needs. It may not allocate before its `exec`.
struct Start {
    way: Way,
    image: Vec<u8>,
    /// What is executed, if that is not the file in memory.
    program: CString,
    arguments: Strings,
    variables: Strings,
    channel: RawFd,
    /// An open descriptor, whose number the file in memory takes.
    spare: RawFd,
    raised: Vec<Limit>,
}

impl Start {
    fn prepare(&self) -> nix::Result<()> {
        for limit in &self.raised {
            limit.raise();
        }
        // With no terminal, a user's driver cannot type into the shell of the root who asked for
        // that user.
        nix::unistd::setsid()?;
        let _ = resource::setrlimit(Resource::RLIMIT_CORE, 0, 0);
        // SAFETY: the strings outlive the calls, and the other arguments are integers.
        unsafe {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            // Short of memory, the kernel is to kill the probe, and nothing else on the board.
            let flags = libc::O_WRONLY | libc::O_CLOEXEC;
            let score = libc::open(c"/proc/self/oom_score_adj".as_ptr(), flags);
            libc::write(score, c"1000".as_ptr().cast(), 4);
            Errno::result(libc::fcntl(self.channel, libc::F_SETFD, 0)).map(drop)
        }
    }

    fn write_image(&self, file: RawFd) -> nix::Result<()> {
        // A low `ulimit -f` is for the driver to meet.
        let (soft, hard) = resource::getrlimit(Resource::RLIMIT_FSIZE)?;
        resource::setrlimit(Resource::RLIMIT_FSIZE, hard, hard)?;
        // SAFETY: the pointer and the length are those of one slice.
        let written = unsafe { libc::write(file, self.image.as_ptr().cast(), self.image.len()) };
        resource::setrlimit(Resource::RLIMIT_FSIZE, soft, hard)?;
        if Errno::result(written)? as usize == self.image.len() {
            Ok(())
        } else {
            Err(Errno::EFBIG)
        }
    }

    /// Returns only if it fails. The file is made here, since a seccomp filter may kill a process
    /// for `memfd_create`.
    fn execute(&self) -> nix::Result<()> {
        self.prepare()?;
        let arguments = self.arguments.as_ptr();
        let variables = self.variables.as_ptr();
        // SAFETY: each string and list ends with a null, and outlives the calls. Nothing in this
        // process uses the spare descriptor. An old C library has no wrappers for the two raw calls.
        unsafe {
            match self.way {
                Way::Memory | Way::MemoryByLinker => {
                    let file = libc::syscall(libc::SYS_memfd_create, c"cldoctor".as_ptr(), 0);
                    let file = Errno::result(file)? as RawFd;
                    self.write_image(file)?;
                    Errno::result(libc::dup2(file, self.spare))?;
                    libc::close(file);
                }
                Way::File(_) => {
                    let flags = libc::O_WRONLY | libc::O_CREAT | libc::O_EXCL;
                    let file = Errno::result(libc::open(self.program.as_ptr(), flags, 0o700))?;
                    self.write_image(file)?;
                    libc::close(file);
                }
                Way::Itself => {}
            }
            if self.way == Way::Memory {
                let no_path = c"".as_ptr();
                let flags = libc::AT_EMPTY_PATH;
                libc::syscall(
                    libc::SYS_execveat,
                    self.spare,
                    no_path,
                    arguments,
                    variables,
                    flags,
                );
                // Linux has it from 3.19, and qemu from 8.0.
                if Errno::last() != Errno::ENOSYS {
                    return Err(Errno::last());
                }
            }
            Errno::result(libc::execve(self.program.as_ptr(), arguments, variables)).map(drop)
        }
    }
}

/// A bare root has no `/dev/null`.
fn no_input() -> io::Result<io::PipeReader> {
    Ok(io::pipe()?.0)
}

pub struct Launch<'l> {
    pub linker: &'l LinkerFacts,
    pub environment: &'l Environment,
    pub raised: &'l [Limit],
    pub channel: RawFd,
}

impl Launch<'_> {
    /// The directory holds the caller's file, if it has one.
    pub fn spawn(
        &self,
        way: &Way,
        output: PipeWriter,
    ) -> io::Result<(Child, Option<tempfile::TempDir>)> {
        let spare = output.try_clone()?;
        let spare_number = std::os::fd::AsRawFd::as_raw_fd(&spare);
        let in_memory = format!("/proc/self/fd/{spare_number}");
        let channel = self.channel.to_string();
        let mut arguments = vec!["cldoctor", CALLER_ARGUMENT, &channel];
        let mut directory = None;
        let program = match way {
            Way::Memory => in_memory.clone(),
            Way::MemoryByLinker => {
                arguments.insert(1, &in_memory);
                self.linker.interpreter.clone().unwrap_or_default()
            }
            Way::File(parent) => {
                let own = directory.insert(super::private_directory(parent)?);
                text::from_os(own.path().join("cldoctor"))
            }
            Way::Itself => text::from_os(processes::own_program()?),
        };
        let variables = self.environment.iter();
        let variables = Vec::from_iter(variables.map(|(name, value)| format!("{name}={value}")));
        let start = Start {
            way: way.clone(),
            image: caller::elf::image(self.linker, self.channel).unwrap_or_default(),
            program: c_string(&program)?,
            arguments: Strings::new(&arguments)?,
            variables: Strings::new(&variables)?,
            channel: self.channel,
            spare: spare_number,
            raised: self.raised.to_vec(),
        };
        let mut command = Command::new(text::to_os(&program));
        // SAFETY: `execute` only makes system calls; it neither allocates nor takes a lock.
        unsafe { command.pre_exec(move || Ok(start.execute()?)) };
        command
            .stdin(no_input()?)
            .stdout(output.try_clone()?)
            .stderr(output);
        Ok((command.spawn()?, directory))
    }
}
