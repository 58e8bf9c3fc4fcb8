//! The values inside JSON, arrays and `tsvector`, in the text that PostgreSQL prints for those.

use serde_json::Value;

use crate::schema::{Class, Column};

#[derive(Clone, Copy)]
pub enum Part<'a> {
    Key(&'a str),
    String(&'a str),
    Number(&'a str),
}

/// The length of the quoted string with which the text begins.
fn quoted_length(text: &str) -> usize {
    let (bytes, mut at) = (text.as_bytes(), 1);
    while bytes.get(at).is_some_and(|&byte| byte != b'"') {
        at += if bytes[at] == b'\\' { 2 } else { 1 };
    }
    text.len().min(at + 1)
}

/// Replaces each part for which `new` gives a text. It also gets the keys that lead there, outermost first.
pub fn map_json(mut json: &str, mut new: impl FnMut(&[String], Part) -> Option<String>) -> String {
    let (mut result, mut keys) = (String::with_capacity(json.len()), Vec::new());
    while let Some(start) = json.find(|char: char| matches!(char, '"' | '-' | '0'..='9')) {
        let (between, rest) = json.split_at(start);
        for byte in between.bytes() {
            match byte {
                b'{' => keys.push(String::new()),
                b'}' => _ = keys.pop(),
                _ => {}
            }
        }
        let is_string = rest.starts_with('"');
        let number_length = || rest.find(|char| !"0123456789+-.eE".contains(char)).unwrap_or(rest.len());
        let (token, rest) = rest.split_at(if is_string { quoted_length(rest) } else { number_length() });
        let replaced = if is_string {
            // The type `json` also takes half of a surrogate pair.
            let text: String = serde_json::from_str(token).unwrap_or_else(|_| token.into());
            let is_key = rest.trim_start().starts_with(':');
            let replaced = new(&keys, if is_key { Part::Key(&text) } else { Part::String(&text) });
            if let Some(key) = keys.last_mut().filter(|_| is_key) {
                *key = text;
            }
            replaced.map(|text| Value::from(text).to_string())
        } else {
            new(&keys, Part::Number(token))
        };
        result.extend([between, replaced.as_deref().unwrap_or(token)]);
        json = rest;
    }
    result + json
}

fn quote(element: &str) -> String {
    format!("\"{}\"", element.replace('\\', "\\\\").replace('"', "\\\""))
}

/// Replaces each element that is not NULL, and keeps the dimensions.
pub fn map_array(array: &str, mut new: impl FnMut(&str) -> String) -> String {
    let (bounds, mut rest) = array.split_at(array.find('{').unwrap_or(0));
    let mut result = String::from(bounds);
    while let Some(start) = rest.find(|char| !matches!(char, '{' | '}' | ',')) {
        result.push_str(&rest[..start]);
        rest = &rest[start..];
        let length =
            if rest.starts_with('"') { quoted_length(rest) } else { rest.find([',', '}']).unwrap_or(rest.len()) };
        let (mut chars, mut element) = (rest[..length].chars(), String::new());
        while let Some(char) = chars.next() {
            element.extend(if char == '\\' { chars.next() } else { Some(char).filter(|&char| char != '"') });
        }
        result += &if &rest[..length] == "NULL" { element } else { quote(&new(&element)) };
        rest = &rest[length..];
    }
    result + rest
}

/// Those that are not NULL.
pub fn elements(array: &str) -> Vec<String> {
    let mut elements = Vec::new();
    map_array(array, |element| {
        elements.push(element.into());
        String::new()
    });
    elements
}

/// The words of a `tsvector` in the order of their positions, as its text had them.
pub fn in_order(tsvector: &str) -> String {
    let mut words = Vec::new();
    for (word, positions) in tsvector.split(" '").filter_map(|entry| entry.rsplit_once("':")) {
        let number = |position: &str| position.trim_end_matches(|char: char| !char.is_ascii_digit()).parse::<u16>();
        words.extend(positions.split(',').flat_map(number).map(|position| (position, word)));
    }
    words.sort_unstable();
    Vec::from_iter(words.into_iter().map(|(_, word)| word)).join(" ")
}

/// The text that the column's type reads for the rule `{"value": …}`.
pub fn constant(value: &Value, column: &Column) -> String {
    match value {
        Value::Array(elements) if column.is_array => {
            let of = |element: &Value| match element {
                Value::Null => "NULL".into(),
                Value::Array(_) => constant(element, column),
                _ => quote(&constant(element, &Column { is_array: false, ..column.clone() })),
            };
            format!("{{{}}}", Vec::from_iter(elements.iter().map(of)).join(","))
        }
        Value::String(text) if column.class != Class::Json || text.starts_with(['{', '[']) => text.clone(),
        _ => value.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn every_string_in_json_is_replaced_and_nothing_else(texts in vec("[a\"\\\\:é1{\n]{0,6}", 3), number: i32) {
            let of = |end: &str| json!({ &texts[0]: [texts[1].clone() + end, number, true, null, {"k": texts[2].clone() + end}] });
            let mapped = map_json(&of("").to_string(), |_, part| match part {
                Part::String(text) => Some(format!("{text}!")),
                _ => None,
            });
            prop_assert_eq!(serde_json::from_str::<Value>(&mapped).unwrap(), of("!"));
        }

        #[test]
        fn every_element_is_replaced(elements in vec(proptest::option::of("NULL|[a\"\\\\,é{} ]{0,6}"), 0..5)) {
            let column = Column { is_array: true, ..Column::default() };
            let of = |end| Vec::from_iter(elements.iter().map(|element| element.clone().map(|text| text + end)));
            let [before, after] = ["", "!"].map(|end| format!("[0:0][1:1]={}", constant(&json!([of(end)]), &column)));
            prop_assert_eq!(map_array(&before, |element| format!("{element}!")), after);
        }
    }
}
