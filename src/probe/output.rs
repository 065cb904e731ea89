//! What a process prints, in bounded memory: its start and its end.

use crate::text;

#[derive(Default)]
pub struct Output<const KEPT_BYTES: usize> {
    start: Vec<u8>,
    end: Vec<u8>,
    dropped: bool,
}

impl<const KEPT_BYTES: usize> Output<KEPT_BYTES> {
    pub fn push(&mut self, bytes: &[u8]) {
        let (first, rest) = bytes.split_at(bytes.len().min(KEPT_BYTES - self.start.len()));
        self.start.extend(first);
        self.end.extend(rest);
        let excess = self.end.len().saturating_sub(KEPT_BYTES);
        self.dropped |= excess > 0;
        self.end.drain(..excess);
    }

    pub fn take(&mut self) -> String {
        let Self {
            start,
            end,
            dropped,
        } = std::mem::take(self);
        text::from_bytes(
            &[
                &start[..],
                if dropped { &b"\n[...]\n"[..] } else { &[] },
                &end,
            ]
            .concat(),
        )
    }
}
