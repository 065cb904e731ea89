//! The OpenCL calls of the probe, declared by hand. It runs only in the child process.
//!
//! Every call is sound as far as the library keeps to the OpenCL specification. One that does not
//! can take only the child down, and that is a result too.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::{null, null_mut};

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LAZY, RTLD_LOCAL, RTLD_NOW};

use super::protocol::Refusal;
use crate::linker::Binding;
use crate::text;

pub type Handle = *mut c_void;
pub type GetPlatformIds = unsafe extern "C" fn(u32, *mut Handle, *mut u32) -> i32;
pub type GetInfo = unsafe extern "C" fn(Handle, u32, usize, *mut c_void, *mut usize) -> i32;
pub type GetDeviceIds = unsafe extern "C" fn(Handle, u64, u32, *mut Handle, *mut u32) -> i32;
type GetExtensionFunction = unsafe extern "C" fn(*const c_char) -> *mut c_void;

pub const SUCCESS: i32 = 0;
pub const PLATFORM_VERSION: u32 = 0x0901;
pub const PLATFORM_NAME: u32 = 0x0902;
pub const PLATFORM_VENDOR: u32 = 0x0903;
pub const PLATFORM_EXTENSIONS: u32 = 0x0904;
pub const PLATFORM_ICD_SUFFIX: u32 = 0x0920;
const DEVICE_TYPE_ALL: u64 = 0xFFFF_FFFF;
const DEVICE_TYPE_CUSTOM: u64 = 1 << 4;
const DEVICE_NOT_FOUND: i32 = -1;

/// For the platforms of a system, and for the devices of a platform.
const MAX_HANDLES: u32 = 256;
const MAX_INFO_BYTES: usize = 1 << 20;
pub const MAX_NAME_CHARACTERS: usize = 200;
/// glibc and musl agree; Android has the same value.
const RTLD_NOLOAD: i32 = 4;

