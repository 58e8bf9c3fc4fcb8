//! Remembers the distinctive values that rules have replaced, and finds them again in other text.
//!
//! A value is remembered as a hash of its first words, or of its digits if it is a telephone number. A search hashes each
//! run of a few words, so its time does not depend on the number of values.

use std::net::IpAddr;

use crate::guess;
use crate::hashes::{Blocks, Collector, Hashes};
use crate::nested::{self, Part};
use crate::rules::{Fake, Rule};
use crate::schema::{Class, Column};
use crate::words::{self, LONGEST_NUMBER, Word, mix};

const MOST_WORDS: usize = 6;

/// Shorter numbers are too often something else. One that is written in a single piece needs a digit more.
const SHORTEST_NUMBER: u32 = 9;

/// In letters and digits: how much of a value's beginning is looked for in bytes that have no structure.
const BEGINNINGS: [u32; 3] = [16, 12, 8];

/// Keep the three kinds of hashes apart.
const WORDS: u64 = 1;
const NUMBER: u64 = 2;
const BEGINNING: u64 = 3;

/// What the real values of a masked column are taken for.
pub fn kind_of(column: &Column, rule: &Rule) -> Fake {
    match (rule, column.class) {
        (_, Class::Json | Class::Tsvector | Class::Other) => Fake::Text,
        (_, Class::Inet) => Fake::Ip,
        (Rule::Fake(fake), _) if ![Fake::Pseudonym, Fake::Text].contains(fake) => *fake,
        (Rule::Fake(fake), _) => guess::by_name(&column.name).unwrap_or(*fake),
        _ => guess::by_name(&column.name).unwrap_or(Fake::Text),
    }
}

/// Whether the real values of a masked column can be distinctive. Keys that are plain numbers are not.
pub fn is_distinctive(column: &Column, rule: &Rule) -> bool {
    match column.class {
        Class::Integer | Class::Numeric => kind_of(column, rule) == Fake::Phone,
        class => class != Class::Bytea && can_hold_values(class),
    }
}

pub fn can_hold_values(class: Class) -> bool {
    !matches!(class, Class::Integer | Class::Numeric | Class::Float | Class::Date | Class::Plain)
}

pub struct Replaced {
    hashes: Collector,
    /// A bit for each number of words that some value has, and one for each length of a beginning.
    lengths: u32,
    beginnings: u32,
    only_suspects: bool,
}

impl Replaced {
    /// The [`Search`] stays within these bytes too. The file takes the rest.
    pub fn new(bytes: usize, file: Box<dyn Blocks>) -> Self {
        Self { hashes: Collector::new(bytes, file), lengths: 0, beginnings: 0, only_suspects: false }
    }

    /// Further values count for [`Search::suspects`] alone.
    pub fn only_suspect_from_now(&mut self) {
        self.only_suspects = true;
    }

    /// A value of the column, which is of this kind, has become `new`.
    pub fn add_from(&mut self, column: &Column, kind: Fake, value: &str, new: &str) {
        let mut add = |value: &str| match column.class {
            Class::Json => {
                nested::map_json(value, |keys, part| {
                    let (Part::Key(text) | Part::String(text) | Part::Number(text)) = part;
                    let named =
                        keys.last().and_then(|key| guess::by_name(key)).filter(|_| !matches!(part, Part::Key(_)));
                    if (named.is_some() || text.contains('@') || guess::by_form(text).is_some()) && !new.contains(text)
                    {
                        self.add(named.unwrap_or(Fake::Text), text, new);
                    }
                    None
                });
            }
            _ => self.add(kind, value, new),
        };
        match column.is_array {
            _ if value == new => {}
            true => nested::elements(value)
                .iter()
                .filter(|element| !new.contains(*element))
                .for_each(|element| add(element)),
            false => add(value),
        }
    }

    /// E-mail addresses count within values of any kind.
    fn add(&mut self, kind: Fake, value: &str, new: &str) {
        let whole = guess::by_form(value.trim()).filter(|&form| form != Fake::Url);
        if whole != Some(Fake::Email) && value.contains('@') {
            guess::emails(&words::unescape(value))
                .filter(|email| !new.contains(email))
                .for_each(|email| self.add_words(email, MOST_WORDS));
        }
        let count = |test: fn(char) -> bool| value.chars().filter(|&char| test(char)).count();
        let is_mixed =
            || count(char::is_numeric) > 0 && count(char::is_alphabetic) > 0 && count(char::is_alphanumeric) >= 8;
        match whole.unwrap_or(kind) {
            Fake::Email if whole.is_some() => self.add_words(value, MOST_WORDS),
            Fake::Phone => self.add_number(value),
            Fake::Ip if value.parse().is_ok_and(|ip: IpAddr| !ip.is_loopback() && !ip.is_unspecified()) => {
                self.add_words(value, MOST_WORDS);
            }
            Fake::Name => {
                value.trim().rsplit_once(' ').into_iter().for_each(|(first, last)| self.add_name(first, last))
            }
            Fake::Address if is_mixed() => self.add_words(value, 4),
            Fake::Pseudonym | Fake::Username if is_mixed() => self.add_words(value, MOST_WORDS),
            Fake::Pseudonym if count(char::is_alphabetic) == 0 => self.add_number(value),
            _ => {}
        }
    }

