//! The probe's ways to open a library and to ask OpenCL for lists and properties. All of it happens
//! in the caller, so a library that breaks the specification can take only that down.

use nix::libc;

use super::caller::{Import, WORD};
use super::frame::Argument::{self, InOut, Long, Text, Word};
use super::protocol::Refusal;
use super::supervisor::Session;
use super::tracer::memory::to_words;
use crate::linker::{Binding, Libc};
use crate::text;

/// Addresses in the caller.
pub type Handle = usize;
pub type Function = usize;

pub const SUCCESS: i32 = 0;
pub const PLATFORM_VERSION: u32 = 0x0901;
pub const PLATFORM_NAME: u32 = 0x0902;
pub const PLATFORM_VENDOR: u32 = 0x0903;
pub const PLATFORM_EXTENSIONS: u32 = 0x0904;
pub const PLATFORM_ICD_SUFFIX: u32 = 0x0920;
const DEVICE_TYPE_ALL: u64 = 0xFFFF_FFFF;
const DEVICE_TYPE_CUSTOM: u64 = 1 << 4;
const DEVICE_NOT_FOUND: i32 = -1;
/// The status of a call that did not return. It is never recorded.
const NO_ANSWER: i32 = i32::MIN;

/// For the platforms of a system, and for the devices of a platform.
const MAX_HANDLES: usize = 256;
const MAX_INFO_BYTES: usize = 60 << 10;
const MAX_ERROR_BYTES: usize = 8 << 10;
pub const MAX_NAME_CHARACTERS: usize = 200;
const NULL: Argument = Argument::NULL;

/// It is never unloaded: drivers leave threads behind.
#[derive(Clone, Copy)]
pub struct Library(Handle);

fn up_to_null(bytes: &[u8]) -> String {
    text::from_bytes(&bytes[..memchr::memchr(0, bytes).unwrap_or(bytes.len())])
}

fn not_null(address: Option<usize>) -> Option<usize> {
    address.filter(|address| *address != 0)
}

fn lacks(name: &str) -> Refusal {
    let name = name.to_owned();
    Refusal::LacksFunction { name }
}

/// It has its own values of `RTLD_NOW` and `RTLD_GLOBAL`.
fn is_32_bit_bionic(session: &Session) -> bool {
    WORD == 4 && session.libc() == Libc::Bionic
}

impl Library {
    fn open(session: &mut Session, name: &str, flags: i32) -> Result<Self, Refusal> {
        let mut arguments = [Text(name), Word(flags as usize)];
        if let Some(handle) = not_null(session.call_import(Import::Dlopen, &mut arguments)) {
            return Ok(Self(handle));
        }
        let mut message = [0; MAX_ERROR_BYTES];
        if let Some(address) = not_null(session.call_import(Import::Dlerror, &mut [])) {
            let mut arguments = [InOut(&mut message), Word(address), Word(MAX_ERROR_BYTES)];
            session.call_import(Import::Strncpy, &mut arguments);
        }
        let dlerror = up_to_null(&message);
        Err(Refusal::CannotLoad { dlerror })
    }

    /// In the global scope, where a linked program has it. Some faults appear only so.
    pub fn loader(session: &mut Session, name: &str) -> Result<Self, Refusal> {
        let global = if is_32_bit_bionic(session) {
            2
        } else {
            libc::RTLD_GLOBAL
        };
        Self::open(session, name, libc::RTLD_LAZY | global)
    }

    pub fn driver(session: &mut Session, name: &str, binding: Binding) -> Result<Self, Refusal> {
        let flags = match binding {
            Binding::Now if is_32_bit_bionic(session) => 0,
            Binding::Now => libc::RTLD_NOW,
            Binding::Lazy => libc::RTLD_LAZY,
        };
        Self::open(session, name, flags)
    }

    pub fn if_loaded(session: &mut Session, name: &str) -> Option<Self> {
        Self::open(session, name, libc::RTLD_LAZY | libc::RTLD_NOLOAD).ok()
    }

    pub fn function(self, session: &mut Session, name: &str) -> Result<Function, Refusal> {
        let address = session.call_import(Import::Dlsym, &mut [Word(self.0), Text(name)]);
        not_null(address).ok_or_else(|| lacks(name))
    }

    /// As [`dispatch`], for version 2 of `cl_khr_icd`, in which the driver is asked for each
    /// platform's functions.
    pub fn functions_of(self, session: &mut Session, platform: Handle) -> Option<[Function; 2]> {
        const LOOKUP: &str = "clIcdGetFunctionAddressForPlatformKHR";
        let lookup = self.icd_function(session, LOOKUP, true).ok()?;
        let mut find = |name| not_null(session.call(lookup, &mut [Word(platform), Text(name)]));
        Some([find("clGetPlatformInfo")?, find("clGetDeviceIDs")?])
    }

