//! What a device says of itself. It gets only the queries of its own OpenCL version. An answer that
//! the driver refuses stays unknown.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::opencl;
use crate::text;

// From the Khronos header cl.h.
const TYPE: u32 = 0x1000;
const MAX_COMPUTE_UNITS: u32 = 0x1002;
const MAX_WORK_GROUP_SIZE: u32 = 0x1004;
const MAX_WORK_ITEM_SIZES: u32 = 0x1005;
const MAX_CLOCK_FREQUENCY: u32 = 0x100C;
const MAX_MEM_ALLOC_SIZE: u32 = 0x1010;
const IMAGE2D_MAX_WIDTH: u32 = 0x1011;
const IMAGE2D_MAX_HEIGHT: u32 = 0x1012;
const IMAGE3D_MAX_WIDTH: u32 = 0x1013;
const IMAGE3D_MAX_HEIGHT: u32 = 0x1014;
const IMAGE3D_MAX_DEPTH: u32 = 0x1015;
const IMAGE_SUPPORT: u32 = 0x1016;
const GLOBAL_MEM_SIZE: u32 = 0x101F;
const MAX_CONSTANT_BUFFER_SIZE: u32 = 0x1020;
const LOCAL_MEM_TYPE: u32 = 0x1022;
const LOCAL_MEM_SIZE: u32 = 0x1023;
const COMPILER_AVAILABLE: u32 = 0x1028;
const NAME: u32 = 0x102B;
const DRIVER_VERSION: u32 = 0x102D;
const PROFILE: u32 = 0x102E;
const VERSION: u32 = 0x102F;
const EXTENSIONS: u32 = 0x1030;
const OPENCL_C_VERSION: u32 = 0x103D;
const NON_UNIFORM_WORK_GROUP_SUPPORT: u32 = 0x1065;
const LOCAL: u32 = 1;
const TYPE_CPU: u64 = 1 << 1;
const TYPE_GPU: u64 = 1 << 2;

/// Real drivers have about a hundred at most, and the longest name has about 60 characters.
const MAX_EXTENSIONS: usize = 256;
const MAX_EXTENSION_BYTES: usize = 96;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum DeviceType {
    Gpu,
    Cpu,
    #[default]
    Other,
}

/// Each is nothing where it is not known.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct DeviceLimits {
    pub compute_units: Option<u32>,
    /// The work-items of one work-group, in all dimensions together.
    pub work_group_size: Option<u64>,
    /// The same, for each dimension.
    pub work_item_sizes: Option<[u64; 3]>,
    /// Of one buffer or image.
    pub allocation_bytes: Option<u64>,
    pub global_memory_bytes: Option<u64>,
    pub local_memory_bytes: Option<u64>,
    pub constant_buffer_bytes: Option<u64>,
    /// Width and height, in pixels.
    pub image_2d: Option<[u64; 2]>,
    pub image_3d: Option<[u64; 3]>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct DeviceInfo {
    pub name: String,
    #[serde(rename = "type")]
    pub device_type: DeviceType,
    pub version: String,
    pub driver_version: String,
    /// Of the kernel language, which may be older than the device's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub c_version: Option<String>,
    pub clock_mhz: Option<u32>,
    /// It says `FULL_PROFILE`, and so must have a compiler.
    pub has_full_profile: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub has_images: Option<bool>,
    /// Only a device of OpenCL 3.0 says this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub has_non_uniform_groups: Option<bool>,
    /// Its local memory is no mere part of the global memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub has_own_local_memory: Option<bool>,
    /// Nothing if they are not known, as in a report of 0.2.0. That is not an empty list.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub extensions: Option<Vec<String>>,
    #[serde(skip_serializing_if = "DeviceLimits::is_unknown")]
    pub limits: DeviceLimits,
}

impl DeviceLimits {
    fn is_unknown(&self) -> bool {
        *self == Self::default()
    }
}

