//! The OpenCL calls of the user's command, in all its processes. No kernel source and no value of a
//! macro is ever in here.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::api::{self, Role};
use crate::probe::{DeviceInfo, DeviceType};

/// Why calls may have been missed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Missed {
    /// By `--no-calls`.
    SwitchedOff,
    /// A process was refused the memory for the wrapper.
    NoMemory,
    /// A process reached a driver, but through no library that has all of OpenCL 1.0.
    NoLibrary,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Tally {
    pub function: String,
    pub calls: u64,
    pub failures: u64,
}

/// A device that the program chose, as it described itself to that program.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct UsedDevice {
    pub platform: String,
    #[serde(flatten)]
    pub info: DeviceInfo,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Launches {
    /// A position in `devices`. Nothing if the driver did not say.
    pub device: Option<usize>,
    /// Empty for the kernels that are not listed one by one.
    pub kernel: String,
    pub count: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Build {
    /// A macro has its name only.
    pub options: Vec<String>,
    pub milliseconds: u64,
    /// The compiler's messages, without the lines of source that it quotes.
    pub log: Vec<String>,
}

/// A kernel on a device. Each limit is nothing where it is not known.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Kernel {
    pub name: String,
    pub work_group_size: Option<u64>,
    /// From `reqd_work_group_size` in its source.
    pub required_size: Option<[u64; 3]>,
    pub local_memory_bytes: Option<u64>,
    pub argument_count: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Image {
    /// The numbers of cl.h.
    pub order: u32,
    pub data_type: u32,
    /// Width and height, and the depth of a 3D image.
    pub size: Vec<u64>,
    /// The channel orders that the device offers with this data type.
    pub offered_orders: Option<Vec<u32>>,
}

/// What a call asked for, beyond the numbers that were its arguments.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Asked {
    #[default]
    Nothing,
    Device {
        /// Nothing for any type.
        wanted: Option<DeviceType>,
        platform: String,
    },
    Build(Build),
    KernelName {
        name: String,
        known: Vec<String>,
    },
    Launch {
        global: Vec<u64>,
        /// Empty if the driver was to choose.
        local: Vec<u64>,
        /// The arguments that are known not to be set.
        unset: Vec<u32>,
    },
    Buffer {
        bytes: u64,
    },
    Image(Image),
}

/// What succeeded after a call had failed for the last time.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Later {
    /// Calls of any function but those that release things, also those that failed.
    pub calls: u64,
    /// Calls of a function with the same purpose.
    pub alike: u64,
    pub builds: u64,
    pub launches: u64,
    /// Launches of the kernel that it was about. For a build, of any kernel in its source.
    pub own_launches: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct FailedCall {
    pub function: String,
    /// Zero for a function that has no status.
    pub status: i32,
    pub count: u64,
    pub arguments: Vec<u64>,
    pub asked: Asked,
    pub device: Option<usize>,
    pub kernel: Option<Kernel>,
    pub later: Later,
    /// Its process ended with a failure.
    pub process_failed: bool,
}

/// The code that a thread was in when it crashed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Site {
    #[default]
    Program,
    Driver,
    /// Code that a driver for the CPU has compiled.
    Kernel,
    /// It called a null pointer.
    Nowhere,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Crash {
    pub signal: String,
    pub site: Site,
    /// The file with that code, or the nearest on the stack if that is the C library.
    pub file: Option<String>,
    /// The call in progress: that of the crashing thread, or else another thread's.
    pub call: Option<String>,
    /// A C++ exception was thrown inside the call, and could not pass the wrapper.
    pub is_exception: bool,
    pub device: Option<usize>,
    pub last_kernel: Option<Kernel>,
    /// By processes that ended after it.
    pub later_launches: u64,
}

/// A call that had not returned when its process was ended, or was left.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Wait {
    pub call: String,
    pub milliseconds: u64,
    /// From the loading of OpenCL to the end.
    pub watched_milliseconds: u64,
    pub device: Option<usize>,
    pub last_kernel: Option<Kernel>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Calls {
    pub missed: Option<Missed>,
    pub tallies: Vec<Tally>,
    pub devices: Vec<UsedDevice>,
    /// The most frequent first.
    pub launches: Vec<Launches>,
    /// The slowest builds that succeeded. Those that failed are in `failures`.
    pub builds: Vec<Build>,
    pub build_milliseconds: u64,
    /// In the order in which each first failed.
    pub failures: Vec<FailedCall>,
    /// The functions that were looked up, and are not there.
    pub absent: Vec<String>,
    /// The functions of extensions that were looked up and found. Their calls are not seen.
    pub fetched: Vec<String>,
    pub largest_buffer_bytes: u64,
    /// Of one argument of a kernel. A large one is local memory.
    pub largest_argument_bytes: u64,
    pub crash: Option<Crash>,
    pub wait: Option<Wait>,
}

impl FailedCall {
    pub fn role(&self) -> Role {
        api::role_of(&self.function)
    }

    pub fn kernel_name(&self) -> &str {
        self.kernel.as_ref().map_or("", |kernel| &kernel.name)
    }
}

impl Calls {
    pub fn device(&self, position: Option<usize>) -> Option<&UsedDevice> {
        self.devices.get(position?)
    }

    /// The calls that succeeded, of the functions with these roles.
    pub fn passed(&self, roles: &[Role]) -> u64 {
        let mut passed: u64 = 0;
        for tally in &self.tallies {
            if roles.contains(&api::role_of(&tally.function)) {
                passed = passed.saturating_add(tally.calls.saturating_sub(tally.failures));
            }
        }
        passed
    }

    pub fn has_context(&self) -> bool {
        self.passed(&[Role::Context, Role::ContextOfType]) > 0
    }

    pub fn has_tried_build(&self) -> bool {
        !self.builds.is_empty() || self.failures.iter().any(|call| call.role() == Role::Build)
    }

    pub fn has_launched(&self) -> bool {
        !self.launches.is_empty()
    }

    /// For each device, how many kernels were launched on it.
    pub fn launches_by_device(&self) -> Vec<(Option<&UsedDevice>, u64)> {
        let positions = crate::text::unique(self.launches.iter().map(|launches| launches.device));
        let mut sums = Vec::new();
        for position in positions {
            let own = self.launches.iter().filter(|all| all.device == position);
            let sum = own.fold(0, |sum: u64, all| sum.saturating_add(all.count));
            sums.push((self.device(position), sum));
        }
        sums
    }

    /// It has fetched a function that runs kernels.
    pub fn may_launch_unseen(&self) -> bool {
        let is_launcher = |name: &String| name.starts_with("clEnqueueCommandBuffer");
        self.fetched.iter().any(is_launcher)
    }
}
