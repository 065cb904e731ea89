//! What a library that matters and is not there amounts to: a lost loader, driver, run-time part or
//! dependency. Its role decides the finding, and so the fix.

use super::PasteContext;
use super::lacks::{Lack, lacks};
use crate::advice::{Advisor, DriverName};
use crate::catalog::driver::{self, LostDriver};
use crate::catalog::linking::{self, Dependent, Unusable};
use crate::catalog::loader::{self, NameUser};
use crate::catalog::{android, runtime};
use crate::facts::driver::Origin;
use crate::facts::loader::{LINK_NAME, SONAME};
use crate::facts::parts::Part;
use crate::finding::{Confidence, Fault, Severity};
use crate::linker::{Closure, Library};
use crate::log::seen::{Defect, is_loader};
use crate::rules::Stack;
use crate::{path, text};

fn absent(name: &str) -> Library {
    Library {
        name: name.to_owned(),
        ..Library::default()
    }
}

pub(super) fn stack_of<'c>(context: &PasteContext<'c>, file: &str) -> Option<&'c Stack> {
    context
        .system
        .possible
        .iter()
        .copied()
        .find(|stack| stack.names_library(path::name(file)))
}

/// The libraries of the vendor's other packages, which the linker did not get as far as seeking.
fn behind<'a>(context: &PasteContext, advisor: &Advisor<'a>, names: &[&str]) -> Vec<&'a str> {
    let mut hidden = Vec::new();
    for (stack, rule) in advisor
        .stacks
        .iter()
        .filter_map(|stack| Some((*stack, advisor.package_rule(stack)?)))
    {
        let named: Vec<_> = names
            .iter()
            .filter_map(|name| rule.provides.get(*name))
            .collect();
        for (name, package) in &rule.provides {
            let is_unseen = !context.seen.opened.contains(name)
                && !is_loader(name)
                && !stack.names_library(name);
            if is_unseen && !named.is_empty() && !named.contains(&package) {
                hidden.push(name.as_str());
            }
        }
    }
    hidden
}

fn dependencies(context: &PasteContext, lacks: &[&Lack]) -> Vec<Fault> {
    let user = lacks.iter().find_map(|lack| lack.wanted_by);
    let names: Vec<&str> = lacks.iter().map(|lack| lack.name()).collect();
    let supplies =
        |stack: &&Stack| stack.replaces_loader && names.iter().any(|name| stack.ships(name));
    let mut advisor = context.advisor.clone();
    // An edition's feed has packages of its own for these libraries, even where the paste names no
    // GPU.
    if advisor.stacks.is_empty() && context.seen.clues.edition.is_some() {
        advisor
            .stacks
            .extend(context.seen.rules.stacks.iter().filter(supplies));
    }
    let mut stacks = advisor.stacks.iter().copied();
    let stack = match user {
        Some(user) => stack_of(context, user)
            .or(stacks.find(|stack| stack.replaces_loader && is_loader(user))),
        None => stacks.find(supplies),
    };
    let dependent = stack.map_or(Dependent::Pasted(user), |stack| {
        Dependent::Driver(DriverName::of_stack(stack))
    });
    let root = Library {
        path: user.map(str::to_owned),
        ..Library::default()
    };
    let libraries = [root]
        .into_iter()
        .chain(names.iter().map(|name| absent(name)))
        .collect();
    let closure = Closure {
        libraries,
        ..Closure::default()
    };
    let indexes = Vec::from_iter(1..=names.len());
    let hidden = if lacks.iter().any(|lack| lack.is_complete) {
        Vec::new()
    } else {
        behind(context, &advisor, &names)
    };
    let is_guess = advisor.stacks.len() > context.advisor.stacks.len()
        || lacks
            .iter()
            .all(|lack| lack.confidence == Confidence::Likely);

    linking::missing(&advisor, dependent, &closure, &indexes, &hidden)
        .into_iter()
        .map(|fault: Fault| {
            let fault = fault
                .likely_if(is_guess)
                .quoting(lacks.iter().map(|lack| lack.quote));
            if lacks.iter().any(|lack| lack.is_fatal) {
                fault
            } else {
                context.graded(fault, Severity::Warning)
            }
        })
        .collect()
}

