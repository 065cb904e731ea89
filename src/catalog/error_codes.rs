//! OpenCL's error codes, and what each usually means on an embedded system. The standard's own
//! words seldom help there.

pub const DEVICE_NOT_FOUND: i32 = -1;
pub const OUT_OF_HOST_MEMORY: i32 = -6;
pub const BUILD_PROGRAM_FAILURE: i32 = -11;
pub const INVALID_BINARY: i32 = -42;
pub const INVALID_PROGRAM_EXECUTABLE: i32 = -45;
pub const INVALID_KERNEL_NAME: i32 = -46;
pub const INVALID_KERNEL_ARGS: i32 = -52;
pub const INVALID_WORK_GROUP_SIZE: i32 = -54;
pub const PLATFORM_NOT_FOUND: i32 = -1001;

/// A platform, device, context, queue, program or kernel is none.
pub fn is_of_invalid_object(code: i32) -> bool {
    [-32, -33, -34, -36, -44, -48].contains(&code)
}

/// What a program gets if it goes on after a failure.
pub fn may_follow_failure(code: i32) -> bool {
    let of_objects = [-38, INVALID_PROGRAM_EXECUTABLE, INVALID_KERNEL_ARGS, -58];
    is_of_invalid_object(code) || of_objects.contains(&code)
}

/// NVIDIA's driver also has -9999 for that.
pub fn may_follow_kernel_fault(code: i32) -> bool {
    [-5, -14, -36, -9999].contains(&code)
}

pub fn is_of_resources(code: i32) -> bool {
    (OUT_OF_HOST_MEMORY..=-4).contains(&code)
}

pub fn is_of_options(code: i32) -> bool {
    [-43, -66, -67].contains(&code)
}

pub fn is_of_build(code: i32) -> bool {
    is_of_options(code) || [BUILD_PROGRAM_FAILURE, -15, -17].contains(&code)
}

/// The program has broken a rule of OpenCL, as against asking for what this device lacks.
pub fn is_of_usage(code: i32) -> bool {
    let is_wrong = by_code(code).is_some_and(|status| status.meaning == PROGRAM);
    is_wrong || [-7, -30].contains(&code)
}

pub struct Status {
    pub code: i32,
    pub name: &'static str,
    pub meaning: &'static str,
}

const PROGRAM: &str = "The program passed a wrong argument or object. If the same program works \
    elsewhere, suspect a driver whose libraries come from different releases.";
const LIMIT: &str = "The program asks for something that this device does not offer. Embedded \
    GPUs have small limits; clinfo lists them.";
const NO_COMPILER: &str = "The driver could not load or start its compiler. A part of the \
    compiler is missing, or is from another release.";
const SHARING: &str = "Sharing with a graphics or media API failed. The OpenCL driver and that \
    API's driver must come from the same vendor.";

const fn status(code: i32, name: &'static str, meaning: &'static str) -> Status {
    Status {
        code,
        name,
        meaning,
    }
}

