//! Building and running one small kernel on a device, and checking every value that it writes. A
//! device that is listed may still be unable to compute.

use super::frame::Argument::{self, Bytes, InOut, ListOfOne, Long, Text, Word};
use super::opencl::{self, Handle, Library, SUCCESS};
use super::protocol::KernelResult;
use super::supervisor::Session;
use crate::text;

/// OpenCL C 1.0, embedded profile: no floating point, no 64-bit integers.
const SOURCE: &str =
    "__kernel void probe(__global uint *v) { uint i = get_global_id(0); v[i] = v[i] * 3u + i; }";
const ITEMS: usize = 64;
const MEM_READ_WRITE_COPY_HOST_PTR: u64 = 1 | 1 << 5;
const CONTEXT_PLATFORM: usize = 0x1084;
const PROGRAM_BUILD_LOG: usize = 0x1183;
const INVALID_OPERATION: i32 = -59;
const MAX_LOG_CHARACTERS: usize = 4000;
const NULL: Argument = Argument::NULL;
/// PoCL and others generate machine code only at the first launch, on a thread of their own.
const LONG_CALLS: [&str; 3] = [
    "clBuildProgram",
    "clEnqueueNDRangeKernel",
    "clEnqueueReadBuffer",
];

struct Calls<'c, 's> {
    session: &'c mut Session<'s>,
    loader: Library,
}

fn failed(call: &str, status: i32) -> KernelResult {
    KernelResult::CallFailed {
        call: call.to_owned(),
        status,
        build_log: String::new(),
    }
}

impl Calls<'_, '_> {
    fn call(&mut self, name: &str, arguments: &mut [Argument]) -> Result<usize, KernelResult> {
        self.session.begin(name, LONG_CALLS.contains(&name));
        let function = self.loader.function(self.session, name).ok();
        let result = function.and_then(|function| self.session.call(function, arguments));
        result.ok_or_else(|| failed(name, INVALID_OPERATION))
    }

    /// For a function that returns a status.
    fn run(&mut self, name: &str, arguments: &mut [Argument]) -> Result<(), KernelResult> {
        let status = self.call(name, arguments)? as i32;
        opencl::check(status).map_err(|status| failed(name, status))
    }

    /// For one that returns an object. The place for its status is added to the arguments.
    fn create(&mut self, name: &str, arguments: Vec<Argument>) -> Result<Handle, KernelResult> {
        let mut status = SUCCESS.to_ne_bytes();
        let mut arguments = arguments;
        arguments.push(InOut(&mut status));
        let object = self.call(name, &mut arguments)?;
        let status = i32::from_ne_bytes(status);
        opencl::check(status).map_err(|status| failed(name, status))?;
        Ok(object)
    }

    fn build_log(&mut self, program: Handle, device: Handle) -> String {
        const NAME: &str = "clGetProgramBuildInfo";
        self.session.begin(NAME, false);
        let function = self.loader.function(self.session, NAME).ok();
        let subject = [program, device, PROGRAM_BUILD_LOG];
        let log = function.and_then(|function| opencl::text(self.session, function, &subject).ok());
        text::shorten(&log.unwrap_or_default(), MAX_LOG_CHARACTERS)
    }

    fn build(&mut self, context: Handle, device: Handle) -> Result<Handle, KernelResult> {
        let arguments = vec![Word(context), Word(1), ListOfOne(SOURCE), NULL];
        let program = self.create("clCreateProgramWithSource", arguments)?;
        let devices = device.to_ne_bytes();
        let mut arguments = [
            Word(program),
            Word(1),
            Bytes(&devices),
            Text(""),
            NULL,
            NULL,
        ];
        let mut built = self.run("clBuildProgram", &mut arguments);
        if let Err(KernelResult::CallFailed { build_log, .. }) = &mut built {
            *build_log = self.build_log(program, device);
        }
        built.map(|()| program)
    }

    /// Nothing is released: the process ends soon, and some drivers crash while cleaning up.
    fn execute(
        &mut self,
        platform: Handle,
        device: Handle,
        values: &mut [u8],
    ) -> Result<(), KernelResult> {
        let properties = [CONTEXT_PLATFORM, platform, 0].map(usize::to_ne_bytes);
        let properties = Bytes(properties.as_flattened());
        let devices = device.to_ne_bytes();
        let arguments = vec![properties, Word(1), Bytes(&devices), NULL, NULL];
        let context = self.create("clCreateContext", arguments)?;
        let arguments = vec![Word(context), Word(device), Long(0)];
        let queue = self.create("clCreateCommandQueue", arguments)?;
        let program = self.build(context, device)?;
        let kernel = self.create("clCreateKernel", vec![Word(program), Text("probe")])?;

        let size = values.len();
        let flags = Long(MEM_READ_WRITE_COPY_HOST_PTR);
        let arguments = vec![Word(context), flags, Word(size), Bytes(values)];
        let buffer = self.create("clCreateBuffer", arguments)?;
        let handle = buffer.to_ne_bytes();
        let mut arguments = [Word(kernel), Word(0), Word(handle.len()), Bytes(&handle)];
        self.run("clSetKernelArg", &mut arguments)?;

        // The rest of each call's arguments are null: no work-group, and no events.
        let items = ITEMS.to_ne_bytes();
        let mut arguments = [Word(queue), Word(kernel), Word(1), NULL, Bytes(&items)];
        self.run("clEnqueueNDRangeKernel", &mut arguments)?;
        let is_blocking = Word(1);
        let mut arguments = [
            Word(queue),
            Word(buffer),
            is_blocking,
            Word(0),
            Word(size),
            InOut(values),
        ];
        self.run("clEnqueueReadBuffer", &mut arguments)
    }
}

fn input(index: usize) -> u32 {
    index as u32 * 7 + 1
}

pub fn run(
    session: &mut Session,
    loader: Library,
    platform: Handle,
    device: Handle,
) -> KernelResult {
    let mut values: [_; ITEMS] = std::array::from_fn(|index| input(index).to_ne_bytes());
    let mut calls = Calls { session, loader };
    if let Err(failure) = calls.execute(platform, device, values.as_flattened_mut()) {
        return failure;
    }
    for (index, found) in values.map(u32::from_ne_bytes).into_iter().enumerate() {
        let expected = input(index) * 3 + index as u32;
        if found != expected {
            return KernelResult::WrongResult {
                index,
                expected,
                found,
            };
        }
    }
    KernelResult::Passed
}