    /// Asks the driver for a function, then its symbol table if the loader would.
    pub fn icd_function(
        self,
        session: &mut Session,
        name: &str,
        or_exported: bool,
    ) -> Result<Function, Refusal> {
        let lookup = self.function(session, "clGetExtensionFunctionAddress")?;
        match not_null(session.call(lookup, &mut [Text(name)])) {
            Some(function) => Ok(function),
            None if or_exported => self.function(session, name),
            None => Err(lacks(name)),
        }
    }
}

pub fn check(status: i32) -> Result<(), i32> {
    if status == SUCCESS {
        Ok(())
    } else {
        Err(status)
    }
}

fn run(session: &mut Session, function: Function, arguments: &mut [Argument]) -> Result<(), i32> {
    let result = session.call(function, arguments);
    check(result.map_or(NO_ANSWER, |status| status as i32))
}

/// The two-step listing that OpenCL uses: the count, then the handles. With a platform and a type,
/// it is for devices.
fn handles(
    session: &mut Session,
    function: Function,
    subject: Option<(Handle, u64)>,
) -> Result<Vec<Handle>, i32> {
    let mut list = |rest: [Argument; 3]| {
        let subject = subject.map(|(platform, bits)| [Word(platform), Long(bits)]);
        let mut arguments = Vec::from_iter(subject.into_iter().flatten().chain(rest));
        run(session, function, &mut arguments)
    };
    let mut count = [0; 4];
    list([Word(0), NULL, InOut(&mut count)])?;
    let count = MAX_HANDLES.min(u32::from_ne_bytes(count) as usize);
    let mut array = vec![0; count * WORD];
    if count > 0 {
        list([Word(count), InOut(&mut array), NULL])?;
    }
    Ok(to_words(&array))
}

pub fn platforms(session: &mut Session, function: Function) -> Result<Vec<Handle>, i32> {
    handles(session, function, None)
}

/// Until 2024 the specification left custom devices out of "all" (KhronosGroup/OpenCL-Docs#1117).
pub fn devices(
    session: &mut Session,
    function: Function,
    platform: Handle,
) -> Result<Vec<Handle>, i32> {
    let mut of_type = |bits| handles(session, function, Some((platform, bits)));
    match of_type(DEVICE_TYPE_ALL) {
        // A driver of OpenCL 1.1 does not know that type, and its answer would hide the first.
        Err(DEVICE_NOT_FOUND) => of_type(DEVICE_TYPE_CUSTOM).or(Err(DEVICE_NOT_FOUND)),
        answer => answer,
    }
}

/// The two-step query of a text: its size, then its bytes. `subject` has the first arguments.
pub fn text(session: &mut Session, function: Function, subject: &[usize]) -> Result<String, i32> {
    let mut query = |rest: [Argument; 3]| {
        let mut arguments = Vec::from_iter(subject.iter().copied().map(Word).chain(rest));
        run(session, function, &mut arguments)
    };
    let mut size = [0; WORD];
    query([Word(0), NULL, InOut(&mut size)])?;
    let mut bytes = vec![0; usize::from_ne_bytes(size).clamp(1024, MAX_INFO_BYTES)];
    query([Word(bytes.len()), InOut(&mut bytes), NULL])?;
    Ok(up_to_null(&bytes).trim().to_owned())
}

/// A platform or a device, with the function that asks it.
pub struct Queried<'q, 's> {
    pub session: std::cell::RefCell<&'q mut Session<'s>>,
    pub function: Function,
    pub object: Handle,
}

impl<'q, 's> Queried<'q, 's> {
    pub fn new(session: &'q mut Session<'s>, function: Function, object: Handle) -> Self {
        Self {
            session: session.into(),
            function,
            object,
        }
    }
}

impl super::Properties for Queried<'_, '_> {
    fn bytes<const N: usize>(&self, key: u32) -> Option<[u8; N]> {
        let mut value = [0; N];
        let key = Word(key as usize);
        let mut arguments = [Word(self.object), key, Word(N), InOut(&mut value), NULL];
        run(
            &mut self.session.borrow_mut(),
            self.function,
            &mut arguments,
        )
        .ok()?;
        Some(value)
    }

    fn text(&self, key: u32) -> Option<String> {
        let subject = [self.object, key as usize];
        text(&mut self.session.borrow_mut(), self.function, &subject).ok()
    }
}

fn pointer_at(session: &mut Session, address: usize) -> Option<usize> {
    let mut value = [0; WORD];
    let mut arguments = [InOut(&mut value), Word(address), Word(WORD)];
    session.call_import(Import::Memcpy, &mut arguments)?;
    not_null(Some(usize::from_ne_bytes(value)))
}

/// `clGetPlatformInfo` and `clGetDeviceIDs`, from the table that every ICD object starts with.
pub fn dispatch(session: &mut Session, platform: Handle) -> Option<[Function; 2]> {
    let table = pointer_at(session, not_null(Some(platform))?)?;
    let mut entry = |number: usize| pointer_at(session, table.wrapping_add(number * WORD));
    Some([entry(1)?, entry(2)?])
}
