//! Replaces a value by another of the same form, one to one.

use std::net::IpAddr;

use crate::key::Key;
use crate::permutation;

const DIGITS: &[u8] = b"0123456789";
const HEXADECIMAL: &[u8] = b"0123456789abcdef";
const LETTERS: &[u8] = b"abcdefghijklmnopqrstuvwxyz";

/// Permutes the characters to which `alphabet` gives one, and keeps the others. `is_allowed` must hold for the value, and for
/// a fair share of those of its form, since they are tried until it does.
fn within(
    key: Key,
    value: &str,
    alphabet: impl Fn(usize, u8) -> &'static [u8],
    is_allowed: Option<&dyn Fn(&str) -> bool>,
) -> String {
    let read = |(at, byte): (usize, u8)| {
        let (lower, alphabet) = (byte.to_ascii_lowercase(), alphabet(at, byte));
        Some((at, alphabet, alphabet.iter().position(|&other| other == lower)? as u8))
    };
    let places = || value.bytes().enumerate().filter_map(read);
    let (mut digits, mut radices) = (Vec::with_capacity(value.len()), Vec::with_capacity(value.len()));
    for (_, alphabet, digit) in places() {
        digits.push(digit);
        radices.push(alphabet.len() as u8);
    }
    let spell = |digits: &[u8]| {
        let mut bytes = value.as_bytes().to_vec();
        for ((at, alphabet, _), &digit) in places().zip(digits) {
            let new = alphabet[usize::from(digit)];
            bytes[at] = if bytes[at].is_ascii_uppercase() { new.to_ascii_uppercase() } else { new };
        }
        String::from_utf8(bytes).expect("only ASCII has changed")
    };
    permutation::apply(key, &mut digits, &radices, |digits| is_allowed.is_none_or(|test| test(&spell(digits))));
    spell(&digits)
}

/// Letters stay letters of the same case, and digits stay digits. An integer stays one, in any type that could hold it.
pub fn of_text(key: Key, value: &str) -> String {
    let is_uuid = value.len() == 36 && [8, 13, 18, 23].iter().all(|&at| value.as_bytes()[at] == b'-');
    let is_hash = value.len() >= 32 && !value.bytes().all(|byte| byte.is_ascii_digit());
    if (is_uuid || is_hash) && value.bytes().all(|byte| byte.is_ascii_hexdigit() || is_uuid && byte == b'-') {
        // These say which kind of UUID it is.
        let alphabet = |at, _| if is_uuid && [14, 19].contains(&at) { &[] } else { HEXADECIMAL };
        let new = within(key, &value.to_ascii_lowercase(), alphabet, None);
        return if value.bytes().any(|byte| byte.is_ascii_uppercase()) { new.to_ascii_uppercase() } else { new };
    }
    // The last quarter of each type's range stays free for a sequence, unless the number lies there.
    let width = |text: &str| {
        let (number, tops) = (text.parse::<i64>().ok()?, [i16::MAX.into(), i32::MAX.into(), i64::MAX]);
        tops.into_iter().flat_map(|top| [top / 4 * 3, top]).find(|&top| (-top - 1..=top).contains(&number))
    };
    let (first, own) = (value.find(|char: char| char.is_ascii_alphanumeric()), width(value));
    let alphabet = |at, byte: u8| match byte {
        b'0'..=b'9' if Some(at) == first => &DIGITS[1..],
        b'0'..=b'9' => DIGITS,
        b'a'..=b'z' | b'A'..=b'Z' => LETTERS,
        _ => &[],
    };
    // No integer is printed with a leading zero, and hardly any number that has many of those is as small as this one.
    let digits = value.strip_prefix('-').unwrap_or(value);
    let is_integer = !digits.starts_with('0') && digits.bytes().all(|byte| byte.is_ascii_digit());
    within(key, value, alphabet, is_integer.then_some(&|new| width(new) == own))
}

/// Equal numbers get equal ones, however many zeros they end in.
pub fn of_numeric(key: Key, value: &str) -> String {
    let value = if value.contains('.') { value.trim_end_matches('0').trim_end_matches('.') } else { value };
    if !value.contains('.') {
        return of_text(key, value);
    }
    let ends = [usize::from(value.starts_with('-')), value.len() - 1];
    within(key, value, |at, _| if ends.contains(&at) { &DIGITS[1..] } else { DIGITS }, None)
}

/// That of a `bytea` or a `macaddr`.
pub fn of_hexadecimal(key: Key, value: &str) -> String {
    within(key, value, |_, _| HEXADECIMAL, None)
}

