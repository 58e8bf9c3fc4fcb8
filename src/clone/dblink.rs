//! Keeps a clone that refuses its foreign tables from reaching other servers through dblink.
//!
//! PostgreSQL has no setting for that, so it takes a hook in each of the clone's sessions. Without preloading there is none,
//! and such a clone is not made.

use std::fs;
use std::mem::offset_of;
use std::path::Path;

use clone_format::lineage::Kind;
use clone_format::page;
use cowfs::Context;
use pgrx::pg_sys::{self, FormData_pg_class, FormData_pg_extension};

use crate::capture::UnpublishedClone;
use crate::inherit::foreign_tables::{self, SETTING};
use crate::pg::base::error::{Error, Result};
use crate::pg::base::ids::{BLOCK_BYTES, DatabaseOid};
use crate::pg::catalog::database::Database;
use crate::pg::server::shared;
use crate::pg::storage::rows;
use crate::store::lineage;
use crate::survey::classes;

/// For a session that is about to connect through dblink.
pub fn before_connecting() -> Result<()> {
    // A clone that has been promoted, or dumped and restored, has only its setting left.
    let is_clone = |oid| lineage::of(oid).kind != Kind::Database || foreign_tables::is_restricted(oid);
    if !foreign_tables::is_session_restricted() || !is_clone(DatabaseOid::current()) {
        return Ok(());
    }
    Err(Error::wrong_state("dblink is restricted in a clone")
        .detail("It could reach the real data on other servers.")
        .hint(format!("To allow dblink and foreign tables, reset the database's setting {SETTING}.")))
}

/// For a clone that is to refuse its foreign tables.
pub fn require_restrictable(clone: &UnpublishedClone) -> Result<()> {
    if shared::get().is_some() || !is_installed(&clone.source.tablespace.folder(clone.oid))? {
        return Ok(());
    }
    Err(Error::wrong_state(format!("cannot keep a clone of database \"{}\" from using dblink", clone.source.name))
        .detail("Its functions and triggers could write to the real data on other servers.")
        .hint("Add pg_clone to shared_preload_libraries. To allow dblink, make a clone with foreign_tables => true."))
}

/// For new contents of `target`, which keeps its access to foreign tables.
pub fn require_restrictable_as(clone: &UnpublishedClone, target: &Database) -> Result<()> {
    if foreign_tables::is_restricted(target.oid) { require_restrictable(clone) } else { Ok(()) }
}

/// Reads pg_extension from a clone's own files.
fn is_installed(folder: &Path) -> Result<bool> {
    let catalog = pg_sys::ExtensionRelationId.to_u32();
    let file_of = |row: &[u8]| {
        page::number_at(row, offset_of!(FormData_pg_class, relfilenode))
            .filter(|_| page::number_at(row, offset_of!(FormData_pg_class, oid)) == Some(catalog))
    };
    // Its file is named by its OID until it is rewritten.
    let is_original = folder.join(catalog.to_string()).metadata().is_ok_and(|file| file.len() > 0);
    let is_dblink = |row: &[u8]| {
        let name = row.get(22).and_then(|&data| row.get(data as usize + offset_of!(FormData_pg_extension, extname)..));
        name.is_some_and(|name| name.starts_with(b"dblink\0"))
    };
    let has_dblink = |page: &[u8]| {
        let mut named = page::rows_with_headers(page).filter(|(_, row)| is_dblink(row));
        named.any(|(place, _)| rows::alive(page).iter().any(|&(alive, _)| alive == place))
    };
    for number in if is_original { [catalog].into() } else { classes::collect(folder, file_of)? } {
        let path = folder.join(number.to_string());
        let file = fs::read(&path).if_found("read file", || path.clone())?.unwrap_or_default();
        if file.chunks(BLOCK_BYTES as usize).any(has_dblink) {
            return Ok(true);
        }
    }
    Ok(false)
}
