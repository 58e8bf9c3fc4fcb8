//! The tables of the database that is being masked, as they are at one time.

use std::collections::{BTreeMap, BTreeSet};

use pgrx::pg_sys::{self, Oid};

use crate::pg::base::text::Text;
use crate::pg::catalog::query;
use crate::pg::process::worker;

const QUERY: &str = "
    SELECT c.oid, format('%I.%I', n.nspname, c.relname) AS name, c.relkind,
           ARRAY(SELECT inhrelid FROM pg_inherits WHERE inhparent = c.oid ORDER BY 1) AS children,
           coalesce(pg_relation_filenode(c.oid), 0)::int8 AS relfilenode,
           (SELECT count(*) FROM pg_attribute WHERE attrelid = c.oid AND attisdropped) AS dropped_columns,
           pg_stat_get_xact_tuples_inserted(c.oid) + pg_stat_get_xact_tuples_updated(c.oid)
               + pg_stat_get_xact_tuples_deleted(c.oid) AS written_rows
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'm', 'p', 'f') AND NOT c.relisshared AND c.relpersistence <> 't'";

/// OIDs of tables.
pub type Set = BTreeSet<u32>;

pub fn to_set(tables: impl IntoIterator<Item = Oid>) -> Set {
    tables.into_iter().map(Oid::to_u32).collect()
}

pub fn to_array(set: &Set) -> Vec<Oid> {
    set.iter().map(|&oid| oid.into()).collect()
}

pub struct Table {
    /// With its schema, and quoted.
    pub name: Text,
    pub kind: u8,
    /// Its partitions, or the tables that inherit from it.
    pub children: Vec<u32>,
    /// Its relfilenode, its number of dropped columns, and the rows that the job has written.
    contents: [i64; 3],
}

impl Table {
    pub fn has_dropped_columns(&self) -> bool {
        self.contents[1] > 0
    }

    pub fn has_files(&self) -> bool {
        [pg_sys::RELKIND_RELATION, pg_sys::RELKIND_MATVIEW].contains(&self.kind)
    }
}

pub struct Tables(pub BTreeMap<u32, Table>);

impl Tables {
    pub fn read() -> Self {
        let convert = |row: query::Columns| {
            let table = Table {
                name: row.get("name"),
                kind: row.get::<i8>("relkind") as u8,
                children: row.get::<Vec<Oid>>("children").into_iter().map(Oid::to_u32).collect(),
                contents: ["relfilenode", "dropped_columns", "written_rows"].map(|column| row.get(column)),
            };
            (row.get::<Oid>("oid").to_u32(), table)
        };
        Self(worker::in_transaction(|| query::select(QUERY, &[], convert)).into_iter().collect())
    }

    pub fn such_that(&self, test: impl Fn(u32, &Table) -> bool) -> Set {
        self.0.iter().filter(|&(&oid, table)| test(oid, table)).map(|(&oid, _)| oid).collect()
    }

    /// Those that are new, or have been written to, rewritten or have lost a column.
    pub fn changed_since(&self, before: &Self) -> Set {
        self.such_that(|oid, table| before.0.get(&oid).is_none_or(|old| old.contents != table.contents))
    }

    /// Those that have gained or lost a child.
    pub fn regrouped_since(&self, before: &Self) -> Set {
        self.such_that(|oid, table| before.0.get(&oid).is_some_and(|old| old.children != table.children))
    }

    pub fn with_descendants(&self, set: Set) -> Set {
        let children = |set: &Set| {
            set.iter().filter_map(|oid| self.0.get(oid)).flat_map(|table| &table.children).copied().collect()
        };
        closure(set, children)
    }

    pub fn with_ancestors(&self, set: Set) -> Set {
        closure(set, |set| self.such_that(|_, table| table.children.iter().any(|child| set.contains(child))))
    }

    /// The statement that has the names of these tables, with commas, between two texts.
    pub fn statement<'a>(&self, start: &str, tables: impl IntoIterator<Item = &'a u32>, end: &str) -> Text {
        let names: Vec<_> = tables.into_iter().map(|oid| self.0[oid].name.as_bytes()).collect();
        Text::new([start.as_bytes(), &names.join(&b", "[..]), end.as_bytes()].join(&b' ').trim_ascii())
    }
}

/// The set, with all that any number of steps lead to.
pub fn closure(mut set: Set, step: impl Fn(&Set) -> Set) -> Set {
    loop {
        let more = step(&set);
        if more.is_subset(&set) {
            return set;
        }
        set.extend(more);
    }
}
