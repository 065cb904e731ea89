//! The words. Each kind of finding stands beside the one function that words it and chooses its
//! fixes.
//!
//! Those functions take plain evidence and decide nothing, so the live checks and `log` can both
//! call them, and a fault reads the same whichever way it was found.

pub mod android;
pub mod build;
pub mod calls;
pub mod causes;
pub mod compose;
pub mod crash;
pub mod device;
pub mod driver;
pub mod error_codes;
pub mod hardware;
pub mod icd_file;
pub mod investigation;
pub mod kernel;
pub mod kernel_build;
pub mod limits;
pub mod linking;
pub mod loader;
pub mod messages;
pub mod needs;
pub mod paste;
pub mod probe;
pub mod problem;
pub mod program;
pub mod registration;
pub mod release;
pub mod runtime;
pub mod start;
pub mod symbols;
pub mod unchecked;

use crate::finding::Kind;

/// In the order of `explain` and the manual.
pub const KINDS: &[&Kind] = &[
    &hardware::NO_OPENCL_HARDWARE,
    &kernel::DRIVER_MISSING,
    &kernel::RIVAL,
    &kernel::FIRMWARE_MISSING,
    &hardware::CONTAINER_HOST,
    &loader::LOADER_MISSING,
    &loader::LOADER_SHADOWED,
    &loader::LOADER_OUTDATED,
    &loader::LINK_NAME_MISSING,
    &loader::PROGRAM_UNSUITED,
    &driver::VENDOR_LIBRARY_REPLACED,
    &driver::ICD_UNUSED,
    &registration::DIRECTORY_MISNAMED,
    &registration::DIRECTORY_UNUSABLE,
    &registration::ICD_MISPLACED,
    &registration::LOOKS_ELSEWHERE,
    &registration::VARIABLE_HIDES,
    &registration::VARIABLE_IGNORED,
    &registration::UNREGISTERED,
    &investigation::LAYER_BREAKS,
    &icd_file::MALFORMED,
    &icd_file::UNREADABLE,
    &icd_file::DUPLICATE,
    &android::LIBRARY_PATH,
    &android::NOT_PUBLIC,
    &symbols::UNVERSIONED_LIBRARY,
    &linking::PRELOAD_IGNORED,
    &hardware::NO_DRIVER,
    &hardware::GPU_WITHOUT_DRIVER,
    &hardware::NOT_SERVED,
    &hardware::CPU_ONLY,
    &driver::NOT_FOUND,
    &driver::NOT_A_DRIVER,
    &linking::MISSING_DEPENDENCY,
    &linking::UNUSABLE_LIBRARY,
    &linking::WRONG_LIBC,
    &symbols::MISSING_VERSION,
    &symbols::UNDEFINED_SYMBOL,
    &runtime::PART_MISSING,
    &runtime::CACHE_UNUSABLE,
    &investigation::DAEMON_UNREACHABLE,
    &investigation::VARIABLE_BREAKS,
    &investigation::RESOURCE_LIMIT,
    &kernel::WRONG_DRIVER,
    &release::UNSUITED,
    &kernel::VERSION_MISMATCH,
    &problem::KNOWN_PROBLEM,
    &android::TERMUX_PLACEHOLDER,
    &probe::CRASH,
    &probe::HANG,
    &probe::REJECTED,
    &device::NODE_MISSING,
    &device::NODE_WRONG,
    &device::PERMISSION,
    &device::CGROUP,
    &device::NODEV_MOUNT,
    &device::SECURITY_POLICY,
    &device::WITHOUT_DRIVER,
    &investigation::DEVICE_CALL_FAILS,
    &runtime::NOT_ENABLED,
    &probe::NO_DEVICES,
    &probe::KERNEL_FAILED,
    &probe::UNFINISHED,
    &probe::UNMET,
    &program::VARIABLE,
    &program::NEEDS_GPU,
    &needs::REFUSES_DEVICE,
    &needs::WITHOUT_BACKEND,
    &program::MESSAGE,
    &paste::OPENCL_ERROR,
    &crash::FUNCTION_MISSING,
    &crash::CRASH,
    &crash::HANG,
    &program::UNRELATED,
    &messages::HARMLESS,
    &unchecked::NOT_CHECKED,
    &build::COMPILER_MISSING,
    &build::HEADERS_MISSING,
    &build::LIBRARY_MISSING,
    &build::UNNAMED_DEPENDENCY,
    &build::PKG_CONFIG_MISSING,
    &paste::NO_PLATFORMS,
    &paste::PROGRAM_FAILED,
    &paste::NOTHING_RECOGNISED,
    &start::CANNOT_START,
];

pub fn find(id: &str) -> Option<&'static Kind> {
    KINDS.iter().copied().find(|kind| kind.id == id)
}
