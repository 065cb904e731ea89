//! `docs/rule-keys.md` has every key with its true type, and its examples make a rule file that
//! loads.

use std::collections::BTreeMap;

use cldoctor::rules::Rules;

use crate::{interface, scenario};

/// From `stack.node.paths` to its type, in the manual's words.
fn real_types() -> BTreeMap<String, String> {
    let names = interface::of_the_rest();
    let held: BTreeMap<&str, &str> = names
        .lines()
        .filter_map(|line| line.strip_prefix("rules.")?.split_once(": "))
        .collect();
    let words = |place: &str| {
        let (mut place, mut words) = (place.to_owned(), String::new());
        loop {
            let (word, inner) = match *held.get(&*place)? {
                "<array>" => ("list of ", "[]"),
                "<object>" => ("table of ", ".*"),
                "<string>" => return Some(words + "text"),
                "<boolean>" => return Some(words + "boolean"),
                "<integer>" => return Some(words + "number"),
                _ => return Some(words + "choice"),
            };
            (words, place) = (words + word, place + inner);
        }
    };
    let keys = held
        .keys()
        .filter(|place| place.contains('.') && !place.ends_with(']') && !place.ends_with('*'));
    keys.filter_map(|place| Some((place.replace("[]", ""), words(place)?)))
        .collect()
}

fn loads(file: &str) -> anyhow::Result<Rules> {
    let mut rules = Rules::built_in()?;
    rules.add("rule-keys.toml", file, true).map(|()| rules)
}

#[test]
fn every_key_has_its_type_and_a_valid_example() {
    let page =
        std::fs::read_to_string(scenario::fixtures().with_file_name("docs/rule-keys.md")).unwrap();
    let (mut table, mut types, mut lines) =
        ("", BTreeMap::new(), vec![("format = 1".to_owned(), true)]);
    for line in page.lines() {
        if let Some((_, heading)) = line.split_once("# `") {
            table = heading.trim_matches(['`', '[', ']']);
            lines.push((heading.trim_matches('`').to_owned(), false));
        } else if let [_, key, kind, example, ..] =
            line.split('|').map(str::trim).collect::<Vec<_>>()[..]
            && key.contains('`')
        {
            let name = key.trim_matches(['`', '*']);
            types.insert(format!("{table}.{name}"), kind.to_owned());
            lines.push((
                format!("{name} = {}", example.trim_matches('`')),
                key.starts_with("**"),
            ));
        }
    }
    assert_eq!(types, real_types());
    let without = |left_out: usize| {
        let kept = lines
            .iter()
            .enumerate()
            .filter(|(index, _)| *index != left_out);
        String::from_iter(kept.map(|(_, (line, _))| format!("{line}\n")))
    };
    assert_eq!(
        loads(&without(usize::MAX)).unwrap().unknown_reference(),
        None
    );
    for (index, (line, is_required)) in lines
        .iter()
        .enumerate()
        .filter(|(_, (line, _))| line.contains(" = "))
    {
        let is_missed = toml::from_str::<cldoctor::rules::File>(&without(index)).is_err();
        assert_eq!(is_missed, *is_required, "{line}");
    }
}
