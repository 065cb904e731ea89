//! Masks a diagnosis that is finished, so that no finding can change.

use super::Mask;
use super::line::Keep;
use crate::catalog::{build, symbols};
use crate::finding::{Diagnosis, Finding, Form, Source};

/// The evidence that holds a program's lines, or a paste's.
fn is_foreign(source: &Source) -> bool {
    matches!(source, Source::Lines(_) | Source::ProgramOutput)
}

impl Mask<'_> {
    /// A paste shows its user and host in prompts and in the output of `id`.
    fn learn_from_word(&mut self, word: &str) {
        let account = word
            .split(['(', ')'])
            .nth(1)
            .filter(|name| word.starts_with("uid=") && *name != "root");
        let prompt = word
            .split([':', ']'])
            .next()
            .and_then(|start| start.split_once('@'));
        for name in account
            .into_iter()
            .chain(prompt.map(|(user, _)| user.trim_start_matches('[')))
        {
            let alias = self.user(name);
            self.hide(name, &alias);
        }
        if let Some((_, host)) = prompt {
            self.hide(host, "<host>");
        }
    }

    pub fn finding(&mut self, finding: &Finding) -> Finding {
        for evidence in &finding.evidence {
            for word in evidence.text.split([' ', '\n']) {
                self.learn_from_word(word);
            }
        }
        // The name of a symbol or of its version is what such a message says.
        self.values.clear();
        if [
            &symbols::UNDEFINED_SYMBOL,
            &symbols::MISSING_VERSION,
            &build::UNNAMED_DEPENDENCY,
        ]
        .contains(&finding.kind)
        {
            self.values
                .extend(finding.summary.split([' ', ',']).map(str::to_owned));
        }
        let mut all = finding.evidence.clone();
        for evidence in &mut all {
            if evidence.form == Form::Quote && is_foreign(&evidence.source) {
                let lines: Vec<String> = evidence
                    .text
                    .lines()
                    .map(|line| self.line(line, Keep::Message))
                    .collect();
                evidence.text = lines.join("\n");
            } else if evidence.source == Source::BuildLog {
                let lines = evidence.text.lines().map(|line| self.build_line(line));
                evidence.text = Vec::from_iter(lines).join("\n");
            } else if evidence.source == Source::BuildOptions {
                let options = evidence.text.split(' ').map(|option| self.option(option));
                evidence.text = Vec::from_iter(options).join(" ");
            }
        }
        finding.masked(all, &mut |text| self.sentence(text))
    }

    pub fn diagnosis(&mut self, mut diagnosis: Diagnosis) -> Diagnosis {
        diagnosis.findings = diagnosis
            .findings
            .iter()
            .map(|finding| self.finding(finding))
            .collect();
        for stage in &mut diagnosis.stages {
            stage.detail = self.text(&stage.detail);
        }
        if let Some(program) = &mut diagnosis.program {
            program.command = self.text(&program.command);
            program.activity = program.activity.as_ref().map(|words| self.text(words));
        }
        diagnosis.cpu_fallback = diagnosis.cpu_fallback.map(|reason| self.sentence(&reason));
        // A command with a masked word cannot be run.
        let command = diagnosis.failed_command.take();
        diagnosis.failed_command =
            command.filter(|typed| self.line(typed, Keep::Message) == *typed);
        diagnosis.system = self.text(&diagnosis.system);
        diagnosis
    }
}
