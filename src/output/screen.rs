//! What of a diagnosis goes on the screen. One fault has to fit a serial console, so details wait
//! behind `-v`.

use super::entry::{self, Entry};
use super::repeats::{self, Printed};
use super::{Style, conclusion, text, where_it_ran};
use crate::VERSION;
use crate::catalog::unchecked::NOT_CHECKED;
use crate::finding::{
    Diagnosis, Evidence, Finding, Fix, Mark, Severity, Source, Stage, StageName, Topic,
};

const COLUMNS: usize = 80;
/// Of 24, one is for the next prompt.
const ROWS: usize = 23;
/// The choice is made for this console, so that every terminal and every paste shows the same.
const CONSOLE: Style = Style {
    width: Some(COLUMNS),
    colour: false,
    ascii: true,
    verbose: false,
};
/// More than these cannot fit, however short they are made.
const MAX_FITTING_FAULTS: usize = 3;

#[derive(Clone, Copy)]
struct Room {
    /// For each finding.
    evidence_rows: usize,
    fixes: usize,
    /// For each stage that has not failed.
    stage_lines: usize,
    notes: Notes,
}

#[derive(Clone, Copy, PartialEq)]
enum Notes {
    All,
    /// Those on device nodes, and `Gaps`.
    Nodes,
    /// Those that say what could not be checked.
    Gaps,
    /// The same, unless the checklist shows the gap too.
    UnlistedGaps,
}

const ALL: Room = Room {
    evidence_rows: usize::MAX,
    fixes: usize::MAX,
    stage_lines: usize::MAX,
    notes: Notes::All,
};
/// A paste leaves more open, so its next steps and possible causes are always shown.
const OF_A_LOG: Room = Room { fixes: 4, ..ALL };
/// For what does not fit in any case.
const USUAL: Room = Room {
    evidence_rows: 6,
    fixes: 1,
    notes: Notes::Gaps,
    ..ALL
};

fn tight_room(evidence_rows: usize, stage_lines: usize) -> Room {
    Room {
        evidence_rows,
        stage_lines,
        notes: Notes::UnlistedGaps,
        ..USUAL
    }
}

/// From the most to the least.
fn rooms() -> impl Iterator<Item = Room> {
    let whole = (4..=12).rev().map(move |rows| tight_room(rows, usize::MAX));
    [Room {
        evidence_rows: 12,
        ..USUAL
    }]
    .into_iter()
    .chain(whole)
    .chain((0..=5).rev().map(move |rows| tight_room(rows, 1)))
}

fn rows(text: &str) -> usize {
    text.lines()
        .map(|line| line.len().div_ceil(COLUMNS).max(1))
        .sum()
}

fn short_stage(stage: &Stage, room: Room) -> Stage {
    let lines: Vec<&str> = stage.detail.lines().collect();
    let detail = match lines.len().checked_sub(room.stage_lines) {
        // Its lines are no list of like things.
        Some(1..) if stage.mark != Mark::Bad && stage.name == StageName::Program => {
            lines[..room.stage_lines].join("\n")
        }
        Some(more @ 1..) if stage.mark != Mark::Bad => {
            format!("{} (and {more} more)", lines[..room.stage_lines].join("\n"))
        }
        _ => stage.detail.clone(),
    };
    Stage {
        detail,
        ..stage.clone()
    }
}

fn cut_evidence(lines: &[&str], evidence: &Evidence, kept: usize) -> Evidence {
    Evidence {
        text: format!("{}\n[...]", lines[..kept].join("\n")),
        ..evidence.clone()
    }
}

/// As much of it as fits. A statement is one line, and so is never cut.
fn short_evidence(evidence: &Evidence, room: usize) -> Option<Evidence> {
    let lines: Vec<&str> = evidence.text.lines().collect();

    let cuts = (1..lines.len().min(room))
        .rev()
        .map(|kept| cut_evidence(&lines, evidence, kept));
    [evidence.clone()]
        .into_iter()
        .chain(cuts)
        .find(|shown| rows(&text::evidence(&CONSOLE, shown)) <= room)
}

