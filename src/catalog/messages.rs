//! Findings whose words come from the rules: what a driver prints, and values that only look wrong.

use super::{device, kernel, runtime};
use crate::advice::Advisor;
use crate::finding::{Fault, Fix, Kind, Severity, StageName};
use crate::rules::{Meaning, Message, Quirk, Stack};

/// What the rules advise for a message.
pub(super) fn fixes(advisor: &Advisor, stack: &Stack, message: &Message) -> Vec<Fix> {
    let mut fixes = match message.means {
        Meaning::WrongDriver | Meaning::VersionMismatch => {
            stack.obtain.iter().map(Fix::advice).collect()
        }
        Meaning::PartMissing => {
            let libraries = stack.parts.iter().flat_map(|part| &part.libraries);
            let named = libraries
                .filter(|name| message.text.source().contains(name.trim_end_matches(".so")));
            named
                .filter_map(|name| advisor.vendor_library(name))
                .map(Fix::into_manual)
                .collect()
        }
        _ => Vec::new(),
    };
    fixes.extend(message.advice.iter().map(Fix::advice));
    fixes
}

pub fn known(advisor: &Advisor, stack: &Stack, message: &Message) -> Fault {
    let (kind, severity) = match message.means {
        Meaning::Harmless => (&HARMLESS, Severity::Note),
        Meaning::NodeUnavailable => (&device::NODE_MISSING, Severity::Error),
        Meaning::WrongDriver => (&kernel::WRONG_DRIVER, Severity::Error),
        Meaning::VersionMismatch => (&kernel::VERSION_MISMATCH, Severity::Error),
        Meaning::FirmwareMissing => (&kernel::FIRMWARE_MISSING, Severity::Error),
        Meaning::PartMissing => (&runtime::PART_MISSING, Severity::Error),
        Meaning::CacheUnusable => (&runtime::CACHE_UNUSABLE, Severity::Error),
    };
    let summary = format!(
        "{}: {}",
        stack.name,
        message.explanation.trim_end_matches('.')
    );
    kind.about_name(&stack.name, summary)
        .of_stack(stack)
        .at_most(severity)
        .fixes(fixes(advisor, stack, message))
}

pub const HARMLESS: Kind = Kind {
    id: "harmless-message",
    stage: StageName::Kernel,
    title: "A message or value that only looks wrong",
    explanation: "Some drivers print their version at every start, or report a clock of 1 MHz or \
        5 MHz. This has no effect on results or speed.",
    example: "Mali: libmali prints its version whenever it is loaded. It need not equal the \
        kernel driver's",
    usual_fix: "Nothing needs to be done.",
};

pub enum Oddity<'o> {
    Value(&'o Stack, &'o Quirk),
    UnknownProperty,
}

pub fn harmless(oddity: Oddity) -> Fault {
    let (subject, summary) = match oddity {
        Oddity::Value(stack, quirk) => {
            (stack.name.as_str(), quirk.explanation.trim_end_matches('.'))
        }
        Oddity::UnknownProperty => (
            "clinfo",
            "clinfo shows an error for a property that the driver does not know, which is no fault",
        ),
    };
    HARMLESS
        .about_name(subject, summary)
        .at_most(Severity::Note)
}
