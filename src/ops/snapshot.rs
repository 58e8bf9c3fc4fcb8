//! A snapshot is a clone that refuses connections, so that it stays as it is.

use std::time::Instant;

use clone_format::lineage::Kind;

use super::caller::Caller;
use super::clone::{self, How, Report, Source};
use super::progress::Reporter;
use super::{drop, inherit, lineage};
use crate::error::{Code, Error, Result};
use crate::pg::attributes::Attributes;
use crate::pg::database::Database;
use crate::pg::lock::Mode;
use crate::pg::text::{Name, Text};

pub fn snapshot(
    caller: &Caller,
    source: &Name,
    name: &Name,
    replace: bool,
    how: How,
    expires: Option<i64>,
) -> Result<Report> {
    let source = Source::open(caller, source, how)?;
    source.reserve_name(name)?;
    let old = match Database::find(name) {
        Some(_) if replace => Some(lock_replaced(name, &source.database, how)?),
        Some(_) => return Err(clone::already_exists(name).hint("Choose another name, or pass replace => true.")),
        None => None,
    };
    let files = source.clone_files()?;
    if let Some(old) = old {
        drop::evict(&old, false)?;
        drop::retire(&old);
    }
    let attributes = Attributes { allows_connections: false, ..inherit::for_clone(&files.source, name.clone(), None) };
    let lineage = files.lineage(Kind::Snapshot, expires);
    Ok(files.publish(attributes, &lineage))
}

/// Whoever has cloned or restored the old snapshot keeps it until their transaction ends.
fn lock_replaced(name: &Name, source: &Database, how: How) -> Result<Database> {
    let (reporter, deadline) = (Reporter::new(format!("replacing snapshot \"{name}\"")), Instant::now() + how.wait);
    let check = |old: &Database| require_snapshot_of(old, source).and_then(|()| drop::check(old, "replace"));
    Database::lock_named(name, Mode::AccessExclusive, check, |lock| {
        reporter.lock(lock, "its lock", deadline, || format!("snapshot \"{name}\" is in use by another transaction"))
    })
}

/// A database that has been dropped and made again under its name counts as the same one.
pub fn require_snapshot_of(snapshot: &Database, database: &Database) -> Result<()> {
    let lineage = lineage::of(snapshot.oid);
    let Some(origin) = lineage.origin.filter(|_| lineage.kind == Kind::Snapshot) else {
        return Err(Error::new(
            Code::ERRCODE_WRONG_OBJECT_TYPE,
            format!("database \"{}\" is not a snapshot", snapshot.name),
        )
        .hint("snapshot_database makes snapshots, and pg_clone_databases lists them."));
    };
    if lineage::of(database.oid).identity == origin.source_identity {
        return Ok(());
    }
    let source = lineage::of_all().into_iter().find(|(_, lineage)| lineage.identity == origin.source_identity);
    let source_name = source.map_or(Text::new(origin.source_name), |(source, _)| source.name.text().clone());
    if source_name == *database.name.text() {
        return Ok(());
    }
    Err(Error::invalid_argument(format!(
        "\"{}\" is a snapshot of database \"{source_name}\", not of \"{}\"",
        snapshot.name, database.name
    ))
    .hint("To get its contents under another name, clone the snapshot."))
}
