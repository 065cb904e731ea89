//! What a device says of itself. Only queries of OpenCL 1.1 are made, which every driver knows. An
//! answer that the driver refuses stays unknown.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::opencl::{self, GetInfo, Handle};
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
const LOCAL_MEM_SIZE: u32 = 0x1023;
const COMPILER_AVAILABLE: u32 = 0x1028;
const NAME: u32 = 0x102B;
const DRIVER_VERSION: u32 = 0x102D;
const PROFILE: u32 = 0x102E;
const VERSION: u32 = 0x102F;
const EXTENSIONS: u32 = 0x1030;
const OPENCL_C_VERSION: u32 = 0x103D;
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

/// A device, with the function that asks it.
#[derive(Clone, Copy)]
pub struct Queried {
    pub function: GetInfo,
    pub device: Handle,
}

impl Queried {
    fn number<N: Default>(self, key: u32) -> Option<N> {
        opencl::number_info(self.function, self.device, key)
    }

    /// A `size_t` has 32 bits on some boards.
    fn size(self, key: u32) -> Option<u64> {
        self.number::<usize>(key).map(|size| size as u64)
    }

    fn name(self, key: u32) -> String {
        opencl::name_info(self.function, self.device, key)
    }

    pub fn lacks_compiler(self) -> bool {
        self.number::<u32>(COMPILER_AVAILABLE) == Some(0)
    }

    fn device_type(self) -> DeviceType {
        let bits = self.number::<u64>(TYPE).unwrap_or(0);
        if bits & TYPE_GPU != 0 {
            DeviceType::Gpu
        } else if bits & TYPE_CPU != 0 {
            DeviceType::Cpu
        } else {
            DeviceType::Other
        }
    }

    fn extensions(self) -> Option<Vec<String>> {
        let list = opencl::text_info(self.function, self.device, EXTENSIONS).ok()?;
        let names = list.split_whitespace().filter(|word| is_extension(word));
        Some(text::unique(names.take(MAX_EXTENSIONS).map(str::to_owned)))
    }

    fn image_2d(self) -> Option<[u64; 2]> {
        Some([
            self.size(IMAGE2D_MAX_WIDTH)?,
            self.size(IMAGE2D_MAX_HEIGHT)?,
        ])
    }

    fn image_3d(self) -> Option<[u64; 3]> {
        Some([
            self.size(IMAGE3D_MAX_WIDTH)?,
            self.size(IMAGE3D_MAX_HEIGHT)?,
            self.size(IMAGE3D_MAX_DEPTH)?,
        ])
    }

    fn limits(self, has_images: bool) -> DeviceLimits {
        let work_item_sizes = self.number::<[usize; 3]>(MAX_WORK_ITEM_SIZES);
        DeviceLimits {
            compute_units: self.number(MAX_COMPUTE_UNITS),
            work_group_size: self.size(MAX_WORK_GROUP_SIZE),
            work_item_sizes: work_item_sizes.map(|sizes| sizes.map(|size| size as u64)),
            allocation_bytes: self.number(MAX_MEM_ALLOC_SIZE),
            global_memory_bytes: self.number(GLOBAL_MEM_SIZE),
            local_memory_bytes: self.number(LOCAL_MEM_SIZE),
            constant_buffer_bytes: self.number(MAX_CONSTANT_BUFFER_SIZE),
            image_2d: if has_images { self.image_2d() } else { None },
            image_3d: if has_images { self.image_3d() } else { None },
        }
    }

    pub fn describe(self) -> DeviceInfo {
        let has_images = self.number::<u32>(IMAGE_SUPPORT).map(|answer| answer != 0);
        DeviceInfo {
            name: self.name(NAME),
            device_type: self.device_type(),
            version: self.name(VERSION),
            driver_version: self.name(DRIVER_VERSION),
            c_version: Some(self.name(OPENCL_C_VERSION)).filter(|version| !version.is_empty()),
            clock_mhz: self.number(MAX_CLOCK_FREQUENCY),
            has_full_profile: self.name(PROFILE) == "FULL_PROFILE",
            has_images,
            extensions: self.extensions(),
            limits: self.limits(has_images == Some(true)),
        }
    }
}
