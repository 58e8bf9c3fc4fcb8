//! Leaves no removed value in the files of the database that is being masked.

use std::collections::HashSet;
use std::fs;
use std::path::PathBuf;

use clone_format::file_name::{KEY_FILES, RELATION_CACHE, RelationFile};
use cowfs::Context;
use pgrx::pg_sys::{self, Oid};

use super::tables::{Set, Tables};
use crate::job::script::Session;
use crate::pg::base::error::Result;
use crate::pg::base::ids::{DatabaseOid, TablespaceOid};
use crate::pg::catalog::{erase, query};
use crate::pg::process::worker;

const FILES: &str = "
    SELECT coalesce(nullif(reltablespace, 0), dattablespace) AS tablespace, pg_relation_filenode(c.oid) AS relfilenode
    FROM pg_class c, pg_database
    WHERE datname = current_database() AND NOT relisshared AND relpersistence <> 't' AND pg_relation_filenode(c.oid) <> 0";

const SAMPLES: [u32; 2] = [erase::EXTENDED_STATISTICS.to_u32(), erase::STATISTICS.to_u32()];

/// A transaction keeps a lock on each object, on its indexes and so on.
pub const OBJECTS_AT_ONCE: usize = 100;

pub fn is_catalog(table: u32) -> bool {
    table < pg_sys::FirstUnpinnedObjectId
}

/// Rewrites the `dirty` tables, and analyzes the `unsampled` ones.
pub fn tables(session: &Session, tables: &Tables, dirty: &Set, unsampled: &Set) {
    for table in tables.such_that(|oid, table| table.has_files() && dirty.contains(&oid)) {
        worker::in_transaction(|| erase::rewrite(table.into()));
    }
    // Analyzing a parent reads its children, and no foreign table can be read.
    let unreadable = tables.with_ancestors(tables.such_that(|_, table| table.kind == pg_sys::RELKIND_FOREIGN_TABLE));
    let wanted = tables.such_that(|oid, _| unsampled.contains(&oid) && !unreadable.contains(&oid));
    // PostgreSQL analyzes partitions with their parent.
    let parents =
        wanted.iter().map(|oid| &tables.0[oid]).filter(|table| table.kind == pg_sys::RELKIND_PARTITIONED_TABLE);
    let partitions = parents.flat_map(|parent| &parent.children).copied().collect();
    for table in wanted.difference(&partitions) {
        session.run(&tables.statement("ANALYZE", [table], ""), || ());
    }
}

/// Removes the large objects that no row of these tables refers to. Returns their number.
pub fn large_objects(keepers: &Set) -> usize {
    let mut unused = worker::in_transaction(erase::large_objects);
    for &table in keepers {
        if !unused.is_empty() {
            worker::in_transaction(|| erase::each_oid_in(table.into(), |oid| _ = unused.remove(&oid)));
        }
    }
    let mut unused = Vec::from_iter(unused);
    unused.sort_by_key(|oid| oid.to_u32());
    for batch in unused.chunks(OBJECTS_AT_ONCE) {
        worker::in_transaction(|| batch.iter().copied().for_each(erase::drop_large_object));
    }
    unused.len()
}

/// Comes last, since every other step writes to the catalogs. Large objects and user mappings are rows of catalogs.
pub fn catalogs(session: &Session, at_first: &Tables, dirty: &Set, unsampled: &Set) {
    let users = Tables::read().such_that(|oid, table| table.has_files() && !is_catalog(oid));
    worker::in_transaction(|| users.into_iter().for_each(|table| erase::forget_unused_missing_values(table.into())));
    let now = Tables::read();
    let catalogs = now.such_that(|oid, _| is_catalog(oid) && !SAMPLES.contains(&oid));
    let changed = &(&now.changed_since(at_first) | dirty) & &catalogs;
    tables(session, &now, &changed, &(&(unsampled & &catalogs) | &changed));
    for catalog in SAMPLES {
        worker::in_transaction(|| erase::rewrite(catalog.into()));
    }
}

/// Removes the files that belong to no relation. A crash during a load or a rewrite leaves those in the source.
pub fn stray_files() -> Result<()> {
    worker::in_transaction(|| {
        let numbers: HashSet<_> = strays()?.into_iter().filter_map(|(_, number)| number).collect();
        numbers.into_iter().for_each(|(tablespace, relfilenode)| erase::drop_files(tablespace, relfilenode));
        Result::<()>::Ok(())
    })?;
    // PostgreSQL knows nothing of other names, and stops at a missing segment.
    for (path, _) in worker::in_transaction(strays)? {
        fs::remove_file(&path).if_found("remove file", || path.clone())?;
    }
    Ok(())
}

type FileNumber = (TablespaceOid, u32);

/// Empty files are left out: they hold nothing, and the checkpointer is about to remove most of them.
fn strays() -> Result<Vec<(PathBuf, Option<FileNumber>)>> {
    let convert = |row: query::Columns| {
        (TablespaceOid(row.get::<Oid>("tablespace").to_u32()), row.get::<Oid>("relfilenode").to_u32())
    };
    let (known, mut strays): (HashSet<_>, _) = (query::select(FILES, &[], convert).into_iter().collect(), Vec::new());
    for tablespace in TablespaceOid::on_disk()? {
        let folder = tablespace.folder(DatabaseOid::current());
        for name in cowfs::names(&folder)? {
            let (path, name) = (folder.join(&name), name.as_bytes());
            let number = RelationFile::parse(name).map(|file| (tablespace, file.relfilenode));
            let is_known = number.is_some_and(|number| known.contains(&number))
                || name.starts_with(RELATION_CACHE)
                || KEY_FILES.iter().any(|key| key.to_bytes() == name);
            if !is_known && path.metadata().is_ok_and(|file| file.len() > 0) {
                strays.push((path, number));
            }
        }
    }
    Ok(strays)
}
