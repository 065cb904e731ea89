//! Takes lines out of the encodings that they travel in: a saved mail, the JSON logs of Docker and journald, and the
//! hexadecimal strings of `strace -xx`.

use std::borrow::Cow;

use serde::Deserialize;

use super::decode::RawLine;

#[derive(Deserialize)]
struct Record {
    #[serde(alias = "MESSAGE")]
    log: String,
}

#[derive(Default)]
pub struct Envelope {
    is_quoted_printable: bool,
}

/// Replaces `mark` and two hexadecimal digits by that byte, where `accepts` takes it.
fn unescaped(line: &[u8], mark: &[u8], accepts: fn(&u8) -> bool) -> Vec<u8> {
    let (mut plain, mut rest) = (Vec::new(), line);
    while let [first, others @ ..] = rest {
        let digits = rest.strip_prefix(mark).and_then(|after| std::str::from_utf8(after.get(..2)?).ok());
        let byte = digits.and_then(|digits| u8::from_str_radix(digits, 16).ok()).filter(accepts);
        plain.push(byte.unwrap_or(*first));
        rest = if byte.is_some() { &rest[mark.len() + 2..] } else { others };
    }
    plain
}

impl Envelope {
    pub fn open(&mut self, line: RawLine, take: &mut impl FnMut(RawLine)) {
        const HEADER: &[u8] = b"Content-Transfer-Encoding:";
        let (mut bytes, mut is_cut) = (Cow::Borrowed(line.bytes), line.is_cut);
        if line.bytes.get(..HEADER.len()).is_some_and(|start| start.eq_ignore_ascii_case(HEADER)) {
            self.is_quoted_printable =
                line.bytes[HEADER.len()..].trim_ascii().eq_ignore_ascii_case(b"quoted-printable");
        } else if self.is_quoted_printable {
            let soft = line.bytes.strip_suffix(b"=");
            (bytes, is_cut) = (unescaped(soft.unwrap_or(line.bytes), b"=", |_| true).into(), is_cut || soft.is_some());
        } else if let Some(Ok(Record { log })) =
            line.bytes.starts_with(b"{\"").then(|| serde_json::from_slice(line.bytes))
        {
            bytes = log.trim_end_matches(['\n', '\r']).as_bytes().to_vec().into();
        } else if memchr::memchr(b'"', line.bytes).is_some_and(|at| line.bytes[at..].starts_with(b"\"\\x")) {
            bytes = unescaped(line.bytes, b"\\x", |byte| matches!(byte, b' '..=b'~') && !b"\"\\".contains(byte)).into();
        }
        take(RawLine { bytes: &bytes, is_cut, ..line });
    }
}
