//! The sizes of relations.

use std::collections::HashSet;
use std::path::PathBuf;

use clone_format::file_name::{Fork, RelationFile};
use cowfs::extents::{MappedFile, Picture, Usage, Writeback, is_unsupported};
use cowfs::{Context, PageCache};
use pgrx::pg_sys::Oid;

use super::spares::Neighbours;
use super::{DirtyBytes, flush_if};
use crate::pg::base::clock::check_for_interrupts;
use crate::pg::base::error::{Code, Error, Result};
use crate::pg::base::ids::{BLOCK_BYTES, DatabaseOid};
use crate::pg::catalog::relation::{self, Relation, Storage, StorageKey};
use crate::pg::catalog::visibility;

/// One file of a relation.
pub struct Segment {
    pub relation: Oid,
    pub file: RelationFile,
    pub path: PathBuf,
    pub size: u64,
}

/// A relation with its partitions, and perhaps their TOAST tables and indexes, all locked against removal.
pub(super) struct Family(Vec<(Relation, Option<Storage>)>);

impl Family {
    pub fn lock(oid: Oid, with_attachments: bool) -> Result<Self> {
        let missing = || {
            Error::new(Code::ERRCODE_UNDEFINED_TABLE, format!("relation with OID {} does not exist", oid.to_u32()))
                .hint("To measure many relations while some may be dropped, use the view pg_clone_relations.")
        };
        // Checked before the lock is asked for, so that a stranger cannot queue for it.
        let root = Relation::by_oid(oid).ok_or_else(missing)?;
        if !visibility::may_see_relation(&root) {
            return Err(Error::permission_denied(format!("permission denied for relation \"{}\"", root.name))
                .hint("Its figures need SELECT on it, or the privileges of pg_monitor."));
        }

        let (mut members, mut waiting) = (Vec::new(), vec![oid]);
        while let Some(next) = waiting.pop() {
            check_for_interrupts();
            let Some(member) = Relation::locked(next) else { continue };
            waiting.extend(member.partitions().into_iter().rev());
            if with_attachments {
                waiting.extend(member.attachments().into_iter().rev());
            }
            let storage = member.storage();
            members.push((member, storage));
        }
        match members.first().ok_or_else(missing)? {
            (root, None) if !root.is_partitioned() => {
                Err(Error::new(Code::ERRCODE_WRONG_OBJECT_TYPE, format!("\"{}\" has no files", root.name))
                    .detail("Views, foreign tables and composite types store nothing.")
                    .hint("Name a table, an index, a materialized view or a sequence."))
            }
            _ => Ok(Self(members)),
        }
    }

    pub fn flush_if(&self, flush: bool) -> Writeback {
        if flush {
            self.0.iter().for_each(|(member, _)| member.flush_if_temporary());
        }
        let keys: HashSet<_> = self.0.iter().filter_map(|(_, storage)| Some(storage.as_ref()?.key)).collect();
        flush_if(flush, |page| keys.contains(&page.into()))
    }

    pub fn segments(&self, forks: &[Fork]) -> Result<Vec<Segment>> {
        let mut segments = Vec::new();
        for (member, storage) in &self.0 {
            let Some(storage) = storage else { continue };
            each_file(storage, forks, |file, mapped| {
                segments.push(Segment { relation: member.oid, file, path: storage.path(file), size: mapped.size });
                Ok(())
            })?;
        }
        Ok(segments)
    }

    /// As pg_relation_size does, so that one query can measure more relations than the lock table holds.
    fn unlock(self) {
        self.0.into_iter().for_each(|(member, _)| relation::unlock(member.oid));
    }
}

/// Flushes first, and leaves the page cache out.
pub fn usage(oid: Oid, with_attachments: bool) -> Result<Usage> {
    let family = Family::lock(oid, with_attachments)?;
    let writeback = family.flush_if(true);
    let usage = family
        .0
        .iter()
        .flat_map(|(_, storage)| storage)
        .map(|storage| measure(storage, writeback, PageCache::Unknown))
        .sum();
    family.unlock();
    usage
}

