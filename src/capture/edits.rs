//! Notes what is done to a clone's files after its record, and logs it, so that replay gets the same files.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};

use clone_format::file_name::{Fork, RELATION_CACHE, RELATION_MAP, RelationFile};
use cowfs::Context;
use roaring::RoaringBitmap;

use super::source::{Report, Source};
use super::{images, report, room};
use crate::fault;
use crate::folders::marker;
use crate::pg::base::error::{Result, or_raise};
use crate::pg::base::ids::{BLOCK_BYTES, DatabaseOid, GEOMETRY, Storage, TablespaceOid};
use crate::pg::wal::Lsn;
use crate::pg::{storage, wal};
use crate::redo::{self, Changes, Outcome, Plan, Refusal};
use crate::survey::unlogged;

/// So many pages' addresses are in memory at a time.
const BATCH: usize = 4096;

/// The size of each of a relation's files.
#[derive(Default)]
pub struct Files(pub BTreeMap<RelationFile, u64>);

impl Files {
    pub fn of(database: DatabaseOid) -> Result<BTreeMap<Storage, Self>> {
        let mut relations = BTreeMap::<_, Self>::new();
        for (tablespace, listing) in unlogged::folders(database)? {
            for (file, listed) in unlogged::relation_files(&listing) {
                let relation = Storage { tablespace, relfilenode: file.relfilenode };
                relations.entry(relation).or_default().0.insert(file, listed.size());
            }
        }
        Ok(relations)
    }

    pub fn blocks(&self, fork: Fork) -> u32 {
        let ends = self.0.iter().filter(|&(file, &size)| file.fork == fork && size > 0);
        ends.map(|(file, &size)| GEOMETRY.block_at(file.segment, size)).max().unwrap_or(0)
    }

    pub fn is_unlogged(&self) -> bool {
        self.0.keys().any(|file| file.fork == Fork::Init)
    }
}

pub struct Edits {
    pub clone: DatabaseOid,
    /// The clone's default.
    pub tablespace: TablespaceOid,
    /// The relations that replay may have made.
    replayed: BTreeSet<Storage>,
    pub relations: BTreeMap<Storage, Changes>,
    has_new_map: bool,
}

impl Edits {
    /// The clone's record must have been logged, and nothing be done to its files yet.
    pub fn begin(clone: DatabaseOid, tablespace: TablespaceOid) -> Result<Self> {
        // A checkpoint that misses a file stops the server, and any file may go now.
        for path in storage::requested_syncs(clone).into_iter().map(images::path_of).filter(|_| wal::fsync_is_on()) {
            File::open(&path).and_then(|file| file.sync_all()).at("sync file", &path)?;
        }
        storage::cancel_syncs(clone);
        let cache = tablespace.folder(clone).join(RELATION_CACHE.escape_ascii().to_string());
        fs::remove_file(&cache).if_found("remove file", || cache.clone())?;
        let replayed = Files::of(clone)?.into_keys().collect();
        Ok(Self { clone, tablespace, replayed, relations: BTreeMap::new(), has_new_map: false })
    }

    /// Returns where replay has stopped, and the transactions that were open there.
    pub fn replay(&mut self, source: &Source, plan: &Plan) -> Result<Result<(Lsn, RoaringBitmap), Refusal>> {
        let tick = || {
            source.reporter.tick(|| "applying the WAL".into());
            or_raise(|| room::require_for_pages(source, self.clone, 0));
        };
        let answer = redo::process::run(plan, self.clone, tick)?;
        fault::point("redone");
        Ok(answer.map(|Outcome { end, open, relations, has_new_map }| {
            self.has_new_map = has_new_map;
            for (relation, Changes { blocks, shortest, has_lost_map }) in relations {
                let changes = self.relations.entry(relation).or_default();
                (changes.shortest, changes.has_lost_map) = (shortest, has_lost_map);
                changes.blocks |= blocks;
            }
            (end, open)
        }))
    }

