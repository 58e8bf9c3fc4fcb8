//! Writes JSON in any encoding whose multibyte characters have no ASCII byte, as all of PostgreSQL's server encodings.

use std::io::Write;

pub fn push_string(out: &mut Vec<u8>, text: &[u8]) {
    let needs_escape = |byte: u8| byte < b' ' || byte == b'"' || byte == b'\\';
    out.push(b'"');
    // With no early exit, the compiler tests many bytes at once.
    if text.iter().fold(false, |found, &byte| found | needs_escape(byte)) {
        for &byte in text {
            if needs_escape(byte) { _ = write!(out, "\\u{byte:04x}") } else { out.push(byte) }
        }
    } else {
        out.extend_from_slice(text);
    }
    out.push(b'"');
}

/// Whether `jsonb` can hold this valid JSON. It refuses the character zero, half of a surrogate pair, a number beyond
/// `numeric`, and outside Unicode perhaps any escape that is not ASCII.
pub fn fits_jsonb(mut json: &[u8], is_unicode: bool) -> bool {
    let (mut is_in_string, mut wants_low_half) = (false, false);
    while let Some(&byte) = json.first() {
        let mut escape = None;
        let length = match (byte, json.get(1)) {
            (b'\\', Some(b'u')) => {
                escape = json.get(2..6).and_then(|hex| u16::from_str_radix(str::from_utf8(hex).ok()?, 16).ok());
                6
            }
            (b'\\', _) => 2,
            (b'0'..=b'9', _) if !is_in_string => {
                let length = json.iter().take_while(|byte| b"0123456789.eE+-".contains(byte)).count();
                if !fits_numeric(&json[..length]) {
                    return false;
                }
                length
            }
            _ => 1,
        };
        let is_low_half = matches!(escape, Some(0xdc00..=0xdfff));
        if is_low_half != wants_low_half || escape.is_some_and(|code| code == 0 || code > 0x7f && !is_unicode) {
            return false;
        }
        wants_low_half = matches!(escape, Some(0xd800..=0xdbff));
        is_in_string ^= byte == b'"';
        json = json.get(length..).unwrap_or_default();
    }
    true
}

fn fits_numeric(number: &[u8]) -> bool {
    const MOST_BEFORE_POINT: i64 = 131_072;
    const MOST_AFTER_POINT: i64 = 16_383;
    let number = str::from_utf8(number).expect("a number is ASCII");
    let (digits, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    exponent.parse::<i32>().map(i64::from).is_ok_and(|exponent| {
        whole.len() as i64 + exponent <= MOST_BEFORE_POINT && fraction.len() as i64 - exponent <= MOST_AFTER_POINT
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn jsonb_has_limits_on_escapes_and_numbers() {
        for json in [r#""\ud83d\ude00""#, r#"["\\ud83d", "1e200000"]"#, "[-1e131071, 1.5E-16382, true]"] {
            assert!(fits_jsonb(json.as_bytes(), true), "{json}");
        }
        for json in
            [r#""\ud83d""#, r#""\ud83dx\ude00""#, r#""\ude00""#, r#"["\"", 1e131072]"#, "1.5e-16383", "1e99999999999"]
        {
            assert!(!fits_jsonb(json.as_bytes(), true), "{json}");
        }
        assert_eq!([br#""\u0041""#, br#""\u20ac""#].map(|json| fits_jsonb(json, false)), [true, false]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_parser_reads_back_the_string(text in r#"(\\u0000|[\x00-\x22\\aé😀]){0,40}"#) {
            let mut json = Vec::new();
            push_string(&mut json, text.as_bytes());
            prop_assert_eq!(!fits_jsonb(&serde_json::to_vec(&text).unwrap(), true), text.contains('\0'));
            prop_assert_eq!(serde_json::from_slice::<String>(&json).unwrap(), text);
        }
    }
}
