//! OpenCL's functions: the version that brought each, how it is called, and what it is for.

/// What a function is for, as far as watching and judging its calls goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Platforms,
    Devices,
    Context,
    ContextOfType,
    /// It makes a program of a saved binary.
    Binary,
    Build,
    Kernel,
    Argument,
    Launch,
    Buffer,
    Image,
    /// It puts another command into a queue, or waits for one. A kernel's fault shows there.
    Command,
    /// It finds a function by the name that is its last argument.
    Lookup,
    Query,
    /// It retains or releases something.
    Reference,
    Other,
}

/// How a function says that it has failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Returns {
    Status,
    /// A null pointer. If there is a status, it goes through the last argument.
    Pointer,
    Nothing,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Function {
    pub name: &'static str,
    pub since: (u32, u32),
    /// A letter for each: `w` is a word or less, `q` has 64 bits everywhere, and `e` points to the
    /// status.
    pub parameters: &'static str,
}

/// The C library's own way to look a function up.
pub const DLSYM: &str = "dlsym";

const fn function(name: &'static str, since: (u32, u32), parameters: &'static str) -> Function {
    Function {
        name,
        since,
        parameters,
    }
}

/// From the Khronos headers cl.h and cl_gl.h. A system test compares them.
pub const FUNCTIONS: &[Function] = &[
    function("clGetPlatformIDs", (1, 0), "www"),
    function("clGetPlatformInfo", (1, 0), "wwwww"),
    function("clGetDeviceIDs", (1, 0), "wqwww"),
    function("clGetDeviceInfo", (1, 0), "wwwww"),
    function("clCreateSubDevices", (1, 2), "wwwww"),
    function("clRetainDevice", (1, 2), "w"),
    function("clReleaseDevice", (1, 2), "w"),
    function("clSetDefaultDeviceCommandQueue", (2, 1), "www"),
    function("clGetDeviceAndHostTimer", (2, 1), "www"),
    function("clGetHostTimer", (2, 1), "ww"),
    function("clCreateContext", (1, 0), "wwwwwe"),
    function("clCreateContextFromType", (1, 0), "wqwwe"),
    function("clRetainContext", (1, 0), "w"),
    function("clReleaseContext", (1, 0), "w"),
    function("clGetContextInfo", (1, 0), "wwwww"),
    function("clSetContextDestructorCallback", (3, 0), "www"),
    function("clCreateCommandQueueWithProperties", (2, 0), "wwwe"),
    function("clRetainCommandQueue", (1, 0), "w"),
    function("clReleaseCommandQueue", (1, 0), "w"),
    function("clGetCommandQueueInfo", (1, 0), "wwwww"),
    function("clCreateBuffer", (1, 0), "wqwwe"),
    function("clCreateSubBuffer", (1, 1), "wqwwe"),
    function("clCreateImage", (1, 2), "wqwwwe"),
    function("clCreatePipe", (2, 0), "wqwwwe"),
    function("clCreateBufferWithProperties", (3, 0), "wwqwwe"),
    function("clCreateImageWithProperties", (3, 0), "wwqwwwe"),
    function("clRetainMemObject", (1, 0), "w"),
    function("clReleaseMemObject", (1, 0), "w"),
    function("clGetSupportedImageFormats", (1, 0), "wqwwww"),
    function("clGetMemObjectInfo", (1, 0), "wwwww"),
    function("clGetImageInfo", (1, 0), "wwwww"),
    function("clGetPipeInfo", (2, 0), "wwwww"),
    function("clSetMemObjectDestructorCallback", (1, 1), "www"),
    function("clSVMAlloc", (2, 0), "wqww"),
    function("clSVMFree", (2, 0), "ww"),
    function("clCreateSamplerWithProperties", (2, 0), "wwe"),
    function("clRetainSampler", (1, 0), "w"),
    function("clReleaseSampler", (1, 0), "w"),
    function("clGetSamplerInfo", (1, 0), "wwwww"),
    function("clCreateProgramWithSource", (1, 0), "wwwwe"),
    function("clCreateProgramWithBinary", (1, 0), "wwwwwwe"),
    function("clCreateProgramWithBuiltInKernels", (1, 2), "wwwwe"),
    function("clCreateProgramWithIL", (2, 1), "wwwe"),
    function("clRetainProgram", (1, 0), "w"),
    function("clReleaseProgram", (1, 0), "w"),
    function("clBuildProgram", (1, 0), "wwwwww"),
    function("clCompileProgram", (1, 2), "wwwwwwwww"),
    function("clLinkProgram", (1, 2), "wwwwwwwwe"),
    function("clSetProgramReleaseCallback", (2, 2), "www"),
    function("clSetProgramSpecializationConstant", (2, 2), "wwww"),
    function("clUnloadPlatformCompiler", (1, 2), "w"),
    function("clGetProgramInfo", (1, 0), "wwwww"),
    function("clGetProgramBuildInfo", (1, 0), "wwwwww"),
    function("clCreateKernel", (1, 0), "wwe"),
    function("clCreateKernelsInProgram", (1, 0), "wwww"),
    function("clCloneKernel", (2, 1), "we"),
    function("clRetainKernel", (1, 0), "w"),
    function("clReleaseKernel", (1, 0), "w"),
    function("clSetKernelArg", (1, 0), "wwww"),
    function("clSetKernelArgSVMPointer", (2, 0), "www"),
    function("clSetKernelExecInfo", (2, 0), "wwww"),
    function("clGetKernelInfo", (1, 0), "wwwww"),
    function("clGetKernelArgInfo", (1, 2), "wwwwww"),
    function("clGetKernelWorkGroupInfo", (1, 0), "wwwwww"),
    function("clGetKernelSubGroupInfo", (2, 1), "wwwwwwww"),
    function("clWaitForEvents", (1, 0), "ww"),
    function("clGetEventInfo", (1, 0), "wwwww"),
    function("clCreateUserEvent", (1, 1), "we"),
    function("clRetainEvent", (1, 0), "w"),
    function("clReleaseEvent", (1, 0), "w"),
    function("clSetUserEventStatus", (1, 1), "ww"),
    function("clSetEventCallback", (1, 1), "wwww"),
    function("clGetEventProfilingInfo", (1, 0), "wwwww"),
    function("clFlush", (1, 0), "w"),
    function("clFinish", (1, 0), "w"),
    function("clEnqueueReadBuffer", (1, 0), "wwwwwwwww"),
    function("clEnqueueReadBufferRect", (1, 1), "wwwwwwwwwwwwww"),
    function("clEnqueueWriteBuffer", (1, 0), "wwwwwwwww"),
    function("clEnqueueWriteBufferRect", (1, 1), "wwwwwwwwwwwwww"),
    function("clEnqueueFillBuffer", (1, 2), "wwwwwwwww"),
    function("clEnqueueCopyBuffer", (1, 0), "wwwwwwwww"),
    function("clEnqueueCopyBufferRect", (1, 1), "wwwwwwwwwwwww"),
    function("clEnqueueReadImage", (1, 0), "wwwwwwwwwww"),
    function("clEnqueueWriteImage", (1, 0), "wwwwwwwwwww"),
    function("clEnqueueFillImage", (1, 2), "wwwwwwww"),
    function("clEnqueueCopyImage", (1, 0), "wwwwwwwww"),
    function("clEnqueueCopyImageToBuffer", (1, 0), "wwwwwwwww"),
    function("clEnqueueCopyBufferToImage", (1, 0), "wwwwwwwww"),
    function("clEnqueueMapBuffer", (1, 0), "wwwqwwwwwe"),
    function("clEnqueueMapImage", (1, 0), "wwwqwwwwwwwe"),
    function("clEnqueueUnmapMemObject", (1, 0), "wwwwww"),
    function("clEnqueueMigrateMemObjects", (1, 2), "wwwqwww"),
    function("clEnqueueNDRangeKernel", (1, 0), "wwwwwwwww"),
    function("clEnqueueNativeKernel", (1, 0), "wwwwwwwwww"),
    function("clEnqueueMarkerWithWaitList", (1, 2), "wwww"),
    function("clEnqueueBarrierWithWaitList", (1, 2), "wwww"),
    function("clEnqueueSVMFree", (2, 0), "wwwwwwww"),
    function("clEnqueueSVMMemcpy", (2, 0), "wwwwwwww"),
    function("clEnqueueSVMMemFill", (2, 0), "wwwwwwww"),
    function("clEnqueueSVMMap", (2, 0), "wwqwwwww"),
    function("clEnqueueSVMUnmap", (2, 0), "wwwww"),
    function("clEnqueueSVMMigrateMem", (2, 1), "wwwwqwww"),
    function("clGetExtensionFunctionAddressForPlatform", (1, 2), "ww"),
    function("clSetCommandQueueProperty", (1, 0), "wqww"),
    function("clCreateImage2D", (1, 0), "wqwwwwwe"),
    function("clCreateImage3D", (1, 0), "wqwwwwwwwe"),
    function("clEnqueueMarker", (1, 0), "ww"),
    function("clEnqueueWaitForEvents", (1, 0), "www"),
    function("clEnqueueBarrier", (1, 0), "w"),
    function("clUnloadCompiler", (1, 0), ""),
    function("clGetExtensionFunctionAddress", (1, 0), "w"),
    function("clCreateCommandQueue", (1, 0), "wwqe"),
    function("clCreateSampler", (1, 0), "wwwwe"),
    function("clEnqueueTask", (1, 0), "wwwww"),
    function("clCreateFromGLBuffer", (1, 0), "wqwe"),
    function("clCreateFromGLTexture", (1, 2), "wqwwwe"),
    function("clCreateFromGLRenderbuffer", (1, 0), "wqwe"),
    function("clGetGLObjectInfo", (1, 0), "www"),
    function("clGetGLTextureInfo", (1, 0), "wwwww"),
    function("clEnqueueAcquireGLObjects", (1, 0), "wwwwww"),
    function("clEnqueueReleaseGLObjects", (1, 0), "wwwwww"),
    function("clCreateFromGLTexture2D", (1, 0), "wqwwwe"),
    function("clCreateFromGLTexture3D", (1, 0), "wqwwwe"),
    function(DLSYM, (1, 0), "ww"),
];

