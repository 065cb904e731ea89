//! The text of a saved mail: its subject, its body and its attachments.

use std::io::Read;

use anyhow::{Context, Result, ensure};
use mailparse::{MailHeaderMap, ParsedMail};

use crate::target::image;
use crate::text;

/// For the mail, and again for its text. Mail servers refuse less than this.
const MAX_BYTES: usize = 64 << 20;
const MAX_FORWARDS: usize = 8;

/// A copy from a screen has spaces at the ends of its lines, and then no empty line that ends the
/// headers.
fn with_plain_line_ends(mail: &[u8]) -> Vec<u8> {
    super::regex(r"[ \t]*(\r\n?|\n)")
        .replace_all(mail, b"\n")
        .into_owned()
}

/// A mail without these headers is plain text already.
pub fn is_encoded(head: &[u8]) -> bool {
    if !super::regex(r"\A(From |[A-Za-z-]+:)").is_match(head) {
        return false;
    }
    let head = with_plain_line_ends(head);
    let Ok((headers, _)) = mailparse::parse_headers(&head) else {
        return false;
    };
    ["MIME-Version", "Content-Transfer-Encoding"]
        .iter()
        .any(|name| headers.get_first_header(name).is_some())
}

fn read_whole(input: &mut dyn Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    require_room(bytes.len())?;
    Ok(bytes)
}

fn require_room(bytes: usize) -> Result<()> {
    ensure!(
        bytes <= MAX_BYTES,
        "it exceeds the limit of {} MiB for a mail; save its attachment",
        MAX_BYTES >> 20
    );
    Ok(())
}

fn add_mail(mail: &[u8], forwards: usize, all: &mut String) -> Result<()> {
    ensure!(
        forwards <= MAX_FORWARDS,
        "it exceeds the limit of {MAX_FORWARDS} mails in each other"
    );
    let mail = mailparse::parse_mail(mail).context("it is a mail that cannot be read")?;
    if let Some(subject) = mail.headers.get_first_value("Subject") {
        all.push_str(&format!("Subject: {subject}\n"));
    }
    add_part(&mail, forwards, all)
}

fn add_part(part: &ParsedMail, forwards: usize, all: &mut String) -> Result<()> {
    if !part.subparts.is_empty() {
        // Alternatives say the same, and the plainest comes first.
        let wanted = if part.ctype.mimetype == "multipart/alternative" {
            1
        } else {
            part.subparts.len()
        };
        return part.subparts[..wanted]
            .iter()
            .try_for_each(|inner| add_part(inner, forwards, all));
    }
    if part.ctype.mimetype.starts_with("image/") {
        return Ok(());
    }
    let body = part
        .get_body_raw()
        .context("a part of this mail cannot be decoded")?;
    if part.ctype.mimetype == "message/rfc822" {
        return add_mail(&body, forwards + 1, all);
    }
    let body = image::expanded(&mut body.as_slice(), read_whole)
        .context("cannot read an attachment of this mail")?;
    if super::other_kind(&body).is_none() {
        all.push_str(&text::decode(&body));
        all.push('\n');
    }
    require_room(all.len())
}

pub fn text(input: &mut dyn Read) -> Result<String> {
    let bytes = with_plain_line_ends(&read_whole(input)?);
    let mut all = String::new();
    if bytes.starts_with(b"From ") {
        // In a mailbox, such a line starts each mail.
        for mail in super::regex(r"(?m-u)^From .*\n").split(&bytes) {
            add_mail(mail, 0, &mut all)?;
        }
    } else {
        add_mail(&bytes, 0, &mut all)?;
    }
    Ok(all)
}
