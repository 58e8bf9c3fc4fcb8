//! Tells whether production's schema has only gained objects since a logical follower last had it, and adds those.
//!
//! A schema is described as a set of facts, each the hash of a catalog row, with the object that the row is part of. If every
//! old fact still holds, and each new one is a new object's or a plain new column, pg_restore can add the rest. The description
//! is kept in a file, whose loss costs a fresh copy.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::survey::{Object, RELATIONS, Survey};
use super::task::{Task, literal};
use crate::pg::base::error::{Error, Result};
use crate::pg::process::libpq::Connection;

/// Stands for the object of a comment. All comments can be restored again.
const COMMENTS: Object = (2609, 0);

#[derive(Default, Serialize, Deserialize)]
pub struct Schema {
    facts: BTreeSet<(Object, i64)>,
    /// Each table's relfilenode.
    files: BTreeMap<u32, u32>,
    /// The tables that the subscription fills.
    pub replicated: BTreeSet<u32>,
    /// For the facts that a statement can add to an old table.
    #[serde(skip)]
    columns: Vec<((Object, i64), String)>,
}

/// What one schema has beyond another.
pub struct Additions {
    pub objects: BTreeSet<Object>,
    /// The statements that add columns.
    pub columns: Vec<String>,
    pub needs_restore: bool,
}

impl Schema {
    /// `replicated` is for the caller to fill in.
    pub fn read(task: &Task, production: &Connection, survey: &Survey) -> Result<Self> {
        let publication = task.follower.publication.as_deref().map_or("NULL".into(), literal);
        let mut schema =
            Self { files: survey.tables().map(|table| (table.oid, table.file)).collect(), ..Self::default() };
        for row in production.query(&include_str!("facts.sql").replace(":publication", &publication))? {
            let fact @ (object, _) = ((row.number(0), row.number(1)), row.number(2));
            if !survey.left_out.contains(&object) {
                schema.facts.insert(fact);
                schema.columns.extend(row.is(3).then(|| (fact, row.text(4).into())));
            }
        }
        Ok(schema)
    }

    pub fn beyond(&self, old: &Self) -> Result<Additions> {
        let changed = || Error::news("production's schema has changed");
        if old.facts.difference(&self.facts).next().is_some() {
            return Err(changed());
        }
        let known: BTreeSet<_> = old.facts.iter().map(|&(object, _)| object).collect();
        let mut new: BTreeSet<_> = self.facts.difference(&old.facts).copied().collect();
        let mut columns = Vec::new();
        for (fact @ (object @ (_, table), _), statement) in &self.columns {
            // A rewrite can have filled the column, and logical replication does not carry one.
            if known.contains(object) && self.files.get(table) == old.files.get(table) && new.remove(fact) {
                columns.extend(Some(statement.clone()).filter(|statement| !statement.is_empty()));
            }
        }
        let objects: BTreeSet<_> = new.iter().map(|&(object, _)| object).filter(|&object| object != COMMENTS).collect();
        if objects.iter().any(|object| known.contains(object)) {
            return Err(changed());
        }
        Ok(Additions { objects, columns, needs_restore: !new.is_empty() })
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        postcard::to_extend(self, Vec::new()).expect("plain data can be encoded")
    }

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        postcard::from_bytes(bytes).ok()
    }
}

impl Additions {
    pub fn has_table(&self, table: u32) -> bool {
        self.objects.contains(&(RELATIONS, table))
    }
}