/// A library that is never unloaded: drivers leave threads behind.
pub struct Opened(&'static Library);

impl Opened {
    fn with_flags(name: &str, flags: i32) -> Result<Self, Refusal> {
        // SAFETY: this runs the library's constructors, which is the purpose of the child process.
        match unsafe { Library::open(Some(text::to_os(name)), flags) } {
            Ok(library) => Ok(Self(Box::leak(Box::new(library)))),
            Err(error) => {
                // libloading keeps the linker's own words in the source.
                let reason = std::error::Error::source(&error)
                    .map_or(error.to_string(), ToString::to_string);
                Err(Refusal::CannotLoad { dlerror: reason })
            }
        }
    }

    /// In the global scope, where a linked program has it. Some faults appear only so.
    pub fn loader(name: &str) -> Result<Self, Refusal> {
        Self::with_flags(name, RTLD_LAZY | RTLD_GLOBAL)
    }

    pub fn driver(name: &str, binding: Binding) -> Result<Self, Refusal> {
        Self::with_flags(
            name,
            RTLD_LOCAL
                | if binding == Binding::Now {
                    RTLD_NOW
                } else {
                    RTLD_LAZY
                },
        )
    }

    pub fn if_loaded(name: &str) -> Option<Self> {
        Self::with_flags(name, RTLD_LAZY | RTLD_NOLOAD).ok()
    }

    /// # Safety
    /// `F` must be the function pointer type that the specification gives for `name`.
    pub unsafe fn function<F: Copy>(&self, name: &CStr) -> Result<F, Refusal> {
        // SAFETY: the caller vouches for the type, and the library is never unloaded.
        let symbol = unsafe { self.0.get::<F>(name) };
        symbol
            .map(|symbol| *symbol)
            .map_err(|_| Refusal::LacksFunction {
                name: name.to_string_lossy().into_owned(),
            })
    }

    /// As [`dispatch`], for version 2 of `cl_khr_icd`, in which the driver is asked for each
    /// platform's functions.
    pub fn functions_of(&self, platform: Handle) -> Option<(GetInfo, GetDeviceIds)> {
        type Lookup = unsafe extern "C" fn(Handle, *const c_char) -> *mut c_void;
        const LOOKUP: &CStr = c"clIcdGetFunctionAddressForPlatformKHR";
        // SAFETY: the types are those of cl_ext.h and cl.h, and the platform is this driver's.
        unsafe {
            let lookup = self.icd_function::<Lookup>(LOOKUP, true).ok()?;
            let info = std::mem::transmute::<*mut c_void, Option<GetInfo>>(lookup(
                platform,
                c"clGetPlatformInfo".as_ptr(),
            ));
            let devices = lookup(platform, c"clGetDeviceIDs".as_ptr());
            info.zip(std::mem::transmute::<*mut c_void, Option<GetDeviceIds>>(
                devices,
            ))
        }
    }

    /// Asks the driver for a function, then its symbol table if the loader would.
    ///
    /// # Safety
    /// As for [`Self::function`].
    pub unsafe fn icd_function<F: Copy>(
        &self,
        name: &CStr,
        or_exported: bool,
    ) -> Result<F, Refusal> {
        // SAFETY: the type is that of cl.h, and the argument is a C string.
        let address = unsafe {
            self.function::<GetExtensionFunction>(c"clGetExtensionFunctionAddress")?(name.as_ptr())
        };
        match (address.is_null(), or_exported) {
            // SAFETY: the driver returned this address for `name`, and the caller vouches for the
            // type.
            (false, _) => Ok(unsafe { std::mem::transmute_copy(&address) }),
            // SAFETY: the caller vouches for the type.
            (true, true) => unsafe { self.function(name) },
            (true, false) => Err(Refusal::LacksFunction {
                name: name.to_string_lossy().into_owned(),
            }),
        }
    }
}

/// The two-step listing that OpenCL uses: the count, then the handles.
fn handles(list: impl Fn(u32, *mut Handle, *mut u32) -> i32) -> Result<Vec<Handle>, i32> {
    let mut count = 0;
    match list(0, null_mut(), &raw mut count) {
        SUCCESS if count == 0 => Ok(Vec::new()),
        SUCCESS => {
            let mut handles = vec![null_mut(); count.min(MAX_HANDLES) as usize];
            check(list(
                count.min(MAX_HANDLES),
                handles.as_mut_ptr(),
                null_mut(),
            ))
            .map(|()| handles)
        }
        status => Err(status),
    }
}

pub fn check(status: i32) -> Result<(), i32> {
    if status == SUCCESS {
        Ok(())
    } else {
        Err(status)
    }
}

pub fn platforms(function: GetPlatformIds) -> Result<Vec<Handle>, i32> {
    // SAFETY: `handles` passes either no array, or one with room for `room` handles.
    handles(|room, array, count| unsafe { function(room, array, count) })
}

fn devices_of_type(
    function: GetDeviceIds,
    platform: Handle,
    bits: u64,
) -> Result<Vec<Handle>, i32> {
    // SAFETY: as in `platforms`, and the platform came from the same library.
    handles(|room, array, count| unsafe { function(platform, bits, room, array, count) })
}

/// Until 2024 the specification left custom devices out of "all" (KhronosGroup/OpenCL-Docs#1117).
pub fn devices(function: GetDeviceIds, platform: Handle) -> Result<Vec<Handle>, i32> {
    match devices_of_type(function, platform, DEVICE_TYPE_ALL) {
        // A driver of OpenCL 1.1 does not know that type, and its answer would hide the first.
        Err(DEVICE_NOT_FOUND) => {
            devices_of_type(function, platform, DEVICE_TYPE_CUSTOM).or(Err(DEVICE_NOT_FOUND))
        }
        answer => answer,
    }
}

/// The two-step query of a text: its size, then its bytes.
pub fn query_text(query: impl Fn(usize, *mut c_void, *mut usize) -> i32) -> Result<String, i32> {
    let mut size = 0;
    check(query(0, null_mut(), &raw mut size))?;
    let mut bytes = vec![0_u8; size.clamp(1024, MAX_INFO_BYTES)];
    check(query(bytes.len(), bytes.as_mut_ptr().cast(), null_mut()))?;
    bytes.truncate(memchr::memchr(0, &bytes).unwrap_or(bytes.len()));
    Ok(text::from_bytes(&bytes).trim().to_owned())
}

pub fn text_info(function: GetInfo, object: Handle, name: u32) -> Result<String, i32> {
    // SAFETY: `query_text` passes either no buffer, or one of `room` bytes.
    query_text(|room, buffer, size| unsafe { function(object, name, room, buffer, size) })
}

/// A short text. It is empty if the driver gives none.
pub fn name_info(function: GetInfo, object: Handle, name: u32) -> String {
    text::shorten(
        &text_info(function, object, name).unwrap_or_default(),
        MAX_NAME_CHARACTERS,
    )
}

/// A property of a fixed size, which is at most three words.
pub fn bytes_info<const N: usize>(function: GetInfo, object: Handle, name: u32) -> Option<[u8; N]> {
    // A driver may store a number through the pointer, so it is aligned for one.
    let mut value = [0_u64; 3];
    let room = N.min(size_of_val(&value));
    // SAFETY: the buffer is at least as large as stated.
    let status = unsafe { function(object, name, room, value.as_mut_ptr().cast(), null_mut()) };
    check(status).ok()?;
    let bytes = value.map(u64::to_ne_bytes);
    bytes.as_flattened().first_chunk().copied()
}

/// `clGetPlatformInfo` and `clGetDeviceIDs`, from the table that every ICD object starts with.
pub fn dispatch(platform: Handle) -> Option<(GetInfo, GetDeviceIds)> {
    #[repr(C)]
    struct Table {
        platform_ids: *const c_void,
        platform_info: Option<GetInfo>,
        device_ids: Option<GetDeviceIds>,
    }
    // SAFETY: cl_khr_icd puts a pointer to this table at the start of a platform.
    let table = unsafe {
        platform
            .cast::<*const Table>()
            .as_ref()
            .unwrap_or(&null())
            .as_ref()?
    };
    table.platform_info.zip(table.device_ids)
}
