//! The child process: the only place where a loader or driver is loaded. It reports before each
//! call, so that a crash still shows where it was.

use std::ffi::c_void;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;

use nix::libc;
use nix::sys::wait::WaitStatus;

use super::device::{self, DeviceInfo, Queried};
use super::kernel;
use super::opencl::{self, GetDeviceIds, GetInfo, GetPlatformIds, Handle, Opened};
use super::protocol::{Event, KernelResult, Position, Refusal, Request, Task};
use super::tracer::{self, Side};
use crate::linker::Binding;

struct Reporter {
    channel: File,
    pid: u32,
}

impl Reporter {
    fn send(&mut self, event: &Event) {
        // A driver that forks and returns in both processes must not be reported twice.
        let Ok(line) = serde_json::to_string(event) else {
            leave()
        };
        if std::process::id() != self.pid
            || self
                .channel
                .write_all(format!("{line}\n").as_bytes())
                .is_err()
        {
            leave();
        }
        // Until the supervisor has filed the output so far, more of it would be put down to the
        // wrong device.
        if !matches!(event, Event::Call { .. } | Event::Access(_) | Event::Done)
            && self.channel.read_exact(&mut [0]).is_err()
        {
            leave();
        }
    }

    fn call(&mut self, name: &str, compiles: bool) {
        // SAFETY: a null stream flushes them all, so that what a driver printed survives its crash.
        unsafe { libc::fflush(std::ptr::null_mut()) };
        self.send(&Event::Call {
            name: name.to_owned(),
            compiles,
        });
    }
}

fn leave() -> ! {
    // SAFETY: `_exit` takes no pointer. It skips the drivers' exit handlers, some of which crash.
    unsafe { libc::_exit(0) }
}

/// Never returns once it has started.
pub fn main(request: &str) -> io::Result<std::convert::Infallible> {
    let request: Request = serde_json::from_str(request)?;
    // The events keep the real standard output. What drivers print there joins standard error.
    let channel = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    nix::unistd::dup2_stdout(io::stderr())?;
    prepare();
    let mut reporter = Reporter {
        channel,
        pid: std::process::id(),
    };
    if request.is_traced {
        trace(&mut reporter);
    }
    reporter.call("dlopen", false);
    // One may need another that only the program's search would find, so there is a second round.
    for library in request.first.iter().chain(&request.first) {
        let _ = Opened::driver(library, Binding::Lazy);
    }
    let result = match &request.task {
        Task::Survey {
            drivers,
            run_kernels,
            resume,
        } => survey(&mut reporter, &request, drivers, *run_kernels, *resume),
        Task::Alone { driver } => alone(&mut reporter, &request, driver),
    };
    if let Err(refusal) = result {
        reporter.send(&Event::Refused(refusal));
    }
    reporter.call("exit", false);
    reporter.send(&Event::Done);
    leave()
}

/// Returns only in the process that is traced. The tracer ends as that one does.
fn trace(reporter: &mut Reporter) {
    match tracer::fork(&mut |access| reporter.send(&Event::Access(access))) {
        Ok(Side::Traced) => return reporter.pid = std::process::id(),
        Ok(Side::Tracer(WaitStatus::Signaled(_, signal, _))) => _ = nix::sys::signal::raise(signal),
        Ok(Side::Tracer(WaitStatus::Exited(_, status))) => std::process::exit(status),
        Ok(Side::Tracer(_)) => {}
        Err(reason) => {
            reporter.send(&Event::Untraced { reason });
            reporter.send(&Event::Done);
        }
    }
    leave()
}

fn prepare() {
    // Short of memory, the kernel is to kill the probe, and nothing else on the board.
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    let no_core = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: the limit outlives its call, `prctl` gets only integers, and a default action runs no
    // code.
    unsafe {
        // Drivers are to meet the signals as in a C program. Rust's own handlers turn a stack
        // overflow into an abort.
        for signal in [libc::SIGSEGV, libc::SIGBUS, libc::SIGPIPE] {
            libc::signal(signal, libc::SIG_DFL);
        }
        libc::setrlimit(libc::RLIMIT_CORE, &raw const no_core);
        libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
    }
}

fn platforms_of(reporter: &mut Reporter, name: &str) -> Option<(String, Vec<*mut c_void>)> {
    reporter.call("clIcdGetPlatformIDsKHR", false);
    // SAFETY: the type is that of cl_ext.h.
    let list = unsafe {
        Opened::if_loaded(name)?.icd_function::<GetPlatformIds>(c"clIcdGetPlatformIDsKHR", true)
    };
    Some((name.to_owned(), opencl::platforms(list.ok()?).ok()?))
}

/// The platforms that each loaded driver says are its own.
fn owners(reporter: &mut Reporter, drivers: &[String]) -> Vec<(String, Vec<Handle>)> {
    drivers
        .iter()
        .filter_map(|name| platforms_of(reporter, name))
        .collect()
}