/// Does not flush, since that would put pages into the cache.
pub fn cached_bytes(oid: Oid, with_attachments: bool) -> Result<Option<u64>> {
    let (family, mut parts) = (Family::lock(oid, with_attachments)?, Vec::new());
    for storage in family.0.iter().flat_map(|(_, storage)| storage) {
        let cache = page_cache(storage)?;
        each_file(storage, &Fork::ALL, |_, file| {
            parts.push(cache.bytes(file));
            Ok(())
        })?;
    }
    family.unlock();
    Ok(parts.into_iter().sum())
}

pub fn dirty_bytes() -> DirtyBytes<StorageKey> {
    DirtyBytes::count(|page| page.into())
}

/// Neither flushes nor locks. `None` if the relation is gone, or not the caller's to see.
pub fn peek(oid: Oid, dirty: &DirtyBytes<StorageKey>) -> Result<Option<Usage>> {
    let storage = Relation::by_oid(oid).filter(visibility::may_see_relation).and_then(|relation| relation.storage());
    let Some(storage) = storage else { return Ok(None) };
    Ok(Some(measure(&storage, Writeback::Skip, page_cache(&storage)?)?.with_pending(dirty.of(&storage.key))))
}

/// The main fork, with partitions laid end to end. Flushes first. `None` without extent maps.
pub fn picture(oid: Oid, width: u16) -> Result<Option<Picture>> {
    let family = Family::lock(oid, false)?;
    let writeback = family.flush_if(true);
    let drawn = draw(&family.segments(&[Fork::Main])?, width, writeback);
    family.unlock();
    match drawn {
        Err(error) if is_unsupported(&error.cause) => Ok(None),
        other => Ok(Some(other?)),
    }
}

fn draw(segments: &[Segment], width: u16, writeback: Writeback) -> cowfs::Result<Picture> {
    let mut picture = Picture::new(segments.iter().map(|segment| segment.size).sum(), BLOCK_BYTES, width);
    let mut start = 0;
    for Segment { path, size, .. } in segments {
        check_for_interrupts();
        if let Some(file) = MappedFile::open(path).at("open file", path)? {
            for extent in file.extents(0..*size, writeback) {
                picture.add(start, &extent.at("map file", path)?);
            }
        }
        start += size;
    }
    Ok(picture)
}

fn measure(storage: &Storage, writeback: Writeback, cache: PageCache) -> Result<Usage> {
    let (mut usage, mut paths) = (Usage::EMPTY, Vec::new());
    each_file(storage, &Fork::ALL, |name, file| {
        paths.push(storage.path(name));
        Usage::of(file, writeback, |_| ()).map(|part| usage += Usage { cached: cache.bytes(file), ..part })
    })?;
    let is_shared = usage.sharing.is_some_and(|sharing| sharing.shared > 0);
    let Some(neighbours) = is_shared.then(|| Neighbours::of(DatabaseOid::current())).flatten() else {
        return Ok(usage);
    };
    paths.iter().try_fold(usage, |usage, path| neighbours.correct_for(usage, path))
}

fn page_cache(storage: &Storage) -> Result<PageCache> {
    let first = storage.path(RelationFile { relfilenode: storage.key.relfilenode, fork: Fork::Main, segment: 0 });
    Ok(PageCache::of(first.parent().expect("a relation's file is in a folder"))?)
}

fn each_file(
    storage: &Storage,
    forks: &[Fork],
    mut visit: impl FnMut(RelationFile, &MappedFile) -> std::io::Result<()>,
) -> Result<()> {
    for &fork in forks {
        for segment in 0.. {
            check_for_interrupts();
            let file = RelationFile { relfilenode: storage.key.relfilenode, fork, segment };
            let path = storage.path(file);
            let Some(mapped) = MappedFile::open(&path).at("open file", &path)? else { break };
            visit(file, &mapped).at("map file", &path)?;
        }
    }
    Ok(())
}
