//! What a library that matters and is not there amounts to: a lost loader, driver, run-time part or dependency. Its
//! role decides the finding, and so the fix.

use super::Case;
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
    Library { name: name.to_owned(), ..Library::default() }
}

pub(super) fn stack_of<'c>(case: &Case<'c>, file: &str) -> Option<&'c Stack> {
    case.system.possible.iter().copied().find(|stack| stack.names_library(path::name(file)))
}

/// The libraries of the vendor's other packages, which the linker did not get as far as seeking.
fn behind<'a>(case: &Case, advisor: &Advisor<'a>, names: &[&str]) -> Vec<&'a str> {
    let mut hidden = Vec::new();
    for (stack, rule) in advisor.stacks.iter().filter_map(|stack| Some((*stack, advisor.package_rule(stack)?))) {
        let named: Vec<_> = names.iter().filter_map(|name| rule.provides.get(*name)).collect();
        for (name, package) in &rule.provides {
            let is_unseen = !case.seen.opened.contains(name) && !is_loader(name) && !stack.names_library(name);
            if is_unseen && !named.is_empty() && !named.contains(&package) {
                hidden.push(name.as_str());
            }
        }
    }
    hidden
}

fn dependencies(case: &Case, lacks: &[&Lack]) -> Vec<Fault> {
    let user = lacks.iter().find_map(|lack| lack.wanted_by);
    let names: Vec<&str> = lacks.iter().map(|lack| lack.name()).collect();
    let supplies = |stack: &&Stack| stack.replaces_loader && names.iter().any(|name| stack.ships(name));
    let mut advisor = case.advisor.clone();
    // An edition's feed has packages of its own for these libraries, even where the paste names no GPU.
    if advisor.stacks.is_empty() && case.seen.clues.edition.is_some() {
        advisor.stacks.extend(case.seen.rules.stacks.iter().filter(supplies));
    }
    let mut stacks = advisor.stacks.iter().copied();
    let stack = match user {
        Some(user) => stack_of(case, user).or(stacks.find(|stack| stack.replaces_loader && is_loader(user))),
        None => stacks.find(supplies),
    };
    let dependent = stack.map_or(Dependent::Pasted(user), |stack| Dependent::Driver(DriverName::of_stack(stack)));
    let root = Library { path: user.map(str::to_owned), ..Library::default() };
    let libraries = [root].into_iter().chain(names.iter().map(|name| absent(name))).collect();
    let (closure, indexes) = (Closure { libraries, ..Closure::default() }, Vec::from_iter(1..=names.len()));
    let hidden = if lacks.iter().any(|lack| lack.is_complete) { Vec::new() } else { behind(case, &advisor, &names) };
    let is_guess =
        advisor.stacks.len() > case.advisor.stacks.len() || lacks.iter().all(|it| it.confidence == Confidence::Likely);
    let finish = |finding: Fault| {
        let finding = finding.likely_if(is_guess).quoting(lacks.iter().map(|lack| lack.quote));
        if lacks.iter().any(|lack| lack.is_fatal) { finding } else { case.graded(finding, Severity::Warning) }
    };
    linking::missing(&advisor, dependent, &closure, &indexes, &hidden).into_iter().map(finish).collect()
}

/// One group for each library that lacks something. A miss that names no user is the first one's.
fn by_user<'l, 'c>(lacks: &[&'l Lack<'c>]) -> Vec<Vec<&'l Lack<'c>>> {
    let first = lacks.iter().find_map(|lack| lack.wanted_by);
    let user_of = |lack: &Lack<'c>| lack.wanted_by.or(first).map(path::name);
    let users = text::unique(lacks.iter().map(|lack| user_of(lack)));
    users.into_iter().map(|user| lacks.iter().copied().filter(|lack| user_of(lack) == user).collect()).collect()
}

