//! What explains what. A check reports all that it sees, and this table makes the cause be said
//! once.

use super::{
    android, device, driver, hardware, icd_file, kernel, linking, loader, paste, probe, program,
    registration, release, runtime, unchecked,
};
use crate::finding::{Fault, Kind, StageName};

/// What becomes of the effect.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    /// It is left out, since it would only repeat its cause.
    Replaced,
    /// It was seen to happen, and becomes evidence for the finding that predicted it.
    Evidence,
    /// It is shown after its cause, which `caused_by` names.
    Beneath,
}

/// What the two findings must share.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shared {
    System,
    Stack,
    Driver,
    /// The cause is a file that was meant to name the effect's driver.
    MeantDriver,
}

pub enum Kinds {
    Only(&'static [&'static Kind]),
    AllBut(&'static [&'static Kind]),
    /// The kinds of these stages.
    Stages(&'static [StageName]),
}

impl Kinds {
    pub fn has(&self, kind: &Kind) -> bool {
        match self {
            Self::Only(kinds) => kinds.contains(&kind),
            Self::AllBut(kinds) => !kinds.contains(&kind),
            Self::Stages(stages) => stages.contains(&kind.stage),
        }
    }
}

/// The cause, the effect, what they share, and what becomes of the effect.
type Link = (Kinds, Kinds, Shared, Outcome);

use {Kinds::*, Outcome::*, StageName::*};

const ALL: Kinds = AllBut(&[]);
const KERNEL_FAULTS: Kinds = Only(&[&kernel::DRIVER_MISSING, &kernel::RIVAL]);
const BROKEN_NAMES: Kinds = Only(&[
    &driver::NOT_FOUND,
    &icd_file::MALFORMED,
    &icd_file::UNREADABLE,
]);
const NOTHING_LISTED: Kinds = Only(&[&probe::NO_DEVICES, &probe::REJECTED]);
const FAILED_CALLS: Kinds = Only(&[
    &probe::NO_DEVICES,
    &probe::KERNEL_FAILED,
    &paste::OPENCL_ERROR,
]);

/// Where several causes fit an effect, the earliest row wins.
const LINKS: &[Link] = &[
    // A program that cannot start here makes every other fault its own echo.
    (
        Only(&[&loader::PROGRAM_UNSUITED]),
        AllBut(&[&unchecked::NOT_CHECKED]),
        Shared::System,
        Replaced,
    ),
    // On a chip without OpenCL, mending a GPU's driver would be wasted work.
    (
        Only(&[&hardware::NO_OPENCL_HARDWARE]),
        ALL,
        Shared::Driver,
        Replaced,
    ),
    (
        KERNEL_FAULTS,
        Only(&[&device::NODE_MISSING, &device::WITHOUT_DRIVER]),
        Shared::Stack,
        Replaced,
    ),
    (
        Only(&[&hardware::NOT_SERVED]),
        Only(&[&probe::NO_DEVICES]),
        Shared::Driver,
        Replaced,
    ),
    // No variable switches on a GPU that the release does not have.
    (
        Only(&[&release::UNSUITED]),
        Only(&[&runtime::NOT_ENABLED]),
        Shared::Driver,
        Replaced,
    ),
    (
        Only(&[&kernel::WRONG_DRIVER]),
        Only(&[&release::UNSUITED]),
        Shared::Driver,
        Replaced,
    ),
    (
        BROKEN_NAMES,
        Only(&[&registration::UNREGISTERED]),
        Shared::MeantDriver,
        Replaced,
    ),
    (
        Only(&[&android::TERMUX_PLACEHOLDER]),
        Only(&[&linking::UNUSABLE_LIBRARY]),
        Shared::Driver,
        Replaced,
    ),
    // A driver is opened before it looks for its hardware, so what keeps it from loading comes
    // first.
    (Stages(&[Loader]), ALL, Shared::Driver, Evidence),
    (Stages(&[Driver]), ALL, Shared::Driver, Evidence),
    (
        AllBut(&[&runtime::NOT_ENABLED, &hardware::NO_OPENCL_HARDWARE]),
        ALL,
        Shared::Driver,
        Evidence,
    ),
    // A device that is switched off is not listed. It makes nothing crash, and does not hide its
    // platform.
    (
        Only(&[&runtime::NOT_ENABLED]),
        NOTHING_LISTED,
        Shared::Driver,
        Evidence,
    ),
    (
        AllBut(&[&runtime::NOT_ENABLED]),
        Only(&[&paste::NO_PLATFORMS]),
        Shared::System,
        Beneath,
    ),
    // A program that got as far as a platform has passed the loader.
    (
        Stages(&[Hardware, Driver, Device, Kernel]),
        FAILED_CALLS,
        Shared::System,
        Beneath,
    ),
    (
        ALL,
        Only(&[&probe::UNMET, &program::MESSAGE]),
        Shared::System,
        Beneath,
    ),
];

/// The position of the candidate that explains `effect`. `shares` says whether one is within a
/// scope.
pub fn find(
    effect: &Kind,
    outcome: Outcome,
    among: &[Fault],
    shares: &dyn Fn(Shared, usize) -> bool,
) -> Option<usize> {
    let mut links = LINKS
        .iter()
        .filter(|(_, effects, _, result)| *result == outcome && effects.has(effect));
    links.find_map(|(causes, _, shared, _)| {
        (0..among.len()).find(|index| causes.has(among[*index].kind) && shares(*shared, *index))
    })
}
