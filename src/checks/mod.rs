//! The sources of faults for a system whose facts are known. Each says what is wrong, whose it is,
//! and what it blocks.
//!
//! A source is a pure function of the [`Context`]. It calls `catalog` for the words and the fixes,
//! and it never sees another source's faults: `diagnose` puts them together.

mod access;
mod android;
pub mod build;
mod calls;
mod context;
pub mod device;
mod driver;
pub mod hardware;
mod icd_file;
mod investigation;
mod kernel;
mod linking;
pub mod listed;
mod loader;
mod messages;
pub mod needs;
pub mod probe;
mod problems;
mod program;
mod registration;
pub mod release;
pub mod requirement;
mod run;
mod runtime;
pub mod switch;
mod unchecked;

pub use self::context::{Context, Installed};
use self::hardware::Usability;
use crate::finding::Fault;

/// What the files, settings and hardware will do. Faults of equal weight are shown in this order.
const PREDICTIONS: &[fn(&Context) -> Vec<Fault>] = &[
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
    release::check,
    device::check,
    device::past_denials,
    switch::check,
    program::check,
    messages::check,
    unchecked::check,
    hardware::useless_drivers,
];

/// The sources that must know what works. Their faults are not refuted.
const CONCLUSIONS: &[fn(&Context, &Usability) -> Vec<Fault>] = &[
    hardware::gaps,
    needs::check,
    run::check,
    problems::check,
    unchecked::newer_report,
];

pub fn predictions(context: &Context) -> Vec<Fault> {
    if !context.facts.is_about_opencl() {
        return loader::program(context);
    }
    if context.facts.is_container_host(context.rules) {
        return hardware::container_host(context);
    }
    PREDICTIONS
        .iter()
        .flat_map(|source| source(context))
        .collect()
}

pub fn conclusions(context: &Context, usability: &Usability) -> Vec<Fault> {
    CONCLUSIONS
        .iter()
        .flat_map(|source| source(context, usability))
        .collect()
}