/// A report keeps such a name unmasked, so any other word is dropped.
fn is_extension(word: &str) -> bool {
    word.starts_with("cl")
        && word.len() <= MAX_EXTENSION_BYTES
        && word
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

/// An OpenCL object that answers queries, in the caller or in a watched program.
pub trait Properties {
    fn bytes<const N: usize>(&self, key: u32) -> Option<[u8; N]>;

    fn text(&self, key: u32) -> Option<String>;

    fn uint(&self, key: u32) -> Option<u32> {
        self.bytes(key).map(u32::from_ne_bytes)
    }

    fn ulong(&self, key: u32) -> Option<u64> {
        self.bytes(key).map(u64::from_ne_bytes)
    }

    /// A `size_t` or a handle, which has 32 bits on some boards.
    fn size(&self, key: u32) -> Option<u64> {
        Some(usize::from_ne_bytes(self.bytes(key)?) as u64)
    }

    fn three_sizes(&self, key: u32) -> Option<[u64; 3]> {
        let bytes: [u8; size_of::<[usize; 3]>()] = self.bytes(key)?;
        let (words, _) = bytes.as_chunks();
        Some([0, 1, 2].map(|at| usize::from_ne_bytes(words[at]) as u64))
    }

    /// A short text. It is empty if the driver gives none.
    fn name(&self, key: u32) -> String {
        let name = self.text(key).unwrap_or_default();
        text::shorten(&name, opencl::MAX_NAME_CHARACTERS)
    }
}

pub fn lacks_compiler(device: &impl Properties) -> bool {
    device.uint(COMPILER_AVAILABLE) == Some(0)
}

impl DeviceType {
    /// From a `cl_device_type`.
    pub fn of_bits(bits: u64) -> Self {
        if bits & TYPE_GPU != 0 {
            Self::Gpu
        } else if bits & TYPE_CPU != 0 {
            Self::Cpu
        } else {
            Self::Other
        }
    }
}

fn extensions(device: &impl Properties) -> Option<Vec<String>> {
    let list = device.text(EXTENSIONS)?;
    let names = list.split_whitespace().filter(|word| is_extension(word));
    Some(text::unique(names.take(MAX_EXTENSIONS).map(str::to_owned)))
}

fn sizes<const N: usize>(device: &impl Properties, keys: [u32; N]) -> Option<[u64; N]> {
    let mut sizes = [0; N];
    for (size, key) in sizes.iter_mut().zip(keys) {
        *size = device.size(key)?;
    }
    Some(sizes)
}

fn limits(device: &impl Properties, has_images: bool) -> DeviceLimits {
    let mut limits = DeviceLimits {
        compute_units: device.uint(MAX_COMPUTE_UNITS),
        work_group_size: device.size(MAX_WORK_GROUP_SIZE),
        work_item_sizes: device.three_sizes(MAX_WORK_ITEM_SIZES),
        allocation_bytes: device.ulong(MAX_MEM_ALLOC_SIZE),
        global_memory_bytes: device.ulong(GLOBAL_MEM_SIZE),
        local_memory_bytes: device.ulong(LOCAL_MEM_SIZE),
        constant_buffer_bytes: device.ulong(MAX_CONSTANT_BUFFER_SIZE),
        ..DeviceLimits::default()
    };
    if has_images {
        limits.image_2d = sizes(device, [IMAGE2D_MAX_WIDTH, IMAGE2D_MAX_HEIGHT]);
        limits.image_3d = sizes(
            device,
            [IMAGE3D_MAX_WIDTH, IMAGE3D_MAX_HEIGHT, IMAGE3D_MAX_DEPTH],
        );
    }
    limits
}

impl DeviceInfo {
    pub fn of(device: &impl Properties) -> Self {
        let has_images = device.uint(IMAGE_SUPPORT).map(|answer| answer != 0);
        let mut info = Self {
            name: device.name(NAME),
            device_type: DeviceType::of_bits(device.ulong(TYPE).unwrap_or(0)),
            version: device.name(VERSION),
            driver_version: device.name(DRIVER_VERSION),
            c_version: Some(device.name(OPENCL_C_VERSION)).filter(|version| !version.is_empty()),
            clock_mhz: device.uint(MAX_CLOCK_FREQUENCY),
            has_full_profile: device.name(PROFILE) == "FULL_PROFILE",
            has_images,
            has_non_uniform_groups: None,
            has_own_local_memory: device.uint(LOCAL_MEM_TYPE).map(|kind| kind == LOCAL),
            extensions: extensions(device),
            limits: limits(device, has_images == Some(true)),
        };
        if info.opencl_version() >= Some((3, 0)) {
            let answer = device.uint(NON_UNIFORM_WORK_GROUP_SUPPORT);
            info.has_non_uniform_groups = answer.map(|answer| answer != 0);
        }
        info
    }

    /// Nothing if its extensions are not known.
    pub fn has_extension(&self, name: &str) -> Option<bool> {
        Some(self.extensions.as_ref()?.iter().any(|known| known == name))
    }

    /// (1, 2) for "OpenCL 1.2 v1.r14p0".
    pub fn opencl_version(&self) -> Option<(u32, u32)> {
        let number = self.version.strip_prefix("OpenCL ")?.split(' ').next()?;
        match text::version_numbers(number)[..] {
            [major, minor] => Some((major, minor)),
            _ => None,
        }
    }
}
