//! Writes the WAL record that tells replay to make a clone, and withdraws it.

use std::fs;
use std::ops::Range;

use clone_format::file_name::{Fork, RELATION_MAP, RelationFile, Unlogged};
use clone_format::record::{CloneRecord, Folder, Record, Segment};
use cowfs::Context;
use cowfs::mirror::Mirror;

use super::staged::StagedClone;
use crate::folders::pending::{self, Work};
use crate::folders::removal;
use crate::folders::wal_mode::WalMode;
use crate::pg::base::error::Result;
use crate::pg::base::ids::{BLOCK_BYTES, DatabaseOid, TablespaceOid};
use crate::pg::catalog::database::Database;
use crate::pg::process::lock::{Lock, Mode};
use crate::pg::wal::{self, Lsn};

/// Returns where the record lies. PostgreSQL has one record for each tablespace, and then this is the last.
pub fn log(source: &Database, staged: &StagedClone) -> Result<Range<Lsn>> {
    let own = match staged.wal_mode {
        WalMode::Own => Some(describe(source, staged.oid, staged.mirrors())?),
        WalMode::Stock => None,
    };
    pending::remove(Work::Building(staged.oid));
    pending::add(Work::Logged(staged.oid, staged.wal_mode));
    let log_stock = |(tablespace, _)| wal::log_stock_copy(source.oid, staged.oid, tablespace);
    Ok(own.map_or_else(|| staged.mirrors().map(log_stock).fold(0..0, |_, last| last), |record| wal::log(&record)))
}

/// Tells replay to remove the clone that has been logged. Its files are kept for the next attempt.
pub fn withdraw(staged: &mut StagedClone) -> Result<()> {
    let (old, wal_mode) = (staged.oid, staged.wal_mode);
    removal::withdraw(old, wal_mode, || staged.take_new_oid())?;
    pending::remove(Work::Logged(old, wal_mode));
    Lock::database(old, Mode::AccessExclusive).release();
    Ok(())
}

/// Lists the clone's files, so that replay can tell whether the source that it finds is still the one that was cloned.
fn describe<'a>(
    source: &Database,
    target: DatabaseOid,
    mirrors: impl Iterator<Item = (TablespaceOid, &'a Mirror)>,
) -> Result<Record> {
    let folder = |(tablespace, mirror): (TablespaceOid, &Mirror)| {
        let files: Vec<_> =
            mirror.files().filter_map(|(name, size)| Some((RelationFile::parse(name.to_bytes())?, size))).collect();
        let unlogged: Unlogged = files.iter().map(|&(file, _)| file).collect();
        // Of an empty or unlogged relation, replay can only check that it is still there.
        let wanted = files.iter().filter(|&&(file, size)| {
            file.fork == Fork::Main && (file.segment == 0 || size > 0 && !unlogged.includes(file))
        });
        let segment = |&(file, size): &(RelationFile, u64)| Segment {
            relfilenode: file.relfilenode,
            number: file.segment,
            blocks: if unlogged.includes(file) { 0 } else { (size / BLOCK_BYTES) as u32 },
        };
        Folder { tablespace: tablespace.0, segments: wanted.map(segment).collect() }
    };
    let mut folders: Vec<_> = mirrors.map(folder).collect();
    folders.sort_by_key(|folder| folder.tablespace != source.tablespace.0);
    let path = source.tablespace.folder(target).join(RELATION_MAP);
    let relation_map = crc32fast::hash(&fs::read(&path).at("read file", &path)?);
    Ok(Record::Clone(CloneRecord { source: source.oid.0, target: target.0, relation_map, folders }))
}
