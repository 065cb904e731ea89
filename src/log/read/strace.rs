//! strace: which files opened, what an `.icd` file holds, and how far each driver came. The phase
//! is tracked because a failed `open` matters only while a driver is loading.

use std::collections::HashMap;

use goblin::elf::header::{ELFCLASS64, EM_X86_64, machine_to_str};

use super::Cues;
use crate::facts::loader::STANDARD_DIRECTORY;
use crate::log::paste::{Cursor, Quote};
use crate::log::seen::{Defect, IcdRead, MAX_ITEMS, Phase, Seen};
use crate::path;
use crate::trace::{Access, Call, Errno, FailedCalls, is_library, is_node};

pub const CUES: Cues = &[
    (&["open(", "open64(", "openat(", "openat2("], |seen, at| {
        call(seen, at, Call::Open)
    }),
    (
        &[
            "access(",
            "faccessat(",
            "faccessat2(",
            "stat(",
            "stat64(",
            "statx(",
            "fstatat(",
            "fstatat64(",
        ],
        |seen, at| call(seen, at, Call::Look),
    ),
    (&["mkdir(", "mkdirat("], make_directory),
    (
        &[
            "<... open resumed",
            "<... openat resumed",
            "<... openat2 resumed",
        ],
        resumed,
    ),
    (&["read("], read),
    (&["getdents(", "getdents64("], directory_entries),
    (&[", PROT_READ) = 0"], relocated),
    (&["execve("], new_program),
    (&["sun_path="], connect),
    (&["ioctl("], ioctl),
    (&["+++ killed by SIG"], killed),
];

const MAX_CALL_BYTES: usize = 600;
const MAX_PREFIX_BYTES: usize = 40;
const MAX_UNFINISHED: usize = 1024;
/// What glibc and musl read of a library first, with 32 and with 64 bits.
const HEADER_READS: [u32; 4] = [512, 832, 936, 960];

#[derive(Default)]
pub struct Trace {
    pub has_calls: bool,
    /// The trace is not filtered, so it shows when a library has been linked.
    pub shows_relocation: bool,
    /// A directory that a running driver could not make.
    pub unmade: Option<(String, Quote)>,
    /// The calls from the first driver on.
    pub failed_calls: FailedCalls<Quote>,
    /// By descriptor, the nodes that are open.
    nodes: HashMap<u32, String>,
    /// By process: the file, and whether it was opened as a directory.
    unfinished: HashMap<u32, (String, bool)>,
    /// The library or `.icd` file whose first read is still to come.
    unread: Option<(u32, String)>,
    directory: Option<(u32, String)>,
    /// The ELF class and machine of the program's first library.
    machine: Option<(u8, u8)>,
}

enum Outcome {
    Done(u32),
    Failed(Errno),
    Unfinished,
}

fn ends_string(ahead: &[u8], offset: usize) -> bool {
    matches!(
        ahead[offset..],
        [b'"', ..] | [b')', b'=', ..] | [b'<', b'u', b'n', b'f', ..]
    )
}

/// Goes to the end of the call. A quote on the way belongs to the next call, so this one was cut
/// short.
fn outcome(at: &mut Cursor) -> Option<Outcome> {
    let ahead = at.ahead(MAX_CALL_BYTES);

    at.advance(
        memchr::memchr3_iter(b'"', b')', b'<', ahead).find(|offset| ends_string(ahead, *offset))?,
    );
    if at.eat("<unfinished") {
        return Some(Outcome::Unfinished);
    }
    at.expect(") =")?;
    if !at.eat("-1") {
        return at.number().map(Outcome::Done);
    }
    let known = Errno::KNOWN.into_iter().find(|(_, name, _)| at.eat(name));
    Some(Outcome::Failed(
        known.map_or(Errno::Other, |(errno, ..)| errno),
    ))
}

fn is_unescaped(ahead: &[u8], offset: usize) -> bool {
    ahead[..offset]
        .iter()
        .rev()
        .take_while(|byte| **byte == b'\\')
        .count()
        % 2
        == 0
}

/// The first string among the arguments.
fn string<'t>(at: &mut Cursor<'t>) -> Option<Cursor<'t>> {
    let ahead = at.ahead(MAX_CALL_BYTES);
    at.advance(memchr::memchr2(b'"', b')', ahead).filter(|offset| ahead[*offset] == b'"')? + 1);
    let ahead = at.ahead(MAX_CALL_BYTES);

    let inside =
        at.advance(memchr::memchr_iter(b'"', ahead).find(|offset| is_unescaped(ahead, *offset))?);
    at.advance(1);
    Some(inside)
}

