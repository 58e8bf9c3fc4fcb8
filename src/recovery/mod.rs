//! Replays pg_clone's own WAL records: on a standby, in a restored backup, and after a crash.

mod conflict;
pub mod standby;
mod verify;

use std::fs;
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;

use clone_format::file_name::{KEY_FILES, belongs_in_clone};
use clone_format::record::{CloneRecord, Folder, Record};
use cowfs::mirror::{Listing, Mirror, Options, Progress, Sharing};
use cowfs::{Context, pool};
use pgrx::PgLogLevel;

use crate::cleanup::leftovers;
use crate::fault;
use crate::folders::marker::{self, FolderMarker};
use crate::folders::removal;
use crate::pg::base::error::{Code, Error, Result};
use crate::pg::base::ids::{DatabaseOid, TablespaceOid};
use crate::pg::server::{failover, shared};
use crate::pg::storage::{self, Descriptors, lost_writes};
use crate::pg::wal::recovery::{self, DataFileState};
use crate::pg::wal::{self, Lsn};

/// The prefix that hides the key files of a clone which replay could not make, so that it refuses connections.
const REFUSED: &str = "pgsql_tmp_refused_";

pub fn replay(record: Record, end: Lsn) -> Result<()> {
    match record {
        Record::Clone(clone) => replay_clone(&clone, end),
        Record::Drop { database } => {
            removal::drop_in_replay(DatabaseOid(database), end)?;
            leftovers::in_replay()
        }
    }
}

/// Makes the folders that the clone lacks. One that exists is whole, and is left alone, since the source may be newer
/// by now.
fn replay_clone(record: &CloneRecord, end: Lsn) -> Result<()> {
    let target = DatabaseOid(record.target);
    let unmade = record.folders.iter().filter(|folder| !TablespaceOid(folder.tablespace).folder(target).exists());
    let (missing, out_of_reach): (Vec<_>, Vec<_>) =
        unmade.partition(|folder| TablespaceOid(folder.tablespace).root().exists());
    // A missing tablespace is harmless if it was emptied and dropped after this record. Otherwise its disk is not
    // mounted: so it is if no later record has been applied, or if a restored backup still has its link.
    for tablespace in out_of_reach.iter().map(|folder| TablespaceOid(folder.tablespace)) {
        let files = recovery::state_of_files(end);
        if files == DataFileState::AtTheRecord || files == DataFileState::FromBackup && tablespace.is_unreachable() {
            let message = format!("pg_clone cannot make database {target}: tablespace {} is missing", tablespace.0);
            return Err(Error::new(Code::ERRCODE_UNDEFINED_FILE, message)
                .detail(format!("The folder \"{}\" does not exist.", tablespace.root().display()))
                .hint("Mount the tablespace's disk, and start the server again."));
        }
    }
    if !missing.is_empty() {
        make_folders(record, &missing, end)?;
        conflict::resolve_with_backups(target);
    }
    failover::note_replayed(target, end);
    shared::get().map(|shared| shared.last_replayed_clone.swap(end, SeqCst));
    FolderMarker::on(target).make()
}

