//! Adds what was seen to the record of a run, within its bounds.

use super::library::{Library, OpenFailure};
use crate::api::{self, FUNCTIONS, Role};
use crate::facts::calls::{Asked, Build, Calls, FailedCall, Later, Launches, Tally, UsedDevice};
use crate::facts::loader::is_opencl_function;

const MAX_DEVICES: usize = 16;
const MAX_KERNELS: usize = 32;
const MAX_BUILDS: usize = 8;
const MAX_FAILURES: usize = 24;
const MAX_LOOKUPS: usize = 64;
const MAX_FUNCTION_BYTES: usize = 80;

/// Nothing if there are too many. Two devices of one name count as one.
pub fn add_device(calls: &mut Calls, device: UsedDevice) -> Option<usize> {
    let is_same = |known: &UsedDevice| {
        known.platform == device.platform && known.info.name == device.info.name
    };
    if let Some(position) = calls.devices.iter().position(is_same) {
        return Some(position);
    }
    if calls.devices.len() == MAX_DEVICES {
        return None;
    }
    calls.devices.push(device);
    Some(calls.devices.len() - 1)
}

pub fn add_build(calls: &mut Calls, build: Build) {
    let slower = |known: &Build| known.milliseconds >= build.milliseconds;
    let position = calls.builds.partition_point(slower);
    calls.builds.insert(position, build);
    calls.builds.truncate(MAX_BUILDS);
}

/// A report keeps such a name unmasked, so any other word is dropped.
pub fn add_lookup(names: &mut Vec<String>, name: String) {
    let is_word = name
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    let is_function = is_opencl_function(&name) && is_word && name.len() <= MAX_FUNCTION_BYTES;
    if is_function && names.len() < MAX_LOOKUPS && !names.contains(&name) {
        names.push(name);
    }
}

fn first_error(build: &Build) -> Option<String> {
    Some(crate::build_log::first_error(&build.log)?.text)
}

/// Whether two failures are one that was repeated, perhaps with other sizes.
fn is_repeat(call: &FailedCall, other: &FailedCall) -> bool {
    let asks_the_same = match (&call.asked, &other.asked) {
        (Asked::Build(build), Asked::Build(earlier)) => first_error(build) == first_error(earlier),
        (Asked::Device { .. } | Asked::KernelName { .. }, _) => call.asked == other.asked,
        _ => true,
    };
    asks_the_same
        && call.function == other.function
        && call.status == other.status
        && call.kernel_name() == other.kernel_name()
}

/// Keeps the first failures, which the others often follow from, and the last one, which may end
/// the program.
fn add_bounded<T>(list: &mut Vec<T>, mut new: T, call_of: fn(&mut T) -> &mut FailedCall) {
    for known in list.iter_mut() {
        if is_repeat(call_of(known), call_of(&mut new)) {
            call_of(&mut new).count += call_of(known).count;
            *known = new;
            return;
        }
    }
    if list.len() == MAX_FAILURES {
        let mut all = list.iter_mut();
        let query = all.position(|known| call_of(known).role() == Role::Query);
        list.remove(query.unwrap_or(MAX_FAILURES - 1));
    }
    list.push(new);
}

pub fn add_failure(library: &mut Library, failure: OpenFailure) {
    add_bounded(&mut library.failures, failure, |open| &mut open.call);
}

fn add_launches(calls: &mut Calls, launches: Launches) {
    let mut all = calls.launches.iter_mut();
    match all.find(|known| known.device == launches.device && known.kernel == launches.kernel) {
        Some(known) => known.count += launches.count,
        None if launches.count > 0 => calls.launches.push(launches),
        None => {}
    }
}

/// The rarer kernels are added up by device.
fn bound_launches(calls: &mut Calls) {
    calls
        .launches
        .sort_by(|a, b| b.count.cmp(&a.count).then(a.kernel.cmp(&b.kernel)));
    let rest = calls
        .launches
        .split_off(calls.launches.len().min(MAX_KERNELS));
    for launches in rest {
        let kernel = String::new();
        add_launches(calls, Launches { kernel, ..launches });
    }
}

/// Returns how many launches it has added.
fn close_launches(calls: &mut Calls, library: &Library) -> u64 {
    let mut unlisted = library.launches();
    let mut nested = 0;
    for launched in library.kernels.values() {
        unlisted = unlisted.saturating_sub(launched.count);
        if launched.is_nested {
            nested += launched.count;
            continue;
        }
        let launches = Launches {
            device: launched.device.or(library.only_device()),
            kernel: launched.kernel.name.clone(),
            count: launched.count,
        };
        add_launches(calls, launches);
    }
    let launches = Launches {
        device: library.only_device(),
        kernel: String::new(),
        count: unlisted,
    };
    add_launches(calls, launches);
    bound_launches(calls);
    library.launches().saturating_sub(nested)
}

fn close_tallies(calls: &mut Calls, library: &Library) {
    for (function, slot) in FUNCTIONS.iter().zip(&library.slots) {
        if slot.begun == 0 || function.name == api::DLSYM {
            continue;
        }
        let mut known = calls.tallies.iter();
        let position = known.position(|tally| tally.function == function.name);
        let position = position.unwrap_or(calls.tallies.len());
        if position == calls.tallies.len() {
            calls.tallies.push(Tally {
                function: function.name.to_owned(),
                ..Tally::default()
            });
        }
        calls.tallies[position].calls += slot.begun as u64;
        calls.tallies[position].failures += slot.failed as u64;
        let largest = match function.role() {
            Role::Buffer => &mut calls.largest_buffer_bytes,
            Role::Argument if function.size_argument().is_some() => {
                &mut calls.largest_argument_bytes
            }
            _ => continue,
        };
        *largest = (*largest).max(slot.largest as u64);
    }
}

/// For a library that no watched process has any more.
pub fn close(calls: &mut Calls, mut library: Library) {
    let launches = close_launches(calls, &library);
    for earlier in &mut calls.failures {
        earlier.later.launches += launches;
    }
    if let Some(crash) = &mut calls.crash {
        crash.later_launches += launches;
    }
    if !library.is_inner {
        close_tallies(calls, &library);
    }
    for open in std::mem::take(&mut library.failures) {
        let now = library.progress(open.call.role(), &open.kernels);
        let later = Later {
            calls: now.calls.saturating_sub(open.before.calls),
            alike: now.alike.saturating_sub(open.before.alike),
            builds: now.builds.saturating_sub(open.before.builds),
            launches: now.launches.saturating_sub(open.before.launches),
            own_launches: now.own_launches.saturating_sub(open.before.own_launches),
        };
        let call = FailedCall { later, ..open.call };
        add_bounded(&mut calls.failures, call, |call| call);
    }
}