/// Another day of the same year. What follows the date stays, and so does infinity.
pub fn of_date(key: Key, value: &str) -> String {
    let parts = || {
        let (year, rest) = value.split_once('-')?;
        let [month, day] = [rest.get(..2)?, rest.get(3..5)?].map(|part| part.parse::<u8>().ok()?.checked_sub(1));
        Some((year, year.parse::<u32>().ok()?, [month?, day?], &rest[5..]))
    };
    let Some((year, number, mut digits, rest)) = parts() else { return value.into() };
    let number = if rest.ends_with("BC") { number - 1 } else { number };
    let is_leap = number.is_multiple_of(4) && (!number.is_multiple_of(100) || number.is_multiple_of(400));
    let days = [31, 28 + u8::from(is_leap), 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];
    permutation::apply(key.with(year), &mut digits, &[12, 31], |date| date[1] < days[usize::from(date[0])]);
    format!("{year}-{:02}-{:02}{rest}", digits[0] + 1, digits[1] + 1)
}

/// Another address of the same family and mask. A network stays one. `None` if it is no address.
pub fn of_ip(key: Key, value: &str) -> Option<String> {
    let (address, mask) = value.split_at(value.find('/').unwrap_or(value.len()));
    let (bits, number) = match address.parse().ok()? {
        IpAddr::V4(address) => (32, u128::from(address.to_bits())),
        IpAddr::V6(address) => (128, address.to_bits()),
    };
    let prefix = if mask.is_empty() { bits } else { mask[1..].parse::<usize>().ok()?.min(bits) };
    let mut digits = Vec::from_iter((0..bits).rev().map(|bit| (number >> bit & 1) as u8));
    if digits[prefix..].contains(&1) {
        permutation::apply(key, &mut digits, &vec![2; bits], |digits| digits[prefix..].contains(&1));
    } else {
        permutation::apply(key, &mut digits[..prefix], &vec![2; prefix], |_| true);
    }
    let number = digits.iter().fold(0, |number, &digit| number << 1 | u128::from(digit));
    let address = if bits == 32 { IpAddr::V4((number as u32).into()) } else { IpAddr::V6(number.into()) };
    Some(format!("{address}{mask}"))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_days_of_a_year_change_places() {
        for (year, february) in [("2024", 29), ("1900", 28)] {
            let lengths = (1..).zip([31, february, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31]);
            let days = lengths
                .flat_map(|(month, days)| (1..=days).map(move |day| format!("{year}-{month:02}-{day:02} 10:00")));
            let days = BTreeSet::from_iter(days);
            assert!(days.iter().all(|day| of_date(Key::new(b"k"), day) != *day));
            assert_eq!(BTreeSet::from_iter(days.iter().map(|day| of_date(Key::new(b"k"), day))), days);
        }
        assert_eq!(of_date(Key::new(b"k"), "-infinity"), "-infinity");
    }

    #[test]
    fn a_number_with_leading_zeros_gets_any_other() {
        let new = of_text(Key::new(b"k"), "000000000000000000000042");
        assert!(new.len() == 24 && new.starts_with('0') && !new.starts_with("00000000"), "{new}");
    }

    #[test]
    fn a_key_leaves_room_for_its_sequence_and_does_not_depend_on_its_scale() {
        let key = Key::new(b"k");
        assert!((10_000..10_100).all(|id| of_text(key, &id.to_string()).parse::<i16>().unwrap() < 25_000));
        let [whole, padded, half, padded_half] = ["10", "10.00", "1.5", "1.50"].map(|value| of_numeric(key, value));
        assert!(whole == of_text(key, "10") && whole == padded && half == padded_half && half != "1.5");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn an_integer_stays_in_its_type(secret: u8, small: i16, middle: i32, large: i64) {
            let of = |number: i64| of_text(Key::new(&[secret]), &number.to_string());
            prop_assert!(of(small.into()).parse::<i16>().is_ok() && of(middle.into()).parse::<i32>().is_ok());
            prop_assert_eq!(of(large).parse::<i64>().unwrap().to_string().len(), large.to_string().len());
        }

        #[test]
        fn text_keeps_its_form_and_stays_distinct(secret: u8, values in proptest::collection::vec("[abAB01-]{0,3}", 20).prop_map(BTreeSet::from_iter)) {
            let form = |text: &str| Vec::from_iter(text.chars().map(|c| (c.is_lowercase(), c.is_uppercase(), c.is_numeric())));
            let new = Vec::from_iter(values.iter().map(|value| of_text(Key::new(&[secret]), value)));
            prop_assert!(values.iter().zip(&new).all(|(value, new)| form(value) == form(new)));
            prop_assert_eq!(BTreeSet::from_iter(new).len(), values.len());
        }

        #[test]
        fn a_network_stays_one(secret: u8, start: [u8; 3]) {
            let value = format!("{}.{}.{}.0/24", start[0], start[1], start[2]);
            let new = of_ip(Key::new(&[secret]), &value).unwrap();
            prop_assert!(new != value && new.ends_with(".0/24"));
        }
    }
}