fn survey(
    reporter: &mut Reporter,
    request: &Request,
    drivers: &[String],
    run_kernels: bool,
    resume: Position,
) -> Result<(), Refusal> {
    let loader = Opened::loader(&request.loader)?;
    // SAFETY: the type is that of cl.h.
    let list = unsafe { loader.function::<GetPlatformIds>(c"clGetPlatformIDs") }?;
    reporter.call("clGetPlatformIDs", false);
    let platforms = opencl::platforms(list);
    let owners = owners(reporter, if platforms.is_ok() { drivers } else { &[] });
    reporter.send(&Event::Discovered {
        status: platforms.as_ref().err().copied().unwrap_or(opencl::SUCCESS),
    });
    for (index, platform) in platforms
        .unwrap_or_default()
        .into_iter()
        .enumerate()
        .skip(resume.platform)
    {
        // SAFETY: the types are those of cl.h.
        let (platform_info, device_ids, device_info): (GetInfo, GetDeviceIds, GetInfo) = unsafe {
            (
                loader.function(c"clGetPlatformInfo")?,
                loader.function(c"clGetDeviceIDs")?,
                loader.function(c"clGetDeviceInfo")?,
            )
        };
        let drivers = owners
            .iter()
            .filter(|(_, owned)| owned.contains(&platform))
            .map(|(name, _)| name.clone())
            .collect();
        reporter.send(&Event::Platform { index, drivers });
        reporter.call("clGetPlatformInfo", false);
        let [name, vendor, version] = [
            opencl::PLATFORM_NAME,
            opencl::PLATFORM_VENDOR,
            opencl::PLATFORM_VERSION,
        ]
        .map(|key| opencl::name_info(platform_info, platform, key));
        reporter.send(&Event::PlatformInfo {
            name,
            vendor,
            version,
        });
        reporter.call("clGetDeviceIDs", false);
        let devices = opencl::devices(device_ids, platform)
            .inspect_err(|status| reporter.send(&Event::DevicesFailed { status: *status }));
        let first = if index == resume.platform {
            resume.device
        } else {
            0
        };
        for (index, device) in devices
            .unwrap_or_default()
            .into_iter()
            .enumerate()
            .skip(first)
        {
            reporter.send(&Event::Device { index });
            reporter.call("clGetDeviceInfo", false);
            let queried = Queried {
                function: device_info,
                device,
            };
            reporter.send(&Event::DeviceInfo(DeviceInfo::of(&queried).into()));
            if device::lacks_compiler(&queried) {
                reporter.send(&Event::Kernel(KernelResult::NoCompiler));
            } else if run_kernels {
                let result = kernel::run(&loader, platform, device, &mut |name, compiles| {
                    reporter.call(name, compiles)
                });
                reporter.send(&Event::Kernel(result));
            }
        }
    }
    Ok(())
}

/// Repeats a loader's steps with one driver (ocl-icd ocl_icd_loader.c, Khronos loader/icd.c).
fn alone(reporter: &mut Reporter, request: &Request, name: &str) -> Result<(), Refusal> {
    // Lazy binding is ocl-icd's, and so are the stricter tests.
    let as_ocl_icd = request.binding == Binding::Lazy;
    Opened::loader(&request.loader)?;
    let driver = Opened::driver(name, request.binding)?;
    reporter.call("clGetExtensionFunctionAddress", false);
    // SAFETY: the types are those of cl_ext.h and cl.h.
    let (list, exposed_info) = unsafe {
        (
            driver.icd_function::<GetPlatformIds>(c"clIcdGetPlatformIDsKHR", as_ocl_icd)?,
            driver.icd_function::<GetInfo>(c"clGetPlatformInfo", true),
        )
    };
    reporter.call("clIcdGetPlatformIDsKHR", false);
    let platforms = opencl::platforms(list).map_err(|status| Refusal::NoPlatform { status })?;
    let platform = *platforms.first().ok_or(Refusal::NoPlatform {
        status: opencl::SUCCESS,
    })?;
    reporter.call("clGetPlatformInfo", false);
    let table = opencl::dispatch(platform).or_else(|| {
        let functions = driver.functions_of(platform)?;
        reporter.send(&Event::NeedsIcd2);
        Some(functions)
    });
    let (info, device_ids) = table.ok_or(Refusal::LacksFunction {
        name: "a dispatch table".to_owned(),
    })?;
    let extensions =
        opencl::text_info(info, platform, opencl::PLATFORM_EXTENSIONS).unwrap_or_default();
    let suffix = opencl::text_info(info, platform, opencl::PLATFORM_ICD_SUFFIX);
    reporter.call("clGetDeviceIDs", false);
    let _ = opencl::devices(device_ids, platform);
    if suffix.is_err() {
        Err(Refusal::LacksIcdSuffix)
    } else if as_ocl_icd && exposed_info.is_err() {
        Err(Refusal::HidesPlatformInfo)
    } else if as_ocl_icd && !extensions.contains("cl_khr_icd") {
        Err(Refusal::LacksIcdExtension)
    } else {
        Ok(())
    }
}
