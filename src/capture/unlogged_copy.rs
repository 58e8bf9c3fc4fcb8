//! Keeps the rows of a snapshot's unlogged relations through a crash, which empties them as in any database.
//!
//! Each of the snapshot's folders has a subfolder with reflinks of those files, which recovery does not look at. A clone of
//! an emptied snapshot gets its files from there. Standbys and base backups lack the subfolder, as they lack the rows.

use std::collections::BTreeSet;
use std::fs;
use std::mem::offset_of;
use std::path::Path;

use clone_format::file_name::{Fork, KEPT_FOLDERS, RelationFile};
use clone_format::lineage::{Kind, Lineage};
use clone_format::page;
use cowfs::Context;
use cowfs::mirror::{Listing, Mirror};
use pgrx::pg_sys::{self, FormData_pg_class};

use super::kept_files;
use crate::folders::marker;
use crate::folders::pending::{self, Work};
use crate::pg::base::clock::check_for_interrupts;
use crate::pg::base::error::{Error, Result};
use crate::pg::base::ids::{BLOCK_BYTES, DatabaseOid, TablespaceOid};
use crate::pg::catalog::database::Database;
use crate::pg::process::lock::{Lock, LockedDatabase, Mode};
use crate::pg::server::{settings, shared};
use crate::pg::storage::{self, buffers};
use crate::pg::wal;
use crate::session::eviction;
use crate::store::lineage;
use crate::survey::{classes, unlogged};

const SUBFOLDER: &str = KEPT_FOLDERS[0];
/// In the default tablespace's subfolder, and written last: the lines of [`horizons`].
const HORIZONS: &str = "horizons";

/// For a database that becomes a snapshot, and has no session. Returns its lineage's `unlogged_bytes`.
pub fn keep(snapshot: DatabaseOid, default: TablespaceOid) -> Result<Option<u64>> {
    let mut folders = unlogged::folders(snapshot)?;
    folders.iter().try_for_each(|(_, listing)| cowfs::remove_folder(&listing.path.join(SUBFOLDER)))?;
    folders.retain(|(tablespace, listing)| *tablespace == default || !unlogged::relations_in(listing).is_empty());
    let Some(bytes) = unlogged::bytes_in(folders.iter().map(|(_, listing)| listing)) else { return Ok(None) };
    buffers::flush(|page| page.database == snapshot, check_for_interrupts);
    if is_as_after_crash(snapshot)? {
        return Ok(Some(0));
    }
    for (_, listing) in &folders {
        let relations = unlogged::relations_in(listing);
        pending::add(Work::Folder(listing.path.join(SUBFOLDER)));
        kept_files::keep(&listing.path, |file| relations.includes(file), &listing.path.join(SUBFOLDER))?;
    }
    let (path, lines) = (default.folder(snapshot).join(SUBFOLDER).join(HORIZONS), horizons(&default.folder(snapshot))?);
    fs::write(&path, String::from_iter(lines))
        .and_then(|()| fs::File::open(&path)?.sync_all())
        .at("write file", &path)?;
    marker::sync_folder(path.parent().expect("it has just been joined"))?;
    // A sequence's file has the same size in any state.
    Ok(Some(bytes.max(1)))
}

/// Whether the database is a snapshot whose unlogged relations held data, and no longer do.
pub fn is_emptied(lineage: &Lineage) -> Result<bool> {
    if lineage.kind != Kind::Snapshot || lineage.unlogged_bytes.is_none_or(|bytes| bytes == 0) {
        return Ok(false);
    }
    let folders = unlogged::folders(DatabaseOid(lineage.oid))?;
    let has_no_rows = unlogged::bytes_in(folders.iter().map(|(_, listing)| listing)) == Some(0);
    Ok(has_no_rows && (lineage.unlogged_bytes > Some(1) || is_as_after_crash(DatabaseOid(lineage.oid))?))
}

/// Whether the database is an emptied snapshot that cannot give its clones the rows.
pub fn is_lost(snapshot: &Database) -> Result<bool> {
    Ok(is_emptied(&lineage::of(snapshot.oid))? && !fits(snapshot, snapshot.oid)?)
}

/// Whether files were kept for the snapshot, which fit the catalog of this copy of it.
fn fits(snapshot: &Database, copy: DatabaseOid) -> Result<bool> {
    let path = snapshot.tablespace.folder(snapshot.oid).join(SUBFOLDER).join(HORIZONS);
    let kept = fs::read_to_string(&path).if_found("read file", || path.clone())?.unwrap_or_default();
    Ok(horizons(&snapshot.tablespace.folder(copy))?.is_subset(&kept.split_inclusive('\n').map(Into::into).collect()))
}