/// The numbers are those of cl.h, cl_ext.h, cl_gl.h and cl_egl.h (KhronosGroup/OpenCL-Headers).
#[rustfmt::skip]
pub const STATUSES: &[Status] = &[
    status(0, "CL_SUCCESS", "No error."),
    status(-1, "CL_DEVICE_NOT_FOUND", "The platform has no device of the type asked for. The \
        driver could not open its node, a variable such as RUSTICL_ENABLE is unset, PoCL cannot \
        create its cache, or the program wants a GPU and there is only a CPU."),
    status(-2, "CL_DEVICE_NOT_AVAILABLE", "The device is listed but cannot be used: another \
        process holds it, its firmware is missing, or its node cannot be opened."),
    status(-3, "CL_COMPILER_NOT_AVAILABLE", "The driver's OpenCL compiler is not installed, such \
        as libCLC.so for Vivante. Or the device takes only prebuilt OpenCL kernels."),
    status(-4, "CL_MEM_OBJECT_ALLOCATION_FAILURE", "The GPU is out of memory. On a SoC that is \
        often the contiguous (CMA) pool, long before the RAM is."),
    status(-5, "CL_OUT_OF_RESOURCES", "An OpenCL kernel wrote out of bounds, used too many \
        registers or too much local memory, or ran so long that the GPU was reset. dmesg often \
        says which."),
    status(-6, "CL_OUT_OF_HOST_MEMORY", "This is seldom about memory. Drivers return it when \
        they cannot open their device node. The node is missing from the container, the user \
        lacks its group, or the device cgroup refuses it."),
    status(-7, "CL_PROFILING_INFO_NOT_AVAILABLE", "The queue was made without profiling, or the \
        command has not finished."),
    status(-8, "CL_MEM_COPY_OVERLAP", PROGRAM),
    status(-9, "CL_IMAGE_FORMAT_MISMATCH", PROGRAM),
    status(-10, "CL_IMAGE_FORMAT_NOT_SUPPORTED", LIMIT),
    status(-11, "CL_BUILD_PROGRAM_FAILURE", "The OpenCL kernel did not compile; the build log \
        says why. If even a trivial one fails, a part of the compiler is missing (a library, \
        headers or libclc), or the driver's cache is not writable."),
    status(-12, "CL_MAP_FAILURE", "A buffer could not be mapped, usually because a 32-bit \
        process has too little address space."),
    status(-13, "CL_MISALIGNED_SUB_BUFFER_OFFSET", LIMIT),
    status(-14, "CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST", "An earlier command failed, \
        often an OpenCL kernel that crashed on the GPU. Look in dmesg."),
    status(-15, "CL_COMPILE_PROGRAM_FAILURE", "The OpenCL kernel did not compile; the build log says why."),
    status(-16, "CL_LINKER_NOT_AVAILABLE", "The driver has no linker for separately compiled \
        OpenCL kernels."),
    status(-17, "CL_LINK_PROGRAM_FAILURE", "Separately compiled OpenCL kernels did not link; the \
        build log says why."),
    status(-18, "CL_DEVICE_PARTITION_FAILED", LIMIT),
    status(-19, "CL_KERNEL_ARG_INFO_NOT_AVAILABLE", "The program was built without -cl-kernel-arg-info, or from a binary."),
    status(-30, "CL_INVALID_VALUE", "An argument is wrong, or the driver does not know the \
        property asked for. In clinfo's output, one such property on a working device is \
        harmless."),
    status(-31, "CL_INVALID_DEVICE_TYPE", PROGRAM),
    status(-32, "CL_INVALID_PLATFORM", "The program passed no platform, often after it ignored \
        error -1001. clinfo shows it under \"NULL platform behavior\" on healthy systems."),
    status(-33, "CL_INVALID_DEVICE", "The program continued with a device that it never got. \
        Look for an earlier error."),
    status(-34, "CL_INVALID_CONTEXT", "The program continued after clCreateContext failed, or \
        the driver is incomplete: early builds of rusticl listed devices that could not create a \
        program."),
    status(-35, "CL_INVALID_QUEUE_PROPERTIES", LIMIT),
    status(-36, "CL_INVALID_COMMAND_QUEUE", "The queue is gone, often because an earlier OpenCL \
        kernel crashed and the GPU was reset."),
    status(-37, "CL_INVALID_HOST_PTR", PROGRAM),
    status(-38, "CL_INVALID_MEM_OBJECT", PROGRAM),
    status(-39, "CL_INVALID_IMAGE_FORMAT_DESCRIPTOR", PROGRAM),
    status(-40, "CL_INVALID_IMAGE_SIZE", LIMIT),
    status(-41, "CL_INVALID_SAMPLER", PROGRAM),
    status(-42, "CL_INVALID_BINARY", "A prebuilt or cached OpenCL kernel is for another GPU or \
        driver release. Clear the program's cache."),
    status(-43, "CL_INVALID_BUILD_OPTIONS", "The compiler does not know an option, such as a \
        -cl-std newer than the device."),
    status(-44, "CL_INVALID_PROGRAM", PROGRAM),
    status(-45, "CL_INVALID_PROGRAM_EXECUTABLE", "The program continued after its OpenCL kernel \
        failed to build. Read the build log."),
    status(-46, "CL_INVALID_KERNEL_NAME", PROGRAM),
    status(-47, "CL_INVALID_KERNEL_DEFINITION", PROGRAM),
    status(-48, "CL_INVALID_KERNEL", PROGRAM),
    status(-49, "CL_INVALID_ARG_INDEX", PROGRAM),
    status(-50, "CL_INVALID_ARG_VALUE", PROGRAM),
    status(-51, "CL_INVALID_ARG_SIZE", PROGRAM),
    status(-52, "CL_INVALID_KERNEL_ARGS", PROGRAM),
    status(-53, "CL_INVALID_WORK_DIMENSION", PROGRAM),
    status(-54, "CL_INVALID_WORK_GROUP_SIZE", LIMIT),
    status(-55, "CL_INVALID_WORK_ITEM_SIZE", LIMIT),
    status(-56, "CL_INVALID_GLOBAL_OFFSET", PROGRAM),
    status(-57, "CL_INVALID_EVENT_WAIT_LIST", PROGRAM),
    status(-58, "CL_INVALID_EVENT", PROGRAM),
    status(-59, "CL_INVALID_OPERATION", "The device lacks the feature. In OpenCL 3.0 most of 2.x \
        is optional."),
    status(-60, "CL_INVALID_GL_OBJECT", SHARING),
    status(-61, "CL_INVALID_BUFFER_SIZE", LIMIT),
    status(-62, "CL_INVALID_MIP_LEVEL", PROGRAM),
    status(-63, "CL_INVALID_GLOBAL_WORK_SIZE", LIMIT),
    status(-64, "CL_INVALID_PROPERTY", PROGRAM),
    status(-65, "CL_INVALID_IMAGE_DESCRIPTOR", PROGRAM),
    status(-66, "CL_INVALID_COMPILER_OPTIONS", "The compiler does not know an option."),
    status(-67, "CL_INVALID_LINKER_OPTIONS", "The OpenCL linker does not know an option."),
    status(-68, "CL_INVALID_DEVICE_PARTITION_COUNT", LIMIT),
    status(-69, "CL_INVALID_PIPE_SIZE", LIMIT),
    status(-70, "CL_INVALID_DEVICE_QUEUE", PROGRAM),
    status(-71, "CL_INVALID_SPEC_ID", PROGRAM),
    status(-72, "CL_MAX_SIZE_RESTRICTION_EXCEEDED", LIMIT),
    status(-1000, "CL_INVALID_GL_SHAREGROUP_REFERENCE_KHR", SHARING),
    status(-1001, "CL_PLATFORM_NOT_FOUND_KHR", "The loader found no platform: no driver is \
        registered, or it skipped each one without a message. The usual causes are a missing \
        library of the driver, a wrong vendor directory or .icd file, and a device node that \
        cannot be opened."),
    status(-1057, "CL_DEVICE_PARTITION_FAILED_EXT", LIMIT),
    status(-1058, "CL_INVALID_PARTITION_COUNT_EXT", LIMIT),
    status(-1059, "CL_INVALID_PARTITION_NAME_EXT", PROGRAM),
    status(-1092, "CL_EGL_RESOURCE_NOT_ACQUIRED_KHR", SHARING),
    status(-1093, "CL_INVALID_EGL_OBJECT_KHR", SHARING),
    status(-1108, "CL_COMMAND_TERMINATED_ITSELF_WITH_FAILURE_ARM", "An OpenCL kernel on a Mali GPU ended itself on purpose."),
    status(-1121, "CL_CONTEXT_TERMINATED_KHR", "The context was ended by the program or the driver."),
    status(-1138, "CL_INVALID_COMMAND_BUFFER_KHR", PROGRAM),
    status(-1139, "CL_INVALID_SYNC_POINT_WAIT_LIST_KHR", PROGRAM),
    status(-1140, "CL_INCOMPATIBLE_COMMAND_QUEUE_KHR", PROGRAM),
    status(-1141, "CL_INVALID_MUTABLE_COMMAND_KHR", PROGRAM),
    status(-1142, "CL_INVALID_SEMAPHORE_KHR", PROGRAM),
];

