//! Finds the last report in a capture of any length, while the capture is read for other purposes.

use std::collections::HashSet;
use std::io::{self, Read};
use std::sync::LazyLock;

use anyhow::Result;
use regex::bytes::Regex;

use super::{capture, regex};
use crate::report::{MAX_BYTES, Saved, compact};
use crate::text::Decoder;

/// A report's first key, or a compact line, may begin this far before the text that is new.
const OVERLAP_BYTES: usize = 1024;

static FIRST_KEY: LazyLock<Regex> =
    LazyLock::new(|| regex(r#"(?-u)"format"\s*:\s*"cldoctor-report""#));

#[derive(Clone, Copy)]
enum Form {
    Json,
    Compact,
}

pub struct Sieve<R> {
    input: R,
    decoder: Decoder,
    /// The end of what was read before.
    overlap: Vec<u8>,
    last: Option<Form>,
    /// From the start of the last JSON report.
    json: Option<Vec<u8>>,
    json_count: usize,
    /// The lines of all compact reports, since a later try may supply a line that was damaged.
    compact: String,
    compact_marks: HashSet<String>,
}

impl<R: Read> Sieve<R> {
    /// `may_start_with_json` keeps the start of a capture whose first key may be damaged.
    pub fn new(input: R, may_start_with_json: bool) -> Self {
        Self {
            input,
            decoder: Decoder::default(),
            overlap: Vec::new(),
            last: if may_start_with_json {
                Some(Form::Json)
            } else {
                None
            },
            json: if may_start_with_json {
                Some(Vec::new())
            } else {
                None
            },
            json_count: 0,
            compact: String::new(),
            compact_marks: HashSet::new(),
        }
    }

    fn sift(&mut self, fresh: &[u8]) {
        if let Some(json) = self
            .json
            .as_mut()
            .filter(|json| json.len() as u64 <= MAX_BYTES)
        {
            json.extend(fresh);
        }
        let known = self.overlap.len();
        let mut window = std::mem::take(&mut self.overlap);
        window.extend(fresh);
        let mut json_start = 0;
        if memchr::memmem::find(&window, b"cldoctor-report").is_some() {
            for key in FIRST_KEY.find_iter(&window).filter(|key| key.end() > known) {
                // The first may be kept from the start already, and its keys may have been sorted.
                if self.json_count > 0 || self.json.is_none() {
                    let brace = memchr::memrchr(b'{', &window[..key.start()]).unwrap_or(0);
                    json_start = memchr::memrchr(b'\n', &window[..brace]).map_or(0, |end| end + 1);
                    self.json = Some(window[json_start..].to_vec());
                } else {
                    json_start = key.start();
                }
                self.json_count += 1;
                self.last = Some(Form::Json);
            }
        }
        if memchr::memmem::find(&window, b"CL1").is_some() {
            self.sift_compact(&String::from_utf8_lossy(&window));
            // A line in the overlap was seen before.
            let after = &window[json_start.max(known.saturating_sub(compact::LINE_BYTES))..];
            if compact::is_in(&capture::without_kernel_messages(&String::from_utf8_lossy(
                after,
            ))) {
                self.last = Some(Form::Compact);
            }
        }
        self.overlap = window.split_off(window.len().saturating_sub(OVERLAP_BYTES));
    }

    fn sift_compact(&mut self, window: &str) {
        if self.compact.len() as u64 > MAX_BYTES {
            self.compact.drain(..self.compact.len() / 2);
            self.compact_marks.clear();
        }
        for line in compact::lines(&capture::without_kernel_messages(window)) {
            self.compact += &line.text;
            self.compact.push('\n');
            self.compact_marks.extend(line.mark);
        }
    }

    /// The last report of all that was read.
    pub fn report(self) -> Option<Result<Saved>> {
        let saved = match self.last? {
            Form::Json => capture::report(&self.json?),
            Form::Compact => compact::read(&self.compact),
        };
        let earlier = (self.json_count + self.compact_marks.len()).saturating_sub(1);
        Some(saved.map(|saved| Saved { earlier, ..saved }))
    }
}

impl<R: Read> Read for Sieve<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.input.read(buffer)?;
        if length > 0 {
            let text = self.decoder.decode(&buffer[..length], false);
            self.sift(text.as_bytes());
        }
        Ok(length)
    }
}