/// Gives the clone of an emptied snapshot the rows that were kept, or refuses it. The clone must have no buffers.
/// Returns the files that it has put into each tablespace.
pub fn put_back(snapshot: &Database, clone: DatabaseOid) -> Result<Vec<(TablespaceOid, Mirror)>> {
    if !fits(snapshot, clone)? {
        return if settings::require_unlogged_rows() { Err(lost(snapshot)) } else { Ok(Vec::new()) };
    }
    let mut folders = unlogged::folders(clone)?;
    folders.retain(|(_, listing)| !unlogged::relations_in(listing).is_empty());
    let staging = |listing: &Listing| listing.path.join(format!("{SUBFOLDER}_back"));
    let mut mirrors = Vec::new();
    for (tablespace, listing) in &folders {
        let relations = unlogged::relations_in(listing);
        cowfs::remove_folder(&staging(listing))?;
        let kept = tablespace.folder(snapshot.oid).join(SUBFOLDER);
        let mirror = kept_files::take(&kept, |file| relations.includes(file), &staging(listing))?;
        mirrors.push((*tablespace, mirror.ok_or_else(|| lost(snapshot))?));
    }
    // A cancel cannot come between these, and leave only some of the rows.
    for (_, listing) in &folders {
        for name in cowfs::names(&staging(listing))? {
            fs::rename(staging(listing).join(&name), listing.path.join(&name)).at("rename into", &listing.path)?;
        }
        cowfs::remove_folder(&staging(listing))?;
        marker::sync_folder(&listing.path)?;
    }
    Ok(mirrors)
}

/// Gives an emptied snapshot itself the rows that were kept, if they still fit. pg_upgrade takes only the files of relations.
pub fn refill(snapshot: &Database) -> Result<()> {
    if !is_emptied(&lineage::of(snapshot.oid))? {
        return Ok(());
    }
    let locked = LockedDatabase::acquire(snapshot.oid);
    eviction::evict(snapshot, false)?;
    // From here on its files hold everything, and no buffer or request to sync them is needed.
    buffers::flush(|page| page.database == snapshot.oid, check_for_interrupts);
    wal::checkpoint();
    storage::forget(locked);
    shared::get().inspect(|shared| shared.connections.note_new_files(snapshot.oid));
    if is_emptied(&lineage::of(snapshot.oid))? && fits(snapshot, snapshot.oid)? {
        put_back(snapshot, snapshot.oid)?;
        storage::close_files_everywhere().wait();
    }
    Lock::database(snapshot.oid, Mode::AccessExclusive).release();
    Ok(())
}

fn lost(snapshot: &Database) -> Error {
    Error::wrong_state(format!("snapshot \"{}\" has lost the rows of its unlogged tables", snapshot.name))
        .detail("Standbys, base backups and earlier moments lack such rows, and a VACUUM of the snapshot outdates those that were kept.")
        .hint(
            "Use a newer snapshot. To use this one with those tables empty, SET pg_clone.require_unlogged_rows = off.",
        )
}

/// Whether each unlogged table is empty, and each unlogged sequence is at its start. On a standby they have no files.
fn is_as_after_crash(database: DatabaseOid) -> Result<bool> {
    for (_, listing) in unlogged::folders(database)? {
        for (init, listed) in unlogged::relation_files(&listing).filter(|(file, _)| file.fork == Fork::Init) {
            let [init, main] =
                [init, RelationFile { fork: Fork::Main, ..init }].map(|file| listing.path.join(file.to_string()));
            let read = |path: &Path| fs::read(path).at("read file", path);
            // A table's init fork is empty, and a sequence has one page.
            let holds_data = match (listed.size(), main.metadata().map_or(0, |file| file.len())) {
                (0, size) => size > 0,
                (_, BLOCK_BYTES) => page::sequence_state(&read(&main)?) != page::sequence_state(&read(&init)?),
                _ => false,
            };
            if holds_data {
                return Ok(false);
            }
        }
    }
    Ok(true)
}

/// A line for each unlogged relation, with its files' number and its oldest IDs. The files that were kept no longer fit a
/// relation that has been rewritten or frozen since, as VACUUM does to prevent wraparound.
fn horizons(folder: &Path) -> Result<BTreeSet<String>> {
    classes::collect(folder, |row| {
        row.get(offset_of!(FormData_pg_class, relpersistence))
            .filter(|&&kind| kind == pg_sys::RELPERSISTENCE_UNLOGGED)?;
        let file = page::number_at(row, offset_of!(FormData_pg_class, relfilenode))?;
        let frozen = page::number_at(row, offset_of!(FormData_pg_class, relfrozenxid))?;
        Some(format!("{file} {frozen} {}\n", page::number_at(row, offset_of!(FormData_pg_class, relminmxid))?))
    })
}