    /// Neither part is distinctive by itself.
    pub fn add_name(&mut self, first: &str, last: &str) {
        let weight = |part: &str| part.chars().filter(|char| char.is_alphabetic()).map(char::len_utf8).sum::<usize>();
        if weight(first).min(weight(last)) >= 2 && weight(first) + weight(last) >= 6 {
            self.add_words(&[first, last].join(" "), MOST_WORDS);
            self.add_words(&[last, first].join(" "), MOST_WORDS);
        }
    }

    fn add_words(&mut self, value: &str, most: usize) {
        self.add_beginning(value);
        if self.only_suspects {
            return;
        }
        let (mut hashes, mut count) = ([0; MOST_WORDS], 0);
        words::any(value, |word| {
            (hashes[count], count) = (word.hash, count + 1);
            count == most
        });
        self.lengths |= 1 << count;
        self.hashes.insert(hashes[..count].iter().rev().fold(WORDS, |hash, &word| mix(hash, word)));
    }

    fn add_number(&mut self, value: &str) {
        // An extension follows a letter.
        let (value, _) = value.split_once(char::is_alphabetic).unwrap_or((value, ""));
        let mut digits = if value.contains('(') { value.replace("(0)", "") } else { value.into() };
        digits.retain(|char| char.is_ascii_digit());
        let is_repeated = digits.bytes().all(|digit| digits.as_bytes()[0] == digit);
        let Some(number) = digits.parse().ok().filter(|_| digits.len() <= LONGEST_NUMBER as usize && !is_repeated)
        else {
            return;
        };
        let has_country = value.trim_start().starts_with('+')
            || digits.starts_with("00")
            || digits.len() == 11 && digits.starts_with('1');
        forms(number, has_country).filter(|_| !self.only_suspects).for_each(|hash| self.hashes.insert(hash));
        if digits.len() >= SHORTEST_NUMBER as usize {
            self.add_beginning(value);
        } else if digits.len() >= 7 && digits.len() < value.trim().len() {
            self.add_words(value, MOST_WORDS);
        }
    }

    fn add_beginning(&mut self, value: &str) {
        let symbols = value.bytes().filter_map(symbol).take(BEGINNINGS[0] as usize);
        let (window, count) = symbols.fold((0, 0), |(window, count), symbol| (window << 8 | symbol, count + 1));
        if let Some(length) = BEGINNINGS.into_iter().find(|&length| length <= count) {
            self.beginnings |= 1 << length;
            self.hashes.insert(beginning(window >> (8 * (count - length)), length));
        }
    }

    pub fn finish(self) -> Search {
        Search { hashes: self.hashes.finish(), lengths: self.lengths, beginnings: self.beginnings }
    }
}

/// The hashes of a telephone number, with and without the code of its country.
fn forms(number: u64, has_country: bool) -> impl Iterator<Item = u64> {
    let length = number.checked_ilog10().map_or(1, |log| log + 1);
    let codes: &[u32] = match number / 10u64.pow(length - 1) {
        _ if !has_country => &[0],
        1 | 7 => &[0, 1],
        _ => &[0, 2, 3],
    };
    let rests = codes.iter().map(move |&code| number % 10u64.pow(length.saturating_sub(code)));
    rests
        .filter(|&rest| rest >= 10u64.pow(SHORTEST_NUMBER - 2))
        .filter(move |_| length >= SHORTEST_NUMBER - 1)
        .map(|rest| mix(NUMBER, rest))
}

fn symbol(byte: u8) -> Option<u128> {
    (byte.is_ascii_alphanumeric() || !byte.is_ascii()).then(|| byte.to_ascii_lowercase().into())
}

/// The hash of the last symbols in the window.
fn beginning(window: u128, length: u32) -> u64 {
    let last = window & u128::MAX >> (128 - 8 * length);
    mix(mix(BEGINNING, last as u64), (last >> 64) as u64)
}

pub struct Search {
    hashes: Hashes,
    lengths: u32,
    beginnings: u32,
}

impl Search {
    pub fn is_empty(&self) -> bool {
        self.hashes.is_empty()
    }