/// `[pid 12]` with -f, and a bare number with -f -o.
fn process(at: Cursor) -> u32 {
    let mut start = at.rewound();
    let behind = at.behind(MAX_PREFIX_BYTES);
    start = match memchr::memmem::rfind(behind, b"[pid") {
        Some(offset) => start.retreat(behind.len() - offset - "[pid".len()),
        None => start.line(),
    };
    start.rewound().number().unwrap_or(0)
}

/// Records a call, as the watcher does. What a program does after it has reported a failure is no
/// cause.
fn record(seen: &mut Seen, call: Call, file: &str, outcome: &Outcome, at: &Cursor) {
    let errno = if seen.drivers.is_empty()
        || !seen.run.no_platforms.is_empty()
        || !seen.run.failures.is_empty()
    {
        return;
    } else {
        match outcome {
            Outcome::Unfinished => return,
            Outcome::Failed(errno) => Some(*errno),
            Outcome::Done(descriptor) => {
                let nodes = &mut seen.trace.nodes;
                if call == Call::Open && is_node(file) && nodes.len() < MAX_ITEMS {
                    nodes.insert(*descriptor, file.to_owned());
                } else if call == Call::Open && !nodes.is_empty() {
                    nodes.remove(descriptor);
                }
                None
            }
        }
    };
    seen.trace.failed_calls.add(
        &Access {
            call,
            path: file.into(),
            errno,
            helper: None,
        },
        || at.quote(),
    );
}

fn connect(seen: &mut Seen, mut at: Cursor) -> Option<()> {
    let socket = string(&mut at)?.squeezed();
    let outcome = outcome(&mut at)?;
    record(seen, Call::Connect, &socket, &outcome, &at);
    Some(())
}

fn ioctl(seen: &mut Seen, mut at: Cursor) -> Option<()> {
    let node = seen.trace.nodes.get(&at.number()?)?.clone();
    let outcome = outcome(&mut at)?;
    record(seen, Call::Ioctl, &node, &outcome, &at);
    Some(())
}

fn has_flag(at: Cursor, arguments: Cursor, flag: &str) -> bool {
    let length = at
        .squeezed()
        .len()
        .saturating_sub(arguments.squeezed().len());
    memchr::memmem::find(arguments.ahead(length), flag.as_bytes()).is_some()
}

fn call(seen: &mut Seen, mut at: Cursor, access: Call) -> Option<()> {
    let start = at;
    let file = string(&mut at)?.squeezed();
    if file.is_empty() {
        return None;
    }
    let arguments = at;
    let outcome = outcome(&mut at)?;
    record(seen, access, &file, &outcome, &at);
    if access == Call::Look && !is_node(&file) && !is_vendor_directory(&file) {
        return None;
    }

    seen.trace.has_calls = true;
    match (access, outcome) {
        (Call::Open, Outcome::Unfinished) if seen.trace.unfinished.len() < MAX_UNFINISHED => {
            seen.trace.unfinished.insert(
                process(start),
                (file.to_string(), has_flag(at, arguments, "O_DIRECTORY")),
            );
        }
        (_, Outcome::Unfinished) => {}
        (Call::Open, outcome) => {
            let is_directory = matches!(outcome, Outcome::Done(_))
                && !is_library(&file)
                && has_flag(at, arguments, "O_DIRECTORY");
            opened(seen, &file, is_directory, outcome, &at);
        }
        (_, outcome) if is_vendor_directory(&file) => opened(seen, &file, false, outcome, &at),
        (_, Outcome::Failed(errno)) => seen.node_failed(&file, errno, true, &at),
        (_, Outcome::Done(_))
            if has_flag(at, arguments, "S_IFDIR") || has_flag(at, arguments, "S_IFREG") =>
        {
            seen.node_failed(&file, Errno::WrongKind, true, &at);
        }
        (_, Outcome::Done(_)) => {}
    }
    Some(())
}

fn resumed(seen: &mut Seen, mut at: Cursor) -> Option<()> {
    let (file, is_directory) = seen.trace.unfinished.remove(&process(at))?;
    let outcome = outcome(&mut at)?;
    record(seen, Call::Open, &file, &outcome, &at);
    opened(seen, &file, is_directory, outcome, &at);
    Some(())
}

