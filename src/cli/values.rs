//! Parsers for the values of flags.

use std::time::Duration;

use clap::builder::{OsStringValueParser, TypedValueParser};

use crate::facts::view::View;
use crate::{catalog, text};

/// File names need not be UTF-8.
pub fn any_text() -> impl TypedValueParser<Value = String> {
    OsStringValueParser::new().map(text::from_os)
}

pub fn assignment() -> impl TypedValueParser<Value = String> {
    any_text().try_map(|pair| match pair.find('=') {
        Some(1..) => Ok(pair),
        _ => Err("write it as NAME=VALUE"),
    })
}

pub fn seconds(number: &str) -> Result<Duration, &'static str> {
    let seconds = number
        .parse()
        .ok()
        .filter(|seconds| (0.01..=86_400.0).contains(seconds));
    seconds
        .map(Duration::from_secs_f64)
        .ok_or("give a number of seconds from 0.01 to 86400")
}

pub fn finding_id(id: &str) -> Result<String, &'static str> {
    match catalog::find(id) {
        Some(_) => Ok(id.to_owned()),
        None => Err("no finding has this id; `cldoctor explain` lists them"),
    }
}

pub fn view(json: &str) -> serde_json::Result<View> {
    serde_json::from_str(json)
}
