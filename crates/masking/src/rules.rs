//! Rules as users write them: one JSON object, whose keys name columns.

use serde_json::{Value, json};

use crate::schema::{Class, Table};

/// Why rules are refused.
#[derive(Debug)]
pub struct Refusal {
    pub cause: Cause,
    pub message: String,
    pub hint: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Invalid,
    NoColumn,
    NoRule,
    Ambiguous,
    Type,
    NotNull,
    ForeignKey,
    Trigger,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Rule {
    Keep,
    KeepUnchecked,
    Null,
    Default,
    Value(Value),
    Sql(String),
    Fake(Fake),
    /// What is suggested where nothing fits. It counts as no rule.
    Undecided,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Fake {
    Email,
    FirstName,
    LastName,
    Name,
    Username,
    Company,
    Phone,
    Address,
    City,
    Postcode,
    Ip,
    Url,
    Text,
    Pseudonym,
}

impl Fake {
    pub const ALL: [(&str, Self); 14] = [
        ("email", Self::Email),
        ("first_name", Self::FirstName),
        ("last_name", Self::LastName),
        ("name", Self::Name),
        ("username", Self::Username),
        ("company", Self::Company),
        ("phone", Self::Phone),
        ("address", Self::Address),
        ("city", Self::City),
        ("postcode", Self::Postcode),
        ("ip", Self::Ip),
        ("url", Self::Url),
        ("text", Self::Text),
        ("pseudonym", Self::Pseudonym),
    ];

    pub fn name(self) -> &'static str {
        Self::ALL.iter().find(|(_, fake)| *fake == self).expect("all are listed").0
    }

    pub fn fits(self, class: Class) -> bool {
        match class {
            Class::Text | Class::Json => true,
            Class::Tsvector => self == Self::Text,
            Class::Integer | Class::Numeric => matches!(self, Self::Pseudonym | Self::Phone | Self::Postcode),
            Class::Inet => matches!(self, Self::Pseudonym | Self::Ip),
            Class::Uuid | Class::Date | Class::Macaddr | Class::Bytea => self == Self::Pseudonym,
            Class::Float | Class::Plain | Class::Other => false,
        }
    }
}

const PLAIN: [(&str, Rule); 5] = [
    ("keep", Rule::Keep),
    ("keep_unchecked", Rule::KeepUnchecked),
    ("null", Rule::Null),
    ("default", Rule::Default),
    ("undecided", Rule::Undecided),
];

impl Rule {
    pub fn keeps(&self) -> bool {
        matches!(self, Self::Keep | Self::KeepUnchecked)
    }

    fn parse(rule: &Value) -> Option<Self> {
        match rule {
            Value::Null => Some(Self::Null),
            Value::String(word) => {
                let mut all = PLAIN.into_iter().chain(Fake::ALL.map(|(name, fake)| (name, Self::Fake(fake))));
                all.find(|(name, _)| name.eq_ignore_ascii_case(word.trim())).map(|(_, rule)| rule)
            }
            Value::Object(fields) if fields.len() == 1 => {
                match fields.iter().next().map(|(name, value)| (name.to_ascii_lowercase(), value))? {
                    (name, Value::Null) if name == "value" => Some(Self::Null),
                    (name, value) if name == "value" => Some(Self::Value(value.clone())),
                    (name, Value::String(sql)) if name == "sql" => Some(Self::Sql(sql.clone())),
                    _ => None,
                }
            }
            _ => None,
        }
    }

    pub fn to_json(&self) -> Value {
        match self {
            Self::Value(value) => json!({ "value": value }),
            Self::Sql(sql) => json!({ "sql": sql }),
            Self::Fake(fake) => fake.name().into(),
            plain => PLAIN.iter().find(|(_, rule)| rule == plain).map(|(name, _)| *name).into(),
        }
    }
}

pub struct Rules(pub Vec<(Name, Rule)>);

impl Rules {
    pub fn parse(json: &str) -> Result<Self, Refusal> {
        let refuse = |message, hint| Refusal { cause: Cause::Invalid, message, hint };
        let Ok(Value::Object(fields)) = serde_json::from_str(json) else {
            let hint = "Begin with SELECT jsonb_object_agg(name, rule) FROM suggest_masking(source).";
            return Err(refuse("rules must be a JSON object".into(), hint));
        };
        let parse = |(key, rule): (&String, &Value)| {
            let name = Name::parse(key).ok_or_else(|| {
                let hint = "Write table.column or schema.table.column, with * for any characters, and close each double quote.";
                refuse(format!("invalid column name in rules: {key}"), hint)
            })?;
            let hint = "The rules are keep, keep_unchecked, null, default, email, first_name, last_name, name, username, \
                        company, phone, address, city, postcode, ip, url, text, pseudonym, {\"value\": ...} and {\"sql\": \"...\"}.";
            Ok((name, Rule::parse(rule).ok_or_else(|| refuse(format!("unknown rule for {key}: {rule}"), hint))?))
        };
        fields.iter().map(parse).collect::<Result<_, _>>().map(Self)
    }
}

/// Stands for `*` outside double quotes. No name has this character.
const ANY: char = '\0';

/// PostgreSQL cuts longer identifiers.
const LONGEST_NAME: usize = 63;

/// A key of the rules.
pub struct Name {
    pub written: String,
    schema: Option<String>,
    pub table: String,
    pub column: String,
}

impl Name {
    fn parse(written: &str) -> Option<Self> {
        let (mut parts, mut is_quoted, mut chars) = (vec![String::new()], false, written.chars().peekable());
        while let Some(char) = chars.next() {
            let part = parts.last_mut()?;
            match (char, is_quoted) {
                ('"', true) if chars.next_if_eq(&'"').is_some() => part.push(char),
                ('"', _) => is_quoted = !is_quoted,
                (_, true) => part.push(char),
                ('.', _) => parts.push(String::new()),
                ('*', _) => part.push(ANY),
                _ if char.is_ascii_whitespace() => {
                    let is_edge = |next: &char| *next == '.' || next.is_ascii_whitespace();
                    (part.is_empty() || chars.peek().is_none_or(is_edge)).then_some(())?;
                }
                _ => part.push(char.to_ascii_lowercase()),
            }
        }
        (!is_quoted && parts.len() <= 3 && !parts.contains(&String::new())).then_some(())?;
        for part in parts.iter_mut().filter(|part| part.is_ascii() && !part.contains(ANY)) {
            part.truncate(LONGEST_NAME);
        }
        let (column, table) = (parts.pop()?, parts.pop()?);
        Some(Self { written: written.into(), schema: parts.pop(), table, column })
    }

