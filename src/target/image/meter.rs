//! Counts what is read, to stop an archive bomb and to show progress. An image is a stranger's
//! file, and may unpack to any size.

use std::cell::Cell;
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use super::limits::{self, FREE_EXPANSION_BYTES, MAX_ALL_EXTENSION_BYTES, MAX_EXPANSION_RATIO};

const QUIET_START: Duration = Duration::from_secs(1);
const REDRAW: Duration = Duration::from_millis(200);

pub struct Meter {
    total: Option<u64>,
    read: Cell<u64>,
    expanded: Cell<u64>,
    extensions: Cell<u64>,
    /// Nothing unless standard error is a terminal.
    next_draw: Cell<Option<Instant>>,
    drawn_width: Cell<usize>,
}

impl Meter {
    pub fn new(total: Option<u64>) -> Self {
        Self {
            total,
            read: Cell::new(0),
            expanded: Cell::new(0),
            extensions: Cell::new(0),
            next_draw: Cell::new(if io::stderr().is_terminal() {
                Some(Instant::now() + QUIET_START)
            } else {
                None
            }),
            drawn_width: Cell::new(0),
        }
    }

    /// Bytes taken from the file or pipe itself.
    pub fn count_read(&self, bytes: usize) {
        self.read.set(self.read.get() + bytes as u64);
        if self
            .next_draw
            .get()
            .is_some_and(|due| Instant::now() >= due)
        {
            self.draw();
        }
    }

    /// Bytes that a decompressor or a hole in a sparse file gave.
    pub fn count_expanded(&self, bytes: usize) -> io::Result<()> {
        self.expanded.set(self.expanded.get() + bytes as u64);
        if self.expanded.get()
            > FREE_EXPANSION_BYTES + self.read.get().saturating_mul(MAX_EXPANSION_RATIO)
        {
            let free = FREE_EXPANSION_BYTES >> 30;
            return Err(limits::exceeded(format!(
                "expansion, {free} GiB plus {MAX_EXPANSION_RATIO} times its size"
            )));
        }
        Ok(())
    }

    /// Expanded bytes that were zeros of a disk, and are not kept.
    pub fn forgive(&self, bytes: usize) {
        self.expanded
            .set(self.expanded.get().saturating_sub(bytes as u64));
        self.count_read(0);
    }

    /// Bytes of extended tar headers, which cost far more to parse than data costs to skip.
    pub fn count_extension(&self, bytes: u64) -> io::Result<()> {
        self.extensions.set(self.extensions.get() + bytes);
        if self.extensions.get() > MAX_ALL_EXTENSION_BYTES {
            return Err(limits::exceeded(format!(
                "{} MiB of extended tar headers",
                MAX_ALL_EXTENSION_BYTES >> 20
            )));
        }
        Ok(())
    }

    /// For the wait before the first byte. An engine writes a whole archive before it sends any.
    pub fn announce(&self, line: &str) {
        if self.next_draw.get().is_some() {
            self.show(line);
        }
    }

    fn show(&self, line: &str) {
        let width = self.drawn_width.get().max(line.len());
        let _ = write!(io::stderr(), "\r{line:width$}");
        self.drawn_width.set(width);
    }

    fn draw(&self) {
        let read = self.read.get();
        let line = match self.total {
            Some(total) => format!(
                "Reading the archive: {} of {} MiB",
                read.min(total) >> 20,
                total >> 20
            ),
            None => format!("Reading the archive: {} MiB", read >> 20),
        };
        self.show(&line);
        self.next_draw.set(Some(Instant::now() + REDRAW));
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        // Spaces, since a serial console may know no escape sequence.
        if let width @ 1.. = self.drawn_width.get() {
            let _ = write!(io::stderr(), "\r{:width$}\r", "");
        }
    }
}
