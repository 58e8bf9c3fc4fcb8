//! Destroys a database's storage. Each public function is one sequence, and recovery depends on the order of its steps.
//!
//! The drop record always reaches the disk before any file goes. Recovery would otherwise meet changes to files that are
//! gone, and no record that explains it.

use std::fs;
use std::path::Path;

use clone_format::record::Record;
use cowfs::Context;
use pgrx::PgLogLevel;

use super::marker::{self, FolderMarker};
use super::state::FolderState;
use super::wal_mode::WalMode;
use crate::fault;
use crate::pg::base::error::Result;
use crate::pg::base::ids::{DatabaseOid, TablespaceOid};
use crate::pg::catalog::lifecycle;
use crate::pg::process::lock::LockedDatabase;
use crate::pg::server::{backups, shared};
use crate::pg::storage;
use crate::pg::wal::{self, Lsn, recovery, replication};

/// Drops with PostgreSQL's record, in the steps of `DROP DATABASE`, with one checkpoint for all of the databases.
///
/// This cannot wait until after the commit: on a standby, only the commit record that follows the drop record moves the
/// minimum recovery point past it.
pub fn drop_before_commit(databases: &[LockedDatabase]) -> Result<()> {
    if databases.is_empty() {
        return Ok(());
    }
    for &database in databases {
        lifecycle::mark_invalid(database.oid());
        release_resources(database);
    }
    fault::point("drop_invalid");
    wal::checkpoint();
    storage::close_files_everywhere().wait();
    fault::point("drop_checkpointed");
    for database in databases.iter().map(|database| database.oid()) {
        log_drop(database, WalMode::Stock)?;
        // A file that cannot be removed must not keep the row of a database that is gone.
        if let Err(error) = remove_folders(database) {
            error.warn();
        }
    }
    Ok(())
}

/// Drops with pg_clone's record, and offers the folder to `keep`, which leaves an empty one if it takes it. This waits
/// for no other process, since it runs while the transaction commits.
pub fn drop_after_commit(locked: LockedDatabase, keep: fn(DatabaseOid) -> Result<bool>) -> Result<()> {
    let database = locked.oid();
    let dropped_at = log_drop(database, WalMode::Own)?;
    storage::forget(locked);
    let is_kept = keep(database).unwrap_or_else(|error| {
        let outcome = format!("pg_clone does not keep the folder of database {database} as a spare");
        error.explaining(outcome).report(PgLogLevel::LOG);
        false
    });
    // If the folder is kept, no space comes back yet, so the launcher can ask every process to close its files later.
    match shared::get().filter(|_| is_kept) {
        Some(shared) => shared.note_removed_files(),
        None => _ = storage::close_files_everywhere(),
    }
    empty_folders(database, dropped_at)?;
    fault::point("drop_emptied");
    Ok(())
}

/// Replays pg_clone's drop record, which ends at `end`.
pub fn drop_in_replay(database: DatabaseOid, end: Lsn) -> Result<()> {
    // In recovery, a flush moves the minimum recovery point. After a crash from here on, changes to the missing files
    // are then tolerated until this record explains them.
    wal::flush(end);
    recovery::with_database_locked(database, |locked| {
        release_resources(locked);
        recovery::forget_missing_pages(locked);
        storage::close_files_everywhere().wait();
        empty_folders(database, end)
    })
}

/// Drops what a crash has left of databases that have no row. A promoted standby can have slots and buffers of such a
/// database, and records for it that recovery would replay, so a checkpoint comes first.
pub fn drop_orphans(databases: &[LockedDatabase]) -> Result<()> {
    if !databases.is_empty() {
        databases.iter().copied().for_each(release_resources);
        wal::checkpoint();
    }
    for database in databases {
        log_drop(database.oid(), WalMode::current())?;
        remove_folders(database.oid())?;
    }
    Ok(())
}

/// Removes a clone that was logged and never committed. `rescue` may take files out once the drop record is on disk.
/// This waits for no other process, since it can run while the transaction aborts.
pub fn withdraw(database: DatabaseOid, wal_mode: WalMode, rescue: impl FnOnce() -> Result<()>) -> Result<()> {
    let dropped_at = log_drop(database, wal_mode)?;
    storage::cancel_syncs(database);
    rescue()?;
    if wal_mode.keeps_folders() { empty_folders(database, dropped_at) } else { remove_folders(database) }
}

/// Removes the folders of a database that recovery will not meet again, or will make again.
///
/// A base backup fails if a folder vanishes between being listed and being opened. So during one, the folders are only
/// emptied, and a later cleanup removes them.
pub fn remove_folders(database: DatabaseOid) -> Result<()> {
    let state = FolderState::of(database)?;
    state.placed().try_for_each(|folder| empty_folder(&folder))?;
    if !state.placed_in.is_empty() && backups::any_running() {
        return empty_folders(database, 0);
    }
    state.placed().chain(state.staged.iter().cloned()).try_for_each(|folder| cowfs::remove_folder(&folder))?;
    remove_markers(&[FolderMarker::on(database)])
}

/// Removes markers whose folders are gone. The folders' removal is synced first, so that a power cut cannot bring a
/// folder back without its marker.
pub fn remove_markers(markers: &[FolderMarker]) -> Result<()> {
    if !markers.is_empty() {
        // A tablespace that is being dropped loses its folder before its link.
        let mut roots = TablespaceOid::on_disk()?.into_iter().map(TablespaceOid::root).filter(|root| root.exists());
        roots.try_for_each(|root| marker::sync_folder(&root))?;
    }
    markers.iter().try_for_each(|marker| marker.remove())
}

fn release_resources(database: LockedDatabase) {
    replication::drop_slots(database);
    storage::forget(database);
}

/// Tells replay to remove the database's files, and returns the end of the record.
fn log_drop(database: DatabaseOid, wal_mode: WalMode) -> Result<Lsn> {
    let record = match wal_mode {
        WalMode::Own => wal::log(&Record::Drop { database: database.0 }),
        WalMode::Stock => wal::log_stock_drop(database, &FolderState::of(database)?.placed_in),
    };
    wal::flush(record.end);
    fault::point("drop_logged");
    Ok(record.end)
}

/// Keeps the folders, empty, until a checkpoint has passed the drop record. Until then recovery can replay a change to
/// the relation map, which needs the folder. Finding the folder also keeps recovery from making the clone again.
fn empty_folders(database: DatabaseOid, dropped_at: Lsn) -> Result<()> {
    let state = FolderState::of(database)?;
    state.placed().try_for_each(|folder| empty_folder(&folder))?;
    state.staged.iter().try_for_each(|folder| cowfs::remove_folder(folder))?;
    FolderMarker { database, dropped_at: Some(dropped_at) }.make()?;
    FolderMarker::on(database).remove()
}

fn empty_folder(folder: &Path) -> cowfs::Result<()> {
    for entry in fs::read_dir(folder).if_found("open folder", || folder.into())?.into_iter().flatten() {
        let entry = entry.at("read folder", folder)?;
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            cowfs::remove_folder(&entry.path())?;
        } else {
            fs::remove_file(entry.path()).if_found("remove file", || entry.path())?;
        }
    }
    Ok(())
}