    fn parts(&self) -> [&str; 3] {
        [self.schema.as_deref().unwrap_or("\0"), &self.table, &self.column]
    }

    pub fn is_exact(&self) -> bool {
        !self.schema.iter().chain([&self.table, &self.column]).any(|part| part.contains(ANY))
    }

    /// Without a schema, a table's name follows the search path, and a pattern of tables counts in every schema.
    pub fn matches(&self, table: &Table, column: &str) -> bool {
        fits(&self.column, column)
            && fits(&self.table, &table.name)
            && self.schema.as_ref().map_or(table.is_visible || self.table.contains(ANY), |own| fits(own, &table.schema))
    }

    /// Whether the other matches all that this one does, and more. A table's name counts before any schema's.
    pub fn is_narrower_than(&self, other: &Self) -> bool {
        let covers = |wide: &Self, narrow: &Self| {
            let is_one_table = narrow.schema.is_none() && !narrow.table.contains(ANY) && wide.table.contains(ANY);
            wide.parts().iter().zip(narrow.parts()).skip(is_one_table.into()).all(|(wide, narrow)| fits(wide, narrow))
        };
        covers(other, self) && !covers(self, other)
    }
}

fn fits(pattern: &str, name: &str) -> bool {
    let Some((first, rest)) = pattern.split_once(ANY) else { return pattern == name };
    let (middle, last) = rest.rsplit_once(ANY).unwrap_or(("", rest));
    let inner = name.strip_prefix(first).and_then(|name| name.strip_suffix(last));
    inner.and_then(|inner| middle.split(ANY).try_fold(inner, |left, piece| Some(left.split_once(piece)?.1))).is_some()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn names_read_as_in_sql() {
        let parts = |name| Name::parse(name).map(|name| name.parts().join("|").replace(ANY, "<any>"));
        assert_eq!(parts(" Shop . \"Order.\"\"*\" .e*L ").unwrap(), "shop|Order.\"*|e<any>l");
        assert_eq!(["email", "a.b.c.d", "a.\"b", "a..b", "a.b c", ""].map(parts), [const { None }; 6]);
    }

    #[test]
    fn every_rule_reads_as_it_is_written() {
        let others = [Rule::Value(json!([1])), Rule::Sql("1".into())];
        for rule in
            PLAIN.map(|(_, rule)| rule).into_iter().chain(Fake::ALL.map(|(_, fake)| Rule::Fake(fake))).chain(others)
        {
            assert_eq!(Rule::parse(&rule.to_json()), Some(rule));
        }
        assert_eq!(Rule::parse(&json!(" EMail\n")), Some(Rule::Fake(Fake::Email)));
        for wrong in [json!("kept"), json!(true), json!({"sql": 1}), json!({"sql": "1", "value": 1}), json!({})] {
            assert_eq!(Rule::parse(&wrong), None);
        }
    }

    fn fits_slowly(pattern: &[u8], name: &[u8]) -> bool {
        match pattern {
            [] => name.is_empty(),
            [0, rest @ ..] => (0..=name.len()).any(|at| fits_slowly(rest, &name[at..])),
            [first, rest @ ..] => name.first() == Some(first) && fits_slowly(rest, &name[1..]),
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_star_stands_for_any_characters(pattern in "[ab\0]{0,5}", name in "[ab]{0,5}") {
            prop_assert_eq!(fits(&pattern, &name), fits_slowly(pattern.as_bytes(), name.as_bytes()));
        }

        #[test]
        fn a_quoted_name_stands_for_itself(name in "[ -~é]{1,12}") {
            let parsed = Name::parse(&format!("t.\"{}\"", name.replace('"', "\"\""))).unwrap();
            prop_assert!(parsed.is_exact() && parsed.column == name);
        }
    }
}
