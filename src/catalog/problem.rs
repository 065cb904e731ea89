//! Findings whose words come from a `[[problem]]` rule. Its commands are shown, and never become
//! actions.

use crate::finding::{Fault, Fix, Kind, Place, Severity, Source, StageName, Step};
use crate::rules::{Captures, Certainty, Problem, Weight};
use crate::text;

pub const KNOWN_PROBLEM: Kind = Kind {
    id: "known-problem",
    stage: StageName::Driver,
    title: "A known problem, from a rule",
    explanation: "Some combinations of versions are known to fail, although each file is good. \
        Some messages have one known cause. The subject of the finding is the rule's id.",
    example: "Intel's driver aborts, because its gmmlib (libigdgmm) is missing or from another \
        release",
    usual_fix: "Each rule has its own fix. This prints the rule, with its source:\n\
        cldoctor rules ID",
};

/// A rule whose conditions hold, with what shows that.
pub struct Met<'r> {
    pub rule: &'r Problem,
    pub facts: Vec<String>,
    pub lines: Vec<(Source, String)>,
    pub captures: Captures,
}

impl Met<'_> {
    /// In one pass, since a value may itself look like a placeholder.
    fn fill(&self, template: &str, quote: fn(&str) -> String) -> String {
        let mut pieces = template.split('{');
        let start = pieces.next().unwrap_or("").to_owned();
        pieces.fold(start, |filled, piece| {
            match piece
                .split_once('}')
                .and_then(|(name, rest)| Some((self.captures.get(name)?, rest)))
            {
                Some((value, rest)) => filled + &quote(value) + rest,
                None => filled + "{" + piece,
            }
        })
    }

    fn words(&self, template: &str) -> String {
        self.fill(template, str::to_owned)
    }

    fn command_step(&self, command: &str) -> Step {
        Step::command(Place::Environment, self.fill(command, text::shell_word))
    }

    fn fix(&self) -> Fix {
        Fix::manual(
            self.words(&self.rule.fix),
            self.rule
                .commands
                .iter()
                .map(|command| self.command_step(command)),
        )
    }
}

pub fn severity(weight: Weight) -> Severity {
    match weight {
        Weight::Error => Severity::Error,
        Weight::Warning => Severity::Warning,
        Weight::Note => Severity::Note,
    }
}

pub fn known(met: &Met) -> Fault {
    let rule = met.rule;
    let kind = rule
        .finding
        .as_ref()
        .and_then(|id| super::find(id))
        .unwrap_or(&KNOWN_PROBLEM);

    let fault = kind
        .about_name(&rule.id, met.words(rule.name.trim_end_matches('.')))
        .at_most(severity(rule.severity));
    let fault = met.lines.iter().fold(fault, |fault, (source, line)| {
        fault.quote(source.clone(), [line])
    });
    fault
        .likely_if(rule.certainty != Certainty::Certain)
        .evidence(Source::Label("found"), text::and_list(&met.facts))
        .statements(
            Source::Rules,
            rule.explanation
                .iter()
                .map(|explanation| met.words(explanation)),
        )
        .evidence(
            Source::Label("source"),
            format!("{} (rule {})", rule.source, &*rule.id),
        )
        .fix(met.fix())
}

/// Nothing for no commands.
pub fn check<C: AsRef<str>>(commands: Vec<C>) -> Option<Fix> {
    let how = "This tells the causes apart. Give its output to `cldoctor log`, or run cldoctor on \
        that system.";
    let commands = commands.iter().map(AsRef::as_ref);
    Some(Fix::check(how, Place::Environment, commands)).filter(Fix::has_steps)
}

/// Lists the possible causes of a symptom, each with the lines that speak for it. Their fixes come
/// after its own, and then one command with all their checks.
pub fn with_suspects(mut symptom: Fault, suspects: &[Fault]) -> Fault {
    let mut checks = Vec::new();
    for (rank, suspect) in (1..).zip(suspects) {
        let mut sources = suspect.evidence.iter().map(|evidence| &evidence.source);
        let lines = sources.find(|source| matches!(source, Source::Lines(_)));
        let reason = lines.map_or(String::new(), |lines| format!(" (see {lines})"));
        let cause = format!("{rank}. {}{reason}", suspect.summary);
        symptom = symptom.evidence(Source::Label("possible cause"), cause);
        let (own_checks, fixes): (Vec<&Fix>, _) =
            suspect.fixes.iter().partition(|fix| fix.is_check);
        let steps = own_checks.iter().flat_map(|check| &check.steps);
        checks.extend(steps.map(|step| step.work.to_string()));
        let first = fixes.first().map(|fix| (*fix).clone());
        symptom = symptom.fixes(first.map(|fix| fix.introduced_by(&format!("For cause {rank}:"))));
    }
    let whole = Some(text::unique(checks).join("; ")).filter(|line| !line.is_empty());
    symptom.fixes(check(Vec::from_iter(whole)))
}
