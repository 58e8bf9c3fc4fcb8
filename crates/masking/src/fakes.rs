//! Values that look real. A fake depends only on the key, its kind, the real value and the [`Limits`].
//!
//! Where fakes must be distinct they end in random letters, enough for some hundred million values. Where those have no
//! room, the fake is a pseudonym, which is as long as the value.

use std::collections::HashMap;

use fake::locales::{Data, EN};

use crate::key::{Draws, Key};
use crate::rules::Fake;
use crate::schema::Class;
use crate::{guess, nested, pseudonym};

/// As many letters as tell values apart by themselves, and as do so after a name.
const ALONE: usize = 14;
const AFTER_NAME: usize = 10;

/// Reserved for examples, so that no mail reaches anybody.
const DOMAIN: &str = "example.com";
const AT_DOMAIN: &str = "@example.com";

#[derive(Clone, Copy)]
pub struct Limits {
    /// In characters. A fake is longer only if its value is.
    pub length: usize,
    pub is_unique: bool,
}

impl Default for Limits {
    fn default() -> Self {
        Self { length: usize::MAX, is_unique: false }
    }
}

#[derive(Clone, Copy)]
pub struct Faker<'a> {
    pub key: Key,
    pub fake: Fake,
    /// Those of each kind, since JSON can have them all.
    pub limits: &'a HashMap<Fake, Limits>,
}