/// Makes the folders from the source. If the source has changed, the clone is marked to refuse connections. The mark is
/// in the default tablespace's folder, which is made first so that an interruption cannot lose it.
fn make_folders(record: &CloneRecord, missing: &[&Folder], end: Lsn) -> Result<()> {
    let (source, target) = (DatabaseOid(record.source), DatabaseOid(record.target));
    let _descriptors = Descriptors::reserve(2 * pool::MAX_THREADS + missing.len() + 4);
    storage::flush_in_recovery(source);
    let files = recovery::state_of_files(end);
    let (mut sources, mut difference) = (Vec::new(), None);
    for folder in missing {
        let tablespace = TablespaceOid(folder.tablespace);
        let listing = Listing::of(&tablespace.folder(source), belongs_in_clone, &mut || ())?;
        if difference.is_none() {
            let check_at = (files != DataFileState::AtTheRecord).then_some(end);
            difference = verify::difference(record, folder, listing.as_ref(), check_at)?;
        }
        sources.push((tablespace, listing));
    }

    let (default, is_refused) = (TablespaceOid(record.folders[0].tablespace), difference.is_some());
    if is_refused && files == DataFileState::FromBackup && default.folder(target).exists() {
        refuse(&default.folder(target))?;
    }
    // After a crash, a clone with a missing folder was never committed, or is dropped further on, or was moved to
    // another tablespace. In the first two cases leave the folder empty: later records tolerate missing pages, but may
    // not fit newer ones. A moved clone stays, and its records need pages to change.
    let is_left_empty = is_refused && files == DataFileState::AfterCrash && !has_moved(target, default)?;
    for (tablespace, listing) in sources {
        match listing.filter(|_| !is_left_empty) {
            Some(listing) => make_folder(&listing, tablespace, target, is_refused && tablespace == default)?,
            None => fs::create_dir(tablespace.folder(target)).at("create folder", &tablespace.folder(target))?,
        }
    }
    difference.iter().for_each(|difference| report(record, difference, files));
    Ok(())
}

/// Whether `ALTER DATABASE` has given it another default tablespace.
fn has_moved(database: DatabaseOid, from: TablespaceOid) -> Result<bool> {
    let is_default = |tablespace: TablespaceOid| {
        ["", REFUSED].iter().any(|prefix| tablespace.folder(database).join(format!("{prefix}PG_VERSION")).exists())
    };
    Ok(TablespaceOid::on_disk()?.into_iter().any(|tablespace| tablespace != from && is_default(tablespace)))
}

fn make_folder(source: &Listing, tablespace: TablespaceOid, target: DatabaseOid, is_refused: bool) -> Result<()> {
    let (staging, durable) = (marker::staging_path(tablespace, target), wal::fsync_is_on());
    cowfs::remove_folder(&staging)?;
    fault::point("replay_started");
    let mut mirror = Mirror::create(&staging, source, Options { durable, reusable: false })?;
    mirror.refresh(source, Sharing::WherePossible, &|_| None, &Progress::default(), &mut || ())?;
    // If this server is promoted before the clone commits, the marker lets pg_clone remove the folder as an orphan.
    FolderMarker::on(target).make()?;
    FolderMarker::on(target).sync()?;
    if durable {
        lost_writes::stop_at_any(&source.path, |_| false)?;
        mirror.sync(None, &mut || ())?;
    }
    if is_refused {
        refuse(&staging)?;
    }
    fault::point("replay_mirrored");
    mirror.move_to(&tablespace.folder(target))?;
    marker::sync_folder(&tablespace.root())?;
    fault::point("replay_placed");
    Ok(())
}

/// Hides the files without which PostgreSQL refuses connections.
fn refuse(folder: &Path) -> Result<()> {
    for name in KEY_FILES.map(|name| name.to_string_lossy()) {
        let path = folder.join(&*name);
        fs::rename(&path, folder.join(format!("{REFUSED}{name}"))).if_found("rename file", || path.clone())?;
    }
    marker::sync_folder(folder)
}

fn report(record: &CloneRecord, difference: &str, files: DataFileState) {
    let CloneRecord { source, target, .. } = record;
    let error = Error::new(
        Code::ERRCODE_DATA_CORRUPTED,
        format!("pg_clone cannot make database {target} from database {source} as it is now"),
    )
    .detail(format!("The source is not as the record describes it: {difference}."));
    if files == DataFileState::FromBackup {
        error.hint("The files were copied while the clone was made, as by pg_rewind. The clone will refuse connections: take a new base backup.").warn();
    } else {
        error.hint("This is expected if the clone was never committed, or was dropped later. Otherwise it will refuse connections.").report(PgLogLevel::LOG);
    }
}
