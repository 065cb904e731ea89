//! Makes the facts of any report readable by this build: those of an older format, and those of a
//! newer cldoctor. A fleet has mixed versions, so an unknown value is noted and never refused.

use serde::Deserialize;
use serde_json::{Value, json};

use super::format;
use crate::facts::{Facts, NotUnderstood};
use crate::text;

/// The first turns facts of format 1 into format 2, and so on. Adding one raises the format's
/// version. A new field with a default, or a new value, needs none.
const MIGRATIONS: &[fn(&mut Value)] = &[];
pub const FORMAT_VERSION: usize = MIGRATIONS.len() + 1;

const MAX_NAMED: usize = 8;

/// What takes the place of a value that this build does not know, by the end of the place's name.
/// Where there is none, the value around it is replaced. Each claims as little as its type allows.
fn stand_in(place: &str) -> Option<Value> {
    let reason = "the report is from a newer cldoctor";
    let unchecked = json!({"kind": "unchecked", "reason": reason});
    let table = [
        (".defect", json!({"kind": "path", "miss": unchecked})),
        (".file", json!({"Err": unchecked})),
        (".paths.*.content", json!({"kind": "unseen"})),
        (".content", json!({"unusable": unchecked})),
        ("miss", unchecked),
        (".probe", json!({"state": "impossible", "reason": reason})),
        (".investigation", Value::Null),
        (".learnt", Value::Null),
        (".calls", Value::Null),
        (".asked", json!({"kind": "nothing"})),
        (".released", json!([])),
        (".obstacle", Value::Null),
        (".exit", Value::Null),
        (".refused", json!([])),
        (".image_engine", Value::Null),
        (".preflight", json!({})),
        (".acl", json!([])),
        (".cgroup", json!({"version": "unknown"})),
        (
            ".origin",
            json!({"kind": "variable", "name": "an unknown source"}),
        ),
        (".source", json!({"kind": "nothing"})),
    ];
    let words = [
        (".target", "root"),
        (".runtime", "other"),
        (".engine", "docker"),
        (".libc", "glibc"),
        (".float", "unmarked"),
        (".via", "default"),
        (".entry_point", "unknown"),
        (".placement", "read"),
        (".identity.kind", "ocl-icd"),
        (".others[].kind", "ocl-icd"),
        (".cache.fault", "not-writable"),
        (".version_problems[].fault", "missing"),
        (".type", "other"),
    ];
    let mut all = table
        .into_iter()
        .chain(words.map(|(end, word)| (end, json!(word))));
    all.find(|(end, _)| place.ends_with(end))
        .map(|(_, value)| value)
}

/// Notes what is unknown below `place`, and replaces it. Says whether the value can now be read.
fn tolerate(value: &mut Value, place: &str, unknown: &mut NotUnderstood) -> bool {
    let mut is_readable = true;
    match value {
        Value::String(word) if format::has_tags(place) && !format::is_tag(place, word) => {
            unknown.values.push(format!("{place} = {word}"));
            is_readable = false;
        }
        Value::Array(items) => {
            let place = format!("{place}[]");
            for item in items.iter_mut() {
                is_readable &= tolerate(item, &place, unknown);
            }
        }
        // A variant with data is an object with one key.
        Value::Object(fields)
            if format::has_tags(place)
                && fields.keys().all(|key| format::below(place, key).is_none()) =>
        {
            unknown.values.push(place.to_owned());
            is_readable = false;
        }
        Value::Object(fields) => {
            for (key, field) in fields {
                match format::below(place, key) {
                    Some(below) => is_readable &= tolerate(field, &below, unknown),
                    None => unknown.fields.push(format!("{place}.{key}")),
                }
            }
        }
        _ => {}
    }
    is_readable || stand_in(place).map(|known| *value = known).is_some()
}

/// `unknown` holds what the rest of the report has that this build does not know.
pub fn facts(
    mut value: Value,
    version: usize,
    mut unknown: NotUnderstood,
) -> serde_json::Result<Facts> {
    for migrate in MIGRATIONS.iter().skip(version - 1) {
        migrate(&mut value);
    }
    tolerate(&mut value, format::ROOT, &mut unknown);
    let mut facts = Facts::deserialize(value)?;
    let known = &mut facts.not_understood;
    for (all, new) in [
        (&mut known.fields, unknown.fields),
        (&mut known.values, unknown.values),
    ] {
        all.extend(
            text::unique(new)
                .iter()
                .take(MAX_NAMED)
                .map(|name| text::shorten(name, 120)),
        );
    }
    Ok(facts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_enumeration_has_a_stand_in_at_or_above_it() {
        let lines = include_str!("../../formats/facts.txt").lines();
        let mut places = Vec::from_iter(lines.filter_map(|line| Some(line.split_once(':')?.0)));
        places.retain(|place| format::has_tags(place));
        assert!(places.len() > 50);
        places.retain(|place| {
            let mut ends = place.match_indices(['.', '[']).map(|(end, _)| end);
            stand_in(place).is_none() && ends.all(|end| stand_in(&place[..end]).is_none())
        });
        assert_eq!(places, [""; 0]);
    }
}
