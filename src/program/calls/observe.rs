//! Reads what a stopped call is about: from its arguments, and by asking the library.

use std::mem::offset_of;
use std::sync::LazyLock;

use regex::bytes::Regex;

use super::library::Library;
use super::question::{self, Answers, Question};
use super::stop::Stop;
use super::wrapper::Frame;
use crate::api::{Function, Role};
use crate::catalog::error_codes;
use crate::facts::calls::{Asked, Build, Image, Kernel, UsedDevice};
use crate::probe::tracer::memory;
use crate::probe::{DeviceInfo, DeviceType, Properties};
use crate::{build_log, text};

const MAX_DEVICES: usize = 8;
const MAX_KNOWN_NAMES: usize = 64;
const MAX_NAME_CHARACTERS: usize = 200;
/// More than any device allows.
const MAX_ARGUMENTS: u32 = 1024;

// From the Khronos header cl.h.
const BUILD_ERROR: i32 = -2;
const TYPE_DEFAULT: u64 = 1;
const IMAGE_2D: u32 = 0x10F1;
const IMAGE_3D: u32 = 0x10F2;
/// The flags that say how kernels use an image.
const ACCESS_FLAGS: u64 = 7;

static KERNEL_DEFINITION: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?-u)kernel\s[^;{]*?\bvoid\s+(\w+)").expect("the pattern is constant and valid")
});

#[derive(Default)]
pub struct Observed {
    pub asked: Asked,
    /// Handles. The first is the one that the call is about.
    pub devices: Vec<u64>,
    pub kernel: Option<Kernel>,
    /// The names of the kernels that it is about.
    pub kernels: Vec<String>,
    /// The status of a build that is over, although its call succeeded or was another.
    pub build_status: Option<i32>,
}

pub struct Observer<'o> {
    pub library: &'o Library,
    pub stop: &'o Stop,
    pub answers: &'o Answers,
    pub function: &'static Function,
    pub arguments: Vec<u64>,
    /// Zero before the call, and after one that succeeded.
    pub status: i32,
}

pub fn platform_name(answers: &Answers, platform: u64) -> String {
    let platform = answers.object("clGetPlatformInfo", &[platform]);
    platform.name(question::PLATFORM_NAME)
}

pub fn describe(answers: &Answers, handle: u64) -> UsedDevice {
    let device = answers.object("clGetDeviceInfo", &[handle]);
    let platform = device.size(question::DEVICE_PLATFORM).unwrap_or(0);
    UsedDevice {
        info: DeviceInfo::of(&device),
        platform: platform_name(answers, platform),
    }
}

fn wanted_type(bits: u64) -> Option<DeviceType> {
    if bits.is_power_of_two() && bits != TYPE_DEFAULT {
        Some(DeviceType::of_bits(bits))
    } else {
        None
    }
}

