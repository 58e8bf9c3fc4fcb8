//! Reads pg_class from a clone's own files, which nobody is changing. Dead rows count too.

use std::collections::BTreeSet;
use std::fs;
use std::mem::offset_of;
use std::path::{Path, PathBuf};

use clone_format::file_name::{Fork, RELATION_MAP, RelationFile};
use clone_format::page;
use cowfs::Context;
use pgrx::pg_sys::{self, FormData_pg_class};

use crate::pg::base::error::Result;
use crate::pg::base::ids::{BLOCK_BYTES, TablespaceOid};

/// Reading a larger pg_class, of some 40,000 rows, takes longer than going through a whole server's statistics.
const LARGEST_READ: u64 = 8 << 20;

/// The OIDs of the relations that autovacuum looks after. `None` if pg_class is large, or cannot be read.
pub fn tables(folder: &Path) -> Option<BTreeSet<u32>> {
    let first =
        segments(folder).ok()??.next().filter(|path| path.metadata().is_ok_and(|file| file.len() <= LARGEST_READ))?;
    let kinds = [
        pg_sys::RELKIND_RELATION,
        pg_sys::RELKIND_MATVIEW,
        pg_sys::RELKIND_TOASTVALUE,
        pg_sys::RELKIND_PARTITIONED_TABLE,
    ];
    let is_table =
        |row: &&[u8]| row.get(offset_of!(FormData_pg_class, relkind)).is_some_and(|kind| kinds.contains(kind));
    rows(&fs::read(first).ok()?)
        .filter(is_table)
        .map(|row| page::number_at(row, offset_of!(FormData_pg_class, oid)))
        .collect()
}

/// Whether some relation has files in the tablespace. In doubt it has.
pub fn may_use(folder: &Path, tablespace: TablespaceOid) -> Result<bool> {
    let has_files_there = |row: &[u8]| {
        page::number_at(row, offset_of!(FormData_pg_class, reltablespace)) == Some(tablespace.0)
            && page::number_at(row, offset_of!(FormData_pg_class, relfilenode)) != Some(0)
    };
    let Some(segments) = segments(folder)? else { return Ok(true) };
    for path in segments {
        if rows(&fs::read(&path).at("read file", &path)?).any(has_files_there) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// What `pick` makes of each row.
pub fn collect<T: Ord>(folder: &Path, pick: impl Fn(&[u8]) -> Option<T>) -> Result<BTreeSet<T>> {
    collect_with_headers(folder, |row| pick(page::data_of(row)?))
}

pub fn collect_with_headers<T: Ord>(folder: &Path, pick: impl Fn(&[u8]) -> Option<T>) -> Result<BTreeSet<T>> {
    let mut picked = BTreeSet::new();
    for path in segments(folder)?.into_iter().flatten() {
        let file = fs::read(&path).at("read file", &path)?;
        picked.extend(
            file.chunks(BLOCK_BYTES as usize).flat_map(page::rows_with_headers).filter_map(|(_, row)| pick(row)),
        );
    }
    Ok(picked)
}

/// `None` if the relation map does not name pg_class.
fn segments(folder: &Path) -> Result<Option<impl Iterator<Item = PathBuf>>> {
    let map = fs::read(folder.join(RELATION_MAP)).at("read the relation map in", folder)?;
    Ok(page::mapped_relfilenode(&map, pg_sys::RelationRelationId.to_u32()).map(|relfilenode| {
        let path = move |segment| folder.join(RelationFile { relfilenode, fork: Fork::Main, segment }.to_string());
        (0..).map(path).take_while(|path| path.exists())
    }))
}

fn rows(file: &[u8]) -> impl Iterator<Item = &[u8]> {
    file.chunks(BLOCK_BYTES as usize).flat_map(page::heap_rows)
}
