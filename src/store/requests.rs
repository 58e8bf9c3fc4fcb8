//! Stores what `keep_ready` has been asked for, beside the source's lineage, where its owner cannot change it.

use super::rows::Row;
use crate::folders::pending::{self, Work};
use crate::pg::base::ids::DatabaseOid;
use crate::pg::catalog::settings::Settings;

const KEEP_READY: &str = "pg_clone.keep_ready";

fn parse(row: &Settings) -> Option<usize> {
    str::from_utf8(row.get(KEEP_READY)?).ok()?.parse().ok()
}

pub fn of(source: DatabaseOid) -> usize {
    parse(&Row::MAIN.of(source)).unwrap_or(0)
}

/// Each source with its number of folders.
pub fn all() -> Vec<(DatabaseOid, usize)> {
    Row::MAIN.of_all().filter_map(|row| Some((row.database, parse(&row)?))).collect()
}

pub fn store(source: DatabaseOid, folders: usize) {
    if of(source) != folders {
        let value = folders.to_string();
        Row::MAIN.of(source).put(KEEP_READY, (folders > 0).then_some(value.as_bytes()));
        pending::add(Work::Requests);
    }
}

/// A request goes with the database's name when a restore or a new snapshot replaces the database.
pub fn hand_over(old: DatabaseOid, new: DatabaseOid) {
    store(new, of(old));
    store(old, 0);
}
