//! Building and running one small kernel on a device, and checking every value that it writes. A
//! device that is listed may still be unable to compute.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::{null, null_mut};

use super::opencl::{self, Handle, Opened, SUCCESS};
use super::protocol::KernelResult;
use crate::text;

/// OpenCL C 1.0, embedded profile: no floating point, no 64-bit integers.
const SOURCE: &CStr =
    c"__kernel void probe(__global uint *v) { uint i = get_global_id(0); v[i] = v[i] * 3u + i; }";
const ITEMS: usize = 64;
const MEM_READ_WRITE_COPY_HOST_PTR: u64 = 1 | 1 << 5;
const CONTEXT_PLATFORM: isize = 0x1084;
const PROGRAM_BUILD_LOG: u32 = 0x1183;
const INVALID_OPERATION: i32 = -59;
const MAX_LOG_CHARACTERS: usize = 4000;

type Unused = *const c_void;
type CreateContext =
    unsafe extern "C" fn(*const isize, u32, *const Handle, Unused, Unused, *mut i32) -> Handle;
type CreateQueue = unsafe extern "C" fn(Handle, Handle, u64, *mut i32) -> Handle;
type CreateProgram =
    unsafe extern "C" fn(Handle, u32, *const *const c_char, Unused, *mut i32) -> Handle;
type BuildProgram =
    unsafe extern "C" fn(Handle, u32, *const Handle, *const c_char, Unused, Unused) -> i32;
type GetBuildInfo =
    unsafe extern "C" fn(Handle, Handle, u32, usize, *mut c_void, *mut usize) -> i32;
type CreateKernel = unsafe extern "C" fn(Handle, *const c_char, *mut i32) -> Handle;
type CreateBuffer = unsafe extern "C" fn(Handle, u64, usize, *mut c_void, *mut i32) -> Handle;
type SetArgument = unsafe extern "C" fn(Handle, u32, usize, *const c_void) -> i32;
type EnqueueKernel = unsafe extern "C" fn(
    Handle,
    Handle,
    u32,
    Unused,
    *const usize,
    Unused,
    u32,
    Unused,
    Unused,
) -> i32;
type ReadBuffer = unsafe extern "C" fn(
    Handle,
    Handle,
    u32,
    usize,
    usize,
    *mut c_void,
    u32,
    Unused,
    Unused,
) -> i32;

struct Calls<'c> {
    loader: &'c Opened,
    announce: &'c mut dyn FnMut(&str, bool),
}

fn failed(call: &CStr, status: i32) -> KernelResult {
    KernelResult::CallFailed {
        call: call.to_string_lossy().into_owned(),
        status,
        build_log: String::new(),
    }
}

impl Calls<'_> {
    /// Announces and makes a call that returns a status.
    ///
    /// # Safety
    /// `F` must be the type of the function `name`.
    unsafe fn run<F: Copy>(
        &mut self,
        name: &CStr,
        compiles: bool,
        call: impl FnOnce(F) -> i32,
    ) -> Result<(), KernelResult> {
        (self.announce)(&name.to_string_lossy(), compiles);
        // SAFETY: the caller vouches for the type.
        let function =
            unsafe { self.loader.function(name) }.map_err(|_| failed(name, INVALID_OPERATION))?;
        opencl::check(call(function)).map_err(|status| failed(name, status))
    }

    /// The same for a call that returns an object.
    ///
    /// # Safety
    /// As for [`Self::run`].
    unsafe fn create<F: Copy>(
        &mut self,
        name: &CStr,
        call: impl FnOnce(F, *mut i32) -> Handle,
    ) -> Result<Handle, KernelResult> {
        let mut object = null_mut();
        let mut status = SUCCESS;
        let call = |function| {
            object = call(function, &raw mut status);
            status
        };
        // SAFETY: the caller vouches for the type.
        unsafe { self.run(name, false, call) }.map(|()| object)
    }
}

fn input(index: usize) -> u32 {
    index as u32 * 7 + 1
}

/// `announce` is told each call's name, and whether it may compile.
pub fn run(
    loader: &Opened,
    platform: Handle,
    device: Handle,
    announce: &mut dyn FnMut(&str, bool),
) -> KernelResult {
    let mut values: [u32; ITEMS] = std::array::from_fn(input);
    if let Err(failure) = execute(
        &mut Calls { loader, announce },
        platform,
        device,
        &mut values,
    ) {
        return failure;
    }
    let mut pairs = values
        .into_iter()
        .enumerate()
        .map(|(index, found)| (index, input(index) * 3 + index as u32, found));
    match pairs.find(|(_, expected, found)| expected != found) {
        Some((index, expected, found)) => KernelResult::WrongResult {
            index,
            expected,
            found,
        },
        None => KernelResult::Passed,
    }
}

/// Nothing is released: the process ends soon, and some drivers crash while cleaning up.
fn execute(
    calls: &mut Calls,
    platform: Handle,
    device: Handle,
    values: &mut [u32; ITEMS],
) -> Result<(), KernelResult> {
    let properties = [CONTEXT_PLATFORM, platform as isize, 0];
    let size = size_of_val(values);
    let data = values.as_mut_ptr().cast();
    // SAFETY: each type above is that of cl.h for the name it is used with. Every pointer passed is
    // null where cl.h allows it, or points at a local that outlives the call; the read is blocking.
    unsafe {
        let context = calls.create(c"clCreateContext", |f: CreateContext, status| {
            f(properties.as_ptr(), 1, &device, null(), null(), status)
        })?;
        let queue = calls.create(c"clCreateCommandQueue", |f: CreateQueue, status| {
            f(context, device, 0, status)
        })?;
        let program = calls.create(c"clCreateProgramWithSource", |f: CreateProgram, status| {
            f(context, 1, &SOURCE.as_ptr(), null(), status)
        })?;
        let mut built = calls.run(c"clBuildProgram", true, |f: BuildProgram| {
            f(program, 1, &device, c"".as_ptr(), null(), null())
        });
        if let Err(KernelResult::CallFailed { build_log, .. }) = &mut built {
            let _ = calls.run(c"clGetProgramBuildInfo", false, |f: GetBuildInfo| {
                let log = opencl::query_text(|room, buffer, size| {
                    f(program, device, PROGRAM_BUILD_LOG, room, buffer, size)
                });
                *build_log = text::shorten(&log.unwrap_or_default(), MAX_LOG_CHARACTERS);
                SUCCESS
            });
        }
        built?;
        let kernel = calls.create(c"clCreateKernel", |f: CreateKernel, status| {
            f(program, c"probe".as_ptr(), status)
        })?;
        let buffer = calls.create(c"clCreateBuffer", |f: CreateBuffer, status| {
            f(context, MEM_READ_WRITE_COPY_HOST_PTR, size, data, status)
        })?;
        calls.run(c"clSetKernelArg", false, |f: SetArgument| {
            f(kernel, 0, size_of::<Handle>(), (&raw const buffer).cast())
        })?;
        // PoCL and others generate machine code only at the first launch, on a thread of their own.
        calls.run(c"clEnqueueNDRangeKernel", true, |f: EnqueueKernel| {
            f(queue, kernel, 1, null(), &ITEMS, null(), 0, null(), null())
        })?;
        calls.run(c"clEnqueueReadBuffer", true, |f: ReadBuffer| {
            f(queue, buffer, 1, 0, size, data, 0, null(), null())
        })
    }
}
