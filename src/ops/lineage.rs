//! Keeps a database's lineage among its settings, where it commits, replicates and is dropped with the database.

use std::collections::HashMap;

use clone_format::lineage::Lineage;

use super::pending::{self, Work};
use crate::pg::attributes::Settings;
use crate::pg::database::{Database, DatabaseOid};
use crate::pg::text::Text;

const PREFIX: &str = "pg_clone.origin=";

/// The value, if this entry of a database's settings is a lineage.
pub fn value_in(entry: &Text) -> Option<&[u8]> {
    let (name, value) = entry.as_bytes().split_at_checked(PREFIX.len())?;
    name.eq_ignore_ascii_case(PREFIX.as_bytes()).then_some(value)
}

fn find(settings: &Settings) -> Option<Lineage> {
    let lineage = Lineage::parse(settings.entries.iter().find_map(value_in)?)?;
    (settings.role.is_none() && lineage.oid == settings.database.0).then_some(lineage)
}

pub fn of(database: DatabaseOid) -> Lineage {
    Settings::read(Some(database)).iter().find_map(find).unwrap_or(Lineage::of_plain_database(database.0))
}

pub fn of_all() -> Vec<(Database, Lineage)> {
    let databases = Database::all();
    let mut found: HashMap<_, _> =
        Settings::read(None).iter().filter_map(find).map(|lineage| (lineage.oid, lineage)).collect();
    let with_lineage = |database: Database| {
        let lineage = found.remove(&database.oid.0).unwrap_or(Lineage::of_plain_database(database.oid.0));
        (database, lineage)
    };
    databases.into_iter().map(with_lineage).collect()
}

pub fn store(lineage: &Lineage) {
    let database = DatabaseOid(lineage.oid);
    let existing = Settings::read(Some(database)).into_iter().find(|settings| settings.role.is_none());
    let mut settings = existing.unwrap_or(Settings { database, role: None, entries: Vec::new() });
    settings.entries.retain(|entry| value_in(entry).is_none());
    settings.entries.push(Text::new(format!("{PREFIX}{lineage}")));
    settings.write();
    if let Some(time) = lineage.expires {
        pending::add(Work::Expiry(time));
    }
}