    /// Counts the relation as edited, and returns the edited blocks of its main fork.
    pub fn blocks(&mut self, relation: Storage) -> &mut RoaringBitmap {
        &mut self.relations.entry(relation).or_default().blocks
    }

    pub fn remove(&mut self, relation: Storage, files: &Files) -> Result<()> {
        self.replayed.insert(relation);
        for path in files.0.keys().map(|file| relation.tablespace.folder(self.clone).join(file.to_string())) {
            fs::remove_file(&path).at("remove file", &path)?;
        }
        Ok(())
    }

    /// Makes the edits durable through the WAL, and has `report` describe the files as they are now.
    pub fn log(self, source: &Source, report: &mut Report) -> Result<()> {
        let (clone, files) = (self.clone, Files::of(self.clone)?);
        let edited = || {
            self.relations.iter().filter_map(|(&relation, changes)| Some((relation, changes, files.get(&relation)?)))
        };
        let bytes = edited().map(|(_, changes, _)| changes.blocks.len() * BLOCK_BYTES).sum();
        room::require_for_pages(source, clone, bytes)?;

        // A checkpoint that begins after the records must sync the files, so the requests come first.
        for (relation, files) in
            files.iter().filter(|(it, files)| self.relations.contains_key(it) || files.is_unlogged())
        {
            let first_page = |file: &RelationFile| relation.page(clone, file.fork, GEOMETRY.block_at(file.segment, 0));
            files.0.keys().map(first_page).for_each(storage::request_sync);
        }
        edited().try_for_each(|(relation, changes, files)| self.log_relation(source, relation, changes, files))?;
        self.drop_the_removed(&files)?;
        if self.has_new_map {
            let path = self.tablespace.folder(clone).join(RELATION_MAP);
            let map =
                fs::read(&path).and_then(|map| File::open(&path)?.sync_all().map(|()| map)).at("read file", &path)?;
            wal::log_relation_map(clone, self.tablespace, &map);
        }
        for tablespace in files.keys().map(|relation| relation.tablespace).collect::<BTreeSet<_>>() {
            [tablespace.folder(clone), tablespace.root()].iter().try_for_each(|folder| marker::sync_folder(folder))?;
        }
        fault::point("edits_logged");
        report::recount(report, clone, bytes)
    }

    fn log_relation(&self, source: &Source, relation: Storage, changes: &Changes, files: &Files) -> Result<()> {
        let page = |fork, block| relation.page(self.clone, fork, block);
        let log_images = |fork, mut blocks: &mut dyn Iterator<Item = u32>| loop {
            source.reporter.tick(|| "logging the changed pages".into());
            let pages: BTreeSet<_> = (&mut blocks).take(BATCH).map(|block| page(fork, block)).collect();
            if pages.is_empty() {
                return Ok(());
            }
            images::log(&pages, self.clone)?;
        };
        if files.is_unlogged() {
            wal::log_creation(page(Fork::Init, 0));
            return log_images(Fork::Init, &mut (0..files.blocks(Fork::Init)));
        }
        wal::log_creation(page(Fork::Main, 0));
        // A base backup can have copied the relation at any length that it has had.
        if let Some(blocks) = changes.shortest {
            wal::log_truncation(page(Fork::Main, blocks));
        }
        if changes.has_lost_map {
            wal::log_map_truncation(page(Fork::Main, 0));
        }
        log_images(Fork::Main, &mut changes.blocks.iter())?;
        log_images(Fork::Visibility, &mut (0..files.blocks(Fork::Visibility)))
    }

    /// The commit record tells replay. As after `DROP TABLE`, an empty file keeps the number until the next checkpoint.
    fn drop_the_removed(&self, files: &BTreeMap<Storage, Files>) -> Result<()> {
        for relation in self.replayed.iter().filter(|relation| !files.contains_key(relation)) {
            let page = relation.page(self.clone, Fork::Main, 0);
            let (folder, path) = (relation.tablespace.folder(self.clone), images::path_of(page));
            fs::create_dir_all(folder).and_then(|()| File::create(&path)).at("create file", &path)?;
            storage::drop_at_commit(page);
        }
        Ok(())
    }
}
