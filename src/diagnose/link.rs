//! Pass 4: says which fault explains which. One driver's fault explains another's only if it stops
//! everything.

use super::grade::Scale;
use crate::catalog::causes::{self, Outcome};
use crate::catalog::device::PERMISSION;
use crate::catalog::hardware::{CPU_ONLY, NO_OPENCL_HARDWARE};
use crate::catalog::problem;
use crate::facts::investigation::Reach;
use crate::finding::{Basis, Demand, Fault, Fix, Form, Party, RuleLinks, Severity, StageName};

const MAX_SUSPECTS: usize = 3;

struct Links<'l> {
    faults: Vec<Fault>,
    scale: &'l Scale,
}

fn rule_of(fault: &Fault) -> Option<&RuleLinks> {
    match &fault.basis {
        Basis::Rule(rule) => Some(rule),
        _ => None,
    }
}

/// A rule speaks for one vendor's driver, so it never replaces another's fault.
fn replaces(known: &Fault, fault: &Fault) -> bool {
    rule_of(known).is_some_and(|rule| rule.replaces.contains(&fault.kind))
        && (fault.vendors.is_empty() || known.shares_vendor(fault))
}

/// The position of the fault that best says why a demand is not met. Of equals, the likeliest
/// driver's comes first.
pub fn reason_for(demand: &Demand, faults: &[Fault], scale: &Scale) -> Option<usize> {
    let of_chip = faults
        .iter()
        .position(|fault| [&CPU_ONLY, &NO_OPENCL_HARDWARE].contains(&fault.kind));
    if demand.is_for_gpu && of_chip.is_some() {
        return of_chip;
    }
    (0..faults.len())
        .filter(|index| {
            faults[*index]
                .hindered_driver()
                .is_some_and(|driver| demand.drivers.contains(&driver))
        })
        .min_by_key(|index| scale.weigh(&faults[*index]))
}

