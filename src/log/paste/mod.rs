//! From bytes to text in which spacing, wrapping and decoration no longer matter. A paste has often been through a
//! terminal, a mail program and a web page.

mod clean;
mod cursor;
mod decode;
mod page;
mod prefix;

pub use self::cursor::{Cursor, Quote};
pub use self::decode::each_line;
pub use self::page::{MARGIN_BYTES, PAGE_BYTES, Page, Text, squeeze};
