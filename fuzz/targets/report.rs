#![no_main]

use serde_json::Value;

const NUMBERS: [u64; 7] = [0, 1, 2, 3, 1000, u32::MAX as u64, u64::MAX];
const TEXTS: [&str; 9] = ["", "/", "..", "\n", "\x1b[2J", "\u{202e}", "é", "```", "'$(id)"];

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| cldoctor_fuzz::report(bytes));

// Changed bytes seldom leave JSON that parses, so most mutations change one value instead.
libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    match with_one_change(&data[..size], seed).filter(|changed| changed.len() <= max_size) {
        Some(changed) => {
            data[..changed.len()].copy_from_slice(&changed);
            changed.len()
        }
        None => libfuzzer_sys::fuzzer_mutate(data, size, max_size),
    }
});

fn with_one_change(json: &[u8], seed: u32) -> Option<Vec<u8>> {
    let mut state = u64::from(seed);
    let mut below = |limit: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 33) as usize % limit
    };
    let mut report: Value = serde_json::from_slice(json).ok().filter(|_| below(10) > 0)?;
    let mut places = Vec::new();
    list_places(report.get("facts")?, "/facts".to_owned(), &mut places);
    let other = report.pointer(&places[below(places.len())])?.clone();
    let value = report.pointer_mut(&places[below(places.len())])?;
    match (value, below(4)) {
        (Value::Bool(flag), _) => *flag = !*flag,
        (Value::Number(number), 1..) => *number = NUMBERS[below(NUMBERS.len())].into(),
        (Value::String(text), 1) => *text = TEXTS[below(TEXTS.len())].to_owned(),
        (Value::String(text), 2) => text.push_str(TEXTS[below(TEXTS.len())]),
        (Value::String(text), 3) => {
            let mut bytes = [text.as_bytes(), &[0; 32]].concat();
            let room = bytes.len();
            let length = libfuzzer_sys::fuzzer_mutate(&mut bytes, text.len(), room);
            *text = cldoctor::text::from_bytes(&bytes[..length]);
        }
        (Value::Array(items), 1) => items.clear(),
        (Value::Array(items), 2) if !items.is_empty() => drop(items.remove(below(items.len()))),
        (Value::Array(items), 3) if !items.is_empty() => items.push(items[below(items.len())].clone()),
        (Value::Array(items), 3) => items.push(other),
        (value, _) => *value = if below(2) == 0 { other } else { Value::Null },
    }
    serde_json::to_vec(&report).ok()
}

/// The JSON pointer of a value and of everything in it.
fn list_places(value: &Value, place: String, places: &mut Vec<String>) {
    let mut visit = |key: String, inner| list_places(inner, format!("{place}/{key}"), places);
    match value {
        Value::Array(items) => items.iter().enumerate().for_each(|(index, item)| visit(index.to_string(), item)),
        Value::Object(fields) => {
            fields.iter().for_each(|(key, field)| visit(key.replace('~', "~0").replace('/', "~1"), field));
        }
        _ => {}
    }
    places.push(place);
}
