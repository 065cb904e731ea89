//! Compose's `${NAME:-default}`, and the files that define variables (compose-spec,
//! 12-interpolation.md).

use anyhow::{Context, Result, bail, ensure};

use crate::target::Environment;

const MAX_DEPTH: usize = 16;
const MAX_BYTES: usize = 1 << 20;

fn name_length(text: &str) -> usize {
    text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_')
        .unwrap_or(text.len())
}

/// `inner` is what stands between the braces.
fn braced(inner: &str, variables: &Environment, depth: usize) -> Result<String> {
    let (name, rest) = inner.split_at(name_length(inner));
    ensure!(!name.is_empty(), "${{{inner}}} names no variable");
    // With a colon, an empty value counts as none.
    let value = variables
        .get(name)
        .filter(|value| !value.is_empty() || !rest.starts_with(':'))
        .cloned();
    let rest = rest.strip_prefix(':').unwrap_or(rest);
    match (rest.chars().next(), value) {
        (None | Some('-' | '?'), Some(value)) => Ok(value),
        (None | Some('+'), None) => Ok(String::new()),
        (Some('-'), None) | (Some('+'), Some(_)) => expand(&rest[1..], variables, depth + 1),
        (Some('?'), None) => bail!("the variable {name} must be set: {}", &rest[1..]),
        _ => bail!("${{{inner}}} is not a form that Compose knows"),
    }
}

fn expand(mut text: &str, variables: &Environment, depth: usize) -> Result<String> {
    ensure!(
        depth <= MAX_DEPTH,
        "it exceeds the limit of {MAX_DEPTH} defaults within each other"
    );
    let mut result = String::new();
    while let Some((before, rest)) = text.split_once('$') {
        result += before;
        let length = if let Some(inner) = rest.strip_prefix('{') {
            let mut open = 1;
            let end = inner.find(|c| {
                open += i32::from(c == '{') - i32::from(c == '}');
                open == 0
            });
            let end = end.context("a ${ is never closed")?;
            result += &braced(&inner[..end], variables, depth)?;
            end + 2
        } else if rest.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') {
            result.extend(variables.get(&rest[..name_length(rest)]).cloned());
            name_length(rest)
        } else {
            result.push('$');
            usize::from(rest.starts_with('$'))
        };
        ensure!(
            result.len() <= MAX_BYTES,
            "a value exceeds the limit of {} MiB",
            MAX_BYTES >> 20
        );
        text = &rest[length..];
    }
    Ok(result + text)
}

pub fn interpolate(text: &str, variables: &Environment) -> Result<String> {
    expand(text, variables, 0)
}

/// The pairs of an `.env` file. Its values may name `outer` variables, and earlier ones of its own.
pub fn of_file(file: &str, content: &str, outer: &Environment) -> Result<Environment> {
    let mut own = Environment::new();
    let mut known = outer.clone();
    let mut bytes = 0;
    for (index, line) in content
        .lines()
        .map(str::trim)
        .enumerate()
        .filter(|(_, line)| !line.starts_with('#'))
    {
        let Some((name, value)) = line.trim_start_matches("export ").split_once('=') else {
            continue;
        };
        let quoted =
            |quote: char| Some(value.trim_start().strip_prefix(quote)?.split_once(quote)?.0);
        let value = match quoted('\'') {
            Some(literal) => literal.to_owned(),
            None => interpolate(
                quoted('"').unwrap_or(value.split(" #").next().unwrap_or("").trim()),
                &known,
            )
            .with_context(|| format!("{file}:{}", index + 1))?,
        };
        bytes += value.len();
        ensure!(
            bytes <= 4 * MAX_BYTES,
            "{file}: its values exceed the limit of {} MiB",
            (4 * MAX_BYTES) >> 20
        );
        if !outer.contains_key(name.trim()) {
            known.insert(name.trim().to_owned(), value.clone());
        }
        own.insert(name.trim().to_owned(), value);
    }
    Ok(own)
}
