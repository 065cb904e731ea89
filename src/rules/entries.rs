//! Entries as they are written: for printing them, and for an entry that extends an earlier one.

use toml::Spanned;
use toml::de::{DeTable, DeValue};

const EXTENDS: &str = "extends";

pub struct Entry<'t> {
    /// Such as `stack`.
    pub table: String,
    pub id: String,
    pub name: String,
    pub file: &'t str,
    /// Where it starts in its file.
    pub offset: usize,
    pub text: &'t str,
    pub extends: bool,
    keys: DeTable<'t>,
}

fn word(keys: &DeTable, key: &str) -> String {
    keys.get(key)
        .and_then(|value| value.get_ref().as_str())
        .unwrap_or("")
        .to_owned()
}

/// Nothing for a file that is not TOML.
pub fn of_file<'t>(file: &'t str, content: &'t str) -> Vec<Entry<'t>> {
    let mut entries = Vec::new();
    for (table, list) in DeTable::parse(content)
        .map(Spanned::into_inner)
        .unwrap_or_default()
    {
        let DeValue::Array(items) = list.into_inner() else {
            continue;
        };
        for item in items {
            let offset = item.span().start;
            let DeValue::Table(mut keys) = item.into_inner() else {
                continue;
            };
            let extends = keys
                .remove(EXTENDS)
                .is_some_and(|value| value.get_ref().as_bool() == Some(true));
            let table = table.get_ref().to_string();
            let id = word(&keys, "id");
            let name = word(&keys, "name");
            entries.push(Entry {
                table,
                id,
                name,
                file,
                offset,
                text: "",
                extends,
                keys,
            });
        }
    }
    entries.sort_by_key(|entry| entry.offset);
    let mut end = content.len();
    for entry in entries.iter_mut().rev() {
        entry.text = content[entry.offset..end].trim_end();
        end = entry.offset;
    }
    entries
}

/// Those that make up an entry in force: the last whole one, and its extensions.
pub fn parts<'e, 't>(all: &'e [Entry<'t>], table: &str, id: &str) -> Vec<&'e Entry<'t>> {
    let mut own = Vec::from_iter(
        all.iter()
            .filter(|entry| entry.table == table && entry.id == id),
    );
    own.split_off(own.iter().rposition(|entry| !entry.extends).unwrap_or(0))
}

/// A list gets the new items first, so that they are matched first. Any other value is replaced.
fn lay_over<'t>(base: &mut DeTable<'t>, newer: &DeTable<'t>) {
    for (key, value) in newer {
        let mut value = value.clone();
        match (value.get_mut(), base.remove(key).map(Spanned::into_inner)) {
            (DeValue::Array(items), Some(DeValue::Array(earlier))) => {
                for item in earlier {
                    items.push(item);
                }
            }
            (DeValue::Table(keys), Some(DeValue::Table(mut earlier))) => {
                lay_over(&mut earlier, keys);
                *keys = earlier;
            }
            _ => {}
        }
        base.insert(key.clone(), value);
    }
}

/// Gives each entry with `extends = true` the keys of the one that it extends. Fails with one that
/// extends nothing.
pub fn complete<'t>(
    document: &mut DeTable<'t>,
    earlier: &[Entry<'t>],
) -> Result<(), (usize, String)> {
    for (table, list) in document.iter_mut() {
        let DeValue::Array(items) = list.get_mut() else {
            continue;
        };
        for item in items.iter_mut() {
            let DeValue::Table(keys) = item.get_mut() else {
                continue;
            };
            let Some(flag) = keys.remove(EXTENDS) else {
                continue;
            };
            let table = table.get_ref();
            let id = word(keys, "id");
            match (flag.get_ref().as_bool(), &parts(earlier, table, &id)[..]) {
                (None, _) => {
                    return Err((flag.span().start, "it must be true or false".to_owned()));
                }
                (Some(false), _) => {}
                (_, []) => {
                    return Err((
                        flag.span().start,
                        format!("no earlier [[{table}]] has the id `{id}`"),
                    ));
                }
                (_, parts) => {
                    let mut whole = DeTable::new();
                    for part in parts.iter() {
                        lay_over(&mut whole, &part.keys);
                    }
                    lay_over(&mut whole, keys);
                    *keys = whole;
                }
            }
        }
    }
    Ok(())
}
