//! Finds the cues of every known kind of output in one pass, and has the text around each one
//! parsed. A paste may be 100 MB, so no line is parsed unless it holds a cue.

mod build;
mod clinfo;
pub mod clues;
mod commands;
mod device;
mod failure;
mod kernel;
mod kernel_build;
pub mod ld_debug;
mod linker;
mod listing;
mod loaders;
mod mentions;
mod programs;
pub mod strace;
mod survey;

use std::ops::Range;

use aho_corasick::{AhoCorasick, AhoCorasickKind};

use self::clues::Clue;
use self::mentions::Mention;
use super::paste::{Cursor, Text, squeeze};
use super::seen::{Seen, push_new};
use crate::catalog::error_codes::STATUSES;
use crate::rules::{Folded, Message, Pattern, Program, ProgramMessage, Rules, Stack};
use crate::trace::Errno;

/// Gives up with `None` where the text is not what its cue promised.
type Parser = fn(&mut Seen, Cursor) -> Option<()>;
type Cues = &'static [(&'static [&'static str], Parser)];

enum Cue<'r> {
    Parser(Parser),
    Message(&'r Stack, &'r Message),
    Program(&'r Program, &'r ProgramMessage),
    Clue {
        clue: Clue<'r>,
        count: u64,
    },
    /// It is read until it has been found once after the last command.
    Mention {
        mention: Mention<'r>,
        found_after: Option<u64>,
    },
}

pub struct Reader<'r> {
    finder: AhoCorasick,
    /// The cues, until the input proves long enough to repay a faster finder.
    texts: Option<Vec<String>>,
    cues: Vec<Cue<'r>>,
    seen: Seen<'r>,
}

fn finder(
    texts: &[String],
    kind: AhoCorasickKind,
) -> Result<AhoCorasick, aho_corasick::BuildError> {
    AhoCorasick::builder()
        .ascii_case_insensitive(true)
        .kind(Some(kind))
        .build(texts)
}

/// A reason as `strerror` words it.
fn reason(at: &mut Cursor) -> Option<Errno> {
    Errno::of_files()
        .find(|(_, words)| at.eat(words))
        .map(|(errno, _)| errno)
}

fn holds(line: Cursor, pattern: &Pattern) -> bool {
    pattern.is_in(&Folded::new(&line.squeezed()))
}

fn cue_of(pattern: &Pattern) -> String {
    pattern.longest_piece().to_owned()
}

fn program_message<'r>(
    seen: &mut Seen<'r>,
    at: Cursor,
    program: &'r Program,
    message: &'r ProgramMessage,
) {
    if holds(at.line(), &message.text) && !programs::is_source(at) {
        let is_known = |(_, known, _): &(_, &ProgramMessage, _)| std::ptr::eq(*known, message);
        push_new(&mut seen.run.of_programs, is_known, || {
            (program, message, at.line().quote())
        });
    }
}

fn vendor_message<'r>(seen: &mut Seen<'r>, at: Cursor, stack: &'r Stack, message: &'r Message) {
    if seen
        .messages
        .iter()
        .any(|(_, known, _)| std::ptr::eq(*known, message))
    {
        return;
    }
    // Two vendors can share the words, and differ in what begins the line.
    let mut all = seen.rules.stacks.iter().flat_map(|stack| &stack.messages);
    let line = if holds(at.line(), &message.text) {
        at.line()
    } else if holds(at.unwrapped_line(), &message.text)
        && !all.any(|other| holds(at.line(), &other.text))
    {
        at.unwrapped_line()
    } else {
        return;
    };
    let mut with_reason = at;
    with_reason.eat_any(&[":", ", errno="]);
    let quoted = if reason(&mut with_reason).is_some() && !message.text.source().contains('*') {
        with_reason
    } else {
        line
    };
    push_new(
        &mut seen.messages,
        |_| false,
        || (stack, message, quoted.quote()),
    );
}

