//! Each driver's own library: whether it is there, loads, and is a driver at all. The loader drops
//! a driver for any of these without a word.

use super::linking::Linking;
use super::{Context, Installed};
use crate::catalog::driver::{self, LostDriver};
use crate::catalog::linking::Dependent;
use crate::catalog::unchecked::{Unchecked, not_checked};
use crate::elf::Defect;
use crate::facts::driver::{EntryPoint, Origin};
use crate::facts::loader::LoaderKind;
use crate::facts::registry::IcdLocation;
use crate::finding::Disproof;
use crate::finding::Fault;
use crate::linker::Library;
use crate::tree::{Kind, Miss};

fn is_directory(defect: &Defect) -> bool {
    matches!(
        defect,
        Defect::Path {
            miss: Miss::WrongKind {
                found: Kind::Directory
            }
        }
    )
}

/// The name leads to a bad file. One that leads to a directory is a wrong name.
fn is_damaged(library: &Library) -> bool {
    library
        .rejected()
        .is_some_and(|(_, defect)| !is_directory(defect))
}

/// For a driver whose `.icd` file leads nowhere: the unregistered one of its stack, which was
/// surely meant.
pub fn meant<'c>(context: &Context<'c>, named: Installed) -> Option<Installed<'c>> {
    let stack = named.stack?;
    let root = named.driver.closure.root()?;
    if !named.driver.reached
        || named.driver.icd_file().is_none()
        || root.file().is_some()
        || is_damaged(root)
    {
        return None;
    }
    context
        .drivers()
        .find(|spare| spare.is_of(stack) && spare.is_unregistered() && spare.driver.root_owned)
}

/// The path at which the library really is, where the name in the file does not lead there.
pub fn better_name<'c>(context: &Context<'c>, installed: Installed) -> Option<&'c str> {
    if let Some(meant) = meant(context, installed) {
        return Some(&meant.driver.name);
    }
    let root = installed.driver.closure.root()?;
    let is_lost = root.path.is_none() && root.rejected().is_none_or(|(attempt, _)| !attempt.fatal);
    let is_driver = matches!(
        installed.driver.entry_point,
        EntryPoint::Present | EntryPoint::Unknown
    );
    let library_search = context.advisor.library_search(&root.name)?;
    let copy = library_search
        .copies
        .first()
        .or(library_search.twin.as_ref())?;
    if is_lost
        && is_driver
        && library_search.owner.is_none()
        && (copy.root_owned || copy.is_configured)
    {
        Some(&copy.path)
    } else {
        None
    }
}

fn not_found(context: &Context, installed: Installed, library: &Library) -> Option<Fault> {
    let advisor = &context.advisor;
    let loader = &context.software.loader;
    let stack = installed.stack;
    let better_name = better_name(context, installed);
    // Such a vendor ships a file that names no library, and means its own libOpenCL to be used.
    if let Some(stack) = stack.filter(|stack| {
        stack.replaces_loader && !advisor.has_lead(library) && better_name.is_none()
    }) {
        let general = loader
            .icd_loader()
            .filter(|loader| !loader.variables.is_empty());
        if general.is_some() && !context.software.vendor_libraries.is_empty() {
            return Some(
                driver::library_replaced(advisor, stack, installed.name(), general)
                    .stopping(installed.id),
            );
        }
        // With no libOpenCL at all, that is what is missing.
        loader.identity.as_ref()?;
    }
    let is_needed =
        stack.is_some_and(|stack| context.has_chip_for(stack)) || context.drivers.len() == 1;
    let lost = LostDriver {
        stack,
        library,
        origin: Some(&installed.driver.origin),
        better_name,
        is_needed,
    };
    Some(
        driver::not_found(advisor, &lost)
            .stopping(installed.id)
            .meant_for(meant(context, installed).map(|meant| meant.id)),
    )
}

fn not_a_driver(context: &Context, installed: Installed) -> Option<Fault> {
    let found = installed.driver;
    if !found.reached && !context.facts.expects_icd_files() {
        return None;
    }
    let hangs = match found.entry_point {
        EntryPoint::Unknown | EntryPoint::Present => return None,

        EntryPoint::Absent | EntryPoint::InOclIcd => false,
        EntryPoint::InThisLoader => context.icd_loader.kind == LoaderKind::Khronos,
        EntryPoint::InKhronosLoader => true,
    };
    let fault = driver::not_a_driver(
        &context.advisor,
        installed.name(),
        &found.origin,
        found.entry_point,
        hangs,
    );
    if hangs && found.reached {
        return Some(
            fault
                .stopping_all()
                .disproved_by(Disproof::Success)
                .blaming(installed.id),
        );
    }
    Some(fault.stopping(installed.id))
}

pub fn check(context: &Context) -> Vec<Fault> {
    let mut faults = Vec::new();
    for installed in context.drivers() {
        let closure = &installed.driver.closure;
        let user = Dependent::Driver(installed.name());
        let linking = Linking {
            context,
            user,
            closure,
            driver: Some(installed.id),
            skipped: Vec::new(),
        };
        let is_named = matches!(
            installed.driver.origin,
            Origin::IcdFile(_) | Origin::Variable(_)
        );
        if let Some(root) = closure
            .root()
            .filter(|root| is_named && root.path.is_none())
        {
            faults.extend(if let Some(stack) = context.toolkit_with(&root.name) {
                Some(not_checked(&Unchecked::FromToolkit(
                    &root.name,
                    &stack.name,
                )))
            } else if is_damaged(root) {
                linking.unusable(0)
            } else {
                not_found(context, installed, root)
            });
        }
        faults.extend(
            linking
                .check()
                .into_iter()
                .chain(not_a_driver(context, installed)),
        );
    }
    let unused: Vec<&str> = context
        .software
        .registry
        .files_at(IcdLocation::Read)
        .map(|file| &*file.path)
        .collect();
    if let Some(direct) = context.direct_driver()
        && let [_, ..] = &unused[..]
        && context.software.loader.others[..].is_empty()
    {
        faults.push(driver::icd_unused(direct.file(), &unused));
    }
    faults
}