pub fn position(name: &str) -> Option<usize> {
    FUNCTIONS.iter().position(|known| known.name == name)
}

pub fn find(name: &str) -> Option<&'static Function> {
    Some(&FUNCTIONS[position(name)?])
}

pub fn role_of(name: &str) -> Role {
    find(name).map_or(Role::Other, Function::role)
}

impl Function {
    fn starts_with_any(&self, starts: &[&str]) -> bool {
        starts.iter().any(|start| self.name.starts_with(start))
    }

    pub fn role(&self) -> Role {
        match self.name {
            "clGetPlatformIDs" => return Role::Platforms,
            "clGetDeviceIDs" => return Role::Devices,
            "clCreateContext" => return Role::Context,
            "clCreateContextFromType" => return Role::ContextOfType,
            "clCreateProgramWithBinary" => return Role::Binary,
            "clBuildProgram" | "clCompileProgram" | "clLinkProgram" => return Role::Build,
            "clCreateKernel" | "clCreateKernelsInProgram" => return Role::Kernel,
            "clSetKernelArg" | "clSetKernelArgSVMPointer" => return Role::Argument,
            "clEnqueueNDRangeKernel" | "clEnqueueTask" => return Role::Launch,
            _ => {}
        }
        let by_start: [(&[&str], Role); 6] = [
            (&["clCreateBuffer", "clSVMAlloc"], Role::Buffer),
            (&["clCreateImage"], Role::Image),
            (&["clEnqueue", "clF", "clWait"], Role::Command),
            (&["clGetExtension", DLSYM], Role::Lookup),
            (&["clGet"], Role::Query),
            (&["clRe", "clUnload", "clSVMFree"], Role::Reference),
        ];
        let found = by_start
            .iter()
            .find(|(starts, _)| self.starts_with_any(starts));
        found.map_or(Role::Other, |(_, role)| *role)
    }

    pub fn returns(&self) -> Returns {
        if self.name == "clSVMFree" {
            Returns::Nothing
        } else if self.has_status_argument()
            || self.name == "clSVMAlloc"
            || self.role() == Role::Lookup
        {
            Returns::Pointer
        } else {
            Returns::Status
        }
    }

    pub fn has_status_argument(&self) -> bool {
        self.parameters.ends_with('e')
    }

    /// The position of the argument that is a number of bytes to set aside.
    pub fn size_argument(&self) -> Option<usize> {
        match self.name {
            "clCreateBuffer" | "clSVMAlloc" | "clSetKernelArg" => Some(2),
            "clCreateBufferWithProperties" => Some(3),
            _ => None,
        }
    }
}