impl<'r> Reader<'r> {
    pub fn new(rules: &'r Rules) -> anyhow::Result<Self> {
        let tables = [
            strace::CUES,
            ld_debug::CUES,
            linker::CUES,
            clinfo::CUES,
            device::CUES,
            programs::CUES,
            build::CUES,
            kernel_build::CUES,
            listing::CUES,
            kernel::CUES,
            clues::CUES,
            commands::CUES,
            loaders::CUES,
            failure::CUES,
            mentions::CUES,
            survey::CUES,
        ];
        let mut cues: Vec<(String, Cue)> = Vec::new();
        for (texts, parser) in tables.into_iter().flatten() {
            cues.extend(
                texts
                    .iter()
                    .map(|text| (squeeze(text), Cue::Parser(*parser))),
            );
        }
        cues.extend(
            clues::variable_names(rules)
                .map(|name| (format!("{name}="), Cue::Parser(clues::variable))),
        );
        let statuses = STATUSES.iter().filter(|status| status.code != 0);
        cues.extend(
            statuses.map(|status| (status.name.to_owned(), Cue::Parser(programs::named_status))),
        );
        let calls = crate::api::FUNCTIONS
            .iter()
            .map(|function| function.name.to_owned());
        cues.extend(calls.map(|name| (name, Cue::Parser(programs::failed_call))));
        for stack in &rules.stacks {
            let names = stack
                .libraries
                .iter()
                .filter_map(|name| name.split(".so").next());
            let names = crate::text::unique(names.filter(|name| !name.contains('*')));
            cues.extend(
                names
                    .iter()
                    .map(|name| (format!("/{name}.so"), Cue::Parser(loaders::library_named))),
            );
            cues.extend(
                stack
                    .messages
                    .iter()
                    .map(|message| (cue_of(&message.text), Cue::Message(stack, message))),
            );
        }
        for program in &rules.programs {
            cues.extend(
                program
                    .messages
                    .iter()
                    .map(|message| (cue_of(&message.text), Cue::Program(program, message))),
            );
        }
        let mentions = mentions::all(rules).into_iter();
        cues.extend(mentions.map(|(text, mention)| {
            (
                squeeze(&text),
                Cue::Mention {
                    mention,
                    found_after: None,
                },
            )
        }));
        cues.extend(
            clues::words(rules)
                .into_iter()
                .map(|(word, clue)| (squeeze(&word), Cue::Clue { clue, count: 0 })),
        );
        let (texts, cues): (Vec<_>, Vec<_>) = cues
            .into_iter()
            .filter(|(text, _)| !text.is_empty())
            .unzip();
        let finder = finder(&texts, AhoCorasickKind::NoncontiguousNFA)?;
        Ok(Self {
            finder,
            texts: Some(texts),
            cues,
            seen: Seen::new(rules),
        })
    }

    /// Reads the cues whose last byte is in `fresh`.
    pub fn read(&mut self, text: &Text, fresh: Range<usize>) {
        if fresh.start > 0
            && let Some(texts) = self.texts.take()
            && let Ok(faster) = finder(&texts, AhoCorasickKind::DFA)
        {
            self.finder = faster;
        }
        // A cue that ignores case can be reported twice.
        let mut last = None;
        for found in self.finder.find_overlapping_iter(&text.bytes[..fresh.end]) {
            if found.end() <= fresh.start || last.replace(found) == Some(found) {
                continue;
            }
            let at = Cursor::new(text, found.range());
            match &mut self.cues[found.pattern().as_usize()] {
                Cue::Parser(parse) => _ = parse(&mut self.seen, at),
                Cue::Message(stack, message) => vendor_message(&mut self.seen, at, stack, message),
                Cue::Program(program, message) => {
                    program_message(&mut self.seen, at, program, message)
                }
                Cue::Mention {
                    mention,
                    found_after,
                } => {
                    let command = self.seen.run.commands.last().map_or(0, |typed| typed.line);
                    if *found_after != Some(command)
                        && mentions::read(&mut self.seen, at, *mention).is_some()
                    {
                        *found_after = Some(command);
                    }
                }
                Cue::Clue { count, .. } => *count += u64::from(at.starts_word() && at.ends_word()),
            }
        }
    }

    pub fn finish(mut self) -> Seen<'r> {
        ld_debug::end_search(&mut self.seen);
        for cue in self.cues {
            if let Cue::Clue {
                clue,
                count: count @ 1..,
            } = cue
            {
                self.seen.clues.add(clue, count);
            }
        }
        survey::settle_nodes(&mut self.seen);
        loaders::settle_directory(&mut self.seen);
        self.seen
    }
}