fn short_entry<'f>(finding: &Entry<'f>, room: Room) -> Entry<'f> {
    let mut short = finding.clone();
    repeats::fold_dockerfile(&mut short.fixes);
    short.fixes.truncate(room.fixes);
    if room.evidence_rows == ALL.evidence_rows {
        return short;
    }
    short.evidence.clear();
    if finding.severity == Severity::Note {
        short
            .fixes
            .retain(|best| best.steps.iter().any(|step| step.action().is_none()));
        return Entry {
            symptom: None,
            ..short
        };
    }
    let mut left = room.evidence_rows;
    for evidence in finding
        .evidence
        .iter()
        .filter(|evidence| ![Source::SearchedIn, Source::SearchedFor].contains(&evidence.source))
    {
        if let Some(shown) = short_evidence(evidence, left) {
            left -= rows(&text::evidence(&CONSOLE, &shown));
            short.evidence.push(shown);
        }
    }
    if rows(&text::symptom(&CONSOLE, finding)) > left {
        short.symptom = None;
    }
    short
}

fn is_shown(finding: &Finding, notes: Notes) -> bool {
    if finding.severity != Severity::Note || finding.kind.stage == StageName::Program {
        return true;
    }
    match notes {
        Notes::All => true,
        Notes::Nodes => finding.kind == &NOT_CHECKED || finding.kind.stage == StageName::Device,
        Notes::Gaps => finding.kind == &NOT_CHECKED,
        Notes::UnlistedGaps => finding.kind == &NOT_CHECKED && !finding.is_in_checklist,
    }
}

fn shortened(diagnosis: &Diagnosis, room: Room) -> (Vec<Stage>, Vec<Entry<'_>>) {
    let mut printed = Printed::default();
    let mut findings = Vec::new();
    for entry in entry::entries(diagnosis)
        .iter()
        .filter(|entry| is_shown(entry, room.notes))
    {
        let mut short = short_entry(entry, room);
        printed.leave_out(&mut short);
        findings.push(short);
    }
    (
        diagnosis
            .stages
            .iter()
            .map(|stage| short_stage(stage, room))
            .collect(),
        findings,
    )
}

fn body(diagnosis: &Diagnosis, style: &Style, room: Room) -> String {
    let (stages, findings) = shortened(diagnosis, room);
    // An image's title is long, and nothing searches it.
    let narrow = Style {
        width: style.width.or(Some(COLUMNS)),
        ..*style
    };
    let title = narrow.prose(
        "",
        "  ",
        &format!("cldoctor {VERSION} on {}", diagnosis.system),
    );
    let mut blocks = vec![title, text::checklist(&stages, style)];
    blocks.extend(
        findings
            .iter()
            .map(|finding| text::finding(diagnosis, style, finding)),
    );
    // The last line gives the reason, so such a note need not be shown for its fix to be.
    for note in diagnosis
        .findings
        .iter()
        .filter(|finding| finding.keeps_gpu_away && !is_shown(finding, room.notes))
    {
        blocks.extend(
            note.fixes
                .first()
                .map(|best| text::fix(diagnosis, note, style, "To use the GPU", best)),
        );
    }
    blocks.retain(|block| !block.is_empty());
    blocks.join("\n")
}

fn screen(diagnosis: &Diagnosis, style: &Style, room: Room) -> String {
    let body = body(diagnosis, style, room);
    let mut last = conclusion(diagnosis) + &where_it_ran(diagnosis);
    if diagnosis.topic == Topic::System
        && diagnosis
            .faults()
            .flat_map(|found| &found.fixes)
            .any(Fix::is_automatic)
    {
        last += " `cldoctor fix` prints a script.";
    }
    let is_poor = diagnosis.faults().next().is_some()
        || diagnosis.cpu_fallback.is_some()
        || room.notes == Notes::Nodes;
    if is_poor && body != self::body(diagnosis, style, ALL) {
        last += " -v shows more.";
    }
    format!("{body}\n{}", style.prose("", "", &last))
}

fn room_for(diagnosis: &Diagnosis, style: &Style) -> Room {
    let fits = |room: &Room| rows(&screen(diagnosis, &CONSOLE, *room)) <= ROWS;
    let [all_notes, some_notes] = [Notes::All, Notes::Nodes].map(|notes| Room { notes, ..USUAL });
    if style.verbose {
        return ALL;
    }
    if diagnosis.topic == Topic::Log {
        return OF_A_LOG;
    }
    match diagnosis.faults().count() {
        0 if diagnosis.works() => USUAL,
        0 if fits(&all_notes) => all_notes,
        0 => some_notes,
        1..=MAX_FITTING_FAULTS => rooms().find(fits).unwrap_or(USUAL),
        _ => USUAL,
    }
}

pub fn render(diagnosis: &Diagnosis, style: &Style) -> String {
    screen(diagnosis, style, room_for(diagnosis, style))
}
