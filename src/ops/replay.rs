//! Replays our own records: on a standby, in a restored backup, and after a crash.

use std::fs;
use std::path::Path;

use clone_format::file_name::belongs_in_clone;
use clone_format::record::{CloneRecord, Folder, Record};
use cowfs::mirror::{Listing, Mirror, Options, Progress, Sharing};
use cowfs::{Context, pool};
use pgrx::PgLogLevel;

use super::claims::{self, Claim};
use super::{record, removal, sweep};
use crate::error::{Code, Error, Result};
use crate::fault;
use crate::pg::database::DatabaseOid;
use crate::pg::recovery::{self, Files};
use crate::pg::storage::{self, Descriptors};
use crate::pg::tablespace::TablespaceOid;
use crate::pg::wal::{self, Lsn};

pub fn replay(record: Record, end: Lsn) -> Result<()> {
    match record {
        Record::Clone(clone) => replay_clone(&clone, end),
        Record::Drop { database } => {
            // In recovery this moves the minimum recovery point. If we crash from here on, changes to the missing files
            // are then tolerated until this record explains them.
            wal::flush(end);
            recovery::drop_database(DatabaseOid(database), || removal::empty(DatabaseOid(database), end))?;
            sweep::in_replay()
        }
    }
}

/// A folder only ever gets its name when it is whole, so one that exists is left alone. The source may be newer by now.
fn replay_clone(record: &CloneRecord, end: Lsn) -> Result<()> {
    let target = DatabaseOid(record.target);
    // A tablespace that is gone was emptied and dropped later, so the clone lacks nothing of it.
    let exists = |folder: &Folder| {
        let tablespace = TablespaceOid(folder.tablespace);
        tablespace.folder(target).exists() || !tablespace.root().exists()
    };
    if !record.folders.iter().all(exists) {
        let _descriptors = Descriptors::reserve(2 * pool::MAX_THREADS + 4);
        storage::flush_in_recovery(DatabaseOid(record.source));
        let files = recovery::state_of_files(end);
        let mut difference = None;
        // The default tablespace comes last, because its folder is where a clone is marked as refused.
        for (index, folder) in record.folders.iter().enumerate().rev() {
            if !exists(folder) {
                make_folder(record, folder, index == 0, (files != Files::AtTheRecord).then_some(end), &mut difference)?;
            } else if index == 0 && difference.is_some() && files == Files::FromBackup {
                refuse(&TablespaceOid(folder.tablespace).folder(target))?;
            }
        }
        if let Some(difference) = difference {
            report(record, &difference, files);
        }
    }
    Claim::on(target).make()
}

/// A source that differs is cloned all the same, because later records may need pages to change.
fn make_folder(
    record: &CloneRecord,
    folder: &Folder,
    is_default: bool,
    check_at: Option<Lsn>,
    difference: &mut Option<String>,
) -> Result<()> {
    let (tablespace, target) = (TablespaceOid(folder.tablespace), DatabaseOid(record.target));
    let (from, aside) = (tablespace.folder(DatabaseOid(record.source)), claims::aside(tablespace, target));
    let Some(source) = Listing::of(&from, belongs_in_clone, &mut || ())? else {
        // On the primary the folder held only files of relations that were just being dropped, or the source has gone since.
        if check_at.is_some() || is_default {
            difference.get_or_insert(format!("{} is missing", from.display()));
        }
        fs::create_dir(tablespace.folder(target)).if_found("create folder", || tablespace.folder(target))?;
        return Ok(());
    };
    if let Some(end) = check_at.filter(|_| difference.is_none()) {
        *difference = record::difference(record, folder, &source, end)?;
    }

    cowfs::remove_folder(&aside)?;
    let durable = wal::fsync_is_on();
    fault::point("replay_started");
    let mut mirror = Mirror::create(&aside, &source, Options { durable, reusable: false })?;
    mirror.refresh(&source, Sharing::WherePossible, &|_| None, &Progress::default(), &mut || ())?;
    // If this server is promoted before the clone commits, the claim is what makes the folder an orphan of ours.
    Claim::on(target).make()?;
    Claim::on(target).sync()?;
    if durable {
        mirror.sync(None, &mut || ())?;
    }
    if is_default && difference.is_some() {
        refuse(&aside)?;
    }
    fault::point("replay_mirrored");
    mirror.move_to(&tablespace.folder(target))?;
    claims::sync_folder(&tablespace.root())?;
    fault::point("replay_placed");
    Ok(())
}

/// Hides the files without which PostgreSQL refuses connections.
fn refuse(folder: &Path) -> Result<()> {
    for name in record::KEY_FILES.map(|name| name.to_string_lossy()) {
        let path = folder.join(&*name);
        fs::rename(&path, folder.join(format!("pgsql_tmp_refused_{name}"))).if_found("rename file", || path.clone())?;
    }
    claims::sync_folder(folder)
}

fn report(record: &CloneRecord, difference: &str, files: Files) {
    let CloneRecord { source, target, .. } = record;
    let error = Error::new(
        Code::ERRCODE_DATA_CORRUPTED,
        format!("pg_clone cannot make database {target} from database {source} as it is now"),
    )
    .detail(format!("The source is not as the record describes it: {difference}."));
    if files == Files::FromBackup {
        error.hint("The base backup overlapped the clone. The clone will refuse connections: drop it when recovery has ended.").warn();
    } else {
        error.hint("This is expected if the clone was never committed, or was dropped later. Otherwise it will refuse connections.").report(PgLogLevel::LOG);
    }
}
