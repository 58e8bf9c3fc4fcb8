//! The names of a database's tables and columns, by which a masking schedule tells what is new.

use std::collections::BTreeMap;
use std::fmt;

use crate::pairs::{escape, unescape};

/// Each table with its schema, and its columns with their numbers, which tell a column from a dropped one of its name.
/// A number is negated if the column's type cannot hold text. Names are quoted where SQL would fold or split them.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Columns(BTreeMap<Vec<u8>, BTreeMap<Vec<u8>, i16>>);

impl Columns {
    pub fn add(&mut self, schema: &[u8], table: &[u8], columns: &[(Vec<u8>, i16)]) {
        let table = [quote(schema), quote(table)].join(&b'.');
        self.0.entry(table).or_default().extend(columns.iter().map(|(column, number)| (quote(column), *number)));
    }

    /// The tables that `known` lacks, and the columns of other tables that it lacks, or that could not hold text then.
    pub fn beyond(&self, known: &Self) -> Vec<Vec<u8>> {
        let of_table = |(table, columns): (&Vec<u8>, &BTreeMap<Vec<u8>, i16>)| match known.0.get(table) {
            Some(known) => {
                let is_new =
                    |column, number: i16| known.get(column).is_none_or(|&it| it != number && it != number.abs());
                let new = columns.iter().filter(|&(column, &number)| is_new(column, number));
                new.map(|(column, _)| [&table[..], column].join(&b'.')).collect()
            }
            None => vec![table.clone()],
        };
        self.0.iter().flat_map(of_table).collect()
    }

    pub(crate) fn parse(text: &str) -> Self {
        let tables = text.split_terminator(';').map(|table| {
            let (table, columns) = table.split_once(',').unwrap_or((table, ""));
            let columns = columns.split(',').filter_map(|column| column.split_once(':'));
            (
                unescape(table),
                columns.filter_map(|(name, number)| Some((unescape(name), number.parse().ok()?))).collect(),
            )
        });
        Self(tables.collect())
    }
}

impl fmt::Display for Columns {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(table, columns)| {
            write!(out, "{}", escape(table))?;
            columns.iter().try_for_each(|(column, number)| write!(out, ",{}:{number}", escape(column)))?;
            out.write_str(";")
        })
    }
}

/// PostgreSQL's own quoting would not do for stored names: it depends on a setting, and on the major's keywords.
fn quote(name: &[u8]) -> Vec<u8> {
    if name.iter().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_')) {
        return name.into();
    }
    let doubled = name.split(|&byte| byte == b'"').collect::<Vec<_>>().join(&b"\"\""[..]);
    [b"\"", &doubled[..], b"\""].concat()
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn name() -> impl Strategy<Value = Vec<u8>> {
        "[aA.\",:;%]{1,2}".prop_map(String::into_bytes)
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn exactly_what_was_not_stored_is_new(known in vec([name(), name(), name()], 0..40), one in [name(), name(), name()]) {
            let of = |all: &[[Vec<u8>; 3]]| {
                let mut columns = Columns::default();
                all.iter().for_each(|[schema, table, column]| columns.add(schema, table, &[(column.clone(), 1)]));
                columns
            };
            let stored = Columns::parse(&of(&known).to_string());
            prop_assert!(of(&known).beyond(&stored).is_empty());
            prop_assert_eq!(of(std::slice::from_ref(&one)).beyond(&stored).is_empty(), known.contains(&one));
        }
    }
}
