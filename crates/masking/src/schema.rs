//! What masking needs to know of a database's tables.

use std::collections::BTreeMap;

use serde::Deserialize;

/// A table's OID, and a column's number.
pub type Place = (u32, i16);

#[derive(Default)]
pub struct Schema {
    pub tables: BTreeMap<u32, Table>,
}

#[derive(Default, Deserialize)]
pub struct Table {
    pub oid: u32,
    pub schema: String,
    pub name: String,
    /// With its schema, as SQL spells it.
    pub quoted: String,
    /// Whether the search path finds it.
    #[serde(skip)]
    pub is_visible: bool,
    pub is_extensions: bool,
    pub has_files: bool,
    pub is_readable: bool,
    pub is_owned: bool,
    pub parents: Vec<u32>,
    pub columns: Vec<Column>,
    pub foreign_keys: Vec<ForeignKey>,
    /// The enabled ones that can change a row before it is written.
    pub triggers: Vec<Trigger>,
}

#[derive(Clone, Default, Deserialize)]
pub struct Column {
    pub number: i16,
    pub name: String,
    pub quoted: String,
    pub type_oid: u32,
    pub type_modifier: i32,
    /// That of its values, or of their elements, without domains.
    #[serde(skip)]
    pub class: Class,
    #[serde(skip)]
    pub is_array: bool,
    /// Whether its values can stand for large objects.
    #[serde(skip)]
    pub is_oid: bool,
    /// What to put in place of a value that no fake fits, if its type has something neutral.
    #[serde(skip)]
    pub blank: Option<Blank>,
    /// In characters.
    #[serde(skip)]
    pub max_length: Option<usize>,
    pub is_not_null: bool,
    pub has_default: bool,
    pub is_generated: bool,
    /// Whether a unique index or an exclusion constraint uses it, perhaps with other columns.
    pub is_unique: bool,
    pub is_checked: bool,
    /// Whether a check constraint on it alone lists its values.
    pub is_listed: bool,
}

#[derive(Clone, Copy)]
pub enum Blank {
    Value(&'static str),
    FirstLabel,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Class {
    #[default]
    Text,
    Json,
    Tsvector,
    Integer,
    Numeric,
    Float,
    Uuid,
    /// With or without a time.
    Date,
    Inet,
    Macaddr,
    Bytea,
    /// Booleans, enums, times, intervals and the like, which have no room for text.
    Plain,
    Other,
}

#[derive(Deserialize)]
pub struct ForeignKey {
    pub columns: Vec<i16>,
    pub referenced_table: u32,
    pub referenced_columns: Vec<i16>,
}

#[derive(Deserialize)]
pub struct Trigger {
    pub name: String,
    pub language: String,
    /// Its function's body, or a compiled function's name.
    pub source: String,
    pub arguments: Vec<String>,
}

impl Table {
    pub fn column(&self, number: i16) -> Option<&Column> {
        self.columns.iter().find(|column| column.number == number)
    }

    pub fn column_named(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }
}

/// Whether code has this name as a word, in any letter case.
pub fn mentions(code: &str, name: &str) -> bool {
    let is_word = |char: char| char.is_alphanumeric() || char == '_';
    let (code, name) = (code.to_lowercase(), name.to_lowercase());
    code.match_indices(&name)
        .any(|(at, _)| !code[..at].ends_with(is_word) && !code[at + name.len()..].starts_with(is_word))
}

impl Schema {
    pub fn columns(&self) -> impl Iterator<Item = (&Table, &Column)> {
        self.tables.values().flat_map(|table| table.columns.iter().map(move |column| (table, column)))
    }

    pub fn column(&self, (table, number): Place) -> Option<(&Table, &Column)> {
        self.tables.get(&table).and_then(|table| Some((table, table.column(number)?)))
    }

    /// The table, and then those from which it inherits the column, nearest first.
    pub fn holders<'a>(&'a self, table: &'a Table, column: &Column) -> Vec<&'a Table> {
        let (mut holders, mut next) = (vec![table], 0);
        while let Some(&child) = holders.get(next) {
            let parents = child.parents.iter().filter_map(|parent| self.tables.get(parent));
            holders.extend(parents.filter(|parent| parent.column_named(&column.name).is_some()));
            next += 1;
        }
        holders
    }

    /// The name by which a rule covers the column, in all partitions and children.
    pub fn name_of(&self, place: Place) -> String {
        let (table, column) = self.column(place).expect("the schema has the column");
        format!("{}.{}", self.holders(table, column).last().unwrap_or(&table).quoted, column.quoted)
    }

    /// Each column of a foreign key, and the column that it references.
    pub fn references(&self) -> impl Iterator<Item = (Place, Place)> {
        self.tables.values().flat_map(|table| {
            table.foreign_keys.iter().flat_map(|key| {
                let pairs = key.columns.iter().zip(&key.referenced_columns);
                pairs.map(|(&from, &to)| ((table.oid, from), (key.referenced_table, to)))
            })
        })
    }
}

#[cfg(test)]
impl Schema {
    /// From tables such as `public.users id email`, whose OIDs count from 1. All columns are text.
    pub(crate) fn of(tables: &[&str]) -> Self {
        let table = |(oid, words): (u32, &&str)| {
            let (quoted, columns) = words.split_once(' ').unwrap();
            let (schema, name) = quoted.split_once('.').unwrap();
            let column = |(number, name): (i16, &str)| Column {
                number,
                name: name.into(),
                quoted: name.into(),
                ..Column::default()
            };
            let (columns, is_visible) = ((1..).zip(columns.split(' ')).map(column).collect(), schema == "public");
            let (schema, name, quoted) = (schema.into(), name.into(), quoted.into());
            (oid, Table { oid, schema, name, quoted, is_visible, columns, has_files: true, ..Table::default() })
        };
        Self { tables: (1..).zip(tables).map(table).collect() }
    }
}