fn is_vendor_directory(file: &str) -> bool {
    file.trim_end_matches('/')
        .ends_with(STANDARD_DIRECTORY.trim_start_matches("/etc"))
}

fn opened(seen: &mut Seen, file: &str, is_directory: bool, outcome: Outcome, at: &Cursor) {
    let result = match outcome {
        Outcome::Done(descriptor) => Ok(descriptor),
        Outcome::Failed(errno) => Err(errno),
        Outcome::Unfinished => return,
    };
    if let Ok(descriptor) = result {
        seen.trace.unread = None;
        seen.trace
            .directory
            .take_if(|(known, _)| *known == descriptor);
    }
    if file.ends_with(".icd") {
        icd_file(seen, file, result, at);
    } else if is_vendor_directory(file) {
        let directory = file.trim_end_matches('/').to_owned();
        seen.enter(Phase::Running, None);
        seen.registry.exists |= result.is_ok();
        seen.registry.failure = result
            .err()
            .map(|errno| (directory.clone(), errno, at.quote()));
        seen.trace.directory = result.ok().map(|descriptor| (descriptor, directory));
    } else if is_library(file)
        || seen.phase == Phase::Naming && file.contains(".so") && !file.contains("/ld.so.")
    {
        match result {
            Ok(descriptor) => {
                seen.library_opened(file);
                seen.trace.unread = Some((descriptor, file.to_owned()));
            }
            Err(Errno::Denied) => {
                seen.library_missed(
                    file,
                    Defect::Unusable("permission is denied".to_owned()),
                    || at.quote(),
                );
            }
            Err(_) => seen.library_missed(file, Defect::Absent, || at.quote()),
        }
    } else if !file.starts_with("/etc/ld") {
        // The linker opens nothing else, so a driver's own code is at work.
        if seen.phase == Phase::Loading {
            seen.enter(Phase::Running, None);
        }
        match result {
            Ok(descriptor)
                if is_directory
                    && seen.clues.vendors_variable() == Some(file.trim_end_matches('/')) =>
            {
                seen.trace.directory = Some((descriptor, file.trim_end_matches('/').to_owned()));
            }
            Ok(_) if file.starts_with("/dev/") => {
                if let Some(node) = seen.node(file) {
                    node.is_opened = true;
                }
            }
            Err(errno) if file.starts_with("/dev/") => seen.node_failed(file, errno, true, at),
            _ => {}
        }
    }
}

fn icd_file(seen: &mut Seen, file: &str, result: Result<u32, Errno>, at: &Cursor) {
    seen.enter(
        if result.is_ok() {
            Phase::Naming
        } else {
            Phase::Running
        },
        Some(file),
    );
    seen.trace.unread = result.ok().map(|descriptor| (descriptor, file.to_owned()));
    let registry = &mut seen.registry;
    if result.is_ok() {
        registry.failure = None;
        registry.empty = None;
    }
    if registry.files.len() < MAX_ITEMS {
        let record = IcdRead {
            errno: result.err(),
            content: None,
            quote: at.quote(),
        };
        registry.files.insert(file.to_owned(), record);
    }
}

/// The bytes of a string in strace's escapes: octal, hexadecimal, and C's letters for the bytes 9
/// to 13.
fn unescape(mut text: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    while let [first, rest @ ..] = text {
        let (radix, digits, limit) = match rest {
            [b'x', digits @ ..] => (16, digits, 2),
            _ => (8, rest, 3),
        };
        let values = digits
            .iter()
            .take(limit)
            .map_while(|digit| char::from(*digit).to_digit(radix));
        let (length, value) = values.fold((0, 0), |(length, value), digit| {
            (length + 1, value * radix + digit)
        });
        text = match (first, rest) {
            (b'\\', _) if length > 0 => {
                bytes.push(value.to_le_bytes()[0]);
                &digits[length..]
            }
            (b'\\', [letter, rest @ ..]) => {
                bytes.push(
                    b"tnvfr"
                        .iter()
                        .zip(b'\t'..)
                        .find(|(name, _)| *name == letter)
                        .map_or(*letter, |(_, byte)| byte),
                );
                rest
            }
            (byte, rest) => {
                bytes.push(*byte);
                rest
            }
        };
    }
    bytes
}