impl Observer<'_> {
    fn words(&self, address: u64, count: usize) -> Vec<u64> {
        if address == 0 {
            return Vec::new();
        }
        let words = memory::block(self.stop.thread, address as usize, count);
        Vec::from_iter(words.into_iter().flatten().map(|word| word as u64))
    }

    fn string(&self, address: u64) -> String {
        memory::string(self.stop.thread, address as usize)
    }

    fn uint_at(&self, address: u64) -> u32 {
        let bytes = memory::bytes(self.stop.thread, address as usize, size_of::<u32>());
        bytes.try_into().map_or(0, u32::from_ne_bytes)
    }

    fn devices_of_context(&self, context: u64) -> Vec<u64> {
        let context = self.answers.object("clGetContextInfo", &[context]);
        context.handles(question::CONTEXT_DEVICES)
    }

    /// For `clGetDeviceIDs`, and for a context of a type. Its properties may name a platform.
    fn device_request(&self) -> Observed {
        const CONTEXT_PLATFORM: u64 = 0x1084;
        let platform = match self.function.role() {
            Role::Devices => self.arguments[0],
            _ => match self.words(self.arguments[0], 2)[..] {
                [CONTEXT_PLATFORM, platform] => platform,
                _ => 0,
            },
        };
        let asked = Asked::Device {
            wanted: wanted_type(self.arguments[1]),
            platform: platform_name(self.answers, platform),
        };
        Observed {
            asked,
            ..Observed::default()
        }
    }

    fn context(&self) -> Observed {
        let devices = if self.function.role() == Role::Context {
            let count = self.arguments[1] as u32 as usize;
            self.words(self.arguments[2], count.min(MAX_DEVICES))
        } else {
            self.devices_of_context(self.stop.result())
        };
        Observed {
            devices,
            ..Observed::default()
        }
    }

    /// `options` are those of the call, if it was a build.
    fn build(&self, program: u64, options: Option<u64>) -> Observed {
        let properties = self.answers.object("clGetProgramInfo", &[program]);
        let devices = properties.handles(question::PROGRAM_DEVICES);
        let on = |device: u64| {
            self.answers
                .object("clGetProgramBuildInfo", &[program, device])
        };
        let failed = devices.iter().take(MAX_DEVICES).find(|device| {
            on(**device).uint(question::BUILD_STATUS) == Some(BUILD_ERROR.cast_unsigned())
        });
        let device = failed.or(devices.first()).copied().unwrap_or(0);
        let options = match options {
            Some(address) => self.string(address),
            None => on(device).text(question::BUILD_OPTIONS).unwrap_or_default(),
        };
        let log = on(device).text(question::BUILD_LOG).unwrap_or_default();
        let mut observed = Observed {
            asked: Asked::Build(Build {
                options: build_log::options(&options),
                log: build_log::messages(log.lines()),
                milliseconds: 0,
            }),
            devices: vec![device],
            build_status: failed.map(|_| error_codes::BUILD_PROGRAM_FAILURE),
            ..Observed::default()
        };
        if failed.is_some() || self.status != 0 {
            let source = properties.text(question::PROGRAM_SOURCE);
            let source = text::to_bytes(&source.unwrap_or_default());
            for definition in KERNEL_DEFINITION.captures_iter(&source) {
                observed.kernels.push(text::from_bytes(&definition[1]));
            }
            observed.kernels.truncate(MAX_KNOWN_NAMES);
        }
        observed
    }

    fn kernel_creation(&self) -> Observed {
        let program = self.arguments[0];
        // A build with a callback may fail after its call has returned.
        if self.status == error_codes::INVALID_PROGRAM_EXECUTABLE {
            let build = self.build(program, None);
            if build.build_status.is_some() {
                return build;
            }
        }
        if self.function.name != "clCreateKernel" {
            return Observed::default();
        }
        let program = self.answers.object("clGetProgramInfo", &[program]);
        let known = program.text(question::PROGRAM_KERNEL_NAMES);
        let known = known.iter().flat_map(|names| names.split(';'));
        let known = known.filter(|name| !name.is_empty()).take(MAX_KNOWN_NAMES);
        let name = text::shorten(&self.string(self.arguments[1]), MAX_NAME_CHARACTERS);
        Observed {
            kernels: vec![name.clone()],
            asked: Asked::KernelName {
                name,
                known: Vec::from_iter(known.map(|name| text::shorten(name, MAX_NAME_CHARACTERS))),
            },
            ..Observed::default()
        }
    }

    fn argument(&self) -> Observed {
        let kernel = self.answers.object("clGetKernelInfo", &self.arguments[..1]);
        let kernel = Kernel {
            name: kernel.name(question::KERNEL_NAME),
            argument_count: kernel.uint(question::KERNEL_ARGUMENT_COUNT),
            ..Kernel::default()
        };
        Observed {
            kernels: vec![kernel.name.clone()],
            kernel: Some(kernel),
            ..Observed::default()
        }
    }

    fn launch_sizes(&self, kernel: &Kernel) -> Asked {
        let mut global = Vec::new();
        let mut local = Vec::new();
        if let [_, _, dimensions, _, all, group, _, _, _] = self.arguments[..] {
            let dimensions = (dimensions as u32).min(3) as usize;
            global = self.words(all, dimensions);
            local = self.words(group, dimensions);
        }
        let mut unset = Vec::new();
        if self.status == error_codes::INVALID_KERNEL_ARGS
            && let Some(set) = self
                .library
                .arguments_set(self.stop.thread, self.arguments[1])
        {
            unset.extend(0..kernel.argument_count.unwrap_or(0).min(MAX_ARGUMENTS));
            unset.retain(|index| !set.contains(index));
        }
        Asked::Launch {
            global,
            local,
            unset,
        }
    }

    fn launch(&self) -> Observed {
        let handle = self.arguments[1];
        let device = self.stop.word(offset_of!(Frame, device)) as u64;
        let mut kernel = Kernel {
            name: self.stop.kernel_name(),
            ..Kernel::default()
        };
        // A kernel that does not know its name may be none at all.
        let handle = if kernel.name.is_empty() { 0 } else { handle };
        let on_device = self
            .answers
            .object("clGetKernelWorkGroupInfo", &[handle, device]);
        kernel.local_memory_bytes = on_device.ulong(question::KERNEL_LOCAL_MEMORY);
        let mut asked = Asked::Nothing;
        if self.status != 0 {
            kernel.work_group_size = on_device.size(question::KERNEL_WORK_GROUP_SIZE);
            let required = on_device.three_sizes(question::KERNEL_REQUIRED_SIZE);
            kernel.required_size = required.filter(|size| *size != [0; 3]);
            let properties = self.answers.object("clGetKernelInfo", &[handle]);
            kernel.argument_count = properties.uint(question::KERNEL_ARGUMENT_COUNT);
            asked = self.launch_sizes(&kernel);
        }
        Observed {
            asked,
            devices: vec![device],
            kernels: vec![kernel.name.clone()],
            kernel: Some(kernel),
            ..Observed::default()
        }
    }

    fn buffer(&self) -> Observed {
        let bytes = self.function.size_argument().map(|at| self.arguments[at]);
        Observed {
            asked: bytes.map_or(Asked::Nothing, |bytes| Asked::Buffer { bytes }),
            devices: self.devices_of_context(self.arguments[0]),
            ..Observed::default()
        }
    }

    fn offered_orders(&self, flags: u64, kind: u32, data_type: u32) -> Option<Vec<u32>> {
        let formats = self.answers.get(Question {
            function: "clGetSupportedImageFormats",
            first_arguments: vec![self.arguments[0], flags & ACCESS_FLAGS, kind.into()],
            bytes: None,
            unit: size_of::<[u32; 2]>(),
        })?;
        let (numbers, _) = formats.as_chunks();
        let mut orders = Vec::new();
        for format in numbers.chunks_exact(2) {
            if u32::from_ne_bytes(format[1]) == data_type {
                orders.push(u32::from_ne_bytes(format[0]));
            }
        }
        Some(text::unique(orders))
    }

    fn image(&self) -> Observed {
        let first = 1 + usize::from(self.function.name.ends_with("Properties"));
        let flags = self.arguments[first];
        let format = self.arguments[first + 1];
        let rest = &self.arguments[first + 2..];
        let mut kind = IMAGE_3D;
        let mut size = rest[..3].to_vec();
        if self.function.name.ends_with("2D") {
            kind = IMAGE_2D;
        } else if !self.function.name.ends_with("3D") {
            // A `cl_image_desc` has the type, and then the three sizes.
            kind = self.uint_at(rest[0]);
            size = Vec::from_iter(self.words(rest[0], 4).into_iter().skip(1));
        }
        size.truncate(match kind {
            IMAGE_2D => 2,
            IMAGE_3D => 3,
            _ => 0,
        });
        let data_type = self.uint_at(format.wrapping_add(4));
        let image = Image {
            order: self.uint_at(format),
            data_type,
            size,
            offered_orders: self.offered_orders(flags, kind, data_type),
        };
        Observed {
            asked: Asked::Image(image),
            devices: self.devices_of_context(self.arguments[0]),
            ..Observed::default()
        }
    }

    pub fn observe(&self) -> Observed {
        // The library would crash on a question about an object that is none.
        if error_codes::is_of_invalid_object(self.status) {
            return Observed::default();
        }
        let mut observed = match self.function.role() {
            Role::Devices => self.device_request(),
            Role::ContextOfType if self.status != 0 => self.device_request(),
            Role::Context | Role::ContextOfType => self.context(),
            Role::Build if self.function.has_status_argument() => {
                self.build(self.stop.result(), Some(self.arguments[3]))
            }
            Role::Build => self.build(self.arguments[0], Some(self.arguments[3])),
            Role::Kernel => self.kernel_creation(),
            Role::Argument => self.argument(),
            Role::Launch => self.launch(),
            Role::Buffer => self.buffer(),
            Role::Image => self.image(),
            _ => Observed::default(),
        };
        observed.devices.retain(|device| *device != 0);
        observed.devices.truncate(MAX_DEVICES);
        observed
    }
}