impl Faker<'_> {
    /// For a value, or an array's element, of a class that the fake fits.
    pub fn of(self, class: Class, value: &str) -> String {
        let key = self.key;
        match class {
            Class::Json => nested::map_json(value, |keys, part| self.of_json(keys, part)),
            Class::Date => pseudonym::of_date(key, value),
            Class::Macaddr | Class::Bytea => pseudonym::of_hexadecimal(key, value),
            Class::Inet => pseudonym::of_ip(key, value).expect("PostgreSQL has printed an address"),
            Class::Numeric if value.contains(['N', 'I']) => value.into(),
            Class::Numeric => pseudonym::of_numeric(key, value),
            _ => self.of_text(value),
        }
    }

    /// With `text`, each part gets the fake that its key or its form asks for. Times and short numbers stay, unless a key
    /// that leads to them suggests personal data.
    fn of_json(self, keys: &[String], part: nested::Part) -> Option<String> {
        let like = |fake| Self { fake, ..self };
        let is_personal = || keys.iter().any(|key| guess::by_name(key).is_some());
        match part {
            nested::Part::Key(key) => {
                // A field's name is one word, and has no long number.
                let is_data = key.contains(char::is_whitespace)
                    || key.bytes().filter(u8::is_ascii_digit).count() > 8
                    || guess::emails(key).next().is_some();
                let fake = guess::by_form(key).or(is_data.then_some(Fake::Pseudonym));
                fake.map(|fake| like(fake).of_text(key))
            }
            nested::Part::Number(number) => {
                let (digits, exponent) = number.split_at(number.find(['e', 'E']).unwrap_or(number.len()));
                let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
                let is_replaced = self.fake != Fake::Text
                    || whole.len() > 8
                    || fraction.len() > 3
                    || is_personal()
                    || !fraction.is_empty() && keys.last().is_some_and(|key| guess::is_position(key));
                is_replaced.then(|| pseudonym::of_text(self.key, digits) + exponent)
            }
            nested::Part::String(text) if self.fake != Fake::Text => Some(like(self.fake).of_text(text)),
            nested::Part::String(text) if guess::is_time(text) => {
                is_personal().then(|| pseudonym::of_date(self.key, text))
            }
            nested::Part::String(text) => {
                let other = if text.contains(' ') { Fake::Text } else { Fake::Pseudonym };
                let named = keys.last().and_then(|key| guess::by_name(key));
                Some(like(guess::by_form(text).or(named).unwrap_or(other)).of_text(text))
            }
        }
    }

    fn of_text(self, value: &str) -> String {
        if value.is_empty() {
            return String::new();
        }
        let (length, lower) = (value.chars().count(), value.to_lowercase());
        let limits = self.limits.get(&self.fake).copied().unwrap_or_default();
        let (room, key) = (length.max(limits.length), self.key.with(self.fake.name()));
        let mut draws = key.with(&lower).draws();
        let word = |fake: Fake, all: &[&'static str], real: &str| {
            let mut draws = self.key.with(fake.name()).with(real).draws();
            std::iter::repeat_with(|| draws.one_of(all))
                .find(|word| !word.eq_ignore_ascii_case(real))
                .unwrap_or_default()
        };
        let first = |real| word(Fake::FirstName, EN::NAME_FIRST_NAME, real);
        let last = |real| word(Fake::LastName, EN::NAME_LAST_NAME, real);
        let plain =
            |name: &'static str| name.chars().filter(char::is_ascii_alphabetic).map(|char| char.to_ascii_lowercase());
        // Such values are often compared in any letter case, so their fakes differ in case exactly where they do.
        let mut distinct = |start: String, end: &str| {
            let long = Some(start + &draws.letters(AFTER_NAME) + end).filter(|long| long.len() <= room);
            let short =
                || (room >= end.len() + AFTER_NAME + 2).then(|| draws.letters(ALONE.min(room - end.len())) + end);
            long.or_else(short).map_or_else(|| self.pseudonym(value, room), |fake| in_case_of(value, fake))
        };
        let fake = match self.fake {
            Fake::Pseudonym | Fake::Postcode => return self.pseudonym(value, room),
            Fake::Phone => {
                let country = if value.starts_with('+') && value.is_ascii() && length > 8 { 3 } else { 0 };
                return format!("{}{}", &value[..country], self.pseudonym(&value[country..], room));
            }
            Fake::Ip => {
                let address = pseudonym::of_ip(self.key, value).filter(|address| address.len() <= room);
                return address.unwrap_or_else(|| self.pseudonym(value, room));
            }
            Fake::Email => {
                return distinct(
                    plain(first(&lower)).chain(['.']).chain(plain(last(&lower))).chain(['.']).collect(),
                    AT_DOMAIN,
                );
            }
            Fake::Username => return distinct(plain(first(&lower)).chain(['_']).collect(), ""),
            Fake::Url => {
                let path = key.with(value).draws().letters(ALONE);
                let url = Some(format!("https://{DOMAIN}/{path}")).filter(|url| url.len() <= room);
                return url.unwrap_or_else(|| self.pseudonym(value, room));
            }
            Fake::FirstName => first(&lower).into(),
            Fake::LastName => last(&lower).into(),
            Fake::Name => match lower.split_once(' ') {
                Some((given, family)) => format!("{} {}", first(given), last(family)),
                None => format!("{} {}", first(&lower), last(&lower)),
            },
            Fake::Company => format!("{} {}", draws.one_of(EN::NAME_LAST_NAME), draws.one_of(EN::COMPANY_SUFFIX)),
            Fake::City => [draws.one_of(EN::NAME_LAST_NAME), draws.one_of(EN::ADDRESS_CITY_SUFFIX)].concat(),
            Fake::Address => {
                let (number, street) = (1 + draws.below(999), draws.one_of(EN::NAME_LAST_NAME));
                format!("{number} {street} {}", draws.one_of(EN::ADDRESS_STREET_SUFFIX))
            }
            Fake::Text => lorem(&mut draws, length),
        };
        let fake = if !limits.is_unique {
            fake[..fake.floor_char_boundary(room)].trim_end().into()
        } else if room >= ALONE {
            let start = fake[..fake.floor_char_boundary(room - ALONE)].trim_end();
            format!("{start} {}", key.with(value).with("end").draws().letters(ALONE - 1)).trim_start().into()
        } else {
            return self.pseudonym(value, room);
        };
        if value == lower || value != value.to_uppercase() { fake } else { fake.to_ascii_uppercase() }
    }

    /// Letters beyond ASCII have no alphabet that every encoding has, so a value with those gets random ones.
    fn pseudonym(self, value: &str, room: usize) -> String {
        if value.is_ascii() {
            return pseudonym::of_text(self.key, value);
        }
        let mut draws = self.key.with("letters").with(value.to_lowercase()).draws();
        let replace = |char: char| match char {
            '0'..='9' => draws.one_of(b"0123456789").into(),
            _ if char.is_ascii() && !char.is_ascii_alphabetic() => char,
            _ => char::from(b'a' + draws.below(26) as u8),
        };
        let fake: String = value.chars().map(replace).collect();
        in_case_of(value, draws.letters(ALONE.min(room).saturating_sub(fake.len())) + &fake)
    }
}

fn lorem(draws: &mut Draws, length: usize) -> String {
    let mut text = String::from(draws.one_of(EN::LOREM_WORD));
    text[..1].make_ascii_uppercase();
    loop {
        let word = draws.one_of(EN::LOREM_WORD);
        if text.len() + 1 + word.len() > length {
            return text;
        }
        text.extend([" ", word]);
    }
}