/// Where a code means more for some calls: a pattern for their names, the code, and its meaning.
/// They follow the lists of errors in the OpenCL specification.
#[rustfmt::skip]
const BY_CALL: &[(&str, i32, &str)] = &[
    ("cl*Program", -6, NO_COMPILER),
    ("*build program*", -6, NO_COMPILER),
    ("clCreateBuffer*", -6, "The host has too little memory for this buffer."),
    ("clCreateBuffer*", -30, "Its flags contradict each other, or this driver does not know one."),
    ("clCreateBuffer*", -37, "A host pointer needs CL_MEM_USE_HOST_PTR or CL_MEM_COPY_HOST_PTR, \
        and each of these flags needs a pointer."),
    ("clCreateSubBuffer", -30, "The region reaches past the end of the buffer."),
    ("clCreateSubBuffer", -13, "The region must start at a multiple of CL_DEVICE_MEM_BASE_ADDR_ALIGN."),
    ("clCreateCommandQueue*", -35, "This device lacks a property that was asked for, usually \
        out-of-order execution."),
    ("clCreateCommandQueue*", -33, "The device does not belong to this context."),
    ("clCreateContext*", -33, "The device is of another platform, or the program never got it. \
        Or the driver refuses a second user of the device."),
    ("clCreateContext*", -30, "The list of devices is empty, or a property is wrong."),
    ("clCreateProgramWithIL", -30, "The data is not SPIR-V of a version that this driver takes."),
    ("clCreateProgramWithIL", -59, "This device takes no SPIR-V."),
    ("clCreateProgramWithSource", -30, "The source is a null pointer, or has no parts. Check that \
        its file was read."),
    ("clSVMAlloc", 0, "The device has no shared virtual memory of this kind, or the size is too large."),
    ("clEnqueue*Buffer*", -30, "The offset and the size reach past the end of a buffer, the size is \
        0, or the host pointer is null."),
    ("clEnqueue*Image*", -30, "The origin and the region reach past the image, or a pitch is too \
        small. For a 2D image, the third number of the region must be 1."),
    ("clEnqueue*", -34, "The queue and the other objects belong to different contexts."),
    ("clEnqueue*", -38, "A buffer or an image is null, or was released."),
    ("clEnqueue*", -57, "The number of events does not fit their list, or an event was released."),
    ("clEnqueueRead*", -59, "The flags of the buffer or image do not let the host read it."),
    ("clEnqueueWrite*", -59, "The flags of the buffer or image do not let the host write it."),
    ("clEnqueueNDRangeKernel", -45, "The kernel's program was not built for this queue's device."),
    ("clEnqueueNDRangeKernel", -53, "The number of dimensions must be 1, 2 or 3."),
    ("clEnqueueNDRangeKernel", -63, "The global size is 0, or too large for this device."),
    ("clEnqueueNDRangeKernel", -5, "The kernel needs too many registers or too much local memory for \
        this work-group. Or an earlier kernel has failed on the device."),
    ("clGet*Info", -30, "The driver does not know the property that was asked for, or the room for \
        the answer is too small. In clinfo's output, one such property on a working device is \
        harmless."),
    ("clRelease*", -38, "It was released twice, or was never made."),
    ("clWaitForEvents", -30, "The list of events is empty."),
    ("clWaitForEvents", -58, "An event was released, or the command that was to make it has failed."),
];

