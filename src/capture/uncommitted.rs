//! Takes the transactions that were open at a clone's moment out of its files.
//!
//! Commit status is shared by all databases, so they would otherwise commit in the clone too.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::mem::offset_of;
use std::os::unix::fs::FileExt;

use clone_format::file_name::{Fork, RELATION_MAP};
use clone_format::page;
use cowfs::Context;
use pgrx::pg_sys::{self, FormData_pg_class};
use roaring::RoaringBitmap;

use super::edits::{Edits, Files};
use super::images;
use super::source::Source;
use crate::pg::base::error::Result;
use crate::pg::base::ids::{BLOCK_BYTES, GEOMETRY, Storage, TablespaceOid};
use crate::pg::storage::pages::Page;
use crate::pg::storage::rows::{self, Header};
use crate::survey::classes;

const ALL_VISIBLE: u8 = 1;
const ALL_FROZEN: u8 = 2;

/// Which pages can have an open transaction's ID.
pub enum Scope {
    Edited,
    /// Those that are not all-visible. Locking a row leaves that bit set, so in the tables with these OIDs, those that are not
    /// all-frozen.
    Unvacuumed {
        locked: BTreeSet<u32>,
    },
}

#[derive(Default)]
pub struct Uncommitted {
    /// The IDs that the pages have, those of subtransactions too.
    pub ids: RoaringBitmap,
    pages: BTreeMap<Storage, RoaringBitmap>,
    /// The relations that only those transactions know of.
    unnamed: BTreeMap<Storage, Files>,
}

/// A table of another access method, whose pages pg_clone cannot read.
pub struct OtherTable;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Class {
    relation: Storage,
    oid: u32,
    /// Of a table.
    access_method: Option<u32>,
}

pub fn find(
    source: &Source,
    edits: &Edits,
    scope: &Scope,
    is_open: impl Fn(u32) -> bool,
) -> Result<Result<Uncommitted, OtherTable>> {
    let (classes, mut files) = (classes_in(edits, &is_open)?, Files::of(edits.clone)?);
    // The dead row of a rewrite's transient table names the same file as the table's own.
    let mut tables = BTreeMap::<_, Vec<_>>::new();
    for Class { relation, oid, access_method } in classes.iter().filter(|class| files.contains_key(&class.relation)) {
        match *access_method {
            Some(method) if method == pg_sys::HEAP_TABLE_AM_OID.to_u32() => {
                tables.entry(*relation).or_default().push(*oid)
            }
            Some(_) if files[relation].blocks(Fork::Main) > 0 => return Ok(Err(OtherTable)),
            _ => {}
        }
    }
    let mut found = Uncommitted::default();
    for (relation, oids) in tables {
        let count = files[&relation].blocks(Fork::Main);
        let blocks: RoaringBitmap = match scope {
            Scope::Edited => {
                let edited = edits.relations.get(&relation).into_iter().flat_map(|it| &it.blocks);
                edited.take_while(|&block| block < count).collect()
            }
            Scope::Unvacuumed { locked } => {
                let path = images::path_of(relation.page(edits.clone, Fork::Visibility, 0));
                let map = fs::read(&path).if_found("read file", || path.clone())?.unwrap_or_default();
                let bit = if oids.iter().any(|oid| locked.contains(oid)) { ALL_FROZEN } else { ALL_VISIBLE };
                page::unset_in_map(&map, BLOCK_BYTES as usize, count, bit).collect()
            }
        };
        each_page(source, edits, relation, &blocks, |block, page| {
            if rows::cancel(&mut page.0, block, |id| is_open(id).then(|| found.ids.insert(id)).is_some()) {
                found.pages.entry(relation).or_default().insert(block);
            }
            false
        })?;
    }
    let named: BTreeSet<_> = classes.iter().map(|class| class.relation.relfilenode).collect();
    files.retain(|relation, _| !named.contains(&relation.relfilenode));
    Ok(Ok(Uncommitted { unnamed: files, ..found }))
}

impl Uncommitted {
    pub fn is_empty(&self) -> bool {
        self.pages.is_empty() && self.unnamed.values().all(|files| files.blocks(Fork::Main) == 0)
    }

    pub fn cancel(self, source: &Source, edits: &mut Edits) -> Result<()> {
        for (relation, blocks) in self.pages {
            let cancel = |block, page: &mut Page| rows::cancel(&mut page.0, block, |id| self.ids.contains(id));
            each_page(source, edits, relation, &blocks, cancel)?;
            *edits.blocks(relation) |= blocks;
        }
        self.unnamed.iter().try_for_each(|(&relation, files)| edits.remove(relation, files))
    }
}

/// The rows of pg_class that have files, and are neither an open transaction's nor rolled back. Deleted rows count too.
fn classes_in(edits: &Edits, is_open: impl Fn(u32) -> bool) -> Result<BTreeSet<Class>> {
    let folder = edits.tablespace.folder(edits.clone);
    let map = fs::read(folder.join(RELATION_MAP)).at("read the relation map in", &folder)?;
    let classes = classes::collect_with_headers(&folder, |row| {
        Header::of(row).filter(|header| !header.inserter().is_some_and(&is_open) && !header.is_rolled_back())?;
        let data = page::data_of(row)?;
        let number = |offset| page::number_at(data, offset).filter(|&number| number != 0);
        let oid = number(offset_of!(FormData_pg_class, oid))?;
        let relfilenode = number(offset_of!(FormData_pg_class, relfilenode)).or(page::mapped_relfilenode(&map, oid))?;
        let tablespace = number(offset_of!(FormData_pg_class, reltablespace)).map_or(edits.tablespace, TablespaceOid);
        let kinds = [pg_sys::RELKIND_RELATION, pg_sys::RELKIND_MATVIEW, pg_sys::RELKIND_TOASTVALUE];
        let is_table = kinds.contains(data.get(offset_of!(FormData_pg_class, relkind))?);
        let access_method = number(offset_of!(FormData_pg_class, relam)).filter(|_| is_table);
        Some(Class { relation: Storage { tablespace, relfilenode }, oid, access_method })
    })?;
    let own = pg_sys::RelationRelationId.to_u32();
    assert!(classes.iter().any(|class| class.oid == own), "the clone's pg_class could not be read");
    Ok(classes)
}

/// Writes a page back if `edit` says so.
fn each_page(
    source: &Source,
    edits: &Edits,
    relation: Storage,
    blocks: &RoaringBitmap,
    mut edit: impl FnMut(u32, &mut Page) -> bool,
) -> Result<()> {
    let (mut page, mut open) = (Page([0; _]), None);
    for block in blocks {
        source.reporter.tick(|| "leaving out open transactions".into());
        let (segment, offset) = GEOMETRY.locate(block);
        let (_, path, file) = match open.take().filter(|&(number, _, _)| number == segment) {
            Some(same) => open.insert(same),
            None => {
                let path = images::path_of(relation.page(edits.clone, Fork::Main, block));
                let file = File::options().read(true).write(true).open(&path).at("open file", &path)?;
                open.insert((segment, path, file))
            }
        };
        file.read_exact_at(&mut page.0, offset).at("read file", path)?;
        // A dead row of pg_class can name the file of what is an index by now.
        if page::is_heap(&page.0) && edit(block, &mut page) {
            page.set_checksum(block);
            file.write_all_at(&page.0, offset).at("write file", path)?;
        }
    }
    Ok(())
}