/// Gives a fake in lower case its capitals where the value has them.
fn in_case_of(value: &str, fake: String) -> String {
    if !value.contains(char::is_uppercase) {
        return fake;
    } else if !value.contains(char::is_lowercase) {
        return fake.to_ascii_uppercase();
    }
    let mut bytes = fake.into_bytes();
    let places = Vec::from_iter((0..bytes.len()).filter(|&at| bytes[at].is_ascii_lowercase()));
    for (letter, &at) in value.chars().filter(|char| char.is_alphabetic()).zip(places.iter().cycle()) {
        bytes[at] ^= u8::from(letter.is_uppercase()) * (b'a' ^ b'A');
    }
    String::from_utf8(bytes).expect("only ASCII has changed")
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::sync::LazyLock;

    use proptest::prelude::*;

    use super::*;

    fn faker(fake: Fake) -> Faker<'static> {
        static NONE: LazyLock<HashMap<Fake, Limits>> = LazyLock::new(HashMap::new);
        Faker { key: Key::new(b"secret"), fake, limits: &NONE }
    }

    /// Users rely on a person having the same fake in every snapshot, also after an update.
    #[test]
    fn fakes_are_as_released() {
        let of = |(name, fake)| {
            let value = match fake {
                Fake::Email => "ada@mail.test",
                Fake::Phone | Fake::Postcode => "+44 20 7946-0958",
                Fake::Ip => "192.0.2.1",
                _ => "Ada Lovelace",
            };
            format!("{name}: {}", faker(fake).of_text(value))
        };
        assert_eq!(
            Fake::ALL.map(of).join("\n"),
            "email: perry.mohr.pjkeaytmrk@example.com\nfirst_name: Garnet\nlast_name: Hintz\nname: Haskell Kohler\n\
             username: GarNet_mtyimzsndw\ncompany: Blanda and Sons\nphone: +44 63 2358-1071\naddress: 574 D'Amore Forks\n\
             city: Wolfview\npostcode: +43 26 3061-2924\nip: 179.133.132.229\nurl: https://example.com/swxcibhmfvtfkf\n\
             text: Perferendis\npseudonym: Prl Ilksmyoi"
        );
    }

    #[test]
    fn json_keeps_its_structure_and_has_the_columns_fakes() {
        let real = r#"{"to": ["ada@mail.test"], "ada@mail.test": true, "n": 3, "phone": 5551234, "at": "2026-01-02T03:04:05Z",
                       "firstName": "Ada", "note": "call \"Ada\""}"#;
        let fake: serde_json::Value = serde_json::from_str(&faker(Fake::Text).of(Class::Json, real)).unwrap();
        let email = faker(Fake::Email).of_text("ada@mail.test");
        assert!(
            fake["to"][0] == email
                && fake[&email] == true
                && fake["firstName"] == faker(Fake::FirstName).of_text("Ada")
        );
        assert!(fake["n"] == 3 && fake["phone"] != 5551234 && fake["at"] == "2026-01-02T03:04:05Z");
        assert!(!fake["note"].to_string().contains("Ada"));
    }

    #[test]
    fn json_keeps_no_data_in_a_key_and_no_personal_number_or_date_at_any_depth() {
        let real = r#"{"seen:ada@mail.test": 1, "Ada King": 1, "4111111111111111": 1, "birth": {"on": "1815-12-10", "in": [1815]}, "n": 27, "at": [51.523767, 1.58555e-1]}"#;
        let fake = faker(Fake::Text).of(Class::Json, real);
        assert!(
            ["ada@", "King", "41111", "1815-12-10", "[1815]", "51.523767", "1.58555"]
                .iter()
                .all(|part| !fake.contains(part)),
            "{fake}"
        );
        assert_eq!(serde_json::from_str::<serde_json::Value>(&fake).unwrap()["n"], 27);
    }

    #[test]
    fn an_inet_gets_an_address_however_short_the_text_columns_are() {
        let limits = &HashMap::from([(Fake::Ip, Limits { length: 15, is_unique: false })]);
        assert!(Faker { limits, ..faker(Fake::Ip) }.of(Class::Inet, "2001:db8::1").parse::<std::net::IpAddr>().is_ok());
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn fakes_fit_and_unique_values_stay_unique(
            kind in 0..Fake::ALL.len(), length in 1..50usize, is_unique: bool,
            values in proptest::collection::vec("[abAB1@. +]{0,4}(ßé[ab]{14})?", 12).prop_map(BTreeSet::from_iter),
        ) {
            let limits = &HashMap::from([(Fake::ALL[kind].1, Limits { length, is_unique })]);
            let faker = Faker { limits, ..faker(Fake::ALL[kind].1) };
            let fakes = Vec::from_iter(values.iter().map(|value| faker.of_text(value)));
            for (value, fake) in values.iter().zip(&fakes) {
                prop_assert!(fake.is_ascii() && fake.len() <= length.max(value.chars().count()), "{:?}: {:?}", value, fake);
            }
            prop_assert!(!is_unique || BTreeSet::from_iter(&fakes).len() == values.len(), "{:?}", fakes);
        }

        #[test]
        fn an_address_in_another_case_has_its_fake_in_another_case(value in "[a-z]{2,9}[A-Z]@[a-zA-Z]{3,9}\\.org") {
            let [fake, of_lower] = [&value, &value.to_lowercase()].map(|value| faker(Fake::Email).of_text(value));
            prop_assert!(fake != of_lower && fake.to_lowercase() == of_lower && of_lower.ends_with("@example.com"));
            prop_assert_ne!(Faker { key: Key::new(b"other"), ..faker(Fake::Email) }.of_text(&value), fake);
        }
    }
}
