//! What only Android has: its list of public libraries, the files that tell a phone's vendor, and the ways in which it
//! differs from other systems.

use super::Facts;
use super::loader::LINK_NAME;
use crate::examined::Target;
use crate::linker::{Libc, Library};
use crate::path;
use crate::rules::Rules;

pub const PUBLIC_LISTS: &str = "public.libraries*.txt";

impl Facts {
    pub fn is_android(&self) -> bool {
        self.linker.libc == Libc::Bionic
    }

    /// Drivers are meant to be found by a loader. On Android, programs open the vendor's library itself.
    pub fn expects_icd_files(&self) -> bool {
        !self.is_android()
    }

    /// The library is in the vendor's partition, which is one fault of the whole search path.
    pub fn is_out_of_reach(&self, library: &Library) -> bool {
        self.is_android() && library.stand_in.is_some()
    }

    /// Only the vendor's partition is here, so Android's own libraries cannot be expected.
    pub fn lacks_system_partition(&self) -> bool {
        let first = self.software.search.library_directory.as_deref();
        self.is_android() && !first.is_some_and(|first| first.starts_with("/system/lib"))
    }
}

/// Whether the vendor lets apps open `libOpenCL.so`. Unknown without its lists.
pub fn opencl_is_public(target: &Target) -> Option<bool> {
    let files = ["/vendor/etc", "/system/vendor/etc", "/system/etc"]
        .map(|directory| target.glob(&path::join(directory, PUBLIC_LISTS)));
    let lists: Vec<String> = target.surely(|| files.iter().flatten().filter_map(|file| target.text(file)).collect())?;
    let mut names = lists.iter().flat_map(|list| list.lines()).filter_map(|line| line.split_whitespace().next());
    (!lists.is_empty()).then(|| names.any(|name| name == LINK_NAME))
}

/// Every phone's driver is called `libOpenCL.so`, so only the libraries beside it show whose it is.
pub fn neighbours(target: &Target, rules: &Rules, driver: &str) -> Vec<String> {
    let marks = rules.stacks.iter().filter(|stack| stack.android).flat_map(|stack| &stack.links);
    let is_beside = |name: &&String| {
        ["", "egl/"].iter().any(|below| target.exists(&path::join(path::parent(driver), &format!("{below}{name}"))))
    };
    marks.filter(is_beside).cloned().collect()
}
