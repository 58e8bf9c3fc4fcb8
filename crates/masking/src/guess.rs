//! Guesses what a column or a JSON field holds, from its name or from a value's form.

use std::cell::RefCell;
use std::collections::HashMap;
use std::net::IpAddr;

use crate::rules::Fake;

/// The first entry counts whose words the name has. `$` ends the name, and `^` begins it.
const NAMES: [(Fake, &str); 14] = [
    (
        Fake::Email,
        "email$ emails$ e_mail$ mail$ email_address email_addresses emailaddress email_normalized email_lower",
    ),
    (Fake::Ip, "ip$ ip_address ip_addr ipaddress ipv4 ipv6 remote_addr"),
    (Fake::Url, "url$ uri$ website homepage referer referrer"),
    (
        Fake::Phone,
        "phone$ phones$ phone_number phone_no phonenumber telephone mobile$ mobile_number fax tel$ msisdn cell$",
    ),
    (Fake::FirstName, "first_name firstname given_name givenname forename middle_name fname"),
    (Fake::LastName, "last_name lastname family_name surname maiden_name lname"),
    (Fake::Username, "username user_name login$ nickname screen_name handle$"),
    (Fake::Company, "company$ company_name employer$ organization$ organisation$"),
    (
        Fake::Name,
        "full_name fullname display_name real_name legal_name contact_name customer_name owner_name author_name sender_name \
         recipient_name billing_name shipping_name holder_name cardholder account_holder patient_name employee_name",
    ),
    (Fake::Postcode, "postcode post_code postal_code postalcode zip$ zipcode zip_code"),
    (Fake::City, "city$ city_name town$ district$ county$"),
    (
        Fake::Pseudonym,
        "ssn social_security passport national_id tax_id tax_number vat_number iban account_number card_number credit_card \
         license_number licence_number token$ secret$ api_key access_key private_key session_key salt$ otp mac_address \
         device_id password passwd salary income birth birthday birthdate dob born",
    ),
    (Fake::Address, "address$ addr$ address_1 address_2 address_3 address_line street line_1 line_2 line_3"),
    (Fake::Text, "user_agent"),
];

/// Whether the name has one of these words, whatever its letter case and separators.
pub fn has_word(name: &str, words: &str) -> bool {
    has(&split(name), words)
}

/// `homeAddress2` becomes `^_home_address_2_$`.
fn split(name: &str) -> String {
    let (mut split, mut last) = (String::from("^_"), '_');
    for char in name.chars().map(|char| if char.is_alphanumeric() { char } else { '_' }) {
        let is_edge = last.is_lowercase() && char.is_uppercase() || last.is_alphabetic() && char.is_numeric();
        split.extend(is_edge.then_some('_').into_iter().chain([char.to_ascii_lowercase()]));
        last = char;
    }
    split.replace("ipv_", "ipv") + "_$"
}

fn has(split: &str, words: &str) -> bool {
    words.split_ascii_whitespace().any(|word| {
        let bare = word.trim_matches(['^', '$']);
        split.contains(bare)
            && split.match_indices(bare).any(|(at, _)| {
                let (before, after) = (&split[..at], &split[at + bare.len()..]);
                // A number after the last word, as in `phone2`, does not count.
                let is_last = after.trim_matches(|char: char| char == '_' || char.is_numeric()) == "$";
                (before.ends_with('_') && after.starts_with('_'))
                    && (!word.starts_with('^') || before == "^_")
                    && (!word.ends_with('$') || is_last)
            })
    })
}

/// JSON asks for the same few names in every row, so some answers are remembered.
pub fn by_name(name: &str) -> Option<Fake> {
    thread_local!(static KNOWN: RefCell<HashMap<String, Option<Fake>>> = RefCell::default());
    KNOWN.with_borrow_mut(|known| {
        known.get(name).copied().unwrap_or_else(|| {
            let split = split(name);
            let fake = NAMES.iter().find(|(_, words)| has(&split, words)).map(|&(fake, _)| fake);
            if known.len() < 10_000 && name.len() < 64 {
                known.insert(name.into(), fake);
            }
            fake
        })
    })
}

pub fn is_position(name: &str) -> bool {
    has_word(name, "latitude longitude lat$ lon$ lng$ coordinates coords")
}

pub fn by_form(value: &str) -> Option<Fake> {
    let digits = value.bytes().filter(u8::is_ascii_digit).count();
    let is_dialled = value.bytes().all(|byte| byte.is_ascii_digit() || b"+-(). /".contains(&byte));
    let is_grouped =
        value.starts_with(['+', '(', '0']) && !value.starts_with("0.") || value.matches(['-', ' ']).count() > 1;
    if emails(value).next().is_some_and(|email| email.len() == value.len()) {
        Some(Fake::Email)
    } else if value.parse::<IpAddr>().is_ok() {
        Some(Fake::Ip)
    } else if is_dialled && is_grouped && (9..=15).contains(&digits) && !is_time(value) {
        Some(Fake::Phone)
    } else {
        (value.starts_with("http://") || value.starts_with("https://")).then_some(Fake::Url)
    }
}

/// A date as ISO 8601 writes it, perhaps with a time.
pub fn is_time(value: &str) -> bool {
    let number = |range| value.get(range).and_then(|part: &str| part.parse::<u16>().ok()).unwrap_or(0);
    let is_date = number(0..4) > 0 && (1..=12).contains(&number(5..7)) && (1..=28 + 3).contains(&number(8..10));
    is_date
        && [4, 7].iter().all(|&at| value.as_bytes()[at] == b'-')
        && value.len() <= 35
        && value.bytes().all(|byte| byte.is_ascii_digit() || b"-:.+ TZ".contains(&byte))
}

/// The e-mail addresses within a text.
pub fn emails(text: &str) -> impl Iterator<Item = &str> {
    text.match_indices('@').filter_map(|(at, _)| {
        let start = text[..at].trim_end_matches(|char: char| char.is_alphanumeric() || "._+-".contains(char)).len();
        let rest = text[at + 1..].trim_start_matches(|char: char| char.is_alphanumeric() || ".-".contains(char));
        let domain = text[at + 1..text.len() - rest.len()].trim_end_matches(['.', '-']);
        let (_, top) = domain.rsplit_once('.')?;
        let is_image = ["png", "jpg", "jpeg", "gif", "svg", "webp"].contains(&top);
        (start < at && top.len() > 1 && top.chars().all(char::is_alphabetic) && !is_image)
            .then(|| &text[start..at + 1 + domain.len()])
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_count_by_whole_words() {
        let names =
            ["billingEmail", "email_verified", "phone2", "IP", "zipper", "description", "HomeAddress", "ip_address"];
        let fakes = names.map(|name| by_name(name).map_or("-", Fake::name));
        assert_eq!(fakes.join(" "), "email - phone ip - - address ip");
    }

    #[test]
    fn addresses_are_found_in_text() {
        let text = "Ask <ada.l+x@mail.test>, or bob@b.example.org. Not @ada, a@b or logo@2x.png";
        assert_eq!(Vec::from_iter(emails(text)), ["ada.l+x@mail.test", "bob@b.example.org"]);
    }
}