    pub fn finds(&self, text: &str) -> bool {
        // The newest comes first.
        let (mut recent, mut count) = ([Word::default(); MOST_WORDS + 1], 0);
        words::any(text, |word| {
            recent.copy_within(..MOST_WORDS, 1);
            (recent[0], count) = (word, recent.len().min(count + 1));
            let mut hash = WORDS;
            let mut ends_value = |(length, word): (u32, &Word)| {
                hash = mix(hash, word.hash);
                self.lengths & 1 << length != 0 && self.hashes.contains(hash)
            };
            (1..).zip(&recent[..count]).any(&mut ends_value) || self.ends_number(&recent[..count])
        })
    }

    fn ends_number(&self, recent: &[Word]) -> bool {
        let is_fraction =
            recent[0].after == '.' && recent[0].length > 4 && recent.get(1).is_some_and(|word| word.number.is_some());
        let (mut number, mut length) = (0, 0);
        for (at, word) in recent.iter().enumerate() {
            let Some(part) = word.number.filter(|_| !is_fraction && length + word.length <= LONGEST_NUMBER) else {
                break;
            };
            (number, length) = (part * 10u64.pow(length) + number, length + word.length);
            let is_date =
                (1900..2100).contains(&part) && at >= 2 && recent[at - 2..at].iter().all(|word| word.length == 2);
            let is_long = length >= SHORTEST_NUMBER + u32::from(at == 0);
            if is_long && !is_date && forms(number, word.after == '+').any(|hash| self.hashes.contains(hash)) {
                return true;
            }
            if !word.is_joined {
                break;
            }
        }
        false
    }

    /// Whether bytes that have no structure, such as the rest of a deleted row, seem to have a value. This errs towards yes.
    pub fn suspects(&self, bytes: &[u8]) -> bool {
        let mut window = 0;
        bytes.iter().copied().filter_map(symbol).any(|symbol| {
            window = window << 8 | symbol;
            let is_there =
                |length: u32| self.beginnings & 1 << length != 0 && self.hashes.contains(beginning(window, length));
            BEGINNINGS.into_iter().any(is_there)
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn search(kind: Fake, value: &str) -> Search {
        let mut replaced = Replaced::new(1 << 10, Box::new(std::cell::RefCell::new(Vec::new())));
        replaced.add(kind, value, "");
        replaced.finish()
    }

    #[test]
    fn a_value_is_found_however_it_is_written() {
        for (kind, value, texts) in [
            (
                Fake::Email,
                "Ada@Mail.test",
                &[r#"{"a": "Hi,\nADA@mail.TEST."}"#, "?to=ada%40mail.test", "请联系ada@mail.test"][..],
            ),
            (Fake::Text, r#"["Ask\nada@mail.test."]"#, &["'ada@mail.test':1"]),
            (Fake::Phone, "+1 (415) 555-0134", &["call 415.555.0134 now", "4155550134", "tel:+14155550134"]),
            (Fake::Phone, "06 12 34 56 78", &["+33612345678", "+33 6 12 34 56 78"]),
            (Fake::Phone, "555-0134", &["at 555 0134."]),
            (Fake::Name, "Jürgen Groß", &["GROSS, JÜRGEN", r"J\u00fcrgen Gro\u00df"]),
            (Fake::Address, "12 Baker Street", &["to 12, baker street, London"]),
            (Fake::Pseudonym, "078-05-1120", &["SSN 078 05 1120"]),
            (Fake::Ip, "192.0.2.17", &["from 192.0.2.17:80"]),
        ] {
            texts.iter().for_each(|text| assert!(search(kind, value).finds(text), "{value} in {text}"));
        }
    }

    #[test]
    fn what_is_common_or_only_similar_is_not_found() {
        for (kind, value, text) in [
            (Fake::Email, "ada@mail.test", "nevada@mail.test ada@mail.tester"),
            (Fake::Email, "none", "none"),
            (Fake::Phone, "202-401-0512", "2024-01-05 12:00 0.2024010512 92024010512"),
            (Fake::Phone, "000-000-0000", "000-000-0000"),
            (Fake::FirstName, "Charlotte", "Charlotte"),
            (Fake::Username, "administrator", "administrator"),
            (Fake::Ip, "127.0.0.1", "127.0.0.1"),
        ] {
            assert!(!search(kind, value).finds(text), "{value} in {text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn an_address_is_found_within_any_text(
            email in "[a-zé0-9]{3,9}([._+][a-z]{1,5}){0,5}@[a-z]{3,9}\\.org", before in "\\PC{0,30}", after in "\\PC{0,30}",
        ) {
            let (search, text) = (search(Fake::Email, &email), format!("{before} {} {after}", email.to_uppercase()));
            let bytes = format!("{before}{email}{after}");
            prop_assert!(search.finds(&text) && search.suspects(bytes.as_bytes()));
            prop_assert!(!search.finds(&before) && !search.suspects(after.as_bytes()));
        }
    }
}
