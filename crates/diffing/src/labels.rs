//! Rewrites a value's text as it prints once labels of enums have been renamed.
//!
//! Arrays, rows and ranges are taken apart, and quoted again by the rules of their output functions.

use std::collections::HashMap;
use std::rc::Rc;

/// Follows the value's type.
pub enum Relabel {
    /// The new labels, by the old ones.
    Enum(HashMap<Vec<u8>, Vec<u8>>),
    Array(Rc<Relabel>),
    /// `None` for a field that has no such label.
    Row(Vec<Option<Rc<Relabel>>>),
    /// Or a multirange.
    Range(Rc<Relabel>),
}

impl Relabel {
    pub fn apply(&self, text: &[u8]) -> Vec<u8> {
        match self {
            Self::Enum(labels) => labels.get(text).map_or(text, Vec::as_slice).to_vec(),
            Self::Array(element) => {
                let (bounds, elements) = text.split_at(text.iter().position(|&byte| byte == b'{').unwrap_or(0));
                [bounds, &members(elements, ARRAY, |_| Some(element))].concat()
            }
            Self::Row(fields) => members(text, ROW, |place| fields.get(place)?.as_deref()),
            Self::Range(bound) => match text {
                b"empty" => text.to_vec(),
                [b'{', ranges @ .., b'}'] => [b"{", &members(ranges, RANGE, |_| Some(bound))[..], b"}"].concat(),
                _ => members(text, RANGE, |_| Some(bound)),
            },
        }
    }
}

/// The bytes that stand between the members.
const ARRAY: &[u8] = b"{},";
const ROW: &[u8] = b"(),";
const RANGE: &[u8] = b"()[],";

fn members<'a>(mut text: &[u8], marks: &[u8], relabel_at: impl Fn(usize) -> Option<&'a Relabel>) -> Vec<u8> {
    let (mut out, mut place) = (Vec::new(), 0);
    while let Some(&first) = text.first() {
        let (length, value) = if marks.contains(&first) { (1, None) } else { member(text, marks) };
        match value.zip(relabel_at(place)) {
            Some((value, relabel)) => push_member(&mut out, &relabel.apply(&value), marks),
            None => out.extend_from_slice(&text[..length]),
        }
        place += usize::from(first == b',');
        text = &text[length..];
    }
    out
}

/// The length of the first one, and its value unless that is NULL.
fn member(text: &[u8], marks: &[u8]) -> (usize, Option<Vec<u8>>) {
    let Some(mut rest) = text.strip_prefix(b"\"") else {
        let word = text.split(|byte| marks.contains(byte)).next().unwrap_or(text);
        return (word.len(), (marks != ARRAY || word != b"NULL").then(|| word.to_vec()));
    };
    let mut value = Vec::new();
    loop {
        let (byte, length) = match rest {
            [b'\\', byte, ..] | [b'"', byte @ b'"', ..] => (*byte, 2),
            [] => return (text.len(), Some(value)),
            [b'"', after @ ..] => return (text.len() - after.len(), Some(value)),
            [byte, ..] => (*byte, 1),
        };
        value.push(byte);
        rest = &rest[length..];
    }
}

fn push_member(out: &mut Vec<u8>, value: &[u8], marks: &[u8]) {
    let is_special = |byte: &u8| marks.contains(byte) || b"\"\\ \t\n\r\x0b\x0c".contains(byte);
    if !(value.is_empty() || value.iter().any(is_special) || marks == ARRAY && value.eq_ignore_ascii_case(b"NULL")) {
        return out.extend_from_slice(value);
    }
    out.push(b'"');
    for &byte in value {
        if b"\"\\".contains(&byte) {
            out.push(if marks == ARRAY { b'\\' } else { byte });
        }
        out.push(byte);
    }
    out.push(b'"');
}
