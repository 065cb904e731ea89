//! The test program: the steps that one caller is led through. Each is named before it starts, so
//! that a crash or a hang shows where it was.

use super::device::{self, DeviceInfo, Properties};
use super::kernel;
use super::opencl::{self, Handle, Library, Queried};
use super::protocol::{Event, KernelResult, Kernels, Position, Refusal, Request, Task};
use super::supervisor::Session;
use crate::linker::Binding;

pub fn run(session: &mut Session, request: &Request) {
    session.begin("dlopen", false);
    // One may need another that only the program's search would find, so there is a second round.
    for library in request.first.iter().chain(&request.first) {
        let _ = Library::driver(session, library, Binding::Lazy);
    }
    let loader = Library::loader(session, &request.loader);
    let result = loader.and_then(|loader| match &request.task {
        Task::Survey {
            drivers,
            kernels,
            resume,
        } => survey(session, loader, drivers, *kernels, *resume),
        Task::Alone { driver } => alone(session, request.binding, driver),
    });
    if let Err(refusal) = result {
        session.record(Event::Refused(refusal));
    }
}

/// The platforms that a driver says are its own, if it is loaded.
fn platforms_of(session: &mut Session, name: &str) -> Option<Vec<Handle>> {
    const NAME: &str = "clIcdGetPlatformIDsKHR";
    session.begin(NAME, false);
    let driver = Library::if_loaded(session, name)?;
    let list = driver.icd_function(session, NAME, true).ok()?;
    opencl::platforms(session, list).ok()
}

fn survey(
    session: &mut Session,
    loader: Library,
    drivers: &[String],
    kernels: Kernels,
    resume: Position,
) -> Result<(), Refusal> {
    let list = loader.function(session, "clGetPlatformIDs")?;
    session.begin("clGetPlatformIDs", false);
    let platforms = opencl::platforms(session, list);
    let mut owners = Vec::new();
    for name in drivers.iter().filter(|_| platforms.is_ok()) {
        owners.extend(platforms_of(session, name).map(|owned| (name, owned)));
    }
    let status = platforms.as_ref().err().copied().unwrap_or(opencl::SUCCESS);
    session.record(Event::Discovered { status });
    let platforms = platforms.unwrap_or_default().into_iter();
    for (index, platform) in platforms.enumerate().skip(resume.platform) {
        let platform_info = loader.function(session, "clGetPlatformInfo")?;
        let device_ids = loader.function(session, "clGetDeviceIDs")?;
        let device_info = loader.function(session, "clGetDeviceInfo")?;
        let own = owners.iter().filter(|(_, owned)| owned.contains(&platform));
        let drivers = own.map(|(name, _)| (*name).clone()).collect();
        session.record(Event::Platform { index, drivers });

        session.begin("clGetPlatformInfo", false);
        let queried = Queried::new(session, platform_info, platform);
        let info = Event::PlatformInfo {
            name: queried.name(opencl::PLATFORM_NAME),
            vendor: queried.name(opencl::PLATFORM_VENDOR),
            version: queried.name(opencl::PLATFORM_VERSION),
        };
        session.record(info);

        session.begin("clGetDeviceIDs", false);
        let devices = opencl::devices(session, device_ids, platform);
        if let Err(status) = devices {
            session.record(Event::DevicesFailed { status });
        }
        let done = if index == resume.platform {
            resume.device
        } else {
            0
        };
        for device in devices.unwrap_or_default().into_iter().skip(done) {
            session.record(Event::Device);
            session.begin("clGetDeviceInfo", false);
            let queried = Queried::new(session, device_info, device);
            let info = DeviceInfo::of(&queried);
            let lacks_compiler = device::lacks_compiler(&queried);
            let is_wanted = kernels.include(&info);
            session.record(Event::DeviceInfo(info.into()));
            if lacks_compiler {
                session.record(Event::Kernel(KernelResult::NoCompiler));
            } else if is_wanted {
                let result = kernel::run(session, loader, platform, device);
                session.record(Event::Kernel(result));
            }
        }
    }
    Ok(())
}

/// Repeats a loader's steps with one driver (ocl-icd ocl_icd_loader.c, Khronos loader/icd.c).
fn alone(session: &mut Session, binding: Binding, name: &str) -> Result<(), Refusal> {
    // Lazy binding is ocl-icd's, and so are the stricter tests.
    let as_ocl_icd = binding == Binding::Lazy;
    let driver = Library::driver(session, name, binding)?;
    session.begin("clGetExtensionFunctionAddress", false);
    let list = driver.icd_function(session, "clIcdGetPlatformIDsKHR", as_ocl_icd)?;
    let exposed_info = driver.icd_function(session, "clGetPlatformInfo", true);

    session.begin("clIcdGetPlatformIDsKHR", false);
    let no_platform = |status| Refusal::NoPlatform { status };
    let platforms = opencl::platforms(session, list).map_err(no_platform)?;
    let platform = *platforms.first().ok_or(no_platform(opencl::SUCCESS))?;

    session.begin("clGetPlatformInfo", false);
    let table = opencl::dispatch(session, platform).or_else(|| {
        let functions = driver.functions_of(session, platform)?;
        session.record(Event::NeedsIcd2);
        Some(functions)
    });
    let [info, device_ids] = table.ok_or(Refusal::LacksFunction {
        name: "a dispatch table".to_owned(),
    })?;
    let queried = Queried::new(session, info, platform);
    let extensions = queried.text(opencl::PLATFORM_EXTENSIONS);
    let suffix = queried.text(opencl::PLATFORM_ICD_SUFFIX);

    session.begin("clGetDeviceIDs", false);
    let _ = opencl::devices(session, device_ids, platform);
    if suffix.is_none() {
        Err(Refusal::LacksIcdSuffix)
    } else if as_ocl_icd && exposed_info.is_err() {
        Err(Refusal::HidesPlatformInfo)
    } else if as_ocl_icd && !extensions.unwrap_or_default().contains("cl_khr_icd") {
        Err(Refusal::LacksIcdExtension)
    } else {
        Ok(())
    }
}
