//! Finds and removes orphans: pg_clone's folders that a crash has left without a database.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;

use super::leftovers;
use crate::folders::marker::{self, FolderMarker};
use crate::folders::pending::unless_in_progress;
use crate::folders::removal;
use crate::folders::state::FolderState;
use crate::pg::base::error::Result;
use crate::pg::base::ids::{DatabaseOid, TablespaceOid};
use crate::pg::catalog::database::Database;
use crate::pg::process::backends;
use crate::pg::process::lock::LockedDatabase;

pub struct Orphan {
    database: DatabaseOid,
    /// Without a marker, it has only folders with a staging name, and the WAL has never mentioned it.
    is_marked: bool,
    pub folders: Vec<PathBuf>,
}

pub fn find() -> Result<Vec<Orphan>> {
    let tablespaces = TablespaceOid::on_disk()?;
    let mut candidates = BTreeMap::new();
    for &tablespace in &tablespaces {
        candidates.extend(marker::staged_in(tablespace)?.into_iter().map(|database| (database, None)));
    }
    candidates.extend(FolderMarker::all()?.into_iter().map(|marker| (marker.database, Some(marker))));
    let existing: HashSet<_> = Database::all().iter().map(|database| database.oid).collect();

    let orphan = |database, marker: Option<FolderMarker>| {
        let folders = FolderState::among(&tablespaces, database).leftovers(marker);
        let is_abandoned = || Database::by_oid(database).is_none() && backends::in_database(database).next().is_none();
        (!folders.is_empty() && is_abandoned()).then_some(Orphan { database, is_marked: marker.is_some(), folders })
    };
    let without_row = candidates.into_iter().filter(|(database, _)| !existing.contains(database));
    Ok(without_row
        .filter_map(|(database, marker)| unless_in_progress(database, || orphan(database, marker))?)
        .collect())
}

/// Returns the folders removed. A rollback does not bring them back.
pub fn remove() -> Result<Vec<PathBuf>> {
    let (mut marked, mut removed) = (Vec::new(), Vec::new());
    for orphan in find()? {
        let locked =
            LockedDatabase::try_acquire(orphan.database).filter(|_| Database::by_oid(orphan.database).is_none());
        match locked {
            None => continue,
            Some(locked) if orphan.is_marked => marked.push(locked),
            Some(_) => orphan.folders.iter().try_for_each(|folder| cowfs::remove_folder(folder))?,
        }
        removed.extend(orphan.folders);
    }
    removal::drop_orphans(&marked)?;
    leftovers::run()?;
    Ok(removed)
}