/// One group for each library that lacks something. A miss that names no user is the first one's.
fn by_user<'l, 'c>(lacks: &[&'l Lack<'c>]) -> Vec<Vec<&'l Lack<'c>>> {
    let first = lacks.iter().find_map(|lack| lack.wanted_by);
    let user_of = |lack: &Lack<'c>| lack.wanted_by.or(first).map(path::name);
    let users = text::unique(lacks.iter().map(|lack| user_of(lack)));
    users
        .into_iter()
        .map(|user| {
            lacks
                .iter()
                .copied()
                .filter(|lack| user_of(lack) == user)
                .collect()
        })
        .collect()
}

fn missing_driver(context: &PasteContext, lack: &Lack) -> Fault {
    let stack = stack_of(context, lack.file);
    if let Some(stack) =
        stack.filter(|stack| stack.replaces_loader && context.seen.run.has_general_loader)
    {
        return driver::library_replaced(context.advisor, stack, DriverName::of_stack(stack), None);
    }
    let origin = lack.wanted_by.map(|file| Origin::IcdFile(file.to_owned()));
    let lost = LostDriver {
        stack,
        library: &absent(lack.file),
        origin: origin.as_ref(),
        better_name: None,
        is_needed: true,
    };
    driver::not_found(context.advisor, &lost)
}

/// On Android the driver is there, and out of reach.
fn out_of_reach(context: &PasteContext, lacks: &[&Lack]) -> Option<Fault> {
    let clues = &context.seen.clues;
    let files = Vec::from_iter(lacks.iter().map(|lack| lack.file));
    let first = files.first()?;
    let fault = if clues.is_app {
        android::not_public(Some(first))
    } else {
        android::library_path(context.advisor, None, &files)
            .likely_if(clues.vendor_directory.is_none())
    };
    Some(fault.quoting(lacks.iter().map(|lack| lack.quote)))
}

/// The finding for a library that has a role of its own. Nothing for one that is only needed by
/// another.
fn by_role(context: &PasteContext, lack: &Lack) -> Option<Fault> {
    let advisor = context.advisor;
    let name = lack.name();
    let owner = context
        .system
        .installed
        .iter()
        .find_map(|stack| Some((*stack, stack.part_with(name)?)));
    let fault = if let Defect::Unusable(reason) = lack.defect {
        linking::unusable(
            advisor,
            Dependent::Pasted(Some(lack.file)),
            Unusable::Reported(lack.file, reason),
        )
    } else if advisor.phone.is_some() {
        return None;
    } else if lack.is_registered {
        missing_driver(context, lack)
    } else if name == LINK_NAME {
        loader::link_name_missing(advisor, name, NameUser::PastedProgram)
    } else if is_loader(name) {
        loader::missing(advisor, &absent(name), true)
    } else {
        let (stack, rule) = owner.filter(|_| !lack.is_complete)?;
        let closure = Some(Closure {
            libraries: vec![absent(name)],
            ..Closure::default()
        });
        let part = Part {
            name: rule.name.clone(),
            sought: vec![name.to_owned()],
            closure,
            is_mentioned: true,
            ..Part::default()
        };
        runtime::part_missing(advisor, DriverName::of_stack(stack), rule, &part)
    };
    let fault = fault
        .likely_if(lack.confidence == Confidence::Likely)
        .quoting([lack.quote]);
    let blocks_a_device = lack.is_fatal
        || !lack.is_complete && owner.is_some_and(|(stack, _)| context.lists_device_of(stack));
    Some(if blocks_a_device {
        fault
    } else {
        context.graded(fault, Severity::Warning)
    })
}

pub fn check(context: &PasteContext, is_explained: bool) -> Vec<Fault> {
    let lacks = lacks(context, is_explained);
    let is_phone = context.advisor.phone.is_some();
    let lacks_soname = lacks.iter().any(|lack| lack.name() == SONAME);
    let mut faults = Vec::new();
    let mut of_vendor = Vec::new();
    let mut others = Vec::new();
    for lack in &lacks {
        let is_vendors = is_loader(lack.file)
            || lack.wanted_by.is_some_and(|user| user.contains("/vendor/"))
            || context.seen.is_driver(lack.name())
            || context.seen.clues.vendor_directory.is_some();
        match by_role(context, lack) {
            // With no loader at all, the name without a number is no fault of its own.
            Some(fault) if fault.kind == &loader::LINK_NAME_MISSING && lacks_soname => {}
            Some(fault) => faults.push(fault),
            None if is_phone && is_vendors => of_vendor.push(lack),
            None => others.push(lack),
        }
    }
    faults.extend(out_of_reach(context, &of_vendor));
    for lacks in by_user(&others) {
        faults.extend(dependencies(context, &lacks));
    }
    faults
}
