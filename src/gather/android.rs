//! Reads what only Android has: its list of public libraries, and the files that tell a phone's
//! vendor.

use crate::facts::loader::LINK_NAME;
use crate::path;
use crate::rules::Rules;
use crate::target::Target;

pub const PUBLIC_LISTS: &str = "public.libraries*.txt";

/// Whether the vendor lets apps open `libOpenCL.so`. Unknown without its lists.
pub fn opencl_is_public(target: &Target) -> Option<bool> {
    let files = ["/vendor/etc", "/system/vendor/etc", "/system/etc"]
        .map(|directory| target.glob(&path::join(directory, PUBLIC_LISTS)));
    let lists: Vec<String> = target.if_all_read(|| {
        files
            .iter()
            .flatten()
            .filter_map(|file| target.text(file))
            .collect()
    })?;
    let mut names = lists
        .iter()
        .flat_map(|list| list.lines())
        .filter_map(|line| line.split_whitespace().next());
    if lists.is_empty() {
        return None;
    }
    Some(names.any(|name| name == LINK_NAME))
}

fn is_beside_driver(target: &Target, driver: &str, name: &str) -> bool {
    ["", "egl/"]
        .iter()
        .any(|below| target.exists(&path::join(path::parent(driver), &format!("{below}{name}"))))
}

/// Every phone's driver is called `libOpenCL.so`, so only the libraries beside it show whose it is.
pub fn neighbours(target: &Target, rules: &Rules, driver: &str) -> Vec<String> {
    let marks = rules
        .stacks
        .iter()
        .filter(|stack| stack.android)
        .flat_map(|stack| &stack.links);

    marks
        .filter(|name| is_beside_driver(target, driver, name))
        .cloned()
        .collect()
}
