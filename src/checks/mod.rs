//! The decisions of a live run: which faults the facts show, and what each one blocks.
//!
//! A check is a pure function of the [`Context`]. It calls `catalog` for the words and the fixes, and it never sees
//! another check's findings: `diagnose` puts them together.

mod access;
mod android;
pub mod build;
mod context;
pub mod device;
mod draft;
mod driver;
pub mod hardware;
mod icd_file;
mod investigation;
mod kernel;
mod linking;
pub mod loader;
mod messages;
mod program;
mod registration;
mod runtime;
pub mod switch;
mod unchecked;

pub use self::context::{Context, Installed};
pub use self::draft::{Draft, DriverId, Impact, Proof};

/// Findings of equal weight are shown in this order.
pub const CHECKS: &[fn(&Context) -> Vec<Draft>] = &[
    loader::program,
    loader::check,
    loader::environments,
    android::check,
    registration::check,
    icd_file::check,
    investigation::check,
    driver::check,
    runtime::check,
    kernel::check,
    device::check,
    switch::check,
    program::check,
    messages::check,
    unchecked::check,
    hardware::useless_drivers,
];