impl Links<'_> {
    fn is_error(&self, fault: &Fault) -> bool {
        self.scale.weigh(fault) == Severity::Error
    }

    /// Whether one fault may stand above another. The table of causes then says if it does.
    fn may_stand_above(&self, above: usize, below: usize) -> bool {
        let cause = &self.faults[above];
        let effect = &self.faults[below];
        if above == below || !self.is_error(cause) || effect.is_of_root && cause.kind == &PERMISSION
        {
            return false;
        }
        if !cause.stops_all() && !cause.may_share_vendor(effect) {
            return false;
        }
        match (&cause.basis, &effect.basis) {
            (Basis::LastResort, _) | (_, Basis::Rule(_) | Basis::Repeated) => false,
            (Basis::Rule(_), _) => true,
            // A program's own sentence often only repeats the error before it.
            (Basis::Pasted | Basis::Watched, _) => {
                effect.kind.stage == StageName::Program && above < below
            }
            (Basis::Demand(_), _) => cause.party == Party::Program && effect.party == Party::System,
            (_, Basis::Pasted) => cause.kind.stage < StageName::Compiler,
            (_, Basis::Demand(demand)) => {
                cause.stops_all()
                    || cause
                        .driver()
                        .is_none_or(|driver| demand.drivers.contains(&driver))
            }
            _ => false,
        }
    }

    /// The position of the error that explains an error.
    fn cause_of(&self, index: usize) -> Option<usize> {
        let effect = &self.faults[index];
        if !self.is_error(effect) {
            return None;
        }
        // What the system shows says more than what a rule or the program says.
        let of_checks = causes::find(effect.kind, Outcome::Beneath, &self.faults, &|_, above| {
            self.faults[above].is_checked() && self.may_stand_above(above, index)
        });
        of_checks.or_else(|| {
            causes::find(effect.kind, Outcome::Beneath, &self.faults, &|_, above| {
                self.may_stand_above(above, index)
            })
        })
    }

    /// Whether the fault at `index` is one that a rule comes after.
    fn awaits(&self, index: usize, rule: &RuleLinks) -> bool {
        let fault = &self.faults[index];
        rule.after.contains(&fault.kind)
            && self.scale.weigh(fault) != Severity::Note
            && self.cause_of(index).is_none()
    }

    /// Adds the rules' faults that are due, in place of those that they replace.
    fn apply_rules(&mut self, mut known: Vec<Fault>) {
        known.retain(|fault| {
            let Some(rule) = rule_of(fault) else {
                return false;
            };
            rule.after.is_empty() || (0..self.faults.len()).any(|index| self.awaits(index, rule))
        });
        self.faults
            .retain(|fault| !known.iter().any(|known| replaces(known, fault)));
        self.faults.splice(0..0, known);
    }

    /// Whether `cause` accounts for what the program showed, so that this is only evidence.
    fn accounts_for(&self, cause: &Fault, shown: &Fault) -> bool {
        if matches!(shown.basis, Basis::LastResort) {
            let is_requirement =
                matches!(cause.basis, Basis::Demand(_)) && cause.party != Party::Program;
            let says_more = !matches!(cause.basis, Basis::LastResort | Basis::Repeated);
            return self.is_error(cause) && says_more && !is_requirement;
        }
        let is_programs_demand =
            cause.party == Party::Program && matches!(cause.basis, Basis::Demand(_));
        if !cause.is_checked() && !is_programs_demand {
            return false;
        }
        if shown.stack.is_some() {
            let both_of_nodes =
                cause.kind.stage == StageName::Device && shown.kind.stage == StageName::Device;
            return cause.shares_vendor(shown) && (cause.kind == shown.kind || both_of_nodes);
        }
        // A program that got as far as a kernel had a device. What keeps another device away is not
        // its trouble.
        let had_device = shown.blocks == Some(Reach::Kernel)
            && (self.scale.any_device || self.scale.program_had_context);
        let stops_its_kernels =
            cause.blocks == Some(Reach::Kernel) && cause.may_share_vendor(shown);
        self.is_error(cause) && (!had_device || cause.stops_all() || stops_its_kernels)
    }

    /// What the program showed becomes evidence for the fault that accounts for it.
    fn absorb(&mut self, is_wanted: fn(&Basis) -> bool) {
        let mut index = 0;
        while let Some(shown) = self.faults.get(index) {
            let mut candidates = self.faults.iter();
            let cause = if is_wanted(&shown.basis) {
                candidates.position(|cause| self.accounts_for(cause, shown))
            } else {
                None
            };
            let Some(cause) = cause else {
                index += 1;
                continue;
            };
            let quotes = shown
                .evidence
                .iter()
                .filter(|evidence| evidence.form == Form::Quote);
            let quotes: Vec<_> = quotes
                .filter(|quote| quote.source.is_watched())
                .cloned()
                .collect();
            if self.is_error(shown) && !self.is_error(&self.faults[cause]) {
                self.raise(cause);
            }
            self.faults[cause].evidence.extend(quotes);
            self.faults.remove(index);
        }
    }

    /// Marks a fault as one that keeps a wanted device away, with the other faults of its driver.
    fn raise(&mut self, reason: usize) {
        let driver = self.faults[reason].driver();
        for (index, fault) in self.faults.iter_mut().enumerate() {
            if index != reason && (driver.is_none() || fault.hindered_driver() != driver) {
                continue;
            }
            // A note's hardware is not in sight, so its fix may be for nothing.
            if self.scale.weigh(fault) == Severity::Note {
                fault.fixes = fault.fixes.drain(..).map(Fix::into_manual).collect();
            }
            fault.blocks_demand = true;
        }
    }

    fn set_causes(&mut self) {
        for index in 0..self.faults.len() {
            let reason = match &self.faults[index].basis {
                Basis::Demand(demand)
                    if !demand.has_no_device && self.is_error(&self.faults[index]) =>
                {
                    reason_for(demand, &self.faults, self.scale)
                }
                _ => None,
            };
            if let Some(reason) = reason {
                self.raise(reason);
            }
            if let Some(cause) = reason.or_else(|| self.cause_of(index)) {
                self.faults[index].cause = Some(self.faults[cause].id());
            }
        }
    }

    /// A fault that is still without a cause gets the possible ones. Two symptoms of one fault need
    /// one list.
    fn describe_unexplained(&mut self, mut suspects: Vec<Fault>) {
        for index in 0..self.faults.len() {
            if self.faults[index].cause.is_some() {
                continue;
            }
            let own = suspects.extract_if(.., |suspect| {
                rule_of(suspect).is_some_and(|rule| self.awaits(index, rule))
            });
            let own: Vec<Fault> = own.take(MAX_SUSPECTS).collect();
            let fault = &mut self.faults[index];
            fault.evidence.append(&mut fault.if_unexplained);
            *fault = problem::with_suspects(fault.clone(), &own);
        }
    }
}

pub fn link(faults: Vec<Fault>, scale: &Scale) -> Vec<Fault> {
    let (of_rules, faults): (Vec<Fault>, _) = faults
        .into_iter()
        .partition(|fault| rule_of(fault).is_some());
    let (suspects, known) = of_rules
        .into_iter()
        .partition(|fault| rule_of(fault).is_some_and(|rule| rule.is_possible));
    let mut links = Links { faults, scale };
    links.absorb(|basis| matches!(basis, Basis::Watched));
    links.apply_rules(known);
    links.absorb(|basis| matches!(basis, Basis::LastResort));
    links.set_causes();
    links.describe_unexplained(suspects);
    links.faults
}