/// What a code means when this call returns it.
pub fn meaning(call: &str, code: i32) -> Option<&'static str> {
    let mut rows = BY_CALL.iter();
    let own =
        rows.find(|(calls, known, _)| *known == code && crate::text::glob_matches(calls, call));
    match own {
        Some((.., meaning)) => Some(meaning),
        None => Some(by_code(code).filter(|_| code != 0)?.meaning),
    }
}

pub fn by_code(code: i32) -> Option<&'static Status> {
    STATUSES.iter().find(|status| status.code == code)
}

fn bare_name(name: &str) -> String {
    name.trim_start_matches("CL_")
        .trim_end_matches("_KHR")
        .to_owned()
}

/// Takes `-1001`, `1001`, its unsigned form, or a name in any case, with or without `CL_` and
/// `_KHR`.
pub fn find(word: &str) -> Option<&'static Status> {
    let word = word
        .trim()
        .trim_matches(['(', ')'])
        .replace('\u{2212}', "-")
        .to_uppercase();

    let number = word
        .strip_prefix("0X")
        .map_or(word.parse::<i64>().ok(), |digits| {
            i64::from_str_radix(digits, 16).ok()
        });
    match number {
        Some(number) => by_code(
            -u32::try_from(number)
                .map(u32::cast_signed)
                .or(i32::try_from(number))
                .ok()?
                .checked_abs()?,
        ),
        None => STATUSES
            .iter()
            .find(|status| bare_name(status.name) == bare_name(&word.replace('-', "_"))),
    }
}

/// "CL_INVALID_CONTEXT (-34)".
pub fn describe(code: i32) -> String {
    by_code(code).map_or(format!("error {code}"), |status| {
        format!("{} ({code})", status.name)
    })
}

/// "clCreateContext fails with CL_INVALID_DEVICE (-33)".
pub fn failure(call: &str, code: i32) -> String {
    format!("{call} fails with {}", describe(code))
}