fn missing_driver(case: &Case, lack: &Lack) -> Fault {
    let stack = stack_of(case, lack.file);
    if let Some(stack) = stack.filter(|stack| stack.replaces_loader && case.seen.run.has_general_loader) {
        return driver::library_replaced(case.advisor, stack, DriverName::of_stack(stack), None);
    }
    let origin = lack.wanted_by.map(|file| Origin::IcdFile(file.to_owned()));
    let lost =
        LostDriver { stack, library: &absent(lack.file), origin: origin.as_ref(), better_name: None, is_needed: true };
    driver::not_found(case.advisor, &lost)
}

/// On Android the driver is there, and out of reach.
fn out_of_reach(case: &Case, lacks: &[&Lack]) -> Option<Fault> {
    let (clues, files) = (&case.seen.clues, Vec::from_iter(lacks.iter().map(|lack| lack.file)));
    let first = files.first()?;
    let finding = if clues.is_app {
        android::not_public(Some(first))
    } else {
        android::library_path(case.advisor, None, &files).likely_if(clues.vendor_directory.is_none())
    };
    Some(finding.quoting(lacks.iter().map(|lack| lack.quote)))
}

/// The finding for a library that has a role of its own. Nothing for one that is only needed by another.
fn by_role(case: &Case, lack: &Lack) -> Option<Fault> {
    let (advisor, name) = (case.advisor, lack.name());
    let owner = case.system.installed.iter().find_map(|stack| Some((*stack, stack.part_with(name)?)));
    let finding = match (lack.defect, owner) {
        (Defect::Unusable(reason), _) => {
            linking::unusable(advisor, Dependent::Pasted(Some(lack.file)), Unusable::Reported(lack.file, reason))
        }
        _ if advisor.phone.is_some() => return None,
        _ if lack.is_registered => missing_driver(case, lack),
        _ if name == LINK_NAME => loader::link_name_missing(advisor, name, NameUser::PastedProgram),
        _ if is_loader(name) => loader::missing(advisor, &absent(name), true),
        (_, Some((stack, rule))) if !lack.is_complete => {
            let closure = Some(Closure { libraries: vec![absent(name)], ..Closure::default() });
            let part = Part {
                name: rule.name.clone(),
                sought: vec![name.to_owned()],
                closure,
                is_mentioned: true,
                ..Part::default()
            };
            runtime::part_missing(advisor, DriverName::of_stack(stack), rule, &part)
        }
        _ => return None,
    };
    let finding = finding.likely_if(lack.confidence == Confidence::Likely).quoting([lack.quote]);
    let blocks_a_device =
        lack.is_fatal || !lack.is_complete && owner.is_some_and(|(stack, _)| case.lists_device_of(stack));
    Some(if blocks_a_device { finding } else { case.graded(finding, Severity::Warning) })
}

pub fn check(case: &Case, is_explained: bool) -> Vec<Fault> {
    let (lacks, is_phone) = (lacks(case, is_explained), case.advisor.phone.is_some());
    let lacks_soname = lacks.iter().any(|lack| lack.name() == SONAME);
    let (mut findings, mut of_vendor, mut others) = (Vec::new(), Vec::new(), Vec::new());
    for lack in &lacks {
        let is_vendors = is_loader(lack.file)
            || lack.wanted_by.is_some_and(|user| user.contains("/vendor/"))
            || case.seen.is_driver(lack.name())
            || case.seen.clues.vendor_directory.is_some();
        match by_role(case, lack) {
            // With no loader at all, the name without a number is no fault of its own.
            Some(finding) if finding.kind == &loader::LINK_NAME_MISSING && lacks_soname => {}
            Some(finding) => findings.push(finding),
            None if is_phone && is_vendors => of_vendor.push(lack),
            None => others.push(lack),
        }
    }
    findings.extend(out_of_reach(case, &of_vendor));
    for lacks in by_user(&others) {
        findings.extend(dependencies(case, &lacks));
    }
    findings
}