fn header_defect(trace: &mut Trace, header: &[u8]) -> Option<String> {
    if !header.starts_with(b"\x7fELF") {
        return Some(
            if header.is_empty() {
                "it is empty"
            } else {
                "it is not an ELF file"
            }
            .to_owned(),
        );
    }
    // x86-64 is `>`, which is lost as a quote mark if a wrapped line starts with it.
    let machine = header.get(18).map(|machine| {
        if *machine == 0 {
            EM_X86_64.to_le_bytes()[0]
        } else {
            *machine
        }
    })?;
    let found = (header[4], machine);
    let name = machine_to_str(machine.into()).to_lowercase();
    let bits = if found.0 == ELFCLASS64 { 64 } else { 32 };
    if *trace.machine.get_or_insert(found) == found {
        return None;
    }
    Some(format!(
        "it is built for another architecture ({bits}-bit {name})"
    ))
}

fn read(seen: &mut Seen, mut at: Cursor) -> Option<()> {
    seen.trace.unread.as_ref()?;
    let descriptor = at.number()?;
    let (_, file) = seen
        .trace
        .unread
        .take_if(|(known, _)| *known == descriptor)?;
    let content = string(&mut at)?;
    at.skip(".,");
    let size = at.number()?;
    at.expect(") =")?;
    if let Some(record) = seen.registry.files.get_mut(&file) {
        let mut text = crate::text::from_bytes(&unescape(content.squeezed().as_bytes()));
        // The page keeps no white space. In a path it may be the name's own; beside a bare name it
        // is a flaw.
        if content.touches_space() && !text.contains('/') && !text.trim_end().contains(['\n', '#'])
        {
            text.insert(
                if content.starts_with_space() {
                    0
                } else {
                    text.trim_end().len()
                },
                ' ',
            );
        }
        record.content = Some(text);
        record.quote = at.quote();
    } else if HEADER_READS.contains(&size) {
        let defect = header_defect(&mut seen.trace, &unescape(content.squeezed().as_bytes()))?;
        seen.opened.remove(path::name(&file));
        seen.library_missed(&file, Defect::Unusable(defect), || at.quote());
    }
    Some(())
}

fn directory_entries(seen: &mut Seen, mut at: Cursor) -> Option<()> {
    let descriptor = at.number()?;
    let (_, directory) = seen
        .trace
        .directory
        .take_if(|(known, _)| *known == descriptor)?;
    at.until(b'*')?;
    // The two are `.` and `..`.
    at.expect("2 entries")?;
    seen.registry.empty = Some((directory, at.quote()));
    Some(())
}

fn make_directory(seen: &mut Seen, mut at: Cursor) -> Option<()> {
    let directory = string(&mut at)?.squeezed();
    if let Outcome::Failed(errno) = outcome(&mut at)?
        && (errno >= Errno::Absent || at.eat("EROFS"))
        && !seen.drivers.is_empty()
    {
        seen.trace
            .unmade
            .get_or_insert_with(|| (directory.into_owned(), at.quote()));
    }
    Some(())
}

/// The linker makes a library's tables read-only once it has all that the library needs.
fn relocated(seen: &mut Seen, _: Cursor) -> Option<()> {
    seen.trace.shows_relocation = true;
    if seen.phase == Phase::Loading {
        seen.enter(Phase::Running, None);
    }
    Some(())
}

fn new_program(seen: &mut Seen, mut at: Cursor) -> Option<()> {
    seen.trace.machine = None;
    seen.trace.shows_relocation = false;
    if !at.sees("\"") {
        return None;
    }
    seen.enter(Phase::Running, None);
    let program = string(&mut at)?.squeezed();
    // The arguments are strings too.
    at.until(b']')?;
    let outcome = outcome(&mut at)?;
    record(seen, Call::Execute, &program, &outcome, &at);
    Some(())
}

fn killed(seen: &mut Seen, mut at: Cursor) -> Option<()> {
    let signal = ["SEGV", "BUS", "ABRT", "ILL", "FPE"]
        .into_iter()
        .find(|name| at.eat(name))?;
    match seen.subject.clone() {
        Some(driver) if seen.phase == Phase::Loading && signal == "BUS" => {
            let reason =
                "mapping it or one of its libraries ends in SIGBUS, so a file is cut short";
            seen.library_missed(&driver, Defect::Unusable(reason.to_owned()), || at.quote());
        }
        _ => {
            if !seen.drivers.is_empty() {
                seen.crashed(signal, "", &at)
            }
        }
    }
    Some(())
}
